"""Means and variances of scalar laws, as expressions."""

from collections.abc import Callable
from typing import TypeAlias

from pgmlang.distributions.laws import Choice, Law, Simple
from pgmlang.expr.build import apply, switch
from pgmlang.expr.nodes import Expr

Moments: TypeAlias = tuple[Expr, Expr]


def _log_normal(mean: Expr, sd: Expr) -> Moments:
    centre = apply("exp", mean + sd * sd / 2)
    return centre, (apply("exp", sd * sd) - 1) * centre * centre


def _beta(a: Expr, b: Expr) -> Moments:
    mean = a / (a + b)
    return mean, mean * (1 - mean) / (a + b + 1)


_FORMULAS: dict[str, Callable[..., Moments]] = {
    "Normal": lambda mean, sd: (mean, 1.0 * sd * sd),
    "Laplace": lambda loc, scale: (loc, 2.0 * scale * scale),
    "LogNormal": _log_normal,
    "Exponential": lambda rate: (1 / rate, 1 / rate / rate),
    "Gamma": lambda shape, rate: (shape / rate, shape / rate / rate),
    "Beta": _beta,
    "Uniform": lambda low, high: ((low + high) / 2, (high - low) / 12 * (high - low)),
    "Poisson": lambda rate: (rate, rate),
    "Geometric": lambda p: ((1 - p) / p, (1 - p) / p / p),
    "NegativeBinomial": lambda n, p: (n * (1 - p) / p, n * (1 - p) / p / p),
}


def mean_and_variance(law: Law) -> Moments | None:
    """None if they have no closed form here, or may be infinite."""
    if isinstance(law, Choice):
        arms = [moments for arm in law.laws if (moments := mean_and_variance(arm))]
        if len(arms) < len(law.laws):
            return None
        means, variances = zip(*arms, strict=True)
        return switch(law.selector, means), switch(law.selector, variances)
    if not isinstance(law, Simple) or law.distribution.name not in _FORMULAS:
        return None
    mean, variance = _FORMULAS[law.distribution.name](*law.canonical)
    return law.checked(1.0 * mean), 1.0 * variance
