"""Collapsed samplers against enumeration with closed forms, and against quadrature."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import pgmlang
from pgmlang.base.errors import Error, NotConverged
from pgmlang.base.kernel import policy
from pgmlang.inference.hybrid.gradients import CollapsedNuts

pytestmark = pytest.mark.usefixtures("interpreted")


def ask(text, data, question, using="collapsed_gibbs(draws = 1600, warmup = 20)"):
    return pgmlang.loads(text, data=data).query(question, using=using, seed=1)


def enumerated(states, length, log_weight):
    paths = np.array(list(itertools.product(range(states), repeat=length)))
    return paths, special.softmax([log_weight(path) for path in paths])


def assert_close(answer, found, truth, sd):
    error = np.asarray(sd) / np.sqrt(answer.diagnostics["ess_bulk"])
    assert (np.abs(found - np.asarray(truth)) <= 4 * error + 1e-9).all()


def assert_states(answer, name, paths, weights):
    probs = answer[name].probs.reshape(paths.shape[1], -1)
    truth = np.stack([weights @ (paths == k) for k in range(probs.shape[1])], axis=1)
    assert_close(answer, probs, truth, np.sqrt(truth * (1 - truth)) + 0.05)


def log_beta(alpha):
    return np.sum(special.gammaln(alpha).sum(axis=-1) - special.gammaln(alpha.sum(axis=-1)))


def table(shape, *indices):
    counts = np.zeros(shape)
    np.add.at(counts, indices, 1)
    return counts


def test_a_topic_model():
    doc, word = np.array([0, 0, 0, 1, 1, 1]), np.array([0, 0, 1, 2, 2, 1])
    prior = np.array([[2.0, 0.5, 0.5], [0.3, 0.5, 1.0]])
    text = """
    data doc[N]: int
    data word[N]: int
    data prior[2, 3]: real
    var theta[2, 2]: simplex ~ Dirichlet([0.5, 0.8])
    var phi[2, 3]: simplex
    for k in 0..<2 { phi[k] ~ Dirichlet(prior[k]) }
    var z[N]: 0..<2
    for i in 0..<N {
      z[i] ~ Categorical(theta[doc[i]])
      word[i] ~ Categorical(phi[z[i]])
    }
    """
    paths, weights = enumerated(
        2,
        6,
        lambda z: (
            log_beta(table((2, 2), doc, z) + np.array([0.5, 0.8]))
            + log_beta(table((2, 3), z, word) + prior)
        ),
    )
    found = ask(text, {"doc": doc, "word": word, "prior": prior}, "marginal(z, phi)")
    assert_states(found, "z", paths, weights)
    alphas = np.array([table((2, 3), z, word) + prior for z in paths])
    totals = alphas.sum(axis=2, keepdims=True)
    mean = np.average(alphas / totals, 0, weights)
    square = np.average(alphas * (alphas + 1) / (totals * (totals + 1)), 0, weights)
    between = np.sqrt(np.average((alphas / totals - mean) ** 2, 0, weights))
    assert_close(found, found["phi"].mean, mean, between)  # tighter than draws would allow
    assert found["phi"].sd == pytest.approx(np.sqrt(square - mean**2), rel=0.05)


def test_a_chain_whose_sites_change_one_row_twice():
    y = np.array([0, 4, 5, 1, 0])
    text = """
    data y[T]: int
    var move[2, 2]: simplex ~ Dirichlet([0.4, 0.4])
    var rate[2]: positive ~ Gamma([1, 4], 1)
    var z[T]: 0..<2
    z[0] ~ Categorical([0.5, 0.5])
    for t in 1..<T { z[t] ~ Categorical(move[z[t - 1]]) }
    for t in 0..<T { y[t] ~ Poisson(rate[z[t]]) }
    """

    def log_weight(z):
        shape, rate = np.bincount(z, y, 2) + np.array([1, 4]), np.bincount(z, minlength=2) + 1
        counts = (special.gammaln(shape) - shape * np.log(rate)).sum()
        return counts + log_beta(table((2, 2), z[:-1], z[1:]) + 0.4) - 1e9 * z[4]

    found = ask(text, {"y": y}, "marginal(z) given z[4] = 0")
    assert_states(found, "z", *enumerated(2, 5, log_weight))


@pytest.mark.parametrize(
    "laws",
    [
        "centre ~ Normal([[-1, 0], [1, 0]], 2)\nfor i in 0..<N { y[i] ~ Normal(centre[z[i]], 1) }",
        "centre[0] ~ MvNormal([-1, 0], 4 * eye(2))\ncentre[1] ~ MvNormal([1, 0], 4 * eye(2))\n"
        "for i in 0..<N { y[i] ~ MvNormal(centre[z[i]], eye(2)) }",
    ],
)
def test_a_mixture_of_vectors(laws):
    y = np.array([[-1.0, 0.5], [-0.5, 1.0], [1.0, -1.0], [0.4, 0.0]])
    text = "data y[N, 2]: real\nvar centre[2, 2]: real\nvar z[N]: 0..<2 ~ Categorical([0.4, 0.6])\n"

    def log_weight(z):
        covariance = np.eye(4) + 4 * (z[:, None] == z)
        gaps = y.T - [2 * z - 1, 0 * z]
        return stats.multivariate_normal.logpdf(gaps, cov=covariance).sum() + z.sum() * np.log(1.5)

    found = ask(text + laws, {"y": y}, "marginal(z)", "collapsed_gibbs(draws = 800, warmup = 20)")
    assert_states(found, "z", *enumerated(2, 4, log_weight))


SELECTION = """
data x[N, D]: real
data y[N]: real
var used[D]: bool ~ Bernoulli(0.4)
var b[D]: real ~ Normal(0, 300)
for i in 0..<N { y[i] ~ Normal(sum([used[j] * b[j] * x[i, j] for j in 0..<D]), 1) }
"""


def selection_data():
    generator = np.random.default_rng(2)
    x = generator.normal(size=(8, 3))
    x[:, 1] = x[:, 0] + 0.1 * generator.normal(size=8)
    return {"x": x, "y": 2.5 * x[:, 0] + generator.normal(size=8)}


def test_selection_exchanges_twin_predictors():
    x, y = (data := selection_data()).values()

    def log_weight(used):
        covariance = np.eye(8) + 300**2 * (x * used) @ x.T
        return stats.multivariate_normal.logpdf(y, cov=covariance) + used.sum() * np.log(0.4 / 0.6)

    found = ask(SELECTION, data, "marginal(used)", "collapsed_gibbs(draws = 800, warmup = 20)")
    assert_states(found, "used", *enumerated(2, 3, log_weight))


def test_a_switching_system():
    y = np.array([0.1, 0.0, 2.0, 2.4])
    text = """
    data y[T]: real
    var jumps[T]: bool
    var x[T]: real
    jumps[0] ~ Bernoulli(0.3)
    x[0] ~ Normal(0, 1)
    for t in 1..<T {
      jumps[t] ~ Bernoulli(if jumps[t - 1] then 0.6 else 0.2)
      x[t] ~ Normal(x[t - 1], if jumps[t] then 2 else 0.01)
    }
    y ~ Normal(x, 0.5)
    """
    truth = ask(text, {"y": y}, "marginal(jumps, x)", "enumeration")
    using = "collapsed_gibbs(sample = [jumps], draws = 800, warmup = 20)"
    found = ask(text, {"y": y}, "marginal(jumps, x)", using)
    assert_close(found, found["jumps"].probs, truth["jumps"].probs, 0.5)
    assert_close(found, found["x"].mean, truth["x"].mean, truth["x"].sd)
    assert found["x"].sd == pytest.approx(truth["x"].sd, rel=0.1)


FUNNEL = """
data y[T]: real
scale ~ HalfNormal(1)
var x[T]: real
x[0] ~ Normal(0, 1)
for t in 1..<T { x[t] ~ Normal(x[t - 1], scale) }
y ~ Normal(x, 1)
"""
CHAIN = """
data y[T]: real
gap ~ Normal(1, 1)
var z[T]: bool
z[0] ~ Bernoulli(0.5)
for t in 1..<T { z[t] ~ Bernoulli(if z[t - 1] then 1 else 0.3) }
y ~ Normal(gap * z, 0.7)
"""
Y = np.array([0.2, -0.4, 1.5, 2.2])


def test_gradients_through_a_gaussian_chain():
    grid, steps = np.linspace(0.005, 5, 500), np.minimum.outer(range(4), range(4))
    priors = 1 + grid[:, None, None] ** 2 * steps
    logs = [stats.multivariate_normal.logpdf(Y, cov=prior + np.eye(4)) for prior in priors]
    weights = special.softmax(logs - grid**2 / 2)
    found = ask(
        FUNNEL, {"y": Y}, "marginal(scale, x)", "hmc(sample = [scale], draws = 600, chains = 2)"
    )
    assert_close(found, found["scale"].mean, weights @ grid, found["scale"].sd)
    means = priors @ np.linalg.solve(priors + np.eye(4), Y[:, None])
    assert_close(found, found["x"].mean, weights @ means[..., 0], found["x"].sd)
    assert found.diagnostics["gradients"] < 8 * 600  # a wrong gradient would need tiny steps


def test_gradients_through_a_finite_chain_with_zeros():
    paths = np.triu(np.ones((5, 4)))
    priors = np.array([0.5, 0.5 * 0.3, 0.5 * 0.7 * 0.3, 0.5 * 0.7**2 * 0.3, 0.5 * 0.7**3])
    grid = np.linspace(-4, 6, 500)
    weights = stats.norm.pdf(Y, grid[:, None, None] * paths, 0.7).prod(axis=2) * priors
    weights *= stats.norm.pdf(grid, 1)[:, None]
    weights /= weights.sum()
    found = ask(CHAIN, {"y": Y}, "marginal(gap, z)", "hmc(sample = [gap], draws = 600, chains = 2)")
    assert_close(found, found["gap"].mean, weights.sum(axis=1) @ grid, found["gap"].sd)
    assert_close(found, found["z"].probs[:, 1], weights.sum(axis=0) @ paths, 0.15)
    assert found.diagnostics["gradients"] < 8 * 600


@pytest.mark.parametrize("level", [0, 1e8])
def test_compiled_gradients_through_a_sum(monkeypatch, level):
    monkeypatch.setattr(policy, "mode", "compiled")
    y = np.random.default_rng(0).normal(0, 0.3, 60).cumsum()
    y += np.random.default_rng(1).normal(size=60)
    grid, steps = np.linspace(0.005, 2, 200), np.minimum.outer(range(60), range(60))
    logs = [stats.multivariate_normal.logpdf(y, cov=1 + s**2 * steps + np.eye(60)) for s in grid]
    found = ask(
        FUNNEL.replace("(0, 1)", f"({level}, 1)"), {"y": y + level}, "marginal(scale)", None
    )
    assert found.algorithms == ["hmc"]
    assert found.converged and found.diagnostics["draws"] < 10_000
    truth = special.softmax(logs - grid**2 / 2) @ grid
    assert_close(found, found["scale"].mean, truth, found["scale"].sd)


def test_a_cutset_of_a_grid():
    text = """
    data field[3, 3]: real
    var s[3, 3]: bool
    for i in 0..<3 { for j in 0..<3 { energy field[i, j] * s[i, j] } }
    for i in 0..<3 { for j in 0..<2 {
      energy s[i, j] != s[i, j + 1]
      energy s[j, i] != s[j + 1, i]
    } }
    """
    data = {"field": np.random.default_rng(0).normal(size=(3, 3))}
    found, truth = (
        ask(text, data, "marginal(s)", "collapsed_gibbs(draws = 600, warmup = 9)"),
        ask(text, data, "marginal(s)", "enumeration"),
    )
    assert_close(found, found["s"].probs, truth["s"].probs, 0.5)


@pytest.mark.parametrize(
    ("names", "complaint"), [("[x]", "scale cannot be integrated|no part"), ("[scal]", "'scal'")]
)
def test_a_split_that_cannot_be_made(names, complaint):
    with pytest.raises(Error, match=complaint):
        ask(FUNNEL, {"y": Y}, "marginal(x)", f"collapsed_gibbs(sample = {names})")


def test_selection_with_unknown_noise():
    x, y = (data := selection_data()).values()
    text = SELECTION.replace("]), 1)", "]), noise)") + "noise ~ LogNormal(0, 0.5)"
    grid, sets = np.exp(np.linspace(-2, 2.5, 60)), enumerated(2, 3, sum)[0]
    logs = [
        [
            stats.multivariate_normal.logpdf(y, cov=sd**2 * np.eye(8) + 300**2 * (x * used) @ x.T)
            + used.sum() * np.log(0.4 / 0.6)
            - 2 * np.log(sd) ** 2
            for sd in grid
        ]
        for used in sets
    ]
    weights = special.softmax(logs)
    using = "collapsed_gibbs(draws = 1600, chains = 2, warmup = 60)"
    found = ask(text, data, "marginal(used, noise)", using)
    assert_states(found, "used", sets, weights.sum(axis=1))
    assert_close(found, found["noise"].mean, weights.sum(axis=0) @ grid, found["noise"].sd)


def test_a_mixture_far_from_zero():
    text = """
    data y[N]: real
    data level: real
    var centre[2]: real ~ Normal([level - 1, level + 1], 1)
    var z[N]: 0..<2 ~ Categorical([0.5, 0.5])
    for i in 0..<N { y[i] ~ Normal(centre[z[i]], 1) }
    """

    def log_weight(z):
        return stats.multivariate_normal.logpdf(Y, 2 * z - 1, np.eye(4) + (z[:, None] == z))

    using = "collapsed_gibbs(draws = 800, warmup = 20)"
    found = ask(text, {"y": Y + 1e9, "level": 1e9}, "marginal(z)", using)
    assert_states(found, "z", *enumerated(2, 4, log_weight))


def test_selection_among_many_is_collapsed_by_default(monkeypatch):
    monkeypatch.setattr(policy, "mode", "compiled")
    generator = np.random.default_rng(0)
    x = generator.normal(size=(60, 32))
    x[:, 1] = x[:, 0]
    data = {"x": x, "y": 3 * x[:, 0] + generator.normal(size=60)}
    found = ask(SELECTION.replace("300", "1e8"), data, "marginal(used)", None)
    assert found.algorithms[0] == "collapsed_gibbs"
    assert_close(found, found["used"].probs[:, 1], [0.5] * 2 + [0] * 30, 0.5)


@pytest.mark.parametrize("kind", ["Gaussian", "finite"])
def test_gradients_match_differences(monkeypatch, kind):
    made, start = [], CollapsedNuts.start

    def noting(block, state, generator):
        made.append(start(block, state, generator))
        return made[-1]

    monkeypatch.setattr(CollapsedNuts, "start", noting)
    text, name = (FUNNEL, "scale") if kind == "Gaussian" else (CHAIN, "gap")
    with pytest.raises(NotConverged):
        ask(text, {"y": Y}, f"marginal({name})", f"hmc(sample = [{name}], draws = 4, warmup = 1)")
    function, own, slope = made[0].functions[0], made[0].own, np.zeros(1)
    low, high, _ = (function(own, np.array([0.3 + h]), slope) for h in (-1e-5, 1e-5, 0))
    assert slope[0] == pytest.approx((high - low) / 2e-5, rel=1e-6)


@pytest.mark.parametrize("algorithm", ["collapsed_gibbs", "hmc", "rbpf"])
@pytest.mark.parametrize(
    ("names", "message"),
    [("y", "cannot sample 'y', which is no hidden"), ("", "given nothing; sample it too$")],
)
def test_a_split_that_cannot_be_is_refused_alike(algorithm, names, message):
    source = """
        data y[T]: real = [0.1, 0.3, 4.0]
        var jumps[T]: bool ~ Bernoulli(0.1)
        var x[T]: real
        x[0] ~ Normal(0, 1)
        for t in 1..<T { x[t] ~ Normal(x[t-1], if jumps[t] then 3 else 0.1) }
        y ~ Normal(x, 0.3)"""
    with pytest.raises(pgmlang.Error, match=f"(?m){message}"):
        pgmlang.loads(source).compile("marginal(x)", using=f"{algorithm}(sample = [{names}])")


def test_a_row_of_a_batch_that_leaves_nothing_to_integrate_is_answered():
    model = pgmlang.loads("x ~ Normal(0, 1)\ny ~ Cauchy(x, 0.5)\nw ~ Cauchy(x, 0.5)")
    rows = {"y": [0.3, 2.0, None], "w": [None, 2.5, 1.0]}
    batch = model.compile("marginal(x)", given=list(rows), seed=1).run_batch(rows)
    grid = np.linspace(-8, 8, 1601)
    for mean, readings in zip(batch["x"].mean, [[0.3], [2.0, 2.5], [1.0]], strict=True):
        weights = np.exp(-(grid**2) / 2) / (0.25 + (grid[:, None] - readings) ** 2).prod(axis=1)
        assert mean == pytest.approx(weights @ grid / weights.sum(), abs=0.1)
