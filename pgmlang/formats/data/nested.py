"""Cells from nested lists, objects by label, arrays, series and frames."""

import math
from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np

from pgmlang.base.arrays import Ints, starts_of
from pgmlang.base.errors import DataError
from pgmlang.formats.data.cells import Cells, Keys, Request, check_size
from pgmlang.formats.data.frames import (
    array_of,
    flat_values,
    index_of,
    is_frame,
    is_series,
    plain_values,
)
from pgmlang.formats.data.numerals import quoted


def cells_of(value: Any, request: Request, origin: str) -> Cells:
    """The cells of one Python value, which must have the axes that `request` declares."""
    return _Unpacker(request, origin).unpack(value)


class _Unpacker:
    """Takes a value apart one axis at a time."""

    def __init__(self, request: Request, origin: str) -> None:
        self.request = request
        self.origin = origin
        self.shape: list[int] = []
        self.keys: dict[int, Keys] = {}
        self.row_starts: Ints | None = None

    def unpack(self, value: Any) -> Cells:
        request, whole = self.request, f"{self.origin}, '{self.request.name}'"
        if is_frame(value) or is_series(value):
            value = self._without_labels(value)
        if isinstance(value, np.ndarray) and value.ndim == request.rank and not request.ragged:
            check_size(value.size, whole)
            self.shape = list(value.shape)
            values = flat_values(array_of(value), whole)
        else:
            items = [value]
            for axis in range(request.rank):
                items = self._descend(items, request.ragged and axis == request.rank - 1)
            if any(issubclass(kind, list | tuple | Mapping) for kind in set(map(type, items))):
                deep = (
                    k for k, item in enumerate(items) if isinstance(item, list | tuple | Mapping)
                )
                raise self._error(next(deep), "one value is due here, not a list or an object")
            values = plain_values(items, whole)
        shape = tuple(self.shape)
        return Cells(request, self.origin, shape, [values], self._place, self.row_starts, self.keys)

    def _without_labels(self, value: Any) -> Any:
        labels = [index_of(value)]
        if is_frame(value):
            names = list(value.columns)
            if len(set(names)) < len(names):
                raise self._error(0, "two of the frame's columns have one name")
            columns = [array_of(value[name]) for name in names] or [np.zeros(0)]
            if any(column.dtype.kind not in "iuf" for column in columns):
                columns = [column.astype(object) for column in columns]
            array = np.stack(columns, axis=1)
            if self.request.rank == 1 and len(names) == 1:
                array = array[:, 0]
            elif names != list(range(len(names))):
                labels.append([str(name) for name in names])
        else:
            array = array_of(value)
        for axis, keys in enumerate(labels[: self.request.rank - self.request.ragged]):
            if keys is not None:
                self._add_keys(axis, keys, incidental=True)
        return array

    def _add_keys(self, axis: int, keys: list[Any], incidental: bool = False) -> None:
        whole = f"{self.origin}, '{self.request.name}'"
        self.keys[axis] = Keys(plain_values(keys, whole), lambda _: whole, incidental)

    def _descend(self, items: list[Any], ragged: bool) -> list[Any]:
        """The items one axis further in. None stands for a whole missing part."""
        if not set(map(type, items)) <= {list}:
            items = [self._container(item, position) for position, item in enumerate(items)]
            if any(isinstance(item, Mapping) for item in items):
                return self._descend_by_label(items, ragged)
            length = 0 if ragged else next((len(item) for item in items if item is not None), 0)
            gap = [None] * length
            items = [gap if item is None else item for item in items]
        lengths = np.fromiter(map(len, items), np.int64, len(items))
        check_size(int(lengths.sum()), self.origin)
        if ragged:
            self.row_starts = starts_of(lengths)
        elif (uneven := lengths != lengths[:1]).any():
            odd = int(uneven.argmax())
            cause = f"this has {lengths[odd]} values, but {self._element(0)} has {lengths[0]}"
            raise self._error(odd, cause, "an axis whose length varies is declared as `*`")
        else:
            self.shape.append(int(lengths[0]) if items else 0)
        return list(chain.from_iterable(items))

    def _container(self, item: Any, position: int) -> Any:
        if (item is None and self.shape) or isinstance(item, list | tuple | range | Mapping):
            return item
        if is_series(item) or (isinstance(item, np.ndarray) and item.ndim):
            return array_of(item).tolist()
        axes = "1 axis" if self.request.rank == 1 else f"{self.request.rank} axes"
        raise self._error(
            position, f"the declaration has {axes}, so a list is due, not {quoted(item)}"
        )

    def _descend_by_label(self, items: list[Any], ragged: bool) -> list[Any]:
        for position, item in enumerate(items):
            if ragged and isinstance(item, Mapping):
                raise self._error(position, "a ragged axis takes a list, not an object by label")
            if not ragged and not isinstance(item, Mapping | None):
                raise self._error(position, "this is a list, but its neighbours are given by label")
        keys = list(dict.fromkeys(key for item in items for key in item or ()))
        check_size(len(keys) * len(items), self.origin)
        self._add_keys(len(self.shape), keys)
        self.shape.append(len(keys))
        return [item.get(key) if item else None for item in items for key in keys]

    def _element(self, position: int) -> str:
        within = []
        if self.row_starts is not None:
            row = int(np.searchsorted(self.row_starts, position, side="right")) - 1
            position, within = row, [str(position - self.row_starts[row])]
        indices = np.unravel_index(position, self.shape) if math.prod(self.shape) else ()
        labels = [
            str(self.keys[axis].values[index] if axis in self.keys else index)
            for axis, index in enumerate(indices)
        ]
        name = self.request.name
        return f"{name}[{', '.join(labels + within)}]" if labels or within else f"'{name}'"

    def _place(self, position: int) -> str:
        return f"{self.origin}, {self._element(position)}"

    def _error(self, position: int, cause: str, hint: str | None = None) -> DataError:
        return DataError(f"{self._place(position)}: {cause}", self.request.span, hint)
