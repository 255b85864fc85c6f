"""Gets a problem's table view, and settles whether the model can reach the faults in it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pgmlang.base.arrays import NO_INTS, Bools, Floats
from pgmlang.base.errors import Error, NotApplicable, raise_all
from pgmlang.base.source import Span
from pgmlang.graph.domain import Domain
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Weight
from pgmlang.graph.queries import Target
from pgmlang.graph.surgery import pruned
from pgmlang.graph.tables import Scopes, Tables
from pgmlang.graph.validate import faults_of
from pgmlang.inference.algorithm import Request
from pgmlang.inference.context import Budget, Context
from pgmlang.inference.exact import ALGORITHMS
from pgmlang.inference.finite import FiniteProblem
from pgmlang.inference.problem import Problem
from pgmlang.planner.tables.pruning import needed
from pgmlang.views.tables.readouts import Readout
from pgmlang.views.tables.view import table_view
from pgmlang.views.tables.workspace import Suspect, Workspace

_CHECKING = Budget(memory=1 << 30, seconds=10.0)


def continuous(graph: FactorGraph) -> Bools:
    """The elements that have no finite type, and no value or definition to stand for one."""
    drawn = graph.elements_where(lambda v: not v.domain.finite and v.role != "deterministic")
    return drawn & np.isnan(graph.data)


def whole_view(graph: FactorGraph) -> Workspace | None:
    """The view that every query of a finite graph shares."""
    if graph.derived(continuous).any():
        return None
    try:
        return _checked_view(
            replace(graph, families=graph.families + graph.evidence.weights), graph.data
        )
    except NotApplicable:
        return None


def states_of(graph: FactorGraph, target: Target) -> Domain:
    """The values that a computed target can take, as its marginal lists them, if finite."""
    definitions = tuple(family for family in graph.families if not isinstance(family, Weight))
    graph = replace(graph, families=definitions)
    raise_all(fault.error for fault in faults_of(graph))
    wanted = np.zeros(graph.element_count, bool)
    wanted[target.elements] = True
    try:
        view = table_view(pruned(graph, wanted, None)[0], graph.data)
        values = Readout.of_target(view, target).values()
    except NotApplicable:
        return target.variable.domain
    return Domain("integers", tuple(target.variable.domain.values_of(values).tolist()))


def view_of(problem: Problem) -> tuple[Workspace, Sequence[Weight]]:
    """A view that holds all that the problem needs, but for the weights that come with it."""
    graph, given, weights = problem.graph, problem.given, problem.query.evidence.weights
    if view := graph.derived(whole_view):
        return view, weights
    # What has no table may still be irrelevant, or observed.
    known = graph.data.copy()
    valued = graph.derived(continuous)[given.elements]
    known[given.elements[valued]] = given.sample[valued]
    return _checked_view(problem.core[0], known), ()


def _checked_view(graph: FactorGraph, known: Floats) -> Workspace:
    view = table_view(graph, known)
    refuse_reachable_faults(view)
    return view


def refuse_reachable_faults(view: Workspace) -> None:
    """`Binomial(n - k, p)` is no fault if `k > n` has no weight; only inference can tell."""
    tables, suspects = view.tables(), view.suspects
    if suspects:
        # The definitions alone are cheaper, and mostly enough.
        conditionals = tables.take(np.flatnonzero(tables.child >= 0))
        suspects = _narrowed(_narrowed(suspects, conditionals), tables)
    first: dict[Span | None, Error] = {}
    for suspect in suspects:
        error = suspect.error(*np.argwhere(suspect.faulty)[0])
        first.setdefault(error.span, error)
    raise_all(first.values())


def _narrowed(suspects: list[Suspect], tables: Tables) -> list[Suspect]:
    """The suspects with only the entries that have weight, or unchanged if that is too hard."""
    if not suspects:
        return suspects
    scopes = [suspect.grid.scope for suspect in suspects]
    targets = Scopes.joined([Scopes.of_rows(scope) for scope in scopes])
    wanted = np.bincount(targets.elements, minlength=len(tables.sizes)) > 0
    kept, factors = needed(tables, wanted)
    problem = FiniteProblem(tables, factors, np.flatnonzero(kept), NO_INTS, "sum", targets, NO_INTS)
    for algorithm in ALGORITHMS:
        options = {option.name: option.default for option in algorithm.options}
        step = algorithm.propose(problem, Request(_CHECKING, options, seconds_to_beat=10.0))
        if not isinstance(step, str) and step.estimate.seconds < 10:
            break
    else:
        return suspects
    result = step.run(np.zeros((1, 0), np.int64), Context(_CHECKING))
    assert result.beliefs is not None
    possible = (result.beliefs[0] > 0) & np.isfinite(result.log_weight[0])
    ends = np.cumsum([len(s.grid.rows) * s.faulty.shape[1] for s in suspects])
    narrowed = (
        replace(suspect, faulty=suspect.faulty & part.reshape(len(suspect.grid.rows), -1))
        for suspect, part in zip(suspects, np.split(possible, ends[:-1]), strict=True)
    )
    return [suspect for suspect in narrowed if suspect.faulty.any()]
