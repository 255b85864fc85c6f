"""Operations on whole arrays for generated code, over flat arrays in row order.

Each takes its result, its arguments and then sizes. A `pull_` kernel adds to one argument's
adjoint, and takes that, the result's adjoint, the result, the arguments and the sizes.
"""

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.base.kernel import kernel_with
from pgmlang.codegen.natives import inner, shifted, times
from pgmlang.expr.matrices import ROUNDING

_summing = kernel_with(no_cpython_wrapper=True, fastmath={"reassoc", "contract", "nsz"})


@inner
def clear(array: Floats, size: int) -> None:
    for at in range(size):
        array[at] = 0.0


@_summing
def dot(left: Floats, right: Floats, size: int) -> float:
    total = 0.0
    for at in range(size):
        total += left[at] * right[at]
    return total


@_summing
def _add_multiple(total: Floats, factor: float, array: Floats, size: int) -> None:
    for at in range(size):
        total[at] += factor * array[at]


@inner
def matmul(out: Floats, left: Floats, right: Floats, rows: int, shared: int, columns: int) -> None:
    for row in range(rows):
        if columns == 1:
            out[row] = dot(shifted(left, row * shared), right, shared)
            continue
        line = shifted(out, row * columns)
        clear(line, columns)
        for at in range(shared):
            _add_multiple(line, left[row * shared + at], shifted(right, at * columns), columns)


@inner
def pull_left(
    pull: Floats, seed: Floats, _: Floats, __: Floats, right: Floats, rows: int, shared: int, n: int
) -> None:
    for row in range(rows):
        if n == 1:
            _add_multiple(shifted(pull, row * shared), seed[row], right, shared * (seed[row] != 0))
            continue
        for at in range(shared):
            pull[row * shared + at] += dot(shifted(seed, row * n), shifted(right, at * n), n)


@inner
def pull_right(
    pull: Floats, seed: Floats, _: Floats, left: Floats, __: Floats, rows: int, shared: int, n: int
) -> None:
    for row in range(rows):
        if n == 1:
            _add_multiple(pull, seed[row], shifted(left, row * shared), shared * (seed[row] != 0))
            continue
        for at in range(shared):
            _add_multiple(shifted(pull, at * n), left[row * shared + at], shifted(seed, row * n), n)


@inner
def _log_sum_exp(x: Floats, size: int) -> float:
    top, total = -np.inf, 0.0
    for at in range(size):
        top = max(top, x[at])
    for at in range(size):
        total += 1.0 if x[at] == top else np.exp(x[at] - top)
    return float(top + np.log(total))


@inner
def logsumexp(out: Floats, x: Floats, rows: int, size: int) -> None:
    for row in range(rows):
        out[row] = _log_sum_exp(shifted(x, row * size), size)


@inner
def pull_logsumexp(
    pull: Floats, seed: Floats, out: Floats, x: Floats, rows: int, size: int
) -> None:
    for row in range(rows):
        for at in range(row * size, (row + 1) * size):
            pull[at] += times(seed[row], np.exp(x[at] - out[row]))


@inner
def softmax(out: Floats, x: Floats, rows: int, size: int) -> None:
    for row in range(rows):
        total = _log_sum_exp(shifted(x, row * size), size)
        for at in range(row * size, (row + 1) * size):
            out[at] = np.exp(x[at] - total)


@inner
def pull_softmax(pull: Floats, seed: Floats, out: Floats, _: Floats, rows: int, size: int) -> None:
    for row in range(rows):
        average = dot(shifted(seed, row * size), shifted(out, row * size), size)
        for at in range(row * size, (row + 1) * size):
            pull[at] += times(seed[at] - average, out[at])


