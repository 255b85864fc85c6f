"""Particle filters and smoothers against exact answers, in units of their Monte Carlo error."""

import math
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import pgmlang
from pgmlang.base.errors import ModelError, NotApplicable, OptionError
from pgmlang.base.kernel import policy
from pgmlang.codegen.variates import streams
from pgmlang.inference.particles.cloud import stratified, systematic
from pgmlang.inference.particles.quantiles import set_quantiles

Y = np.array([0.1, -0.4, 0.9, np.nan, np.nan, 1.8, 2.6, 1.7, 0.2, -0.3])
SOURCES = {
    "linear": """
        data y[T]: real
        var x[T]: real
        var u[T]: real
        x[0] ~ Normal(0, 1)
        u[0] ~ Normal(0, 1)
        for t in 1..<T {
          x[t] ~ Normal(0.8 * x[t-1] + 0.2 * u[t-1], 0.7)
          u[t] ~ Normal(0.5 * u[t-1] + 0.6 * x[t], 0.5)
        }
        y ~ Normal(x + u, 1)""",
    "factorial": """
        data y[T]: real
        var x[T]: bool
        var u[T]: 1..3
        x[0] ~ Bernoulli(0.5)
        u[0] ~ Categorical([0.3, 0.3, 0.4])
        for t in 1..<T {
          x[t] ~ Bernoulli(if x[t-1] then 0.8 else 0.1)
          u[t] ~ Categorical(if u[t-1] == 1 and x[t] then [0.8, 0.1, 0.1] else [0.2, 0.3, 0.5])
        }
        y ~ Normal(2 * x - u + 2, 1)
        observe x[6] = true""",
    "switching": """
        data y[T]: real
        var u[T]: bool
        var x[T]: real
        u[0] ~ Bernoulli(0.3)
        x[0] ~ Normal(0, 1)
        for t in 1..<T {
          u[t] ~ Bernoulli(if u[t-1] then 0.7 else 0.2)
          x[t] ~ if u[t] then Normal(0.5 * x[t-1], 2) else Normal(x[t-1], 0.3)
        }
        y ~ Normal(x, 0.6)""",
    "volatility": """
        data y[T]: real
        var h[T]: real
        h[0] ~ Normal(0, 1)
        for t in 1..<T { h[t] ~ Normal(0.9 * h[t-1], 0.5) }
        y ~ Normal(0, exp(h / 2))""",
}


@cache
def model_of(name):
    return pgmlang.loads(SOURCES[name], {"y": Y})


def assert_close(found, exact):
    report = found.diagnostics
    size = min(report["ess"], report.get("distinct_paths", np.inf))
    assert abs(found.log_evidence - exact.log_evidence) < 4 * report["log_evidence_error"] + 1e-9
    for name, truth in exact.marginals.items():
        if truth.probs is not None:
            assert np.abs(found[name].probs - truth.probs).max() < 2.5 / math.sqrt(size)
        else:
            allowed = 5 * truth.sd / math.sqrt(size) + 1e-9
            assert (np.abs(found[name].mean - truth.mean) < allowed).all()
            assert (np.abs(found[name].sd - truth.sd) < allowed).all()
            for share, values in (found[name].quantiles or {}).items() if truth.quantiles else ():
                assert (np.abs(values - truth.quantiles[share]) < 3 * allowed).all()


@pytest.mark.parametrize("question", ["filter", "marginal"])
@pytest.mark.parametrize(
    ("name", "using"),
    [
        ("linear", "particle_filter"),
        ("linear", "unscented_particle_filter"),
        ("linear", "rbpf(sample = [u])"),
        ("factorial", "rbpf(sample = [x])"),
        ("switching", "rbpf"),
        ("switching", "rbpf(sample = [x])"),
    ],
)
def test_agrees_with_the_exact_engines(name, using, question):
    model, query = model_of(name), f"{question}(x, u)"
    exact = model.query(query)
    assert exact.quality == "exact"
    assert_close(model.query(query, using=using, seed=1), exact)


def test_a_vector_with_gaps_in_some_coordinates():
    source = """
    data y[T, 2]: real
    y[0] ~ MvNormal([0, 0], eye(2))
    for t in 1..<T { y[t] ~ MvNormal(0.9 * y[t-1], [[0.5, 0.3], [0.3, 0.4]]) }"""
    model = pgmlang.loads(source, {"y": [[0.1, 0.3], [np.nan, 1.2], [0.8, 1.0]]})
    assert_close(
        model.query("filter(y)", using="particle_filter", seed=1), model.query("filter(y)")
    )


