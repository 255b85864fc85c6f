"""Scalar functions for generated code.

A call to the C library stops a loop from using vector instructions, so `exp` and `log` are
written out here. They agree with NumPy's to a few units in the last place.
"""

import math

import numpy as np

from pgmlang.base.kernel import kernel_with
from pgmlang.codegen.natives import inner, instead_of

_inlined = kernel_with(no_cpython_wrapper=True, forceinline=True, fastmath={"contract"})

# The first part has so few bits that its product with an exponent is exact.
_LOG_TWO_HIGH = 0.693145751953125
_LOG_TWO_LOW = 1.42860682030941723212e-6
_BITS_OF_ROOT_HALF = 0x3FE6A09E667F3BCD


@_inlined
def _exp(x: float) -> float:
    bounded = min(x, 710.0) if x > -746.0 else -746.0
    doublings = np.floor(bounded * 1.4426950408889634 + 0.5)
    r = (bounded - doublings * _LOG_TWO_HIGH) - doublings * _LOG_TWO_LOW
    r2 = r * r
    r4 = r2 * r2
    early = (1 / 2 + r * (1 / 6)) + r2 * (1 / 24 + r * (1 / 120))
    middle = (1 / 720 + r * (1 / 5040)) + r2 * (1 / 40320 + r * (1 / 362880))
    late = (1 / 3628800 + r * (1 / 39916800)) + r2 * (1 / 479001600 + r * (1 / 6227020800))
    series = 1.0 + (r + r2 * (early + r4 * (middle + r4 * late)))
    # In two halves, so that each is a normal number.
    half = np.int64(doublings) >> 1
    first = np.int64((half + 1023) << 52).view(np.float64)
    second = np.int64((np.int64(doublings) - half + 1023) << 52).view(np.float64)
    return series * first * second if x == x else x


@_inlined
def _log(x: float) -> float:
    subnormal = x < 2.0**-1000
    bits = np.float64(x * 2.0**100 if subnormal else x).view(np.int64)
    exponent = (bits - _BITS_OF_ROOT_HALF) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (mantissa - 1.0) / (mantissa + 1.0)  # the mantissa's log is 2 artanh(s)
    s2 = s * s
    s4 = s2 * s2
    early = (2 / 3 + s2 * (2 / 5)) + s4 * (2 / 7 + s2 * (2 / 9))
    late = (2 / 11 + s2 * (2 / 13)) + s4 * ((2 / 15 + s2 * (2 / 17)) + s4 * (2 / 19))
    doublings = np.float64(exponent - (100 if subnormal else 0))
    rest = 2.0 * s + (s * s2 * (early + s4 * s4 * late) + doublings * _LOG_TWO_LOW)
    edge = -np.inf if x == 0 else (x if x > 0 else np.nan)
    return doublings * _LOG_TWO_HIGH + rest if (x > 0) & (x < np.inf) else edge


@_inlined
def _log1p(x: float) -> float:
    rounded = 1.0 + x
    lost = (x - (rounded - 1.0)) / rounded
    return _log(rounded) + (lost if lost == lost else 0.0)


exp = instead_of(np.exp, _exp)
log = instead_of(np.log, _log)
log1p = instead_of(np.log1p, _log1p)


@_inlined
def softplus(x: float) -> float:
    return (x if x > 0 else 0.0) + log1p(exp(-abs(x)))


@_inlined
def logistic(x: float) -> float:
    small = exp(-abs(x))
    return (1.0 if x > 0 else small) / (1.0 + small)


@inner
def log1mexp(x: float) -> float:
    if x > -math.log(2):
        return float(np.log(-np.expm1(min(x, 0.0))))
    return float(np.log1p(-np.exp(x)))


@inner
def von_mises_cdf(angle: float, concentration: float) -> float:
    """By the Fourier series, whose ratios of Bessel functions are stable when run downwards."""
    if not (0 <= concentration < np.inf and angle == angle):
        return np.nan
    angle = min(max(angle, -np.pi), np.pi)
    if concentration > 1e6:
        return math.erfc(-math.sqrt(2 * concentration) * math.sin(angle / 2)) / 2
    ratio = series = 0.0
    for order in range(30 + int(10 * math.sqrt(concentration)), 0, -1):
        ratio = concentration / (2 * order + concentration * ratio)
        series = ratio * (math.sin(order * angle) / order + series)
    return min(max(0.5 + (angle / 2 + series) / np.pi, 0.0), 1.0)
