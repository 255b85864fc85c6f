"""Anything with named columns or values: a CSV file, a frame, a mapping, a list of records."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pgmlang.base.arrays import starts_of
from pgmlang.base.errors import DataError, listing, near_miss
from pgmlang.base.files import format_suffix, read_bytes
from pgmlang.formats.data.cells import Cells, Keys, Request, check_size
from pgmlang.formats.data.csv_reader import Block, CsvReader, Header
from pgmlang.formats.data.documents import read_json, read_npz, with_few_cells
from pgmlang.formats.data.frames import array_of, flat_values, index_of, is_frame, is_series
from pgmlang.formats.data.nested import cells_of
from pgmlang.formats.data.numerals import Notation, quoted
from pgmlang.formats.data.parameter_files import unwrapped
from pgmlang.formats.data.values import Values, fold, label_of

CSV_SUFFIXES = (".csv", ".tsv", ".txt", ".tab")


class Table(ABC):
    """Named columns. A name is found as written, or else in another letter case."""

    def __init__(self, origin: str, names: Sequence[str], rows: int = 0) -> None:
        self.origin = origin
        self.names = names
        self.rows = rows  # where known without reading a column
        self.notation = Notation()

    @abstractmethod
    def column(self, index: int) -> Values: ...

    def row_name(self, row: int) -> str:
        return f"row {row}"

    def row_labels(self) -> Keys | None:
        return None

    def place(self, row: int, column: int) -> str:
        return f"{self.origin}, {self.row_name(row)}, column {quoted(self.names[column])}"

    def find(self, name: str, taken: Collection[str] = (), loosely: bool = True) -> int | None:
        """The column called `name`. The names in `taken` mean other things as they are spelt."""
        found = [k for k in self._by_folded_name.get(fold(name), ()) if self.names[k] == name]
        if not found and loosely:
            alike = self._by_folded_name.get(fold(name), ())
            found = [k for k in alike if self.names[k] not in taken]
        if len(found) > 1:
            cause = f"columns {found[0] + 1} and {found[1] + 1} are both called {quoted(name)}"
            raise DataError(f"{self.origin}: {cause}", hint="rename or delete one of them")
        return found[0] if found else None

    def lacks(self, name: str, request: Request | None = None) -> DataError:
        """The error for a column that is not there."""
        hint = near_miss(name, self.names) or f"it has {self.listed_names()}"
        span = request.span if request else None
        return DataError(f"{self.origin} has nothing called {quoted(name)}", span, hint)

    def listed_names(self) -> str:
        return listing([quoted(name) for name in self.names if name]) or "no names"

    def holds(self, request: Request, taken: Collection[str]) -> bool:
        # A scalar `K` is not meant by a column `k`.
        names = (request.name, *(request.columns or ()))
        return any(self.find(name, taken, request.rank > 0) is not None for name in names)

    def cells(self, request: Request, taken: Collection[str]) -> Cells:
        names = request.columns or (request.name,)
        if all(self.find(name, taken) is None for name in names) and self.holds(request, taken):
            names = (request.name,)
        columns = [self._required(name, request, taken) for name in names]
        parts = [self.column(column) for column in columns]
        keys = {}
        if request.key is not None:
            key = self._required(request.key, request, taken)
            keys[0] = Keys(self.column(key), lambda row: self.place(row, key))
        elif labels := self.row_labels():
            keys[0] = labels
        if len({len(values) for values in [*parts, *(k.values for k in keys.values())]}) > 1:
            raise DataError(f"{self.origin}: the columns of '{request.name}' differ in length")

        def place(position: int) -> str:
            return self.place(position // len(columns), columns[position % len(columns)])

        shape = self._shape(request, len(parts[0]), len(parts))
        if request.rank == 2:
            keys[1] = Keys(list(names), lambda _: self.origin, incidental=True)
        keys = {axis: found for axis, found in keys.items() if axis < len(shape)}
        cells = Cells(request, self.origin, shape, parts, place, None, keys, self.notation)
        return _without_padding(cells) if request.ragged else cells

    @cached_property
    def _by_folded_name(self) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            found.setdefault(fold(name), []).append(column)
        return found

    def _required(self, name: str, request: Request, taken: Collection[str]) -> int:
        column = self.find(name, taken)
        if column is None:
            raise self.lacks(name, request)
        return column

    def _shape(self, request: Request, rows: int, columns: int) -> tuple[int, ...]:
        if request.rank == 2 and (request.columns or columns > 1):
            return rows, columns
        if request.rank == 1 and columns == 1 and not request.ragged:
            return (rows,)
        if request.rank == 1 and rows == 1 and not (request.key or request.ragged):
            return (columns,)
        if request.rank == 0 and rows == columns == 1:
            return ()
        raise DataError(
            f"'{request.name}' is declared with {request.rank} "
            f"{'axis' if request.rank == 1 else 'axes'}, "
            f"but {self.origin} gives it a table of {rows:,} by {columns}",
            request.span,
            'one column fills one axis and `from "f.csv"["x", "y"]` two; more need JSON or .npz',
        )


class CsvTable(Table):
    """Rows of a CSV file. A column is kept as a few long strings until someone asks for it."""

    def __init__(self, path: Path, header: Header, blocks: Iterable[Block]) -> None:
        super().__init__(str(path), header.names[: header.width])
        self._pieces: list[list[str]] = []
        self._numbers: list[Sequence[int]] = []
        for block in blocks:
            self._pieces.append(list(map("\0".join, zip(*block.rows, strict=True))))
            self._numbers.append(block.numbers)
        self.notation.semicolons = header.separator == ";"
        if header.separator != "," and self._pieces:
            proof = re.compile(r"(?:^|\0)-?(?:\d+,(?:\d\d?|\d{4,})|0,\d+)(?:$|\0)").search
            self.notation.decimal_commas = any(map(proof, self._pieces[0]))

    def column(self, index: int) -> Values:
        if not self._pieces:
            return []
        cells = "\0".join(pieces[index] for pieces in self._pieces).split("\0")
        return list(map(str.strip, cells))

    def row_name(self, row: int) -> str:
        for numbers in self._numbers:
            if row < len(numbers):
                break
            row -= len(numbers)
        return f"row {numbers[row]}"


class FrameTable(Table):
    """A pandas or Polars frame. A named index counts as a column."""

    def __init__(self, frame: Any, origin: str) -> None:
        self._frame = frame
        self._columns = list(frame.columns)
        levels = getattr(getattr(frame, "index", None), "names", ())
        self._levels = [name for name in levels if name is not None and name not in self._columns]
        super().__init__(origin, [str(name) for name in self._columns + self._levels], len(frame))

    def column(self, index: int) -> Values:
        if index < len(self._columns):
            series = self._frame[self._columns[index]]
        else:
            level = self._levels[index - len(self._columns)]
            series = self._frame.index.get_level_values(level).to_series()
        return flat_values(array_of(series), f"{self.origin}, column {quoted(self.names[index])}")

    def row_labels(self) -> Keys | None:
        labels = index_of(self._frame)
        return None if labels is None else Keys(labels, lambda _: self.origin, incidental=True)


class NamedValues(Table):
    """A mapping from names to whole values, which may also serve as columns."""

    def __init__(self, values: Mapping[Any, Any], origin: str, exact_names: bool = False) -> None:
        super().__init__(origin, [str(name) for name in values])
        self._values = list(values.values())
        self.exact_names = exact_names

    def find(self, name: str, taken: Collection[str] = (), loosely: bool = True) -> int | None:
        return super().find(name, taken, loosely and not self.exact_names)

    def column(self, index: int) -> Values:
        return cells_of(self._values[index], Request(self.names[index], 1), self.origin).parts[0]

    def cells(self, request: Request, taken: Collection[str]) -> Cells:
        index = self.find(request.name, taken)
        if index is None:
            return super().cells(request, taken)
        value = self._values[index]
        if is_frame(value) and (request.columns or request.key):
            frame = FrameTable(value, self.origin)
            if frame.holds(request, ()):
                return frame.cells(request, ())
        keyed = request.key is not None and self.find(request.key, taken) is not None
        if keyed and request.key not in taken and not isinstance(value, Mapping):
            return super().cells(request, taken)
        return cells_of(value, request, self.origin)


def table_of(values: Any, origin: str, exact_names: bool = False) -> Table:
    """A frame, a mapping, a structured array or a list of records, as a table."""
    if is_frame(values):
        return FrameTable(values, origin)
    if isinstance(values, Mapping):
        return NamedValues(values, origin, exact_names)
    if isinstance(values, np.ndarray) and values.dtype.names:
        return NamedValues({name: values[name] for name in values.dtype.names}, origin)
    if is_series(values) and getattr(values, "name", None):
        return NamedValues({values.name: values}, origin)
    if isinstance(values, list | tuple) and all(isinstance(row, Mapping) for row in values):
        names = dict.fromkeys(name for row in values for name in row)
        check_size(len(names) * len(values), origin)
        table = NamedValues({name: [row.get(name) for row in values] for name in names}, origin)
        table.rows = len(values)
        return table
    hint = 'give each value under its name, as in {"dose": [1, 2]}'
    raise DataError(f"{origin} does not name its values", hint=hint)


def read_table(path: Path, wanted: Collection[str]) -> Table:
    """A data file, read by its name's ending."""
    suffix = format_suffix(path)
    if suffix == ".json":
        return table_of(unwrapped(read_json(path), str(path)), str(path))
    if suffix == ".npz":
        return NamedValues(read_npz(path), str(path))
    if suffix not in CSV_SUFFIXES:
        hint = "data files end in .csv, .tsv, .txt, .json or .npz; save a spreadsheet as CSV"
        raise DataError(f"cannot tell how to read {path} from its name", hint=hint)
    folded, contents = set(map(fold, wanted)), read_bytes(path)
    reader = CsvReader(path, lambda name: fold(name) in folded, contents)
    with_few_cells(contents, path, b"\n", reader.header.separator.encode())
    return CsvTable(path, reader.header, reader.blocks() if reader.header.hits else ())


def _without_padding(cells: Cells) -> Cells:
    """A table as ragged rows, each ending at its last filled cell."""
    grid = np.stack([np.asarray(part, object) for part in cells.parts], axis=1)
    filled = np.array([label_of(value) is not None for value in grid.flat], bool)
    kept = np.logical_or.accumulate(filled.reshape(grid.shape)[:, ::-1], axis=1)[:, ::-1]
    positions = np.flatnonzero(kept)
    return replace(
        cells,
        shape=cells.shape[:1],
        parts=[grid[kept].tolist()],
        place=lambda position: cells.place(int(positions[position])),
        row_starts=starts_of(kept.sum(axis=1)),
        axis_keys={axis: keys for axis, keys in cells.axis_keys.items() if axis == 0},
    )
