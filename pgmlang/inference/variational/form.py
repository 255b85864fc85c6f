"""A model as the bound sees it: a family for each unknown, and products of their moments."""

import math
from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Bools, Floats
from pgmlang.base.errors import listing
from pgmlang.distributions.exponential import VALUE, ExponentialFamily, family_with
from pgmlang.expr.affine import box_of
from pgmlang.expr.build import gather, with_variables
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import (
    Apply,
    Count,
    Data,
    Expr,
    Plate,
    Random,
    Symbol,
    plate_symbols,
    split_read,
)
from pgmlang.graph.dependencies import variables_read
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Definition, Draw, defined_elements
from pgmlang.graph.variables import Variable
from pgmlang.inference.sampling.posterior import fragments
from pgmlang.inference.variational.binding import independent_parts
from pgmlang.inference.variational.products import Product, products_of
from pgmlang.views.conjugate.expectation import Expectation
from pgmlang.views.conjugate.polynomials import NotConjugate
from pgmlang.views.conjugate.view import ConjugateView, Statement, conjugate_view

_SECONDS_PER_PRODUCT = 5e-5
_SECONDS_PER_MULTIPLICATION = 4e-11
_SECONDS_PER_ENTRY = 3e-9  # of the largest array


@dataclass(frozen=True, eq=False)
class Unknown:
    variable: Variable
    rank: int  # the axes of one draw
    family: ExponentialFamily
    leaves: tuple[Random, ...]  # the expectation of each of the family's statistics
    is_chain: bool  # whether the law of one draw reads another

    @property
    def draw_axes(self) -> int:
        return len(self.variable.shape) - self.rank

    @property
    def draws(self) -> int:
        return math.prod(self.variable.shape[: self.draw_axes])

    @property
    def is_gaussian(self) -> bool:
        return self.family.support == "real"


@dataclass(frozen=True, eq=False)
class Curve:
    """`softplus` or `exp` of an uncertain value, which a parabola stands for in each row."""

    function: str
    leaves: tuple[Random, ...]  # the coefficients of 1, the value and its square
    variables: frozenset[Variable]


class _Curving(Expectation):
    """Expectations over the rows of one plate at a time."""

    def __init__(self, view: ConjugateView, ranks: dict[Variable, int]) -> None:
        super().__init__(view, ranks)
        self.curves: list[Curve] = []
        self._plate: Plate = ()

    def over(self, plate: Plate, weight: Expr) -> tuple[Plate, Expr]:
        """The expectation, and the plate with its rows numbered if a curve needs that."""
        self._plate, self._known, before = plate, {}, len(self.curves)
        if box_of(plate) is None:
            self._plate += (Count(Symbol("", Rows().expand(plate).count)),)
        expected = self(weight)
        return self._plate if self.curves[before:] else plate, expected

    def _expect(self, node: Expr) -> Expr:
        if not isinstance(node, Apply) or node.name not in ("softplus", "exp") or self._gate(node):
            return super()._expect(node)
        (inner,) = node.children
        if node.name == "exp" and not all(self._is_linear(inner, v) for v in self._read_by(inner)):
            raise NotConjugate("an exponent is not a linear function of normal variables")
        indices, shape = self._cell(node)
        leaves = tuple(Random(node.name, -1, shape, "real") for _ in range(3))
        self.curves.append(Curve(node.name, leaves, frozenset(self._read_by(inner))))
        level, slope, bend = (gather(leaf, indices) for leaf in leaves)
        return level + slope * self(inner) + bend * self(inner**2.0)

    def _is_linear(self, node: Expr, variable: Variable) -> bool:
        return self.view.ends(variable) == (-math.inf, math.inf) and all(
            [factor.statistic for factor in monomial.factors] == [VALUE]
            and not any(map(self._read_by, (monomial.coefficient, *monomial.factors[0].indices)))
            for monomial in self.view.expansion(variable)(node).monomials
        )

    def _cell(self, node: Expr) -> tuple[list[Expr], tuple[int, ...]]:
        """Indices that tell the rows of `node` apart, and their extents."""
        box = box_of(self._plate)
        cell: list[tuple[Expr, int | None]]
        if box is None:
            count = self._plate[-1]
            assert isinstance(count, Count)
            cell = [(count.symbol, count.symbol.extent)]
        else:
            cell = [(s - steps.start, len(steps)) for s, steps in box.items() if s in node.free]
        cell += [(symbol, symbol.extent) for symbol in node.free - plate_symbols(self._plate)]
        if any(extent is None for _, extent in cell):
            raise NotConjugate("a logistic or Poisson term is inside a sum of varying length")
        return [index for index, _ in cell], tuple(extent or 0 for _, extent in cell)


