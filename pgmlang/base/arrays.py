"""Array types, and the few operations on ragged arrays that every layer needs."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Bools: TypeAlias = NDArray[np.bool_]
Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
Shape: TypeAlias = tuple[int, ...]

NO_INTS: Ints = np.zeros(0, np.int64)


def starts_of(lengths: Array) -> Ints:
    """Where each of some consecutive runs starts, and then where the last one ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=starts[1:])
    return starts


def ranges(first: Ints, lengths: Ints) -> Ints:
    """`first[k], first[k] + 1, ...` for `lengths[k]` steps, for each k in turn."""
    starts = starts_of(lengths)
    joined: Ints = np.arange(starts[-1]) + (first - starts[:-1]).repeat(lengths)
    return joined


def join(parts: list[Ints]) -> Ints:
    """Concatenate integer arrays, of which there may be none."""
    return np.concatenate([NO_INTS, *parts])


def position_in(shape: Shape, flat: int) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(flat, shape)))


def plain(array: Array) -> Any:
    """A scalar as a Python value, and any other array as it is."""
    return array if np.ndim(array) else np.asarray(array).item()
