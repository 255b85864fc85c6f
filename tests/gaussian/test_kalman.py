from fractions import Fraction

import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm

import pgmlang
from tests.gaussian.dense import assert_close, conditioned, own_blocks, state_space

GENERAL = """
data A[T, N, N]: real
data push[T, N]: real
data G[N, N]: real
data H[M, N]: real
data R[M, M]: real
data y[T, M]: real
var x[T, N]: real
x[0] ~ MvNormal(ones(N), 4 * eye(N))
for t in 1..<T { x[t] ~ MvNormal(push[t] + A[t] @ x[t-1], G @ transpose(G)) }
for t in 0..<T { y[t] ~ MvNormal(H @ x[t], R @ transpose(R)) }
"""
LEVEL = """
data y[T]: real
data drift: positive = 0.5
var x[T]: real
x[0] ~ Normal(0, 3)
for t in 1..<T { x[t] ~ Normal(x[t-1], drift) }
y ~ Normal(x, 1)
"""


def random_system(seed, steps=6):
    """Odd seeds have singular noise. Every one has gaps."""
    rng = np.random.default_rng(seed)
    size, seen = 2 + seed % 3, 1 + seed // 2 % 3
    data = {
        "A": rng.normal(size=(steps, size, size)) / size**0.5,
        "push": rng.normal(size=(steps, size)),
        "G": rng.normal(size=(size, size)) * (np.arange(size) >= seed % 2),
        "H": rng.normal(size=(seen, size)),
        "R": rng.normal(size=(seen, seen)) + 2 * np.eye(seen),
        "y": np.where(rng.random((steps, seen)) < 0.3, np.nan, rng.normal(size=(steps, seen))),
    }

    def truth(readings=data["y"]):
        dynamics = data["A"], data["push"], [data["G"]] * steps
        return state_space(
            np.ones(size), 2 * np.eye(size), *dynamics, data["H"], data["R"], readings
        )

    return pgmlang.loads(GENERAL, data), data, truth


def level_truth(y, drift=0.5):
    times = np.arange(len(y))
    prior = 9 + drift**2 * np.minimum.outer(times, times)
    joint = np.block([[prior, prior], [prior, prior + np.eye(len(y))]])
    return conditioned(np.zeros(2 * len(y)), joint, np.concatenate([y * np.nan, y]))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("using", ["kalman", "gaussian"])
def test_smoothing_matches_the_dense_posterior(seed, using):
    model, _, truth = random_system(seed)
    mean, blocks, evidence = truth()
    answer = model.query("marginal(x)", using=using)
    assert_close(answer["x"].mean, mean)
    assert_close(answer["x"].covariance, own_blocks(blocks))
    assert_close(answer["x"].quantiles["0.975"], norm(mean, answer["x"].sd).ppf(0.975))
    assert_close(answer.log_evidence, evidence)
    assert_close(model.query("evidence()", using=using).log_evidence, evidence)


@pytest.mark.parametrize("seed", range(3))
def test_filtering_is_smoothing_of_each_prefix(seed):
    model, data, truth = random_system(seed)
    found = model.query("filter(x)")["x"]
    for time in range(6):
        mean, blocks, _ = truth(data["y"][: time + 1])
        assert_close(found.mean[time], mean[-1])
        assert_close(found.covariance[time], blocks[-1, :, -1])


@pytest.mark.parametrize("seed", range(4))
def test_both_engines_agree_on_the_mode_and_on_missing_readings(seed):
    model, _, truth = random_system(seed)
    modes = [model.query("map()", using=using) for using in ("kalman", "gaussian")]
    assert_close(modes[0]["x"], truth()[0])
    assert_close(modes[0].log_score, modes[1].log_score)
    if seed % 2 == 0:
        mean, blocks, evidence = truth()
        peak = multivariate_normal(mean.ravel(), blocks.reshape(mean.size, -1)).logpdf(mean.ravel())
        assert_close(modes[0].log_score, evidence + peak)
    first, second = (model.query("marginal(y)", using=u)["y"] for u in ("kalman", "gaussian"))
    assert_close(first.mean, second.mean)
    assert_close(first.sd, second.sd)


