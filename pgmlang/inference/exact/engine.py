"""Costs and runs a schedule: groups the rows of evidence, and chooses between weights and logs."""

import copy
import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import NO_INTS, Floats, Ints
from pgmlang.inference.context import Context
from pgmlang.inference.exact.circuit import Circuit
from pgmlang.inference.exact.machine import Code, Run
from pgmlang.inference.exact.network import network_of
from pgmlang.inference.exact.schedule import WORK, Schedule, schedule_of
from pgmlang.inference.exact.sharing import share
from pgmlang.inference.exact.stages import (
    STAGE_COST,
    Stage,
    matrix_products,
    run_stages,
    run_whole,
    stages_of,
)
from pgmlang.inference.finite import FiniteProblem, FiniteResult
from pgmlang.potentials.product import scratch_bytes
from pgmlang.potentials.scaling import WIDEST_SPAN, Weights, weights_of

SECONDS_PER_ENTRY = 3.2e-10
_SECONDS_PER_RUN = 1e-5
_SECONDS_PER_BYTE = 6e-11  # fresh memory is slow to touch
COMFORTABLE_BYTES, _SECONDS_PER_BYTE_BEYOND = 1 << 28, 4e-10  # and much of it slower still
_CHOICE_COST = 60  # the entries that take as long as drawing one state
_GAIN_FROM_BLAS = 0.75  # the share of a matrix product's time that it saves
_SLOWDOWN_IN_LOGS = {"sum": 12, "max": 3, "sample": 12}

_LEAST_STAGED_COST = STAGE_COST // 2
_MOST_LANES = 120  # no power of two, so that one lane's entries spread over the cache
_CACHED_ENTRIES = 1 << 17  # lanes pay only while they all stay in the cache
_DRAWN_STATES = 1 << 20  # at a time, if the upward pass is quick
_ALLOWANCES = (math.inf, 0.6, 0.4, 0.25, 0.15, 0.09, 0.05)  # parts of the memory

# Rescale only when the bounds demand it; failing that, after every product; failing that, use logs.
_ATTEMPTS = ((False, 300.0), (False, 0.0), (True, 0.0))
_NO_UNIFORMS, _NO_BELIEFS = np.zeros((0, 0, 0)), np.zeros((0, 0))


