"""Explains impossible evidence by finding a small set of observations that conflict."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from pgmlang.base.arrays import NO_INTS, Floats
from pgmlang.base.errors import ImpossibleEvidence, NotApplicable, NotConverged, listing
from pgmlang.graph.domain import spell
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Family, Weight
from pgmlang.graph.queries import Evidence, Query
from pgmlang.inference.context import Budget, OutOfTime
from pgmlang.inference.problem import Columns, Problem
from pgmlang.planner.choosing import plan
from pgmlang.planner.problems import problem_of
from pgmlang.runtime.running import Run

T = TypeVar("T")

_SEARCH_SECONDS = 5.0  # predicted, over all trials
_TRIAL_SECONDS = 0.01  # what planning one adds


def observation(graph: FactorGraph, element: int, number: float) -> str:
    value = graph.variable_of(element).domain.values_of(np.array([number])).item()
    return f"{graph.element_name(element)} = {spell(value)}"


def explain_impossible(problem: Problem, numbers: Floats, budget: Budget) -> ImpossibleEvidence:
    graph, elements = problem.graph, problem.given.elements
    conditions = graph.evidence.weights + problem.query.evidence.weights
    bare = replace(graph, evidence=Evidence()) if graph.evidence.weights else graph
    trials = _Trials(budget)

    def evidence_conflicts(chosen: Sequence[int]) -> bool:
        columns = np.array([item for item in chosen if item >= 0], np.int64)
        weights = tuple(conditions[item] for item in chosen if item < 0)
        given = Columns(elements[columns], numbers[columns], len(columns), NO_INTS)
        return trials.impossible(bare, given, weights)

    after = " after `do`" if problem.query.interventions else ""
    items = range(-len(conditions), len(elements))
    if items and not evidence_conflicts([]):
        words = [
            _quoted(conditions[item])
            if item < 0
            else observation(graph, elements[item], numbers[item])
            for item in _least_conflict(items, evidence_conflicts)[:50]
        ]
        verdict = "these cannot all hold" if words[1:] else "this has probability 0"
        message = f"{graph.name}: the evidence is impossible{after}; {verdict}: {listing(words)}"
        return ImpossibleEvidence(message)
    return _explain_model(bare, trials, after)


def _explain_model(graph: FactorGraph, trials: "_Trials", after: str) -> ImpossibleEvidence:
    """Blames the statements that can give weight zero: weights, and the laws of data."""
    suspects = [f for f in graph.families if isinstance(f, Weight) or f.variable.role == "data"]
    nothing = Columns(NO_INTS, np.zeros(0), 0, NO_INTS)

    def statements_conflict(chosen: Sequence[Family]) -> bool:
        dropped = set(suspects) - set(chosen)
        families = tuple(family for family in graph.families if family not in dropped)
        return trials.impossible(replace(graph, families=families), nothing, ())

    message = f"every assignment has weight zero{after}"
    if not suspects:
        return ImpossibleEvidence(f"{graph.name}: {message}")
    culprits = _least_conflict(suspects, statements_conflict)
    message += f"; nothing agrees with {listing([_quoted(family) for family in culprits])}"
    return ImpossibleEvidence(message, culprits[0].span)


def _quoted(family: Family) -> str:
    return family.span.brief() if family.span else "a condition"


class _Trials:
    """Tests for impossibility until their time is spent; an untested set counts as possible."""

    def __init__(self, budget: Budget) -> None:
        self.memory = budget.memory
        self.seconds_left = _SEARCH_SECONDS

    def impossible(self, graph: FactorGraph, given: Columns, weights: tuple[Weight, ...]) -> bool:
        self.seconds_left -= _TRIAL_SECONDS + 1e-6 * graph.element_count
        if self.seconds_left <= 0:
            return False
        query = Query("evidence", "evidence()", evidence=Evidence(weights=weights))
        budget = Budget(self.memory, self.seconds_left)
        run = Run(budget, seed=0)  # an approximation goes on until a clock stops it
        try:
            step = plan(problem_of(graph, query, given), budget).step
            self.seconds_left -= 2 * step.estimate.seconds
            step.run(given.sample, run)
        except ImpossibleEvidence:
            return True
        except (NotApplicable, NotConverged, OutOfTime):
            self.seconds_left -= _SEARCH_SECONDS / 10
        finally:
            self.seconds_left = min(self.seconds_left, run.seconds_left())
        return False


def _least_conflict(items: Sequence[T], conflicts: Callable[[Sequence[T]], bool]) -> list[T]:
    """A subset that still conflicts and has no item to spare, by halving (QuickXplain)."""

    def search(kept: list[T], grew: bool, candidates: list[T]) -> list[T]:
        if grew and conflicts(kept):
            return []
        if len(candidates) <= 1:
            return candidates
        early, late = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
        late = search(kept + early, True, late)
        return search(kept + late, bool(late), early) + late

    return search([], False, list(items))
