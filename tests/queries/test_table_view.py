"""Reductions, gates and definitions give the right numbers, in tables that stay small."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

import pgmlang
from tests.queries.truth import Truth, bernoulli, bits, independent

approx = pytest.approx
P = [0.1, 0.7, 0.4, 0.25, 0.9, 0.5, 0.35, 0.6, 0.15, 0.8]
W = [0.3, -1.1, 0.75, 2.0, -0.4, 1.3, 0.05, -0.9, 0.6, 1.7]
COINS = f"""
data p[N]: probability = {P}
var x[N]: bool ~ Bernoulli(p)
"""
NAMED = " + ".join(f"x[{i}]" for i in range(10))


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("sum(x)", sum),
        (NAMED, sum),
        (f"({NAMED}) % 3", lambda x: sum(x) % 3),
        ("sum(x) % 2", lambda x: sum(x) % 2),
        ("sum(x) >= 4", lambda x: sum(x) >= 4),
        ("sum(x) == 4", lambda x: sum(x) == 4),
        ("sum(x) < 2.5", lambda x: sum(x) < 2.5),
        ("sum(2 * x - 1) > 0", lambda x: sum(2 * v - 1 for v in x) > 0),
        ("sum(x) * x[0]", lambda x: sum(x) * x[0]),
        ("sum(0.1 * x) ^ 2", lambda x: (0.1 * sum(x)) ** 2),
        ("prod(1 + x)", lambda x: 2 ** sum(x)),
        ("any(x) and not all(x)", lambda x: any(x) and not all(x)),
        ("max([i * x[i] for i in 0..<N])", lambda x: max(i * v for i, v in enumerate(x))),
        ("min([i + 9 * x[i] for i in 0..<N])", lambda x: min(i + 9 * v for i, v in enumerate(x))),
        (f"abs({W} @ x)", lambda x: abs(np.dot(W, x))),
        (f"([{W}, {P}] @ x)[1] > 2.01", lambda x: bool(np.dot(P, x) > 2.01)),
        ("x[sum(x) % 10]", lambda x: x[sum(x) % 10]),
        ("softmax(2 * x[0:4])[1]", lambda x: np.exp(2 * x[1]) / np.exp(2 * np.array(x[:4])).sum()),
        (
            "sum([x[i] * x[j] for i in 0..<N, j in 0..<i]) % 4",
            lambda x: sum(a * b for a, b in itertools.combinations(x, 2)) % 4,
        ),
        (
            "sum([any([x[j] for j in 0..<i]) for i in 0..<N])",
            lambda x: sum(any(x[:i]) for i in range(10)),
        ),
        (
            "if x[0] then sum([x[i] / x[0] for i in 0..<N]) else 7",
            lambda x: sum(x) if x[0] else 7,
        ),
    ],
)
def test_an_expression_as_a_mean_a_definition_and_a_weight(text, function):
    prior = Truth(lambda x: independent(x, P), x=bits(10))
    model = pgmlang.loads(f"{COINS}\nvalue = {text}")
    expected = prior.mean(lambda x: function(x))
    assert model.query(f"expect({text})").value == approx(expected)
    assert model.query("marginal(value)")["value"].mean == approx(expected)

    truth = Truth(lambda x: independent(x, P) * math.exp(-function(x) / 7), x=bits(10))
    model = pgmlang.loads(f"{COINS}\nvalue = {text}\nenergy value / 7")
    answer = model.query("marginal(x)")
    assert answer.log_evidence == approx(truth.log_evidence)
    assert answer["x"].mean == approx([truth.mean(lambda x, i=i: x[i]) for i in range(10)])
    best = model.query("map()")
    assert best.log_score == approx(truth.best(lambda x: x)[1])
    assert best["value"] == approx(function(tuple(best["x"].astype(int))))


def test_a_long_sum_is_binomial():
    model = pgmlang.loads("var x[150]: bool ~ Bernoulli(0.3)\ntotal = sum(x)")
    found = model.query("marginal(total)")["total"]
    assert found.states == list(range(151))
    assert found.probs == approx(stats.binom(150, 0.3).pmf(found.states))
    assert model.query("marginal(x)", given={"total": 30})["x"].mean == approx(np.full(150, 0.2))
    assert model.query("map(total)").assignment == {"total": 45}


def test_parity_and_thresholds_of_thousands_stay_narrow():
    model = pgmlang.loads("var x[5000]: bool ~ Bernoulli(0.0002)")
    odd = model.query("expect(sum(x) % 2 == 1)").value
    assert odd == approx((1 - (1 - 2 * 0.0002) ** 5000) / 2)
    assert model.query("expect(sum(x) <= 2)").value == approx(stats.binom(5000, 0.0002).cdf(2))
    assert model.query("expect(sum(x))").value == approx(1)


def test_a_gate_is_not_one_table():
    model = pgmlang.loads("""
        var mu[40]: 0..2 ~ Categorical([0.5, 0.3, 0.2])
        var z[2]: 0..<40 ~ DiscreteUniform(0..<40)
    """)
    same = 1 / 40 + 39 / 40 * (0.5**2 + 0.3**2 + 0.2**2)
    assert model.query("expect(mu[z[0]] == mu[z[1]])").value == approx(same)


def test_a_recurrence_finds_its_states():
    model = pgmlang.loads(f"""{COINS}
        var run[N]: int
        run[0] = x[0]
        for t in 1..<N {{ run[t] = if x[t] then run[t-1] + 1 else 0 }}
    """)

    def last_run(x):
        return len(list(itertools.takewhile(bool, reversed(x))))

    truth = Truth(lambda x: independent(x, P), x=bits(10)).distribution(last_run)
    found = model.query("marginal(run[9])")["run[9]"]
    assert dict(zip(found.states, found.probs, strict=True)) == approx(truth)


def test_the_states_of_a_definition_are_those_that_it_can_take():
    model = pgmlang.loads("""
        a ~ DiscreteUniform(1..3)
        b ~ DiscreteUniform(1..3)
        total = a + b
        back = total - a
    """)
    assert model.query("marginal(back)")["back"].states == [1, 2, 3]


def test_an_element_read_twice_has_one_axis():
    model = pgmlang.loads("""
        var s[3]: bool
        for i in 0..<3, j in 0..<3 { factor 1 + (i + 1) * s[i] * (not s[j]) + s[j] }
    """)

    def weight(s):
        pairs = itertools.product(range(3), repeat=2)
        return math.prod(1 + (i + 1) * s[i] * (not s[j]) + s[j] for i, j in pairs)

    assert model.query("evidence()").log_evidence == approx(Truth(weight, s=bits(3)).log_evidence)


def test_a_fault_that_has_no_weight_is_none():
    model = pgmlang.loads("""
        n ~ DiscreteUniform(1..4)
        var k: 0..4 ~ Binomial(n, 0.5)
        var rest: 0..4 ~ Binomial(n - k, 0.5)
        hit ~ Bernoulli(k / n)
    """)
    answer = model.query("marginal()")
    assert answer["rest"].mean == approx(2.5 / 4)
    assert answer["hit"].mean == approx(0.5)


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("hit ~ Bernoulli(0.4 * k)", "between 0 and 1; here: 1.2 \\(when k = 3\\)"),
        ("factor 2 - k", "negative"),
        ("factor 1 / (k - 1)^2", "division by zero"),
        ("energy log(k)", "infinite"),
        ("var few: 0..2\nfew = k", "few can take a value outside its type"),
        ("var x[3]: bool\nrequire x[k]", "index 3 is out of range"),
        ("var x[40]: bool\nrequire sum([x[i] // k for i in 0..<40]) > 1", "division by zero"),
    ],
)
def test_a_fault_that_has_weight_is_an_error(statement, words):
    with pytest.raises(pgmlang.ModelError, match=words):
        pgmlang.loads(f"k ~ DiscreteUniform(0..3)\n{statement}").run()


def test_a_first_step_may_be_chosen_inside_the_expression():
    model = pgmlang.loads("""
        var s[4]: bool
        for t in 0..<4 { s[t] ~ Bernoulli(if t == 0 then 0.2 else 0.1 + 0.8 * s[t-1]) }
    """)

    def weight(s):
        return bernoulli(s[0], 0.2) * math.prod(
            bernoulli(s[t], 0.1 + 0.8 * s[t - 1]) for t in (1, 2, 3)
        )

    assert model.query("expect(s[3])").value == approx(
        Truth(weight, s=bits(4)).mean(lambda s: s[3])
    )


def test_weights_far_outside_floating_point():
    model = pgmlang.loads("""
        s ~ Bernoulli(0.5)
        factor prod([if s then 0.001 else 0.002 for i in 0..<2000])
        factor exp(5000 * s) * 3
    """)
    expected = np.logaddexp(2000 * math.log(0.001) + 5000, 2000 * math.log(0.002)) + math.log(1.5)
    assert model.query("evidence()").log_evidence == approx(expected)


def test_a_table_that_is_too_large_is_refused_unless_it_is_irrelevant():
    model = pgmlang.loads("""
        var x[60]: bool ~ Bernoulli(0.25)
        far ~ Bernoulli(logit = sum([sqrt(i + 2) * x[i] for i in 0..<60]))
    """)
    assert model.query("expect(x[0])").value == approx(0.25)
    with pytest.raises(pgmlang.NotApplicable, match="entries"):
        model.query("expect(far)", using="elimination")


@pytest.mark.parametrize("count", [4, 30])
def test_negative_terms_of_a_product_may_cancel(count):
    model = pgmlang.loads(f"""
        var x[{count}]: 0..2
        require sum(x == 0) % 2 == 0 or any(x == 1)
        factor 3 * prod([(x[i] - 1) * (1 + x[i]) for i in 0..<{count}])
    """)
    even_terms = ((3 + 1) ** count + (3 - 1) ** count) / 2  # the terms are -1, 0 and 3
    assert model.query("evidence()").log_evidence == approx(math.log(3 * even_terms))


def test_a_product_that_is_negative_is_refused():
    with pytest.raises(pgmlang.ModelError, match="cannot be negative"):
        pgmlang.loads("var x[3]: 0..2\nfactor prod(x - 1)").query("evidence()")


def test_terms_that_only_might_be_negative_stay_apart():
    model = pgmlang.loads("var x[20]: bool\nfactor prod(1 - 0.5 * x)")
    assert model.query("evidence()").log_evidence == approx(20 * math.log(1.5))
    assert model.compile("evidence()").plan.to_dict()["steps"][0].get("width", 0) <= 1


def test_a_wide_choice_inside_a_loop_over_states():
    model = pgmlang.loads(
        """
        data w[3, 3, 2]: real
        var x[4]: 0..<3 ~ DiscreteUniform(0..<3)
        y ~ if x[0] == x[1] then Categorical(w[x[2], x[3]]) else {0: 0.25, 1: 0.75}
    """,
        {"w": np.tile([[1.0, 0.0], [0.5, 0.5], [0.0, 1.0]], (3, 1, 1))},
    )
    assert model.query("expect(y)").value == approx(0.5 / 3 + 0.75 * 2 / 3)
