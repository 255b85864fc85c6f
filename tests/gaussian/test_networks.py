import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal, norm

import pgmlang
from tests.gaussian.dense import assert_close, conditioned

EXACT = ["gaussian", "junction_tree", "elimination"]
FIELD = """
data reading[H, W]: real
var z[H, W]: real
reading ~ Normal(z, 0.5)
for i in 0..<H, j in 0..<W {
  if i > 0 { energy (z[i, j] - z[i-1, j])^2 }
  if j > 0 { factor exp(-(z[i, j] - z[i, j-1])^2) }
}
"""


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from(EXACT))
def test_random_networks_with_definitions(seed, using):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(2, 9))
    links = np.tril(
        rng.normal(size=(count, count)).round(2) * (rng.random((count, count)) < 0.5), -1
    )
    shifts, sds = rng.normal(size=count).round(2), rng.choice([0, 0.3, 2], count)
    sds[~links.any(axis=1)] = 1
    lines = []
    for at in range(count):
        mean = " + ".join([str(shifts[at])] + [f"{w} * v{k}" for k, w in enumerate(links[at]) if w])
        lines.append(f"v{at} ~ Normal({mean}, {sds[at]})" if sds[at] else f"v{at} = {mean}")
    values = np.where((rng.random(count) < 0.4) & (sds > 0), rng.normal(size=count), np.nan)
    values[0] = np.nan
    total = np.linalg.inv(np.eye(count) - links)
    mean, covariance, evidence = conditioned(total @ shifts, total * sds**2 @ total.T, values)
    model, names = pgmlang.loads("\n".join(lines)), [f"v{at}" for at in range(count)]
    seen = {name: value for name, value in zip(names, values, strict=True) if value == value}
    answer = model.query(f"marginal({', '.join(names)})", seen, using=using)
    assert_close([answer[name].mean for name in names], mean)
    assert_close([answer[name].sd ** 2 for name in names], np.diag(covariance))
    assert_close(answer.log_evidence, evidence)
    assert_close(
        model.query(f"joint({', '.join(names)})", seen, using=using).joint.covariance, covariance
    )


@pytest.mark.parametrize(
    "statement",
    [
        "y ~ Normal(2 * x[0] - x[1] + 1, 0.5)",
        "y ~ Normal(1 - (x[1] - x[0] * 4 / 2), variance = 0.25)",
        "y ~ Normal([2, -1] @ x + 1, precision = 4)",
        "y ~ Normal(sum([(2 - 3 * k) * x[k] for k in 0..<2]) + 1, 0.5)",
        "y ~ Normal(sum(([[1, 0], [1, -1]] @ x[0:2])) + 1, 0.5)",
        "def twice(v) = v + v\nm = twice(x[0]) - x[1]\ny ~ Normal(m + 1, 0.5)",
        "c ~ Normal(0, 1)\nobserve c = 2\ns = 1 / c\ny ~ Normal(c * x[0] - x[1] + 1, s)",
        "var y: real\nenergy 2 * (y - 2 * x[0] + x[1] - 1)^2",
        "var y: real\nm = 2 * x[0] - x[1] + 1\nenergy 2 * m * m - 4 * m * y + 2 * y^2",
        "var y: real\nfactor 3 * exp(-2 * norm([y - 2 * x[0] + x[1] - 1, 0])^2)",
    ],
)
def test_every_spelling_means_the_same(statement):
    model = pgmlang.loads("x ~ MvNormal([0, 1], precision = [[2, 1], [1, 3]])\n" + statement)
    outputs = np.array([[1, 0], [0, 1], [2, -1]])
    prior = outputs @ np.linalg.inv([[2, 1], [1, 3]]) @ outputs.T + np.diag([0, 0, 0.25])
    mean, covariance, _ = conditioned(np.array([0, 1, 0]), prior, np.array([np.nan, np.nan, 3]))
    found = model.query("marginal(x) given y = 3", using="gaussian")["x"]
    assert_close(found.mean, mean[:2])
    assert_close(found.covariance, covariance[:2, :2])


