"""`graph_cut`, `alpha_expansion` and `alpha_beta_swap`."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pgmlang.base.arrays import Floats, Shape
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.optimisation import proofs
from pgmlang.inference.optimisation.binary import goers
from pgmlang.inference.optimisation.moves import Descent
from pgmlang.inference.optimisation.progress import Best, Job
from pgmlang.views.pairwise.field import Couplings, Edges, Field, FieldBuilder, Indices, capped

_SECONDS_TO_START, _SECONDS_PER_EDGE = 2e-3, 1e-7
_BYTES_PER_NODE, _BYTES_PER_EDGE = 70, 64
_BYTES_PER_DIFFUSED_EDGE = 16
_LAYERED_SLOWDOWN = 20  # paths through the layers of ordered states are long
_USUAL_CYCLES, _SECONDS_PER_MOVED_EDGE = 4, 2e-8
_MOST_BYTES_WITH_FLOWS = 1 << 28  # a megapixel image does without them, to stay within 500 MB
_WIDEST_RANGE, _SAMPLED_NODES = 1e11, 10_000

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
        if _drowns_unary(field, couplings):
            return "its terms on pairs are so large that rounding would lose the others"
        nodes, edges = nodes * layers, (edges * _links_per_edge(couplings) + nodes * layers)
    seconds = _SECONDS_PER_EDGE * (nodes + edges) * (_LAYERED_SLOWDOWN if layers > 1 else 1)
    held = _BYTES_PER_NODE * nodes + _BYTES_PER_EDGE * edges * (2 if layers > 1 else 1)
    held += _BYTES_PER_DIFFUSED_EDGE * edges

    def run(best: Best, context: Context) -> None:
        clamped = replace(best.field, couplings=couplings)
        solve = _layered_cut if layers > 1 else _binary_cut
        best.offer(solve(clamped, reversed_, context))
        best.bound(best.energy)

    return Job(Estimate(reason, _SECONDS_TO_START + seconds, held + field.unary.nbytes), run)


def _drowns_unary(field: Field, couplings: Couplings) -> bool:
    """Layers add the terms on pairs to those on single variables, and later take them away."""
    with np.errstate(invalid="ignore"):
        steps = np.abs(np.diff(field.unary[:, :: 1 + field.count // _SAMPLED_NODES], axis=0))
    steps = steps[(steps > 0) & (steps < np.inf)]
    weight, costs = np.abs(couplings.edges.weight), np.abs(couplings.edges.costs)
    largest = weight.max(initial=0) * costs.max(initial=0, where=costs < np.inf)
    return bool(len(steps) and largest > _WIDEST_RANGE * np.median(steps))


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
    if len(field.unary) == 1:
        return np.zeros_like(stay)
    if field.unary.max(initial=0) == np.inf:
        held = np.isinf(field.unary).any(axis=0)
        stay[held] = go[held] = field.unary[:, held].argmin(axis=0)
    return np.where(goers(field.unary, _softened_pairs(field), stay, go, context), go, stay)


def _softened_pairs(field: Field) -> Edges:
    """A table that forbids a whole row or column stays submodular only if its penalties add up."""
    edges = field.softened()
    if not field.couplings.hard:
        return edges
    square = (edges.sizes[edges.first] == 2) & (edges.sizes[edges.second] == 2)
    places = np.unique(edges.start[square])[:, None, None] + np.arange(4).reshape(2, 2)
    tables = field.couplings.edges.costs[places]
    rows, columns = (np.isinf(tables).all(axis, keepdims=True) for axis in (2, 1))
    tables = np.where(rows, tables[:, ::-1], tables)
    tables = np.where(columns, tables[:, :, ::-1], tables)
    penalties = field.span * (1.0 * rows + columns)
    pinning = penalties.any(axis=(1, 2))
    edges.costs[places[pinning]] = (np.nan_to_num(tables, posinf=0) + penalties)[pinning]
    return edges


def _links_per_edge(couplings: Couplings) -> int:
    """How many edges of the layered field stand for one here, at most."""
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
    layers = len(field.unary) - 1
    steps = np.ascontiguousarray(np.diff(capped(field.unary, field.span), axis=0).T)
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


def alpha_expansion(field: Field, request: Request) -> Job | str:
    couplings = field.couplings.derived(_metric)
    if isinstance(couplings, str):
        return couplings
    moves = _Moves(
        field, couplings, request, "every term is a metric, so each expansion is one cut"
    )

    def run(best: Best, context: Context) -> None:
        states = range(len(field.unary))
        moves.descend(best, context, Descent.expand, [(alpha,) for alpha in states])
        base, factor = proofs.expansion_guarantee(best.field.unary, moves.on(best).softened())
        base += field.constant
        # With a penalty in place of a zero, the tables that were cut may not be metrics.
        holds = best.converged and not couplings.hard
        best.bound(base + (best.energy - base) / factor if holds else base)

    return Job(moves.estimate, run)


def alpha_beta_swap(field: Field, request: Request) -> Job | str:
    couplings = field.couplings.derived(_semi_metric)
    if isinstance(couplings, str):
        return couplings
    moves = _Moves(
        field, couplings, request, "every term is a semi-metric, so each swap is one cut"
    )

    def run(best: Best, context: Context) -> None:
        pairs = list(itertools.combinations(range(len(field.unary)), 2))
        moves.descend(best, context, Descent.swap, pairs)

    return Job(moves.estimate, run)


class _Moves:
    """If there is room, each move starts from the flow that it ended with the last time."""

    def __init__(self, field: Field, couplings: Couplings, request: Request, reason: str) -> None:
        self._couplings, self._cycles = couplings, request.options["iterations"]
        flows = len(field.unary) * couplings.count
        held = _BYTES_PER_NODE * field.count + _BYTES_PER_EDGE * couplings.count
        held += 2 * field.unary.nbytes
        self._remembers = held + 4 * flows <= min(_MOST_BYTES_WITH_FLOWS, request.budget.memory)
        seconds = _SECONDS_TO_START + _USUAL_CYCLES * _SECONDS_PER_MOVED_EDGE * flows
        self.estimate = Estimate(reason, seconds, held + 4 * flows * self._remembers, "approximate")

    def on(self, best: Best) -> Field:
        return replace(best.field, couplings=self._couplings)

    def descend(
        self, best: Best, context: Context, move: Callable[..., bool], turns: Sequence[Shape]
    ) -> None:
        """Make the move with the states of each turn, round and round until none helps."""
        descent, states = Descent(self.on(best), best.start(), context), len(best.field.unary)
        flows = np.full((states, self._couplings.count * self._remembers), -1, np.float32)
        made = idle = 0
        try:
            while idle < len(turns) and made < self._cycles * len(turns):
                turn = turns[made % len(turns)]
                # Swaps with one sum share no state, and so no edge: they can share a row.
                idle = 1 if move(descent, *turn, flows[sum(turn) % states]) else idle + 1
                made += 1
        finally:
            best.offer(descent.states)
            best.converged = idle >= len(turns)
            best.diagnostics["moves"] = made
