"""Distributions whose draws are vectors or matrices."""

import math

from pgmlang.distributions.definition import (
    COUNT,
    DEFINITE,
    FINITE,
    POSITIVE,
    SEMIDEFINITE,
    Alternative,
    Distribution,
    Parameter,
    Rule,
    Variates,
    is_simplex,
    lgamma,
    log,
    times,
    total,
)
from pgmlang.distributions.discrete import CHANCES, log_share
from pgmlang.expr.build import (
    apply,
    build,
    build_matrix,
    gather,
    reduce_first_axis,
    select,
    transposed,
)
from pgmlang.expr.nodes import Expr


def _multinomial(x: Expr, n: Expr, probs: Expr) -> Expr:
    log_probs = build(x.shape[0], lambda position: log_share(probs, position))
    possible = reduce_first_axis("all", x >= 0) & apply("eq", total(x), n)
    return select(possible, lgamma(n + 1) + total(times(x, log_probs) - lgamma(x + 1)), -math.inf)


def _dirichlet(x: Expr, alpha: Expr) -> Expr:
    density = lgamma(total(alpha)) + total(times(alpha - 1, log(x)) - lgamma(alpha))
    return select(is_simplex(x), density, -math.inf)


def _wishart(x: Expr, df: Expr, scale: Expr, inverse: bool = False) -> Expr:
    size, sign = x.shape[0], -1 if inverse else 1
    product = scale * apply("inverse", x) if inverse else apply("inverse", scale) * x
    gammas = total(build(size, lambda k: lgamma((df - k) / 2)))
    doubled = (
        (sign * df - size - 1) * apply("logdet", x)
        - total(total(product))
        - df * (sign * apply("logdet", scale) + size * math.log(2))
    )
    density = doubled / 2 - gammas - size * (size - 1) / 4 * math.log(math.pi)
    return select(apply("definite", x), density, -math.inf)


def _draw_wishart(draw: Variates, df: Expr, scale: Expr) -> Expr:
    """By Bartlett's decomposition."""
    size = scale.shape[0]
    normals = draw("normal", shape=scale.shape)
    gammas = draw("gamma", build(size, lambda k: (df - k) / 2), shape=(size,))

    def entry(i: Expr, j: Expr) -> Expr:
        diagonal = apply("sqrt", 2 * gather(gammas, [i]))
        return select(apply("eq", i, j), diagonal, (i > j) * gather(normals, [i, j]))

    triangle = build_matrix(size, size, entry)
    return outer_square(apply("matmul", apply("cholesky", scale), triangle))


def outer_square(root: Expr) -> Expr:
    """A square matrix times its transpose."""
    return apply("matmul", root, transposed(root))


_PRECISION = Alternative(DEFINITE, lambda precision: apply("inverse", precision))
_WISHART = (Parameter("df", POSITIVE), Parameter("scale", DEFINITE, 2))
_ENOUGH_DEGREES = Rule(
    lambda df, scale: df > scale.shape[-1] - 1, "have df above the matrix's size less 1"
)

MULTIVARIATE = (
    Distribution(
        "Multinomial",
        (Parameter("n", COUNT), CHANCES),
        "int",
        _multinomial,
        lambda draw, n, probs: draw.counts(n, probs),
        rank=1,
    ),
    Distribution(
        "Dirichlet",
        (Parameter("alpha", POSITIVE, 1),),
        "simplex",
        _dirichlet,
        lambda draw, alpha: apply(
            "max", apply("softmax", draw("log_gamma", alpha, shape=alpha.shape)), 1e-300
        ),
        rank=1,
    ),
    Distribution(
        "MvNormal",
        (
            Parameter("mean", FINITE, 1),
            Parameter("covariance", SEMIDEFINITE, 2, {"precision": _PRECISION}),
        ),
        "real",
        lambda x, mean, covariance: apply("normal_log_density", x - mean, covariance),
        lambda draw, mean, covariance: (
            mean + apply("matmul", apply("cholesky", covariance), draw("normal", shape=mean.shape))
        ),
        rank=1,
    ),
    Distribution(
        "Wishart", _WISHART, "covariance", _wishart, _draw_wishart, rank=2, rule=_ENOUGH_DEGREES
    ),
    Distribution(
        "InverseWishart",
        _WISHART,
        "covariance",
        lambda x, df, scale: _wishart(x, df, scale, inverse=True),
        lambda draw, df, scale: apply("inverse", _draw_wishart(draw, df, apply("inverse", scale))),
        rank=2,
        rule=_ENOUGH_DEGREES,
    ),
)


def gaps_in(root: Expr) -> tuple[Expr, Expr]:
    """Where a Cholesky root lacks a direction, and the diagonal matrix that fills those in."""
    size = root.shape[0]
    lacking = build(size, lambda k: apply("eq", gather(root, [k, k]), 0))
    return lacking, build_matrix(size, size, lambda i, j: apply("eq", i, j) * gather(lacking, [i]))
