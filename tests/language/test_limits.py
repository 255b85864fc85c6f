"""Long models load, and runaway ones are refused."""

import numpy as np
import pytest

import pgmlang

COIN = "a ~ Bernoulli(0.5)\n"


def expectation(text, expression):
    return pgmlang.loads(text).query(f"expect({expression})").value


def test_a_long_sum():
    assert expectation(COIN, " + ".join(["a"] * 5000)) == pytest.approx(2500)


def test_a_long_else_if():
    chain = " else ".join(f"if k <= {n} then {n * n}" for n in range(499)) + " else 0"
    expected = sum(n * n for n in range(499)) / 500
    assert expectation("k ~ DiscreteUniform(0..<500)", chain) == pytest.approx(expected)


def test_a_long_chain_written_backwards():
    lines = [f"x{n} ~ Bernoulli(0.999 * x{n - 1})" for n in range(600, 0, -1)]
    text = "\n".join([*lines, "x0 ~ Bernoulli(1)"])
    assert expectation(text, "x600") == pytest.approx(0.999**600)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("factor " + "(" * 10_000, "nested too deeply"),
        ("factor " + "-" * 10_000 + "1", "nested too deeply"),
        ("factor [1]" + "[0]" * 1000, "levels deep"),
        (COIN + "factor a" + " / 2 * 3" * 500, "levels deep"),
        ("def f(n) = if n == 0 then 1 else f(n - 1) + f(n - 1)\nfactor f(30)", "expand past"),
        ("model m() { x ~ m()\nreturn x }\ny ~ m()", "nested more than"),
        ("for i in 0..<10 ^ 12 { x ~ Bernoulli(0.5) }", "limit is"),
        ("factor sum(sum(eye(100000)))", "limit is"),
        ("\n".join(f"x{n} = x{(n + 1) % 500}" for n in range(500)), "in terms of itself"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(text, words):
    with pytest.raises(pgmlang.Error, match=words):
        pgmlang.loads(text)


def test_a_grid_is_three_families():
    text = """
    data cost[H, W, 2]: real
    var label[H, W]: bool
    for i in 0..<H, j in 0..<W {
      energy cost[i, j, label[i, j]]
      if i > 0 { energy label[i, j] != label[i - 1, j] }
      if j > 0 { energy label[i, j] != label[i, j - 1] }
    }
    """
    graph = pgmlang.loads(text, {"cost": np.zeros((1000, 1000, 2))}).graph
    assert (graph.element_count, len(graph.families)) == (1_000_000, 3)


@pytest.mark.parametrize("text", ["x ~ {1: 0.5, %d: 0.5}", "var x: {-%d, 0}"])
def test_a_state_that_floats_cannot_hold(text):
    with pytest.raises(pgmlang.Error, match="past the limit of 2"):
        pgmlang.loads(text % (2**53 + 1))
