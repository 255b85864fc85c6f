"""Cutset sampling over tables: what is left once the cutset is fixed has no loop.

Drawing some of the cutset together with all of that forest is the same as drawing it with the
forest summed out, and then the forest given it.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats, Ints, ranges, starts_of
from pgmlang.base.digraph import leader_of
from pgmlang.base.errors import OptionError, listing
from pgmlang.graph.tables import Scopes, Tables
from pgmlang.inference.algorithm import Request
from pgmlang.inference.finite import FiniteProblem
from pgmlang.inference.gibbs.buckets import Buckets, sum_buckets
from pgmlang.inference.gibbs.fields import Sites, Tied
from pgmlang.inference.gibbs.packing import packed, part
from pgmlang.inference.gibbs.tables import Nodes, Scheme, TablesStep, proposal, site_by_site
from pgmlang.inference.sampling.blocks import Block, Move, move_kernel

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
        blocks = list[Block]()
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
        summary, targets = None, nodes.renumbered(problem.targets)
        singly = problem.task == "sum" and (targets.lengths == 1).all() and rest.any()
        if singly and (buckets := nodes.buckets(rest - 1, limit)):
            blocks.append(_Conditionals(buckets, tables, rest))
            summary = ranges(
                starts_of(tables.sizes)[targets.elements], tables.sizes[targets.elements]
            )
        return replace(
            sites,
            reason=reason,
            blocks=lambda field: [*sites.blocks(field), *blocks],
            summary=summary,
        )

    step = proposal(problem, request, plan)
    if not isinstance(step, str):
        step.estimate.integrated = list(integrated) or None
    return step


class _Conditionals(Block):
    """It changes nothing. Its memory starts with the probabilities of each node's states, given
    the nodes that are not `summed`."""

    algorithm = reason = ""

    def __init__(self, buckets: Buckets, tables: Tables, summed: Bools) -> None:
        self.steps, self.logs = 2 * buckets.steps, np.append(tables.logs, np.zeros(buckets.room))
        self.ints = packed(buckets.ints, starts_of(tables.sizes), summed)

    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        cleared = np.zeros(part(self.ints, 1)[-1] + len(self.logs) + len(state))
        memory = np.append(cleared, self.logs)
        return Move(_summarise, (), np.array([self.steps]), self.ints, memory)


@move_kernel
def _summarise(
    functions: Any,
    reals: Floats,
    ints: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    if warming:
        return 0.0
    buckets, first_prob, summed = part(ints, 0), part(ints, 1), part(ints, 2)
    middle = (len(memory) + first_prob[-1] - len(state)) // 2
    positions, logs = memory[middle : middle + len(state)], memory[middle + len(state) :]
    shares = memory[first_prob[-1] : middle]
    for at in range(middle + len(state)):
        memory[at] = 0.0
    for node in range(len(state)):
        if not summed[node]:
            positions[node], memory[first_prob[node] + int(state[node])] = state[node], 1.0
    for turn in range(2):
        sum_buckets(buckets, logs, positions, turn == 1, shares, memory, first_prob)
    return float(reals[0])


def _forest(scopes: Scopes, free: Bools) -> Bools:
    """Free nodes that close no loop among the factors, taking those in the fewest first."""
    factors_of, kept = scopes.users(len(free)), np.zeros_like(free)
    leaders = {factor: factor for factor in range(len(scopes))}
    for node in factors_of.lengths.argsort(kind="stable").tolist():
        trees = [leader_of(leaders, factor) for factor in factors_of[node].tolist()]
        if free[node] and len(set(trees)) == len(trees):
            kept[node] = True
            leaders.update((tree, trees[0]) for tree in trees)
    return kept
