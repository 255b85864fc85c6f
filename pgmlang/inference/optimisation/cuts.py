"""`graph_cut`, `alpha_expansion` and `alpha_beta_swap`."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.optimisation import proofs
from pgmlang.inference.optimisation.moves import NO_FLOWS, Descent, Mover
from pgmlang.inference.optimisation.progress import Best, Job
from pgmlang.views.pairwise.field import Couplings, Field, FieldBuilder, Indices, capped

_SECONDS_TO_START, _SECONDS_PER_EDGE = 2e-3, 1e-7
_BYTES_PER_NODE, _BYTES_PER_EDGE = 70, 64
_LAYERED_SLOWDOWN = 20  # paths through the layers of ordered states are long
_USUAL_CYCLES, _SECONDS_PER_MOVED_EDGE = 4, 2e-8
_MOST_REMEMBERED_FLOWS = 1 << 25

_FAILURES = {
    proofs.METRIC: "is not a metric, since a detour through a third state can cost less",
    proofs.SEMI_METRIC: "is not a semi-metric, since it favours unequal states",
}


def graph_cut(field: Field, request: Request) -> Job | str:
    proof = field.couplings.derived(_submodular)
    if isinstance(proof, str):
        return proof
    couplings, reversed_ = proof
    layers = len(field.unary) - 1
    nodes, edges = field.count, couplings.count
    reason = "every term is submodular, so one minimum cut gives the best assignment"
    if layers > 1:
        nodes, edges = nodes * layers, (edges * _links_per_edge(couplings) + nodes * layers)
    seconds = _SECONDS_PER_EDGE * (nodes + edges) * (_LAYERED_SLOWDOWN if layers > 1 else 1)
    held = _BYTES_PER_NODE * nodes + _BYTES_PER_EDGE * edges * (2 if layers > 1 else 1)

    def run(best: Best, context: Context) -> None:
        clamped = replace(best.field, couplings=couplings)
        solve = _layered_cut if layers > 1 else _binary_cut
        best.offer(solve(clamped, reversed_, context))
        best.bound(best.energy)

    return Job(Estimate(reason, _SECONDS_TO_START + seconds, held + field.unary.nbytes), run)


def _too_wide(couplings: Couplings) -> str | None:
    if not len(couplings.wide):
        return None
    return f"{couplings.describe(couplings.count)} ties more than two variables together"


def _submodular(couplings: Couplings) -> tuple[Couplings, Indices] | str:
    if reason := _too_wide(couplings):
        return reason
    found = proofs.orientation(couplings)
    if isinstance(found, int) and (merged := couplings.merged()):
        couplings, found = merged, proofs.orientation(merged)
    if not isinstance(found, int):
        return couplings, found
    if couplings.edges.sizes.max() > 2:
        return f"{couplings.describe(found)} is not submodular (finite, and convex in the states)"
    cause = "it favours unequal states, and no reordering of states mends every such term"
    return f"{couplings.describe(found)} is not submodular: {cause}"


def _binary_cut(field: Field, reversed_: Indices, context: Context) -> Indices:
    stay, go = reversed_.copy(), reversed_ ^ np.uint32(1)
    nodes = np.arange(field.count, dtype=np.uint32)
    if len(field.unary) == 1:
        return np.zeros_like(stay)
    if field.unary.max(initial=0) == np.inf:
        held = np.isinf(field.unary).any(axis=0)
        stay[held] = go[held] = field.unary[:, held].argmin(axis=0)
        nodes = nodes[~held]
    Mover(field, field.softened(), context).choose(nodes, stay, go)
    return go


def _links_per_edge(couplings: Couplings) -> int:
    """How many edges of the layered field stand for one here, judging by the first."""
    sizes, first, second, _, start, costs = couplings.edges
    if len(costs) > 1 << 20 or not couplings.count:
        return int(sizes.max()) ** 2
    tables = np.unique(start, return_index=True)[1]
    if len(tables) > 16:
        return int(sizes.max()) ** 2
    shapes = ((start[e], sizes[first[e]], sizes[second[e]]) for e in tables)
    found = (
        _mixed(costs[at : at + rows * cols].reshape(1, rows, cols)) for at, rows, cols in shapes
    )
    return max(int(np.count_nonzero(mixed)) for mixed in found)


def _mixed(tables: Floats) -> Floats:
    """The second differences of tables across both their axes, without rounding's dust."""
    mixed: Floats = np.diff(np.diff(tables, axis=1), axis=2)
    mixed[np.abs(mixed) <= 4e-16 * np.abs(tables[:, 1:, 1:])] = 0
    return mixed


