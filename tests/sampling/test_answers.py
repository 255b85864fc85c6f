"""Estimates against quadrature and closed forms, in units of their Monte Carlo error."""

import math

import numpy as np
import pytest
from scipy import optimize, stats

import pgmlang
from pgmlang.inference.sampling.diagnostics import diagnose


def assert_mean(draws, truth):
    error = diagnose(1.0 * draws.reshape(1, 4, -1)).mcse[0]
    assert abs(draws.mean() - truth) < 4 * error


def failure(model, query, **options):
    with pytest.raises(pgmlang.NotConverged) as caught:
        model.query(query, seed=1, **options)
    assert not caught.value.answer.converged
    return str(caught.value)


EFFECTS, ERRORS = np.array([20.0, 5, -4, 9, 0, 3, 15, 8]), np.array([12.0, 9, 15, 10, 8, 12, 9, 16])


@pytest.fixture(scope="module")
def hierarchy():
    text = """
    data y[J]: real
    data error[J]: positive
    mu ~ Normal(0, 5)
    tau ~ HalfCauchy(5)
    var theta[J]: real ~ Normal(mu, tau)
    y ~ Normal(theta, error)
    """
    return pgmlang.loads(text, data={"y": EFFECTS, "error": ERRORS})


@pytest.mark.parametrize("using", ["hmc", "metropolis(draws = 60000)"])
def test_a_centred_hierarchy_reaches_the_neck_of_its_funnel(hierarchy, using):
    tau = np.exp(np.linspace(-9, 6, 1500))
    spreads = (np.diag(ERRORS**2 + t**2) + 25 for t in tau)
    weights = np.array([stats.multivariate_normal(cov=c).pdf(EFFECTS) for c in spreads])
    weights *= tau * stats.halfcauchy(scale=5).pdf(tau)
    answer = hierarchy.query("marginal(tau)", seed=1, using=using)
    assert_mean(answer["tau"].draws < 0.5, np.average(tau < 0.5, weights=weights))
    assert_mean(np.log(answer["tau"].draws), np.average(np.log(tau), weights=weights))
    if using == "hmc":
        found = answer.diagnostics
        assert min(found["ess_bulk"], found["ess_tail"]) >= 1000 and found["rhat"] <= 1.01


def test_one_seed_gives_one_result_on_any_number_of_threads(hierarchy):
    one, three = (hierarchy.query("marginal()", using="hmc", seed=5, threads=n) for n in (1, 3))
    assert (one["theta"].draws == three["theta"].draws).all()
    other = hierarchy.query("marginal()", using="hmc", seed=6)
    assert (one["theta"].draws != other["theta"].draws[0]).all()


def test_options_are_kept_to_and_arviz_sees_the_chains(hierarchy):
    answer = hierarchy.query("marginal()", seed=1, using="hmc(draws=1800, chains=3, warmup=120)")
    assert answer.to_arviz().posterior["theta"].shape == (3, 600, 8)
    assert answer.diagnostics["warmup"] == 120


def test_too_few_draws_or_no_hits_have_not_converged(hierarchy):
    assert "more draws" in failure(hierarchy, "marginal(tau)", using="hmc(draws = 40)")
    assert "no draw met" in failure(hierarchy, "expect(mu > 50)", using="hmc(draws = 2000)")


def test_a_joint_of_reals_has_the_moments_of_their_marginals(hierarchy):
    joint = hierarchy.query("joint(mu, tau)", seed=1).joint
    apart = hierarchy.query("marginal(mu, tau)", using="hmc", seed=1)
    assert joint.covariance == pytest.approx(
        np.cov([apart["mu"].draws, apart["tau"].draws], ddof=0)
    )


def test_a_peak_that_is_infinite_is_not_reported_as_found(hierarchy):
    assert "keeps rising as tau" in failure(hierarchy, "map()")


COUNTS = np.array([0, 0, 0, 3, 4, 0, 2, 5])


