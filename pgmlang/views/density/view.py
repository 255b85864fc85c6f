"""The functions that a sampler asks of a graph."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import Bools, Floats
from pgmlang.base.derived import Derivable
from pgmlang.base.errors import NotApplicable
from pgmlang.codegen.draws import draw
from pgmlang.codegen.function import Function
from pgmlang.codegen.writer import Writer
from pgmlang.distributions import DISTRIBUTIONS, Relabelled, Simple
from pgmlang.distributions.definition import DEFINITE, is_simplex
from pgmlang.expr.build import apply, constant, gather, loop_over, replacing
from pgmlang.expr.evaluate import DTYPES
from pgmlang.expr.nodes import Data, Expr, Plate, Random, Symbol
from pgmlang.graph.domain import RANKS
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Definition, Draw, Family, Weight, defined_elements, mapped
from pgmlang.graph.tables import Scopes
from pgmlang.graph.variables import Variable
from pgmlang.views.density.gradient import Gradient, define
from pgmlang.views.density.local import Blankets, local_density
from pgmlang.views.density.remainders import remainder
from pgmlang.views.density.rows import boxed, target_of
from pgmlang.views.density.schedule import Maker, scheduled

_DOMAIN_RULES = {
    "positive": lambda x: x > 0,
    "probability": lambda x: (x >= 0) & (x <= 1),
    "simplex": is_simplex,
    "covariance": DEFINITE.holds,
}


class DensityView(Derivable):
    """A *state* holds the number of every element, at its id.

    Inputs with no gaps are built in. All else is read from the state, so one view serves for any
    values of the evidence. A deterministic element that is `observed` becomes a constraint.
    """

    def __init__(self, graph: FactorGraph, observed: Bools | None = None) -> None:
        if graph.tables is not None:
            raise NotApplicable("a network file's tables are not compiled to a density")
        self.graph = graph
        self.observed = ~np.isnan(graph.data) if observed is None else observed
        self._with_inputs = replacing(_inputs_of(graph))
        self._log_densities: dict[Draw, Expr] = {}
        self._weightless = graph.variables_among(graph.weightless)
        constraints = [_within(v) for v in self._weightless if v.domain.kind in _DOMAIN_RULES]
        parts = (part for family in graph.families for part in self._split(family))
        self.families: list[Family] = [
            mapped(family, self._with_inputs) for family in (*parts, *constraints)
        ]

    def _split(self, family: Family) -> Iterator[Family]:
        if not isinstance(family, Definition):
            yield boxed(family)
            return
        family = family.by_element
        seen = self.observed[defined_elements(family)[:, 0]]
        if not seen.all():
            yield boxed(family, ~seen)
        if seen.any():
            fixed = boxed(family, seen)
            yield Weight(fixed.plate, "require", apply("eq", target_of(fixed), fixed.value), None)

    def log_weight(self, family: Draw | Weight) -> Expr:
        if isinstance(family, Weight):
            return family.log_weight
        if family not in self._log_densities:
            target = self._with_inputs(target_of(family))
            self._log_densities[family] = family.law.log_density(target)
        return self._log_densities[family]

    def state(self, numbers: Floats | None = None) -> Floats:
        """A new state with these numbers, or the data's. A NaN becomes a param's start, or 0."""
        state = (self.graph.data if numbers is None else numbers).copy()
        for variable in self.graph.variables:
            if variable.role == "param" and variable.values is not None:
                own = state[variable.first : variable.first + variable.size]
                np.copyto(own, variable.values.ravel(), where=np.isnan(own))
        return np.where(np.isnan(state), 0.0, state)

    @cached_property
    def log_density(self) -> Function:
        """Sets the deterministic elements of `state`, and returns the whole log density."""
        return self._run([f for f in self.families if isinstance(f, Definition)], self._terms)

    @property
    def _terms(self) -> list[Draw | Weight]:
        return [family for family in self.families if not isinstance(family, Definition)]

    def gradient(
        self, free: Bools, standardise: Bools | None = None, jacobian: bool = True
    ) -> Gradient:
        """By the `free` elements, which are continuous and not deterministic.

        Those in `standardise` take their law's own form, if it has one: see `standardised`.
        With no `jacobian`, the maximum is that of the density as declared.
        """
        if standardise is None or not jacobian:
            standardise = np.zeros_like(free)
        return Gradient(self.graph, self.families, self.log_weight, free, standardise, jacobian)

    def local(self, blocks: Scopes) -> Function:
        """Sets what the block numbered `index` determines, and sums the terms that it reaches.

        After the block's old values are put back, another call restores the rest of `state`.
        """
        return local_density(self.families, self.log_weight, self.blankets(blocks))

    def blankets(self, blocks: Scopes) -> Blankets:
        """The rows of `families` that each block reaches."""
        return Blankets(self.families, self.graph.element_count, blocks)

    def forward(self, drawn: Bools, reweighs: bool = False) -> Function:
        """Draws these elements from their laws, in order, and returns the rest's log weight.

        One that `reweighs` keeps their values instead, when its `index` is 1.
        """
        makers: list[Maker] = [f for f in self.families if isinstance(f, Definition)]
        terms: list[Draw | Weight] = [f for f in self.families if isinstance(f, Weight)]
        partly: set[Variable] = set()
        uniform = [_uniform(v) for v in self._weightless if drawn[v.ids].any()]
        for family in (*(f for f in self.families if isinstance(f, Draw)), *uniform):
            chosen = drawn[defined_elements(family)]
            whole, some = np.asarray(chosen.all(axis=1)), np.asarray(chosen.any(axis=1))
            if whole.any():
                makers.append(boxed(family, whole))
            if (some & ~whole).any():
                makers.append(part := boxed(family, some & ~whole))
                terms.append(Weight(part.plate, "energy", -remainder(part, drawn).log_weight, None))
                partly.add(part.variable)
            if family in uniform:
                log_count = whole.sum() * math.log(len(family.variable.domain.states))
                terms.append(Weight((), "energy", constant(-log_count), None))
            elif not some.all():
                terms.append(boxed(family, ~some))

        def write_draw(writer: Writer, family: Draw) -> None:
            with writer.nested("if not index") if reweighs else nullcontext():
                if family.variable not in partly:
                    draw(writer, family.law, target_of(family))
                    return
                rest, filled = remainder(family, drawn), writer.scratch(family.law.shape)
                free = writer.scratch(family.law.shape)
                draw(writer, rest.law, free)
                writer.assign(filled, rest.complete(free))
                writer.assign(target_of(family), filled)

        return self._run(makers, terms, write_draw)

    def evaluator(self, expression: Expr) -> Function:
        """Writes to `result` an expression's value in `state`; returns 0, or -inf for a fault."""
        writer = Writer()
        writer.assign(writer.window("result", 0, expression.shape), self._with_inputs(expression))
        return writer.finish()

    def _run(
        self,
        makers: Sequence[Maker],
        terms: Sequence[Draw | Weight],
        write_draw: Callable[[Writer, Draw], None] | None = None,
    ) -> Function:
        writer = Writer()

        def make(family: Maker) -> None:
            if isinstance(family, Draw) and write_draw:
                write_draw(writer, family)
            else:
                define(writer, family)

        for group in scheduled(makers, self.graph.element_count):
            group.write(writer, make)
        with writer.stage():
            for family in terms:
                writer.terms(family.plate, self.log_weight(family))
        return writer.finish()


