"""`trws`: sequential tree-reweighted messages (Kolmogorov 2006), and for wide tables (2015).

A message is cost that a table has handed to one of its nodes. Whatever the messages are, the
least costs of the nodes and of what is left in the tables add up to a bound on the energy.
"""

from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.optimisation.moves import spread_of
from pgmlang.inference.optimisation.progress import Best, Job
from pgmlang.inference.optimisation.sweep import combine, settle
from pgmlang.potentials.kernels import as_int, inlined_kernel, inner_kernel, lean_kernel
from pgmlang.views.pairwise.field import (
    Arcs,
    Cliques,
    Edges,
    Field,
    Indices,
    arc_table,
    capped,
    finite_range,
)

_SECONDS_PER_STEP = 1.2e-9
_WORK_BETWEEN_CHECKS = 1e8
_ITERATIONS_PER_LOOK = 5
_PENALTY = 100.0  # times the range of the finite costs; any finite penalty keeps the bound valid
_ROUNDING = 4e-16


class _Messages(NamedTuple):
    by_edge: Floats  # [edge, state], to the end that was visited last; the other is never needed
    by_use: Floats  # [use, state]
    spread: Floats  # of each edge's costs
    belief: Floats  # the rest is room to work in
    incoming: Floats
    digits: Ints


def iteration_seconds(field: Field) -> float:
    couplings, states = field.couplings, len(field.unary)
    pairs = couplings.count * (12 + states * (6 + states / 2))
    return _SECONDS_PER_STEP * 2 * (1 + field.count * states + pairs + 6 * couplings.wide_entries)


def trws(field: Field, request: Request) -> Job:
    couplings, options = field.couplings, request.options
    uses = couplings.count + len(couplings.wide.elements)
    held = (8 * len(field.unary) + 56) * uses + 3 * field.unary.nbytes + 40 * field.count
    estimate = Estimate(
        "messages along chains raise a bound, and suggest assignments",
        iteration_seconds(field) * min(options["iterations"], 100),
        held + 2 * couplings.edges.costs.nbytes,
        "approximate",
    )
    return Job(
        estimate,
        lambda best, context: _ascend(best, options["iterations"], options["tolerance"], context),
    )


def _ascend(best: Best, iterations: int, tolerance: float, context: Context) -> None:
    """Stop once an iteration closes less than `tolerance` of the gap."""
    field, couplings = best.field, best.field.couplings
    penalty = _PENALTY * (1 + finite_range(couplings.edges.costs) + finite_range(field.unary))
    penalty *= max(1.0, float(np.abs(couplings.edges.weight).max(initial=0)))
    unary = capped(field.unary, penalty) if field.unary.max(initial=0) == np.inf else field.unary
    edges, arcs, cliques = field.softened(penalty), couplings.arcs, couplings.cliques
    size, digits = len(field.unary), np.zeros(couplings.wide.lengths.max(initial=0), np.int64)
    by_edge, by_use = np.zeros((couplings.count, size)), np.zeros((len(cliques.node), size))
    spread = np.empty(couplings.count)
    messages = _Messages(by_edge, by_use, spread, np.empty(size), np.empty(size), digits)
    work = iteration_seconds(field) / _SECONDS_PER_STEP
    _measure.sized(work)(edges, spread)
    states, bound = best.start(), -np.inf
    at_once = max(1, int(field.count * _WORK_BETWEEN_CHECKS / (work + 1)))
    runs = [(at, min(at + at_once, field.count)) for at in range(0, field.count, at_once)]
    best.converged = False
    for iteration in range(1, iterations + 1):
        for step in (1, -1):
            of_nodes = 0.0
            for low, high in runs[::step]:
                context.checkpoint()
                of_nodes += _pass.sized(work)(
                    unary, edges, arcs, cliques, messages, low, high, step
                )
        best.diagnostics["iterations"] = iteration
        if iteration % _ITERATIONS_PER_LOOK != 1 and iteration < iterations:
            continue
        before = bound
        of_tables = _read.sized(work)(unary, edges, arcs, cliques, messages, states)
        bound = field.constant + of_nodes + of_tables  # the last pass left each edge a least of 0
        best.bound(bound)
        settle(field, states, context, 3)
        combine(best, states)
        gap = best.energy - bound if best.energy < np.inf else 1.0
        if best.proven or bound - before <= _ITERATIONS_PER_LOOK * tolerance * gap:
            best.converged = True
            return


@lean_kernel
def _measure(edges: Edges, spreads: Floats) -> None:
    spread = 0.0
    for edge in range(len(spreads)):
        if edge == 0 or edges.start[edge] != edges.start[edge - 1]:
            spread = spread_of(edges, edge)
        spreads[edge] = abs(edges.weight[edge]) * spread


@inlined_kernel
def _across_edge(edges: Edges, arcs: Arcs, messages: _Messages, node: int, arc: int) -> None:
    """Set `incoming` to the least that an edge costs for each state of `node`."""
    weight, start, own, other = arc_table(edges, arcs.end[arc])
    by_edge, incoming, edge = messages.by_edge, messages.incoming, np.uint32(arcs.end[arc] >> 1)
    size, others = edges.sizes[node], edges.sizes[arcs.head[arc]]
    most = -np.inf
    for theirs in range(others):
        most = max(most, by_edge[edge, theirs])
    for state in range(size):
        incoming[state] = np.inf
    for theirs in range(others):
        handed = by_edge[edge, theirs]
        if handed >= most - messages.spread[edge]:  # the others can never win
            at = start + other * theirs
            for state in range(size):
                cost = weight * edges.costs[np.uint64(at + own * state)] - handed
                incoming[state] = min(incoming[state], cost)


