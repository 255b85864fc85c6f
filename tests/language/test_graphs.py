"""The variables that a model declares, where no algorithm is needed to see them."""

import numpy as np
import pytest

import pgmlang
from pgmlang.graph.families import Draw

WALK = """
model walk(n) {
  var s[n]: real
  s[0] ~ Normal(0, 1)
  for t in 1..<n { s[t] ~ Normal(s[t - 1], 1) }
  return s
}
"""


def variables(text, data=None):
    graph = pgmlang.loads(text, data).graph
    return [(v.name, v.role, v.domain.kind, v.shape, v.top_level) for v in graph.variables]


def test_top_level_variables_come_first_in_the_order_of_the_text():
    text = """
    for i in 0..<2 { noise ~ Normal(b, 1) }
    for i in 0..<3 { noise ~ Beta(1, 1) }
    b = a * scale
    scale = 2
    a ~ Gamma([1, 2][0], 1)
    """
    assert variables(text) == [
        ("b", "deterministic", "real", (), True),
        ("a", "var", "positive", (), True),
        ("noise", "var", "real", (2,), False),
        ("noise_2", "var", "probability", (3,), False),
    ]


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        ("x ~ walk(3)", ("x", "var", "real", (3,), True)),
        ("data x[2, 3]: real = 1\nx ~ walk(3)", ("x", "data", "real", (2, 3), True)),
    ],
)
def test_a_submodel_draws_its_continuous_result_straight_into_the_target(use, expected):
    assert variables(WALK + use) == [expected]
    assert all(isinstance(family, Draw) for family in pgmlang.loads(WALK + use).graph.families)


def test_a_param_given_as_data_is_fixed_and_loses_its_prior():
    text = "param p: probability = 0.5\np ~ Beta(2, 2)\ncoin ~ Bernoulli(p)"
    assert pgmlang.loads(text).graph.by_name["p"].values == 0.5
    fixed = pgmlang.loads(text, {"p": 0.2})
    assert [family.variable.name for family in fixed.graph.families] == ["coin"]
    assert fixed.query("expect(coin)").value == pytest.approx(0.2)


def test_a_later_query_counts_as_reading_data(tmp_path):
    path = tmp_path / "model.pgm"
    path.write_text("data prize: real = 10\ncoin ~ Bernoulli(0.5)")
    with pytest.raises(pgmlang.Error, match="prize"):
        pgmlang.load(path)
    query = "expect(prize * coin)"
    assert pgmlang.load(path, queries=[query]).query(query).value == pytest.approx(5)


def test_a_plate_may_sum_ragged_rows_of_data():
    text = """data rows[N, *]: real = [[1, 2], [], [4]]
    a ~ Bernoulli(0.5)
    for i in 0..<N, j in 1..2 { energy a * sum(rows[i]) / (7 * j) }"""
    assert pgmlang.loads(text).query("expect(a)").value == pytest.approx(1 / (1 + np.exp(1.5)))


def test_an_infinite_observation_is_named():
    with pytest.raises(pgmlang.DataError, match=r"y\[1\] is infinite"):
        pgmlang.loads("data y[2]: real = [0, inf]\nm ~ Normal(0, 1)\ny ~ Normal(m, 1)")
