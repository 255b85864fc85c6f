"""Asks the algorithms for proposals: the cheapest exact step that fits, or else a default."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from pgmlang.base.errors import NotApplicable, NotConverged, listing
from pgmlang.base.units import show_bytes, show_seconds
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.variables import Variable
from pgmlang.inference import registry
from pgmlang.inference.algorithm import Algorithm, Deferral, Request
from pgmlang.inference.context import Budget
from pgmlang.inference.problem import Problem, Step
from pgmlang.inference.wide import too_wide_for_tables
from pgmlang.planner.parts import Together, split
from pgmlang.planner.plan import Plan
from pgmlang.planner.predictions import with_predictions
from pgmlang.planner.tables.offering import Offer
from pgmlang.planner.trials import Trial

EXACT_SECONDS = 60.0  # with no time limit, how long an exact step may be predicted to take
NAMED_SECONDS = 3600.0  # the same for an algorithm that the user named
_SECONDS_TO_ASK = 2e-4  # what one more proposal costs, and for each element of a plate:
_SECONDS_TO_ASK_PER_ELEMENT = 2e-6
_SECONDS_TO_ASK_IF_CONTINUOUS = 1e-3
_SECONDS_TO_SPLIT = 0.01
_MANY_ELEMENTS = 2000  # from here, algorithms that read whole plates go before tables are made


def plan(problem: Problem, budget: Budget) -> Plan:
    """The best plan, or `NotApplicable` with every algorithm's reason."""
    using = problem.query.using
    if problem.query.question != "fit":
        _refuse_unfitted(problem)
    tender = _Tender(problem, budget)
    step = tender.first_choice() or with_predictions(problem, partial(_exact_step, budget))
    if step is None and not using:
        parts = split(problem)
        if len(parts) > 1:
            step = Together(problem, [_step_for(part, budget) for part in parts])
        else:
            step = tender.default()
    elif step and not using and step.estimate.integrated:
        step = _apart_if_quicker(problem, budget, step)
    if step is None:
        raise tender.refusal()
    return Plan(problem, budget, step, lambda: tender.reasons_against_others(step))


def _step_for(problem: Problem, budget: Budget) -> Step:
    return plan(problem, budget).step


def _apart_if_quicker(problem: Problem, budget: Budget, whole: Step) -> Step:
    """Listing the settings of switches multiplies the costs of parts that do not interact."""
    if whole.estimate.seconds < _SECONDS_TO_SPLIT or len(parts := split(problem)) < 2:
        return whole
    steps = list(filter(None, (_exact_step(budget, part) for part in parts)))
    if len(steps) < len(parts):
        return whole
    return min(whole, Together(problem, steps), key=lambda step: step.estimate.seconds)


def _successor(problem: Problem, budget: Budget, first: int) -> Step:
    tender = _Tender(problem, budget)
    if step := tender.default(first):
        return step
    raise tender.refusal()


def _exact_step(budget: Budget, problem: Problem) -> Step | None:
    step = _Tender(problem, budget).first_choice()
    return step if step and step.estimate.quality == "exact" else None


def _params(graph: FactorGraph) -> list[Variable]:
    return [variable for variable in graph.variables if variable.role == "param"]


def _has_continuous_var(graph: FactorGraph) -> bool:
    return any(v.role == "var" and v.domain.kind == "real" for v in graph.variables)


def _refuse_unfitted(problem: Problem) -> None:
    """An E-step is given the params' values. A stream with no data has nothing to fit them to."""
    if params := [p for p in problem.graph.derived(_params) if not problem.observed[p.ids].all()]:
        raise NotApplicable(
            f"there are no data here to fit {listing([param.name for param in params])} to",
            params[0].span,
            f"give the file of `pgmlang fit -o` with --data, or use --set {params[0].name}=...",
        )


