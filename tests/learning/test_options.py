"""Each option helps where it should, and no fit is unsafe."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.cluster.vq import kmeans2

import pgmlang
from tests.learning.truth import clusters, fit, mixture

MEANS = """
data y[N]: real
param mean[3]: real = {start}
var z[N]: 0..2 ~ DiscreteUniform(0..2)
y ~ Normal(mean[z], 1)
"""
TRAPPED = MEANS.format(start=[-0.5, 0.5, 7]), {"y": clusters([0, 5, 9.5], 15)}
OVERLAPPING = mixture(2, ("= [0.5, 0.5]", "= [-2, 3]", "= [1, 1]")), {"y": clusters([0, 2.2], 250)}


@pytest.mark.parametrize(
    "option", ["restarts = 3", "annealing = 8", "resampling = 10, batches = 15"]
)
def test_ways_out_of_a_local_optimum(option):
    stuck, freed = fit(*TRAPPED), fit(*TRAPPED, f"em({option})")
    assert freed.log_evidence > stuck.log_evidence + 20
    assert np.sort(freed["mean"]) == approx([0, 5, 9.5], abs=0.7)


@pytest.mark.parametrize("acceleration", ["auto", "extrapolation", "conjugate_gradient"])
def test_acceleration_saves_e_steps(acceleration):
    quick = fit(*OVERLAPPING, f"em(acceleration = {acceleration})")
    allowed = 3 * quick.diagnostics["iterations"]
    plain = fit(*OVERLAPPING, f"em(acceleration = none, iterations = {allowed})")
    assert not plain.converged and plain.log_evidence < quick.log_evidence


@pytest.mark.parametrize("updates", ["incremental", "online"])
def test_batches_gain_more_in_the_first_passes(updates):
    plain = fit(*OVERLAPPING, "em(acceleration = none, iterations = 2)")
    early = fit(*OVERLAPPING, f"em(updates = {updates}, iterations = 2)")
    assert early.log_evidence > plain.log_evidence
    final = fit(*OVERLAPPING, f"em(updates = {updates}, batches = 3)")
    assert final.log_evidence == approx(fit(*OVERLAPPING).log_evidence, abs=1e-5)


def test_hard_assignments_give_k_means():
    y, start = clusters([0, 2, 4], 40), [-1.0, 0.0, 1.0]
    answer = fit(MEANS.format(start=start), {"y": y}, "em(assignments = hard)")
    assert answer["mean"] == approx(kmeans2(y, np.array(start), 100, minit="matrix")[0])


def test_an_option_that_cannot_apply_is_refused():
    text = "data y: real = 1\nparam m: real\nx ~ Normal(m, 1)\ny ~ Normal(x, 1)"
    for option in "annealing = 3", "updates = online", "pseudo_counts = 1":
        with pytest.raises(pgmlang.NotApplicable):
            fit(text, using=f"em({option})")


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_plain_em_rises_at_every_step(seed):
    using = "em(acceleration = none, restarts = 0, iterations = 15, tolerance = 0)"
    answer = fit(
        mixture(2, more="sd ~ InverseGamma(2, 1)"), {"y": clusters([0, 2], 40, seed)}, using, seed
    )
    history = answer.diagnostics["objective"]
    assert len(history) == 16 and (np.diff(history) > 0).all()


def test_one_seed_gives_one_result_on_any_threads(monkeypatch):
    monkeypatch.setattr("pgmlang.inference.learning.search._WORTH_THREADS", 0)
    data = {"y": clusters([0, 4], 30)}
    one, two = (fit(mixture(2), data, "em(restarts = 3)", threads=n) for n in (1, 2))
    assert one.to_dict()["parameters"] == two.to_dict()["parameters"]


def test_a_state_that_is_never_visited_keeps_its_start():
    y = clusters([0, 6], 20)
    answer = fit(mixture(3, ("= [0.4, 0.4, 0.2]", "= [0, 6, 1e4]", "= [1, 1, 2]")), {"y": y})
    assert (answer["share"][2], answer["mean"][2], answer["sd"][2]) == (0, 1e4, 2)
    assert answer.log_evidence == approx(fit(mixture(2), {"y": y}, "em(restarts = 1)").log_evidence)


@pytest.mark.parametrize("each", [4, 40])
def test_a_collapsing_start_gives_way_to_a_sound_one(each):
    y = np.append(clusters([0, 6], each), [2.5, 2.5])
    answer = fit(mixture(2, ("= [0.9, 0.1]", "= [3, 2.5]", "= [3, 0.001]")), {"y": y})
    assert answer["sd"].min() > 0.05 and answer.diagnostics["collapsed_starts"] >= 1


@pytest.mark.parametrize(
    "text",
    [
        "data y[N]: real = [0.1, 0.1, 0.1]\nparam m: real\nparam sd: positive\ny ~ Normal(m, sd)",
        "data y[N, 2]: real = [[1, 2], [2, 4], [3, 6]]\n"
        "param sd[2, 2]: covariance\ny ~ MvNormal([0, 0], sd)",
        "data y[N]: real = [1, 1, 1]\nparam sd: positive = 1\nx ~ Normal(0, 1)\ny ~ Normal(x, sd)",
    ],
)
def test_a_likelihood_with_no_bound_is_an_error(text):
    with pytest.raises(pgmlang.ModelError, match="without bound in sd"):
        fit(text)


def test_tight_clusters_far_apart_are_no_collapse():
    y = clusters([0, 1e9], 30)
    answer = fit(mixture(2), {"y": y}, "em(restarts = 2)")
    assert np.sort(answer["sd"]) == approx(np.sort([y[y < 1e8].std(), y[y > 1e8].std()]), 1e-5)


def test_starts_that_are_alike_are_parted():
    answer = fit(MEANS.format(start=[1, 1, 1]), TRAPPED[1])
    assert np.sort(answer["mean"]) == approx([0, 5, 9.5], abs=0.7)


def test_impossible_data_and_faults_are_named():
    with pytest.raises(pgmlang.ImpossibleEvidence):
        fit("data y: real = -1\nparam r: positive\ny ~ Exponential(r)")
    with pytest.raises(pgmlang.ModelError, match="the sd of Normal"):
        fit("data y: real = 1\nparam r: positive\ny ~ Normal(0, -r)")
    with pytest.raises(pgmlang.ModelError, match="nothing that is observed depends on p"):
        fit("param p: probability\nx ~ Bernoulli(p)")
    with pytest.raises(pgmlang.NotApplicable, match="not continuous"):
        fit("data y: real = 1\nparam k: 0..3\ny ~ Normal(k, 1)")


def test_hard_assignments_on_a_chain_count_the_best_path():
    text = """
    data y[T]: real = [0.1, -0.3, 9.8, 10.4, 10.1, 0.5]
    param stay: probability = 0.5
    param mean[bool]: real = [2, 7]
    var x[T]: bool
    for t in 0..<T {
      x[t] ~ Bernoulli(if t == 0 then 0.5 else if x[t-1] then stay else 1 - stay)
      y[t] ~ Normal(mean[x[t]], 5)
    }
    """
    answer = fit(text, using="em(assignments = hard)")
    assert [answer["stay"], *answer["mean"]] == approx([3 / 5, 0.1, 10.1])
