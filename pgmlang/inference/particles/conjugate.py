"""A particle's belief about a static variable: the natural parameters of its conjugate family."""

import math
from collections.abc import Callable

from pgmlang.base.arrays import position_in
from pgmlang.base.errors import NotApplicable
from pgmlang.codegen.draws import drawn
from pgmlang.codegen.expressions import strides_of
from pgmlang.distributions.definition import lgamma, log, total
from pgmlang.distributions.exponential import BETA, DIRICHLET
from pgmlang.expr.build import (
    apply,
    build,
    constant,
    gather,
    loop_over,
    reduce,
    select,
    with_variables,
)
from pgmlang.expr.nodes import Expr, Stack, Switch, Symbol, split_read
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.inference.particles.layout import Belief, Layout
from pgmlang.inference.particles.slices import law_of
from pgmlang.inference.particles.split import Part
from pgmlang.inference.particles.writing import ParticleWriter
from pgmlang.views.chain import Slice
from pgmlang.views.chain.terms import Rewrite, rewriter
from pgmlang.views.conjugate.inlining import unchecked
from pgmlang.views.conjugate.polynomials import NotConjugate, Polynomial
from pgmlang.views.conjugate.reading import all_alike
from pgmlang.views.conjugate.view import conjugate_view

Numbers = Callable[[Expr], Expr]  # from a position


