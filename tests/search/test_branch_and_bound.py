import itertools
import tracemalloc

import numpy as np
import pytest

from pgmlang.graph.tables import Scopes
from pgmlang.inference.algorithm import Request
from pgmlang.inference.context import Budget, Context, OutOfTime
from pgmlang.inference.search import branch_and_bound, pseudo_tree
from pgmlang.inference.search.descent import Descent
from pgmlang.inference.search.mini_buckets import MaxBounds, partition
from pgmlang.inference.search.propagation import Constraints
from pgmlang.inference.search.satisfy import satisfy
from pgmlang.inference.search.solver import Solver
from tests.exact.problems import (
    PLENTY,
    answer,
    check,
    ints,
    joint_logs,
    plan,
    problem_of,
    random_case,
    random_tables,
    tables_of,
)
from tests.search.models import (
    BRANCH_AND_BOUND,
    HARD_SUDOKU,
    all_different,
    clusters,
    score,
    searched,
    spin_glass,
    sudoku,
)


class StopsAfter(Context):
    def __init__(self, checks, stop):
        super().__init__(Budget(PLENTY, 1.0))
        self.checks, self.stop = checks, stop

    def checkpoint(self, done=None):
        self.checks -= 1
        if self.checks < 0:
            raise self.stop


def best_by_elimination(tables):
    return answer("elimination", problem_of(tables, "max")).log_weight[0]


def test_agrees_with_brute_force(mode):
    for seed in range(300 if mode == "compiled" else 40):
        rng = np.random.default_rng(seed)
        spread, zeros = rng.choice([0, 1, 400]), rng.choice([0, 0.05, 0.3])
        tables = random_tables(rng, rng.integers(9), rng.integers(16), spread, zeros)
        problem, evidence = random_case(rng, tables, "max", rows=3)
        problem.maximised = problem.free
        result = searched(problem, evidence)
        check(problem, evidence, result)
        assert (result.quality, result.converged) == ("exact", True)
        assert not result.unsolved.any()
        assert (result.bounds == result.log_weight[:, None]).all()


@pytest.mark.parametrize("chain", [False, True])
def test_descent_is_exact_under_any_bound_and_any_room_for_memos(chain, mode, monkeypatch):
    if chain:
        monkeypatch.setattr(pseudo_tree, "find_tree", lambda *_: None)
    for seed in range(120 if mode == "compiled" else 6):
        rng = np.random.default_rng(seed)
        count = 8 if mode == "compiled" and not chain else 3
        tables = clusters(rng, count, 4, rng.choice([0, 0.06]), ties=seed % 3 == 0)
        best = (
            joint_logs(problem_of(tables), ()).max() if count < 4 else best_by_elimination(tables)
        )
        tree = pseudo_tree.pseudo_tree(tables.sizes, tables.scopes, 0.0, PLENTY)
        scopes = Scopes(tables.scopes.start, tree.node_of[tables.scopes.elements])
        bounds = MaxBounds(partition(tree.sizes, scopes, rng.choice([1, 12, 40])), tables.logs)
        list(bounds.fill())
        assert bounds.total >= best - 1e-9
        if bounds.total == -np.inf:
            continue
        descent = Descent(tree, bounds, np.inf, 1e-11, memos=int(rng.choice([2, 4096])))
        list(descent.clear_memos())
        while not descent.finished:
            descent.candidate()
            descent.advance(int(rng.integers(1, 20_000)))
        assert score(tables, descent.candidate()) == pytest.approx(best, abs=1e-9)


def test_many_rounds_agree_with_elimination(compiled):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        tables = clusters(rng, 5, 13, zeros=rng.choice([0, 0.03, 0.08]), ties=seed % 3 == 0)
        result = searched(problem_of(tables, "max"))
        assert result.quality == "exact"
        assert result.log_weight[0] == pytest.approx(best_by_elimination(tables), abs=1e-9)


def test_satisfy_finds_an_assignment_whenever_there_is_one(mode):
    outcomes = set()
    for seed in range(40):
        rng = np.random.default_rng(seed)
        tables = clusters(rng, 1, 8, zeros=0.25)
        constraints = Constraints(tables.sizes, tables.scopes, tables.value_start, tables.logs)
        hunt = satisfy(constraints, rng.normal(size=tables.sizes.sum()))
        with pytest.raises(StopIteration) as end:
            while True:
                next(hunt)
        possible = joint_logs(problem_of(tables), ()).max() > -np.inf
        assert (end.value.value is not None) == possible
        assert not possible or score(tables, end.value.value) > -np.inf
        outcomes.add(possible)
    assert outcomes == {False, True}


