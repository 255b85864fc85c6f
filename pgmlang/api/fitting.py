"""Fits a model's params once, and gives the model in which they are fixed."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pgmlang.api.given import ColumnTypes
from pgmlang.api.loading import network_model
from pgmlang.api.program import Program
from pgmlang.base.errors import DataError, NotApplicable, NotConverged, OptionError
from pgmlang.base.files import format_suffix, write_bytes
from pgmlang.formats import networks
from pgmlang.formats.data import Rows, Sources, read_rows
from pgmlang.formats.data.parameter_files import labelled, parameter_file
from pgmlang.formats.networks.network import Network
from pgmlang.formats.networks.to_graph import graph_of
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.queries import Query, Using
from pgmlang.inference import registry
from pgmlang.inference.context import Budget
from pgmlang.inference.learning.cases import Cases
from pgmlang.planner.choosing import plan
from pgmlang.planner.rolled import plan_rolled
from pgmlang.report.presented import Answer, Plan, presented
from pgmlang.runtime.evidence import flatten, problem_given
from pgmlang.runtime.running import Progress, Run, execute, insist_converged

if TYPE_CHECKING:
    from pgmlang.api.model import Model

_FIT = Query("fit", "fit()")


def is_learner(using: Using | None) -> bool:
    return using is not None and any("fit" in found.questions for found in registry.named(using))


@dataclass
class _Found:
    seed: int | None
    budget: Budget
    answer: Answer
    model: "Model | None" = None


class Fitting:
    """A model's fits so far. `query` is the one on which its other queries rest."""

    def __init__(self, model: "Model") -> None:
        self._model = model
        self.query = next((query for query in model.queries if query.question == "fit"), _FIT)
        self._found: dict[str, _Found] = {}
        self._lock = threading.RLock()

    def answer(self, program: "FitProgram") -> Answer:
        """The first fit with each algorithm is kept, so that it runs once."""
        with self._lock:
            found = self._found.get(program.key)
            if found and (found.seed, found.budget) == program.settings:
                return replace(found.answer, name=program.query.name, query=program.query.text)
            answer = program.fit()
            if not answer.diagnostics.get("interrupted"):
                self._found.setdefault(program.key, _Found(*program.settings, answer))
            return answer

    def fitted(self, program: "FitProgram") -> "Model":
        """The model as it was first fitted by this program's algorithm."""
        with self._lock:
            found = self._found.get(program.key)
            answer = found.answer if found else self.answer(program)
            if answer.diagnostics.get("interrupted"):
                raise KeyboardInterrupt
            if not answer.converged:
                hint = "allow it more --time or iterations, or give the params with --data"
                hint = answer.diagnostics.get("advice", hint)
                raise NotConverged("the fit that this rests on has not converged", hint=hint)
            found = self._found[program.key]
            found.model = found.model or with_parameters(self._model, answer.parameters or {})
            return found.model


class FitProgram(Program):
    """It takes no evidence but the model's own and, if there are any, `rows` of cases."""

    def __init__(
        self,
        model: "Model",
        query: Query,
        budget: Budget,
        seed: int | None,
        progress: Progress | None,
        rows: Rows | None = None,
    ) -> None:
        if query.evidence.settings or query.evidence.weights or query.interventions:
            hint = "state what it should learn from as data, or with `observe`"
            raise NotApplicable("fit takes no `given` and no `do`", query.span, hint)
        super().__init__(model, query, (), budget, seed, 1, progress)
        self.query, self._rows, self.settings = query, rows, (seed, budget)
        self.key = repr(query.using and (query.using.algorithm, dict(query.using.options)))

    @cached_property
    def plan(self) -> Plan:
        graph = self._model.graph
        problem = problem_given(graph, self.query, *flatten(graph.evidence.settings))
        if self._rows:
            columns = self._model.names_of(self._rows.names).elements
            parts = graph, self.query, problem.targets, problem.given
            problem = Cases(*parts, columns=columns, rows=self._rows.numbers)
        return Plan(**vars((plan if self._rows else plan_rolled)(problem, self._budget)))

    def fit(self) -> Answer:
        run = Run(self._budget, self._seed, self._progress)
        return presented(execute(self.plan, self.plan.problem.given.sample, run), self._model.graph)

    def run(self, evidence: Mapping[str, Any] | None = None) -> Answer:
        return insist_converged(self.fit() if self._rows else self._model.fitting.answer(self))

    def batch_answerer(self, given: Mapping[str, Any] | None) -> Callable[[Rows], Answer]:
        hint = "to make each row one case, use `pgmlang fit --rows` or model.fit(rows)"
        raise NotApplicable("the rows of a batch never refit", self.query.span, hint)


def cases_in(source: Any, model: "Model", ids: tuple[str, ...] = ()) -> Rows:
    """All the rows of a file, a frame, a mapping of columns or a list of records."""
    parts = list(read_rows(source, ColumnTypes(model.graph, model.namespace), ids))
    numbers = np.concatenate([part.numbers for part in parts])
    if np.isnan(numbers).all():
        origin = source if isinstance(source, str | Path) else "the rows"
        raise DataError(f"there is nothing to learn from in {origin}: no cell has a value")
    return replace(parts[0], numbers=numbers)


def _labelled(graph: FactorGraph, parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {name: labelled(value, graph.by_name[name].axes) for name, value in parameters.items()}


def _learnt_network(graph: FactorGraph, parameters: Mapping[str, Any]) -> Network:
    from pgmlang.inference.learning.network import conditional_tables

    scopes, variables = conditional_tables(graph).scopes, graph.variables
    names, domains = [v.name for v in variables], [v.domain for v in variables]
    lists = [scopes[variable.first].tolist() for variable in variables]
    return Network.of(graph.name, "bayesian", names, domains, lists, [parameters[n] for n in names])


def with_parameters(model: "Model", parameters: Mapping[str, Any]) -> "Model":
    if model.graph.tables is not None:
        return network_model(graph_of(_learnt_network(model.graph, parameters)), Sources())
    return model.with_data(_labelled(model.graph, parameters))


def provisional(model: "Model") -> "Model":
    """The model with typical values for its params, to plan with before they are fitted."""
    from pgmlang.inference.learning.step import typical_values

    return with_parameters(model, {p.name: v for p, v in typical_values(model.graph).items()})


def check_destination(graph: FactorGraph, path: Path) -> None:
    endings = (".json",) if graph.tables is None else (*networks.SUFFIXES, ".pgm")
    if format_suffix(path) not in endings:
        what = "fitted params are" if graph.tables is None else "a learnt network is"
        raise OptionError(
            f"{what} not saved as {path}", hint=f"end the name in {', '.join(endings)}"
        )


def save(graph: FactorGraph, answer: Answer, path: Path) -> None:
    """Write the fit of `graph`: a parameter file or, for a network, the whole network."""
    check_destination(graph, path)
    if not answer.parameters:
        raise OptionError(f"{graph.name} has no params left to fit, so there is nothing to save")
    if graph.tables is None:
        write_bytes(path, parameter_file(_labelled(graph, answer.parameters)))
    else:
        networks.write_network(_learnt_network(graph, answer.parameters), path)
