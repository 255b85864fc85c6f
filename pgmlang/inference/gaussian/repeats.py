"""Finds the constraints that earlier ones imply, as when a noise-free reading is repeated."""

from dataclasses import replace

import numpy as np

from pgmlang.base.sparse import Sparse
from pgmlang.views.linear.quadratic import Quadratic

_CANCELLED = 1e-11  # a difference below this share of its terms is rounding
_MOST_UPDATES = 2_000_000
_OFFSET = -1  # the key of a row's constant


def without_repeats(quadratic: Quadratic) -> Quadratic | None:
    """The same model, with each implied constraint left as a test of the observed values alone.

    None if there is no such constraint, or if the search would take too long.
    """
    matrix, updates, repeated = quadratic.matrix, 0, []
    values, offsets = matrix.values.copy(), quadratic.offsets.copy()
    ranks: dict[int, int] = {}  # of the columns that a constraint has been solved for
    solved: list[tuple[int, dict[int, float]]] = []
    for number in np.flatnonzero(quadratic.weights == np.inf).tolist():
        own = slice(matrix.starts[number], matrix.starts[number + 1])
        row = {_OFFSET: float(offsets[number])}
        for column, value in zip(matrix.columns[own].tolist(), values[own].tolist(), strict=True):
            _add(row, column, value)
        while known := [ranks[column] for column in row if column in ranks]:
            pivot, earlier = solved[min(known)]
            scale = row.pop(pivot)
            for column, value in earlier.items():
                _add(row, column, -scale * value)
            updates += len(row) + len(earlier)
            if updates > _MOST_UPDATES:
                return None
        if columns := [column for column in row if column != _OFFSET]:
            pivot = columns[int(np.abs([row[column] for column in columns]).argmax())]
            ranks[pivot], scale = len(solved), row.pop(pivot)
            solved.append((pivot, {column: value / scale for column, value in row.items()}))
        elif values[own].any():
            values[own], offsets[number] = 0.0, row.get(_OFFSET, 0.0)
            repeated.append(number)
    if not repeated:
        return None
    rows, volumes = quadratic.log_volumes
    volumes = np.where(np.isin(rows, repeated), 0.0, volumes)  # a repeat adds no evidence
    matrix = Sparse(matrix.starts, matrix.columns, values, matrix.width)
    return replace(quadratic, matrix=matrix, offsets=offsets, log_volumes=(rows, volumes))


def _add(row: dict[int, float], column: int, value: float) -> None:
    total = row.pop(column, 0.0) + value
    if abs(total) > _CANCELLED * abs(value):
        row[column] = total
