"""The steps of the extended and the unscented Kalman filter, in square-root form.

`joint` has a line for each row of a slice and a column for each standard normal, as in the Kalman
step. A stage adds lines: by its derivatives, or by differences between sigma points, whose
curvature becomes more noise. Conditioning on the readings is then the Kalman filter's own.
"""

import math
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats, Ints
from pgmlang.base.kernel import kernel
from pgmlang.codegen.natives import invoke
from pgmlang.inference.gaussian.smoother import keep
from pgmlang.inference.gaussian.step import (
    ROUNDING,
    condition,
    correct,
    take_belief,
    triangularise_rows,
)
from pgmlang.potentials.kernels import inlined_kernel

READINGS = -1  # the function's index for the readings; 2s is stage s, and 2s + 1 its means alone
STAGE_FIELDS = 8


@inlined_kernel
def _nearest_turn(angle: float) -> float:
    return float(angle - 2 * np.pi * np.floor(angle / (2 * np.pi) + 0.5))


@inlined_kernel
def _move(source: Floats, line: int, target: Floats, place: int, used: int) -> None:
    """Copy the first `used` numbers of a line. Unsigned indices are not tested for their sign."""
    for column in range(np.uint64(used)):
        target[np.uint64(place), column] = source[np.uint64(line), column]


@inlined_kernel
def _turn(
    joint: Floats,
    lines: Ints,
    start: int,
    reads: int,
    others: int,
    first_old: int,
    spare: Floats,
    used: int,
) -> int:
    """Rotate the lines that are read to a triangle; the others, and those from `first_old` on,
    follow. Returns how many columns are then in use."""
    count = reads + others
    size = count + len(joint) - first_old
    # While the followers are few, it pays to gather them into few columns too.
    turned = size if size <= 2 * reads else reads
    for at in range(size):
        line = lines[start + at] if at < count else first_old + at - count
        _move(joint, line, spare, at, used + turned)
    used = triangularise_rows(spare[:size], (0, turned), used, ROUNDING)
    for at in range(size):
        _move(spare, at, joint, lines[start + at] if at < count else first_old + at - count, used)
    return size if turned == size else used


@kernel
def advance(
    function: Any,
    stages: Ints,
    listed: Ints,
    last: Ints,
    angular: Bools,
    inherited: int,
    scaling: Floats,
    frames: Floats,
    mean: Floats,
    root: Floats,
    result: Floats,
    work: Floats,
    stream: Array,
    point: Floats,
    joint: Floats,
    array: Floats,
    readings: int,
    centres: Floats,
    roots: Floats,
    backs: Floats,
) -> tuple[int, float]:
    """Take a step for each frame. Returns how many succeeded, and their log weight.

    A line of `stages` holds: where in `listed` are the rows that the stage reads, their count, the
    count of the others after them that are still needed, the first row that it makes, their count,
    the count of its noises, its offset in `result`, and whether it takes sigma points. `last` are
    the rows read and then those carried. `scaling` is alpha, beta, and kappa or NaN.
    """
    states, first_old, total = len(mean), len(point), 0.0
    values, centre = np.full(centres.shape[1] - states, np.nan), np.zeros(centres.shape[1])
    spare, frame = np.empty_like(joint), np.empty(frames.shape[1])
    flat_joint, flat_array = (
        joint.reshape(-1),
        array.reshape(-1),
    )  # cleared sooner than line by line
    for time in range(len(frames)):
        for column in range(len(frame)):
            frame[column] = frames[time, column]
        for at in range(len(flat_joint)):
            flat_joint[at] = 0.0
        for at in range(len(flat_array)):
            flat_array[at] = 0.0
        for row in range(inherited):
            point[row] = mean[row]
            for column in range(row + 1):
                joint[row, column] = root[row, column]
        for row in range(first_old, len(joint)):
            joint[row, row - first_old] = 1.0
        used = max(inherited, len(joint) - first_old)
        for stage in range(len(stages)):
            start, reads, first = stages[stage, 0], stages[stage, 1], stages[stage, 3]
            count, noises, offset = stages[stage, 4], stages[stage, 5], stages[stage, 6]
            width = 1 + reads + noises
            size = abs(invoke(function, point, frame, result, work, stream, 2 * stage))
            for at in range(count * width):
                size += abs(result[offset + at])
            if not size < np.inf:
                return time, total
            for at in range(count):
                point[first + at] = result[offset + at * width]
            if stages[stage, 7]:
                if stage > 0 or listed[start + reads - 1] >= reads:
                    used = _turn(
                        joint, listed, start, reads, stages[stage, 2], first_old, spare, used
                    )
                if not _sample(
                    function, stages, stage, listed, angular, scaling, frame, result, work, stream,
                    point, joint, spare, used,
                ):  # fmt: skip
                    return time, total
                used += reads
            else:
                for at in range(count):
                    for read in range(reads):
                        slope, line = result[offset + at * width + 1 + read], listed[start + read]
                        for column in range(used if slope != 0 else 0):
                            joint[first + at, column] += slope * joint[line, column]
            for at in range(count):
                for noise in range(noises):
                    joint[first + at, used + noise] = result[
                        offset + at * width + 1 + reads + noise
                    ]
            used += noises
        total += invoke(function, point, frame, result, work, stream, READINGS)
        _lay_out(joint, point, last, angular, readings, result, values, array, centre, used)
        total += condition(array, len(centre), used, values, ROUNDING)
        total += correct(array, values, centre)
        take_belief(array, centre, mean, root)
        keep(array, time, roots, backs)
        for at in range(len(centre)):
            centres[time, at] = centre[at]
    return len(frames), total


