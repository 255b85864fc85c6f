"""Cutset sampling over tables: what is left once the cutset is fixed has no loop.

Drawing some of the cutset together with all of that forest is the same as drawing it with the
forest summed out, and then the forest given it.
"""

from dataclasses import replace

import numpy as np

from pgmlang.base.arrays import Bools
from pgmlang.base.errors import OptionError, listing
from pgmlang.graph.tables import Scopes
from pgmlang.inference.algorithm import Request
from pgmlang.inference.finite import FiniteProblem
from pgmlang.inference.gibbs.fields import Sites, Tied
from pgmlang.inference.gibbs.tables import Nodes, Scheme, TablesStep, proposal, site_by_site

_MOST_GROUPS = 16
_CLIQUES_TO_TABLES = 64
_SMALL = 10_000  # entries


def propose(problem: FiniteProblem, request: Request) -> TablesStep | str:
    names, integrated = request.options["sample"], dict[str, None]()

    def plan(nodes: Nodes, free: Bools) -> Scheme | str:
        sites, tables = site_by_site(Sites, nodes, free), nodes.tables
        if isinstance(sites, str) or not free.any():
            return sites
        owners = np.array([problem.name(e).partition("[")[0] for e in nodes.elements.tolist()])
        if unknown := [str(name) for name in names or () if str(name) not in owners]:
            raise OptionError(
                f"cannot sample {listing(unknown)}: the answer depends on no such variable"
            )
        rest = free & ~np.isin(owners, names) if names else _forest(tables.scopes, free)
        cutset = np.flatnonzero(free & ~rest)
        count = min(max(len(cutset), 1), _MOST_GROUPS)
        limit = _SMALL + _CLIQUES_TO_TABLES * tables.scopes.entries(tables.sizes).sum()
        blocks = []
        for group in range(count):
            together = rest.copy()
            together[cutset[group::count]] = True
            if buckets := nodes.buckets(together - 1, limit):
                blocks.append(Tied(buckets, tables.logs))
        if not blocks:
            return "what is left beside the cutset is too wide to sum out; sample more of it"
        integrated.update(dict.fromkeys(owners[rest].tolist()))
        reason = (
            f"a cutset of {len(cutset):,} is sampled, with {rest.sum():,} summed out by elimination"
        )
        return replace(sites, reason=reason, blocks=lambda field: [*sites.blocks(field), *blocks])

    step = proposal(problem, request, plan)
    if not isinstance(step, str):
        step.estimate.integrated = list(integrated) or None
    return step


def _forest(scopes: Scopes, free: Bools) -> Bools:
    """Free nodes that close no loop among the factors, taking those in the fewest first."""
    order = scopes.elements.argsort(kind="stable")
    degrees = np.bincount(scopes.elements, minlength=len(free))
    factors_of = np.split(scopes.owners[order], degrees.cumsum()[:-1])
    parent, kept = list(range(len(scopes))), np.zeros_like(free)

    def root(factor: int) -> int:
        while parent[factor] != factor:
            parent[factor] = parent[parent[factor]]
            factor = parent[factor]
        return factor

    for node in degrees.argsort(kind="stable").tolist():
        roots = list(map(root, factors_of[node].tolist()))
        if free[node] and len(set(roots)) == len(roots):
            kept[node] = True
            for other in roots:
                parent[other] = roots[0]
    return kept
