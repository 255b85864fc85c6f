"""Cuts a problem at small separators, so that conditioning in one place costs nothing elsewhere."""

from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import NO_INTS, Bools, Floats, Ints, join, starts_of
from pgmlang.graph.tables import Scopes, Tables
from pgmlang.inference.exact.network import network_of
from pgmlang.inference.finite import FiniteProblem
from pgmlang.potentials.kernels import lean_kernel
from pgmlang.structure import EliminationTree


@dataclass(frozen=True, eq=False)
class Region:
    """Some neighbouring cliques, as a problem in which their `context` is observed.

    The region's weight for each state of the context is cached as a factor of the region above. Its
    targets are its `own_targets` of the whole problem, and then the contexts of those `below`.
    """

    problem: FiniteProblem
    order: Ints  # positions in `problem.free`
    columns: Ints  # of the whole problem's evidence; the context's columns follow
    context: Ints
    cache: int  # the factor, or -1 if there is no context
    own_targets: Ints
    below: list[int]


def assign_regions(
    problem: FiniteProblem, tree: EliminationTree, heavy_entries: float, largest_context: int
) -> tuple[Ints, Ints]:
    """The region of each clique, and the top cliques of all but the last, which has the rest."""
    sizes = network_of(problem).sizes
    entries = tree.cliques.entries(sizes)
    region = np.empty(len(entries), np.int64)
    ends = entries >= heavy_entries
    _cut.sized(len(region))(tree.parent, entries / sizes[tree.order], largest_context, ends, region)
    return region, np.flatnonzero(ends)


@lean_kernel
def _cut(parent: Ints, separators: Floats, largest: int, ends: Bools, region: Ints) -> None:
    """Move each mark in `ends` up to the first small separator, and number the regions so made."""
    count = 0
    for clique in range(len(parent)):
        if ends[clique] and separators[clique] > largest:
            ends[clique], ends[parent[clique]] = False, True
        elif ends[clique]:
            region[clique], count = count, count + 1
    for clique in range(len(parent) - 1, -1, -1):
        if not ends[clique]:
            region[clique] = region[parent[clique]] if parent[clique] >= 0 else count


def split(
    problem: FiniteProblem, tree: EliminationTree, region_of: Ints, tops: Ints, draws: int
) -> list[Region]:
    """The regions, each before the one above it."""
    network, last = network_of(problem), len(tops)
    contexts = [problem.free[tree.cliques[top][1:]] for top in tops] + [NO_INTS]
    cached = [index for index, context in enumerate(contexts) if len(context)]
    tables = _with_caches(problem.tables, [contexts[index] for index in cached])
    cache_of = {index: len(problem.tables) + k for k, index in enumerate(cached)}

    # A scope belongs to the clique that first eliminates one of its elements.
    clique_of = np.argsort(tree.order)
    first_clique = np.full(len(network.scopes), len(region_of))
    np.minimum.at(first_clique, network.scopes.owners, clique_of[network.scopes.elements])
    of_factor, of_column, of_target = np.split(
        np.append(region_of, last)[first_clique],
        [len(problem.factors), len(problem.factors) + len(problem.given)],
    )
    always_observed = network.position[problem.given] < 0

    regions = []
    for index, context in enumerate(contexts):
        eliminated = problem.free[tree.order[region_of == index]]
        free = np.sort(eliminated)
        below = [k for k in cached if region_of[tree.parent[tops[k]]] == index]
        columns = np.flatnonzero(always_observed | (of_column == index))
        own_targets = np.flatnonzero(of_target == index)
        below_contexts = Scopes.of([contexts[k].tolist() for k in below])
        targets = Scopes.joined([problem.targets.take(own_targets), below_contexts])
        if problem.task != "sum":
            drawn = np.intersect1d(targets.elements, free) if problem.task == "sample" else NO_INTS
            targets = Scopes.singletons(drawn)
        part = FiniteProblem(
            tables,
            np.append(
                problem.factors[of_factor == index], np.array([cache_of[k] for k in below], int)
            ),
            free,
            join([problem.given[columns], context]),
            problem.task,
            targets,
            np.intersect1d(problem.maximised, free),
            draws,
        )
        order = free.searchsorted(eliminated)
        regions.append(
            Region(part, order, columns, context, cache_of.get(index, -1), own_targets, below)
        )
    return regions


def _with_caches(tables: Tables, contexts: list[Ints]) -> Tables:
    """The tables and then a factor over each context, for each run to fill in."""
    if not contexts:
        return tables
    scopes = Scopes.of([context.tolist() for context in contexts])
    starts = starts_of(scopes.entries(tables.sizes).astype(np.int64))
    return Tables(
        tables.sizes,
        Scopes.joined([tables.scopes, scopes]),
        np.append(tables.value_start, len(tables.logs) + starts[:-1]),
        np.append(tables.logs, np.zeros(starts[-1])),
        np.append(tables.child, np.full(len(scopes), -1)),
        np.append(tables.functional, np.zeros(len(scopes), np.bool_)),
    )
