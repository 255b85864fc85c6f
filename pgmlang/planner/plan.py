"""The plan: what will run, what it will cost, and why."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise
from typing import Any

from pgmlang.base.errors import listing
from pgmlang.base.units import show_bytes, show_seconds
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.inference.context import Budget
from pgmlang.inference.problem import Problem, Step

_SHOWN_ORDER = 12


@dataclass(frozen=True)
class PlannedStep:
    """One algorithm's share of a plan. Its attributes are the keys of `to_dict`."""

    algorithm: str
    variables: list[str]
    reason: str
    predicted_seconds: float
    predicted_bytes: int
    width: int | None
    log2_entries: float | None
    order: list[str]  # the first few elements to be eliminated
    notes: list[str]
    integrated: list[str] | None

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}


def _described(step: Step, graph: FactorGraph) -> PlannedStep:
    estimate = step.estimate
    order = (
        e for e in ([] if estimate.order is None else estimate.order) if e < graph.element_count
    )

    def names_of(name: str) -> list[str]:
        return graph.by_name[name].names if name in graph.by_name else [name]

    return PlannedStep(
        estimate.algorithm,
        [name for variable in graph.variables_among(step.elements()) for name in variable.names],
        estimate.reason,
        float(estimate.seconds),
        int(estimate.bytes),
        estimate.width,
        estimate.log2_entries,
        [graph.element_name(int(element)) for element in islice(order, _SHOWN_ORDER)],
        estimate.notes,
        estimate.integrated and [own for name in estimate.integrated for own in names_of(name)],
    )


@dataclass(eq=False)
class Plan:
    """Only `step` is needed to run. The explanation is worked out when someone reads it."""

    problem: Problem
    budget: Budget
    step: Step
    explain_others: Callable[[], dict[str, str]]
    unrolled: Problem | None = None  # as it was written, if `problem` has it rolled into plates

    @property
    def algorithm(self) -> str:
        return self.step.estimate.algorithm

    @property
    def query(self) -> str:
        return self.problem.query.text

    @cached_property
    def steps(self) -> list[PlannedStep]:
        return [_described(part, self.problem.graph) for part in self.step.parts()]

    @cached_property
    def simplifications(self) -> list[str]:
        return self.step.notes()

    @cached_property
    def rejected(self) -> dict[str, str]:
        """Why each other algorithm was not chosen."""
        return self.explain_others()

    def to_dict(self) -> dict[str, Any]:
        return {
            "query": self.query,
            "simplifications": self.simplifications,
            "steps": [step.to_dict() for step in self.steps],
            "rejected": self.rejected,
        }

    def lines(self) -> list[tuple[str, str]]:
        """The explanation, each line under its heading; a heading that repeats is left blank."""
        rows = [("simplified", note) for note in self.simplifications]
        for step in self.steps:
            rows.append(("algorithm", f"{step.algorithm}: {step.reason}"))
            rows.append(("over", listing(step.variables) or "nothing unobserved"))
            if step.integrated:
                rows.append(("integrated", listing(step.integrated)))
            if step.order:
                rows.append(
                    ("order", ", ".join(step.order + ["..."] * (len(step.order) >= _SHOWN_ORDER)))
                )
            if step.width is not None and step.log2_entries is not None:
                rows.append(
                    ("size", f"width {step.width}, 2^{step.log2_entries:.1f} entries in all")
                )
            rows += [("note", note) for note in step.notes]
            cost = f"{show_seconds(step.predicted_seconds)} and {show_bytes(step.predicted_bytes)}"
            rows.append(("predicted", f"{cost}, of a budget of {show_bytes(self.budget.memory)}"))
        rows += [("not chosen", f"{name}: {why}") for name, why in self.rejected.items()]
        return [
            (now * (now != last), text) for (last, _), (now, text) in pairwise([("", ""), *rows])
        ]

    def __str__(self) -> str:
        lines = [self.query]
        for heading, text in self.lines():
            start = f"  {heading:<12}"
            lines += textwrap.wrap(text, 100, initial_indent=start, subsequent_indent=" " * 16)
        return "\n".join(lines)

    __repr__ = __str__
