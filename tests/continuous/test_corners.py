"""Faults that the random programs found, each against its closed form."""

import numpy as np
import pytest
from scipy import stats

import pgmlang


def test_a_filter_weighs_a_switch_by_a_reading_with_a_gap():
    model = pgmlang.loads("""
    data y[T, 2]: real = [[NA, 2.0], [0.5, NA]]
    data z[T]: real = [0.0, 0.0]
    var on[T]: bool ~ Bernoulli(0.5)
    var x[T]: real
    x[0] ~ Normal(0, 1)
    for t in 1..<T { x[t] ~ Normal(x[t - 1], 1) }
    z ~ Normal(x, 1)
    for t in 0..<T { y[t] ~ MvNormal([1.0 * on[t], 2.0 * on[t]], [[1, 0.5], [0.5, 1]]) }
    """)
    weights = stats.norm.pdf([[2.0], [0.5]], [[0, 2], [0, 1]])
    found = model.query("filter(on, x)")["on"].probs
    assert found == pytest.approx(weights / weights.sum(axis=1, keepdims=True))


def test_a_chain_of_energies_is_filtered():
    model = pgmlang.loads("""
    data y[T]: real = [1, 4]
    var x[T]: real
    for t in 0..<T { factor exp(-(x[t] - y[t]) * (x[t] - y[t]) / 2) }
    for t in 1..<T { energy (2 * x[t] - 2 * x[t - 1])^2 / 8 }
    """)
    answer = model.query("filter(x)")
    assert answer.quality == "exact"
    assert answer["x"].mean == pytest.approx([1, 3])
    assert answer["x"].sd == pytest.approx([1, (2 / 3) ** 0.5])
    true = 1.5 * np.log(2 * np.pi) + stats.norm.logpdf(3, scale=3**0.5)
    assert answer.log_evidence == pytest.approx(true)


@pytest.mark.parametrize(
    "text",
    [
        "v ~ MvNormal([0, 0], [[1.4641, -3.9446], [-3.9446, 10.6276]])\nobserve w = 1\n"
        "w ~ Normal(v[0], 1)",
        "v ~ Dirichlet([1, 2, 3])\nobserve v[0] = 0.2, w = 1\nw ~ Categorical(v)",
    ],
)
def test_vmp_gives_no_bound_where_its_factors_have_no_density(text):
    with pytest.raises(pgmlang.NotApplicable, match=r"singular|only a part"):
        pgmlang.loads(text).query("evidence()", using="vmp")


def test_a_track_with_singular_noise_of_unknown_size_is_not_integrated_as_if_regular():
    steps, push = 16, np.array([0.35, 0.7])
    seen = np.random.default_rng(0).normal(0, 1, steps).cumsum()
    text = f"""
    data y[T]: real
    q ~ LogNormal(0, 0.7)
    noise = q * {np.outer(push, push).tolist()}
    var x[T, 2]: real
    x[0] ~ MvNormal(zeros(2), eye(2))
    for t in 1..<T {{ x[t] ~ MvNormal([[1, 1], [0, 1]] @ x[t - 1], noise) }}
    for t in 0..<T {{ y[t] ~ Normal(x[t, 0], 2) }}
    """
    times = np.arange(steps)
    pushes = np.tril(push[0] + push[1] * (times[:, None] - times))[:, 1:]
    sizes, fixed = np.exp(np.linspace(-5, 4, 181)), 1 + np.outer(times, times) + 4 * np.eye(steps)
    fits = [stats.multivariate_normal(cov=fixed + q * pushes @ pushes.T).pdf(seen) for q in sizes]
    true = np.average(sizes, weights=fits * stats.norm.pdf(np.log(sizes), 0, 0.7))
    answer = pgmlang.loads(text, data={"y": seen}).query("marginal(q)", seed=1)
    assert answer["q"].mean == pytest.approx(true, abs=4 * answer.diagnostics["mcse"])


def test_a_switch_that_a_singular_draw_fixes_is_not_collapsed():
    text = "on ~ Bernoulli(0.5)\nv ~ MvNormal([1.0 * on, 0], [[1, 1], [1, 1]])\ny ~ Normal(v[0], 1)"
    with pytest.raises(pgmlang.NotApplicable):
        pgmlang.loads(text).query("marginal(on) given y = 1", using="collapsed_gibbs")


def test_an_integer_computed_from_switches_lists_its_values():
    model = pgmlang.loads("""
    var on[2]: bool ~ Bernoulli(0.5)
    level ~ Normal(0, 0.6)
    data y: real = 1.5
    y ~ Normal(level + sum(on), 0.8)
    twice = 2 * sum(on)
    """)
    weights = np.array([1, 2, 1]) * np.exp(-((1.5 - np.arange(3)) ** 2) / 2)
    weights /= weights.sum()
    found = model.query("marginal(twice, level)")["twice"]
    assert list(found.states) == [0, 2, 4]
    assert found.probs == pytest.approx(weights)
    joint = model.query("joint(twice, on[0])").joint
    assert joint.probs == pytest.approx(weights[:, None] * [[1, 0], [0.5, 0.5], [0, 1]])


def test_a_filter_does_not_read_ahead_in_a_factor_on_a_static_variable():
    text = """
    data y[T]: real
    data z[T]: real
    mu ~ Normal(0, 1)
    var x[T]: real
    x[0] ~ Normal(0, 1)
    for t in 1..<T { x[t] ~ Normal(x[t-1], 1) }
    z ~ Normal(x, 1)
    for t in 0..<T { energy (mu - y[t])^2 / 2 }
    """
    y = np.array([1.0, 2, 3, 10])
    truth = y.cumsum() / np.arange(2, 6)
    found = pgmlang.loads(text, {"y": y, "z": 0 * y}).query("filter(mu, x)")
    assert found["mu"].mean == pytest.approx(truth)
    stream = pgmlang.loads(text).stream("filter(mu, x)")
    assert [stream.update(y=own, z=0.0)["mu"].mean for own in y] == pytest.approx(truth)


def test_a_fault_in_a_setting_that_has_no_weight_is_none():
    text = """
    k ~ Categorical([0.2, 0.3, 0.5])
    energy [0.0, 1.0][k]
    level ~ Normal(k, 1)
    data y: real = 0.5
    y ~ Normal(level, 1)
    """
    share = 0.3 / np.e / (0.2 + 0.3 / np.e)
    found = pgmlang.loads(text + "require k < 2").query("marginal(k, level)")
    assert found["k"].probs == pytest.approx([1 - share, share, 0])
    with pytest.raises(pgmlang.ModelError, match="out of range"):
        pgmlang.loads(text).query("marginal(k, level)")
