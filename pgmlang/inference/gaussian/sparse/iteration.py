"""Conjugate gradients, for a precision matrix whose factor is too large to hold.

The matrix is scaled to `I + L + U`, and preconditioned by symmetric Gauss-Seidel sweeps, which in
Eisenstat's form cost no more than the product that they replace.
"""

from functools import cached_property

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.base.errors import NotConverged
from pgmlang.base.kernel import kernel_with
from pgmlang.base.sparse import Sparse
from pgmlang.inference.context import Context
from pgmlang.inference.gaussian.posterior import Improper

_MOST_ITERATIONS = 20_000
_STEPS_BETWEEN_CHECKPOINTS = 5e7
_RECOVERED = 1e-3  # the distance from a planted solution, whose every direction has a length near 1

sweeping = kernel_with(_nrt=False, fastmath={"reassoc", "contract"})


class Solver:
    """Vectors are in units of `scales`, the standard deviation of each row given all the others.

    Row `i` of `arrays` is that of `L`, and row `size + i` that of `U`.
    """

    def __init__(self, precision: Sparse, context: Context) -> None:
        self.size, self.context, diagonal = precision.height, context, precision.diagonal()
        if not (diagonal > 0).all():
            raise Improper(int(diagonal.argmin()))
        self.scales: Floats = diagonal**-0.5
        # Unsigned, so that no index is tested for being negative.
        count = len(precision.values)
        self.arrays = (
            np.zeros(2 * self.size + 1, np.uint64),
            np.zeros(count, np.uint32),
            np.zeros(count),
        )
        _halve.sized(2 * count)(
            precision.starts, precision.columns, precision.values, self.scales, *self.arrays
        )
        self.steps = count + 7 * self.size  # of a product or an iteration

    @property
    def least(self) -> float:
        return self._calibration[0]

    @property
    def iterations(self) -> int:
        return self._calibration[1]

    def times(self, vector: Floats) -> Floats:
        product = np.empty(self.size)
        _times.sized(self.steps)(*self.arrays, vector, product)
        return product

    def magnitudes(self, vector: Floats) -> Floats:
        """As `times`, with every term made positive."""
        (starts, columns, values), product = self.arrays, np.empty(self.size)
        _times.sized(self.steps)(starts, columns, np.abs(values), np.abs(vector), product)
        return product

    def reduce(self, side: Floats, share: float) -> Floats:
        """A solution that leaves this share of the residual. It takes no calibration."""
        unit = float(np.abs(side).max()) or 1.0  # so that its squares stay in range
        descent = _Descent(self, side / unit)
        descent.until(share**2 * descent.squares[0])
        return np.asarray(unit * descent.solution)

    def solve(self, side: Floats, error: float) -> tuple[Floats, int]:
        """A solution, and its iterations. No sum of its elements is off by over `error` sds."""
        descent = _Descent(self, side)
        descent.until(error**2 * self.least)
        return descent.solution, descent.count

    def error_of(self, residual: Floats) -> float:
        """The same bound, for a solution that leaves this residual."""
        return float(np.sqrt(_Descent(self, residual).squares[0] / self.least))

    @cached_property
    def _calibration(self) -> tuple[float, int]:
        """The least eigenvalue, which turns a residual into an error, and the iterations it took.

        A small residual can hide a loose direction. Recovering a known solution shows them all.
        """
        from scipy.linalg import eigvalsh_tridiagonal

        planted = np.random.default_rng(0).standard_normal(self.size)
        descent = _Descent(self, self.times(planted))
        for share in np.logspace(-12, -30, 7):
            descent.until(share * descent.squares[0])
            if np.linalg.norm(miss := descent.solution - planted) < _RECOVERED:
                break
        else:
            raise Improper(int(np.abs(miss).argmax()))
        lengths, squares = descent.lengths[: descent.count], descent.squares[: descent.count]
        falls = squares[1:] / squares[:-1]
        diagonal, beside = (
            1 / lengths + np.append(0, falls / lengths[:-1]),
            falls**0.5 / lengths[:-1],
        )
        (least,) = eigvalsh_tridiagonal(diagonal, beside, "i", (0, 0))
        if not least > 0:
            raise Improper(int(np.abs(miss).argmax()))
        return float(least), descent.count


