"""A network file's tables as params, learnt from cases in which any cell may be empty."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pgmlang.base.arrays import NO_INTS, Floats, Ints, ranges, starts_of
from pgmlang.base.digraph import Digraph
from pgmlang.base.errors import NotApplicable
from pgmlang.expr.build import apply, gather, loop_over
from pgmlang.expr.nodes import Random, Symbol
from pgmlang.graph.answers import Answer
from pgmlang.graph.domain import Domain
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.tables import Tables, strides_in
from pgmlang.graph.variables import Axis, Variable
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.finite import FiniteProblem
from pgmlang.inference.learning.cases import Cases
from pgmlang.inference.learning.climbing import Objective
from pgmlang.inference.learning.e_step import EStep, Expected, Sums, Values
from pgmlang.inference.learning.m_step import MStep
from pgmlang.inference.learning.parameters import Parameters
from pgmlang.inference.learning.search import RESTARTS
from pgmlang.inference.learning.solvers import Planned, Solve, exact_tables
from pgmlang.inference.learning.step import FitStep
from pgmlang.inference.problem import Problem, Step

_BELIEFS_AT_ONCE = 1 << 21
_LEAST_START = 1e-3  # EM never moves an entry that starts at 0


def conditional_tables(graph: FactorGraph) -> Tables:
    """Each variable's table, in the order of the variables, with the logs end to end."""
    tables = graph.tables
    assert tables is not None
    if not all(variable.top_level for variable in graph.variables):
        raise NotApplicable("it has noisy-MAX nodes; convert it to .bif to learn their full tables")
    if not np.array_equal(np.sort(tables.defined), np.arange(graph.element_count)):
        raise NotApplicable("only a network with one conditional table to a variable can be learnt")
    tables = tables.take(tables.defined.argsort())
    entries = tables.scopes.entries(tables.sizes).astype(np.int64)
    logs = tables.logs[ranges(tables.value_start, entries)]
    none = np.zeros(len(tables), bool)
    return Tables(
        tables.sizes, tables.scopes, starts_of(entries)[:-1], logs, np.arange(len(none)), none
    )


