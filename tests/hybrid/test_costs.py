"""The default takes the chain that was measured to be several times the quicker."""

import numpy as np
import pytest
from scipy import stats

import pgmlang

MIXTURE = """
data y[N]: real
var centre[2]: real ~ Normal([-1, 1], 4)
var label[N]: 0..<2 ~ Categorical([0.5, 0.5])
for i in 0..<N { y[i] ~ Normal(centre[label[i]], 1) }
"""
SWITCHES = """
data y[T]: real
var wide[T]: bool ~ Bernoulli(0.05)
var x[T]: real
drift ~ Normal(0, 1)
x[0] ~ Normal(0, 1)
for t in 1..<T { x[t] ~ Normal(x[t-1] + drift, STEP) }
for t in 0..<T { y[t] ~ Normal(x[t], NOISE) }
"""


def switches(step, noise):
    return SWITCHES.replace("STEP", step).replace("NOISE", noise)


@pytest.mark.parametrize(
    ("text", "length", "query", "collapses"),
    [
        (switches("if wide[t] then 2 else 0.02", "0.5"), 240, "marginal(wide)", True),
        (switches("0.2", "if wide[t] then 3 else 0.5"), 240, "marginal(wide)", False),
        (switches("1", "if wide[t] then 3 else 0.001"), 240, "marginal(wide)", True),
    ],
    ids=["jumps", "outliers", "a precise sensor"],
)
def test_the_choice_and_its_reason(text, length, query, collapses):
    model = pgmlang.loads(text, {"y": np.random.default_rng(0).normal(size=length)})
    (step,) = model.compile(query).plan.steps
    assert (step.algorithm == "collapsed_gibbs") == collapses
    assert "an effective draw is predicted to take" in step.reason


def test_a_mixture_is_given_a_chain_that_crosses_between_its_modes():
    y = np.random.default_rng(0).normal(np.resize([-5, 5], 40))
    grid = np.linspace(-8, 8, 321)
    likelihoods = stats.norm.pdf(y, grid[:, None])
    weights = (likelihoods[:, None] + likelihoods).prod(axis=2)
    weights *= np.outer(stats.norm.pdf(grid, -1, 4), stats.norm.pdf(grid, 1, 4))
    answer = pgmlang.loads(MIXTURE, {"y": y}).query("marginal(centre)", seed=1)
    truth = grid @ weights.sum(axis=1) / weights.sum()
    assert abs(answer["centre"].mean[0] - truth) < 4 * answer.diagnostics["mcse"]


def test_a_label_costs_only_its_own_readings():
    """So the predicted time grows in proportion to the data, and not with its square."""
    text = MIXTURE.replace("y[N]", "y[N, 5]")
    text = text.replace("N { y[i]", "N, j in 0..<5 { y[i, j]")
    for using in ("collapsed_gibbs", "hmc"):
        seconds = []
        for count in (200, 2000):
            model = pgmlang.loads(text, {"y": np.random.default_rng(0).normal(size=(count, 5))})
            (step,) = model.compile("marginal(centre)", using=f"{using}(draws = 1000)").plan.steps
            seconds.append(step.predicted_seconds)
        assert seconds[1] < 15 * seconds[0]
