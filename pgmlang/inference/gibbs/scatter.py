"""Writes the code that adds coefficients up into natural parameters.

Much of a sum is data times something that all its rows share, such as X'X times a precision. That
part is added up once, here, so that a sweep's cost does not grow with the rows.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Array, Ints, Shape, join
from pgmlang.codegen.expressions import strides_of
from pgmlang.codegen.writer import Writer
from pgmlang.expr.build import apply, constant, gather, loop_over, renamed, substitute, switch
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import (
    Apply,
    Constant,
    Count,
    Data,
    Expr,
    Loop,
    Plate,
    Random,
    Switch,
    Symbol,
    plate_symbols,
)
from pgmlang.views.conjugate.polynomials import ONE, ZERO
from pgmlang.views.conjugate.reading import alike
from pgmlang.views.density.rows import column

_MOST_PARTS = 24
MOST_ROWS = 10_000_000  # of one plate, to be listed while planning

Parts = list[tuple[Expr, Expr]]  # what the rows share, and what reads only data


class Addition(NamedTuple):
    """Each row of the plate adds `amount` at the flat position `slot`."""

    plate: Plate
    slot: Expr
    amount: Expr


def flat_position(indices: Sequence[Expr], shape: Shape, offset: int = 0) -> Expr:
    steps = zip(indices, strides_of(shape), strict=True)
    return apply("add", offset, *(index * stride for index, stride in steps))


def row_count(plate: Plate) -> float:
    """About how many rows a plate has, without listing its inner loops of known length."""
    if plate and isinstance(last := plate[-1], Loop) and last.symbol.extent is not None:
        return last.symbol.extent * row_count(plate[:-1])
    return Rows().expand(plate).count


def listed(plate: Plate, rows: Rows, kept: Ints) -> tuple[Symbol, dict[Symbol, Expr]]:
    """A symbol that numbers some of a plate's rows, and the plate's symbols in terms of it."""
    row = Symbol("", len(kept))
    return row, {s: column(rows.column(s)[kept], row) for s in plate_symbols(plate)}


def uncounted(plate: Plate) -> tuple[Plate, dict[Symbol, Expr]]:
    """The same rows with no `Count`, which generated code lacks, and its symbols' new forms."""
    split = max((at + 1 for at, c in enumerate(plate) if isinstance(c, Count)), default=0)
    if not split:
        return plate, {}
    while split < len(plate) and not isinstance(plate[split], Loop):
        split += 1
    rows = Rows().expand(plate[:split])
    row, columns = listed(plate[:split], rows, np.arange(rows.count))
    inner, fresh = renamed(plate[split:], columns)
    return (loop_over(row), *inner), fresh


def separated(node: Expr) -> Parts | None:
    """An expression as a short sum of products of those two kinds, if it is one."""
    known: dict[Expr, Parts | None] = {}

    def visit(node: Expr) -> Parts | None:
        if not node.random:
            return [(ONE, node)]
        if not node.free:
            return [(node, ONE)]
        if node not in known:
            found = None
            if isinstance(node, Apply | Switch):
                children = [parts for parts in map(visit, node.children) if parts]
                found = _combined(node, children) if len(children) == len(node.children) else None
            known[node] = found if found and len(found) <= _MOST_PARTS else None
        return known[node]

    return visit(node)


def _combined(node: Apply | Switch, children: list[Parts]) -> Parts | None:
    if isinstance(node, Switch):
        if node.selector.random:
            return None
        zeros = [ZERO] * len(node.branches)
        return [
            (shared, switch(node.selector, [*zeros[:at], data, *zeros[at + 1 :]]))
            for at, parts in enumerate(children[1:])
            for shared, data in parts
        ]
    first, last = children[0], children[-1]
    match node.name:
        case "add":
            return [part for parts in children for part in parts]
        case "neg":
            return [(shared, -data) for shared, data in first]
        case "mul" | "times" if math.prod(map(len, children)) <= _MOST_PARTS:
            columns = (zip(*parts, strict=True) for parts in product(*children))
            return [(apply("mul", *shared), apply("mul", *data)) for shared, data in columns]
        case "div" if len(last) == 1:
            return [(shared / last[0][0], data / last[0][1]) for shared, data in first]
        case "pow" if len(first) == 1 and isinstance(power := node.children[1], Constant):
            return None if power.value % 1 else [(first[0][0] ** power, first[0][1] ** power)]
    return None


