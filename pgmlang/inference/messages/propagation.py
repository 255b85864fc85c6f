"""`bp`, `double_loop` and `gbp`: one engine on different regions."""

import math
from dataclasses import replace

import numpy as np

from pgmlang.base.arrays import NO_INTS, Floats, Ints
from pgmlang.base.errors import NotApplicable
from pgmlang.base.units import show_bytes
from pgmlang.graph.tables import Scopes
from pgmlang.inference.messages.buckets import Buckets, elimination_order
from pgmlang.inference.messages.engine import RegionSweeper, region_costs
from pgmlang.inference.messages.field import Field
from pgmlang.inference.messages.iteration import (
    DOUBLE_LOOP,
    MOVING_TANGENT,
    PARTLY_BOUNDED,
    Job,
    Meter,
    Settings,
    Solution,
    Sweeper,
    iterate,
)
from pgmlang.inference.messages.pairwise import PairwiseSweeper, suits
from pgmlang.inference.search.propagation import best_states
from pgmlang.inference.search.satisfy import satisfy
from pgmlang.structure import regions
from pgmlang.structure.regions import RegionGraph

_SWEEPS_BETWEEN_DECODINGS = 10
_LEAST_FILLED = 0.85
_TIE_BREAK = 1e-7
_SATISFYING_WORK = 1e9
_USUAL_SIZE, _SWEEP_WORK, _TREE_WORK = 4096, 1e7, 3e7  # for regions that the user leaves open


def bethe_sweeper(field: Field, maximise: bool = False, schedule: str = "sequential") -> Sweeper:
    """The quickest sweeper for ordinary belief propagation."""
    if schedule != "residual" and suits(field, maximise):
        return _WhileInRange(field) if field.has_zeros else PairwiseSweeper(field, maximise)
    return _general_sweeper(field, maximise)


def _general_sweeper(field: Field, maximise: bool = False) -> Sweeper:
    return RegionSweeper(field, regions.factor_regions(field.scopes, len(field.sizes)), maximise)


class _WhileInRange:
    """Pairwise sums around zeros. If those drive a message towards 0, the general sweeper, which
    can bear that, starts again."""

    def __init__(self, field: Field) -> None:
        self._field = field
        self._sweeper: Sweeper = PairwiseSweeper(field)
        self.work = self._sweeper.work

    def start(self, unary: Floats, tilt: Floats | None) -> None:
        self._began = unary, tilt
        self._sweeper.start(unary, tilt)

    def sweep(self, settings: Settings) -> float:
        change = self._sweeper.sweep(settings)
        if not isinstance(self._sweeper, PairwiseSweeper) or self._sweeper.is_in_range():
            return change
        self._sweeper = _general_sweeper(self._field)
        self.work = self._sweeper.work
        self.start(*self._began)
        return self.sweep(settings)

    def solution(self) -> Solution:
        return self._sweeper.solution()


def bp(field: Field, job: Job) -> Solution:
    sweeper = bethe_sweeper(field, job.maximise, job.settings.schedule)
    return _run(sweeper, field, job, job.settings)


def double_loop(field: Field, job: Job) -> Solution:
    settings = replace(job.settings, caution=DOUBLE_LOOP)
    return _run(RegionSweeper(field, _chosen_regions(field, job)), field, job, settings)


def gbp(field: Field, job: Job) -> Solution:
    graph = _chosen_regions(field, job)
    sweeper = RegionSweeper(field, graph, job.maximise)
    solution = _run(sweeper, field, job, cautious(job.settings, graph))
    largest = int(graph.outer.lengths.max())
    solution.diagnostics |= {"regions": len(graph.outer), "largest_region": largest}
    return solution


def cautious(settings: Settings, graph: RegionGraph) -> Settings:
    """Overlaps of overlaps make plain updates diverge, so they start with more caution."""
    nested = bool((graph.counts != 1 - graph.parents.lengths).any())
    caution = MOVING_TANGENT if graph.euler > 2 else PARTLY_BOUNDED  # as in three dimensions
    return replace(settings, caution=caution * nested, escalate=True)


def _run(sweeper: Sweeper, field: Field, job: Job, settings: Settings) -> Solution:
    if job.maximise:
        return _maximise(sweeper, field, job, settings)
    sweeper.start(field.unary, None)
    return iterate(sweeper, settings, job.meter)


