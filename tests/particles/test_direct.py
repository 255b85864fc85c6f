"""forward, likelihood_weighting and importance against closed forms and enumeration."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pgmlang
from pgmlang.base.errors import ImpossibleEvidence, NotApplicable, OptionError
from pgmlang.inference.particles import adaptive
from pgmlang.inference.particles.weights import Quota, Weights, resampled

SAMPLERS = ["forward", "likelihood_weighting", "importance"]
SAMPLERS += ["likelihood_weighting(reversal = 0)", "importance(reversal = 0)"]
WELL = """
rain ~ {none: 0.6, light: 0.3, heavy: 0.1}
pump ~ Bernoulli(0.4)
wet ~ Bernoulli(if rain == heavy then 0.9 else if pump then 0.6 else 0.05)
slip ~ Bernoulli(if wet then 0.5 else 0.1)
mud ~ Bernoulli(if wet and rain != none then 0.7 else 0)
var spare: 1..3
factor if pump then spare else 1
"""
RARE = """
var fault[12]: bool ~ Bernoulli(0.05)
var alarm[12]: bool ~ Bernoulli(if fault then 0.9 else 0.001)
observe alarm = [true, true, true, true, true, true, true, true, true, true, true, true]
"""
COIN = """
bias ~ Beta(2, 3)
data heads: int
heads ~ Binomial(12, bias)
next ~ Bernoulli(bias)
guess ~ Beta(4, 3)
"""


@pytest.mark.parametrize("using", SAMPLERS)
def test_tables_agree_with_enumeration(using):
    model, seen = pgmlang.loads(WELL), {"slip": True}
    exact = model.query("marginal()", given=seen, using="enumeration")
    found = model.query("marginal()", given=seen, using=using, seed=1)
    report = found.diagnostics
    assert found.quality == "sampled"
    assert abs(found.log_evidence - exact.log_evidence) < 4 * report["log_evidence_error"] + 1e-9
    for name, marginal in exact.marginals.items():
        assert np.abs(found[name].probs - marginal.probs).max() < 2.5 / math.sqrt(report["ess"])


def test_joint_sample_and_batches():
    model, using = pgmlang.loads(WELL), "likelihood_weighting(reversal = 0)"
    exact = model.query("joint(wet, rain) given slip = true").joint.probs
    found = model.query("joint(wet, rain) given slip = true", using=using, seed=1).joint.probs
    assert found == pytest.approx(exact, abs=0.025)
    draws = model.query("sample(wet, n = 2000) given slip = true", using=using, seed=1).draws
    assert draws["wet"].mean() == pytest.approx(exact[1].sum(), abs=0.05)
    rows = {"mud": [True, None, True], "wet": [None, True, False]}
    exact, found = (
        model.compile("marginal(rain)", given=list(rows), using=name, seed=1).run_batch(rows)
        for name in (None, using)
    )
    assert found.possible.tolist() == [True, True, False]
    assert found["rain"].probs[:2] == pytest.approx(exact["rain"].probs[:2], abs=0.025)


def test_unlikely_evidence_is_reversed_adapted_to_or_admitted():
    model, truth = pgmlang.loads(RARE), 12 * math.log(0.05 * 0.9 + 0.95 * 0.001)
    assert model.query("evidence()", using="likelihood_weighting").log_evidence == pytest.approx(
        truth
    )
    with pytest.raises(pgmlang.NotConverged) as caught:
        model.query("evidence()", using="likelihood_weighting(reversal = 0, draws = 20000)", seed=1)
    assert "worth only" in caught.value.answer.diagnostics["advice"]
    with pytest.raises(pgmlang.NotConverged, match="none of"):
        model.query("marginal(fault)", using="forward(draws = 1000)", seed=1)
    with pytest.raises(ImpossibleEvidence):
        pgmlang.loads(WELL).query("evidence() given mud = true, wet = false", using="importance")


@pytest.mark.parametrize("using", [*SAMPLERS[:3], "importance(proposal = {bias: guess})"])
def test_graphs_agree_with_the_beta_binomial(using):
    found = pgmlang.loads(COIN, {"heads": 9}).query("marginal(bias, next)", using=using, seed=1)
    report, posterior = found.diagnostics, stats.beta(11, 6)
    gap = found.log_evidence - stats.betabinom.logpmf(9, 12, 2, 3)
    assert abs(gap) < 4 * report["log_evidence_error"]
    assert abs(found["bias"].mean - posterior.mean()) < 5 * posterior.std() / report["ess"] ** 0.5
    assert abs(found["next"].probs[1] - posterior.mean()) < 2.5 / report["ess"] ** 0.5


@pytest.mark.parametrize(
    ("proposal", "words"),
    [
        ("{bias: gues}", "no variable"),
        ("{bias: next}", "part of the model"),
        ("{heads: guess}", "observed"),
    ],
)
def test_a_bad_proposal_is_explained(proposal, words):
    with pytest.raises(OptionError, match=words):
        pgmlang.loads(COIN, {"heads": 9}).query(
            "marginal(bias, next)", using=f"importance(proposal = {proposal})"
        )


def test_forward_declines_continuous_evidence():
    with pytest.raises(NotApplicable, match="continuous evidence"):
        pgmlang.loads("a ~ Laplace(0, 1)\nb ~ Normal(a, 1)").query(
            "marginal(a) given b = 1", using="forward"
        )


@pytest.mark.parametrize("tempered", [False, True])
def test_the_default_evidence_counts_both_modes_and_every_constant(tempered, monkeypatch):
    """A mixture's labels can be swapped, and a simplex and a hidden label bring constants."""
    if tempered:
        monkeypatch.setattr(adaptive, "_FAIR_SHARE", 2.0)
    y = np.array([-3.1, -2.6, 2.9, 3.3, 3.0])
    source = """
    data y[N]: real
    var centre[2]: real ~ Normal(0, 3)
    var share[2]: simplex ~ Dirichlet([2, 2])
    var label[N]: 0..1 ~ Categorical(share)
    for i in 0..<N { y[i] ~ Normal(centre[label[i]], 0.5) }
    factor 3
    """
    truth = 0.0
    for labels in np.ndindex((2,) * len(y)):
        together = 9 * np.equal.outer(labels, labels) + 0.25 * np.eye(len(y))
        chance = stats.betabinom.pmf(sum(labels), len(y), 2, 2) / math.comb(len(y), sum(labels))
        truth += 3 * chance * stats.multivariate_normal.pdf(y, cov=together)
    found = pgmlang.loads(source, {"y": y}).query("evidence()", seed=1)
    assert found.algorithms == ["importance"]
    assert ("temperatures" in found.diagnostics) == tempered
    assert abs(found.log_evidence - math.log(truth)) < 4 * found.diagnostics["log_evidence_error"]


