"""Writes functions over particles, whose numbers lie in `state` with a row for each quantity."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from pgmlang.base.errors import NotApplicable
from pgmlang.codegen.writer import Writer
from pgmlang.distributions import Choice, Law, Simple
from pgmlang.expr.build import apply, as_expr, check, constant, gather, select, stack, switch
from pgmlang.expr.nodes import Expr, Kind, Loop, Operand, Random, Symbol
from pgmlang.inference.nonlinear.stages import items
from pgmlang.views.chain import Feed, Term
from pgmlang.views.chain.terms import rewriter

BLOCK = 1024  # particles that share a stream of random numbers, and one call of a function


class Row(Symbol):
    """A particle's number in a row that is no cell's."""

    __slots__ = ("row",)

    def __init__(self, row: int, kind: Kind) -> None:
        super().__init__("", kind=kind)
        self.row = row


class ParticleWriter(Writer):
    """The function's index is the number of particles. A step's feeds are in `given`."""

    def __init__(self, nodes: Sequence[Random], columns: int) -> None:
        super().__init__()
        self._columns, self._particle = columns, Symbol("", BLOCK)
        self._count = self.index(BLOCK + 1)
        self._windows: dict[tuple[int, Kind], Expr] = {}
        self._nodes = set(nodes)
        self.placed = rewriter(lambda node, _: self._place(node))

    def row(self, row: int, kind: Kind = "real") -> Expr:
        """The current particle's number."""
        if (row, kind) not in self._windows:
            window = self.window("state", row * self._columns, (BLOCK,), kind)
            self._windows[row, kind] = gather(window, [self._particle])
        return self._windows[row, kind]

    def rows_read(self) -> list[int]:
        """All that `row` has been asked for."""
        return sorted({row for row, _ in self._windows})

    def entry(self, rows: range, position: Expr) -> Expr:
        """The current particle's number in one of some rows."""
        window = self.window("state", rows.start * self._columns, (len(rows), self._columns))
        return gather(window, [position, self._particle])

    def _place(self, node: Expr) -> Expr | None:
        if isinstance(node, Feed):
            return self.window("given", node.columns.start, node.shape, node.kind)
        if isinstance(node, Row):
            return self.row(node.row, node.kind)
        if isinstance(node, Random) and node in self._nodes:
            return self.row(node.first, node.kind)
        return None

    @contextmanager
    def particles(self) -> Iterator[None]:
        """A loop that reads what earlier ones have set."""
        with self.stage(), self.rows((Loop(self._particle, constant(0), self._count),)):
            yield

    @contextmanager
    def forgiving(self, row: int) -> Iterator[None]:
        """A loop in which a particle's fault sets its log weight, in `row`, to -inf."""
        with self.particles():
            flag = self.variable("True", "bool").text
            with self.flagging(flag):
                yield
            with self.nested(f"if not {flag}"):
                self.put(row, -math.inf)

    def put(self, row: int, value: Operand) -> None:
        self.assign(self.row(row), self.placed(as_expr(value)))

    def add(self, target: Expr, value: Expr) -> None:
        """In place, so that it may be done many times in one block."""
        place, amount = self.array(target), self.cast(self.value(self.placed(value)), "real")
        self.emit(f"{place.array}[{place.offset.text}] += {amount.text}")

    def place_of(self, scalar: Expr) -> int:
        """A cell's row, or -1 less the column of an element of a feed."""
        if isinstance(scalar, Random | Row):
            return scalar.first if isinstance(scalar, Random) else scalar.row
        column = self.array(self.placed(scalar)).offset.number
        if column is None:
            raise NotApplicable("the steps observe different elements")
        return -1 - int(column)

    def present(self, scalar: Expr) -> Expr:
        """Whether an element of a feed has a value at this step."""
        place = self.array(self.placed(scalar))
        number = self.load(place)
        return self.held(self.operate("eq", "bool", number, number))

    def log_weight(self, term: Term) -> Expr:
        """The term's, with the missing parts of an observation summed out."""
        if not term.optional or term.target is None:
            return term.log_weight
        seen = [self.present(item) for item in items(term.target)]
        if not term.target.shape:
            return select(seen[0], term.log_weight, 0.0)
        assert term.law
        partial = select(apply("or", False, *seen), marginal(term.law, term.target, seen), 0.0)
        return select(apply("and", True, *seen), term.log_weight, partial)


def marginal(law: Law, target: Expr, counted: Sequence[Expr]) -> Expr:
    """The log density of some coordinates of a vector, which is a fault unless it is Gaussian."""
    if isinstance(law, Choice):
        return switch(law.selector, [marginal(option, target, counted) for option in law.laws])
    if not isinstance(law, Simple) or law.distribution.name != "MvNormal":
        message = "only a part of this draw is observed, which a particle filter cannot weigh"
        if not any(flag.free for flag in counted):
            raise NotApplicable(message)
        return check(constant(0.0), apply("and", *counted), message)
    size, (mean, covariance) = len(counted), law.canonical

    def entry(i: int, j: int) -> Expr:
        own = gather(covariance, [constant(i), constant(j)])
        return select(counted[i] & counted[j], own, float(i == j))

    means = items(mean) if mean.shape else [mean] * size
    gaps = [select(c, x - m, 0.0) for c, x, m in zip(counted, items(target), means, strict=True)]
    masked = stack([stack([entry(i, j) for j in range(size)]) for i in range(size)])
    names = tuple(parameter.name for parameter in law.distribution.parameters)
    centred = replace(law, names=names, arguments=(stack([constant(0.0)] * size), masked))
    left_out = size - apply("add", 0.0, *counted)
    return centred.log_density(stack(gaps)) + left_out * (math.log(2 * math.pi) / 2)
