"""Writes the code for expressions, with the reverse steps of their loops and branches.

An array is computed one element at a time where it is read, unless an operation needs it whole.
The reverse step of a loop computes each row again, so nothing is recorded at run time.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import numpy as np

from pgmlang.base.arrays import Shape
from pgmlang.codegen.blocks import Block
from pgmlang.codegen.forms import scalar_form
from pgmlang.codegen.rewrites import rewritten
from pgmlang.codegen.scalars import Buffer, Scalars, Value
from pgmlang.codegen.tabulate import tabulated
from pgmlang.expr import derivatives
from pgmlang.expr.affine import affine
from pgmlang.expr.build import PAIRWISE, common_kind, constant, reduce_first_axis
from pgmlang.expr.nodes import (
    Apply,
    Check,
    Constant,
    Count,
    Data,
    Expr,
    Gather,
    Guard,
    Kind,
    Loop,
    Plate,
    Random,
    Reduce,
    Switch,
    Symbol,
    variables_in,
)
from pgmlang.expr.operations import OPERATIONS

T = TypeVar("T", Value, Buffer)

_LARGEST_INTEGER = 2.0**62


def strides_of(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _all_of(condition: Expr) -> Expr:
    return _all_of(reduce_first_axis("all", condition)) if condition.shape else condition


class Expressions(Scalars):
    """The scalar nodes. `Writer` adds the others."""

    def __init__(self, every_row: bool) -> None:
        super().__init__()
        self.every_row = every_row
        self.bound: dict[Symbol, Value] = {}
        self._made: dict[Any, Any] = {}
        self._checking = False

    def array(self, node: Expr) -> Buffer:
        """Where all the elements of an expression are, as reals."""
        raise NotImplementedError

    def floor_of(self, variable: Random) -> Block:
        """The outermost block in which a variable can be read."""
        raise NotImplementedError

    def value(self, node: Expr) -> Value:
        """A scalar expression, whose faults count in the current block."""
        if isinstance(node, Symbol):
            return self.bound[node]
        meaning = "value", self.meaning(node)
        if meaning not in self.known:
            self.known[meaning] = self.cast(self._value(node), node.kind)
        found: Value = self.known[meaning]
        return found

    def held(self, value: Value) -> Expr:
        """An expression that stands for a value."""
        if value.number is not None:
            return constant(value.number)
        symbol = Symbol("", None, value.kind)
        self.bound[symbol] = value
        return symbol

    def meaning(self, node: Expr) -> tuple[Any, ...]:
        return node, *(self.bound[symbol] for symbol in node.free)

    def once(self, key: Any, make: Callable[[], Any]) -> Any:
        """Nodes that are made from a node are kept, so that the reverse steps meet the same."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def simpler(self, node: Expr) -> Expr:
        found: Expr = self.once(
            ("simpler", node), lambda: rewritten(node, self.every_row, self._made)
        )
        return found

    def _value(self, node: Expr) -> Value:
        if isinstance(node, Constant):
            return self.number(node.value.item(), node.kind)
        if isinstance(node, Data):
            self.require(self.number(node.missing is None or not node.missing, "bool"))
            return self.load(self.table(node.value, node.kind == "real"), node.kind)
        if not self.is_lookup(node) and (table := self.precomputed(node, node.kind == "real")):
            low, high = table.interval
            settled = node.kind == "bool" and low == high
            return self.number(low, "bool") if settled else self.load(table, node.kind)
        if (simpler := self.simpler(node)) is not node:
            return self.value(simpler)
        if isinstance(node, Gather):
            return self.load(self.gathered(node, node.kind == "real"), node.kind)
        if isinstance(node, Check):
            self.check(node.condition)
            return self.value(node.value)
        if isinstance(node, Switch):
            return self._switch(node)
        if isinstance(node, Reduce):
            return self.hoisted(node, lambda: self._reduce(node))
        if isinstance(node, Apply) and not OPERATIONS[node.name].shape:
            return self._apply(node)
        return self.load(self.array(node), node.kind)

    def is_lookup(self, node: Expr) -> bool:
        """Whether a table of the node's values would save nothing."""
        if not isinstance(node, Gather):
            return bool(node.free) and affine(node) is not None
        base = node.base
        complete = isinstance(base, Constant) or (isinstance(base, Data) and base.missing is None)
        return complete and all(affine(index) for index in node.indices)

    def precomputed(self, node: Expr, real: bool) -> Buffer | None:
        """The place of the current row's value in a table, if the node reads no variable."""
        if node.random:
            return None
        symbols = sorted(node.free, key=lambda symbol: self._rank(self.bound[symbol]))
        intervals = {symbol: self.bound[symbol].interval for symbol in symbols}
        table = self.once((node, *intervals.items()), lambda: tabulated(node, intervals))
        if table is None:
            return None
        strides = strides_of(table.values.shape[: len(symbols)])
        corner = sum(
            int(intervals[s][0]) * stride for s, stride in zip(symbols, strides, strict=True)
        )
        steps = [
            *zip((self.bound[s] for s in symbols), strides, strict=True),
            (self.number(-1), corner),
        ]
        if table.sound is not None:
            self.require(self.load(self.moved(self.table(table.sound, False), steps), "bool"))
        size = math.prod(node.shape)
        return self.moved(self.table(table.values, real), [(v, n * size) for v, n in steps])

    @staticmethod
    def _rank(value: Value) -> tuple[int, str]:
        """An order of symbols, outermost first, that is the same in every process."""
        return value.block.loops, value.text

    def gathered(self, node: Gather, real: bool) -> Buffer:
        base = node.base
        positions = [self.position(*pair) for pair in zip(node.indices, base.shape, strict=False)]
        if 0 in base.shape:
            return self.table(np.zeros(math.prod(node.shape) + 1, np.int64), real)
        steps = list(zip(positions, strides_of(base.shape), strict=False))
        if isinstance(base, Data) and base.missing is not None:
            gaps, axes = base.missing, tuple(range(len(positions), len(base.shape)))
            present = self.once((base, axes), lambda: ~gaps.any(axis=axes))
            places = list(zip(positions, strides_of(present.shape), strict=True))
            self.require(self.load(self.moved(self.table(present, False), places), "bool"))
        if isinstance(base, Constant | Data):
            return self.moved(self.table(base.value, real), steps)
        return self.moved(self.array(base), steps)

    def position(self, index: Expr, size: int) -> Value:
        """An index that is safe to use: out of range it is a fault, and is 0."""
        position = self.cast(self.value(index), "int")
        if position.interval[0] >= 0 and position.interval[1] < size:
            return position
        above = self.operate("ge", "bool", position, self.number(0))
        below = self.operate("lt", "bool", position, self.number(size))
        inside = self.operate("and", "bool", above, below)
        self.require(inside)
        return self.operate("mul", "int", position, self.cast(inside, "int"))

    def check(self, condition: Expr) -> None:
        """Count it as a fault unless all of a condition holds."""
        outer, self._checking = self._checking, True
        self.require(self.value(self.once(("all", condition), lambda: _all_of(condition))))
        self._checking = outer

    def _apply(self, node: Apply) -> Value:
        name, kind = node.name, node.kind
        if name in ("and", "or"):
            return self._short_circuit(node)
        taken: Kind = "real" if name == "floor" else kind
        if kind == "bool" and name != "not":
            taken = common_kind(node.children)
        arguments = [self.cast(self.value(child), taken) for child in node.children]
        if kind == "bool" and taken == "real" and not self._checking:
            for argument in arguments:  # a comparison would hide a NaN
                if argument.number is None:
                    self.require(self.operate("eq", "bool", argument, argument))
        if name in ("div", "floordiv", "mod") and not arguments[1].number:
            self.require(self.cast(arguments[1], "bool"))
        if name == "div" and (arguments[0].active or arguments[1].active):
            inverse = self.operate("div", kind, self.number(1, kind), arguments[1])
            return self.operate("mul", kind, arguments[0], inverse)
        result = self.operate(name, "real" if name == "floor" else kind, *arguments)
        small = max(map(abs, result.interval)) < _LARGEST_INTEGER
        if kind == "int" and name in ("mul", "pow", "floor") and not small:
            rough = self.operate(name, "real", *(self.cast(a, "real") for a in arguments))
            size = self.operate("abs", "real", rough)
            self.require(self.operate("lt", "bool", size, self.number(_LARGEST_INTEGER, "real")))
        return result

    def _short_circuit(self, node: Apply) -> Value:
        result = self.cast(self.value(node.children[0]), "bool")
        for child in node.children[1:]:
            with self.apart() as needs:
                value = self.cast(self.value(child), "bool")
            settled = result if node.name == "or" else self.operate("not", "bool", result)
            for need in needs:
                self.require(self.operate("or", "bool", settled, need))
            result = self.operate(node.name, "bool", result, value)
        return result

    def slope(self, name: str, arguments: Sequence[Value], result: Value, position: int) -> Value:
        held = [self.held(argument) for argument in arguments]
        outer, self._checking = self._checking, True
        slope = self.value(derivatives.partial(name, held, self.held(result), position))
        self._checking = outer
        return self.cast(slope, "real")

    def branches(self, selector: Value, count: int) -> Iterator[tuple[int, str]]:
        """Each position that a selector may have, and the header of its branch."""
        if selector.number is not None:
            yield int(selector.number), ""
        elif count == 2:
            yield from ((1, f"if {selector.text}"), (0, "else"))
        else:
            yield from ((at, f"if {selector.text} == {at}") for at in range(count))

    def _switch(self, node: Switch) -> Value:
        selector = self.value(node.selector)
        if selector.number is not None:
            return self.value(node.branches[int(selector.number)])
        return self.hoisted(node, lambda: self._branch(node))

    def _branch(self, node: Switch) -> Value:
        selector = self.value(node.selector)
        result = self.variable(self.number(0, node.kind).text, node.kind)
        taken = []
        for position, header in self.branches(selector, len(node.branches)):
            with self.nested(header) as block:
                value = self.cast(self.value(node.branches[position]), node.kind)
                self.emit(f"{result.text} = {value.text}")
            taken.append((header, block, value))

        def pull_back(adjoint: Value) -> None:
            for header, block, value in taken:
                with self.nested(header, block):
                    self.pull(value, adjoint, result.maybe_idle)
                    self.unwind()

        return self._taped(result, any(value.active for _, _, value in taken), pull_back)

    def _taped(self, result: Value, active: bool, pull_back: Callable[[Value], None]) -> Value:
        def step() -> None:
            if adjoint := self.adjoint(result):
                pull_back(adjoint)

        if active:
            result.active = True
            self.record(step)
        return result

    def record(self, step: Callable[[], None]) -> None:
        """Put on the tape a reverse step that evaluates expressions again."""
        bound = dict(self.bound)

        def replay() -> None:
            outer, self.bound = self.bound, self.bound | bound
            with self.flagging(""):
                step()
            self.bound = outer

        self.block.tape.append(replay)

    @contextmanager
    def rows(self, plate: Plate, unwinding: bool = False) -> Iterator[None]:
        """A block for each row of a plate with no `Count`, which may end with its reverse steps."""
        outer = self.bound
        self.bound = dict(outer)
        with ExitStack() as blocks:
            for clause in plate:
                assert not isinstance(clause, Count)
                if isinstance(clause, Guard):
                    blocks.enter_context(self.nested(f"if {self.value(clause.condition).text}"))
                else:
                    start, stop = self._end(clause.start), self._end(clause.stop)
                    loop = self.counting(start, stop, length=_mean_length(clause))
                    self.bound[clause.symbol] = blocks.enter_context(loop)
                if unwinding:
                    blocks.callback(self.unwind)
            yield
        self.bound = outer

    def _end(self, bound: Expr) -> Value:
        form = affine(bound)
        if form and not form.slopes:
            return self.number(form.offset)
        return self.cast(self.value(bound), "int")

    def _reduce(self, node: Reduce) -> Value:
        name, kind = PAIRWISE[node.reduction], node.kind
        if name in ("min", "max"):
            return self._extreme(node)
        result = self.variable(self.number(name in ("mul", "and"), kind).text, kind)
        with self.rows(node.plate):
            body = self.cast(self.value(node.body), kind)
            self.emit(f"{result.text} = {scalar_form(name, [result.text, body.text])}")

        def pull_back(adjoint: Value) -> None:
            with self.rows(node.plate, unwinding=True):
                term, share = self.value(node.body), adjoint
                if name == "mul":
                    others = f"divide({result.text}, {term.text}) if {term.text} != 0 else 0.0"
                    share = self.variable(f"times({adjoint.text}, {others})")
                self.pull(term, share, result.maybe_idle)

        return self._taped(result, body.active, pull_back)

    def _extreme(self, node: Reduce) -> Value:
        """A `min` or a `max`, whose adjoint goes to the row that won."""
        result = self.variable(self.number(0, node.kind).text, node.kind)
        row, winner = self.variable("0", "int").text, self.variable("-1", "int")
        with self.rows(node.plate):
            body = self.cast(self.value(node.body), node.kind)
            self.require(self.operate("eq", "bool", body, body))
            beats = f"{body.text} {'<' if node.reduction == 'min' else '>'} {result.text}"
            with self.nested(f"if {winner.text} < 0 or {beats}"):
                self.emit(f"{winner.text}, {result.text} = {row}, {body.text}")
            self.emit(f"{row} += 1")
        self.require(self.operate("ge", "bool", winner, self.number(0)))

        def pull_back(adjoint: Value) -> None:
            self.emit(f"{row} = 0")
            with self.rows(node.plate, unwinding=True):
                share = self.variable(f"{adjoint.text} if {row} == {winner.text} else 0.0")
                self.pull(self.value(node.body), share, maybe_idle=True)
                self.emit(f"{row} += 1")

        return self._taped(result, body.active, pull_back)

    def hoisted(self, node: Expr, write: Callable[[], T]) -> T:
        """Write statements for a node once, outside the loops on which it does not depend."""
        meaning = "statements", bool(node.shape), self.meaning(node)
        found: tuple[T, Value | None] | None = self.recall(meaning)
        if found is None:
            variables = list(variables_in(node))
            blocks = [self.bound[symbol].block for symbol in node.free]
            home = self.home(*blocks, *map(self.floor_of, variables))
            flag = Value(self.fresh("sound"), "bool", home, (0, 1))
            with self._within(home), self.flagging(flag.text):
                self.emit(f"{flag.text} = True", flag.text)
                result = write()
            found = home.shared[meaning] = result, flag if flag.text in self.flags_used else None
        if found[1]:
            self.require(found[1])
        return found[0]

    @contextmanager
    def _within(self, home: Block) -> Iterator[None]:
        outer = self.block, self.known
        self.block, self.known = home, type(self.known)()
        yield
        self.block, self.known = outer


def _mean_length(loop: Loop) -> float | None:
    """Of a loop whose ends are looked up side by side, which covers only a part of their range."""
    match loop.start, loop.stop:
        case Gather(base=Data(value=starts)), Gather(base=Data(value=stops)):
            if starts.shape == stops.shape and starts.size:
                return float(abs(stops - starts).mean())
    return None
