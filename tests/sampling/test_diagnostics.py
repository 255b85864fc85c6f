"""Diagnostics against ArviZ, and running summaries against NumPy."""

import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from pgmlang.inference.sampling.diagnostics import diagnose
from pgmlang.inference.sampling.metric import fit_metric
from pgmlang.inference.sampling.tally import Summary, Tally, Watch

with warnings.catch_warnings(action="ignore"):
    import arviz


def autoregression(correlation, length, seed=0):
    noise = np.random.default_rng(seed).normal(size=(4, length))
    return lfilter([1], [1, -correlation], noise)


SERIES = {
    "independent": autoregression(0, 500),
    "antithetic": autoregression(-0.6, 400),
    "slow": autoregression(0.95, 1000),
    "too slow to sum lag by lag": autoregression(0.999, 3000),
    "heavy tails": np.exp(3 * autoregression(0.5, 600)),
    "ties": np.round(autoregression(0.7, 500)),
    "one chain apart": autoregression(0.3, 300) + np.array([[0], [0], [0], [2]]),
    "one chain wider": autoregression(0.3, 300) * [[1], [1], [1], [4]],
}


@pytest.mark.parametrize("name", SERIES)
def test_diagnostics_agree_with_arviz(name):
    draws = SERIES[name]
    found = diagnose(draws[None])
    assert found.rhat[0] == pytest.approx(arviz.rhat(draws), rel=1e-6)
    assert found.ess_bulk[0] == pytest.approx(arviz.ess(draws, method="bulk"), rel=1e-6)
    assert found.ess_tail[0] == pytest.approx(arviz.ess(draws, method="tail"), rel=1e-6)
    assert found.mcse[0] == pytest.approx(arviz.mcse(draws), rel=1e-6)


@pytest.mark.parametrize("keep", [0, -0.6, 0.8])
def test_the_error_of_a_spread_is_that_of_an_autoregression(keep):
    draws = autoregression(keep, 5000)
    known = np.sqrt((1 + keep**2) / (1 - keep**2) / (2 * draws.size))
    assert diagnose(100 + draws[None]).sd_error[0] == pytest.approx(known, rel=0.1)


def test_draws_that_differ_only_in_their_last_bits_are_ranked_right():
    whole = np.round(30 * SERIES["slow"])
    near, far = diagnose(whole[None]), diagnose(whole[None] - 2.0**50)
    assert far.ess_bulk == pytest.approx(near.ess_bulk)
    assert far.ess_tail == pytest.approx(near.ess_tail)
    assert far.rhat == pytest.approx(near.rhat)


def test_a_constant_has_converged_unless_the_chains_hold_different_ones():
    same, different = np.full((4, 50), 0.1), np.arange(4.0)[:, None].repeat(50, 1)
    with np.errstate(divide="ignore"):
        found = diagnose(np.array([same, different]))
    assert found.rhat.tolist() == [1, np.inf]
    assert found.ess_bulk[0] == 200


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.integers(1, 5), st.floats(0, 30))
def test_weighted_tallies_match_one_pass_over_all_the_draws(seed, pieces, spread):
    generator = np.random.default_rng(seed)
    values = np.column_stack([1e6 + generator.normal(size=60), generator.integers(0, 3, 60)])
    log_weights = spread * generator.normal(size=60) - 800
    watch = Watch(np.arange(2), np.array([0, 3]), str)
    tallies = [Tally(watch, 1 << 30) for _ in range(2)]
    for number, rows in enumerate(np.array_split(np.arange(60), 2 * pieces)):
        tallies[number % 2].add(values[rows], log_weights[rows])
    summary, weights = Summary(tallies), np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    mean = weights @ values
    assert summary.mean == pytest.approx(mean, rel=1e-12, abs=1e-12)
    assert summary.sd == pytest.approx(np.sqrt(weights @ (values - mean) ** 2), abs=1e-6)
    assert summary.probs == pytest.approx(np.bincount(values[:, 1].astype(int), weights, 3))


def test_a_long_trace_is_thinned_evenly_and_a_wide_one_keeps_some_columns():
    watch = Watch(np.arange(40), np.zeros(40, np.int64), str)
    tally = Tally(watch, memory=1 << 20, shared_by=64)
    for rows in np.array_split(np.arange(1000.0), 7):
        tally.add(rows[:, None].repeat(40, 1))
    trace = tally.trace()[0]
    assert len(trace) < 40
    assert trace[0].tolist() == list(range(0, 1000, 8))
    assert tally.moments()[0] == pytest.approx(499.5)


def test_the_metric_whitens_a_gaussian_from_draws_of_another():
    generator = np.random.default_rng(0)
    covariance = np.array([[4, 1.98, 0], [1.98, 1, 0], [0, 0, 1e-4]])
    positions = 0.3 * generator.multivariate_normal(np.ones(3), covariance + np.eye(3), 2000)
    gradients = -positions @ np.linalg.inv(covariance)
    scales, directions = fit_metric(positions, gradients, np.ones(3), 3)
    vectors, stretches = directions[:, :3], directions[:, 3]
    root = scales[:, None] * (np.eye(3) + vectors.T * stretches @ vectors)
    ratios = np.linalg.eigvals(np.linalg.solve(root @ root.T, covariance)).real
    assert 1 / 1.7 < ratios.min() <= ratios.max() < 1.7
