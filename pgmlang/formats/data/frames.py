"""NumPy arrays, and pandas and Polars objects, known by their methods so as to import neither."""

import numbers
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array
from pgmlang.base.errors import DataError
from pgmlang.formats.data.numerals import quoted
from pgmlang.formats.data.values import Values

PLAIN_TYPES = frozenset({str, bool, int, float, type(None)})


def is_frame(value: Any) -> bool:
    return hasattr(type(value), "columns") and hasattr(type(value), "to_numpy")


def is_series(value: Any) -> bool:
    return hasattr(type(value), "to_numpy") and not is_frame(value)


def index_of(value: Any) -> list[Any] | None:
    """A pandas object's row labels, unless they merely count the rows."""
    index = getattr(value, "index", None)
    if index is None or getattr(index, "nlevels", 0) != 1:
        return None
    if getattr(index, "start", None) == 0 and index.step == 1:
        return None
    return [str(label) if type(label) not in PLAIN_TYPES else label for label in index.tolist()]


def array_of(value: Any) -> Array:
    """An array or a series as a plain array, with NaN or None where a value is missing."""
    if is_series(value):
        array = np.asarray(value.to_numpy())
        if array.dtype.kind in "biuf":
            return array
        if hasattr(value, "isna"):
            array = np.array(value.astype(object).to_numpy())
            array[value.isna().to_numpy()] = None
            return array
        return np.fromiter(value.to_list(), object, len(value))
    array = np.asarray(value)
    mask = getattr(value, "mask", None)
    if mask is None or not mask.any():
        return array
    array = array.astype(np.float64 if array.dtype.kind in "iuf" else object)
    array[mask] = None
    return array


def flat_values(array: Array, origin: str) -> Values:
    if array.dtype.kind in "biuf":
        return array.ravel()
    if array.dtype.kind == "M":
        array = np.where(np.isnat(array), "", array.astype(str))
    return plain_values(array.ravel().tolist(), origin)


def plain_values(values: list[Any], origin: str) -> list[Any]:
    """Single values as str, bool, int, float or None."""
    if set(map(type, values)) <= PLAIN_TYPES:
        return values
    return [value if type(value) in PLAIN_TYPES else _plain(value, origin) for value in values]


def _plain(value: Any, origin: str) -> Any:
    if type(value).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return None
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if type(value) in PLAIN_TYPES:
        return value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, numbers.Number) and not isinstance(value, complex):
        return float(value)  # type: ignore[arg-type]
    if hasattr(value, "isoformat"):
        return value.isoformat().removesuffix("T00:00:00")
    raise DataError(f"{origin}: {quoted(value)} stands where one number or label is due")
