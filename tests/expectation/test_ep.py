import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import pgmlang
from pgmlang.inference.expectation import layout
from tests.expectation.truth import ask, on_a_line, on_a_plane, one_site_at_a_time, summary

normal = stats.norm.logpdf
PRIOR = "x ~ Normal(0.5, 1.5)\n"
JUNK = "data y: real = 2\njunk ~ Bernoulli(0.3)\n"
CLUTTER = JUNK + "y ~ if junk then Normal(0, 3) else Normal(x, 0.02)"


def within(holds):
    return np.where(holds, 0.0, -np.inf)


ONE_TERM = {
    "factor normal_cdf(2 * x - 1)": lambda x: special.log_ndtr(2 * x - 1),
    "data y: bool = false\ny ~ Bernoulli(normal_cdf(x))": lambda x: special.log_ndtr(-x),
    "data y: bool = true\ny ~ Bernoulli(logit = 9 * x)": lambda x: special.log_expit(9 * x),
    "data y: int = 900\nr = exp(x)\ny ~ Poisson(r)": lambda x: stats.poisson.logpmf(900, np.exp(x)),
    "data y: int = 0\ny ~ Poisson(x)": lambda x: np.where(x > 0, -x, -np.inf),
    "data y: real = 3\ny ~ StudentT(3, x, 0.1)": lambda x: stats.t.logpdf(3, 3, x, 0.1),
    "data y: real = 1\ny ~ Laplace(x, 0.5)": lambda x: stats.laplace.logpdf(1, x, 0.5),
    "data y: real = 1\ny ~ Normal(x, exp(x / 2))": lambda x: normal(1, x, np.exp(x / 2)),
    "data y: bool = false\ny = x > 1": lambda x: within(x <= 1),
    "require x > 2": lambda x: within(x > 2),
    "require abs(x - 1) < 0.01": lambda x: within(abs(x - 1) < 0.01),
    "require x > 0 and 2 * x < 1": lambda x: within((x > 0) & (x < 0.5)),
    "factor if x^3 > 125 then 100 else 1": lambda x: np.log(np.where(x > 5, 100, 1)),
    "require x^2 > 4": lambda x: within(x**2 > 4),
    "factor if x > 1 then 0.9 else 0.1": lambda x: np.log(np.where(x > 1, 0.9, 0.1)),
    "factor survival(Normal(x, 2), 3)": lambda x: stats.norm.logsf(3, x, 2),
    "u ~ Normal(2 * x + 1, 3)\nrequire u < 0": lambda x: stats.norm.logcdf(0, 2 * x + 1, 3),
    CLUTTER: lambda x: np.logaddexp(
        np.log(0.3) + normal(2, 0, 3), np.log(0.7) + normal(2, x, 0.02)
    ),
}


@pytest.mark.parametrize("using", ["ep", "adf"])
@pytest.mark.parametrize("term", ONE_TERM)
def test_one_term_has_its_true_moments(term, using):
    answer = ask(PRIOR + term, "marginal(x)", using)
    truth = on_a_line(lambda x: normal(x, 0.5, 1.5) + ONE_TERM[term](x))
    assert summary(answer) == pytest.approx(truth, abs=5e-6)
    assert (answer.quality, answer.converged) == ("approximate", True)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.floats(-1e3, 1e3), st.floats(1e-3, 1e3), st.floats(-5, 28))
def test_a_truncation_at_any_scale(centre, sd, edge):
    text = "data a[3]: real\nx ~ Normal(a[0], a[1])\nrequire x > a[2]"
    answer = ask(text, "marginal(x)", "ep", {"a": [centre, sd, centre + edge * sd]})
    log_mass, mean, spread = on_a_line(normal, edge, max(edge, 0) + 40 / max(edge, 4), 50_000)
    assert answer.log_evidence == pytest.approx(log_mass, abs=1e-5)
    assert (answer["x"].mean - centre) / sd == pytest.approx(mean, abs=1e-5)
    assert answer["x"].sd / sd == pytest.approx(spread, rel=1e-4)


def test_a_truncation_far_in_the_tail():
    truth = on_a_line(normal, 200, 200.2)
    answer = ask("x ~ Normal(0, 1)\nrequire x > 200", "marginal(x)", "ep")
    assert summary(answer) == pytest.approx(truth, rel=1e-6)


@pytest.mark.parametrize("covariance", ["full", "factorised"])
def test_an_unknown_with_no_gaussian_prior(covariance):
    text = "data y: real = 1\nx ~ Laplace(0, 1)\ny ~ Normal(x, 0.7)"
    answer = ask(text, "marginal(x)", f"ep(covariance = {covariance})")
    truth = on_a_line(lambda x: stats.laplace.logpdf(x) + normal(1, x, 0.7))
    assert summary(answer) == pytest.approx(truth, abs=1e-6)
    alone = ask("var x: real\nenergy abs(x - 40)", "marginal(x)", f"ep(covariance = {covariance})")
    assert summary(alone) == pytest.approx((np.log(2), 40, np.sqrt(2)), abs=1e-5)


