"""Where the posterior has the form of the approximation, vmp must find it, and the evidence."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import pgmlang

RNG = np.random.default_rng(0)
COUNTS, REALS = np.array([3, 0, 5, 2]), np.array([0.3, -1.2, 2.0, 0.7, 1.1, -0.4])


def ask(text, query, data=None, using="vmp", **options):
    return pgmlang.loads(text, data or {}).query(query, using=using, seed=1, **options)


def assert_same(found, truth, tolerance=1e-7):
    np.testing.assert_allclose(found, truth, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("text", "y", "prior", "posterior", "likelihood"),
    [
        ("data y[N]: int\nx ~ Gamma(2, 3)\ny ~ Poisson(x)", COUNTS,
         stats.gamma(2, scale=1 / 3), stats.gamma(12, scale=1 / 7), stats.poisson(0.5).logpmf),
        ("data y[N]: int\nx ~ Beta(2, 3)\ny ~ Binomial(6, x)", COUNTS,
         stats.beta(2, 3), stats.beta(12, 17), stats.binom(6, 0.5).logpmf),
        ("data y[N]: real\nx ~ Normal(0, 1)\ny ~ Normal(x, 1)", REALS,
         stats.norm(), stats.norm(REALS.sum() / 7, 7**-0.5), stats.norm(0.5).logpdf),
        ("data y[N]: real\nx ~ InverseGamma(3, 2)\ny ~ Normal(0, variance = x)", REALS,
         stats.invgamma(3, scale=2), stats.invgamma(6, scale=2 + REALS @ REALS / 2),
         stats.norm(0, 0.5**0.5).logpdf),
        ("data y[N]: real\nx ~ LogNormal(0, 1)\ny ~ Normal(log(x), 1)", REALS,
         stats.lognorm(1), stats.lognorm(7**-0.5, scale=np.exp(REALS.sum() / 7)),
         stats.norm(np.log(0.5)).logpdf),
    ],
)  # fmt: skip
def test_a_conjugate_pair(text, y, prior, posterior, likelihood):
    answer = ask(text, "marginal(x)", {"y": y})
    assert answer.quality == "approximate"
    assert_same([answer["x"].mean, answer["x"].sd], [posterior.mean(), posterior.std()])
    evidence = prior.logpdf(0.5) + likelihood(y).sum() - posterior.logpdf(0.5)
    assert_same(answer.log_evidence, evidence)
    assert answer.to_dict()["bounds"] == [answer.log_evidence, None]
    draws = ask(text, "sample(x, n = 2000)", {"y": y}).draws["x"]
    assert stats.kstest(draws, posterior.cdf).pvalue > 1e-3


@pytest.mark.parametrize("law", ["Wishart", "InverseWishart"])
def test_a_matrix(law):
    y, inverted = RNG.normal(size=(9, 2)), law == "InverseWishart"
    text = f"""data y[N, 2]: real
    var m[2, 2]: covariance ~ {law}(4, eye(2))
    for i in 0..<N {{ y[i] ~ MvNormal([0, 0], {"" if inverted else "precision = "}m) }}"""
    scale = np.eye(2) + y.T @ y
    truth = stats.invwishart(13, scale) if inverted else stats.wishart(13, np.linalg.inv(scale))
    answer = ask(text, "sample(m, n = 4000)", {"y": y})
    assert np.abs(answer.draws["m"].mean(0) - truth.mean()).max() < 0.07 * truth.var().max() ** 0.5
    found = ask(text, "marginal(m)", {"y": y})["m"]
    assert_same([found.mean, found.sd**2], [truth.mean(), truth.var()])


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([0, 1, 2, np.nan]), max_size=12))
def test_counts_with_gaps(words):
    words = [*words, 1]
    text = "data y[N]: 0..2\nvar p[3]: simplex ~ Dirichlet([1, 2, 0.5])\ny ~ Categorical(p)"
    prior = np.array([1, 2, 0.5])
    counts = prior + [words.count(word) for word in range(3)]
    answer = ask(text, "marginal(p)", {"y": np.array(words, float)})

    def log_beta(alpha):
        return special.gammaln(alpha).sum() - special.gammaln(alpha.sum())

    assert_same(answer["p"].mean, counts / counts.sum())
    assert_same(answer.log_evidence, log_beta(counts) - log_beta(prior))


CHAINS = {
    "finite": """data y[T]: real
        var x[T]: 0..2
        data move[3, 3]: real = [[0.8, 0.2, 0], [0.1, 0.6, 0.3], [0.3, 0, 0.7]]
        x[0] ~ Categorical([0.5, 0.5, 0])
        for t in 1..<T { x[t] ~ Categorical(move[x[t-1]]) }
        for t in 0..<T { y[t] ~ Normal(x[t], 0.7) }""",
    "backwards": """data y[T]: real
        var x[T]: bool
        x[T-1] ~ Bernoulli(0.3)
        for t in 0..<T-1 { x[t] ~ Bernoulli(if x[t+1] then 0.9 else 0.2) }
        for t in 0..<T { y[t] ~ Normal(if x[t] then 1 else -1, 1) }""",
    "tree": """data y[T]: real
        var x[T]: bool
        x[0] ~ Bernoulli(0.3)
        for t in 1..<T { x[t] ~ Bernoulli(if x[(t-1) // 2] then 0.9 else 0.2) }
        for t in 0..<T { y[t] ~ Normal(if x[t] then 1 else -1, 1) }""",
    "scalar": """data y[T]: real
        var x[T]: real
        x[0] ~ Normal(0, 2)
        for t in 1..<T { x[t] ~ Normal(0.9 * x[t-1] + 0.1, 0.5) }
        y ~ Normal(x, 1)""",
    "vector": """data y[T]: real
        var x[T, 2]: real
        x[0] ~ MvNormal([0, 0], eye(2))
        for t in 1..<T { x[t] ~ MvNormal([[1, 0.5], [0, 0.8]] @ x[t-1], [[1, 0.3], [0.3, 0.5]]) }
        for t in 0..<T { y[t] ~ Normal(x[t, 0], 1) }""",
}


@pytest.mark.parametrize(
    ("name", "length", "evidence"),
    [(name, 12, {}) for name in CHAINS]
    + [("vector", 90, {"x[3, 1]": 0.5}), ("finite", 12, {"x[3]": 2}), ("scalar", 12, {"x[3]": 2})],
)
def test_a_chain_stays_whole(name, length, evidence):
    y = np.random.default_rng(1).normal(size=length)
    y[5] = np.nan
    model = pgmlang.loads(CHAINS[name], {"y": y})
    found = model.query("marginal(x)", using="vmp", given=evidence, seed=1)
    truth = model.query("marginal(x)", given=evidence)
    assert truth.quality == "exact"
    assert_same([found["x"].mean, found["x"].sd], [truth["x"].mean, truth["x"].sd], 1e-6)
    assert_same(found.log_evidence, model.query("evidence()", given=evidence).log_evidence)
    pair = "x[6, 0] * x[7, 1]" if name == "vector" else "x[6] * x[7]"
    found, truth = (
        model.query(f"expect({pair})", given=evidence, using=using, seed=1).value
        for using in ("vmp", None)
    )
    assert abs(found - truth) < 0.03


def test_regression_has_the_true_means_and_the_conditional_variances():
    inputs, y = RNG.normal(size=(30, 3)) + 1, RNG.normal(size=30)
    text = """data X[N, P]: real
    data y[N]: real
    var w[P]: real ~ Normal(0, 2)
    for i in 0..<N { y[i] ~ Normal(X[i] @ w, 1) }"""
    answer = ask(text, "marginal(w)", {"X": inputs, "y": y})
    precision = inputs.T @ inputs + np.eye(3) / 4
    assert_same(answer["w"].mean, np.linalg.solve(precision, inputs.T @ y))
    assert_same(answer["w"].sd, precision.diagonal() ** -0.5)
    evidence = stats.multivariate_normal(cov=4 * inputs @ inputs.T + np.eye(30)).logpdf(y)
    gap = (np.log(precision.diagonal()).sum() - np.linalg.slogdet(precision)[1]) / 2
    assert_same(answer.log_evidence, evidence - gap)


def test_a_vector_observed_in_part():
    text = "data y[1, 2]: real\ny[0] ~ MvNormal([1, 2], [[2, 1], [1, 3]])"
    answer = ask(text, "marginal(y)", {"y": np.array([[3, np.nan]])})
    assert_same([answer["y"].mean, answer["y"].sd], [[[3, 3]], [[0, 2.5**0.5]]])
    assert_same(answer.log_evidence, stats.norm(1, 2**0.5).logpdf(3))


def test_expectations_predictions_and_deterministic_targets():
    text = """data y[N]: real
    x ~ Normal(0, 1)
    y ~ Normal(x, 1)
    twice = 2 * x + 1"""
    data, mean, variance = {"y": np.append(REALS, np.nan)}, REALS.sum() / 7, 1 / 7
    assert_same(ask(text, "expect(twice * x)", data).value, 2 * (mean**2 + variance) + mean)
    chance = stats.norm(mean, variance**0.5).sf(0)
    assert abs(ask(text, "expect(x > 0)", data).value - chance) < 0.012
    answer = ask(text, "marginal()", data)
    assert_same(answer["x"].mean, mean)
    assert_same(answer["twice"].sd, 2 * variance**0.5)
    assert_same(answer["y"].sd, [0] * 6 + [(1 + variance) ** 0.5], 0.02)


def test_each_row_of_a_batch_has_its_own_gaps():
    model = pgmlang.loads("x ~ Normal(0, 1)\na ~ Normal(x, 1)\nb ~ Normal(x, 1)")
    program = model.compile("marginal(x)", given=["a", "b"], using="vmp")
    answer = program.run_batch({"a": np.array([3.0, 3.0]), "b": np.array([3.0, np.nan])})
    assert_same(answer["x"].mean, [2, 1.5])
