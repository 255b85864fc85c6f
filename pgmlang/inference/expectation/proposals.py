"""When `ep` and `adf` apply. What they need is imported only once they might."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from pgmlang.base.errors import NotApplicable
from pgmlang.distributions import Simple
from pgmlang.expr.affine import box_of
from pgmlang.expr.nodes import Loop
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Draw, Family
from pgmlang.inference.algorithm import Deferral, Request
from pgmlang.inference.problem import Problem, Step

if TYPE_CHECKING:
    from pgmlang.inference.expectation.step import ExpectationStep

_SAMPLING_SECONDS_PER_ROW = 2e-3  # some 200,000 gradients, at 10 ns a row
_MOST_WEIGHED = 100  # unknowns; with more, the small faults of a fit add up to uneven weights
_HEAVY_TAILED = "StudentT", "Cauchy"
_UNSUITED = Deferral("a fitted Gaussian is unlikely to be near the posterior")
_COST = (
    "the data are too many to sample in time; a Gaussian gives means and spreads, "
    "but skew and the shape of the tails are lost (`using hmc` keeps them)"
)


def propose_ep(problem: Problem, request: Request) -> Step | str:
    return _step(problem, request, once=False)


def propose_adf(problem: Problem, request: Request) -> Step | str:
    return _step(problem, request, once=True)


def propose_default(problem: Problem, request: Request) -> Step | str:
    if _can_be_sampled(problem, request):
        return Deferral("the data are few enough to sample")
    step = _step(problem, request, once=False)
    if isinstance(step, str):
        return Deferral(step)
    if step.misjudges_a_hub:
        return Deferral("it cannot afford the correlations of an unknown that most terms share")
    if not step.has_one_mode:
        return Deferral("a term is not log-concave, so it could settle on one of several modes")
    step.estimate.notes.append(_COST)
    return step


def propose_weighted(problem: Problem, request: Request) -> Step | str:
    if not (problem.graph.derived(_may_have_one_mode) and _can_be_sampled(problem, request)):
        return _UNSUITED
    graph, unknown = problem.core
    drawn = unknown & graph.elements_where(lambda variable: variable.role != "deterministic")
    if (
        drawn.sum() > _MOST_WEIGHED
        or unknown[graph.weightless].any()
        or len(problem.given.sometimes)
    ):
        return _UNSUITED
    from pgmlang.inference.expectation.weighted import ROUGHLY, WeightedFit
    from pgmlang.inference.particles.trials import has_room

    fitting = _step(problem, replace(request, options=ROUGHLY), once=False)
    if isinstance(fitting, str) or fitting.needs_draws or not fitting.has_one_mode:
        return _UNSUITED
    step = WeightedFit(fitting, request)
    return step if has_room(step, request.budget.memory) else _UNSUITED


def _may_have_one_mode(graph: FactorGraph) -> bool:
    """A quick test that rules out most models."""
    laws = (family.law for family in graph.families if isinstance(family, Draw))
    if any(isinstance(law, Simple) and law.distribution.name in _HEAVY_TAILED for law in laws):
        return False
    hidden = [variable for variable in graph.variables if variable.role == "var"]
    return bool(graph.derived(_row_count)) and all(v.domain.kind == "real" for v in hidden)


def _can_be_sampled(problem: Problem, request: Request) -> bool:
    return problem.graph.derived(_row_count) * _SAMPLING_SECONDS_PER_ROW < request.seconds_to_beat


def _row_count(graph: FactorGraph) -> int:
    """About how many terms there are; none, unless some unknown is real and none is bounded."""
    kinds = {v.domain.kind for v in graph.variables if v.role == "var" and not v.domain.finite}
    return sum(map(_rows, graph.families)) if kinds == {"real"} else 0


def _rows(family: Family) -> int:
    loops = tuple(clause for clause in family.plate if isinstance(clause, Loop))
    return math.prod(map(len, (box_of(loops) or box_of(loops[:1]) or {}).values()))


def _step(problem: Problem, request: Request, once: bool) -> "ExpectationStep | str":
    from pgmlang.inference.expectation.step import ExpectationStep

    try:
        return ExpectationStep(problem, request.options, once)
    except NotApplicable as refusal:
        return refusal.message