@pytest.mark.parametrize("question", ["filter", "marginal"])
def test_conjugate_statics_agree_with_a_sum_over_paths(question):
    counts = np.array([1, 2, 7, 8, 0, 5])
    source = """
    data count[T]: int
    var u[T]: 0..1
    var moves[2, 2]: simplex ~ Dirichlet([2, 1])
    var rate[2]: positive ~ Gamma([2, 6], 1)
    u[0] ~ Categorical([0.5, 0.5])
    for t in 1..<T { u[t] ~ Categorical(moves[u[t-1]]) }
    for t in 0..<T { count[t] ~ Poisson(rate[u[t]]) }"""
    paths, prior = np.array(list(np.ndindex((2,) * len(counts)))), np.array([2, 6])
    logs, rates, squares = [], [], []
    for path in paths:
        moves = np.bincount(2 * path[:-1] + path[1:], minlength=4).reshape(2, 2) + np.array([2, 1])
        shape, rate = prior + np.bincount(path, counts, 2), 1 + np.bincount(path, minlength=2)
        log = (special.betaln(*moves.T) - special.betaln(2, 1)).sum() + math.log(0.5)
        log += (special.gammaln(shape) - special.gammaln(prior) - shape * np.log(rate)).sum()
        logs.append(log - special.gammaln(counts + 1).sum())
        rates.append(shape / rate)
        squares.append(shape * (shape + 1) / rate**2)
    shares = special.softmax(logs)
    found = pgmlang.loads(source, {"count": counts}).query(
        f"{question}(u, rate)", using="rbpf", seed=1
    )
    last = -1 if question == "filter" else slice(None)
    assert found.log_evidence == pytest.approx(special.logsumexp(logs), abs=0.01)
    assert found["u"].probs[last, 1] == pytest.approx((shares @ paths)[last], abs=0.03)
    assert found["rate"].mean[last] == pytest.approx(shares @ rates, abs=0.02)
    assert found["rate"].sd[last] ** 2 == pytest.approx(
        shares @ squares - (shares @ rates) ** 2, abs=0.03
    )


@pytest.mark.parametrize("using", ["particle_filter", "rbpf(sample = [x])"])
def test_a_static_that_is_read_before_the_step_that_defines_it(using):
    model = pgmlang.loads("""
    var x[3]: bool
    x[0] ~ Bernoulli(0.4)
    for t in 1..<3 { x[t] ~ Bernoulli(if x[t-1] then 0.8 else 0.3) }
    late ~ Bernoulli(if x[2] then 0.9 else 0.2)
    factor if late and x[0] then 5 else 1""")
    assert_close(model.query("marginal()", using=using, seed=1), model.query("marginal()"))


def on_a_grid(y):
    """The volatility model's filtered means and log evidence."""
    grid = np.linspace(-8, 8, 801)
    belief, means, total = stats.norm.pdf(grid) * 0.02, [], 0.0
    moves = stats.norm.pdf(grid, 0.9 * grid[:, None], 0.5) * 0.02
    for value in y:
        belief = belief * (1 if np.isnan(value) else stats.norm.pdf(value, 0, np.exp(grid / 2)))
        total += math.log(belief.sum())
        belief /= belief.sum()
        means.append(belief @ grid)
        belief = belief @ moves
    return np.array(means), total


def test_the_stated_error_of_the_log_evidence_is_the_real_one():
    y = np.random.default_rng(0).standard_t(3, 150)
    program = pgmlang.loads(SOURCES["volatility"], {"y": y})
    using = "particle_filter(particles = 1000)"
    answers = [program.query("evidence()", using=using, seed=seed) for seed in range(40)]
    gaps = np.array([answer.log_evidence for answer in answers]) - on_a_grid(y)[1]
    stated = np.mean([answer.diagnostics["log_evidence_error"] for answer in answers])
    assert 0.65 < np.sqrt(np.mean(gaps**2)) / stated < 1.35