def test_an_improper_model_has_no_evidence():
    with pytest.raises(pgmlang.NotConverged):
        pgmlang.loads("var a: real\nfactor logistic(a)").query("evidence()", seed=1)


@pytest.mark.parametrize(("source", "data"), [(WELL, {}), (COIN, {"heads": 9})])
def test_threads_do_not_change_the_result(source, data):
    model, using = pgmlang.loads(source, data), "likelihood_weighting(draws = 60000, reversal = 0)"
    one, three = (model.query("evidence()", using=using, seed=4, threads=n) for n in (1, 3))
    assert one.log_evidence == three.log_evidence


def test_heavy_tails_have_not_converged():
    logs = np.random.default_rng(0).exponential(size=200_000)
    quota = Quota(len(logs), 1)
    assert Weights.of(0.4 * logs).tail == pytest.approx(0.4, abs=0.08)
    assert "advice" not in quota.judge(Weights.of(0.4 * logs))
    assert "advice" in quota.judge(Weights.of(0.9 * logs))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.floats(-700, 700) | st.just(-np.inf), min_size=1, max_size=9), st.integers(1, 40)
)
def test_resampling_gives_each_its_due(logs, count):
    logs = np.array([*logs, 0.0])
    shares = np.exp(logs - np.logaddexp.reduce(logs))
    counts = np.bincount(resampled(logs, count, np.random.default_rng(count)), minlength=len(logs))
    assert np.abs(counts - count * shares).max() < 1 + 1e-9
    assert not counts[shares == 0].any()
