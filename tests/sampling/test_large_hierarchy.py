"""Many effects under scales with no conjugate prior."""

import numpy as np
import pytest
from scipy import stats

import pgmlang

TEXT = """
data y[G, 10]: real
spread ~ HalfNormal(2)
var level[G]: real ~ Normal(0, spread)
for g in 0..<G { y[g] ~ Normal(level[g], 1) }
"""


def test_effects_that_the_data_pin_down_are_drawn_exactly():
    rng = np.random.default_rng(0)
    y = rng.normal(rng.normal(0, 1.5, (300, 1)), 1, (300, 10))
    answer = pgmlang.loads(TEXT, {"y": y}).query("marginal(spread)", seed=0)
    grid = np.linspace(1, 2.2, 400)
    logs = stats.norm.logpdf(y.mean(axis=1)[:, None], 0, np.sqrt(grid**2 + 0.1)).sum(axis=0)
    weights = np.exp(logs - logs.max() - grid**2 / 8)
    mean = np.average(grid, weights=weights)
    sd = np.sqrt(np.average((grid - mean) ** 2, weights=weights))
    assert answer.algorithms == ["gibbs"]
    assert answer["spread"].mean == pytest.approx(mean, abs=sd / 6)
    assert answer["spread"].sd == pytest.approx(sd, rel=0.1)
