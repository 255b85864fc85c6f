"""The bound where it is not tight: below the evidence, never falling, and at a true peak."""

import itertools

import numpy as np
import pytest
from scipy import optimize, special, stats

import pgmlang
from pgmlang.inference.variational import step
from pgmlang.views.density.view import DensityView
from tests.variational.test_exact_cases import ask, assert_same

RNG = np.random.default_rng(2)
MIXTURE = """data y[N]: real
data origin: real = 0
var weight[2]: simplex ~ Dirichlet([1, 1])
var mu[2]: real ~ Normal(origin, 5)
var tau[2]: positive ~ Gamma(2, 2)
var z[N]: 0..1 ~ Categorical(weight)
for i in 0..<N { y[i] ~ Normal(mu[z[i]], precision = tau[z[i]]) }"""
POINTS = np.concatenate([RNG.normal(-3, 1, 40), RNG.normal(3, 0.5, 60)])
TOPICS = """data word[D, L]: 0..<4
var topic[2, 4]: simplex ~ Dirichlet(0.5 * ones(4))
var mix[D, 2]: simplex ~ Dirichlet(ones(2))
var z[D, L]: 0..<2
for d in 0..<D, n in 0..<L {
  z[d, n] ~ Categorical(mix[d])
  word[d, n] ~ Categorical(topic[z[d, n]])
}"""
WORDS = np.array([[0, 0, 1, 0], [3, 2, 3, 3]])
HIDDEN_MARKOV = """data y[T]: real
var move[2, 2]: simplex ~ Dirichlet([1, 1])
var mu[2]: real ~ Normal(0, 5)
var z[T]: 0..1
z[0] ~ Categorical([0.5, 0.5])
for t in 1..<T { z[t] ~ Categorical(move[z[t-1]]) }
for t in 0..<T { y[t] ~ Normal(mu[z[t]], 1) }"""
FACTORS = """data y[N, D]: real
var loading[D]: real ~ Normal(0, 1)
var score[N]: real ~ Normal(0, 1)
tau ~ Gamma(1, 1)
for i in 0..<N, d in 0..<D { y[i, d] ~ Normal(loading[d] * score[i], precision = tau) }"""
TABLE = np.outer(RNG.normal(size=40), [2, -1, 1, 0.5]) + RNG.normal(0, 0.2, (40, 4))
TABLE[3, 1] = np.nan
LEVEL = """data y[T]: real
var x[T]: real
drift ~ Gamma(2, 1)
noise ~ Gamma(2, 1)
x[0] ~ Normal(0, 5)
for t in 1..<T { x[t] ~ Normal(x[t-1], precision = drift) }
y ~ Normal(x, precision = noise)"""
RING = """var s[5]: bool
for i in 0..<5 { energy (if s[i] == s[(i + 1) % 5] then -0.3 else 0.3) + 0.1 * i * s[i] }"""
GATED_COUNTS = """data y[N]: int
var level[2]: real ~ Normal(0, 3)
var z[N]: 0..1 ~ Categorical([0.5, 0.5])
for i in 0..<N { y[i] ~ Poisson(exp(level[z[i]])) }"""
RAGGED = """data y[N]: bool
var a[N]: real ~ Normal(0, 1)
for i in 0..<N { y[i] ~ Bernoulli(logit = sum([a[j] for j in 0..i])) }"""


@pytest.fixture
def outcomes(monkeypatch):
    found, ascend = [], step.ascend
    monkeypatch.setattr(step, "ascend", lambda *given: found.append(ascend(*given)) or found[-1])
    return found


