"""One sweep that redraws each node given the others, at a temperature: `icm` and `annealing`."""

import numpy as np

from pgmlang.base.arrays import Bools, Floats
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.optimisation.progress import Best, Job
from pgmlang.potentials.kernels import as_int, inlined_kernel, lean_kernel
from pgmlang.views.pairwise.field import (
    Arcs,
    Cliques,
    Edges,
    Field,
    Indices,
    arc_table,
    clique_entry,
)

SECONDS_PER_STEP = 2e-9
_WORK_BETWEEN_CHECKS, _MOST_DRAWS = 2e7, 1 << 14
_NEGLIGIBLE = 37.0  # a state that is this many temperatures dearer is below rounding
_MOST_GREEDY_SWEEPS = 1000
_HOT, _COLD = 0.45, 0.06  # of the typical pull on a node
_PENALTY, _HOT_PENALTY = (
    8.0,
    0.25,
)  # of the pull, for a forbidden entry; the first temperature, of that
_SAMPLED_TABLES = 200


def sweep(
    field: Field, edges: Edges, states: Indices, temperatures: Floats, uniforms: Floats
) -> int:
    """Sweep once at each temperature, in place, and return how many nodes the last changed.

    At 1 this is a Gibbs sweep, and at 0 it is greedy. `uniforms` is [sweep, node].
    """
    couplings, scratch = field.couplings, np.empty(len(field.unary))
    return sweep_nodes.sized(field.work * len(temperatures))(
        field.unary,
        edges,
        couplings.arcs,
        couplings.cliques,
        states,
        temperatures,
        uniforms,
        scratch,
    )


def settle(
    field: Field, states: Indices, context: Context, most: int = _MOST_GREEDY_SWEEPS
) -> bool:
    """Sweep greedily, and return whether the states came to rest."""
    edges = field.softened()
    for _ in range(most):
        if not sweep(field, edges, states, np.zeros(1), np.zeros((1, 0))):
            return True
        context.checkpoint()
    return False


