"""Random problems, and the brute-force truth about them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.special import logsumexp

from pgmlang.base.arrays import starts_of
from pgmlang.graph.tables import Scopes, Tables
from pgmlang.inference.algorithm import Request
from pgmlang.inference.context import Budget, Context
from pgmlang.inference.exact import ALGORITHMS
from pgmlang.inference.finite import FiniteProblem

BY_NAME = {algorithm.name: algorithm for algorithm in ALGORITHMS}
PLENTY = 1 << 31


class Threads(Context):
    def map(self, work, items):
        with ThreadPoolExecutor(self.budget.threads) as pool:
            yield from pool.map(work, items)


def ints(values):
    return np.array(values, np.int64)


def tables_of(sizes, scopes, logs):
    starts = starts_of(ints([np.size(table) for table in logs]))[:-1]
    flat = np.concatenate([np.zeros(0), *map(np.ravel, logs)])
    none = np.full(len(scopes), -1)
    return Tables(ints(sizes), Scopes.of(scopes), starts, flat, none, none > 0)


def problem_of(tables, task="sum", targets=None, given=(), sometimes=(), maximised=None, draws=0):
    free = np.setdiff1d(np.arange(len(tables.sizes)), ints(given))
    if task == "max":
        targets, maximised = [], free if maximised is None else maximised
    scopes = Scopes.singletons(free) if targets is None else Scopes.of(targets)
    maximised = ints(maximised if task == "max" else [])
    columns = ints([*given, *sometimes])
    return FiniteProblem(
        tables, np.arange(len(tables)), free, columns, task, scopes, maximised, draws
    )


def plan(name, problem, memory=PLENTY, threads=1):
    return BY_NAME[name].propose(problem, Request(Budget(memory, None, threads), {}, named=True))


def answer(name, problem, evidence=((),), memory=PLENTY, threads=1):
    step = plan(name, problem, memory, threads)
    assert not isinstance(step, str), step
    return step.run(ints(evidence), Threads(Budget(memory, None, threads), seed=1))


def random_tables(rng, elements, factors, spread, zeros, most_states=4, widest=3):
    sizes = rng.integers(1, most_states + 1, elements)
    scopes = [rng.permutation(elements)[: rng.integers(widest + 1)] for _ in range(factors)]
    logs = [spread * rng.normal(size=sizes[scope]) for scope in scopes]
    logs = [np.where(rng.random(np.shape(table)) < zeros, -np.inf, table) for table in logs]
    return tables_of(sizes, scopes, logs)


def random_case(rng, tables, task, rows, draws=0):
    """A problem with some elements always observed and some only sometimes, and its evidence."""
    role = rng.choice(3, len(tables.sizes), p=[0.7, 0.15, 0.15])
    given, sometimes, free = (np.flatnonzero(mask) for mask in (role == 1, role == 2, role != 1))
    some = free[rng.random(len(free)) < rng.choice([0.4, 1])]
    targets = [[element] for element in rng.permutation(some)]
    if task == "sum":
        targets += [rng.permutation(free)[: rng.integers(4)] for _ in range(rng.integers(3))]
    problem = problem_of(tables, task, targets, given, sometimes, some, draws)
    lowest = np.where(role[problem.given] == 2, -1, 0)
    return problem, rng.integers(lowest, tables.sizes[problem.given], (rows, len(lowest)))


def joint_logs(problem, row):
    """The log weight of every assignment to every element, given one row of evidence."""
    tables = problem.tables
    states = np.indices(tables.sizes, sparse=True)
    logs = np.zeros(tables.sizes)
    for factor in problem.factors:
        logs = logs + tables.table(factor)[tuple(states[e] for e in tables.scopes[factor])]
    for element, state in zip(problem.given, row, strict=True):
        logs = np.where((states[element] == state) | (state < 0), logs, -np.inf)
    return logs


def onto(logs, elements):
    """Logs summed onto some elements, in the order given."""
    moved = np.moveaxis(logs, list(elements), range(len(elements)))
    return logsumexp(moved.reshape(*moved.shape[: len(elements)], -1), axis=-1)


def check(problem, evidence, result):
    """Hold a result against the whole joint table."""
    assert np.isfinite(result.states if result.beliefs is None else result.beliefs).all()
    for index, row in enumerate(evidence):
        logs = joint_logs(problem, row)
        scores = onto(logs, problem.maximised)
        np.testing.assert_allclose(result.log_weight[index], scores.max(), rtol=1e-12, atol=1e-10)
        if scores.max() == -np.inf:
            continue
        if problem.task == "max":
            found = scores[tuple(result.states[index])]
            np.testing.assert_allclose(found, scores.max(), rtol=1e-12, atol=1e-10)
        elif problem.task == "sum":
            tables = [onto(logs, problem.targets[k]) for k in range(len(problem.targets))]
            expected = np.exp(np.concatenate([[], *map(np.ravel, tables)]) - scores)
            np.testing.assert_allclose(result.beliefs[index], expected, rtol=1e-9, atol=1e-30)
        else:
            _check_draws(
                np.exp(onto(logs, problem.targets.elements) - scores), result.states[index]
            )


def _check_draws(probabilities, draws):
    from scipy.stats import binom

    cells = (
        np.ravel_multi_index(draws.T, probabilities.shape) if draws.shape[1] else [0] * len(draws)
    )
    counts = np.bincount(cells, minlength=probabilities.size)
    chance = np.minimum(probabilities.ravel(), 1)
    assert binom.cdf(counts, len(draws), chance).min() > 1e-9
    assert binom.sf(counts - 1, len(draws), chance).min() > 1e-9
