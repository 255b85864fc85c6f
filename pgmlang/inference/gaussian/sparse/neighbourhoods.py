"""The part of each variance that is due to the element's neighbourhood, found exactly.

For a precision `S` with covariance `C`, any vector `r` and any `h`, the variance `r C r` is
`2 h r r - h h r S r` plus that of `r - h S r`. A few such steps from a unit vector stay among its
neighbours, and leave a remainder whose variance is small, and so cheap to estimate from draws.
"""

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.inference.gaussian.sparse.iteration import Solver, sweeping

_MOST_STEPS = 12
_TRIED = 15  # rows, to see how many steps can be afforded
_WORK_BETWEEN_CHECKPOINTS = 3e7


class Neighbourhoods:
    """`variances` is the exact part for each of `rows`, found in at most `work` operations each."""

    def __init__(self, solver: Solver, rows: Ints, work: float) -> None:
        self.solver, self.rows, self._work = solver, rows, int(work)
        # Steps as short as these always gain, so only the work limits how many are taken.
        reached = self._walk(rows[:: len(rows) // _TRIED + 1], np.full(_MOST_STEPS, 1e-9))[1]
        self._lengths = self._best_lengths(int(np.sort(reached)[len(reached) // 2]))
        self.variances, self._steps = self._walk(rows, self._lengths)

    def remainders(self, vector: Floats) -> Floats:
        """Each row's remainder, times the vector."""
        found = np.empty(len(self.rows))
        for count, length in enumerate(self._lengths, 1):
            vector = vector - length * self.solver.times(vector)
            np.copyto(found, vector[self.rows], where=self._steps == count)
        return found

    def _best_lengths(self, count: int) -> Floats:
        """The first conditions on all other rows. The rest suit a typical row, by Lanczos."""
        solver = self.solver
        noise = np.random.default_rng(0).standard_normal(solver.size)
        vector, last = noise - solver.times(noise), np.zeros(solver.size)
        diagonal: list[float] = []
        beside: list[float] = []
        while len(diagonal) < count - 1 and (norm := float(np.linalg.norm(vector))) > 1e-6:
            vector /= norm
            product = solver.times(vector)
            diagonal.append(float(product @ vector))
            beside.append(norm)
            vector, last = product - diagonal[-1] * vector - norm * last, vector
        roots = np.linalg.eigvalsh(np.diag(diagonal) + np.diag(beside, -1)[1:, 1:])
        return np.append(1.0, 1 / roots[::-1])

    def _walk(self, rows: Ints, lengths: Floats) -> tuple[Floats, Ints]:
        size = self.solver.size
        gains, steps = np.zeros(len(rows)), np.zeros(len(rows), np.int64)
        scratch = (
            np.zeros(size),
            np.zeros(size),
            np.zeros(size + 1, np.uint32),
            np.zeros(size, bool),
        )
        at_once = 1 + int(_WORK_BETWEEN_CHECKPOINTS / self._work)
        for first in range(0, len(rows), at_once):
            self.solver.context.checkpoint()
            some = slice(first, first + at_once)
            _walk.sized(len(rows) * self._work)(
                *self.solver.arrays, rows[some], lengths, self._work, *scratch,
                gains[some], steps[some],
            )  # fmt: skip
        return gains, steps


@sweeping
def _walk(
    starts: Array,
    columns: Array,
    values: Floats,
    rows: Ints,
    lengths: Floats,
    most_work: int,
    remainder: Floats,
    product: Floats,
    members: Array,
    is_member: Array,
    gains: Floats,
    steps: Ints,
) -> None:
    """For each row, the number of steps that gains most, and that gain."""
    size = len(remainder)
    for at in range(len(rows)):
        members[0], count, work, gain = rows[at], 1, 0, 0.0
        remainder[rows[at]], is_member[rows[at]] = 1.0, True
        for step in range(len(lengths)):
            for member in range(count):
                for half in range(members[member], 2 * size, size):
                    work += int(np.int64(starts[half + 1] - starts[half])) + 1
            if step and work > most_work:
                break
            for member in range(count):
                weight = remainder[members[member]]
                for half in range(members[member], 2 * size, size):
                    for entry in range(starts[half], starts[half + 1]):
                        column = columns[entry]
                        product[column] += weight * values[entry]
                        members[np.uint64(count)] = column
                        count += 1 - is_member[column]
                        is_member[column] = True
            for member in range(count):
                row = members[member]
                move = lengths[step] * (remainder[row] + product[row])
                gain += lengths[step] * remainder[row] * (2 * remainder[row] - move)
                remainder[row] -= move
                product[row] = 0.0
            if gain > gains[at]:
                gains[at], steps[at] = gain, step + 1
        for member in range(count):
            remainder[members[member]], is_member[members[member]] = 0.0, False
