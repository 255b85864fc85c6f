"""Arithmetic, comparisons and logic."""

from collections.abc import Callable, Sequence
from functools import partial

from pgmlang.base.errors import ModelError
from pgmlang.base.source import Span
from pgmlang.expr.build import apply, reduce
from pgmlang.expr.nodes import Expr
from pgmlang.semantics.labels import as_condition, as_number, unify
from pgmlang.semantics.lazy import each
from pgmlang.semantics.series import as_series, as_value, element_by_element
from pgmlang.semantics.values import (
    Interval,
    Listing,
    Meaning,
    Value,
    common_axes,
    same_axis,
    show_axes,
)

_OPERATIONS = {
    "*": "mul",
    "/": "div",
    "//": "floordiv",
    "%": "mod",
    "^": "pow",
    "==": "eq",
    "!=": "ne",
    "<": "lt",
    "<=": "le",
    ">": "gt",
    ">=": "ge",
}


def operate(
    name: str, operands: Sequence[Meaning], span: Span, read: Callable[[Value], Expr] = as_number
) -> Meaning:
    """An operation that goes element by element."""

    def compute(values: Sequence[Value]) -> Value:
        arguments = each(read, values)
        axes = common_axes([value.axes for value in values], span)
        return Value(span, apply(name, *arguments, span=span), axes)

    return element_by_element(compute, operands, span)


def unary(operator: str, operand: Meaning, span: Span) -> Meaning:
    if operator == "not":
        return operate("not", [operand], span, as_condition)
    return operate("neg", [operand], span)


def chain(operands: Sequence[Meaning], operators: Sequence[str], span: Span) -> Meaning:
    first = operators[0]
    if first in ("and", "or"):
        return operate(first, operands, span, as_condition)
    if first == "^":
        return operate("pow", operands, span, partial(_power_operand, span))
    if first in ("+", "-"):
        signed = zip(("+", *operators), operands, strict=True)
        terms = each(lambda t: t[1] if t[0] == "+" else unary("-", t[1], t[1].span), signed)
        return operate("add", terms, span)
    factors = [operands[0]]
    for operator, operand in zip(operators, operands[1:], strict=True):
        if operator == "*":
            factors.append(operand)
            continue
        left = factors[0] if len(factors) == 1 else operate("mul", factors, span)
        if operator == "@":
            factors = [_matrix_product(as_value(left), as_value(operand), span)]
        else:
            factors = [operate(_OPERATIONS[operator], [left, operand], span)]
    return factors[0] if len(factors) == 1 else operate("mul", factors, span)


def _power_operand(span: Span, value: Value) -> Expr:
    if as_number(value).kind == "bool":
        hint = "^ is a power; exclusive or is written a != b"
        raise ModelError("^ does not apply to true or false", span, hint)
    return value.expr


def _matrix_product(left: Value, right: Value, span: Span) -> Value:
    arguments = each(as_number, (left, right))
    ranks_fit = len(left.axes) in (1, 2) and len(right.axes) in (1, 2)
    if not ranks_fit or left.axes[-1].size != right.axes[0].size:
        message = f"@ cannot multiply {show_axes(left.axes)} by {show_axes(right.axes)}"
        hint = "it takes vectors and matrices, the last axis of one as long as the other's first"
        raise ModelError(message, span, hint)
    same_axis(left.axes[-1], right.axes[0], span)
    return Value(span, apply("matmul", *arguments, span=span), left.axes[:-1] + right.axes[1:])


def compare(operator: str, sides: Sequence[Meaning], span: Span) -> Meaning:
    if operator == "in":
        return _membership(sides[0], sides[1], span)
    if operator in ("==", "!="):
        return element_by_element(partial(_equality, operator, span), sides, span)
    return operate(_OPERATIONS[operator], sides, span)


def _equality(operator: str, span: Span, values: Sequence[Value]) -> Value:
    if all(value.words for value in values):
        _require_states(values)
    axes = common_axes([value.axes for value in values], span)
    return Value(span, apply(_OPERATIONS[operator], *(v.expr for v in unify(values))), axes)


def _require_states(values: Sequence[Value]) -> None:
    """With no type on either side, a bare word that is no state anywhere is a slip."""
    for value in values:
        assert value.words
        for text, word in value.words.items():
            shared = all(text in (other.words or ()) for other in values)
            lone = len(value.words) == 1
            if word.scope and lone and not shared and text not in word.scope.known.states:
                raise word.scope.unknown(text, word.span)


def _membership(item: Meaning, among: Meaning, span: Span) -> Meaning:
    if isinstance(among, Interval):
        above = compare(">=", [item, Value(among.span, among.start)], span)
        below = compare("<=", [item, Value(among.span, among.stop - 1)], span)
        return operate("and", [above, below], span)
    if isinstance(among, Listing):
        return operate("or", each(lambda m: compare("==", [item, m], span), among.members), span)
    series = as_series(among)
    hits = as_value(compare("==", [item, series.item], span))
    return Value(span, reduce("any", series.plate, hits.expr, span), hits.axes)