def field(height, width):
    rng = np.random.default_rng(height)
    reading = np.where(rng.random((height, width)) < 0.2, np.nan, rng.normal(size=(height, width)))
    steps = [np.diff(np.eye(n), axis=0) for n in (height, width)]
    edges = np.vstack([np.kron(steps[0], np.eye(width)), np.kron(np.eye(height), steps[1])])
    seen, values = ~np.isnan(reading.ravel()), np.nan_to_num(reading.ravel())
    precision = 2 * edges.T @ edges + np.diag(4.0 * seen)
    covariance = np.linalg.inv(precision)
    mean = covariance @ (4 * values)
    peak = norm(mean, 0.5).logpdf(values)[seen].sum() - np.sum((edges @ mean) ** 2)
    evidence = peak + np.linalg.slogdet(2 * np.pi * covariance)[1] / 2
    return pgmlang.loads(FIELD, {"reading": reading}), mean, covariance, peak, evidence


@pytest.mark.parametrize("shape", [(3, 4), (35, 40)])
def test_a_field(shape):
    model, mean, covariance, peak, evidence = field(*shape)
    answer, mode = (model.query(q, using="gaussian") for q in ("marginal(z)", "map()"))
    assert_close(answer["z"].mean.ravel(), mean)
    assert_close(answer["z"].sd.ravel() ** 2, np.diag(covariance))
    assert_close([answer.log_evidence, mode.log_score], [evidence, peak])


def test_expectations_and_a_partial_mode():
    model, mean, covariance, _, evidence = field(3, 4)

    def expect(text):
        return model.query(f"expect({text})").value

    assert_close(expect("z[0] * z[1] + 2"), mean[:4] * mean[4:8] + np.diag(covariance, 4)[:4] + 2)
    assert_close(expect("sum(z[0])^2"), mean[:4].sum() ** 2 + covariance[:4, :4].sum())
    assert_close(expect("sum(sum(z^2))"), mean @ mean + np.trace(covariance))
    assert_close(expect("z[0, 0] < 0.3"), norm(mean[0], covariance[0, 0] ** 0.5).cdf(0.3))
    peak = multivariate_normal(mean[:4], covariance[:4, :4]).logpdf(mean[:4])
    assert_close(model.query("map(z[0])").log_score, evidence + peak)


def test_a_regression_through_many_definitions():
    rng = np.random.default_rng(0)
    design, group, y = rng.normal(size=(3000, 2)), rng.integers(3, size=3000), rng.normal(size=3000)
    text = """
    data X[N, 2]: real
    data group[N]: 0..<3
    data y[N]: real
    var beta[2]: real ~ Normal(0, 1)
    var shift[3]: real ~ Normal(0, 1)
    mu = X @ beta + shift[group]
    y ~ Normal(mu, 1)
    """
    answer = pgmlang.loads(text, {"X": design, "group": group, "y": y}).query(memory="100MB")
    whole = np.hstack([design, np.eye(3)[group]])
    covariance = np.linalg.inv(np.eye(5) + whole.T @ whole)
    assert_close(answer["mu"].mean, whole @ covariance @ whole.T @ y)
    assert_close(answer["mu"].sd ** 2, (whole @ covariance * whole).sum(axis=1))


def test_a_compiled_query_takes_new_values_and_batches():
    model = pgmlang.loads("x ~ Normal(0, 1)\ns ~ Exponential(1)\ny ~ Normal(x, s)")
    program = model.compile("marginal(x)", given=["y", "s"])
    for y, s in [(1.0, 1.0), (4.0, 2.0)]:
        assert_close(program.run({"y": y, "s": s})["x"].mean, y / (1 + s * s))
    rows = {"y": [1.0, None, 4.0], "s": [1.0, 1.0, 2.0]}
    assert_close(program.run_batch(rows)["x"].mean, [0.5, 0, 0.8])


@pytest.mark.parametrize(
    "text",
    [
        "var a: real",
        "var a: real\nb ~ Normal(a, 1)",
        "a ~ Normal(0, 1)\nenergy -a^2",
        "var a[60]: real\nfor k in 1..<60 { energy 0.1 * k * (a[k] - a[k-1])^2 }",
    ],
)
def test_an_improper_model_is_an_error(text):
    with pytest.raises(pgmlang.Error, match="improper"):
        pgmlang.loads(text).query(using="gaussian")


def test_singular_noise_makes_some_evidence_impossible():
    model = pgmlang.loads("x ~ MvNormal([0, 0], [[1, 2], [2, 4]])")
    assert_close(model.query("marginal(x) given x[0] = 1")["x"].mean, [1, 2])
    on_the_line = model.query("evidence() given x = [1, 2]", using="gaussian")
    assert_close(on_the_line.log_evidence, norm(0, 5**0.5).logpdf(5**0.5))
    with pytest.raises(pgmlang.Error, match="impossible"):
        model.query("evidence() given x = [1, 3]", using="gaussian")


