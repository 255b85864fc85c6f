"""Draws from the fitted Gaussian, weighed against the model, which checks and corrects the fit."""

import math

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.errors import Error
from pgmlang.graph.answers import Answer
from pgmlang.inference.algorithm import GivesWay, Request
from pgmlang.inference.context import Context
from pgmlang.inference.expectation.step import ExpectationStep
from pgmlang.inference.particles.direct import WeightedStep
from pgmlang.inference.particles.mixture import moments
from pgmlang.inference.particles.trials import on_trial

ROUGHLY = {"covariance": "full", "iterations": 30, "tolerance": 0.03, "damping": None}
_MOST_DRAWS = 30_000  # which take about as long as chains do
_WIDE_SHARE = 1 / 8  # of the draws, for tails that are longer than the Gaussian's
_WORK_PER_TERM = 10


class WeightedFit(WeightedStep):
    """For a posterior with one mode, so that a fit which misses some of it has uneven weights."""

    def __init__(self, fitting: ExpectationStep, request: Request) -> None:
        self.fitting, (count, size) = fitting, fitting.shape
        reason = f"draws from a Gaussian that ep fits to {size:,} unknowns are weighed by the model"
        super().__init__(fitting.problem, request, reason, _WORK_PER_TERM * (count + size))
        self.estimate.bytes += fitting.estimate.bytes + 32 * self.quota.batch * size
        self.estimate.integrated, self.estimate.tentative = fitting.estimate.integrated, True

    def run(self, numbers: Floats, context: Context) -> Answer:
        known = self.problem.numbers(numbers)
        try:
            sites = self.fitting.bound(numbers)
            fit = self.fitting.fit(sites, context)
            root = np.linalg.cholesky(fit.belief.covariance(np.arange(len(fit.elements))))
        except (Error, np.linalg.LinAlgError):
            raise GivesWay from None
        if not (fit.converged and sites.can_be_weighed()):
            raise GivesWay

        def source(
            count: int, generator: np.random.Generator, watched: Ints
        ) -> tuple[Floats, Floats]:
            normals, log_densities = _standard_draws(len(root), count, generator)
            points = root @ normals + fit.belief.mean[:, None]
            logs = (
                sites.log_weights(points, context) - log_densities + np.log(root.diagonal()).sum()
            )
            recorded, held = np.tile(known[watched], (count, 1)), np.isnan(known[watched])
            recorded[:, held] = points[fit.elements.searchsorted(watched[held])].T
            return logs, recorded

        answer = on_trial(self, source, _MOST_DRAWS, context)
        answer.algorithms = ["importance", "ep"]
        return answer


def _standard_draws(size: int, count: int, generator: np.random.Generator) -> tuple[Floats, Floats]:
    """[coordinate, draw] and log densities, from a standard normal and a wider one.

    Weighed to a standard normal, the draws are shifted to have its two moments exactly. So chance
    blurs only the correction to the fit.
    """
    normals, wide = generator.standard_normal((size, count)), int(_WIDE_SHARE * count)
    width = 1 + 2 / math.sqrt(size)
    normals[:, :wide] *= width
    gains = np.einsum("ij,ij->j", normals, normals) * (1 - width**-2) / 2 - size * math.log(width)
    log_ratios = np.logaddexp(math.log1p(-wide / count), math.log(wide / count) + gains)
    weights = np.exp(-log_ratios)
    mean, covariance = moments(normals.T, weights)
    normals = np.linalg.inv(np.linalg.cholesky(covariance)) @ (normals - mean[:, None])
    logs = -(np.einsum("ij,ij->j", normals, normals) + size * math.log(2 * math.pi)) / 2
    return normals, logs + log_ratios + math.log(weights.mean())
