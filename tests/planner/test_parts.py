"""Parts that do not interact cost the sum of their costs."""

import numpy as np
import pytest
from scipy import stats

import pgmlang


def test_finite_variables_are_not_switches_of_an_unrelated_gaussian():
    dice = "".join(f"a{n} ~ DiscreteUniform(0..{n})\n" for n in range(2, 9))
    model = pgmlang.loads(dice + "data y: real = 1\nlevel ~ Normal(0, 1)\ny ~ Normal(level, 1)")
    assert model.program("marginal()").plan.step.estimate.seconds < 0.01
    answer = model.query("marginal()")
    assert answer.quality == "exact"
    assert answer["a8"].probs == pytest.approx(np.full(9, 1 / 9))
    assert (answer["level"].mean, answer["level"].sd) == pytest.approx((0.5, 0.5**0.5))
    assert answer.log_evidence == pytest.approx(stats.norm.logpdf(1, 0, 2**0.5))


def test_a_predictive_draw_goes_with_the_part_that_makes_it():
    model = pgmlang.loads("""
    data y: real = 1
    level ~ Laplace(0, 1)
    y ~ Normal(level, 1)
    data z: real = 0
    z ~ Normal(30, 2)
    """)
    draws = model.query("sample(level, z, n = 2000)", seed=1).draws["z"]
    assert [draws.mean(), draws.std()] == pytest.approx([30, 2], abs=0.2)