@pytest.mark.parametrize(
    ("text", "data"),
    [
        (MIXTURE, {"y": POINTS}),
        (TOPICS, {"word": WORDS}),
        (HIDDEN_MARKOV, {"y": POINTS[30:50] / 2}),
        (FACTORS, {"y": TABLE}),
        (LEVEL, {"y": POINTS[30:50]}),
        (RING, {}),
        (GATED_COUNTS, {"y": np.array([0, 1, 0, 2, 900, 1000, 950])}),
        (RAGGED, {"y": np.array([True, False, True, True])}),
    ],
    ids=["mixture", "topics", "markov", "factors", "level", "ring", "counts", "ragged"],
)
def test_the_bound_never_falls_and_is_what_draws_say_it_is(text, data, outcomes):
    answer = ask(text, "evidence()", data, "vmp(restarts = 1)")
    fit, bounds = outcomes[0].fit, outcomes[0].best.bounds
    assert np.diff(bounds).min() > -1e-9
    density = DensityView(fit.form.graph, fit.form.observed).log_density
    logs = np.array([density(state) for state in fit.draw(150, np.random.default_rng(0))])
    estimate = logs.mean() + sum(factor.entropy for factor in fit.factors)
    error = 4 * logs.std() / len(logs) ** 0.5
    assert answer.log_evidence < estimate + error
    assert "logit" in text or answer.log_evidence > estimate - error


def test_a_mixture_is_a_fixed_point_of_the_textbook_updates():
    answer = ask(MIXTURE, "marginal()", {"y": POINTS}, "vmp(tolerance = 1e-14)")
    shares, tau, mu = answer["z"].probs, answer["tau"].mean, answer["mu"]
    counts, squares = shares.sum(0), (POINTS[:, None] - mu.mean) ** 2 + mu.sd**2
    rate = 2 + (shares * squares).sum(0) / 2
    logs = (
        special.psi(1 + counts) + (special.psi(2 + counts / 2) - np.log(rate) - tau * squares) / 2
    )
    assert_same(mu.sd, (1 / 25 + tau * counts) ** -0.5, 1e-6)
    assert_same(mu.mean, tau * (POINTS @ shares) * mu.sd**2, 1e-6)
    assert_same(tau, (2 + counts / 2) / rate, 1e-6)
    assert_same(shares, special.softmax(logs, axis=1), 1e-6)
    assert_same(np.sort(counts), [40, 60], 1e-3)


@pytest.mark.parametrize("origin", [1e5, 1.7e9])
def test_data_far_from_zero_keep_their_digits(origin):
    near, far = (ask(MIXTURE, "marginal(tau)", {"y": POINTS + o, "origin": o}) for o in (0, origin))
    assert_same(np.sort(far["tau"].mean), np.sort(near["tau"].mean), 1e-4)
    assert_same(far.log_evidence, near.log_evidence, 1e-6)


def test_topics_are_below_enumeration():
    def log_marginal(counts, alpha):
        total = alpha * counts.shape[1]
        each = special.gammaln(counts + alpha) - special.gammaln(alpha)
        return each.sum() - (special.gammaln(counts.sum(1) + total) - special.gammaln(total)).sum()

    logs = []
    for topics in itertools.product(range(2), repeat=WORDS.size):
        z = np.eye(2)[list(topics)]
        by_word = z.T @ np.eye(4)[WORDS.ravel()]
        logs.append(log_marginal(by_word, 0.5) + log_marginal(z.reshape(2, 4, 2).sum(1), 1))
    assert max(logs) <= ask(TOPICS, "evidence()", {"word": WORDS}).log_evidence
    assert ask(TOPICS, "evidence()", {"word": WORDS}).log_evidence < special.logsumexp(logs)


def test_a_loop_gets_the_mean_field_bound():
    truth = ask(RING, "evidence()", using="mean_field").log_evidence
    assert_same(ask(RING, "evidence()").log_evidence, truth, 1e-6)


def test_symmetry_is_broken_in_a_product_and_in_a_chain():
    loading = ask(FACTORS, "marginal(loading)", {"y": TABLE})["loading"].mean
    assert_same(loading / loading[0], [1, -0.5, 0.5, 0.25], 0.06)
    means = ask(HIDDEN_MARKOV, "marginal(mu)", {"y": POINTS}, "vmp(restarts = 0)")["mu"].mean
    assert_same(np.sort(means), [POINTS[:40].mean(), POINTS[40:].mean()], 0.01)


