"""The mass, mean and variance of a normal density times a weight, for many rows at once.

All is in standard units: the normal has mean 0 and variance 1.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Bools, Floats, Ints
from pgmlang.expr.operations import LOG_ROOT_TWO_PI, OPERATIONS

# Takes rows, and points as [row, point]; gives the log weight at each point.
LogWeight = Callable[[Ints, Floats], Floats]
_Pairs = tuple[tuple[int, int], ...]  # the orders of a coarse rule and of a fine one

_log_cdf = OPERATIONS["log_normal_cdf"].compute
_FAR_TAIL = -30.0
_HERMITE_PAIRS = (3, 5), (10, 14), (28, 36)
_FEW_ROWS = 16
_AGREEMENT = 1e-7  # of a rule with a coarser one; its own error is far less
_ORDER = 16
_REACH = np.array([2.5, 5, 9, 40, 1e3, 1e6])
_EDGES = np.concatenate([-_REACH[::-1], [0], _REACH])
_MOST_HALVINGS = 60
_MOST_PANELS = 2000  # for a row, on average


class Moments(NamedTuple):
    """The mean and variance are NaN where the mass is zero, or could not be found."""

    log_mass: Floats
    mean: Floats
    variance: Floats


def stepped(edge: Floats, below: Floats, above: Floats) -> Moments:
    """For a log weight that is constant on each side of `edge`."""
    if (np.minimum(below, above) == -np.inf).all():
        side = np.where(above > below, 1.0, -1.0)
        log_mass, mean, variance = _beyond(side * edge)
        return Moments(log_mass + np.maximum(below, above), side * mean, variance)
    upper, lower = _beyond(edge), _beyond(-edge)
    log_mass = np.logaddexp(upper.log_mass + above, lower.log_mass + below)
    up, down = np.exp(upper.log_mass + above - log_mass), np.exp(lower.log_mass + below - log_mass)
    within = up * upper.variance + down * lower.variance
    between = up * down * (upper.mean + lower.mean) ** 2
    return Moments(log_mass, up * upper.mean - down * lower.mean, within + between)


def _beyond(edge: Floats) -> Moments:
    log_mass = _log_cdf(-edge)
    mean = np.exp(-edge * edge / 2 - LOG_ROOT_TWO_PI - log_mass)
    variance = 1 - mean * (mean - edge)
    if (far := -edge < _FAR_TAIL).any():  # there the difference loses its digits
        small = edge[far] ** -2.0
        mean[far] = edge[far] * (1 + small * (1 - small * (2 - 10 * small)))
        variance[far] = small * (1 - small * (6 - small * (50 - 518 * small)))
    return Moments(log_mass, mean, variance)


def integrated(weight: LogWeight, gentle: Bools, landmarks: Callable[[Ints], Floats]) -> Moments:
    """By quadrature. A few points may do for `gentle` rows; others are split at `landmarks`."""
    found = np.empty((3, len(gentle)))
    rows = np.flatnonzero(gentle)
    # With few rows a call costs more than its points, so all the rules are tried at once.
    for pairs in [_HERMITE_PAIRS] if len(rows) <= _FEW_ROWS else zip(_HERMITE_PAIRS):
        if len(rows):
            found[:, rows], agreed = _by_hermite(weight, rows, pairs)
            rows = rows[~agreed]
    rows = np.concatenate([rows, np.flatnonzero(~gentle)])
    if len(rows):
        found[:, rows] = _by_panels(lambda at, points: weight(rows[at], points), landmarks(rows))
    return Moments(*found)


def _by_hermite(weight: LogWeight, rows: Ints, pairs: _Pairs) -> tuple[Floats, Bools]:
    """Each row's moments by the first pair of rules that agree, and whether any pair does."""
    points, sums = _hermite(pairs)
    logs = weight(rows, points[None])
    top = logs.max(axis=1)
    found = (sums @ np.exp(logs.T - top)).reshape(3, 2, len(pairs), len(rows))
    found[1:] /= found[0]
    found[0] = top + np.log(found[0])
    found[2] -= found[1] ** 2
    agreed = np.abs(found[:, 1] - found[:, 0]).max(axis=0) < _AGREEMENT
    return found[:, 1, agreed.argmax(axis=0), np.arange(len(rows))], agreed.any(axis=0)


