"""Plans a model of many like statements as the plates that they amount to."""

from contextlib import suppress
from dataclasses import replace
from numbers import Number
from typing import TYPE_CHECKING

from pgmlang.base.arrays import Bools, Floats, Ints
from pgmlang.base.errors import DataError, Error, ModelError
from pgmlang.graph.answers import Answer
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.queries import Evidence, Targets
from pgmlang.inference.context import Budget, Context
from pgmlang.inference.problem import Problem, Step
from pgmlang.planner.choosing import plan
from pgmlang.planner.plan import Plan
from pgmlang.planner.tables.viewing import continuous

if TYPE_CHECKING:
    from pgmlang.views.rolled.view import Rolled

FEWEST_STATEMENTS = 32
LEAST_SAVING = 0.5  # the share of the statements that must go
_MOST_ELEMENTS_EACH = 100  # beyond that the model has long plates, and they take the time


def plan_rolled(problem: Problem, budget: Budget) -> Plan:
    """As `plan`. Any refusal is that of the model as written, so that it names the right line."""
    if _suits(problem) and (rolled := _rolled(problem)):
        with suppress(Error):
            chosen = plan(rolled, budget)
            step = _RolledStep(chosen.step, _statements(rolled.graph), problem, budget)
            return replace(chosen, step=step, unrolled=problem)
    return plan(problem, budget)


def _suits(problem: Problem) -> bool:
    graph, query = problem.graph, problem.query
    statements = _statements(graph)
    options = query.using.options.values() if query.using else ()
    return (
        statements >= FEWEST_STATEMENTS
        and graph.element_count <= _MOST_ELEMENTS_EACH * statements
        and graph.tables is None
        and query.question != "filter"
        and all(isinstance(option, Number) for option in options)  # others may name variables
    )


def _rolled(problem: Problem) -> Problem | None:
    graph, query, given = problem.graph, problem.query, problem.given
    is_finite = not graph.derived(continuous).any()
    rolled = graph.derived(_view) if is_finite else _view(graph, problem.observed)
    if _statements(rolled.graph) > (1 - LEAST_SAVING) * _statements(graph):
        return None
    query = replace(
        query,
        targets=tuple(map(rolled.target, query.targets)),
        expression=query.expression and rolled.expression(query.expression),
        evidence=Evidence((), rolled.weights(query.evidence.weights)),
    )
    targets = Targets(map(rolled.target, problem.targets))
    given = replace(
        given, elements=rolled.ids[given.elements], sometimes=rolled.ids[given.sometimes]
    )
    return Problem(rolled.graph, query, targets, given, problem.runs)


def _statements(graph: FactorGraph) -> int:
    return len(graph.families) + len(graph.evidence.weights)


def _view(graph: FactorGraph, observed: Bools | None = None) -> "Rolled":
    from pgmlang.views.rolled.view import Rolled

    return Rolled(graph, observed)


class _RolledStep(Step):
    """A fault that only running finds is found again in the model as written, for its line."""

    def __init__(self, step: Step, statements: int, written: Problem, budget: Budget) -> None:
        self.step, self.statements, self.written, self.budget = step, statements, written, budget
        self.estimate = step.estimate

    def elements(self) -> Ints:
        return self.step.elements()

    def parts(self) -> list[Step]:
        return self.step.parts()

    def notes(self) -> list[str]:
        before = _statements(self.written.graph)
        return [f"{before:,} statements are read as {self.statements:,}", *self.step.notes()]

    def run(self, numbers: Floats, context: Context) -> Answer:
        with suppress(ModelError, DataError):
            return self.step.run(numbers, context)
        return plan(self.written, self.budget).step.run(numbers, context)

    def run_rows(self, numbers: Floats, context: Context) -> Answer:
        with suppress(ModelError, DataError):
            return self.step.run_rows(numbers, context)
        return plan(self.written, self.budget).step.run_rows(numbers, context)
