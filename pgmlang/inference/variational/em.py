"""`variational_em`: the loop of `em`, with an E-step by vmp, ep, mean field or bp."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.errors import Error, ModelError, NotApplicable
from pgmlang.expr.build import apply, gather
from pgmlang.inference import expectation, messages
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.finite import FiniteProblem, FiniteResult
from pgmlang.inference.learning.e_step import EStep, Expected, Likelihood, Sums, Values
from pgmlang.inference.learning.finite import FiniteEStep
from pgmlang.inference.learning.network import propose_network
from pgmlang.inference.learning.planned import PlannedEStep
from pgmlang.inference.learning.solvers import RunTables
from pgmlang.inference.learning.step import propose_fit
from pgmlang.inference.problem import Problem, Step
from pgmlang.inference.sampling.posterior import unknowns
from pgmlang.inference.variational.approximation import Approximation
from pgmlang.inference.variational.ascent import PRECISE, USABLE, Climb, centred
from pgmlang.inference.variational.checks import check_arguments
from pgmlang.inference.variational.factors import Improper
from pgmlang.inference.variational.form import Form
from pgmlang.inference.variational.starts import start
from pgmlang.views.conjugate.polynomials import NotConjugate

_SWEEPS = 20  # in one E-step; the next goes on from there
_TOLERANCE = 1e-12
_USUAL_GRADIENTS = 30  # in a fit by finite differences
_PATIENCE = 60.0  # seconds


def propose(problem: Problem, request: Request) -> Step | str:
    if problem.graph.tables is None:
        return propose_fit(problem, request, _e_step)
    if request.options["e_step"] in ("vmp", "ep"):
        return "a network file's E-step is by bp or mean_field"
    return propose_network(problem, request, _messages)


def _e_step(likelihood: Likelihood, values: Values, request: Request) -> EStep:
    graph, hidden = likelihood.core
    name = request.options["e_step"]
    drawn = (v for v in graph.variables_among(np.flatnonzero(hidden)) if v.role != "deterministic")
    all_finite = all(variable.domain.finite for variable in drawn)
    if name == "ep":
        return _by_ep(likelihood, values, request)
    if name == "vmp":
        return _by_vmp(likelihood, values, request)
    if all_finite:
        return FiniteEStep(likelihood, values, request, _messages)
    if name != "auto":
        raise NotApplicable(f"an E-step by {name} needs all that is hidden to be finite")
    by_ep = cache(partial(_by_ep, likelihood, values, request))
    with suppress(NotApplicable):
        # A bound shrinks the spreads that it learns, so it is second choice unless asked for.
        if not request.named and _suits_differences(by_ep(), likelihood, request):
            return by_ep()
    try:
        return _by_vmp(likelihood, values, request)
    except NotApplicable:
        with suppress(NotApplicable):
            return by_ep()
        raise


def _suits_differences(e_step: EStep, likelihood: Likelihood, request: Request) -> bool:
    calls = _USUAL_GRADIENTS * 2 * sum(param.size for param in likelihood.params)
    is_quick = calls * e_step.estimate.seconds < min(request.seconds_to_beat, _PATIENCE)
    return is_quick and e_step.has_one_mode


def _by_vmp(likelihood: Likelihood, values: Values, request: Request) -> EStep:
    try:
        return VariationalEStep(likelihood, values, request)
    except NotConjugate as reason:
        raise NotApplicable(str(reason)) from None


def _by_ep(likelihood: Likelihood, values: Values, request: Request) -> EStep:
    from pgmlang.inference.expectation.step import ExpectationStep

    options = {option.name: option.default for option in expectation.DEFAULTS[0].options}
    e_step = PlannedEStep(
        likelihood, values, request.budget, lambda asked, _: ExpectationStep(asked, options, False)
    )
    assert isinstance(e_step.step, ExpectationStep)
    e_step.estimate.algorithm, e_step.has_one_mode = "ep", e_step.step.has_one_mode
    return e_step


def _messages(problem: FiniteProblem, request: Request) -> tuple[Estimate, RunTables]:
    name = "mean_field" if request.options["e_step"] == "mean_field" else "bp"
    record = next(record for record in messages.APPROXIMATE if record.name == name)
    if problem.task == "max" and "map" not in record.questions:
        raise NotApplicable(f"{name} makes no hard assignments")
    request = replace(request, options={option.name: option.default for option in record.options})
    planned = record.propose(problem, request)
    if isinstance(planned, str):
        raise NotApplicable(planned)

    def run(logs: Floats, evidence: Ints, context: Context) -> FiniteResult:
        step = record.propose(replace(problem, tables=replace(problem.tables, logs=logs)), request)
        if isinstance(step, str):
            raise NotApplicable(step)
        result: FiniteResult = step.run(evidence, context)
        return result

    return replace(planned.estimate, algorithm=name), run


class VariationalEStep(EStep):
    """The statistics are the weights of the functions of params in the bound."""

    def __init__(self, likelihood: Likelihood, values: Values, request: Request) -> None:
        graph, hidden = likelihood.core
        free = unknowns(graph, ~hidden)
        self._likelihood, self._lock = likelihood, threading.Lock()
        self._form = form = Form(graph, free, ~np.isnan(likelihood.numbers))
        numbers = likelihood.with_values(values)
        self._fit = Approximation(form, numbers, Context(request.budget), likelihood.params)
        self._has_means = any(unknown.is_gaussian for unknown in form.unknowns)
        if self._has_means and not self._keeps_digits(values):
            self._fit = Approximation(
                centred(self._fit), numbers, self._fit.context, likelihood.params
            )
        dials = self._fit.dials
        self.leaves = [dial.leaf for dial in dials]
        self.terms = [(d.plate, apply("times", gather(d.leaf, d.indices), d.value)) for d in dials]
        self.hidden = np.flatnonzero(free)
        seconds, memory = form.cost()
        self.estimate = Estimate(form.summary, _SWEEPS * seconds, memory, "approximate")
        self.estimate.algorithm = "vmp"

    def _keeps_digits(self, values: Values) -> bool:
        """By a short trial, which leaves the means roughly where they belong."""
        fit = self._fit
        fit.set_params(values)
        try:
            with np.errstate(all="ignore"):
                start(fit, np.random.default_rng(0), clustered=True)
                return Climb().run(fit, 2, 0.0).keeps_digits(fit, PRECISE)
        except Improper:
            return not all(factor.natural for factor in fit.factors)

    def expect(
        self, values: Values, context: Context, previous: Expected | None, sharpness: float = 1.0
    ) -> Expected:
        try:
            self.raise_fault(values)
        except Error:
            return Expected(-math.inf)
        with self._lock, np.errstate(all="ignore"):
            fit = self._fit
            fit.set_params(values)
            try:
                if previous and previous.memory:
                    fit.restore(previous.memory)
                else:
                    start(fit, context.generator(), clustered=False)
                climb = Climb().run(fit, _SWEEPS, _TOLERANCE)
            except Improper:
                return Expected(-math.inf)
            if self._has_means and not climb.keeps_digits(fit, USABLE):
                hint = "subtract a typical value from the data, or start the params near them"
                raise ModelError("rounding swamps the variational bound", hint=hint)
            return Expected(climb.bound, fit.slopes(self.leaves), climb.state)

    def seeded(
        self, values: Values, maximise: Callable[[Sums], Values], generator: np.random.Generator
    ) -> Values:
        if not any(unknown.variable.domain.finite for unknown in self._form.unknowns):
            return values
        with self._lock, np.errstate(all="ignore"):
            self._fit.set_params(values)
            start(self._fit, generator, clustered=True)
            return maximise(self._fit.slopes(self.leaves))

    def raise_fault(self, values: Values) -> None:
        check_arguments(self._form, np.nan_to_num(self._likelihood.with_values(values)))
