"""Types and axes."""

from collections import Counter
from collections.abc import Sequence

from pgmlang.base.errors import ModelError
from pgmlang.base.source import Span
from pgmlang.expr.evaluate import value_of
from pgmlang.expr.nodes import Expr
from pgmlang.graph.domain import BOOL, INT, REAL, Domain, State, spell
from pgmlang.graph.variables import MAX_ELEMENTS, Axis
from pgmlang.semantics.labels import as_integer, as_number
from pgmlang.semantics.scope import Knowledge
from pgmlang.semantics.static import structural
from pgmlang.semantics.values import Interval, Listing, Meaning, Type, Value, quote

MAX_AXES = 16
BUILT_IN_TYPES = {
    "bool": BOOL,
    "int": INT,
    "real": REAL,
    "positive": Domain("positive"),
    "probability": Domain("probability"),
    "simplex": Domain("simplex"),
    "covariance": Domain("covariance"),
}


def _fixed(expr: Expr, subject: str, span: Span, known: Knowledge) -> int:
    expr = structural(expr, known, subject, span)
    if expr.free:
        raise ModelError(f"{subject} must be the same in every row of a plate", span)
    return int(value_of(expr))


def type_of(meaning: Meaning, known: Knowledge) -> Type:
    span = meaning.span
    if isinstance(meaning, Type):
        return meaning
    if isinstance(meaning, Interval):
        start, stop = (_fixed(e, "a type", span, known) for e in (meaning.start, meaning.stop))
        if stop - start > MAX_ELEMENTS:
            message = f"{quote(span)} has more states than the limit of {MAX_ELEMENTS:,}"
            raise ModelError(message, span, "use int")
        return Type(span, Domain("integers", range(start, max(start, stop))), meaning.size_name)
    if isinstance(meaning, Listing):
        return Type(span, listed_domain([state_of(member) for member in meaning.members], span))
    if isinstance(meaning, Value) and meaning.words:
        text, word = next(iter(meaning.words.items()))
        if text in BUILT_IN_TYPES and word.scope:
            return Type(span, BUILT_IN_TYPES[text])
        as_number(meaning)
    raise meaning.is_not("a type", "K values are written 0..<K")


def state_of(value: Value) -> State:
    """The one state that a member of a type or a key of a table spells."""
    expr = value.expr
    if value.axes or expr.random or expr.free or expr.kind == "real":
        hint = f'as a label it is quoted: "{value.span.text[:40]}"'
        raise ModelError("a state is a word, a string or an integer", value.span, hint)
    number = value_of(expr).item()
    state: State = value.labels.states[number] if value.labels else number
    return state


def check_distinct(states: Sequence[State], span: Span) -> None:
    if len(set(states)) < len(states):
        repeated = Counter(states).most_common(1)[0][0]
        raise ModelError(f"the state '{spell(repeated)}' is listed twice", span)


def listed_domain(states: Sequence[State], span: Span) -> Domain:
    """The type of some states. Integers beside words are labels too."""
    kinds = set(map(type, states))
    if kinds not in ({int}, {bool}):
        states = [spell(state) for state in states]
    check_distinct(states, span)
    if kinds not in ({int}, {bool}):
        return Domain("labels", tuple(states))
    numbers = [int(state) for state in states]
    if numbers != sorted(numbers):
        hint = "quote them to make labels in an order of your own"
        raise ModelError("the numbers of a type are listed in ascending order", span, hint)
    return BOOL if kinds == {bool} else integer_domain(numbers)


def integer_domain(ascending: Sequence[int]) -> Domain:
    whole = range(ascending[0], ascending[-1] + 1)
    return Domain("integers", whole if len(whole) == len(ascending) else tuple(ascending))


def axis_of(meaning: Meaning, known: Knowledge) -> Axis:
    """An axis from a size or a finite type."""
    span = meaning.span
    if isinstance(meaning, Value) and not meaning.words:
        if meaning.axes:
            raise meaning.is_not("a size")
        size = _fixed(as_integer(meaning, "a size"), "a size", span, known)
        if size < 0:
            raise ModelError(f"the size {quote(span)} is negative: {size}", span)
        return Axis(size, meaning.size_name)
    type_ = type_of(meaning, known)
    domain = type_.domain
    if not domain.finite:
        raise ModelError(f"an axis is a size or a finite type, which {quote(span)} is not", span)
    counts_from_zero = domain.states == range(len(domain.states))
    return Axis(len(domain.states), type_.name, None if counts_from_zero else domain)
