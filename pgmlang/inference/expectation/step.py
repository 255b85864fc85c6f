"""Fits the Gaussian, and reads the answer from it."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.errors import ModelError, NotApplicable
from pgmlang.codegen.function import Function
from pgmlang.codegen.variates import streams
from pgmlang.graph.answers import Answer, Joint, Marginal, Marginals
from pgmlang.graph.families import Draw
from pgmlang.graph.queries import Target
from pgmlang.inference.algorithm import Estimate
from pgmlang.inference.context import Context
from pgmlang.inference.expectation.engine import Engine, Fit
from pgmlang.inference.expectation.layout import Layout
from pgmlang.inference.expectation.sites import Model, Sites
from pgmlang.inference.gaussian.summaries import normal_marginal
from pgmlang.inference.problem import Problem, Step
from pgmlang.inference.sampling.posterior import elements_defined, only
from pgmlang.inference.sampling.prediction import raise_fault
from pgmlang.inference.sampling.readout import Readout, refusal
from pgmlang.inference.sampling.tally import Summary, Tally
from pgmlang.views.density.view import DensityView

_DRAWS = 1000, 40_000
_ENTRIES_DRAWN = 10**8
_ENTRIES_AT_ONCE = 1 << 21
_USUAL_SWEEPS = 15


class ExpectationStep(Step):
    """`fit` gives the Gaussian itself, for an algorithm that wants it as a proposal."""

    def __init__(self, problem: Problem, options: Mapping[str, Any], once: bool = False) -> None:
        if reason := refusal(problem):
            raise NotApplicable(reason)
        self.problem, self.options, self.once = problem, options, once
        self.model = Model(problem)
        self._sites = sites = self.model.bind(problem.numbers(problem.given.sample))
        self.layout = layout = Layout.chosen(sites, options["covariance"], once)
        self.full = layout.full
        self.shape = count, size = sites.matrix.shape
        entries = sites.matrix.nnz + sites.gaussian.nnz
        points = sum(tilt.rows.count for tilt in sites.tilts if not tilt.term.is_step)
        sweep = 1e-3 + 5e-8 * entries + 5e-7 * points + layout.seconds
        shape = "with full covariance" if self.full else "taken as independent"
        self.estimate = Estimate(
            f"a Gaussian over {size:,} unknowns, {shape}, fitted to {count:,} other terms",
            sweep + self.full * 3e-4 * count if once else _USUAL_SWEEPS * sweep,
            200 * entries + layout.bytes,
            "approximate",
            integrated=self.model.summed or None,
        )
        if not self.full:
            self.estimate.notes.append("with no correlations kept, spreads may be too narrow")
        self._predict = _forward(self.model) if self.needs_draws else None

    @property
    def misjudges_a_hub(self) -> bool:
        """With no correlations, an unknown that many terms share comes out far too certain."""
        matrix = self._sites.matrix
        return (
            not self.full and np.bincount(matrix.indices, minlength=1).max() > matrix.shape[0] / 5
        )

    @property
    def has_one_mode(self) -> bool:
        """A product of log-concave terms has. Of several modes, `ep` could settle on one."""
        with np.errstate(all="ignore"):
            return all(tilt.seems_log_concave() for tilt in self._sites.tilts)

    def elements(self) -> Ints:
        return np.flatnonzero(self.problem.core[1])

    def bound(self, numbers: Floats) -> Sites:
        same = np.array_equal(numbers, self.problem.given.sample)
        return self._sites if same else self.model.bind(self.problem.numbers(numbers))

    def fit(self, sites: Sites, context: Context) -> Fit:
        options = self.options
        for element in sites.elements[sites.unread()][:1].tolist():
            graph = self.problem.graph
            message = f"the model is improper: nothing pins down {graph.element_name(element)}"
            raise ModelError(message, graph.variable_of(element).span, "give it a prior")
        with np.errstate(all="ignore"):
            engine = Engine(sites, self.layout.belief(sites, context), context)
            if self.once:
                return engine.one_pass()
            return engine.iterate(options["iterations"], options["tolerance"], options["damping"])

    def run(self, numbers: Floats, context: Context) -> Answer:
        fit, known = self.fit(self.bound(numbers), context), self.problem.numbers(numbers)
        answer = self._drawn(fit, known, context) if self.needs_draws else self._read(fit, known)
        answer.quality, answer.log_evidence = "approximate", fit.log_evidence
        answer.converged &= fit.converged
        answer.diagnostics |= fit.diagnostics
        answer.diagnostics["covariance"] = "full" if self.full else "factorised"
        return answer

    @cached_property
    def needs_draws(self) -> bool:
        """Whether the question is about more than the Gaussian's own coordinates."""
        problem, posterior = self.problem, self.model.posterior
        if problem.query.question in ("evidence", "expect", "sample"):
            return problem.query.question != "evidence"
        asked = problem.targets if problem.query.question == "joint" else problem.reported.values()
        held = posterior.free | posterior.observed
        return any(t.variable.domain.finite or not held[t.elements].all() for t in asked)

    def _read(self, fit: Fit, numbers: Floats) -> Answer:
        problem, means, sds = self.problem, numbers.copy(), np.zeros(len(numbers))
        means[fit.elements], sds[fit.elements] = fit.belief.mean, np.sqrt(fit.belief.variances)

        def marginal(target: Target) -> Marginal:
            return normal_marginal(target.axes, means[target.elements], sds[target.elements])

        if problem.query.question == "marginal":
            return Answer(marginals=Marginals(lambda: problem.reported, marginal))
        if problem.query.question == "evidence":
            return Answer()
        elements = np.array(list(dict.fromkeys(problem.targets.elements.tolist())), np.int64)
        held, covariance = np.flatnonzero(sds[elements]), np.zeros((len(elements),) * 2)
        columns = fit.elements.searchsorted(elements[held])
        covariance[held[:, None], held] = fit.belief.covariance(columns)
        names = [problem.graph.element_name(element) for element in elements.tolist()]
        return Answer(joint=Joint(names, mean=means[elements], covariance=covariance))

    def _drawn(self, fit: Fit, numbers: Floats, context: Context) -> Answer:
        query, generator, readout = self.problem.query, context.generator(), Readout(self.problem)
        count = int(np.clip(_ENTRIES_DRAWN // len(numbers), *_DRAWS))
        count = query.draws if query.question == "sample" else count
        tally, stream = Tally(readout.watch, context.budget.memory), streams(generator, 1)[0]
        at_once = 1 + _ENTRIES_AT_ONCE // len(numbers)
        for start in range(0, count, at_once):
            states = np.tile(np.nan_to_num(numbers), (min(at_once, count - start), 1))
            states[:, fit.elements] = fit.belief.draws(len(states), generator)
            if predict := self._predict:
                for state in states:
                    if predict(state, stream=stream) == -np.inf:
                        raise_fault(only(self.problem.graph, self.model.later), state)
                        raise ModelError("a target is undefined for some values of the Gaussian")
            tally.add(states[:, readout.watch.elements], None)
        answer = readout.answer(Summary([tally]), generator)
        answer.diagnostics["draws"] = count
        return answer


def _forward(model: Model) -> Function | None:
    """Draws and defines the rest, given the Gaussian's coordinates."""
    if not model.later:
        return None
    graph = only(model.posterior.graph, model.later)
    drawn = elements_defined(graph, (family for family in model.later if isinstance(family, Draw)))
    return DensityView(graph, model.posterior.observed).forward(drawn)
