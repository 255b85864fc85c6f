"""Normal elements whose means are solved for together."""

import math

import numpy as np

from pgmlang.base.arrays import Bools, Floats, join, starts_of
from pgmlang.base.sparse import Sparse
from pgmlang.expr.nodes import Random
from pgmlang.inference.context import Context
from pgmlang.inference.gaussian.sparse.cliques import CliqueTree
from pgmlang.inference.gaussian.sparse.factors import Factors
from pgmlang.inference.gaussian.sparse.ordering import elimination_order
from pgmlang.inference.variational.coupling import Pairs
from pgmlang.inference.variational.factors import Factor, Natural
from pgmlang.inference.variational.tensors import Moments

_MOST_DENSE = 150  # elements; up to here no kernel needs compiling
_LEAST_PIVOT = 1e-14  # as a share of its diagonal entry


class _DenseFactors:
    """The part of `Factors` that is needed here, for a small matrix."""

    def __init__(self, matrix: Sparse) -> None:
        self._entries = matrix.rows, matrix.columns
        dense = np.zeros((matrix.width, matrix.width))
        dense[self._entries] = matrix.values
        root = np.linalg.cholesky(dense)
        self.pivots, self._unmixing = root.diagonal() ** 2, np.linalg.inv(root)

    def solve(self, sides: Floats) -> Floats:
        return sides @ self._unmixing.T @ self._unmixing

    def scatter(self, normals: Floats) -> Floats:
        return normals @ self._unmixing

    def selected_inverse(self) -> Floats:
        return np.asarray((self._unmixing.T @ self._unmixing)[self._entries])


class Normals(Factor):
    """A chain is one factor. Other draws stay independent, and only share the solve.

    The last leaf has the expected product of each of `pairs` of elements. An element that is not
    free keeps its row of the precision matrix, as a row of the identity.
    """

    def __init__(self, pairs: Pairs, free: Bools, numbers: Floats, context: Context) -> None:
        super().__init__(pairs.unknown, free, numbers)
        self.leaves += (Random(self.variable.name, -1, pairs.later.shape, "real"),)
        self._context, size = context, self.variable.size
        elements = np.arange(size).reshape(self.unknown.draws, -1)
        width = elements.shape[1]
        self._left = join([elements.repeat(width), pairs.earlier])
        self._right = join([np.tile(elements, width).ravel(), pairs.later])
        keys = join([self._left * size + self._right, self._right * size + self._left])
        keys, self._entries = np.unique(keys, return_inverse=True)
        self._rows, self._columns = rows, columns = np.divmod(keys, size)
        self._starts = starts_of(np.bincount(rows, minlength=size))
        self._open = free.ravel()[rows] & free.ravel()[columns]
        self._kept = self._open & (self.unknown.is_chain | (rows // width == columns // width))
        self.tree: CliqueTree | None = None
        self._selected = self._entries[: len(self._left)]
        if size > _MOST_DENSE:
            pattern = self._matrix(np.ones(len(keys)))
            self.tree = CliqueTree(pattern, elimination_order(pattern))
            mirrored = self.tree.positions[self._left] > self.tree.positions[self._right]
            self._selected = np.where(mirrored, self._entries[len(self._left) :], self._selected)

    def _matrix(self, values: Floats) -> Sparse:
        return Sparse(self._starts, self._columns, values, self.variable.size)

    def _factored(self, precision: Floats, kept: Bools) -> Factors | _DenseFactors:
        diagonal = self._rows == self._columns
        matrix = self._matrix(np.where(kept, precision, diagonal))
        try:
            factors = (
                Factors(self.tree, matrix, self._context) if self.tree else _DenseFactors(matrix)
            )
        except np.linalg.LinAlgError:
            raise self.improper() from None
        if not (factors.pivots > _LEAST_PIVOT * np.abs(matrix.values[diagonal])).all():
            raise self.improper()
        return factors

    def set(self, natural: Natural) -> Moments:
        free, squares = self.free.ravel(), np.concatenate([n.ravel() for n in natural[1:]])
        precision = np.bincount(self._entries, -np.tile(squares, 2)).astype(np.float64)
        held = np.where(free, 0.0, self.numbers.ravel())
        pull = natural[0].ravel() - self._matrix(precision).times(held)
        spread = whole = self._factored(precision, self._open)
        if (self._kept != self._open).any():
            spread = self._factored(precision, self._kept)
        self.natural, self._spread = natural, spread
        self._mean = mean = whole.solve(np.where(free, pull, held)[None])[0]
        covariances = np.where(self._kept, spread.selected_inverse(), 0.0)
        self._variances = covariances[self._rows == self._columns]
        volume = free.sum() * math.log(2 * math.pi * math.e) - np.log(spread.pivots).sum()
        self.entropy = float(volume / 2)
        products = covariances[self._selected] + mean[self._left] * mean[self._right]
        parts = mean, *np.split(products, [natural[1].size])
        return {
            leaf: part.reshape(leaf.shape) for leaf, part in zip(self.leaves, parts, strict=True)
        }

    def summary(self) -> tuple[Floats, ...]:
        shape = self.variable.shape
        return self._mean.reshape(shape), np.sqrt(self._variances).reshape(shape)

    def draw(self, count: int, generator: np.random.Generator) -> Floats:
        noise = self._spread.scatter(generator.normal(size=(count, self.variable.size)))
        return np.reshape(self._mean + noise * self.free.ravel(), (count, *self.variable.shape))
