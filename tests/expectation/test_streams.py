import numpy as np
import pytest
from scipy import special, stats

import pgmlang
from tests.expectation.test_ep import PERFORMANCES, PLAYERS, games
from tests.expectation.truth import ask, on_a_line, summary

WALK = """data y[T]: {}\nvar x[T]: real\nx[0] ~ Normal(0, 1)
for t in 1..<T {{ x[t] ~ Normal(0.9 * x[t-1], 0.5) }}
for t in 0..<T {{ {} }}"""
READINGS = {
    "counts": (
        WALK.format("int", "rate = exp(x[t])\n y[t] ~ Poisson(rate)"),
        [3, 0, None, 7],
        lambda y, x: stats.poisson.logpmf(y, np.exp(x)),
    ),
    "flags": (
        WALK.format("bool", "y[t] ~ Bernoulli(normal_cdf(x[t]))"),
        [True, None, False, False],
        lambda y, x: special.log_ndtr(x if y else -x),
    ),
    "clutter": (
        WALK.format("real", "junk ~ Bernoulli(0.2)\n y[t] ~ Normal(if junk then 0 else x[t], 1)"),
        [0.3, 4.0, None, -1.0],
        lambda y, x: np.log(0.2 * stats.norm.pdf(y) + 0.8 * stats.norm.pdf(y, x)),
    ),
}


@pytest.mark.parametrize("kind", READINGS)
def test_a_stream_matches_moments_at_each_step(kind):
    text, readings, log_likelihood = READINGS[kind]
    stream = pgmlang.loads(text).stream("filter(x)", using="adf")
    offline = ask(text, "filter(x)", "adf", {"y": readings})
    mean, sd, total = 0.0, 1.0, 0.0
    for time, y in enumerate(readings):
        if y is not None:
            log_mass, mean, sd = on_a_line(
                lambda x, y=y, prior=(mean, sd): (
                    stats.norm.logpdf(x, *prior) + log_likelihood(y, x)
                ),
                cells=4000,
            )
            total += log_mass
        assert summary(stream.update(y=y)) == pytest.approx((total, mean, sd), abs=1e-6)
        assert offline["x"].mean[time] == pytest.approx(mean, abs=1e-6)
        mean, sd = 0.9 * mean, np.hypot(0.9 * sd, 0.5)


def test_a_linear_model_gets_the_kalman_filter():
    text = """data y[T, 2]: real\nvar x[T, 2]: real\nx[0] ~ MvNormal([0, 1], eye(2))
    for t in 1..<T { x[t] ~ MvNormal([[1, 1], [0, 0.9]] @ x[t-1], [[1, 0.3], [0.3, 0.5]]) }
    for t in 0..<T { y[t] ~ MvNormal(x[t], [[2, -1], [-1, 1]]) }"""
    data = {"y": [[1, 2], [None, 0.5], [None, None], [4, 1]]}
    ours, exact = (summary(ask(text, "filter(x)", name, data)) for name in ("adf", "kalman"))
    for found, truth in zip(ours, exact, strict=True):
        assert found == pytest.approx(truth, abs=1e-10)


def test_streamed_ratings_end_where_one_pass_does():
    text, data = PLAYERS.format(4) + PERFORMANCES + "\nquery filter(skill)", games(4, 12)
    stream = pgmlang.loads(text).stream("filter(skill)", using="adf")
    for won, lost in zip(*data.values(), strict=True):
        last = stream.update(won=won, lost=lost)
    whole = ask(text, "marginal(skill)", "adf", data)
    for found, truth in zip(summary(last, "skill"), summary(whole, "skill"), strict=True):
        assert found == pytest.approx(truth, abs=1e-10)


def test_streamed_results_with_labelled_teams():
    text = """type Team = {red, blue, green}
    data home[G]: Team\ndata away[G]: Team\ndata win[G]: bool\nvar skill[Team]: real ~ Normal(0, 1)
    for g in 0..<G { win[g] ~ Bernoulli(logit = skill[home[g]] - skill[away[g]]) }"""
    data = {"home": ["red", "blue"], "away": ["green", "red"], "win": [True, False]}
    stream = pgmlang.loads(text, data).stream("filter(skill)", using="adf")
    for row in zip(*data.values(), strict=True):
        last = stream.update(**dict(zip(data, row, strict=True)))
    whole = ask(text, "marginal(skill)", "adf", data)
    assert last["skill"].mean == pytest.approx(whole["skill"].mean, abs=1e-9)
    assert last["skill"].mean.argmax() == 0
