"""Posteriors with funnels, several modes, walls or gaps, against quadrature and closed forms."""

import math

import numpy as np
import pytest
from scipy import special, stats

import pgmlang


def load(text, **data):
    return pgmlang.loads(text.replace("; ", "\n"), data=data)


def assert_expectation(model, expression, truth, **options):
    answer = model.query(f"expect({expression})", seed=1, **options)
    assert abs(answer.value - truth) < 4 * answer.diagnostics["mcse"]


def line_mean(density, low, high, value=lambda x: x):
    x = np.linspace(low, high, 40001)
    return np.average(value(x), weights=density(x))


def test_a_beta_hierarchy_reaches_the_neck_of_its_funnel():
    counts = np.array([3, 5, 4, 6, 2, 5, 4, 7])
    model = load(
        "data k[8]: int; size ~ LogNormal(3, 2); "
        "var p[8]: probability ~ Beta(0.2 * size, 0.8 * size); k ~ Binomial(20, p)",
        k=counts,
    )

    def density(log_size):
        groups = stats.betabinom(20, 0.2 * np.exp(log_size), 0.8 * np.exp(log_size))
        return stats.norm(3, 2).pdf(log_size) * groups.pmf(counts[:, None]).prod(axis=0)

    assert_expectation(model, "log(size)", line_mean(density, -6, 16), using="hmc(draws = 2000)")


def test_a_mode_far_from_every_start_is_found():
    model = load("x ~ Normal(0, 100); y ~ Normal(abs(x - 100), 1); observe y = 60")
    truth = line_mean(
        lambda x: stats.norm(0, 100).pdf(x) * stats.norm(abs(x - 100)).pdf(60), 0, 200
    )
    assert_expectation(model, "x", truth)


def test_modes_are_crossed_where_their_label_is_summed_out():
    model = load(
        "far ~ Bernoulli(0.3); x ~ Normal(if far then 200 else 0, 1); "
        "y ~ Cauchy(x, 100); observe y = 100"
    )
    assert_expectation(model, "far", 0.3, using="hmc")


def test_an_angle_is_sampled_at_both_ends_of_its_turn():
    angles = np.tile([3.1, -3.1, 3.13], 40)
    model = load("data a[N]: real; m ~ VonMises(0, 0.1); a ~ VonMises(m, 4)", a=angles)

    def density(m):
        return np.exp(0.1 * np.cos(m) + 4 * (np.cos(angles[:, None] - m) - 1).sum(axis=0))

    assert_expectation(model, "m > 0", line_mean(density, -math.pi, math.pi, lambda m: m > 0))


def test_a_beta_keeps_the_mass_that_rounds_to_one():
    model = load(
        "data y[30]: real; var p[30]: probability ~ Beta(0.05, 0.05); y ~ Normal(p, 1)",
        y=np.full(30, 0.5),
    )
    assert_expectation(model, "sum(p) / 30", 0.5)


def test_many_constraints_do_not_stall_the_other_unknowns():
    model = load(
        "m ~ Normal(0, 1); var z[30]: real ~ Normal(m, 1); "
        "for i in 0..<30 { require (z[i] > 0) == (i < 20) }"
    )
    normal = stats.norm()
    truth = line_mean(lambda m: normal.pdf(m) * normal.cdf(m) ** 20 * normal.sf(m) ** 10, -3, 3)
    assert_expectation(model, "m", truth)


def test_no_chain_starts_where_it_cannot_climb_out():
    model = load("data y[30]: int; var u[30]: real; y ~ Poisson(exp(u))", y=np.full(30, 5))
    assert_expectation(model, "u[0]", special.digamma(5), using="hmc(draws = 2000)")


def test_a_long_normal_vector_of_unknown_scale_is_not_centred():
    model = load(
        "s ~ HalfNormal(1); f ~ MvNormal(zeros(6), s^2 * (eye(6) + 1)); "
        "y ~ Normal(f[0], 1); observe y = 1"
    )
    truth = line_mean(
        lambda s: stats.norm.pdf(s) * stats.norm(0, np.sqrt(1 + 2 * s**2)).pdf(1),
        0,
        8,
        lambda s: s < 0.2,
    )
    assert_expectation(model, "s < 0.2", truth, using="hmc")


