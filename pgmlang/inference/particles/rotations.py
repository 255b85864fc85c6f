"""A square-root Kalman step for `LANES` particles at once, each with its own map and belief.

The step of a single filter picks a pivot for each row, which lanes cannot do together. Plane
rotations need none: they fold the old root's columns, one by one, into the noises' triangle.
"""

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.kernel import kernel_with
from pgmlang.codegen.elementary import log
from pgmlang.codegen.lanes import LANES, filled, load, square_root, store, where_at_most
from pgmlang.expr.operations import LOG_ROOT_TWO_PI
from pgmlang.inference.gaussian.step import AGREEMENT, ROUNDING
from pgmlang.potentials.kernels import inlined_kernel

_LEAST_SQUARE = 1e-290


@kernel_with(_nrt=False, no_cpython_wrapper=True)
def step_together(
    maps: Floats,
    room: Floats,
    numbers: Floats,
    first: int,
    frame: Floats,
    places: Ints,
    uncounted: int,
    old_first: int,
    new_first: int,
    cells: Ints,
    weight_row: int,
) -> None:
    """Weigh the particles from `first` on by the readings at `places`, and set the `cells`.

    `maps` is [row, column, lane]: each reading and then each cell has an offset, slopes on the old
    cells, and its part of a triangle of noises. For each row, `room` gets the cosines and sines of
    its rotations, its surprise and its scale; its last row has the loadings on the old root.
    """
    rows, readings = len(maps), len(places)
    old, target = maps.shape[1] - 1 - rows, new_first + len(cells)
    logs = load(numbers, (weight_row, first))
    for row in range(rows):
        centre, settled = load(maps, (row, 0, 0)), filled(0.0)
        for cell in range(old):
            centre = centre + load(maps, (row, 1 + cell, 0)) * load(
                numbers, (old_first + cell, first)
            )
        _load_on_root(maps, row, numbers, old_first + old, first, room)
        for earlier in range(row):
            entry = load(maps, (row, 1 + old + earlier, 0))
            for cell in range(old):
                cosine, sine = load(room, (earlier, cell, 0)), load(room, (earlier, old + cell, 0))
                loading = load(room, (rows, cell, 0))
                store(room, (rows, cell, 0), cosine * loading - sine * entry)
                entry = cosine * entry + sine * loading
            settled = settled + entry * entry
            if earlier < readings:
                centre = centre + entry * load(room, (earlier, 2 * old, 0))
            else:
                store(numbers, (target, first), entry)
                target += 1
        store(room, (row, 2 * old, 0), settled)
        _choose_rotations(maps, row, room)
        scale = load(room, (row, 2 * old + 1, 0))
        if row < readings:
            place = places[row]
            value = filled(frame[-1 - place]) if place < 0 else load(numbers, (place, first))
            gap = value - centre
            surprise = where_at_most(scale, 0.0, 0.0, gap / scale)
            store(room, (row, 2 * old, 0), surprise)
            allowed = AGREEMENT * (1.0 + where_at_most(value, 0.0, 0.0 - value, value))
            excess = where_at_most(allowed * allowed, gap * gap, np.inf, 0.0)
            logs = logs - where_at_most(scale, 0.0, excess, 0.0)
            if row >= uncounted:
                _take_logs(room, row, 2 * old + 1)
                cost = 0.5 * surprise * surprise + load(room, (row, 2 * old + 1, 0))
                logs = logs - where_at_most(scale, 0.0, 0.0, cost + LOG_ROOT_TWO_PI)
            centre = surprise
        else:
            store(numbers, (target, first), scale)
            target += 1
            store(numbers, (new_first + row - readings, first), centre)
            if cells[row - readings] >= 0:
                store(numbers, (cells[row - readings], first), centre)
        logs = where_at_most(0.0 * centre + 0.0 * scale, 0.0, logs, -np.inf)  # unless finite
    store(numbers, (weight_row, first), logs)


@inlined_kernel
def _load_on_root(
    maps: Floats, row: int, numbers: Floats, root_first: int, first: int, room: Floats
) -> None:
    """A row's slopes times the old root, whose lower triangle lies row by row."""
    rows = len(maps)
    old = maps.shape[1] - 1 - rows
    for column in range(old):
        total, at = filled(0.0), root_first + column * (column + 3) // 2
        for cell in range(column, old):
            total = total + load(maps, (row, 1 + cell, 0)) * load(numbers, (at, first))
            at += cell + 1
        store(room, (rows, column, 0), total)


@inlined_kernel
def _choose_rotations(maps: Floats, row: int, room: Floats) -> None:
    """Those that fold a row's loadings into its own noise, and the scale that this then has.

    The place of its surprise holds the square of the spread that earlier rows explain. Loadings
    that are mere rounding beside that count as 0.
    """
    rows = len(maps)
    old, left = maps.shape[1] - 1 - rows, filled(0.0)
    for cell in range(old):
        left = left + load(room, (rows, cell, 0)) * load(room, (rows, cell, 0))
    rounding = ROUNDING**2 * load(room, (row, 2 * old, 0))
    scale = load(maps, (row, 1 + old + row, 0))
    square = scale * scale
    for cell in range(old):
        loading = where_at_most(left, rounding, 0.0, load(room, (rows, cell, 0)))
        square = square + loading * loading
        length = square_root(square)
        inverse = where_at_most(square, _LEAST_SQUARE, 0.0, 1.0 / length)
        store(room, (row, cell, 0), where_at_most(square, _LEAST_SQUARE, 1.0, scale * inverse))
        store(room, (row, old + cell, 0), loading * inverse)
        scale = where_at_most(square, _LEAST_SQUARE, 0.0, length)
    store(room, (row, 2 * old + 1, 0), scale)


@inlined_kernel
def _take_logs(room: Floats, row: int, column: int) -> None:
    for lane in range(LANES):
        room[np.uint64(row), np.uint64(column), lane] = log(
            room[np.uint64(row), np.uint64(column), lane]
        )
