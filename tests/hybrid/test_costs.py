"""The default takes the chain that was measured to be several times the quicker."""

import numpy as np
import pytest

import pgmlang

MIXTURE = """
data y[N]: real
var weight[3]: simplex ~ Dirichlet(ones(3))
var centre[3]: real ~ Normal([0, 2, 4], 0.5)
var label[N]: 0..<3 ~ Categorical(weight)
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
        (MIXTURE, 20, "marginal(centre)", True),
        (MIXTURE, 2000, "marginal(centre)", False),
        (switches("if wide[t] then 2 else 0.02", "0.5"), 240, "marginal(wide)", True),
        (switches("0.2", "if wide[t] then 3 else 0.5"), 240, "marginal(wide)", False),
        (switches("1", "if wide[t] then 3 else 0.001"), 240, "marginal(wide)", True),
    ],
    ids=["few labels", "many labels", "jumps", "outliers", "a precise sensor"],
)
def test_the_choice_and_its_reason(text, length, query, collapses):
    model = pgmlang.loads(text, {"y": np.random.default_rng(0).normal(size=length)})
    (step,) = model.compile(query).plan.steps
    assert (step.algorithm == "collapsed_gibbs") == collapses
    assert "an effective draw is predicted to take" in step.reason
