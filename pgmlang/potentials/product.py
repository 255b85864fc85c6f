"""The one operation of elimination: multiply two tables, and sum or maximise onto a third."""

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.kernel import kernel_with
from pgmlang.potentials.axes import LEFT, LENGTH, RESULT, RIGHT, advance, lean_kernel

_FEWEST_FOR_BLOCKS = 96  # entries, below which setting up blocks costs more than it gains
_GOOD_BLOCK = 128
_LONGEST_BLOCK = 2048
_BUFFERS = 1 << 15
_NEGLIGIBLE = -37.0  # the log of a term that rounding would lose

# How a table lies along a block: side by side, as one number, or any other way.
_DENSE, _CONSTANT, _SCATTERED = range(3)

_vector_kernel = kernel_with(_nrt=False, fastmath={"reassoc", "contract", "nnan", "nsz"})


def new_buffers(largest: int) -> tuple[Floats, Ints]:
    """Room to spread out blocks of products of up to `largest` entries, and their offsets."""
    block = max(min(largest, _LONGEST_BLOCK), 1)
    return np.empty((3, min(max(largest, 1), _BUFFERS // 2))), np.empty((5, block), np.int64)


def scratch_bytes(largest: int) -> int:
    """What one thread needs beside the tables: the buffers, the axes and Python's own objects."""
    return 24 * min(largest, _BUFFERS // 2) + 40 * min(largest, _LONGEST_BLOCK) + 12_000


@lean_kernel
def multiply(
    work: Floats,
    axes: Ints,
    count: int,
    result: int,
    left: int,
    right: int,
    maximise: bool,
    in_logs: bool,
    buffers: Floats,
    offsets: Ints,
) -> None:
    """Overwrite the table at `work[result]` with the product of the other two, reduced onto it."""
    total = kept = 1
    for axis in range(count):
        total *= axes[axis, LENGTH]
        if axes[axis, RESULT]:
            kept *= axes[axis, LENGTH]
    length = axes[0, LENGTH]
    if not in_logs and total >= _FEWEST_FOR_BLOCKS and length <= _LONGEST_BLOCK:
        _multiply_blocks(work, axes, count, total, result, left, right, maximise, buffers, offsets)
        return
    for entry in range(kept):
        work[np.uint64(result + entry)] = -np.inf if in_logs else 0.0
    result_step, left_step, right_step = axes[0, RESULT], axes[0, LEFT], axes[0, RIGHT]
    outer = np.int64(1)
    while total > 0:
        for state in range(length):
            at = np.uint64(result + state * result_step)
            first = work[np.uint64(left + state * left_step)]
            second = work[np.uint64(right + state * right_step)]
            term = first + second if in_logs else first * second
            if maximise:
                work[at] = max(work[at], term)
            elif not in_logs:
                work[at] += term
            elif term > -np.inf:
                gap = -abs(work[at] - term)
                work[at] = max(work[at], term)
                if gap > _NEGLIGIBLE:
                    work[at] += np.log(1.0 + np.exp(gap))
        result, left, right = advance(axes, outer, count, result, left, right)
        total -= length


@_vector_kernel
def _multiply_blocks(
    work: Floats,
    axes: Ints,
    count: int,
    total: int,
    result: int,
    left: int,
    right: int,
    maximise: bool,
    buffers: Floats,
    offsets: Ints,
) -> None:
    """Treat the innermost loops as one block, so that all arithmetic is on contiguous vectors.

    An operand that lacks some of the block's variables is spread into a buffer, and the outer loops
    are ordered so that it is reused. Such a result gathers in a buffer, and is then folded.
    """
    inner, block = _choose_block(axes, count, total)
    result_layout = _lay_out(axes, inner, np.int64(RESULT), offsets[0])
    left_layout = _lay_out(axes, inner, np.int64(LEFT), offsets[1])
    right_layout = _lay_out(axes, inner, np.int64(RIGHT), offsets[2])
    terms, end = _order_outer_loops(axes, inner, count, left_layout, right_layout)
    slots = min(terms, buffers.shape[1] // block, offsets.shape[1])
    held = offsets[3:]  # where each slot's block came from; its complement if all zero
    for slot in range(slots):
        held[0, slot] = held[1, slot] = len(work)

    for _ in range(total // (block * terms)):
        into = result
        sums = work[into : into + block] if result_layout == _DENSE else buffers[2, :block]
        for entry in range(block):
            sums[entry] = 0.0
        slot = 0
        for _ in range(terms):
            first, second = work[left:], work[right:]
            nonzero = True
            for side in range(2):
                source = right if side else left
                layout = right_layout if side else left_layout
                if layout == _CONSTANT:
                    nonzero &= work[source] != 0.0
                elif layout == _SCATTERED and nonzero:
                    spread = buffers[side, slot * block :]
                    if held[side, slot] != source and held[side, slot] != ~source:
                        seen = False
                        for entry in range(block):
                            value = work[np.uint64(source + offsets[side + 1, entry])]
                            spread[entry] = value
                            seen |= value != 0.0
                        held[side, slot] = source if seen else ~source
                    nonzero = held[side, slot] == source
                    if side:
                        second = spread
                    else:
                        first = spread
            if nonzero:
                _accumulate(sums, first, second, left_layout, right_layout, maximise)
            slot = slot + 1 if slot + 1 < slots else 0
            result, left, right = advance(axes, count, end, result, left, right)
        if result_layout != _DENSE:
            _fold(sums, work[into:], offsets[0], result_layout, maximise)


@lean_kernel
def _choose_block(axes: Ints, count: int, total: int) -> tuple[int, int]:
    """How many loops form a block, and its entries: enough to vectorise, more if they come free."""
    inner, block, regular = 1, axes[0, LENGTH], True
    while inner < count and block * axes[inner, LENGTH] <= _LONGEST_BLOCK:
        for table in range(RESULT, RIGHT + 1):
            regular &= axes[inner, table] == block * axes[0, table]
        enough = block >= _GOOD_BLOCK or block * block >= total
        if not regular and (enough or (inner == 1 and block >= 16)):
            break
        block *= axes[inner, LENGTH]
        inner += 1
    return inner, block


@lean_kernel
def _lay_out(axes: Ints, inner: int, table: int, offsets: Ints) -> int:
    """How a table lies along the block; if it is scattered, also the offset of each entry."""
    dense, constant, block = True, True, 1
    for axis in range(inner):
        dense &= axes[axis, table] == block
        constant &= axes[axis, table] == 0
        block *= axes[axis, LENGTH]
    if dense or constant:
        return _DENSE if dense else _CONSTANT
    offsets[0], block = 0, 1
    for axis in range(inner):
        stride = axes[axis, table]
        for entry in range(block * (axes[axis, LENGTH] - 1)):
            offsets[np.uint64(block + entry)] = offsets[entry] + stride
        block *= axes[axis, LENGTH]
    return _SCATTERED


@lean_kernel
def _order_outer_loops(
    axes: Ints, inner: int, count: int, left_layout: int, right_layout: int
) -> tuple[int, int]:
    """Copy the outer loops to `axes[count:]`: the reduced ones, those that reuse a block, the rest.

    Returns how many terms fall on each block of the result, and where the copy ends.
    """
    terms = left_reuse = right_reuse = 1
    for axis in range(inner, count):
        if axes[axis, RESULT] == 0:
            terms *= axes[axis, LENGTH]
        elif axes[axis, LEFT] == 0:
            left_reuse *= axes[axis, LENGTH]
        elif axes[axis, RIGHT] == 0:
            right_reuse *= axes[axis, LENGTH]
    if left_layout == right_layout:
        reused = LEFT if left_reuse > right_reuse else RIGHT
    else:
        reused = LEFT if left_layout == _SCATTERED or right_layout == _CONSTANT else RIGHT
    end = count
    for turn in range(3):
        for axis in range(inner, count):
            if turn == (0 if axes[axis, RESULT] == 0 else 1 if axes[axis, reused] == 0 else 2):
                for column in range(axes.shape[1]):
                    axes[end, column] = axes[axis, column]
                end += 1
    return terms, end


@_vector_kernel
def _accumulate(
    sums: Floats,
    first: Floats,
    second: Floats,
    first_layout: int,
    second_layout: int,
    maximise: bool,
) -> None:
    if first_layout == _CONSTANT:
        first, second, first_layout, second_layout = second, first, second_layout, first_layout
    if first_layout == _CONSTANT:
        term = first[0] * second[0]
        for entry in range(len(sums)):
            sums[entry] = max(sums[entry], term) if maximise else sums[entry] + term
    elif second_layout == _CONSTANT:
        scale = second[0]
        for entry in range(len(sums)):
            term = first[entry] * scale
            sums[entry] = max(sums[entry], term) if maximise else sums[entry] + term
    else:
        for entry in range(len(sums)):
            term = first[entry] * second[entry]
            sums[entry] = max(sums[entry], term) if maximise else sums[entry] + term


@_vector_kernel
def _fold(sums: Floats, result: Floats, offsets: Ints, layout: int, maximise: bool) -> None:
    """Reduce a block onto the fewer entries that the result has along it."""
    if layout == _CONSTANT:
        total = 0.0
        for entry in range(len(sums)):
            total = max(total, sums[entry]) if maximise else total + sums[entry]
        result[0] = total
        return
    for entry in range(offsets[len(sums) - 1] + 1):
        result[entry] = 0.0
    for entry in range(len(sums)):
        at = np.uint64(offsets[entry])
        result[at] = max(result[at], sums[entry]) if maximise else result[at] + sums[entry]


@lean_kernel
def narrow(axes: Ints, count: int, piece: int, pieces: int) -> tuple[int, int, int, int]:
    """Fix the result's slowest variables, whose sizes multiply to `pieces`, at the `piece`th states.

    Returns how many loops are left, and how far into each table the piece starts.
    """
    result = left = right = 0
    axis = count
    while pieces > 1:
        axis -= 1
        if axes[axis, RESULT]:
            pieces //= axes[axis, LENGTH]
            state = piece // pieces
            piece -= state * pieces
            result += state * axes[axis, RESULT]
            left += state * axes[axis, LEFT]
            right += state * axes[axis, RIGHT]
            axes[axis, LENGTH] = 1
    remaining = 0
    for axis in range(count):
        if axes[axis, LENGTH] > 1:
            for column in range(axes.shape[1]):
                axes[remaining, column] = axes[axis, column]
            remaining += 1
    return max(remaining, 1), result, left, right
