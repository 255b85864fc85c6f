"""Each distribution's generated density, gradient and sampler, against SciPy."""

import numpy as np
import pytest
from scipy import stats

from pgmlang.base.kernel import policy
from pgmlang.codegen.draws import draw
from pgmlang.codegen.variates import bits, streams
from pgmlang.codegen.writer import Writer
from pgmlang.distributions import DISTRIBUTIONS, Choice, Relabelled, Simple, Truncated
from pgmlang.expr.build import as_expr, constant, gather, stack
from pgmlang.expr.nodes import Loop, Symbol
from tests.codegen.functions import differences, differentiated, vector

X = vector(3)
POINT = np.array([0.4, 1.7, 0.3])
A, B, VALUE = (gather(X, [constant(k)]) for k in range(3))
DRAWS = 20_000
LEAST_P = 1e-4


def law(name, *arguments):
    names = tuple(parameter.name for parameter in DISTRIBUTIONS[name].parameters)
    return Simple(DISTRIBUTIONS[name], names, tuple(map(as_expr, arguments)))


def matrix(a, b, join):
    return join([join([b, a]), join([a, b + 1])])


class Between:
    """The truth about a truncated law."""

    def __init__(self, base, low, high):
        self.base, self.after, self.high = base, low - hasattr(base, "pmf"), high
        self.mass = base.sf(self.after) - base.sf(high)

    def cdf(self, x):
        return (
            self.base.sf(self.after) - self.base.sf(np.clip(x, self.after, self.high))
        ) / self.mass


def truncated(base, low, high):
    return Truncated(base, as_expr(low), as_expr(high))


# For each name: our law over A and B, SciPy's over a and b, and a value if it is not VALUE.
CASES = {
    "Normal": (law("Normal", A, B), stats.norm, None),
    "Cauchy": (law("Cauchy", A, B), stats.cauchy, None),
    "Laplace": (law("Laplace", A, B), stats.laplace, None),
    "StudentT": (law("StudentT", B, A, B), lambda a, b: stats.t(b, a, b), None),
    "HalfNormal": (law("HalfNormal", B), lambda a, b: stats.halfnorm(0, b), None),
    "HalfCauchy": (law("HalfCauchy", B), lambda a, b: stats.halfcauchy(0, b), None),
    "LogNormal": (law("LogNormal", A, B), lambda a, b: stats.lognorm(b, 0, np.exp(a)), None),
    "Exponential": (law("Exponential", B), lambda a, b: stats.expon(0, 1 / b), None),
    "Gamma": (law("Gamma", A, B), lambda a, b: stats.gamma(a, 0, 1 / b), None),
    "InverseGamma": (law("InverseGamma", B, A), lambda a, b: stats.invgamma(b, 0, a), None),
    "Beta": (law("Beta", A, B), stats.beta, None),
    "Uniform": (law("Uniform", -A, B), lambda a, b: stats.uniform(-a, a + b), None),
    "VonMises": (law("VonMises", A, B), lambda a, b: stats.vonmises(b, a), None),
    "Bernoulli": (law("Bernoulli", A), lambda a, b: stats.bernoulli(a), True),
    "Categorical": (
        law("Categorical", stack([A, A / 2, 1 - 1.5 * A])),
        lambda a, b: stats.rv_discrete(values=([0, 1, 2], [a, a / 2, 1 - 1.5 * a])),
        1,
    ),
    "DiscreteUniform": (law("DiscreteUniform", -2, 4), lambda a, b: stats.randint(-2, 5), 3),
    "Binomial": (law("Binomial", 500, A), lambda a, b: stats.binom(500, a), 190),
    "Poisson": (law("Poisson", 40 * B), lambda a, b: stats.poisson(40 * b), 70),
    "Geometric": (law("Geometric", A), lambda a, b: stats.geom(a, -1), 2),
    "NegativeBinomial": (law("NegativeBinomial", B, A), lambda a, b: stats.nbinom(b, a), 3),
    "Multinomial": (
        law("Multinomial", 9, stack([A, A / 2, 1 - 1.5 * A])),
        lambda a, b: stats.multinomial(9, [a, a / 2, 1 - 1.5 * a]),
        [2, 3, 4],
    ),
    "Dirichlet": (
        law("Dirichlet", stack([A, B])),
        lambda a, b: stats.dirichlet([a, b]),
        [0.3, 0.7],
    ),
    "MvNormal": (
        law("MvNormal", stack([A, B]), matrix(A, B, stack)),
        lambda a, b: stats.multivariate_normal([a, b], matrix(a, b, np.array)),
        [0.1, -0.5],
    ),
    "Wishart": (
        law("Wishart", 3 * B, matrix(A, B, stack)),
        lambda a, b: stats.wishart(3 * b, matrix(a, b, np.array)),
        [[2.0, 0.3], [0.3, 1.0]],
    ),
    "InverseWishart": (
        law("InverseWishart", 3 * B, matrix(A, B, stack)),
        lambda a, b: stats.invwishart(3 * b, matrix(a, b, np.array)),
        [[2.0, 0.3], [0.3, 1.0]],
    ),
    "Truncated": (
        truncated(law("Normal", A, B), -A, B),
        lambda a, b: stats.truncnorm(-2 * a / b, 1 - a / b, a, b),
        None,
    ),
    "Relabelled": (
        Relabelled(law("Categorical", stack([A, 1 - A])), np.array([3, 7])),
        lambda a, b: stats.rv_discrete(values=([3, 7], [a, 1 - a])),
        7,
    ),
    "Choice": (
        Choice(A < B, (law("Normal", A, B), law("Exponential", B))),
        lambda a, b: stats.expon(0, 1 / b),
        None,
    ),
}
# Rejection would take for ever on these.
FAR_TAILS = {
    "far above": (
        truncated(law("Normal", A, 1.0), 12.0, np.inf),
        lambda a, b: stats.truncnorm(12 - a, np.inf, a),
    ),
    "far count": (
        truncated(law("Poisson", B), 12, 14),
        lambda a, b: Between(stats.poisson(b), 12, 14),
    ),
}
SAMPLED = {name: case[:2] for name, case in CASES.items()} | FAR_TAILS


