"""Puts the definitions of timeless real values where they are read.

Left as hidden cells, a coefficient such as `b = 0.5 * regime` would make `b * x[t-1]` a product of
two unknowns.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from pgmlang.expr.build import with_variables
from pgmlang.expr.nodes import Data, Expr, Random
from pgmlang.graph.families import Definition, Weight, defined_elements, rows_of
from pgmlang.graph.variables import Variable
from pgmlang.views.chain.terms import Term


def inlined(
    terms: Sequence[Term], hidden: Mapping[Random, Variable], timed: Collection[Random]
) -> list[Term]:
    """The terms, reading no timeless real that follows from data and finite statics alone."""
    own: dict[Random, list[Term]] = {}
    for term in terms:
        if not isinstance(term.source, Weight):
            own.setdefault(term.source.variable.node, []).append(term)
    values: dict[Random, Expr] = {}
    waiting = [
        node
        for node, variable in hidden.items()
        if node in own and node not in timed and variable.domain.kind == "real"
        if variable.top_level and all(term.law is None for term in own[node])
    ]

    def is_settled(node: Random) -> bool:
        known = node in values or node not in hidden or hidden[node].domain.finite
        return known and node not in timed

    while ready := [n for n in waiting if all(is_settled(r) for t in own[n] for r, _ in t.reads)]:
        for node in ready:
            waiting.remove(node)
            if value := _whole_value(hidden[node], own[node], values):
                values[node] = value

    def with_values(term: Term) -> Term:
        if values.keys().isdisjoint(node for node, _ in term.reads):
            return term
        return term.rewritten(lambda e: e if e is term.target else with_variables(e, values))

    return [with_values(term) for term in terms]


def _whole_value(
    variable: Variable, terms: Sequence[Term], values: Mapping[Random, Expr]
) -> Expr | None:
    """A scalar's expression, or the numbers of an array that reads nothing random."""
    if not variable.axes and not terms[0].source.plate:
        return 1.0 * with_variables(terms[0].arguments[0], values)
    numbers = np.full(variable.size, np.nan)
    for term in terms:
        assert isinstance(term.source, Definition)
        value, rows = with_variables(term.source.value, values), rows_of(term.source)
        if value.random:
            return None
        elements = defined_elements(term.source, rows)
        numbers[elements[:, 0] - variable.first] = rows.column(value)
    return Data("", numbers.reshape(variable.shape))
