"""Answers that average exact conditionals are closer than draws can be, and say how close."""

import numpy as np
import pytest
from scipy import stats

import pgmlang

pytestmark = pytest.mark.usefixtures("interpreted")

# Nothing is left to sample, so every average is exact.
GAUSSIAN = """
var x[2]: real
x[0] ~ Normal(1, 2)
x[1] ~ Normal(x[0], 1)
y ~ Normal(x[1], 1)
observe y = 3
later ~ Normal(x[1], 1)
twice = 2 * x[0]
"""
MEAN, COVARIANCE = np.array([7 / 3, 8 / 3]), np.array([[4 / 3, 2 / 3], [2 / 3, 5 / 6]])
CHAIN = """
data y[T]: real
gap ~ Normal(1, 0.5)
var z[T]: 1..3
z[0] ~ Categorical([0.2, 0.3, 0.5])
for t in 1..<T { z[t] ~ Categorical(if z[t - 1] == 1 then [0.8, 0.2, 0] else [0.1, 0.3, 0.6]) }
y ~ Normal(gap * z, 1)
"""


def ask(text, question, data=None, options="", seed=1, draws=400):
    using = f"collapsed_gibbs(draws = {draws}, warmup = 30, chains = 2{options})"
    return pgmlang.loads(text, data).query(question, using=using, seed=seed)


@pytest.mark.parametrize(
    ("expression", "truth"),
    [
        ("3 * x[0] - x[1] / 2", 3 * MEAN[0] - MEAN[1] / 2),
        ("sum([(x[i] - y) ^ 2 for i in 0..1])", ((MEAN - 3) ** 2 + np.diag(COVARIANCE)).sum()),
        ("[[1, 2], [0, 1]] @ x", [[1, 2], [0, 1]] @ MEAN),
        ("twice > 5", stats.norm.sf(2.5, MEAN[0], np.sqrt(4 / 3))),
        ("1 - x[1] >= 4", stats.norm.cdf(-3, MEAN[1], np.sqrt(5 / 6))),
    ],
)
def test_expectations_with_a_closed_form(expression, truth):
    found = ask(GAUSSIAN, f"expect({expression})")
    assert found.value == pytest.approx(truth, rel=1e-9)
    assert found.diagnostics["mcse"] < 1e-9


@pytest.mark.parametrize(
    ("expression", "truth"),
    [
        ("x[0] * x[1] + x[0]", MEAN.prod() + 2 / 3 + MEAN[0]),
        ("x[1] * later", MEAN[1] ** 2 + 5 / 6),
        ("abs(x[0] - 7 / 3)", np.sqrt(4 / 3 * 2 / np.pi)),
    ],
)
def test_other_terms_come_from_draws(expression, truth):
    found = ask(GAUSSIAN, f"expect({expression})")
    assert 1e-6 < abs(found.value - truth) < 4 * found.diagnostics["mcse"]


def test_a_joint_of_numbers():
    joint = ask(GAUSSIAN, "joint(x)").joint
    assert joint.mean == pytest.approx(MEAN)
    assert np.diag(joint.covariance) == pytest.approx(np.diag(COVARIANCE))
    assert joint.covariance[0, 1] == pytest.approx(2 / 3, abs=0.15)


def test_a_finite_part():
    y, grid = np.array([0.4, 2.9, 2.2]), np.linspace(-2, 4, 400)
    paths = np.array(list(np.ndindex(3, 3, 3)))
    moves = np.array([[0.8, 0.2, 0], [0.1, 0.3, 0.6], [0.1, 0.3, 0.6]])
    prior = np.array([0.2, 0.3, 0.5])[paths[:, 0]] * moves[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    weights = stats.norm.pdf(y, grid[:, None, None] * (paths + 1)).prod(axis=2) * prior
    weights *= stats.norm.pdf(grid, 1, 0.5)[:, None]
    values = np.sqrt(paths + 1).sum(axis=1) * (1 + 0.01 * grid[:, None])
    question = "expect((1 + 0.01 * gap) * sum(sqrt(z)))"
    found = ask(CHAIN, question, {"y": y}, ", sample = [gap]", draws=1000)
    truth, error = np.average(values, weights=weights), found.diagnostics["mcse"]
    assert abs(found.value - truth) < 4 * error
    spread = np.sqrt(np.average((values - truth) ** 2, weights=weights))
    assert error < 0.8 * spread / np.sqrt(found.diagnostics["ess_bulk"])


def test_a_joint_of_a_sampled_and_an_integrated_state():
    text = """
    a ~ Bernoulli(0.3)
    var b: 0..2 ~ Categorical(if a then [0.1, 0.2, 0.7] else [0.5, 0.5, 0])
    y ~ Normal(b, 1)
    observe y = 1
    aside ~ Normal(0, 1)
    observe aside + 0 * y > -100
    """
    probs = ask(text, "joint(b, a)", None, ", sample = [a, aside]").joint.probs
    truth = np.array([[0.5, 0.5, 0], [0.1, 0.2, 0.7]]).T * stats.norm.pdf([[1], [0], [1]])
    assert probs / probs.sum(axis=0) == pytest.approx(truth / truth.sum(axis=0))
    assert probs.sum() == pytest.approx(1)


def test_the_forest_of_a_cutset_and_its_error():
    text = """
    data field[4]: real
    var s[4]: bool
    for i in 0..<4 { energy field[i] * s[i] + 0.4 * (s[i] != s[(i + 1) % 4]) }
    """
    data, question = {"field": [0.3, -0.5, 1.0, 0.2]}, "marginal(s[1], s[2])"
    truth = pgmlang.loads(text, data).query(question)
    for seed in range(3):
        found = ask(text, question, data, seed=seed)
        error = found.diagnostics["mcse"]
        assert error < 0.01  # counting 400 draws gives 0.024
        for name in truth.marginals:
            assert np.abs(found[name].probs - truth[name].probs).max() < 4 * error