def test_the_stated_error_allows_for_settings_that_are_tried_and_not_drawn():
    model = model_of("switching")
    truth = model.query("evidence()", using="enumeration").log_evidence
    using = "rbpf(particles = 300)"
    answers = [model.query("evidence()", using=using, seed=seed) for seed in range(30)]
    gaps = np.array([answer.log_evidence for answer in answers]) - truth
    stated = np.mean([answer.diagnostics["log_evidence_error"] for answer in answers])
    assert 0.3 < np.sqrt(np.mean(gaps**2)) / stated < 1.35


def test_the_default_streams_and_forecasts():
    stream, truth = model_of("volatility").stream("filter(h)", seed=1), on_a_grid(Y)[0]
    for value, mean in zip(Y, truth, strict=True):
        answer = stream.update() if np.isnan(value) else stream.update(y=value)
        assert abs(answer["h"].mean - mean) < 5 / math.sqrt(answer.diagnostics["ess"])
    assert answer.algorithms == ["particle_filter"]
    assert stream.forecast(3)["h"].mean == pytest.approx(
        truth[-1] * 0.9 ** np.arange(1, 4), abs=0.08
    )


def test_a_stream_repeats_the_offline_run():
    model, using = model_of("switching"), "rbpf(particles = 2000)"
    offline = model.query("filter(x)", using=using, seed=3)
    stream = model.stream("filter(x)", using=using, seed=3)
    for value, mean in zip(Y, offline["x"].mean, strict=True):
        stream.forecast(2)
        assert stream.update(y=None if np.isnan(value) else value)["x"].mean == pytest.approx(mean)


def test_threads_do_not_change_the_result():
    model, using = model_of("volatility"), "particle_filter(particles = 150000)"
    one, three = (model.query("filter(h)", using=using, seed=2, threads=n) for n in (1, 3))
    assert (one["h"].mean == three["h"].mean).all()


def test_collapsed_weights_have_not_converged():
    model = pgmlang.loads(SOURCES["linear"], {"y": np.append(Y, 30)})
    with pytest.raises(pgmlang.NotConverged) as caught:
        model.query("filter(x)", using="particle_filter(particles = 1000)", seed=1)
    assert "collapsed at step 10" in caught.value.answer.diagnostics["advice"]


def test_a_fault_that_kills_every_particle_is_the_models():
    source = SOURCES["volatility"].replace("exp(h / 2)", "-exp(h)")
    with pytest.raises(ModelError, match="sd of Normal"):
        pgmlang.loads(source, {"y": Y}).query("filter(h)", using="particle_filter(particles = 20)")


def test_the_plan_names_the_split():
    long = {"y": np.tile(Y, 10)}
    plan = str(pgmlang.loads(SOURCES["switching"], long).compile("filter(u, x)").plan)
    assert "rbpf" in plan
    assert "a Kalman filter for x" in " ".join(plan.split())
    with pytest.raises(NotApplicable, match="no hidden variable is linear"):
        model_of("volatility").query("filter(h)", using="rbpf")
    with pytest.raises(NotApplicable, match="cannot be integrated"):
        model_of("switching").query("filter(x)", using="rbpf(sample = [])")
    with pytest.raises(OptionError, match="no hidden variable"):
        model_of("switching").query("filter(x)", using="rbpf(sample = [z])")


def test_stratified_choice_does_not_give_every_parent_the_same_child():
    chosen, parents = np.empty((2, 400), np.int64)
    stream = streams(np.random.default_rng(0), 1)[0]
    shares = stratified.sized(1)(np.repeat([0.7, 0.3], 400) / 400, stream, chosen, parents)
    assert shares == pytest.approx(1 / 400)
    assert abs((chosen >= 400).sum() - 120) <= 1


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 50), min_size=1, max_size=30).filter(any), st.integers(0, 99))
def test_systematic_resampling_gives_each_its_due(counts, seed):
    weights, parents = np.array(counts) / sum(counts), np.empty(len(counts), np.int64)
    systematic.sized(1)(weights, streams(np.random.default_rng(seed), 1)[0], parents)
    assert np.abs(np.bincount(parents, minlength=len(counts)) - len(counts) * weights).max() < 1


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 50), min_size=12, max_size=12).filter(any), st.integers(0, 99))
def test_stratified_choice_takes_one_child_from_each_stratum(counts, seed):
    weights, (chosen, parents) = np.array(counts) / sum(counts), np.empty((2, 4), np.int64)
    stratified.sized(1)(weights, streams(np.random.default_rng(seed), 1)[0], chosen, parents)
    ends = 4 * weights.cumsum()[chosen]
    assert (ends > np.arange(4)).all()
    assert (ends - 4 * weights[chosen] < np.arange(1, 5)).all()
    assert weights[chosen].all()
    assert (parents == chosen % 4).all()


