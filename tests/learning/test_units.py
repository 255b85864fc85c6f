"""A fit does not depend on the origin or the unit of an input, such as a time in seconds."""

import numpy as np
import pytest
from scipy import optimize, stats

import pgmlang

_RANDOM = np.random.default_rng(1)
_X, _NOISE = _RANDOM.normal(size=(2, 40))
_LINE = "data x[N]: real\nparam a: real\nparam b: real\n"


def _peaks(text, data):
    return [pgmlang.loads(text, data).query("fit()", seed=seed).log_evidence for seed in range(4)]


def _highest(log_likelihood, start):
    return -optimize.minimize(lambda at: -log_likelihood(*at).sum(), start).fun


@pytest.mark.parametrize(("origin", "unit"), [(1e6, 1), (1.7e9, 1e4)])
def test_a_line(origin, unit):
    y = 0.5 * _X + _NOISE
    residuals = y - np.polyval(np.polyfit(_X, y, 1), _X)
    truth = stats.norm.logpdf(residuals, 0, residuals.std()).sum()
    text = _LINE + "data y[N]: real\nparam s: positive\ny ~ Normal(a + b * x, s)"
    found = _peaks(text, {"x": origin + unit * _X, "y": 1e6 + y})
    assert found == pytest.approx([truth] * 4, abs=1e-3)


@pytest.mark.parametrize(("origin", "unit"), [(5e8, 1e7), (1.7e9, 1e4)])
def test_a_trend_in_counts(origin, unit):
    y = np.random.default_rng(2).poisson(np.exp(1 + 0.5 * _X))
    truth = _highest(lambda a, b: stats.poisson.logpmf(y, np.exp(a + b * _X)), [1, 0.5])
    text = _LINE + "data y[N]: int\ny ~ Poisson(exp(a + b * x))"
    assert _peaks(text, {"x": origin + unit * _X, "y": y}) == pytest.approx([truth] * 4, abs=1e-3)


def test_a_slow_decay():
    t = np.linspace(0.2, 5, 40)
    y = 3 * np.exp(-0.7 * t) + 0.1 * _NOISE
    truth = _highest(lambda a, k: stats.norm.logpdf(y, a * np.exp(-k * t), 0.1), [3, 1])
    text = """data t[N]: real
    data y[N]: real
    param a: real
    param k: positive
    y ~ Normal(a * exp(-k * t), 0.1)"""
    assert _peaks(text, {"t": 1e7 * t, "y": y}) == pytest.approx([truth] * 4, abs=1e-3)


@pytest.mark.parametrize(("origin", "unit"), [(1e6, 1), (3e9, 1e8)])
def test_a_mixture_of_lines(origin, unit):
    y = np.where(np.arange(40) % 2, 2 * _X, 3 - _X) + 0.4 * _NOISE

    def log_likelihood(a, b, c, d, s):
        return np.log(stats.norm.pdf(y, [a + b * _X, c + d * _X], abs(s)).mean(axis=0) / unit)

    text = """data x[N]: real
    data y[N]: real
    param a[2]: real
    param b[2]: real
    param s: positive
    var z[N]: 0..1 ~ Categorical([0.5, 0.5])
    y ~ Normal(a[z] + b[z] * x, s)"""
    model = pgmlang.loads(text, {"x": origin + unit * _X, "y": origin + unit * y})
    truth = _highest(log_likelihood, [0, 2, 3, -1, 0.4])
    assert model.query("fit()", seed=0).log_evidence == pytest.approx(truth, abs=1e-2)
