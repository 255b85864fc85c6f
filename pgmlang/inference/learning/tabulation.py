"""A piece's log weights as a product of two matrices: the rows' features, and coefficients.

The features never change and the coefficients are few, so an E-step's tables cost one product, and
its statistics another.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pgmlang.base.arrays import NO_INTS, Floats, Ints, starts_of
from pgmlang.expr.build import gather, loop_over
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import Data, Expr, Symbol
from pgmlang.inference.learning.boxes import Box
from pgmlang.inference.learning.pieces import Piece

NEVER = -1e200  # stands for -inf, which a feature of 0 would turn into NaN
IMPOSSIBLE = -1e190  # any sum that includes it is below this
_SMALL_MATRIX = 1 << 18
# Against the spread of the data, the narrowest peak that rounding leaves any meaning to.
_NARROWEST_MERGED, _NARROWEST = 1e-6, 1e-13


class Tabulation:
    """Features are 1, the standardised real data, and their products; each group has its own."""

    def __init__(self, piece: Piece, fitted: bool) -> None:
        self.piece, self.fitted = piece, fitted
        self.entries, width = math.prod(piece.states), piece.width
        self._centre, self._spread = piece.observed.mean(axis=0), piece.observed.std(axis=0)
        self._spread[self._spread == 0] = 1.0
        self._pairs = left, right = np.triu_indices(width)
        self.each = 1 + width + len(left)
        self.columns = piece.shape[0] * self.each
        eye = np.eye(width)
        mixed = np.where((left == right)[:, None], -eye[left], eye[left] + eye[right])
        probes = np.concatenate([np.zeros((1, width)), eye, mixed])
        self._from_probes = np.linalg.inv(self._features_of(probes).T)
        self._probes = Data("", self._centre + self._spread * probes)
        self._probe = Symbol("", self.each)
        self._box = Box(tuple(map(loop_over, [*piece.symbols, self._probe])))
        self._log_weight = piece.log_weight(self._coordinate)

    def _coordinate(self, at: Expr) -> Expr:
        return gather(self._probes, [self._probe, at])

    def _features_of(self, standard: Floats) -> Floats:
        """[feature, row]"""
        features, width = np.ones((self.each, len(standard))), self.piece.width
        features[1 : 1 + width] = standard.T
        for at, (left, right) in enumerate(zip(*self._pairs, strict=True), 1 + width):
            np.multiply(features[1 + left], features[1 + right], out=features[at])
        return features

    def features(self, rows: Ints) -> Floats:
        return self._features_of((self.piece.observed[rows] - self._centre) / self._spread)

    def coefficients(self, params: Rows) -> Floats:
        """[entry, column], with NaN for a fault."""
        return self._coefficients(params, self._log_weight) if self.fitted else self._fixed

    @cached_property
    def _fixed(self) -> Floats:
        return self._coefficients(Rows(), self._log_weight)

    def _coefficients(self, params: Rows, log_weight: Expr) -> Floats:
        logs = self._box.values(params, log_weight).reshape(-1, self.entries, self.each)
        never = (logs == -np.inf).any(axis=-1)
        found = np.where(never[..., None], 0.0, logs) @ self._from_probes.T
        found[never, 0] = NEVER
        return np.asarray(found.transpose(1, 0, 2).reshape(self.entries, -1))

    def fault(self, params: Rows) -> None:
        """Raise the error, if these values have one."""
        self._box.rows(params).value(self._log_weight)

    def leaves(self, sums: Floats) -> list[Floats]:
        """From the features' expected sums, as [entry, column]."""
        piece, width = self.piece, self.piece.width
        sums = sums.reshape(self.entries, -1, self.each).transpose(1, 0, 2)
        counts = np.where(sums[..., 0] > 1e-250, sums[..., 0], 0.0)
        if not width:
            return [counts.reshape(piece.shape)]
        averages = sums / np.where(counts > 0, counts, 1.0)[..., None]
        means, squares = averages[..., 1 : 1 + width], np.empty((*counts.shape, width, width))
        left, right = self._pairs
        squares[..., left, right] = squares[..., right, left] = averages[..., 1 + width :]
        covariances = squares - means[..., None] * means[..., None, :]
        scales = np.outer(self._spread, self._spread)
        return piece.points(counts, self._centre + self._spread * means, covariances * scales)

    def is_spike(self, params: Rows, sums: Floats) -> bool:
        """Whether a nudge to the real data, of about the rounding, matters to their density."""
        counts = sums[:, :: self.each]
        if self.piece.width:
            squares = self.coefficients(params).reshape(*counts.shape, -1)[
                ..., -len(self._pairs[0]) :
            ]
            return bool((np.abs(squares[counts > 0.5]) > _NARROWEST_MERGED**-2).any())
        keys, generator = self.piece.keys, np.random.default_rng(0)
        nudges = {
            node: _NARROWEST * np.abs(column).max(axis=0) * generator.uniform(1, 2, node.shape)
            for node, column in keys.items()
            if node.kind == "real" and np.isfinite(column).all()
        }
        if not nudges:
            return False
        bends = 2 * self.coefficients(params)
        for side in (1, -1):
            nudged = keys | {node: keys[node] + side * nudge for node, nudge in nudges.items()}
            bends -= self._coefficients(params, self.piece.log_weight(self._coordinate, nudged))
        return bool(((bends > 1e-2) & (bends < -IMPOSSIBLE) & (counts > 0.5)).any())


