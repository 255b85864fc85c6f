"""Fields as people write them: every spelling, evidence, refusals and the default."""

import itertools
import math

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_flow

import pgmlang
from pgmlang.inference.optimisation import default
from pgmlang.inference.optimisation.sweep import sweep
from pgmlang.views.pairwise.view import pairwise_view

GRID = """
data grey[H, W]: real
data w[H, W]: real
var x[H, W]: 0..<{states}
for i in 0..<H, j in 0..<W {{
  energy abs(grey[i, j] - x[i, j]) + 0 * w[i, j]
  if i > 0 {{ {down} }}
  if j > 0 {{ {across} }}
}}
{more}
"""


def grid(term, shape=(3, 3), states=2, more="", **data):
    random = np.random.default_rng(0)
    data = {"grey": random.random(shape) * (states - 1), "w": 0.1 + random.random(shape)} | data
    down, across = (
        term.format(a="x[i, j]", b=other, w="w[i, j]") for other in ("x[i-1, j]", "x[i, j-1]")
    )
    return pgmlang.loads(GRID.format(states=states, down=down, across=across, more=more), data)


@pytest.mark.parametrize(
    "term",
    [
        "energy {w} * ({a} != {b})",
        "energy ({a} - {b})^2 / (3 + {w})",
        "energy if {a} == {b} then -{w} else {w} / 2",
        "factor exp({w} * {a} * {b})",
        "factor if {a} == {b} then 1 + {w} else 1",
        "energy ({w} + {a} - {b})^2",
        "energy {w} * {a} * {b}\n energy -2 * {w} * {b} * {a}",
        "energy {w} * ({a} == {b})",
        "require {a} >= {b}",
    ],
)
def test_a_cut_agrees_with_elimination_however_the_term_is_spelt(term):
    model = grid(term, more="lit = sum(x[0])\nmany = lit > 1\nrequire x[2, 2] == 1")
    for clauses in ("", "given x[0, 1] = 0", "do x[1, 1] = 1", "given x[0, 0] == x[2, 0]"):
        truth = model.query(f"map() {clauses}", using="elimination")
        answer = model.query(f"map() {clauses}", using="graph_cut")
        assert (answer.quality, answer.log_score) == ("exact", pytest.approx(truth.log_score))
        assert answer["x"].tolist() == truth["x"].tolist()
        assert (answer["lit"], answer["many"]) == (truth["lit"], truth["many"])


def test_weighted_edges_share_one_table():
    view = pairwise_view(grid("energy {w} * min(abs({a} - {b}), 3)", (20, 20), 16).graph)
    assert len(view.field.couplings.edges.costs) == 2 * 16 * 16


@pytest.mark.parametrize("huge", [1e9, 1e20, 1e60])
def test_a_huge_weight_does_not_drown_the_small_ones_in_a_cut(huge):
    random = np.random.default_rng(2)
    w = np.where(random.random((6, 6)) < 0.2, huge, 0.3 * random.random((6, 6)))
    found, truth = (
        grid("energy {w} * ({a} != {b})", (6, 6), w=weights).query("map()", using=using)
        for weights, using in ((w, "graph_cut"), (np.minimum(w, 100), "elimination"))
    )
    assert found.log_score == pytest.approx(truth.log_score, abs=1e-9)


@pytest.mark.parametrize("strongest", [8, 40])  # strong edges make long paths, and so waves
def test_an_image_is_cut_by_default_and_matches_another_maximum_flow(strongest):
    random, side = np.random.default_rng(1), 48
    grey, w = random.integers(0, 17, (side, side)), random.integers(0, strongest + 1, (side, side))
    answer = grid("energy {w} * ({a} != {b})", grey=grey / 16, w=w / 16).query("map()")
    ids, source, sink = np.arange(side**2).reshape(side, side), side**2, side**2 + 1
    arcs = [(source, ids, grey), (ids, sink, 16 - grey)]
    for one, two, weight in (ids[1:], ids[:-1], w[1:]), (ids[:, 1:], ids[:, :-1], w[:, 1:]):
        arcs += [(one, two, weight), (two, one, weight)]
    tails, heads, capacities = np.hstack(
        [np.reshape(np.broadcast_arrays(*a), (3, -1)) for a in arcs]
    )
    network = csr_array((capacities.astype(np.int32), (tails, heads)), (sink + 1,) * 2)
    assert (answer.quality, answer.algorithms) == ("exact", ["graph_cut"])
    assert -16 * answer.log_score == pytest.approx(maximum_flow(network, source, sink).flow_value)


