"""Sparse matrices by rows, for work that is often too small to be worth importing SciPy."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import Floats, Ints, starts_of
from pgmlang.base.kernel import kernel


@dataclass(frozen=True, eq=False)
class Sparse:
    """A row's entries are in no order. Repeats add up, and zeros keep their place."""

    starts: Ints
    columns: Ints
    values: Floats
    width: int

    @staticmethod
    def of(rows: Ints, columns: Ints, values: Floats, shape: tuple[int, int]) -> "Sparse":
        starts = starts_of(np.bincount(rows, minlength=shape[0]))
        found = Sparse(starts, np.empty_like(columns), np.empty(len(values)), shape[1])
        _distribute.sized(len(rows))(
            rows, columns, values, starts.copy(), found.columns, found.values
        )
        return found

    @property
    def height(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def rows(self) -> Ints:
        return np.arange(self.height).repeat(np.diff(self.starts))

    def times(self, vector: Floats) -> Floats:
        return _sums(self.rows, self.values * vector[self.columns], self.height)

    def transposed_times(self, vector: Floats) -> Floats:
        return _sums(self.columns, self.values * vector[self.rows], self.width)

    def diagonal(self) -> Floats:
        return _sums(self.rows, self.values * (self.rows == self.columns), self.height)

    def __matmul__(self, other: "Sparse") -> "Sparse":
        """The product, with no repeats."""
        work = int(np.diff(other.starts)[self.columns].sum())
        most = min(work, self.height * other.width)
        starts, columns = np.zeros(self.height + 1, np.int64), np.empty(most, np.int64)
        values = np.empty(most)
        _multiply.sized(work)(
            self.starts, self.columns, self.values, other.starts, other.columns, other.values,
            np.full(other.width, -1), starts, columns, values,
        )  # fmt: skip
        return Sparse(starts, columns[: starts[-1]], values[: starts[-1]], other.width)


def _sums(groups: Ints, values: Floats, count: int) -> Floats:
    return np.bincount(groups, values, count).astype(np.float64, copy=False)


@kernel
def _distribute(
    rows: Ints, columns: Ints, values: Floats, free: Ints, new_columns: Ints, new_values: Floats
) -> None:
    for entry in range(len(rows)):
        at = free[rows[entry]]
        free[rows[entry]] = at + 1
        new_columns[at], new_values[at] = columns[entry], values[entry]


@kernel
def _multiply(
    left_starts: Ints,
    left_columns: Ints,
    left_values: Floats,
    right_starts: Ints,
    right_columns: Ints,
    right_values: Floats,
    places: Ints,
    starts: Ints,
    columns: Ints,
    values: Floats,
) -> None:
    count = 0
    for row in range(len(starts) - 1):
        first = count
        for left in range(left_starts[row], left_starts[row + 1]):
            inner, weight = left_columns[left], left_values[left]
            for right in range(right_starts[inner], right_starts[inner + 1]):
                column = right_columns[right]
                if places[column] < first:
                    places[column], columns[count] = count, column
                    values[count] = weight * right_values[right]
                    count += 1
                else:
                    values[places[column]] += weight * right_values[right]
        starts[row + 1] = count
