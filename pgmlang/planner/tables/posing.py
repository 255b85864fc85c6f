"""Turns a problem about a graph into a `FiniteProblem`: views it, absorbs evidence and prunes."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from pgmlang.base.arrays import NO_INTS, Bools, Ints, join
from pgmlang.base.errors import NotApplicable, blaming
from pgmlang.graph.tables import Scopes, Tables
from pgmlang.inference.finite import FiniteProblem, Task
from pgmlang.inference.means import Means
from pgmlang.inference.problem import Problem
from pgmlang.planner.tables.pruning import determined, needed
from pgmlang.planner.tables.viewing import refuse_reachable_faults, view_of
from pgmlang.views.tables.readouts import Readout
from pgmlang.views.tables.view import add_family, pin
from pgmlang.views.tables.workspace import Workspace

_NO_SCOPES = Scopes.singletons(NO_INTS)
_TASKS: dict[str, Task] = {"map": "max", "sample": "sample"}


@dataclass
class Posed:
    """A problem over tables, with what it takes to read its result.

    For "sum", the beliefs of the `singles` come first, and then those of each of `readouts`.
    """

    problem: Problem
    view: Workspace
    finite: FiniteProblem
    singles: Ints
    readouts: dict[str, Readout]  # of targets with no finite type, and under "" of `expect`


def pose(problem: Problem) -> Posed:
    view, weights = view_of(problem)
    query, given = problem.query, problem.given.elements
    readouts: dict[str, Readout] = {}
    if weights or query.expression or problem.targets.untyped or not view.space.sizes[given].all():
        view = view.copy()
        for weight in weights:
            add_family(view, weight)
        _pin(view, given)
        with blaming(query.span):
            readouts = _readouts(problem, view)
        refuse_reachable_faults(view)
    tables = view.tables()
    finite, singles = _finite_problem(problem, view, tables, readouts)
    return Posed(problem, view, finite, singles, readouts)


def _pin(view: Workspace, elements: Ints) -> None:
    """Give states to those of the elements that have none because they are inlined."""
    stateless = np.unique(elements[view.space.sizes[elements] == 0])
    for variable in view.graph.variables_among(stateless):
        pin(view, variable, np.intersect1d(stateless, variable.ids))


def _readouts(problem: Problem, view: Workspace) -> dict[str, Readout]:
    query = problem.query
    if query.expression:
        return {"": Readout.of_sum(view, query.expression)}
    if query.question == "joint":
        _pin(view, problem.targets.elements)
        return {}
    untyped = [target for target in problem.targets.untyped if target.name in problem.reported]
    readouts = {target.name: Readout.of_target(view, target) for target in untyped}
    if query.question == "map":
        # A value that the maximised elements do not settle has to be maximised itself.
        settled = _settled(problem, view, view.tables())
        for target in untyped:
            if not settled[readouts[target.name].scopes().elements].all():
                _pin(view, target.elements.ravel())
                del readouts[target.name]
    return readouts


def _settled(problem: Problem, view: Workspace, tables: Tables) -> Bools:
    """What `map` does not sum out."""
    settled = tables.sizes == 1
    settled[problem.given.elements] = True
    settled[problem.given.sometimes] = False
    settled[problem.targets.elements] = True
    return determined(tables, settled)


def _finite_problem(
    problem: Problem, view: Workspace, tables: Tables, readouts: dict[str, Readout]
) -> tuple[FiniteProblem, Ints]:
    query, given = problem.query, problem.given
    task = _TASKS.get(query.question, "sum")
    extra = [readout.scopes() for readout in readouts.values()]
    if query.question == "joint":
        extra = [Scopes.of([list(dict.fromkeys(problem.targets.elements.tolist()))])]
        _refuse_large_joint(extra[0], tables)
    asked = np.zeros(len(tables.sizes), bool)
    asked[problem.targets.elements] = True
    read = join([scopes.elements for scopes in extra]) if extra else NO_INTS
    wanted = asked.copy()
    wanted[given.elements] = wanted[read] = wanted[problem.graph.weightless] = True
    kept, factors = needed(tables, wanted)

    free = kept & (view.space.sizes[: len(kept)] > 0)
    free[: len(problem.graph.data)] &= np.isnan(problem.graph.data)
    free[given.elements] = False
    free[given.sometimes] = True
    maximised, singles, targets = NO_INTS, NO_INTS, _NO_SCOPES
    if task == "max":
        maximised = (free & _settled(problem, view, tables)).nonzero()[0]
    elif task == "sample":
        asked[read] = True
        singles = (asked & free).nonzero()[0]
        targets = Scopes.singletons(singles)
    else:
        if query.question == "marginal":
            for target in problem.targets.untyped:
                asked[target.elements] = False
            singles = (asked & free).nonzero()[0]
            targets = Scopes.singletons(singles)
        if extra:
            free[read] = True  # an observed one keeps its axis, and its evidence selects
            targets = Scopes.joined([targets, *extra])
    draws = query.draws if task == "sample" else 0
    finite = FiniteProblem(
        tables,
        factors,
        free.nonzero()[0],
        given.elements,
        task,
        targets,
        maximised,
        draws,
        problem.runs,
        partial(_element_name, problem),
        _means(readouts[""]) if query.expression and len(targets) else None,
    )
    return finite, singles


def _means(readout: Readout) -> Means:
    terms = [(positions, grid) for positions, grid in readout.terms if grid.shape]
    tables = [np.broadcast_to(g.values, (len(at), g.values.shape[1])).ravel() for at, g in terms]
    values = np.nan_to_num(np.concatenate(tables), posinf=0, neginf=0)
    return Means(join([positions for positions, _ in terms]), values)


def _element_name(problem: Problem, element: int) -> str:
    graph = problem.graph
    return graph.element_name(element) if element < graph.element_count else "a partial result"


def _refuse_large_joint(scopes: Scopes, tables: Tables) -> None:
    entries = scopes.entries(tables.sizes)[0]
    if entries > 1 << 27 or len(scopes.elements) > 32:
        raise NotApplicable(
            f"the joint table of {len(scopes.elements):,} elements has {entries:.3g} entries",
            hint="ask for fewer variables, or for `sample`",
        )
