"""E-steps that give the likelihood alone, so that the fit must climb by finite differences."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pgmlang.base.arrays import NO_INTS
from pgmlang.base.errors import Error
from pgmlang.inference.algorithm import Estimate
from pgmlang.inference.context import Budget, Context
from pgmlang.inference.learning.e_step import EStep, Expected, Likelihood, Values
from pgmlang.inference.problem import Problem, Step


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
    """Whatever `plan` gives the evidence of the model once its params have values."""

    terms = None

    def __init__(
        self,
        likelihood: Likelihood,
        values: Values,
        budget: Budget,
        plan: Callable[[Problem, Budget], Step],
    ) -> None:
        self._likelihood, problem = likelihood, likelihood.problem(values)
        self.step, self._given = plan(problem, budget), problem.given.elements
        self.hidden, self._budget = self.step.elements(), budget
        self.estimate = replace(self.step.estimate)

    def _log_likelihood(self, values: Values, context: Context) -> float:
        numbers = self._likelihood.with_values(values)[self._given]
        answer = self.step.run(numbers, context)
        is_known = answer.converged and answer.log_evidence is not None
        return float(answer.log_evidence) if is_known else -math.inf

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