@pytest.mark.parametrize("puzzle", [HARD_SUDOKU, "." * 81])
def test_solves_sudoku(puzzle, compiled):
    tables = sudoku(puzzle)
    result = searched(problem_of(tables, "max"))
    assert (result.quality, result.log_weight[0]) == ("exact", 0)
    assert score(tables, result.states[0]) == 0


def test_proves_that_seven_pigeons_do_not_fit_six_holes(compiled):
    tables = all_different(6, list(itertools.combinations(range(7), 2)), 7)
    result = searched(problem_of(tables, "max"))
    assert (result.quality, result.log_weight[0], result.unsolved[0]) == ("exact", -np.inf, False)


@pytest.mark.parametrize("stop", [OutOfTime, KeyboardInterrupt])
def test_a_stopped_search_brackets_the_best(stop, compiled):
    tables = spin_glass(np.random.default_rng(0), 22)
    best, problem = best_by_elimination(tables), problem_of(tables, "max")
    qualities = set()
    for checks in (0, 1, 3, 6, 9, 12, 1000):
        result = searched(problem, [(), ()], context=StopsAfter(checks, stop))
        qualities.add(result.quality)
        assert (result.bounds[:, 0] <= best + 1e-9).all()
        assert (result.bounds[:, 1] >= best - 1e-9).all()
        assert result.converged == (result.quality == "exact")
        interrupted = stop is KeyboardInterrupt and not result.converged
        assert result.diagnostics.get("interrupted", False) == interrupted
        for row in np.flatnonzero(~result.unsolved):
            assert score(tables, result.states[row]) == pytest.approx(result.log_weight[row])
    assert qualities == {"approximate", "exact"}


def test_without_a_time_limit_it_stops_by_counting_and_repeats_itself(compiled, monkeypatch):
    monkeypatch.setattr(branch_and_bound, "_PATIENCE", 0.02)
    problem = problem_of(spin_glass(np.random.default_rng(0), 90), "max")
    first, second = searched(problem), searched(problem)
    assert (first.quality, first.converged) == ("approximate", False)
    assert -np.inf < first.bounds[0, 0] < first.bounds[0, 1] < np.inf
    assert (first.bounds == second.bounds).all()


def test_stays_within_the_memory_budget(compiled):
    problem = problem_of(spin_glass(np.random.default_rng(1), 34), "max")
    roomy, memory = searched(problem), 1_200_000
    tracemalloc.start()
    tight = searched(problem, memory=memory)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= memory
    assert tight.quality == "exact"
    assert tight.log_weight == pytest.approx(roomy.log_weight)


def test_declines_with_a_reason():
    tables = spin_glass(np.random.default_rng(0), 6)

    def reason(problem, memory=PLENTY, **request):
        return BRANCH_AND_BOUND.propose(problem, Request(Budget(memory), {}, **request))

    assert "summed out" in reason(problem_of(tables, "max", maximised=[0]), named=True)
    assert "less time" in reason(problem_of(tables, "max"), seconds_to_beat=1e-4)
    assert "copy of the tables" in reason(problem_of(tables, "max"), memory=1000, named=True)


def test_elimination_takes_over_from_a_slow_search(compiled, monkeypatch):
    problem = problem_of(spin_glass(np.random.default_rng(0), 24), "max")
    rival = plan("elimination", problem)
    monkeypatch.setattr(Solver, "steps", lambda _: itertools.repeat(1e6))
    request = Request(Budget(PLENTY), {}, seconds_to_beat=rival.estimate.seconds)
    step = BRANCH_AND_BOUND.propose(problem, request)
    result = step.run(ints([[]]), Context(request.budget))
    assert step.estimate.seconds < rival.estimate.seconds
    assert result.quality == "exact"
    assert score(problem.tables, result.states[0]) == pytest.approx(
        best_by_elimination(problem.tables)
    )


def test_the_first_answer_is_a_local_optimum_even_where_every_state_looks_alike(mode):
    rng, pairs = np.random.default_rng(0), list(itertools.combinations(range(12), 2))
    tables = tables_of([2] * 12, pairs, rng.normal(size=(len(pairs), 1, 1)) * np.eye(2))
    result = searched(problem_of(tables, "max"), context=StopsAfter(0, OutOfTime))
    flips = result.states[0] ^ np.eye(12, dtype=int)
    assert max(score(tables, states) for states in flips) <= result.log_weight[0] + 1e-9
