"""The one operation of elimination: multiply two tables, and sum or maximise onto a third."""

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.potentials.axes import COUNTER, LEFT, LENGTH, RESULT, RIGHT, Positions, advance, visits
from pgmlang.potentials.kernels import as_int, inner_kernel, vector_kernel

_FEWEST_FOR_BLOCKS = 96  # entries, below which setting up blocks costs more than it gains
_LONGEST_BLOCK = 2048
_BUFFER = 1 << 14  # entries
_NEGLIGIBLE = -37.0  # the log of a term that rounding would lose

# Nanoseconds to start a block; and for an entry to be spread, folded or fetched from memory.
_BLOCK_COST, _SPREAD_COST, _FOLD_COST, _FETCH_COST = 12.0, 0.35, 0.6, 0.03

# How a table lies along a block: side by side, as one number, or any other way.
_DENSE, _CONSTANT, _SCATTERED = range(3)


def new_buffers(largest: int) -> tuple[Floats, Ints]:
    """Room to spread out blocks of products of up to `largest` entries, and their offsets."""
    block = max(min(largest, _LONGEST_BLOCK), 1)
    return np.empty((3, min(max(largest, 1), _BUFFER))), np.empty((5, block), np.int64)


def scratch_bytes(largest: int) -> int:
    """What one thread needs beside the tables: the buffers, the axes and Python's own objects."""
    return 24 * min(largest, _BUFFER) + 40 * min(largest, _LONGEST_BLOCK) + 12_000


@inner_kernel
def suits_blocks(axes: Ints, count: int) -> bool:
    return bool(visits(axes, count) >= _FEWEST_FOR_BLOCKS and axes[0, LENGTH] <= _LONGEST_BLOCK)


@inner_kernel
def multiply_entries(
    work: Floats, axes: Ints, count: int, at: Positions, maximise: bool, in_logs: bool
) -> None:
    """Overwrite the first table `at` some places in `work` with the reduced product of the rest."""
    result, left, right = at
    total, kept = visits(axes, count), 1
    for axis in range(count):
        kept *= axes[axis, LENGTH] if axes[axis, RESULT] else 1
    length = axes[0, LENGTH]
    for entry in range(kept):
        work[np.uint64(result + entry)] = -np.inf if in_logs else 0.0
    result_step, left_step, right_step = axes[0, RESULT], axes[0, LEFT], axes[0, RIGHT]
    outer = as_int(1)
    while total > 0:
        for state in range(length):
            cell = np.uint64(result + state * result_step)
            first = work[np.uint64(left + state * left_step)]
            second = work[np.uint64(right + state * right_step)]
            term = first + second if in_logs else first * second
            if maximise:
                work[cell] = max(work[cell], term)
            elif not in_logs:
                work[cell] += term
            elif term > -np.inf:
                gap = -abs(work[cell] - term)
                work[cell] = max(work[cell], term)
                if gap > _NEGLIGIBLE:
                    work[cell] += np.log(1.0 + np.exp(gap))
        result, left, right = advance(axes, outer, count, (result, left, right))
        total -= length


