"""Where each element of a variable lies among the steps of a chain."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import Array, Ints, Shape, position_in, ranges
from pgmlang.expr.build import constant, gather
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import Data, Expr
from pgmlang.graph.variables import Variable


@dataclass(frozen=True, eq=False)
class Track:
    """A step is `lane * length + time`, and has some of the elements, numbered by *position*.

    A variable has a time axis, or a `scattered` step for each element, or else is static.
    """

    variable: Variable
    lanes: int
    length: int
    time_axis: int | None = None
    offset: int = 0
    lane_axis: int | None = None
    scattered: Ints | None = None

    @property
    def static(self) -> bool:
        return self.time_axis is None and self.scattered is None

    @cached_property
    def inner_axes(self) -> list[int]:
        axes = range(len(self.variable.axes))
        return [axis for axis in axes if axis not in (self.time_axis, self.lane_axis)]

    @cached_property
    def inner_shape(self) -> Shape:
        """The shape of what one step has."""
        if self.scattered is not None:
            return (int(self.places[1].max(initial=-1)) + 1,)
        return tuple(self.variable.shape[axis] for axis in self.inner_axes)

    @property
    def width(self) -> int:
        return math.prod(self.inner_shape)

    @property
    def times(self) -> range:
        """When it may have elements."""
        if self.time_axis is None:
            return range(self.length)
        return range(self.offset, self.offset + self.variable.shape[self.time_axis])

    @cached_property
    def places(self) -> tuple[Ints, Ints]:
        """The step and the position of each element, flat. A static one's step is its first."""
        if self.scattered is not None:
            counts = np.bincount(self.scattered)
            positions = np.empty_like(self.scattered)
            positions[self.scattered.argsort(kind="stable")] = ranges(0 * counts, counts)
            return self.scattered, positions
        grids = np.broadcast_arrays(
            *np.indices((self.lanes * self.length, self.width), sparse=True)
        )
        return self.arrange(grids[0]).ravel(), self.arrange(grids[1]).ravel()

    def arrange(self, by_step: Array, history: bool = False) -> Array:
        """[step, position, ...] in the variable's shape, with the further axes after it.

        With `history`, a static variable gains a first axis over time.
        """
        rest = by_step.shape[2:]
        if self.scattered is not None:
            return np.asarray(by_step[self.places]).reshape((*self.variable.shape, *rest))
        array = by_step.reshape(self.lanes, self.length, *self.inner_shape, *rest)
        array = array[:, self.times.start : self.times.stop]
        time_axis = -1 if self.time_axis is None and history else self.time_axis
        outer = [self.lane_axis, time_axis]
        array = array[(*(0 if axis is None else slice(None) for axis in outer), ...)]
        axes = [axis for axis in outer if axis is not None] + self.inner_axes
        return array.transpose([*np.argsort(axes).tolist(), *range(len(axes), array.ndim)])

    def indices(self, position: int, lane: Expr, time: Expr) -> list[Expr]:
        """The indices of the element at a position; out of range where a step has none."""
        if self.scattered is not None:
            return [gather(table, [constant(position), lane, time]) for table in self._index_tables]
        found: dict[int | None, Expr] = {self.time_axis: time - self.offset, self.lane_axis: lane}
        inner = map(constant, position_in(self.inner_shape, position))
        found.update(zip(self.inner_axes, inner, strict=True))
        return [found[axis] for axis in range(len(self.variable.axes))]

    @cached_property
    def elements(self) -> Data:
        """[position, lane, time]: the flat element there, or -1."""
        table = np.full((self.width, self.lanes * self.length), -1)
        table[self.places[::-1]] = np.arange(self.variable.size)
        return Data(self.variable.name, table.reshape(-1, self.lanes, self.length))

    @cached_property
    def _index_tables(self) -> list[Data]:
        flat, shape = self.elements.value, self.variable.shape
        parts = np.unravel_index(np.maximum(flat, 0), shape) if shape else ()
        return [Data(self.variable.name, np.where(flat < 0, -1, part)) for part in parts]


def flat_elements(shape: Shape, indices: Sequence[Expr], rows: Rows) -> Ints:
    """The first element that the indices reach in each row, or -1 if they have a fault."""
    flat, inside = np.zeros(rows.count, np.int64), np.ones(rows.count, bool)
    for axis, size in enumerate(shape):
        flat *= size
        if axis < len(indices):
            position, faults = rows.attempt(indices[axis])
            inside &= (position >= 0) & (position < size) & (faults is None or faults == 0)
            flat += position
    return np.where(inside, flat, -1)
