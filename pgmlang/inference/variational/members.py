"""Means, deviations and draws of the members of a family, given their distribution's arguments."""

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.distributions.exponential import ExponentialFamily

_TINY = 1e-300


def mean_and_sd(family: ExponentialFamily, *arguments: Floats) -> tuple[Floats, Floats]:
    """Of each entry. A moment that does not exist is infinite."""
    first, last = arguments[0], arguments[-1]
    match family.distribution.name:
        case "Normal":
            return first, last
        case "MvNormal":
            return first, np.sqrt(last.diagonal(axis1=1, axis2=2))
        case "LogNormal":
            mean = np.exp(first + last**2 / 2)
            return mean, mean * np.sqrt(np.expm1(last**2))
        case "Gamma":
            return _of_gamma_root(first, last, 1 / family.statistics[1].power)
        case "Beta" | "Dirichlet":
            total = first + last if arguments[1:] else first.sum(axis=1, keepdims=True)
            mean = first / total
            return mean, np.sqrt(mean * (1 - mean) / (total + 1))
    df, diagonal = first[:, None, None], last.diagonal(axis1=1, axis2=2)
    products = diagonal[:, :, None] * diagonal[:, None, :]
    if family.distribution.name == "Wishart":
        return df * last, np.sqrt(df * (last**2 + products))
    spare = df - last.shape[-1]
    with np.errstate(all="ignore"):
        spread = ((spare + 1) * last**2 + (spare - 1) * products) / (spare * (spare - 3))
        mean, sd = last / (spare - 1), np.sqrt(spread) / (spare - 1)
    return np.where(spare > 1, mean, np.inf), np.where(spare > 3, sd, np.inf)


def _of_gamma_root(shape: Floats, rate: Floats, power: float) -> tuple[Floats, Floats]:
    if power == 1:
        return shape / rate, np.sqrt(shape) / rate
    from scipy.special import poch

    with np.errstate(all="ignore"):
        mean, square = (poch(shape, p) / rate**p for p in (power, 2 * power))
        sd = np.sqrt(np.maximum(square - mean**2, 0))
    return np.where(shape + power > 0, mean, np.inf), np.where(shape + 2 * power > 0, sd, np.inf)


def draws_of(
    family: ExponentialFamily, count: int, generator: np.random.Generator, *arguments: Floats
) -> Floats:
    """[count, draw, ...]."""
    first, last = arguments[0], arguments[-1]
    shape = (count, *first.shape)
    match family.distribution.name:
        case "Normal":
            return generator.normal(first, last, shape)
        case "MvNormal":
            return first + (np.linalg.cholesky(last) @ generator.normal(size=(*shape, 1)))[..., 0]
        case "LogNormal":
            return generator.lognormal(first, last, shape)
        case "Gamma":
            gammas = np.maximum(generator.gamma(first, 1 / last, shape), _TINY)
            return np.asarray(gammas ** (1 / family.statistics[1].power))
        case "Beta":
            return generator.beta(first, last, shape)
        case "Dirichlet":
            shares = [generator.dirichlet(alpha, count) for alpha in first]
            return np.maximum(np.stack(shares, axis=1), _TINY)
    inverted, size = family.distribution.name == "InverseWishart", last.shape[-1]
    triangle = np.tril(generator.normal(size=(*shape, size, size)), -1)
    squares = generator.chisquare(first[:, None] - np.arange(size), (*shape, size))
    triangle += np.sqrt(squares)[..., None] * np.eye(size)
    root = np.linalg.cholesky(np.linalg.inv(last) if inverted else last) @ triangle
    return np.asarray(np.linalg.inv(root @ root.mT) if inverted else root @ root.mT)


def chosen_states(chances: Floats, uniforms: Floats) -> Ints:
    """A position along the last axis of `chances` for each uniform number."""
    running = chances.cumsum(axis=-1)
    below = running[..., :-1] <= (uniforms * running[..., -1])[..., None]
    return np.asarray(below.sum(axis=-1))
