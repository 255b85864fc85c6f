"""Plans a fit: sets the priors apart, finds an E-step, and words the result as an answer."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from pgmlang.base.arrays import NO_INTS, Floats, Ints, plain
from pgmlang.base.errors import Error, ModelError, NotApplicable, listing
from pgmlang.graph.answers import Answer
from pgmlang.graph.dependencies import body_of, variables_read
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Draw, Family, Weight, mapped
from pgmlang.graph.queries import Evidence, Query
from pgmlang.graph.variables import Variable
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.learning import OPTIONS
from pgmlang.inference.learning.cases import Cases
from pgmlang.inference.learning.climbing import Objective, Trail
from pgmlang.inference.learning.drag import shapes_of
from pgmlang.inference.learning.e_step import EStep, Likelihood, Values
from pgmlang.inference.learning.finite import FiniteEStep
from pgmlang.inference.learning.gaps import Gaps, thresholds_in
from pgmlang.inference.learning.m_step import MStep
from pgmlang.inference.learning.parameters import Parameters
from pgmlang.inference.learning.pieces import downstream, inliner_of, reads_any
from pgmlang.inference.learning.planned import DensityEStep, PlannedEStep
from pgmlang.inference.learning.search import RESTARTS, Search
from pgmlang.inference.learning.walls import Walls
from pgmlang.inference.problem import Problem, Step

MakeEStep: TypeAlias = Callable[[Likelihood, Values, Request], EStep]

_USUAL_ITERATIONS = 40
_SECONDS_PER_UPDATE = 4e-4


class FitStep(Step):
    """With a `latent` variable, which is mostly hidden, there may be many peaks.

    `precise` makes a slower objective, for when rounding may have caused a collapse.
    """

    def __init__(
        self,
        objective: Objective,
        request: Request,
        latent: bool,
        precise: Callable[[], Objective] | None = None,
    ) -> None:
        self._objective, self._precise = objective, precise
        self._options: Mapping[str, Any] = {o.name: o.default for o in OPTIONS} | {
            **request.options
        }
        self._e_step, self._m_step = objective.e_steps[0], objective.m_step
        self._refuse_idle_options()
        self._is_solved = not len(self._e_step.hidden) and not self._m_step.stepped
        has_one_peak = self._is_solved or self._e_step.has_one_mode
        self._restarts = 0 if has_one_peak else RESTARTS if latent else 2
        self.estimate = self._estimate()

    def _refuse_idle_options(self) -> None:
        options, simple = self._options, self._objective.has_m_step
        softened = options["annealing"] or options["assignments"] == "hard"
        if softened and not (simple and self._e_step.softens):
            raise NotApplicable("annealing and hard assignments need finite hidden variables")
        if options["resampling"] or options["updates"] != "batch":
            if not simple or options["assignments"] == "hard":
                raise NotApplicable("batches need soft assignments, and no normaliser")
            self._e_step.batches(1, np.random.default_rng(0))

    def _estimate(self) -> Estimate:
        objective, m_step, own = self._objective, self._m_step, self._e_step.estimate
        parameters = m_step.parameters
        notes = [f"E-step: {own.reason}"]
        if len(objective.e_steps) > 1:
            notes.append(f"normaliser: {objective.e_steps[1].estimate.reason}")
        if m_step.updates:
            notes.append(f"M-step in closed form: {listing([p.name for p in m_step.updates])}")
        if m_step.stepped:
            how = "gradient steps" if objective.has_gradient else "steps by finite differences"
            notes.append(f"{how}: {listing([param.name for param in m_step.stepped])}")
        restarts = self._options["restarts"]
        if restarts is None:
            restarts = self._restarts * (len(parameters.declared()) < len(parameters.params))
        each = sum(e_step.estimate.seconds for e_step in objective.e_steps)
        each *= 1 if objective.has_gradient else 1 + 2 * parameters.size
        each += _SECONDS_PER_UPDATE * len(parameters.params)
        iterations = min(self._options["iterations"], 3 if self._is_solved else _USUAL_ITERATIONS)
        starts = f"the best of {restarts + 1} starts" if restarts else "one start"
        return Estimate(
            f"it climbs to a peak of the likelihood of {parameters.size:,} numbers, from {starts}",
            each * iterations * (1 + restarts),
            sum(e_step.estimate.bytes for e_step in objective.e_steps),
            "exact" if self._is_solved else "approximate",
            own.width,
            own.log2_entries,
            notes=notes,
        )

    def elements(self) -> Ints:
        return self._e_step.hidden

    def run(self, numbers: Floats, context: Context) -> Answer:
        search = Search(self._objective, self._options, self._restarts, context)
        search.run()
        best, trails = search.best(), search.trails
        if self._precise and 2 * sum(trail.collapsed for trail in trails) > len(trails):
            again = Search(self._precise(), self._options, self._restarts, context)
            again.run()
            if (other := again.best()) and (not best or other.objective > best.objective + 1):
                search, best = again, other
        if best is None:
            raise self._unbounded(search.trails)
        diagnostics: dict[str, Any] = {
            "iterations": best.iterations,
            "starts": len(search.trails),
            "objective": best.history,
        }
        if collapsed := sum(trail.collapsed for trail in search.trails):
            diagnostics["collapsed_starts"] = collapsed
        if self._e_step.estimate.algorithm:
            diagnostics["e_step"] = self._e_step.estimate.algorithm
        if search.stopped:
            diagnostics[search.stopped] = True
        if search.runaways:
            names = listing([param.name for param in search.runaways])
            diagnostics["advice"] = (
                "the likelihood has no peak, as when an outcome can be predicted perfectly: "
                f"nothing holds {names} back from infinity; add a prior, such as Normal(0, 5)"
            )
        values, log_likelihood = search.values_of(best), best.log_likelihood
        if self._options["assignments"] == "hard":
            log_likelihood = self._objective.at(values, Context(context.budget)).log_likelihood
        return Answer(
            self.estimate.quality,
            best.converged and search.stopped != "interrupted" and not search.runaways,
            parameters={p.name: plain(v) for p, v in values.items()},
            log_evidence=log_likelihood,
            diagnostics=diagnostics,
        )

    def _unbounded(self, trails: Sequence[Trail]) -> Error:
        params = self._m_step.parameters.params
        blamed = [p for p in params if any(trail.blamed == p.name for trail in trails)]
        blamed = blamed or [p for p in params if p.domain.kind in ("positive", "covariance")]
        names = listing([param.name for param in blamed or params])
        return ModelError(
            f"the likelihood has no peak: from every start it grows without bound in {names}",
            (blamed or params)[0].span,
            "give each spread a prior that keeps it from 0, or use fewer components or more data",
        )


class _NothingToFit(Step):
    """Every param was given. The likelihood is reported if it is exact and needs no normaliser."""

    def __init__(self, problem: Problem, request: Request) -> None:
        self.estimate, self._evidence = Estimate("there is no param without a value", 0, 0), None
        if isinstance(problem, Cases):
            raise NotApplicable(f"{problem.graph.name} has no params to learn from the rows")
        if request.plan and not any(isinstance(f, Weight) for f in problem.graph.families):
            with suppress(NotApplicable):
                asked = replace(problem, query=Query("evidence", "evidence()"))
                step = request.plan(asked, request.budget)
                self._evidence = step if step.estimate.quality == "exact" else None

    def elements(self) -> Ints:
        return NO_INTS

    def run(self, numbers: Floats, context: Context) -> Answer:
        found = self._evidence.run(numbers, context).log_evidence if self._evidence else None
        return Answer(parameters={}, log_evidence=found)


def exact_e_step(likelihood: Likelihood, values: Values, request: Request) -> EStep:
    graph, hidden = likelihood.core
    drawn = [v for v in graph.variables_among(np.flatnonzero(hidden)) if v.role != "deterministic"]
    try:
        if all(variable.domain.finite for variable in drawn):
            return FiniteEStep(likelihood, values, request)
        from pgmlang.inference.learning.gaussian import GaussianEStep

        return GaussianEStep(likelihood, values, request)
    except (NotApplicable, ModelError) as refusal:
        with suppress(NotApplicable):
            if not drawn:
                return DensityEStep(likelihood)
            assert request.plan
            planned = PlannedEStep(likelihood, values, request.budget, request.plan)
            if planned.estimate.quality == "exact":
                return planned
        raise NotApplicable(f"it has no exact E-step: {refusal.message}") from None


def propose(problem: Problem, request: Request) -> Step | str:
    if problem.graph.tables is not None:
        from pgmlang.inference.learning.network import propose_network

        return propose_network(problem, request)
    return propose_fit(problem, request, exact_e_step)


def propose_fit(problem: Problem, request: Request, make: MakeEStep) -> Step | str:
    """The fit of a problem's params, with the E-steps that `make` supplies."""
    if not _params_of(problem.graph):
        return _NothingToFit(problem, request)
    try:
        if isinstance(problem, Cases):
            return _fit_step(*problem.side_by_side(), request, make)
        return _fit_step(problem.graph, problem.numbers(problem.given.sample), request, make)
    except NotApplicable as refusal:
        return refusal.message


