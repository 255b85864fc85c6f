"""Bounds on values, by which a check that cannot fail is left out of generated code."""

import math
from collections.abc import Sequence
from typing import TypeAlias

Interval: TypeAlias = tuple[float, float]

ANYTHING: Interval = (-math.inf, math.inf)
EITHER: Interval = (0, 1)

_RANGES: dict[str, Interval] = {
    **dict.fromkeys(("logistic", "normal_cdf"), EITHER),
    **dict.fromkeys(("exp", "abs", "sqrt", "softplus"), (0, math.inf)),
}


def interval_of(name: str, arguments: Sequence[Interval]) -> Interval:
    """Of an operation on one or two arguments, where it is not NaN."""
    (low, high), (least, most) = arguments[0], arguments[-1]
    match name:
        case "add" if math.isfinite(low + high) or math.isfinite(least + most):
            return low + least, high + most
        case "mul" if math.isfinite(low + high + least + most):
            corners = low * least, low * most, high * least, high * most
            return min(corners), max(corners)
        case "neg":
            return -high, -low
        case "min" | "and":
            return min(low, least), min(high, most)
        case "max" | "or":
            return max(low, least), max(high, most)
        case "lt":
            return high < least, low < most
        case "le":
            return high <= least, low <= most
        case "gt" | "ge":
            return interval_of(name.replace("g", "l"), arguments[::-1])
    return _RANGES.get(name, ANYTHING)
