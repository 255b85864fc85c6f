"""Quantiles of weighted particles, in a few passes over them and with no sort."""

import math
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.base.kernel import kernel, kernel_with

_BINS = 256
_SCORES, _STRIDE = 987, 610  # Fibonacci numbers, so that every run of scores is spread evenly
_LARGEST, _NARROWEST = 1e300, 1e-290
_plain = kernel_with(_nrt=False, no_cpython_wrapper=True, fastmath={"nnan", "nsz", "reassoc"})


@_plain
def _count(values: Floats, weights: Floats, bins: Array, totals: Floats) -> bool:
    """Put the values in even bins and add up their weights; whether they differ at all."""
    low, high = _LARGEST, -_LARGEST
    for at in range(len(values)):
        low, high = min(low, values[at]), max(high, values[at])
    if not high - low > _NARROWEST:
        return False
    scale = (_BINS - 1) / (high - low)
    for at in range(len(values)):
        bins[at] = np.int32((values[at] - low) * scale)
    for at in range(_BINS):
        totals[at] = 0.0
    for at in range(len(values)):
        totals[bins[at]] += weights[at]
    return True


@_plain
def _narrow(
    values: Floats, weights: Floats, bins: Array, totals: Floats, share: float, kept: Floats
) -> tuple[int, float]:
    """Keep the bin in which a share is reached; how many it holds, and the share that is left."""
    chosen = count = 0
    while chosen < _BINS - 1 and (totals[chosen] < share or not totals[chosen]):
        share, chosen = share - totals[chosen], chosen + 1
    while chosen and not totals[chosen]:  # rounding led past the last
        chosen -= 1
    for at in range(len(values)):
        if bins[at] == chosen:
            kept[0, count], kept[1, count] = values[at], weights[at]
            count += 1
    return count, share


@kernel
def set_quantiles(
    numbers: Floats, rows: Ints, weights: Floats, shares: Floats, quantiles: Floats
) -> None:
    """For each row that is not negative, the least value at which each share is reached."""
    values, kept = np.empty(len(weights)), np.empty((2, len(weights)))
    bins, totals = np.empty((2, len(weights)), np.uint8), np.empty((2, _BINS))
    living = 0
    while not weights[living] > 0:
        living += 1
    for position in range(len(rows)):
        if rows[position] < 0:
            continue
        row = numbers[rows[position]]
        spare = row[living]  # a particle of no weight may hold anything
        for at in range(len(weights)):
            value = row[at] if weights[at] > 0 else spare
            values[at] = min(value, _LARGEST) if value > -_LARGEST else -_LARGEST
        differ = _count(values, weights, bins[0], totals[0])
        for which in range(len(shares)):
            kept[0, 0] = values[0]
            if differ:
                count, share = _narrow(values, weights, bins[0], totals[0], shares[which], kept)
                while _count(kept[0, :count], kept[1, :count], bins[1], totals[1]):
                    own, masses = kept[0, :count], kept[1, :count]
                    count, share = _narrow(own, masses, bins[1], totals[1], share, kept)
            quantiles[position, which] = kept[0, 0]


def scattered(numbers: Floats, rows: Ints, roots: Ints, weights: Floats) -> tuple[Floats, Floats]:
    """Points that stand for a mixture of Gaussians, as [position, point], and their weights.

    The means are in `rows`; `roots` is as for `add_spreads`.
    """
    copies = math.ceil(_SCORES / len(weights))
    points = np.empty((len(rows), copies, len(weights)))
    scores = _normal_scores(copies, len(weights))
    _scatter.sized(4 * points.size)(numbers, rows, roots, scores, points)
    return points.reshape(len(rows), -1), np.tile(weights, copies) / copies


@lru_cache(maxsize=2)
def _normal_scores(copies: int, particles: int) -> Floats:
    shares = (np.arange(_SCORES) * _STRIDE % _SCORES + 0.5) / _SCORES
    scores = np.array(list(map(NormalDist().inv_cdf, shares.tolist())))
    return np.resize(scores, (particles, copies)).T.copy()


@kernel
def _scatter(numbers: Floats, rows: Ints, roots: Ints, scores: Floats, points: Floats) -> None:
    variances = np.empty(scores.shape[1])
    for position in range(len(rows)):
        for particle in range(len(variances)):
            variances[particle] = 0.0
        for row in range(roots[position, 0], roots[position, 0] + roots[position, 1]):
            loadings = numbers[row]
            for particle in range(len(variances)):
                variances[particle] += loadings[particle] * loadings[particle]
        means = numbers[rows[position]]
        for copy in range(len(scores) if rows[position] >= 0 else 0):
            for particle in range(len(variances)):
                away = np.sqrt(variances[particle]) * scores[copy, particle]
                points[position, copy, particle] = means[particle] + away
