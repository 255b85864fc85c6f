"""Dense elimination with many digits, for small systems whose scales are too far apart."""

from decimal import Decimal, localcontext

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.inference.gaussian.system import System

_DIGITS = 90
_NOTHING = Decimal("1e-60")  # the share of a variance that only rounding leaves


class DecimalInverse:
    """The `pivots` in the given order; and if none is 0, the solution and the covariance."""

    def __init__(self, system: System, order: Ints) -> None:
        self.pivots, count = np.zeros(len(order)), len(order)
        with localcontext(prec=_DIGITS):
            table = _augmented(system)
            for pivot in order.tolist():
                self.pivots[pivot] = scale = table[pivot, pivot]
                if not scale:
                    return
                table[pivot, pivot] = Decimal(1)
                table[pivot] /= scale
                for row in np.flatnonzero(table[:, pivot]).tolist():
                    if row != pivot:
                        ratio, table[row, pivot] = table[row, pivot], Decimal(0)
                        table[row] -= ratio * table[pivot]
        self.point: Floats = table[:, count].astype(np.float64)
        self._exact = table[: system.size, : system.size]
        self.covariance: Floats = self._exact.astype(np.float64)

    def root(self) -> Floats:
        """Of the covariance."""
        left, root = self._exact.copy(), np.zeros(self._exact.shape)
        with localcontext(prec=_DIGITS):
            for at in range(len(left)):
                if left[at, at] > _NOTHING * max(self._exact.diagonal()):
                    root[at:, at] = column = left[at:, at] / left[at, at].sqrt()
                    left[at:, at:] -= np.outer(column, column)
        return root


def _augmented(system: System) -> Array:
    """The matrix with its right side as a last column, summed from the rows without rounding."""
    matrix, count = system.quadratic.matrix, system.size + len(system.stiff)
    table = np.full((count, count + 1), Decimal(0), object)
    multipliers = dict(zip(system.stiff.tolist(), range(system.size, count), strict=True))
    for row in np.flatnonzero(np.diff(matrix.starts)).tolist():
        own = slice(matrix.starts[row], matrix.starts[row + 1])
        columns = np.append(matrix.columns[own], count)
        numbers = [*matrix.values[own], -system.quadratic.offsets[row]]
        values = np.array([Decimal(number) for number in numbers], object)
        weighted = values[:-1] * np.array(Decimal(system.weights[row]))
        np.add.at(table, np.ix_(columns[:-1], columns), np.outer(weighted, values))
        if (at := multipliers.get(row)) is not None:
            np.add.at(table[at], columns, values)
            np.add.at(table[:, at], columns[:-1], values[:-1])
            table[at, at] = -Decimal(system.slack[at - system.size])
    return table