def test_logistic_regression_is_close_to_the_truth():
    rng = np.random.default_rng(0)
    inputs = rng.normal(1, 1, (60, 2))
    seen = rng.random(60) < special.expit(inputs @ [1, -1])
    text = """data X[N, 2]: real\ndata y[N]: bool\nvar w[2]: real ~ Normal(0, 30)
    for i in 0..<N { y[i] ~ Bernoulli(logit = X[i] @ w) }"""
    answer = ask(text, "joint(w)", "ep", {"X": inputs, "y": seen})
    signed = inputs * np.where(seen, 1, -1)[:, None]
    log_mass, mean, _ = on_a_plane(
        lambda *w: special.log_expit(signed @ w).sum(axis=0) + normal(w, 0, 30).sum(axis=0), 4, 200
    )
    assert answer.log_evidence == pytest.approx(log_mass, abs=0.03)
    assert answer.joint.mean == pytest.approx(mean, abs=0.005)
    textbook = one_site_at_a_time(signed, special.expit, np.eye(2) / 30**2)
    assert answer.joint.mean == pytest.approx(textbook[0], abs=1e-5)
    assert answer.joint.covariance == pytest.approx(textbook[1], abs=1e-5)


@pytest.mark.parametrize("covariance", ["full", "factorised"])
def test_a_gaussian_tree_with_one_inequality_is_exact(covariance):
    text = """data y: real = 2\na ~ Normal(1, 2)\nx ~ Normal(3 * a, 1)\nleaf ~ Normal(x + 1, 2)
    y ~ Normal(a, 1)\nrequire x > 6"""
    answer = ask(text, "marginal(x, leaf)", f"ep(covariance = {covariance}, tolerance = 1e-8)")
    spread = np.sqrt(9 * 0.8 + 1)
    log_mass, mean, sd = on_a_line(lambda x: normal(x, 5.4, spread) + normal(2, 1, 5**0.5), 6, 40)
    assert summary(answer) == pytest.approx((log_mass, mean, sd), abs=1e-5)
    assert summary(answer, "leaf")[1:] == pytest.approx((mean + 1, np.hypot(sd, 2)), abs=1e-5)


PLAYERS = "data won[G]: int\ndata lost[G]: int\nvar skill[{}]: real ~ Normal(0, 1)\n"
PROBIT = "for g in 0..<G { factor normal_cdf((skill[won[g]] - skill[lost[g]]) / sqrt(2)) }"
PERFORMANCES = """for g in 0..<G {
  a ~ Normal(skill[won[g]], 1)
  b ~ Normal(skill[lost[g]], 1)
  require a > b
}"""


def games(players, count):
    won, lost = np.random.default_rng(0).integers(players, size=(2, count))
    return {"won": won, "lost": lost}


def rated_in_turn(won, lost, players):
    mean, variance, log_evidence = np.zeros(players), np.ones(players), 0.0
    for pair in map(list, zip(won, lost, strict=True)):
        if pair[0] == pair[1]:
            log_evidence += np.log(0.5)
            continue
        scale = np.sqrt(2 + variance[pair].sum())
        score = (mean[pair[0]] - mean[pair[1]]) / scale
        surprise = stats.norm.pdf(score) / special.ndtr(score)
        log_evidence += special.log_ndtr(score)
        mean[pair] += variance[pair] * [1, -1] / scale * surprise
        variance[pair] *= 1 - variance[pair] / scale**2 * surprise * (surprise + score)
    return log_evidence, mean, np.sqrt(variance)


@pytest.mark.parametrize("spelling", [PROBIT, PERFORMANCES])
def test_factorised_adf_is_the_usual_rating_update(spelling):
    data = games(15, 100)  # the last player has no game, and some play themselves
    answer = ask(
        PLAYERS.format(16) + spelling, "marginal(skill)", "adf(covariance = factorised)", data
    )
    for ours, theirs in zip(
        summary(answer, "skill"), rated_in_turn(*data.values(), 16), strict=True
    ):
        assert ours == pytest.approx(theirs, abs=1e-10)


def test_performances_that_are_asked_for_change_no_skill():
    text, data = PLAYERS.format(5) + PERFORMANCES, games(5, 20)
    kept, summed = (ask(text, q, "ep", data) for q in ("marginal(skill, a)", "marginal(skill)"))
    assert kept["skill"].mean == pytest.approx(summed["skill"].mean, abs=1e-4)
    assert kept.log_evidence == pytest.approx(summed.log_evidence, abs=1e-6)


def test_the_default_only_when_sampling_would_be_too_slow():
    def plan(count, **budget):
        model = pgmlang.loads(PLAYERS.format(50) + PROBIT, games(50, count))
        return str(model.compile("marginal(skill)", **budget).plan)

    assert "too many to sample" in plan(40_000)
    assert "too many to sample" in plan(4000, time=2)
    assert "too many to sample" not in plan(200)


