"""How generated code spells each operation of `OPERATIONS`, and the kernels that it may call."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pgmlang.base.arrays import Shape
from pgmlang.base.kernel import Kernel
from pgmlang.codegen import elementary, linear, natives, variates

_SPECIAL = {
    "normal_cdf": natives.special("ndtr"),
    "lgamma": natives.special("gammaln"),
    "digamma": natives.special("psi"),
    "log_normal_cdf": natives.special("log_ndtr"),
    "scaled_bessel": natives.special("i0e"),
    "scaled_bessel_1": natives.special("i1e"),
    "lower_gamma": natives.special("gammainc", 2),
    "upper_gamma": natives.special("gammaincc", 2),
    "lower_beta": natives.special("betainc", 3),
    "student_cdf": natives.special("stdtr", 2),
}

KERNELS: dict[str, Kernel[..., Any]] = _SPECIAL | {
    name: found
    for module in (natives, elementary, linear, variates)
    for name, found in vars(module).items()
    if isinstance(found, Kernel)
}

# An operation on scalars is one of these signs, or a call: to the kernel of its name by default.
_SIGNS = {
    "add": "+",
    "mul": "*",
    "and": "&",
    "or": "|",
    "neg": "-",
    "not": "not ",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
}
_CALLS = {
    **{name: f"np.{name}" for name in ("floor", "mod", "sqrt", "sin", "cos", "tan", "tanh")},
    "min": "np.minimum",
    "max": "np.maximum",
    "floordiv": "np.floor_divide",
    "pow": "np.power",
    "atan2": "np.arctan2",
    "div": "divide",
}


def scalar_form(name: str, arguments: Sequence[str]) -> str:
    if name in _SIGNS:
        return f" {_SIGNS[name]} ".join(arguments) if arguments[1:] else _SIGNS[name] + arguments[0]
    return f"{_CALLS.get(name, name)}({', '.join(arguments)})"


@dataclass(frozen=True)
class ArrayForm:
    """A kernel of `linear` with the operation's name. It takes `sizes` of the arguments' shapes."""

    sizes: Callable[..., tuple[int, ...]]
    pulls: tuple[str, ...] = ()  # for each argument, the kernel that adds to its adjoint
    spare: int = 0  # the room that it needs after its result, in copies of its first argument


def _along_last(shape: Shape) -> tuple[int, ...]:
    return math.prod(shape[:-1]), shape[-1]


def _side(shape: Shape) -> tuple[int, ...]:
    return shape[:1]


ARRAY_FORMS = {
    "matmul": ArrayForm(
        lambda left, right: (*_along_last(left), math.prod(right[1:])), ("pull_left", "pull_right")
    ),
    "softmax": ArrayForm(_along_last, ("pull_softmax",)),
    "logsumexp": ArrayForm(_along_last, ("pull_logsumexp",)),
    "inverse": ArrayForm(_side, ("pull_inverse",), 1),
    "logdet": ArrayForm(_side, ("pull_logdet",), 2),
    "cholesky": ArrayForm(_side, ("pull_cholesky",), 1),
    "definite": ArrayForm(_side, spare=1),
    "semidefinite": ArrayForm(_side, spare=1),
}
