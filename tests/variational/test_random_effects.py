"""Fits with hidden real effects under a link, against the likelihood by quadrature."""

import numpy as np
import pytest
from scipy import optimize, special

import pgmlang

_MODEL = """
data y[G, N]: bool
param a: real
param s: positive
var u[G]: real ~ Normal(0, s)
for g in 0..<G { y[g] ~ Bernoulli(%s) }
"""


@pytest.mark.parametrize(
    ("chance", "link"),
    [("logit = a + u[g]", special.expit), ("normal_cdf(a + u[g])", special.ndtr)],
)
def test_the_default_finds_the_true_peak(chance, link):
    random = np.random.default_rng(3)
    y = random.random((12, 8)) < link(random.normal(0.3, 1.1, (12, 1)))
    nodes, weights = special.roots_hermitenorm(120)
    wins = y.sum(axis=1, keepdims=True)

    def loss(point):
        p = link(point[0] + point[1] * nodes)
        return -np.log((p**wins * (1 - p) ** (8 - wins)) @ weights / weights.sum()).sum()

    truth = optimize.minimize(loss, [0, 1])
    found = pgmlang.loads(_MODEL % chance, {"y": y}).query("fit()", seed=0)
    assert [found["a"], found["s"]] == pytest.approx(truth.x, abs=0.03)
    assert found.log_evidence == pytest.approx(-truth.fun, abs=0.15)
