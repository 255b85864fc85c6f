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
