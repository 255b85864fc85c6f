"""A graph as a Gaussian in some of its variables, given the others."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import Bools, Floats, Ints
from pgmlang.base.errors import ModelError
from pgmlang.expr.evaluate import DTYPES, Rows
from pgmlang.expr.nodes import Expr
from pgmlang.graph.dependencies import Dependencies, variables_read
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Definition, Draw, Family, defined_elements, restricted
from pgmlang.graph.variables import Variable
from pgmlang.views.linear.forms import Expander, NotLinear
from pgmlang.views.linear.quadratic import Collector, Quadratic
from pgmlang.views.linear.statements import Noisy, Weighted, statement_of


def with_dependants(families: Sequence[Family], drawn: Iterable[Variable]) -> set[Variable]:
    """These variables, and those whose definitions read them."""
    found = set(drawn)
    reads = [(f.variable, variables_read(f.value)) for f in families if isinstance(f, Definition)]
    while True:
        nodes = {variable.node for variable in found}
        fresh = {variable for variable, read in reads if not nodes.isdisjoint(read)} - found
        if not fresh:
            return found
        found |= fresh


def integrable(families: Sequence[Family], unobserved: Iterable[Variable]) -> set[Variable]:
    """Those of the variables that are real and not merely computed from finite or known ones."""
    computed = {family.variable for family in families if isinstance(family, Definition)}
    computed -= {family.variable for family in families if isinstance(family, Draw)}
    drawn = [v for v in unobserved if not v.domain.finite and v not in computed]
    found = with_dependants(families, drawn)
    for variable in sorted(found, key=lambda variable: variable.first):
        if variable.domain.kind != "real":
            raise NotLinear(f"{variable.name} is not a Gaussian variable or a finite switch")
    return found


class LinearView:
    """The structure, found once. `unknown` includes whatever is defined from an unknown.

    Numbers are [copy, element], a copy being one setting of all the other variables. Elements of
    `unknown` that are observed have their numbers there too.
    """

    def __init__(self, graph: FactorGraph, unknown: Collection[Variable]) -> None:
        self.graph, self.unknown = graph, unknown
        self.expander = Expander({variable.node for variable in unknown})
        self.definitions: list[Definition] = []  # of conditioned variables
        self.fixed: list[Weighted] = []  # these read no unknown
        self.statements: list[Noisy | Weighted] = []
        for family in graph.families:
            if isinstance(family, Definition) and family.variable not in unknown:
                self.definitions.append(family.by_element)
                continue
            statement = statement_of(family, self.expander)
            if isinstance(statement, Noisy) or statement.form.terms or statement.form.products:
                self.statements.append(statement)
            else:
                self.fixed.append(statement)

    @cached_property
    def computed(self) -> Bools:
        """The conditioned elements that `complete` fills in."""
        computed = np.zeros(self.graph.element_count, bool)
        for definition in self.definitions:
            computed[defined_elements(definition)] = True
        return computed

    @cached_property
    def _schedule(self) -> list[tuple[Definition, Ints]]:
        """Parts of the definitions, each after those that it reads, with the ids they define."""
        if not self.definitions:
            return []
        dependencies = Dependencies(self.graph.element_count, self.definitions)
        depths = dependencies.digraph(reverse=True).depths()
        parts = []
        for definition in self.definitions:
            own = depths[dependencies.row_nodes[definition]]
            parts += [(depth, restricted(definition, own == depth)) for depth in np.unique(own)]
        parts.sort(key=lambda part: part[0])
        return [(f, defined_elements(f)[:, 0]) for _, f in parts if isinstance(f, Definition)]

    def rows(self, numbers: Floats) -> Rows:
        """One row, with a second batch axis over the copies."""
        bound: dict[Expr, Floats] = {}
        for variable in self.graph.variables:
            if variable not in self.unknown:
                own = numbers[:, variable.first : variable.first + variable.size]
                own = np.nan_to_num(own[:1] if (own[1:] == own[:1]).all() else own)
                shaped = own.reshape(1, len(own), *variable.shape)
                bound[variable.node] = shaped.astype(DTYPES[variable.domain.number_kind])
        return Rows(bound, rank=2)

    def complete(self, numbers: Floats) -> Floats:
        """Fill in what is computed; the log weight of all that reads no unknown, in each copy."""
        agrees = np.ones(len(numbers), bool)
        for definition, elements in self._schedule:
            values = self.rows(numbers).expand(definition.plate).value(definition.value).T
            agrees &= ~(np.abs(numbers[:, elements] - values) > 0).any(axis=1)
            numbers[:, elements] = values
        return self._fixed_weights(numbers, np.where(agrees, 0.0, -np.inf), self.fixed)

    def _fixed_weights(
        self, numbers: Floats, so_far: Floats, statements: Sequence[Weighted]
    ) -> Floats:
        """A fault counts only in a copy to which the other statements give some weight."""
        collector, root = Collector(numbers, np.zeros(0, np.int64)), self.rows(numbers)
        faults = []
        for statement in statements:
            try:
                collector.add_log_weight(statement.form, root.expand(statement.family.plate))
            except ModelError as fault:
                faults.append((statement, fault))
        logs: Floats = so_far + collector.log_scale
        possible = logs > -np.inf
        if faults and possible.all():
            raise faults[0][1]
        if faults and possible.any():
            faulty = [statement for statement, _ in faults]
            logs[possible] = self._fixed_weights(numbers[possible], logs[possible], faulty)
        return logs

    def bind(self, numbers: Floats, free: Ints) -> Quadratic:
        """The rest of the log weight, as a function of the elements `free` of each copy."""
        collector, root = self.collector(numbers, free), self.rows(numbers)
        for statement in self.statements:
            rows = root.expand(statement.family.plate)
            if isinstance(statement, Noisy):
                collector.add_noisy(statement, rows)
            else:
                collector.add_log_weight(statement.form, rows)
        return collector.finish()

    def collector(self, numbers: Floats, free: Ints) -> Collector:
        places = np.full(self.graph.element_count, -1)
        places[free] = np.arange(len(free))
        return Collector(numbers, places)
