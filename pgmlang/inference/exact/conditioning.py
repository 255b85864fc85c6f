"""`conditioning`: recursive conditioning, with the elimination engine beneath it.

The tree of cliques is cut into regions at small separators. Each region is solved once for every
*case*: a joint state of its context and of a cutset that makes its tables fit. Going up, the cases'
weights are cached by context. Going down, they say how much each case counts, or which to choose.
"""

import math
from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Floats, Ints, join, ranges
from pgmlang.base.units import show_bytes
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.exact.circuit import build_circuit
from pgmlang.inference.exact.cutset import BYTES_PER_CASE, Cases, choose_cases
from pgmlang.inference.exact.elimination import estimate_of, fitting_engine, tree_for
from pgmlang.inference.exact.engine import COMFORTABLE_BYTES, Engine, empty_result
from pgmlang.inference.exact.network import network_of
from pgmlang.inference.exact.regions import Region, assign_regions, split
from pgmlang.inference.exact.sharing import Portion, share
from pgmlang.inference.finite import FiniteProblem, FiniteResult, FiniteStep
from pgmlang.potentials.scaling import Weights, log_total, reweigh, weights_of
from pgmlang.structure import EliminationTree

_LARGEST_CONTEXTS = (1, 8, 64, 512, 4096)  # each is tried
_MOST_REGIONS_TIMES_ELEMENTS = 2e7  # every region has arrays over all the elements
_MOST_CASES_AT_ONCE = 240
_SECONDS_PER_REGION = 2e-4


@dataclass(frozen=True, eq=False)
class _Solver:
    """A region with its cases, which are numbered by the states of `fixed`, the last fastest."""

    region: Region
    cases: Cases
    fixed: Ints  # the context and then the cutset
    at_once: int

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


@dataclass(frozen=True, eq=False)
class _Conditioning:
    estimate: Estimate
    problem: FiniteProblem
    solvers: list[_Solver]

    def run(self, evidence: Ints, context: Context) -> FiniteResult:
        result = empty_result(self.problem, len(evidence), self.problem.draws)
        for index, row in enumerate(evidence):
            portion = Portion(context, index, len(evidence))
            solution = _Solution(self.problem, self.solvers, row, Portion(portion, 0, 2))
            result.log_weight[index] = solution.log_weight
            if solution.log_weight == -np.inf:
                continue
            if result.beliefs is not None:
                solution.find_beliefs(result.beliefs[index], Portion(portion, 1, 2))
            elif result.states is not None:
                solution.find_states(np.atleast_2d(result.states[index]), Portion(portion, 1, 2))
        return result


