"""Fits whose peak lies against an inequality or past a threshold, or which have no peak."""

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import nnls
from scipy.stats import norm

import pgmlang
from tests.learning.truth import fit, peak

ONE_START = "em(restarts = 0)"
READINGS = "data y[N]: real = [103, 101.5, NA, 109, 104]\n"


@pytest.mark.parametrize("starts", [("", ""), ("= 0", "= 200")])
def test_a_uniform_ends_at_the_extremes(starts):
    text = "param low: real {}\nparam high: real {}\ny ~ Uniform(low, high)".format(*starts)
    answer = fit(READINGS + text, using=ONE_START)
    assert (answer["low"], answer["high"]) == approx((101.5, 109))
    assert answer.log_evidence == approx(-4 * np.log(7.5))


@pytest.mark.parametrize("kind", ["positive", "real = -5"])
def test_a_shifted_exponential_starts_at_the_least(kind):
    text = f"param shift: {kind}\nparam rate: positive\n"
    answer = fit(READINGS + text + "y ~ Truncated(Exponential(rate), shift, inf)", using=ONE_START)
    assert (answer["shift"], answer["rate"]) == approx((101.5, 4 / 11.5), rel=1e-5)


def test_an_order_pools_the_means_that_break_it():
    answer = fit("""
    data y[5]: real = [3, 2, 1, 7, 6]
    param mean[5]: real
    for i in 1..<5 { require mean[i-1] <= mean[i] }
    y ~ Normal(mean, 1)
    """)
    assert answer["mean"] == approx([2, 2, 2, 6.5, 6.5], abs=1e-4)
    assert (np.diff(answer.diagnostics["objective"]) >= 0).all()


def test_weights_that_may_not_be_negative():
    random = np.random.default_rng(0)
    x = random.normal(size=(20, 3))
    y = x @ [1, -1, 2] + random.normal(size=20)
    text = """
    data x[N, 3]: real
    data y[N]: real
    param w[3]: real
    require all(w >= 0)
    y ~ Normal(x @ w, 1)
    """
    assert fit(text, {"x": x, "y": y})["w"] == approx(nnls(x, y)[0], abs=1e-4)


def test_a_rate_that_is_linear_stops_at_zero():
    answer = fit("""
    data x[3]: real = [0, 1, 2]
    data count[3]: int = [0, 0, 9]
    param base: real
    param slope: real
    count ~ Poisson(base + slope * x)
    """)
    assert (answer["base"], answer["slope"]) == approx((0, 3), abs=1e-4)


@pytest.mark.parametrize("law", ["Laplace(centre, spread)", "StudentT(4, centre, spread)"])
def test_a_spread_that_vanishes_is_no_fit(law):
    text = f"data y[3]: real = [2, 2, 2]\nparam centre: real\nparam spread: positive\ny ~ {law}"
    with pytest.raises(pgmlang.ModelError, match="without bound in spread"):
        fit(text, using=ONE_START)


STEPS = "data x[N]: real\ndata y[N]: real\nparam at: real\nparam low: real\nparam rise: real\n"


def test_a_change_point_is_found_without_a_gradient():
    x = np.arange(1900.0, 1980)
    y = 4 * (x > 1961) + np.random.default_rng(0).normal(0, 0.5, 80)
    answer = fit(STEPS + "y ~ Normal(if x > at then low + rise else low, 1)", {"x": x, "y": y})
    assert 1961 <= answer["at"] < 1962
    assert (answer["low"], answer["rise"]) == approx(
        (y[:62].mean(), y[62:].mean() - y[:62].mean()), abs=1e-4
    )


def test_the_knot_of_a_hinge_is_found_from_outside_the_data():
    x = np.arange(100.0, 130)
    text = STEPS + "y ~ Normal(low + rise * max(x - at, 0), 1)"
    answer = fit(text, {"x": x, "y": 1 + 2 * np.maximum(x - 117.3, 0)})
    assert (answer["at"], answer["low"], answer["rise"]) == approx((117.3, 1, 2), abs=1e-3)


def test_a_uniform_component_reaches_its_last_point():
    y = np.array([0.5, 4.8, 5.0, 5.1, 5.3, 4.6, 11, 14, 20])
    text = """
    data y[N]: real
    param top: positive
    param mean: real
    var junk[N] ~ Bernoulli(0.4)
    for i in 0..<N { y[i] ~ if junk[i] then Uniform(0, top) else Normal(mean, 0.5) }
    """
    (mean,), height = peak(lambda at: np.log(0.4 / 20 + 0.6 * norm.pdf(y, at, 0.5)).sum(), [5])
    answer = fit(text, {"y": y})
    assert (answer["top"], answer["mean"], answer.log_evidence) == approx((20, mean, height), 1e-4)


def test_censored_lifetimes():
    answer = fit("""
    data failed[3]: real = [2, 5, 1]
    data outlived[2]: bool = [true, true]
    param rate: positive
    failed ~ Exponential(rate)
    outlived ~ Bernoulli(survival(Exponential(rate), 6))
    """)
    assert answer["rate"] == approx(3 / 20, 1e-5)
