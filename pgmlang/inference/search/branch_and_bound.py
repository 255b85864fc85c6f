"""`branch_and_bound`: when to offer it, and running it on rows of evidence."""

from collections import deque
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import Floats, Ints, starts_of
from pgmlang.base.units import show_bytes
from pgmlang.graph.tables import Scopes, strides_in
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context, OutOfTime
from pgmlang.inference.exact.conditioning import propose_conditioning
from pgmlang.inference.exact.elimination import propose_elimination, tree_for
from pgmlang.inference.finite import FiniteProblem, FiniteResult, FiniteStep
from pgmlang.inference.search.residual import Residual, offsets_in
from pgmlang.inference.search.solver import SECONDS_PER_STEP, Solver

_PATIENCE = 60.0  # seconds of predicted work for a row, when the user sets no time limit
_SECONDS_TO_START, _SECONDS_PER_ENTRY, _SECONDS_PER_USE = 2e-3, 3e-8, 1e-6
_WORTH_TRYING = 3  # the best other step must take this many times as long as setting up
_TRIAL_SHARE = 0.4  # of that step's time, after which search hands over to it
_BYTES_PER_ENTRY, _BYTES_PER_USE, _BYTES_TO_START = 48, 600, 100_000
_MOST_BYTES = 1 << 30  # larger mini-buckets take longer to fill than they save
_TOO_QUICK = "the answer takes less time than setting up its bounds would"


def propose(problem: FiniteProblem, request: Request) -> FiniteStep | str:
    if problem.task != "max":
        return "it finds the most probable assignment, and does not sum"
    if len(problem.maximised) < len(problem.free):
        return "its bounds hold only when every variable is maximised, and here some are summed out"
    to_beat = np.inf if request.named else request.seconds_to_beat
    # A short time limit is no reason to decline: it is when an anytime answer matters most.
    most_setting_up = np.inf if to_beat == request.budget.seconds else to_beat / _WORTH_TRYING
    if most_setting_up < _SECONDS_TO_START:
        return _TOO_QUICK
    seconds, held = setting_up(problem)
    if most_setting_up < seconds:
        return _TOO_QUICK
    if held > request.budget.memory:
        return f"its own copy of the tables would need {show_bytes(held)}"

    expected = min(to_beat, _PATIENCE, request.budget.seconds or np.inf)
    memory = min(request.budget.memory, held + _MOST_BYTES)
    estimate = Estimate(
        "mini-bucket bounds and zeros usually rule out most of what elimination would tabulate",
        min(seconds, expected / _WORTH_TRYING) + _TRIAL_SHARE * expected,
        memory,
        notes=["the time of a search is a guess, and its memory is the most that it may take"],
    )
    step = _Step(estimate, problem, request, memory - held * 2 // 3)
    if request.named:
        return step
    if isinstance(tree_for(problem, request), str) and not step.rival:
        return "nothing could take over if it failed, so it is left to the default to try it"
    estimate.notes.append("if search is slow, elimination or conditioning takes over")
    return step


def setting_up(problem: FiniteProblem) -> tuple[float, int]:
    """The seconds and bytes that search needs before it starts."""
    scopes = problem.tables.scopes.take(problem.factors)
    entries = float(scopes.entries(problem.tables.sizes).sum())
    uses = len(scopes.elements) + len(problem.free)
    seconds = _SECONDS_TO_START + _SECONDS_PER_ENTRY * entries + _SECONDS_PER_USE * uses
    return seconds, int(_BYTES_TO_START + _BYTES_PER_ENTRY * entries + _BYTES_PER_USE * uses)


@dataclass
class _Row:
    """The best assignment so far for one row of evidence."""

    states: Ints
    log_weight: float = -np.inf
    ceiling: float = np.inf
    seconds: float = 0.0  # what its last search was allowed


@dataclass(frozen=True, eq=False)
class _Step:
    estimate: Estimate
    problem: FiniteProblem
    request: Request
    memory: int  # for mini-buckets and memos

    def run(self, evidence: Ints, context: Context) -> FiniteResult:
        states = np.zeros((len(evidence), len(self.problem.maximised)), np.int64)
        rows = [_Row(row_states) for row_states in states]
        diagnostics = {}
        try:
            waiting = deque(zip(rows, evidence, strict=True))
            while waiting:
                portion = context.portion(len(waiting))
                row, observed = waiting.popleft()
                if portion.seconds_left() < row.seconds:
                    continue
                row.seconds = portion.seconds_left()
                try:
                    rival = self._search(row, observed, portion)
                except OutOfTime:
                    waiting.append((row, observed))  # for any time that easier rows leave
                    context.checkpoint()
                    continue
                if rival:
                    result = rival.run(observed[None], context)
                    assert result.states is not None
                    row.states[:] = result.states[0]
                    row.log_weight = row.ceiling = result.log_weight[0]
        except OutOfTime:
            pass
        except KeyboardInterrupt:
            diagnostics["interrupted"] = True
        bounds = np.array([(row.log_weight, row.ceiling) for row in rows]).reshape(-1, 2)
        unproven = bounds[:, 0] < bounds[:, 1]
        return FiniteResult(
            bounds[:, 0].copy(),
            states=states,
            quality="approximate" if unproven.any() else "exact",
            converged=not unproven.any(),
            bounds=bounds,
            unsolved=unproven & (bounds[:, 0] == -np.inf),
            diagnostics=diagnostics,
        )

    def _search(self, row: _Row, observed: Ints, context: Context) -> FiniteStep | None:
        """Improve `row` until it is proven or patience ends. Returns any step to take over."""
        solver = self._whole.solver(observed, self.memory)
        if solver is None:
            row.ceiling = -np.inf
            return None
        trial, spent = self._trial_seconds, 0.0
        try:
            for work in solver.steps():
                context.checkpoint()
                spent += work * SECONDS_PER_STEP
                if spent > trial and self.rival:
                    return self.rival
                if spent > _PATIENCE and context.budget.seconds is None:
                    break
        finally:
            if solver.log_weight >= row.log_weight:
                row.states[:] = solver.best[self._whole.maximised]
                row.log_weight = solver.log_weight
            row.ceiling = row.log_weight if solver.proven else min(row.ceiling, solver.ceiling)
        return None

    @property
    def _trial_seconds(self) -> float:
        if self.request.named:
            return np.inf
        to_beat, limit = self.request.seconds_to_beat, self.request.budget.seconds or np.inf
        return min(_TRIAL_SHARE * to_beat, max(limit - 1.5 * to_beat, 0.1 * to_beat))

    @cached_property
    def rival(self) -> FiniteStep | None:
        """The step of known cost that this one was chosen over."""
        to_beat = self.request.seconds_to_beat
        request = replace(self.request, options={}, seconds_to_beat=2 * to_beat)
        for propose_rival in (propose_elimination, propose_conditioning):
            step = propose_rival(self.problem, request)
            if not isinstance(step, str) and step.estimate.seconds <= to_beat:
                return step
        return None

    @cached_property
    def _whole(self) -> "Whole":
        return Whole(self.problem)


class Whole:
    """The problem's tables, over its free and given elements numbered from 0."""

    def __init__(self, problem: FiniteProblem) -> None:
        tables = problem.tables
        scopes = tables.scopes.take(problem.factors)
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
        self._constraints = self._tables.constraints()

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
        offsets = offsets_in(tables.scopes, self._strides, assignment)
        logs: Floats = tables.logs[tables.value_start + offsets]
        return float(logs.sum())
