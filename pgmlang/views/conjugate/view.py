"""The conditional distribution of each variable, as far as it is an exponential family."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from pgmlang.base.arrays import Array, Floats, Shape
from pgmlang.distributions import Simple
from pgmlang.distributions.definition import Support
from pgmlang.distributions.exponential import (
    OUTER,
    STATE,
    ExponentialFamily,
    Statistic,
    family_with,
)
from pgmlang.expr.build import apply, as_expr, build, constant, gather, loop_over, select
from pgmlang.expr.evaluate import DTYPES, Rows
from pgmlang.expr.nodes import Apply, Constant, Expr, Plate, Random, Symbol, nodes_of
from pgmlang.graph.dependencies import reads_of
from pgmlang.graph.domain import ENDS, RANKS
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Definition, Draw, Weight
from pgmlang.graph.variables import Variable
from pgmlang.views.conjugate.expansion import Expansion, Range
from pgmlang.views.conjugate.inlining import Inliner, unchecked
from pgmlang.views.conjugate.polynomials import Factor, Monomial, NotConjugate
from pgmlang.views.conjugate.reading import (
    FALSE,
    TRUE,
    Indices,
    Readers,
    all_alike,
    same_place,
    with_reads,
)
from pgmlang.views.conjugate.singular import is_singular

Statement = Draw | Weight
_MOST_PLACES = 12
_ENDS = ENDS | {"simplex": ENDS["probability"]}
_SUPPORTS: dict[Range, Support] = {
    (-math.inf, math.inf): "real",
    (0, math.inf): "positive",
    (0, 1): "probability",
}


@dataclass(frozen=True)
class Term:
    """Each row of `plate` adds `coefficient` to the natural parameter of a statistic at `indices`.

    The indices pick a draw, then an entry of the statistic. They may read finite variables, and
    the coefficient may read other draws of the same variable.
    """

    source: Statement
    plate: Plate
    statistic: Statistic
    indices: Indices
    coefficient: Expr


@dataclass
class Conditional:
    """The log density as a function of one draw, which has the variable's last `rank` axes."""

    variable: Variable
    rank: int
    support: Support | None  # None for any other interval
    terms: list[Term] = field(default_factory=list)
    others: dict[Statement, str] = field(default_factory=dict)  # what has no terms, and why
    coupled: bool = False  # whether a coefficient reads another draw of the variable

    @property
    def draws(self) -> Shape:
        return self.variable.shape[: len(self.variable.shape) - self.rank]

    @property
    def statistics(self) -> list[Statistic]:
        return list(dict.fromkeys(term.statistic for term in self.terms))

    @property
    def family(self) -> ExponentialFamily | None:
        """That of `terms`. It is the whole conditional if there are no `others`."""
        return self.support and family_with(self.support, self.rank, self.statistics)

    def shape_of(self, statistic: Statistic) -> Shape:
        """Of a statistic's natural parameters, for all the draws."""
        own = self.variable.shape[len(self.draws) :]
        shapes = {"outer": own * 2, "logdet": (), "state": (len(self.variable.domain.states),)}
        return self.draws + shapes.get(statistic.function, own)

    def natural(self, statistic: Statistic, terms: Sequence[Term], values: Rows) -> Floats:
        """The natural parameters that some terms add up to. `values` binds what they read."""
        shape = self.shape_of(statistic)
        sums = np.zeros(math.prod(shape))
        for term in terms:
            if term.statistic == statistic:
                rows = values.expand(term.plate)
                places = np.zeros(rows.count, np.int64)
                for index, size in zip(term.indices, shape, strict=True):
                    places = places * size + rows.column(index).astype(np.int64)
                sums += np.bincount(places, rows.column(term.coefficient), len(sums))
        return sums.reshape(shape)


