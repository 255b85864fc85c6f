"""Posteriors over finite hidden elements, from pieces' coefficients to their expected sums."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol, TypeAlias

import numpy as np

from pgmlang.base.arrays import NO_INTS, Floats, Ints, join, starts_of
from pgmlang.base.errors import NotApplicable
from pgmlang.base.units import show_bytes
from pgmlang.graph.tables import Scopes, Tables, strides_in
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.exact.elimination import estimate_of, fitting_engine, tree_for
from pgmlang.inference.finite import FiniteProblem, FiniteResult
from pgmlang.inference.learning.tabulation import IMPOSSIBLE, Design, Tabulation
from pgmlang.potentials.scaling import weights_of

RunTables: TypeAlias = Callable[[Floats, Ints, Context], FiniteResult]
Solve: TypeAlias = Callable[[FiniteProblem, Request], tuple[Estimate, RunTables]]
Solved: TypeAlias = tuple[float, list[Floats]]  # the log weight, and each part's [entry, column]

_SECONDS_EACH = 10.0  # the longest exact E-step that is worth repeating


@dataclass(frozen=True)
class Part:
    """Some rows of a piece that reads hidden elements."""

    tabulation: Tabulation
    rows: Ints

    @cached_property
    def scope(self) -> Ints:
        whole = self.tabulation.piece.scope
        return whole if len(self.rows) == len(whole) else whole[self.rows]


class Solver(Protocol):
    estimate: Estimate

    def __call__(self, coefficients: Sequence[Floats], hard: bool, context: Context) -> Solved: ...


def exact_tables(problem: FiniteProblem, request: Request) -> tuple[Estimate, RunTables]:
    """A junction tree that is planned once, and then given new numbers."""
    request = replace(request, seconds_to_beat=min(request.seconds_to_beat, _SECONDS_EACH))
    tree = tree_for(problem, request)
    if isinstance(tree, str):
        raise NotApplicable(tree)
    engine = fitting_engine(problem, tree, request.budget.memory)
    if engine.bytes > request.budget.memory:
        raise NotApplicable(f"at width {tree.width} an E-step needs {show_bytes(engine.bytes)}")
    reason = f"a junction tree of width {tree.width}"
    estimate = estimate_of(problem, tree, reason, engine.seconds, engine.bytes)
    estimate.algorithm = "junction_tree"

    def run(logs: Floats, evidence: Ints, context: Context) -> FiniteResult:
        weights = weights_of(replace(problem.tables, logs=logs))
        return engine.with_numbers(logs, weights).run(evidence, context)

    return estimate, run


class Planned:
    """A problem whose targets are some of its factors' scopes, planned for sums and for modes."""

    def __init__(self, problem: FiniteProblem, request: Request, solve: Solve) -> None:
        self.problem, self._request, self._solve = problem, request, solve
        self.estimate, self._sum = solve(problem, request)

    @cached_property
    def _max(self) -> RunTables:
        nothing, free = Scopes.singletons(NO_INTS), self.problem.free
        problem = replace(self.problem, task="max", targets=nothing, maximised=free)
        return self._solve(problem, self._request)[1]

    def run(
        self, logs: Floats, evidence: Ints, hard: bool, context: Context
    ) -> tuple[Floats, Floats]:
        """Each row's log weight, and its beliefs."""
        result = (self._max if hard else self._sum)(logs, evidence, context)
        if result.beliefs is not None:
            return result.log_weight, result.beliefs
        assert result.states is not None
        targets, sizes = self.problem.targets, self.problem.tables.sizes
        states = result.states[:, self.problem.free.searchsorted(targets.elements)]
        entries = np.add.reduceat(states * strides_in(targets, sizes), targets.start[:-1], axis=1)
        starts = starts_of(targets.entries(sizes).astype(np.int64))
        beliefs = np.zeros((len(evidence), starts[-1]))
        np.put_along_axis(beliefs, starts[:-1] + entries, 1.0, axis=1)
        return result.log_weight, beliefs


class AnyGraph:
    """A table for each row, beside the `fixed` ones. `states` is -1 where it is not observed."""

    def __init__(
        self, parts: Sequence[Part], fixed: Tables, states: Ints, request: Request, solve: Solve
    ) -> None:
        self._designs, self._fixed = [], fixed
        sizes, scopes = fixed.sizes, []
        for part in parts:
            scope, places = part.scope, np.arange(len(part.rows))
            if scope.shape[1] == 1:
                elements, places = np.unique(scope[:, 0], return_inverse=True)
                scope = elements[:, None]
            self._designs.append(Design([(part.tabulation, part.rows, places)], len(scope)))
            scopes.append(scope.copy())
        for scope in scopes:
            self._separate(scope)
        fixed = self._fixed
        targets = Scopes.joined([Scopes.of_rows(scope) for scope in scopes])
        starts = len(fixed.logs) + starts_of(targets.entries(fixed.sizes).astype(np.int64))
        self._ends = starts[np.cumsum([len(scope) for scope in scopes], dtype=int)] - starts[0]
        tables = _with_factors(fixed, targets, starts[:-1], np.zeros(starts[-1] - starts[0]))
        free = np.unique(tables.scopes.elements)
        given = free[free < min(len(sizes), len(states))]
        given = given[states[given] >= 0]
        self._evidence = states[given][None]
        factors = np.arange(len(tables))
        problem = FiniteProblem(tables, factors, free, given, "sum", targets, NO_INTS, runs=100)
        self._planned = Planned(problem, request, solve)
        self.estimate = self._planned.estimate

    def _separate(self, scope: Ints) -> None:
        """Where a row reads one element twice, let it read a copy that must agree."""
        for column in range(1, scope.shape[1]):
            twice = np.flatnonzero((scope[:, :column] == scope[:, [column]]).any(axis=1))
            if len(twice):
                fixed, originals = self._fixed, scope[twice, column]
                scope[twice, column] = copies = len(fixed.sizes) + np.arange(len(twice))
                agree = np.where(np.eye(fixed.sizes[originals[0]]), 0.0, -math.inf).ravel()
                self._fixed = _with_factors(
                    replace(fixed, sizes=join([fixed.sizes, fixed.sizes[originals]])),
                    Scopes.of_rows(np.column_stack([originals, copies])),
                    np.full(len(twice), len(fixed.logs)),
                    agree,
                )

    def __call__(self, coefficients: Sequence[Floats], hard: bool, context: Context) -> Solved:
        pairs = list(zip(self._designs, coefficients, strict=True))
        logs = np.concatenate([self._fixed.logs, *(d.logs(own).T.ravel() for d, own in pairs)])
        logs[logs < IMPOSSIBLE] = -math.inf
        log_weight, beliefs = self._planned.run(logs, self._evidence, hard, context)
        sums = [np.zeros_like(own) for own in coefficients]
        for design, own, table in zip(
            self._designs, sums, np.split(beliefs[0], self._ends), strict=False
        ):
            design.add_sums(table.reshape(-1, len(own)).T, own)
        return float(log_weight[0]), sums


def _with_factors(tables: Tables, scopes: Scopes, starts: Ints, logs: Floats) -> Tables:
    count = len(tables) + len(scopes)
    return Tables(
        tables.sizes,
        Scopes.joined([tables.scopes, scopes]),
        join([tables.value_start, starts]),
        np.concatenate([tables.logs, logs]),
        np.full(count, -1),
        np.zeros(count, bool),
    )
