"""The nodes of an expression DAG. Make them with `pgmlang.expr.build`, which simplifies.

An expression stands for one value in each row of a plate; `shape` is the shape of that value.
A named state is its position in its type, and every index is a position counted from 0.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, TypeAlias

from pgmlang.base.arrays import Array, Bools, Shape
from pgmlang.base.digraph import reached
from pgmlang.base.source import Span

Kind: TypeAlias = Literal["bool", "int", "real"]
Reduction: TypeAlias = Literal["sum", "prod", "any", "all", "min", "max"]

_NO_SYMBOLS: frozenset["Symbol"] = frozenset()


class Expr:
    """A node. Nodes never change, and compare by identity."""

    __slots__ = ("children", "depth", "free", "kind", "random", "shape")

    def __init__(self, shape: Shape, kind: Kind, children: Sequence["Expr"] = ()) -> None:
        self.shape = shape
        self.kind: Kind = kind
        self.children = tuple(children)
        free, random, depth = _NO_SYMBOLS, False, 0
        for child in children:
            if child.free:
                free = free | child.free if free else child.free
            random |= child.random
            if child.depth > depth:
                depth = child.depth
        self.free: frozenset[Symbol] = free  # the symbols that something outside must bind
        self.random: bool = random  # whether a variable of the graph is read
        self.depth: int = depth + 1

    def __add__(self, other: "Operand") -> "Expr":
        return _apply("add", self, other)

    def __radd__(self, other: "Operand") -> "Expr":
        return _apply("add", other, self)

    def __sub__(self, other: "Operand") -> "Expr":
        return _apply("add", self, _apply("neg", other))

    def __rsub__(self, other: "Operand") -> "Expr":
        return _apply("add", other, -self)

    def __mul__(self, other: "Operand") -> "Expr":
        return _apply("mul", self, other)

    def __rmul__(self, other: "Operand") -> "Expr":
        return _apply("mul", other, self)

    def __truediv__(self, other: "Operand") -> "Expr":
        return _apply("div", self, other)

    def __rtruediv__(self, other: "Operand") -> "Expr":
        return _apply("div", other, self)

    def __pow__(self, other: "Operand") -> "Expr":
        return _apply("pow", self, other)

    def __neg__(self) -> "Expr":
        return _apply("neg", self)

    def __lt__(self, other: "Operand") -> "Expr":
        return _apply("lt", self, other)

    def __le__(self, other: "Operand") -> "Expr":
        return _apply("le", self, other)

    def __gt__(self, other: "Operand") -> "Expr":
        return _apply("gt", self, other)

    def __ge__(self, other: "Operand") -> "Expr":
        return _apply("ge", self, other)

    def __and__(self, other: "Operand") -> "Expr":
        return _apply("and", self, other)

    def __or__(self, other: "Operand") -> "Expr":
        return _apply("or", self, other)


Operand: TypeAlias = Expr | float


def _apply(name: str, *arguments: Operand) -> Expr:
    from pgmlang.expr.build import apply

    return apply(name, *arguments)


class Constant(Expr):
    """A value written in the model."""

    __slots__ = ("value",)

    def __init__(self, value: Array) -> None:
        super().__init__(value.shape, kind_of(value))
        self.value = value


class Data(Expr):
    """An input. Reading a `missing` cell is a fault; `place` words a flat position for it.

    `along` names the size of its first axis, by which a filter can tell that it runs through time.
    """

    __slots__ = ("along", "missing", "name", "place", "value")

    def __init__(
        self,
        name: str,
        value: Array,
        missing: Bools | None = None,
        place: Callable[[int], str] | None = None,
        along: str | None = None,
    ) -> None:
        super().__init__(value.shape, kind_of(value))
        self.name = name
        self.value = value
        self.missing = missing
        self.place = place
        self.along = along


class Random(Expr):
    """A whole variable of the graph, whose elements have the ids from `first` on."""

    __slots__ = ("first", "name")

    def __init__(self, name: str, first: int, shape: Shape, kind: Kind) -> None:
        super().__init__(shape, kind)
        self.name = name
        self.first = first
        self.random = True


class Symbol(Expr):
    """A scalar that a plate, an array or a view binds. It lies in `0..<extent` if that is set."""

    __slots__ = ("extent", "name")

    def __init__(self, name: str, extent: int | None = None, kind: Kind = "int") -> None:
        super().__init__((), kind)
        self.name = name
        self.extent = extent
        self.free = frozenset([self])


class Loop:
    """A clause of a plate: `symbol` runs over `start..<stop`. The bounds are not random."""

    __slots__ = ("start", "stop", "symbol")

    def __init__(self, symbol: Symbol, start: Expr, stop: Expr) -> None:
        self.symbol = symbol
        self.start = start
        self.stop = stop


class Guard:
    """A clause of a plate: only the rows where `condition`, which is not random, holds."""

    __slots__ = ("condition",)

    def __init__(self, condition: Expr) -> None:
        self.condition = condition


class Count:
    """A clause of a plate: `symbol` numbers the rows so far, to index a plate's own variables."""

    __slots__ = ("symbol",)

    def __init__(self, symbol: Symbol) -> None:
        self.symbol = symbol


