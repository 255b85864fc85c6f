"""Offers a method both to whole plates and to tables, and words what it finds."""

from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.errors import ImpossibleEvidence, NotApplicable, listing
from pgmlang.graph.answers import Answer, Quality
from pgmlang.inference.algorithm import Deferral, Estimate, Request
from pgmlang.inference.context import Context, OutOfTime
from pgmlang.inference.finite import FiniteProblem, FiniteResult, FiniteStep
from pgmlang.inference.optimisation.progress import Best, Job, Method
from pgmlang.inference.problem import Problem, Step
from pgmlang.views.pairwise.field import Field, FieldBuilder
from pgmlang.views.pairwise.view import PairwiseView, pairwise_view

_MARGINAL_MAP = "which makes this marginal MAP; only elimination and conditioning answer that"


def view_for(problem: Problem) -> PairwiseView | str:
    """The problem as a field, if all that it leaves open is to be maximised."""
    graph = problem.whole
    nodes = graph.elements_where(lambda v: v.role == "var" and v.domain.finite)
    if not nodes[problem.given.elements].all():
        return Deferral("its evidence is not all on finite variables")
    settled = np.zeros(graph.element_count, bool)
    settled[problem.targets.elements] = True
    settled &= nodes
    settled |= graph.elements_where(lambda v: v.role == "deterministic")
    if not (settled | problem.observed).all():
        graph, unknown = problem.core
        if (left := np.flatnonzero(unknown & ~settled)).size:
            variables = graph.variables_among(left)
            if unlisted := [v.name for v in variables if not v.domain.finite]:
                return f"{listing(unlisted)} must be finite or observed"
            return f"{listing([v.name for v in variables])} must be summed out, {_MARGINAL_MAP}"
    view = graph.derived(pairwise_view)
    return Deferral(view) if isinstance(view, str) else view


def on_plates(method: Method, problem: Problem, request: Request) -> Step | str:
    view = problem.derived(view_for)
    if isinstance(view, str):
        return view
    job = method(view.field, request)
    return job if isinstance(job, str) else _PlateStep(problem, view, job)


def _solve(job: Job, field: Field, nodes: Ints, evidence: Ints, context: Context) -> Best:
    field = field.clamped(nodes, evidence)
    best = Best(field, evidence)
    if field.constant == np.inf or field.unary.min(axis=0).max(initial=0) == np.inf:
        best.floor = np.inf
        return best
    try:
        job.run(best, context)
    except (OutOfTime, KeyboardInterrupt) as stop:
        if isinstance(stop, KeyboardInterrupt):
            best.converged, best.diagnostics["interrupted"] = False, True
        if best.states is None:
            best.offer(best.start())
    if best.proven:
        best.floor = best.energy
    elif best.floor > -np.inf and best.energy < np.inf:
        best.diagnostics["gap"] = best.energy - best.floor
    best.converged = best.proven or (best.converged and best.energy < np.inf)
    return best


def _quality(proven: bool) -> Quality:
    return "exact" if proven else "approximate"


@dataclass(eq=False)
class _PlateStep(Step):
    problem: Problem
    view: PairwiseView
    job: Job

    def __post_init__(self) -> None:
        self.estimate = self.job.estimate

    def elements(self) -> Ints:
        return np.flatnonzero(self.view.nodes.mask & ~self.problem.observed)

    def notes(self) -> list[str]:
        field = self.view.field
        return [f"it is an energy on {field.count:,} nodes and {field.couplings.count:,} edges"]

    def run(self, numbers: Floats, context: Context) -> Answer:
        view, given = self.view, self.problem.given.elements
        nodes, states = (
            view.nodes.of(given) if len(given) else given,
            view.nodes.states(given, numbers),
        )
        best = _solve(self.job, view.field, nodes, states, context)
        if best.floor == np.inf:
            raise ImpossibleEvidence("the evidence is impossible")
        found = view.numbers(best.start())
        return Answer(
            _quality(best.proven),
            best.converged,
            assignment={
                name: _plain(target.variable.domain.values_of(found[target.elements[None]]))
                for name, target in self.problem.reported.items()
            },
            log_score=0.0 - best.energy,
            bounds=0.0 - np.array([best.energy, best.floor]),
            diagnostics=best.diagnostics,
            algorithms=best.algorithms,
        )


def _plain(values: np.ndarray) -> object:
    return values[0] if values.ndim > 1 else values.item()


def field_of(problem: FiniteProblem) -> tuple[Field, Ints] | str:
    """The problem as a field, and the element of each node."""
    if len(problem.maximised) < len(problem.free):
        return f"some variables must be summed out, {_MARGINAL_MAP}"
    return problem.derived(field_of, lambda: _field_of(problem))


def _field_of(problem: FiniteProblem) -> tuple[Field, Ints] | str:
    tables, elements = problem.tables, np.union1d(problem.free, problem.given)
    node_of = np.zeros(len(tables.sizes), np.int64)
    node_of[elements] = np.arange(len(elements))
    try:
        builder = FieldBuilder(tables.sizes[elements])
    except NotApplicable as refusal:
        return refusal.message
    builder.add_tables(tables, problem.factors, node_of)
    return builder.field(lambda _: "one of its tables"), elements


def on_tables(method: Method, problem: FiniteProblem, request: Request) -> FiniteStep | str:
    found = field_of(problem)
    if isinstance(found, str):
        return found
    job = method(found[0], request)
    if isinstance(job, str):
        return Deferral(job) if request.named else job  # reading plates names the statement
    return _TableStep(job.estimate, problem, *found, job)


@dataclass(frozen=True, eq=False)
class _TableStep:
    estimate: Estimate
    problem: FiniteProblem
    field: Field
    elements: Ints
    job: Job

    def run(self, evidence: Ints, context: Context) -> FiniteResult:
        given = self.elements.searchsorted(self.problem.given)
        maximised = self.elements.searchsorted(self.problem.maximised)
        states = np.zeros((len(evidence), len(maximised)), np.int64)
        bounds = np.empty((len(evidence), 2))
        result = FiniteResult(bounds[:, 0], states=states, bounds=bounds)
        for row, observed in enumerate(evidence):
            best = _solve(self.job, self.field, given, observed, context)
            states[row], bounds[row] = best.start()[maximised], (-best.energy, -best.floor)
            result.converged &= best.converged
            result.algorithms = list(dict.fromkeys(result.algorithms + best.algorithms))
            result.diagnostics |= best.diagnostics
        bounds += 0.0  # turns -0 into 0
        unproven = bounds[:, 0] < bounds[:, 1]
        result.quality = _quality(not unproven.any())
        result.unsolved = unproven & (bounds[:, 0] == -np.inf)
        return result
