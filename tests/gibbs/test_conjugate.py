"""Terms and expectations against the density itself; families against SciPy."""

import numpy as np
import pytest
from scipy import stats

import pgmlang
from pgmlang.distributions import exponential as families
from pgmlang.expr.build import constant
from pgmlang.expr.evaluate import DTYPES, Rows, value_of
from pgmlang.expr.nodes import Random
from pgmlang.graph.families import Definition, defined_elements
from pgmlang.views.conjugate.expectation import Expectation
from pgmlang.views.conjugate.view import conjugate_view

SCALE = np.array([[2.0, 0.3], [0.3, 1.0]])


@pytest.mark.parametrize(
    ("family", "arguments", "truth"),
    [
        (families.NORMAL, (1.0, 2.0), stats.norm(1, 2)),
        (families.LOG_NORMAL, (0.3, 0.5), stats.lognorm(0.5, scale=np.exp(0.3))),
        (families.gamma_power(1), (3.0, 2.0), stats.gamma(3, scale=0.5)),
        (families.gamma_power(-1), (5.0, 2.0), stats.invgamma(5, scale=2)),
        (families.gamma_power(-2), (3.0, 4.0), stats.gengamma(3, -2, scale=2)),
        (families.BETA, (2.0, 3.5), stats.beta(2, 3.5)),
        (families.DIRICHLET, ([2.0, 3.0, 4.0],), stats.dirichlet([2, 3, 4])),
        (families.MV_NORMAL, ([1.0, 2.0], SCALE), stats.multivariate_normal([1, 2], SCALE)),
        (families.WISHART, (6.0, SCALE), stats.wishart(6, SCALE)),
        (families.INVERSE_WISHART, (9.0, SCALE), stats.invwishart(9, SCALE)),
    ],
)
def test_a_family_is_its_distribution(family, arguments, truth):
    natural = family.natural(*map(constant, arguments))
    for found, given in zip(family.arguments(*natural), arguments, strict=True):
        assert value_of(found) == pytest.approx(np.array(given))
    draws = truth.rvs(4000, random_state=1)
    leaf = Random("x", -1, draws.shape[1:], "real")
    rows = Rows({leaf: draws}, len(draws))
    density = -value_of(family.log_normaliser(*natural))
    for statistic, own, mean in zip(
        family.statistics, natural, family.expected(*natural), strict=True
    ):
        values = rows.column(statistic.of(leaf))
        density = density + (values * value_of(own)).reshape(len(draws), -1).sum(axis=1)
        error = values.std(axis=0) / np.sqrt(len(draws))
        assert (np.abs(values.mean(axis=0) - value_of(mean)) < 4.5 * error).all()
    assert density[:5] == pytest.approx([truth.logpdf(draw) for draw in draws[:5]])
    peak = truth.logpdf(value_of(family.mode(*natural)))
    assert density.max() <= peak + 1e-9 < density.max() + 0.5


def some_value(variable, generator):
    shape, kind = variable.shape, variable.domain.kind
    if variable.domain.finite:
        return generator.choice(variable.domain.numbers, shape)
    if kind == "simplex":
        return generator.dirichlet(np.ones(shape[-1]), shape[:-1])
    if kind == "covariance":
        root = generator.normal(size=shape)
        return root @ root.mT + np.eye(shape[-1])
    return generator.uniform(0.1, 0.9, shape)


def bound(graph, numbers):
    return Rows(
        {v.node: numbers[v.ids].astype(DTYPES[v.domain.number_kind])[None] for v in graph.variables}
    )


def log_density(graph, numbers):
    numbers, total = numbers.copy(), 0.0
    for family in graph.families:
        if isinstance(family, Definition):
            scalar = family.by_element
            rows = bound(graph, numbers).expand(scalar.plate)
            numbers[defined_elements(scalar)[:, 0]] = rows.column(scalar.value)
    for family in graph.families:
        if not isinstance(family, Definition):
            total += bound(graph, numbers).expand(family.plate).column(family.log_weight).sum()
    return total


def some_state(graph, generator):
    numbers = np.nan_to_num(graph.data)
    for variable in graph.variables:
        if variable.role in ("var", "param"):
            numbers[variable.ids] = some_value(variable, generator)
    return numbers