@inner_kernel
def _across_clique(
    edges: Edges, cliques: Cliques, messages: _Messages, use: int, states: Indices, decided: int
) -> None:
    """The same for a wide table, with the nodes before `decided` held in `states`."""
    table, digits, incoming = cliques.table[use], messages.digits, messages.incoming
    begin, end = cliques.begin[table], cliques.begin[table + 1]
    for state in range(len(incoming)):
        incoming[state] = np.inf
    for entry in range(cliques.stride[begin] * edges.sizes[cliques.node[begin]]):
        cost = edges.costs[cliques.start[table] + entry]
        for other in range(begin, end):
            node, digit = cliques.node[other], digits[other - begin]
            if node < decided and digit != states[node]:
                cost = np.inf
            elif other != use:
                cost -= messages.by_use[other, digit]
        incoming[digits[use - begin]] = min(incoming[digits[use - begin]], cost)
        for axis in range(end - begin - 1, -1, -1):
            digits[axis] += 1
            if digits[axis] < edges.sizes[cliques.node[begin + axis]]:
                break
            digits[axis] = 0


@inlined_kernel
def _reaches(cliques: Cliques, use: int, step: int) -> bool:
    """Whether a use's table has a node further on in the direction `step`."""
    table, found = cliques.table[use], False
    for other in range(cliques.begin[table], cliques.begin[table + 1]):
        found |= (cliques.node[other] - cliques.node[use]) * step > 0
    return found


@lean_kernel
def _pass(
    unary: Floats,
    edges: Edges,
    arcs: Arcs,
    cliques: Cliques,
    messages: _Messages,
    low: int,
    high: int,
    step: int,
) -> float:
    """Each node collects from the tables behind it, and shares its costs among those ahead.

    Returns the sum of the least costs that the nodes keep.
    """
    by_edge, by_use, _, belief, incoming, _ = messages
    kept = 0.0
    for count in range(high - low):
        node = low + count if step > 0 else high - 1 - count
        size, behind, ahead = edges.sizes[node], 0, 0
        for state in range(size):
            belief[state] = unary[state, node]
        for arc in range(arcs.begin[node], arcs.begin[node + 1]):
            edge = np.uint32(arcs.end[arc] >> 1)
            if (as_int(arcs.head[arc]) - node) * step < 0:
                _across_edge(edges, arcs, messages, node, arc)
                behind += 1
                for state in range(size):
                    by_edge[edge, state] = incoming[state]
            else:
                ahead += 1
            for state in range(size):
                belief[state] += by_edge[edge, state]
        for place in range(cliques.uses_begin[node], cliques.uses_begin[node + 1]):
            use = cliques.uses[place]
            ahead += int(_reaches(cliques, use, step))
            if _reaches(cliques, use, -step):
                _across_clique(edges, cliques, messages, use, edges.sizes, as_int(0))
                behind += 1
                for state in range(size):
                    by_use[use, state] = incoming[state]
            for state in range(size):
                belief[state] += by_use[use, state]
        least, cheapest = np.inf, 0
        for state in range(size):
            if belief[state] < least:
                least, cheapest = belief[state], as_int(state)
        scale = 0.0
        for arc in range(arcs.begin[node], arcs.begin[node + 1]):
            scale += abs(by_edge[np.uint32(arcs.end[arc] >> 1), cheapest])
        for place in range(cliques.uses_begin[node], cliques.uses_begin[node + 1]):
            scale += abs(by_use[cliques.uses[place], cheapest])
        kept += least - _ROUNDING * scale
        share = 1 / max(behind, ahead, 1)
        for state in range(size):
            belief[state] = (belief[state] - least) * share
        for arc in range(arcs.begin[node], arcs.begin[node + 1]):
            if (as_int(arcs.head[arc]) - node) * step > 0:
                edge = np.uint32(arcs.end[arc] >> 1)
                for state in range(size):
                    by_edge[edge, state] -= belief[state]
        for place in range(cliques.uses_begin[node], cliques.uses_begin[node + 1]):
            if _reaches(cliques, cliques.uses[place], step):
                for state in range(size):
                    by_use[cliques.uses[place], state] -= belief[state]
    return kept


@lean_kernel
def _read(
    unary: Floats, edges: Edges, arcs: Arcs, cliques: Cliques, messages: _Messages, states: Indices
) -> float:
    """After a backward pass: choose the states, and return the wide tables' least costs."""
    by_edge, by_use, _, belief, incoming, _ = messages
    bound = 0.0
    for node in range(len(states)):
        size, lowest = edges.sizes[node], np.inf
        uses = cliques.uses[cliques.uses_begin[node] : cliques.uses_begin[node + 1]]
        for state in range(size):
            belief[state] = unary[state, node]
        for arc in range(arcs.begin[node], arcs.begin[node + 1]):
            head = arcs.head[arc]
            weight, start, own, other = arc_table(edges, arcs.end[arc])
            for state in range(size):
                if head < node:
                    belief[state] += (
                        weight * edges.costs[start + own * state + other * states[head]]
                    )
                else:
                    belief[state] += by_edge[arcs.end[arc] >> 1, state]
        for use in uses:
            if use == cliques.begin[cliques.table[use]]:
                _across_clique(edges, cliques, messages, use, states, as_int(0))
                least = np.inf
                for state in range(size):
                    least = min(least, incoming[state] - by_use[use, state])
                bound += least
            _across_clique(edges, cliques, messages, use, states, node)
            for state in range(size):
                belief[state] += incoming[state]
        for state in range(size):
            if belief[state] < lowest:
                lowest, states[node] = belief[state], state
    return bound
