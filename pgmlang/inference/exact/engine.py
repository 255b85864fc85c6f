"""Runs a schedule: chooses linear numbers or logs, and shares rows and large products out."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from pgmlang.base.arrays import NO_INTS, Floats, Ints, starts_of
from pgmlang.inference.context import Budget, Context
from pgmlang.inference.exact.circuit import END, FIRST, START, Circuit
from pgmlang.inference.exact.machine import Code, Run, execute
from pgmlang.inference.exact.network import network_of
from pgmlang.inference.exact.schedule import ACTION, BELIEF, CHOOSE, SUBJECT, WORK, Schedule
from pgmlang.inference.finite import FiniteProblem, FiniteResult
from pgmlang.potentials.axes import new_axes
from pgmlang.potentials.product import new_buffers
from pgmlang.potentials.scaling import weights_of

T = TypeVar("T")
R = TypeVar("R")

SECONDS_PER_ENTRY = 4e-10
_SECONDS_PER_RUN = 2e-5
_SECONDS_PER_BYTE = 1e-10  # fresh memory is slow to touch
_INSTRUCTION_ENTRIES = 150  # an instruction's overhead, as the entries that take as long
_CHOICE_ENTRIES = 60  # likewise for drawing one state

_CALL_ENTRIES = 1 << 23  # the work between checkpoints: about 0.15 s if it needs logs
_SHARED_ENTRIES = 1 << 20  # a product this large is cut into pieces
_PIECE_ENTRIES = 1 << 18
_MOST_LANES = 120  # no power of two, so that one lane's entries spread over the cache
_CACHED_ENTRIES = 1 << 17  # lanes pay only while they all stay in the cache
_MOST_DRAWN_STATES = 1 << 20  # at a time
_SCRATCH_BYTES = 1 << 19  # for each thread

# Rescale only when the bounds demand it; failing that, after every product; failing that, use logs.
_ATTEMPTS = ((False, 300.0), (False, 0.0), (True, 0.0))
_NO_UNIFORMS = np.zeros((0, 0, 0))


class Engine:
    """A schedule, ready to run. Each of the `cutset` variables takes one more column of evidence."""

    def __init__(
        self,
        problem: FiniteProblem,
        circuit: Circuit,
        schedule: Schedule,
        memory: int,
        cutset: Ints = NO_INTS,
    ) -> None:
        self.problem, self.circuit, self.schedule, self.cutset = problem, circuit, schedule, cutset
        self.memory = memory
        variables = len(circuit.sizes)
        self.draws_at_once = int(problem.task == "max")
        if problem.task == "sample":
            fitting = min(_MOST_DRAWN_STATES, memory // 128) // max(variables, 1)
            self.draws_at_once = min(problem.draws, max(fitting, 1))
        self._lane_bytes = 8 * schedule.room + 16 * self.draws_at_once * variables
        self._shared_bytes = 24 * len(circuit.nodes) + min(
            _SCRATCH_BYTES, 64 * schedule.largest + 8192
        )
        self._work = schedule.work + _INSTRUCTION_ENTRIES * len(schedule.instructions)
        self._work += _CHOICE_ENTRIES * self.draws_at_once * variables

    @property
    def bytes(self) -> int:
        """What one row of evidence needs."""
        return self._lane_bytes + self._shared_bytes

    @property
    def seconds(self) -> float:
        """How long one row of evidence takes."""
        passes = -(-self.problem.draws // max(self.draws_at_once, 1)) or 1
        one_pass = SECONDS_PER_ENTRY * self._work + _SECONDS_PER_BYTE * self._lane_bytes
        return passes * (_SECONDS_PER_RUN + one_pass)

    @cached_property
    def lanes(self) -> int:
        """How many rows run at once. Threads have no say, so that they change no result."""
        room = min(8 * _CACHED_ENTRIES, self.memory // 2 - self._shared_bytes)
        lanes = min(_MOST_LANES, room // max(self._lane_bytes, 1))
        return lanes if lanes >= 16 else 1

    def run(self, evidence: Ints, context: Context, stream: int = 0) -> FiniteResult:
        """Answer each row. Runs of different `stream`s draw different random numbers."""
        rows, problem = len(evidence), self.problem
        evidence = np.ascontiguousarray(evidence, np.int64)
        result = FiniteResult(np.zeros(rows))
        if problem.task == "sum":
            result.beliefs = np.empty((rows, self._code.belief_start[-1]))
        elif problem.task == "max":
            result.states = np.empty((rows, len(problem.maximised)), np.int64)
        else:
            result.states = np.empty((rows, problem.draws, len(problem.targets)), np.int64)
        if rows == 1 or 0 < rows <= self.lanes:
            self._answer(evidence, result, stream, 0, context)
            return result

        rows_per_call = self.lanes * max(1, int(_CALL_ENTRIES / 4 / (self.lanes * self._work + 1)))

        def answer_some(first: int, inner: Context) -> None:
            for row in range(first, min(first + rows_per_call, rows), self.lanes):
                self._answer(evidence, result, stream, row, inner)

        each_needs = self.lanes * self._lane_bytes + self._shared_bytes
        for _ in share(answer_some, range(0, rows, rows_per_call), each_needs, context):
            pass
        return result

    def _answer(
        self, evidence: Ints, result: FiniteResult, stream: int, first: int, context: Context
    ) -> None:
        """Fill in the result for one group of rows."""
        rows = slice(first, first + self.lanes)
        evidence, log_weight = evidence[rows], result.log_weight[rows]
        if result.states is None:
            assert result.beliefs is not None
            self._pass(evidence, log_weight, result.beliefs[rows], _NO_UNIFORMS, context)
            return
        beliefs = np.empty((0, 0))
        if self.problem.task == "max":
            states = self._pass(evidence, log_weight, beliefs, _NO_UNIFORMS, context)
            result.states[rows] = states[:, 0, self._asked]
            return
        generator, draws = context.generator(stream, first), self.problem.draws
        for draw in range(0, max(draws, 1), max(self.draws_at_once, 1)):
            count = min(self.draws_at_once, draws - draw)
            uniforms = generator.random((len(evidence), count, len(self.circuit.sizes)))
            states = self._pass(evidence, log_weight, beliefs, uniforms, context)
            del uniforms
            result.states[rows, draw : draw + count] = states[:, :, self._asked]
            del states
            context.checkpoint((draw + count) / max(draws, 1))

    def _pass(
        self,
        evidence: Ints,
        log_weight: Floats,
        beliefs: Floats,
        uniforms: Floats,
        context: Context,
    ) -> Ints:
        """Go through the schedule once, and return the states that it chose."""
        lanes, nodes = len(evidence), len(self.circuit.nodes)
        draws = uniforms.shape[1] if len(uniforms) else self.draws_at_once
        states = np.zeros((lanes, draws, len(self.circuit.sizes)), np.int64)
        memory = (
            np.empty(lanes * self.schedule.room),
            np.empty((2, nodes), np.int64),
            np.empty(nodes),
        )
        for in_logs, slack in _ATTEMPTS:
            run = Run(evidence, uniforms, in_logs, slack, *memory, log_weight, beliefs, states)
            log_weight.fill(0.0)
            if self._follow(run, context):
                break
        return states

    def _follow(self, run: Run, context: Context) -> bool:
        lanes = len(run.evidence)
        work = lanes * self._work
        kernel = execute.sized(work)

        def call(first: int, end: int, share: range, pieces: int, finish: bool) -> bool:
            scratch = new_axes(), *new_buffers(lanes * self.schedule.largest)
            return kernel(
                self._code, run, *scratch, first, end, share.start, share.stop, pieces, finish
            )

        if work < _CALL_ENTRIES:
            return call(0, len(self.schedule.instructions), range(1), 1, True)
        spare_threads = (context.budget.memory - self.bytes) // _SCRATCH_BYTES
        spread = context.map if spare_threads >= context.budget.threads - 1 else map
        for first, end, pieces, done in self._stretches:
            if pieces > 1:
                entries = lanes * int(self.schedule.instructions[first, WORK])
                shares = _shares(pieces, max(context.budget.threads, entries // _CALL_ENTRIES))
                fine = True
                for outcome in spread(
                    partial(call, first, end, pieces=pieces, finish=False), shares
                ):
                    fine &= outcome
                    context.checkpoint()
                if not fine:
                    return False
            if not call(first, end, range(pieces == 1), pieces, True):
                return False
            context.checkpoint(done)
        return True

    @cached_property
    def _stretches(self) -> list[tuple[int, int, int, float]]:
        """Instructions for one call each, with the pieces of a large one and the fraction done."""
        instructions = self.schedule.instructions
        work = instructions[:, WORK] + float(_INSTRUCTION_ENTRIES)
        work[instructions[:, ACTION] == CHOOSE] += _CHOICE_ENTRIES * self.draws_at_once
        done = work.cumsum()
        large = np.flatnonzero(instructions[:, WORK] >= _SHARED_ENTRIES)
        regular = np.flatnonzero(np.diff(done // _CALL_ENTRIES)) + 1
        cuts = sorted({0, len(work), *regular.tolist(), *large.tolist(), *(large + 1).tolist()})
        return [
            (first, end, self._pieces(first), float(done[end - 1] / done[-1]))
            for first, end in zip(cuts, cuts[1:], strict=False)
        ]

    def _pieces(self, index: int) -> int:
        """Into how many pieces to cut an instruction, by fixing its result's slowest variables."""
        code = self._code
        action, subject, _, work = code.instructions[index].tolist()
        if work < _SHARED_ENTRIES:
            return 1
        if action == BELIEF:
            start, end = code.target_variable_start[subject : subject + 2]
        else:
            start, end = code.nodes[subject, [START, END]]
        lengths = code.sizes[code.variables[start:end]].tolist()
        pieces, remaining = 1, math.prod(lengths)
        for length in lengths:
            remaining //= length
            # Fixing a fast variable spoils the vectors, which only a checkpoint is worth.
            if work <= pieces * (_PIECE_ENTRIES if remaining >= 256 else 16 * _CALL_ENTRIES):
                break
            pieces *= length
        return pieces

    @cached_property
    def _asked(self) -> Ints:
        problem = self.problem
        asked = problem.maximised if problem.task == "max" else problem.targets.elements
        return self.circuit.variable[asked]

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
            circuit.first_chosen if problem.task == "max" else len(circuit.sizes),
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
            starts_of(targets.entries(tables.sizes).astype(np.int64)),
        )


class _OneThread(Context):
    """The context of one of several items that are under way together."""

    def __init__(self, outer: Context) -> None:
        super().__init__(Budget(outer.budget.memory, outer.budget.seconds), outer.seed)
        self._outer = outer

    def generator(self, *stream: int) -> np.random.Generator:
        return self._outer.generator(*stream)

    def checkpoint(self, done: float | None = None) -> None:
        self._outer.checkpoint()


def share(
    work: Callable[[T, Context], R], items: Sequence[T], each_needs: int, context: Context
) -> Iterator[R]:
    """`work` on each item in order, with as many under way as threads and memory allow."""
    if len(items) == 1:
        yield work(items[0], context)
        return
    fitting = max(context.budget.memory // each_needs, 1)
    wave = len(items) if fitting >= context.budget.threads else fitting
    inner, done = _OneThread(context), 0
    for first in range(0, len(items), max(wave, 1)):
        for result in context.map(lambda item: work(item, inner), items[first : first + wave]):
            done += 1
            context.checkpoint(done / len(items))
            yield result


def _shares(pieces: int, count: int) -> list[range]:
    count = min(count, pieces)
    return [range(pieces * k // count, pieces * (k + 1) // count) for k in range(count)]
