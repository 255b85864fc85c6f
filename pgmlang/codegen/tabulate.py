"""Expressions that read no variable are worked out once, with NumPy, for all their rows."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Array, Bools
from pgmlang.base.errors import Error
from pgmlang.codegen.intervals import Interval
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import Constant, Data, Expr, Symbol, nodes_of

_SMALL = 1 << 14  # entries of a table that is worth having whatever it is made from
_LARGEST = 1 << 25


class Table(NamedTuple):
    values: Array  # an axis for each symbol, and then the expression's own
    sound: Bools | None  # over the symbols' axes; None if there is no fault


def tabulated(node: Expr, intervals: Mapping[Symbol, Interval]) -> Table | None:
    """The value for all that the symbols may be, unless that is out of proportion."""
    spans = [high - low + 1 for low, high in intervals.values()]
    if any(symbol.kind != "int" for symbol in intervals) or not math.prod(spans) <= _LARGEST:
        return None
    sizes = [int(span) for span in spans]
    count = math.prod(sizes)
    entries = count * math.prod(node.shape)
    if sizes and entries > max(_SMALL, 4 * max(sizes)) and entries > 4 * _largest_input(node):
        return None
    positions = np.indices(sizes).reshape(len(sizes), count)
    columns = zip(intervals.items(), positions, strict=True)
    rows = Rows({symbol: column + int(low) for (symbol, (low, _)), column in columns}, count)
    try:
        values, faults = rows.attempt(node)
    except Error:  # a loop's bounds fail for some of these rows, which the model need not have
        return None
    values = np.broadcast_to(values, (count, *node.shape)).reshape((*sizes, *node.shape))
    if faults is None or not faults.any():
        return Table(values, None)
    return Table(values, np.broadcast_to(faults == 0, count).reshape(sizes))


def _largest_input(root: Expr) -> int:
    return max((n.value.size for n in nodes_of(root) if isinstance(n, Constant | Data)), default=0)
