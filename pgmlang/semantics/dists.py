"""Distributions as they are written, before the type of their target is known."""

from collections.abc import Sequence

import numpy as np

from pgmlang.base.errors import ModelError, near_miss
from pgmlang.base.source import Span
from pgmlang.distributions import DISTRIBUTIONS, Distribution, Simple
from pgmlang.distributions.definition import SUM_TOLERANCE
from pgmlang.expr.build import constant
from pgmlang.expr.nodes import Constant, Expr
from pgmlang.graph.domain import Domain, State, spell
from pgmlang.graph.variables import Axis
from pgmlang.semantics.labels import as_number
from pgmlang.semantics.lazy import each
from pgmlang.semantics.scope import Knowledge
from pgmlang.semantics.series import as_value
from pgmlang.semantics.types import check_distinct, type_of
from pgmlang.semantics.values import (
    Axes,
    Interval,
    Meaning,
    Value,
    common_axes,
    same_axis,
    show_axes,
)
from pgmlang.syntax import tree
from pgmlang.syntax.tree import record

Named = Sequence[tuple[tree.Name, Meaning]]


@record
class Dist(Meaning):
    """`batch` is the axes that the arguments broadcast over, and `event` those of one draw."""

    batch: Axes
    event: Axes

    noun = "a distribution"


@record
class Standard(Dist):
    """A named distribution. For a Categorical, `outcomes` is the axis of its probabilities."""

    law: Simple
    outcomes: Axis | None = None


@record
class Tabled(Dist):
    """`{a: 0.2, b: 0.8}`. `chances` are plain numbers wherever they are written as such."""

    states: Sequence[State]
    chances: Sequence[Expr | float]
    keys: Sequence[tree.Node]


@record
class Cut(Dist):
    base: Dist
    low: Expr
    high: Expr


@record
class Chosen(Dist):
    selector: Expr
    options: Sequence[Dist]
    written: Sequence[Dist]  # the same distributions in the order of the text


def as_dist(meaning: Meaning) -> Dist:
    if isinstance(meaning, Dist):
        return meaning
    if isinstance(meaning, Value) and meaning.words and not meaning.axes:
        text, word = next(iter(meaning.words.items()))
        if word.scope and text not in word.scope.known.states:
            raise word.scope.unknown(text, word.span)
    raise meaning.is_not("a distribution", "a deterministic value is defined with =")


def by_parameter(
    title: str, names: Sequence[Sequence[str]], plain: Sequence[Meaning], named: Named, span: Span
) -> list[tuple[str, Meaning]]:
    """Each parameter's argument and the name that it came under; `names` has all of each one's."""
    form = f"{title}({', '.join(own[0] for own in names)})"
    if len(plain) > len(names):
        raise ModelError(f"too many arguments for {form}", plain[len(names)].span)
    given = {slot: (names[slot][0], meaning) for slot, meaning in enumerate(plain)}
    slots = {name: slot for slot, own in enumerate(names) for name in own} if named else {}
    for name, meaning in named:
        if name.text not in slots:
            hint = near_miss(name.text, slots) or f"its names are {', '.join(slots) or 'none'}"
            raise ModelError(f"{form} has no argument '{name.text}'", name.span, hint)
        if slots[name.text] in given:
            other = given[slots[name.text]][0]
            raise ModelError(f"{title} is given both {other} and {name.text}", name.span)
        given[slots[name.text]] = name.text, meaning
    for slot, own in enumerate(names):
        if slot not in given:
            raise ModelError(f"{form} lacks its argument '{own[0]}'", span)
    return [given[slot] for slot in range(len(names))]


def standard(
    name: str, plain: Sequence[Meaning], named: Named, span: Span, known: Knowledge
) -> Dist:
    distribution = DISTRIBUTIONS[name]
    if name == "DiscreteUniform":
        [(_, values)] = by_parameter(name, [["range"]], plain, named, span)
        if not isinstance(values, Interval):
            return _uniform_over(type_of(values, known).domain, span, known)
        plain, named = [Value(span, values.start), Value(span, values.stop - 1)], ()
    parameters = distribution.parameters
    given = by_parameter(name, [[p.name, *p.alternatives] for p in parameters], plain, named, span)
    arguments = [as_value(meaning) for _, meaning in given]
    numbers = tuple(each(as_number, arguments))
    batches: list[Axes] = []
    own_axes: list[Axis] = []
    for parameter, (label, _), argument in zip(parameters, given, arguments, strict=True):
        spare = len(argument.axes) - parameter.rank
        if spare < 0:
            noun = "a vector" if parameter.rank == 1 else "a matrix"
            message = f"the {label} of {name} must be {noun}, but has {show_axes(argument.axes)}"
            raise ModelError(message, argument.span)
        if label in ("p", "probs") and isinstance(argument.expr, Constant):
            _check_literal(label, argument.expr, argument.span)
        batches.append(argument.axes[:spare])
        own_axes += argument.axes[spare:]
    law = Simple(distribution, tuple(label for label, _ in given), numbers, span)
    axis = _one_axis(own_axes, distribution, span)
    event = (axis,) * distribution.rank if axis else ()
    return Standard(span, common_axes(batches, span), event, law, axis)


