"""The sum of a product of two tables as a stack of matrix products, which BLAS does fastest."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Floats

_SHARE_ENTRIES = 1 << 27  # about 10 ms


class Table(NamedTuple):
    """Flat values over a scope, given as each variable's number of states, slowest first."""

    values: Floats
    scope: dict[int, int]


def multiply_as_matrices(
    result: Table,
    left: Table,
    right: Table,
    for_each: Callable[
        [Callable[[tuple[slice, slice]], None], Iterable[tuple[slice, slice]]], None
    ],
) -> None:
    """Overwrite `result`, holding at most a copy of each table. `for_each` runs the shares."""
    stacked = [v for v in result.scope if v in left.scope and v in right.scope]
    rows = [v for v in result.scope if v in left.scope and v not in right.scope]
    columns = [v for v in result.scope if v in right.scope and v not in left.scope]
    summed = [v for v in left.scope if v in right.scope and v not in result.scope]
    first, second = _pack(left, stacked, rows, summed), _pack(right, stacked, summed, columns)
    product = np.empty((*first.shape[:2], second.shape[2]))

    def multiply(share: tuple[slice, slice]) -> None:
        np.matmul(first[share], second[share[0]], out=product[share])

    rows_at_once = max(_SHARE_ENTRIES // second[0].size, 16)
    matrices_at_once = max(rows_at_once // first.shape[1], 1)
    for_each(
        multiply,
        [
            (slice(matrix, matrix + matrices_at_once), slice(row, row + rows_at_once))
            for matrix in range(0, len(first), matrices_at_once)
            for row in range(0, first.shape[1], rows_at_once)
        ],
    )
    made = stacked + rows + columns
    order = made + [v for v in result.scope if v not in made]
    shaped = product.reshape([result.scope[v] if v in made else 1 for v in order])
    _with_axes(result)[...] = shaped.transpose([order.index(v) for v in result.scope])


def marginal(table: Floats, kept: list[int]) -> Floats:
    """The table with only the `kept` axes, in that order."""
    others = tuple(axis for axis in range(table.ndim) if axis not in kept)
    summed: Floats = table.sum(others) if others else table
    return summed.transpose([sorted(kept).index(axis) for axis in kept])


def _pack(table: Table, *groups: list[int]) -> Floats:
    """The table with one axis for each group of variables, and any others summed out."""
    variables = list(table.scope)
    kept = [variables.index(variable) for group in groups for variable in group]
    arranged = marginal(_with_axes(table), kept)
    shape = [math.prod(table.scope[variable] for variable in group) for group in groups]
    return np.ascontiguousarray(arranged).reshape(shape)


def _with_axes(table: Table) -> Floats:
    shape = list(table.scope.values())
    return table.values[: math.prod(shape)].reshape(shape)
