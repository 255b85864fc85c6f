"""Gibbs over tables and Swendsen-Wang, against exact answers in units of Monte Carlo error."""

import numpy as np
import pytest

import pgmlang

GRID = """
var s[7, 7]: 0..{last}
for i in 0..<7, j in 0..<7 {{
  energy 0.1 * (i - j) * s[i, j]
  if i > 0 {{ {down} }}
  if j > 0 {{ {across} }}
}}
"""
POTTS = GRID.format(
    last=2,
    down="energy 0.8 * (s[i, j] != s[i - 1, j])",
    across="energy -0.6 * (s[i, j] == s[i, j - 1]) + 0.2 * s[i, j - 1]",
)
GLASS = GRID.format(
    last=1,
    down="energy (j - 3) / 2 * s[i, j] * s[i - 1, j]",
    across="energy (3 - i) / 3 * (s[i, j] == s[i, j - 1]) + 0.5 * s[i, j]",
)
# Every pair interacts, so that the whole is never drawn as a tree.
CROWD = """
var x[9]: 0..2
for i in 0..<9, j in 0..<9 if i < j { energy 0.1 * sin(i * j + x[i] * x[j]) }
"""
PARITY = CROWD + "require (x[0] + x[1] + x[2]) % 3 == 0\nrequire x[4] == x[5]"


def assert_right(text, using, question="marginal()", **options):
    model = pgmlang.loads(text)
    found, truth = (
        model.query(question, using=using, seed=2, **options),
        model.query(question, **options),
    )
    assert (found.quality, found.converged, found.log_evidence) == ("sampled", True, None)
    pairs = [(found[name], truth[name]) for name in truth.marginals or ()]
    for ours, exact in pairs or [(found.joint, truth.joint)]:
        size = min(found.diagnostics["ess_bulk"], found.diagnostics["draws"])
        error = np.sqrt(exact.probs * (1 - exact.probs).clip(0) / size)
        assert (np.abs(ours.probs - exact.probs) <= 4.5 * error + 1e-3 * (exact.probs > 0)).all()
    return found


@pytest.mark.parametrize("using", ["gibbs", "metropolis", "swendsen_wang"])
@pytest.mark.parametrize("text", [POTTS, GLASS], ids=["potts", "glass"])
def test_fields(text, using):
    assert "tree" not in str(pgmlang.loads(text).compile(using=using).plan)
    assert_right(text, f"{using}(draws = 40000)", given={"s[1, 1]": 1})
    assert_right(text, f"{using}(draws = 40000)", "joint(s[0, 0], s[0, 1], s[2, 3])")


def test_constraints_that_no_single_change_satisfies():
    assert "zeros tie" in str(pgmlang.loads(PARITY).compile(using="gibbs").plan)
    assert_right(PARITY, "gibbs(draws = 20000)")
    assert_right(PARITY, "metropolis(draws = 20000)")
    assert_right(PARITY, "gibbs(draws = 20000)", given={"x[1]": 2})
    draws = pgmlang.loads(PARITY).query("sample(x, n = 50)", using="gibbs", seed=1).draws["x"]
    assert not (draws[:, :3].sum(axis=1) % 3).any()
    with pytest.raises(pgmlang.ImpossibleEvidence):
        pgmlang.loads(PARITY).query(using="gibbs", given={"x[4]": 0, "x[5]": 1})


def test_a_sticky_chain_is_drawn_whole():
    text = """
    var z[60]: 0..3
    z[0] ~ Categorical([0.1, 0.2, 0.3, 0.4])
    for t in 1..<60 { z[t] ~ Categorical([if k == z[t - 1] then 0.997 else 0.001 for k in 0..3]) }
    """
    found = assert_right(text, "gibbs(draws = 4000)", given={"z[59]": 0})
    assert found.diagnostics["ess_bulk"] > 2000


LATTICE = """
var s[24, 24]: 0..{last}
for i in 0..<24, j in 0..<24 {{
  require {rule}(s[i, j], s[(i + 1) % 24, j]) and {rule}(s[i, j], s[i, (j + 1) % 24])
}}
def apart(a, b) = a + b < 2
def differ(a, b) = a != b
"""


def test_a_safe_state_connects_the_rest():
    """The hard-square gas has the density 0.22657 (Baxter, Enting and Tsang 1980)."""
    model = pgmlang.loads(LATTICE.format(last=1, rule="apart"))
    found = model.query(using="gibbs(draws = 8000)", seed=1)
    assert found["s"].probs[..., 1].mean() == pytest.approx(0.22657, abs=1e-3)


@pytest.mark.parametrize(
    ("text", "using", "reason"),
    [
        (LATTICE.format(last=2, rule="differ"), "gibbs", "may never reach some states"),
        (CROWD, "swendsen_wang", "not of Ising or Potts form"),
        (POTTS.replace("0.8", "-0.8"), "swendsen_wang", "favours neighbours that differ"),
        (PARITY, "swendsen_wang", "more than two variables"),
    ],
    ids=["colouring", "general", "repulsive", "wide"],
)
def test_refusals(text, using, reason):
    with pytest.raises(pgmlang.NotApplicable, match=reason):
        pgmlang.loads(text).query(using=using)


def test_rows_that_observe_different_variables():
    model, rows = pgmlang.loads(PARITY), {"x[4]": [0, None, 1], "x[5]": [None, 2, 0]}
    found, truth = (
        model.compile("marginal(x)", given=rows, using=using, seed=1).run_batch(rows)
        for using in ("gibbs(draws = 20000)", None)
    )
    assert found.possible.tolist() == [True, True, False]
    assert found["x"].probs[:2] == pytest.approx(truth["x"].probs[:2], abs=0.02)


def test_an_event_that_no_draw_met_has_not_converged():
    with pytest.raises(pgmlang.NotConverged, match="no draw met"):
        pgmlang.loads("x ~ Bernoulli(1e-9)").query("expect(x)", using="gibbs", seed=1)


@pytest.mark.parametrize(("algorithm", "states"), [("gibbs", 2), ("gibbs", 3), ("metropolis", 2)])
def test_an_ordered_field_is_sampled_in_all_its_phases(algorithm, states):
    """Two pieces, each so cold that it is all in one state, of which 0 is e times as likely."""
    model = pgmlang.loads(f"""
        var x[2, 12]: 0..<{states}
        for piece in 0..<2 {{
          energy x[piece, 0] != 0
          for i in 0..<12, j in 0..<i {{ energy 2 * (x[piece, i] != x[piece, j]) }}
        }}
    """)
    answer = model.query("expect(x[0, 5] == 0 and x[1, 7] == 0)", using=algorithm, seed=1)
    assert answer.value == pytest.approx((np.e / (np.e + states - 1)) ** 2, abs=0.06)


@pytest.mark.parametrize("using", ["gibbs", "collapsed_gibbs", "likelihood_weighting"])
def test_the_error_of_a_mean_is_in_the_units_of_its_expression(using):
    model = pgmlang.loads(CROWD + "require x[0] > 0")
    question = "expect(100 * sum(x) + 7)"
    truth = model.query(question).value
    answers = [model.query(question, using=f"{using}(draws = 4000)", seed=k) for k in range(20)]
    errors = [(answer.value - truth) / answer.diagnostics["mcse"] for answer in answers]
    assert 0.5 < np.sqrt(np.mean(np.square(errors))) < 1.6
