"""Posteriors with modes that neither small steps nor draws from the prior can move between."""

import numpy as np
import pytest
from scipy import stats

import pgmlang

READINGS = np.random.default_rng(0).normal(4, 1, 300)


def mean_on_a_grid(log_density, low, high):
    points = np.linspace(low, high, 200_001)
    logs = log_density(points)
    return np.average(points, weights=np.exp(logs - logs.max()))


@pytest.mark.parametrize("seed", range(6))
def test_narrow_modes_get_their_shares(seed):
    text = "data y[N]: real\nx ~ Normal(0, 10)\ny ~ Normal((x - 10)^2 / 25, 1)"
    answer = pgmlang.loads(text, data={"y": READINGS}).query("marginal(x)", using="hmc", seed=seed)
    true = mean_on_a_grid(
        lambda x: -(x**2) / 200 - 150 * ((x - 10) ** 2 / 25 - READINGS.mean()) ** 2, -5, 25
    )
    assert answer.diagnostics["modes"] == 2
    assert answer["x"].mean == pytest.approx(true, abs=4 * answer.diagnostics["mcse"])


@pytest.mark.parametrize("seed", range(3))
def test_the_default_finds_a_frequency_among_many_false_ones(seed):
    generator = np.random.default_rng(seed)
    times = generator.uniform(0, 30, 200)
    data = {"t": times, "y": np.sin(2.2 * times) + generator.normal(0, 0.5, 200)}
    text = "data y[N]: real\ndata t[N]: real\nx ~ Uniform(0, 5)\ny ~ Normal(sin(x * t), 0.5)"
    answer = pgmlang.loads(text, data=data).query("marginal(x)", seed=seed)
    assert answer["x"].mean == pytest.approx(2.2, abs=0.015)


def test_iterations_are_the_sweeps_of_each_chain():
    model = pgmlang.loads("a ~ Bernoulli(0.3)\nb ~ Bernoulli(if a then 0.9 else 0.2)")
    answer = model.query("marginal(a) given b = true", using="gibbs(iterations = 700, chains = 3)")
    assert answer.diagnostics["draws"] == 2100
    assert answer["a"].probs[1] == pytest.approx(0.27 / 0.41, abs=0.05)
    with pytest.raises(pgmlang.Error, match="both say how long"):
        model.query("marginal(a)", using="gibbs(iterations = 700, draws = 100)")


def test_map_integrates_out_the_effects_under_a_spread():
    scores = np.array([-3.0, 0.5, 2.0, 4.5, -1.0])
    model = pgmlang.loads(f"""
    data y[5]: real = {scores.tolist()}
    spread ~ Gamma(2, 1)
    var effect[5]: real ~ Normal(0, spread)
    y ~ Normal(effect, 1)
    """)
    spreads = np.linspace(0.5, 5, 9001)
    logs = stats.norm.logpdf(scores[:, None], 0, np.hypot(1, spreads)).sum(axis=0)
    logs += stats.gamma.logpdf(spreads, 2)
    answer = model.query("map(spread)", using="icm(restarts = 1)", seed=1)
    assert answer["spread"] == pytest.approx(spreads[logs.argmax()], abs=0.005)
    assert answer.log_score == pytest.approx(logs.max(), abs=0.02)


def test_map_integrates_out_a_skewed_local():
    model = pgmlang.loads("""
    data y[3]: int = [0, 1, 7]
    scale ~ Gamma(3, 1)
    for i in 0..<3 {
      rate ~ Gamma(2, scale = scale)
      y[i] ~ Poisson(rate)
    }
    """)
    scales = np.linspace(0.5, 5, 9001)
    logs = stats.nbinom.logpmf([[0], [1], [7]], 2, 1 / (1 + scales)).sum(axis=0)
    logs += stats.gamma.logpdf(scales, 3)
    answer = model.query("map()", seed=1)
    assert answer["scale"] == pytest.approx(scales[logs.argmax()], abs=0.005)
    assert answer.log_score == pytest.approx(logs.max(), abs=0.02)
