"""Evaluates an expression at every joint state of the elements that it reads, for many rows."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints, Shape
from pgmlang.base.errors import Error, NotApplicable
from pgmlang.expr.evaluate import DTYPES, Rows
from pgmlang.expr.nodes import Expr, Kind, Symbol
from pgmlang.views.tables.space import StateSpace

MAX_TABLE_ENTRIES = 1 << 25
MAX_FAMILY_ENTRIES = 1 << 27
_ENTRIES_AT_ONCE = 1 << 20


class Slot(Symbol):
    """The value of one element in each row. `ids` has one entry if all rows read the same."""

    __slots__ = ("ids", "most_states", "serial", "sound")
    _serials = itertools.count()

    def __init__(self, ids: Ints, kind: Kind, most_states: int) -> None:
        super().__init__("", kind=kind)
        self.ids = ids
        self.most_states = most_states
        self.serial = next(Slot._serials)  # sets have no order, and plans must be repeatable
        self.sound = Soundness(self)


class Soundness(Symbol):
    """Whether a slot's element is in any state but the one that stands for a fault."""

    __slots__ = ("slot",)

    def __init__(self, slot: Slot) -> None:
        super().__init__("", kind="bool")
        self.slot = slot


def slots_of(*expressions: Expr) -> set[Slot]:
    free = (symbol for expression in expressions for symbol in expression.free)
    return {s.slot if isinstance(s, Soundness) else s for s in free if isinstance(s, _OF_ELEMENTS)}


_OF_ELEMENTS = (Slot, Soundness)


def entries_of(*expressions: Expr) -> int:
    """At most how many joint states one row has."""
    return math.prod(slot.most_states for slot in slots_of(*expressions))


@dataclass
class Grid:
    """Rows whose tables have one shape. `values` is [row, entry], with one row if all agree."""

    rows: Ints
    scope: Ints  # [row, axis]; elements with one state have no axis
    shape: Shape
    values: Floats
    faults: Ints | None  # in the shape of `values`
    evaluator: Rows

    def error(self, row: int, entry: int) -> Error | None:
        """The fault at an entry, if there is one."""
        if self.faults is None:
            return None
        fault = self.evaluator.first_fault(self.faults[row % len(self.faults), entry : entry + 1])
        return fault and fault[1]


def tabulate(
    expression: Expr, rows: Rows, live: Ints, space: StateSpace, last: Slot | None = None
) -> Iterator[Grid]:
    """The tables of a scalar expression over slots in the `live` rows, with `last` fastest."""
    slots = sorted(slots_of(expression) - {last}, key=lambda slot: slot.serial)
    slots += [last] if last else []
    columns = [np.broadcast_to(slot.ids, rows.count)[live] for slot in slots]
    layouts = _layouts(columns, space)
    by_row = any(not isinstance(symbol, _OF_ELEMENTS) for symbol in expression.free)
    for group in groups(layouts, len(live)):
        layout = [int(column[group[0]]) for column in layouts]
        axes = [k for k, size in enumerate(layout) if size > 1]
        shape = tuple(layout[k] for k in axes)
        starts = [_collapsed(space.starts[column[group]]) for column in columns]
        shared = not by_row and all(len(start) == 1 for start in starts)
        refuse_large(shape, 1 if shared else len(group))
        step = len(group) if shared else max(1, _ENTRIES_AT_ONCE // math.prod(shape))
        for first in range(0, len(group), step):
            part = slice(first, first + step)
            bound: dict[Expr, Array] = {}
            for k, (slot, start) in enumerate(zip(slots, starts, strict=True)):
                own = k if layout[k] > 0 else -layout[k]
                extents = [
                    size if axis == own else 1 for axis, size in zip(axes, shape, strict=True)
                ]
                numbers = space.pool[
                    (start if len(start) == 1 else start[part])[:, None] + np.arange(layout[own])
                ].reshape(-1, *extents)
                bound[slot.sound] = sound = ~np.isnan(numbers)
                bound[slot] = np.where(sound, numbers, 0).astype(DTYPES[slot.kind])
            chosen = group[part]
            evaluator = rows.take(live[chosen]).widen(bound, len(shape))
            scope = np.array([columns[k][chosen] for k in axes], np.int64).reshape(-1, len(chosen))
            yield Grid(
                live[chosen], scope.T, shape, *_values(expression, evaluator, shape), evaluator
            )


def _values(expression: Expr, evaluator: Rows, shape: Shape) -> tuple[Floats, Ints | None]:
    value, faults = evaluator.attempt(expression)
    evaluator.forget()
    if faults is not None and not faults.any():
        faults = None
    count = max(len(value), 1 if faults is None else len(faults))

    def flat(array: Array) -> Array:
        return np.broadcast_to(array, (count, *shape)).reshape(count, -1)

    values = flat(value).astype(np.float64)
    return (_collapsed(values), None) if faults is None else (values, flat(faults))


def _layouts(columns: Sequence[Ints], space: StateSpace) -> list[Ints]:
    """For each slot and row, the element's size, or minus the later slot that holds it too."""
    layouts = [space.sizes[column] for column in columns]
    spans = [(int(c.max(initial=-1)), int(c.min(initial=1 << 62, where=c >= 0))) for c in columns]
    for early, late in itertools.combinations(range(len(columns)), 2):
        if spans[early][0] >= spans[late][1] and spans[late][0] >= spans[early][1]:
            repeated = (columns[early] == columns[late]) & (layouts[late] > 1)
            layouts[early][repeated] = -late
    return layouts


def groups(columns: Sequence[Array], count: int) -> list[Ints]:
    """The rows `0..<count`, grouped by their values in all the columns."""
    varying = [column for column in columns if len(_collapsed(column)) > 1]
    if not varying:
        return [np.arange(count)] if count else []
    order = np.lexsort(varying)
    changes = np.any([np.diff(column[order]) != 0 for column in varying], axis=0)
    return np.split(order, np.flatnonzero(changes) + 1)


def _collapsed(array: Array) -> Array:
    return array[:1] if len(array) > 1 and (array == array[0]).all() else array


def refuse_large(shape: Shape, count: int) -> None:
    entries = math.prod(shape)
    if entries > MAX_TABLE_ENTRIES:
        raise NotApplicable(
            f"this needs one table over {len(shape)} variables, of 2^{math.log2(entries):.0f} "
            f"entries; the limit is 2^{math.log2(MAX_TABLE_ENTRIES):.0f}"
        )
    if entries * count > MAX_FAMILY_ENTRIES:
        raise NotApplicable(
            f"this needs {count:,} tables of {entries:,} entries each; the limit for one "
            f"statement is {MAX_FAMILY_ENTRIES:,} entries"
        )