@vector_kernel
def multiply_blocks(
    work: Floats,
    axes: Ints,
    count: int,
    at: Positions,
    maximise: bool,
    buffers: Floats,
    offsets: Ints,
) -> None:
    """The same, out of logs, with the innermost loops as one block so that it is all vectors.

    An operand that lacks some of the block's variables is spread into a buffer, and the outer loops
    are ordered so that it is reused. Such a result gathers in a buffer, and is then folded. Blocks
    in which an operand is all zeros are skipped.
    """
    result, left, right = at
    total = visits(axes, count)
    inner, block, reused = _choose_block(axes, count, total, buffers.shape[1])
    result_layout = _lay_out(axes, inner, as_int(RESULT), offsets[0])
    left_layout = _lay_out(axes, inner, as_int(LEFT), offsets[1])
    right_layout = _lay_out(axes, inner, as_int(RIGHT), offsets[2])
    terms, end = _order_outer_loops(axes, inner, count, reused)
    slots = min(terms, buffers.shape[1] // block, offsets.shape[1])
    held = offsets[3:]  # where each slot's block came from; its complement if all zero
    for slot in range(slots):
        held[0, slot] = held[1, slot] = len(work)
    is_dot = result_layout == _CONSTANT
    width = 1 if is_dot else block

    for _ in range(total // (block * terms)):
        into = work[result:]
        sums = into if result_layout == _DENSE or is_dot else buffers[2]
        for entry in range(width):
            sums[entry] = 0.0
        slot = as_int(0)
        for _ in range(terms):
            first, second = work[left:], work[right:]
            wanted = (left_layout != _CONSTANT or first[0] != 0.0) and (
                right_layout != _CONSTANT or second[0] != 0.0
            )
            if wanted and left_layout == _SCATTERED:
                source, first = first, buffers[0, slot * block :]
                wanted = _spread(source, left, offsets[1, :block], first, held[0], slot)
            if wanted and right_layout == _SCATTERED:
                source, second = second, buffers[1, slot * block :]
                wanted = _spread(source, right, offsets[2, :block], second, held[1], slot)
            if wanted and is_dot:
                sums[0] = _dot(sums[0], first, second, block, maximise)
            elif wanted:
                _accumulate(sums, first, second, block, left_layout, right_layout, maximise)
            slot = slot + 1 if slot + 1 < slots else 0
            result, left, right = advance(axes, count, end, (result, left, right))
        if result_layout != _DENSE and not is_dot:
            _fold(sums, into, offsets[0, :block], maximise)


@inner_kernel
def _choose_block(axes: Ints, count: int, total: int, room: int) -> tuple[int, int, int]:
    """The quickest number of loops for a block, its entries, and the operand to reuse."""
    terms = left_reuse = right_reuse = 1.0  # how often the outer loops return to each table's block
    for axis in range(count):
        terms *= 1 if axes[axis, RESULT] else axes[axis, LENGTH]
        left_reuse *= 1 if axes[axis, LEFT] else axes[axis, LENGTH]
        right_reuse *= 1 if axes[axis, RIGHT] else axes[axis, LENGTH]
    best, least, block, scattered = (1, 1, LEFT), np.inf, 1, 0
    for axis in range(count):
        for table in range(RESULT, RIGHT + 1):
            if axes[axis, table] != (block if axes[0, table] else 0):
                scattered |= 1 << table
        block *= axes[axis, LENGTH]
        if block > _LONGEST_BLOCK:
            break
        terms /= 1 if axes[axis, RESULT] else axes[axis, LENGTH]
        left_reuse /= 1 if axes[axis, LEFT] else axes[axis, LENGTH]
        right_reuse /= 1 if axes[axis, RIGHT] else axes[axis, LENGTH]
        fold = _FOLD_COST if scattered >> RESULT & 1 else 0.0
        left = _SPREAD_COST if scattered >> LEFT & 1 else 0.0
        right = _SPREAD_COST if scattered >> RIGHT & 1 else 0.0
        # Reusing a dense block saves only a trip to memory.
        left_saving = (left + _FETCH_COST * (axes[0, LEFT] > 0)) * (1 - 1 / left_reuse)
        right_saving = (right + _FETCH_COST * (axes[0, RIGHT] > 0)) * (1 - 1 / right_reuse)
        cost = _BLOCK_COST / block + fold / terms + (fold + left + right) * 2 * block / total
        cost += left + right - (max(left_saving, right_saving) if terms * block <= room else 0.0)
        if cost < least:
            best, least = (axis + 1, block, LEFT if left_saving > right_saving else RIGHT), cost
    return best


@inner_kernel
def _lay_out(axes: Ints, inner: int, table: int, offsets: Ints) -> int:
    """How a table lies along the block; if it is scattered, also the offset of each entry."""
    dense, constant, block = True, True, 1
    for axis in range(inner):
        dense &= axes[axis, table] == block
        constant &= axes[axis, table] == 0
        block *= axes[axis, LENGTH]
    # The arithmetic allows one table to be constant, and any other counts as scattered.
    for other in range(table + 1, RIGHT + 1):
        constant &= axes[0, other] != 0
    if dense or constant:
        return _DENSE if dense else _CONSTANT
    offsets[0], block = 0, 1
    for axis in range(inner):
        stride = axes[axis, table]
        for entry in range(block * (axes[axis, LENGTH] - 1)):
            offsets[np.uint64(block + entry)] = offsets[entry] + stride
        block *= axes[axis, LENGTH]
    return _SCATTERED


@inner_kernel
def _order_outer_loops(axes: Ints, inner: int, count: int, reused: int) -> tuple[int, int]:
    """Copy the outer loops to `axes[count:]`: those reduced, those that reuse a block, the rest.

    Returns how many terms fall on each block of the result, and where the copy ends.
    """
    terms, end = 1, count
    for turn in range(3):
        for axis in range(inner, count):
            if turn == (0 if axes[axis, RESULT] == 0 else 1 if axes[axis, reused] == 0 else 2):
                for column in range(COUNTER + 1):
                    axes[end, column] = axes[axis, column]
                terms *= 1 if turn else axes[axis, LENGTH]
                end += 1
    return terms, end


@vector_kernel
def _spread(source: Floats, at: int, offsets: Ints, buffer: Floats, held: Ints, slot: int) -> bool:
    """Gather a block into a slot's buffer unless it is there, and tell if any is positive."""
    if held[slot] != at and held[slot] != ~at:
        positive = False
        for entry in range(len(offsets)):
            buffer[entry] = value = source[np.uint64(offsets[entry])]
            positive |= value != 0.0
        held[slot] = at if positive else ~at
    return bool(held[slot] == at)


@vector_kernel
def _dot(total: float, first: Floats, second: Floats, block: int, maximise: bool) -> float:
    if maximise:
        for entry in range(block):
            total = max(total, first[entry] * second[entry])
    else:
        for entry in range(block):
            total += first[entry] * second[entry]
    return total


@vector_kernel
def _accumulate(
    sums: Floats,
    first: Floats,
    second: Floats,
    block: int,
    first_layout: int,
    second_layout: int,
    maximise: bool,
) -> None:
    if first_layout == _CONSTANT or second_layout == _CONSTANT:
        vector, scale = (second, first[0]) if first_layout == _CONSTANT else (first, second[0])
        for entry in range(block):
            term = vector[entry] * scale
            sums[entry] = max(sums[entry], term) if maximise else sums[entry] + term
    else:
        for entry in range(block):
            term = first[entry] * second[entry]
            sums[entry] = max(sums[entry], term) if maximise else sums[entry] + term


@vector_kernel
def _fold(sums: Floats, result: Floats, offsets: Ints, maximise: bool) -> None:
    """Reduce a block onto the fewer entries that the result has along it."""
    for entry in range(offsets[len(offsets) - 1] + 1):
        result[entry] = 0.0
    for entry in range(len(offsets)):
        at = np.uint64(offsets[entry])
        result[at] = max(result[at], sums[entry]) if maximise else result[at] + sums[entry]
