"""One pass along a sequence of switches, against enumeration."""

import numpy as np
import pytest

import pgmlang
from pgmlang.base.kernel import policy
from pgmlang.inference.hybrid import designs
from pgmlang.inference.hybrid.sequences import switch_sequence

Y = np.array([0.1, 0.0, 2.0, np.nan, 2.4, 5.0, 2.2, 1.0, 0.7])
JUMPS = """
data y[T]: real
data level: real
var jumps[T]: bool
var x[T]: real
jumps[0] ~ Bernoulli(0.3)
x[0] ~ Normal(level, 1)
for t in 1..<T {
  jumps[t] ~ Bernoulli(if jumps[t - 1] then 0.5 else 0.2)
  x[t] ~ Normal(x[t - 1], if jumps[t] then 2 else 0.01)
}
y ~ Normal(x, 0.5)
"""
# Two sequences of switches, a state of two, a lag of two, and nodes that every step reads.
TANGLED = """
data y[T]: real
data level: real
var jumps[T]: bool ~ Bernoulli(0.3)
var wild[3]: 1..3 ~ Categorical([0.5, 0.3, 0.2])
var push[2]: real ~ Normal([0, 1], 1)
var x[T]: real
var slope[T]: real
for t in 0..1 { x[t] ~ Normal(level, 1) }
slope[0] ~ Normal(0, if jumps[0] then 1 else 0.1)
for t in 1..<T { slope[t] ~ Normal(0.5 * slope[t - 1], 0.2) }
for t in 2..<T {
  x[t] ~ Normal(0.6 * x[t-1] + 0.3 * x[t-2] + slope[t] + push[if jumps[t] then 1 else 0], 0.3)
}
for t in 0..<T { y[t] ~ Normal(x[t], 0.3 * wild[t // 3]) }
"""


@pytest.mark.parametrize(
    ("text", "level", "mode"),
    [(JUMPS, 1e8, "interpreted"), (TANGLED, 0, "compiled")],
    ids=["far from zero", "tangled"],
)
def test_one_pass_keeps_the_posterior(monkeypatch, text, level, mode):
    monkeypatch.setattr(designs, "_switches", lambda *given: switch_sequence(*given, 1))
    truth = pgmlang.loads(text, {"y": Y, "level": 0}).query("marginal(jumps, x)")
    assert truth.quality == "exact"
    monkeypatch.setattr(policy, "mode", mode)
    draws, sampled = (
        40_000 if mode == "compiled" else 400,
        "jumps, wild" if "wild" in text else "jumps",
    )
    using = f"collapsed_gibbs(sample = [{sampled}], draws = {draws}, warmup = 10)"
    model = pgmlang.loads(text, {"y": Y + level, "level": level})
    found = model.query("marginal(jumps, x)", using=using, seed=1)
    error = 4 / np.sqrt(found.diagnostics["ess_bulk"])
    assert (np.abs(found["jumps"].probs - truth["jumps"].probs) < error / 2).all()
    assert (np.abs(found["x"].mean - level - truth["x"].mean) < error * truth["x"].sd).all()


def test_a_sweep_is_linear_in_the_length():
    def seconds(length):
        model = pgmlang.loads(JUMPS, {"y": np.resize(Y, length), "level": 0})
        plan = model.compile("marginal(jumps)", using="collapsed_gibbs").plan
        assert "in one pass" in " ".join(str(plan).split())
        return plan.steps[0].predicted_seconds

    assert seconds(3000) < 12 * seconds(300)
