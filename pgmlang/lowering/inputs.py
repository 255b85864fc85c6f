"""Binding `data` and `param` declarations, size names and open types to the inputs."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from pgmlang.base.arrays import Floats, Ints, plain
from pgmlang.base.errors import DataError, Error, ModelError
from pgmlang.expr.build import constant, gather
from pgmlang.expr.evaluate import value_of
from pgmlang.expr.nodes import Data, Expr
from pgmlang.formats.data import Bound, Cells, Request, Sources, cells_of
from pgmlang.formats.data.numerals import is_number
from pgmlang.graph.domain import Domain
from pgmlang.graph.variables import Axis
from pgmlang.lowering.horizon import Horizon, Timed, Unsupplied
from pgmlang.lowering.literals import python_value
from pgmlang.semantics.expressions import meaning_of
from pgmlang.semantics.lazy import Lazy
from pgmlang.semantics.scope import Scope
from pgmlang.semantics.series import as_value, counting
from pgmlang.semantics.static import structural
from pgmlang.semantics.types import BUILT_IN_TYPES, MAX_AXES
from pgmlang.semantics.values import Axes, Series, Type, Value
from pgmlang.syntax import tree


def fixed_value(node: tree.Node, scope: Scope) -> Any:
    """The value of an expression that reads nothing random, with labels as their texts."""
    value = as_value(meaning_of(node, scope))
    expr = structural(value.expr, scope.known, "this value", node.span)
    if expr.free:
        raise ModelError("this value must be the same in every row of a plate", node.span)
    numbers = value_of(expr)
    if value.labels:
        return np.asarray(np.array(value.labels.states, object)[numbers], object).tolist()
    return plain(numbers)


def written_cells(node: tree.Node, request: Request, scope: Scope, axes: Axes | None) -> Cells:
    """The cells of a default, a start or an observation, stretched to `axes` if they are known."""
    is_plain = isinstance(node, tree.Numbers) and not request.ragged
    value = (
        fixed_value(node, scope)
        if is_plain
        else python_value(node, partial(fixed_value, scope=scope))
    )
    if axes is not None and not request.ragged:
        for axis in reversed(axes[: max(len(axes) - _rank(value), 0)]):
            if isinstance(value, np.ndarray | int | float):
                value = np.broadcast_to(value, (axis.size, *np.shape(value)))
            else:
                value = [value] * axis.size
    try:
        return cells_of(value, request, str(node.span))
    except Error as error:
        error.span = error.span or node.span
        raise


def _rank(value: Any) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return 1 + _rank(value[0]) if value else MAX_AXES
    return np.ndim(value)


def is_ragged(declaration: tree.Declaration) -> bool:
    return any(isinstance(axis, tree.Star) for axis in declaration.axes[-1:])


def numbers_with_gaps(bound: Bound) -> Floats:
    numbers = np.array(bound.values, np.float64)
    if bound.missing is not None:
        numbers[bound.missing] = np.nan
    return numbers


class Inputs:
    """The top-level `data` and `param`s of a model, with what supplies them."""

    def __init__(
        self, sources: Sources, statements: tree.Block, scope: Scope, horizon: Horizon | None
    ) -> None:
        self._sources = sources
        self._horizon = horizon
        self.lengths: dict[str, int] = {}
        self._scope = scope
        self.declarations = [
            statement
            for statement in statements
            if isinstance(statement, tree.Declaration) and statement.role != "var"
        ]
        sources.expect(map(self.request, self.declarations))
        self._supplied = {
            d: Lazy(scope.known.work, partial(sources.fetch, self.request(d)), d.span)
            for d in self.declarations
        }
        self._size_origins: dict[str, str] = {}

    def request(self, declaration: tree.Declaration) -> Request:
        file = self._scope.module.folder / declaration.file.text if declaration.file else None
        name, rank = declaration.name, len(declaration.axes)
        columns, key = declaration.columns, declaration.key
        return Request(name.text, rank, is_ragged(declaration), file, columns, key, name.span)

    def supplied(self, declaration: tree.Declaration) -> Cells | None:
        """The cells that come from outside the model's text."""
        return self._supplied[declaration].get() if declaration in self._supplied else None

    def cells(self, declaration: tree.Declaration, axes: Axes | None = None) -> Cells:
        if cells := self.supplied(declaration):
            return cells
        if declaration.start:
            return written_cells(declaration.start, self.request(declaration), self._scope, axes)
        name = declaration.name
        hint = self._sources.near_miss(name.text)
        hint = hint or 'give it with --data or --set, or add from "file" or = default'
        message = f"nothing supplies the {declaration.role} '{name.text}'"
        raise Unsupplied(message, name.span, hint, self._leading_names(declaration))

    def _leading_names(self, declaration: tree.Declaration) -> frozenset[str]:
        if declaration.role != "data" or not declaration.axes or is_ragged(declaration):
            return frozenset()
        return frozenset(n.text for n in self._scope.module.names_in(declaration.axes[0].span))

    def _timed(self, declaration: tree.Declaration) -> Horizon | None:
        """The horizon, if these data are to come a step at a time."""
        horizon = self._horizon
        return horizon if horizon and horizon.size in self._leading_names(declaration) else None

    def stand_in(
        self, declaration: tree.Declaration, domain: Domain, axes: Axes, is_observation: bool
    ) -> Bound | None:
        """What takes the place of timed data. An input is all missing, so nothing can use it."""
        if not (horizon := self._timed(declaration)):
            return None

        def loaded() -> Floats | None:
            if not self.supplied(declaration) and not declaration.start:
                return None
            cells = self.cells(declaration)
            return numbers_with_gaps(cells.convert(domain, (Axis(cells.shape[0]), *axes[1:])))

        name, shape = declaration.name.text, tuple(axis.size for axis in axes)
        horizon.series[name] = Timed(name, domain, axes[1:], declaration.columns or (), loaded)
        missing = None if is_observation else np.ones(shape, bool)
        return Bound(horizon.stand_in(domain, shape), missing, lambda _: "a step still to come")

    def is_premature(self, fault: Error) -> bool:
        """Whether a fault is only that a stand-in has no values yet."""
        names = self._horizon.series if self._horizon else ()
        return any(fault.message.startswith(f"{name} is missing at ") for name in names)

    def bound(self, declaration: tree.Declaration, domain: Domain, axes: Axes) -> Bound:
        if self._horizon and self._horizon.size in (axis.name for axis in axes[1:]):
            message = f"a stream takes {declaration.name.text} a step at a time"
            raise DataError(message, declaration.span, f"make {self._horizon.size} its first axis")
        cells = self.cells(declaration, axes)
        for node, axis, size in zip(declaration.axes, axes, cells.shape, strict=False):
            origin = isinstance(node, tree.Name) and self._size_origins.get(node.text)
            if origin and size != axis.size and math.prod(cells.shape) + axis.size * size:
                name = declaration.name.text
                message = f"{axis.name} is {axis.size} in {origin}, but {size} in '{name}'"
                raise DataError(f"{message} ({cells.origin})", node.span)
        return cells.convert(domain, axes)

    def define_sizes(self) -> None:
        """Give a meaning to each unknown name that stands alone as an axis."""
        for declaration in self.declarations:
            for axis in declaration.axes:
                if not isinstance(axis, tree.Name) or axis.text in BUILT_IN_TYPES:
                    continue
                if not self._scope.owner(axis.text):
                    self._scope.define(axis, partial(self._size, axis))

    def _uses(self, name: str) -> Iterator[tuple[tree.Declaration, int]]:
        for declaration in self.declarations:
            for position, axis in enumerate(declaration.axes):
                if isinstance(axis, tree.Name) and axis.text == name:
                    yield declaration, position

    def _size(self, name: tree.Name) -> Value:
        def preference(use: tuple[tree.Declaration, int]) -> int:
            declaration, default = use[0], use[0].start
            if self.supplied(declaration):
                return 0
            if default is None:
                return 1 if declaration.role == "data" else 4
            mentioned = {n.text for n in self._scope.module.names_in(default.span)}
            return 3 if name.text in mentioned or isinstance(default, tree.Number) else 2

        if self._horizon and name.text == self._horizon.size:
            return Value(name.span, constant(self._horizon.length), size_name=name.text)
        declaration, position = min(self._uses(name.text), key=preference)
        if preference((declaration, position)) == 1 and (horizon := self._timed(declaration)):
            uses = ((horizon.shapes.get(d.name.text, ()), at) for d, at in self._uses(name.text))
            sizes = [shape[at - 1] for shape, at in uses if 0 < at <= len(shape)]
            horizon.guessed |= not sizes
            return Value(name.span, constant([*sizes, 2][0]), size_name=name.text)
        if preference((declaration, position)) > 2:
            hint = f"define it, as in {name.text} = 3, or use it as an axis of some data"
            raise ModelError(f"no input gives the size {name.text}", name.span, hint)
        cells = self.cells(declaration)
        if any(name.text in self._leading_names(d) for d in self.declarations):
            self.lengths[name.text] = cells.shape[position]
        self._size_origins[name.text] = f"'{declaration.name.text}' ({cells.origin})"
        return Value(name.span, constant(cells.shape[position]), size_name=name.text)

    def open_type(self, name: tree.Name) -> Type:
        """A type whose states are the labels in its data, and the keys of its axes."""
        labels: set[str] = set()
        for declaration in self.declarations:
            type_ = declaration.type
            if (
                declaration.role == "data"
                and isinstance(type_, tree.Name)
                and type_.text == name.text
            ):
                labels.update(self.cells(declaration).labels())
        for declaration, position in self._uses(name.text):
            is_table = isinstance(declaration.start, tree.Table)
            if is_table or self.supplied(declaration):
                labels.update(self.cells(declaration).keys(position) or ())
        if not labels:
            hint = f"declare data of this type, or list them: type {name.text} = {{a, b}}"
            raise ModelError(f"no data gives the type {name.text} any states", name.span, hint)
        ordered = sorted(labels)
        if all(map(is_number, ordered)):
            ordered.sort(key=float)
        self._scope.known.states.update(ordered)
        return Type(name.span, Domain("labels", tuple(ordered)), name.text)


def data_node(name: str, bound: Bound, axes: Axes) -> Expr:
    """A scalar is a constant, so that sizes and formulas of it fold."""
    if not bound.values.ndim and bound.missing is None:
        return constant(bound.values)
    return Data(name, bound.values, bound.missing, bound.place, axes[0].name if axes else None)


def ragged_rows(name: str, flat: Value, row_starts: Ints, axes: Axes) -> Value | Series:
    """The flat cells of a ragged input, as nested arrays."""
    loops = [counting(constant(axis.size)) for axis in axes]
    shape: Sequence[int] = [axis.size for axis in axes]
    at = [loop.symbol for loop in loops]
    first = gather(Data(f"the rows of {name}", row_starts[:-1].reshape(shape)), at)
    length = gather(Data(f"the lengths of {name}", np.diff(row_starts).reshape(shape)), at)
    cell = counting(length)
    rows = Series(flat.span, (cell,), flat.item(first + cell.symbol))
    for loop, axis in reversed(list(zip(loops, axes, strict=True))):
        rows = Series(flat.span, (loop,), rows, axis)
    return rows
