"""The record of a forward pass, and the smoother and the path sampler that read it backwards.

At each time the state is `mean + root @ u`, and the `u` before it is `back @ [surprises; u; v]`,
where `v` is noise that nothing later depends on. So going back takes no inverse. Times with the
same `root` and `back` share one *regime*, which makes a filter in its steady state cheap.
"""

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.kernel import kernel, kernel_with
from pgmlang.codegen.rows import multiply
from pgmlang.inference.context import Context
from pgmlang.inference.gaussian.step import (
    ROUNDING,
    correct,
    in_place,
    predict,
    spread,
    triangularise,
)

_SETTLED = 2e-15  # a root that moves by less than this share of its rows has reached rounding
_WORK_PER_CALL = 1e8


class Track:
    """Filtered beliefs at each time. A filter fills it with `advance` or the kernel `keep`."""

    def __init__(self, length: int, readings: int, states: int, smoothing: bool) -> None:
        self.readings, self.states = readings, states
        self.centres = np.empty((length, readings + states))  # surprises, then the mean
        self.regimes = np.arange(length)
        self.roots = np.empty((length, states, states))
        self.backs = np.empty((length, states * smoothing, readings + 2 * states))

    @staticmethod
    def bytes_for(length: int, readings: int, states: int) -> int:
        return 8 * length * (3 + readings + states * (2 + readings + 5 * states))

    def spans(self, start: int, stop: int) -> list[tuple[int, int]]:
        """Runs of times that are short enough for one kernel call."""
        most = max(1, int(_WORK_PER_CALL / self.work(1)))
        return [(first, min(first + most, stop)) for first in range(start, stop, most)]

    def work(self, steps: int) -> int:
        return steps * (self.readings + 2 * self.states + 1) ** 3

    def filtered(self) -> tuple[Floats, Floats, Ints]:
        """Means at each time; roots of covariances; and which root each time has."""
        return self.centres[:, self.readings :], self.roots[: self.regimes[-1] + 1], self.regimes

    def smoothed(self, context: Context) -> tuple[Floats, Floats, Ints]:
        """As `filtered`, given every reading."""
        length, states = len(self.regimes), self.states
        spread_root, array = np.eye(states), np.zeros((states, 3 * states))
        roots, which = np.empty((length, states, states)), np.empty(length, np.int64)
        count = 0
        for start, stop in reversed(self.spans(0, length)):
            context.checkpoint()
            count = _smooth_roots.sized(self.work(stop - start))(
                self.regimes, self.roots, self.backs, start, stop, spread_root, array, roots,
                which, count,
            )  # fmt: skip
        return self.means(), roots[:count], which

    def means(self) -> Floats:
        """The smoothed mean at each time."""
        means: Floats = self._walked(np.zeros((1, self.states)), np.zeros((1, 0, self.states)))[0]
        return means

    def paths(self, count: int, generator: np.random.Generator) -> Floats:
        """Posterior draws, as [draw, time, state]."""
        noise = generator.standard_normal((count, len(self.regimes), self.states))
        return self._walked(noise[:, 0].copy(), noise)

    def _walked(self, last: Floats, noise: Floats) -> Floats:
        paths = np.empty((len(last), len(self.regimes), self.states))
        _walk_back.sized(3 * paths.size * self.states)(
            self.centres, self.regimes, self.roots, self.backs, last, noise, paths,
            np.empty(self.states),
        )  # fmt: skip
        return paths


@in_place
def keep(array: Floats, regime: int, roots: Floats, backs: Floats) -> None:
    """Record a conditioned array as a regime."""
    states = roots.shape[1]
    readings = backs.shape[2] - 2 * states
    for row in range(states):
        for column in range(states):
            roots[regime, row, column] = array[readings + row, readings + column]
    for row in range(backs.shape[1]):
        for column in range(backs.shape[2]):
            backs[regime, row, column] = array[readings + states + row, column]