@inlined_kernel
def _lay_out(
    joint: Floats,
    point: Floats,
    last: Ints,
    angular: Bools,
    readings: int,
    result: Floats,
    values: Floats,
    array: Floats,
    centre: Floats,
    used: int,
) -> None:
    """Fill the Kalman step's array, which may have room for more readings and states than ours."""
    for place in range(len(array)):
        at = place if place < len(values) else place - len(values) + readings
        if place >= len(centre):
            _move(joint, len(point) + place - len(centre), array, place, used)
        elif at < (readings if place < len(values) else len(last)):
            _move(joint, last[at], array, place, used)
            centre[place] = point[last[at]]
        else:
            centre[place] = 0.0
    for at in range(readings):
        values[at] = result[at]
        if angular[last[at]]:
            values[at] = centre[at] + _nearest_turn(result[at] - centre[at])


@inlined_kernel
def _sample(
    function: Any,
    stages: Ints,
    stage: int,
    listed: Ints,
    angular: Bools,
    scaling: Floats,
    frame: Floats,
    result: Floats,
    work: Floats,
    stream: Array,
    point: Floats,
    joint: Floats,
    spare: Floats,
    used: int,
) -> bool:
    """The unscented transform, along the first columns, which alone move the rows that are read."""
    start, reads, first = stages[stage, 0], stages[stage, 1], stages[stage, 3]
    count, offset, width = stages[stage, 4], stages[stage, 6], 1 + reads + stages[stage, 5]
    alpha, beta = scaling[0], scaling[1]
    kappa = scaling[2] if scaling[2] == scaling[2] else max(3.0 - reads, 0.0)
    reach = alpha * math.sqrt(reads + kappa)
    for read in range(reads):
        spare[read, 0] = point[listed[start + read]]
    for column in range(reads):
        for side in (1.0, -1.0):
            for read in range(reads):
                line = listed[start + read]
                point[line] = spare[read, 0] + side * reach * joint[line, column]
            size = abs(invoke(function, point, frame, result, work, stream, 2 * stage + 1))
            for at in range(count):
                change = result[offset + at * width] - point[first + at]
                change = (_nearest_turn(change) if angular[first + at] else change) / (2 * reach)
                joint[first + at, column] += side * change
                joint[first + at, used + column] += change
                size += abs(change)
            if not size < np.inf:
                return False
    for read in range(reads):
        point[listed[start + read]] = spare[read, 0]
    # Taking this share of the mean's shift off each curvature gives the central point its weight,
    # which may be negative, without a covariance ever being formed.
    share = (1 - math.sqrt(max(1 + (beta - alpha**2) * reads / reach**2, 0.0))) / reads
    for row in range(first, first + count):
        shift = 0.0
        for column in range(used, used + reads):
            shift += joint[row, column]
        point[row] += shift / reach
        for column in range(used, used + reads):
            joint[row, column] -= share * shift
    return True
