"""Lays the free elements out as unconstrained coordinates."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Bools, Ints, Shape, join
from pgmlang.base.errors import NotApplicable
from pgmlang.distributions import Simple
from pgmlang.expr.build import build, constant, gather, loop_over
from pgmlang.expr.evaluate import value_of
from pgmlang.expr.nodes import Expr, Random, Symbol
from pgmlang.graph.domain import RANKS, REAL
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Definition, Draw, defined_elements, rows_of
from pgmlang.graph.variables import Axis, Variable
from pgmlang.views.density import transforms
from pgmlang.views.density.rows import boxed, column, numbered, row_symbol, target_of
from pgmlang.views.density.transforms import Transform


@dataclass(frozen=True, eq=False)
class Part:
    """The rows of one transform, each with its `coordinates` from `first` on."""

    definition: Definition
    log_jacobian: Expr
    coordinates: Expr
    first: Expr
    replaces_density: bool


class Coordinates:
    """`position` stands for the vector of coordinates, of which there are `len(elements)`."""

    def __init__(
        self, graph: FactorGraph, draws: Sequence[Draw], free: Bools, standardise: Bools
    ) -> None:
        self.position = Random("", -1, (max(int(free.sum()), 1),), "real")
        self.whole_state = Variable("", REAL, 0, (Axis(graph.element_count),))
        self.fixed_parts: list[Part] = []  # these read no variable, and write `whole_state`
        self.parts: list[Part] = []
        self.centred: list[Draw] = []  # the rows of `draws` whose densities are still to count
        self._owners: list[Ints] = []
        self._left = free.copy()
        self._ends = np.tile([-np.inf, np.inf], (graph.element_count, 1))
        variables = graph.variables_among(np.flatnonzero(free))
        for variable in variables:
            if variable.domain.number_kind != "real":
                raise NotApplicable(f"{variable.name} is not continuous")
            self._ends[variable.ids.ravel()] = list(
                map(value_of, transforms.ends_of(variable.domain.kind))
            )
        for family in draws:
            self._add_draw(family, standardise)
        for variable in variables:
            if variable.domain.kind in RANKS:
                self._add_arrays(variable, variable.domain.kind, None)
        self._add_fixed()
        self.elements = join(self._owners)  # for each coordinate, an element that it moves

    def _add_draw(self, family: Draw, standardise: Bools) -> None:
        elements = defined_elements(family)
        first = elements[:, 0] if elements.size else elements.ravel()
        moving = np.asarray(self._left[elements].all(axis=1))
        plain = ~(moving & standardise[first] & transforms.can_standardise(family.law))
        if plain.any():
            self.centred.append(boxed(family, plain))
        if not plain.all():
            owners = elements[~plain, : -1 if family.law.support == "simplex" else None]
            self._add(numbered(family, ~plain), owners, _standardised, True)
            self._left[elements[~plain]] = False
        if family.law.support in RANKS:
            self._add_arrays(family.variable, family.law.support, elements)
        if not family.law.shape and (moving := moving & plain).any():
            self._add_interval(numbered(family, moving), first[moving])

    def _add_interval(self, family: Draw, elements: Ints) -> None:
        rows, ends = rows_of(family), transforms.ends_of(family.law.support, family.law)
        if not any(end.random for end in ends):
            self._ends[elements] = np.stack([rows.column(end) for end in ends], axis=1)
            return
        low, high = (e if e.random or np.isfinite(rows.value(e)).all() else None for e in ends)
        self._add(family, elements[:, None], lambda u, x, _: transforms.interval(u, x, low, high))

    def _add_arrays(self, variable: Variable, kind: str, among: Ints | None) -> None:
        shape = variable.shape[len(variable.shape) - RANKS[kind] :]
        ids = (variable.ids if among is None else among).reshape(-1, math.prod(shape))
        moving = self._left[ids]
        if (moving.any(axis=1) != moving.all(axis=1)).any():
            raise NotApplicable(f"only a part of a {kind} in {variable.name} is unknown")
        if not len(ids := ids[moving[:, 0]]):
            return
        row = Symbol("", len(ids))
        positions = np.unravel_index(ids[:, 0] - variable.first, variable.shape)[: -RANKS[kind]]
        indices = tuple(column(axis.astype(np.int64), row) for axis in positions)
        family = Definition((loop_over(row),), variable, indices, constant(0), variable.span)
        self._left[ids] = False
        size = shape[0]
        if kind == "simplex":
            self._add(family, ids[:, :-1], lambda u, x, _: transforms.simplex(u, x))
        else:
            owners = ids[:, np.flatnonzero(np.tri(size))]
            self._add(family, owners, lambda u, x, _: transforms.covariance(u, x))

    def _add_fixed(self) -> None:
        """Scalars between fixed ends share a loop, whatever their variables: it compiles sooner."""
        finite = np.isfinite(self._ends)
        for has_ends in np.unique(finite[self._left], axis=0):
            ids = np.flatnonzero(self._left & (finite == has_ends).all(axis=1))
            row = Symbol("", len(ids))
            ends = [column(self._ends[ids, at], row) if has_ends[at] else None for at in (0, 1)]
            family = Definition((loop_over(row),), self.whole_state, (column(ids, row),), row, None)
            self._add(family, ids[:, None], lambda u, x, _, e=ends: transforms.interval(u, x, *e))
            self.fixed_parts.append(self.parts.pop())

    def _add(
        self,
        family: Draw | Definition,
        owners: Ints,
        make: Callable[..., Transform],
        replaces_density: bool = False,
    ) -> None:
        value, width = target_of(family), owners.shape[1]
        first = row_symbol(family) * width + sum(map(len, self._owners))
        transform = make(
            coordinates_at(self.position, first, (width,)[: len(value.shape)]), value, family
        )
        definition = Definition(
            family.plate, family.variable, family.indices, transform.value, family.span
        )
        self.parts.append(
            Part(definition, transform.log_jacobian, transform.coordinates, first, replaces_density)
        )
        self._owners.append(owners.ravel())
        self._left[owners] = False


def coordinates_at(position: Expr, first: Expr, shape: Shape) -> Expr:
    if not shape:
        return gather(position, [first])
    return build(shape[0], lambda k: gather(position, [first + k]))


def _standardised(u: Expr, x: Expr, family: Draw) -> Transform:
    assert isinstance(family.law, Simple)
    return transforms.standardised(u, x, family.law)
