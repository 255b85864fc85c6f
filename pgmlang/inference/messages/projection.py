"""Moves numbers between a table and a table over some of its variables, in any order."""

import math
from typing import TypeAlias

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.potentials.kernels import inner_kernel

WEIGHTS, LOGS, MAXIMA = range(3)  # how a table is held and reduced; the last two hold logs
_WHOLE = 32  # entries whose offsets are listed one by one

# A stride for each variable, offsets within a block of entries, the blocks' offsets, spare numbers.
Scratch: TypeAlias = tuple[Ints, Ints, Ints, Floats]


def scratch_for(sizes: Ints, largest: int, largest_part: int) -> Scratch:
    room = min(largest, (math.isqrt(largest) + _WHOLE) * int(sizes.max(initial=1))) + 1
    low, high = np.zeros((2, room), np.int64)
    return np.zeros(len(sizes), np.int64), low, high, np.zeros(largest_part)


@inner_kernel
def _locate(sizes: Ints, scope: Ints, part: Ints, entries: int, scratch: Scratch) -> int:
    """Entry `row * block + k` of the table lies in entry `high[row] + low[k]` of the part."""
    strides, low, high, _ = scratch
    stride = 1
    for axis in range(len(part) - 1, -1, -1):
        strides[part[axis]] = stride
        stride *= sizes[part[axis]]
    block = rows = 1
    for axis in range(len(scope) - 1, -1, -1):
        size, stride = sizes[scope[axis]], strides[scope[axis]]
        strides[scope[axis]] = 0
        if block < _WHOLE or block * block < entries:
            for entry in range(block * (size - 1)):
                low[block + entry] = low[entry] + stride
            block *= size
        else:
            for entry in range(rows * (size - 1)):
                high[rows + entry] = high[entry] + stride
            rows *= size
    return block


@inner_kernel
def project(
    sizes: Ints, scope: Ints, table: Floats, part: Ints, out: Floats, mode: int, scratch: Scratch
) -> None:
    """Write the logs of the table's marginal on `part`."""
    block = _locate(sizes, scope, part, len(table), scratch)
    _, low, high, sums = scratch
    for entry in range(len(out)):
        out[entry], sums[entry] = 0.0 if mode == WEIGHTS else -np.inf, 0.0
    for row in range(len(table) // block):
        terms, base = table[row * block :], high[row]
        if mode == WEIGHTS:
            for entry in range(block):
                sums[np.uint64(base + low[entry])] += terms[entry]
        else:
            for entry in range(block):
                at = np.uint64(base + low[entry])
                out[at] = max(out[at], terms[entry])
    if mode == LOGS:
        for row in range(len(table) // block):
            terms, base = table[row * block :], high[row]
            for entry in range(block):
                at = np.uint64(base + low[entry])
                gap = terms[entry] - out[at]
                if gap > -40.0:
                    sums[at] += np.exp(gap) if gap < 0 else 1.0
    if mode != MAXIMA:
        for entry in range(len(out)):
            out[entry] += np.log(sums[entry])


@inner_kernel
def absorb(
    sizes: Ints, scope: Ints, table: Floats, part: Ints, terms: Floats, mode: int, scratch: Scratch
) -> None:
    """Multiply the table by one over `part`, which is held in the same way."""
    block = _locate(sizes, scope, part, len(table), scratch)
    _, low, high, _ = scratch
    for row in range(len(table) // block):
        out, base = table[row * block :], high[row]
        if mode == WEIGHTS:
            for entry in range(block):
                out[entry] *= terms[np.uint64(base + low[entry])]
        else:
            for entry in range(block):
                out[entry] += terms[np.uint64(base + low[entry])]


@inner_kernel
def normalise(logs: Floats, mode: int) -> float:
    """Take out the log of the sum, or the largest for MAXIMA, and return it."""
    total = -np.inf
    for entry in range(len(logs)):
        total = max(total, logs[entry])
    if total == -np.inf:
        return total
    if mode != MAXIMA:
        weight = 0.0
        for entry in range(len(logs)):
            weight += np.exp(logs[entry] - total)
        total += np.log(weight)
    for entry in range(len(logs)):
        logs[entry] -= total
    return total