@cache
def _hermite(pairs: _Pairs) -> tuple[Floats, Floats]:
    """All the rules' points, and their weights as [power, coarse or fine, pair] by point."""
    counts = np.transpose(pairs).ravel()
    rules = [np.polynomial.hermite_e.hermegauss(count) for count in counts]
    points, weights = np.hstack(rules)
    own = np.eye(len(counts)).repeat(counts, axis=1) * weights
    own /= own.sum(axis=1, keepdims=True)
    return points, np.vstack([own, own * points, own * points**2])


def _summary(logs: Floats, points: Floats) -> Floats:
    """The three moments of log masses, as [row, point], at points that all rows share."""
    top = logs.max(axis=1)
    total, first, second = np.stack([points**0, points, points**2]) @ np.exp(logs.T - top)
    mean = first / total
    return np.stack([top + np.log(total), mean, second / total - mean * mean])


@cache
def _clenshaw_curtis(order: int) -> tuple[Floats, Floats]:
    """Points and weights on [-1, 1]. The ends are just inside, as a weight may jump there."""
    points = np.cos(np.pi * np.arange(order + 1) / order)
    integrals = [0 if degree % 2 else 2 / (1 - degree**2) for degree in range(order + 1)]
    weights = np.linalg.solve(np.polynomial.chebyshev.chebvander(points, order).T, integrals)
    return points * (1 - 1e-10), weights.astype(np.float64)


def _by_panels(weight: LogWeight, landmarks: Floats) -> Floats:
    """Halve each panel until two nested rules agree on it, relative to its row's whole mass."""
    count = len(landmarks)
    marks = np.nan_to_num(landmarks).clip(_EDGES[0], _EDGES[-1])
    edges = np.sort(np.hstack([np.tile(_EDGES, (count, 1)), marks]), axis=1)
    owners, place = np.nonzero(np.diff(edges) > 0)
    half = (edges[owners, place + 1] - edges[owners, place]) / 2
    centre = edges[owners, place] + half
    (nodes, fine), coarse = _clenshaw_curtis(_ORDER), _clenshaw_curtis(_ORDER // 2)[1]
    settled, finished = np.full(count, -np.inf), []
    for _ in range(_MOST_HALVINGS):
        points = centre[:, None] + half[:, None] * nodes
        logs = weight(owners, points) - points * points / 2
        live = (logs > -np.inf).any(axis=1)
        owners, centre, half, logs = owners[live], centre[live], half[live], logs[live]
        mass, mean, variance = _summary(logs + np.log(fine), nodes)
        error = np.abs(np.exp(logs[:, ::2] - mass[:, None]) @ coarse - 1)
        mass += np.log(half)
        whole = settled.copy()
        np.logaddexp.at(whole, owners, mass)
        split = error * np.exp(mass - whole[owners]) > _AGREEMENT
        np.logaddexp.at(settled, owners[~split], mass[~split])
        parts = owners, mass, centre + half * mean, half * half * variance
        finished.append([part[~split] for part in parts])
        owners, half = owners[split].repeat(2), half[split].repeat(2) / 2
        centre = centre[split].repeat(2) + half * np.resize([-1, 1], len(half))
        if not 0 < len(owners) < _MOST_PANELS * count:
            break
    settled[owners] = np.nan
    owners, mass, mean, variance = map(np.concatenate, zip(*finished, strict=True))
    shares = np.exp(mass - settled[owners])
    middle = np.bincount(owners, shares * mean, count)
    spread = np.bincount(owners, shares * (variance + (mean - middle[owners]) ** 2), count)
    lost = ~np.isfinite(settled) | (np.abs(middle) > _EDGES[-1] / 2)
    return np.stack([settled - LOG_ROOT_TWO_PI, *np.where(lost, np.nan, [middle, spread])])
