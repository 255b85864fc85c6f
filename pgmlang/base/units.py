"""Amounts of memory and time, as people write and read them."""

import math
import re
from collections.abc import Mapping

from pgmlang.base.errors import OptionError

_BYTES = {"": 1, "b": 1} | {
    prefix + ending: 1024**power
    for power, prefix in enumerate("kmgt", 1)
    for ending in ("", "b", "ib")
}
_SECONDS = {"": 1.0, "s": 1.0, "ms": 1e-3, "m": 60.0, "min": 60.0, "h": 3600.0}


def parse_bytes(amount: str | float) -> int:
    return math.ceil(_parse(amount, _BYTES, "an amount of memory", "2GB or 500MB"))


def parse_seconds(amount: str | float) -> float:
    return _parse(amount, _SECONDS, "a length of time", "20s, 500ms or 5min")


def _parse(amount: str | float, units: Mapping[str, float], what: str, examples: str) -> float:
    found = re.fullmatch(r"\s*(\d*\.?\d+(?:e[+-]?\d+)?)\s*([a-z]*)\s*", str(amount).lower())
    if not found or found[2] not in units or not 0 < float(found[1]) < 1e30:
        raise OptionError(f"'{amount}' is not {what}", hint=f"write it like {examples}")
    return float(found[1]) * units[found[2]]


def show_bytes(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1024
    return f"{count:.3g} TB"


def show_seconds(seconds: float) -> str:
    for unit, length, most in _TIME_UNITS:
        if seconds < most * length:
            return f"{float(f'{seconds / length:.2g}'):g} {unit}"
    return f"{seconds / 3.156e7:.2g} years"


_TIME_UNITS = (
    ("µs", 1e-6, 995),
    ("ms", 1e-3, 995),
    ("s", 1, 120),
    ("minutes", 60, 120),
    ("hours", 3600, 48),
    ("days", 86400, 730),
)
