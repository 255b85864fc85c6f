"""Directed graphs: a walk over Python objects, and flat arrays for graphs too large for those."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

import numpy as np

from pgmlang.base.arrays import Bools, Ints, starts_of
from pgmlang.base.kernel import kernel

Node = TypeVar("Node", bound=Hashable)


def reached(roots: Iterable[Node], successors: Callable[[Node], Iterable[Node]]) -> Iterator[Node]:
    """The roots and all that they lead to, once each and without recursion."""
    seen = dict.fromkeys(roots)
    pending = list(reversed(seen))
    while pending:
        node = pending.pop()
        yield node
        for successor in successors(node):
            if successor not in seen:
                seen[successor] = None
                pending.append(successor)


def leader_of(leaders: dict[Node, Node], node: Node) -> Node:
    """The node that stands for a node's set, which is its own leader. It shortens the way there."""
    while leaders[node] != node:
        leaders[node] = leaders[leaders[node]]
        node = leaders[node]
    return node


class Digraph:
    """Nodes `0..<count`, with an edge from each of `sources` to its match in `targets`."""

    def __init__(self, count: int, sources: Ints, targets: Ints) -> None:
        self.count = count
        self.start = starts_of(np.bincount(sources, minlength=count))
        self.successors = targets[sources.argsort(kind="stable")]

    def reachable(self, roots: Bools) -> Bools:
        """The roots, and every node that a path leads to from one."""
        found = roots.copy()
        work = self.count + len(self.successors)
        _spread.sized(work)(self.start, self.successors, found, np.empty(self.count, np.int64))
        return found

    def depths(self) -> Ints:
        """The longest path that ends at each node; -1 if there is a cycle on the way there."""
        waiting = np.bincount(self.successors, minlength=self.count)
        depths, queue = np.zeros((2, self.count), np.int64)
        work = self.count + len(self.successors)
        _deepen.sized(work)(self.start, self.successors, waiting, depths, queue)
        return np.where(waiting > 0, -1, depths)

    def cycle(self) -> list[int]:
        """The nodes of one cycle, in the direction of its edges, or none."""
        sources = np.arange(self.count).repeat(np.diff(self.start))
        stuck = np.flatnonzero(self.depths()[sources] < 0)
        predecessor = np.full(self.count, -1)
        predecessor[self.successors[stuck]] = sources[stuck]
        seen: dict[int, int] = {}
        node = int(predecessor.max(initial=-1))
        while node >= 0 and node not in seen:
            seen[node] = len(seen)
            node = int(predecessor[node])
        return list(seen)[seen.get(node, 0) :][::-1]


def components(count: int, sources: Ints, targets: Ints) -> tuple[int, Ints]:
    """How many parts the edges, taken both ways, join `0..<count` into, and each node's part."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = coo_array((np.ones(len(sources)), (sources, targets)), (count, count))
    parts, part_of = connected_components(edges, directed=False)
    return parts, part_of.astype(np.int64)


@kernel
def _spread(start: Ints, successors: Ints, found: Bools, stack: Ints) -> None:
    height = 0
    for node in range(len(found)):
        if found[node]:
            stack[height] = node
            height += 1
    while height:
        height -= 1
        node = stack[height]
        for edge in range(start[node], start[node + 1]):
            if not found[successors[edge]]:
                found[successors[edge]] = True
                stack[height] = successors[edge]
                height += 1


@kernel
def _deepen(start: Ints, successors: Ints, waiting: Ints, depths: Ints, queue: Ints) -> None:
    head = tail = 0
    for node in range(len(waiting)):
        if waiting[node] == 0:
            queue[tail] = node
            tail += 1
    while head < tail:
        node = queue[head]
        head += 1
        for edge in range(start[node], start[node + 1]):
            successor = successors[edge]
            depths[successor] = max(depths[successor], depths[node] + 1)
            waiting[successor] -= 1
            if waiting[successor] == 0:
                queue[tail] = successor
                tail += 1