def test_logistic_terms_are_just_below_quadrature():
    x, grid = RNG.normal(size=25), np.linspace(-8, 8, 2001)
    y = RNG.random(25) < special.expit(x)
    text = "data x[N]: real\ndata y[N]: bool\nw ~ Normal(0, 1)\ny ~ Bernoulli(logit = w * x)"
    answer = ask(text, "marginal(w)", {"x": x, "y": y})
    logs = stats.norm.logpdf(grid) + special.log_expit(np.outer(grid, x * (2 * y - 1))).sum(1)
    evidence = special.logsumexp(logs) + np.log(grid[1] - grid[0])
    assert evidence - 0.4 < answer.log_evidence < evidence
    assert abs(answer["w"].mean - special.softmax(logs) @ grid) < 0.1


@pytest.mark.parametrize("scale", [1, 1000])
def test_poisson_terms_reach_the_best_normal(scale):
    y = scale * np.array([3, 0, 5, 2])
    answer = ask("data y[N]: int\nx ~ Normal(0, 10)\ny ~ Poisson(exp(x))", "marginal(x)", {"y": y})

    def loss(point):
        mean, variance = point[0], np.exp(point[1])
        fit = (y * mean - np.exp(mean + variance / 2) - special.gammaln(y + 1)).sum()
        return (mean**2 + variance) / 200 - (1 + np.log(variance / 100)) / 2 - fit

    best = optimize.minimize(loss, [1, -3], method="Nelder-Mead", options={"fatol": 1e-10})
    assert_same(answer.log_evidence, -best.fun, 1e-7)
    assert_same([answer["x"].mean, answer["x"].sd], [best.x[0], np.exp(best.x[1] / 2)], 1e-3)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x ~ Cauchy(0, 1)\ny ~ Normal(x, 1)", "x is used in"),
        ("x ~ HalfNormal(1)\ny ~ Normal(0, x)", "not conjugate"),
        ("data s: real = -1\nx ~ Normal(0, 1)\ny ~ Normal(x, s)", "sd of Normal"),
        ("x ~ Gamma(1, 1)\ny ~ Exponential(x)", "weight zero"),
        ("var x: real\nvar u: real\ny ~ Normal(u, 1)", "improper|not conjugate"),
    ],
)
def test_refusals_name_the_cause(text, words):
    with pytest.raises(pgmlang.Error, match=words):
        ask(f"data y: real = -1\n{text}", "marginal(x)")


def test_too_few_sweeps_are_not_converged():
    with pytest.raises(pgmlang.NotConverged) as stopped:
        ask(FACTORS, "evidence()", {"y": TABLE}, "vmp(iterations = 4)")
    assert stopped.value.answer.log_evidence < ask(FACTORS, "evidence()", {"y": TABLE}).log_evidence


def test_the_planner_takes_it_only_when_sampling_is_too_slow():
    model = pgmlang.loads(MIXTURE, {"y": np.tile(POINTS, 1000)})
    assert "vmp" not in str(model.compile("marginal(mu)", time=1e6).plan)
    program = model.compile("marginal(mu)", time=5, seed=1)
    assert "understates variances" in str(program.plan)
    answer = program.run()
    assert answer.algorithms == ["vmp"]
    assert answer.diagnostics["starts_at_best"] > 1
    assert_same(np.sort(answer["mu"].mean), [POINTS[:40].mean(), POINTS[40:].mean()], 1e-3)


def test_a_topic_model_costs_its_tokens_and_not_its_vocabulary_for_each():
    text = TOPICS.replace("0..<4", "0..<30000").replace("2, 4]", "2, 30000]")
    words = np.repeat([[0], [1]], 5000, axis=1)
    answer = ask(text.replace("(4)", "(30000)"), "marginal(topic[0, 5])", {"word": words})
    assert 1 / 50000 <= answer["topic[0, 5]"].mean <= 1 / 30000 + 1e-9


def test_a_product_of_one_variables_elements_is_a_fixed_point():
    text = "var x[2]: real ~ Normal(1, 1)\ndata y: real = 2\ny ~ Normal(x[0] * x[1], 1)"
    found = ask(text, "marginal(x)", using="vmp(tolerance = 1e-14)")["x"]
    precision = 1 + (found.mean**2 + found.sd**2)[::-1]
    np.testing.assert_allclose(found.sd**-2, precision, 1e-5)
    np.testing.assert_allclose(found.mean * precision, 1 + 2 * found.mean[::-1], 1e-5)
