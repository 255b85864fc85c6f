"""Distributions over one real number."""

import math
from collections.abc import Callable

from pgmlang.distributions.definition import (
    FINITE,
    NOT_NEGATIVE,
    POSITIVE,
    Alternative,
    Distribution,
    Parameter,
    Rule,
    Variates,
    from_zero,
    lgamma,
    log,
    times,
)
from pgmlang.expr.build import apply, select
from pgmlang.expr.nodes import Expr
from pgmlang.expr.operations import LOG_ROOT_TWO_PI


def _normal(z: Expr) -> Expr:
    return -0.5 * z**2 - LOG_ROOT_TWO_PI


def _normal_tail(z: Expr) -> Expr:
    return apply("log_normal_cdf", z)


def _cauchy(z: Expr) -> Expr:
    return -apply("log1p", z**2) - math.log(math.pi)


def _cauchy_tail(z: Expr) -> Expr:
    return log(apply("atan2", 1.0, -z) / math.pi)


def _laplace_tail(z: Expr) -> Expr:
    return select(z < 0, z - math.log(2), apply("log1mexp", -z - math.log(2)))


def _student(z: Expr, df: Expr) -> Expr:
    constant = lgamma((df + 1) / 2) - lgamma(df / 2) - 0.5 * log(df * math.pi)
    return constant - (df + 1) / 2 * apply("log1p", z**2 / df)


def _draw_normal(draw: Variates) -> Expr:
    return draw("normal")


def _draw_cauchy(draw: Variates) -> Expr:
    return apply("tan", math.pi * (draw("uniform") - 0.5))


def _symmetric(
    name: str,
    parameters: tuple[Parameter, ...],
    density: Callable[..., Expr],
    lower_tail: Callable[..., Expr],
    sample: Callable[..., Expr],
) -> Distribution:
    """A standard form moved and scaled by the last two parameters."""

    def standard(x: Expr, arguments: tuple[Expr, ...]) -> Expr:
        return (x - arguments[-2]) / arguments[-1]

    return Distribution(
        name,
        parameters,
        "real",
        lambda x, *given: density(standard(x, given), *given[:-2]) - log(given[-1]),
        lambda draw, *given: given[-2] + given[-1] * sample(draw, *given[:-2]),
        log_cdf=lambda x, *given: lower_tail(standard(x, given), *given[:-2]),
        log_survival=lambda x, *given: lower_tail(-standard(x, given), *given[:-2]),
    )


def _folded(
    name: str,
    scale: Parameter,
    density: Callable[[Expr], Expr],
    tail: Callable[[Expr], Expr],
    sample: Callable[[Variates], Expr],
) -> Distribution:
    """The absolute value of a symmetric standard form, scaled."""
    return Distribution(
        name,
        (scale,),
        "positive",
        lambda x, scale: density(x / scale) + log(2 / scale),
        lambda draw, scale: scale * apply("abs", sample(draw)),
        bounds=from_zero,
        log_survival=lambda x, scale: tail(-x / scale) + math.log(2),
    )


def _above_zero(x: Expr, value: Expr, at_zero: float) -> Expr:
    return select(x > 0, value, at_zero)


def _von_mises(x: Expr, mean: Expr, concentration: Expr) -> Expr:
    normaliser = log(2 * math.pi * apply("scaled_bessel", concentration))
    return concentration * (apply("cos", x - mean) - 1) - normaliser


_LOCATION = Parameter("loc", FINITE)
_MEAN = Parameter("mean", FINITE)
_SCALE = Parameter("scale", POSITIVE)
_SHAPE = Parameter("shape", POSITIVE)
_RATE = Parameter("rate", POSITIVE, 0, {"scale": Alternative(POSITIVE, lambda scale: 1 / scale)})
_SD = Parameter(
    "sd",
    POSITIVE,
    alternatives={
        "variance": Alternative(POSITIVE, lambda variance: apply("sqrt", variance)),
        "precision": Alternative(POSITIVE, lambda precision: 1 / apply("sqrt", precision)),
    },
)