def _params_of(graph: FactorGraph) -> tuple[Variable, ...]:
    return tuple(variable for variable in graph.variables if variable.role == "param")


def _typical(parameters: Parameters) -> Values:
    return parameters.random(np.random.default_rng(0), wide=False) | parameters.declared()


def typical_values(graph: FactorGraph) -> Values:
    """The params' starts, or else values that their types and priors allow."""
    return _typical(Parameters(_params_of(graph), _priors_apart(graph, graph.data)[0], 1.0))


def _fit_step(graph: FactorGraph, numbers: Floats, request: Request, make: MakeEStep) -> Step:
    if request.options.get("pseudo_counts"):
        raise NotApplicable("pseudo_counts are for network files; give a param a prior instead")
    params = _params_of(graph)
    priors, rest = _priors_apart(graph, numbers)
    observed = replace(rest, families=rest.families + graph.evidence.weights)
    likelihoods = [Likelihood(observed, numbers, params)]
    moving = downstream(graph.families, {param.node for param in params})
    weights = (f for f in graph.families if isinstance(f, Weight) and f.statement != "require")
    if any(reads_any(weight, moving) for weight in weights):
        likelihoods.append(Likelihood(rest, numbers, params).without_observations())

    def objective(make: MakeEStep) -> Objective:
        e_steps = [make(likelihood, _typical(parameters), request) for likelihood in likelihoods]
        m_step = MStep(parameters, priors, e_steps, shapes_of(likelihoods[0]))
        return Objective(e_steps, m_step, walls, thresholds)

    def precise(likelihood: Likelihood, values: Values, request: Request) -> EStep:
        return FiniteEStep(likelihood, values, request, merging=False)

    parameters = Parameters(params, priors, _spread(graph, numbers))
    walls = Walls(likelihoods[0], priors, parameters)
    thresholds = Gaps(likelihoods[0], priors, thresholds_in)
    _refuse_unlearnable(params, [*priors, *likelihoods[0].core[0].families])
    found = objective(make)
    may_round = make is exact_e_step and all(isinstance(e, FiniteEStep) for e in found.e_steps)
    hidden = likelihoods[0].core[1]
    latent = any(
        2 * hidden[v.first : v.first + v.size].sum() > v.size
        for v in graph.variables
        if v.role != "deterministic"
    )
    return FitStep(found, request, latent, (lambda: objective(precise)) if may_round else None)


