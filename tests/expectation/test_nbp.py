import pytest
from scipy import stats

import pgmlang
from tests.expectation.truth import ask, on_a_line, on_a_plane

normal = stats.norm.logpdf
NBP = "nbp(particles = 500)"


def test_two_modes_keep_their_weights_across_a_link():
    text = "data y: real = 4\na ~ Normal(0.5, 2)\nb ~ Normal(a, 0.5)\ny ~ Normal(b^2, 0.3)"
    answer = ask(text, "marginal(a, b)", NBP)
    _, mean, covariance = on_a_plane(
        lambda a, b: normal(a, 0.5, 2) + normal(b, a, 0.5) + normal(4, b * b, 0.3)
    )
    assert answer.quality == "sampled"
    assert [answer[name].mean for name in "ab"] == pytest.approx(mean, abs=0.15)
    assert [answer[name].sd for name in "ab"] == pytest.approx(
        covariance.diagonal() ** 0.5, rel=0.05
    )
    assert (abs(answer["b"].draws) > 1.5).all()


def test_a_loop_of_gaussians_has_the_true_means():
    text = """data y[4]: real = [1001, 998, 1003, 1000]\nvar x[4]: real
    y ~ Normal(x, 1)\nfor i in 0..<4 { energy (x[i] - x[(i + 1) % 4])^2 / 2 }"""
    exact, ours = (ask(text, "marginal(x)", name)["x"] for name in (None, NBP))
    assert ours.mean == pytest.approx(exact.mean, abs=0.1)
    assert ours.sd == pytest.approx(exact.sd, rel=0.12)


def test_vectors_and_a_factor_of_three_on_a_tree():
    text = """data y: real = 3\nv ~ MvNormal([1, -1], [[1, 0.6], [0.6, 1]])
    a ~ Normal(0, 1)\nb ~ Normal(2, 1)\ny ~ Normal(v[0] + a - b, 1)"""
    exact, ours = (ask(text, "marginal(v, a, b)", name) for name in (None, NBP))
    for name in "vab":
        assert ours[name].mean == pytest.approx(exact[name].mean, abs=0.15)
        assert ours[name].sd == pytest.approx(exact[name].sd, rel=0.1)


def test_a_positive_unknown_with_given_values():
    text = "s ~ Gamma(2, 1)\nvar y[3]: real ~ Normal(0, s)"
    answer = ask(text, "marginal(s) given y = [1, -2, NA]", NBP)
    _, mean, sd = on_a_line(
        lambda s: stats.gamma.logpdf(s, 2) + normal(1, 0, s) + normal(2, 0, s), 0, 30, 3000
    )
    assert (answer["s"].mean, answer["s"].sd) == pytest.approx((mean, sd), abs=0.08)


def test_narrow_modes_far_apart():
    text = "data y: real = 50\nx ~ Normal(0, 100)\ny ~ Normal(abs(x), 0.01)"
    draws = ask(text, "marginal(x)", NBP)["x"].draws
    assert (draws > 0).mean() == pytest.approx(0.5, abs=0.06)
    assert abs(draws).std() == pytest.approx(0.01, rel=0.1)


def test_a_finite_unknown_is_refused():
    with pytest.raises(pgmlang.NotApplicable, match="z is not made of continuous numbers"):
        ask("z ~ Bernoulli(0.5)\nx ~ Normal(z, 1)", "marginal(x)", "nbp")


def test_no_possible_particle_is_not_an_answer():
    with pytest.raises(pgmlang.NotConverged, match="no particle"):
        ask("x ~ Uniform(0, 1)\nrequire x > 2", "marginal(x)", "nbp(particles = 50)")
