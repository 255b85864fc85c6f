"""The derivative of each operation, and of whole expressions, as expressions."""

import math
from collections.abc import Callable, Sequence

from pgmlang.expr.build import (
    apply,
    as_expr,
    build,
    constant,
    gather,
    reduce,
    select,
    stack,
    stretch,
    switch,
)
from pgmlang.expr.nodes import (
    Apply,
    Build,
    Check,
    Expr,
    Gather,
    Operand,
    Reduce,
    Stack,
    Switch,
    Symbol,
)
from pgmlang.expr.operations import LOG_ROOT_TWO_PI, OPERATIONS

_RELATIVE_STEP = 1e-5


def _exp(x: Expr) -> Expr:
    return apply("exp", x)


def _gamma_density(shape: Expr, x: Expr) -> Expr:
    return _exp(apply("times", shape - 1, apply("log", x)) - x - apply("lgamma", shape))


def _log_beta(a: Operand, b: Expr) -> Expr:
    return apply("lgamma", a) + apply("lgamma", b) - apply("lgamma", a + b)


def _beta_density(_: Expr, a: Expr, b: Expr, x: Expr) -> Expr:
    powers = apply("times", a - 1, apply("log", x)) + apply("times", b - 1, apply("log1p", -x))
    return _exp(powers - _log_beta(a, b))


def _student_density(_: Expr, df: Expr, z: Expr) -> Expr:
    return _exp(-(df + 1) / 2 * apply("log1p", z * z / df) - _log_beta(0.5, df / 2)) / df**0.5


def _von_mises_density(_: Expr, angle: Expr, concentration: Expr) -> Expr:
    height = _exp(concentration * (apply("cos", angle) - 1)) * (apply("abs", angle) < math.pi)
    return height / (2 * math.pi * apply("scaled_bessel", concentration))


# For each argument, the partial derivative given the result and then the arguments. None marks
# one with no closed form, for which a central difference is good to about nine digits.
_PARTIALS: dict[str, tuple[Callable[..., Operand] | None, ...]] = {
    "neg": (lambda y, x: -1.0,),
    "abs": (lambda y, x: (x > 0) - 1.0 * (x < 0),),
    "div": (lambda y, a, b: 1.0 / b, lambda y, a, b: -y * (1.0 / b)),
    "floordiv": (lambda y, a, b: 0.0,) * 2,
    "mod": (lambda y, a, b: 1.0, lambda y, a, b: -apply("floordiv", a, b)),
    "pow": (
        lambda y, a, b: apply("times", b, a ** (b - 1.0)),
        lambda y, a, b: apply("times", y, apply("log", a)),
    ),
    "exp": (lambda y, x: y,),
    "log": (lambda y, x: 1.0 / x,),
    "log1p": (lambda y, x: 1.0 / (1.0 + x),),
    "sqrt": (lambda y, x: 0.5 * (1.0 / y),),
    "sin": (lambda y, x: apply("cos", x),),
    "cos": (lambda y, x: -apply("sin", x),),
    "tan": (lambda y, x: 1.0 + y * y,),
    "tanh": (lambda y, x: 1.0 - y * y,),
    "atan2": (lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b)),
    "logit": (lambda y, p: 1.0 / (p * (1.0 - p)),),
    "logistic": (lambda y, x: y * (1.0 - y),),
    "normal_cdf": (lambda y, x: _exp(-0.5 * x * x - LOG_ROOT_TWO_PI),),
    "times": (lambda y, count, log: log, lambda y, count, log: count),
    "softplus": (lambda y, x: apply("logistic", x),),
    "log1mexp": (lambda y, x: -_exp(x - y),),
    "lgamma": (lambda y, x: apply("digamma", x),),
    "digamma": (None,),
    "log_normal_cdf": (lambda y, x: _exp(-0.5 * x * x - LOG_ROOT_TWO_PI - y),),
    "scaled_bessel": (lambda y, x: apply("scaled_bessel_1", x) - y,),
    "scaled_bessel_1": (None,),
    "lower_gamma": (None, lambda y, shape, x: _gamma_density(shape, x)),
    "upper_gamma": (None, lambda y, shape, x: -_gamma_density(shape, x)),
    "lower_beta": (None, None, _beta_density),
    "student_cdf": (None, _student_density),
    "von_mises_cdf": (_von_mises_density, None),
}


