"""Asks the algorithms for proposals and takes the cheapest that fits the budget."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pgmlang.base.arrays import NO_INTS, Floats, Ints
from pgmlang.base.errors import NotApplicable, NotConverged, listing
from pgmlang.base.units import show_bytes, show_seconds
from pgmlang.graph.answers import Answer
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.variables import Variable
from pgmlang.inference import registry
from pgmlang.inference.algorithm import Algorithm, Request
from pgmlang.inference.context import Budget, Context
from pgmlang.inference.finite import FiniteProblem, FiniteStep
from pgmlang.inference.problem import Columns, Problem, Step
from pgmlang.inference.shrink import shrunk
from pgmlang.planner.plan import Plan
from pgmlang.planner.tables.posing import Posed, pose
from pgmlang.planner.tables.reading import TableStep
from pgmlang.planner.tables.viewing import continuous

EXACT_SECONDS = 60.0  # with no time limit, how long an exact step may be predicted to take
NAMED_SECONDS = 3600.0  # the same for an algorithm that the user named
_NOT_WORTH_BEATING = 2e-4  # seconds; another proposal would cost about as much as it could save


def plan(problem: Problem, budget: Budget) -> Plan:
    """The best plan, or `NotApplicable` with every algorithm's reason."""
    using = problem.query.using
    candidates = registry.named(using) if using else registry.ALGORITHMS
    tender = _Tender(problem, budget)
    _refuse_unfitted(problem.graph)
    for algorithm in candidates:
        tender.ask(algorithm)
        if tender.best and tender.best[1].estimate.seconds * problem.runs < _NOT_WORTH_BEATING:
            break
    if tender.best is None:
        raise tender.refusal()
    name, step = tender.best
    if problem.graph.derived(continuous)[problem.given.elements].any():
        step = _Replanning(problem, budget, step)
    return Plan(problem, budget, name, step, tender.explain_others)


def _params(graph: FactorGraph) -> list[Variable]:
    return [variable for variable in graph.variables if variable.role == "param"]


def _refuse_unfitted(graph: FactorGraph) -> None:
    if params := graph.derived(_params):
        raise NotApplicable(
            f"no algorithm here can fit {listing([param.name for param in params])}",
            params[0].span,
            f"give each param a value, as with --set {params[0].name}=...",
        )


class _Tender:
    """The proposals for one problem."""

    def __init__(self, problem: Problem, budget: Budget) -> None:
        self.problem = problem
        self.budget = budget
        self.using = problem.query.using
        self.limit = budget.seconds or (NAMED_SECONDS if self.using else EXACT_SECONDS)
        self.best: tuple[str, Step] | None = None
        self.reasons: dict[str, str] = {}
        self.too_slow = False

    @cached_property
    def _tables(self) -> tuple[Posed, FiniteProblem, Callable[[FiniteStep], FiniteStep]]:
        posed = pose(self.problem)
        return posed, *shrunk(posed.finite)

    def _proposal(self, algorithm: Algorithm[Any, Any], seconds_to_beat: float) -> Step | str:
        question = self.problem.query.question
        if question not in algorithm.questions:
            return f"it does not answer {question}"
        options = registry.options_of(algorithm, self.using)
        request = Request(self.budget, options, self.using is not None, seconds_to_beat)
        posed, finite, restore = self._tables
        step = algorithm.propose(finite, request)
        return step if isinstance(step, str) else TableStep(posed, restore(step))

    def ask(self, algorithm: Algorithm[Any, Any]) -> None:
        to_beat = self.best[1].estimate.seconds if self.best else self.limit
        step = self._proposal(algorithm, to_beat)
        if isinstance(step, str):
            self.reasons[algorithm.name] = step
        elif step.estimate.bytes > self.budget.memory:
            self.reasons[algorithm.name] = f"it needs {show_bytes(step.estimate.bytes)}"
        elif step.estimate.seconds >= to_beat:
            self.reasons[algorithm.name] = _duration(step)
            self.too_slow = True
        else:
            if self.best:
                self.reasons[self.best[0]] = _duration(self.best[1])
            self.best = algorithm.name, step

    def explain_others(self) -> dict[str, str]:
        assert self.best
        if self.using:
            return {}
        reasons = {}
        for algorithm in registry.ALGORITHMS:
            if (
                self.problem.query.question in algorithm.questions
                and algorithm.name != self.best[0]
            ):
                found = self.reasons.get(algorithm.name) or self._proposal(algorithm, math.inf)
                unasked = "the first exact plan was too quick to be worth bettering"
                reasons[algorithm.name] = found if isinstance(found, str) else unasked
        return reasons

    def refusal(self) -> NotApplicable | NotConverged:
        query = self.problem.query
        if self.using:
            message = f"{self.using.algorithm} cannot answer {query.text}: "
            message += "; ".join(self.reasons.values())
            return NotApplicable(message, self.using.span)
        asked = [a.name for a in registry.ALGORITHMS if query.question in a.questions]
        if not asked:
            return NotApplicable(f"no algorithm here answers {query.question}", query.span)
        limits = f"{show_bytes(self.budget.memory)} and {show_seconds(self.limit)}"
        message = f"{self.problem.graph.name}: no algorithm can answer {query.text} in {limits}"
        message += "".join(f"\n  {name}: {self.reasons[name]}" for name in asked)
        hint = "observe more, ask about fewer variables, or raise --memory and --time"
        if self.budget.seconds:
            return NotConverged(message, hint=hint)
        return NotApplicable(message, hint=hint)


def _duration(step: Step) -> str:
    return f"it would take about {show_seconds(step.estimate.seconds)}"


class _Replanning(Step):
    """Tables that hold continuous evidence are made again when its values change."""

    def __init__(self, problem: Problem, budget: Budget, first: Step) -> None:
        self.problem = problem
        self.budget = budget
        self.first = first
        self.estimate = first.estimate

    def elements(self) -> Ints:
        return self.first.elements()

    def notes(self) -> list[str]:
        return self.first.notes()

    def run(self, numbers: Floats, context: Context) -> Answer:
        given = self.problem.given
        if np.array_equal(numbers, given.sample):
            return self.first.run(numbers, context)
        seen = ~np.isnan(numbers)
        given = Columns(given.elements[seen], numbers[seen], given.steady, NO_INTS)
        return plan(replace(self.problem, given=given), self.budget).step.run(given.sample, context)
