"""Arrays as loops: what a plate runs over, and arrays whose length varies."""

import math
from collections.abc import Callable, Mapping, Sequence

from pgmlang.base.errors import ModelError
from pgmlang.base.source import Span
from pgmlang.expr.build import apply, check, constant, gather, loop_over, stack, substitute
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import (
    Build,
    Clause,
    Expr,
    Guard,
    Loop,
    Plate,
    Symbol,
    plate_expressions,
    plate_symbols,
)
from pgmlang.graph.variables import MAX_ELEMENTS, Axis
from pgmlang.semantics.labels import unify
from pgmlang.semantics.static import fixed_difference, fixed_integer
from pgmlang.semantics.values import (
    Interval,
    Listing,
    Meaning,
    Series,
    Type,
    Value,
    common_axes,
    quote,
    show_axes,
)


def counting(length: Expr, name: str = "") -> Loop:
    """A loop from 0 to a length."""
    size = fixed_integer(length)
    return Loop(Symbol(name, None if size is None else max(size, 0)), constant(0), length)


def as_series(meaning: Meaning, name: str = "") -> Series:
    """Anything that a loop can run over, with loop symbols that nothing else uses."""
    span = meaning.span
    if _has_random_length(meaning):
        message = f"{quote(span)} has random ends, so it cannot be looped over or reduced"
        raise ModelError(message, span, "run over all the values, and weigh each by a condition")
    if isinstance(meaning, Series):
        fresh = {
            symbol: Symbol(name or symbol.name, symbol.extent)
            for symbol in plate_symbols(meaning.plate)
        }
        return _substituted_series(meaning, fresh)
    if isinstance(meaning, Interval):
        start, stop = fixed_integer(meaning.start), fixed_integer(meaning.stop)
        symbol = Symbol(name, None if start is None or stop is None or start < 0 else max(stop, 0))
        size = fixed_difference(meaning.stop, meaning.start)
        axis = None if size is None else Axis(max(size, 0), meaning.size_name)
        return Series(span, (Loop(symbol, meaning.start, meaning.stop),), Value(span, symbol), axis)
    if isinstance(meaning, Type) and meaning.domain.finite:
        return _states(meaning, name)
    array = array_of(meaning.members, span) if isinstance(meaning, Listing) else meaning
    if isinstance(array, Value) and array.words and not array.axes:
        text, word = next(iter(array.words.items()))
        if word.scope:
            raise word.scope.unknown(text, word.span)
    if not isinstance(array, Value) or not array.axes:
        raise meaning.is_not("a range, a finite type or an array", "N items are written 0..<N")
    symbol = Symbol(name, array.axes[0].size)
    return Series(span, (loop_over(symbol),), array.item(symbol), array.axes[0])


def _has_random_length(meaning: Meaning) -> bool:
    if isinstance(meaning, Series):
        return any(bound.random for bound in plate_expressions(meaning.plate))
    return isinstance(meaning, Interval) and (meaning.start.random or meaning.stop.random)


def _states(type_: Type, name: str) -> Series:
    domain, span = type_.domain, type_.span
    symbol = Symbol(name, len(domain.states))
    if domain.kind == "labels":
        state = Value(span, symbol, (), domain)
    elif isinstance(domain.states, range):
        state = Value(span, symbol + domain.states.start)
    else:
        state = Value(span, gather(constant(domain.states), [symbol]))
    return Series(span, (loop_over(symbol),), state, Axis(len(domain.states), type_.name, domain))


def substituted(item: Value | Series, values: Mapping[Symbol, Expr]) -> Value | Series:
    if isinstance(item, Series):
        return _substituted_series(item, values)
    return item.over(substitute(item.expr, values), item.axes)


def _substituted_series(series: Series, values: Mapping[Symbol, Expr]) -> Series:
    def clause(old: Clause) -> Clause:
        if isinstance(old, Guard):
            return Guard(substitute(old.condition, values))
        assert isinstance(old, Loop)
        symbol = values.get(old.symbol, old.symbol)
        assert isinstance(symbol, Symbol)
        return Loop(symbol, substitute(old.start, values), substitute(old.stop, values))

    plate = tuple(map(clause, series.plate))
    return Series(series.span, plate, substituted(series.item, values), series.axis)


def only_loop(series: Series) -> Loop:
    loop = series.plate[0]
    if len(series.plate) > 1 or not isinstance(loop, Loop):
        raise _varies(series)
    return loop


def length_of(series: Series) -> Expr:
    if series.axis:
        return constant(series.axis.size)
    loop = only_loop(series)
    return apply("max", loop.stop - loop.start, 0)


