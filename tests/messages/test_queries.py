"""Through the public interface: evidence, joints, constraints and limits."""

import numpy as np
import pytest

import pgmlang

RING = """
var x[6]: 0..<3
for i in 0..<6 {
  energy 0.1 * i * x[i]
  energy 0.5 * (x[i] != x[(i + 1) % 6])
}
"""
METHODS = (
    "bp",
    "double_loop",
    "gbp",
    "tree_ep",
    "mini_bucket",
    "mean_field",
    "structured_mean_field",
)


@pytest.mark.parametrize("using", [name for name in METHODS if name != "mean_field"])
def test_questions_with_evidence(using):
    model = pgmlang.loads(RING + "energy 0.2 * (x[0] != x[2])")
    for question, read in (
        ("marginal(x)", lambda answer: answer.marginals["x"].probs),
        ("joint(x[3], x[4], x[0])", lambda answer: answer.joint.probs),
        ("expect(x[1] == x[0])", lambda answer: answer.value),
    ):
        exact = model.query(f"{question} given x[4] = 2")
        found = model.query(f"{question} given x[4] = 2", using=using)
        assert found.quality == "approximate"
        assert read(found) == pytest.approx(read(exact), abs=0.01)


def test_mean_field_takes_variables_to_be_independent():
    model = pgmlang.loads(RING)
    probs = model.query("marginal(x)", using="mean_field").marginals["x"].probs
    joint = model.query("joint(x[1], x[0])", using="mean_field").joint.probs
    assert joint == pytest.approx(np.outer(probs[1], probs[0]))


def test_a_joint_of_distant_variables_keeps_their_correlation():
    model = pgmlang.loads(RING.replace("0.5", "1.5"))
    exact, found = (model.query("joint(x[0], x[3])", using=using) for using in (None, "bp"))
    assert found.joint.probs == pytest.approx(exact.joint.probs, abs=1e-5)


@pytest.mark.parametrize("test", ["sum(b) % 2 == 1", "any(b)", "sum(b) == 7"])
def test_a_long_reduction_sends_one_factors_messages(test):
    # The loop elsewhere keeps the exact algorithm of the same name away.
    model = pgmlang.loads(
        RING + f"var b[40]: bool\nfor i in 0..<40 {{ energy (1 + i % 5) * b[i] }}\nrequire {test}"
    )
    exact = model.query("marginal(b, x)")
    found = model.query("marginal(b, x)", using="bp(tolerance = 1e-10)")
    assert found.quality == "approximate"
    assert found.marginals["b"].probs == pytest.approx(exact.marginals["b"].probs, abs=1e-7)


def test_max_product_breaks_ties_within_the_constraints():
    model = pgmlang.loads("var c[5]: 0..<3\nfor i in 0..<5 { require c[i] != c[(i + 1) % 5] }")
    try:
        answer = model.query("map()", using="bp")
    except pgmlang.NotConverged as stopped:
        answer = stopped.answer
    assert (answer.assignment["c"] != np.roll(answer.assignment["c"], 1)).all()


@pytest.mark.parametrize("using", METHODS)
def test_impossible_evidence(using):
    model = pgmlang.loads(RING + "require x[0] == x[3]")
    with pytest.raises(pgmlang.ImpossibleEvidence):
        model.query("marginal(x) given x[0] = 1, x[3] = 2", using=using)


def test_stopping_early_is_not_convergence():
    with pytest.raises(pgmlang.NotConverged) as stopped:
        pgmlang.loads(RING).query("marginal()", using="bp(iterations = 2)")
    assert stopped.value.answer.diagnostics["iterations"] == 2


def test_the_default_matches_a_closed_form():
    text = "var s[60]: bool\nfor i in 0..<60, j in 0..<i { energy 0.2 * (s[i] != s[j]) }"
    answer = pgmlang.loads(text).query("marginal(s)")
    counts = np.arange(61)
    ways = np.append(0, np.log((60 - counts[:-1]) / counts[1:]).cumsum())
    assert answer.quality == "approximate"
    assert answer.marginals["s"].probs == pytest.approx(0.5, abs=1e-3)
    expected = np.logaddexp.reduce(ways - 0.2 * counts * (60 - counts))
    assert answer.log_evidence == pytest.approx(expected, abs=1e-3)