def partial(name: str, arguments: Sequence[Expr], result: Expr, position: int) -> Expr:
    """The derivative of an operation that goes element by element, by one of its arguments."""
    before, own, after = arguments[:position], arguments[position], arguments[position + 1 :]
    if name == "add":
        return constant(1.0)
    if name == "mul":
        return apply("mul", 1.0, *before, *after)
    if name in ("min", "max"):
        first = apply("and", apply("eq", own, result), *(apply("ne", x, result) for x in before))
        return apply("mul", first, 1.0)
    if rule := _PARTIALS[name][position]:
        return as_expr(rule(result, *arguments))
    step = _RELATIVE_STEP * own / apply("sqrt", 1.0 + apply("abs", own))
    above, below = (apply(name, *before, own + side * step, *after) for side in (1.0, -1.0))
    return (above - below) / (2.0 * step)


def derivative(root: Expr, symbol: Symbol) -> Expr | None:
    """The derivative by a real symbol, in the shape of `root`; None if it is plainly zero."""
    done: dict[Expr, Expr | None] = {symbol: constant(1.0)}

    def slope(node: Expr) -> Expr | None:
        if symbol not in node.free or node.kind != "real":
            return None
        if node not in done:
            found = _slope(node, slope)
            done[node] = found and stretch(found, node.shape)
        return done[node]

    return slope(root)


def _slope(node: Expr, slope: Callable[[Expr], Expr | None]) -> Expr | None:
    if isinstance(node, Apply):
        slopes = [(at, found) for at, child in enumerate(node.children) if (found := slope(child))]
        terms = [_through(node, at, found) for at, found in slopes]
        return apply("add", *terms) if terms else None
    if isinstance(node, Switch | Stack):
        parts = node.branches if isinstance(node, Switch) else node.children
        filled = [slope(part) or stretch(constant(0.0), part.shape) for part in parts]
        return switch(node.selector, filled) if isinstance(node, Switch) else stack(filled)
    inner = slope(node.children[0])
    if inner is None or isinstance(node, Check):
        return inner
    if isinstance(node, Gather):
        return gather(inner, node.indices, node.site)
    if isinstance(node, Build):
        return Build(node.symbol, inner)
    assert isinstance(node, Reduce)
    return _through_reduction(node, inner)


def _through_reduction(node: Reduce, slope: Expr) -> Expr:
    def total(body: Expr) -> Expr:
        return reduce("sum", node.plate, body)

    if node.reduction == "sum":
        return total(slope)
    if node.reduction != "prod":
        wins = apply("eq", node.body, node)
        return total(wins * slope) / total(wins)
    zero = apply("eq", node.body, 0)
    safe = select(zero, 1.0, node.body)
    others_vanish = total(zero) > zero
    return reduce("prod", node.plate, safe) * total(select(others_vanish, 0.0, slope / safe))


def _through(node: Apply, position: int, slope: Expr) -> Expr:
    """What the slope of one argument adds to the slope of an operation."""
    arguments, first = node.children, node.children[0]
    if not OPERATIONS[node.name].shape:
        return partial(node.name, arguments, node, position) * slope
    match node.name:
        case "matmul":
            return apply("matmul", *((first, slope) if position else (slope, arguments[1])))
        case "softmax":
            return _along_last(lambda y, s: y * (s - apply("matmul", y, s)), node, slope)
        case "logsumexp":
            return _along_last(lambda x, s: apply("matmul", apply("softmax", x), s), first, slope)
        case "inverse":
            return -apply("matmul", apply("matmul", node, slope), node)
    raise NotImplementedError(f"{node.name} serves only densities, which are swept in reverse")


def _along_last(work: Callable[[Expr, Expr], Expr], array: Expr, slope: Expr) -> Expr:
    if len(array.shape) == 1:
        return work(array, slope)
    return build(
        array.shape[0], lambda i: _along_last(work, gather(array, [i]), gather(slope, [i]))
    )
