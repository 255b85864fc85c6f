"""Rank-normalised R-hat, effective sizes and Monte Carlo error, after Vehtari and others (2021)."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.kernel import kernel_with

FEWEST_DRAWS = 4  # in a chain
_DIRECT_LAGS = 400  # beyond these, autocovariances come quicker from a Fourier transform
_TAILS = 0.05, 0.95
_AT_ONCE = 1 << 15  # numbers, so that the work stays in the cache

_vectorised = kernel_with(fastmath={"reassoc", "contract"})
_inner = kernel_with(no_cpython_wrapper=True, _nrt=False, fastmath={"reassoc", "contract"})


@dataclass(frozen=True)
class Diagnosis:
    """A number for each column. One that never varies has an R-hat of 1 and the full size."""

    rhat: Floats
    ess_bulk: Floats
    ess_tail: Floats
    mcse: Floats  # of the mean
    sd_error: Floats  # the Monte Carlo error of the standard deviation, as a share of it


def diagnose(draws: Floats) -> Diagnosis:
    """For draws as [column, chain, draw], with at least `FEWEST_DRAWS` in a chain."""
    columns, chains, length = draws.shape
    half = length // 2
    found = np.empty((5, columns))
    scores = _normal_scores(2 * chains * half)
    width = max(1, _AT_ONCE // (chains * length))
    for first in range(0, columns, width):
        part = draws[first : first + width]
        split = np.concatenate([part[..., :half], part[..., length - half :]], axis=2)
        split = np.ascontiguousarray(split.reshape(len(part), -1), float)
        found[:, first : first + width] = _diagnose_split(split, 2 * chains, scores)
    return Diagnosis(*found)


def _diagnose_split(split: Floats, chains: int, scores: Floats) -> Floats:
    """Each row holds the halves of the chains end to end."""
    series = np.empty((len(split), _SERIES, chains, split.shape[1] // chains))
    _transform.sized(20 * split.size)(
        split, *_sorted(split), scores, series.reshape(len(split), _SERIES, -1)
    )
    flat = series.reshape(-1, *series.shape[2:])
    found, unknown = np.empty((len(flat), 3)), np.zeros(0)
    _assess.sized(10 * flat.size)(flat, unknown, found)
    for slow in np.flatnonzero(found[:, 1] < 0):
        _assess.sized(flat[slow].size)(
            flat[slow, None], _autocovariances(flat[slow]), found[slow, None]
        )
    rhat, size, variance = found.reshape(len(split), _SERIES, 3).T
    mcse, of_variance = np.sqrt(variance[_PLAIN:] / size[_PLAIN:])
    errors = mcse, of_variance / np.where(variance[_PLAIN] > 0, 2 * variance[_PLAIN], 1.0)
    return np.array(
        [rhat[[_RANKED, _FOLDED]].max(0), size[_RANKED], size[[_LOW, _HIGH]].min(0), *errors]
    )


_RANKED, _FOLDED, _LOW, _HIGH, _PLAIN, _SQUARED, _SERIES = range(7)


def _sorted(rows: Floats) -> tuple[Floats, Ints]:
    """Each row in order, and the positions that its numbers came from.

    Sorting integers whose last bits hold the positions is thrice as quick as `argsort`, which is
    left for the rows with numbers that differ in those bits alone.
    """
    last_bits = (1 << rows.shape[1].bit_length()) - 1
    orders, ordered = np.empty(rows.shape, np.int64), np.empty(rows.shape)
    _pack.sized(rows.size)(rows.view(np.int64), last_bits, orders)
    orders.sort()
    orders &= last_bits
    for row, order, values in zip(rows, orders, ordered, strict=True):
        row.take(order, out=values, mode="clip")
        if not (values[:-1] <= values[1:]).all():
            order[:] = row.argsort()
            values[:] = row[order]
    return ordered, orders


@_vectorised
def _pack(words: Ints, last_bits: int, keys: Ints) -> None:
    for row in range(len(words)):
        for at in range(words.shape[1]):
            word = words[row, at]
            rising = word ^ (word >> 63 & 0x7FFF_FFFF_FFFF_FFFF)  # below 0 the bits run backwards
            keys[row, at] = rising & ~last_bits | at


@lru_cache(maxsize=4)
def _normal_scores(count: int) -> Floats:
    """The normal score of each rank from 1 to `count`, in steps of a half for ties."""
    from scipy.special import ndtri

    scores: Floats = ndtri((np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4))
    return scores


def _autocovariances(chains: Floats) -> Floats:
    length = chains.shape[1]
    padded = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(chains - chains.mean(axis=1, keepdims=True), padded)
    sums: Floats = np.fft.irfft((np.abs(spectrum) ** 2).mean(axis=0), padded) / length
    return sums[:length]


@_inner
def _score(ordered: Floats, order: Ints, scores: Floats, scored: Floats) -> None:
    """Unsigned positions, here and below, spare Numba its test for negative ones."""
    first, count = 0, len(order)
    for last in range(count):
        if last + 1 < count and ordered[last + 1] == ordered[last]:
            continue
        score = scores[np.uint64(first + last)]
        scored[np.uint64(order[last])] = score
        while first < last:
            scored[order[first]] = score
            first += 1
        first = last + 1


@_inner
def _fold(ordered: Floats, order: Ints, median: float, distances: Floats, outwards: Ints) -> None:
    """Merging the two sides of the median orders the distances from it, with no second sort."""
    count = len(order)
    below, above, at = count // 2 - 1, count // 2, 0
    while below >= 0 and above < count:
        down, up = median - ordered[np.uint64(below)], ordered[np.uint64(above)] - median
        downwards = 1 if down <= up else 0
        distances[np.uint64(at)] = min(down, up)
        outwards[np.uint64(at)] = order[np.uint64(above + downwards * (below - above))]
        below, above, at = below - downwards, above + 1 - downwards, at + 1
    for rest in range(at, count):
        source = rest if below < 0 else count - 1 - rest
        distances[rest], outwards[rest] = abs(ordered[source] - median), order[source]


@_vectorised
def _transform(split: Floats, rising: Floats, orders: Ints, scores: Floats, series: Floats) -> None:
    """The series of each column whose mixing is assessed."""
    count = split.shape[1]
    distances, outwards = np.empty(count), np.empty(count, np.int64)
    for column in range(len(split)):
        values, ordered, order = split[column], rising[column], orders[column]
        _score(ordered, order, scores, series[column, _RANKED])
        median = (ordered[count // 2 - 1] + ordered[count // 2]) / 2
        _fold(ordered, order, median, distances, outwards)
        _score(distances, outwards, scores, series[column, _FOLDED])
        low, high = ordered[int(_TAILS[0] * (count - 1))], ordered[int(_TAILS[1] * (count - 1))]
        mean = 0.0
        for at in range(count):
            mean += (values[at] - median) / count
        for at in range(count):
            series[column, _LOW, at] = 1.0 if values[at] <= low else 0.0
            series[column, _HIGH, at] = 1.0 if values[at] <= high else 0.0
            series[column, _PLAIN, at] = values[at] - median
            series[column, _SQUARED, at] = (values[at] - median - mean) ** 2


@_inner
def _autocovariance(centred: Floats, known: Floats, lag: int) -> float:
    if len(known):
        return float(known[lag])
    total = 0.0
    for chain in range(len(centred)):
        early, late = centred[chain], centred[chain, lag:]
        for at in range(len(late)):
            total += early[at] * late[at]
    return total / centred.size


@_inner
def _effective_size(centred: Floats, known: Floats, within: float, pooled: float) -> float:
    """By Geyer's initial monotone sequence; -1 if that takes too many lags to sum directly."""
    total, least, lag, even = 0.0, np.inf, 0, 1.0
    while True:
        pair = even + 1 - (within - _autocovariance(centred, known, lag + 1)) / pooled
        if not pair > 0 or lag + 4 >= centred.shape[1]:
            break
        least = min(least, pair)
        total += least
        lag += 2
        if lag > _DIRECT_LAGS and not len(known):
            return -1.0
        even = 1 - (within - _autocovariance(centred, known, lag)) / pooled
    time = 2 * total - 1 + (even if even > 0 or pair >= 0 else 0.0)
    return float(centred.size / max(time, 1 / np.log10(centred.size)))


@_vectorised
def _assess(series: Floats, known: Floats, found: Floats) -> None:
    """The R-hat, effective size and variance of each series, which is [chain, draw]."""
    _, chains, length = series.shape
    centred, means = np.empty((chains, length)), np.empty(chains)
    for row in range(len(series)):
        squares = mean = between = 0.0
        for chain in range(chains):
            values, total = series[row, chain], 0.0
            for at in range(length):
                total += values[at] - values[0]
            means[chain] = middle = values[0] + total / length
            for at in range(length):
                centred[chain, at] = values[at] - middle
                squares += centred[chain, at] ** 2
            mean += (middle - means[0]) / chains
        for chain in range(chains):
            between += (means[chain] - means[0] - mean) ** 2
        within = squares / (chains * (length - 1))
        pooled = squares / centred.size + between / (chains - 1)
        found[row, 0] = np.sqrt(pooled / within) if pooled > 0 else 1.0
        found[row, 1] = (
            _effective_size(centred, known, within, pooled) if pooled > 0 else centred.size
        )
        found[row, 2] = (squares + between * length) / (centred.size - 1)