@in_place
def _settle(array: Floats, first: int, root: Floats) -> bool:
    """Copy the triangle that starts at `first` to `root`; whether that changed nothing."""
    same = True
    for row in range(len(root)):
        size = change = 0.0
        for column in range(row + 1):
            entry = array[first + row, first + column]
            size = max(size, abs(entry))
            change = max(change, abs(entry - root[row, column]))
            root[row, column] = entry
        same = same and change <= _SETTLED * size
    return same


@kernel
def advance(
    mean: Floats,
    root: Floats,
    transitions: Floats,
    offsets: Floats,
    noises: Floats,
    values: Floats,
    array: Floats,
    tolerance: float,
    centres: Floats,
    regimes: Ints,
    count: int,
    roots: Floats,
    backs: Floats,
) -> float:
    """Filter through `values`, adding to a track that has `count` regimes; their log density.

    `transitions`, `offsets` and `noises` have one entry for each time, or one for all.
    """
    readings = values.shape[1]
    constant = len(transitions) == 1 and len(noises) == 1
    transition, offset, noise = transitions[0], offsets[0], noises[0]
    seen, centre = np.empty(readings), np.empty(centres.shape[1])
    steady, log_normaliser, total = False, 0.0, 0.0
    for time in range(len(values)):
        for row in range(readings):
            steady = steady and (values[time, row] == values[time, row]) == (seen[row] == seen[row])
            seen[row] = values[time, row]
        if len(offsets) > 1:
            offset = offsets[time]
        if not steady:
            transition = transitions[time % len(transitions)]
            noise = noises[time % len(noises)]
            log_normaliser = spread(root, transition, noise, seen, array, tolerance)
            keep(array, count, roots, backs)
            count += 1
            steady = _settle(array, readings, root) and constant
        predict(mean, transition, offset, centre)
        total += log_normaliser + correct(array, seen, centre)
        regimes[time] = count - 1
        for row in range(len(centre)):
            centres[time, row] = centre[row]
        for row in range(len(mean)):
            mean[row] = centre[readings + row]
    return total


@in_place
def _smooth_roots(
    regimes: Ints,
    roots: Floats,
    backs: Floats,
    start: int,
    stop: int,
    spread_root: Floats,
    array: Floats,
    smoothed: Floats,
    which: Ints,
    count: int,
) -> int:
    """Go back from `stop`, with `spread_root` the root of the posterior covariance of `u`."""
    states = len(spread_root)
    readings = backs.shape[2] - 2 * states
    steady = False
    for time in range(stop - 1, start - 1, -1):
        regime = regimes[time]
        if not steady or regime != regimes[time + 1]:
            multiply(roots[regime], 0, spread_root, smoothed[count])
            multiply(backs[regime], readings, spread_root, array)
            for row in range(states):
                for column in range(states):
                    array[row, states + column] = backs[regime, row, readings + states + column]
                    array[row, 2 * states + column] = 0.0
            count += 1
            triangularise(array, 2 * states, ROUNDING * ROUNDING)
            steady = _settle(array, 0, spread_root)
        which[time] = count - 1
    return count


@kernel_with(fastmath={"reassoc", "contract"})
def _walk_back(
    centres: Floats,
    regimes: Ints,
    roots: Floats,
    backs: Floats,
    last: Floats,
    noise: Floats,
    paths: Floats,
    earlier: Floats,
) -> None:
    """Follow each final `u` in `last` back to the start. With no `noise`, that gives the mean."""
    states = roots.shape[1]
    readings = centres.shape[1] - states
    for path in range(len(paths)):
        for time in range(len(regimes) - 1, -1, -1):
            regime = regimes[time]
            for row in range(states):
                state, before = centres[time, readings + row], 0.0
                for column in range(states):
                    state += roots[regime, row, column] * last[path, column]
                    before += backs[regime, row, readings + column] * last[path, column]
                for column in range(readings):
                    before += backs[regime, row, column] * centres[time, column]
                for column in range(states if noise.shape[1] else 0):
                    weight = backs[regime, row, readings + states + column]
                    before += weight * noise[path, time, column]
                paths[path, time, row], earlier[row] = state, before
            for row in range(states):
                last[path, row] = earlier[row]
