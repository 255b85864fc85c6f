"""Hands out addresses in one block of memory, reusing the holes that dropped tables leave."""

import numpy as np

from pgmlang.base.arrays import Ints
from pgmlang.potentials.kernels import inner_kernel

# Each row of `holes` is a start and an end. The HEAD row is their COUNT, and the HIGHEST end used.
HEAD = 0
COUNT, HIGHEST = range(2)
_MOST_HOLES = 32
_ENDLESS = 1 << 62
_UNUSED = np.array([(1, 0)] + [(0, _ENDLESS)] * _MOST_HOLES)


def new_holes() -> Ints:
    return _UNUSED.copy()


@inner_kernel
def allocate(holes: Ints, size: int) -> int:
    """Take the tightest hole."""
    best, least = 0, _ENDLESS + 1
    for hole in range(1, holes[HEAD, COUNT] + 1):
        room = holes[hole, 1] - holes[hole, 0]
        if size <= room < least:
            best, least = hole, room
    address: int = holes[best, 0]
    holes[best, 0] += size
    holes[HEAD, HIGHEST] = max(holes[HEAD, HIGHEST], address + size)
    if least == size:
        last = holes[HEAD, COUNT]
        holes[best, 0], holes[best, 1], holes[HEAD, COUNT] = (
            holes[last, 0],
            holes[last, 1],
            last - 1,
        )
    return address


@inner_kernel
def release(holes: Ints, start: int, size: int) -> None:
    """Make a hole, joined to its neighbours. If there are too many, the smallest is forgotten."""
    end, kept, smallest = start + size, 0, 1
    for hole in range(1, holes[HEAD, COUNT] + 1):
        if holes[hole, 1] == start:
            start = holes[hole, 0]
        elif holes[hole, 0] == end:
            end = holes[hole, 1]
        else:
            kept += 1
            holes[kept, 0], holes[kept, 1] = holes[hole, 0], holes[hole, 1]
            if holes[kept, 1] - holes[kept, 0] < holes[smallest, 1] - holes[smallest, 0]:
                smallest = kept
    holes[HEAD, COUNT] = min(kept + 1, _MOST_HOLES)
    if kept < _MOST_HOLES:
        holes[kept + 1, 0], holes[kept + 1, 1] = start, end
    elif end - start > holes[smallest, 1] - holes[smallest, 0]:
        holes[smallest, 0], holes[smallest, 1] = start, end
