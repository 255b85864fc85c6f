"""Sums the rows out of the terms that a finite variable gates.

What is left reads only features summed under each state, such as a component's count and the sum
of its points. One pass over the rows then serves all the terms, and no row's chances are stored.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats, Ints
from pgmlang.base.sparse import Sparse
from pgmlang.expr.nodes import Random
from pgmlang.inference.variational.coupling import own_reads, position_of
from pgmlang.inference.variational.factors import Finite, Natural
from pgmlang.inference.variational.features import DenseFeatures, SparseFeatures
from pgmlang.inference.variational.form import Unknown
from pgmlang.inference.variational.tensors import (
    Axes,
    Moments,
    Read,
    Tensor,
    Term,
    axes_of,
    contract,
)

_SAMPLED_ROWS = 64  # of a feature, by which to look for its twin


@dataclass(frozen=True)
class _Piece:
    """A term without its rows, which lacks only its read of the pooled features."""

    rest: Term
    columns: Tensor
    state: Tensor


class Pool:
    """The features of the terms that pool. If `is_whole`, those are all that read the variable."""

    def __init__(
        self, unknown: Unknown, terms: Sequence[Term], means: frozenset[Random], memory: int
    ) -> None:
        """`means` are the leaves that hold the means of normal variables."""
        self.unknown, self._means, self._count = unknown, means, unknown.variable.size
        self._room = memory // (32 * self._count)  # for this many dense features
        self._dense: dict[int, Floats] = {}
        self._twins: dict[bytes, list[int]] = {}
        self._locating: set[int] = set()
        self._entries: list[tuple[Ints, Ints, Array]] = []
        self._width = 0
        self._column_of(np.ones(self._count))
        gated = [term for term in terms if own_reads(term, unknown)]
        self._pieces = {term: piece for term in gated if (piece := self._piece(term))}
        self.is_whole = len(self._pieces) == len(gated)
        self.features = self._features()
        self.leaf = Random("", -1, (self._width, len(unknown.variable.domain.states)), "real")

    def pooled(self, term: Term) -> Term:
        if (piece := self._pieces.get(term)) is None:
            return term
        read = Read(self.leaf, (piece.columns, piece.state))
        return replace(piece.rest, reads=(read, *piece.rest.reads))

    def _features(self) -> DenseFeatures | SparseFeatures:
        if not self._entries:
            locating = np.array(sorted(self._locating) or range(1, self._width), np.int64)
            return DenseFeatures(np.stack(list(self._dense.values())), locating)
        rows = np.arange(self._count)
        used = {int(c) for piece in self._pieces.values() for c in np.unique(piece.columns.values)}
        dense = [(rows, np.full_like(rows, c), row) for c, row in self._dense.items() if c in used]
        places, columns, values = map(np.concatenate, zip(*self._entries, *dense, strict=True))
        return SparseFeatures(Sparse.of(places, columns, values, (self._count, self._width)))

    def _piece(self, term: Term) -> _Piece | None:
        gate, *more = own_reads(term, self.unknown)
        if more:
            return None
        rest = replace(term, reads=tuple(read for read in term.reads if read is not gate))
        element, state = position_of(gate, self.unknown.draw_axes), gate.indices[-1]
        indices = [index for read in rest.reads for index in read.indices]
        if any(_meets(index, element.axes) for index in indices):
            return self._sparse_piece(rest, element, state, indices)
        own = [tensor for tensor in term.known if _meets(tensor, element.axes)]
        if _meets(state, axes_of([element, *own])):
            return None
        sizes = {a: n for t in own for a, n in zip(t.axes, t.values.shape, strict=True)}
        rest = replace(rest, known=tuple(tensor for tensor in term.known if tensor not in own))
        outer = tuple(a for a in axes_of([*rest.known, *indices]) if a in sizes)
        shape = tuple(sizes[axis] for axis in outer)
        if len(self._dense) + math.prod(shape) > self._room + 1:
            return None
        values = contract(own, outer + element.axes).along(outer + element.axes)
        values = np.broadcast_to(values, shape + element.values.shape)
        places = element.values.ravel()
        in_order = np.array_equal(places, np.arange(self._count))
        columns = [
            self._column_of(row if in_order else np.bincount(places, row, self._count))
            for row in values.reshape(math.prod(shape), -1)
        ]
        if any(read.leaf in self._means for read in rest.reads):
            self._locating.update(column for column in columns if column)
        return _Piece(rest, Tensor(np.reshape(columns, shape), outer), state)

    def _column_of(self, feature: Array) -> int:
        key = feature[:: len(feature) // _SAMPLED_ROWS + 1].tobytes()
        alike = self._twins.setdefault(key, [])
        for column in alike:
            if np.array_equal(self._dense[column], feature):
                return column
        alike.append(self._width)
        self._dense[self._width] = feature
        self._width += 1
        return self._width - 1

    def _sparse_piece(
        self, rest: Term, element: Tensor, state: Tensor, indices: list[Tensor]
    ) -> _Piece | None:
        """A feature for each distinct place that the rows read among the other moments."""
        rows, members = element.axes, [element]
        while fresh := [t for t in (*indices, *rest.known) if _meets(t, rows) and t not in members]:
            members += fresh
            rows = axes_of(members)
        if _meets(state, rows):
            return None
        shape = np.broadcast_shapes(*(tensor.along(rows).shape for tensor in members))

        def flat(tensor: Tensor) -> Ints:
            return np.broadcast_to(tensor.along(rows), shape).ravel()

        moving = {index: flat(index) for index in indices if index in members}
        columns, distinct = np.zeros(math.prod(shape), np.int64), 1
        for index in moving.values():
            keys, columns = np.unique(columns * (index.max() + 1) + index, return_inverse=True)
            distinct = len(keys)
        if 2 * distinct > len(columns):
            return None
        example, axis = np.empty(distinct, np.int64), rows[:1]
        example[columns] = np.arange(len(columns))
        values = flat(contract([tensor for tensor in rest.known if tensor in members], rows))
        kept = np.flatnonzero(values)
        self._entries.append((flat(element)[kept], self._width + columns[kept], values[kept] * 1.0))
        self._width += distinct

        def narrowed(index: Tensor) -> Tensor:
            return Tensor(moving[index][example], axis) if index in moving else index

        reads = tuple(Read(read.leaf, tuple(map(narrowed, read.indices))) for read in rest.reads)
        rest = replace(rest, known=tuple(t for t in rest.known if t not in members), reads=reads)
        return _Piece(rest, Tensor(np.arange(self._width - distinct, self._width), axis), state)


def _meets(tensor: Tensor, axes: Axes) -> bool:
    return not set(tensor.axes).isdisjoint(axes)


class Pooled(Finite):
    """Its natural parameters are the weights of the features. Every element is free."""

    def __init__(self, pool: Pool, free: Bools, numbers: Floats) -> None:
        super().__init__(pool.unknown, free, numbers)
        self.features, self.leaves = pool.features, (pool.leaf,)

    def set(self, natural: Natural) -> Moments:
        sums, log_total = self.features.pool(natural[0])
        self.natural, self.entropy = natural, log_total - float(np.vdot(natural[0], sums))
        return {self.leaves[0]: sums}

    def summary(self) -> tuple[Floats, ...]:
        each = Finite(self.unknown, self.free, self.numbers)
        each.set([self.features.logs(self.natural[0])])
        return each.summary()
