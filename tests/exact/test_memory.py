import itertools
import tracemalloc

import numpy as np
import pytest

from pgmlang.inference.context import Budget
from tests.exact.problems import (
    Threads,
    answer,
    check,
    ints,
    plan,
    problem_of,
    random_case,
    tables_of,
)


def clumps(rng, count, size, shared, spread=1.0, zeros=0.0):
    """A chain of complete graphs on binary elements, each sharing some with the next."""
    step = size - shared
    scopes = [
        pair
        for first in range(0, count * step, step)
        for pair in itertools.combinations(range(first, first + size), 2)
    ]
    logs = spread * rng.normal(size=(len(scopes), 2, 2))
    logs[rng.random(logs.shape) < zeros] = -np.inf
    return tables_of([2] * (count * step + shared), scopes, logs)


def band(rng, width, length):
    scopes = [
        (last - gap, last) for last in range(length) for gap in range(1, min(width, last) + 1)
    ]
    return tables_of([2] * length, scopes, rng.normal(size=(len(scopes), 2, 2)))


def tightest(name, problem, memory):
    """The least budget, in steps of a tenth, that the algorithm accepts."""
    while not isinstance(plan(name, problem, memory * 9 // 10), str):
        memory = memory * 9 // 10
    return memory


@pytest.mark.parametrize("task", ["sum", "max", "sample"])
def test_conditioning_is_exact_at_the_least_memory(task, compiled):
    conditioned = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        count, size, shared = [(1, 13, 0), (2, 9, 0), (2, 10, 2), (2, 10, 3)][seed % 4]
        tables = clumps(rng, count, size, shared, rng.choice([1, 300]), rng.choice([0, 0.02]))
        problem, evidence = random_case(rng, tables, task, 2, 100 * (task == "sample"))
        memory = tightest("conditioning", problem, 100_000)
        conditioned += "cases" in plan("conditioning", problem, memory).estimate.reason
        check(problem, evidence, answer("conditioning", problem, evidence, memory))
    assert conditioned >= 6


@pytest.mark.parametrize("task", ["sum", "max", "sample"])
@pytest.mark.parametrize(("length", "part"), [(40, 3), (1000, 40)])
def test_recomputing_from_separators_changes_nothing(length, part, task, compiled):
    problem = problem_of(band(np.random.default_rng(0), 12, length), task, draws=1)
    memory = plan("junction_tree", problem).estimate.bytes // part
    assert plan("junction_tree", problem, memory).estimate.notes
    tight, roomy = answer("junction_tree", problem, memory=memory), answer("junction_tree", problem)
    assert tight.log_weight == roomy.log_weight
    np.testing.assert_array_equal(tight.beliefs, roomy.beliefs)
    np.testing.assert_array_equal(tight.states, roomy.states)


@pytest.mark.parametrize("shared", [0, 2])
@pytest.mark.parametrize("task", ["sum", "max", "marginal map"])
def test_heavy_regions_add_their_cases_rather_than_multiplying(task, shared, compiled):
    tables = clumps(np.random.default_rng(1), 8, 17, shared)
    some = np.arange(0, len(tables.sizes), 30 if shared else 5) if task == "marginal map" else None
    problem = problem_of(tables, "sum" if task == "sum" else "max", maximised=some)
    memory = 600_000
    assert isinstance(plan("junction_tree", problem, memory), str)
    whole = plan("junction_tree", problem).estimate.seconds
    assert plan("conditioning", problem, memory).estimate.seconds < 30 * whole
    tight, roomy = answer("conditioning", problem, memory=memory), answer("junction_tree", problem)
    np.testing.assert_allclose(tight.log_weight, roomy.log_weight, rtol=1e-12)
    if task == "sum":
        np.testing.assert_allclose(tight.beliefs, roomy.beliefs, rtol=1e-9)
    else:
        np.testing.assert_array_equal(tight.states, roomy.states)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("task", ["sum", "max", "sample"])
@pytest.mark.parametrize(
    ("name", "memory"),
    [("junction_tree", 1 << 30), ("conditioning", 1 << 22), ("conditioning", 1 << 20)],
)
def test_peak_allocation_is_within_the_budget_and_near_the_estimate(
    name, memory, task, threads, compiled
):
    problem = problem_of(clumps(np.random.default_rng(2), 2, 20, 3), task, draws=50)
    step, context = plan(name, problem, memory, threads), Threads(Budget(memory, None, threads), 1)
    step.run(ints([[]]), context)
    tracemalloc.start()
    step.run(ints([[]]), context)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= memory
    assert 0.7 * step.estimate.bytes <= peak <= 1.1 * threads * step.estimate.bytes


@pytest.mark.parametrize("shared", [0, 2])
def test_draws_by_conditioning_follow_the_marginals(shared, compiled):
    tables, draws = clumps(np.random.default_rng(4), 3, 16, shared, spread=0.3), 4000
    pairs = [[element, (element + 9) % len(tables.sizes)] for element in range(0, 40, 7)]
    problem = problem_of(tables, "sample", draws=draws)
    assert "regions" in plan("conditioning", problem, 400_000).estimate.reason
    states = answer("conditioning", problem, memory=400_000).states[0]
    exact = answer("junction_tree", problem_of(tables, targets=pairs)).beliefs.reshape(-1, 4)
    seen = [np.bincount(2 * states[:, a] + states[:, b], minlength=4) / draws for a, b in pairs]
    assert (np.abs(seen - exact) <= 4.5 * np.sqrt(exact * (1 - exact) / draws)).all()


def test_a_hopeless_problem_is_declined_without_allocating(compiled):
    problem = problem_of(clumps(np.random.default_rng(3), 1, 70, 0))
    for name in ["junction_tree", "elimination", "conditioning", "bp", "enumeration"]:
        assert isinstance(plan(name, problem), str)
