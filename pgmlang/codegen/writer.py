"""Writes one generated function: a sum of log weights, assignments, and their gradient."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from pgmlang.base.arrays import Shape
from pgmlang.codegen.blocks import Block
from pgmlang.codegen.expressions import Expressions, strides_of
from pgmlang.codegen.forms import ARRAY_FORMS
from pgmlang.codegen.function import Function
from pgmlang.codegen.scalars import ADJOINTS, Buffer, Value
from pgmlang.expr.build import apply, gather, loop_over
from pgmlang.expr.nodes import (
    Apply,
    Build,
    Check,
    Constant,
    Data,
    Expr,
    Gather,
    Kind,
    Plate,
    Random,
    Reduce,
    Stack,
    Switch,
    Symbol,
)
from pgmlang.expr.operations import OPERATIONS


class Writer(Expressions):
    """A variable is read from `state` at its elements' ids, unless `place` has put it elsewhere.

    The gradient is by the variables in `active`. `every_row` is false for a function that visits
    only a few rows of a plate in each call.
    """

    def __init__(self, active: Collection[Random] = (), every_row: bool = True) -> None:
        super().__init__(every_row)
        self.active = set(active)
        self._places: dict[Random, Buffer] = {}
        self._floor = self.root  # no read of a variable moves out of this block
        self._floors: dict[Random, Block] = {}
        self._room = 0
        self._room_slot = len(self.pools["ints"].scalars)
        room = self.slot(0).text
        self.emit(f"work_pulls = shifted(work, {room})", "work_pulls")
        self.emit(f"state_pulls = shifted(work_pulls, {room})", "state_pulls")
        self.emit("total = 0.0")
        self.emit("sound = True")

    def index(self, extent: int | None = None) -> Symbol:
        """The function's integer argument, which the caller keeps below `extent` if that is set."""
        symbol = Symbol("", extent)
        interval = (-math.inf, math.inf) if extent is None else (0, max(extent - 1, 0))
        self.bound[symbol] = Value("index", "int", self.root, interval)
        return symbol

    def place(self, variable: Random, array: str, offset: int = 0) -> None:
        """Have a variable lie in `state`, `given` or `result`, from an offset on."""
        self._places[variable] = Buffer(array, self.number(offset), self.root)

    def window(self, array: str, offset: int, shape: Shape, kind: Kind = "real") -> Random:
        """A new variable that is a part of `state`, `given` or `result`."""
        variable = Random("", -1, shape, kind)
        self.place(variable, array, offset)
        return variable

    def scratch(self, shape: Shape) -> Random:
        """A new variable in `work`, to be filled in the current block."""
        variable = Random("", -1, shape, "real")
        self._places[variable] = self._allocate(math.prod(shape))
        return variable

    @contextmanager
    def stage(self, header: str = "", only: Iterable[Random] | None = None) -> Iterator[None]:
        """A block out of which no read moves, of any variable or `only` of these.

        Assign a variable in one stage, and read it in a later one.
        """
        outer = self._floor, self._floors
        with self.nested(header) as block:
            if only is None:
                self._floor, self._floors = block, {}
            else:
                self._floors = self._floors | dict.fromkeys(only, block)
            yield
        self._floor, self._floors = outer

    def term(self, node: Expr) -> None:
        """Add a scalar to the total. `unwind`, at the end of a block, writes its gradient."""
        parts = _summands(self.simpler(node))
        plain = [part for part in parts if not self._splits(part)]
        if plain:
            value = self.cast(self.value(apply("add", *plain)), "real")
            if value.number != 0:
                self.emit(f"total += {value.text}")
            self.pull(value, self.number(1, "real"))
        for part in parts:
            if part not in plain:
                self._structured_term(part)

    def terms(self, plate: Plate, node: Expr) -> None:
        """Add a scalar to the total for each row of a plate, with the rows' reverse steps."""
        with self.rows(plate, unwinding=True):
            self.term(node)

    def _splits(self, node: Expr) -> bool:
        if isinstance(node, Reduce):
            return node.random and node.reduction == "sum" and not self.block.loops
        return node.random and isinstance(node, Check | Switch)

    def _structured_term(self, node: Expr) -> None:
        """Since a term's adjoint is known to be 1, a loop or branch need not run twice."""
        if isinstance(node, Check):
            self.check(node.condition)
            self.term(node.value)
        elif isinstance(node, Switch):
            for position, header in self.branches(self.value(node.selector), len(node.branches)):
                with self.nested(header):
                    self.term(node.branches[position])
                    self.unwind()
        elif isinstance(node, Reduce):
            self.terms(node.plate, node.body)

    def guarded(self, node: Expr) -> Expr:
        """A scalar log weight that is -inf where it has a fault, which then counts no further."""
        flag = self.variable("True", "bool").text
        with self.flagging(flag):
            value = self.cast(self.value(node), "real").text
        return self.held(self.variable(f"{value} if {flag} & ({value} < np.inf) else -np.inf"))

    def assign(self, target: Expr, value: Expr) -> None:
        """Set a variable, or a `gather` of one, to a value of the same shape. NaN is a fault."""
        place = self.array(target)

        def store(element: Value, cell: Buffer) -> None:
            self.emit(f"{cell.array}[{cell.offset.text}] = {element.text}")
            self.require(self.operate("eq", "bool", element, element))

        self._each_element(value, place, store)

    def pull_assigned(self, target: Expr, value: Expr) -> None:
        """The reverse step of `assign`."""
        with self.flagging(""):
            self._each_element(value, self.array(target), self._pull_from)

    def clear_adjoints(self, variable: Random) -> None:
        size = self.number(math.prod(variable.shape)).text
        self.emit(f"clear({self.pointer(self.array(variable), adjoints=True)}, {size})")

    def finish(self, state_size: int = 0) -> Function:
        """`state_size` is the length of the state, if there is a gradient."""
        self.settle()
        self.emit("return total if sound & (total < np.inf) else -np.inf")
        self.pools["ints"].scalars[self._room_slot] = self._room
        return self.packaged(self._room * (2 if state_size else 1) + state_size + 1)

    def floor_of(self, variable: Random) -> Block:
        made = self._places[variable].block if variable in self._places else self.root
        return max(made, self._floors.get(variable, self._floor), key=lambda b: len(b.chain))

    def array(self, node: Expr) -> Buffer:
        if isinstance(node, Random):
            place = self._places.get(node) or Buffer("state", self.number(node.first), self.root)
            return replace(place, block=self.floor_of(node), active=node in self.active)
        if isinstance(node, Constant | Data):
            return self.gathered(Gather(node, (), None), real=True)
        if not self.is_lookup(node) and (table := self.precomputed(node, real=True)):
            return table
        if (simpler := self.simpler(node)) is not node:
            return self.array(simpler)
        if isinstance(node, Gather):
            return self.gathered(node, real=True)
        if isinstance(node, Apply) and OPERATIONS[node.name].shape:
            return self.hoisted(node, lambda: self._call(node))
        return self.hoisted(node, lambda: self._fill(node))

    def _allocate(self, size: int) -> Buffer:
        self._room += size
        return Buffer("work", self.number(self._room - size), self.block)

    def _activated(self, buffer: Buffer, size: int, pull_back: Callable[[], None]) -> Buffer:
        self.emit(f"clear({self.pointer(buffer, adjoints=True)}, {self.number(size).text})")
        self.record(pull_back)
        return replace(buffer, active=True)

    def _call(self, node: Apply) -> Buffer:
        form, size = ARRAY_FORMS[node.name], math.prod(node.shape)
        arguments = [self.array(child) for child in node.children]
        counts = form.sizes(*(child.shape for child in node.children))
        result = self._allocate(size + form.spare * math.prod(node.children[0].shape))
        given = [*map(self.pointer, [result, *arguments]), *(self.number(n).text for n in counts)]
        self.emit(
            f"{node.name}({', '.join(given)})", steps=math.prod(counts) ** (1 if counts[1:] else 3)
        )

        def pull_back() -> None:
            for kernel, argument in zip(form.pulls, arguments, strict=True):
                if argument.active:
                    adjoints = (self.pointer(buffer, True) for buffer in (argument, result))
                    self.emit(f"{kernel}({', '.join([*adjoints, *given])})")

        active = form.pulls and node.kind == "real" and any(a.active for a in arguments)
        return self._activated(result, size, pull_back) if active else result

    def _fill(self, node: Expr) -> Buffer:
        size, elements = math.prod(node.shape), []
        result = self._allocate(size)

        def store(element: Value, cell: Buffer) -> None:
            self.emit(f"work[{cell.offset.text}] = {element.text}")
            elements.append(element)

        self._each_element(node, result, store)
        if not any(element.active for element in elements):
            return result
        return self._activated(
            result, size, lambda: self._each_element(node, result, self._pull_from)
        )

    def _pull_from(self, element: Value, cell: Buffer) -> None:
        adjoint = self.variable(f"{ADJOINTS[cell.array]}[{cell.offset.text}]")
        self.pull(element, adjoint, maybe_idle=True)

    def _each_element(
        self, node: Expr, place: Buffer, use: Callable[[Value, Buffer], None]
    ) -> None:
        """Call `use` with each element of a node, and the matching cell of `place`."""
        if not node.shape:
            use(self.cast(self.value(node), "real"), place)
            return
        stride = strides_of(node.shape)[0]
        if isinstance(node, Stack):
            for at, item in enumerate(node.children):
                self._each_element(item, self.moved(place, [(self.number(at), stride)]), use)
            return
        symbol, item = self.once(("items", node), lambda: _items(node))
        with self.rows((loop_over(symbol),), unwinding=use == self._pull_from):
            self._each_element(item, self.moved(place, [(self.bound[symbol], stride)]), use)


def _items(array: Expr) -> tuple[Symbol, Expr]:
    """A symbol for the first axis, and the array's item there."""
    if isinstance(array, Build):
        return array.symbol, array.body
    symbol = Symbol("", array.shape[0])
    return symbol, gather(array, [symbol])


def _summands(node: Expr) -> tuple[Expr, ...]:
    is_sum = isinstance(node, Apply) and node.name == "add" and node.random
    return node.children if is_sum else (node,)
