"""A belief with all its correlations, for many unknowns whose precision factorises sparsely."""

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.sparse import Sparse
from pgmlang.inference.context import Context
from pgmlang.inference.expectation.beliefs import Correlated, Ports, outer_products
from pgmlang.inference.expectation.sites import Sites
from pgmlang.inference.gaussian.sparse.cliques import CliqueTree
from pgmlang.inference.gaussian.sparse.factors import Factors
from pgmlang.inference.gaussian.sparse.ordering import elimination_order


def tree_of(sites: Sites) -> CliqueTree:
    """For the pattern of the precision, whose rows have ascending columns."""
    size = len(sites.elements)
    reads = abs(vstack([sites.matrix, sites.gaussian, eye_array(size)], format="csr")).sign()
    linked = (reads.T @ reads).tocsr().sorted_indices()
    starts, columns = linked.indptr.astype(np.int64), linked.indices.astype(np.int64)
    pattern = Sparse(starts, columns, linked.data, size)
    return CliqueTree(pattern, elimination_order(pattern))


class SparseFull(Correlated):
    """The precision is a vector over the tree's pattern, and so is the part of its inverse."""

    def __init__(self, sites: Sites, tree: CliqueTree, context: Context) -> None:
        super().__init__(sites)
        self._tree, self._context, size = tree, context, len(sites.elements)
        rows = np.arange(size).repeat(np.diff(tree.starts))
        cells = rows * size + tree.columns
        self._diagonal = np.flatnonzero(rows == tree.columns)
        # The selected inverse holds one of each two mirrored entries.
        self._multiples = 1 + np.sign(tree.positions[tree.columns] - tree.positions[rows])

        def on_pattern(matrix: csr_array) -> csr_array:
            pairs = outer_products(matrix)
            parts = pairs.data, cells.searchsorted(pairs.indices), pairs.indptr
            return csr_array(parts, (matrix.shape[0], len(cells)))

        self._pairs = on_pattern(self._matrix)
        self._precision = on_pattern(sites.gaussian).T @ sites.weights
        self._shift = -(sites.gaussian.T @ (sites.weights * sites.offsets))
        self._proper = self._solve(self._precision, self._shift)

    def _solve(self, precision: Floats, shift: Floats) -> bool:
        tree = self._tree
        matrix = Sparse(tree.starts, tree.columns, precision, len(shift))
        try:
            factors = Factors(tree, matrix, self._context)
        except ZeroDivisionError:
            return False
        if not self._are_safe(factors.pivots, precision[self._diagonal]):
            return False
        self._inverse = factors.selected_inverse() * self._multiples
        self._factors, self._precision, self._shift = factors, precision, shift
        self.mean = factors.solve(shift[None])[0]
        return True

    @property
    def variances(self) -> Floats:
        return np.asarray(self._inverse[self._diagonal])

    def marginals(self, ports: Ports) -> tuple[Floats, Floats]:
        return self._matrix[ports] @ self.mean, 1 / (self._pairs[ports] @ self._inverse)

    def absorb(self, ports: Ports, precisions: Floats, shifts: Floats) -> bool:
        precision = self._precision + self._pairs[ports].T @ precisions
        return self._solve(precision, self._shift + self._matrix[ports].T @ shifts)

    def log_determinant(self) -> float:
        return -float(np.log(self._factors.pivots).sum())

    def covariance(self, columns: Ints) -> Floats:
        every = np.arange(len(self.mean))
        block = np.zeros((len(columns), len(columns)))
        for row, column in zip(block, columns, strict=True):
            row[:] = self._factors.solve(1.0 * (every == column)[None])[0, columns]
        return (block + block.T) / 2

    def draws(self, count: int, generator: np.random.Generator) -> Floats:
        return self.mean + self._factors.scatter(generator.standard_normal((count, len(self.mean))))
