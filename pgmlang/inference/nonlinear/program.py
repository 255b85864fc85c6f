"""One kind of step, compiled: a generated function, and the tables by which the kernel runs it."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import product

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.base.errors import Error, ModelError
from pgmlang.codegen.writer import Writer
from pgmlang.expr.build import constant, gather, loop_over
from pgmlang.expr.derivatives import derivative
from pgmlang.expr.evaluate import Rows, value_of
from pgmlang.expr.nodes import Expr, Random, Symbol, nodes_of
from pgmlang.graph.variables import Variable
from pgmlang.inference.nonlinear.stages import Stage, Stages
from pgmlang.inference.nonlinear.step import READINGS, STAGE_FIELDS
from pgmlang.views.chain import Feed, Slice, Term
from pgmlang.views.chain.terms import rewriter

_MOST_UNROLLED = 16  # entries of an array


class Program:
    """The function reads rows from `state` and feeds from `given`, and fills `result`.

    That holds the readings' values and then, for each stage, a matrix with a line for each of its
    rows: the mean, the derivative by each row read, and the noise's root. `template` has all of
    it that never changes. `carried` are the cells that a step's belief is about.
    """

    def __init__(self, slice: Slice, targets: Sequence[Variable], unscented: bool) -> None:
        shown = (cell for variable in targets for cell in slice.current(variable).values())
        self.carried = list(dict.fromkeys([*slice.kept, *shown]))
        self._parts = parts = Stages(slice, self.carried)
        made = [row for stage in parts.stages for row in stage.rows]
        self._rows = {row: number for number, row in enumerate(parts.inherited + made)}
        self.inherited, self.row_count = slice.inherited, len(self._rows)
        self.readings = len(parts.readings)
        last = [*(row for row, _ in parts.readings), *parts.carried]
        self.last = np.array([self._rows[row] for row in last], np.int64)
        self.angular = np.array([row in parts.angular for row in self._rows], np.bool_)
        self._writer = Writer()
        self._fed = rewriter(lambda node, _: self._window(node) if isinstance(node, Feed) else None)
        self._templates = [np.zeros((self.readings, 1))]
        self._listed: list[int] = []
        self.columns = 0  # of noise, that all the stages add
        self._write_readings()
        stages = [self._write_stage(n, last, unscented) for n in range(len(parts.stages))]
        self.stages = np.array(stages, np.int64).reshape(-1, STAGE_FIELDS)
        self.listed = np.array(self._listed, np.int64)
        self.template = np.concatenate([part.ravel() for part in self._templates])
        self.function = self._writer.finish()

    def _window(self, feed: Feed) -> Random:
        return self._writer.window("given", feed.columns.start, feed.shape, feed.kind)

    def _write_readings(self) -> None:
        writer = self._writer
        with writer.stage(f"if index == {READINGS}"):
            for number, (_, value) in enumerate(self._parts.readings):
                with writer.flagging(""):  # NaN is a reading that is missing
                    writer.assign(writer.window("result", number, ()), self._fed(value))
            for term in self._parts.constants:
                with writer.nested(self._if_seen(term)):
                    writer.term(self._fed(term.log_weight))

    def _if_seen(self, term: Term) -> str:
        if not (term.optional and isinstance(term.target, Feed)):
            return ""
        return f"if given[{term.target.columns.start}] == given[{term.target.columns.start}]"

    def _reads(self, stages: Sequence[Stage]) -> list[Symbol]:
        read = {s for stage in stages for part in stage.expressions for s in part.free}
        return [row for row in self._rows if row in read]

    def _write_stage(self, number: int, last: list[Symbol], unscented: bool) -> list[int]:
        """Returns the stage's line of the table that `step.advance` describes."""
        writer, stage = self._writer, self._parts.stages[number]
        reads = self._reads([stage])
        slopes = [[derivative(o.mean, row) for row in reads] for o, _ in stage.outputs]
        curved = any(s and not s.free.isdisjoint(reads) for line in slopes for s in line)
        sampled = unscented and (curved or any(_jumps(o.mean, reads) for o, _ in stage.outputs))
        noises = sum(len(rows) for output, rows in stage.outputs if output.root)
        offset = sum(part.size for part in self._templates)
        self._templates.append(np.zeros((len(stage.rows), 1 + len(reads) + noises)))
        matrix = writer.window("result", offset, self._templates[-1].shape)
        firsts = np.cumsum([0, *(len(rows) for _, rows in stage.outputs)]).tolist()
        with writer.stage(f"if index >> 1 == {number}"):
            for row in reads:
                writer.bound[row] = writer.value(writer.window("state", self._rows[row], ()))
            for (output, _), first in zip(stage.outputs, firsts, strict=False):
                self._put(matrix, first, 0, output.mean)
            with writer.nested("if not index & 1"):
                noise = 1 + len(reads)
                for (output, rows), line, first in zip(stage.outputs, slopes, firsts, strict=False):
                    for column, slope in enumerate([] if sampled else line, 1):
                        self._put(matrix, first, column, slope)
                    self._put(matrix, first, noise, output.root)
                    noise += len(rows) if output.root else 0
        first = self._rows[stage.rows[0]]
        needed = {*last, *self._reads(self._parts.stages[number:])}.difference(reads)
        others = [row for row, at in self._rows.items() if at < first and row in needed]
        start = len(self._listed)
        self._listed += [self._rows[row] for row in reads + others]
        self.columns += noises + sampled * (len(reads) + first)
        return [start, len(reads), len(others), first, len(stage.rows), noises, offset, sampled]

    def _put(self, matrix: Random, row: int, column: int, value: Expr | None) -> None:
        """Set a scalar, a column or a block of the current stage's matrix."""
        if value is None:
            return
        height, width = (*value.shape, 1, 1)[:2]
        if not value.free:
            with suppress(Error):  # a fault counts only if the step is reached
                block = value_of(value).reshape(height, width)
                self._templates[-1][row : row + height, column : column + width] = block
                return
        if not value.shape:
            self._writer.assign(gather(matrix, [constant(row), constant(column)]), self._fed(value))
        elif height * width <= _MOST_UNROLLED:
            for i, j in product(range(height), range(width)):
                entry = gather(value, [constant(i), constant(j)][: len(value.shape)])
                self._put(matrix, row + i, column + j, entry)
        else:
            down, across = Symbol("", height), Symbol("", width)
            entry = gather(self._fed(value), [down, across][: len(value.shape)])
            with self._writer.rows((loop_over(down), loop_over(across))):
                self._writer.assign(gather(matrix, [row + down, column + across]), entry)

    def fault(self, point: Floats, frame: Floats, name: str, step: int) -> Error:
        """Why a step failed with its rows at `point`."""
        bound: dict[Expr, Floats] = {row: point[at : at + 1] for row, at in self._rows.items()}
        parts = [part for stage in self._parts.stages for part in stage.expressions]
        parts += [term.log_weight for term in self._parts.constants if not term.optional]
        feeds = {s: s.values(frame[None]) for e in parts for s in e.free if isinstance(s, Feed)}
        rows, where = (
            Rows(dict([*bound.items(), *feeds.items()])),
            f"{name} cannot take step {step}",
        )
        hint = "it evaluates the model about its estimate of the state, so that must be valid there"
        for part in parts:
            for feed in feeds.keys() & part.free:
                if np.isnan(frame[feed.columns]).any():
                    return ModelError(f"{where}: {feed.name} is missing, and the model reads it")
            try:
                rows.value(part)
            except Error as error:
                return ModelError(f"{where}: {error.message}", error.span, hint)
        return ModelError(f"{where}: a mean, its derivative or a spread is not finite", hint=hint)


def _jumps(node: Expr, rows: Sequence[Symbol]) -> bool:
    """Whether a function of these rows may be only piecewise linear."""
    return any(
        not part.free.isdisjoint(rows)
        and (part.kind != "real" or getattr(part, "name", "") in ("mod", "floordiv"))
        for part in nodes_of(node)
    )