class _Descent:
    """One solve. It notes each step's length, and the squared residual before it."""

    def __init__(self, solver: Solver, side: Floats) -> None:
        self.solver, self.count = solver, 0
        self._vectors = np.zeros((5, solver.size))
        self.solution, residual = self._vectors[:2]
        self.lengths, self.squares = np.empty((2, _MOST_ITERATIONS + 1))
        _forwards.sized(solver.steps)(*solver.arrays, side, residual)
        self.squares[0] = residual @ residual

    def until(self, square: float) -> None:
        solver = self.solver
        while self.squares[self.count] > square:
            if self.count == _MOST_ITERATIONS:
                raise NotConverged(
                    f"the Gaussian's means have not settled in {self.count:,} iterations",
                    hint="narrow the widest priors, or allow more --memory and --time",
                )
            solver.context.checkpoint()
            stop = self.count + 1 + int(_STEPS_BETWEEN_CHECKPOINTS / solver.steps)
            self.count = _iterate.sized(50 * solver.steps)(
                *solver.arrays, self._vectors, self.lengths, self.squares,
                self.count, min(stop, _MOST_ITERATIONS), square,
            )  # fmt: skip
            if self.count < 0:
                raise Improper(int(np.abs(self._vectors[3]).argmax()))


@kernel_with(_nrt=False, no_cpython_wrapper=True, forceinline=True, fastmath={"contract"})
def _row_times(starts: Array, columns: Array, values: Floats, row: int, vector: Floats) -> float:
    total = 0.0
    for entry in range(starts[np.uint64(row)], starts[np.uint64(row + 1)]):
        total += values[entry] * vector[columns[entry]]
    return total


@sweeping
def _halve(
    starts: Ints,
    columns: Ints,
    values: Floats,
    scales: Floats,
    new_starts: Array,
    new_columns: Array,
    new_values: Floats,
) -> None:
    """Copy the scaled rows' entries before the diagonal, and then those after it."""
    count = 0
    for half in range(2):
        for row in range(len(scales)):
            for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                column, at = columns[entry], np.uint64(count)
                new_columns[at] = column
                new_values[at] = values[entry] * scales[row] * scales[np.uint64(column)]
                count += int(column > row if half else column < row)
            new_starts[half * len(scales) + row + 1] = count


@sweeping
def _times(starts: Array, columns: Array, values: Floats, vector: Floats, product: Floats) -> None:
    for row in range(len(vector)):
        before = _row_times(starts, columns, values, row, vector)
        after = _row_times(starts, columns, values, len(vector) + row, vector)
        product[row] = before + vector[row] + after


@sweeping
def _forwards(starts: Array, columns: Array, values: Floats, side: Floats, swept: Floats) -> None:
    for row in range(len(side)):
        swept[row] = side[row] - _row_times(starts, columns, values, row, swept)


@sweeping
def _iterate(
    starts: Array,
    columns: Array,
    values: Floats,
    vectors: Floats,
    lengths: Floats,
    squares: Floats,
    count: int,
    stop: int,
    goal: float,
) -> int:
    """The new count of iterations, or -1 on finding a direction with no upward curve."""
    solution, residual, direction = vectors[0], vectors[1], vectors[2]
    back, forth, size = vectors[3], vectors[4], vectors.shape[1]
    while count < stop and squares[count] > goal:
        kept = squares[count] / squares[count - 1] if count else 0.0
        for row in range(size - 1, -1, -1):
            own = np.uint64(row)
            direction[own] = residual[own] + kept * direction[own]
            back[own] = direction[own] - _row_times(starts, columns, values, size + row, back)
        curve = square = 0.0
        for row in range(size):
            forth[row] = (
                direction[row] - back[row] - _row_times(starts, columns, values, row, forth)
            )
            curve += direction[row] * (back[row] + forth[row])
        if not curve > 0:
            return -1
        lengths[count] = length = squares[count] / curve
        for row in range(size):
            solution[row] += length * back[row]
            residual[row] -= length * (back[row] + forth[row])
            square += residual[row] * residual[row]
        count += 1
        squares[count] = square
    return count
