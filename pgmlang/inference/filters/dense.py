"""A quicker way for the commonest chain: one hidden variable, and fixed transition matrices.

It works on plain weights alone, and gives up where they might not be safe.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.base.kernel import Kernel, kernel, kernel_with, policy
from pgmlang.inference.context import Context
from pgmlang.inference.filters.engine import Observations
from pgmlang.inference.filters.factors import Tabulated, factors_of, log_product, tabulate
from pgmlang.inference.filters.stages import aligned
from pgmlang.inference.filters.sweeps import FLOOR
from pgmlang.inference.filters.trellis import plain_weights, scaled
from pgmlang.inference.filters.unrolled import MOST_STATES, unrolled
from pgmlang.views.chain import Block, Chain, Slice

_MOST_MATRIX_ENTRIES = 1 << 23
_ENTRIES_AT_ONCE = 1 << 17
_WORK_AT_ONCE = 1 << 28
_RESCALED_BEYOND = 1e30

_reordering = kernel_with(fastmath={"reassoc", "contract"})


@dataclass(frozen=True)
class Dense:
    """`logs[kind, from, to]`; a slice that inherits nothing has the same row throughout."""

    chain: Chain
    logs: Floats
    scales: Floats
    weights: Floats
    forgetful: bool  # whether every state can follow every other, so that a faint one is no loss

    @staticmethod
    def of(chain: Chain) -> "Dense | None":
        if [chain.tracks[v].width for v in chain.hidden] != [1] or not chain.hidden[
            0
        ].domain.finite:
            return None
        size = len(chain.hidden[0].domain.states)
        if len(chain.slices) * size * size > _MOST_MATRIX_ENTRIES:
            return None
        matrices = [_matrix(slice, size) for slice in chain.slices]
        if any(matrix is None for matrix in matrices):
            return None
        flat, scales = scaled(np.array(matrices).reshape(len(matrices), -1))
        logs = flat.reshape(-1, size, size)
        weights, inheriting = plain_weights(logs), [s.inherited > 0 for s in chain.slices]
        if np.isnan(weights).any() or (
            size > 2 * MOST_STATES and weights[-1].astype(bool).mean() < 0.1
        ):
            return None
        return Dense(chain, logs, scales, weights, bool(weights[inheriting].all()))

    @property
    def size(self) -> int:
        return len(self.logs[0])

    @cached_property
    def _sweeps(self) -> "Sweeps":
        return Sweeps(self.size, self.chain.steps)

    @property
    def _steps_at_once(self) -> int:
        """Few enough that a block's emissions stay in the cache."""
        return max(min(_ENTRIES_AT_ONCE // self.size, _WORK_AT_ONCE // self.size**2), 1)

    def _emissions(
        self, observations: Observations, context: Context
    ) -> Iterator[tuple[slice, Tabulated]]:
        for block in self.chain.blocks(observations, self._steps_at_once):
            context.checkpoint(block.start / self.chain.steps)
            yield slice(block.start, block.start + len(block.kinds)), self._tabulate(block)

    def _tabulate(self, block: Block) -> Tabulated:
        logs = np.empty((len(block.kinds), self.size))
        for slice, steps in block.groups():
            groups = factors_of(slice).varying.values()
            table = tabulate([term for terms in groups for term in terms], block.frames[steps])
            if not isinstance(steps, np.ndarray) and table.logs.shape[1] == self.size > 1:
                return table
            logs[steps] = table.logs if table.rows is None else table.logs[table.rows]
        return Tabulated(logs)

    def filtered(
        self, observations: Observations, context: Context, keep: bool
    ) -> tuple[float, Floats] | None:
        """The log evidence and, if they are to be kept, the beliefs [step, state]."""
        kinds, size = self.chain.kinds, self.size
        beliefs = np.empty((len(kinds) if keep else self._steps_at_once, size))
        belief, total = np.full(size, 1 / size), 0.0
        for steps, table in self._emissions(observations, context):
            logs, peaks = scaled(table.logs)
            weights = np.exp(logs, out=logs) if self.forgetful else plain_weights(logs)
            own, kept = kinds[steps], beliefs[steps] if keep else beliefs
            total += self._sweeps.forwards(
                self.weights, own, weights, table.rows, self.forgetful, belief, kept
            )
            total += peaks.sum() if table.rows is None else peaks[table.rows].sum()
            if not math.isfinite(total):
                return None
        return float(total + self._scale), beliefs

    @property
    def _scale(self) -> float:
        return float(self.chain.counts @ self.scales)

    def smooth(self, beliefs: Floats, context: Context) -> None:
        """Turn filtered beliefs into posteriors."""
        sweep, size = self._sweeps.backwards, max(_WORK_AT_ONCE // self.size**2, 1)
        for start in range(0, len(beliefs) - 1, size)[::-1]:
            context.checkpoint()
            steps = slice(start, start + size + 1)
            sweep(self.weights, self.chain.kinds[steps], beliefs[steps])

    def best_path(self, observations: Observations, context: Context) -> tuple[float, Ints] | None:
        kinds, size = self.chain.kinds, self.size
        sources = np.empty((len(kinds), size), np.uint8 if size <= 256 else np.uint16)
        scores, total, sweep = np.zeros(size), self._scale, self._sweeps.kernel(_best_sources)
        for steps, table in self._emissions(observations, context):
            if np.isnan(table.logs.max()):
                return None
            own = kinds[steps]
            sweep(
                self.logs,
                own,
                *_flat(table.logs, table.rows, len(own)),
                scores,
                sources[steps],
            )
            total += (peak := float(scores.max()))
            if peak == -np.inf:
                return None
            scores -= peak
        path = np.empty(len(kinds), np.int64)
        _follow.sized(self._sweeps.work)(sources, int(scores.argmax()), path)
        return total, path


class Sweeps:
    """The kernels for a chain of `steps` with `size` states."""

    def __init__(self, size: int, steps: int) -> None:
        self.size, self.work = size, 3.0 * steps * size * (size + 3)

    def kernel(self, general: Kernel[..., Any]) -> Callable[..., Any]:
        if self.size > MOST_STATES or policy.interprets(self.work):
            return general.sized(self.work)
        return unrolled(self.size).sized(general.function.__name__.lstrip("_"), self.work)

    def forwards(
        self,
        matrices: Floats,
        kinds: Ints,
        emissions: Floats,
        rows: Ints | None,
        forgetful: bool,
        belief: Floats,
        beliefs: Floats,
    ) -> float:
        """Advance `belief`, and fill in `beliefs`. The log weight, or NaN if it is not safe."""
        limits = FLOOR, 0.0 if forgetful else FLOOR  # on a belief's total, and on each state
        flat = _flat(emissions, rows, len(kinds))
        return float(self.kernel(_forwards)(matrices, kinds, *flat, *limits, belief, beliefs))

    def backwards(self, matrices: Floats, kinds: Ints, beliefs: Floats) -> None:
        self.kernel(_backwards)(matrices, kinds, beliefs)


def _matrix(slice: Slice, size: int) -> Floats | None:
    factors, new = factors_of(slice), slice.inherited
    is_plain = (
        new <= 1
        and len(factors.sizes) == len(slice.cells) == new + 1
        and slice.kept in ((), (new,))
    )
    if not is_plain or any(scope not in ((), (new,)) for scope in factors.varying):
        return None
    logs = np.zeros((size, size))
    for scope, table in factors.fixed:
        logs = log_product(logs, aligned(table, scope, (new - 1, new)))
    return logs


def _flat(numbers: Floats, rows: Ints | None, count: int) -> tuple[Floats, Ints, int, int]:
    """Numbers as they lie in memory, each step's row, and the strides of rows and of states."""
    rows = np.arange(count) if rows is None else rows
    by_state = numbers.flags.f_contiguous
    flat = np.require(numbers.ravel("F" if by_state else "C"), requirements="W")
    return (flat, rows, 1, len(numbers)) if by_state else (flat, rows, numbers.shape[1], 1)


@_reordering
def _forwards(
    matrices: Floats,
    kinds: Ints,
    emissions: Floats,
    rows: Ints,
    row_stride: int,
    state_stride: int,
    floor: float,
    faint: float,
    belief: Floats,
    beliefs: Floats,
) -> float:
    """The log weight, or NaN if it is not safe. Rescaling is rare, so no step waits for it."""
    size = matrices.shape[1]
    old, new, log_weight, total = np.empty(size), np.empty(size), 0.0, 1.0
    for state in range(size):
        old[state] = belief[state]
    for step in range(len(kinds)):
        kind, at = np.uint64(kinds[step]), rows[step] * row_stride
        _predict(size, matrices, kind, old, new)
        total = 0.0
        for state in range(size):
            old[state] = new[state] * emissions[np.uint64(at + state * state_stride)]
            total += old[state]
        if not total >= floor:
            return np.nan
        for state in range(size if faint else 0):
            if 0 < old[state] < faint:
                return np.nan
        scale = 1 / total
        for state in range(size):
            beliefs[step, state] = old[state] * scale
        if not 1 / _RESCALED_BEYOND < total < _RESCALED_BEYOND:
            log_weight, total = log_weight + np.log(total), 1.0
            for state in range(size):
                old[state] *= scale
    for state in range(size):
        belief[state] = old[state] / total
    return float(log_weight + np.log(total))


@kernel_with(inline="always")
def _predict(size: int, matrices: Floats, kind: np.uint64, old: Floats, new: Floats) -> None:
    """`new = old @ matrix`, four rows at a time so that `new` is stored less often."""
    for state in range(size):
        new[state] = 0.0
    for quarter in range(size // 4):
        row = 4 * quarter
        first, second, third, fourth = old[row], old[row + 1], old[row + 2], old[row + 3]
        for state in range(size):
            early = first * matrices[kind, row, state] + second * matrices[kind, row + 1, state]
            late = third * matrices[kind, row + 2, state] + fourth * matrices[kind, row + 3, state]
            new[state] += early + late
    for row in range(size - size % 4, size):
        for state in range(size):
            new[state] += old[row] * matrices[kind, row, state]


@_reordering
def _backwards(matrices: Floats, kinds: Ints, beliefs: Floats) -> None:
    """The last belief is a posterior already; make the others so."""
    size = matrices.shape[1]
    filtered, predicted, later = np.empty(size), np.empty(size), np.empty(size)
    for state in range(size):
        later[state] = beliefs[len(kinds) - 1, state]
    for done in range(1, len(kinds)):
        step, kind = np.uint64(len(kinds) - 1 - done), np.uint64(kinds[len(kinds) - done])
        for state in range(size):
            filtered[state] = beliefs[step, state]
        _predict(size, matrices, kind, filtered, predicted)
        for state in range(size):
            predicted[state] = later[state] / max(predicted[state], 1e-300)
        for source in range(size):
            total = 0.0
            for state in range(size):
                total += matrices[kind, source, state] * predicted[state]
            later[source] = filtered[source] * total
        for state in range(size):
            beliefs[step, state] = later[state]


@kernel
def _best_sources(
    matrices: Floats,
    kinds: Ints,
    emissions: Floats,
    rows: Ints,
    row_stride: int,
    state_stride: int,
    scores: Floats,
    sources: Array,
) -> None:
    size = matrices.shape[1]
    old, best, chosen = np.empty(size), np.empty(size), np.empty(size, np.int64)
    for state in range(size):
        old[state] = scores[state]
    for step in range(len(kinds)):
        kind, at = np.uint64(kinds[step]), rows[step] * row_stride
        for state in range(size):
            best[state], chosen[state] = old[0] + matrices[kind, 0, state], 0
        for source in range(1, size):
            score = old[source]
            for state in range(size):
                value, so_far, rival = (
                    score + matrices[kind, source, state],
                    best[state],
                    chosen[state],
                )
                chosen[state] = source if value > so_far else rival
                best[state] = value if value > so_far else so_far
        for state in range(size):
            old[state] = best[state] + emissions[np.uint64(at + state * state_stride)]
            sources[step, state] = chosen[state]
    for state in range(size):
        scores[state] = old[state]


@kernel
def _follow(sources: Array, state: int, path: Ints) -> None:
    for step in range(len(path) - 1, -1, -1):
        path[step] = state
        state = int(sources[np.uint64(step), np.uint64(state)])