MODELS = {
    "spellings": (
        """
        data y[3]: real = [0.5, 1.5, -1]
        m ~ Normal(0, 3)
        t ~ Gamma(2, 2)
        v ~ InverseGamma(3, 2)
        param s: positive
        sd = 1 / sqrt(4 * t)
        def line(u, i) = 2 - u / 3 * i
        for i in 0..<3 {
          centre = line(m, i)
          y[i] ~ Normal(centre, sd)
        }
        a ~ Normal(m + m, variance = 2 * v)
        b ~ LogNormal(a, s)
        """,
        {"m": "Normal", "t": "Gamma", "v": "Gamma", "s": "Gamma", "a": "Normal", "b": "LogNormal"},
    ),
    "gates": (
        """
        data y[4]: real = [0.5, 1.5, -1, 2]
        data n[4]: int = [0, 3, 1, 2]
        p ~ Uniform(0, 1)
        var w[2, 3]: simplex ~ Dirichlet([1, 2, 3])
        var mu[3]: real ~ Normal(0, 2)
        var r[2]: positive ~ Exponential(2)
        var on[4]: bool ~ Bernoulli(1 - p)
        var c[4]: 0..1 ~ Categorical([p, 1 - p])
        var z[4]: 0..2
        for i in 0..<4 {
          z[i] ~ Categorical(w[c[i]])
          y[i] ~ if on[i] then Normal(mu[z[i]] - mu[0], 1) else Cauchy(0, 1)
          n[i] ~ Poisson((i + 1) * (if on[i] then r[0] else r[1]))
        }
        """,
        {
            "p": "Beta",
            "w": "Dirichlet",
            "mu": "Normal",
            "r": "Gamma",
            "on": "Categorical",
            "z": "Categorical",
        },
    ),
    "vectors": (
        """
        data x[3, 2]: real = [[1, 2], [0, 1], [-1, 0.5]]
        data y[3]: real = [1, 0, 2]
        var b[2]: real ~ Normal(0, 1)
        t ~ Gamma(2, 1)
        var P[2, 2]: covariance ~ Wishart(4, eye(2))
        var C[2, 2]: covariance ~ InverseWishart(5, eye(2))
        var m[2]: real ~ MvNormal(b, precision = t * P)
        var u[3, 2]: real
        u[0] ~ MvNormal(m, C / t)
        for i in 1..2 { u[i] ~ MvNormal([[1, 1], [0, 1]] @ u[i - 1], C) }
        y ~ Normal(x @ b, precision = t)
        """,
        {
            "b": "Normal",
            "t": "Gamma",
            "P": "Wishart",
            "C": "InverseWishart",
            "m": "MvNormal",
            "u": "MvNormal",
        },
    ),
    "aliases": (
        """
        data to[3]: int = [1, 1, 0]
        var x[3]: real ~ Normal(0, 1)
        var s[3]: 1..3
        for i in 0..<3 {
          energy (x[i] + 2 * x[to[i]] - 1)^2
          energy 0.3 * s[i] * s[to[i]]
        }
        """,
        {"x": "Normal", "s": "Categorical"},
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_terms_give_the_change_in_the_density(name):
    text, expected = MODELS[name]
    graph, generator = pgmlang.loads(text).graph, np.random.default_rng(0)
    for variable_name, distribution in expected.items():
        variable = graph.by_name[variable_name]
        found = conjugate_view(graph).conditional(variable)
        assert not found.others
        assert found.family.distribution.name == distribution
        before, fresh = some_state(graph, generator), some_value(variable, generator)
        for draw in np.ndindex(found.draws):
            after = before.copy()
            after[variable.ids[draw]] = fresh[draw]
            change = 0.0
            for statistic in found.statistics:
                natural = found.natural(statistic, found.terms, bound(graph, before))[draw]
                for sign, numbers in ((1, after), (-1, before)):
                    value = numbers[variable.ids[draw]]
                    if statistic == families.STATE:
                        own = variable.domain.numbers == value
                    else:
                        own = value_of(statistic.of(constant(value)))
                    change += sign * (natural * own).sum()
            truth = log_density(graph, after) - log_density(graph, before)
            assert change == pytest.approx(truth, abs=1e-9), variable_name


@pytest.mark.parametrize(
    "use",
    [
        "y ~ Normal(x^2, 1)",
        "y ~ Normal(0, variance = 1 + x)",
        "y ~ Normal(abs(x - 1), 1)",
        "y ~ Bernoulli(min(x, 1))",
        "y ~ Bernoulli(x / (1 + x))",
        "y ~ Gamma(x, 1)",
        "require x < 2",
        "y ~ Truncated(Exponential(x), 0, 1)",
        "y ~ Normal(if x > 1 then 0 else 1, 1)",
        "var r[3]: real\nr[0] = x\nfor i in 1..2 { r[i] = r[i - 1]^2 }\ny ~ Normal(r[2], 1)",
    ],
)
def test_what_is_not_conjugate_is_not_called_so(use):
    graph = pgmlang.loads(f"x ~ Gamma(2, 1)\n{use}").graph
    found = conjugate_view(graph).conditional(graph.by_name["x"])
    assert found.others or found.family is None


@pytest.mark.parametrize("name", ["spellings", "gates", "vectors", "aliases"])
def test_expected_terms_are_averages_over_independent_draws(name):
    """Each draw takes one of two values, so a sample of states has known moments."""
    text, expected = MODELS[name]
    graph, generator = pgmlang.loads(text).graph, np.random.default_rng(1)
    view = conjugate_view(graph)
    ranks = {
        variable: view.rank_of(variable) for variable in graph.variables if variable.role == "var"
    }
    ends = some_state(graph, generator), some_state(graph, generator)
    ends[1][:] = np.where(graph.elements_where(ranks.__contains__), ends[1], ends[0])
    mean = Expectation(view, ranks)
    conditionals = [view.conditional(graph.by_name[own]) for own in expected]
    terms = [[mean.term(term) for term in found.terms] for found in conditionals]

    def moment(variable, statistic, numbers):
        values = numbers[variable.ids]
        if statistic == families.STATE:
            return values[..., None] == variable.domain.numbers
        draws = view.conditional(variable).draws
        each = [value_of(statistic.of(constant(values[at]))) for at in np.ndindex(draws)]
        return np.reshape(each, view.conditional(variable).shape_of(statistic))

    moments = {
        leaf: np.mean([moment(*key, end) for end in ends], axis=0)[None]
        for key, leaf in mean.moments.items()
    }
    values = Rows(bound(graph, ends[0]).bound | moments)
    states = np.tile(ends[0], (150, 1))
    for variable in ranks:
        for draw in np.ndindex(view.conditional(variable).draws):
            ids = np.ravel(variable.ids[draw])
            states[np.ix_(generator.permutation(150) < 75, ids)] = ends[1][ids]
    for found, own in zip(conditionals, terms, strict=True):
        for statistic in found.statistics:
            sample = np.array(
                [found.natural(statistic, found.terms, bound(graph, s)) for s in states]
            )
            gap = np.abs(found.natural(statistic, own, values) - sample.mean(axis=0))
            assert (gap <= 4 * sample.std(axis=0) / np.sqrt(150) + 1e-8).all(), found.variable.name
