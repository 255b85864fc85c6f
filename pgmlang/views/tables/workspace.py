"""Collects the elements and factors of a table view as it is built."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Bools, Floats, Ints, join, starts_of
from pgmlang.base.errors import Error
from pgmlang.expr.nodes import Expr, Random
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.tables import Scopes, Tables
from pgmlang.views.tables.grids import Grid, groups, refuse_large
from pgmlang.views.tables.space import StateSpace, rounded


@dataclass
class Suspect:
    """Entries of a grid that have a fault. It is an error only if the model can reach one."""

    grid: Grid
    faulty: Bools
    error: Callable[[int, int], Error]  # at a row and an entry


class Workspace:
    """`stand_ins` replace variables wherever they are read: inputs, and inlined definitions."""

    def __init__(self, graph: FactorGraph) -> None:
        self.graph = graph
        self.space = StateSpace(graph.element_count)
        self.stand_ins: dict[Random, Expr] = {}
        self.suspects: list[Suspect] = []
        self.faults: dict[int, Error] = {}  # by the start of states that end in NaN
        self._parts: list[Tables] = [] if graph.tables is None else [graph.tables]
        self._functions: dict[tuple[bytes, bytes, int], Ints] = {}

    def copy(self) -> "Workspace":
        """A workspace to add to, which leaves this one as it is and starts with no suspects."""
        other = copy.copy(self)
        other.space, other.suspects, other._parts = self.space.copy(), [], list(self._parts)
        other.stand_ins, other.faults = dict(self.stand_ins), dict(self.faults)
        other._functions = dict(self._functions)
        return other

    @property
    def factor_count(self) -> int:
        return sum(map(len, self._parts))

    def add_factors(
        self, scope: Ints, logs: Floats, child: Ints | int = -1, functional: bool = False
    ) -> None:
        """A factor for each row of `scope`; `logs` has a row for each, or one for all."""
        count = len(scope)
        self._parts.append(
            Tables(
                self.space.sizes,
                Scopes.of_rows(scope),
                np.arange(count) * (logs.shape[1] if len(logs) > 1 else 0),
                logs.ravel(),
                np.full(count, child),
                np.full(count, functional),
            )
        )

    def add_function(self, grid: Grid, elements: Ints | None = None) -> Ints:
        """An element for each row, whose states are the values of the row's table.

        Unless `elements` names them they are auxiliary, and equal functions share theirs.
        """
        values = function_values(grid)
        if elements is None:
            key = grid.scope.tobytes(), values.tobytes(), len(grid.rows)
            if key in self._functions:
                return self._functions[key]
            elements = self._functions[key] = self.space.fresh(len(grid.rows))
        sizes, numbers, states = distinct(values)
        if len(values) == 1:
            self.space.share(elements, numbers)
        else:
            self.space.assign(elements, sizes, numbers)
        if grid.faults is not None:
            row, entry = np.argwhere(grid.faults)[0]
            starts = self.space.starts[elements][np.broadcast_to(grid.faults.any(1), len(elements))]
            error = grid.error(row, entry)
            self.faults.update(dict.fromkeys(starts.tolist(), error) if error else {})
        scope = np.column_stack([grid.scope, elements])
        for group in groups([sizes], len(sizes)):
            size = int(sizes[group[0]])
            if size > 1:
                refuse_large((*grid.shape, size), len(group))
                logs = np.where(states[group, :, None] == np.arange(size), 0.0, -np.inf)
                rows = group if len(values) > 1 else slice(None)
                self.add_factors(scope[rows], logs.reshape(len(group), -1), elements[rows], True)
        return elements

    def tables(self) -> Tables:
        """All the factors so far. An element that is not finite has one state and is in none."""
        parts, sizes = self._parts, np.maximum(self.space.sizes[: self.space.count], 1)
        if len(parts) != 1 or not np.array_equal(parts[0].sizes, sizes):
            offsets = starts_of(np.array([len(part.logs) for part in parts], np.int64))
            whole = Tables(
                sizes,
                Scopes.joined([part.scopes for part in parts]),
                join([part.value_start + at for part, at in zip(parts, offsets, strict=False)]),
                np.concatenate([np.zeros(0), *(part.logs for part in parts)]),
                join([part.child for part in parts]),
                np.concatenate([np.zeros(0, bool), *(part.functional for part in parts)]),
            )
            self._parts = [whole]
        return self._parts[0]


def function_values(grid: Grid) -> Floats:
    values = rounded(grid.values)
    return values if grid.faults is None else np.where(grid.faults != 0, np.nan, values)


def distinct(values: Floats) -> tuple[Ints, Floats, Ints]:
    """How many distinct values each row has, those values in order, and each entry's rank."""
    order = values.argsort(axis=1)
    ordered = np.take_along_axis(values, order, axis=1)
    first = np.ones(values.shape, bool)
    first[:, 1:] = (ordered[:, 1:] != ordered[:, :-1]) & ~np.isnan(ordered[:, :-1])
    ranks = np.empty(values.shape, np.int64)
    np.put_along_axis(ranks, order, first.cumsum(axis=1) - 1, axis=1)
    return first.sum(axis=1), ordered[first], ranks
