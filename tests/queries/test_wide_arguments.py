"""An argument with many states, and values that repeat, still makes one plain table."""

import numpy as np
import pytest

import pgmlang


@pytest.mark.parametrize("law", ["Bernoulli(p[x])", "{no: 1 - p[x], yes: p[x]}"])
def test_a_long_list_of_chances_with_ties(law):
    chances = np.random.default_rng(0).uniform(0.1, 0.9, 20_000).round(3)
    text = f"data p[N]: real\nx ~ DiscreteUniform(0..<N)\ny ~ {law}"
    answer = pgmlang.loads(text, {"p": chances}).query("marginal(y)")
    assert answer.quality == "exact"
    assert answer["y"].probs[1] == pytest.approx(chances.mean())


def test_a_chance_from_the_sum_of_two_wide_parents():
    model = pgmlang.loads(
        "a ~ DiscreteUniform(0..<100)\nb ~ DiscreteUniform(0..<100)\ny ~ Bernoulli((a + b) / 200)"
    )
    answer = model.query("marginal(a)", {"y": True})
    assert answer.quality == "exact"
    np.testing.assert_allclose(answer["a"].probs, (np.arange(100) + 49.5) / 9900)
