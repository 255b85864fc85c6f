"""Offers a problem to the algorithms that read tables."""

from dataclasses import replace

import numpy as np

from pgmlang.base.arrays import NO_INTS, Floats, Ints
from pgmlang.base.errors import NotApplicable
from pgmlang.graph.answers import Answer
from pgmlang.inference.algorithm import Request
from pgmlang.inference.context import Context
from pgmlang.inference.finite import FiniteAlgorithm
from pgmlang.inference.problem import Columns, Problem, Step
from pgmlang.inference.shrink import shrunk
from pgmlang.planner.tables.posing import pose
from pgmlang.planner.tables.reading import TableStep
from pgmlang.planner.tables.viewing import continuous


class Offer:
    """The problem over tables, posed once for all the algorithms that are asked."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.obstacle: str | None = None
        try:
            self.posed = pose(problem)
            self.finite, self.restore = shrunk(self.posed.finite)
        except NotApplicable as refusal:
            self.obstacle = refusal.located

    def proposal(self, algorithm: FiniteAlgorithm, request: Request) -> Step | str:
        proposed = self.obstacle or algorithm.propose(self.finite, request)
        if isinstance(proposed, str):
            return proposed
        step = TableStep(self.posed, self.restore(proposed))
        if self.problem.graph.derived(continuous)[self.problem.given.elements].any():
            return _Replanning(self.problem, request, step)
        return step


class _Replanning(Step):
    """Tables that hold continuous evidence are made again when its values change."""

    def __init__(self, problem: Problem, request: Request, first: Step) -> None:
        self.problem = problem
        self.request = request
        self.first = first
        self.estimate = first.estimate

    def elements(self) -> Ints:
        return self.first.elements()

    def notes(self) -> list[str]:
        return self.first.notes()

    def run(self, numbers: Floats, context: Context) -> Answer:
        given = self.problem.given
        if np.array_equal(numbers, given.sample) and not len(given.sometimes):
            return self.first.run(numbers, context)
        seen = ~np.isnan(numbers)
        given = Columns(given.elements[seen], numbers[seen], given.steady, NO_INTS)
        assert self.request.plan
        step = self.request.plan(replace(self.problem, given=given), self.request.budget)
        return step.run(given.sample, context)
