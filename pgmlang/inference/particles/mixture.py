"""Fits a mixture of Student distributions to a density over unconstrained coordinates."""

import math
from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.inference.particles.weights import Weights
from pgmlang.inference.sampling.modes import Modes, lifted_root, log_volumes


@dataclass(frozen=True)
class Mixture:
    shares: Floats
    centres: Floats  # [component, coordinate]
    roots: Floats  # lower triangles of the scale matrices

    @property
    def freedom(self) -> float:
        """Heavy tails cost more of the draws in more dimensions."""
        return 4.0 + len(self.centres[0]) / 2

    def draw(self, count: int, generator: np.random.Generator) -> Floats:
        points = generator.standard_normal((count, self.centres.shape[1]))
        points /= np.sqrt(generator.chisquare(self.freedom, (count, 1)) / self.freedom)
        chosen = generator.choice(len(self.shares), count, p=self.shares)
        for number, (centre, root) in enumerate(zip(self.centres, self.roots, strict=True)):
            points[chosen == number] = centre + points[chosen == number] @ root.T
        return points

    def _parts(self, points: Floats) -> Floats:
        """[component, point]: the log of its share times its density."""
        size, freedom = points.shape[1], self.freedom
        whitened = (points - self.centres[:, None]) @ np.linalg.inv(self.roots).mT
        distances = np.einsum("kpc,kpc->kp", whitened, whitened)
        scale = math.lgamma((freedom + size) / 2) - math.lgamma(freedom / 2)
        scale -= size / 2 * math.log(freedom * math.pi)
        heights = scale + np.log(self.shares) - log_volumes(self.roots)
        return np.asarray(heights[:, None] - (freedom + size) / 2 * np.log1p(distances / freedom))

    def log_density(self, points: Floats) -> Floats:
        return np.asarray(np.logaddexp.reduce(self._parts(points), axis=0))

    def refitted(self, points: Floats, logs: Floats) -> "Mixture":
        """One step towards weighted draws, as far as their effective number warrants."""
        parts = self._parts(points)
        owned = np.exp(parts - np.logaddexp.reduce(parts, axis=0) + logs - logs.max()) + 1e-300
        centres, roots, size = self.centres.copy(), self.roots.copy(), points.shape[1]
        for number, weights in enumerate(owned):
            worth = Weights.of(np.log(weights)).size
            mean, covariance = moments(points, weights)
            centres[number] += worth / (worth + size) * (mean - centres[number])
            old = roots[number] @ roots[number].T
            roots[number] = lifted_root(old + worth / (worth + 5 * size) * (covariance - old))
        shares = 0.9 * owned.sum(axis=1) / owned.sum() + 0.1 / len(owned)
        return Mixture(shares, centres, roots)

    def split(self) -> "Mixture":
        """Each component as two along its longest axis, and a wide one, to follow a skew."""
        turns, lengths, _ = np.linalg.svd(self.roots)
        step = turns[:, :, 0] * lengths[:, :1] / 2
        return Mixture(
            np.concatenate([0.45 * self.shares, 0.45 * self.shares, 0.1 * self.shares]),
            np.concatenate([self.centres - step, self.centres + step, self.centres]),
            np.concatenate([self.roots, self.roots, 2 * self.roots]),
        )

    def merged(self) -> tuple[Floats, Floats]:
        """The centre and the root of one Gaussian that covers all the components."""
        centre, between = moments(self.centres, self.shares)
        within = np.tensordot(self.shares, self.roots @ self.roots.mT, 1)
        return centre, lifted_root(within + between)


def moments(points: Floats, weights: Floats) -> tuple[Floats, Floats]:
    shares = weights / weights.sum()
    mean = shares @ points
    return mean, (points - mean).T * shares @ (points - mean)


def around(modes: Modes, otherwise: Floats) -> Mixture:
    """A component at each mode, by its curvature."""
    if not (kept := modes.weighty):
        return Mixture(np.ones(1), otherwise[None], np.eye(len(otherwise))[None])
    shares = np.exp([mode.log_mass - kept[0].log_mass for mode in kept])
    centres, roots = np.array([m.centre for m in kept]), np.array([m.root for m in kept])
    return Mixture(0.8 * shares / shares.sum() + 0.2 / len(kept), centres, roots)