def _layered_cut(field: Field, reversed_: Indices, context: Context) -> Indices:
    """Ishikawa's (2003) construction: a node of two states says whether a state exceeds k."""
    sizes, first, second, weight, start, costs = field.couplings.edges
    layers, span = len(field.unary) - 1, field.span
    costs = capped(costs, span)
    steps = np.ascontiguousarray(np.diff(capped(field.unary, span), axis=0).T)
    builder = FieldBuilder(np.full(steps.size, 2))
    ids = np.arange(steps.size).reshape(steps.shape)
    both, unordered = (np.array(builder.store(t)) for t in np.diag([1.0, 1, np.inf, 1])[[3, 2]])
    builder.add_edges(ids[:, 1:], ids[:, :-1], np.ones(1), unordered)
    shapes = sizes[first].astype(np.int64) * (layers + 2) + sizes[second]
    for shape in np.unique(shapes):
        rows, columns = divmod(int(shape), layers + 2)
        chosen = np.flatnonzero(shapes == shape)
        starts, which = np.unique(start[chosen], return_inverse=True)
        tables = costs[starts[:, None] + np.arange(rows * columns)].reshape(-1, rows, columns)
        ones, twos, scale = first[chosen], second[chosen], weight[chosen, None]
        np.add.at(steps[:, : rows - 1], ones, scale * np.diff(tables[:, :, 0])[which])
        np.add.at(steps[:, : columns - 1], twos, scale * np.diff(tables[:, 0])[which])
        mixed = _mixed(tables)
        for a, b in np.argwhere(mixed.any(axis=0)):
            builder.add_edges(ids[ones, a], ids[twos, b], scale[:, 0] * mixed[which, a, b], both)
    builder.unary[1] = np.where(np.arange(1, layers + 1) < sizes[:, None], steps, np.inf).ravel()
    above = _binary_cut(builder.field(str), reversed_.repeat(layers), context)
    states: Indices = above.reshape(steps.shape).sum(axis=1, dtype=np.uint32)
    return states


def _passing(couplings: Couplings, test: int) -> Couplings | str:
    """The couplings in a form that passes a test, or why there is none."""
    if reason := _too_wide(couplings):
        return reason
    edge = proofs.first_failure(couplings, test)
    if edge is not None and (merged := couplings.merged()):
        couplings, edge = merged, proofs.first_failure(merged, test)
    if edge is None:
        return couplings
    sizes, first, second = couplings.edges[:3]
    if sizes[first[edge]] != sizes[second[edge]]:
        return f"{couplings.describe(edge)} joins variables with different states"
    return f"{couplings.describe(edge)} {_FAILURES[test]}"


def _metric(couplings: Couplings) -> Couplings | str:
    return _passing(couplings, proofs.METRIC)


def _semi_metric(couplings: Couplings) -> Couplings | str:
    return _passing(couplings, proofs.SEMI_METRIC)


def _moves_estimate(reason: str, field: Field, moves_per_state: float) -> Estimate:
    edges, states = field.couplings.count, len(field.unary)
    seconds = _USUAL_CYCLES * states * moves_per_state * _SECONDS_PER_MOVED_EDGE * edges
    held = _BYTES_PER_NODE * field.count + _BYTES_PER_EDGE * edges + 2 * field.unary.nbytes
    return Estimate(reason, _SECONDS_TO_START + seconds, held, "approximate")


def alpha_expansion(field: Field, request: Request) -> Job | str:
    couplings = field.couplings.derived(_metric)
    if isinstance(couplings, str):
        return couplings
    estimate = _moves_estimate("every term is a metric, so each expansion is one cut", field, 1)
    room = min(_MOST_REMEMBERED_FLOWS, (request.budget.memory - estimate.bytes) // 4)
    remembered = len(field.unary) if len(field.unary) * couplings.count <= room else 0
    estimate.bytes += 4 * remembered * couplings.count

    def run(best: Best, context: Context) -> None:
        clamped = replace(best.field, couplings=couplings)
        descent = Descent(clamped, best.start(), context)
        flows = np.full((remembered, couplings.count), -1, np.float32)
        moves = [
            partial(descent.expand, alpha, flows[alpha] if remembered else NO_FLOWS)
            for alpha in range(len(field.unary))
        ]
        _descend(best, descent, moves, request.options["cycles"])
        del flows, moves
        base, factor = proofs.expansion_guarantee(clamped.unary, descent.edges)
        base += clamped.constant
        # With a penalty in place of a zero, the tables that were cut may not be metrics.
        holds = best.converged and not couplings.hard
        best.bound(base + (best.energy - base) / factor if holds else base)

    return Job(estimate, run)


def alpha_beta_swap(field: Field, request: Request) -> Job | str:
    couplings = field.couplings.derived(_semi_metric)
    if isinstance(couplings, str):
        return couplings

    def run(best: Best, context: Context) -> None:
        descent = Descent(replace(best.field, couplings=couplings), best.start(), context)
        pairs = itertools.combinations(range(len(field.unary)), 2)
        moves = [partial(descent.swap, *pair) for pair in pairs]
        _descend(best, descent, moves, request.options["cycles"])

    reason = "every term is a semi-metric, so each swap is one cut"
    return Job(_moves_estimate(reason, field, 1 + len(field.unary) / 50), run)


def _descend(
    best: Best, descent: Descent, moves: Sequence[Callable[[], bool]], cycles: int
) -> None:
    """Take the moves in turn until none of them helps."""
    made = idle = 0
    try:
        while idle < len(moves) and made < cycles * len(moves):
            idle = 1 if moves[made % len(moves)]() else idle + 1
            made += 1
    finally:
        best.offer(descent.states)
        best.converged = idle >= len(moves)
        best.diagnostics["moves"] = made
