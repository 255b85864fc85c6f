"""Orders that sweep a graph from one end to the other, which suit chains and lattices."""

import numpy as np

from pgmlang.base.arrays import Ints
from pgmlang.base.kernel import kernel
from pgmlang.graph.tables import Scopes
from pgmlang.structure.tree import integers

_CELL, _MOST_EDGES = 200, 1_000_000
_SORTED_RUN = 8  # sorting all the neighbours of a hub by insertion would be quadratic


class Sweep:
    """A breadth-first visit to each part of a graph, from one of its far ends."""

    def __init__(self, count: int, scopes: Scopes) -> None:
        self._scopes = scopes
        visit = _breadth_first.sized(8 * (count + len(scopes.elements)))
        self._queue, self._level, self._finder = np.empty((3, count), np.int64)
        visit(scopes.start, scopes.elements, self._queue, self._level, self._finder)

    @property
    def order(self) -> Ints:
        """The reverse Cuthill-McKee order, which adds no edge to a tree."""
        return self._queue[::-1].copy()

    @property
    def mirrored_order(self) -> Ints:
        """The same with each level reversed. On a grid one of the two is narrower by one."""
        return self._queue[np.argsort(-self._level, kind="stable")]

    def least_width(self) -> float:
        """A lower bound on the width of any tree, which is high on an expander.

        Contracting connected cells cannot widen a graph, and a graph of width w has fewer than w
        edges for each vertex.
        """
        scopes, count = self._scopes, len(self._queue)
        cell = np.empty(count, np.int64)
        _cut_into_cells.sized(count)(self._queue, self._finder, cell)
        owners = np.flatnonzero(scopes.lengths > 1)[:: 1 + len(scopes) // _MOST_EDGES]
        ends = scopes.elements[[scopes.start[owners], scopes.start[owners + 1] - 1]]
        one, other = cell[ends]
        cells = np.count_nonzero(np.bincount(cell))
        crossing = (np.minimum(one, other) * count + np.maximum(one, other))[one != other]
        edges = np.count_nonzero(np.diff(np.sort(crossing)))
        return float(edges / cells)


@kernel
def _cut_into_cells(queue: Ints, finder: Ints, cell: Ints) -> None:
    """Cut the breadth-first forest into connected cells, each named after its top."""
    below = integers(len(finder), np.int64(1))
    for place in range(len(finder) - 1, -1, -1):
        if below[place] < _CELL and finder[place] != place:
            below[finder[place]] += below[place]
    for place in range(len(finder)):
        is_top = below[place] >= _CELL or finder[place] == place
        cell[queue[place]] = place if is_top else cell[queue[finder[place]]]


@kernel
def _breadth_first(start: Ints, elements: Ints, queue: Ints, level: Ints, finder: Ints) -> None:
    """Visit each part twice, the second time from where the first ended, low degrees first.

    Fills in the elements as visited, and for each place its level and the place that led to it.
    """
    count, zero = len(queue), np.int64(0)
    degree = integers(count, zero)
    latest_use = integers(count, zero - 1)
    earlier_use = integers(len(elements), zero)
    scope_of = integers(len(elements), zero)
    for scope in range(len(start) - 1):
        for use in range(start[scope], start[scope + 1]):
            degree[elements[use]] += start[scope + 1] - start[scope] - 1
            scope_of[use] = scope
            earlier_use[use] = latest_use[elements[use]]
            latest_use[elements[use]] = use

    visits = integers(count, zero)
    first = end = zero
    for seed in range(count):
        if visits[seed]:
            continue
        finder[end] = first = end
        level[first] = first
        for visit in range(1, 3):
            queue[first] = seed if visit == 1 else queue[end - 1]
            visits[queue[first]] = visit
            head, end = first, first + 1
            while head < end:
                siblings = end
                use = latest_use[queue[head]]
                while use >= 0:
                    for other_use in range(start[scope_of[use]], start[scope_of[use] + 1]):
                        other = elements[other_use]
                        if visits[other] == visit:
                            continue
                        visits[other] = visit
                        place, lowest = end, max(siblings, end - _SORTED_RUN)
                        while place > lowest and degree[queue[place - 1]] > degree[other]:
                            queue[place] = queue[place - 1]
                            place -= 1
                        queue[place] = other
                        level[end], finder[end] = level[head] + 1, head
                        end += 1
                    use = earlier_use[use]
                head += 1
