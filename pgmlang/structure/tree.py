"""The tree of cliques that an elimination order makes."""

from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Ints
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
    trace = _trace_cliques.sized(10 * len(scopes.elements))
    start, members, parent, entries, width = trace(
        sizes, scopes.start, scopes.elements, order, float(limit)
    )
    if entries > limit:
        return None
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
    sizes: Ints, start: Ints, elements: Ints, order: Ints, limit: float
) -> tuple[Ints, Ints, Ints, float, int]:
    """An element is in each clique on the way up to its own from where a scope of it lands."""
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

    parent = integers(count, none)
    visitor = integers(count, none)
    clique_start = integers(count + 1, none + 1)
    end = integers(count, none + 1)
    members = end
    clique_entries = np.empty(count, np.float64)
    total, width = 0.0, 0
    for writing in range(2):  # the first pass only measures
        for step in range(count):
            element = order[step]
            visitor[step] = step
            clique_entries[step] = sizes[element]
            if writing:
                members[end[step]] = element
            end[step] += 1
            use = latest_use[element]
            while use >= 0:
                clique = landing[use]
                while visitor[clique] != step:
                    visitor[clique] = step
                    clique_entries[clique] *= sizes[element]
                    if clique_entries[clique] > limit:
                        return clique_start, members, parent, np.inf, width
                    if writing:
                        members[end[clique]] = element
                    end[clique] += 1
                    if parent[clique] < 0:
                        parent[clique] = step
                    clique = parent[clique]
                use = earlier_use[use]
        if not writing:
            for step in range(count):
                total += clique_entries[step]
                width = max(width, end[step] - 1)
                above = parent[step]
                if above >= 0 and end[step] == end[above] + 1:
                    clique_entries[above] = 0.0  # it lies within this clique
                clique_start[step + 1] = clique_start[step] + end[step]
                end[step] = clique_start[step]
            if total > limit:
                break
            members = np.empty(clique_start[count], np.int64)
    return clique_start, members, parent, total, width
