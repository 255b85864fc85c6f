"""Unusual ways to write a chain, or to ask about one, against closed forms and brute force."""

import numpy as np
import pytest
from scipy.stats import norm, poisson

import pgmlang
from tests.queries.truth import Truth

PLANE = """
data y[T, 2]: real
data A[2, 2]: real
var x[T, 2]: real
x[0] ~ Normal(0, 2)
for t in 1..<T { x[t] ~ Normal(x[t-1], 1) }
"""
WALK = """
data y[T]: real
var x[T]: real
x[0] ~ Normal(0, 1)
for t in 1..<T { x[t] ~ Normal(SLOPE * x[t-1], 1) }
y ~ Normal(x, 1)
"""
REGIMES = """
data y[T]: real
var x[T + 1]: bool
x[0] ~ Bernoulli(0.3)
for t in 1..T { x[t] ~ Bernoulli(if x[t-1] then 0.8 else 0.1) }
for t in 0..<T { y[t] ~ Normal(1e7 + 2 * x[t], 1 + x[t]) }
count ~ if x[T] then Poisson(6) else Poisson(1)
"""


@pytest.mark.parametrize(
    "readings",
    [
        "y ~ Normal(x @ A, 1)",
        "y ~ MvNormal(x @ A, eye(2))",
        "z = x @ A\ny ~ Normal(z, 1)",
        "y ~ Normal(transpose(transpose(A) @ transpose(x)), 1)",
        "y[:, 0] ~ Normal(x @ A[:, 0], 1)\ny[:, 1] ~ Normal(A[:, 1] @ transpose(x), 1)",
    ],
)
def test_a_product_over_the_whole_sequence_is_read_step_by_step(readings):
    mixing, seen = np.array([[1, 0.5], [-0.3, 2]]), np.random.default_rng(0).normal(size=(6, 2))
    mean, covariance, means = np.zeros(2), 4 * np.eye(2), []
    for reading in seen:
        gain = covariance @ mixing @ np.linalg.inv(mixing.T @ covariance @ mixing + np.eye(2))
        mean = mean + gain @ (reading - mean @ mixing)
        covariance = covariance - gain @ mixing.T @ covariance + np.eye(2)
        means.append(mean)
    model = pgmlang.loads(PLANE + readings, data={"y": seen, "A": mixing})
    assert model.query("filter(x)")["x"].mean == pytest.approx(np.array(means))


def test_a_stream_takes_a_product_over_the_whole_sequence():
    stream = pgmlang.loads(PLANE + "y ~ Normal(x @ A, 1)", data={"A": np.eye(2)}).stream(
        "filter(x)"
    )
    assert isinstance(stream, pgmlang.Stream)
    assert stream.update(y=[1, 2])["x"].mean == pytest.approx([0.8, 1.6])


def test_a_statement_on_the_whole_history_cannot_be_filtered_however_short_it_is():
    model = pgmlang.loads(REGIMES + "require sum(x) == 2", data={"y": [1e7] * 4})
    with pytest.raises(pgmlang.Error, match="lag is unbounded"):
        model.query("filter(x)")


def test_a_coefficient_that_do_fixes_leaves_the_chain_linear():
    model = pgmlang.loads("b ~ Normal(0, 1)" + WALK.replace("SLOPE", "b"), data={"y": [2, None]})
    answer = model.query("filter(x) do b = 0.5")
    assert answer.quality == "exact"
    assert answer["x"].mean == pytest.approx([1, 0.5])


def test_a_stream_takes_evidence_on_a_variable_with_no_time_axis():
    model = pgmlang.loads("b ~ Normal(0, 1)" + WALK.replace("SLOPE", "b"), data={"y": [0, 0]})
    stream = model.stream("filter(x) given b = 0.5")
    stream.update(y=2.0)
    assert stream.update()["x"].mean == pytest.approx(0.5)
    assert stream.log_evidence == pytest.approx(norm.logpdf(0.5) + norm.logpdf(2, 0, 2**0.5))


