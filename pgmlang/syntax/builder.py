"""The grammar's actions: each method makes a node from a rule's span and parts."""

import math
from typing import Any, Literal

import numpy as np

from pgmlang.base.errors import ModelError
from pgmlang.base.source import Span
from pgmlang.syntax import tree
from pgmlang.syntax.lexer import unquote
from pgmlang.syntax.tree import Name, Node, String

_Branches = list[tuple[Node, Any]]
_Origin = tuple[String, tuple[str, ...] | None]


class Builder:
    def __init__(self) -> None:
        self.names: list[Name] = []
        self.states: set[str] = set()
        self.bound: set[str] = set()

    def items(self, span: Span, *items: Any) -> tuple[Any, ...]:
        return items

    # Statements

    def block(self, span: Span, *items: Node | list[Node]) -> tree.Block:
        """A declaration comes as a list, with its definition."""
        return tuple(one for item in items for one in (item if isinstance(item, list) else [item]))

    def data(
        self,
        span: Span,
        name: Name,
        axes: tuple[Node, ...],
        type_: Node | None,
        default: Node | None,
        origin: _Origin | None,
        key: String | None,
        law: Node | None,
    ) -> list[Node]:
        file, columns = origin or (None, None)
        declaration = tree.Declaration(
            span, "data", name, axes, type_, default, file, columns, key.text if key else None
        )
        return _with_definitions(declaration, law)

    def var(self, span: Span, name: Name, axes: tuple[Node, ...], *rest: Node | None) -> list[Node]:
        type_, value, law = rest
        return _with_definitions(tree.Declaration(span, "var", name, axes, type_), law, value)

    def param(
        self, span: Span, name: Name, axes: tuple[Node, ...], *rest: Node | None
    ) -> list[Node]:
        type_, start, law = rest
        return _with_definitions(tree.Declaration(span, "param", name, axes, type_, start), law)

    def origin(self, span: Span, file: String, *columns: String) -> _Origin:
        return file, tuple(column.text for column in columns) or None

    def draw(self, span: Span, target: Node, value: Node) -> Node:
        return self._assignment(span, target, "~", value)

    def define(self, span: Span, target: Node, value: Node) -> Node:
        return self._assignment(span, target, "=", value)

    def _assignment(
        self, span: Span, target: Node, operator: Literal["~", "="], value: Node
    ) -> Node:
        if isinstance(target, Name):
            self.bound.add(target.text)
        return tree.Assignment(span, target, operator, value)

    def factor(self, span: Span, value: Node) -> Node:
        return tree.Weighting(span, "factor", value)

    def energy(self, span: Span, value: Node) -> Node:
        return tree.Weighting(span, "energy", value)

    def require(self, span: Span, value: Node) -> Node:
        return tree.Weighting(span, "require", value)

    def first_branch(self, span: Span, condition: Node, body: Any) -> _Branches:
        return [(condition, body)]

    def next_branch(self, span: Span, branches: _Branches, condition: Node, body: Any) -> _Branches:
        branches.append((condition, body))
        return branches

    def named_query(self, span: Span, name: Name, question: tree.Call, *rest: Any) -> Node:
        given, do, using = rest
        unnamed = Span(span.source, question.span.start, span.end)
        return tree.Query(unnamed, question, given, do, using, name)

    star = tree.Star
    observe = tree.Observe
    plate = tree.For
    structure = tree.If
    clause = tree.Clause
    named_type = tree.NamedType
    function = tree.Function
    submodel = tree.Submodel
    result = tree.Return
    import_ = tree.Import
    query = tree.Query

    # Expressions

    def name(self, span: Span, text: str) -> Name:
        self.names.append(Name(span, unquote(text) if text[0] == "`" else text))
        return self.names[-1]

    def new_name(self, span: Span, text: str) -> Name:
        name = self.name(span, text)
        self.bound.add(name.text)
        return name

    def dotted(self, span: Span, *parts: Name) -> Name:
        self.bound.update(part.text for part in parts[1:])
        return Name(span, ".".join(part.text for part in parts))

    def string(self, span: Span, text: str) -> String:
        return String(span, unquote(text))

    def number(self, span: Span, text: str) -> Node:
        value = float(text)
        if math.isinf(value):
            raise ModelError("this number is too large", span, "infinity is written inf")
        exact = text.isdigit() and value < 2.0**63
        return tree.Number(span, int(text.lstrip("0") or "0") if exact else value)

    def numbers(self, span: Span, text: str) -> Node:
        values = np.array(text[1:-1].rstrip().removesuffix(",").split(","), np.float64)
        largest = np.abs(values).max()
        if math.isinf(largest):
            raise ModelError("a number here is too large", span, "infinity is written inf")
        whole = largest <= 2.0**53 and not any(mark in text for mark in ".eE")
        return tree.Numbers(span, values.astype(np.int64) if whole else values)

    def true(self, span: Span) -> Node:
        return tree.Number(span, True)

    def false(self, span: Span) -> Node:
        return tree.Number(span, False)

    def chain(self, span: Span, *parts: Any) -> Node:
        return tree.Chain(span, parts[::2], parts[1::2])

    def power(self, span: Span, base: Node, exponent: Node) -> Node:
        return tree.Chain(span, (base, exponent), ("^",))

    def negation(self, span: Span, operand: Node) -> Node:
        return tree.Unary(span, "not", operand)

    def minus(self, span: Span, operand: Node) -> Node:
        if isinstance(operand, tree.Number):
            return tree.Number(span, -operand.value)
        return tree.Unary(span, "-", operand)

    def range(self, span: Span, low: Node, operator: str, high: Node) -> Node:
        return tree.Range(span, low, high, operator == "..")

    def group(self, span: Span, *items: Node) -> Node:
        return tree.Group(span, items)

    def array(self, span: Span, *items: Node) -> Node:
        rows = [item.values for item in items if isinstance(item, tree.Numbers)]
        if len(rows) == len(items) and len({row.shape for row in rows}) == 1:
            return tree.Numbers(span, np.array(rows))
        return tree.ArrayLiteral(span, items)

    def set(self, span: Span, *items: Node) -> Node:
        self.states.update(item.text for item in items if isinstance(item, Name | String))
        return tree.SetLiteral(span, items)

    def table(self, span: Span, *entries: tuple[Node, Node]) -> Node:
        self.states.update(key.text for key, _ in entries if isinstance(key, Name | String))
        return tree.Table(span, entries)

    def match(self, span: Span, subject: Node, *arms: tree.Arm) -> Node:
        return tree.Match(span, _ungrouped((subject,)), arms)

    def arm(self, span: Span, patterns: tuple[Node, ...], value: Node) -> Node:
        patterns = _ungrouped(patterns)
        self.bound.update(pattern.text for pattern in patterns if isinstance(pattern, Name))
        return tree.Arm(span, patterns, value)

    def call(self, span: Span, function: Name, *arguments: Node | tuple[Name, Node]) -> Node:
        named = tuple(argument for argument in arguments if isinstance(argument, tuple))
        plain = tuple(argument for argument in arguments if isinstance(argument, Node))
        if plain != arguments[: len(plain)]:
            raise ModelError("an argument without a name follows a named one", plain[-1].span)
        return tree.Call(span, function, plain, named)

    conditional = tree.Conditional
    comparison = tree.Comparison
    comprehension = tree.Comprehension
    index = tree.Index
    slice = tree.Slice


def _ungrouped(nodes: tuple[Node, ...]) -> tuple[Node, ...]:
    return nodes[0].items if len(nodes) == 1 and isinstance(nodes[0], tree.Group) else nodes


def _with_definitions(
    declaration: tree.Declaration, law: Node | None, value: Node | None = None
) -> list[Node]:
    statements: list[Node] = [declaration]
    if value:
        statements.append(tree.Assignment(declaration.span, declaration.name, "=", value))
    if law:
        statements.append(tree.Assignment(declaration.span, declaration.name, "~", law))
    return statements
