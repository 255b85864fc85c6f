"""A question about a graph, and a planned way to answer it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import Bools, Floats, Ints
from pgmlang.base.derived import Derivable
from pgmlang.base.errors import ImpossibleEvidence, OptionError, listing, near_miss
from pgmlang.graph.answers import Answer, stack_rows
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.queries import Evidence, Query, Target, Targets
from pgmlang.graph.surgery import pruned
from pgmlang.graph.variables import Variable
from pgmlang.inference.algorithm import Estimate
from pgmlang.inference.context import Context, in_turn


@dataclass(frozen=True)
class Columns:
    """Which elements are observed at run time, beyond the graph's data. None appears twice."""

    elements: Ints
    sample: Floats  # one row of values, for a view that cannot be built without them
    steady: int  # the columns from here on come from the rows of a batch, and are reported
    sometimes: Ints  # those of `elements` that some rows leave unobserved


@dataclass(frozen=True, eq=False)
class Problem(Derivable):
    """`graph` has the query's interventions in it, and `given` stands for all its settings.

    The conditions and soft evidence are still in `graph.evidence` and `query.evidence`.
    """

    graph: FactorGraph
    query: Query
    targets: Targets
    given: Columns
    runs: int = 1  # how many rows of evidence to expect over a step's life
    online: frozenset[Variable] | None = None  # for a stream, what its updates may observe

    @cached_property
    def reported(self) -> dict[str, Target]:
        """The targets that the answer names: unless asked for, none that is wholly observed."""
        if self.query.targets and self.query.question != "map":
            return self.targets.by_name
        observed = ~np.isnan(self.graph.data)
        observed[self.given.elements[: self.given.steady]] = True
        return self.targets.without(observed)

    @cached_property
    def whole(self) -> FactorGraph:
        """The graph with the conditions and soft evidence among its families."""
        weights = self.graph.evidence.weights + self.query.evidence.weights
        if not weights:
            return self.graph
        return replace(self.graph, families=self.graph.families + weights, evidence=Evidence())

    @cached_property
    def observed(self) -> Bools:
        """The elements that the data or every row of evidence give a value."""
        observed = ~np.isnan(self.graph.data)
        observed[self.given.elements] = True
        observed[self.given.sometimes] = False
        return observed

    def numbers(self, given: Floats) -> Floats:
        """Each element's number under one row of evidence, and NaN if it is unobserved."""
        numbers = self.graph.data.copy()
        stated = numbers[self.given.elements]
        if np.isinf(given).any() or (np.abs(stated - given) > 0).any():
            raise ImpossibleEvidence("the evidence contradicts the data")
        numbers[self.given.elements] = np.fmax(stated, given)
        return numbers

    def to_sample(self, names: Collection[object]) -> list[Variable]:
        """The variables that the option `sample` names."""
        data, streamed = self.graph.data, self.online or ()
        variables = (v for v in self.graph.variables if v not in streamed)
        hidden = {v.name: v for v in variables if np.isnan(data[v.ids]).any()}
        for name in (str(name) for name in names if str(name) not in hidden):
            hint = near_miss(name, hidden) or f"the hidden variables are {listing(list(hidden))}"
            span = self.query.using.span if self.query.using else None
            raise OptionError(f"cannot sample '{name}', which is no hidden variable", span, hint)
        return [hidden[str(name)] for name in names]

    @cached_property
    def core(self) -> tuple[FactorGraph, Bools]:
        """`whole` without the definitions that sum out to 1, and its unobserved elements."""
        wanted = self.observed.copy()
        wanted[self.given.elements] = wanted[self.targets.elements] = True
        wanted[self.graph.weightless] = True
        graph, kept = pruned(self.whole, wanted, self.query.expression)
        return graph, kept & ~self.observed


class Step(ABC):
    """A planned computation. It keeps no state between runs, so threads may share it."""

    estimate: Estimate

    @abstractmethod
    def run(self, numbers: Floats, context: Context) -> Answer:
        """Answer for one number to each column of evidence, or raise `ImpossibleEvidence`."""

    @abstractmethod
    def elements(self) -> Ints:
        """The unobserved elements that this step works on."""

    def parts(self) -> list["Step"]:
        """The steps that `compile` lists for this one."""
        return [self]

    def notes(self) -> list[str]:
        """How the problem was simplified, for `compile`."""
        return []

    def run_rows(self, numbers: Floats, context: Context) -> Answer:
        """Answer for each row; NaN is unobserved. A step that can vectorise this overrides it."""

        def run_row(row: int) -> Answer | None:
            turns = math.ceil((len(numbers) - row) / context.budget.threads)
            try:
                return in_turn(lambda own: self.run(numbers[row], own), context, turns)
            except ImpossibleEvidence:
                return None

        return stack_rows(list(context.spread(run_row, range(len(numbers)))))
