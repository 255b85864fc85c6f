"""Enumeration visits a model's own joint states, and not those of its sums and gates too."""

import numpy as np
import pytest

import pgmlang

MODEL = """
var x[8]: 0..<3 ~ Categorical([0.2, 0.3, 0.5])
var k: 0..<8 ~ Categorical(ones(8) / 8)
total = sum(x)
top = max(x)
energy 0.1 * total * top - 0.7 * x[k] + 0.05 * k
"""


@pytest.fixture(scope="module")
def truth():
    *x, k = np.indices((3,) * 8 + (8,)).reshape(9, -1)
    x = np.array(x)
    energy = 0.1 * x.sum(0) * x.max(0) - 0.7 * np.choose(k, x) + 0.05 * k
    return x, np.array([0.2, 0.3, 0.5])[x].prod(0) / 8 * np.exp(-energy)


def ask(question):
    return pgmlang.loads(MODEL).query(question, using="enumeration", memory="8MB", seed=0)


def test_sums_over_what_the_states_fix(truth):
    x, weights = truth
    weights = weights * (x.max(0) == 2)
    answer = ask("marginal(total) given top = 2")
    assert answer.log_evidence == pytest.approx(np.log(weights.sum()))
    expected = np.bincount(x.sum(0), weights) / weights.sum()
    assert answer["total"].probs == pytest.approx(expected[list(answer["total"].states)])


def test_draws_and_the_best_state_agree_with_what_they_fix(truth):
    x, weights = truth
    draws = ask("sample(x, total, n = 2000)").draws
    assert (draws["x"].sum(axis=1) == draws["total"]).all()
    assert draws["total"].mean() == pytest.approx(np.average(x.sum(0), weights=weights), abs=0.25)
    assert ask("map()").log_score == pytest.approx(np.log(weights.max()))


def test_a_requirement_that_cuts_down_partial_sums_adds_no_states():
    model = pgmlang.loads("var x[16]: bool ~ Bernoulli(0.3)\nrequire sum(x) == 4")
    answer = model.query("marginal(x)", using="enumeration", memory="4MB")
    assert answer["x"].probs[:, 1] == pytest.approx(0.25)