def item_at(series: Series, position: Expr) -> Value | Series:
    """The item at a position that is in range."""
    loop = only_loop(series)
    return substituted(series.item, {loop.symbol: loop.start + position})


def settled(item: Value | Series) -> Value | Series:
    """A series as a plain array, if its shape is the same in every row."""
    if isinstance(item, Value):
        return item
    inner = settled(item.item)
    if isinstance(inner, Series):
        return item
    series = Series(item.span, item.plate, inner, item.axis)
    axis = series.axis
    first = series.plate[0]
    if not axis and len(series.plate) == 1 and isinstance(first, Loop):
        size = fixed_difference(first.stop, first.start)
        axis = None if size is None else Axis(max(size, 0))
    own = plate_symbols(series.plate)
    if axis:
        index = Symbol("", axis.size)
        element = item_at(series, index)
    elif all(bound.free <= own and not bound.random for bound in plate_expressions(series.plate)):
        rows = Rows().expand(series.plate)
        axis, index = Axis(rows.count), Symbol("", rows.count)
        element = substituted(inner, {s: gather(constant(rows.column(s)), [index]) for s in own})
    else:
        return series
    assert isinstance(element, Value)
    check_size(axis.size * math.prod(element.expr.shape), quote(item.span), item.span)
    return element.over(Build(index, element.expr), (axis, *element.axes)).at(item.span)


def check_size(elements: int, subject: str, span: Span) -> None:
    if elements > MAX_ELEMENTS:
        message = f"{subject} has {elements:,} elements; the limit is {MAX_ELEMENTS:,}"
        raise ModelError(message, span)


def as_array(meaning: Meaning) -> Value | Series:
    if isinstance(meaning, Interval):
        meaning = as_series(meaning)
    if not isinstance(meaning, Value | Series):
        raise meaning.is_not("a value")
    return settled(meaning)


def as_value(meaning: Meaning) -> Value:
    value = meaning if isinstance(meaning, Value) else as_array(meaning)
    if isinstance(value, Series):
        raise _varies(value)
    return value


def as_scalar(meaning: Meaning, subject: str, hint: str | None = None) -> Value:
    value = as_value(meaning)
    if value.axes:
        message = f"{subject} must be a single value, but this has {show_axes(value.axes)}"
        raise ModelError(message, value.span, hint)
    return value


def _varies(series: Series) -> ModelError:
    message = f"the length of {quote(series.span)} varies, so it cannot stand here"
    hint = "loop over it, or reduce it with sum, prod, any, all, min, max or len"
    return ModelError(message, series.span, hint)


def array_of(items: Sequence[Value], span: Span) -> Value:
    """`[a, b, c]`."""
    if not items:
        return Value(span, constant([]), (Axis(0),))
    for item in items:
        if item.expr.shape != items[0].expr.shape:
            shapes = f"{show_axes(item.axes)}, but the first has {show_axes(items[0].axes)}"
            raise ModelError(f"this item has {shapes}", item.span)
    check_size(len(items) * math.prod(items[0].expr.shape), "this array", span)
    items = unify(items)
    axes = (Axis(len(items)), *common_axes([item.axes for item in items], span))
    return items[0].over(stack([item.expr for item in items]), axes).at(span)


def element_by_element(
    compute: Callable[[Sequence[Value]], Value], operands: Sequence[Meaning], span: Span
) -> Value | Series:
    """`compute` of some operands, item by item along any axis whose length varies."""
    arrays = [as_array(operand) for operand in operands]
    ragged = [array for array in arrays if isinstance(array, Series)]
    if not ragged:
        return compute([array for array in arrays if isinstance(array, Value)])
    rank = max(map(_rank, arrays))
    leading = [array for array in arrays if _rank(array) == rank]
    if len(leading) == 1:
        series = as_series(leading[0])
        plate, items = series.plate, {id(leading[0]): series.item}
    else:
        plate, items = _zipped(leading, span)
        series = as_series(leading[0])
    parts = [items.get(id(array), array) for array in arrays]
    return Series(span, plate, element_by_element(compute, parts, span), series.axis)


def _rank(array: Value | Series) -> int:
    return len(array.axes) if isinstance(array, Value) else 1 + _rank(array.item)


def _zipped(
    arrays: Sequence[Value | Series], span: Span
) -> tuple[Plate, dict[int, Value | Series]]:
    opened = [as_series(array) for array in arrays]
    length = length_of(opened[0])
    for other in map(length_of, opened[1:]):
        message = "arrays of {} and {} items do not align"
        length = check(length, apply("eq", length, other), message, length, other, span=span)
    loop = counting(length)
    return (loop,), {id(a): item_at(s, loop.symbol) for a, s in zip(arrays, opened, strict=True)}