@pytest.mark.parametrize("seed", [0, 3])
@pytest.mark.parametrize("using", ["kalman", "gaussian"])
def test_sampled_paths_have_the_joint_posterior(seed, using):
    model, _, truth = random_system(seed, steps=3)
    mean, blocks, _ = truth()
    draws = model.query("sample(x, n = 600)", using=using, seed=1).draws["x"].reshape(600, -1)
    variances, axes = np.linalg.eigh(blocks.reshape(mean.size, -1))
    along, spread = (draws - mean.ravel()) @ axes, variances > 1e-9
    assert np.abs(along[:, ~spread]).max(initial=0) < 1e-7
    white = along[:, spread] / np.sqrt(variances[spread])
    assert np.abs(white.mean(axis=0)).max() < 4.5 / 600**0.5
    assert np.abs(np.cov(white.T) - np.eye(spread.sum())).max() < 4.5 * (2 / 600) ** 0.5


def test_the_steady_state_is_exact_and_ends_at_a_gap():
    y = np.random.default_rng(0).normal(size=300).cumsum()
    y[[150, 151, 290]] = np.nan
    mean, covariance, evidence = level_truth(y)
    answer = pgmlang.loads(LEVEL, {"y": y}).query("marginal(x)", using="kalman")
    assert_close(answer["x"].mean, mean[:300])
    assert_close(answer["x"].sd ** 2, np.diag(covariance)[:300])
    assert_close(answer.log_evidence, evidence)


def test_a_million_steps_end_as_their_last_few_hundred_do():
    y = np.random.default_rng(0).normal(size=1_000_000)
    found = pgmlang.loads(LEVEL, {"y": y}).query("marginal(x)", using="kalman")["x"]
    mean, covariance, _ = level_truth(y[-200:])
    assert_close(found.mean[-100:], mean[100:200])
    assert_close(found.sd[-100:] ** 2, np.diag(covariance)[100:200])


@pytest.mark.parametrize("width", [1e7, 1e10])
@pytest.mark.parametrize("using", ["kalman", "gaussian"])
def test_a_very_wide_prior_gives_least_squares(width, using):
    y, times = np.array([1.0, 2.5, 2.9, 4.4, 5.1]), np.arange(5)
    text = f"""
    data y[T]: real
    var x[T, 2]: real
    x[0] ~ MvNormal(zeros(2), {width**2} * eye(2))
    for t in 1..<T {{ x[t] ~ MvNormal([[1, 1], [0, 1]] @ x[t-1], 0 * eye(2)) }}
    for t in 0..<T {{ y[t] ~ Normal(x[t, 0], 0.1) }}
    """
    found = pgmlang.loads(text, {"y": y}).query("marginal(x)", using=using)["x"]
    design = np.column_stack([np.ones(5), times])
    assert_close(found.mean[0], np.linalg.lstsq(design, y)[0])
    assert_close(found.covariance[0], 0.01 * np.linalg.inv(design.T @ design))


@pytest.mark.parametrize("using", ["kalman", "gaussian"])
def test_a_level_that_barely_moves_is_a_constant(using):
    y = np.arange(8.0)
    answer = pgmlang.loads(LEVEL, {"y": y, "drift": 1e-9}).query("marginal(x)", using=using)
    variance = 1 / (8 + Fraction(1, 9))
    assert_close(answer["x"].mean, np.full(8, float(28 * variance)))
    assert_close(answer["x"].sd ** 2, np.full(8, float(variance)))
    assert_close(answer.log_evidence, multivariate_normal(0 * y, 9 + np.eye(8)).logpdf(y))


