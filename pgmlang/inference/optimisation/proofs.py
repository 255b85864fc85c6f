"""Tests of what a field's tables allow a cut to do."""

from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Bools, Floats, starts_of
from pgmlang.potentials.kernels import as_int, inner_kernel, lean_kernel
from pgmlang.views.pairwise.field import Arcs, Couplings, Edges, Indices

METRIC, SEMI_METRIC, CONVEX, CONCAVE = range(4)
_ROUNDING = 1e-14


class Guarantee(NamedTuple):
    """Where no expansion helps, the energy above `base` is at most `factor` times the least."""

    base: float
    factor: float


def first_failure(couplings: Couplings, test: int) -> int | None:
    """The first edge that fails a test."""
    passed = _passed(couplings, test)
    return None if passed.all() else int(passed.argmin())


def _passed(couplings: Couplings, test: int) -> Bools:
    edges, passed = couplings.edges, np.empty(couplings.count, np.bool_)
    work = couplings.count + len(edges.costs) * int(edges.sizes.max(initial=1))
    _test_edges.sized(work)(edges, test, passed)
    if test >= CONVEX and couplings.hard and edges.sizes.max() > 2:
        # Layers of states are built from differences of costs, which must be finite.
        forbidden = starts_of(np.isinf(edges.costs))
        ends = edges.start + edges.sizes[edges.first] * edges.sizes[edges.second]
        passed &= forbidden[ends] == forbidden[edges.start]
    return passed


def orientation(couplings: Couplings) -> Indices | int:
    """For each node, 1 if its states must be reversed to make every edge submodular.

    If no choice does that, an edge that is in the way.
    """
    count, convex = len(couplings.edges.sizes), _passed(couplings, CONVEX)
    reversed_ = np.zeros(count, np.uint32)
    if convex.all():
        return reversed_
    concave = _passed(couplings, CONCAVE)
    if not (convex | concave).all():
        return int((convex | concave).argmin())
    seen, pending = np.zeros(count, np.bool_), np.empty(count, np.uint32)
    orient = _orient.sized(count + 2 * couplings.count)
    edge = orient(couplings.arcs, convex, concave, reversed_, seen, pending)
    if edge < 0:
        return reversed_
    return int(convex.argmin()) if convex[edge] else int(edge)


def expansion_guarantee(unary: Floats, edges: Edges) -> Guarantee:
    """That of Boykov, Veksler and Zabih (2001), once each table's diagonal is moved to its ends."""
    unary = unary.copy()
    below, ratio = _level.sized(len(edges.first) + len(edges.costs))(edges, unary)
    return Guarantee(float(unary.min(axis=0).sum()) + below, 2 * ratio)


@inner_kernel
def _at_most(one: float, two: float, three: float, four: float) -> bool:
    """Whether `one + two <= three + four`, but for rounding."""
    left, right = one + two, three + four
    slack = _ROUNDING * (abs(one) + abs(two) + abs(three) + abs(four))
    return right == np.inf or (left < np.inf and left <= right + slack)


@inner_kernel
def _table_passes(costs: Floats, rows: int, columns: int, sign: float, test: int) -> bool:
    if test >= CONVEX:
        for a in range(rows - 1):
            for at in range(a * columns, (a + 1) * columns - 1):
                same, rising = sign * costs[at], sign * costs[at + columns + 1]
                across, down = sign * costs[at + 1], sign * costs[at + columns]
                if test == CONCAVE:
                    same, rising, across, down = across, down, same, rising
                if not _at_most(same, rising, across, down):
                    return False
        return True
    if rows != columns:
        return False
    for alpha in range(rows):
        own = sign * costs[alpha * rows + alpha]
        for a in range(rows):
            towards = sign * costs[a * rows + alpha]
            for b in range(0 if test == METRIC else a, rows if test == METRIC else a + 1):
                direct, onwards = sign * costs[a * rows + b], sign * costs[alpha * rows + b]
                if not _at_most(direct, own, towards, onwards):
                    return False
    return True


@lean_kernel
def _test_edges(edges: Edges, test: int, passed: Bools) -> None:
    positive = negative = False
    for edge in range(len(passed)):
        if edge == 0 or edges.start[edge] != edges.start[edge - 1]:
            rows, columns = edges.sizes[edges.first[edge]], edges.sizes[edges.second[edge]]
            costs = edges.costs[edges.start[edge] :]
            positive = _table_passes(costs, as_int(rows), as_int(columns), 1.0, test)
            negative = _table_passes(costs, as_int(rows), as_int(columns), -1.0, test)
        weight = edges.weight[edge]
        passed[edge] = (weight == 0) | (positive if weight > 0 else negative)


@lean_kernel
def _orient(
    arcs: Arcs,
    convex: Bools,
    concave: Bools,
    reversed_: Indices,
    seen: Bools,
    pending: Indices,
) -> int:
    for root in range(len(seen)):
        count = int(not seen[root])
        seen[root], pending[0] = True, root
        while count:
            count -= 1
            node = pending[count]
            for arc in range(arcs.begin[node], arcs.begin[node + 1]):
                edge, head = arcs.end[arc] >> 1, arcs.head[arc]
                if convex[edge] != concave[edge]:
                    wanted = reversed_[node] ^ int(concave[edge])
                    if not seen[head]:
                        seen[head], reversed_[head], pending[count] = True, wanted, head
                        count += 1
                    elif reversed_[head] != wanted:
                        return as_int(edge)
    return -1


@lean_kernel
def _level(edges: Edges, unary: Floats) -> tuple[float, float]:
    """Returns the least that the levelled edges cost, and their worst ratio of two distances."""
    below, ratio, low, high, diagonal = 0.0, 1.0, 0.0, 0.0, False
    for edge in range(len(edges.first)):
        size, weight = as_int(edges.sizes[edges.first[edge]]), edges.weight[edge]
        if weight == 0 and size != edges.sizes[edges.second[edge]]:
            continue
        start, costs = as_int(edges.start[edge]), edges.costs
        if edge == 0 or start != edges.start[edge - 1]:
            low, high, diagonal = np.inf, -np.inf, False
            for a in range(size):
                own = costs[start + a * size + a]
                diagonal |= own != 0
                for b in range(size):
                    if a != b:
                        cost = costs[start + a * size + b] - (own + costs[start + b * size + b]) / 2
                        low, high = min(low, cost), max(high, cost)
        for a in range(size if diagonal else 0):
            unary[a, edges.first[edge]] += weight * costs[start + a * size + a] / 2
            unary[a, edges.second[edge]] += weight * costs[start + a * size + a] / 2
        least, most = min(weight * low, weight * high), max(weight * low, weight * high)
        if size > 1 and (least != 0 or most != 0):
            below += min(least, 0.0)
            ratio = max(ratio, most / least if least > 0 else np.inf)
    return below, ratio
