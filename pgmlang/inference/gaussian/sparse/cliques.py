"""The tree of cliques that an elimination order gives to a symmetric pattern.

A clique eliminates a run of consecutive positions, its *pivots*, and passes a Gaussian over its
*separator* to its parent. Children come before their parents.
"""

from functools import cached_property

import numpy as np

from pgmlang.base.arrays import Ints, starts_of
from pgmlang.base.kernel import kernel
from pgmlang.base.sparse import Sparse

_MOST_PIVOTS = 48  # the block of pivots is inverted by plain loops, and the rest goes to BLAS


class CliqueTree:
    """Its size is known in time linear in the pattern, before any separator is written out."""

    def __init__(self, pattern: Sparse, order: Ints) -> None:
        self.starts, self.columns = pattern.starts, pattern.columns
        count, self.work = len(order), 4 * len(pattern.columns)
        parents, later, below = np.full(count, -1), np.empty(count, np.int64), _zeros(count)
        _find_parents.sized(self.work)(
            self.starts, self.columns, order, _inverse(order), parents, later, below, _zeros(count)
        )
        self.order = np.empty(count, np.int64)  # the row at each position
        self.order[later] = order
        self.positions = _inverse(self.order)
        before = _inverse(later)
        parents, below = np.append(later, -1)[parents[before]], below[before]
        heights, firsts = _zeros(count), _zeros(count + 1)
        _count_neighbours.sized(self.work)(
            self.starts, self.columns, self.order, self.positions, parents, below, heights,
            np.full((count, 3), -1),
        )  # fmt: skip
        self.firsts = firsts[: _group.sized(4 * count)(parents, heights, firsts) + 1]
        self.pivots, lasts = np.diff(self.firsts), self.firsts[1:] - 1
        self.separators = heights[lasts]
        owners = np.append(np.arange(len(lasts)).repeat(self.pivots), -1)
        self.parents = owners[parents[lasts]]
        self.block_starts = starts_of(self.pivots * (self.pivots + self.separators))
        self.separator_starts = starts_of(self.separators)

    def fits(self, pattern: Sparse) -> bool:
        return np.array_equal(self.starts, pattern.starts) and np.array_equal(
            self.columns, pattern.columns
        )

    @cached_property
    def widest(self) -> int:
        return int((self.pivots + self.separators).max(initial=0))

    @property
    def entries(self) -> int:
        return int(self.block_starts[-1])

    @cached_property
    def seconds(self) -> float:
        """Predicted, for one factorisation."""
        sizes = self.pivots.astype(np.float64), self.separators.astype(np.float64)
        return float(np.sum(_nanoseconds(*sizes))) * 1e-9  # type: ignore[arg-type]

    @cached_property
    def layout(self) -> tuple[Ints, Ints, Ints, Ints, Ints]:
        """Each separator's positions, and their places in the parent; where each clique's
        message lies in one buffer, and last the buffer's size; each one's last child; and the
        sibling before it.
        """
        count = len(self.pivots)
        members, places = np.empty((2, self.separator_starts[-1]), np.int64)
        messages, (children, siblings) = _zeros(count + 1), np.full((2, count), -1)
        _lay_out.sized(self.work + 4 * len(members))(
            self.starts, self.columns, self.order, self.positions, self.firsts, self.parents,
            self.separator_starts, members, places, messages, children, siblings,
            np.full((count, 3), -1),
        )  # fmt: skip
        return members, places, messages, children, siblings


def _zeros(count: int) -> Ints:
    return np.zeros(count, np.int64)


def _inverse(order: Ints) -> Ints:
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    return inverse


@kernel
def _find_parents(
    starts: Ints,
    columns: Ints,
    order: Ints,
    positions: Ints,
    parents: Ints,
    later: Ints,
    below: Ints,
    scratch: Ints,
) -> None:
    """The elimination tree, each node's number of descendants, and its place in a postorder."""
    for node in range(len(order)):
        scratch[node] = node  # the highest ancestor known so far
        for entry in range(starts[order[node]], starts[order[node] + 1]):
            climber = positions[columns[entry]]
            while climber < node:
                above, scratch[climber] = scratch[climber], node
                if above == climber:
                    parents[climber] = node
                    below[node] += below[climber] + 1
                    break
                climber = above
    free = len(order)
    for node in range(len(order) - 1, -1, -1):
        if parents[node] < 0:
            later[node] = free - 1
            free -= below[node] + 1
        else:
            later[node] = scratch[parents[node]] - 1
            scratch[parents[node]] -= below[node] + 1
        scratch[node] = later[node]


