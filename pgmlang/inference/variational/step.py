"""`vmp` as a step of a plan, by name or because the data are too many to sample."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pgmlang.base.arrays import NO_INTS, Floats, Ints
from pgmlang.base.errors import ImpossibleEvidence, NotApplicable
from pgmlang.base.units import show_seconds
from pgmlang.graph.answers import Answer
from pgmlang.inference.algorithm import Deferral, Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.problem import Columns, Problem, Step
from pgmlang.inference.sampling.designs import propose_default as propose_sampler
from pgmlang.inference.sampling.posterior import Posterior
from pgmlang.inference.sampling.readout import refusal
from pgmlang.inference.variational.ascent import USABLE, Outcome, ascend
from pgmlang.inference.variational.form import Form
from pgmlang.inference.variational.reading import Reading
from pgmlang.views.conjugate.polynomials import NotConjugate

ACCURACY = "its factors are independent, so it understates variances; means suffer less"

_USUAL_SWEEPS = 100
_SECONDS_FOR_RESTARTS = 10.0
_MOST_RESTARTS = 7
_SAME_PEAK = 1e-4  # as a share of the bound


def propose(problem: Problem, request: Request) -> Step | str:
    if problem.graph.tables is not None:
        return "it does not read a network file's tables; mean_field does"
    if problem.online is not None:
        return "it cannot run on a stream"
    try:
        return refusal(problem) or VariationalStep(problem, request.options)
    except NotConjugate as reason:
        return str(reason)


def propose_default(problem: Problem, request: Request) -> Step | str:
    sampler = propose_sampler(problem, replace(request, options={}))
    if isinstance(sampler, str) or sampler.estimate.seconds < request.seconds_to_beat:
        return Deferral("sampling fits the budget, and is right in the limit")
    step = propose(problem, request)
    if isinstance(step, VariationalStep):
        step.at_least(restarts=1)
        slow = f"sampling would take about {show_seconds(sampler.estimate.seconds)}"
        step.estimate.reason = f"{slow}; {step.estimate.reason}"
    return step


def form_of(problem: Problem) -> Form:
    posterior = problem.derived(Posterior.of)
    return Form(posterior.graph, posterior.free, posterior.observed)


class VariationalStep(Step):
    """`fit` gives the approximation itself, for algorithms that build on it."""

    def __init__(self, problem: Problem, options: Mapping[str, Any]) -> None:
        self.problem, self.form = problem, problem.derived(form_of)
        self._sweep_seconds, memory = self.form.cost()
        self.options = dict(options)
        self.estimate = Estimate(
            self.form.summary, 0, memory, "approximate", notes=[ACCURACY], algorithm="vmp"
        )
        if options["restarts"] is None:
            affordable = int(_SECONDS_FOR_RESTARTS / (_USUAL_SWEEPS * self._sweep_seconds))
            self.options["restarts"] = min(affordable, _MOST_RESTARTS) * self.form.may_have_peaks
        self.at_least(restarts=0)

    def at_least(self, restarts: int) -> None:
        self.options["restarts"] = restarts = max(self.options["restarts"], restarts)
        sweeps = min(_USUAL_SWEEPS, self.options["iterations"]) * (restarts + 1)
        self.estimate.seconds = sweeps * self._sweep_seconds

    def elements(self) -> Ints:
        return np.flatnonzero(self.problem.core[1] | self.form.free)

    def fit(self, numbers: Floats, context: Context) -> Outcome:
        """For a row of evidence with no gaps."""
        return ascend(self.form, self.problem.numbers(numbers), self.options, context)

    def run(self, numbers: Floats, context: Context) -> Answer:
        if len(self.problem.given.sometimes):  # the rows of a batch differ in what they observe
            seen = ~np.isnan(numbers)
            columns = Columns(self.problem.given.elements[seen], numbers[seen], 0, NO_INTS)
            narrowed = replace(self.problem, given=columns)
            narrowed.__dict__["reported"] = self.problem.reported
            try:
                return VariationalStep(narrowed, self.options).run(numbers[seen], context)
            except NotConjugate as reason:
                raise NotApplicable(f"vmp cannot answer for some rows: {reason}") from None
        outcome = self.fit(numbers, context)
        bound = outcome.best.bound
        if bound == -math.inf and not any(u.variable.domain.finite for u in self.form.unknowns):
            raise ImpossibleEvidence("the evidence has probability zero")
        posterior = self.problem.derived(Posterior.of)
        answer = Reading(self.problem, posterior, outcome.fit, context).answer()
        answer.quality, answer.algorithms = "approximate", ["vmp"]
        answer.log_evidence, answer.bounds = bound, [bound, math.inf]
        answer.diagnostics |= _diagnostics(outcome)
        answer.converged = "advice" not in answer.diagnostics
        return answer


def _diagnostics(outcome: Outcome) -> dict[str, Any]:
    best, ends = outcome.best, outcome.ends
    top = max(ends, default=best.bound)
    found: dict[str, Any] = {
        "iterations": len(best.bounds),
        "residual": abs(best.bounds[-1] - best.bounds[-2:][0]),
        "starts": len(ends),
        "starts_at_best": sum(end >= top - _SAME_PEAK * (1 + abs(top)) for end in ends),
        "accuracy": ACCURACY,
    }
    if best.bound == -math.inf:
        found["advice"] = "no start avoided every impossible state; a sampler may"
    elif not best.keeps_digits(outcome.fit, USABLE):
        found["advice"] = "rounding swamps the bound; rescale the data"
    elif not best.converged:
        found["advice"] = "the bound is still rising; raise " + (
            "--time" if best.out_of_time else "iterations or tolerance"
        )
    return found