def anneal(
    field: Field, states: Indices, sweeps: int, random: np.random.Generator, context: Context
) -> None:
    """Cool from where the couplings barely order the nodes to where they freeze them."""
    pull = _typical_pull(field)
    edges = field.softened(_PENALTY * pull)
    at_once = int(max(1, min(_WORK_BETWEEN_CHECKS / (field.work + 1), _MOST_DRAWS)))
    at_once = min(at_once, 1 + _MOST_DRAWS // (field.count + 1))
    for done in range(0, sweeps, at_once):
        context.checkpoint(done / sweeps)
        shares = np.arange(done, min(done + at_once, sweeps)) / sweeps
        temperatures = pull * (_HOT + (_COLD - _HOT) * shares)
        if field.couplings.hard:  # the constraints must be met before the rest freezes
            temperatures += pull * (_HOT_PENALTY * _PENALTY - _HOT) * (1 - shares) ** 2
        sweep(field, edges, states, temperatures, random.random((len(shares), field.count)))
    settle(field, states, context)


def _typical_pull(field: Field) -> float:
    """About how much a node's couplings change its energy, judging by some of their tables."""
    couplings = field.couplings
    sizes, first, second, weight, start, costs = couplings.edges
    terms = couplings.count + len(couplings.wide)
    ranges: list[float] = []
    for term in np.unique(np.linspace(0, terms - 1, min(terms, _SAMPLED_TABLES)).astype(int)):
        if term < couplings.count:
            at, scale, shape = start[term], float(weight[term]), sizes[[first[term], second[term]]]
        else:
            wide = term - couplings.count
            at, scale, shape = couplings.wide_start[wide], 1.0, sizes[couplings.wide[wide]]
        table = costs[at : at + int(shape.prod())]
        if len(finite := table[table < np.inf]) and scale:
            ranges.append(abs(scale) * 2 * np.abs(finite - np.median(finite)).mean())
    degree = (2 * couplings.count + len(couplings.wide.elements)) / max(field.count, 1)
    if any(ranges):
        return float(np.mean(ranges) * np.sqrt(max(degree, 1)))
    own = field.unary[:, :_SAMPLED_TABLES] - field.unary[:, :_SAMPLED_TABLES].min(axis=0)
    dearer = own[(own > 0) & (own < np.inf)]
    return float(dearer.mean()) if len(dearer) else 1.0


def _estimate(reason: str, field: Field, sweeps: int) -> Estimate:
    couplings = field.couplings
    held = field.unary.nbytes + 2 * couplings.edges.costs.nbytes + 48 * couplings.count
    held += 48 * (field.count + len(couplings.wide.elements))
    return Estimate(reason, SECONDS_PER_STEP * field.work * sweeps, held, "approximate")


def icm(field: Field, request: Request) -> Job:
    sweeps, starts = request.options["iterations"], 1 + request.options["restarts"]

    def run(best: Best, context: Context) -> None:
        states, settled = best.start(), True
        for start in range(starts):
            if start:
                states = context.generator(start).integers(field.couplings.edges.sizes, dtype="u4")
            try:
                settled &= settle(best.field, states, context, sweeps)
            finally:
                best.offer(states)
        best.converged = settled

    return Job(_estimate("each variable in turn takes its best state", field, 10 * starts), run)


def annealing(field: Field, request: Request) -> Job:
    sweeps, starts = request.options["iterations"], 1 + request.options["restarts"]

    def run(best: Best, context: Context) -> None:
        states = best.start()
        settle(best.field, states, context)
        best.offer(states)
        for start in range(starts):
            try:
                anneal(best.field, states, sweeps, context.generator(start), context)
            finally:
                combine(best, states)
        best.converged = True

    reason = "each variable is redrawn as the model cools"
    return Job(_estimate(reason, field, sweeps * starts), run)


def combine(best: Best, other: Indices) -> None:
    """Take from `other` each connected patch where it differs from the best and betters it.

    The patches do not interact, so this is the best of all their combinations.
    """
    field, states = best.field, best.start()
    couplings, patch = field.couplings, np.empty(field.count, np.uint32)
    _cross.sized(field.work)(
        field.unary,
        field.softened(),
        couplings.arcs,
        couplings.cliques,
        states,
        other.copy(),
        states == other,
        patch,
        np.empty(len(field.unary)),
    )
    best.offer(states)


@inlined_kernel
def local_costs(
    unary: Floats,
    edges: Edges,
    arcs: Arcs,
    cliques: Cliques,
    states: Indices,
    node: int,
    out: Floats,
) -> None:
    """The energy of each state of a node, up to a constant."""
    size, costs = as_int(edges.sizes[node]), edges.costs
    for state in range(size):
        out[state] = unary[state, node]
    for arc in range(arcs.begin[node], arcs.begin[node + 1]):
        weight, start, own, other = arc_table(edges, arcs.end[arc])
        at = start + other * states[arcs.head[arc]]
        for state in range(size):
            out[state] += weight * costs[np.uint64(at + own * state)]
    for place in range(cliques.uses_begin[node], cliques.uses_begin[node + 1]):
        use = cliques.uses[place]
        stride = cliques.stride[use]
        at = clique_entry(cliques, cliques.table[use], states) - stride * states[node]
        for state in range(size):
            out[state] += costs[at + stride * state]


@inlined_kernel
def _draw(costs: Floats, size: int, current: int, temperature: float, uniform: float) -> int:
    """A state in proportion to its weight. When cold, the cheapest, with ties to `current`."""
    chosen = as_int(current)
    for state in range(size):
        if costs[state] < costs[chosen]:
            chosen = state
    least, total = costs[chosen], 0.0
    if temperature == 0 or least == np.inf:
        return chosen if costs[current] - least > 1e-13 * abs(least) else as_int(current)
    for state in range(size):
        excess = (costs[state] - least) / temperature
        total += np.exp(-excess) if excess < _NEGLIGIBLE else 0.0
        costs[state] = total
    chosen = 0
    for state in range(size - 1):
        chosen += int(costs[state] <= uniform * total)
    return chosen


@lean_kernel
def sweep_nodes(
    unary: Floats,
    edges: Edges,
    arcs: Arcs,
    cliques: Cliques,
    states: Indices,
    temperatures: Floats,
    uniforms: Floats,
    scratch: Floats,
) -> int:
    changed, costs = 0, edges.costs
    binary = len(unary) == 2 and len(cliques.node) == 0
    for step in range(len(temperatures)):
        temperature, changed = temperatures[step], 0
        for node in range(len(states)):
            uniform = uniforms[step, node] if temperature > 0 else 0.0
            odds = np.nan
            if binary and temperature > 0 and edges.sizes[node] == 2:
                rise = unary[1, node] - unary[0, node]
                for arc in range(arcs.begin[node], arcs.begin[node + 1]):
                    weight, start, own, other = arc_table(edges, arcs.end[arc])
                    at = start + other * states[arcs.head[arc]]
                    rise += weight * (costs[np.uint64(at + own)] - costs[np.uint64(at)])
                odds = rise
            if odds == odds:  # this form keeps the logarithm off the chain from node to node
                state = int(odds < temperature * np.log(uniform / (1 - uniform)))
            else:
                local_costs(unary, edges, arcs, cliques, states, node, scratch)
                state = _draw(
                    scratch, as_int(edges.sizes[node]), states[node], temperature, uniform
                )
            changed += int(state != states[node])
            states[node] = state
    return changed


@lean_kernel
def _cross(
    unary: Floats,
    edges: Edges,
    arcs: Arcs,
    cliques: Cliques,
    states: Indices,
    other: Indices,
    seen: Bools,
    patch: Indices,
    scratch: Floats,
) -> None:
    for root in range(len(states)):
        if seen[root]:
            continue
        seen[root], patch[0], count, done, change = True, root, 1, 0, 0.0
        while done < count:
            node = as_int(patch[done])
            done += 1
            local_costs(unary, edges, arcs, cliques, states, node, scratch)
            change += scratch[other[node]] - scratch[states[node]]
            states[node], other[node] = other[node], states[node]
            for arc in range(arcs.begin[node], arcs.begin[node + 1]):
                if not seen[arcs.head[arc]]:
                    seen[arcs.head[arc]], patch[count] = True, arcs.head[arc]
                    count += 1
            for place in range(cliques.uses_begin[node], cliques.uses_begin[node + 1]):
                table = cliques.table[cliques.uses[place]]
                for use in range(cliques.begin[table], cliques.begin[table + 1]):
                    if not seen[cliques.node[use]]:
                        seen[cliques.node[use]], patch[count] = True, cliques.node[use]
                        count += 1
        if not change < 0:
            for node in patch[:count]:
                states[node], other[node] = other[node], states[node]