@inner
def _invert(out: Floats, matrix: Floats, size: int) -> float:
    """Gauss-Jordan elimination, with room after `out` for a copy. Returns log |determinant|."""
    copy, log_size = shifted(out, size * size), 0.0
    for at in range(size * size):
        copy[at], out[at] = matrix[at], 1.0 if at % (size + 1) == 0 else 0.0
    for step in range(size):
        best = step
        for row in range(step + 1, size):
            if abs(copy[row * size + step]) > abs(copy[best * size + step]):
                best = row
        pivot = copy[best * size + step]
        if pivot == 0:
            for at in range(size * size):
                out[at] = np.nan
            return -np.inf
        log_size += np.log(abs(pivot))
        for column in range(2 * size):
            at = column if column < size else size * (size - 1) + column
            scaled = out[best * size + at] / pivot
            out[best * size + at] = out[step * size + at]
            out[step * size + at] = scaled
        for row in range(size):
            factor = 0.0 if row == step else -copy[row * size + step]
            for column in range(size):
                copy[row * size + column] += factor * copy[step * size + column]
                out[row * size + column] += factor * out[step * size + column]
    return log_size


@inner
def inverse(out: Floats, matrix: Floats, size: int) -> None:
    _invert(out, matrix, size)


@inner
def pull_inverse(pull: Floats, seed: Floats, out: Floats, _: Floats, size: int) -> None:
    for row in range(size):
        for column in range(size):
            middle = 0.0
            for at in range(size):
                middle += times(seed[row * size + at], out[column * size + at])
            for at in range(size):
                pull[at * size + column] -= times(middle, out[row * size + at])


@inner
def logdet(out: Floats, matrix: Floats, size: int) -> None:
    out[0] = _invert(shifted(out, 1), matrix, size)


@inner
def pull_logdet(pull: Floats, seed: Floats, out: Floats, _: Floats, size: int) -> None:
    for row in range(size):
        for column in range(size):
            pull[row * size + column] += times(seed[0], out[1 + column * size + row])


@inner
def _factor(root: Floats, matrix: Floats, size: int, lift: float) -> int:
    """The Cholesky root, after the diagonal has grown by the share `lift`. Returns the rank."""
    rank = 0
    for column in range(size):
        diagonal = matrix[column * size + column]
        pivot = 0.0
        for row in range(size):
            rest = matrix[row * size + column] if row >= column else 0.0
            for at in range(column if row >= column else 0):
                rest -= root[row * size + at] * root[column * size + at]
            if row == column:
                rest += lift * (abs(diagonal) if diagonal != 0 else 1.0)
                pivot = np.sqrt(rest) if rest > ROUNDING * abs(diagonal) else 0.0
            root[row * size + column] = rest / pivot if pivot > 0 else 0.0
        rank += 1 if pivot > 0 else 0
    return rank


@inner
def cholesky(out: Floats, matrix: Floats, size: int) -> None:
    _factor(out, matrix, size, 0.0)


@inner
def pull_cholesky(pull: Floats, seed: Floats, root: Floats, _: Floats, size: int) -> None:
    """The steps of `_factor` backwards, on a copy of the seed in the room after the root."""
    left = shifted(root, size * size)
    for at in range(size * size):
        left[at] = seed[at]
    for column in range(size - 1, -1, -1):
        corner = column * size + column
        if root[corner] == 0:
            continue
        for row in range(size - 1, column - 1, -1):
            rest = left[row * size + column] / (root[corner] * (2 if row == column else 1))
            left[corner] -= rest * root[row * size + column]
            pull[row * size + column] += rest
            for at in range(column):
                left[row * size + at] -= rest * root[column * size + at]
                left[column * size + at] -= rest * root[row * size + at]


@inner
def _has_full_rank(room: Floats, matrix: Floats, size: int, lift: float) -> float:
    for row in range(size):
        for column in range(row + 1):
            gap = matrix[row * size + column] - matrix[column * size + row]
            scale = abs(matrix[row * size + row] * matrix[column * size + column])
            if not gap * gap <= 1e-12 * scale:
                return 0.0
    return 1.0 if _factor(room, matrix, size, lift) == size else 0.0


@inner
def definite(out: Floats, matrix: Floats, size: int) -> None:
    out[0] = _has_full_rank(shifted(out, 1), matrix, size, 0.0)


@inner
def semidefinite(out: Floats, matrix: Floats, size: int) -> None:
    out[0] = _has_full_rank(shifted(out, 1), matrix, size, 1e3 * ROUNDING)
