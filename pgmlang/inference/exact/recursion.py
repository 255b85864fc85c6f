"""The two passes of recursive conditioning over its regions, for one row of evidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Floats, Ints, join, ranges
from pgmlang.inference.context import Context
from pgmlang.inference.exact.cutset import Cases
from pgmlang.inference.exact.engine import Engine
from pgmlang.inference.exact.network import asked_of, network_of
from pgmlang.inference.exact.regions import Region
from pgmlang.inference.exact.sharing import Portion, share
from pgmlang.inference.finite import FiniteProblem
from pgmlang.potentials.scaling import Weights, log_total, reweigh, weights_of


@dataclass(frozen=True, eq=False)
class Solver:
    """A region with its cases, which are numbered by the states of `fixed`, the last fastest."""

    region: Region
    cases: Cases
    fixed: Ints  # the context and then the cutset
    at_once: int  # cases
    bytes: int

    def states(self, cases: Ints) -> Ints:
        lengths = self.region.problem.tables.sizes[self.fixed]
        strides = self.cases.count // lengths.cumprod()
        states: Ints = cases[:, None] // strides % lengths
        return states

    def evidence(self, row: Ints, cases: Ints) -> Ints:
        return np.hstack([np.tile(row[self.region.columns], (len(cases), 1)), self.states(cases)])

    def groups(self, cases: Ints) -> list[Ints]:
        return [cases[first : first + self.at_once] for first in range(0, len(cases), self.at_once)]

    def possible(self, row: Ints) -> Ints:
        """The cases that agree with any evidence about the cutset."""
        problem, cases = self.region.problem, np.arange(self.cases.count)
        cases = cases.reshape(problem.tables.sizes[self.fixed])
        index: list[int | slice] = [slice(None)] * len(self.fixed)
        for column in np.flatnonzero(
            np.isin(problem.given[: len(self.region.columns)], self.fixed)
        ):
            if (state := row[self.region.columns[column]]) >= 0:
                index[self.fixed.tolist().index(problem.given[column])] = state
        return np.ravel(cases[tuple(index)])


class Solution:
    """One row's upward pass, and the downward ones that can follow it."""

    def __init__(
        self, problem: FiniteProblem, solvers: list[Solver], row: Ints, context: Context
    ) -> None:
        self.problem, self.solvers, self.row = problem, solvers, row
        tables = solvers[0].region.problem.tables
        self.logs, self.weights = tables.logs, tables.derived(weights_of)
        if tables is not problem.tables:
            self.logs, self.weights = self.logs.copy(), Weights(*(a.copy() for a in self.weights))
        self.log_weight = 0.0
        self.case_logs: list[Floats] = []  # [context, maximised or drawn, summed]
        for index, solver in enumerate(solvers):
            logs = self._weigh(solver, Portion(context, index, len(solvers)))
            self.case_logs.append(logs)
            totals = log_total(logs).max(1) if problem.task == "max" else log_total(logs[:, :, 0])
            if solver.region.cache < 0:
                self.log_weight += totals[0]
            else:
                start = tables.value_start[solver.region.cache]
                self.logs[start : start + len(totals)] = totals
                reweigh(self.weights, solver.region.cache, start, totals)

    def _weigh(self, solver: Solver, context: Context) -> Floats:
        engine, logs = self._bind(solver.cases.weigher), np.full(solver.cases.count, -np.inf)
        groups = solver.groups(solver.possible(self.row))
        for index, cases in enumerate(groups):
            portion = Portion(context, index, len(groups))
            logs[cases] = engine.run(solver.evidence(self.row, cases), portion).log_weight
        sizes, circuit = self.problem.tables.sizes, engine.circuit
        summed = engine.cutset[engine.cutset < circuit.first_chosen]
        inner = circuit.sizes[summed].prod() if self.problem.task == "max" else 1
        return logs.reshape(sizes[solver.region.context].prod(), -1, inner)

    def _bind(self, engine: Engine) -> Engine:
        return engine.with_numbers(self.logs, self.weights)

    def find_beliefs(self, beliefs: Floats, context: Context) -> None:
        """Average the cases' beliefs, each by its posterior probability."""
        starts = network_of(self.problem).belief_start
        context_belief: dict[int, Floats] = {}
        for turn, index in enumerate(reversed(range(len(self.solvers)))):
            solver, region = self.solvers[index], self.solvers[index].region
            if not len(region.problem.targets):
                continue
            chances = _conditional(self.case_logs[index][:, :, 0])
            chances = (chances * context_belief.get(index, np.ones(1))[:, None]).ravel()
            engine, groups = self._bind(solver.cases.engine), solver.groups(np.flatnonzero(chances))
            mean = np.zeros(1)
            for group, cases in enumerate(groups):
                portion = Portion(Portion(context, turn, len(self.solvers)), group, len(groups))
                found = engine.run(solver.evidence(self.row, cases), portion).beliefs
                assert found is not None
                mean = mean + (chances[cases, None] * found).sum(0)
            own = ranges(starts[region.own_targets], np.diff(starts)[region.own_targets])
            beliefs[own], at = mean[: len(own)], len(own)
            for below in region.below:
                count = len(self.case_logs[below])
                context_belief[below], at = mean[at : at + count], at + count

    def find_states(self, answers: Ints, at_once: int, context: Context) -> None:
        """Choose or draw a case of each region given its context, and then the rest given that."""
        contexts = np.unique(join([solver.region.context for solver in self.solvers]))
        turns = -(-len(answers) // at_once) * len(self.solvers)
        portions = (Portion(context, turn, turns) for turn in range(turns))
        for first in range(0, len(answers), at_once):
            some = answers[first : first + at_once]
            context_states = np.zeros((len(some), len(contexts)), np.int64)
            records = _States(asked_of(self.problem), some), _States(contexts, context_states)
            for solver, logs in zip(self.solvers[::-1], self.case_logs[::-1], strict=True):
                if len(asked_of(solver.region.problem)):
                    portion = next(portions)
                    picks = self._pick_cases(solver, logs, records[1], portion)
                    self._complete(solver, picks, records, portion)

    def _pick_cases(self, solver: Solver, logs: Floats, known: "_States", context: Context) -> Ints:
        contexts = np.zeros(len(known.states), np.int64)
        for element in solver.region.context:
            states = known.states[:, known.elements.searchsorted(element)]
            contexts = contexts * self.problem.tables.sizes[element] + states
        picks: Ints = contexts * logs[0].size
        if self.problem.task == "max":
            picks += log_total(logs[contexts]).argmax(1) * logs.shape[2]
            return picks
        generator = context.generator()
        for state in np.unique(contexts):
            draws, chances = np.flatnonzero(contexts == state), _conditional(logs[state, :, 0])
            picks[draws] += generator.choice(len(chances), len(draws), p=chances)
        return picks

    def _complete(
        self, solver: Solver, picks: Ints, records: Sequence["_States"], context: Context
    ) -> None:
        """Run each case that was picked, for the draws that picked it."""
        problem, engine = solver.region.problem, self._bind(solver.cases.engine)

        def complete(case: int, portion: Context) -> None:
            cases, draws = np.array([case]), np.flatnonzero(picks == case)
            at_once = max(problem.draws, 1)
            for index, first in enumerate(range(0, len(draws), at_once)):
                some, turn = (
                    draws[first : first + at_once],
                    Portion(portion, index, -(-len(draws) // at_once)),
                )
                found = engine.run(solver.evidence(self.row, cases), turn, len(some)).states
                assert found is not None
                for record in records:
                    record.write(some, asked_of(problem), np.atleast_2d(found[0]))
                    record.write(some, solver.fixed, solver.states(cases))

        for _ in share(complete, np.unique(picks).tolist(), engine.most_at_once, context):
            pass


class _States(NamedTuple):
    """A row for each draw and a column for each of some elements."""

    elements: Ints
    states: Ints

    def write(self, draws: Ints, elements: Ints, states: Ints) -> None:
        """Keep those columns of `states` whose `elements` are ours."""
        columns, order = np.flatnonzero(np.isin(self.elements, elements)), elements.argsort()
        sources = order[elements.searchsorted(self.elements[columns], sorter=order)]
        self.states[np.ix_(draws, columns)] = states[:, sources]


def _conditional(logs: Floats) -> Floats:
    """Probabilities along the last axis, or zeros where nothing is possible."""
    totals = log_total(logs)[..., None]
    return np.exp(logs - np.where(totals > -np.inf, totals, 0.0))