def _refuse_unlearnable(params: Sequence[Variable], families: Sequence[Family]) -> None:
    """A param that the objective does not read keeps its start, but a random one is no answer."""
    for param in params:
        if param.values is None and not any(reads_any(f, {param.node}) for f in families):
            message = f"nothing that is observed depends on {param.name}, so it cannot be fitted"
            hint = "give data, --rows or `observe` to learn from; or give it a value or a start"
            raise ModelError(message, param.span, hint)


def _priors_apart(graph: FactorGraph, numbers: Floats) -> tuple[list[Draw], FactorGraph]:
    """The draws of params that read only params and data, and the graph without those."""
    draws = [f for f in graph.families if isinstance(f, Draw) and f.variable.role == "param"]
    priors: dict[Draw, Draw] = {}
    if draws:
        params = {variable.node for variable in graph.variables if variable.role == "param"}
        inliner = inliner_of(graph.families, ())
        with_data = Likelihood(graph, numbers, ()).data_in_place(np.isnan(numbers))
        plain = {draw: mapped(draw, lambda node: with_data(inliner(node))) for draw in draws}
        priors = {d: p for d, p in plain.items() if params.issuperset(variables_read(body_of(p)))}
    rest = tuple(family for family in graph.families if family not in priors)
    return list(priors.values()), replace(graph, families=rest, evidence=Evidence())


def _spread(graph: FactorGraph, numbers: Floats) -> float:
    """Of the observed values that are not finite, or 1."""
    values = numbers[graph.elements_where(lambda variable: not variable.domain.finite)]
    values = values[~np.isnan(values)]
    spread = float(values.std()) if len(values) else 1.0
    return spread if 0 < spread < math.inf else 1.0
