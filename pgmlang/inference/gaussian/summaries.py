"""Marginals of normal distributions and of their mixtures, as an answer holds them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from pgmlang.base.arrays import Floats, plain
from pgmlang.expr.operations import OPERATIONS
from pgmlang.graph.answers import Marginal
from pgmlang.graph.domain import Domain
from pgmlang.graph.queries import Target
from pgmlang.graph.variables import Axis, Variable

_TAIL = 1.959963984540054
_STANDARD_QUANTILES = {"0.025": -_TAIL, "0.5": 0.0, "0.975": _TAIL}
_NEGLIGIBLE = 1e-13  # the weight of a component that moves no quantile
normal_cdf = OPERATIONS["normal_cdf"].compute


class NormalQuantiles(Mapping[str, Any]):
    """Each is worked out when it is read, as most never are."""

    def __init__(self, mean: Floats, sd: Floats) -> None:
        self._mean, self._sd = mean, sd

    def __getitem__(self, share: str) -> Any:
        return plain(self._mean + _STANDARD_QUANTILES[share] * self._sd)

    def __iter__(self) -> Iterator[str]:
        return iter(_STANDARD_QUANTILES)

    def __len__(self) -> int:
        return len(_STANDARD_QUANTILES)

    def __repr__(self) -> str:
        return repr(dict(self))


def normal_marginal(
    axes: tuple[Axis, ...], mean: Floats, sd: Floats, covariance: Floats | None = None
) -> Marginal:
    quantiles = NormalQuantiles(mean, sd)
    return Marginal(
        axes, mean=plain(mean), sd=plain(sd), covariance=covariance, quantiles=quantiles
    )


def mixture_marginal(
    axes: tuple[Axis, ...],
    weights: Floats,
    means: Floats,
    variances: Floats,
    covariances: Floats | None = None,
) -> Marginal:
    """The first axis is over components. `weights` sum to 1 along it, and may have later axes."""
    if len(weights) == 1:
        covariance = None if covariances is None else covariances[0]
        return normal_marginal(axes, means[0], np.sqrt(variances[0]), covariance)
    weights = weights.reshape(weights.shape + (1,) * (means.ndim - weights.ndim))
    mean = means[0] + (weights * (means - means[0])).sum(axis=0)
    apart, covariance = means - mean, None
    sd = np.sqrt((weights * (variances + apart**2)).sum(axis=0))
    if covariances is not None:
        outer = apart[..., None] * apart[..., None, :]
        covariance = (weights[..., None] * (covariances + outer)).sum(axis=0)
    kept = weights.reshape(len(weights), -1).max(axis=1) > _NEGLIGIBLE
    scale = np.where(sd > 0, sd, 1.0)
    parts = weights[kept], apart[kept] / scale, np.sqrt(variances[kept]) / scale
    quantiles = {
        share: plain(mean + sd * _standard_quantile(*parts, float(share), z))
        for share, z in _STANDARD_QUANTILES.items()
    }
    return Marginal(
        axes, mean=plain(mean), sd=plain(sd), covariance=covariance, quantiles=quantiles
    )


def _standard_quantile(
    weights: Floats, means: Floats, sds: Floats, share: float, start: float
) -> Floats:
    """Of a mixture with mean 0 and sd 1, by Newton's method inside Chebyshev's bounds."""
    point, sds = np.full(means.shape[1:], start), np.maximum(sds, 1e-100)
    low, high = np.full_like(point, -7.0), np.full_like(point, 7.0)
    for turn in range(60):
        scores = (point - means) / sds
        excess = (weights * normal_cdf(scores)).sum(axis=0) - share
        slope = (weights * np.exp(-(scores**2) / 2) / sds).sum(axis=0) / np.sqrt(2 * np.pi)
        done = (
            (np.abs(excess) < 1e-11)
            | (high - low < 1e-11)
            | (sds.max(axis=0) + np.abs(means).max(axis=0) < 1e-50)
        )
        if done.all():
            break
        low, high = np.where(excess < 0, point, low), np.where(excess < 0, high, point)
        newton = point - excess / np.maximum(slope, 1e-200)
        trusted = (low < newton) & (newton < high) & (turn < 15)
        point = np.where(done, point, np.where(trusted, newton, (low + high) / 2))
    return point


def has_states(variable: Variable) -> bool:
    """An integer here is computed from switches, so it has few values though it has no type."""
    return variable.domain.finite or variable.is_computed_integer


def listed(variable: Variable, numbers: Floats) -> Domain:
    """Its type or, for a computed integer, the values that it takes."""
    if variable.domain.finite:
        return variable.domain
    return Domain("integers", tuple(np.unique(numbers).astype(np.int64).tolist()))


def finite_marginal(target: Target, weights: Floats, numbers: Floats) -> Marginal:
    """From each component's value. `weights` are as for `mixture_marginal`."""
    domain = listed(target.variable, numbers)
    weights = weights.reshape(weights.shape + (1,) * (numbers.ndim - weights.ndim))
    probs = [(weights * (numbers == number)).sum(axis=0) for number in domain.numbers]
    return Marginal(target.axes, domain.states, np.stack(probs, axis=-1))


def drawn_marginal(target: Target, numbers: Floats) -> Marginal:
    """Draws, with their frequencies or moments."""
    if has_states(target.variable):
        marginal = finite_marginal(target, np.full(len(numbers), 1 / len(numbers)), numbers)
    else:
        moments = plain(numbers.mean(axis=0)), plain(numbers.std(axis=0))
        marginal = Marginal(target.axes, None, None, *moments)
    marginal.draws = target.variable.domain.values_of(numbers)
    return marginal
