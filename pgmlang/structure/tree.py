"""The tree of cliques that an elimination order makes."""

from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import NO_INTS, Ints
from pgmlang.base.kernel import kernel
from pgmlang.graph.tables import Scopes


@dataclass(frozen=True, eq=False)
class EliminationTree:
    """Clique k holds `order[k]` and then its neighbours when it goes, in elimination order."""

    order: Ints
    cliques: Scopes
    parent: Ints  # the clique of a clique's second element, or -1
    entries: float  # of the maximal cliques together
    width: int  # one less than the most elements in a clique


def tree_of(sizes: Ints, scopes: Scopes, order: Ints, limit: float) -> EliminationTree | None:
    """The tree of `order`, or None if it has more than `limit` entries."""
    trace = _trace_cliques.sized(25 * len(scopes.elements))
    start, parent = np.zeros(len(order) + 1, np.int64), np.empty(len(order), np.int64)
    graph = sizes, scopes.start, scopes.elements, order, float(limit)
    entries, width = trace(*graph, start, parent, NO_INTS)
    if entries > limit:
        return None
    members = np.empty(start[-1], np.int64)
    trace(*graph, start, parent, members)
    return EliminationTree(order, Scopes(start, members), parent, float(entries), int(width))


@kernel
def integers(count: int, value: int | np.int64) -> Ints:
    """`np.full`, quicker to compile. An `np.int64` value spares a version for each literal."""
    filled = np.empty(count, np.int64)
    for index in range(count):
        filled[index] = value
    return filled


@kernel
def _trace_cliques(
    sizes: Ints,
    start: Ints,
    elements: Ints,
    order: Ints,
    limit: float,
    clique_start: Ints,
    parent: Ints,
    members: Ints,
) -> tuple[float, int]:
    """Fill in the tree, and return its entries and width. With no `members` it only measures.

    An element is in each clique on the way up to its own from where a scope of it lands.
    """
    count = len(order)
    none = np.int64(-1)
    rank = integers(count, none)
    for step in range(count):
        rank[order[step]] = step
    latest_use = integers(count, none)
    earlier_use = integers(len(elements), none)
    landing = integers(len(elements), none)
    for scope in range(len(start) - 1):
        first = count
        for use in range(start[scope], start[scope + 1]):
            first = min(first, rank[elements[use]])
        for use in range(start[scope], start[scope + 1]):
            landing[use] = first
            earlier_use[use] = latest_use[elements[use]]
            latest_use[elements[use]] = use

    visitor = integers(count, none)
    length = integers(count, none)
    clique_entries = np.empty(count, np.float64)
    for step in range(count):
        element = order[step]
        visitor[step], parent[step], length[step] = step, -1, 1
        clique_entries[step] = sizes[element]
        if len(members):
            members[clique_start[step]] = element
        use = latest_use[element]
        while use >= 0:
            clique = landing[use]
            while visitor[clique] != step:
                visitor[clique] = step
                clique_entries[clique] *= sizes[element]
                if clique_entries[clique] > limit:
                    return np.inf, 0
                if len(members):
                    members[clique_start[clique] + length[clique]] = element
                length[clique] += 1
                if parent[clique] < 0:
                    parent[clique] = step
                clique = parent[clique]
            use = earlier_use[use]

    total, width = 0.0, 0
    for step in range(count):
        total += clique_entries[step]
        width = max(width, length[step] - 1)
        above = parent[step]
        if above >= 0 and length[step] == length[above] + 1:
            clique_entries[above] = 0.0  # it lies within this clique
        clique_start[step + 1] = clique_start[step] + length[step]
    return total, width