class _Solution:
    """One row's upward pass, and the downward ones that can follow it."""

    def __init__(
        self, problem: FiniteProblem, solvers: list[_Solver], row: Ints, context: Context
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

    def _weigh(self, solver: _Solver, context: Context) -> Floats:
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

    def find_states(self, answers: Ints, context: Context) -> None:
        """Choose or draw a case of each region given its context, and then the rest given that."""
        problem = self.problem
        asked = problem.maximised if problem.task == "max" else problem.targets.elements
        tracked = np.union1d(asked, join([solver.fixed for solver in self.solvers]))
        at_once = max(self.solvers[0].region.problem.draws, 1)
        turns = -(-len(answers) // at_once) * len(self.solvers)
        portions = (Portion(context, turn, turns) for turn in range(turns))
        for first in range(0, len(answers), at_once):
            states = np.zeros((min(at_once, len(answers) - first), len(tracked)), np.int64)
            for solver, logs in zip(self.solvers[::-1], self.case_logs[::-1], strict=True):
                self._extend(solver, logs, states, tracked, next(portions))
            answers[first : first + at_once] = states[:, tracked.searchsorted(asked)]

    def _extend(
        self, solver: _Solver, logs: Floats, states: Ints, tracked: Ints, context: Context
    ) -> None:
        problem, engine = solver.region.problem, self._bind(solver.cases.engine)
        asked = problem.maximised if problem.task == "max" else problem.targets.elements
        if not len(asked):
            return
        contexts = np.zeros(len(states), np.int64)
        for element in solver.region.context:
            contexts = (
                contexts * problem.tables.sizes[element] + states[:, tracked.searchsorted(element)]
            )
        picks = contexts * logs[0].size
        if problem.task == "max":
            picks += log_total(logs[contexts]).argmax(1) * logs.shape[2]
        else:
            generator = context.generator()
            for state in np.unique(contexts):
                draws = np.flatnonzero(contexts == state)
                chances = _conditional(logs[state, :, 0])
                picks[draws] += generator.choice(len(chances), len(draws), p=chances)

        def complete(case: int, portion: Context) -> None:
            draws = np.flatnonzero(picks == case)
            found = engine.run(solver.evidence(self.row, np.array([case])), portion, len(draws))
            assert found.states is not None
            states[np.ix_(draws, tracked.searchsorted(asked))] = found.states[0]

        for _ in share(complete, np.unique(picks).tolist(), engine.most_at_once, context):
            pass
        states[:, tracked.searchsorted(solver.fixed)] = solver.states(picks)


def _conditional(logs: Floats) -> Floats:
    """Probabilities along the last axis, or zeros where nothing is possible."""
    totals = log_total(logs)[..., None]
    return np.exp(logs - np.where(totals > -np.inf, totals, 0.0))


def propose_conditioning(problem: FiniteProblem, request: Request) -> FiniteStep | str:
    tree, memory = tree_for(problem, request), request.budget.memory
    if isinstance(tree, str):
        return tree
    whole = fitting_engine(problem, tree, memory).bytes
    if whole <= memory and not request.named:
        if whole <= COMFORTABLE_BYTES:
            return "the tables fit in memory, so conditioning would only repeat work"
        memory = COMFORTABLE_BYTES // 2  # reusing a little memory may beat touching a lot
    best, least = None, math.inf if request.named else request.seconds_to_beat
    tried: set[bytes] = set()
    for largest in _LARGEST_CONTEXTS:
        region_of, tops = assign_regions(problem, tree, memory / 16, largest)
        too_many = len(tops) * len(problem.tables.sizes) > _MOST_REGIONS_TIMES_ELEMENTS
        if tops.tobytes() not in tried and (largest == 1 or not too_many):
            tried.add(tops.tobytes())
            if too_many:
                region_of, tops = np.zeros_like(region_of), tops[:0]
            if step := _plan(problem, tree, region_of, tops, memory, least):
                best, least = step, step.estimate.seconds
    if best is None:
        return f"at width {tree.width}, fitting in {show_bytes(memory)} would take too many cases"
    return best


def _plan(
    problem: FiniteProblem,
    tree: EliminationTree,
    region_of: Ints,
    tops: Ints,
    memory: int,
    most_seconds: float,
) -> _Conditioning | None:
    # The answers of several cases or draws wait together, in a small share of the memory.
    waiting = memory // 32
    sizes = problem.tables.sizes
    draws = min(problem.draws, max(waiting // (32 * (len(problem.free) + 1)), 1))
    regions = split(problem, tree, region_of, tops, draws)
    tables = regions[0].problem.tables
    held = waiting + (0 if tables is problem.tables else 16 * (len(tables.logs) + len(tables)))
    solvers, seconds, needed = [], 0.0, 0
    for region in regions:
        part = region.problem
        circuit = build_circuit(part, region.order, tree.width)
        row_bytes = 16 * (len(part.given) + len(part.free) + int(part.targets.entries(sizes).sum()))
        at_once = min(max(waiting // (row_bytes + 16), 2), _MOST_CASES_AT_ONCE)
        beside = max((at_once + 2) * row_bytes - waiting, 0)
        room = memory - held - beside - (memory // 16 if len(regions) > 2 else 0)
        contexts = int(sizes[region.context].prod())
        cases = choose_cases(part, circuit, contexts, room, most_seconds - seconds)
        if cases is None:
            return None
        fixed = join([region.context, circuit.element[cases.engine.cutset]])
        solvers.append(_Solver(region, cases, fixed, at_once))
        seconds += cases.seconds + _SECONDS_PER_REGION
        needed = max(needed, beside + cases.engine_bytes + (BYTES_PER_CASE - 8) * cases.count)
    needed += held + 8 * sum(solver.cases.count for solver in solvers)
    if problem.draws:
        seconds *= -(-problem.draws // draws)
    if needed > memory or seconds >= most_seconds:
        return None
    estimate = estimate_of(problem, tree, _explain(tree, solvers, memory), seconds, needed)
    return _Conditioning(estimate, problem, solvers)


def _explain(tree: EliminationTree, solvers: list[_Solver], memory: int) -> str:
    split_up = [solver for solver in solvers if solver.cases.count > 1]
    if not split_up:
        return (
            f"at width {tree.width} everything can be cached, so no variable needs conditioning on"
        )
    variables = len(np.unique(join([solver.fixed for solver in split_up])))
    cases = sum(solver.cases.count for solver in split_up)
    where = f" in {len(split_up)} regions, each cached by its context," if len(split_up) > 1 else ""
    return (
        f"at width {tree.width} the tables do not fit in {show_bytes(memory)}; conditioning on "
        f"{variables} of the variables{where} leaves {cases:,} cases that do"
    )
