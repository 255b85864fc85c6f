"""Every operation that an `Apply` node can name: its kind, its shape and its NumPy form."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np

from pgmlang.base.arrays import Array, Shape
from pgmlang.expr import matrices

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
_FEW = 2000  # up to here, a Python loop is quicker than importing SciPy


@dataclass(frozen=True)
class Operation:
    """`compute` takes arrays whose leading axes are batches. An undefined result is NaN.

    With no `shape` it goes element by element. Otherwise `shape` gives the result's from the
    arguments', or None if they do not fit, and `compute` gets the arguments' ranks as `ranks`.
    """

    compute: Callable[..., Array]
    kind: Literal["bool", "int", "real", "number"] = "real"  # number: int unless given a real
    shape: Callable[..., Shape | None] | None = None


def _folding(pair: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    return lambda *arguments: reduce(pair, arguments)


def _special(name: str, scalar: Callable[[float], float] | None = None) -> Callable[..., Array]:
    def compute(*arguments: Array) -> Array:
        if scalar and arguments[0].size <= _FEW:
            return np.asarray(np.vectorize(scalar, otypes=[np.float64])(*arguments))
        from scipy import special

        return np.asarray(getattr(special, name)(*arguments))

    return compute


def _log_gamma(x: float) -> float:
    return math.inf if x > 1e305 or (x <= 0 and x % 1 == 0) or x == -math.inf else math.lgamma(x)


def _softplus(x: Array) -> Array:
    return np.asarray(np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))))


def _log_one_minus_exp(x: Array) -> Array:
    x = np.minimum(x, 0)  # rounding may put the log of a probability just above 0
    return np.where(x > -math.log(2), np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


def _von_mises_cdf(angle: Array, concentration: Array) -> Array:
    from scipy.stats import vonmises

    return np.asarray(vonmises.cdf(np.clip(angle, -np.pi, np.pi), concentration))


def _log_sum_exp(x: Array, ranks: Sequence[int]) -> Array:
    return np.asarray(np.logaddexp.reduce(x, axis=-1))


def _softmax(x: Array, ranks: Sequence[int]) -> Array:
    scaled = np.exp(x - x.max(axis=-1, keepdims=True, initial=-np.inf))
    return np.asarray(scaled / scaled.sum(axis=-1, keepdims=True))


def _matmul_shape(left: Shape, right: Shape) -> Shape | None:
    fits = len(left) in (1, 2) and len(right) in (1, 2) and left[-1] == right[0]
    return left[:-1] + right[1:] if fits else None


def _square(result: Callable[[Shape], Shape]) -> Callable[[Shape], Shape | None]:
    return lambda shape: result(shape) if len(shape) == 2 and shape[0] == shape[1] else None


def _normal_shape(offset: Shape, matrix: Shape) -> Shape | None:
    return () if len(offset) == 1 and matrix == offset * 2 else None


def _power(base: Array, exponent: Array) -> Array:
    is_square = exponent.size == 1 and exponent.item() == 2  # in most densities, and far quicker
    return np.asarray(base * base if is_square else np.power(base, exponent))


OPERATIONS: dict[str, Operation] = {
    # These six take any number of arguments. `and` and `or` stop at the first that settles them.
    "add": Operation(_folding(np.add), "number"),
    "mul": Operation(_folding(np.multiply), "number"),
    "min": Operation(_folding(np.minimum), "number"),
    "max": Operation(_folding(np.maximum), "number"),
    "and": Operation(_folding(np.logical_and), "bool"),
    "or": Operation(_folding(np.logical_or), "bool"),
    "not": Operation(np.logical_not, "bool"),
    "eq": Operation(np.equal, "bool"),
    "ne": Operation(np.not_equal, "bool"),
    "lt": Operation(np.less, "bool"),
    "le": Operation(np.less_equal, "bool"),
    "gt": Operation(np.greater, "bool"),
    "ge": Operation(np.greater_equal, "bool"),
    "neg": Operation(np.negative, "number"),
    "abs": Operation(np.abs, "number"),
    "div": Operation(np.true_divide),
    "floordiv": Operation(np.floor_divide, "number"),
    "mod": Operation(np.mod, "number"),
    "pow": Operation(_power, "number"),
    "floor": Operation(np.floor, "int"),
    "exp": Operation(np.exp),
    "log": Operation(np.log),
    "log1p": Operation(np.log1p),
    "sqrt": Operation(np.sqrt),
    "sin": Operation(np.sin),
    "cos": Operation(np.cos),
    "tan": Operation(np.tan),
    "tanh": Operation(np.tanh),
    "atan2": Operation(np.arctan2),
    "logit": Operation(lambda p: np.log(p) - np.log1p(-p)),
    "logistic": Operation(lambda x: np.exp(-_softplus(-x))),
    "normal_cdf": Operation(_special("ndtr", lambda x: math.erfc(-x / math.sqrt(2)) / 2)),
    # The rest of the scalar operations serve densities, and have no name in the language.
    "times": Operation(lambda count, log: np.where(count == 0, 0.0, count * log)),  # 0 * inf is 0
    "softplus": Operation(_softplus),
    "log1mexp": Operation(_log_one_minus_exp),
    "lgamma": Operation(_special("gammaln", _log_gamma)),
    "digamma": Operation(_special("psi")),
    "log_normal_cdf": Operation(_special("log_ndtr")),
    "scaled_bessel": Operation(_special("i0e")),
    "scaled_bessel_1": Operation(_special("i1e")),
    "lower_gamma": Operation(_special("gammainc")),
    "upper_gamma": Operation(_special("gammaincc")),
    "lower_beta": Operation(_special("betainc")),
    "student_cdf": Operation(_special("stdtr")),
    "von_mises_cdf": Operation(_von_mises_cdf),
    # Operations on whole arrays. The first two work along the last axis.
    "softmax": Operation(_softmax, shape=lambda shape: shape or None),
    "logsumexp": Operation(_log_sum_exp, shape=lambda shape: shape[:-1] if shape else None),
    "matmul": Operation(matrices.product, "number", _matmul_shape),
    "inverse": Operation(matrices.inverse, shape=_square(lambda shape: shape)),
    "cholesky": Operation(matrices.cholesky, shape=_square(lambda shape: shape)),
    "logdet": Operation(matrices.log_determinant, shape=_square(lambda _: ())),
    "definite": Operation(matrices.is_definite, "bool", _square(lambda _: ())),
    "semidefinite": Operation(matrices.is_semidefinite, "bool", _square(lambda _: ())),
    "normal_log_density": Operation(matrices.normal_log_density, shape=_normal_shape),
}
