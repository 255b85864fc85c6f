from itertools import product

import numpy as np
import pytest
from scipy.stats import norm

import pgmlang
from tests.gaussian.dense import assert_close, state_space

GATE = """
z ~ {0: 0.3, 1: 0.7}
loud ~ Bernoulli(0.2)
var mu[2]: real ~ Normal([-1, 2], 1)
noise = if loud then 3 else 0.5
both = loud and z == 1
y ~ if loud then Normal(mu[z], variance = noise^2) else Normal(mu[z], noise)
observe y = 1.5
"""
SWITCHING = """
data y[T]: real
var s[T]: 0..<2
var x[T]: real
s[0] ~ Categorical([0.5, 0.5])
x[0] ~ Normal(0, 2)
for t in 1..<T {
  s[t] ~ Categorical([[0.9, 0.1], [0.3, 0.7]][s[t-1]])
  x[t] ~ Normal(if s[t] == 0 then x[t-1] else 1 - x[t-1] / 2, [0.2, 1][s[t]])
}
y ~ Normal(x, 0.5)
"""
Y = np.array([0.4, 0.6, 2.5, np.nan, -1.0])


def gate_truth():
    """[z, loud]: the weight, and the mean and variance of mu[0]."""
    variance, centre = 1 + np.array([[0.25, 9]]), np.array([[-1], [2]])
    weights = np.outer([0.3, 0.7], [0.8, 0.2]) * norm(centre, variance**0.5).pdf(1.5)
    used = np.array([[1], [0]])
    return weights, -1 + used * 2.5 / variance, 1 - used / variance


@pytest.mark.parametrize("using", [None, "enumeration", "conditioning"])
def test_a_gate_is_an_exact_mixture(using):
    model, (weights, means, variances) = pgmlang.loads(GATE), gate_truth()
    shares = weights / weights.sum()
    answer = model.query("marginal(z, both, mu[0])", using=using)
    assert answer.quality == "exact"
    assert_close(answer.log_evidence, np.log(weights.sum()))
    assert_close(answer["z"].probs, shares.sum(axis=1))
    assert_close(answer["both"].probs[1], shares[1, 1])
    found, square = answer["mu[0]"], (shares * (variances + means**2)).sum()
    assert_close([found.mean, found.sd**2 + found.mean**2], [(shares * means).sum(), square])
    for share, point in found.quantiles.items():
        assert_close((shares * norm(means, variances**0.5).cdf(point)).sum(), float(share))
    assert_close(model.query("joint(z, loud)", using=using).joint.probs, shares)
    assert_close(model.query("expect(mu[0]^2)", using=using).value, square)
    assert_close(model.query("map(z)", using=using).log_score, np.log(weights.sum(axis=1).max()))
    assert_close(
        model.query("evidence() given z != loud", using=using).log_evidence,
        np.log(weights[0, 1] + weights[1, 0]),
    )


def test_the_mode_and_draws_of_a_gate():
    model, (weights, means, _) = pgmlang.loads(GATE), gate_truth()
    mode = model.query("map()")
    assert (mode["z"], mode["loud"], mode["noise"]) == (1, False, 0.5)
    assert_close(mode.log_score, np.log(weights[1, 0] / (2 * np.pi * 0.2**0.5)))
    draws = model.query("sample(z, mu, n = 1500)", seed=0).draws
    first = weights[0].sum() / weights.sum()
    assert abs((draws["z"] == 0).mean() - first) < 4.5 * (first / 1500) ** 0.5
    own = draws["mu"][draws["z"] == 0, 0]
    assert abs(own.mean() - weights[0] @ means[0] / weights[0].sum()) < 5.5 / len(own) ** 0.5
    with pytest.raises(pgmlang.Error, match="mixture"):
        model.query("map(mu)", using="enumeration")


def last_step(y):
    """P(s = 1), and the mean and variance of x, at the last step; and the log evidence."""
    paths, rows = np.array(list(product(range(2), repeat=len(y)))), []
    for path in paths:
        motions, roots = (np.array(pair)[path, None, None] for pair in ([1, -0.5], [0.2, 1]))
        sensor = np.eye(1), np.eye(1) / 2, y[:, None]
        mean, blocks, evidence = state_space([0], [[2]], motions, path[:, None], roots, *sensor)
        prior = np.array([[0.9, 0.1], [0.3, 0.7]])[path[:-1], path[1:]].prod() / 2
        rows.append([prior * np.exp(evidence), mean[-1, 0], blocks[-1, 0, -1, 0]])
    weights, means, variances = np.transpose(rows)
    shares = weights / weights.sum()
    variance = shares @ (variances + means**2) - (shares @ means) ** 2
    return shares @ paths[:, -1], shares @ means, variance, np.log(weights.sum())


def moments_at(answer, time):
    return answer["s"].probs[time, 1], answer["x"].mean[time], answer["x"].sd[time] ** 2


def test_a_short_switching_chain_is_filtered_and_smoothed_exactly():
    model = pgmlang.loads(SWITCHING, {"y": Y})
    filtered, smoothed = model.query("filter(s, x)"), model.query("marginal(s, x)")
    assert filtered.quality == smoothed.quality == "exact"
    for time in range(5):
        assert_close(moments_at(filtered, time), last_step(Y[: time + 1])[:3])
    assert_close([*moments_at(smoothed, 4), smoothed.log_evidence], last_step(Y))
    assert_close(filtered.log_evidence, smoothed.log_evidence)


def test_moment_matching_is_exact_at_first_and_close_after():
    answer = pgmlang.loads(SWITCHING, {"y": Y}).query("filter(s, x)", using="moment_matching")
    assert answer.quality == "approximate"
    assert_close(moments_at(answer, 2), last_step(Y[:3])[:3])  # s[0] leaves x alone
    assert_close([*moments_at(answer, 4), answer.log_evidence], last_step(Y), 0.02)
    stream = pgmlang.loads(SWITCHING, {"y": Y}).stream("filter(s, x)", using="moment_matching")
    for time, value in enumerate(Y):
        found = stream.update(y=value) if value == value else stream.update()
        assert_close(
            (found["s"].probs[1], found["x"].mean, found["x"].sd ** 2), moments_at(answer, time)
        )
