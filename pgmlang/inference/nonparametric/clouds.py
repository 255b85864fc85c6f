"""Weighted particles, and the kernel mixtures from which the next ones are drawn."""

from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.inference.resampling import systematic_picks
from pgmlang.potentials.scaling import log_total

_KERNELS = 120
_SHRINKINGS = np.array([2.0, 1, 1, 0.3, 0.3, 0.1])  # of the usual bandwidth, for separate modes
_FREEDOM = 4.0  # of the kernels, whose heavy tails keep importance weights bounded
_LEAST_SHARE = 0.25  # the effective share of the particles on which a mixture is built


def shares_of(logs: Floats) -> Floats:
    return np.asarray(np.exp(logs - log_total(logs)))


def effective_size(shares: Floats) -> float:
    return float(1 / (shares @ shares))


@dataclass(frozen=True)
class Mixture:
    """Student kernels of equal weight. Both arrays are [kernel, coordinate]."""

    centres: Floats
    widths: Floats

    @staticmethod
    def around(points: Floats, logs: Floats, generator: np.random.Generator) -> "Mixture":
        """Weights that rest on too few points are flattened first, so that no mode is lost."""
        possible = np.isfinite(logs)
        points, logs = points[possible], logs[possible]
        while effective_size(shares_of(logs)) < _LEAST_SHARE * len(logs):
            logs = logs * 0.7
        centres = points[systematic_picks(shares_of(logs), _KERNELS, generator)]
        low, high = np.quantile(centres, [0.1, 0.9], axis=0)
        spread = np.where(high > low, high - low, 1e-3 * (1 + np.abs(high))) / 2.5
        bandwidth = spread * _KERNELS ** (-1 / (4 + points.shape[1]))
        # A mode that is narrow beside the gaps between modes needs kernels of its own size.
        apart = np.sqrt((((centres[:, None] - centres) / bandwidth) ** 2).sum(axis=-1))
        nearby = np.sort(np.where(apart > 0, apart, np.inf), axis=1)[:, _KERNELS // 10]
        scales = np.resize(_SHRINKINGS, _KERNELS)
        scales = np.where(scales <= 1, scales * np.minimum(nearby, 1), scales)
        return Mixture(centres, scales[:, None] * bandwidth)

    def joined(self, other: "Mixture", count: int) -> "Mixture":
        """With `count` of the other's kernels."""
        return Mixture(
            np.vstack([self.centres, other.centres[:count]]),
            np.vstack([self.widths, other.widths[:count]]),
        )

    def draw(self, count: int, generator: np.random.Generator) -> tuple[Floats, Floats]:
        """Points, and their log densities up to a constant."""
        kernels, size = self.centres.shape
        chosen = systematic_picks(np.ones(kernels), count, generator)
        noise = generator.standard_normal((count, size))
        noise /= np.sqrt(generator.chisquare(_FREEDOM, (count, 1)) / _FREEDOM)
        points = self.centres[chosen] + self.widths[chosen] * noise
        squares = sum(
            ((points[:, k, None] - self.centres[:, k]) / self.widths[:, k]) ** 2
            for k in range(size)
        )
        logs = -(_FREEDOM + size) / 2 * np.log1p(squares / _FREEDOM)
        return points, log_total(logs - np.log(self.widths).sum(axis=1))