class Engine:
    """A schedule, ready to run. Each of the `cutset` variables takes a last column of evidence."""

    def __init__(
        self,
        problem: FiniteProblem,
        circuit: Circuit,
        schedule: Schedule,
        memory: int,
        cutset: Ints = NO_INTS,
        draws: int | None = None,
    ) -> None:
        self.problem, self.circuit, self.schedule, self.cutset = problem, circuit, schedule, cutset
        self._memory = memory
        self._draws = problem.draws if draws is None else draws
        variables = len(circuit.sizes)
        self._draws_at_once = int(problem.task == "max")
        if problem.task == "sample":
            # Each group of draws repeats the upward pass, so it should take longer than that does.
            states = max(_DRAWN_STATES, int(4 * schedule.cost / _CHOICE_COST))
            fitting = min(states, memory // 128) // max(variables, 1)
            self._draws_at_once = min(self._draws, max(fitting, 1))
        self._cost = schedule.cost + _CHOICE_COST * self._draws_at_once * variables
        self._lane_bytes = 8 * schedule.room + 16 * self._draws_at_once * variables
        self._lane_bytes += 8 * int(network_of(problem).belief_start[-1])
        self._first_maximised = circuit.first_chosen if problem.task == "max" else variables
        self._as_matrices, copied = matrix_products(
            circuit.nodes, schedule, self._first_maximised, (memory - self._bytes_for(1)) // 8
        )
        self._lane_bytes += 8 * copied
        self.bytes = self._bytes_for(1)
        self.seconds = self._predict_seconds()

    def _predict_seconds(self) -> float:
        """For one row of evidence."""
        problem, cost = self.problem, self._cost
        if cost >= _LEAST_STAGED_COST:
            work = self.schedule.instructions[:, WORK]
            spans = problem.tables.derived(weights_of).spans[problem.factors]
            if spans.max(initial=0) > WIDEST_SPAN:
                cost += (_SLOWDOWN_IN_LOGS[problem.task] - 1) * work.sum(dtype=float)
            else:
                cost -= _GAIN_FROM_BLAS * work[self._as_matrices].sum(dtype=float)
        touching = _SECONDS_PER_BYTE * self._lane_bytes
        touching += _SECONDS_PER_BYTE_BEYOND * max(self._lane_bytes - COMFORTABLE_BYTES, 0)
        passes = -(-self._draws // max(self._draws_at_once, 1)) or 1
        return passes * (_SECONDS_PER_RUN + SECONDS_PER_ENTRY * cost + touching)

    def _bytes_for(self, lanes: int) -> int:
        scratch = scratch_bytes(lanes * self.schedule.largest)
        return lanes * self._lane_bytes + 24 * len(self.circuit.nodes) + scratch

    @cached_property
    def _lanes(self) -> int:
        """How many rows run in one pass. Threads have no say, so that they change no result."""
        lanes = min(_MOST_LANES, 8 * _CACHED_ENTRIES // max(self._lane_bytes, 1))
        lanes = min(lanes, int(4 * STAGE_COST / (self._cost + 1)))
        while lanes >= 16 and 2 * self._bytes_for(lanes) > self._memory:
            lanes //= 2
        return lanes if lanes >= 16 else 1

    @property
    def most_at_once(self) -> int:
        """How many passes the memory allows to be under way together."""
        return self._memory // self._bytes_for(self._lanes)

    def with_numbers(self, logs: Floats, weights: Weights) -> "Engine":
        """The same engine, reading these in place of the numbers in the problem's tables."""
        code, twin = self._code, copy.copy(self)
        values, peaks, spans = weights
        twin._code = code._replace(logs=logs, weights=values, log_peaks=peaks, factor_spans=spans)
        return twin

    def run(self, evidence: Ints, context: Context, draws: int | None = None) -> FiniteResult:
        """Answer each row, with the planned number of `draws` unless told fewer."""
        rows = len(evidence)
        evidence = np.ascontiguousarray(evidence, np.int64)
        draws = self._draws if draws is None else draws
        result = empty_result(self.problem, rows, draws)
        if rows == 1:
            self._answer(evidence, result, slice(1), np.empty(self.schedule.room), context)
            return result
        lanes = self._lanes
        rows_per_turn = lanes * max(1, int(STAGE_COST / 4 / (lanes * self._cost + 1)))
        idle: list[Floats] = []  # used memory is quicker than fresh

        def answer(turn: slice, portion: Context) -> FiniteResult:
            try:
                work = idle.pop()
            except IndexError:
                work = np.empty(min(lanes, rows) * self.schedule.room)
            some = evidence[turn]
            part = empty_result(self.problem, len(some), draws)
            for row in range(0, len(some), lanes):
                self._answer(some, part, slice(row, row + lanes), work, portion)
            idle.append(work)
            return part

        turns = [slice(first, first + rows_per_turn) for first in range(0, rows, rows_per_turn)]
        parts = share(answer, turns, self.most_at_once, context, pure=True)
        for turn, part in zip(turns, parts, strict=True):
            for name in ("log_weight", "beliefs", "states"):
                if getattr(part, name) is not None:
                    getattr(result, name)[turn] = getattr(part, name)
        return result

    def _answer(
        self, evidence: Ints, result: FiniteResult, rows: slice, work: Floats, context: Context
    ) -> None:
        """Fill in the result for one group of rows."""
        evidence, log_weight, circuit = evidence[rows], result.log_weight[rows], self.circuit
        beliefs = _NO_BELIEFS if result.beliefs is None else result.beliefs[rows]
        address, spans = np.empty((2, len(circuit.nodes)), np.int64), np.empty(len(circuit.nodes))

        def one_pass(draws: int, uniforms: Floats) -> Ints:
            states = np.zeros((len(evidence), draws, len(circuit.sizes)), np.int64)
            for in_logs, slack in _ATTEMPTS:
                log_weight.fill(0.0)
                answers = log_weight, beliefs, states
                if self._follow(
                    Run(evidence, uniforms, in_logs, slack, work, address, spans, *answers), context
                ):
                    break
            return states

        if result.states is None:
            one_pass(0, _NO_UNIFORMS)
        elif self.problem.task == "max":
            result.states[rows] = one_pass(1, _NO_UNIFORMS)[:, 0, circuit.asked]
        else:
            generator, draws = context.generator(rows.start or 0), result.states.shape[1]
            for first in range(0, max(draws, 1), max(self._draws_at_once, 1)):
                count = min(self._draws_at_once, draws - first)
                shape = len(evidence), count, len(circuit.sizes)
                some = slice(first, first + count)
                result.states[rows, some] = one_pass(count, generator.random(shape))[
                    ..., circuit.asked
                ]
                context.checkpoint()

    def _follow(self, run: Run, context: Context) -> bool:
        """Go through the schedule, or return False if the numbers need a safer attempt."""
        lanes = len(run.evidence)
        largest = lanes * self.schedule.largest
        if self._cost < _LEAST_STAGED_COST:
            return run_whole(self._code, run, largest, lanes * self._cost)
        return run_stages(self._code, run, largest, self._stages, self._threads(context), context)

    def _threads(self, context: Context) -> int:
        """All that there are, if the memory has room for their buffers."""
        extra = (context.budget.threads - 1) * scratch_bytes(self.schedule.largest)
        return context.budget.threads if self.bytes + extra <= self._memory else 1

    @cached_property
    def _stages(self) -> list[Stage]:
        return stages_of(self._code, self._as_matrices, _CHOICE_COST * self._draws_at_once)

    @cached_property
    def _code(self) -> Code:
        problem, circuit, schedule = self.problem, self.circuit, self.schedule
        tables, targets, network = problem.tables, problem.targets, network_of(problem)
        column = network.column
        if len(self.cutset):
            column = column.copy()
            column[circuit.element[self.cutset]] = len(problem.given) + np.arange(len(self.cutset))
        return Code(
            schedule.instructions,
            circuit.nodes,
            schedule.entries,
            circuit.variables,
            schedule.sizes,
            self._first_maximised,
            circuit.variable,
            column,
            tables.sizes,
            problem.factors,
            tables.scopes.start,
            tables.scopes.elements,
            tables.value_start,
            tables.logs,
            *tables.derived(weights_of),
            schedule.host,
            network.scopes.start[len(problem.factors) + len(problem.given) :],
            targets.start,
            targets.elements,
            network.belief_start,
        )


def engines_by_memory(
    problem: FiniteProblem, circuit: Circuit, sizes: Ints, memory: int, cutset: Ints = NO_INTS
) -> Iterator[Engine]:
    """Engines that keep fewer and fewer tables for the downward pass, and recompute the rest."""
    for part in _ALLOWANCES if len(circuit.asked) else _ALLOWANCES[:1]:
        schedule = schedule_of(problem, circuit, sizes, part * max(memory, 1) / 8)
        if schedule.cost == math.inf:
            return
        yield Engine(problem, circuit, schedule, memory, cutset)


def empty_result(problem: FiniteProblem, rows: int, draws: int) -> FiniteResult:
    if problem.task == "sum":
        return FiniteResult(np.zeros(rows), np.zeros((rows, network_of(problem).belief_start[-1])))
    shape = (len(problem.maximised),) if problem.task == "max" else (draws, len(problem.targets))
    return FiniteResult(np.zeros(rows), states=np.zeros((rows, *shape), np.int64))