Clause: TypeAlias = Loop | Guard | Count
Plate: TypeAlias = tuple[Clause, ...]


class Site:
    """Where an indexing was written, to word a position that is out of range."""

    __slots__ = ("lows", "name", "span")

    def __init__(self, name: str, span: Span | None = None, lows: Sequence[int] = ()) -> None:
        self.name = name
        self.span = span
        self.lows = tuple(lows)  # for each axis, the index that the user writes for position 0


class Gather(Expr):
    """`base` at scalar positions on its leading axes. The positions may be random."""

    __slots__ = ("base", "indices", "site")

    def __init__(self, base: Expr, indices: Sequence[Expr], site: Site | None) -> None:
        super().__init__(base.shape[len(indices) :], base.kind, (base, *indices))
        self.base = base
        self.indices = tuple(indices)
        self.site = site


class Apply(Expr):
    """An operation of `pgmlang.expr.operations` on `children`."""

    __slots__ = ("name", "span")

    def __init__(
        self, name: str, arguments: Sequence[Expr], shape: Shape, kind: Kind, span: Span | None
    ) -> None:
        super().__init__(shape, kind, arguments)
        self.name = name
        self.span = span


class Switch(Expr):
    """The branch at the scalar position `selector`. Faults in the other branches do not count."""

    __slots__ = ("branches", "selector")

    def __init__(self, selector: Expr, branches: Sequence[Expr], kind: Kind) -> None:
        super().__init__(branches[0].shape, kind, (selector, *branches))
        self.selector = selector
        self.branches = tuple(branches)


class Stack(Expr):
    """An array of the `children`, which have one shape."""

    __slots__ = ()

    def __init__(self, items: Sequence[Expr], kind: Kind) -> None:
        super().__init__((len(items), *items[0].shape), kind, items)


class Build(Expr):
    """An array of `body` with `symbol` at each position of its extent."""

    __slots__ = ("body", "symbol")

    def __init__(self, symbol: Symbol, body: Expr) -> None:
        assert symbol.extent is not None
        super().__init__((symbol.extent, *body.shape), body.kind, (body,))
        self.symbol = symbol
        self.body = body
        self.free = body.free - {symbol}


class Reduce(Expr):
    """A reduction of `body` over the rows of `plate`, whose number may vary with outer rows."""

    __slots__ = ("body", "plate", "reduction", "span")

    def __init__(
        self, reduction: Reduction, plate: Plate, body: Expr, kind: Kind, span: Span | None
    ) -> None:
        super().__init__(body.shape, kind, (body, *plate_expressions(plate)))
        self.reduction: Reduction = reduction
        self.plate = plate
        self.body = body
        self.span = span
        self.free = self.free - plate_symbols(plate)


class Check(Expr):
    """`value`, with a fault unless all of `condition` holds.

    Each `{}` in `message` is filled from the matching expression of `shown`.
    """

    __slots__ = ("condition", "message", "shown", "span", "value")

    def __init__(
        self, value: Expr, condition: Expr, message: str, shown: Sequence[Expr], span: Span | None
    ) -> None:
        super().__init__(value.shape, value.kind, (value, condition, *shown))
        self.value = value
        self.condition = condition
        self.message = message
        self.shown = tuple(shown)
        self.span = span


def split_read(node: Expr) -> tuple[Expr, tuple[Expr, ...]]:
    """What is indexed, and by what."""
    return (node.base, node.indices) if isinstance(node, Gather) else (node, ())


def nodes_of(root: Expr) -> Iterator[Expr]:
    return reached([root], lambda node: node.children)


def random_nodes_of(root: Expr, with_checks: bool = True) -> Iterator[Expr]:
    """The root, and the nodes under it that read a variable, perhaps only to look for a fault."""

    def parts(node: Expr) -> list[Expr]:
        children = [node.value] if isinstance(node, Check) and not with_checks else node.children
        return [child for child in reversed(children) if child.random]

    return reached([root], parts)


def variables_in(root: Expr) -> Iterator[Random]:
    return (node for node in random_nodes_of(root) if isinstance(node, Random))


def kind_of(value: Array) -> Kind:
    return "bool" if value.dtype.kind == "b" else "real" if value.dtype.kind == "f" else "int"


def plate_symbols(plate: Plate) -> frozenset[Symbol]:
    return frozenset(clause.symbol for clause in plate if not isinstance(clause, Guard))


def plate_expressions(plate: Plate) -> list[Expr]:
    found: list[Expr] = []
    for clause in plate:
        if isinstance(clause, Loop):
            found += [clause.start, clause.stop]
        elif isinstance(clause, Guard):
            found.append(clause.condition)
    return found


def is_fixed(expr: Expr) -> bool:
    """Whether it reads no variable and no free symbol, and so has one value."""
    return not expr.random and not expr.free
