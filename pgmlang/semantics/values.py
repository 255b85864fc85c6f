"""What an expression can stand for."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from pgmlang.base.errors import ModelError
from pgmlang.base.source import Span
from pgmlang.expr.build import build, gather
from pgmlang.expr.nodes import Expr, Plate, Symbol
from pgmlang.graph.domain import Domain, show_domain
from pgmlang.graph.variables import Axis
from pgmlang.syntax import tree
from pgmlang.syntax.tree import record

if TYPE_CHECKING:
    from pgmlang.semantics.scope import Scope

Axes = tuple[Axis, ...]
M = TypeVar("M", bound="Meaning")


@record
class Meaning:
    span: Span

    noun = "a value"

    def at(self: M, span: Span) -> M:
        """The same meaning, blamed on another place."""
        moved = object.__new__(type(self))
        moved.__dict__.update(self.__dict__, span=span)
        return moved

    def is_not(self, wanted: str, hint: str | None = None) -> ModelError:
        return ModelError(f"{quote(self.span)} is {self.noun}, not {wanted}", self.span, hint)


@record
class Word:
    """A string, or a bare word that names nothing, which waits for a type to be a state of."""

    span: Span
    scope: "Scope | None"  # None for a string


@record
class Value(Meaning):
    """Numbers, or positions in `labels`. Until a type is known, the labels are just its `words`."""

    expr: Expr
    axes: Axes = ()
    labels: Domain | None = None
    words: Mapping[str, Word] | None = None
    size_name: str | None = None  # for an integer that is a name, or the length of a named axis

    def over(self, expr: Expr, axes: Axes) -> "Value":
        """Another value of the same type."""
        return Value(self.span, expr, axes, self.labels, self.words)

    def item(self, position: Expr) -> "Value":
        return self.over(gather(self.expr, [position]), self.axes[1:])


@record
class Series(Meaning):
    """An array with one item for each row of `plate`, so its length may vary with outer rows."""

    plate: Plate
    item: "Value | Series"
    axis: Axis | None = None  # if the length is fixed and known

    noun = "an array whose length varies"


@record
class Interval(Meaning):
    """The integers `start..<stop`. `size_name` is the N of `0..<N`."""

    start: Expr
    stop: Expr
    size_name: str | None = None

    noun = "a range"


@record
class Listing(Meaning):
    """`{a, b}` in an expression."""

    members: Sequence[Value]

    noun = "a set"


@record
class Type(Meaning):
    domain: Domain
    name: str | None = None

    noun = "a type"


@record
class Closure(Meaning):
    """A function or a submodel, with the scope of its file."""

    definition: tree.Function | tree.Submodel
    scope: "Scope"

    noun = "a function"


def quote(span: Span) -> str:
    words = " ".join(span.source.text[span.start : min(span.end, span.start + 200)].split())
    return f"'{words if len(words) <= 40 else words[:37] + '...'}'"


def show_axes(axes: Axes) -> str:
    sizes = (f"{axis.name} = {axis.size}" if axis.name else str(axis.size) for axis in axes)
    return f"the shape [{', '.join(sizes)}]" if axes else "no axes"


def plain_axes(shape: Sequence[int]) -> Axes:
    return tuple(Axis(size) for size in shape)


def common_axes(shapes: Sequence[Axes], span: Span) -> Axes:
    """The axes that all stretch to: only scalars and missing leading axes stretch."""
    common: Axes = ()
    for axes in shapes:
        if not axes or axes == common:
            continue
        longer, shorter = (axes, common) if len(axes) > len(common) else (common, axes)
        lead = len(longer) - len(shorter)
        if any(a.size != b.size for a, b in zip(longer[lead:], shorter, strict=True)):
            message = f"{show_axes(common)} does not fit {show_axes(axes)}"
            raise ModelError(message, span, "only scalars and missing leading axes stretch")
        aligned = (same_axis(a, b, span) for a, b in zip(longer[lead:], shorter, strict=True))
        common = (*longer[:lead], *aligned)
    return common


def same_axis(first: Axis, second: Axis, span: Span) -> Axis:
    """One axis for two of one size, unless their names or labels show that they differ."""
    hint = "if they do run over the same things, declare both with one name or index in a loop"
    if first.name and second.name and first.name != second.name:
        raise ModelError(f"the axes {first.name} and {second.name} do not align", span, hint)
    if first.labels and second.labels and first.labels != second.labels:
        shown = f"{show_domain(first.labels)} and {show_domain(second.labels)}"
        raise ModelError(f"axes labelled by {shown} do not align", span, hint)
    return Axis(first.size, first.name or second.name, first.labels or second.labels)


def fit_axes(given: Axes, target: Axes, name: str, span: Span) -> None:
    """Check that `given` stretches to `target` without enlarging it."""
    if [axis.size for axis in given[::-1]] != [axis.size for axis in target[::-1][: len(given)]]:
        message = f"{name} has {show_axes(target)}, but is given {show_axes(given)}"
        hint = "the right side may stretch to the left's shape, but never enlarges it"
        raise ModelError(message, span, hint)
    common_axes([target, given], span)


def for_each_element(compute: Callable[..., Expr], *operands: Expr) -> Expr:
    """`compute` of scalars, over operands that stretch to one shape."""
    shape = max((operand.shape for operand in operands), key=len)
    if not shape:
        return compute(*operands)

    def element(index: Symbol) -> Expr:
        parts = (gather(o, [index]) if len(o.shape) == len(shape) else o for o in operands)
        return for_each_element(compute, *parts)

    return build(shape[0], element)
