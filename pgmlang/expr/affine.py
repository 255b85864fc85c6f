"""Indices and plates in closed form, so that a regular model is understood without its rows."""

from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Array
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import Apply, Constant, Count, Data, Expr, Loop, Plate, Symbol


@dataclass(frozen=True)
class Affine:
    """`offset` plus a whole multiple, never 0, of each of some symbols."""

    slopes: dict[Symbol, int]
    offset: int

    def __add__(self, other: "Affine") -> "Affine":
        symbols = self.slopes | other.slopes
        sums = {s: self.slopes.get(s, 0) + other.slopes.get(s, 0) for s in symbols}
        return Affine({s: slope for s, slope in sums.items() if slope}, self.offset + other.offset)

    def __mul__(self, factor: int) -> "Affine":
        slopes = {symbol: slope * factor for symbol, slope in self.slopes.items() if factor}
        return Affine(slopes, self.offset * factor)

    def __sub__(self, other: "Affine") -> "Affine":
        return self + other * -1


def affine(node: Expr) -> Affine | None:
    """An integer expression as an affine form, if it is one."""
    if node.kind != "int" or node.shape or node.random:
        return None
    if isinstance(node, Symbol):
        return Affine({node: 1}, 0)
    if isinstance(node, Constant) or (isinstance(node, Data) and node.missing is None):
        return Affine({}, int(node.value))
    if not isinstance(node, Apply) or node.name not in ("add", "neg", "mul"):
        return None
    total = Affine({}, {"add": 0, "neg": -1, "mul": 1}[node.name])
    for child in node.children:
        term = affine(child)
        if term is None or (node.name == "mul" and term.slopes and total.slopes):
            return None
        if node.name == "add":
            total += term
        else:
            total = term * total.offset if term.slopes else total * term.offset
    return total


Box = dict[Symbol, range]  # in the order of the loops

MAX_BOX_LOOPS = 16  # each takes an axis, of NumPy's 64
# For `form <comparison> 0`, the least and the most that the form may be.
_LIMITS = {"lt": (None, -1), "le": (None, 0), "eq": (0, 0), "ge": (0, None), "gt": (1, None)}


def box_of(plate: Plate) -> Box | None:
    """The range of each loop, if the rows are all their combinations: `if i > 0` is allowed."""
    box: Box = {}
    for clause in plate:
        if isinstance(clause, Count):
            return None
        if isinstance(clause, Loop):
            start, stop = affine(clause.start), affine(clause.stop)
            if not start or not stop or start.slopes or stop.slopes:
                return None
            box[clause.symbol] = range(start.offset, stop.offset)
        elif not _narrow(box, clause.condition):
            return None
    return box if len(box) <= MAX_BOX_LOOPS else None


def _narrow(box: Box, condition: Expr) -> bool:
    if not isinstance(condition, Apply):
        return False
    if condition.name == "and":
        return all(_narrow(box, part) for part in condition.children)
    if condition.name not in _LIMITS:
        return False
    left, right = map(affine, condition.children)
    if not left or not right or len((form := left - right).slopes) != 1:
        return False
    ((symbol, slope),) = form.slopes.items()
    if abs(slope) != 1 or symbol not in box:
        return False
    low, high = (
        None if n is None else (n - form.offset) * slope for n in _LIMITS[condition.name][::slope]
    )
    start, stop = box[symbol].start, box[symbol].stop
    box[symbol] = range(
        start if low is None else max(start, low), stop if high is None else min(stop, high + 1)
    )
    return True


def box_rows(box: Box) -> Rows:
    """A batch axis for each loop after one of length 1, so that `i - 1` costs only `i`'s length."""
    bound: dict[Expr, Array] = {}
    for axis, (symbol, steps) in enumerate(box.items(), 1):
        shape = [len(steps) if at == axis else 1 for at in range(len(box) + 1)]
        bound[symbol] = np.arange(steps.start, steps.stop).reshape(shape)
    return Rows(bound, rank=len(box) + 1)
