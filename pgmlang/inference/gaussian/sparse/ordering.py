"""Elimination orders: nested dissection for a grid, and otherwise approximate minimum degree.

The second follows Amestoy, Davis and Duff (1996). An eliminated node stands for the clique that it
leaves, so fill is never written out. A live node's list holds its cliques and then its plain
neighbours. Nodes that have come to have the same list merge into one, whose weight counts them.
"""

import numpy as np

from pgmlang.base.arrays import Ints
from pgmlang.base.kernel import kernel
from pgmlang.base.sparse import Sparse
from pgmlang.potentials.kernels import inner_kernel

# The fields of a node. A clique's WEIGHT is minus that of its members, and a dead node's is 0.
# OUTSIDE is the weight of a clique's members that are not in the newest one, or a node's hash.
START, LENGTH, CLIQUES, WEIGHT, DEGREE, SEEN, OUTSIDE, NEXT = range(8)
PREVIOUS, FOLLOWER, LAST_FOLLOWER, SAME_HASH = range(4)
_NARROWEST = 24  # grid that is better dissected


def elimination_order(matrix: Sparse) -> Ints:
    """An order that keeps the fill low, for a symmetric pattern without repeats."""
    steps = matrix.columns - matrix.rows
    reach = int(steps.max(initial=0))
    for width in (reach, reach - 1):
        if _NARROWEST <= width <= matrix.height // _NARROWEST and matrix.height % width == 0:
            counts = np.bincount(np.abs(steps, out=steps), minlength=width + 2)
            is_dense = min(counts[1], counts[width]) > 1.9 * (1 - 1 / _NARROWEST) * matrix.height
            if is_dense and not counts[2 : width - 1].any():
                corners = bool(counts[width - 1] or counts[width + 1])
                return _dissection(matrix.height // width, width, corners)
    return _minimum_degree(matrix)


def _dissection(height: int, width: int, corners: bool) -> Ints:
    """Lines that halve the grid go last, and those that quarter it before them.

    Where corners do not touch, a diagonal line is a cut too, and encloses more for its length.
    """
    down, across = np.arange(height)[:, None] - height // 2, np.arange(width) - width // 2
    first, second = (down, across) if corners else (down + across, down - across)
    lines = np.arange(height + width)
    halvings = np.bitwise_count((lines & -lines) - 1 & 0xFFFFFFFF)
    ranks = np.maximum(2 * halvings[np.abs(first)] + 1, 2 * halvings[np.abs(second)])
    order: Ints = ranks.ravel().argsort(kind="stable")
    return order


def _minimum_degree(matrix: Sparse) -> Ints:
    """Very crowded rows go last."""
    count, lengths = matrix.height, np.diff(matrix.starts)
    crowded = lengths > max(16, 10 * count**0.5)
    nodes, links = np.zeros((count, 8), np.int64), np.full((count, 4), -1)
    nodes[:, START], nodes[:, LENGTH], nodes[:, WEIGHT] = matrix.starts[:-1], lengths, ~crowded
    links[:, LAST_FOLLOWER] = np.arange(count)
    lists = np.concatenate([matrix.columns, np.empty(len(matrix.columns) + count, np.int64)])
    by_degree, by_hash = np.full((2, 2 * count + 1), -1)
    order, wanted = np.empty(count, np.int64), count - int(crowded.sum())
    progress = np.array([0, len(matrix.columns), 0])  # nodes ordered, list entries used, a stamp
    while progress[0] < wanted:
        if progress[0]:
            lists = np.concatenate([lists, np.empty(len(lists), np.int64)])
        _eliminate.sized(12 * len(matrix.columns))(
            nodes, links, lists, by_degree, by_hash, order[:wanted], progress
        )
    order[wanted:] = np.flatnonzero(crowded)
    return order


@kernel
def _eliminate(
    nodes: Ints,
    links: Ints,
    lists: Ints,
    by_degree: Ints,
    by_hash: Ints,
    order: Ints,
    progress: Ints,
) -> None:
    """Extend `order` until it is full, or `lists` may have no room for another clique."""
    done, used, stamp = progress[0], progress[1], progress[2]
    least = 0
    for node in range(0 if done else len(nodes)):
        if nodes[node, WEIGHT]:
            _enqueue(nodes, links, by_degree, node, max(nodes[node, LENGTH] - 1, 0))
    while done < len(order) and used + len(nodes) <= len(lists):
        while by_degree[least] < 0:
            least += 1
        pivot = by_degree[least]
        _dequeue(nodes, links, by_degree, pivot)
        stamp += 1
        stop = _form_clique(nodes, links, lists, by_degree, pivot, used, stamp)
        _prune_lists(nodes, links, lists, by_hash, pivot, used, stop, stamp)
        stamp = _merge_twins(nodes, links, lists, by_hash, used, stop, stamp)
        follower = pivot
        while follower >= 0:
            order[done], follower = follower, links[follower, FOLLOWER]
            done += 1
        nodes[pivot, START], weight = used, 0
        for at in range(used, stop):
            if nodes[lists[at], WEIGHT]:
                weight += nodes[lists[at], WEIGHT]
                lists[used] = lists[at]
                used += 1
        nodes[pivot, LENGTH], nodes[pivot, WEIGHT] = used - nodes[pivot, START], -weight
        for at in range(nodes[pivot, START], used):
            node = lists[at]
            degree = min(nodes[node, DEGREE] + weight, len(order) - done) - nodes[node, WEIGHT]
            _enqueue(nodes, links, by_degree, node, degree)
            least = min(least, degree)
    progress[0], progress[1], progress[2] = done, used, stamp


@inner_kernel
def _enqueue(nodes: Ints, links: Ints, by_degree: Ints, node: int, degree: int) -> None:
    head = by_degree[degree]
    nodes[node, DEGREE], nodes[node, NEXT], links[node, PREVIOUS] = degree, head, -1
    if head >= 0:
        links[head, PREVIOUS] = node
    by_degree[degree] = node


@inner_kernel
def _dequeue(nodes: Ints, links: Ints, by_degree: Ints, node: int) -> None:
    before, after = links[node, PREVIOUS], nodes[node, NEXT]
    if after >= 0:
        links[after, PREVIOUS] = before
    if before >= 0:
        nodes[before, NEXT] = after
    else:
        by_degree[nodes[node, DEGREE]] = after


@inner_kernel
def _absorb(nodes: Ints, links: Ints, leader: int, node: int) -> None:
    """`node` will be eliminated straight after `leader`."""
    links[links[leader, LAST_FOLLOWER], FOLLOWER] = node
    links[leader, LAST_FOLLOWER] = links[node, LAST_FOLLOWER]
    nodes[node, WEIGHT] = 0


@inner_kernel
def _form_clique(
    nodes: Ints, links: Ints, lists: Ints, by_degree: Ints, pivot: int, used: int, stamp: int
) -> int:
    """Write the pivot's neighbours from `used` on, and return where they end."""
    start, cliques = nodes[pivot, START], nodes[pivot, CLIQUES]
    nodes[pivot, WEIGHT] = 0
    for part in range(cliques + 1):
        first, stop = start + cliques, start + nodes[pivot, LENGTH]
        if part < cliques:
            clique = lists[start + part]
            first = nodes[clique, START]
            stop = first + nodes[clique, LENGTH] * (nodes[clique, WEIGHT] < 0)
            nodes[clique, WEIGHT] = 0
        for at in range(first, stop):
            node = lists[at]
            if nodes[node, WEIGHT] > 0 and nodes[node, SEEN] != stamp:
                nodes[node, SEEN], lists[used] = stamp, node
                used += 1
                _dequeue(nodes, links, by_degree, node)
    return used


@inner_kernel
def _prune_lists(
    nodes: Ints,
    links: Ints,
    lists: Ints,
    by_hash: Ints,
    pivot: int,
    first: int,
    stop: int,
    stamp: int,
) -> None:
    """Drop from its members' lists what the new clique covers, and bound their other degree."""
    for member in range(first, stop):
        node = lists[member]
        for at in range(nodes[node, START], nodes[node, START] + nodes[node, CLIQUES]):
            clique = lists[at]
            if nodes[clique, SEEN] != stamp:
                nodes[clique, SEEN], nodes[clique, OUTSIDE] = stamp, -nodes[clique, WEIGHT]
            nodes[clique, OUTSIDE] -= nodes[node, WEIGHT]
    for member in range(first, stop):
        node = lists[member]
        start = kept = nodes[node, START]
        degree = total = 0
        for at in range(start, start + nodes[node, CLIQUES]):
            clique = lists[at]
            if nodes[clique, OUTSIDE] > 0:
                degree, total, lists[kept] = degree + nodes[clique, OUTSIDE], total + clique, clique
                kept += 1
            else:
                nodes[clique, WEIGHT] = 0
        cliques = kept - start
        for at in range(start + nodes[node, CLIQUES], start + nodes[node, LENGTH]):
            other = lists[at]
            if nodes[other, WEIGHT] > 0 and nodes[other, SEEN] != stamp:
                degree, total, lists[kept] = degree + nodes[other, WEIGHT], total + other, other
                kept += 1
        if degree == 0:
            _absorb(nodes, links, pivot, node)
            continue
        lists[kept] = lists[start + cliques]
        lists[start + cliques] = pivot
        nodes[node, CLIQUES], nodes[node, LENGTH] = cliques + 1, kept + 1 - start
        nodes[node, DEGREE] = min(nodes[node, DEGREE], degree)
        nodes[node, OUTSIDE] = slot = total % min(len(by_hash), 2 * (stop - first) + 1)
        links[node, SAME_HASH], by_hash[slot] = by_hash[slot], node


@inner_kernel
def _merge_twins(
    nodes: Ints, links: Ints, lists: Ints, by_hash: Ints, first: int, stop: int, stamp: int
) -> int:
    for member in range(first, stop):
        if nodes[lists[member], WEIGHT] == 0:
            continue
        slot = nodes[lists[member], OUTSIDE]
        node, by_hash[slot] = by_hash[slot], -1
        while node >= 0 and links[node, SAME_HASH] >= 0:
            length, other = nodes[node, LENGTH], links[node, SAME_HASH]
            stamp += 1
            for at in range(nodes[node, START], nodes[node, START] + length):
                nodes[lists[at], SEEN] = stamp
            while other >= 0 and nodes[node, WEIGHT]:
                at, end = nodes[other, START], nodes[other, START] + length
                if nodes[other, LENGTH] == length and nodes[other, WEIGHT]:
                    while at < end and nodes[lists[at], SEEN] == stamp:
                        at += 1
                    if at == end:
                        nodes[node, WEIGHT] += nodes[other, WEIGHT]
                        _absorb(nodes, links, node, other)
                other = links[other, SAME_HASH]
            node = links[node, SAME_HASH]
    return stamp
