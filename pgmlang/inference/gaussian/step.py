"""One step of a square-root Kalman filter. It allocates nothing and inverts no covariance.

A belief is `mean + root @ u` for standard normal `u`. A step is one linear map,

    [readings; next state] = transition @ state + offset + noise @ (more standard normals),

whose first rows are then observed. Written as an *array*, with a row for each quantity and a
column for each standard normal, conditioning is a rotation of the columns to a lower triangle.
Rows that hold the old `u` come out of that rotation as the smoother's backward step.
"""

import math

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.base.kernel import kernel_with
from pgmlang.codegen.rows import multiply, reflect_below
from pgmlang.expr.operations import LOG_ROOT_TWO_PI

ROUNDING = 1e-14  # the share of a row's spread that may be left by cancellation alone
AGREEMENT = 1e-7  # how closely a reading with no noise must match, relative to its size

# For kernels that make no array, and so need count no references.
in_place = kernel_with(_nrt=False, fastmath={"contract"})


def new_array(readings: int, states: int, noises: int, smoothing: bool = False) -> Floats:
    """Room for one step. The last columns stand in for rows that have no spread of their own."""
    rows = readings + states * (1 + smoothing)
    return np.zeros((rows, states + noises + rows))


@in_place
def triangularise_rows(array: Floats, rows: tuple[int, int], used: int, tolerance: float) -> int:
    """Triangularise a range of rows; how many columns are then in use."""
    for row in range(rows[0], rows[1]):
        own = np.uint64(row)  # unsigned, so that no index is tested for being negative
        largest, most, left, settled = own, 0.0, 0.0, 0.0
        for column in range(own, np.uint64(used)):
            square = array[own, column] ** 2
            left += square
            if square > most:
                largest, most = np.uint64(column), square
        for earlier in range(row if tolerance else 0):
            settled += array[own, earlier] ** 2
        if left <= tolerance * tolerance * settled or left < 1e-290:
            largest, length, sign = np.uint64(used), 0.0, 1.0
            used += 1
        else:
            # Reflecting onto the largest entry, a wide prior costs the small entries no digits.
            length, pivot = math.sqrt(left), array[own, largest]
            sign = -math.copysign(1.0, pivot)
            array[own, largest] = pivot - sign * length
            reflect_below(array, row, used, -1 / (left + length * abs(pivot)))
        for below in range(np.uint64(row + 1), np.uint64(len(array))):
            gathered = sign * array[below, largest]
            array[below, largest] = array[below, own]
            array[below, own] = gathered
        for column in range(own, np.uint64(used)):
            array[own, column] = 0.0
        array[own, own] = length
    return used


@in_place
def triangularise(array: Floats, used: int, tolerance: float) -> None:
    """Rotate the columns, of which only the first `used` are not zero, to a lower triangle.

    A row that earlier rows fix to within `tolerance` gets a column of zeros, so that the triangle
    is unique. That takes a spare column for each row.
    """
    triangularise_rows(array, (0, len(array)), used, tolerance)


@in_place
def condition(array: Floats, outputs: int, used: int, values: Floats, tolerance: float) -> float:
    """Triangularise a filled array, leaving out readings that are NaN; their log normaliser.

    The smoother's rows, after the `outputs`, need only fit in the square.
    """
    for row in range(len(values)):
        if values[row] != values[row]:
            for column in range(used):
                array[row, column] = 0.0
    used = triangularise_rows(array, (0, outputs), used, tolerance)
    if used > len(array):
        triangularise_rows(array, (outputs, len(array)), used, tolerance)
    log_normaliser = 0.0
    for row in range(len(values)):
        if array[row, row] > 0:
            log_normaliser -= math.log(array[row, row]) + LOG_ROOT_TWO_PI
    return log_normaliser


@in_place
def spread(
    root: Floats, transition: Floats, noise: Floats, values: Floats, array: Floats, tolerance: float
) -> float:
    """The half of a step that does not depend on the values seen: fill `array` and condition."""
    outputs, states = transition.shape
    for row in range(array.shape[0]):
        for column in range(array.shape[1]):
            array[row, column] = 0.0
    multiply(transition, 0, root, array)
    for row in range(outputs):
        for column in range(noise.shape[1]):
            array[row, states + column] = noise[row, column]
    for row in range(outputs, array.shape[0]):
        array[row, row - outputs] = 1.0
    return condition(array, outputs, states + noise.shape[1], values, tolerance)


@kernel_with(_nrt=False, fastmath={"reassoc", "contract"})
def predict(mean: Floats, transition: Floats, offset: Floats, centre: Floats) -> None:
    """Put the means of the readings and the next state in `centre`."""
    for row in range(len(centre)):
        total = offset[row]
        for state in range(len(mean)):
            total += transition[row, state] * mean[state]
        centre[row] = total


@in_place
def contradicts(value: float, gap: float) -> bool:
    """Whether a reading with no noise is too far from its prediction."""
    return abs(gap) > AGREEMENT * (1 + abs(value))


@in_place
def correct(array: Floats, values: Floats, centre: Floats) -> float:
    """Turn predicted means into standardised surprises and the new mean; the exponent's value."""
    exponent = 0.0
    for row in range(len(values)):
        gap = values[row] - centre[row]
        if array[row, row] > 0:
            centre[row] = surprise = gap / array[row, row]
            exponent -= surprise * surprise / 2
            for below in range(row + 1, len(centre)):
                centre[below] += array[below, row] * surprise
        else:
            if contradicts(values[row], gap):
                exponent = -math.inf
            centre[row] = 0.0
    return exponent


@in_place
def take_belief(array: Floats, centre: Floats, mean: Floats, root: Floats) -> None:
    """Copy out the belief that a finished step holds."""
    readings = len(centre) - len(mean)
    for row in range(len(mean)):
        mean[row] = centre[readings + row]
        for column in range(len(mean)):
            root[row, column] = array[readings + row, readings + column]


@in_place
def kalman_step(
    mean: Floats,
    root: Floats,
    transition: Floats,
    offset: Floats,
    noise: Floats,
    values: Floats,
    array: Floats,
    centre: Floats,
    tolerance: float,
) -> float:
    """Advance `mean` and `root` in place, and return the log density of `values`.

    `array` and `centre` are workspace. `tolerance` is `ROUNDING`, or 0 if no noise is singular.
    """
    log_normaliser = spread(root, transition, noise, values, array, tolerance)
    predict(mean, transition, offset, centre)
    exponent = correct(array, values, centre)
    take_belief(array, centre, mean, root)
    return log_normaliser + exponent
