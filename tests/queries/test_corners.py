"""Unusual combinations of the language's parts, with answers worked out by hand."""

import math

import pytest
from scipy import special, stats

import pgmlang
from pgmlang.cli import explaining
from pgmlang.cli.job import Options

COINS = "a ~ Bernoulli(0.3); b ~ Bernoulli(0.5); "
NOT = "model flip(p) { u ~ Bernoulli(p); return not u }; var z[2]: bool; z ~ flip(0.2); "
ODDS = special.expit
TAILS = ODDS(stats.norm.logsf(50) - stats.norm.logsf(50.01))


def ask(text):
    [answer] = pgmlang.loads(text.replace("; ", "\n")).run().values()
    return answer


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (COINS + "data s: int = 1; s = a + b; query expect(a)", 0.3),
        (COINS + "data s: int = 2; s = a + b; query expect(a)", 1),
        (COINS + "data s: real = 0.3; s = 0.1 * (a + 2 * b); query expect(a)", 1),
        (
            COINS + "data s[2]: int = [NA, 0]; s[0] = a + 4; s[1] = a * b; query expect(s[0])",
            4 + 0.15 / 0.85,
        ),
        (COINS + "data s[2]: int = [NA, 1]; s = [b, a] * 1; query expect(s[0] + a)", 1.5),
        (COINS + "factor if b then exp(-800) else exp(-801); query expect(b)", ODDS(1)),
        (COINS + "factor [exp(800), exp(801)][b]; query expect(b)", ODDS(1)),
        (COINS + "factor if b then 1e-200 * 3e-200 else 1e-200 ^ 2; query expect(b)", 0.75),
        (COINS + "w = exp(-1000 - b); factor w; query expect(b)", ODDS(-1)),
        (
            COINS + "def tail(x) = survival(Normal(0, 1), x); "
            "factor if b then tail(50) else tail(50.01); query expect(b)",
            TAILS,
        ),
        (COINS + "x = a + b; query expect(a) given x ~ likelihood([1, 2, 4])", 0.9 / 1.95),
        (COINS + "x = 5 * a - b; observe x ~ likelihood([1, 0, 0, 3]); query expect(a)", 0.9 / 1.6),
        (COINS + "x = 0.1 * (a + 2); query expect(a) given x ~ likelihood([1, 2])", 0.6 / 1.3),
        (COINS + "x = 3 * a; query expect(a) given x ~ likelihood({3: 2, 0: 1})", 0.6 / 1.3),
        (
            COINS + "data k: int = 0; k ~ Poisson(1 + b); query expect(b)",
            ODDS(-1),
        ),
        (COINS + "query expect(a + b < inf)", 1),
        (NOT + "query expect(sum(z.u))", 0.4),
        (NOT + "query expect(sum(z)) do z.u[0] = true", 0.8),
        ("var x[0]: bool; x ~ Bernoulli(0.2); query expect(x)", []),
    ],
)
def test_expectations(text, value):
    assert ask(text).to_dict()["value"] == pytest.approx(value)


def test_data_that_a_submodel_computes_is_evidence():
    text = "data s: int = 2; model m() { u ~ Binomial(3, 0.5); return u + 1 }; s ~ m(); "
    assert ask(text + "query evidence()").log_evidence == pytest.approx(math.log(3 / 8))


@pytest.mark.parametrize(
    ("text", "states"),
    [
        ("y = if a then p else match b { false => q, true => r }", ["p", "q", "r"]),
        ("var z: {lo, mid, hi}; y = if z == mid then hi else lo", ["lo", "hi"]),
    ],
)
def test_the_order_of_computed_words(text, states):
    assert list(ask(f"{COINS}{text}; query marginal(y)")["y"].states) == states


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (COINS + "data s: int = 3; s = a + b", "weight zero"),
        (COINS + "x = a + b; observe x ~ likelihood([1, 2])", "3 states"),
        ("z ~ Normal(0, 1); x = 2 * z; observe x ~ likelihood([1, 2])", "listed states"),
        (NOT + "require z.u", "unknown name"),
    ],
)
def test_refusals(text, cause):
    with pytest.raises(pgmlang.Error, match=cause):
        ask(text)


def test_a_later_query_can_set_a_constant():
    model = pgmlang.loads("p = 0.3\ndata k: real\na ~ Bernoulli(p * k)", data={"k": 0.5})
    assert model.query("expect(a) do p = 0.8").value == pytest.approx(0.4)
    assert model.query("expect(a)").value == pytest.approx(0.15)
    with pytest.raises(pgmlang.Error, match="fixed value"):
        model.query("expect(a) do k = 1")


def test_check_reports_every_kind_of_fault_at_once(tmp_path):

    lines = [
        "a ~ Bernouli(0.5)",
        "data q[2]: real = [1, 2, 3]",
        "var v[2]: bool",
        "for i in 0..<2 { v[i] ~ Bernoulli([0.5][i]) }",
        "var k: bool",
        "k ~ Bernoulli(0.5)",
        "k ~ Bernoulli(0.1)",
        "c ~ DiscreteUniform(0..2)",
        "d ~ Bernoulli(c)",
        "e ~ Bernoulli(2 * k)",  # perhaps sound, once k is mended
    ]
    (tmp_path / "m.pgm").write_text("\n".join(lines))
    with pytest.raises(pgmlang.Error) as raised:
        explaining.check(Options(tmp_path / "m.pgm"))
    assert {error.span.line for error in raised.value.errors} == {1, 2, 4, 7, 9}


def test_draws_of_computed_data_are_the_data():
    answer = ask(COINS + "data s[2]: int = [1, NA]; s = [a, a + 2] * 1; query sample(s, n = 3)")
    assert answer.to_dict()["draws"] == {"s": [[1, 3]] * 3}


def test_predictive_draws_of_bounded_integer_data():
    text = "data y[2]: int = [1, 2]; y ~ Binomial(4, 0.25); query sample(y, n = 4000)"
    draws = pgmlang.loads(text.replace("; ", "\n")).run(seed=1).popitem()[1].draws["y"]
    assert draws.mean() == pytest.approx(1, abs=0.05)


def test_a_code_with_an_underscore_is_no_number(tmp_path):
    (tmp_path / "d.csv").write_text("x\n2\n1_5\n")
    with pytest.raises(pgmlang.Error, match="'1_5' is not a number"):
        pgmlang.loads("data x[N]: real\nquery expect(x)", data=tmp_path / "d.csv")


def test_draws_of_a_batch_are_predictive_only_in_the_rows_that_observe_them():
    model = pgmlang.loads("cause ~ Bernoulli(0.5)\neffect ~ Bernoulli(if cause then 1 else 0)")
    program = model.compile("sample(cause, n = 400)", given=["cause", "effect"], seed=1)
    draws = program.run_batch({"cause": [None, True], "effect": [True, True]}).draws["cause"]
    assert draws[0].all()
    assert draws[1].mean() == pytest.approx(0.5, abs=0.12)