@pytest.mark.parametrize(
    ("using", "term", "cause"),
    [
        ("graph_cut", "energy {a} != {b}", "not submodular"),
        ("alpha_expansion", "energy ({a} - {b})^2", "not a metric"),
        ("alpha_beta_swap", "energy {a} == {b}", "not a semi-metric"),
        ("alpha_expansion", "energy {a} * {b} * x[0, 0]", "more than two"),
    ],
)
def test_a_refusal_names_the_statement(using, term, cause):
    with pytest.raises(pgmlang.NotApplicable, match=f"{using}.*<model>:7.*{cause}"):
        grid(term, states=3).query("map()", using=using)


def test_a_refusal_names_the_table_of_a_file(tmp_path):
    path = tmp_path / "triangle.uai"
    path.write_text("MARKOV 3 2 2 2 3 2 0 1 2 1 2 2 0 2" + " 4 2 1 1 2" * 2 + " 4 1 2 2 1")
    with pytest.raises(pgmlang.NotApplicable, match=r"table 2 \(on x0 and x2\)"):
        pgmlang.load(path).query("map()", using="graph_cut")


@pytest.mark.parametrize("using", ["graph_cut", "trws", "icm"])
def test_marginal_map_is_declined(using):
    with pytest.raises(pgmlang.NotApplicable, match="marginal MAP"):
        grid("energy {a} != {b}").query("map(x[0])", using=using)


def test_a_search_that_finds_no_weight_has_not_converged():
    text = "var x[3]: bool\nfor i in 0..<3 { require x[i] != x[(i + 1) % 3] }"
    with pytest.raises(pgmlang.NotConverged) as raised:
        pgmlang.loads(text).query("map()", using="annealing(iterations = 5)")
    assert raised.value.answer.to_dict()["log_score"] is None


@pytest.mark.parametrize("states", [2, 3])
def test_a_sweep_at_temperature_one_draws_from_the_model(states):
    model = grid("energy {w} * {a} * ({b} - 0.5)", (1, 2), states)
    field, random = pairwise_view(model.graph).field, np.random.default_rng(0)
    current, counts = np.zeros(2, np.uint32), np.zeros((states, states))
    for _ in range(draws := 3000):
        sweep(field, field.couplings.edges, current, np.ones(1), random.random((1, 2)))
        counts[tuple(current)] += 1
    assert counts / draws == pytest.approx(model.query("joint(x)").joint.probs, abs=0.04)


def test_the_dual_bounds_wide_tables():
    text = "data t[6, 2, 2, 2]: real\nvar x[8]: bool\n"
    text += "for i in 0..<6 { energy t[i, x[i], x[(i + 2) % 8], x[(i + 5) % 8]] }"
    for seed in range(8):
        t = np.random.default_rng(seed).normal(size=(6, 2, 2, 2))
        least = min(
            sum(t[i, x[i], x[(i + 2) % 8], x[(i + 5) % 8]] for i in range(6))
            for x in itertools.product((0, 1), repeat=8)
        )
        low, high = pgmlang.loads(text, {"t": t}).query("map()", using="trws").bounds
        assert low - 1e-9 <= -least <= high + 1e-9 <= -t.min(axis=(1, 2, 3)).sum() + 2e-9


def test_the_default_on_an_image_is_no_worse_than_expansion_and_has_a_bound():
    model = grid("energy {w} * ({a} != {b})", (36, 36), 3)
    answer, moved = model.query("map()"), model.query("map()", using="alpha_expansion")
    assert answer.converged
    assert moved.log_score - 1 < answer.log_score <= answer.bounds[1] < moved.bounds[1]


def test_the_default_on_a_spin_glass_beats_annealing_and_owns_up_to_its_gap(monkeypatch):
    monkeypatch.setattr(default, "_PATIENCE", 0.3)
    w = np.random.default_rng(2).normal(0, 4, (50, 50))
    model = grid("energy {w} * ({a} != {b})", w.shape, w=w)
    answer = model.query("map()", seed=0)
    assert answer.converged
    assert (
        answer.log_score
        >= model.query("map()", using="annealing(iterations = 50)", seed=0).log_score
    )
    assert answer.quality == "approximate"
    assert answer.diagnostics["gap"] == pytest.approx(np.ptp(answer.bounds))
    assert 0 < answer.diagnostics["gap"] < math.inf


def test_a_cut_over_many_states_declines_forbidden_pairs():
    text = "var a: bool\nvar b: bool\nvar c: 0..2\nenergy abs(a - c)\nrequire a != b or a"
    with pytest.raises(pgmlang.NotApplicable, match=r"<model>:5.*finite"):
        pgmlang.loads(text).query("map()", using="graph_cut")


def test_restarts_leave_a_local_minimum():
    model = pgmlang.loads("var a: bool\nvar b: bool\nenergy a + b - 5 * (a and b)")
    assert model.query("map()", using="icm(iterations = 5)").log_score == 0
    assert model.query("map()", using="icm(restarts = 20)", seed=0).log_score == pytest.approx(3)