@pytest.mark.parametrize("using", ["kalman", "ekf"])
def test_a_named_filter_needs_no_hidden_lag(using):
    text = "data y[T]: real\ny[0] ~ Normal(0, 1)\nfor t in 1..<T { y[t] ~ Normal(y[t-1], 1) }"
    answer = pgmlang.loads(text, data={"y": [1, 3, 2]}).query("evidence()", using=using)
    assert answer.log_evidence == pytest.approx(norm.logpdf([1, 2, -1]).sum())


@pytest.mark.parametrize("using", [None, "forward_backward"])
@pytest.mark.parametrize("count", [None, 4])
def test_the_gaps_and_forecasts_of_a_finite_chain_are_exact(using, count):
    def weight(a, b, c, d):
        stays = [[0.9, 0.1], [0.2, 0.8]]
        path = [0.7, 0.3][a] * stays[a][b] * stays[b][c] * stays[c][d]
        path *= poisson.pmf(count, 1 + 5 * d) if count else 1
        return path * norm.pdf(0.5, 2 * a, 1 + a) * norm.pdf(3, 2 * c, 1 + c)

    truth = Truth(weight, a=(0, 1), b=(0, 1), c=(0, 1), d=(0, 1))
    gap, last = truth.mean(lambda b, **_: b), truth.mean(lambda d, **_: d)
    model = pgmlang.loads(REGIMES, data={"y": [1e7 + 0.5, None, 1e7 + 3]})
    answer = model.query("marginal()", using=using, given={"count": count})
    assert answer.quality == "exact"
    assert answer.log_evidence == pytest.approx(truth.log_evidence)
    assert answer["x"].probs[1, 1] == pytest.approx(gap)
    assert answer["y"].mean - 1e7 == pytest.approx([0.5, 2 * gap, 3])
    assert answer["y"].sd ** 2 == pytest.approx([0, 1 + 3 * gap + 4 * gap * (1 - gap), 0])
    if count is None:
        assert answer["count"].mean == pytest.approx(1 + 5 * last)
        assert answer["count"].sd ** 2 == pytest.approx(1 + 5 * last + 25 * last * (1 - last))


@pytest.mark.parametrize(
    ("definitions", "slope"),
    [
        ("var b[2]: real\nfor k in 0..1 { b[k] = k / 2 }", "b[1]"),
        ("h ~ {1: 1, 2: 0}\nhalf = h / 2\nb = half^h", "b"),
        ("h ~ Normal(0, 1)\nobserve h = 0.25\nb = sqrt(h)", "b"),
    ],
)
def test_a_defined_coefficient_leaves_the_chain_linear(definitions, slope):
    model = pgmlang.loads(definitions + WALK.replace("SLOPE", slope), data={"y": [2, None]})
    answer = model.query("filter(x)")
    assert answer.quality == "exact"
    assert answer["x"].mean == pytest.approx([1, 0.5])


def test_the_evidence_of_a_long_chain_is_exact_in_little_memory():
    seen = np.random.default_rng(0).normal(size=3000)
    model = pgmlang.loads(WALK.replace("SLOPE", "0"), data={"y": seen})
    answer = model.query("evidence()", using="kalman", memory="100kB")
    assert answer.log_evidence == pytest.approx(norm.logpdf(seen, 0, 2**0.5).sum())


@pytest.mark.parametrize("using", ["kalman", "gaussian"])
def test_sampled_paths_pass_through_what_is_given(using):
    model = pgmlang.loads(WALK.replace("SLOPE", "1"), data={"y": [None] * 3})
    answer = model.query("sample(x, n = 4000) given x[2] = 6", using=using, seed=1)
    assert answer.draws["x"][:, 2] == pytest.approx(6)
    assert answer.draws["x"].mean(axis=0) == pytest.approx([2, 4, 6], abs=0.06)