@pytest.fixture(scope="module")
def inflated():
    text = """
    data y[N]: int
    share ~ Beta(1, 1)
    rate ~ Gamma(2, 1)
    var active[N]: bool ~ Bernoulli(share)
    y ~ Poisson(active * rate)
    """
    return pgmlang.loads(text, data={"y": COUNTS})


@pytest.fixture(scope="module")
def inflated_truth():
    share, rate = np.meshgrid((np.arange(300) + 0.5) / 300, (np.arange(600) + 0.5) / 40)
    each = [share * stats.poisson(rate).pmf(y) + (1 - share) * (y == 0) for y in COUNTS]
    weights = np.prod(each, axis=0) * stats.gamma(2).pdf(rate)
    return lambda function: np.average(function(share, rate), weights=weights)


def test_labels_are_summed_out_and_drawn_again(inflated, inflated_truth):
    def active(share, rate):
        return share * np.exp(-rate) / (share * np.exp(-rate) + 1 - share)

    program = inflated.compile("marginal(rate, active)", seed=1, using="hmc")
    answer = program.run({})
    assert program.plan.step.estimate.integrated == ["active"]
    assert_mean(answer["rate"].draws, inflated_truth(lambda share, rate: rate))
    assert_mean(answer["active"].draws[:, 0], inflated_truth(active))
    assert answer["active"].probs[3].tolist() == [0, 1]
    both = inflated.query("joint(active[0], active[1])", seed=1, using="hmc(draws = 40000)").joint
    truth = inflated_truth(lambda *point: active(*point) ** 2)
    assert both.probs[1, 1] == pytest.approx(truth, abs=4 * np.sqrt(truth / 20000))


def test_a_sample_of_the_data_is_predictive(inflated, inflated_truth):
    draws = inflated.query("sample(y[3], n = 2000)", seed=1).draws["y[3]"]
    assert draws.shape == (2000,)
    assert_mean(draws, inflated_truth(lambda share, rate: rate))


def test_a_change_point_is_summed_out_for_hmc():
    y = np.array([4, 6, 3, 5, 2, 1, 0, 2, 1])
    text = """
    data y[T]: int
    change ~ DiscreteUniform(1..8)
    var rate[2]: positive ~ Exponential(1)
    for t in 0..<T { y[t] ~ Poisson(rate[t >= change]) }
    """
    weights = [
        np.prod(
            [math.factorial(part.sum()) / (len(part) + 1.0) ** (part.sum() + 1) for part in parts]
        )
        for parts in (np.split(y, [change]) for change in range(1, 9))
    ]
    answer = pgmlang.loads(text, data={"y": y}).query("marginal(change)", using="hmc", seed=1)
    assert answer.algorithms == ["hmc"]
    assert_mean(answer["change"].draws, np.average(np.arange(1, 9), weights=weights))


def test_chains_start_inside_a_constraint_that_the_prior_never_meets():
    answer = pgmlang.loads("x ~ Laplace(0, 1)\nrequire x > 40").query("marginal(x)", seed=1)
    assert_mean(answer["x"].draws, 41)


def test_whole_numbers_move_along_a_constraint_and_rows_may_observe_differently():
    model = pgmlang.loads("a ~ Poisson(3)\nb ~ Poisson(5)\nrequire a + b == 10")
    assert_mean(model.query("marginal(a)", using="metropolis", seed=1)["a"].draws, 10 * 3 / 8)
    program = model.compile("expect(a)", given=["b"], using="metropolis", seed=1)
    values = program.run_batch([{"b": 4}, {"b": None}]).value
    assert values[0] == 6 and values[1] == pytest.approx(3.75, abs=4 * 1.54 / np.sqrt(1000))


def test_separate_modes_and_an_improper_posterior_are_reported():
    text = "data gap: real\nvar x: real\nfactor exp(-(x - gap)^2) + exp(-(x + gap)^2) + (gap < 1)"
    parted = pgmlang.loads(text, data={"gap": 15})
    assert "disagree about x" in failure(parted, "marginal(x)", using="gibbs(draws = 2000)")
    assert parted.query("expect(x > 0)", seed=1).value == pytest.approx(0.5, abs=0.06)
    assert "improper" in failure(pgmlang.loads(text, data={"gap": 0}), "expect(x > 0)")


