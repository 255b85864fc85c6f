"""Modules over finite variables, against the same models written out."""

import math
from itertools import product

import numpy as np
import pytest

import pgmlang
from tests.stdlib.models import log_density

INPUTS = "a ~ Bernoulli(0.2)\nb ~ Bernoulli(0.5)\nc ~ Bernoulli(0.7)\n"


def assert_same(with_module, written_out, names):
    ours, theirs = (pgmlang.loads(text) for text in (with_module, written_out))
    query = f"joint({names})"
    joints = [
        np.asarray(model.query(query).to_dict()["joint"]["probs"]) for model in (ours, theirs)
    ]
    np.testing.assert_allclose(*joints, atol=1e-14)
    evidence = theirs.query("evidence()").log_evidence
    assert ours.query("evidence()").log_evidence == pytest.approx(evidence, abs=1e-12)


@pytest.mark.parametrize(
    ("module", "law", "chance"),
    [
        (
            "noisy",
            "noisy_or([a, b, c], [0.9, 0.4, 0.1], 0.05)",
            "1 - 0.95 * (1 - 0.9 * a) * (1 - 0.4 * b) * (1 - 0.1 * c)",
        ),
        (
            "noisy",
            "noisy_and([a, b, c], [0.9, 0.4, 1], 0.05)",
            "0.95 * (if a then 1 else 0.1) * (if b then 1 else 0.6) * c",
        ),
        ("logic", "unreliable(a and b, 0.1)", "if a and b then 0.9 else 0.1"),
    ],
)
def test_noisy_gates(module, law, chance):
    with_module = f"import {module}\n{INPUTS}x ~ {law}"
    assert_same(with_module, f"{INPUTS}x ~ Bernoulli({chance})", "a, b, c, x")


@pytest.mark.parametrize(
    ("gate", "formula"),
    [
        ("nand([a, b, c])", "not a or not b or not c"),
        ("nor([a, b, c])", "not a and not b and not c"),
        ("xor([a, b, c])", "(a != b) != c"),
        ("implies(a, b)", "if a then b else true"),
        ("at_least(2, [a, b, c])", "a and b or a and c or b and c"),
        ("exactly(1, [a, b])", "a != b"),
        ("majority([a, b, c])", "a and b or a and c or b and c"),
        ("majority([a, b])", "a and b"),
    ],
)
def test_logic_gates(gate, formula):
    assert_same(f"import logic\n{INPUTS}x = {gate}", f"{INPUTS}x = {formula}", "a, b, c, x")


def test_noisy_max():
    effects = [[[1, 0, 0], [0.2, 0.5, 0.3]], [[1, 0, 0], [0.3, 0.6, 0.1]]]
    leak = [0.9, 0.08, 0.02]
    at_most = np.einsum("ak,bk,k->abk", *np.cumsum(effects, axis=2), np.cumsum(leak))
    table = np.diff(at_most, prepend=0).round(12).tolist()
    with_module = f"import noisy\n{INPUTS}x ~ noisy_max([a, b], {effects}, {leak})"
    assert_same(with_module, f"{INPUTS}x ~ Categorical({table}[a, b])", "a, b, x")


def test_a_noisy_or_of_200_parents():
    strengths = np.linspace(0.01, 0.9, 200)
    model = pgmlang.loads(f"""import noisy
        var cause[200]: bool ~ Bernoulli(0.01)
        effect ~ noisy_or(cause, {strengths.tolist()}, 0.02)""")
    answer = model.query("marginal(cause) given effect = true")
    silent = 1 - 0.01 * strengths
    none = 0.98 * silent.prod()
    assert answer.quality == "exact"
    assert answer.log_evidence == pytest.approx(math.log(1 - none))
    expected = 0.01 * (1 - none / silent * (1 - strengths)) / (1 - none)
    np.testing.assert_allclose(answer["cause"].probs[:, 1], expected, rtol=1e-9)


def test_a_chain_of_labels():
    head = "type W = {sun, rain}\nvar s[3]: W\ndata P[W, W]: real = [[0.9, 0.1], [0.4, 0.6]]\n"
    written_out = """s[0] ~ {sun: 0.3, rain: 0.7}
        s[1] ~ Categorical(P[s[0]])
        s[2] ~ Categorical(P[s[1]])"""
    with_module = f"import markov\n{head}markov_chain(s, [0.3, 0.7], P)"
    assert_same(with_module, head + written_out, "s[0], s[1], s[2]")


def test_an_hmm_with_a_missing_observation():
    start, move = np.array([0.3, 0.7]), np.array([[0.9, 0.1], [0.4, 0.6]])
    emit = np.array([[0.5, 0.4, 0.1], [0.1, 0.2, 0.7]])
    text = f"""import markov
        data y[T]: 0..2
        var s[T]: 0..1
        hmm(s, y, {start.tolist()}, {move.tolist()}, {emit.tolist()})"""
    answer = pgmlang.loads(text, data={"y": [2, None, 0]}).query("marginal(s)")
    last = (start * emit[:, 2]) @ move @ move * emit[:, 0]
    np.testing.assert_allclose(answer["s"].probs[-1], last / last.sum())
    assert answer.log_evidence == pytest.approx(math.log(last.sum()))


def test_ising():
    total = 0
    for spins in product([-1, 1], repeat=6):
        s = np.reshape(spins, (2, 3))
        bonds = (s[1:] * s[:-1]).sum() + (s[:, 1:] * s[:, :-1]).sum()
        total += math.exp(0.4 * bonds + 0.3 * s.sum()) * (s[0, 0] == 1)
    model = pgmlang.loads("import grids\nvar s[2, 3]: bool\nising(s, 0.4, 0.3)")
    answer = model.query("evidence() given s[0, 0] = true")
    assert answer.log_evidence == pytest.approx(math.log(total))


def test_potts():
    x = np.random.default_rng(0).integers(3, size=(3, 4))
    borders = np.count_nonzero(np.diff(x, axis=0)) + np.count_nonzero(np.diff(x, axis=1))
    model = "import grids\nvar x[3, 4]: 0..2\npotts(x, 1.5)"
    assert log_density(model, x=x) == pytest.approx(-1.5 * borders)


def test_bernoulli_mixture():
    head = "var z[1]: 0..1\nvar y[1, 2]: bool\n"
    call = "bernoulli_mixture(z, y, [0.3, 0.7], [[0.1, 0.2], [0.8, 0.6]])"
    written_out = """z[0] ~ {0: 0.3, 1: 0.7}
        y[0, 0] ~ Bernoulli(if z[0] == 0 then 0.1 else 0.8)
        y[0, 1] ~ Bernoulli(if z[0] == 0 then 0.2 else 0.6)"""
    assert_same(f"import mixtures\n{head}{call}", head + written_out, "z[0], y[0, 0], y[0, 1]")


def test_parity_checks_over_a_noisy_channel():
    head = "var b[4]: bool\ndata r[4]: bool = [true, false, false, true]\n"
    calls = """data checks[M, *]: 0..3 = [[0, 1, 2], [2, 3]]
        parity_checks(b, checks)
        binary_symmetric_channel(b, r, 0.1)"""
    written_out = """require (b[0] != b[1]) == b[2]
        require b[2] == b[3]
        for i in 0..3 { factor if b[i] == r[i] then 0.9 else 0.1 }"""
    assert_same(f"import codes\n{head}{calls}", head + written_out, "b[0], b[1], b[2], b[3]")
