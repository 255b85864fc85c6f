"""The built-in functions and constants."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import get_args

from pgmlang.base.errors import ModelError
from pgmlang.base.source import Span
from pgmlang.expr.build import (
    apply,
    build,
    build_matrix,
    constant,
    gather,
    reduce,
    reduce_first_axis,
    select,
    stretch,
)
from pgmlang.expr.evaluate import value_of
from pgmlang.expr.nodes import Constant, Expr, Reduction, is_fixed
from pgmlang.graph.variables import Axis
from pgmlang.semantics.labels import as_condition, as_number
from pgmlang.semantics.operators import operate
from pgmlang.semantics.scope import Knowledge
from pgmlang.semantics.series import (
    as_array,
    as_series,
    as_value,
    check_size,
    element_by_element,
    length_of,
)
from pgmlang.semantics.static import as_observed, gaps_of
from pgmlang.semantics.types import axis_of
from pgmlang.semantics.values import Meaning, Series, Value, quote, show_axes

CONSTANTS = {"pi": math.pi, "inf": math.inf}
_ELEMENTWISE = (
    *("exp", "log", "log1p", "sqrt", "abs", "sin", "cos", "tan", "tanh", "floor"),
    *("logit", "logistic", "normal_cdf"),
)
_LARGEST_FOLDED = 1 << 12

_Function = Callable[[Sequence[Meaning], Span, Knowledge], Meaning]


def call_built_in(name: str, arguments: Sequence[Meaning], span: Span, known: Knowledge) -> Meaning:
    function, fewest, most = FUNCTIONS[name]
    if not fewest <= len(arguments) <= most:
        wanted = f"{'' if fewest == most else 'at least '}{fewest} argument{'s' * (fewest > 1)}"
        raise ModelError(f"{name} takes {wanted}, but is given {len(arguments)}", span)
    return function(arguments, span, known)


def _elementwise(name: str, arguments: Sequence[Meaning], span: Span, _: Knowledge) -> Meaning:
    return operate(name, arguments, span)


def _reduction(name: Reduction, arguments: Sequence[Meaning], span: Span, _: Knowledge) -> Meaning:
    if len(arguments) > 1:
        return operate(name, arguments, span)
    read = as_condition if name in ("any", "all") else as_number
    array = arguments[0]
    if isinstance(array, Value):
        numbers = read(array) if array.expr.shape != (0,) else array.expr
        if not array.axes:
            raise ModelError(f"{name} reduces an array, but {quote(array.span)} is a scalar", span)
        return Value(span, reduce_first_axis(name, numbers, span), array.axes[1:])
    series = as_series(array)
    if isinstance(as_array(series.item), Series):
        hint = f"reduce each row: {name}([{name}(row) for row in ...])"
        raise ModelError(f"{name} cannot combine rows of different lengths", span, hint)
    item = as_value(series.item)
    return Value(span, reduce(name, series.plate, read(item), span), item.axes)


def _length(arguments: Sequence[Meaning], span: Span, _: Knowledge) -> Meaning:
    series = as_series(arguments[0])
    if len(series.plate) == 1:
        return Value(span, length_of(series), size_name=series.axis.name if series.axis else None)
    return Value(span, reduce("sum", series.plate, constant(1), span))


def _with_rank(meaning: Meaning, name: str, noun: str, *ranks: int) -> Value:
    value = as_value(meaning)
    as_number(value)
    if len(value.axes) not in ranks:
        raise ModelError(f"{name} takes {noun}, but this has {show_axes(value.axes)}", value.span)
    return value


def _softmax(arguments: Sequence[Meaning], span: Span, _: Knowledge) -> Meaning:
    logits = _with_rank(arguments[0], "softmax", "an array", *range(1, 33))
    return Value(span, apply("softmax", logits.expr, span=span), logits.axes)


def _norm(arguments: Sequence[Meaning], span: Span, _: Knowledge) -> Meaning:
    vector = _with_rank(arguments[0], "norm", "a vector", 1).expr
    return Value(span, apply("sqrt", reduce_first_axis("sum", vector**2.0, span), span=span))


def _inverse(arguments: Sequence[Meaning], span: Span, _: Knowledge) -> Meaning:
    matrix = _with_rank(arguments[0], "inverse", "a square matrix", 2)
    return Value(span, apply("inverse", matrix.expr, span=span), matrix.axes[::-1])


def _matrix(axes: tuple[Axis, ...], entry: Callable[[Expr, Expr], Expr], span: Span) -> Value:
    rows, columns = (axis.size for axis in axes)
    check_size(rows * columns, quote(span), span)
    return Value(span, build_matrix(rows, columns, entry), axes)


def _folded(value: Value, source: Expr) -> Value:
    if isinstance(source, Constant) and math.prod(value.expr.shape) <= _LARGEST_FOLDED:
        return value.over(constant(value_of(value.expr)), value.axes)
    return value


def _transpose(arguments: Sequence[Meaning], span: Span, _: Knowledge) -> Meaning:
    matrix = _with_rank(arguments[0], "transpose", "a matrix", 2)
    turned = _matrix(matrix.axes[::-1], lambda i, j: gather(matrix.expr, [j, i]), span)
    return _folded(turned, matrix.expr)


def _diagonal(arguments: Sequence[Meaning], span: Span, _: Knowledge) -> Meaning:
    given = _with_rank(arguments[0], "diag", "a vector or a matrix", 1, 2)
    if len(given.axes) == 2:
        axis = min(given.axes, key=lambda axis: axis.size)
        return Value(span, build(axis.size, lambda i: gather(given.expr, [i, i])), (axis,))

    def entry(i: Expr, j: Expr) -> Expr:
        return select(apply("eq", i, j), gather(given.expr, [i]), 0)

    return _folded(_matrix(given.axes * 2, entry, span), given.expr)


def _identity(arguments: Sequence[Meaning], span: Span, known: Knowledge) -> Meaning:
    axes = (axis_of(arguments[0], known),) * 2
    return _folded(_matrix(axes, lambda i, j: apply("eq", i, j) * 1, span), constant(1))


def _filled(fill: int, arguments: Sequence[Meaning], span: Span, known: Knowledge) -> Meaning:
    axes = tuple(axis_of(argument, known) for argument in arguments)
    shape = tuple(axis.size for axis in axes)
    check_size(math.prod(shape), quote(span), span)
    return _folded(Value(span, stretch(constant(fill), shape), axes), constant(fill))


def _missing(arguments: Sequence[Meaning], span: Span, known: Knowledge) -> Meaning:
    def compute(values: Sequence[Value]) -> Value:
        value = values[0]
        if value.words:
            as_number(value)
        gaps = gaps_of(as_observed(value.expr, known))
        if gaps is None:
            raise ModelError("missing takes data, or a part of it such as x[i]", value.span)
        if is_fixed(gaps) and not gaps.shape:
            gaps = constant(value_of(gaps))
        return Value(span, gaps, value.axes)

    return element_by_element(compute, arguments, span)


# Each with the fewest and the most arguments that it takes.
FUNCTIONS: dict[str, tuple[_Function, int, float]] = {
    **{name: (partial(_elementwise, name), 1, 1) for name in _ELEMENTWISE},
    **{
        name: (partial(_reduction, name), 1, math.inf if name in ("min", "max") else 1)
        for name in get_args(Reduction)
    },
    "atan2": (partial(_elementwise, "atan2"), 2, 2),
    "softmax": (_softmax, 1, 1),
    "norm": (_norm, 1, 1),
    "len": (_length, 1, 1),
    "zeros": (partial(_filled, 0), 1, math.inf),
    "ones": (partial(_filled, 1), 1, math.inf),
    "eye": (_identity, 1, 1),
    "diag": (_diagonal, 1, 1),
    "transpose": (_transpose, 1, 1),
    "inverse": (_inverse, 1, 1),
    "missing": (_missing, 1, 1),
}
