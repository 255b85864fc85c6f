"""Takes a long schedule in stages, to stop between them and to share out large products."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from pgmlang.base.arrays import NO_INTS, Ints
from pgmlang.inference.context import Context
from pgmlang.inference.exact.circuit import END, FIRST, PARENT, SECOND, SOURCE, START
from pgmlang.inference.exact.machine import Code, Run, execute, operands
from pgmlang.inference.exact.schedule import (
    ACTION,
    BELIEF,
    CHOOSE,
    GRADIENT,
    INSTRUCTION_COST,
    SUBJECT,
    WORK,
    Schedule,
)
from pgmlang.potentials.axes import new_axes
from pgmlang.potentials.matrices import Table, multiply_as_matrices
from pgmlang.potentials.product import new_buffers

T = TypeVar("T")

STAGE_COST = 1 << 23  # about 4 ms, or 0.1 s if it needs logs
_LARGE = 1 << 20  # the work in a product that has a stage of its own
_PIECE = 1 << 18
_SHORTEST_PIECE = 256  # entries in a row; fixing a faster variable spoils the vectors
_LEAST_REUSE_FOR_BLAS = 12  # the work for each entry that must be copied


class Stage(NamedTuple):
    """Some small instructions, or one large product."""

    first: int
    end: int
    pieces: int
    as_matrices: bool
    done: float


def matrix_products(
    nodes: Ints, schedule: Schedule, first_maximised: int, room: int
) -> tuple[Ints, int]:
    """The instructions that BLAS does sooner with copies within `room`, and the most it copies."""
    if schedule.largest < _LARGE:
        return NO_INTS, 0
    instructions, entries = schedule.instructions, schedule.entries
    large = np.flatnonzero((instructions[:, WORK] >= _LARGE) & (instructions[:, ACTION] != BELIEF))
    subject = instructions[large, SUBJECT]
    product = np.where(instructions[large, ACTION] == GRADIENT, nodes[subject, PARENT], subject)
    sums = (nodes[product, FIRST] >= 0) & (nodes[product, SOURCE] < first_maximised)
    large, product = large[sums], product[sums]
    copied = entries[product] + entries[nodes[product, FIRST]] + entries[nodes[product, SECOND]]
    suits = (copied <= room) & (instructions[large, WORK] >= _LEAST_REUSE_FOR_BLAS * copied)
    return large[suits], int(copied[suits].max(initial=0))


def stages_of(code: Code, as_matrices: Ints, choice_cost: int) -> list[Stage]:
    instructions = code.instructions
    cost = instructions[:, WORK] + float(INSTRUCTION_COST)
    cost[instructions[:, ACTION] == CHOOSE] += choice_cost
    done = cost.cumsum()
    large = np.flatnonzero(instructions[:, WORK] >= _LARGE)
    regular = np.flatnonzero(np.diff(done // STAGE_COST)) + 1
    cuts = sorted({0, len(cost), *regular.tolist(), *large.tolist(), *(large + 1).tolist()})
    for_blas = set(as_matrices.tolist())
    return [
        Stage(first, end, _pieces(code, first), first in for_blas, done[end - 1] / done[-1])
        for first, end in pairwise(cuts)
    ]


def run_whole(code: Code, run: Run, largest: int, cost: float) -> bool:
    """Carry out every instruction in one call, or return False if the numbers need logs."""
    scratch = new_axes(), *new_buffers(largest)
    return execute.sized(cost)(code, run, *scratch, 0, len(code.instructions), 0, 1, 1, True)


def run_stages(
    code: Code, run: Run, largest: int, stages: list[Stage], threads: int, context: Context
) -> bool:
    """The same in stages. Pieces are independent of `threads`, and so then are the results."""
    kernel = execute.sized(STAGE_COST * len(stages))

    def call(stage: Stage, finish: bool, pieces: range) -> bool:
        scratch = new_axes(), *new_buffers(largest)
        first, end = stage.first, stage.end
        return kernel(
            code, run, *scratch, first, end, pieces.start, pieces.stop, stage.pieces, finish
        )

    def for_each(work: Callable[[T], object], shares: Iterable[T]) -> None:
        for _ in (context.map if threads > 1 else map)(work, shares):
            context.checkpoint()

    for stage in stages:
        remaining = range(stage.pieces)
        as_matrices = stage.as_matrices and not run.in_logs
        if as_matrices or stage.pieces > 1:
            remaining = range(0)
            if not call(stage, False, remaining):
                return False
            if as_matrices:
                multiply_as_matrices(*_tables(code, run, stage.first), for_each)
            else:
                count = max(threads, code.instructions[stage.first, WORK] // STAGE_COST)
                for_each(partial(call, stage, False), _shares(stage.pieces, int(count)))
        if not call(stage, True, remaining):
            return False
        context.checkpoint(stage.done)
    return True


def _pieces(code: Code, index: int) -> int:
    """Into how many pieces to cut an instruction, by fixing its result's slowest variables."""
    action, subject, _, work = code.instructions[index].tolist()
    if work < _LARGE:
        return 1
    if action == BELIEF:
        start, end = code.target_variable_start[subject : subject + 2]
    else:
        start, end = code.nodes[subject, [START, END]]
    scope = laid_out = code.variables[start:end]
    if action == BELIEF:  # its time goes into reading the host, and not into its few entries
        laid_out = code.variables[slice(*code.nodes[code.host[subject], [START, END]])]
    pieces = 1
    for variable in scope:
        remaining = code.sizes[laid_out[laid_out > variable]].prod()
        if work <= pieces * (_PIECE if remaining >= _SHORTEST_PIECE else 2 * STAGE_COST):
            break
        pieces *= int(code.sizes[variable])
    return pieces


def _shares(pieces: int, count: int) -> list[range]:
    count = min(count, pieces)
    return [range(pieces * k // count, pieces * (k + 1) // count) for k in range(count)]


def _tables(code: Code, run: Run, index: int) -> tuple[Table, Table, Table]:
    """The result of an instruction, and the two tables that it multiplies."""

    def table(node: int, address: int) -> Table:
        variables = code.variables[code.nodes[node, START] : code.nodes[node, END]].tolist()
        return Table(run.work[address:], {v: code.sizes[v] for v in variables if code.sizes[v] > 1})

    action, node, address, _ = code.instructions[index].tolist()
    one, other = operands(code.nodes, code.host, action, node)
    left, right = run.address[int(action == GRADIENT), one], run.address[0, other]
    return table(node, address), table(one, left), table(other, right)