class Form:
    """Raises `NotConjugate`. `free` marks the uncertain elements; the rest are read as values.

    The factors are of each element's distance from its entry in `centres`, if they are given.
    """

    def __init__(
        self, graph: FactorGraph, free: Bools, observed: Bools, centres: Floats | None = None
    ) -> None:
        self.graph, self.free, self.observed = graph, free, observed
        self.centres = np.zeros(graph.element_count) if centres is None else centres
        self.view = view = conjugate_view(graph)
        self.read = frozenset[Random]().union(*map(view.readers, view.log_weights.values()))
        _refuse_definitions(view, observed)
        ranks = {v: view.rank_of(v) for v in graph.variables_among(np.flatnonzero(free))}
        if len(parts := np.flatnonzero(fragments(graph, free))):
            raise NotConjugate(f"only a part of {graph.variable_of(int(parts[0])).name} is unknown")
        if singular := view.singular_draw(list(ranks)):
            raise NotConjugate(f"the covariance at {singular.span} is singular")
        expectation = _Curving(view, ranks)
        moved = {
            v.node: v.node + Data("", np.asarray(self.centres[v.ids]))
            for v in ranks
            if self.centres[v.ids].any()
        }
        expected = {
            statement: expectation.over(statement.plate, with_variables(weight, moved))
            for statement, weight in view.log_weights.items()
        }
        self.unknowns = [self._unknown(variable, expectation) for variable in ranks]
        self.curves = expectation.curves
        leaves = [leaf for unknown in self.unknowns for leaf in unknown.leaves]
        leaves += [leaf for curve in self.curves for leaf in curve.leaves]
        self.products: list[tuple[Statement, Product]] = [
            (statement, Product(plate=plate) * product)
            for statement, (plate, weight) in expected.items()
            for product in products_of(weight, frozenset(leaves))
        ]

    def _unknown(self, variable: Variable, expectation: Expectation) -> Unknown:
        rank = expectation.ranks[variable]
        used = [statistic for owner, statistic in expectation.moments if owner is variable]
        support = self.view.conditional(variable, rank).support
        family = support and family_with(support, rank, used)
        if not family:
            raise NotConjugate(f"the law of {variable.name} is not conjugate to its uses")
        is_chain = any(
            variable.node in variables_read(self.view.inliner(draw.density_of_any))
            for draw in self.view.statements(variable)
            if isinstance(draw, Draw) and draw.variable is variable
        )
        leaves = tuple(expectation.moment(variable, statistic) for statistic in family.statistics)
        return Unknown(variable, rank, family, leaves, is_chain)

    @property
    def may_have_peaks(self) -> bool:
        """Whether there are gates, or products of normal variables, on which starts differ."""
        squares = {unknown.leaves[1] for unknown in self.unknowns if unknown.is_gaussian}
        return any(unknown.variable.domain.finite for unknown in self.unknowns) or any(
            sum(split_read(moment)[0] in squares for moment in product.moments) > 1
            for _, product in self.products
        )

    @property
    def summary(self) -> str:
        names = listing([unknown.variable.name for unknown in self.unknowns]) or "nothing"
        chains = listing([unknown.variable.name for unknown in self.unknowns if unknown.is_chain])
        return f"a factor for each draw of {names}" + f", with {chains} whole" * bool(chains)

    def cost(self) -> tuple[float, int]:
        """The seconds that a sweep takes, and the bytes that it needs."""
        work = largest = 0.0
        sizes: dict[Plate, int] = {}
        for _, product in self.products:
            parts = independent_parts(product.plate)
            for part in parts:
                if part not in sizes:
                    box = box_of(part)
                    rows = math.prod(map(len, box.values())) if box else Rows().expand(part).count
                    sizes[part] = rows
            work += math.prod(sizes[part] for part in parts)
            for node in product.known + product.moments:
                own = (sizes[part] for part in parts if node.free & plate_symbols(part))
                largest = max(largest, math.prod(own))
        seconds = _SECONDS_PER_PRODUCT * (len(self.products) + 1) + _SECONDS_PER_ENTRY * largest
        seconds += _SECONDS_PER_MULTIPLICATION * work
        return seconds, int(32 * (largest + self.graph.element_count))


def _refuse_definitions(view: ConjugateView, observed: Bools) -> None:
    for family in view.graph.families:
        if isinstance(family, Definition):
            if family.variable.node in view.inliner.stored:
                raise NotConjugate(f"{family.variable.name} is defined by a recurrence")
            if observed[defined_elements(family)].any():
                raise NotConjugate(f"{family.variable.name} is deterministic, and observed")