class Scatter:
    """Sums into `target`, a flat array."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._shared: list[Expr] = []
        self._summed: list[tuple[Ints, Ints, Array]] = []  # which is shared, slots, amounts
        self._loops: dict[Plate, list[Addition]] = {}

    def add(self, addition: Addition) -> None:
        plate, slot, amount = addition
        if not slot.random and row_count(plate) <= MOST_ROWS and separated(amount):
            rows = Rows().expand(plate)
            self.add_rows(plate, rows, rows.column(slot).astype(np.int64), amount)
        else:
            self.add_each(addition)

    def add_each(self, addition: Addition) -> None:
        """Row by row in every sweep."""
        self._loops.setdefault(addition.plate, []).append(addition)

    def add_rows(self, plate: Plate, rows: Rows, slots: Ints, amount: Expr) -> None:
        """For a slot that is listed for each row, and is negative in those to leave out."""
        kept = np.flatnonzero(slots >= 0)
        if not len(kept) or self._sum_now(rows.take(kept), slots[kept], amount):
            return
        row, columns = listed(plate, rows, kept)
        slot = column(slots[kept], row)
        self.add_each(Addition((loop_over(row),), slot, substitute(amount, columns)))

    def _sum_now(self, rows: Rows, slots: Ints, amount: Expr) -> bool:
        parts = separated(amount) or []
        outcomes = [rows.attempt(data) for _, data in parts]
        if any(faults is not None or not np.isfinite(values).all() for values, faults in outcomes):
            return False
        for (shared, _), (values, _) in zip(parts, outcomes, strict=True):
            sums = np.bincount(slots, np.broadcast_to(values, len(slots)))
            if len(used := np.flatnonzero(sums)):
                self._summed.append((np.full(len(used), self._number(shared)), used, sums[used]))
        return bool(parts)

    def _number(self, shared: Expr) -> int:
        for number, other in enumerate(self._shared):
            if alike(shared, other):
                return number
        self._shared.append(shared)
        return len(self._shared) - 1

    def additions(self) -> list[Addition]:
        """All that is added, with the data summed as far as they can be."""
        found = [addition for additions in self._loops.values() for addition in additions]
        for which, slots, amounts in self._summed:
            entry = Symbol("", len(slots))
            amount = column(amounts, entry) * self._shared[which[0]]
            found.append(Addition((loop_over(entry),), column(slots, entry), amount))
        return found

    def write(self, writer: Writer, target: Random, guarded: bool = False) -> None:
        """If `guarded`, an amount that has a fault is -inf."""
        with writer.stage():
            writer.emit(
                f"clear({writer.pointer(writer.array(target))}, {writer.number(self.size).text})"
            )
        if self._summed:
            self._write_summed(writer, target)
        for plate, additions in self._loops.items():
            with writer.stage():
                _write_loop(writer, target, plate, additions, guarded)

    def _write_summed(self, writer: Writer, target: Random) -> None:
        which, slots, amounts = zip(*self._summed, strict=True)
        pairs, merged = np.unique(
            join(list(which)) * self.size + join(list(slots)), return_inverse=True
        )
        shared, entry = writer.scratch((len(self._shared),)), Symbol("", len(pairs))

        def listing(values: Array) -> Expr:
            return gather(Data("", values), [entry])

        with writer.stage():
            for number, node in enumerate(self._shared):
                writer.assign(gather(shared, [constant(number)]), node)
        amount = listing(np.bincount(merged, np.concatenate(amounts)))
        amount *= gather(shared, [listing(pairs // self.size)])
        with writer.stage(), writer.rows((loop_over(entry),)):
            increase(writer, target, listing(pairs % self.size), amount)


def _write_loop(
    writer: Writer, target: Random, plate: Plate, additions: list[Addition], guarded: bool
) -> None:
    # A sum that stays in one slot is kept in a register, where it can be vectorised.
    totals = [None if slot.free else writer.variable("0.0") for _, slot, _ in additions]
    plate, columns = uncounted(plate)
    with writer.rows(plate):
        for (_, slot, amount), total in zip(additions, totals, strict=True):
            amount = substitute(amount, columns)
            amount = writer.guarded(amount) if guarded else amount
            if total:
                writer.emit(f"{total.text} += {writer.cast(writer.value(amount), 'real').text}")
            else:
                increase(writer, target, substitute(slot, columns), amount)
    for addition, total in zip(additions, totals, strict=True):
        if total:
            increase(writer, target, addition.slot, writer.held(total))


def increase(writer: Writer, target: Random, slot: Expr, amount: Expr) -> None:
    value = writer.cast(writer.value(amount), "real")
    cell = writer.array(gather(target, [slot]))
    writer.emit(f"{cell.array}[{cell.offset.text}] += {value.text}")
