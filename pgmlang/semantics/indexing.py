"""Subscripts: positions, labels, arrays of them and slices."""

from collections.abc import Sequence

from pgmlang.base.errors import ModelError
from pgmlang.base.source import Span
from pgmlang.expr.build import apply, check, constant, gather, loop_over
from pgmlang.expr.nodes import Constant, Expr, Plate, Site, Symbol
from pgmlang.graph.domain import show_domain
from pgmlang.graph.variables import Axis
from pgmlang.semantics.labels import as_integer, as_number, numbers_in, position_in
from pgmlang.semantics.scope import Knowledge
from pgmlang.semantics.series import as_array, as_series, counting, item_at, length_of, settled
from pgmlang.semantics.static import fixed_difference, fixed_integer, structural
from pgmlang.semantics.values import Meaning, Series, Value, common_axes, quote
from pgmlang.syntax.tree import record


@record
class Slice(Meaning):
    start: Value | None
    stop: Value | None
    step: Value | None

    @property
    def takes_all(self) -> bool:
        return not (self.start or self.stop or self.step)


def index(
    base: Meaning, subscripts: Sequence[Meaning], name: str, span: Span, known: Knowledge
) -> Value | Series:
    """`base[subscripts]`. Several arrays of indices pair up, element by element."""
    item = as_array(base)
    given = [s if isinstance(s, Slice) else as_array(s) for s in subscripts]
    paired_axes = common_axes([s.axes for s in given if isinstance(s, Value)], span)
    paired = [Symbol("", axis.size) for axis in paired_axes]
    new_axes: list[tuple[Plate, Axis | None]] = []
    paired_at = None
    site = Site(name, span)
    for count, subscript in enumerate(given):
        if isinstance(item, Value) and not item.axes:
            raise _too_many(item, count, name, subscript.span)
        if isinstance(subscript, Slice):
            rest = given[count:]
            has_room = isinstance(item, Value) and len(item.axes) >= len(rest)
            if has_room and all(isinstance(later, Slice) and later.takes_all for later in rest):
                break
            positions = _sliced(item, subscript, name, known)
            new_axes.append((positions.plate, positions.axis))
            assert isinstance(positions.item, Value)
            item = _item(item, positions.item.expr, site)
            continue
        while isinstance(subscript, Series):
            opened = as_series(subscript)
            new_axes.append((opened.plate, opened.axis))
            subscript = opened.item
        if subscript.axes:
            paired_at = len(new_axes) if paired_at is None else paired_at
            own = paired[len(paired) - len(subscript.axes) :]
            subscript = subscript.over(gather(subscript.expr, own), ())
        item = _item(item, _position(subscript, _first_axis(item), name), site)
    if paired_at is not None:
        loops = [(loop_over(symbol),) for symbol in paired]
        new_axes[paired_at:paired_at] = zip(loops, paired_axes, strict=True)
    for plate, axis in reversed(new_axes):
        item = Series(span, plate, item, axis)
    return settled(item).at(span)


def _too_many(item: Value, count: int, name: str, span: Span) -> ModelError:
    if item.words:
        as_number(item)
    axes = {0: "no axes", 1: "only 1 axis"}.get(count, f"only {count} axes")
    return ModelError(f"too many indices: {name} has {axes}", span)


def _first_axis(item: Value | Series) -> Axis | None:
    return item.axis if isinstance(item, Series) else item.axes[0]


def _lowest_index(axis: Axis | None) -> int:
    states = axis.labels.states if axis and axis.labels else ()
    return states.start if isinstance(states, range) else 0


def _item(array: Value | Series, position: Expr, site: Site) -> Value | Series:
    low = _lowest_index(_first_axis(array))
    if isinstance(array, Value):
        site = Site(site.name, site.span, [low])
        return array.over(gather(array.expr, [position], site), array.axes[1:])
    length = length_of(array)
    message = f"the index {{}} is out of range: this row of {site.name} has the length {{}}"
    inside = (position >= 0) & (position < length)
    return item_at(array, check(position, inside, message, position + low, length, span=site.span))


def _position(subscript: Value, axis: Axis | None, name: str) -> Expr:
    labels = axis.labels if axis else None
    if labels and labels.kind == "labels":
        return numbers_in(subscript, labels)
    if subscript.labels and not subscript.words:
        message = f"this axis of {name} takes integers, but {quote(subscript.span)} is a state"
        hint = f"declare the axis with the type {show_domain(subscript.labels)}, or use match"
        raise ModelError(message, subscript.span, hint)
    is_flag = as_number(subscript).kind == "bool"
    number = subscript.expr if is_flag else as_integer(subscript, "an index")
    if not labels:
        return number
    position = position_in(number, labels)
    if labels.kind != "integers" or isinstance(labels.states, range):
        return position
    message = f"the index {{}} of {name} is not one of {show_domain(labels)}"
    return check(position, position >= 0, message, number, span=subscript.span)


def _sliced(array: Value | Series, cut: Slice, name: str, known: Knowledge) -> Series:
    """The positions that a slice takes."""
    span, axis = cut.span, _first_axis(array)
    size = (
        constant(axis.size)
        if axis
        else length_of(array if isinstance(array, Series) else as_series(array))
    )
    if cut.takes_all:
        loop = counting(size)
        return Series(span, (loop,), Value(span, loop.symbol), axis)
    if axis and axis.labels and not isinstance(axis.labels.states, range):
        raise ModelError(f"this axis of {name} is labelled, so its only slice is ':'", span)
    step = fixed_integer(as_integer(cut.step, "a step")) if cut.step else 1
    if not step:
        raise ModelError("the step of a slice must be a fixed integer other than 0", span)
    low = _lowest_index(axis)
    start, stop = (_end(end, low, size, name) for end in (cut.start, cut.stop))
    start = start or (constant(0) if step > 0 else size - 1)
    stop = stop or (size if step > 0 else constant(-1))
    distance = fixed_difference(stop, start)
    if distance is not None:
        length: Expr = constant(len(range(0, distance, step)))
    else:
        spanned = structural(stop - start, known, "the length of a slice", span)
        length = spanned if step == 1 else -apply("floordiv", -spanned, step)
    loop = counting(length)
    return Series(span, (loop,), Value(span, start + loop.symbol * step))


def _end(end: Value | None, low: int, size: Expr, name: str) -> Expr | None:
    if end is None:
        return None
    position = as_integer(end, "the end of a slice") - low
    if isinstance(position, Constant):
        last = fixed_integer(size)
        if position.value < 0 or (last is not None and position.value > last):
            message = f"the slice of {name} is out of range at {position.value + low}"
            hint = "a negative index does not count from the end" if position.value < 0 else None
            raise ModelError(message, end.span, hint)
    return position
