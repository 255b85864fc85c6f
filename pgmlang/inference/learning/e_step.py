"""What a fit asks of its E-step, and the part of the model that the E-step is about."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from pgmlang.base.arrays import NO_INTS, Bools, Floats, Ints, join
from pgmlang.base.errors import NotApplicable
from pgmlang.expr.build import replacing
from pgmlang.expr.evaluate import DTYPES
from pgmlang.expr.nodes import Data, Expr, Plate, Random
from pgmlang.graph.dependencies import body_of, variables_read
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Draw, Weight, defined_elements
from pgmlang.graph.queries import Query, Targets
from pgmlang.graph.variables import Variable
from pgmlang.inference.algorithm import Estimate
from pgmlang.inference.context import Context
from pgmlang.inference.problem import Columns, Problem

Values: TypeAlias = Mapping[Variable, Floats]  # each param's numbers, in its shape
Sums: TypeAlias = Sequence[Floats]

_ALWAYS_PRUNED = 20_000  # elements


@dataclass(frozen=True, eq=False)
class Likelihood:
    """A graph without the priors of its `params`, and each element's observed number or NaN."""

    whole: FactorGraph
    numbers: Floats
    params: tuple[Variable, ...]

    def problem(self, values: Values) -> Problem:
        """The question whose answer is the log likelihood. The params' columns come last."""
        seen = np.flatnonzero(~np.isnan(self.numbers) & np.isnan(self.whole.data))
        elements = join([seen, *(param.ids.ravel() for param in self.params)])
        given = Columns(elements, self.with_values(values)[elements], len(elements), NO_INTS)
        return Problem(self.whole, Query("evidence", "evidence()"), Targets(()), given, runs=100)

    def with_values(self, values: Values) -> Floats:
        numbers = self.numbers.copy()
        for param in self.params:
            numbers[param.first : param.first + param.size] = values[param].ravel()
        return numbers

    @cached_property
    def core(self) -> tuple[FactorGraph, Bools]:
        """The graph without what sums out to 1, and its hidden elements."""
        graph = self.whole
        hidden = np.isnan(self.numbers) & ~graph.elements_where(lambda v: v.role == "param")
        if graph.element_count > _ALWAYS_PRUNED:
            read = {node for family in graph.families for node in variables_read(body_of(family))}
            unknown = graph.variables_among(np.flatnonzero(hidden))
            if all(v.node in read and v.role != "data" for v in unknown):
                return graph, hidden
        graph, needed = self.problem({param: np.ones(param.shape) for param in self.params}).core
        needed = needed.copy()
        for family in graph.families:  # a vector is drawn whole, though only a part is observed
            if isinstance(family, Draw) and family.law.shape:
                needed[defined_elements(family)] = True
        return graph, needed & hidden

    def data_in_place(self, hidden: Bools) -> Callable[[Expr], Expr]:
        """A rewrite that reads as inputs the variables that have nothing `hidden`."""
        inputs: dict[Random, Expr] = {}
        for variable in self.whole.variables:
            own = slice(variable.first, variable.first + variable.size)
            if variable.role in ("var", "data") and not hidden[own].any():
                numbers = np.nan_to_num(self.numbers[own]).reshape(variable.shape)
                inputs[variable.node] = Data(
                    variable.name, numbers.astype(DTYPES[variable.node.kind])
                )
        return replacing(inputs)

    def without_observations(self) -> "Likelihood":
        """What the normaliser sums: every `var`, with the data as mere inputs."""
        graph = self.whole
        families = tuple(
            f for f in graph.families if isinstance(f, Weight) or f.variable.role != "data"
        )
        return Likelihood(replace(graph, families=families), graph.data, self.params)


@dataclass(frozen=True)
class Expected:
    """The log likelihood or a bound on it (-inf if there is none), and the statistics."""

    log_likelihood: float
    sums: Sums = ()
    memory: Any = None  # whatever the next E-step of the same run may start from


class EStep(ABC):
    """It keeps no state between calls, so threads may share it.

    The expected log density is the sum of `terms`, each over the rows of its plate, up to what
    reads no param. They read params and `leaves`, which are nameless variables (`first` is -1).
    """

    terms: Sequence[tuple[Plate, Expr]] | None  # None if it can only give the likelihood
    leaves: Sequence[Random] = ()
    hidden: Ints
    estimate: Estimate  # of one call; its `algorithm` is reported beside the fit's own
    has_one_mode = False  # whether it is known that there are no rival modes to start near
    softens = False  # whether `expect` heeds its `sharpness`

    @abstractmethod
    def expect(
        self, values: Values, context: Context, previous: Expected | None, sharpness: float = 1.0
    ) -> Expected:
        """The posterior is raised to the power `sharpness`; if that is infinite, it is its mode."""

    def bind(self, sums: Sums) -> Sums:
        """The value of each of `leaves`."""
        return sums

    def seeded(
        self, values: Values, maximise: Callable[[Sums], Values], generator: np.random.Generator
    ) -> Values:
        """A start in which hidden states differ as the data do, from one that ignores the data."""
        return values

    def raise_fault(self, values: Values) -> None:  # noqa: B027
        """Raise the error behind a likelihood of 0 at these values, if there is one."""

    def is_spike(self, values: Values, expected: Expected, context: Context) -> bool:
        """Whether the density has closed in on some observations, to within rounding."""
        return False

    def batches(self, count: int, generator: np.random.Generator) -> Sequence["EStep"]:
        """E-steps over disjoint sets of cases, whose sums add up to this one's."""
        raise NotApplicable("this option needs independent cases with finite hidden variables")