def test_a_posterior_that_is_improper_at_a_scale_of_zero_is_reported():
    text = """
    data y[5]: real = [1, -2, 3, 0, 4]
    m ~ Normal(0, 5)
    var spread: positive
    factor 1 / spread
    var effect[5]: real ~ Normal(m, spread)
    y ~ Normal(effect, 1.5)
    """
    assert "spread runs off" in failure(pgmlang.loads(text), "marginal(m)")


def test_a_fault_in_a_prediction_is_worded_in_the_models_terms():
    model = pgmlang.loads("s ~ Laplace(0, 1)\nx ~ Laplace(0, s)")
    with pytest.raises(pgmlang.Error, match="the scale of Laplace must be above 0"):
        model.query("marginal(x)", using="metropolis", seed=1)


def test_map_is_the_peak_of_the_density_with_no_jacobian():
    y = np.array([1.0, 2.5, 4.0])
    text = """
    data y[3]: real
    s ~ Gamma(2, 1)
    k ~ Poisson(4.5)
    y ~ Normal(k / 2, s)
    twice = 2 * s
    """

    def depth(s, k):
        prior = stats.gamma.logpdf(s, 2) + stats.poisson.logpmf(k, 4.5)
        return -prior - stats.norm.logpdf(y, k / 2, s).sum()

    peaks = [optimize.minimize_scalar(depth, bounds=(0.1, 9), args=k) for k in range(10)]
    best = int(np.argmin([peak.fun for peak in peaks]))
    answer = pgmlang.loads(text, data={"y": y}).query("map()", seed=1)
    assert (answer.quality, answer["k"]) == ("approximate", best)
    assert answer["twice"] == pytest.approx(2 * peaks[best].x, abs=1e-4)
    assert answer.log_score == pytest.approx(-peaks[best].fun, abs=1e-8)


@pytest.mark.parametrize(("spread", "algorithm"), [(5, "gibbs"), (0.1, "hmc")])
def test_gibbs_keeps_a_conjugate_hierarchy_only_if_the_data_pin_its_effects_down(spread, algorithm):
    y = np.random.default_rng(0).normal(0, np.hypot(spread, 1), 40)
    text = """
    data y[J]: real
    variance ~ InverseGamma(0.001, 0.001)
    var theta[J]: real ~ Normal(0, variance = variance)
    y ~ Normal(theta, 1)
    """
    grid = np.exp(np.linspace(-12, 6, 2000))
    logs = stats.norm(0, np.sqrt(1 + grid[:, None])).logpdf(y).sum(axis=1)
    weights = np.exp(logs - logs.max()) * grid * stats.invgamma(0.001, scale=0.001).pdf(grid)
    answer = pgmlang.loads(text, data={"y": y}).query("marginal(variance)", seed=1)
    assert answer.algorithms == [algorithm]
    assert_mean(np.log(answer["variance"].draws), np.average(np.log(grid), weights=weights))


def test_vector_effects_reach_the_neck_too():
    y, shape = np.random.default_rng(3).normal(size=(8, 3)), 0.6 + 0.4 * np.eye(3)
    text = """
    data y[J, 3]: real
    data shape[3, 3]: real
    s ~ HalfCauchy(1)
    var b[J, 3]: real ~ MvNormal(zeros(3), s^2 * shape)
    y ~ Normal(b, 1)
    """
    s = np.exp(np.linspace(-9, 3, 600))
    fits = [stats.multivariate_normal(cov=np.eye(3) + v * shape).pdf(y).prod() for v in s**2]
    weights = np.array(fits) * s / (1 + s**2)
    answer = pgmlang.loads(text, data={"y": y, "shape": shape}).query("marginal(s, b)", seed=1)
    assert_mean(np.log(answer["s"].draws), np.average(np.log(s), weights=weights))
    means = [np.linalg.solve(np.eye(3) + v * shape, v * shape @ y[0])[2] for v in s**2]
    assert_mean(answer["b"].draws[:, 0, 2], np.average(means, weights=weights))