def _one_axis(axes: Sequence[Axis], distribution: Distribution, span: Span) -> Axis | None:
    sizes = sorted({axis.size for axis in axes})
    if len(sizes) > 1 or sizes == [0]:
        cause = f"differ in size: {sizes}" if len(sizes) > 1 else "are empty"
        raise ModelError(f"the arguments of {distribution.name} {cause}", span)
    merged = axes[0] if axes else None
    for axis in axes[1:]:
        merged = merged and same_axis(merged, axis, span)
    return merged


def _uniform_over(domain: Domain, span: Span, known: Knowledge) -> Dist:
    states = domain.states
    if isinstance(states, range):
        interval = Interval(span, constant(states.start), constant(states.stop))
        return standard("DiscreteUniform", [interval], (), span, known)
    if not states:
        raise ModelError("DiscreteUniform takes a range or a finite type", span)
    count = len(states)
    return Tabled(span, (), (), states, [1 / count] * count, [tree.Node(span)] * count)


def _check_literal(name: str, argument: Constant, span: Span) -> None:
    """Checked here, and not with the whole law, so that the error points at its own arm."""
    values = argument.value.astype(float)
    rows = values.reshape(-1, values.shape[-1]) if name == "probs" and values.size else ()
    for row in rows:
        _check_chances(row.tolist(), span)
    wrong = values[(values < -1e-12) | (values > 1 + 1e-12)] if name == "p" else np.zeros(0)
    if wrong.size:
        raise ModelError(f"a probability lies between 0 and 1, but this is {wrong[0]:.6g}", span)


def _check_chances(chances: Sequence[float], span: Span) -> None:
    if min(chances) < 0:
        raise ModelError(f"a probability cannot be negative, but one is {min(chances):.6g}", span)
    if not abs(sum(chances) - 1) <= SUM_TOLERANCE:
        message = f"these probabilities sum to {sum(chances):.6g}"
        raise ModelError(message, span, "they must sum to 1 within 0.01")


def tabled(
    states: Sequence[State], chances: Sequence[Value | float], keys: Sequence[tree.Node], span: Span
) -> Dist:
    if len(set(map(type, states))) > 1:
        states = [spell(state) for state in states]
    check_distinct(states, span)
    numbers = [_plain(chance) if isinstance(chance, Value) else chance for chance in chances]
    written = [number for number in numbers if not isinstance(number, Expr)]
    if len(written) == len(numbers):
        _check_chances(written, span)
    batch = common_axes([chance.axes for chance in chances if isinstance(chance, Value)], span)
    return Tabled(span, batch, (), states, numbers, keys)


def _plain(chance: Value) -> Expr | float:
    expr = as_number(chance)
    return float(expr.value) if isinstance(expr, Constant) and not expr.shape else expr


def truncated(plain: Sequence[Meaning], named: Named, span: Span) -> Dist:
    given = by_parameter("Truncated", [["dist"], ["low"], ["high"]], plain, named, span)
    base = as_dist(given[0][1])
    if base.event:
        raise ModelError("Truncated takes a distribution of single numbers", base.span)
    low, high = (as_value(meaning) for _, meaning in given[1:])
    batch = common_axes([base.batch, low.axes, high.axes], span)
    return Cut(span, batch, (), base, *each(as_number, (low, high)))


def chosen(selector: Value, options: Sequence[Dist], span: Span) -> Dist:
    first = options[0].event
    for option in options:
        if [axis.size for axis in option.event] != [axis.size for axis in first]:
            shapes = f"{show_axes(option.event)}, but another branch's have {show_axes(first)}"
            raise ModelError(f"this distribution's draws have {shapes}", option.span)
    batch = common_axes([selector.axes, *(option.batch for option in options)], span)
    event = common_axes([option.event for option in options], span)
    return Chosen(span, batch, event, selector.expr, options, options)
