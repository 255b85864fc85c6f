"""Evaluates over a plate with an axis for each loop, so that shared parts are computed once."""

import math

import numpy as np

from pgmlang.base.arrays import Array, Shape
from pgmlang.expr.affine import box_of
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import Expr, Plate


class Box:
    """A plate's rows. The first loop alone may decide the length of a loop in an expression."""

    def __init__(self, plate: Plate) -> None:
        self.plate = plate
        box = box_of(plate)
        self._loops: list[tuple[Expr, Array]] = []
        self.shape: Shape = tuple(map(len, (box or {}).values()))
        for axis, (symbol, steps) in enumerate(box.items() if box else ()):
            along = [-1 if at == axis else 1 for at in range(len(self.shape))]
            self._loops.append((symbol, np.arange(steps.start, steps.stop).reshape(along)))
        if not self._loops or not math.prod(self.shape):
            self._loops, self.shape = [], (Rows().expand(plate).count,)

    def rows(self, root: Rows) -> Rows:
        if not self._loops:
            return root.expand(self.plate)
        inner = root.widen(dict(self._loops[1:]), len(self._loops) - 1)
        return inner.take(np.zeros(self.shape[0], np.int64), dict(self._loops[:1]))

    def values(self, root: Rows, node: Expr) -> Array:
        """A scalar in every row, with NaN where it has a fault."""
        value, faults = self.rows(root).attempt(node)
        if faults is not None:
            value = np.where(faults, np.nan, value)
        return np.broadcast_to(value, self.shape)