class ConjugateView:
    """The structure, found once for any data. Arguments are assumed to be valid."""

    def __init__(
        self,
        graph: FactorGraph,
        log_weight: Callable[[Statement], Expr] = lambda statement: statement.log_weight,
    ) -> None:
        self.graph = graph
        self.readers = Readers()
        self.inliner = Inliner(graph.families)
        self._variables = {variable.node: variable for variable in graph.variables}
        self._draws: dict[Variable, list[Draw]] = {variable: [] for variable in graph.variables}
        self._expansions: dict[Variable, Expansion] = {}
        self._conditionals: dict[tuple[Variable, int], Conditional] = {}
        self._statements: dict[Random, list[Statement]] = {}
        statements = [family for family in graph.families if not isinstance(family, Definition)]
        for statement in statements:
            if isinstance(statement, Draw):
                self._draws[statement.variable].append(statement)
        # For values within their `ends`, and over no deterministic variable that is not stored.
        self.log_weights = {
            statement: self.plain(log_weight(statement)) for statement in statements
        }
        for statement, weight in self.log_weights.items():
            read = self.readers(weight)
            for node in read | self.inliner.behind(read):
                self._statements.setdefault(node, []).append(statement)

    def plain(self, node: Expr) -> Expr:
        """An expression in the form that expansions and expectations take."""
        return unchecked(self.inliner(node), self._always)

    def _always(self, test: Expr) -> bool:
        read = [self._variables[node] for node in self.readers(test)]
        return len(read) == 1 and self.expansion(read[0]).always(test)

    def statements(self, variable: Variable) -> list[Statement]:
        """Those whose weight depends on the variable."""
        return self._statements.get(variable.node, [])

    def singular_draw(self, unknowns: Sequence[Variable]) -> Statement | None:
        """An MvNormal over any of these that has no density, and so no conditionals."""
        unknown = {variable.node for variable in unknowns}
        for statement, weight in self.log_weights.items():
            for node in nodes_of(weight):
                if not isinstance(node, Apply) or node.name != "normal_log_density":
                    continue
                offset, covariance = node.children
                is_tied = not unknown.isdisjoint(self.readers(offset))
                if (
                    is_tied
                    and covariance.free <= weight.free
                    and is_singular(covariance, statement.plate, self.graph)
                ):
                    return statement
        return None

    def rank_of(self, variable: Variable) -> int:
        """How many axes one draw has."""
        ranks = [len(draw.law.shape) for draw in self._draws[variable]]
        return max([RANKS.get(variable.domain.kind, 0), *ranks])

    def ends(self, variable: Variable) -> Range:
        """The least and the greatest that an element can be."""
        if variable.domain.finite:
            return variable.domain.numbers[0], variable.domain.numbers[-1]
        low, high = _ENDS.get(variable.domain.kind, ENDS["real"])
        ranges = set(map(_constant_ends, self._draws[variable]))
        if (
            len(ranges) == 1
            and self._has_laws(variable)
            and variable.node not in self.inliner.defined
        ):
            ((least, most),) = ranges
            return max(low, least), min(high, most)
        return low, high

    def _has_laws(self, variable: Variable) -> bool:
        lawful = self.graph.defined[variable.ids]
        if self.graph.dropped is not None:
            lawful = lawful | self.graph.dropped[variable.ids]
        return bool(lawful.all())

    def expansion(self, variable: Variable) -> Expansion:
        if variable not in self._expansions:
            self._expansions[variable] = Expansion(variable, self.ends(variable), self.readers)
        return self._expansions[variable]

    def conditional(self, variable: Variable, rank: int | None = None) -> Conditional:
        """A `rank` above `rank_of` takes more of a real variable's axes as one Gaussian draw."""
        rank = self.rank_of(variable) if rank is None else rank
        if (variable, rank) not in self._conditionals:
            found = Conditional(variable, rank, self._support(variable))
            for statement in self.statements(variable):
                try:
                    found.terms += list(self._terms(found, statement))
                except NotConjugate as reason:
                    found.others[statement] = str(reason)
            found.coupled = any(variable.node in self.readers(t.coefficient) for t in found.terms)
            self._conditionals[variable, rank] = found
        return self._conditionals[variable, rank]

    def _support(self, variable: Variable) -> Support | None:
        kind = variable.domain.kind
        if variable.domain.number_kind != "real":
            return "int" if variable.domain.finite else None
        if kind == "simplex" or kind == "covariance":
            return kind
        return _SUPPORTS.get(self.ends(variable))

    def _terms(self, found: Conditional, statement: Statement) -> Iterator[Term]:
        variable, weight = found.variable, self.log_weights[statement]
        if variable.node in self.inliner.behind(self.readers(weight)):
            raise NotConjugate(f"{variable.name} is used in a recurrence")
        if variable.domain.finite:
            yield from _state_terms(variable, statement, weight)
            return
        for monomial in self.expansion(variable)(weight).monomials:
            plate = statement.plate + monomial.plate
            for factor, coefficient in _by_draw(found, monomial):
                yield Term(statement, plate, factor.statistic, factor.indices, coefficient)