def test_bp_is_exact_on_a_tree_and_says_when_it_is_not():
    model, _, covariance, _, _ = field(1, 7)
    answer = model.query("marginal(z)", using="bp")
    assert answer.quality == "exact"
    assert_close(answer["z"].sd.ravel() ** 2, np.diag(covariance))
    model, mean, covariance, _, evidence = field(3, 4)
    answer = model.query("marginal(z)", using="bp")
    assert answer.quality == "approximate"
    assert_close(answer["z"].mean.ravel(), mean)
    ratios = answer["z"].sd.ravel() ** 2 / np.diag(covariance)
    assert (ratios > 0.9).all() and (ratios < 1).all()  # it misses the walks round loops
    assert 0 < evidence - answer.log_evidence < 0.1


def test_bp_reports_that_it_has_not_converged():
    text = """
    var x[4]: real ~ Normal(1, 1)
    for i in 0..<4, j in 0..<i { energy 0.6 * x[i] * x[j] }
    """
    with pytest.raises(pgmlang.NotConverged) as failure:
        pgmlang.loads(text).query(using="bp")
    assert np.isfinite(failure.value.answer["x"].sd).all()


def test_a_tiny_model_loads_neither_numba_nor_scipy(monkeypatch):
    monkeypatch.delenv("PGMLANG_KERNELS", raising=False)
    code = (
        "import sys, pgmlang;"
        "pgmlang.loads('a ~ Normal(0, 1)\\nb ~ Normal(a, 1)').query().to_dict();"
        "sys.exit('numba' in sys.modules or 'scipy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("jitter", [0, 1e-9])
def test_a_gaussian_process_whose_covariance_is_nearly_singular(jitter):
    places = np.linspace(0, 5, 40)
    kernel = 4 * np.exp(-(np.subtract.outer(places, places) ** 2)) + jitter * np.eye(40)
    text = "data K[N, N]: real\ndata y[N]: real\nf ~ MvNormal(zeros(N), K)\ny ~ Normal(f, 0.1)"
    answer = pgmlang.loads(text, {"K": kernel, "y": np.sin(places)}).query(using="gaussian")
    joint = np.block([[kernel, kernel], [kernel, kernel + 0.01 * np.eye(40)]])
    values = np.concatenate([places * np.nan, np.sin(places)])
    mean, covariance, evidence = conditioned(np.zeros(80), joint, values)
    assert_close(answer["f"].mean, mean[:40])
    assert_close(answer["f"].covariance, covariance[:40, :40])
    assert_close(answer.log_evidence, evidence)


def test_a_large_model_drops_what_nothing_reads():
    text = """
    var a[3000]: real ~ Normal(0, 1)
    var b[3000]: real ~ Normal(a, 1)
    c = exp(b)
    coin ~ Bernoulli(logit = c[0])
    """
    answer = pgmlang.loads(text).query("marginal(a) given b[1] = 2", using="gaussian")
    assert_close(answer["a"].mean[:3], [0, 1, 0])
    assert_close(answer.log_evidence, norm(0, 2**0.5).logpdf(2))


@pytest.mark.parametrize("seed", range(25))
def test_scales_fourteen_orders_apart_against_exact_fractions(seed):
    rng, count = np.random.default_rng(seed), 6
    links = np.tril(rng.integers(-2, 3, (count, count)) * (rng.random((count, count)) < 0.5), -1)
    sds, lines = rng.choice([1e-7, 1e-3, 1, 1e3, 1e7], count), []
    for at in range(count):
        mean = " + ".join(["0"] + [f"{w} * v{k}" for k, w in enumerate(links[at]) if w])
        lines.append(f"v{at} ~ Normal({mean}, {sds[at]})")
    total = np.linalg.inv(np.eye(count) - links).round().astype(int).astype(object)
    prior = total * [Fraction(sd) ** 2 for sd in sds] @ total.T
    variances = (prior.diagonal() - prior[-1] ** 2 / prior[-1, -1]).astype(float)[:-1]
    model = pgmlang.loads("\n".join(lines))
    answer = model.query("marginal() given v5 = 0")
    np.testing.assert_allclose([m.sd**2 for m in answer.marginals.values()], variances, rtol=1e-7)
    draws = model.query("sample(n = 400) given v5 = 0", seed=seed).draws
    np.testing.assert_allclose([d.var() for d in draws.values()], variances, rtol=0.35)
