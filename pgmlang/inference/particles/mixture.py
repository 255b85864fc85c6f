"""Fits a mixture of Student distributions to a density over unconstrained coordinates."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.inference.context import Context
from pgmlang.inference.particles.weights import Weights

Slope: TypeAlias = Callable[[Floats], tuple[float, Floats]]  # a log density and its gradient

_NEGLIGIBLE = 12.0  # nats below the best mode
_SAME_MODE = 2.0  # standard deviations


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
        heights = scale + np.log(self.shares) - _log_volumes(self.roots)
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
            roots[number] = root_of(old + worth / (worth + 5 * size) * (covariance - old))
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
        return centre, root_of(within + between)


def moments(points: Floats, weights: Floats) -> tuple[Floats, Floats]:
    shares = weights / weights.sum()
    mean = shares @ points
    return mean, (points - mean).T * shares @ (points - mean)


def root_of(covariance: Floats) -> Floats:
    lifted = covariance + np.diag(1e-12 * covariance.diagonal() + 1e-300)
    return np.asarray(np.linalg.cholesky(lifted), np.float64)


def _log_volumes(roots: Floats) -> Floats:
    return np.asarray(np.log(roots.diagonal(0, -2, -1)).sum(axis=-1))


def around_modes(slope: Slope, starts: Floats, context: Context) -> Mixture:
    """A component at each mode that is reached from the starts, by its curvature."""
    from scipy.optimize import minimize

    def downhill(point: Floats) -> tuple[float, Floats]:
        height, gradient = slope(point)
        return (-height, -gradient) if height > -np.inf else (1e100, np.zeros_like(point))

    modes: list[tuple[float, Floats, Floats]] = []
    for start in starts:
        context.checkpoint()
        with np.errstate(all="ignore"):
            limits: Any = {"maxiter": 2000, "ftol": 1e-13}
            top = minimize(downhill, start, jac=True, method="L-BFGS-B", options=limits)
        distances = (np.linalg.norm(np.linalg.solve(root, top.x - at)) for _, at, root in modes)
        if top.fun < 1e100 and min(distances, default=np.inf) > _SAME_MODE:
            root = _root_at(slope, top.x)
            modes.append((float(_log_volumes(root)) - top.fun, top.x, root))
    if not modes:
        return Mixture(np.ones(1), starts[:1], np.eye(starts.shape[1])[None])
    masses, centres, roots = map(np.array, zip(*modes, strict=True))
    kept = masses > masses.max() - _NEGLIGIBLE
    shares = np.exp(masses[kept] - masses.max())
    return Mixture(0.8 * shares / shares.sum() + 0.2 / kept.sum(), centres[kept], roots[kept])


def _root_at(slope: Slope, mode: Floats) -> Floats:
    """Of the inverse curvature, measured over steps that come to match each coordinate's scale."""
    steps, size = 1e-4 * (1 + np.abs(mode)), len(mode)

    def gradient(point: Floats) -> Floats:
        height, found = slope(point)
        return found if height > -np.inf else np.zeros(size)

    for _ in range(3):
        curvature = np.array([gradient(mode - s) - gradient(mode + s) for s in np.diag(steps)])
        curvature /= 2 * steps[:, None]
        bend = curvature.diagonal()
        scales = 1 / np.sqrt(np.where(bend > 0, bend, 1.0))
        steps = scales / 10
    values, axes = np.linalg.eigh(scales[:, None] * (curvature + curvature.T) / 2 * scales)
    spread = scales[:, None] * axes / np.sqrt(np.where(values > 1e-9, values, 1.0))
    return root_of(spread @ spread.T)
