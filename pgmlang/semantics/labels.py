"""Named states: giving words their types, and keeping labels and numbers apart."""

from collections.abc import Sequence

import numpy as np

from pgmlang.base.errors import Error, ModelError, near_miss, raise_all
from pgmlang.base.source import Span
from pgmlang.expr.build import apply, constant, gather, same_number
from pgmlang.expr.nodes import Constant, Expr
from pgmlang.graph.domain import Domain, show_domain, spell
from pgmlang.semantics.scope import Scope
from pgmlang.semantics.values import Value, Word, for_each_element, quote

_ZERO = constant(0)


def word(text: str, span: Span, scope: Scope | None) -> Value:
    return Value(span, _ZERO, (), Domain("labels", (text,)), {text: Word(span, scope)})


def as_number(value: Value) -> Expr:
    if value.labels is None:
        return value.expr
    bare = [(text, word) for text, word in (value.words or {}).items() if word.scope]
    raise_all(word.scope.unknown(text, word.span) for text, word in bare if word.scope)
    subject = "a string" if value.words else f"one of the states {show_domain(value.labels)}"
    hint = "states are labels, never numbers: compare with == or use match"
    raise ModelError(f"{quote(value.span)} is {subject}, not a number", value.span, hint)


def as_condition(value: Value) -> Expr:
    if (value.labels and not value.words) or as_number(value).kind != "bool":
        noun = "a state" if value.labels else "a number"
        message = f"{quote(value.span)} is {noun}, where true or false is needed"
        raise ModelError(message, value.span, "compare it with something")
    return value.expr


def as_integer(value: Value, subject: str) -> Expr:
    expr = as_number(value)
    if expr.kind == "real":
        hint = "use // or floor(...), or declare the input as int"
        message = f"{subject} must be an integer, but {quote(value.span)} is real"
        raise ModelError(message, value.span, hint)
    return expr if expr.kind == "int" else apply("mul", expr, 1)


def not_a_state(text: str, domain: Domain, span: Span, scope: Scope | None = None) -> ModelError:
    hint = near_miss(text, map(spell, domain.states))
    if scope and not hint and text not in scope.known.states:
        hint = scope.unknown(text, span).hint
    return ModelError(f"'{text}' is not one of the states {show_domain(domain)}", span, hint)


def numbers_in(value: Value, domain: Domain) -> Expr:
    """The value as numbers of `domain`. Labels go by their text, never by position."""
    if domain.kind != "labels":
        return as_number(value)
    if value.labels is None:
        value = _spelt(value, domain)
    assert value.labels
    if value.labels is domain or value.labels == domain:
        return value.expr
    strangers = [str(state) for state in value.labels.states if state not in domain.positions]
    raise_all(_stranger(text, value, domain) for text in strangers[: None if value.words else 1])
    positions = np.array([domain.positions[state] for state in value.labels.states], np.int64)
    if isinstance(value.expr, Constant):
        return constant(positions[value.expr.value])
    if np.array_equal(positions, np.arange(len(positions))):
        return value.expr
    return for_each_element(lambda old: gather(constant(positions), [old]), value.expr)


def _stranger(text: str, value: Value, domain: Domain) -> Error:
    if value.words:
        return not_a_state(text, domain, value.words[text].span, value.words[text].scope)
    message = f"{quote(value.span)} can be '{text}', which is not in {show_domain(domain)}"
    return ModelError(message, value.span)


def _spelt(value: Value, domain: Domain) -> Value:
    """Literal numbers as the labels that they spell, such as 12 for "12"."""
    text = value.span.text
    is_name = text.isidentifier() and text not in ("true", "false")
    if isinstance(value.expr, Constant) and not is_name:
        numbers, positions = np.unique(value.expr.value, return_inverse=True)
        texts = [text] if text in domain.positions else list(map(spell, numbers.tolist()))
        words = {text: Word(value.span, None) for text in texts}
        expr = constant(positions.reshape(value.expr.shape))
        return Value(value.span, expr, value.axes, Domain("labels", tuple(texts)), words)
    message = f"{quote(value.span)} is a number, not one of the states {show_domain(domain)}"
    hint = f'a state that is also a name must be quoted: "{text}"'
    raise ModelError(message, value.span, hint if text in domain.positions else None)


def unify(values: Sequence[Value]) -> Sequence[Value]:
    """The values in one type, if any of them is a label."""
    labelled = [value for value in values if value.labels]
    if not labelled:
        return values
    typed = [value for value in labelled if not value.words]
    if not typed and len(labelled) < len(values):
        for value in labelled:
            as_number(value)
    words = None if typed else {t: w for v in labelled for t, w in (v.words or {}).items()}
    domain = _union(typed) if words is None else _in_order_of_writing(labelled)
    return [Value(v.span, numbers_in(v, domain), v.axes, domain, words) for v in values]


def _in_order_of_writing(values: Sequence[Value]) -> Domain:
    states = (state for value in values if value.labels for state in value.labels.states)
    return Domain("labels", tuple(dict.fromkeys(states)))


def _union(values: Sequence[Value]) -> Domain:
    domains = [(value.labels, value) for value in values if value.labels]
    largest = max((domain for domain, _ in domains), key=lambda domain: len(domain.states))
    added = {}
    for domain, value in domains:
        new = [] if domain is largest else [s for s in domain.states if s not in largest.positions]
        if new and len(new) == len(domain.states):
            shown = f"{show_domain(domain)} and {show_domain(largest)}"
            raise ModelError(f"the types {shown} have no state in common", value.span)
        added.update(dict.fromkeys(new))
    return Domain("labels", (*largest.states, *added)) if added else largest


def position_in(number: Expr, domain: Domain) -> Expr:
    """The position of a number among a finite type's states; out of range if it is not one."""
    if isinstance(domain.states, range):
        return number - domain.states.start if domain.states.start else number
    if domain.kind != "integers":
        return number
    hits = (same_number(number, constant(n)) * (k + 1) for k, n in enumerate(domain.states))
    return apply("add", -1, *hits)