def _maximise(sweeper: Sweeper, field: Field, job: Job, settings: Settings) -> Solution:
    """Max-product need not improve as it goes, so the best assignment on the way is kept."""
    sweeper.start(field.unary + _TIE_BREAK * job.noise(len(field.unary), 0), None)
    best, sweeps = Solution(-math.inf), 0
    while True:
        count = min(_SWEEPS_BETWEEN_DECODINGS, settings.iterations - sweeps)
        found = iterate(sweeper, replace(settings, iterations=count), job.meter)
        if found.log_weight == -math.inf:
            return found
        sweeps += found.diagnostics["iterations"]
        states = best_states(field.first, found.beliefs)
        if (score := field.score(states)) >= best.log_weight:
            best = Solution(score, states=states)
        if found.converged or sweeps >= settings.iterations or not job.meter.left:
            break
    if best.log_weight == -math.inf:
        best = feasible(field, found.beliefs, job.meter)
    best.converged = found.converged and best.log_weight > -math.inf
    best.diagnostics = found.diagnostics | {"iterations": sweeps}
    return best


def feasible(field: Field, promise: Floats, meter: Meter) -> Solution:
    """An assignment of positive weight near the most promising one, if a short search finds it."""
    states: Ints | None = best_states(field.first, promise)
    search, spent = satisfy(field.constraints(), np.maximum(promise, -1e300)), 0
    try:
        while spent < _SATISFYING_WORK and meter.left:
            spent += (work := next(search))
            meter.spend(work)
    except StopIteration as stop:
        states = stop.value
    return Solution(-math.inf if states is None else field.score(states), states=states)


def loop_regions(field: Field, size: float, centres: Ints = NO_INTS) -> RegionGraph | None:
    """Clusters on the short loops, joined up around `centres`, if there are a fair number."""
    loops = regions.short_loops(field.scopes, field.sizes, size)
    if not loops:
        return None
    unions = regions.neighbourhoods(loops, centres, field.sizes, size)
    return regions.cluster_regions(unions + loops, field.scopes, len(field.sizes))


def is_lattice(field: Field, loops: RegionGraph) -> bool:
    """Whether the short loops fill most of the graph's independent cycles."""
    cycles = len(field.scopes.elements) - len(field.scopes) - len(field.sizes) + 1
    return 1 - loops.euler <= (1 - _LEAST_FILLED) * cycles


def _listed_regions(field: Field, listed: Scopes, memory: float) -> RegionGraph:
    clusters = filter(None, regions.clusters_of(listed))
    graph = regions.cluster_regions(clusters, field.scopes, len(field.sizes))
    if graph is None:
        raise NotApplicable("the regions that are listed overlap in too many different ways")
    if (held := region_costs(graph, field.sizes)[0]) > memory:
        message = f"the regions that are listed need {show_bytes(held)} with their overlaps"
        raise NotApplicable(message, hint="list smaller regions, or raise --memory")
    return graph


def _chosen_regions(field: Field, job: Job) -> RegionGraph:
    """The kind of regions asked for, or the next simpler kind where those do not exist or fit."""
    kind, size = job.options["regions"], job.options["size"]
    if isinstance(kind, Scopes):
        return _listed_regions(field, kind, job.memory)
    if kind == "factors":
        return regions.factor_regions(field.scopes, len(field.sizes))

    def fits(graph: RegionGraph, most_work: float) -> bool:
        held, work = region_costs(graph, field.sizes)
        least = 3000 * len(field.scopes)
        return held <= job.memory and (size > 0 or work <= max(most_work, least))

    order = elimination_order(field)
    if kind == "auto":
        whole = Buckets.of(field, order, size or _TREE_WORK)
        if whole.whole and fits(whole.regions, _TREE_WORK):
            return whole.regions
    every = np.arange(len(field.sizes))
    for centres in {"buckets": (), "neighbourhoods": (every, NO_INTS)}.get(kind, (NO_INTS,)):
        graph = loop_regions(field, size or _USUAL_SIZE, centres)
        if graph and fits(graph, math.inf) and (kind != "auto" or is_lattice(field, graph)):
            return graph
    limit = size or _USUAL_SIZE
    return Buckets.largest(field, order, limit, lambda b: fits(b.regions, _SWEEP_WORK)).regions
