"""What is left of a maximisation once states have been ruled out and weight has been shifted."""

from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Bools, Floats, Ints, starts_of
from pgmlang.graph.tables import Scopes, strides_in
from pgmlang.inference.search.propagation import Constraints, LiveStates, best_states
from pgmlang.potentials.kernels import inner_kernel, lean_kernel

_CLIMBS = 10  # passes over the elements, at most
_ZERO_PENALTY = -1e9  # finite, so that an assignment that meets fewer zeros counts as better


@dataclass(eq=False)
class Residual:
    """An assignment's log weight is `bound` plus its entry in each table, and no entry exceeds 0.

    A *slot* is one state of one element, counted end to end.
    """

    sizes: Ints
    scopes: Scopes
    value_start: Ints
    logs: Floats
    bound: float
    decided: Ints  # a state for each element of the whole problem, right for those not left here
    element: Ints  # for each element here, which it is in the whole problem
    state: Ints  # for each slot, which state it is in the whole problem

    def whole(self, states: Ints) -> Ints:
        """The assignment of the whole problem that `states` completes."""
        assignment = self.decided.copy()
        assignment[self.element] = self.state[starts_of(self.sizes)[:-1] + states]
        return assignment

    def constraints(self) -> Constraints:
        return Constraints(self.sizes, self.scopes, self.value_start, self.logs)

    def restricted(self, alive: Bools) -> "Residual":
        """A copy on the `alive` slots, which must leave each table an entry of positive weight."""
        live = LiveStates(self.sizes, alive)
        scopes = live.undecided(self.scopes)
        entries = scopes.entries(live.sizes).astype(np.int64)
        logs = self.logs[live.positions(self.scopes, self.value_start)]
        peaks = np.maximum.reduceat(logs, starts_of(entries)[:-1])
        logs -= peaks.repeat(entries)
        varying = np.minimum.reduceat(logs, starts_of(entries)[:-1]) < 0
        scopes = scopes.take(np.flatnonzero(varying))
        left = np.zeros(len(self.sizes), np.bool_)
        left[scopes.elements] = True
        return Residual(
            live.sizes[left],
            Scopes(scopes.start, (left.cumsum() - 1)[scopes.elements]),
            starts_of(entries[varying])[:-1],
            logs[varying.repeat(entries)],
            self.bound + float(peaks.sum()),
            self.whole(live.states[live.first[:-1]]),
            self.element[left],
            self.state[alive][left.repeat(live.sizes)],
        )


def offsets_in(scopes: Scopes, strides: Ints, states: Ints) -> Ints:
    """Where an assignment's entry lies in each table."""
    return np.diff(starts_of(strides * states[scopes.elements])[scopes.start])


class Shifter:
    """Lowers a residual's bound in place, by making its tables agree on one element at a time."""

    def __init__(self, residual: Residual) -> None:
        self.residual = residual
        scopes, sizes = residual.scopes, residual.sizes
        self.first = starts_of(sizes)
        self.promise = np.zeros(self.first[-1])  # the bound with each slot chosen, less the bound
        places = scopes.places(len(sizes))
        owners, uses = scopes.owners, places.elements
        entries, strides = scopes.entries(sizes).astype(np.int64), strides_in(scopes, sizes)
        self._owners, self._strides = owners[uses], strides
        self._views = np.empty((len(uses), 3), np.int64)
        self._views[:, START] = residual.value_start[self._owners]
        self._views[:, BEFORE] = (entries[owners] // (strides * sizes[scopes.elements]))[uses]
        self._views[:, AFTER] = strides[uses]
        self._view_start, users = places.start, places.lengths
        self._scratch = np.empty((users * sizes).max(initial=0))
        self.work_per_sweep = 2 * int(entries @ scopes.lengths) + 30 * len(uses)

    def candidate(self) -> Ints:
        """The most promising states, then changed one at a time for as long as that gains."""
        residual, states = self.residual, best_states(self.first, self.promise)
        _climb.sized(_CLIMBS * len(self._views) * residual.sizes.max())(
            residual.logs,
            self._views,
            self._view_start,
            self._owners,
            residual.sizes,
            residual.value_start + offsets_in(residual.scopes, self._strides, states),
            states,
        )
        return states

    def sweep(self, times: int, floor: float) -> None:
        """Visit each element `times` times, ruling out the states that cannot beat `floor`."""
        residual = self.residual
        residual.bound = _sweep.sized(times * self.work_per_sweep)(
            residual.logs,
            self._views,
            self._view_start,
            self.first,
            self.promise,
            self._scratch,
            times,
            float(residual.bound),
            float(floor),
        )


# A view sees a table as [BEFORE, one element's states, AFTER], from its START among the logs.
START, BEFORE, AFTER = range(3)


@inner_kernel
def match_moments(
    logs: Floats, views: Ints, promise: Floats, scratch: Floats, floor: float
) -> float:
    """Shift weight among tables until each has the same best entry for each state of an element.

    The amount by which their sum fell is returned, and each then peaks at 0. `promise` gets the sum
    of their best entries for each state, which is ruled out if that was at most `floor`.
    """
    size = len(promise)
    for state in range(size):
        promise[state] = 0.0
    for view in range(len(views)):
        after = views[view, AFTER]
        for state in range(size):
            best = -np.inf
            for block in range(views[view, BEFORE]):
                at = views[view, START] + (block * size + state) * after
                for entry in range(after):
                    best = max(best, logs[np.uint64(at + entry)])
            scratch[view * size + state] = best
            promise[state] += best
    peak = -np.inf
    for state in range(size):
        peak = max(peak, promise[state])
    for state in range(size):
        promise[state] = promise[state] - peak if promise[state] > floor else -np.inf
    for view in range(len(views)):
        after = views[view, AFTER]
        for state in range(size):
            shift = promise[state]
            if shift > -np.inf:
                shift = shift / len(views) - scratch[view * size + state]
            for block in range(views[view, BEFORE]):
                at = views[view, START] + (block * size + state) * after
                for entry in range(after):
                    logs[np.uint64(at + entry)] += shift
    return peak


@lean_kernel
def _climb(
    logs: Floats, views: Ints, view_start: Ints, owners: Ints, sizes: Ints, at: Ints, states: Ints
) -> None:
    """Move each element to its best state given the rest. `at` follows each table's entry."""
    for _ in range(_CLIMBS):
        moved = False
        for element in range(len(sizes)):
            best, best_total = 0, -np.inf
            for state in range(sizes[element]):
                total = 0.0
                for view in range(view_start[element], view_start[element + 1]):
                    step = (state - states[element]) * views[view, AFTER]
                    total += max(logs[at[owners[view]] + step], _ZERO_PENALTY)
                if total > best_total:
                    best, best_total = state, total
            for view in range(view_start[element], view_start[element + 1]):
                at[owners[view]] += (best - states[element]) * views[view, AFTER]
            moved |= best != states[element]
            states[element] = best
        if not moved:
            return


@lean_kernel
def _sweep(
    logs: Floats,
    views: Ints,
    view_start: Ints,
    first: Ints,
    promise: Floats,
    scratch: Floats,
    times: int,
    bound: float,
    floor: float,
) -> float:
    count = len(first) - 1
    for time in range(times):
        for step in range(count):
            element = count - 1 - step if time % 2 else step
            bound += match_moments(
                logs,
                views[view_start[element] : view_start[element + 1]],
                promise[first[element] : first[element + 1]],
                scratch,
                floor - bound,
            )
            if bound <= floor:
                return bound
    return bound