class Conjugate:
    """The belief has the parameters of each statistic in turn, and last their log normaliser."""

    def __init__(self, writer: ParticleWriter, graph: FactorGraph, kind: Slice, part: Part) -> None:
        assert part.family
        self.writer, self.family, self.view = writer, part.family, conjugate_view(graph)
        (self.variable, _), *_ = part.keys
        self.size, cells = self.variable.size, part.cells(kind)
        self.length = self.variable.shape[-1] if self.family is DIRICHLET else 1  # of one draw
        self.rows = range(cells[0], cells[0] + self.size)
        self.nodes = [kind.nodes[cell] for cell in cells]
        self.restored = rewriter(self._restore)

    def _restore(self, node: Expr, visit: Rewrite) -> Expr | None:
        """Cells as the part of the variable that they are, so that a simplex is seen whole."""
        if node in self.nodes:
            place = position_in(self.variable.shape, self.nodes.index(node))
            return gather(self.variable.node, list(map(constant, place)))
        if not isinstance(node, Stack | Switch) or not node.random:
            return None
        parts = [split_read(visit(part)) for part in getattr(node, "branches", node.children)]
        if any(base is not self.variable.node for base, _ in parts):
            return None
        indices = parts[0][1]
        for axis in range(len(indices) - 1 if isinstance(node, Stack) else 0, len(indices)):
            before, after = indices[:axis], indices[axis + 1 :]
            places = ((*before, constant(k), *after) for k in range(self.variable.shape[axis]))
            if len(parts) == self.variable.shape[axis] and all(
                all_alike(place, own) for place, (_, own) in zip(places, parts, strict=True)
            ):
                chosen = [visit(node.selector)] if isinstance(node, Switch) else []
                return gather(self.variable.node, [*before, *chosen, *after])
        return None

    def _of_draw(self, numbers: Numbers, draw: Expr, statistic: int = 0) -> Expr:
        first = statistic * self.size + draw * self.length
        if self.family is DIRICHLET:
            return build(self.length, lambda k: numbers(first + k))
        return numbers(first)

    def _natural(self, numbers: Numbers, draw: Expr) -> list[Expr]:
        return [self._of_draw(numbers, draw, s) for s in range(len(self.family.statistics))]

    def _held(self, belief: Belief) -> Numbers:
        return lambda position: self.writer.entry(belief.rows, position)

    def _put(self, rows: range, draw: Expr, value: Expr) -> None:
        at = Symbol("", self.length)
        with self.writer.rows((loop_over(at),)):
            place = self.writer.entry(rows, draw * self.length + at)
            self.writer.assign(place, gather(value, [at]) if value.shape else value)

    def write_draw(self, belief: Belief) -> None:
        draw = Symbol("", self.size // self.length)
        with self.writer.rows((loop_over(draw),)):
            arguments = self.family.arguments(*self._natural(self._held(belief), draw))
            value = drawn(self.writer, law_of(self.family.distribution.name, *arguments))
            self._put(self.rows, draw, self.family.transform(value))

    def log_density(self, belief: Belief) -> Expr:
        """Of the value in the cells' rows."""
        at = Symbol("", self.size)
        value, held = self.writer.entry(self.rows, at), self._held(belief)
        products = (
            apply("times", held(number * self.size + at), statistic.of(value))
            for number, statistic in enumerate(self.family.statistics)
        )
        summed = reduce("sum", (loop_over(at),), apply("add", *products))
        return summed - held(constant(belief.count - 1))

    def _expanded(self, log_weight: Expr) -> Polynomial:
        expansion, node = self.view.expansion(self.variable), self.variable.node

        def always(test: Expr) -> bool:
            return self.view.readers(test) == {node} and expansion.always(test)

        try:
            found = expansion(unchecked(log_weight, always))
        except NotConjugate as reason:
            raise NotApplicable(str(reason)) from None
        for monomial in found.monomials:
            if (
                len(monomial.factors) > 1
                or monomial.factors[0].statistic not in self.family.statistics
            ):
                raise NotApplicable(f"{self.variable.name} is not conjugate within one step")
        return found

    def write_update(self, old: Belief, new: Belief, log_weight: Expr, keeping: bool) -> Expr:
        """The log of the old belief times a `restored` weight, integrated; perhaps kept as new."""
        writer, found, last = self.writer, self._expanded(log_weight), new.count - 1
        natural, at = writer.scratch((last,)), Symbol("", last)
        with writer.rows((loop_over(at),)):
            writer.assign(
                gather(natural, [at]), self._held(old)(at) if old.cells else constant(0.0)
            )
        for monomial in found.monomials:
            (factor,) = monomial.factors
            steps = (
                i * n for i, n in zip(factor.indices, strides_of(self.variable.shape), strict=True)
            )
            place = apply("add", self.family.statistics.index(factor.statistic) * self.size, *steps)
            with writer.rows(monomial.plate):
                writer.add(gather(natural, [writer.placed(place)]), monomial.coefficient)
        draw, normaliser = Symbol("", self.size // self.length), writer.variable("0.0")
        with writer.stage():
            each = self.family.log_normaliser(*self._natural(lambda k: gather(natural, [k]), draw))
            summed = writer.value(reduce("sum", (loop_over(draw),), each))
            writer.emit(f"{normaliser.text} = {summed.text}")
            if keeping:
                writer.assign(self._held(new)(constant(last)), writer.held(normaliser))
                with writer.rows((loop_over(at),)):
                    writer.assign(self._held(new)(at), gather(natural, [at]))
        # The expansion has lost the model's checks, so they are made at some valid value.
        valid = constant(0.5 if self.length == 1 else 1 / self.length) + constant(
            0.0 * self.variable.ids
        )
        possible = with_variables(log_weight, {self.variable.node: valid}) > -math.inf
        before = self._held(old)(constant(last)) if old.cells else 0.0
        return select(possible, found.offset + writer.held(normaliser) - before, -math.inf)

    def write_summary(self, layout: Layout, belief: Belief) -> None:
        if self.rows[0] not in layout.conditionals:
            return
        draw, first = Symbol("", self.size // self.length), layout.conditionals[self.rows[0]]
        with self.writer.rows((loop_over(draw),)):
            mean, variance = self._moments(
                *self.family.arguments(*self._natural(self._held(belief), draw))
            )
            self._put(self.rows, draw, mean)
            self._put(range(first, first + self.size), draw, variance)

    def _moments(self, *arguments: Expr) -> tuple[Expr, Expr]:
        if self.family in (BETA, DIRICHLET):
            count = total(arguments[0]) if self.family is DIRICHLET else arguments[0] + arguments[1]
            mean = arguments[0] / count
            return mean, mean * (1 - mean) / (count + 1)
        shape, rate = arguments
        step = 1 / self.family.statistics[1].power

        def raw(order: float) -> Expr:
            found = apply("exp", lgamma(shape + order) - lgamma(shape) - order * log(rate))
            return select(shape + order > 0, found, math.inf)

        return raw(step), select(shape + 2 * step > 0, raw(2 * step) - raw(step) ** 2, math.inf)