CONTINUOUS = (
    _symmetric("Normal", (_MEAN, _SD), _normal, _normal_tail, _draw_normal),
    _symmetric("Cauchy", (_LOCATION, _SCALE), _cauchy, _cauchy_tail, _draw_cauchy),
    _symmetric(
        "Laplace",
        (_LOCATION, _SCALE),
        lambda z: -apply("abs", z) - math.log(2),
        _laplace_tail,
        lambda draw: draw("exponential") - draw("exponential"),
    ),
    _symmetric(
        "StudentT",
        (Parameter("df", POSITIVE), _LOCATION, _SCALE),
        _student,
        lambda z, df: log(apply("student_cdf", df, z)),
        lambda draw, df: draw("normal") * apply("sqrt", df / 2 / draw("gamma", df / 2)),
    ),
    _folded("HalfNormal", _SD, _normal, _normal_tail, _draw_normal),
    _folded("HalfCauchy", _SCALE, _cauchy, _cauchy_tail, _draw_cauchy),
    Distribution(
        "LogNormal",
        (_MEAN, _SD),
        "positive",
        lambda x, mean, sd: _above_zero(x, _normal((log(x) - mean) / sd) - log(x * sd), -math.inf),
        lambda draw, mean, sd: apply("exp", mean + sd * draw("normal")),
        bounds=from_zero,
        log_cdf=lambda x, mean, sd: _normal_tail((log(x) - mean) / sd),
        log_survival=lambda x, mean, sd: _normal_tail((mean - log(x)) / sd),
    ),
    Distribution(
        "Exponential",
        (_RATE,),
        "positive",
        lambda x, rate: log(rate) - rate * x,
        lambda draw, rate: draw("exponential") / rate,
        bounds=from_zero,
        log_survival=lambda x, rate: -rate * x,
    ),
    Distribution(
        "Gamma",
        (_SHAPE, _RATE),
        "positive",
        lambda x, shape, rate: (
            shape * log(rate) - lgamma(shape) + times(shape - 1, log(x)) - rate * x
        ),
        lambda draw, shape, rate: draw("gamma", shape) / rate,
        bounds=from_zero,
        log_cdf=lambda x, shape, rate: log(apply("lower_gamma", shape, rate * x)),
        log_survival=lambda x, shape, rate: log(apply("upper_gamma", shape, rate * x)),
    ),
    Distribution(
        "InverseGamma",
        (_SHAPE, _SCALE),
        "positive",
        lambda x, shape, scale: _above_zero(
            x, shape * log(scale) - lgamma(shape) - (shape + 1) * log(x) - scale / x, -math.inf
        ),
        lambda draw, shape, scale: scale / draw("gamma", shape),
        bounds=from_zero,
        log_cdf=lambda x, shape, scale: _above_zero(
            x, log(apply("upper_gamma", shape, scale / x)), -math.inf
        ),
        log_survival=lambda x, shape, scale: _above_zero(
            x, log(apply("lower_gamma", shape, scale / x)), 0.0
        ),
    ),
    Distribution(
        "Beta",
        (Parameter("a", POSITIVE), Parameter("b", POSITIVE)),
        "probability",
        lambda x, a, b: (
            times(a - 1, log(x))
            + times(b - 1, apply("log1p", -x))
            + (lgamma(a + b) - lgamma(a) - lgamma(b))
        ),
        lambda draw, a, b: apply(
            "min",
            apply("max", apply("logistic", draw("log_gamma", a) - draw("log_gamma", b)), 1e-300),
            1 - 2**-53,
        ),
        bounds=lambda a, b: (0, 1),
        log_cdf=lambda x, a, b: log(apply("lower_beta", a, b, x)),
        log_survival=lambda x, a, b: log(apply("lower_beta", b, a, 1 - x)),
    ),
    Distribution(
        "Uniform",
        (Parameter("low", FINITE), Parameter("high", FINITE)),
        "real",
        lambda x, low, high: -log(high - low),
        lambda draw, low, high: low + (high - low) * draw("uniform"),
        bounds=lambda low, high: (low, high),
        log_cdf=lambda x, low, high: log((x - low) / (high - low)),
        rule=Rule(lambda low, high: low < high, "have low below high"),
    ),
    Distribution(
        "VonMises",
        (_MEAN, Parameter("concentration", NOT_NEGATIVE)),
        "real",
        _von_mises,
        lambda draw, mean, concentration: mean + draw("von_mises", concentration),
        turn=lambda mean, concentration: (mean - math.pi, mean + math.pi),
        log_cdf=lambda x, mean, concentration: log(apply("von_mises_cdf", x - mean, concentration)),
    ),
)