def test_every_distribution_has_a_case():
    assert set(DISTRIBUTIONS) <= set(CASES)


@pytest.fixture(scope="module")
def densities():
    values = ((ours, VALUE if x is None else constant(x)) for ours, _, x in CASES.values())
    return differentiated(X, [ours.log_density(x) for ours, x in values])


@pytest.mark.parametrize("name", CASES)
def test_density_and_gradient(densities, name):
    ours, theirs, value = CASES[name]

    def truth(point):
        frozen = theirs(*point[:2])
        return (frozen.logpmf if ours.discrete else frozen.logpdf)(
            point[2] if value is None else value
        )

    found, gradient = densities(list(CASES).index(name), POINT)
    assert found == pytest.approx(truth(POINT), rel=1e-10)
    assert gradient == pytest.approx(differences(truth, POINT), rel=1e-6, abs=1e-6)


@pytest.fixture(scope="module")
def sample():
    """One function draws from every law, as many times as `state[0]` says."""
    writer = Writer()
    writer.place(X, "given")
    for number, (ours, _) in enumerate(SAMPLED.values()):
        k, out = Symbol(""), writer.window("result", 0, (DRAWS, *ours.shape))
        with writer.stage(f"if index == {number}"):
            count = writer.held(writer.value(writer.window("state", 0, (), "int")))
            with writer.rows((Loop(k, constant(0), count),)):
                draw(writer, ours, gather(out, [k]))
    function = writer.finish()

    def run(name, count, point=POINT):
        stream, result = (
            streams(np.random.default_rng(5), 1)[0],
            np.empty((count, *SAMPLED[name][0].shape)),
        )
        index = list(SAMPLED).index(name)
        return function(np.array([count], float), point, result.ravel(), stream, index), result

    return run


@pytest.mark.parametrize("name", SAMPLED)
def test_sampler(sample, name, compiled):
    (ours, theirs), (weight, draws) = SAMPLED[name], sample(name, DRAWS)
    truth, rng = theirs(*POINT[:2]), np.random.default_rng(0)
    assert weight == 0
    if ours.shape:
        direction = rng.normal(size=draws[0].size)
        both = draws, truth.rvs(size=DRAWS, random_state=rng)
        projected = ((part.reshape(DRAWS, -1) @ direction).round(9) for part in both)
        assert stats.ks_2samp(*projected, method="asymp").pvalue > LEAST_P
    else:
        below = truth.cdf(draws - ours.discrete)
        levels = below + rng.random(DRAWS) * (truth.cdf(draws) - below)
        assert stats.kstest(levels, "uniform").pvalue > LEAST_P
        assert not ours.discrete or (draws % 1 == 0).all()


@pytest.mark.parametrize("name", SAMPLED)
def test_a_seed_gives_the_same_draws_interpreted_and_compiled(sample, name, monkeypatch):
    slow = sample(name, 5)[1]
    monkeypatch.setattr(policy, "mode", "compiled")
    assert sample(name, 5)[1] == pytest.approx(slow, rel=1e-9)


@pytest.mark.parametrize("name", [name for name in CASES if name != "DiscreteUniform"])
@pytest.mark.parametrize("bad", [-1.0, np.nan, np.inf])
def test_arguments_that_are_not_valid_give_no_weight(sample, densities, name, bad, mode):
    point = np.array([bad, bad, 0.3])
    assert sample(name, 2, point)[0] == -np.inf
    if policy.mode == "interpreted":
        assert densities(list(CASES).index(name), point)[0] == -np.inf


def test_the_stream_is_numpys_sfc64():
    generator = np.random.SFC64(3)
    stream = generator.state["state"]["state"].copy()
    assert [bits.sized(1)(stream) for _ in range(5)] == generator.random_raw(5).tolist()
