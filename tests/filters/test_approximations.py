import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import norm

import pgmlang
from pgmlang.base.arrays import NO_INTS
from pgmlang.inference.context import Budget, Context
from pgmlang.inference.filters.engine import chain_of, observations_of
from pgmlang.inference.filters.stages import Layout
from pgmlang.inference.filters.trellis import Smoother, Trellis
from pgmlang.inference.problem import Columns
from pgmlang.planner.problems import problem_of
from tests.filters.models import ENDLESS, HMM, data_for, ring


def machines(count, steps=6):
    gauge = np.random.default_rng(count).normal(0.5, 1.2, (steps, count))
    return pgmlang.loads(ring(count), {"gauge": gauge}), gauge


def test_boyen_koller_projects_each_exact_step_onto_its_clusters():
    model, gauge = machines(3)
    answer = model.query("filter(x)", using='boyen_koller(clusters = ["x[0]", "x[1]", "x[2]"])')
    states = np.array(list(itertools.product([0, 1], repeat=3)))

    def joint(chances):
        return np.where(states, chances[..., None, :], 1 - chances[..., None, :]).prod(axis=-1)

    move, belief = (
        joint(expit(3 * states + np.roll(states, -1, axis=1) - 2.5)),
        joint(np.full(3, 0.2)),
    )
    for reading, found in zip(gauge, answer["x"].probs, strict=True):
        belief = belief * norm.pdf(reading, 1.5 * states).prod(axis=1)
        chances = belief @ states / belief.sum()
        assert_allclose(found[:, 1], chances)
        belief = joint(chances) @ move
    assert answer.quality == "approximate"


@pytest.mark.parametrize("name", ["a window of lags", "static variables", "inputs and time"])
def test_one_cluster_of_everything_is_exact(name):
    model = pgmlang.loads(ENDLESS[name], data_for(ENDLESS[name]))
    names = ", ".join(v.name for v in model.graph.variables if v.role == "var")
    answer = model.query("filter(x)", using=f"boyen_koller(clusters = [[{names}]])")
    assert_allclose(answer["x"].probs, model.query("filter(x)")["x"].probs, atol=1e-12)


@pytest.mark.parametrize(
    ("clusters", "words"), [("[[z]]", "no hidden"), ('["x[7]"]', "shape"), ('[x, "x[1]"]', "twice")]
)
def test_wrong_clusters_are_named(clusters, words):
    with pytest.raises(pgmlang.OptionError, match=words):
        machines(3)[0].query("filter(x)", using=f"boyen_koller(clusters = {clusters})")


def test_a_wider_beam_is_closer_and_says_what_it_dropped():
    model = machines(5)[0]
    truth = model.query("filter(x)")["x"].probs
    narrow, wide = (model.query("filter(x)", using=f"beam(width = {n})") for n in (4, 24))
    assert np.abs(wide["x"].probs - truth).max() < np.abs(narrow["x"].probs - truth).max() / 4
    assert narrow.diagnostics["largest_dropped_share"] > wide.diagnostics["largest_dropped_share"]


def test_a_beam_that_dies_out_does_not_call_the_evidence_impossible():
    text = (
        """var x[3]: bool\nx[0] ~ Bernoulli(0.1)\nfor t in 1..2 { x[t] = x[t-1] }\nrequire x[2]"""
    )
    with pytest.raises(pgmlang.NotConverged, match="beam"):
        pgmlang.loads(text).query("filter(x)", using="beam(width = 1)")


def test_a_chain_too_large_to_be_exact_gets_checked_clusters():
    answer = machines(40, 3)[0].query("filter(x)")
    assert (answer.algorithms, answer.quality) == (["boyen_koller"], "approximate")
    assert 0 < answer.diagnostics["disagreement"] < 0.01


def test_many_chains_that_meet_in_one_reading_get_a_beam():
    text = (
        ENDLESS["chains that meet only in what is seen"].replace("3]", "30]").replace("0.3", "0.01")
    )
    answer = pgmlang.loads(text, {"y": [0.4]}).query("filter(x)")
    assert (answer.algorithms, answer.quality) == (["beam"], "approximate")
    rest = (np.random.default_rng(0).random((20_000, 29)) < 0.01) @ (1 / np.arange(2, 31))
    off, on = (prior * norm.pdf(0.4, rest + k, 0.8).mean() for k, prior in enumerate([0.99, 0.01]))
    assert answer["x"].probs[0, 0, 1] == pytest.approx(on / (on + off), rel=0.01)


def test_watching_two_cells_gives_the_expected_transitions():
    model = pgmlang.loads(HMM, data_for(HMM))
    nothing = Columns(NO_INTS, np.zeros(0), 0, NO_INTS)
    problem = problem_of(model.graph, model.namespace.query("evidence()"), nothing)

    def layout(step):
        return Layout(
            tuple(range(step.inherited)), step.kept, {0: (0, 1)} if step.inherited else {}
        )

    trellis = Trellis(chain_of(problem), layout, np.array([0, 9]))
    smoother = Smoother(trellis, observations_of(problem, np.zeros(0)), Context(Budget(1 << 30)))
    truth = model.query("joint(x[2], x[3])").joint.probs
    assert_allclose(smoother.posteriors()[3].reshape(3, 3), truth)
