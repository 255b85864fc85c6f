"""Finds covariances that lack a direction, whatever values the unknowns in them have."""

import numpy as np

from pgmlang.base.arrays import Array, Floats
from pgmlang.expr.evaluate import DTYPES, Rows
from pgmlang.expr.nodes import Apply, Expr, Plate
from pgmlang.graph.dependencies import variables_read
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.variables import Variable

_TRIES = 3  # of the finite variables' states


def is_singular(covariance: Expr, plate: Plate, graph: FactorGraph) -> bool:
    """In some row, at values chosen at random. It should read no deterministic variable."""
    read, generator = set(variables_read(covariance)), np.random.default_rng(0)
    variables = [variable for variable in graph.variables if variable.node in read]
    definite = Apply("definite", [covariance], (), "bool", None)
    semidefinite = Apply("semidefinite", [covariance], (), "bool", None)
    for turn in range(_TRIES if any(variable.domain.finite for variable in variables) else 1):
        bound: dict[Expr, Array] = {}
        for variable in variables:
            known = graph.data[variable.ids]
            values = np.where(np.isnan(known), _some_values(variable, turn, generator), known)
            bound[variable.node] = values[None].astype(DTYPES[variable.node.kind])
        rows = Rows(bound).expand(plate)
        sound, faults = rows.attempt(definite)
        if faults is None and not sound.all() and (rows.value(semidefinite) & ~sound).any():
            return True
    return False


def _some_values(variable: Variable, turn: int, generator: np.random.Generator) -> Floats:
    domain, shape = variable.domain, variable.shape
    if domain.finite:
        return np.full(shape, domain.numbers[turn % len(domain.numbers)], np.float64)
    if domain.kind == "covariance":
        return np.broadcast_to(np.eye(shape[-1]), shape)
    if domain.kind == "simplex":
        return np.full(shape, 1 / shape[-1])
    return generator.uniform(0.3, 0.7, shape) + (domain.kind == "int")
