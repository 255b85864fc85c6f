"""Scalar code: each value is computed once, outside all the loops that it can be, and has a
reverse step that passes its adjoint on to its arguments."""

import math
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array
from pgmlang.codegen.blocks import Block, Blocks
from pgmlang.codegen.forms import scalar_form
from pgmlang.codegen.intervals import ANYTHING, EITHER, Interval, interval_of
from pgmlang.expr.nodes import Kind

_LARGEST_LITERAL = 8  # a size up to here is worth code of its own
_REAL_LITERALS = (0.0, 0.5, 1.0, 2.0, math.inf)
_NEUTRAL = {"add": 0, "mul": 1, "and": True, "or": False}
_TYPES = {"bool": bool, "int": int, "real": float}
# The array that holds the adjoints of each array.
ADJOINTS = {"state": "state_pulls", "work": "work_pulls", "given": "result"}


@dataclass(eq=False)
class Value:
    """A name or a literal in the code, which can be read in `block` and all within it."""

    text: str
    kind: Kind
    block: Block
    interval: Interval = ANYTHING
    number: float | None = None  # if it is known now
    active: bool = False  # whether the gradient flows through it
    pulls: list["Value"] = field(default_factory=list)  # its adjoint is the sum of these
    gathered: "Value | None" = None  # and of this variable, which inner blocks add to
    maybe_idle: bool = False  # its adjoint may be 0 because it is undefined and was not used


@dataclass(frozen=True)
class Buffer:
    """A flat array in the code: `array` from `offset` on, which can be read within `block`."""

    array: str
    offset: Value
    block: Block
    active: bool = False
    interval: Interval = ANYTHING


