"""Each kind of E-step and M-step reaches the optimum of a likelihood that is written out here."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from scipy.special import expit, logsumexp

import pgmlang
from tests.learning.truth import clusters, fit, forwards, mixture, peak


@pytest.fixture
def random():
    return np.random.default_rng(3)


def notes(text, data):
    return " | ".join(pgmlang.loads(text, data).compile("fit()").plan.steps[0].notes)


def test_closed_forms_with_priors_and_ties(random):
    a, b, counts = random.normal(3, 2, 40), random.normal(-1, 2, 5), [0, 4, 1, 2]
    text = """
    data a[N]: real
    data b[M]: real
    data count[C]: int
    data face[F]: 0..2 = [0, 0, 2, 0]
    param left: real
    param right: real
    param variance: positive
    param rate: positive
    param die[3]: simplex
    rate ~ Gamma(2, 3)
    die ~ Dirichlet([2, 2, 3])
    a ~ Normal(left, variance = variance)
    b ~ Normal(right, variance = variance)
    count ~ Poisson(2 * rate)
    face ~ Categorical(die)
    """
    answer = fit(text, {"a": a, "b": b, "count": counts})
    assert (answer["left"], answer["right"]) == approx((a.mean(), b.mean()))
    assert answer["variance"] == approx((40 * a.var() + 5 * b.var()) / 45)
    assert answer["rate"] == approx((7 + 1) / (8 + 3))
    assert answer["die"] == approx(np.array([4, 1, 3]) / 8)
    assert answer.quality == "exact"


@pytest.mark.parametrize("rows", [12, 400])
def test_regression_is_least_squares(random, rows):
    x = random.normal(1000, 1, (rows, 3))
    y = x @ [1, -2, 0.5] + random.normal(size=rows)
    text = "data x[N, D]: real\ndata y[N]: real\nparam w[D]: real\nparam b: real\nparam s: positive"
    answer = fit(text + "\nmean = x @ w + b\ny ~ Normal(mean, s)", {"x": x, "y": y})
    weights, (squares,), *_ = np.linalg.lstsq(np.column_stack([x, np.ones(rows)]), y)
    assert answer["w"] == approx(weights[:3], abs=1e-4)
    assert answer["s"] == approx(np.sqrt(squares / rows))


def test_gradient_steps_for_what_has_no_closed_form(random):
    x, waits = random.normal(size=60), random.gamma(3, 200, 80)
    y = random.random(60) < expit(1 + 2 * x)
    text = """
    data x[N]: real
    data y[N]: bool
    data wait[M]: positive
    param a: real
    param b: real
    param shape: positive
    param rate: positive
    b ~ Uniform(0, 5)
    y ~ Bernoulli(logit = a + b * x)
    wait ~ Gamma(shape, rate)
    """
    answer = fit(text, {"x": x, "y": y, "wait": waits})
    best, _ = peak(lambda a, b: stats.bernoulli.logpmf(y, expit(a + b * x)).sum(), [0, 0])
    shape, _, scale = stats.gamma.fit(waits, floc=0)
    assert [answer[n] for n in ("a", "b", "shape", "rate")] == approx(
        [*best, shape, 1 / scale], 1e-4
    )


@pytest.mark.parametrize("shift", [0, 1e7])
def test_a_mixture_from_random_starts(shift):
    y = clusters([-2, 1.5], [60, 90])
    answer = fit(mixture(2), {"y": y + shift})

    def truth(logit, first, second, *logs):
        densities = stats.norm.pdf(y[:, None], [first, second], np.exp(logs))
        return np.log(densities @ expit([logit, -logit])).sum()

    best, height = peak(truth, [0, -2, 2, 0, 0])
    assert answer.log_evidence == approx(height, abs=1e-5)
    assert np.sort(answer["mean"]) - shift == approx(best[1:3], abs=1e-3)


def test_many_separate_components_are_all_found():
    centres = 12.0 * np.arange(8)
    answer = fit(mixture(8), {"y": clusters(centres, 30)})
    assert np.sort(answer["mean"]) == approx(centres, abs=0.6)


def test_a_mixture_of_regressions_with_a_gate_and_some_labels(random):
    x = random.normal(size=120)
    z = random.random(120) < expit(1.5 * x)
    y = np.where(z, 2, -1) * x + random.normal(0, 0.5, 120)
    text = """
    data x[N]: real
    data y[N]: real
    data z[N]: bool
    param gate: real
    param slope[bool]: real
    z ~ Bernoulli(logit = gate * x)
    y ~ Normal(slope[z] * x, 0.5)
    """
    answer = fit(text, {"x": x, "y": y, "z": [*z[:10].tolist(), *[None] * 110]}, "em(restarts = 1)")

    def truth(gate, *slopes):
        joint = expit(np.outer(gate * x, [-1, 1])) * stats.norm.pdf(
            y[:, None], np.outer(x, slopes), 0.5
        )
        joint[np.arange(10), 1 - z[:10]] = 0
        return np.log(joint.sum(axis=1)).sum()

    best, height = peak(truth, [1, -1, 2])
    assert [answer["gate"], *answer["slope"]] == approx(best, abs=1e-3)
    assert answer.log_evidence == approx(height, abs=1e-6)


CHAINS = """
data y[S, T]: real
param move[2, 2]: simplex = {move}
param mean[2]: real = [0, 3]
var x[S, T]: 0..1
for s in 0..<S {{
  x[s, 0] ~ Categorical([0.7, 0.3])
  for t in 1..<T {{ x[s, t] ~ Categorical(move[x[s, t-1]]) }}
}}
y ~ Normal(mean[x], 1)
"""


@pytest.mark.parametrize("back", [0.2, 0.0])
def test_baum_welch_on_several_sequences_with_gaps(random, back):
    y = 3.0 * (np.cumsum(random.random((3, 25)) < 0.2, axis=1) % 2) + random.normal(size=(3, 25))
    y[0, 5] = y[2, 20:] = np.nan
    text = CHAINS.format(move=[[0.8, 0.2], [back, 1 - back]])
    answer = fit(text, {"y": y}, "em(restarts = 0)")

    def truth(leave, returns, *means):
        returning = expit(returns) if back else 0.0
        move = np.array([expit([-leave, leave]), [returning, 1 - returning]])
        emissions = np.nan_to_num(stats.norm.logpdf(y[..., None], means))
        return sum(forwards([0.7, 0.3], move, own) for own in emissions)

    best, height = peak(truth, [-1, -1, *answer["mean"].round()])
    assert answer.log_evidence == approx(height, abs=1e-6)
    assert answer["mean"] == approx(best[2:], abs=1e-3)
    assert "forwards and backwards" in notes(text, {"y": y})


def test_hidden_variables_that_meet_in_a_definition(random):
    seen = random.random(50) < 0.6
    text = """
    data seen[N]: bool
    param p: probability
    for i in 0..<N {
      a ~ Bernoulli(p)
      b ~ Bernoulli(p)
      either = a or b
      seen[i] ~ Bernoulli(if either then 0.9 else 0.1)
    }
    """
    answer = fit(text, {"seen": seen}, "em(restarts = 0)")
    assert answer["p"] == approx(1 - np.sqrt((0.9 - seen.mean()) / 0.8), abs=1e-5)
    assert "junction tree" in notes(text, {"seen": seen})


def test_principal_components_match_the_eigenvalues(random):
    x = 300 * (
        random.normal(size=(80, 2)) @ random.normal(size=(2, 5)) + random.normal(0, 0.5, (80, 5))
    )
    text = """
    data x[N, D]: real
    param loading[D, 2]: real
    param centre[D]: real
    param noise: positive
    var z[N, 2]: real ~ Normal(0, 1)
    for i in 0..<N { x[i] ~ Normal(loading @ z[i] + centre, noise) }
    """
    answer = fit(text, {"x": x + 5000}, "em(restarts = 1)")
    variances = np.linalg.eigvalsh(np.cov(x.T, bias=True))
    assert answer["noise"] ** 2 == approx(variances[:3].mean(), 1e-4)
    spread = np.linalg.eigvalsh(answer["loading"].T @ answer["loading"]) + answer["noise"] ** 2
    assert spread == approx(variances[3:], 1e-3)


@pytest.mark.parametrize("drift", [0.7, 0.0])
def test_a_state_space_model_even_with_its_peak_at_no_drift(random, drift):
    y = np.cumsum(random.normal(0, drift, 40)) + (-1.0) ** np.arange(40) + random.normal(size=40)
    text = """
    data y[T]: real
    param drift: positive = 1
    param noise: positive = 1
    var x[T]: real
    x[0] ~ Normal(0, 3)
    for t in 1..<T { x[t] ~ Normal(x[t-1], drift) }
    y ~ Normal(x, noise)
    """
    answer, times = fit(text, {"y": y}), np.arange(40)

    def truth(drift, noise):
        covariance = 9 + drift**2 * np.minimum.outer(times, times) + noise**2 * np.eye(40)
        return stats.multivariate_normal.logpdf(y, cov=covariance)

    best, height = peak(truth, [1, 1])
    assert answer.log_evidence == approx(height, abs=1e-6)
    assert [answer["drift"], answer["noise"]] == approx(np.abs(best), abs=2e-3)


def test_a_normal_vector_with_missing_entries(random):
    x = random.multivariate_normal([1, 2], [[2, 1], [1, 3]], 60)
    x[40:, 1] = np.nan
    text = "data x[N, 2]: real\nparam m[2]: real\nparam c[2, 2]: covariance\nx ~ MvNormal(m, c)"
    answer = fit(text, {"x": x}, "em(restarts = 0)")
    slope, intercept = np.polyfit(x[:40, 0], x[:40, 1], 1)
    assert answer["m"] == approx([x[:, 0].mean(), intercept + slope * x[:, 0].mean()], 1e-5)
    assert answer["c"][0] == approx(x[:, 0].var() * np.array([1, slope]), 1e-5)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.lists(st.lists(st.booleans(), min_size=4, max_size=4), min_size=1, max_size=5))
def test_an_energy_is_fitted_with_its_normaliser(more):
    seen = np.array([[0, 0, 0, 0], [1, 1, 1, 1], [0, 1, 0, 1], *more], bool)
    text = """
    data seen[M, 4]: bool
    param clash: real = 0
    param liking: positive = 1
    var s[M, 4]: bool
    for m in 0..<M, i in 0..<4 {
      energy clash * (s[m, i] != s[m, (i + 1) % 4])
      factor if s[m, i] then liking else 1
    }
    observe s = seen
    """
    answer, every = fit(text, {"seen": seen}), np.array(list(itertools.product([0, 1], repeat=4)))

    def truth(clash, log_liking):
        def weight(s):
            return log_liking * s.sum(axis=1) - clash * (s != np.roll(s, 1, axis=1)).sum(axis=1)

        return (weight(seen) - logsumexp(weight(every))).sum()

    best, height = peak(truth, [0, 0])
    assert [answer["clash"], np.log(answer["liking"])] == approx(best, abs=1e-4)
    assert answer.log_evidence == approx(height, abs=1e-8)


def test_any_exact_plan_serves_where_no_statistics_do():
    y = np.array([2.0, 3.5, 2.4, 4.1])
    text = """
    data y[N]: real
    param shift: real = 1
    on ~ Bernoulli(0.5)
    x ~ Normal(if on then shift else 0, 0.5)
    y ~ Normal(x, 1)
    """
    answer = fit(text, {"y": y})
    densities = [stats.multivariate_normal(np.full(4, m), np.eye(4) + 0.25).pdf(y) for m in (0, 3)]
    assert answer["shift"] == approx(3, abs=1e-4)
    assert answer.log_evidence == approx(np.log(np.mean(densities)), abs=1e-8)


def test_a_param_in_a_recurrence(random):
    y = 5 * 0.8 ** np.arange(12) + random.normal(0, 0.1, 12)
    text = """
    data y[T]: real
    param keep: probability = 0.5
    var level[T]: real
    level[0] = 5
    for t in 1..<T { level[t] = keep * level[t-1] }
    y ~ Normal(level, 0.1)
    """
    best, _ = peak(lambda keep: -((y - 5 * keep ** np.arange(12)) ** 2).sum(), [0.7])
    assert fit(text, {"y": y})["keep"] == approx(best[0], abs=1e-5)