@pytest.mark.parametrize(
    ("law", "has_one_mode"),
    [
        ("Laplace(x, 1)", True),
        ("Normal(1000, exp(x))", True),
        ("Normal(x^2, 1)", False),
        ("Normal(abs(x - 500), 1)", False),
        ("Cauchy(x, 1)", False),
        ("if up then Normal(x + 3, 1) else Normal(x - 3, 1)", False),
    ],
)
def test_the_default_only_when_there_is_one_mode(law, has_one_mode):
    up = "up ~ Bernoulli(0.5)\n" * ("up" in law)
    text = f"data y[N]: real\nx ~ Normal(0, 2000)\nfor i in 0..<N {{ {up}y[i] ~ {law} }}"
    model = pgmlang.loads(text, {"y": np.random.default_rng(0).normal(1000, 1, 40_000)})
    steps = model.compile("marginal(x)").plan.steps
    assert any(step.algorithm == "ep" for step in steps) == has_one_mode


def test_questions_beyond_the_gaussian():
    text = PRIOR + "require x > 0\nhigh ~ Bernoulli(normal_cdf(x))\ntwice = 2 * x"
    _, mean, sd = on_a_line(lambda x: normal(x, 0.5, 1.5), 0, 12)
    answer = ask(text, "marginal(high, twice)", "ep")
    assert answer["high"].probs[1] == pytest.approx(special.ndtr(mean / np.hypot(1, sd)), abs=0.01)
    assert answer["twice"].mean == pytest.approx(2 * mean, abs=0.04)
    assert ask(text, "expect(x^2)", "ep").value == pytest.approx(mean**2 + sd**2, rel=0.03)
    assert ask(text, "sample(x, n = 7)", "ep").draws["x"].shape == (7,)


def test_given_do_and_missing_data():
    text = """data y[3]: bool = [true, NA, false]\nm ~ Normal(0, 1)\nx ~ Normal(m, 1)
    y[0] ~ Bernoulli(logit = x)\ny[1] ~ Bernoulli(logit = x)\ny[2] ~ Bernoulli(0.5)"""
    log_mass, mean, sd = on_a_line(lambda x: normal(x, 2, 1) + special.log_expit(x) + np.log(0.5))
    seen, forced = (ask(text, f"marginal(x) {how} m = 2", "ep") for how in ("given", "do"))
    assert summary(seen) == pytest.approx((log_mass + normal(2), mean, sd), abs=1e-6)
    assert summary(forced) == pytest.approx((log_mass, mean, sd), abs=1e-6)


def test_stopping_early_is_not_convergence():
    with pytest.raises(pgmlang.NotConverged):
        ask(PLAYERS.format(5) + PROBIT, "marginal(skill)", "ep(iterations = 1)", games(5, 40))


@pytest.mark.parametrize("other", ["x < 0", "x^2 < 0.5"])
def test_terms_that_contradict_each_other_never_converge(other):
    with pytest.raises(pgmlang.NotConverged):
        ask(f"{PRIOR}require x > 1\nrequire {other}", "marginal(x)", "ep(iterations = 60)")


def test_outliers_send_messages_of_negative_precision():
    seen = np.array([0.1, -0.4, 0.6, 0.2, -0.1, 0.3, 0.0, 4, -5, 6])
    text = "data y[N]: real\nx ~ Normal(0, 100)\ny ~ StudentT(2, x, 0.5)"
    truth = on_a_line(
        lambda x: normal(x, 0, 100) + stats.t.logpdf(seen[:, None], 2, x, 0.5).sum(axis=0),
        cells=5000,
    )
    assert summary(ask(text, "marginal(x)", "ep", {"y": seen})) == pytest.approx(truth, abs=0.01)


def test_a_sparse_belief_agrees_with_a_dense_one(monkeypatch):
    rng = np.random.default_rng(0)
    data = {"group": rng.integers(40, size=150), "y": rng.poisson(3, 150)}
    text = """data group[N]: int\ndata y[N]: int\nx ~ Normal(0, 5)\nvar e[40]: real ~ Normal(0, 1)
    for i in 0..<N { y[i] ~ Poisson(exp(x + e[group[i]])) }"""
    dense = ask(text, "joint(x, e)", "ep", data)
    monkeypatch.setattr(layout, "_ALWAYS_DENSE", 0)
    monkeypatch.setattr(layout, "_SECONDS_PER_PRODUCT", 1.0)
    sparse = ask(text, "joint(x, e)", "ep", data)
    assert sparse.log_evidence == pytest.approx(dense.log_evidence, abs=1e-8)
    assert sparse.joint.covariance == pytest.approx(dense.joint.covariance, abs=1e-8)
    spread = ask(text, "sample(x, n = 1000)", "ep", data)["x"].sd
    assert spread == pytest.approx(dense.joint.covariance[0, 0] ** 0.5, rel=0.08)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("z ~ Normal(0, 1)\nfactor logistic(x * z)", "more than one weighted sum"),
        ("s ~ Exponential(1)\nfactor logistic(x * s)", "no Gaussian suits s"),
        ("require x == 1", "no density"),
    ],
)
def test_refusals(text, reason):
    with pytest.raises(pgmlang.NotApplicable, match=reason):
        ask(PRIOR + text, "marginal(x)", "ep")


def test_impossible_evidence():
    with pytest.raises(pgmlang.ImpossibleEvidence):
        ask(PRIOR + "require x > 1 and x < 0", "marginal(x)", "ep")
