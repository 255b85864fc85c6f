"""Extreme weights, long models, batches, large products, threads and stopping."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp

from pgmlang.graph.tables import Scopes, Tables
from pgmlang.inference.context import Budget, Context, OutOfTime
from tests.exact.problems import (
    PLENTY,
    answer,
    check,
    ints,
    plan,
    problem_of,
    random_case,
    random_tables,
    tables_of,
)
from tests.exact.test_memory import clumps


def sharing_tables(sizes, scopes, which, logs):
    """Many factors of one shape, each using the table `logs[which]`."""
    none, width = np.full(len(scopes), -1), scopes.shape[1]
    scopes = Scopes(np.arange(len(scopes) + 1) * width, scopes.ravel())
    return Tables(ints(sizes), scopes, ints(which) * logs[0].size, logs.ravel(), none, none > 0)


@pytest.mark.parametrize("task", ["sum", "max"])
def test_evidence_that_underflows_one_way_is_overturned_by_more(task, compiled):
    logs = np.log([[0.999, 0.001], [0.001, 0.999]])
    which = np.repeat([0, 1], [50_000, 50_001])
    tables = sharing_tables([2], np.zeros((len(which), 1), np.int64), which, logs)
    result = answer("junction_tree", problem_of(tables, task))
    common = 50_000 * np.log(0.999 * 0.001)
    if task == "sum":
        np.testing.assert_allclose(result.beliefs[0], [0.001, 0.999], rtol=1e-4)
        np.testing.assert_allclose(result.log_weight, common, rtol=1e-10)
    else:
        assert result.states.tolist() == [[1]]


def test_a_state_that_cannot_be_reached_does_not_overflow_its_gradient(compiled):
    # State 1 explains every step far better, but the chain starts in state 0 and never leaves.
    steps = 3000
    stay, fit = np.log(np.eye(2), where=np.eye(2) > 0, out=np.full((2, 2), -np.inf)), [-5.0, 0.0]
    scopes = [[0], *([t, t + 1] for t in range(steps - 1)), *([t] for t in range(steps))]
    tables = tables_of([2] * steps, scopes, [stay[0], *[stay] * (steps - 1), *[fit] * steps])
    result = answer("junction_tree", problem_of(tables))
    assert result.beliefs[0].tolist() == [1, 0] * steps
    np.testing.assert_allclose(result.log_weight, -5 * steps)


def test_a_long_chain_settles_on_its_leading_eigenvectors(compiled):
    steps, logs = 50_000, np.random.default_rng(0).normal(size=(1, 3, 3))
    pairs = np.arange(steps - 1)[:, None] + [0, 1]
    problem = problem_of(sharing_tables([3] * steps, pairs, np.zeros(steps - 1), logs))
    beliefs = answer("bp", problem).beliefs.reshape(steps, 3)
    power = np.linalg.matrix_power(np.exp(logs[0]), 100)
    middle = power.sum(0) * power.sum(1)
    np.testing.assert_allclose(beliefs[100:-100] - middle / middle.sum(), 0, atol=1e-12)


def test_many_tiny_parts(compiled):
    count, logs = 50_000, np.random.default_rng(0).normal(size=(50_000, 2, 2))
    pairs = np.arange(2 * count).reshape(count, 2)
    problem = problem_of(sharing_tables([2] * 2 * count, pairs, np.arange(count), logs))
    result, totals = answer("junction_tree", problem), logsumexp(logs, (1, 2))
    np.testing.assert_allclose(result.log_weight, totals.sum())
    expected = np.exp(logsumexp(logs, 2) - totals[:, None])
    np.testing.assert_allclose(result.beliefs.reshape(count, 2, 2)[:, 0], expected)


@pytest.mark.parametrize("task", ["sum", "max", "sample"])
def test_bp_answers_forests_and_declines_a_loop(task, mode):
    rng = np.random.default_rng(4)
    scopes = [[0, 1, 2], [2, 3], [3], [3, 4], [5, 6], [0, 4]]
    logs = [rng.normal(size=[2] * len(scope)) for scope in scopes]
    forest = problem_of(tables_of([2] * 7, scopes[:-1], logs[:-1]), task, draws=200)
    check(forest, [[]], answer("bp", forest))
    loop = tables_of([2] * 7, scopes, logs)
    assert "loops" in plan("bp", problem_of(loop, task))
    cut = problem_of(loop, task, given=[3], draws=200)
    check(cut, [[1]], answer("bp", cut, [[1]]))


@pytest.mark.parametrize("spread", [1, 40, 2000])
@pytest.mark.parametrize("task", ["sum", "max"])
def test_each_row_of_a_batch_has_its_own_answer(task, spread, compiled):
    rng = np.random.default_rng(spread)
    tables = random_tables(rng, 7, 14, spread, 0.04)
    problem = problem_of(tables, task, given=[0, 1], sometimes=[2, 3, 4])
    evidence = rng.integers([0, 0, -1, -1, -1], tables.sizes[:5], (150, 5))
    check(problem, evidence, answer("junction_tree", problem, evidence))


@pytest.mark.parametrize("spread", [1, 900])
@pytest.mark.parametrize("task", ["sum", "max"])
@pytest.mark.parametrize("sizes", [(150, 130, 110), (3, 100, 90, 80), (2500, 25, 24)])
def test_large_products_in_pieces_or_as_matrices(sizes, task, spread, compiled):
    rng, count = np.random.default_rng(5), len(sizes)
    scopes = list(itertools.combinations(range(count), count - 1))
    logs = [spread * rng.normal(size=np.take(sizes, scope)) for scope in scopes]
    problem = problem_of(tables_of(sizes, scopes, logs), task)
    check(problem, [[]], answer("junction_tree", problem, threads=2))


def test_beliefs_are_read_from_a_large_table_in_pieces(compiled):
    rng, sizes = np.random.default_rng(5), (4,) * 10 + (2,)
    scopes = list(itertools.combinations(range(len(sizes)), 2))
    logs = [rng.normal(size=np.take(sizes, scope)) / 4 for scope in scopes]
    problem = problem_of(tables_of(sizes, scopes, logs), targets=[[0], [10], [5], [7, 2]])
    check(problem, [[]], answer("junction_tree", problem, threads=2))


@pytest.mark.parametrize("task", ["sum", "max", "sample"])
@pytest.mark.parametrize(("name", "memory"), [("junction_tree", PLENTY), ("conditioning", 1 << 22)])
def test_threads_change_no_bit_of_the_answer(name, memory, task, compiled):
    rng = np.random.default_rng(6)
    tables = clumps(rng, 1, 22, 0)
    problem = problem_of(tables, task, sometimes=[3], draws=20)
    results = [answer(name, problem, [[-1]], memory, n) for n in (1, 2, 3)]
    for other in results[1:]:
        np.testing.assert_equal(vars(other), vars(results[0]))


def test_threads_change_no_draw_of_a_batch(compiled):
    rng = np.random.default_rng(7)
    problem, evidence = random_case(rng, random_tables(rng, 9, 9, 1, 0), "sample", 2000, 20)
    one, two = (answer("elimination", problem, evidence, threads=count) for count in (1, 2))
    np.testing.assert_array_equal(one.states, two.states)


@pytest.mark.parametrize(("name", "memory"), [("junction_tree", PLENTY), ("conditioning", 1 << 22)])
def test_long_work_reports_progress_and_can_be_stopped(name, memory, compiled):
    reported = []

    class Impatient(Context):
        def checkpoint(self, done=None):
            reported.extend([] if done is None else [done])
            if done and done > 0.7:
                raise OutOfTime

    step = plan(name, problem_of(clumps(np.random.default_rng(8), 1, 23, 0)), memory)
    with pytest.raises(OutOfTime):
        step.run(ints([[]]), Impatient(Budget(memory)))
    assert len(reported) > 5
    assert reported == sorted(reported)
