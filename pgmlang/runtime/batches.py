"""Answers rows of evidence: all through one plan, or each through its own where that is cheaper."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats, Ints
from pgmlang.base.errors import ImpossibleEvidence, NotApplicable, NotConverged
from pgmlang.graph.answers import Answer, blank_rows, combine_answers, stack_rows
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.queries import Query
from pgmlang.inference.context import Budget, in_turn
from pgmlang.planner.plan import Plan
from pgmlang.runtime.evidence import Layout
from pgmlang.runtime.running import Run, execute

_WORTH_OWN_PLAN = 0.01  # predicted seconds for one row, above which planning each may pay


def rows_at_once(graph: FactorGraph, query: Query, budget: Budget) -> int:
    """How many rows' evidence and results fit in a modest share of the memory."""
    states = sum(variable.size * (2 + len(variable.domain.states)) for variable in graph.variables)
    entries = states + graph.element_count * (query.draws if query.question == "sample" else 0)
    return int(np.clip(min(budget.memory // 4, 64 << 20) // (8 * max(entries, 1)), 1, 16384))


class BatchRunner:
    """The raw columns are those of `elements`: first the `steady` values, then each row's own."""

    def __init__(
        self, graph: FactorGraph, query: Query, elements: Ints, steady: Floats, run: Run
    ) -> None:
        self.graph = graph
        self.query = query
        self.elements = elements
        self.steady = steady
        self.run = run
        self.ever = np.zeros(len(elements), bool)
        self.always = np.ones(len(elements), bool)
        self.shared: tuple[Layout, Plan] | None = None
        self.rows_seen = 0

    def answer(self, rows: Floats) -> Answer:
        raw = np.hstack([np.broadcast_to(self.steady, (len(rows), len(self.steady))), rows])
        self.rows_seen += len(rows)
        self.run.stream += 1
        shared = self._shared_plan(raw) if len(raw) else None
        if shared:
            return execute(shared[1], shared[0].rows(raw), self.run)
        answer = stack_rows([self._answer_alone(row, len(raw) - at) for at, row in enumerate(raw)])
        return replace(answer, name=self.query.name, query=self.query.text)

    def _shared_plan(self, raw: Floats) -> tuple[Layout, Plan] | None:
        """A plan for every pattern of missing cells so far, unless rows do better alone."""
        seen = raw == raw
        ever, always = self.ever | seen.any(axis=0), self.always & seen.all(axis=0)
        if np.array_equal(ever, self.ever) and np.array_equal(always, self.always):
            return self.shared
        self.ever, self.always = ever, always
        if self._draws_any(self.elements[ever != always]):
            self.shared = None
            return None
        example = raw[seen.argmax(axis=0), np.arange(len(ever))]
        try:
            self.shared = self._plan(ever, always, np.nan_to_num(example, nan=1.0), self.rows_seen)
        except (NotApplicable, NotConverged):
            self.shared = None
            return None
        seconds = self.shared[1].step.estimate.seconds
        if seconds > _WORTH_OWN_PLAN and (ever != always).any():
            alone = self._plan(seen[0], seen[0], raw[0], 1)[1].step.estimate.seconds
            if 3 * alone + _WORTH_OWN_PLAN < seconds:
                self.shared = None
        return self.shared

    def _draws_any(self, elements: Ints) -> bool:
        """A target's draws are predictive only where it is observed, which takes another plan."""
        targets = self.query.targets
        return self.query.question == "sample" and (
            any(np.isin(target.elements, elements).any() for target in targets)
            if targets
            else len(elements) > 0
        )

    def _plan(self, ever: Bools, always: Bools, example: Floats, runs: int) -> tuple[Layout, Plan]:
        layout = Layout(self.elements, len(self.steady), ever, always)
        return layout, layout.plan(self.graph, self.query, example, runs, self.run.budget)

    def _answer_alone(self, raw: Floats, rows_left: int) -> Answer | None:
        layout, own = self._plan(raw == raw, raw == raw, raw, 1)
        self.run.stream += 1
        try:
            return in_turn(partial(execute, own, layout.row(raw, self.graph)), self.run, rows_left)
        except ImpossibleEvidence:
            return None


def concatenate(batches: Sequence[Answer]) -> Answer:
    """The answer to all the rows of consecutive batches."""
    if len(batches) == 1:
        return batches[0]
    possible = np.concatenate([batch.possible for batch in batches if batch.possible is not None])
    # A batch with no possible row may hold no arrays at all, so only possible rows are joined.
    solved = [batch for batch in batches if batch.possible is not None and batch.possible.any()]
    if not solved:
        return replace(batches[0], possible=possible)

    def merge(parts: list[Array]) -> Array:
        rows = np.concatenate([part[b.possible] for part, b in zip(parts, solved, strict=True)])
        return blank_rows(rows[np.maximum(possible.cumsum() - 1, 0)], possible)

    answer = replace(combine_answers(solved, merge), possible=possible)
    answer.diagnostics = batches[-1].diagnostics
    return answer
