"""`branch_and_bound`: when to offer it, and running it on rows of evidence."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import Floats, Ints, starts_of
from pgmlang.graph.tables import Scopes
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context, OutOfTime
from pgmlang.inference.finite import FiniteProblem, FiniteResult, FiniteStep
from pgmlang.inference.search.propagation import Constraints
from pgmlang.inference.search.residual import Residual, strides_in
from pgmlang.inference.search.solver import SECONDS_PER_STEP, Solver

_PATIENCE = 60.0  # seconds of predicted work for a row, when the user sets no time limit
_SECONDS_TO_START, _SECONDS_PER_ENTRY, _SECONDS_PER_USE = 3e-3, 1e-7, 2e-6
_EXPECTED_SHARE = 0.25  # of the time of the best other step
_BYTES_PER_ENTRY, _BYTES_PER_USE, _BYTES_TO_START = 48, 600, 100_000
_MOST_BYTES = 1 << 31


def propose(problem: FiniteProblem, request: Request) -> FiniteStep | str:
    if problem.task != "max":
        return "it finds the most probable assignment, and does not sum"
    if len(problem.maximised) < len(problem.free):
        return "its bounds hold only when every variable is maximised, and here some are summed out"
    if not request.named and request.seconds_to_beat < 2 * _SECONDS_TO_START:
        return "the answer takes less time than setting up its bounds would"
    scopes = problem.tables.scopes.take(problem.factors)
    entries = float(scopes.entries(problem.tables.sizes).sum())
    uses = len(scopes.elements) + len(problem.free)
    setting_up = _SECONDS_TO_START + _SECONDS_PER_ENTRY * entries + _SECONDS_PER_USE * uses
    if not request.named and request.seconds_to_beat < 2 * setting_up:
        return "the answer takes less time than setting up its bounds would"
    held = int(_BYTES_TO_START + _BYTES_PER_ENTRY * entries + _BYTES_PER_USE * uses)
    if held > request.budget.memory:
        return f"its own copy of the tables would need {held:,} bytes"
    memory = min(request.budget.memory, held + _MOST_BYTES)
    estimate = Estimate(
        "bounds and zeros usually rule out most of what elimination would tabulate; if they do "
        "not, its mini-buckets grow until they are elimination or fill the memory",
        setting_up + _EXPECTED_SHARE * min(request.seconds_to_beat, _PATIENCE),
        memory,
        notes=["the time is a guess, and the memory the most that it may take"],
    )
    return _Step(estimate, problem, scopes, memory - held * 2 // 3)


@dataclass(frozen=True, eq=False)
class _Step:
    estimate: Estimate
    problem: FiniteProblem
    scopes: Scopes
    memory: int  # for mini-buckets and memos

    def run(self, evidence: Ints, context: Context) -> FiniteResult:
        rows = len(evidence)
        bounds = np.full((rows, 2), (-np.inf, np.inf))
        states = np.zeros((rows, len(self.problem.maximised)), np.int64)
        interrupted = False
        for row in range(rows):
            solver = None
            try:
                if solver := self._whole.solver(evidence[row], self.memory):
                    _drive(solver, context)
                else:
                    bounds[row] = -np.inf
            except (OutOfTime, KeyboardInterrupt) as stop:
                interrupted = isinstance(stop, KeyboardInterrupt)
                break
            finally:
                if solver:
                    ceiling = solver.log_weight if solver.proven else solver.ceiling
                    bounds[row] = solver.log_weight, ceiling
                    states[row] = solver.best[self._whole.maximised]
        unproven = bounds[:, 0] < bounds[:, 1]
        return FiniteResult(
            bounds[:, 0].copy(),
            states=states,
            quality="approximate" if unproven.any() else "exact",
            converged=not unproven.any(),
            bounds=bounds,
            unsolved=unproven & (bounds[:, 0] == -np.inf),
            diagnostics={"interrupted": True} if interrupted else {},
        )

    @cached_property
    def _whole(self) -> "_Whole":
        return _Whole(self.problem, self.scopes)


def _drive(solver: Solver, context: Context) -> None:
    seconds_left = _PATIENCE if context.budget.seconds is None else np.inf
    for work in solver.steps():
        context.checkpoint()
        if (seconds_left := seconds_left - work * SECONDS_PER_STEP) < 0:
            return


class _Whole:
    """The problem's tables, over its free and given elements numbered from 0."""

    def __init__(self, problem: FiniteProblem, scopes: Scopes) -> None:
        tables = problem.tables
        ids = np.union1d(problem.free, problem.given)
        self.maximised = ids.searchsorted(problem.maximised)
        self._given = ids.searchsorted(problem.given)
        sizes = tables.sizes[ids]
        scopes = Scopes(scopes.start, ids.searchsorted(scopes.elements))
        self._strides = strides_in(scopes, sizes)
        state = np.arange(sizes.sum()) - starts_of(sizes)[:-1].repeat(sizes)
        self._tables = Residual(
            sizes,
            scopes,
            tables.value_start[problem.factors],
            tables.logs,
            0.0,
            np.zeros(len(ids), np.int64),
            np.arange(len(ids)),
            state,
        )
        self._constraints: Constraints = self._tables.constraints()

    def solver(self, evidence: Ints, memory: int) -> Solver | None:
        """A solver for one row, or None if zeros alone show that the row is impossible."""
        tables = self._tables
        observed = np.full(len(tables.sizes), -1)
        observed[self._given] = evidence
        observed = observed.repeat(tables.sizes)
        alive = self._constraints.consistent((observed < 0) | (observed == tables.state))
        return None if alive is None else Solver(tables.restricted(alive), self._score, memory)

    def _score(self, assignment: Ints) -> float:
        tables = self._tables
        steps = self._strides * assignment[tables.scopes.elements]
        offsets = np.diff(starts_of(steps)[tables.scopes.start])
        logs: Floats = tables.logs[tables.value_start + offsets]
        return float(logs.sum())