def _inputs_of(graph: FactorGraph) -> dict[Random, Expr]:
    return {
        v.node: Data(v.name, v.values.reshape(v.shape).astype(DTYPES[v.node.kind]))
        for v in graph.variables
        if v.role == "data" and v.values is not None and not np.isnan(v.values).any()
    }


def _each_value(variable: Variable) -> tuple[Plate, tuple[Symbol, ...]]:
    outer = variable.shape[: len(variable.shape) - RANKS.get(variable.domain.kind, 0)]
    symbols = tuple(Symbol("", size) for size in outer)
    return tuple(map(loop_over, symbols)), symbols


def _within(variable: Variable) -> Weight:
    plate, indices = _each_value(variable)
    holds = _DOMAIN_RULES[variable.domain.kind](gather(variable.node, indices))
    return Weight(plate, "require", holds, variable.span)


def _uniform(variable: Variable) -> Draw:
    """For a variable that has no law."""
    if not variable.domain.finite:
        raise NotApplicable(f"{variable.name} has no distribution to be drawn from")
    numbers = variable.domain.numbers.astype(np.int64)
    ends = constant(0), constant(len(numbers) - 1)
    law = Relabelled(Simple(DISTRIBUTIONS["DiscreteUniform"], ("low", "high"), ends), numbers)
    plate, indices = _each_value(variable)
    return Draw(plate, variable, indices, law, variable.span)
