"""Models that search finds hard, and a way to run it."""

import itertools

import numpy as np

from pgmlang.inference.algorithm import Request
from pgmlang.inference.context import Budget, Context
from pgmlang.inference.search import ALGORITHMS
from tests.exact.problems import PLENTY, ints, tables_of

(BRANCH_AND_BOUND,) = ALGORITHMS


def searched(problem, evidence=((),), memory=PLENTY, context=None):
    step = BRANCH_AND_BOUND.propose(problem, Request(Budget(memory), {}, named=True))
    assert not isinstance(step, str), step
    return step.run(ints(evidence), context or Context(Budget(memory)))


def score(tables, states):
    return sum(tables.table(f)[tuple(states[tables.scopes[f]])] for f in range(len(tables)))


def clusters(rng, count, size, zeros=0.0, ties=False):
    """Dense clusters, each hung on two elements of an earlier one, so that search has to branch."""
    scopes = []
    for first in range(0, count * size, size):
        hooks = rng.choice(size, 2, replace=False) + size * rng.integers(max(first // size, 1))
        members = sorted({*range(first, first + size), *hooks})
        scopes += [p for p in itertools.combinations(members, 2) if rng.random() < 0.7]
    sizes = rng.integers(2, 4, count * size)
    logs = [rng.normal(size=sizes[list(scope)]) for scope in scopes]
    logs = [np.where(rng.random(t.shape) < zeros, -np.inf, t.round() if ties else t) for t in logs]
    return tables_of(sizes, scopes, logs)


def spin_glass(rng, count):
    scopes = list(itertools.combinations(range(count), 2))
    return tables_of([2] * count, scopes, rng.normal(size=(len(scopes), 2, 2)))


def all_different(states, pairs, count, clues=()):
    apart = np.where(np.eye(states), -np.inf, 0.0)
    fixed = [np.where(np.arange(states) == state, 0.0, -np.inf) for _, state in clues]
    scopes = [*pairs, *([cell] for cell, _ in clues)]
    return tables_of([states] * count, scopes, [apart] * len(pairs) + fixed)


def sudoku(puzzle):
    def units(cell):
        return {("row", cell // 9), ("column", cell % 9), (cell // 27, cell % 9 // 3)}

    pairs = [(a, b) for a, b in itertools.combinations(range(81), 2) if units(a) & units(b)]
    clues = [(cell, int(digit) - 1) for cell, digit in enumerate(puzzle) if digit != "."]
    return all_different(9, pairs, 81, clues)


# By Arto Inkala, 2012.
HARD_SUDOKU = "8..........36......7..9.2...5...7.......457.....1...3...1....68..85...1..9....4.."
