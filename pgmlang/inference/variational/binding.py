"""Turns symbolic products into terms over arrays, for one set of data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Array
from pgmlang.base.errors import Error
from pgmlang.expr.build import apply, gather, loop_over, substitute, with_variables
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import (
    Count,
    Data,
    Expr,
    Gather,
    Plate,
    Random,
    Site,
    Symbol,
    plate_expressions,
    plate_symbols,
    split_read,
)
from pgmlang.graph.dependencies import variables_read
from pgmlang.inference.variational.products import Product
from pgmlang.inference.variational.tensors import Read, Tensor, Term, axes_of, contract
from pgmlang.views.conjugate.view import Statement

HUGE = 1e30  # stands for infinity, so that a weight of zero times a chance of zero is zero
_SMALL_ARRAY = 1 << 20


def finite(values: Array) -> Array:
    return np.nan_to_num(values.astype(np.float64), nan=0.0, posinf=HUGE, neginf=-HUGE)


@dataclass(frozen=True)
class _Axis:
    """Clauses of a plate that depend on one another, with the value of each symbol in each row."""

    size: int
    columns: dict[Symbol, Array]


def independent_parts(plate: Plate) -> list[Plate]:
    parts: list[Plate] = []
    for clause in plate:
        needs = frozenset[Symbol]().union(*(part.free for part in plate_expressions((clause,))))
        linked = [p for p in parts if isinstance(clause, Count) or needs & plate_symbols(p)]
        joined = {*(member for part in linked for member in part), clause}
        parts = [part for part in parts if part not in linked]
        parts.append(tuple(member for member in plate if member in joined))
    return parts


@dataclass(frozen=True)
class Dial:
    """A function of params, with a leaf that holds its value in each row of `plate`.

    The bound's slope by that leaf is the weight that an M-step gives to each row.
    """

    leaf: Random
    plate: Plate
    indices: tuple[Expr, ...]
    value: Expr


class Binder:
    """`values` has the numbers of the variables that are neither uncertain nor `params`."""

    def __init__(self, values: Mapping[Random, Array], params: frozenset[Random]) -> None:
        self.values, self.params = values, params
        self.dials: list[Dial] = []
        self._axes: dict[Plate, _Axis] = {}

    def term(self, source: Statement, product: Product) -> Term | None:
        """None if it is zero."""
        axes = [self._axis(part) for part in independent_parts(product.plate)]
        if not all(axis.size for axis in axes):
            return None
        faults: list[tuple[Tensor, Error]] = []
        varying = [node for node in product.known if self.params & set(variables_read(node))]
        evaluated = [self._tensor(n, axes, faults) for n in product.known if n not in varying]
        reads = tuple(self._read(node, axes, faults) for node in product.moments)
        # A fault counts unless it is multiplied by zero, as in a branch that is not taken.
        for where, error in faults:
            live = (Tensor(1.0 * (tensor.values != 0), tensor.axes) for tensor in evaluated)
            if contract([where, *live], ()).values:
                raise error
        scale, known = product.scale, []
        for tensor in evaluated:
            values = finite(tensor.values)
            if (values == values.flat[0]).all():
                scale *= float(values.flat[0])
            else:
                known.append(Tensor(values, tensor.axes))
        if varying:
            reads += (self._dial(apply("mul", 1.0, *varying), axes),)
        uncertain = {axis for read in reads for axis in read.axes}
        used = uncertain.union(axes_of(known))
        scale *= math.prod(axis.size for at, axis in enumerate(axes) if at not in used)
        known = _summed(known, uncertain, [axis.size for axis in axes]) if scale else []
        if not scale or not all(tensor.values.any() for tensor in known):
            return None
        return Term(source, scale, tuple(known), reads)

    def _dial(self, value: Expr, axes: list[_Axis]) -> Read:
        own = [at for at, axis in enumerate(axes) if not value.free.isdisjoint(axis.columns)]
        rows = tuple(Symbol("", axes[at].size) for at in own)
        symbols = {
            symbol: row
            if (column == np.arange(len(column))).all()
            else gather(Data("", column), [row])
            for at, row in zip(own, rows, strict=True)
            for symbol, column in axes[at].columns.items()
        }
        leaf = Random("", -1, tuple(axes[at].size for at in own), "real")
        inputs = {node: Data(node.name, numbers) for node, numbers in self.values.items()}
        value = with_variables(substitute(value, symbols), inputs)
        self.dials.append(Dial(leaf, tuple(map(loop_over, rows)), rows, value))
        return Read(leaf, tuple(Tensor(np.arange(axes[at].size), (at,)) for at in own))

    def _axis(self, part: Plate) -> _Axis:
        if part not in self._axes:
            rows = Rows().expand(part)
            self._axes[part] = _Axis(rows.count, {s: rows.column(s) for s in plate_symbols(part)})
        return self._axes[part]

    def _tensor(self, node: Expr, axes: list[_Axis], faults: list[tuple[Tensor, Error]]) -> Tensor:
        own = tuple(at for at, axis in enumerate(axes) if not node.free.isdisjoint(axis.columns))
        batch = (1,) * (len(own) + 1)
        bound: dict[Expr, Array] = {n: v.reshape(batch + n.shape) for n, v in self.values.items()}
        for at in own:
            for symbol, column in axes[at].columns.items():
                bound[symbol] = Tensor(column, (at,)).along(own)[None]
        rows, shape = Rows(bound, rank=len(batch)), tuple(axes[at].size for at in own)
        values, flagged = rows.attempt(node)
        values = np.broadcast_to(values[0], shape)
        if flagged is not None and (first := rows.first_fault(flagged)):
            where = np.broadcast_to(flagged[0] != 0, shape)
            faults.append((Tensor(1.0 * where, own), first[1]))
            values = np.where(where, np.nan if node.kind == "real" else 0, values)
        return Tensor(values, own)

    def _read(self, node: Expr, axes: list[_Axis], faults: list[tuple[Tensor, Error]]) -> Read:
        leaf, places = split_read(node)
        assert isinstance(leaf, Random)
        indices = []
        for place, size in zip(places, leaf.shape, strict=True):
            in_range = Gather(Data(leaf.name, np.arange(size)), [place], Site(leaf.name))
            indices.append(self._tensor(in_range, axes, faults))
        return Read(leaf, tuple(indices))


def _summed(known: list[Tensor], uncertain: set[int], sizes: list[int]) -> list[Tensor]:
    """With the axes that no moment varies along summed once and for all, as in a Gram matrix."""
    for axis in set(axes_of(known)) - uncertain:
        members = [tensor for tensor in known if axis in tensor.axes]
        rest = [tensor for tensor in known if axis not in tensor.axes]
        kept = tuple(a for a in axes_of(members) if a in uncertain or a in axes_of(rest))
        room = max([_SMALL_ARRAY, *(tensor.values.size for tensor in members)])
        if members and math.prod(sizes[a] for a in kept) <= room:
            known = [*rest, contract(members, kept)]
    return known