class _Tender:
    """The proposals for one problem."""

    def __init__(self, problem: Problem, budget: Budget) -> None:
        self.problem = problem
        self.budget = budget
        self.using = problem.query.using
        self.limit = budget.seconds or (NAMED_SECONDS if self.using else EXACT_SECONDS)
        self.reasons: dict[int, tuple[str, str]] = {}  # for each record asked, its name and why not
        self.too_slow: str | None = None  # why a step that applies was passed over

    @cached_property
    def _offer(self) -> Offer:
        return Offer(self.problem)

    def _proposal(self, algorithm: Algorithm[Any, Any], seconds_to_beat: float) -> Step | str:
        question = self.problem.query.question
        if question not in algorithm.questions:
            return Deferral(f"it does not answer {question}")
        options = registry.options_of(algorithm, self.using)
        request = Request(self.budget, options, bool(self.using), seconds_to_beat, _step_for)
        step: Step | str
        if algorithm.reads == "tables":
            hopeless = too_wide_for_tables(self.problem)
            step = hopeless or self._offer.proposal(algorithm, request)
        else:
            step = algorithm.propose(self.problem, request)
        if isinstance(step, str):
            return step
        step.estimate.algorithm = step.estimate.algorithm or algorithm.name
        if step.estimate.bytes > self.budget.memory:
            return f"it needs {show_bytes(step.estimate.bytes)}"
        return step

    def _ask(
        self, algorithm: Algorithm[Any, Any], seconds_to_beat: float, hard: bool
    ) -> Step | None:
        """An inexact step stops when its time is up, so only a `hard` limit rules it out."""
        step = self._proposal(algorithm, seconds_to_beat)
        if isinstance(step, str):
            reason = step
        else:
            reason = f"it would take about {show_seconds(step.estimate.seconds)}"
        if self.using or self.problem.query.question in algorithm.questions:
            self.reasons[id(algorithm)] = algorithm.name, reason
        if isinstance(step, str):
            return None
        late = step.estimate.seconds >= seconds_to_beat
        if late and (hard or step.estimate.quality == "exact"):
            self.too_slow = reason
            return None
        return step

    def first_choice(self) -> Step | None:
        return self.first_of(registry.named(self.using)) if self.using else self.cheapest_exact()

    def first_of(self, algorithms: Sequence[Algorithm[Any, Any]]) -> Step | None:
        steps = (self._ask(algorithm, self.limit, hard=False) for algorithm in algorithms)
        return next(filter(None, steps), None)

    def default(self, first: int = 0) -> Step | None:
        """Of the defaults from this position on, the first that accepts."""
        for following, algorithm in enumerate(registry.DEFAULTS[first:], first + 1):
            if step := self._ask(algorithm, self.limit, hard=False):
                successor = partial(_successor, self.problem, self.budget, following)
                return Trial(step, successor) if step.estimate.tentative else step
        return None

    def cheapest_exact(self) -> Step | None:
        graph = self.problem.graph
        elements = graph.element_count if graph.tables is None else 0
        continuous = graph.derived(_has_continuous_var)
        enough = _SECONDS_TO_ASK_IF_CONTINUOUS if continuous else _SECONDS_TO_ASK
        enough += _SECONDS_TO_ASK_PER_ELEMENT * elements
        first = "graph" if continuous or elements >= _MANY_ELEMENTS else "tables"
        best: Step | None = None
        for algorithm in sorted(registry.EXACT, key=lambda algorithm: algorithm.reads != first):
            to_beat = best.estimate.seconds if best else self.limit
            if best and to_beat * self.problem.runs < enough:
                break
            best = self._ask(algorithm, to_beat, hard=True) or best
        return best

    def reasons_against_others(self, chosen: Step) -> dict[str, str]:
        if self.using:
            return {}
        reasons: dict[str, str] = {}
        for algorithm in registry.EXACT:
            if self.problem.query.question in algorithm.questions:
                found: Step | str = self.reasons.get(id(algorithm), ("", ""))[1]
                found = found or self._proposal(algorithm, math.inf)
                unasked = "the first exact plan was too quick to be worth bettering"
                reasons.setdefault(algorithm.name, found if isinstance(found, str) else unasked)
        for part in chosen.parts():
            reasons.pop(part.estimate.algorithm, None)
        return reasons

    def refusal(self) -> NotApplicable | NotConverged:
        query = self.problem.query
        names_by_reason: dict[str, list[str]] = {}
        telling = [pair for pair in self.reasons.values() if not isinstance(pair[1], Deferral)]
        for name, reason in telling or self.reasons.values():
            names_by_reason.setdefault(reason, []).append(name)
        if self.using:
            message = f"{self.using.algorithm} cannot answer {query.text}: "
            if self.too_slow and self.budget.seconds:
                hint = "allow more with --time, or let the planner choose"
                return NotConverged(message + self.too_slow, hint=hint)
            why = self.too_slow or "; ".join(names_by_reason)
            return NotApplicable(message + why, self.using.span)
        if not names_by_reason:
            return NotApplicable(f"no algorithm here answers {query.question}", query.span)
        limits = f"{show_bytes(self.budget.memory)} and {show_seconds(self.limit)}"
        message = f"{self.problem.graph.name}: no algorithm can answer {query.text} in {limits}"
        for reason, names in names_by_reason.items():
            message += f"\n  {listing(list(dict.fromkeys(names)))}: {reason}"
        hint = "observe more, ask about fewer variables, or raise --memory and --time"
        if self.budget.seconds:
            return NotConverged(message, hint=hint)
        return NotApplicable(message, hint=hint)