class NetworkEStep(EStep):
    """The rows of all tables that are equally long make one param. `states` is -1 if empty."""

    softens = True

    def __init__(self, tables: Tables, states: Ints, request: Request, solve: Solve) -> None:
        self.tables, self._pseudo_counts = tables, request.options.get("pseudo_counts", 0.0)
        self._entries = np.diff(np.append(tables.value_start, len(tables.logs)))
        self.places: dict[Variable, Ints] = {}  # of each param's elements among the logs
        lengths = tables.sizes.repeat(self._entries)
        for length in np.unique(lengths).tolist():
            places = np.flatnonzero(lengths == length).reshape(-1, length)
            start = np.exp(tables.logs[places])
            start += _LEAST_START * (start == 0)
            name, axes = f"the rows of {length} states", tuple(map(Axis, places.shape))
            param = Variable(
                name, Domain("simplex"), sum(p.size for p in self.places), axes, "param"
            )
            param.values = start / start.sum(axis=1, keepdims=True)
            self.places[param] = places
        self.leaves = [Random("", -1, param.shape, "real") for param in self.places]
        self.terms = []
        for param, counts in zip(self.places, self.leaves, strict=True):
            at = [Symbol("", size) for size in param.shape]
            term = apply("times", gather(counts, at), apply("log", gather(param.node, at)))
            self.terms.append((tuple(map(loop_over, at)), term))
        self.hidden = np.flatnonzero((states < 0).any(axis=0))
        gaps = np.isin(tables.scopes.elements, self.hidden)
        self._uncertain = np.flatnonzero(np.add.reduceat(gaps, tables.scopes.start[:-1]))
        self._planned = self._plan(len(states), request, solve) if len(self.hidden) else None
        self._take(states)
        own = self._planned.estimate if self._planned else Estimate("nothing is hidden", 0, 0)
        self.estimate = replace(
            own, seconds=own.seconds * len(self._evidence), bytes=own.bytes + states.nbytes
        )

    def _plan(self, rows: int, request: Request, solve: Solve) -> Planned:
        targets = self.tables.scopes.take(self._uncertain)
        free = np.unique(targets.elements)
        problem = FiniteProblem(self.tables, self._uncertain, free, free, "sum", targets, NO_INTS)
        return Planned(replace(problem, runs=30 * rows), request, solve)

    def _take(self, states: Ints) -> None:
        """Count now what every row observes, and keep the distinct rows of the rest."""
        tables, self._states = self.tables, states
        strides, self._counted = strides_in(tables.scopes, tables.sizes), np.zeros(len(tables.logs))
        for factor in np.setdiff1d(np.arange(len(tables)), self._uncertain):
            own = slice(*tables.scopes.start[factor : factor + 2])
            counts = np.bincount(states[:, tables.scopes[factor]] @ strides[own])
            self._counted[tables.value_start[factor] :][: len(counts)] = counts
        self._evidence, self._repeats = states[:0], NO_INTS
        if self._planned and len(states):
            rows = np.ascontiguousarray(states[:, self._planned.problem.free])
            _, first, self._repeats = np.unique(
                rows.view(f"V{rows[0].nbytes}").ravel(), return_index=True, return_counts=True
            )
            self._evidence = rows[first]

    def chances(self, values: Values) -> Floats:
        """All the tables' entries."""
        chances = np.empty(len(self.tables.logs))
        for param, places in self.places.items():
            chances[places] = values[param]
        return chances

    def expect(
        self, values: Values, context: Context, previous: Expected | None, sharpness: float = 1.0
    ) -> Expected:
        hard = sharpness == math.inf
        with np.errstate(divide="ignore"):
            logs = np.log(self.chances(values)) * (1.0 if hard else sharpness)
        counts = self._counted + self._pseudo_counts
        total = float(counts[counts > 0] @ logs[counts > 0])
        places = ranges(self.tables.value_start[self._uncertain], self._entries[self._uncertain])
        at_once = max(_BELIEFS_AT_ONCE // max(len(places), 1), 1)
        for start in range(0, len(self._evidence), at_once):
            assert self._planned
            rows = slice(start, start + at_once)
            log_weights, beliefs = self._planned.run(logs, self._evidence[rows], hard, context)
            total += float(self._repeats[rows] @ log_weights)
            counts[places] += self._repeats[rows].astype(np.float64) @ beliefs
        return Expected(total, [counts])

    def bind(self, sums: Sums) -> Sums:
        return [sums[0][places] for places in self.places.values()]

    def batches(self, count: int, generator: np.random.Generator) -> Sequence[EStep]:
        batches = [copy.copy(self) for _ in range(count)]
        for batch, states in zip(
            batches, np.array_split(generator.permutation(self._states), count), strict=True
        ):
            batch._pseudo_counts = self._pseudo_counts / count
            batch._take(states)
        return batches

    def tables_in(self, answer: Answer, graph: FactorGraph, context: Context) -> Answer:
        """The answer by the network's own names. A row that no case reaches stays as it was."""
        values = {param: np.asarray(answer[param.name]) for param in self.places}
        chances, counts = self.chances(values), self.expect(values, context, None).sums[0]
        if not self._pseudo_counts:  # a variable with nothing seen below it only echoes its start
            scopes = self.tables.scopes
            to_parents = Digraph(len(scopes), scopes.owners, scopes.elements)
            seen = np.asarray((self._states >= 0).any(axis=0))
            counts *= to_parents.reachable(seen).repeat(self._entries)
        for places in self.places.values():
            unreached = places[counts[places].sum(axis=1) == 0]
            old = np.exp(self.tables.logs[unreached])
            totals = old.sum(axis=1, keepdims=True)
            chances[unreached] = np.divide(old, totals, out=chances[unreached], where=totals > 0)
        if self._pseudo_counts:
            answer.log_evidence -= self._pseudo_counts * float(np.log(chances).sum())
        learnt = replace(self.tables, logs=chances)
        return replace(answer, parameters={v.name: learnt.table(v.first) for v in graph.variables})


class _NetworkFit(FitStep):
    def __init__(self, graph: FactorGraph, e_step: NetworkEStep, request: Request) -> None:
        self._graph, self._network = graph, e_step
        parameters = Parameters(list(e_step.places), (), 1.0)
        super().__init__(
            Objective([e_step], MStep(parameters, (), [e_step])), request, latent=False
        )
        self.estimate.notes[1:] = ["M-step in closed form: every table"]

    def run(self, numbers: Floats, context: Context) -> Answer:
        answer = super().run(numbers, context)
        return self._network.tables_in(answer, self._graph, Context(context.budget))


def propose_network(problem: Problem, request: Request, solve: Solve = exact_tables) -> Step | str:
    if not isinstance(problem, Cases):
        return "a network's tables are learnt from cases; give them with `pgmlang fit --rows`"
    graph = problem.graph
    states = np.full((len(problem.rows), graph.element_count), -1)
    for element, numbers in zip(problem.columns.tolist(), problem.rows.T, strict=True):
        seen = ~np.isnan(numbers)
        states[seen, element] = graph.variables[element].domain.numbers.searchsorted(numbers[seen])
    try:
        tables = conditional_tables(graph)
        e_step = NetworkEStep(tables, states, request, solve)
    except NotApplicable as refusal:
        return refusal.message
    if request.options.get("restarts") is None:
        # Only the states of a parent that is never seen can be told apart in several ways.
        parents = np.delete(tables.scopes.elements, tables.scopes.start[1:] - 1)
        restarts = RESTARTS if (states[:, np.unique(parents)] < 0).all(axis=0).any() else 0
        request = replace(request, options={**request.options, "restarts": restarts})
    return _NetworkFit(graph, e_step, request)
