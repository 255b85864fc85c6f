from dataclasses import replace

import numpy as np
import pytest

from pgmlang.graph.tables import Scopes, Tables
from pgmlang.inference.context import Budget, Context
from pgmlang.inference.shrink import shrunk
from tests.exact.problems import (
    PLENTY,
    check,
    ints,
    plan,
    problem_of,
    random_case,
    random_tables,
    tables_of,
)
from tests.search.models import sudoku

NEVER = -np.inf


def supported_states(tables):
    """Arc consistency by its definition."""
    alive = [np.ones(size, bool) for size in tables.sizes]
    for _ in range(tables.sizes.sum()):
        for factor in range(len(tables)):
            scope = tables.scopes[factor]
            entries = np.argwhere(tables.table(factor) > NEVER)
            live = [e for e in entries if all(alive[v][s] for v, s in zip(scope, e, strict=True))]
            if not live:
                return None
            for axis, element in enumerate(scope):
                alive[element] = np.isin(np.arange(len(alive[element])), [e[axis] for e in live])
    return [int(states.sum()) for states in alive]


@pytest.mark.parametrize("task", ["sum", "max", "sample"])
def test_answers_are_those_of_the_whole_problem(task, compiled):
    smaller_ones = 0
    for seed in range(150):
        rng = np.random.default_rng(seed)
        tables = random_tables(rng, rng.integers(1, 7), rng.integers(7), 1.0, 0.3)
        problem, evidence = random_case(rng, tables, task, rows=4, draws=200)
        smaller, restore = shrunk(problem)
        smaller_ones += smaller is not problem
        step = restore(plan("elimination", smaller))
        check(problem, evidence, step.run(evidence, Context(Budget(PLENTY), seed=1)))
    assert smaller_ones > 50


def test_removes_exactly_the_unsupported_states(mode):
    for seed in range(80):
        rng = np.random.default_rng(seed)
        tables = random_tables(rng, 6, 5, 1.0, 0.4, most_states=5)
        sizes = shrunk(problem_of(tables))[0].tables.sizes
        assert sizes.tolist() == (supported_states(tables) or [1] * 6)


def test_a_dropped_factor_rules_nothing_out():
    tables = tables_of([2, 2], [[0], [0, 1]], [[0, NEVER], [[0, NEVER], [NEVER, 0]]])
    whole = problem_of(tables)
    assert shrunk(whole)[0].tables.sizes.tolist() == [1, 1]
    assert shrunk(replace(whole, factors=ints([1])))[0].tables.sizes.tolist() == [2, 2]


def test_solves_an_easy_sudoku_outright(compiled):
    solution = [(3 * (row % 3) + row // 3 + column) % 9 + 1 for row, column in np.ndindex(9, 9)]
    puzzle = "".join("." if cell % 7 < 2 else str(digit) for cell, digit in enumerate(solution))
    smaller, restore = shrunk(problem_of(sudoku(puzzle), "max"))
    assert (smaller.tables.sizes == 1).all()
    step = restore(plan("elimination", smaller))
    assert (step.run(ints([[]]), Context(Budget(PLENTY))).states[0] + 1).tolist() == solution
    assert "648 of 729 states" in step.estimate.notes[0]


def test_a_table_that_a_long_chain_shares_is_not_copied_for_every_step(compiled):
    steps, states = 5000, 40
    table = np.zeros((states, states))
    table[:, 0] = NEVER
    pairs = np.stack([np.arange(steps), np.arange(steps) + 1], axis=1)
    none = np.full(steps, -1)
    tables = Tables(
        np.full(steps + 1, states), Scopes.of(pairs), none + 1, table.ravel(), none, none > 0
    )
    assert len(shrunk(problem_of(tables))[0].tables.logs) < 10 * table.size
