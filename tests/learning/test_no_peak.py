"""Likelihoods that level off, or rise for ever, in some direction."""

import numpy as np
import pytest
from scipy import stats

import pgmlang

_REGRESSION = "data x[N]: real\ndata y[N]: bool\nparam a: real\nparam b: real\n"
_LINKS = ["y ~ Bernoulli(logit = a + b * x)", "y ~ Bernoulli(normal_cdf(a + b * x))"]
_COUNTS = [2, 3, 2, 3, 2]


@pytest.mark.parametrize("link", _LINKS)
@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([-2, -1, 0.5, 1, 2], [0, 0, 1, 1, 1]),
        ([0, 0, 0, 0, 1, 1, 1], [0, 1, 0, 1, 1, 1, 1]),
        ([1, 2, 3, 3, 3, 4, 5], [0, 0, 0, 1, 1, 1, 1]),
    ],
)
def test_separable_data_do_not_converge(link, x, y):
    for seed in range(4):
        with pytest.raises(pgmlang.NotConverged, match="b back from infinity"):
            pgmlang.loads(_REGRESSION + link, {"x": x, "y": y}).query("fit()", seed=seed)


def test_a_prior_or_an_overlap_gives_a_peak():
    data = {"x": [0, 0, 0, 0, 1, 1, 1], "y": [0, 1, 0, 1, 1, 0, 1]}
    found = pgmlang.loads(_REGRESSION + _LINKS[0], data).query("fit()", seed=0)
    assert found["b"] == pytest.approx(np.log(2), abs=1e-5)
    text = f"{_REGRESSION}{_LINKS[0]}\na ~ Normal(0, 5)\nb ~ Normal(0, 5)"
    assert pgmlang.loads(text, {"x": [-1, 1], "y": [0, 1]}).query("fit()", seed=0).converged


def test_a_ridge_of_equal_fits_converges():
    text = _REGRESSION + "y ~ Bernoulli(logit = (a + b) * x)"
    for seed in range(4):
        found = pgmlang.loads(text, {"x": [1, 1, 1], "y": [0, 1, 1]}).query("fit()", seed=seed)
        assert found["a"] + found["b"] == pytest.approx(np.log(2), abs=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        "param n: positive\nparam m: positive\ny ~ NegativeBinomial(n, n / (n + m))",
        "param a: positive\nparam b: positive\nvar r[N]: positive ~ Gamma(a, b)\ny ~ Poisson(r)",
        """param n[2]: positive
        param m: positive
        var z[N]: 0..1 ~ Categorical([0.5, 0.5])
        y ~ NegativeBinomial(n[z], n[z] / (n[z] + m))""",
    ],
)
def test_rounding_in_a_huge_shape_is_no_gain(text):
    limit = stats.poisson.logpmf(_COUNTS, np.mean(_COUNTS)).sum()
    for seed in range(4):
        found = pgmlang.loads(f"data y[N]: int\n{text}", {"y": _COUNTS}).query("fit()", seed=seed)
        assert found.log_evidence == pytest.approx(limit, abs=2e-3)


def test_equal_readings_leave_a_shape_unbounded():
    text = "data y[N]: positive = [2, 2, 2]\nparam a: positive\nparam b: positive\ny ~ Gamma(a, b)"
    for seed in range(4):
        with pytest.raises(pgmlang.Error, match="no peak"):
            pgmlang.loads(text).query("fit()", seed=seed)
