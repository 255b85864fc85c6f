"""The syntax tree of a model."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, TypeVar, dataclass_transform

from pgmlang.base.arrays import Array
from pgmlang.base.source import Span

T = TypeVar("T")


@dataclass_transform(eq_default=False)
def record(cls: type[T]) -> type[T]:
    """A dataclass with nothing but a constructor, since each generated method costs start-up."""
    return dataclass(eq=False, repr=False)(cls)


@record
class Node:
    span: Span


@record
class Name(Node):
    text: str


@record
class String(Node):
    text: str


@record
class Number(Node):
    value: bool | int | float


@record
class Numbers(Node):
    """An array literal that holds only numbers."""

    values: Array


@record
class Items(Node):
    items: tuple[Node, ...]


class ArrayLiteral(Items):
    """`[a, b]`."""


class SetLiteral(Items):
    """`{a, b}`."""


class Group(Items):
    """`(a, b)`: the subjects of a `match`, or the patterns of an arm."""


class Star(Node):
    """The `*` of a ragged axis."""


@record
class Table(Node):
    """`{a: 0.2, b: 0.8}`."""

    entries: tuple[tuple[Node, Node], ...]


@record
class Unary(Node):
    operator: str
    operand: Node


@record
class Chain(Node):
    """Operands of one precedence, with one operator between each two, applied from the left."""

    operands: tuple[Node, ...]
    operators: tuple[str, ...]


@record
class Comparison(Node):
    left: Node
    operator: str
    right: Node


@record
class Range(Node):
    low: Node
    high: Node
    inclusive: bool


@record
class Conditional(Node):
    """`if a then x else if b then y else otherwise`."""

    branches: list[tuple[Node, Node]]
    otherwise: Node


@record
class Arm(Node):
    patterns: tuple[Node, ...]
    value: Node


@record
class Match(Node):
    subjects: tuple[Node, ...]
    arms: tuple[Arm, ...]


@record
class Slice(Node):
    start: Node | None
    stop: Node | None
    step: Node | None = None


@record
class Index(Node):
    base: Node
    subscripts: tuple[Node, ...]


@record
class Call(Node):
    function: Name
    arguments: tuple[Node, ...]
    named: tuple[tuple[Name, Node], ...]


@record
class Clause(Node):
    """`name in values if condition`."""

    name: Name
    values: Node
    condition: Node | None = None


@record
class Comprehension(Node):
    item: Node
    head: tuple[Clause, ...]


Block: TypeAlias = tuple[Node, ...]


@record
class Declaration(Node):
    """`data`, `var` or `param`. A `~`, or the `=` of a `var`, follows as a statement of its own."""

    role: Literal["data", "var", "param"]
    name: Name
    axes: tuple[Node, ...]
    type: Node | None
    start: Node | None = None
    file: String | None = None
    columns: tuple[str, ...] | None = None
    key: str | None = None


@record
class Assignment(Node):
    """`target ~ value` or `target = value`, as a statement or as evidence."""

    target: Node
    operator: Literal["~", "="]
    value: Node


@record
class Weighting(Node):
    statement: Literal["factor", "energy", "require"]
    value: Node


@record
class Observe(Node):
    findings: tuple[Node, ...]


@record
class For(Node):
    head: tuple[Clause, ...]
    body: Block


@record
class If(Node):
    branches: list[tuple[Node, Block]]
    otherwise: Block = ()


@record
class NamedType(Node):
    name: Name
    value: Node | None = None


@record
class Function(Node):
    name: Name
    parameters: tuple[Name, ...]
    body: Node


@record
class Submodel(Node):
    name: Name
    parameters: tuple[Name, ...]
    body: Block


@record
class Return(Node):
    value: Node


@record
class Import(Node):
    module: Name | String


@record
class Query(Node):
    """`span` leaves out the word `query` and the name."""

    question: Call
    given: tuple[Node, ...]
    do: tuple[Node, ...]
    using: Name | Call | None
    name: Name | None = None


@record
class File:
    statements: Block
    names: list[Name]  # in the order of the text
    states: set[str]  # the words listed in any `{ }`
    bound: set[str]  # the names that something in the file gives a meaning to, in any scope


def root_name(target: Node) -> Name | None:
    """The `x` of `x` or `x[i][j]`."""
    while isinstance(target, Index):
        target = target.base
    return target if isinstance(target, Name) else None
