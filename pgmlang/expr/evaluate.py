"""Evaluates expressions over all the rows of a plate at once, with NumPy.

Both branches of an `if` are computed, so a fault (an index out of range, a missing cell, a failed
check) cannot raise where it happens. It travels up beside the values and is dropped with an
untaken branch.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from pgmlang.base.arrays import Array, Ints, position_in, ranges
from pgmlang.base.errors import Error, ModelError
from pgmlang.expr import faults as wording
from pgmlang.expr.nodes import (
    Apply,
    Build,
    Check,
    Constant,
    Count,
    Data,
    Expr,
    Gather,
    Guard,
    Loop,
    Plate,
    Reduce,
    Stack,
    Switch,
)
from pgmlang.expr.operations import OPERATIONS

MAX_ROWS = 200_000_000

DTYPES = {"bool": np.bool_, "int": np.int64, "real": np.float64}
_REDUCERS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "any": np.logical_or,
    "all": np.logical_and,
    "min": np.minimum,
    "max": np.maximum,
}
_POSITION_BITS = 40
_LARGEST_INTEGER = 2.0**62
_LEAST_SLICED = 1 << 14

# Over the batch axes: 0, or the number of a cause and the position where it arose.
Faults: TypeAlias = Ints | None
Outcome: TypeAlias = tuple[Array, Faults]
Position: TypeAlias = tuple[int, ...]


class Rows:
    """The rows of a plate, and the values that symbols and variables have in them.

    A value has `rank` batch axes and then the expression's own. The first batch axis runs over
    rows, and any batch axis has length 1 where the value does not vary along it.
    """

    def __init__(
        self,
        bound: Mapping[Expr, Array] | None = None,
        count: int = 1,
        parent: "Rows | None" = None,
        parent_rows: Ints | None = None,
        rank: int = 1,
    ) -> None:
        self.bound = dict(bound or {})
        self.count = count
        self.parent = parent
        self.parent_rows = parent_rows  # the parent's row for each of ours; None if the same
        self.rank = rank
        self._causes: list[Callable[[int], Error]] = parent._causes if parent else []
        self.forget()

    def take(self, chosen: Ints, bound: Mapping[Expr, Array] | None = None) -> "Rows":
        """Some of these rows, which may repeat, with more symbols bound."""
        return Rows(bound, len(chosen), self, chosen, self.rank)

    def widen(self, bound: Mapping[Expr, Array], axes: int) -> "Rows":
        """These rows with `axes` more batch axes, along which newly bound symbols vary."""
        return Rows(bound, self.count, self, None, self.rank + axes)

    def expand(self, plate: Plate) -> "Rows":
        """The rows of `plate` within each of these, in order; `parent_rows` says within which."""
        _refuse_long_box(plate, self.count)
        rows = self.take(np.arange(self.count))
        for clause in plate:
            assert rows.parent_rows is not None
            if isinstance(clause, Count):
                rows = rows._keep(slice(None), {clause.symbol: np.arange(rows.count)})
            elif isinstance(clause, Guard):
                rows = rows._keep(np.flatnonzero(rows.column(clause.condition)), {})
            else:
                start = rows.column(clause.start).astype(np.int64)
                lengths = np.maximum(rows.column(clause.stop) - start, 0)
                _refuse_long(clause, lengths.sum(dtype=float))
                repeats = np.arange(rows.count).repeat(lengths)
                rows = rows._keep(repeats, {clause.symbol: ranges(start, lengths)})
        return rows

    def _keep(self, chosen: Ints | slice, added: Mapping[Expr, Ints]) -> "Rows":
        assert self.parent and self.parent_rows is not None
        bound = {symbol: column[chosen] for symbol, column in self.bound.items()}
        for symbol, column in added.items():
            bound[symbol] = column.reshape(-1, *[1] * (self.rank - 1))
        return self.parent.take(self.parent_rows[chosen], bound)

    def value(self, node: Expr) -> Array:
        """The node's value, or the error for its first fault."""
        value, faults = self.attempt(node)
        if fault := self.first_fault(faults):
            raise fault[1]
        return value

    def column(self, node: Expr) -> Array:
        """The value in every row, of a node that varies along no other batch axis."""
        value = self.value(node)
        return np.broadcast_to(value.reshape(len(value), *node.shape), (self.count, *node.shape))

    def first_fault(self, faults: Faults) -> tuple[Position, Error] | None:
        if faults is None or not self.count or not faults.any():
            return None
        position = position_in(faults.shape, int((faults != 0).argmax()))
        cause, origin = divmod(int(faults[position]), 1 << _POSITION_BITS)
        return position, self._causes[cause - 1](origin)

    def attempt(self, node: Expr) -> Outcome:
        """The node's value, which is arbitrary where there is a fault, and its faults."""
        with np.errstate(all="ignore"):
            return self._visit(node)

    def forget(self) -> None:
        """Free the intermediate values."""
        self._known: dict[Expr, Outcome] = {node: (v, None) for node, v in self.bound.items()}

    def _visit(self, node: Expr) -> Outcome:
        outcome = self._known.get(node)
        if outcome is None:
            if self.parent and node.free.isdisjoint(self.bound):
                value, faults = self.parent._visit(node)
                outcome = self._inherit(value), None if faults is None else self._inherit(faults)
            elif isinstance(node, Build | Reduce) and (single := self._one_row_for(node)):
                outcome = single._visit(node)
            else:
                outcome = _VISITORS[type(node)](self, node)
            self._known[node] = outcome
        return outcome

    def _one_row_for(self, node: Expr) -> "Rows | None":
        """A single row, if the node's symbols are the same in all, so that it loops only once."""
        if self.count < 2 or node.random:
            return None
        if not node.free:
            single = Rows(rank=self.rank)
            single._causes = self._causes
            return single
        bound: dict[Expr, Array] = {symbol: self._visit(symbol)[0] for symbol in node.free}
        if any(len(value) > 1 for value in bound.values()):
            return None
        return self.take(np.zeros(1, np.int64), bound)

    def _inherit(self, array: Array) -> Array:
        assert self.parent
        if self.parent_rows is not None and len(array) != 1:
            array = array[self.parent_rows]
        return _insert_axes(array, self.parent.rank, self.rank - self.parent.rank)

    def _flag(self, failed: Array, describe: Callable[[Position], Error]) -> Faults:
        """A fault where `failed`, which may have the node's own axes too, holds."""
        if not failed.any():
            return None
        flat = failed.reshape(*failed.shape[: self.rank], -1)
        where = np.arange(flat.size // flat.shape[-1]).reshape(flat.shape[:-1]) * flat.shape[-1]
        self._causes.append(lambda at: describe(position_in(failed.shape, at)))
        codes = (len(self._causes) << _POSITION_BITS) + where + flat.argmax(axis=-1)
        return np.where(flat.any(axis=-1), codes, 0)

    def _constant(self, node: Constant) -> Outcome:
        return _insert_axes(node.value, 0, self.rank), None

    def _data(self, node: Data) -> Outcome:
        return self._gather(Gather(node, (), None))

    def _gather(self, node: Gather) -> Outcome:
        base = node.base
        if isinstance(base, Data):
            array, faults, owners = _insert_axes(base.value, 0, self.rank), None, None
        else:
            array, faults, owners = self._uncopied(base)
        positions = []
        for axis, index in enumerate(node.indices):
            position, inner = self._visit(index)
            position = position.astype(np.int64, copy=False)
            faults = _either(faults, inner)
            if position.min(initial=0) < 0 or position.max(initial=-1) >= base.shape[axis]:
                outside = (position < 0) | (position >= base.shape[axis])
                flagged = self._flag(outside, wording.out_of_range(node, axis, position))
                faults, position = _either(faults, flagged), np.where(outside, 0, position)
            positions.append(position)
        if 0 in base.shape[: len(positions)]:
            return np.zeros((1,) * self.rank + node.shape, DTYPES[node.kind]), faults
        if isinstance(base, Data) and base.missing is not None:
            gaps = self._index(_insert_axes(base.missing, 0, self.rank), positions)
            faults = _either(faults, self._flag(gaps, wording.missing_cell(node, positions)))
        return self._index(array, positions, owners), faults

    def _uncopied(self, node: Expr) -> tuple[Array, Faults, Ints | None]:
        """An outer loop's arrays as they are, and which of them each of these rows has."""
        outer = self.parent and self.parent.rank == self.rank and node.free.isdisjoint(self.bound)
        if not outer or node in self._known or self.parent_rows is None:
            return *self._visit(node), None
        assert self.parent
        array, faults, owners = self.parent._uncopied(node)
        faults = None if faults is None else self._inherit(faults)
        if owners is None and len(array) == 1:
            return array, faults, None
        return array, faults, self.parent_rows if owners is None else owners[self.parent_rows]

    def _index(self, array: Array, positions: Sequence[Ints], owners: Ints | None = None) -> Array:
        if not positions and owners is None:
            return array
        batch = array.shape[: self.rank]
        if owners is not None:
            later = np.indices(batch, sparse=True)[1:]
            return np.asarray(array[(_insert_axes(owners, 1, self.rank - 1), *later, *positions)])
        if math.prod(batch) == 1:
            return _elements(array[(0,) * self.rank], positions)
        return np.asarray(array[(*np.indices(batch, sparse=True), *positions)])

    def _apply(self, node: Apply) -> Outcome:
        operation = OPERATIONS[node.name]
        outcomes = [self._visit(child) for child in node.children]
        arguments = [value for value, _ in outcomes]
        if node.kind != "bool":
            dtype = DTYPES["real" if operation.kind == "int" else node.kind]
            arguments = [argument.astype(dtype, copy=False) for argument in arguments]
        ranks = [len(child.shape) for child in node.children]
        compute = operation.compute
        if operation.shape:
            value = compute(*arguments, ranks=ranks)
        else:
            arguments = [
                _insert_axes(argument, self.rank, len(node.shape) - rank)
                for argument, rank in zip(arguments, ranks, strict=True)
            ]
            value = compute(*arguments)
        faults = self._short_circuit(node, outcomes)
        if node.name in ("div", "floordiv", "mod"):
            faults = _either(faults, self._flag(arguments[1] == 0, wording.division(node)))
        if value.dtype.kind == "f":
            bad = np.isnan(value) if node.kind == "real" else ~(np.abs(value) < _LARGEST_INTEGER)
            faults = _either(faults, self._flag(bad, wording.undefined(node, arguments)))
        elif node.name in ("mul", "pow") and _may_overflow(node.name, arguments):
            rough = np.abs(compute(*(argument.astype(float) for argument in arguments)))
            faults = _either(faults, self._flag(rough >= _LARGEST_INTEGER, wording.overflow(node)))
        return value.astype(DTYPES[node.kind], copy=False), faults

    def _short_circuit(self, node: Apply, outcomes: Sequence[Outcome]) -> Faults:
        """The arguments' faults, less those after one that settles an `and` or an `or`."""
        faults: Faults = None
        stops = node.name in ("and", "or") and not node.shape
        for value, own in reversed(outcomes):
            if stops and faults is not None:
                faults = np.where(value.astype(bool) == (node.name == "and"), faults, 0)
            faults = _either(own, faults)
        return faults

    def _switch(self, node: Switch) -> Outcome:
        selector, faults = self._visit(node.selector)
        value = self._visit(node.branches[0])[0]
        for position, branch in enumerate(node.branches):
            option, inner = self._visit(branch)
            if position or inner is not None:
                taken = selector == position
                value = np.where(_insert_axes(taken, self.rank, len(node.shape)), option, value)
                faults = faults if inner is None else _either(faults, np.where(taken, inner, 0))
        return value.astype(DTYPES[node.kind], copy=False), faults

    def _stack(self, node: Stack) -> Outcome:
        outcomes = [self._visit(child) for child in node.children]
        faults: Faults = None
        for _, inner in outcomes:
            faults = _either(faults, inner)
        items = [value for value, _ in outcomes]
        batch = tuple(0 if 0 in n else max(n) for n in zip(*(i.shape for i in items), strict=True))
        stacked = np.stack([np.broadcast_to(item, batch) for item in items], axis=self.rank)
        return stacked.astype(DTYPES[node.kind], copy=False), faults

    def _build(self, node: Build) -> Outcome:
        size = node.shape[0]
        bounds = Constant(np.array(0)), Constant(np.array(size))
        value, faults = self.expand((Loop(node.symbol, *bounds),))._visit(node.body)

        def unfold(array: Array) -> Array:
            if len(array) == 1:
                return np.broadcast_to(array[None], (1, size, *array.shape[1:]))
            return array.reshape(self.count, size, *array.shape[1:])

        faults = None if faults is None else unfold(faults).max(axis=1, initial=0)
        return np.moveaxis(unfold(value), 1, self.rank), faults

    def _along_one_axis(self, node: Expr) -> Outcome:
        """The node's outcome, found in a row for each place on the batch axes."""
        symbols = list(node.free)
        grids = np.broadcast_arrays(*(self._visit(symbol)[0] for symbol in symbols))
        flat = Rows(dict(zip(symbols, map(np.ravel, grids), strict=True)), grids[0].size)
        flat._causes = self._causes
        value, faults = flat._visit(node)
        batch = grids[0].shape
        faults = None if faults is None else faults.reshape(batch)
        return value.reshape(*batch, *node.shape), faults

    def _reduce(self, node: Reduce) -> Outcome:
        if self.rank > 1 and any(
            set(self._visit(symbol)[0].shape[1:]) != {1}
            for limit in node.children[1:]
            for symbol in limit.free & node.free
        ):
            return self._along_one_axis(node)  # only the first can hold rows of unequal length
        inner = self.expand(node.plate)
        assert inner.parent_rows is not None
        value, faults = inner._visit(node.body)
        lengths = np.bincount(inner.parent_rows, minlength=self.count)
        filled = np.flatnonzero(lengths)
        starts = (lengths.cumsum() - lengths)[filled]

        def fold(reducer: np.ufunc, array: Array) -> Array:
            result = np.full((self.count, *array.shape[1:]), reducer.identity or 0, array.dtype)
            terms = np.broadcast_to(array, (inner.count, *array.shape[1:]))
            result[filled] = reducer.reduceat(terms, starts, axis=0)
            return result

        reducer = _REDUCERS[node.reduction]
        terms: Array = value.astype(DTYPES[node.kind], copy=False)
        result = fold(reducer, terms)
        faults = None if faults is None else fold(np.maximum, faults)
        if reducer.identity is None:
            empty = _insert_axes(lengths == 0, 1, self.rank - 1)
            faults = _either(faults, self._flag(empty, wording.empty_reduction(node)))
        elif node.kind == "real":
            faults = _either(faults, self._flag(np.isnan(result), wording.undefined(node, [])))
        elif node.reduction == "prod":
            large = np.abs(fold(reducer, terms.astype(float))) >= _LARGEST_INTEGER
            faults = _either(faults, self._flag(large, wording.overflow(node)))
        return result, faults

    def _check(self, node: Check) -> Outcome:
        value, faults = self._visit(node.value)
        holds, inner = self._visit(node.condition)
        if not holds.all():
            shown = [self._visit(item)[0] for item in node.shown]
            inner = _either(inner, self._flag(~holds, wording.failed_check(node, shown)))
        # A failed check explains the faults that follow from it, so it comes first.
        return value, _either(inner, faults)


_VISITORS: dict[type, Callable[..., Outcome]] = {
    Constant: Rows._constant,
    Data: Rows._data,
    Gather: Rows._gather,
    Apply: Rows._apply,
    Switch: Rows._switch,
    Stack: Rows._stack,
    Build: Rows._build,
    Reduce: Rows._reduce,
    Check: Rows._check,
}


def value_of(node: Expr) -> Array:
    """The value of an expression that has no free symbol and reads no variable."""
    return node.value if isinstance(node, Constant) else np.asarray(Rows().value(node)[0])


def _either(first: Faults, second: Faults) -> Faults:
    if first is None or second is None:
        return second if first is None else first
    return np.where(first != 0, first, second)


def _elements(array: Array, positions: Sequence[Ints]) -> Array:
    """`array[positions]`. A large block is copied by slices, which is several times quicker."""
    if math.prod(at.size for at in positions) >= _LEAST_SLICED:
        shape = np.broadcast_shapes(*(at.shape for at in positions))
        # Each position that varies must count upwards along an axis of its own, in order.
        axes = [axis for at in positions for axis, size in enumerate(at.shape) if size > 1]
        apart = axes == sorted(set(axes)) and all(at.ndim == len(shape) for at in positions)
        if apart and 0 not in shape and all((np.diff(at.ravel()) == 1).all() for at in positions):
            block = array[tuple(slice(at.flat[0], at.flat[-1] + 1) for at in positions)]
            return block.copy().reshape(shape + array.shape[len(positions) :])
    return np.asarray(array[tuple(positions)])


def _insert_axes(array: Array, at: int, count: int) -> Array:
    return array.reshape(array.shape[:at] + (1,) * count + array.shape[at:]) if count else array


def _may_overflow(name: str, arguments: Sequence[Array]) -> bool:
    tops = np.array([np.abs(argument).max(initial=0) for argument in arguments], float)
    return not (tops[0] ** tops[1] if name == "pow" else tops.prod()) < _LARGEST_INTEGER


def _refuse_long(loop: Loop, rows: float) -> None:
    if rows > MAX_ROWS:
        subject = f"the loop over {loop.symbol.name}" if loop.symbol.name else "an array"
        raise ModelError(f"{subject} has {rows:,.0f} rows in all; the limit is {MAX_ROWS:,}")


def _refuse_long_box(plate: Plate, rows: float) -> None:
    """Leading loops with constant ends need not be expanded to be counted."""
    for loop in plate:
        match loop:
            case Loop(start=Constant(value=start), stop=Constant(value=stop)):
                rows *= max(float(stop - start), 0)
                _refuse_long(loop, rows)
            case _:
                return