@pytest.mark.parametrize("mode", ["interpreted", "compiled"])
@pytest.mark.parametrize(("rank", "prior"), [(3, 1), (1, 1), (0, 1), (3, 1e16), (1, 1e16)])
def test_the_particles_kalman_step_is_the_single_filters(monkeypatch, mode, rank, prior):
    monkeypatch.setattr(policy, "mode", mode)
    source = """
    data A[3, 3]: real
    data B[3, 3]: real
    data prior: real
    data y[T, 2]: real
    var x[T, 3]: real
    var shock[T, 3]: real ~ Normal(0, 1)
    x[0] ~ MvNormal(zeros(3), prior * eye(3))
    for t in 1..<T { x[t] = A @ x[t-1] + B @ shock[t] }
    for t in 0..<T { y[t] ~ Normal(x[t, 0:2], 0.5) }"""
    generator = np.random.default_rng(rank)
    motion, loadings = generator.normal(size=(2, 3, 3))
    motion[2], loadings[2] = motion[1], loadings[1]  # so that two cells are always equal
    y = np.stack([Y, Y[::-1]], axis=1)
    data = {"A": motion / 2, "B": loadings * (np.arange(3) < rank), "prior": prior, "y": y}
    model = pgmlang.loads(source, data)
    found, truth = (model.query("filter(x)", using=name) for name in ("rbpf", "kalman"))
    assert found.log_evidence == pytest.approx(truth.log_evidence, rel=1e-7)
    assert found["x"].mean == pytest.approx(truth["x"].mean, abs=1e-6)
    assert found["x"].sd == pytest.approx(truth["x"].sd, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize("mode", ["interpreted", "compiled"])
@pytest.mark.parametrize("count", [1, 7, 600])
def test_weighted_quantiles_are_numpys(monkeypatch, mode, count):
    monkeypatch.setattr(policy, "mode", mode)
    generator, shares = np.random.default_rng(count), np.array([0.025, 0.5, 0.975])
    draws = generator.standard_cauchy(count)
    rows = np.stack([draws, draws**9, np.floor(draws), 0 * draws, 1e9 + draws / 1e6])
    weights = generator.random(count) * (np.arange(count) % 3 != 1)
    truth = np.quantile(rows, shares, axis=1, weights=weights, method="inverted_cdf").T
    rows[:, weights == 0], found = np.nan, np.zeros((5, 3))
    set_quantiles.sized(1)(rows, np.arange(5), weights / weights.sum(), shares, found)
    assert (found == truth).all()


def test_offline_only_what_is_sampled_has_filtered_quantiles():
    found = model_of("linear").query("filter(x, u)", using="rbpf(sample = [u])", seed=1)
    assert found["x"].quantiles is None
    assert (found["u"].quantiles["0.025"] < found["u"].mean).all()


@pytest.mark.parametrize("particles", [100, 1001])
def test_a_kalman_filter_has_the_quantiles_of_its_mixture(particles):
    source = """
        data y[T]: real = [0.0, 0.0]
        var up[T]: bool ~ Bernoulli(0.2)
        var x[T]: real
        x[0] ~ Normal(6 * up[0], 1)
        for t in 1..<T { x[t] ~ Normal(x[t-1] + 6 * up[t], 1) }
        y ~ Normal(x, 1000)"""
    model, using = pgmlang.loads(source), f"rbpf(particles = {particles}, sample = [up])"
    streamed = model.stream("filter(x)", using=using, seed=1).update()["x"].quantiles
    smoothed = model.query("marginal(x)", using=using, seed=1)["x"].quantiles
    for share in ("0.025", "0.5", "0.975"):
        for value, allowed in ((streamed[share], 0.01), (smoothed[share][0], 0.04)):
            below = stats.norm.cdf(value, [0, 6]) @ [0.8, 0.2]
            assert below == pytest.approx(float(share), abs=allowed)
