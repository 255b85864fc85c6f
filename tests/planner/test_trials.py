"""The defaults that try weighted draws first are right, or give way to chains."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import log_expit, log_ndtr, logsumexp, softmax

import pgmlang
from pgmlang.base.errors import ModelError

FITTED, PRIOR, CHAINS = ["importance", "ep"], ["likelihood_weighting"], ["hmc"]
GRID = np.linspace(-30, 30, 60_001)
NORMAL = stats.norm.logpdf


def ask(text, question="marginal(x)", **options):
    return pgmlang.loads(text.replace(";", "\n")).query(question, **{"seed": 1} | options)


def first_choice(text):
    return pgmlang.loads(text.replace(";", "\n")).program("marginal(x)").plan.algorithm


def check(answer, logs, values=GRID):
    weights, stated = softmax(logs), answer.diagnostics
    mean = weights @ values
    assert answer["x"].mean == pytest.approx(mean, abs=4.5 * stated["mcse"])
    sd = np.sqrt(weights @ (values - mean) ** 2)
    assert answer["x"].sd == pytest.approx(sd, rel=4.5 * stated["sd_error"])


ANSWERED = {
    "skewed": (
        "x ~ Normal(0, 5); data y: bool = true; y ~ Bernoulli(logit = 4 * x)",
        NORMAL(GRID, 0, 5) + log_expit(4 * GRID),
        FITTED,
    ),
    "probit": (
        "x ~ Normal(1, 2); data y: bool = false; y ~ Bernoulli(normal_cdf(2 * x + 1))",
        NORMAL(GRID, 1, 2) + log_ndtr(-2 * GRID - 1),
        FITTED,
    ),
    "far from the prior": (
        "x ~ Normal(-6, 0.5); data y: int = 90; y ~ Poisson(exp(x))",
        NORMAL(GRID, -6, 0.5) + stats.poisson.logpmf(90, np.exp(GRID)),
        FITTED,
    ),
    "rare": (
        "x ~ Normal(0, 1); require x > 6.0005",
        np.where(GRID > 6.0005, NORMAL(GRID), -np.inf),
        FITTED,
    ),
    "two modes": (
        "x ~ Normal(0, 3); data y[2]: real = [-3, 4]; y ~ Cauchy(x, 0.3)",
        NORMAL(GRID, 0, 3) + stats.cauchy.logpdf([[-3], [4]], GRID, 0.3).sum(axis=0),
        PRIOR,
    ),
}


@pytest.mark.parametrize("case", ANSWERED)
def test_weighted_draws_are_as_right_as_they_say(case):
    text, logs, algorithms = ANSWERED[case]
    answer = ask(text)
    assert (answer.algorithms, answer.quality, answer.converged) == (algorithms, "sampled", True)
    assert answer.diagnostics["ess"] >= 1000
    check(answer, logs)
    error = answer.diagnostics["log_evidence_error"]
    assert answer.log_evidence == pytest.approx(logsumexp(logs) + np.log(1e-3), abs=4.5 * error)
    for share in (0.025, 0.5, 0.975):
        below = softmax(logs)[answer["x"].quantiles[str(share)] >= GRID].sum()
        assert below == pytest.approx(share, abs=4.5 * np.sqrt(share * (1 - share) / 1000))
    assert answer["x"].draws.mean() == pytest.approx(answer["x"].mean, abs=0.1 * answer["x"].sd)
    assert ask(text, threads=2)["x"].mean == answer["x"].mean


def test_the_neck_of_a_funnel_is_reached():
    y, logs = np.array([0.5, -1, 0.2, 1.4, 0]), np.linspace(-15, 15, 3001)
    answer = ask(
        f"data y[5]: real = {y.tolist()}; x ~ HalfCauchy(1); var e[5]: real ~ Normal(0, x);"
        "y ~ Normal(e, 1)"
    )
    scales = np.exp(logs)
    fits = NORMAL(y[:, None], 0, np.hypot(1, scales)).sum(axis=0) - np.log1p(scales**2) + logs
    assert answer.algorithms == PRIOR
    check(answer, fits, scales)
    assert softmax(fits)[scales < answer["x"].quantiles["0.025"]].sum() == pytest.approx(
        0.025, abs=0.015
    )


def test_chains_take_over_where_the_data_are_far_from_the_prior():
    text = "x ~ Normal(0, 1); data y[4]: real = [6, 6.1, 5.9, 6]; y ~ StudentT(30, x, 0.2)"
    answer = ask(text)
    assert ([first_choice(text)], answer.algorithms) == (PRIOR, CHAINS)
    check(
        answer, NORMAL(GRID) + stats.t.logpdf([[6], [6.1], [5.9], [6]], 30, GRID, 0.2).sum(axis=0)
    )
    assert "hmc takes over" in str(
        pgmlang.loads(text.replace(";", "\n")).program("marginal(x)").plan
    )


@pytest.mark.parametrize(
    "text",
    [
        "x ~ Normal(0, 1); data y: real = 0.5; y ~ Normal(x, if x > 0 then 1e-6 else 1)",
        "x ~ Normal(0, 1e5); data y: int = 60; y ~ Binomial(100, 0.25 + 0.5 * logistic(x))",
        "s ~ Gamma(1e-5, 1); x ~ Normal(0, s); data y: real = 9; y ~ Normal(x, 1)",
        "x ~ Normal(0, 1e5); m = min(abs(x), 9); data y: real = 1; y ~ Normal(m, 1)",
    ],
)
def test_even_weights_are_not_trusted_where_a_spike_could_hide(text):
    assert first_choice(text) in ("hmc", "gibbs")


def test_a_fault_in_a_prediction_is_not_weighed_away():
    with pytest.raises(ModelError, match="sd"):
        ask("m ~ Normal(1, 1); data y: real = 1; y ~ Cauchy(m, 1); x ~ Normal(0, m)")


WIDE = np.linspace(-400, 11_000, 1_140_001)
CONFLICTS = {
    "a narrow mode at the data": (
        "x ~ Normal(0, 1); data y[4]: real = [8, 8.02, 7.98, 8]; y ~ StudentT(3, x, 0.05)",
        lambda x: NORMAL(x) + stats.t.logpdf([[8], [8.02], [7.98], [8]], 3, x, 0.05).sum(axis=0),
    ),
    "a mode at each": (
        "x ~ StudentT(4, 0, 1); data y: real = 200; y ~ StudentT(4, x, 1)",
        lambda x: stats.t.logpdf(x, 4) + stats.t.logpdf(200, 4, x),
    ),
    "a prior in the wrong unit": (
        "x ~ StudentT(30, 0, 1); data y: real = 10000; y ~ Normal(x, 200)",
        lambda x: stats.t.logpdf(x, 30) + NORMAL(10_000, x, 200),
    ),
}


@pytest.mark.parametrize("case", CONFLICTS)
def test_data_far_from_a_prior_are_found_under_heavy_tails(case):
    text, density = CONFLICTS[case]
    logs = density(WIDE)
    check(ask(text), logs, WIDE)
    answer = ask(text, "evidence()")
    error = answer.diagnostics["log_evidence_error"]
    assert answer.log_evidence == pytest.approx(logsumexp(logs) + np.log(0.01), abs=4.5 * error)
    assert density(ask(text, "map()")["x"]) >= logs.max() - 1e-6