class Scalars(Blocks):
    """Nothing that is written here can fail, so it may run before the test that guards it. A
    fault is a condition in `needs`, which counts only in the block that asked for the value."""

    def __init__(self) -> None:
        super().__init__()
        self.needs: dict[Value, None] = {}
        self.flag = "sound"  # the variable that a failed need clears
        self.flags_used: set[str] = set()
        self.known: ChainMap[Any, Any] = ChainMap()  # results whose needs are already counted

    def number(self, number: float, kind: Kind = "int") -> Value:
        number = _TYPES[kind](number)
        found: Value | None = self.root.shared.get((kind, number))
        if found is None:
            size = abs(number)
            if size in _REAL_LITERALS if kind == "real" else size <= _LARGEST_LITERAL:
                found = Value(repr(number).replace("inf", "np.inf"), kind, self.root)
            else:
                found = self.slot(number, kind)
            found.number, found.interval = number, (number, number)
            self.root.shared[kind, number] = found
        return found

    def slot(self, number: float, kind: Kind = "int") -> Value:
        """A scalar that is read from a pool."""
        pool, name = "reals" if kind == "real" else "ints", self.fresh("c")
        self.emit(f"{name} = {pool}[{len(self.pools[pool].scalars)}]", name, self.root)
        self.pools[pool].scalars.append(number)
        return Value(name, kind, self.root)

    def table(self, values: Array, real: bool) -> Buffer:
        """An array that is read from a pool."""
        name = "reals" if real else "ints"
        found: tuple[Buffer, Array] | None = self.root.shared.get((name, id(values)))
        if found is None:
            self.pools[name].arrays.append(values)
            self.pools[name].starts.append(len(self.pools["ints"].scalars))
            ends = (values.min().item(), values.max().item()) if values.size else ANYTHING
            interval = ANYTHING if np.isnan(ends).any() else ends
            found = Buffer(name, self.slot(0), self.root, interval=interval), values
            self.root.shared[name, id(values)] = found
        return found[0]

    def variable(self, start: str, kind: Kind = "real") -> Value:
        """A new variable of the current block, which the caller may go on to assign."""
        name = self.fresh()
        self.emit(f"{name} = {start}")
        return Value(name, kind, self.block, EITHER if kind == "bool" else ANYTHING)

    def computed(
        self, text: str, kind: Kind, *blocks: Block, interval: Interval = ANYTHING
    ) -> Value:
        """The value of some text with no effects, which reads only what `blocks` hold."""
        found: Value | None = self.recall(text)
        if found is None:
            home, name = self.home(*blocks), self.fresh()
            self.emit(f"{name} = {text}", name, home)
            found = Value(name, kind, home, EITHER if kind == "bool" else interval)
            home.shared[text] = found
        return found

    def cast(self, value: Value, kind: Kind) -> Value:
        if value.kind == kind:
            return value
        if value.number is not None and math.isfinite(value.number):
            return self.number(value.number, kind)
        if kind == "bool":
            return self.operate("ne", kind, value, self.number(0, value.kind))
        call = "np.float64" if kind == "real" else "whole" if value.kind == "real" else "np.int64"
        return self.computed(f"{call}({value.text})", kind, value.block, interval=value.interval)

    def operate(self, name: str, kind: Kind, *arguments: Value) -> Value:
        """An operation that has a scalar form, on arguments of the kinds that it takes."""
        if name == "times" and arguments[0].number:
            name = "mul"
        if name in _NEUTRAL or name in ("min", "max"):
            kept = [a for a in arguments if a.number is None or a.number != _NEUTRAL.get(name)]
            if len(kept) != 2:
                kept.sort(key=lambda argument: argument.block.loops)
                return reduce(partial(self.operate, name, kind), kept or arguments[:1])
            arguments = tuple(kept)
        interval = interval_of(name, [argument.interval for argument in arguments])
        all_known = all(argument.number is not None for argument in arguments)
        if interval[0] == interval[1] and (kind == "bool" or all_known):
            return self.number(interval[0], kind)
        text = scalar_form(name, [argument.text for argument in arguments])
        result = self.computed(text, kind, *(a.block for a in arguments), interval=interval)
        if kind == "real" and not result.active and any(a.active for a in arguments):
            result.active = True
            result.block.tape.append(lambda: self._pull_back(name, arguments, result))
        return result

    def affine(self, offset: Value, terms: Sequence[tuple[Value, int]]) -> Value:
        """`offset` plus each value times its stride."""
        steps = [self.operate("mul", "int", value, self.number(stride)) for value, stride in terms]
        return self.operate("add", "int", offset, *steps)

    def moved(self, buffer: Buffer, terms: Sequence[tuple[Value, int]]) -> Buffer:
        offset = self.affine(buffer.offset, terms)
        return Buffer(buffer.array, offset, buffer.block, buffer.active, buffer.interval)

    def load(self, buffer: Buffer, kind: Kind = "real") -> Value:
        """The first number of a buffer."""
        stored: Kind = "int" if buffer.array == "ints" else "real"
        text, blocks = f"{buffer.array}[{buffer.offset.text}]", (buffer.block, buffer.offset.block)
        value = self.computed(text, stored, *blocks, interval=buffer.interval)
        if buffer.active and kind == "real" and not value.active:
            value.active = True

            def pull_back() -> None:
                if adjoint := self.adjoint(value):
                    self.emit(f"{ADJOINTS[buffer.array]}[{buffer.offset.text}] += {adjoint.text}")

            value.block.tape.append(pull_back)
        return self.cast(value, kind)

    def pointer(self, buffer: Buffer, adjoints: bool = False) -> str:
        array = ADJOINTS[buffer.array] if adjoints else buffer.array
        return f"shifted({array}, {buffer.offset.text})"

    def require(self, condition: Value) -> None:
        if not condition.number:
            self.needs[condition] = None

    @contextmanager
    def apart(self) -> Iterator[dict[Value, None]]:
        """Collect needs without counting them."""
        outer = self.needs, self.known
        self.needs, self.known = {}, self.known.new_child()
        yield self.needs
        self.needs, self.known = outer

    @contextmanager
    def nested(self, header: str = "", block: Block | None = None) -> Iterator[Block]:
        """A block under a header such as `if v3`, or under none."""
        block = block or Block(self.block)
        with self.opened(header, block), self.apart():
            yield block
            self.settle()

    def settle(self) -> None:
        """Count the needs so far."""
        if self.needs and self.flag:
            self.flags_used.add(self.flag)
            self.emit(" & ".join([f"{self.flag} = {self.flag}", *(n.text for n in self.needs)]))
        self.needs.clear()

    @contextmanager
    def counting(
        self, start: Value, stop: Value, backwards: bool = False, length: float | None = None
    ) -> Iterator[Value]:
        """A loop over `start..<stop`. Its mean `length`, if known, is what its work counts for."""
        if start.number is not None and stop.number == start.number + 1:
            with self.nested():  # a loop takes Numba as long as a dozen statements
                yield start
            return
        name, (low, _), (_, high) = self.fresh("i"), start.interval, stop.interval
        if stop.number == _LARGEST_LITERAL and not self.block.loops:
            # LLVM makes no vectors of a loop that it knows to be short. An inner one it unrolls.
            stop = self.slot(stop.number)
        ends = (
            f"{stop.text} - 1, {start.text} - 1, -1" if backwards else f"{start.text}, {stop.text}"
        )
        repeats = length or (high - low if math.isfinite(high - low) else 10)
        with self.nested(
            f"for {name} in range({ends})", Block(self.block, max(repeats, 1))
        ) as body:
            yield Value(name, "int", body, (low, max(high - 1, low)))

    @contextmanager
    def flagging(self, flag: str) -> Iterator[None]:
        """Count needs in another variable, or with "" not at all."""
        outer, self.flag = self.flag, flag
        with self.apart():
            yield
            self.settle()
        self.flag = outer

    def pull(self, value: Value, amount: Value, maybe_idle: bool = False) -> None:
        """Add to a value's adjoint."""
        if not value.active or amount.number == 0:
            return
        value.maybe_idle |= maybe_idle
        if value.block is self.block:
            value.pulls.append(amount)
            return
        if value.gathered is None:
            value.gathered = Value(self.fresh("d"), "real", value.block)
            self.emit(f"{value.gathered.text} = 0.0", block=value.block)
        value.maybe_idle = True
        self.emit(f"{value.gathered.text} += {amount.text}")

    def adjoint(self, value: Value) -> Value | None:
        parts = value.pulls + ([value.gathered] if value.gathered else [])
        return self.operate("add", "real", *parts) if parts else None

    def _pull_back(self, name: str, arguments: Sequence[Value], result: Value) -> None:
        adjoint = self.adjoint(result)
        for position, argument in enumerate(arguments):
            if adjoint and argument.active:
                with self.apart():
                    slope = self.slope(name, arguments, result, position)
                plain = name == "mul" and not result.maybe_idle
                plain |= adjoint.number is not None or slope.number is not None
                amount = self.operate("mul" if plain else "times", "real", adjoint, slope)
                self.pull(argument, amount, result.maybe_idle)

    def slope(self, name: str, arguments: Sequence[Value], result: Value, position: int) -> Value:
        """An operation's derivative by one argument."""
        raise NotImplementedError
