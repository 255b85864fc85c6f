"""Seeded models of every kind and width, with posteriors that are worked out without pgmlang.

A seed varies the numbers and the data, not the text, so each kind is compiled once.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.special import log_expit, softmax

import pgmlang
from pgmlang.base.arrays import Floats

_SHORT_OF_TABLES = "40 KB"  # the largest table of the wide finite model needs 512 KB


@dataclass(frozen=True)
class Case:
    """A question about `x`, with the true mean and standard deviation of each element."""

    text: str
    data: dict[str, Any]
    mean: Floats
    sd: Floats
    question: str = "marginal(x)"
    memory: str | None = None

    @cached_property
    def model(self) -> pgmlang.Model:
        return pgmlang.loads(self.text, self.data)

    def answer(self, **options: Any) -> pgmlang.Answer:
        return self.model.query(self.question, memory=self.memory, threads=1, **options)

    def error(self, answer: pgmlang.Answer) -> float:
        """The worst miss: of a probability, or of a mean or a spread in standard deviations."""
        found = answer["x"]
        misses = np.abs(found.mean - self.mean)
        if found.probs is None:
            misses = np.maximum(misses, np.abs(found.sd - self.sd)) / self.sd
        return float(misses.max())


def _settings(count: int) -> Floats:
    """Every row of so many zeros and ones."""
    return (np.arange(2**count)[:, None] >> np.arange(count) & 1).astype(float)


def _moments(log_weights: Floats, means: Floats, variances: Any = 0.0) -> tuple[Floats, Floats]:
    """The mean and standard deviation of a mixture whose components lie along the first axis."""
    weights = softmax(log_weights)
    mean = weights @ means
    return mean, np.sqrt(weights @ ((means - mean) ** 2 + variances))


def _conditioned(prior: Floats, design: Floats, noise: float, y: Floats) -> tuple[Floats, ...]:
    """Log weights, means and variances of centred Gaussians, given `y = design @ x + noise`."""
    cross = design @ prior
    spread = cross @ design.swapaxes(-1, -2) + noise**2 * np.eye(len(y))
    inverse = np.linalg.inv(spread)
    gain = inverse @ cross
    variances = prior.diagonal(0, -2, -1) - (cross * gain).sum(axis=-2)
    return -(inverse @ y @ y + np.linalg.slogdet(spread)[1]) / 2, y @ gain, variances


def _pairs(width: str, count: int) -> Any:
    if width == "chain":
        return np.array([(i, i + 1) for i in range(count - 1)])
    return np.array(
        [(i, j) for i, j in combinations(range(count), 2) if width == "high" or j < i + 4]
    )


def _walk(keep: float, steps: Floats) -> Floats:
    """The covariance of `x[t] = keep * x[t-1] + steps[t] * noise`, for each row of `steps`."""
    times = np.arange(steps.shape[-1])
    root = np.tril(keep ** np.abs(times[:, None] - times)) * steps[..., None, :]
    return np.asarray(root @ root.swapaxes(-1, -2))


_SPINS = """
data field[N]: real
data pair[E, 2]: 0..<N
data bond[E]: real
var x[N]: 0..1
for i in 0..<N { energy field[i] * x[i] }
for e in 0..<E { energy bond[e] * (x[pair[e, 0]] != x[pair[e, 1]]) }
"""


def _finite(width: str, rng: Generator) -> Case:
    pair, states = _pairs(width, 16), _settings(16)
    field = rng.normal(0, 0.6, 16)
    bond = rng.normal(rng.choice([0, 0.3]), rng.uniform(0.2, 0.9), len(pair))
    energy = states @ field + (states[:, pair[:, 0]] != states[:, pair[:, 1]]) @ bond
    data = {"field": field, "pair": pair, "bond": bond}
    memory = _SHORT_OF_TABLES if width == "high" else None
    return Case(_SPINS, data, *_moments(-energy, states), memory=memory)


_SPRINGS = """
data y[N]: real
data pair[E, 2]: 0..<N
data gap[E]: real
data slack: real
var x[N]: real ~ Normal(0, 3)
y ~ Normal(x, 1)
for e in 0..<E { gap[e] ~ Normal(x[pair[e, 0]] - x[pair[e, 1]], slack) }
"""


def _gaussian(width: str, rng: Generator) -> Case:
    """The wide one is a sparse random graph, whose factor is far larger than its terms."""
    count, pair, memory = 40, _pairs(width, 40), None
    if width == "high":
        count, memory = 800, "6 MB"
        pair = np.array([rng.choice(count, 2, replace=False) for _ in range(4 * count)])
    hidden, slack = rng.normal(0, 3, count), rng.uniform(0.5, 3)
    design = np.eye(count)[pair[:, 0]] - np.eye(count)[pair[:, 1]]
    y, gap = rng.normal(hidden), rng.normal(design @ hidden, slack)
    covariance = np.linalg.inv((1 + 1 / 9) * np.eye(count) + design.T @ design / slack**2)
    mean = covariance @ (y + design.T @ gap / slack**2)
    data = {"y": y, "pair": pair, "gap": gap, "slack": slack}
    return Case(_SPRINGS, data, mean, np.sqrt(covariance.diagonal()), memory=memory)


_VOLATILITY = """
data y[T]: real
data keep: real
var x[T]: real
x[0] ~ Normal(0, 1)
for t in 1..<T { x[t] ~ Normal(keep * x[t-1], 0.5) }
y ~ Normal(0, exp(x / 2))
"""


def _other_chain(question: str, rng: Generator) -> Case:
    """Forwards and backwards on a grid."""
    keep, grid = rng.uniform(0.6, 0.95), np.linspace(-9, 9, 361)
    y = rng.normal(0, np.exp(rng.multivariate_normal(np.zeros(40), _walk(keep, np.full(40, 0.25)))))
    move = np.exp(-2 * (grid - keep * grid[:, None]) ** 2)
    fits = np.exp(-(grid + y[:, None] ** 2 * np.exp(-grid)) / 2)
    ahead, behind, beliefs = np.exp(-(grid**2) / 2), np.ones_like(grid), fits.copy()
    for belief in beliefs:
        belief *= ahead / ahead.sum()
        ahead = belief @ move
    if question == "marginal":
        for belief, fit in zip(beliefs[::-1], fits[::-1], strict=True):
            belief *= behind
            behind = move @ (behind * fit) / behind.sum()
    beliefs /= beliefs.sum(axis=1, keepdims=True)
    mean = beliefs @ grid
    sd = np.sqrt(beliefs @ grid**2 - mean**2)
    return Case(_VOLATILITY, {"y": y, "keep": keep}, mean, sd, f"{question}(x)")


_HIERARCHY = """
data y[N]: real
data noise: real
centre ~ Normal(0, 3)
var x[N]: real ~ Normal(centre, 1)
y ~ StudentT(3, x, noise)
"""


def _other_low(rng: Generator) -> Case:
    """Quadrature over each leaf of a star, for each value of its centre."""
    noise, grid = rng.uniform(0.3, 1.5), np.linspace(-20, 20, 801)
    y = rng.normal(rng.normal(0, 2), 1, 6) + noise * rng.standard_t(3, 6)
    near = np.exp(-((grid - grid[:, None]) ** 2) / 2)
    fits = (1 + ((y - grid[:, None]) / noise) ** 2 / 3) ** -2
    mass, first, second = (near @ (fits * grid[:, None] ** power) for power in range(3))
    log_weights = np.log(mass).sum(axis=1) - grid**2 / 18
    truth = _moments(log_weights, first / mass, second / mass - (first / mass) ** 2)
    return Case(_HIERARCHY, {"y": y, "noise": noise}, *truth)


_LOGISTIC = """
data design[N, 4]: real
data y[N]: bool
var x[4]: real ~ Normal(0, 1)
y ~ Bernoulli(logit = design @ x)
"""


def _other_high(rng: Generator) -> Case:
    """Every term reads every unknown, so the grid is over all of them."""
    design = rng.normal(0, 0.7, (16, 4)) + rng.normal(0, rng.uniform(0, 0.5), (16, 1))
    y = rng.logistic(design @ rng.normal(size=4)) > 0
    grid = np.stack(np.meshgrid(*[np.linspace(-4.5, 4.5, 19)] * 4), -1).reshape(-1, 4)
    log_weights = log_expit(grid @ design.T * (2 * y - 1)).sum(axis=1) - (grid**2).sum(axis=1) / 2
    return Case(_LOGISTIC, {"design": design, "y": y}, *_moments(log_weights, grid))


_SWITCHING = """
data y[T]: real
data step[2]: real
var jumpy[T]: 0..1
var x[T]: real
jumpy[0] ~ Categorical([0.5, 0.5])
x[0] ~ Normal(0, 1)
for t in 1..<T {
  jumpy[t] ~ Categorical(if jumpy[t-1] == 0 then [0.8, 0.2] else [0.2, 0.8])
  x[t] ~ Normal(0.9 * x[t-1], step[jumpy[t]])
}
y ~ Normal(x, 0.5)
"""


def _switching(rng: Generator) -> Case:
    step, paths = np.array([rng.uniform(0.1, 0.4), rng.uniform(1, 3)]), _settings(12)
    steps = step[paths.astype(int)]
    steps[:, 0] = 1
    priors, log_priors = _walk(0.9, steps), np.abs(np.diff(paths)).sum(axis=1) * np.log(0.2 / 0.8)
    path = rng.choice(len(paths), p=softmax(log_priors))
    y = rng.normal(rng.multivariate_normal(np.zeros(12), priors[path]), 0.5)
    log_fits, *given_path = _conditioned(priors, np.eye(12), 0.5, y)
    data = {"y": y, "step": step}
    return Case(_SWITCHING, data, *_moments(log_priors + log_fits, *given_path), memory="400 KB")


_CLUSTERS = """
data y[N]: real
var centre[2]: real ~ Normal([-1.5, 1.5], 1)
var x[N]: 0..1 ~ Categorical([0.5, 0.5])
for i in 0..<N { y[i] ~ Normal(centre[x[i]], 1) }
"""


def _clusters(rng: Generator) -> Case:
    y, labels = rng.normal(rng.choice(rng.normal([-1.5, 1.5]), 12)), _settings(12)
    log_weights = np.zeros(len(labels))
    for members, centre in ((1 - labels, -1.5), (labels, 1.5)):
        pull = (members @ (y - centre)) ** 2 / (1 + members.sum(axis=1))
        log_weights += (pull - members @ (y - centre) ** 2 - np.log1p(members.sum(axis=1))) / 2
    return Case(_CLUSTERS, {"y": y}, *_moments(log_weights, labels), memory="400 KB")


_SHRINKAGE = """
data design[N, K]: real
data y[N]: real
scale ~ LogNormal(0, 0.7)
var x[K]: real ~ Normal(0, scale)
y ~ Normal(design @ x, 1)
"""


def _shrinkage(rng: Generator) -> Case:
    design, logs = rng.normal(size=(20, 12)), np.linspace(-5, 4, 181)
    y = rng.normal(design @ rng.normal(0, rng.lognormal(0, 0.7), 12))
    priors = np.exp(2 * logs)[:, None, None] * np.eye(12)
    log_fits, *given_scale = _conditioned(priors, design, 1, y)
    truth = _moments(log_fits - (logs / 0.7) ** 2 / 2, *given_scale)
    return Case(_SHRINKAGE, {"design": design, "y": y}, *truth)


CELLS: dict[str, Callable[[Generator], Case]] = {
    "finite, chain": partial(_finite, "chain"),
    "finite, low width": partial(_finite, "low"),
    "finite, high width": partial(_finite, "high"),
    "Gaussian, chain": partial(_gaussian, "chain"),
    "Gaussian, low width": partial(_gaussian, "low"),
    "Gaussian, high width": partial(_gaussian, "high"),
    "other, chain": partial(_other_chain, "marginal"),
    "other, chain, filtered": partial(_other_chain, "filter"),
    "other, low width": _other_low,
    "other, high width": _other_high,
    "finite and Gaussian, chain": _switching,
    "finite and Gaussian, low width": _clusters,
    "Gaussian and other, high width": _shrinkage,
}


def generate(cell: str, seed: int) -> Case:
    return CELLS[cell](np.random.default_rng(seed))