def test_a_mean_that_does_not_exist_has_not_converged():
    model = load("x ~ Cauchy(0, 1); y ~ Bernoulli(logit = x); observe y = true")
    with pytest.raises(pgmlang.NotConverged, match="may not exist"):
        model.query("expect(x)", seed=1, using="hmc(draws = 40000)")


@pytest.mark.parametrize(
    ("law", "kind", "seen", "mean", "log_evidence"),
    [
        (
            "MvNormal(zeros(3), eye(3) + 1)",
            "real",
            2.0,
            1.0,
            stats.norm(0, math.sqrt(2)).logpdf(2),
        ),
        ("Dirichlet([2, 1, 3])", "real", 0.2, 0.2, stats.beta(2, 4).logpdf(0.2)),
        ("Multinomial(10, [0.5, 0.1, 0.4])", "int", 5, 1.0, stats.binom(10, 0.5).logpmf(5)),
    ],
)
def test_the_rest_of_a_partly_observed_vector_is_drawn(law, kind, seen, mean, log_evidence):
    model = load(f"data y[3]: {kind}; y ~ {law}", y=[seen, None, None])
    answer = model.query("expect(y[1])", seed=1, using="likelihood_weighting(draws = 4000)")
    assert answer.value == pytest.approx(mean, abs=4 * 1.3 * mean / math.sqrt(4000))
    assert answer.log_evidence == pytest.approx(log_evidence)


def test_a_gap_in_a_vector_is_not_read_as_a_value():
    model = load(
        "data y[2]: real; m ~ Normal(0, 1); y ~ MvNormal([m, m], [[1, 0.5], [0.5, 1]])",
        y=[2.0, None],
    )
    answer = model.query("expect(m)", seed=1, using="likelihood_weighting")
    assert answer.value == pytest.approx(1, abs=4 * math.sqrt(0.5 / answer.diagnostics["ess"]))


def test_zeros_that_tie_too_many_variables_do_not_trap_the_chains():
    model = load(
        "var a[44]: bool ~ Bernoulli(0.5); var b[44, 44]: 0..2; rare ~ Bernoulli(0.1); "
        "for i in 0..<44, j in 0..<44 { b[i, j] ~ Categorical("
        "if a[i] == a[j] then [1, 0, 0] else if rare then [0, 1, 0] else [0, 0, 1]) }; "
        "data seen[44, 44]: bool; seen ~ Bernoulli(0.5 + 1e-9 * b)",
        seen=np.ones((44, 44), bool),
    )
    answer = model.query("sample(rare, n = 1000)", seed=1)
    assert answer.diagnostics["restarts"] >= 100
    assert answer.draws["rare"].mean() == pytest.approx(0.1, abs=4 * math.sqrt(0.09 / 1000))


def test_a_dirichlet_hierarchy_reaches_the_neck_of_its_funnel():
    counts = [[2, 3, 5]] * 4 + [[3, 2, 5]] * 4
    counts, base, logs = np.array(counts), np.array([0.2, 0.3, 0.5]), np.linspace(-8, 14, 4001)
    alpha = np.exp(logs)[:, None, None] * base
    weights = stats.norm.pdf(logs, 2, 2) * stats.dirichlet_multinomial.pmf(counts, alpha, 10).prod(
        1
    )
    mean = np.average(logs, weights=weights)
    text = """
    data y[J, 3]: int
    u ~ Normal(2, 2)
    var p[J, 3]: simplex ~ Dirichlet(exp(u) * [0.2, 0.3, 0.5])
    for j in 0..<J { y[j] ~ Multinomial(10, p[j]) }
    """
    answer = pgmlang.loads(text, data={"y": counts}).query("marginal(u)", using="hmc", seed=1)
    assert answer.diagnostics["draws"] < 20_000
    assert answer["u"].mean == pytest.approx(mean, abs=4 * answer.diagnostics["mcse"])
    sd = np.average((logs - mean) ** 2, weights=weights) ** 0.5
    assert answer["u"].sd == pytest.approx(sd, rel=0.07)