def _used(groups: Ints, count: int) -> tuple[Ints, Ints]:
    """The groups that occur, and the place of each row's among them."""
    if count > len(groups):
        used, places = np.unique(groups, return_inverse=True)
        return used, places
    occurs = np.bincount(groups, minlength=count) > 0
    return np.flatnonzero(occurs), groups if occurs.all() else (occurs.cumsum() - 1)[groups]


class Design:
    """Adds the rows of some tabulations up into `size` places. It is dense where that is quicker.

    Each part is a tabulation, some of its rows, and the place of each.
    """

    def __init__(self, parts: Sequence[tuple[Tabulation, Ints, Ints]], size: int) -> None:
        dense, chosen, first = [np.zeros((0, size))], [NO_INTS], 0
        self._sparse: list[tuple[Ints, Any]] = []
        for tabulation, rows, places in parts:
            features, each = tabulation.features(rows), tabulation.each
            used, groups = _used(tabulation.piece.groups[rows], tabulation.piece.shape[0])
            columns = first + (used[:, None] * each + np.arange(each)).ravel()
            first += tabulation.columns
            in_step = np.array_equal(places, np.arange(size))
            if len(used) == 1 and in_step:
                dense.append(features)
                chosen.append(columns)
                continue
            if len(columns) * size <= max(3 * features.size, _SMALL_MATRIX):
                cells, count = groups * size + places, len(used) * size
                summed = np.array([np.bincount(cells, own, count) for own in features], float)
                dense.append(summed.reshape(each, len(used), size).swapaxes(0, 1).reshape(-1, size))
                chosen.append(columns)
                continue
            from scipy.sparse import csr_array

            order = places.argsort(kind="stable")
            within = (groups[order, None] * each + np.arange(each)).ravel()
            starts = starts_of(np.bincount(places, minlength=size) * each)
            matrix = csr_array((features.T[order].ravel(), within, starts), (size, len(columns)))
            self._sparse.append((columns, matrix))
        self._dense, self._chosen = np.concatenate(dense), np.concatenate(chosen)

    def logs(self, coefficients: Floats) -> Floats:
        """[entry, place], from the parts' coefficients side by side."""
        products = [(matrix @ coefficients[:, own].T).T for own, matrix in self._sparse]
        if len(self._chosen) or not products:
            products.append(coefficients[:, self._chosen] @ self._dense)
        return np.ascontiguousarray(sum(products[:-1], products[-1]))

    def add_sums(self, beliefs: Floats, sums: Floats) -> None:
        sums[:, self._chosen] += (self._dense @ beliefs.T).T
        for columns, matrix in self._sparse:
            sums[:, columns] += (matrix.T @ beliefs.T).T
