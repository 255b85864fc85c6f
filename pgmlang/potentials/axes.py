"""Nested loops over up to three tables at once, held as one row of `axes` for each loop."""

from typing import TypeAlias

import numpy as np

from pgmlang.base.arrays import Ints
from pgmlang.potentials.kernels import inner_kernel

Positions: TypeAlias = tuple[int, int, int]  # in the result, the left table and the right

# The columns of `axes`: a loop's length, its stride in each table (0 if absent), and its counter.
LENGTH, RESULT, LEFT, RIGHT, COUNTER = range(5)
_MOST_AXES = 64  # each has two states or more


def new_axes() -> Ints:
    """Room for the loops of any table, and for a reordered copy of them."""
    return np.empty((2 * _MOST_AXES, 5), np.int64)


@inner_kernel
def align(axes: Ints, sizes: Ints, result: Ints, left: Ints, right: Ints, lanes: int) -> int:
    """Fill in the loops over the union of three scopes, innermost first, and count them."""
    count = 1
    axes[0, LENGTH] = lanes
    axes[0, RESULT] = axes[0, LEFT] = axes[0, RIGHT] = 1
    axes[0, COUNTER] = 0
    if lanes == 1:
        count = 0
    result_stride = left_stride = right_stride = lanes
    result_end, left_end, right_end = len(result), len(left), len(right)
    while result_end + left_end + right_end > 0:
        in_result = result[result_end - 1] if result_end > 0 else -1
        in_left = left[left_end - 1] if left_end > 0 else -1
        in_right = right[right_end - 1] if right_end > 0 else -1
        variable = max(in_result, in_left, in_right)
        length = sizes[variable]
        if length > 1:
            axes[count, LENGTH] = length
            axes[count, RESULT] = result_stride if in_result == variable else 0
            axes[count, LEFT] = left_stride if in_left == variable else 0
            axes[count, RIGHT] = right_stride if in_right == variable else 0
            axes[count, COUNTER] = 0
            count += 1
        if in_result == variable:
            result_stride *= length
            result_end -= 1
        if in_left == variable:
            left_stride *= length
            left_end -= 1
        if in_right == variable:
            right_stride *= length
            right_end -= 1
    return max(count, 1)


@inner_kernel
def visits(axes: Ints, count: int) -> int:
    """How many times the innermost of the loops runs its body."""
    total = 1
    for axis in range(count):
        total *= axes[axis, LENGTH]
    return total


@inner_kernel
def advance(axes: Ints, first: int, end: int, at: Positions) -> Positions:
    """Take one step of the loops `first..<end`, as an odometer would."""
    result, left, right = at
    while first < end:
        turns = axes[first, COUNTER]
        if turns + 1 < axes[first, LENGTH]:
            axes[first, COUNTER] = turns + 1
            return (
                result + axes[first, RESULT],
                left + axes[first, LEFT],
                right + axes[first, RIGHT],
            )
        axes[first, COUNTER] = 0
        result -= turns * axes[first, RESULT]
        left -= turns * axes[first, LEFT]
        right -= turns * axes[first, RIGHT]
        first += 1
    return result, left, right


@inner_kernel
def stride_in(scope: Ints, sizes: Ints, variable: int) -> int:
    """How far apart the states of `variable` lie in a table of one lane."""
    stride = 1
    for other in scope:
        if other > variable:
            stride *= sizes[other]
    return stride


@inner_kernel
def narrow(axes: Ints, count: int, at: Positions, piece: int, pieces: int) -> tuple[int, Positions]:
    """Fix the result's slowest variables, which have `pieces` joint states, at state `piece`.

    Returns how many loops are left, and where they start.
    """
    result, left, right = at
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
            for column in range(COUNTER + 1):
                axes[remaining, column] = axes[axis, column]
            remaining += 1
    return max(remaining, 1), (result, left, right)
