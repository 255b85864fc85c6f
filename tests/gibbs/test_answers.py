"""Whole queries `using gibbs`, against closed forms and quadrature."""

import itertools

import numpy as np
import pytest
from scipy import stats

import pgmlang


def assert_mean(answer, name, truth):
    found = answer[name]
    error = np.asarray(found.sd) / np.sqrt(answer.diagnostics["ess_bulk"])
    assert (np.abs(found.mean - np.asarray(truth)) <= 4 * error + 1e-9).all()


def test_a_long_gaussian_chain_with_gaps_and_evidence():
    y = np.random.default_rng(0).normal(size=300).cumsum()
    y[40:90] = np.nan
    text = """
    data y[T]: real
    var x[T]: real
    drift ~ Normal(0, 1)
    x[0] ~ Normal(0, 10)
    for t in 1..<T { x[t] ~ Normal(x[t - 1] + drift, 0.3) }
    y ~ Normal(x, 2)
    """
    model, question = pgmlang.loads(text, data={"y": y}), "marginal(x, drift) given x[60] = 3"
    found, truth = model.query(question, using="gibbs(draws = 8000)", seed=1), model.query(question)
    assert found.diagnostics["ess_bulk"] > 5000
    assert_mean(found, "x", truth["x"].mean)
    assert found["x"].sd == pytest.approx(truth["x"].sd, rel=4.5 / np.sqrt(2 * 8000), abs=1e-9)


def test_a_hidden_chain_with_an_unknown_rate(interpreted):
    y = np.array([0.1, -0.3, 1.2, 0.8, 0.4])
    text = """
    data y[T]: real
    stay ~ Uniform(0, 1)
    var z[T]: bool
    z[0] ~ Bernoulli(0.5)
    for t in 1..<T { z[t] ~ Bernoulli(if z[t - 1] then stay else 1 - stay) }
    y ~ Normal(z, 0.4)
    """
    paths = np.array([path for path in itertools.product((0, 1), repeat=5) if path[3]])
    stays = (paths[:, 1:] == paths[:, :-1]).sum(axis=1)
    weights = stats.norm.pdf(y, paths, 0.4).prod(axis=1) * stats.betabinom.pmf(stays, 4, 1, 1)
    weights /= stats.binom.pmf(stays, 4, 0.5)
    model = pgmlang.loads(text, data={"y": y})
    found = model.query("marginal(stay) given z[3] = true", using="gibbs(draws = 1200)", seed=1)
    assert_mean(found, "stay", np.average((stays + 1) / 6, weights=weights))


def test_an_intervention_on_one_element(interpreted):
    text = """
    t ~ Gamma(2, 1)
    var x[3]: real ~ Normal(0, precision = t)
    twice = 2 * x
    y ~ Poisson(t * twice[0])
    """
    question = "marginal(t) given y = 4, x[1] = 1 do x[0] = 3"
    found = pgmlang.loads(text).query(question, using="gibbs(draws = 1200)", seed=1)
    assert_mean(found, "t", (2 + 4 + 0.5) / (1 + 6 + 0.5))


def test_a_constraint_is_not_lost_to_conjugacy(interpreted):
    text = "x ~ Normal(0, 1)\ny ~ Normal(x, 1)"
    found = pgmlang.loads(text).query(
        "marginal(x) given y = 1, x > 1", using="gibbs(draws = 1200)", seed=1
    )
    spread = np.sqrt(0.5)
    assert_mean(found, "x", stats.truncnorm.mean(0.5 / spread, np.inf, 0.5, spread))


def test_a_long_range_is_sliced(interpreted):
    text = "n ~ DiscreteUniform(0..100000)\ns ~ Gamma(2, 1)\ny ~ Normal(n, 3)\nw ~ Normal(s, 1)"
    found = pgmlang.loads(text).query(
        "expect(n) given y = 1, w = 1", using="gibbs(draws = 1200)", seed=1
    )
    values = np.arange(40)
    truth = np.average(values, weights=stats.norm.pdf(1, values, 3))
    assert abs(found.value - truth) < 4 * found.diagnostics["mcse"]


@pytest.mark.parametrize(
    "text",
    [
        "var x: real\nvar u: real\nenergy (x - u)^2",
        "var x: positive\nfactor x",
        "var x: real\nenergy -x",
    ],
)
def test_an_improper_posterior_has_not_converged(text, interpreted):
    with pytest.raises(pgmlang.NotConverged, match="improper"):
        pgmlang.loads(text).query(using="gibbs(draws = 400)", seed=1)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (
            "r ~ Gamma(1, 1)\na ~ Poisson(r)\nb ~ Poisson(2)\nrequire a + b == 5",
            "cut the states off",
        ),
        (
            "t ~ Gamma(1, 1)\nvar x[2]: real ~ MvNormal([0, 0], ones(2, 2))\nenergy t * x[0]^2",
            "singular",
        ),
    ],
)
def test_refusals(text, reason):
    with pytest.raises(pgmlang.NotApplicable, match=reason):
        pgmlang.loads(text).query(using="gibbs")
