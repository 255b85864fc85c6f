"""`variational_em` where its E-step is exact, so that the peak is the likelihood's own."""

import numpy as np
import pytest
from scipy import optimize, stats

import pgmlang
from tests.variational.test_exact_cases import ask, assert_same

RNG = np.random.default_rng(3)
CHAIN = """data y[T]: real
param stay: probability = 0.6
param mu[2]: real = [-1, 1]
var z[T]: 0..1
z[0] ~ Categorical([0.5, 0.5])
for t in 1..<T { z[t] ~ Categorical(if z[t-1] == 0 then [stay, 1 - stay] else [1 - stay, stay]) }
for t in 0..<T { y[t] ~ Normal(mu[z[t]], 1) }"""
READINGS = RNG.normal(np.repeat([-1.5, 2, -1.5, 2], 8))


def test_a_prior_is_learnt_by_default():
    y = RNG.negative_binomial(3, 0.4, 40)
    text = """data y[N]: int
    param shape: positive = 1
    param rate: positive = 1
    var level[N]: positive ~ Gamma(shape, rate)
    y ~ Poisson(level)"""
    best = optimize.minimize(
        lambda p: -stats.nbinom.logpmf(y, p[0], p[1] / (1 + p[1])).sum(),
        [2, 1],
        method="Nelder-Mead",
        options={"xatol": 1e-7},
    )
    answer = ask(text, "fit()", {"y": y}, using=None)
    assert (answer.algorithms, answer.quality) == (["variational_em"], "approximate")
    assert_same([answer["shape"], answer["rate"]], best.x, 1e-3)
    assert_same(answer.log_evidence, -best.fun)


@pytest.mark.parametrize("e_step", ["vmp", "bp"])
def test_a_chain_gets_the_exact_fit(e_step):
    truth = ask(CHAIN, "fit()", {"y": READINGS}, "em")
    found = ask(CHAIN, "fit()", {"y": READINGS}, f"variational_em(e_step = {e_step})")
    assert_same(found.log_evidence, truth.log_evidence, 1e-6)
    assert_same([found["stay"], *found["mu"]], [truth["stay"], *truth["mu"]], 1e-3)


def test_mean_field_stays_below_it():
    truth = ask(CHAIN, "fit()", {"y": READINGS}, "em").log_evidence
    found = ask(CHAIN, "fit()", {"y": READINGS}, "variational_em(e_step = mean_field)")
    assert truth - 2 < found.log_evidence < truth


def test_a_mixture_with_no_starts():
    text = """data y[N]: real
    param mu[2]: real
    tau ~ Gamma(2, 2)
    var z[N]: 0..1 ~ Categorical([0.5, 0.5])
    for i in 0..<N { y[i] ~ Normal(mu[z[i]], precision = tau) }"""
    y = RNG.normal(np.repeat([10, 20], 15))
    answer = ask(text, "fit()", {"y": y}, "variational_em(restarts = 2)")
    assert_same(np.sort(answer["mu"]), [y[:15].mean(), y[15:].mean()], 1e-4)


def test_messages_need_finite_variables():
    text = "data y: real\nparam m: real\nx ~ Normal(m, 1)\ny ~ Normal(x, 1)"
    with pytest.raises(pgmlang.Error, match="finite"):
        ask(text, "fit()", {"y": 1.0}, "variational_em(e_step = bp)")


def test_data_far_from_zero_keep_their_digits():
    text = """data y[N]: real
    data origin: real
    param centre: real = origin
    param spread: positive = 1
    var mu[4]: real ~ Normal(centre, spread)
    tau ~ Gamma(2, 1)
    for i in 0..<N { y[i] ~ Normal(mu[i // 8], precision = tau) }"""
    near, far = (
        ask(text, "fit()", {"y": READINGS + origin, "origin": origin}, "variational_em")
        for origin in (0, 1e8)
    )
    assert_same(far.log_evidence, near.log_evidence, 1e-5)
    assert_same([far["centre"] - 1e8, far["spread"]], [near["centre"], near["spread"]], 1e-2)
