"""The distributions that are exponential families, seen through their sufficient statistics.

A natural parameter is the coefficient of its statistic in the log density, with nothing left over
as a base measure. So a Gamma's are `shape - 1` and `-rate`, and those of a product add up.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from typing import Literal, TypeAlias

from pgmlang.distributions import DISTRIBUTIONS
from pgmlang.distributions.definition import Distribution, Support, lgamma, log, total
from pgmlang.expr.build import apply, build, gather, reduce_first_axis, transposed
from pgmlang.expr.nodes import Expr

Function: TypeAlias = Literal["value", "log", "log1m", "outer", "inverse", "logdet", "state"]
Exprs: TypeAlias = tuple[Expr, ...]


@dataclass(frozen=True)
class Statistic:
    """A function of one draw, to a power. `state` has a 1 for the state taken, and else 0."""

    function: Function
    power: float = 1

    def of(self, draw: Expr) -> Expr:
        """Its value, for any function but `state`."""
        match self.function:
            case "value":
                result = draw
            case "log1m":
                result = apply("log1p", -draw)
            case "outer":
                result = outer(draw)
            case name:
                result = apply(name, draw)
        return raised(result, self.power)


VALUE, SQUARE, OUTER = Statistic("value"), Statistic("value", 2), Statistic("outer")
LOG, LOG_SQUARE, LOG_COMPLEMENT = Statistic("log"), Statistic("log", 2), Statistic("log1m")
INVERSE, LOG_DETERMINANT, STATE = Statistic("inverse"), Statistic("logdet"), Statistic("state")


@dataclass(frozen=True)
class ExponentialFamily:
    """`natural` takes the distribution's arguments; the other functions take natural parameters.

    A member is `transform` of a draw from `distribution` with `arguments`. `mode` is meaningful
    only where the density has a greatest value inside its support.
    """

    distribution: Distribution
    support: Support
    statistics: tuple[Statistic, ...]
    natural: Callable[..., Exprs]
    arguments: Callable[..., Exprs]
    log_normaliser: Callable[..., Expr]
    expected: Callable[..., Exprs]
    mode: Callable[..., Expr]
    transform: Callable[[Expr], Expr] = lambda draw: draw
    title: str = ""  # what users call it, if there is a transform


def raised(x: Expr, power: float) -> Expr:
    """By division and square roots where they serve, since a general power is slow."""
    if power < 0:
        return 1.0 / raised(x, -power)
    return x if power == 1 else apply("sqrt", x) if power == 0.5 else x ** float(power)


def outer(array: Expr, left: Expr | None = None) -> Expr:
    """The product of each pair of entries, with the array's axes twice over."""
    part = array if left is None else left
    if not part.shape:
        return part * array
    return build(part.shape[0], lambda position: outer(array, gather(part, [position])))


def _digamma(x: Expr) -> Expr:
    return apply("digamma", x)


def _symmetric(matrix: Expr) -> Expr:
    """Only this part of a matrix's coefficient counts."""
    return (matrix + transposed(matrix)) / 2


def _normal_natural(mean: Expr, sd: Expr) -> Exprs:
    return mean / sd**2, -0.5 / sd**2


def _normal_arguments(linear: Expr, square: Expr) -> Exprs:
    return -0.5 * linear / square, apply("sqrt", -0.5 / square)


def _normal_normaliser(linear: Expr, square: Expr) -> Expr:
    return -0.25 * linear**2 / square + 0.5 * log(-math.pi / square)


def _normal_expected(linear: Expr, square: Expr) -> Exprs:
    mean, sd = _normal_arguments(linear, square)
    return mean, mean**2 + sd**2


NORMAL = ExponentialFamily(
    DISTRIBUTIONS["Normal"],
    "real",
    (VALUE, SQUARE),
    _normal_natural,
    _normal_arguments,
    _normal_normaliser,
    _normal_expected,
    lambda linear, square: -0.5 * linear / square,
)

LOG_NORMAL = ExponentialFamily(
    DISTRIBUTIONS["LogNormal"],
    "positive",
    (LOG, LOG_SQUARE),
    lambda mean, sd: (mean / sd**2 - 1, -0.5 / sd**2),
    lambda linear, square: _normal_arguments(linear + 1, square),
    lambda linear, square: _normal_normaliser(linear + 1, square),
    lambda linear, square: _normal_expected(linear + 1, square),
    lambda linear, square: apply("exp", -0.5 * linear / square),
)


@cache
def gamma_power(power: float) -> ExponentialFamily:
    """x such that x^power is a Gamma. At -1 it is InverseGamma; at -2, a normal's sd."""

    def shape(logs: Expr) -> Expr:
        return (logs + 1) / power

    def root(x: Expr) -> Expr:
        return raised(x, 1 / power)

    return ExponentialFamily(
        DISTRIBUTIONS["Gamma"],
        "positive",
        (LOG, Statistic("value", power)),
        lambda shape, rate: (shape * power - 1, -rate),
        lambda logs, powers: (shape(logs), -powers),
        lambda logs, powers: (
            lgamma(shape(logs)) - shape(logs) * log(-powers) - math.log(abs(power))
        ),
        lambda logs, powers: (
            (_digamma(shape(logs)) - log(-powers)) / power,
            -shape(logs) / powers,
        ),
        lambda logs, powers: root(-logs / (power * powers)),
        root,
        {1.0: "Gamma", -1.0: "InverseGamma"}.get(power, "power of a Gamma"),
    )


