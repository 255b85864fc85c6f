"""Several arrays in the one array of integers that a move has."""

import numpy as np

from pgmlang.base.arrays import Array, Ints, starts_of
from pgmlang.base.kernel import kernel_with


def packed(*arrays: Array) -> Ints:
    starts = len(arrays) + 1 + starts_of(np.array([len(array) for array in arrays]))
    return np.concatenate([starts, *arrays], dtype=np.int64)


@kernel_with(no_cpython_wrapper=True, _nrt=False, inline="always")
def part(ints: Ints, position: int) -> Ints:
    """One of the arrays that were `packed`."""
    return ints[ints[position] : ints[position + 1]]
