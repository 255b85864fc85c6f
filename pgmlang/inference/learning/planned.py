"""The likelihood alone, by whatever exact plan fits the model once its params have values."""

import math
from dataclasses import replace

from pgmlang.base.errors import Error, NotApplicable
from pgmlang.inference.algorithm import Request
from pgmlang.inference.context import Context
from pgmlang.inference.learning.e_step import EStep, Expected, Likelihood, Values


class PlannedEStep(EStep):
    terms = None

    def __init__(self, likelihood: Likelihood, values: Values, request: Request) -> None:
        assert request.plan
        self._likelihood, problem = likelihood, likelihood.problem(values)
        self._step, self._given = request.plan(problem, request.budget), problem.given.elements
        if self._step.estimate.quality != "exact":
            raise NotApplicable("no exact algorithm sums out its hidden variables")
        self.hidden, self._budget = self._step.elements(), request.budget
        self.estimate = replace(self._step.estimate)

    def _log_likelihood(self, values: Values, context: Context) -> float:
        numbers = self._likelihood.with_values(values)[self._given]
        return float(self._step.run(numbers, context).log_evidence)

    def expect(
        self, values: Values, context: Context, previous: Expected | None, sharpness: float = 1.0
    ) -> Expected:
        try:
            found = self._log_likelihood(values, context)
        except Error:
            found = -math.inf
        return Expected(found if math.isfinite(found) else -math.inf)

    def raise_fault(self, values: Values) -> None:
        self._log_likelihood(values, Context(self._budget))
