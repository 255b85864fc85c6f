"""Operations put in terms of others, which compile to quicker code or are all that they need."""

import math
from typing import Any

from pgmlang.distributions.multivariate import gaps_in
from pgmlang.expr.build import apply, build, gather, reduce_first_axis, select, transposed
from pgmlang.expr.evaluate import value_of
from pgmlang.expr.nodes import Apply, Build, Constant, Data, Expr, Gather, Symbol, split_read

_TALL = 32  # rows, from which a product runs quicker down the columns


def rewritten(node: Expr, every_row: bool, known: dict[Any, Any]) -> Expr:
    """`every_row` says that a function visits all the rows of its plates, not just a few.

    `known` keeps the nodes that several rewrites share.
    """
    if isinstance(node, Gather) and not every_row and _is(node.base, "matmul"):
        left, right = node.base.children
        if len(left.shape) == 2 and left.shape[0] > _TALL:
            row = apply("matmul", gather(left, node.indices[:1], node.site), right)
            return gather(row, node.indices[1:], node.site)
    if not isinstance(node, Apply):
        return node
    first, last = node.children[0], node.children[-1]
    match node.name:
        case "logit":
            return apply("log", first) - apply("log1p", -first)
        case "pow" if isinstance(last, Constant) and not last.shape and last.value in (1, 2, 3):
            return apply("mul", *[first] * int(last.value), 1.0 if node.kind == "real" else 1)
        case "inverse" if _is(first, "inverse"):
            return first.children[0]
        case "inverse" | "logdet" | "cholesky" | "definite" | "semidefinite" if every_row:
            return _for_each_matrix(node, first, known) or node
        case "normal_log_density":
            return _normal_log_density(first, last)
        case "matmul" if every_row and len(last.shape) == 1 and not last.free:
            return _down_columns(first, last) or node
    return node


def _is(node: Expr, name: str) -> bool:
    return isinstance(node, Apply) and node.name == name


def _for_each_matrix(node: Apply, matrix: Expr, known: dict[Any, Any]) -> Expr | None:
    """An operation on one of a few matrices, done to each once rather than in every row."""
    if not isinstance(matrix, Gather) or len(matrix.indices) != 1 or matrix.base.free:
        return None
    matrices, (index,) = matrix.base, matrix.indices
    if not matrices.random or matrices.shape[0] > _TALL or index in known or not index.free:
        return None
    if (node.name, matrices) not in known:
        each = Symbol("", matrices.shape[0])
        known[each] = None  # so that this is not rewritten in its turn
        known[node.name, matrices] = Build(each, apply(node.name, gather(matrices, [each])))
    return Gather(known[node.name, matrices], [index], matrix.site)


def _down_columns(left: Expr, vector: Expr) -> Expr | None:
    """`X @ b` or `X[i] @ b` for a tall matrix of data, as a sum of multiples of its columns."""
    matrix, rows = split_read(left)
    if matrix.random or matrix.free or len(matrix.shape) != 2 or matrix.shape[0] < _TALL:
        return None
    if not isinstance(matrix, Data) or matrix.missing is not None:
        return None
    product = apply("matmul", vector, Data("", value_of(matrix).T))
    return gather(product, rows) if rows else product


def _normal_log_density(offset: Expr, covariance: Expr) -> Expr:
    """With a unit variance along each axis where a singular covariance has none, and no offset."""
    size = offset.shape[0]

    def density(matrix: Expr, rank: Expr | int, log_volume: Expr) -> Expr:
        distance = apply("matmul", offset, apply("matmul", apply("inverse", matrix), offset))
        return -0.5 * (distance + (log_volume + rank * math.log(2 * math.pi)))

    root = apply("cholesky", covariance)
    lacking, filler = gaps_in(root)
    turned = transposed(root)
    # Whatever part of the offset lies off the subspace is solved for along those axes.
    stray = lacking * apply("matmul", apply("inverse", root + filler), offset)
    variances = build(size, lambda k: gather(covariance, [k, k]))
    slack = 1e-12 * (variances + apply("eq", variances, 0))
    singular = density(
        covariance + filler,
        size - reduce_first_axis("sum", lacking),
        apply("logdet", apply("matmul", turned, root) + filler),
    )
    singular = select(reduce_first_axis("all", stray * stray <= slack), singular, -math.inf)
    regular = density(covariance, size, apply("logdet", covariance))
    return select(apply("definite", covariance), regular, singular)
