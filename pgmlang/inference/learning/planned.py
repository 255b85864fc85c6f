"""E-steps that give the likelihood alone, so that the fit must climb by finite differences."""

import math
from dataclasses import replace

import numpy as np

from pgmlang.base.arrays import NO_INTS
from pgmlang.base.errors import Error, NotApplicable
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.learning.e_step import EStep, Expected, Likelihood, Values


class DensityEStep(EStep):
    """With nothing hidden, the compiled density follows a param through any recurrence."""

    terms, hidden = None, NO_INTS

    def __init__(self, likelihood: Likelihood) -> None:
        from pgmlang.views.density import DensityView

        self._likelihood = likelihood
        self._view = DensityView(likelihood.core[0], ~np.isnan(likelihood.numbers))
        self.estimate = Estimate("nothing is hidden", 1e-4 + 2e-9 * self._view.log_density.steps, 0)

    def expect(
        self, values: Values, context: Context, previous: Expected | None, sharpness: float = 1.0
    ) -> Expected:
        state = self._view.state(self._likelihood.with_values(values))
        return Expected(self._view.log_density(state))


class PlannedEStep(EStep):
    """Whatever exact plan fits the model once its params have values."""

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
