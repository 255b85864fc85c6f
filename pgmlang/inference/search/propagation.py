"""Removes the states that zeros rule out (generalised arc consistency)."""

from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Bools, Floats, Ints, ranges, starts_of
from pgmlang.graph.tables import Scopes
from pgmlang.potentials.kernels import inner_kernel, lean_kernel

_STATE, _OFFSET, _WANTING = 0, 1, 2  # the rows of the kernels' `axes`


class Outcome(NamedTuple):
    """What one propagation did."""

    conflict: int  # the constraint that left an element no state, or -1
    work: int


class Constraints:
    """The tables that hold a zero. States are numbered end to end, from `first[element]`."""

    def __init__(self, sizes: Ints, scopes: Scopes, value_start: Ints, logs: Floats) -> None:
        entries = scopes.entries(sizes).astype(np.int64)
        zeros = np.flatnonzero(logs == -np.inf)
        hard = np.flatnonzero(
            zeros.searchsorted(value_start) < zeros.searchsorted(value_start + entries)
        )
        self.first = starts_of(sizes)
        self.scopes = scopes.take(hard)
        self.entries = int(entries[hard].sum())
        watchers = self.scopes.users(len(sizes))
        self.watcher_start, self.watchers = watchers.start, watchers.elements
        self._value_start = value_start[hard]
        self._logs = logs
        self._deepest = int(self.scopes.lengths.max(initial=0))

    def consistent(self, alive: Bools) -> Bools | None:
        """Those of the `alive` states that every table supports, or None if an element has none."""
        removed = (~alive).astype(np.int64)
        if self.propagate(np.arange(len(self.scopes)), removed, 1).conflict >= 0:
            return None
        remaining: Bools = removed == 0
        return remaining

    def watching(self, element: int) -> Ints:
        return self.watchers[self.watcher_start[element] : self.watcher_start[element + 1]]

    def propagate(self, pending: Ints, removed: Ints, stamp: int) -> Outcome:
        """Revise some constraints and all that they affect. A state is alive if `removed` is 0."""
        conflict, work = _propagate.sized(8 * self.entries * len(pending) / (len(self.scopes) + 1))(
            self.first,
            self.scopes.start,
            self.scopes.elements,
            self._value_start,
            self._logs,
            self.watcher_start,
            self.watchers,
            pending,
            removed,
            stamp,
            np.zeros(len(self.scopes) + 1, np.int64),
            np.zeros(len(self.scopes), np.bool_),
            np.zeros(len(removed), np.bool_),
            np.zeros((3, self._deepest + 1), np.int64),
        )
        return Outcome(conflict, work)


def best_states(first: Ints, scores: Floats) -> Ints:
    """Each element's earliest state of greatest score."""
    peaks = np.maximum.reduceat(scores, first[:-1]).repeat(first[1:] - first[:-1])
    best = np.flatnonzero(scores == peaks)
    states: Ints = best[best.searchsorted(first[:-1])] - first[:-1]
    return states


class LiveStates:
    """Some states of each element, at least one, and their places in tables over all the states."""

    def __init__(self, sizes: Ints, alive: Bools) -> None:
        self.full_sizes = sizes
        self.full_first = starts_of(sizes)
        self.first = starts_of(alive)[self.full_first]
        self.sizes = self.first[1:] - self.first[:-1]
        self.states = np.flatnonzero(alive) - self.full_first[:-1].repeat(self.sizes)

    def positions(self, scopes: Scopes, value_start: Ints) -> Ints:
        """Where the entries of the smaller tables lie, in order, among those of the full ones."""
        lengths = scopes.lengths
        positions = np.zeros(len(scopes), np.int64)
        entries = np.ones(len(scopes), np.int64)
        for from_end in range(lengths.max(initial=0), 0, -1):
            has_axis = lengths >= from_end
            element = scopes.elements[np.maximum(scopes.start[1:] - from_end, 0)]
            sizes = np.where(has_axis, self.sizes[element], 1)
            copies = sizes.repeat(entries)
            states = self.states[ranges(self.first[element].repeat(entries), copies)]
            positions = (positions * self.full_sizes[element].repeat(entries)).repeat(copies)
            entries *= sizes
            positions += states * has_axis.repeat(entries)
        positions += value_start.repeat(entries)
        return positions

    def undecided(self, scopes: Scopes) -> Scopes:
        """The scopes without the elements that have one state left."""
        kept = self.sizes[scopes.elements] > 1
        return Scopes(starts_of(kept)[scopes.start], scopes.elements[kept])


@lean_kernel
def _propagate(
    first: Ints,
    start: Ints,
    elements: Ints,
    value_start: Ints,
    logs: Floats,
    watcher_start: Ints,
    watchers: Ints,
    pending: Ints,
    removed: Ints,
    stamp: int,
    queue: Ints,
    queued: Bools,
    wanting: Bools,
    axes: Ints,
) -> tuple[int, int]:
    """Revise constraints until none removes a state. The last four arrays are zeroed scratch."""
    head, tail, work = 0, len(pending), 0
    for place in range(tail):
        queue[place] = pending[place]
        queued[pending[place]] = True
    while head != tail:
        table = queue[head]
        head = head + 1 if head + 1 < len(queue) else 0
        begin, arity = start[table], start[table + 1] - start[table]
        if arity == 0:
            return table, work
        work += _seek_support(
            first, elements, begin, arity, logs, value_start[table], removed, wanting, axes
        )
        for axis in range(arity):
            if axes[_WANTING, axis] == 0:
                continue
            element, left = elements[begin + axis], 0
            for state in range(first[element], first[element + 1]):
                if wanting[state]:
                    removed[state] = stamp
                left += removed[state] == 0
            if left == 0:
                return table, work
            for place in range(watcher_start[element], watcher_start[element + 1]):
                if not queued[watchers[place]]:
                    queued[watchers[place]] = True
                    queue[tail] = watchers[place]
                    tail = tail + 1 if tail + 1 < len(queue) else 0
        queued[table] = False
    return -1, work


@inner_kernel
def _seek_support(
    first: Ints,
    elements: Ints,
    begin: int,
    arity: int,
    logs: Floats,
    value_start: int,
    removed: Ints,
    wanting: Bools,
    axes: Ints,
) -> int:
    """Leave `wanting` the live states that are in no live entry of positive weight."""
    for axis in range(arity):
        axes[_WANTING, axis] = 0
        for state in range(first[elements[begin + axis]], first[elements[begin + axis] + 1]):
            wanting[state] = removed[state] == 0
            axes[_WANTING, axis] += wanting[state]
    axis, work = 0, 4 * arity
    axes[_STATE, 0], axes[_OFFSET, 0] = first[elements[begin]] - 1, 0
    while axis >= 0:
        work += 1
        axes[_STATE, axis] += 1
        state, element = axes[_STATE, axis], elements[begin + axis]
        if state == first[element + 1]:
            axis -= 1
        elif removed[state] == 0:
            size = first[element + 1] - first[element]
            offset = axes[_OFFSET, axis] * size + state - first[element]
            if axis + 1 < arity:
                axis += 1
                axes[_STATE, axis], axes[_OFFSET, axis] = first[elements[begin + axis]] - 1, offset
            elif logs[value_start + offset] > -np.inf:
                axis = -1  # go on from the last axis that still wants support
                for each in range(arity):
                    axes[_WANTING, each] -= wanting[axes[_STATE, each]]
                    wanting[axes[_STATE, each]] = False
                    if axes[_WANTING, each]:
                        axis = each
    return work