@kernel
def _count_neighbours(
    starts: Ints,
    columns: Ints,
    order: Ints,
    positions: Ints,
    parents: Ints,
    below: Ints,
    heights: Ints,
    scratch: Ints,
) -> None:
    """How many neighbours each node has when it is eliminated (Gilbert, Ng and Peyton, 1994).

    A node is a neighbour along the paths that lead up to it from its first neighbours. Each path
    adds one at its foot and takes it away where it meets the previous path.
    """
    last_seen, last_foot, merged_into = 0, 1, 2
    for node in range(len(order)):
        for entry in range(starts[order[node]], starts[order[node] + 1]):
            other = positions[columns[entry]]
            if other <= node:
                continue
            if scratch[other, last_seen] < node - below[node]:
                meeting = foot = scratch[other, last_foot]
                while foot >= 0 and scratch[meeting, merged_into] >= 0:
                    meeting = scratch[meeting, merged_into]
                while foot != meeting:
                    above = scratch[foot, merged_into]
                    scratch[foot, merged_into], foot = meeting, above
                heights[node] += 1
                heights[other if foot < 0 else meeting] -= 1
                scratch[other, last_foot] = node
            scratch[other, last_seen] = node
        scratch[node, merged_into] = parents[node]
    for node in range(len(order)):
        if parents[node] >= 0:
            heights[parents[node]] += heights[node]


@kernel
def _nanoseconds(pivots: float, separator: float) -> float:
    products = pivots * separator * (pivots + separator)
    loops = pivots**2 * (4 + pivots / 10) + separator * (3 * pivots + separator / 2)
    return 350 + products / 25 + loops


@kernel
def _group(parents: Ints, heights: Ints, firsts: Ints) -> int:
    """Merge runs of nodes into cliques wherever the zeros cost less than another clique."""
    count = 0
    for node in range(len(parents)):
        first = node
        while count and first <= parents[first - 1] <= node:
            own, child = node + 1.0 - first, float(first - firsts[count - 1])
            height = float(heights[node])
            apart = _nanoseconds(own, height) + _nanoseconds(child, float(heights[first - 1]))
            if own + child > _MOST_PIVOTS or _nanoseconds(own + child, height) > apart:
                break
            count -= 1
            first = firsts[count]
        firsts[count] = first
        count += 1
    firsts[count] = len(parents)
    return count


@kernel
def _lay_out(
    starts: Ints,
    columns: Ints,
    order: Ints,
    positions: Ints,
    firsts: Ints,
    parents: Ints,
    separator_starts: Ints,
    members: Ints,
    places: Ints,
    messages: Ints,
    children: Ints,
    siblings: Ints,
    scratch: Ints,
) -> None:
    count, last_added, filled, side = len(parents), 0, 1, 2
    for clique in range(count - 1, -1, -1):
        scratch[clique, filled] = 0
        scratch[clique, side] = 0 if parents[clique] < 0 else 1 - scratch[parents[clique], side]
    owners = np.empty(len(order), np.int64)
    for owner in range(count):
        if parents[owner] >= 0:
            siblings[owner], children[parents[owner]] = children[parents[owner]], owner
        for node in range(firsts[owner], firsts[owner + 1]):
            owners[node] = owner
            # A node joins every separator on the way up from each of its earlier neighbours.
            for entry in range(starts[order[node]], starts[order[node] + 1]):
                other = positions[columns[entry]]
                clique = owners[other] if other < node else owner
                while clique != owner and scratch[clique, last_added] != node:
                    at, parent = separator_starts[clique] + scratch[clique, filled], parents[clique]
                    members[at], places[at] = node, node - firsts[parent]
                    if parent != owner:
                        taken = scratch[parent, filled] - (scratch[parent, last_added] == node)
                        places[at] = firsts[parent + 1] - firsts[parent] + taken
                    scratch[clique, last_added] = node
                    scratch[clique, filled] += 1
                    clique = parent
    # Two stacks take turns by depth, so that a message is never moved to make room for another.
    tops, most = np.zeros(2, np.int64), 0
    for clique in range(count):
        own = scratch[clique, side]
        messages[clique] = tops[own]
        tops[own] += scratch[clique, filled] ** 2
        most, child = max(most, tops[own]), children[clique]
        while child >= 0:
            tops[1 - own], child = messages[child], siblings[child]
    for clique in range(count):
        messages[clique] += most * scratch[clique, side]
    messages[count] = 2 * most
