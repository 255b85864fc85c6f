import numpy as np
import pytest

from tests.exact.problems import answer, check, random_case, random_tables

TASKS = ["sum", "max", "sample"]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("name", ["enumeration", "elimination", "junction_tree", "conditioning"])
def test_small_random_problems(name, task, mode):
    for seed in range(60 if mode == "compiled" else 12):
        rng = np.random.default_rng([seed, *name.encode()])
        spread, zeros = rng.choice([1, 60, 2000]), rng.choice([0, 0.1, 0.3])
        tables = random_tables(rng, rng.integers(8), rng.integers(12), spread, zeros)
        draws = 2000 if mode == "compiled" else 60
        problem, evidence = random_case(
            rng, tables, task, rng.integers(4), draws * (task == "sample")
        )
        check(problem, evidence, answer(name, problem, evidence))


@pytest.mark.parametrize("task", TASKS)
def test_tables_large_enough_for_blocks(task, compiled):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        elements, states = [(14, 3), (9, 5), (4, 24)][seed % 3]
        tables = random_tables(
            rng, elements, 16, rng.choice([1, 20]), rng.choice([0, 0.2]), states, 5
        )
        problem, evidence = random_case(
            rng, tables, task, rng.choice([1, 1, 3]), 500 * (task == "sample")
        )
        check(problem, evidence, answer("junction_tree", problem, evidence))