def _constant_ends(draw: Draw) -> Range:
    law = draw.law
    if isinstance(law, Simple) and not law.distribution.rank:
        low, high = map(as_expr, law.distribution.bounds(*law.canonical))
        if isinstance(low, Constant) and isinstance(high, Constant):
            return float(low.value), float(high.value)
    return _ENDS.get(law.support, ENDS["real"])


def paired(first: Factor, second: Factor, axes: int) -> tuple[Expr, Factor]:
    """Whether two factors are of one draw, which `axes` indices pick, and their product if so."""
    together = same_place(first.indices[:axes], second.indices[:axes])
    if together is FALSE:
        return together, first
    if len(first.indices) == axes and first.statistic.function == second.statistic.function:
        return together, first.raised(first.statistic.power + second.statistic.power)
    if first.statistic == second.statistic == Statistic("value"):
        return together, Factor(OUTER, first.indices + second.indices[axes:])
    raise NotConjugate("two functions of one value are multiplied")


def as_entry(factor: Factor, axes: int) -> Factor:
    """The square of an entry of a vector is on the diagonal of its outer product."""
    if factor.statistic == Statistic("value", 2) and len(factor.indices) > axes:
        return Factor(OUTER, factor.indices + factor.indices[axes:])
    return factor


def _by_draw(found: Conditional, monomial: Monomial) -> Iterator[tuple[Factor, Expr]]:
    axes, coefficient = len(found.draws), monomial.coefficient
    if len(monomial.factors) == 1:
        yield as_entry(monomial.factors[0], axes), coefficient
        return
    if len(monomial.factors) > 2 or any(
        f.statistic.function == "inverse" for f in monomial.factors
    ):
        raise NotConjugate(f"several elements of {found.variable.name} are multiplied")
    first, second = monomial.factors
    together, product = paired(first, second, axes)
    if together is not FALSE:
        yield product, select(together, coefficient, 0.0)
    if together is not TRUE:
        for own, other in ((first, second), (second, first)):
            value = other.statistic.of(gather(found.variable.node, other.indices))
            yield as_entry(own, axes), select(together, 0.0, apply("times", coefficient, value))


def state_number(variable: Variable, position: Expr) -> Expr:
    """The number of a finite variable's state."""
    numbers: Array = variable.domain.numbers.astype(DTYPES[variable.domain.number_kind])
    plain = variable.domain.kind != "bool" and (numbers == np.arange(len(numbers))).all()
    return position if plain else gather(constant(numbers), [position])


def with_element(root: Expr, variable: Variable, place: Indices, value: Expr) -> Expr:
    """`root` with a value in the place of one element of a variable."""

    def read(node: Random, indices: Indices) -> Expr | None:
        if node is not variable.node:
            return None
        if len(indices) < len(place):
            return build(node.shape[len(indices)], lambda k: read(node, (*indices, k)) or node)
        return select(same_place(indices, place), value, gather(node, indices))

    return with_reads(root, read)


def places_of(variable: Variable, weight: Expr) -> list[Indices]:
    """The elements of a variable that each row reads, if they are few and fixed."""
    places: list[Indices] = []
    for node, indices in reads_of(weight):
        if node is not variable.node or any(all_alike(indices, place) for place in places):
            continue
        if any(not index.free <= weight.free for index in indices):
            raise NotConjugate(f"{variable.name} is used in a sum over its elements")
        if len(indices) < len(variable.shape) or any(index.random for index in indices):
            raise NotConjugate(f"{variable.name} is used as an array")
        places.append(indices)
    if len(places) > _MOST_PLACES:
        raise NotConjugate(f"many elements of {variable.name} are used together")
    return places


def _state_terms(variable: Variable, statement: Statement, weight: Expr) -> Iterator[Term]:
    """For each place that a row reads, its weight with each state there."""
    places = places_of(variable, weight)
    for count, place in enumerate(places):
        state = Symbol("", len(variable.domain.states))
        value = with_element(weight, variable, place, state_number(variable, state))
        for earlier in places[:count]:
            value = select(same_place(place, earlier), 0.0, value)
        plate = (*statement.plate, loop_over(state))
        yield Term(statement, plate, STATE, (*place, state), value)


def conjugate_view(graph: FactorGraph) -> ConjugateView:
    return graph.derived(ConjugateView)
