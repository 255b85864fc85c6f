"""The log of a weight, taken inside the expression so that it does not underflow first."""

import math
from collections.abc import Callable, Sequence

from pgmlang.base.source import Span
from pgmlang.expr.build import apply, check, constant, rebuild, reduce, select, switch
from pgmlang.expr.nodes import (
    Apply,
    Check,
    Constant,
    Data,
    Expr,
    Gather,
    Reduce,
    Switch,
    variables_in,
)

_NEVER_NEGATIVE = ("exp", "abs", "sqrt", "logistic", "normal_cdf", "softmax")


def log_weight(statement: str, value: Expr, span: Span | None) -> Expr:
    """The log of what `factor`, `energy` or `require` multiplies the density by."""
    if statement == "require":
        return select(value, 0.0, -math.inf)
    return -value if statement == "energy" else log_of(value, span)


def log_of(value: Expr, span: Span | None = None) -> Expr:
    """`log(value)`, with a fault where `value` is negative."""
    if isinstance(value, Switch):
        return switch(value.selector, [log_of(branch, span) for branch in value.branches])
    if isinstance(value, Check):
        return rebuild(value, [log_of(value.value, span), *value.children[1:]])
    if _has_signed_terms(value):
        message = "a weight cannot be negative, but this product is"
        sound = check(constant(0.0), _termwise(value, _sign) >= 0, message, span=span)
        return log_of(_termwise(value, _magnitude), span) + sound
    if isinstance(value, Reduce) and value.reduction == "prod":
        return reduce("sum", value.plate, log_of(value.body, span), value.span)
    if isinstance(value, Apply) and (log := _log_of_operation(value, span)):
        return log
    if not never_negative(value):
        value = check(value, value >= 0, "a weight cannot be negative, but is {}", value, span=span)
    return apply("log", value, span=span)


def _terms(value: Expr) -> Sequence[Expr]:
    """What a product multiplies, or nothing if this is not one."""
    if isinstance(value, Reduce) and value.reduction == "prod":
        return [value.body]
    return value.children if isinstance(value, Apply) and value.name == "mul" else ()


def _has_signed_terms(value: Expr) -> bool:
    """Whether a product over a loop may have negative terms, whose signs can cancel.

    The bounds of real variables are not known here, and `abs` would hide that a product of them
    is conjugate, so each of their terms must itself be a weight.
    """
    if isinstance(value, Reduce) and value.reduction == "prod":
        return not never_negative(value) and all(v.kind != "real" for v in variables_in(value))
    return any(map(_has_signed_terms, _terms(value)))


def _termwise(value: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """The product with each of its terms changed."""
    if isinstance(value, Switch):
        return switch(value.selector, [_termwise(branch, change) for branch in value.branches])
    if not (terms := _terms(value)):
        return change(value)
    changed = [_termwise(term, change) for term in terms]
    return rebuild(value, [*changed, *value.children[len(changed) :]])


def _magnitude(term: Expr) -> Expr:
    return term if never_negative(term) else apply("abs", term)


def _sign(term: Expr) -> Expr:
    return select(term < 0, -1, select(term > 0, 1, 0))


def _log_of_operation(value: Apply, span: Span | None) -> Expr | None:
    first = value.children[0]
    match value.name:
        case "exp":
            return first
        case "normal_cdf":
            return apply("log_normal_cdf", first)
        case "logistic":
            return -apply("softplus", -first)
        case "pow" if never_negative(first):
            return apply("times", value.children[1], log_of(first, span), span=value.span)
        case "div" if never_negative(divisor := value.children[1]):
            below = log_of(divisor, span)
            below = check(below, below > -math.inf, "division by zero", span=value.span)
            return log_of(first, span) - below
        case "mul":
            terms = [child for child in value.children if never_negative(child)]
            if not terms:
                return None
            if signed := [child for child in value.children if child not in terms]:
                # Where the other terms are zero, the sign of these does not matter.
                rest = apply("add", *(log_of(term, span) for term in terms), span=value.span)
                product = apply("mul", *signed, span=value.span)
                return select(rest > -math.inf, rest + log_of(product, span), -math.inf)
            return apply("add", *(log_of(term, span) for term in terms), span=value.span)
    return None


def never_negative(root: Expr) -> bool:
    """Whether the form of an expression shows that it is at least 0."""
    pending, seen = [root], {root}
    while pending:
        node = pending.pop()
        if node.kind == "bool" or (isinstance(node, Apply) and node.name in _NEVER_NEGATIVE):
            continue
        if isinstance(node, Constant | Data) and node.value.min(initial=0) >= 0:
            continue
        if isinstance(node, Switch):
            parts = node.branches
        elif isinstance(node, Gather | Check | Reduce):
            parts = node.children[:1]
        elif isinstance(node, Apply) and node.name in ("add", "mul", "div", "min", "max", "pow"):
            parts = node.children[:1] if node.name == "pow" else node.children
        else:
            return False
        pending += [part for part in parts if part not in seen]
        seen.update(parts)
    return True