BETA = ExponentialFamily(
    DISTRIBUTIONS["Beta"],
    "probability",
    (LOG, LOG_COMPLEMENT),
    lambda a, b: (a - 1, b - 1),
    lambda won, lost: (won + 1, lost + 1),
    lambda won, lost: lgamma(won + 1) + lgamma(lost + 1) - lgamma(won + lost + 2),
    lambda won, lost: tuple(_digamma(n + 1) - _digamma(won + lost + 2) for n in (won, lost)),
    lambda won, lost: won / (won + lost),
)

DIRICHLET = ExponentialFamily(
    DISTRIBUTIONS["Dirichlet"],
    "simplex",
    (LOG,),
    lambda alpha: (alpha - 1,),
    lambda counts: (counts + 1,),
    lambda counts: total(lgamma(counts + 1)) - lgamma(total(counts + 1)),
    lambda counts: (_digamma(counts + 1) - _digamma(total(counts + 1)),),
    lambda counts: counts / total(counts),
)


def _first_greatest(logs: Expr) -> Expr:
    size, best = logs.shape[0], reduce_first_axis("max", logs)
    return reduce_first_axis("min", build(size, lambda k: k + size * (gather(logs, [k]) < best)))


CATEGORICAL = ExponentialFamily(
    DISTRIBUTIONS["Categorical"],
    "int",
    (STATE,),
    lambda probs: (log(probs),),
    lambda logs: (apply("softmax", logs),),
    lambda logs: apply("logsumexp", logs),
    lambda logs: (apply("softmax", logs),),
    _first_greatest,
)


def _vector_natural(mean: Expr, covariance: Expr) -> Exprs:
    precision = apply("inverse", covariance)
    return apply("matmul", precision, mean), -0.5 * precision


def _vector_arguments(linear: Expr, pairs: Expr) -> Exprs:
    covariance = apply("inverse", -2 * _symmetric(pairs))
    return apply("matmul", covariance, linear), covariance


def _vector_normaliser(linear: Expr, pairs: Expr) -> Expr:
    mean, covariance = _vector_arguments(linear, pairs)
    return 0.5 * (total(mean * linear) + apply("logdet", 2 * math.pi * covariance))


def _vector_expected(linear: Expr, pairs: Expr) -> Exprs:
    mean, covariance = _vector_arguments(linear, pairs)
    return mean, covariance + outer(mean)


MV_NORMAL = ExponentialFamily(
    DISTRIBUTIONS["MvNormal"],
    "real",
    (VALUE, OUTER),
    _vector_natural,
    _vector_arguments,
    _vector_normaliser,
    _vector_expected,
    lambda linear, pairs: _vector_arguments(linear, pairs)[0],
)


def _wishart(name: str, statistic: Statistic, sign: int) -> ExponentialFamily:
    """The matrix (`sign` 1) or its inverse (-1) is a Wishart."""

    def turned(matrix: Expr) -> Expr:
        return apply("inverse", matrix) if sign > 0 else matrix

    def degrees(logs: Expr, entries: Expr) -> Expr:
        return sign * (2 * logs + entries.shape[0] + 1)

    def rate(entries: Expr) -> Expr:
        return -2 * _symmetric(entries)

    def summed(function: Callable[[Expr], Expr], df: Expr, size: int) -> Expr:
        return total(build(size, lambda k: function((df - k) / 2)))

    def log_normaliser(logs: Expr, entries: Expr) -> Expr:
        df, size = degrees(logs, entries), entries.shape[0]
        gammas = summed(lgamma, df, size) + size * (size - 1) / 4 * math.log(math.pi)
        return gammas - df / 2 * apply("logdet", rate(entries) / 2)

    def expected(logs: Expr, entries: Expr) -> Exprs:
        df = degrees(logs, entries)
        volume = summed(_digamma, df, entries.shape[0]) - apply("logdet", rate(entries) / 2)
        return sign * volume, df * apply("inverse", rate(entries))

    return ExponentialFamily(
        DISTRIBUTIONS[name],
        "covariance",
        (LOG_DETERMINANT, statistic),
        lambda df, scale: ((sign * df - scale.shape[0] - 1) / 2, -0.5 * turned(scale)),
        lambda logs, entries: (degrees(logs, entries), turned(rate(entries))),
        log_normaliser,
        expected,
        lambda logs, entries: turned(rate(entries) / (2 * sign * logs)),
    )


WISHART, INVERSE_WISHART = _wishart("Wishart", VALUE, 1), _wishart("InverseWishart", INVERSE, -1)


def family_with(
    support: Support, rank: int, statistics: Collection[Statistic]
) -> ExponentialFamily | None:
    """The family, over draws with `rank` axes, whose statistics include these."""
    powers = [gamma_power(s.power) for s in statistics if s.function == "value"]
    known = NORMAL, *powers, LOG_NORMAL, BETA, DIRICHLET, MV_NORMAL, WISHART, INVERSE_WISHART
    for family in (*known, CATEGORICAL):
        fits = (family.support, family.distribution.rank) == (support, rank)
        if fits and set(statistics) <= set(family.statistics):
            return family
    return None