GAPPY = np.array([0.3, np.nan, 1.1, 0.2, np.nan, np.nan, -0.7, 0.4, 1.5, np.nan])
CHAINS = {
    "an observed autoregression with gaps": """
        y[0] ~ Normal(0, 1)
        y[1] ~ Normal(0, 1)
        for t in 2..<T { y[t] ~ Normal(0.5 * y[t-1] - y[t-2] / 4, 1) }""",
    "a static slope and a recurrence": """
        b ~ Normal(0, 2)
        var e[T]: real ~ Normal(0, 1)
        var s[T]: real
        s[0] = e[0]
        for t in 1..<T { s[t] = 0.9 * s[t-1] + e[t] }
        for t in 0..<T { y[t] ~ Normal(s[t] + b * t, 0.5) }""",
    "a computed scale and an energy": """
        var x[T]: real ~ Normal(0, 2)
        for t in 0..<T {
          scale = 1 + t / 10
          y[t] ~ Normal(x[t], scale)
          if t > 0 { energy 3 * (x[t] - x[t-1])^2 }
        }""",
    "independent sequences": """
        var x[12, T]: real
        for s in 0..<12 {
          x[s, 0] ~ Normal(s, 1)
          for t in 1..<T { x[s, t] ~ Normal(x[s, t-1] / 2 + t, 1) }
        }
        for t in 0..<T { y[t] ~ Normal(x[3, t], 1) }""",
    "the library's level": """
        import state_space
        var x[T]: real
        local_level(x, 0, 10, 0.3)
        y ~ Normal(x, 1)""",
    "the library's trend and seasons": """
        import state_space
        var level[T]: real
        var slope[T]: real
        var effect[T]: real
        local_trend(level, slope, 0, 10, 0.3, 0.1)
        seasonal(effect, 4, 2, 0.1)
        y ~ Normal(level + effect, 1)""",
    "the library's motion": """
        import state_space
        var x[T, 2]: real
        constant_velocity(x, [0, 1], eye(2), 0.5, 2)
        for t in 0..<T { y[t] ~ Normal(x[t, 0], 1) }""",
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_agrees_with_its_unrolling(name):
    model = pgmlang.loads("data y[T]: real\n" + CHAINS[name], {"y": GAPPY})
    chained, unrolled = (model.query("marginal()", using=u) for u in ("kalman", "gaussian"))
    assert list(chained.marginals) == list(unrolled.marginals)
    for target in unrolled.marginals:
        assert_close(chained[target].mean, unrolled[target].mean)
        assert_close(chained[target].sd ** 2, unrolled[target].sd ** 2)
    assert_close(chained.log_evidence, unrolled.log_evidence)


def test_the_library_s_motion_and_seasons_match_their_matrices():
    def evidence(name):
        model = pgmlang.loads("data y[T]: real\n" + CHAINS[name], {"y": GAPPY})
        return model.query("evidence()").log_evidence

    root = np.linalg.cholesky(2 * np.array([[1 / 24, 1 / 8], [1 / 8, 1 / 2]]))
    dynamics = [np.array([[1, 0.5], [0, 1]])] * 10, np.zeros((10, 2)), [root] * 10
    truth = state_space([0, 1], np.eye(2), *dynamics, np.eye(1, 2), np.eye(1), GAPPY[:, None])
    assert_close(evidence("the library's motion"), truth[2])

    sums = np.tri(10)
    slope = sums * np.r_[10, [0.1] * 9]
    parts = [sums * np.r_[10, [0.3] * 9], np.tri(10, k=-1) @ slope]
    window = np.where(np.arange(10)[:, None] < 3, np.eye(10), sums - np.tri(10, k=-4))
    parts.append(np.linalg.inv(window) * np.r_[2, 2, 2, [0.1] * 7])
    covariance = sum(part @ part.T for part in parts) + np.eye(10)
    wanted = conditioned(np.zeros(10), covariance, GAPPY)[2]
    assert_close(evidence("the library's trend and seasons"), wanted)


def test_predictive_draws_of_what_was_observed():
    y = np.array([1.0, np.nan, 3.0])
    mean, covariance, _ = level_truth(y)
    model = pgmlang.loads(LEVEL, {"y": y})
    for using in ("kalman", "gaussian"):
        draws = model.query("sample(y, n = 900)", using=using, seed=2).draws["y"]
        sd = np.sqrt(np.diag(covariance)[:3] + 1)
        assert np.abs((draws.mean(axis=0) - mean[:3]) / sd).max() < 4.5 / 30
        assert np.abs(draws.std(axis=0) / sd - 1).max() < 0.11


def test_a_stream_gives_the_offline_numbers_and_forecasts():
    offline = pgmlang.loads(LEVEL, {"y": GAPPY}).query("filter(x)")["x"]
    stream = pgmlang.loads(LEVEL, {"y": GAPPY}).stream("filter(x)")
    for time, value in enumerate(GAPPY):
        found = (stream.update(y=value) if value == value else stream.update())["x"]
        assert_close([found.mean, found.sd], [offline.mean[time], offline.sd[time]])
    assert_close(stream.forecast(3)["x"].sd ** 2, offline.sd[-1] ** 2 + 0.25 * np.arange(1, 4))


def test_a_nonlinear_chain_is_declined_with_the_place():
    model = pgmlang.loads(LEVEL.replace("x[t-1]", "sin(x[t-1])"), {"y": GAPPY})
    with pytest.raises(pgmlang.Error, match=r"x is not used linearly at <model>:6"):
        model.query("filter(x)", using="kalman")


def test_a_long_level_that_barely_moves_is_solved_sparsely():
    y = np.arange(400.0) % 7
    answer = pgmlang.loads(LEVEL, {"y": y, "drift": 1e-9}).query("marginal(x)", using="gaussian")
    assert_close(answer["x"].mean, np.full(400, y.sum() / (400 + 1 / 9)))
    assert_close(answer["x"].sd ** 2, np.full(400, 1 / (400 + 1 / 9)))
