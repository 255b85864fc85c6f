"""Lays evidence out as columns of numbers, one for each observed element."""

from collections.abc import Sequence

import numpy as np

from pgmlang.base.arrays import Bools, Floats, Ints, join
from pgmlang.base.errors import ImpossibleEvidence
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.queries import Query, Setting
from pgmlang.inference.context import Budget
from pgmlang.inference.problem import Columns, Problem
from pgmlang.planner.plan import Plan
from pgmlang.planner.problems import problem_of
from pgmlang.planner.rolled import plan_rolled
from pgmlang.runtime.conflicts import observation


def flatten(settings: Sequence[Setting]) -> tuple[Ints, Floats]:
    elements = join([setting.target.elements.ravel() for setting in settings])
    parts = (np.broadcast_to(s.numbers, s.target.elements.shape).ravel() for s in settings)
    return elements, np.concatenate([np.zeros(0), *parts])


class Layout:
    """Maps raw columns, which may be empty or repeat an element, to the columns of a problem.

    The raw columns are those of `elements`; the first `steady` of them are the same in every row.
    """

    def __init__(self, elements: Ints, steady: int, ever: Bools, always: Bools) -> None:
        self._kept = ever.nonzero()[0]
        self._repeats: list[tuple[int, int]] = []  # a raw column, and the column that it repeats
        listed = elements[self._kept].tolist()
        certain = always[self._kept]
        if len(set(listed)) < len(listed):
            first: dict[int, int] = {}
            kept: list[int] = []
            for raw, element in zip(self._kept.tolist(), listed, strict=True):
                if element in first:
                    self._repeats.append((raw, first[element]))
                else:
                    first[element] = len(kept)
                    kept.append(raw)
            self._kept = np.array(kept, np.int64)
            certain = always[self._kept]
        self.elements = elements[self._kept]
        self._sometimes = self.elements[~certain]
        self._steady = int(self._kept.searchsorted(steady))

    def problem(self, graph: FactorGraph, query: Query, sample: Floats, runs: int = 1) -> Problem:
        """The problem for evidence in this layout; `sample` has a number for each column."""
        given = Columns(self.elements, sample, self._steady, self._sometimes)
        return problem_of(graph, query, given, runs)

    def plan(
        self, graph: FactorGraph, query: Query, example: Floats, runs: int, budget: Budget
    ) -> Plan:
        """A plan for evidence in this layout, of which `example` is one raw row."""
        return plan_rolled(self.problem(graph, query, self.rows(example[None])[0], runs), budget)

    def row(self, raw: Floats, graph: FactorGraph) -> Floats:
        numbers = raw[self._kept]
        for repeat, column in self._repeats:
            if raw[repeat] != numbers[column]:
                element = int(self.elements[column])
                both = (observation(graph, element, n) for n in (numbers[column], raw[repeat]))
                raise ImpossibleEvidence(f"the evidence says both {' and '.join(both)}")
        return numbers

    def rows(self, raw: Floats) -> Floats:
        """Where a row contradicts itself it holds inf, which is no element's state."""
        numbers = raw[:, self._kept]
        for repeat, column in self._repeats:
            both = numbers[:, column], raw[:, repeat]
            high = np.fmax(*both)
            numbers[:, column] = np.where(np.fmin(*both) < high, np.inf, high)
        return numbers


def problem_given(graph: FactorGraph, query: Query, elements: Ints, numbers: Floats) -> Problem:
    """The problem for one set of evidence, in which NaN is unobserved."""
    seen = ~np.isnan(numbers)
    layout = Layout(elements, len(numbers), seen, seen)
    return layout.problem(graph, query, layout.row(numbers, graph))
