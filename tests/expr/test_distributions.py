import numpy as np
import pytest
from scipy import stats

from pgmlang.base.errors import ModelError
from pgmlang.distributions import DISTRIBUTIONS, Relabelled, Simple, Truncated, choose
from pgmlang.expr.build import constant
from pgmlang.expr.evaluate import Rows, value_of
from pgmlang.expr.nodes import Symbol

S = np.array([[2.0, 0.5], [0.5, 1.0]])


def law(name, **arguments):
    return Simple(DISTRIBUTIONS[name], tuple(arguments), tuple(map(constant, arguments.values())))


def at(points, function):
    x = Symbol("x", kind="real" if points.dtype.kind == "f" else "int")
    return Rows({x: points}, len(points)).column(function(x))


SCALAR = [
    (law("Bernoulli", p=0.3), stats.bernoulli(0.3)),
    (law("Bernoulli", logit=-1.0), stats.bernoulli(1 / (1 + np.e))),
    (law("Categorical", probs=[0.2, 0, 0.8]), stats.rv_discrete(values=([0, 2], [0.2, 0.8]))),
    (law("Categorical", logits=[0, np.log(3)]), stats.bernoulli(0.75)),
    (law("DiscreteUniform", low=-1, high=3), stats.randint(-1, 4)),
    (law("Binomial", n=5, p=0.3), stats.binom(5, 0.3)),
    (law("Binomial", n=5, p=1), stats.binom(5, 1)),
    (law("Poisson", rate=2.5), stats.poisson(2.5)),
    (law("Geometric", p=0.3), stats.geom(0.3, loc=-1)),
    (law("NegativeBinomial", n=2.5, p=0.3), stats.nbinom(2.5, 0.3)),
    (
        Relabelled(law("Categorical", probs=[0.25, 0.75]), np.array([0, 3])),
        stats.rv_discrete(values=([0, 3], [0.25, 0.75])),
    ),
    (Truncated(law("DiscreteUniform", low=0, high=9), *map(constant, (2, 4))), stats.randint(2, 5)),
    (law("Normal", mean=1, sd=2), stats.norm(1, 2)),
    (law("Normal", mean=1, variance=4), stats.norm(1, 2)),
    (law("Normal", mean=1, precision=0.25), stats.norm(1, 2)),
    (law("Cauchy", loc=1, scale=2), stats.cauchy(1, 2)),
    (law("Laplace", loc=1, scale=2), stats.laplace(1, 2)),
    (law("StudentT", df=3, loc=1, scale=2), stats.t(3, 1, 2)),
    (law("HalfNormal", sd=2), stats.halfnorm(scale=2)),
    (law("HalfCauchy", scale=2), stats.halfcauchy(scale=2)),
    (law("LogNormal", mean=1, sd=2), stats.lognorm(2, scale=np.e)),
    (law("Exponential", rate=2), stats.expon(scale=0.5)),
    (law("Gamma", shape=2.5, rate=2), stats.gamma(2.5, scale=0.5)),
    (law("Gamma", shape=2.5, scale=2), stats.gamma(2.5, scale=2)),
    (law("InverseGamma", shape=2.5, scale=2), stats.invgamma(2.5, scale=2)),
    (law("Beta", a=2, b=3.5), stats.beta(2, 3.5)),
    (law("Uniform", low=-1, high=2), stats.uniform(-1, 3)),
    (law("VonMises", mean=0.2, concentration=2), stats.vonmises(2, 0.2)),
    (Truncated(law("Normal", mean=0, sd=1), *map(constant, (0.1, 2))), stats.truncnorm(0.1, 2)),
]


@pytest.mark.parametrize(("ours", "theirs"), SCALAR)
def test_densities_and_tails_agree_with_scipy(ours, theirs):
    points = np.arange(-2, 8) if ours.discrete else np.array([-2.5, -0.3, 0.0, 0.2, 0.9, 1.5, 3.0])
    density = theirs.pmf if ours.discrete else theirs.pdf
    assert np.exp(at(points, ours.log_density)) == pytest.approx(density(points))
    for upper, tail in ((False, theirs.cdf), (True, theirs.sf)):
        found = at(points, lambda x, upper=upper: ours.log_tail(x, upper))
        assert np.exp(found) == pytest.approx(tail(points))


@pytest.mark.parametrize(
    ("ours", "x", "expected"),
    [
        (law("MvNormal", mean=[0, 1], covariance=S), [1, 2], stats.multivariate_normal([0, 1], S)),
        (
            law("MvNormal", mean=[0, 1], precision=np.linalg.inv(S)),
            [1, 2],
            stats.multivariate_normal([0, 1], S),
        ),
        (
            law("MvNormal", mean=[0, 0], covariance=[[1, 3], [3, 9]]),
            [1, 3],
            stats.multivariate_normal([0, 0], [[1, 3], [3, 9]], allow_singular=True),
        ),
        (law("Dirichlet", alpha=[2, 1, 4]), [0.2, 0.3, 0.5], stats.dirichlet([2, 1, 4])),
        (law("Wishart", df=4, scale=S), [[3, 1], [1, 2]], stats.wishart(4, S)),
        (law("InverseWishart", df=4, scale=S), [[3, 1], [1, 2]], stats.invwishart(4, S)),
        (law("Multinomial", n=3, probs=[0.4, 0.6]), [2, 1], stats.multinomial(3, [0.4, 0.6])),
    ],
)
def test_multivariate_densities_agree_with_scipy(ours, x, expected):
    density = expected.logpmf if ours.discrete else expected.logpdf
    assert value_of(ours.log_density(constant(x))) == pytest.approx(density(x))


def test_far_tails_do_not_round_to_zero():
    assert value_of(law("Bernoulli", logit=900).log_density(constant(False))) == -900
    assert value_of(law("Categorical", logits=[0, 900]).log_density(constant(0))) == -900
    far = Truncated(law("Normal", mean=0, sd=1), constant(50.0), constant(np.inf))
    expected = stats.truncnorm(50, np.inf).logpdf(50.1)
    assert value_of(far.log_density(constant(50.1))) == pytest.approx(expected)


def test_a_choice_ignores_the_bad_arguments_of_an_untaken_branch():
    which = Symbol("which", 2)
    mixed = choose(which, [law("Normal", mean=0, sd=-1), law("Exponential", rate=2)])
    density = mixed.log_density(constant(1.0))
    assert Rows({which: np.array([1])}).value(density) == pytest.approx(np.log(2) - 2)
    with pytest.raises(ModelError, match="the sd of Normal must be above 0 and finite; here: -1"):
        Rows({which: np.array([0])}).value(density)
