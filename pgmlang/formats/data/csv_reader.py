"""Reading a CSV file in blocks of rows: finding its separator and header, and checking widths."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from pgmlang.base.errors import DataError
from pgmlang.base.files import format_suffix, opened

MAX_LINE_CHARACTERS = 1 << 24
MAX_TITLE_LINES = 100
_BLOCK_ROWS = 256  # few enough to stay in the cache and to leave the garbage collector idle


@dataclass(frozen=True)
class Header:
    """The row that names the columns, if cells are separated by `separator`."""

    separator: str
    names: list[str]
    hits: frozenset[str]  # the wanted names among them
    row: int
    lines: int  # up to its end

    @property
    def width(self) -> int:
        """The number of columns, without unnamed ones at the end."""
        return max((k + 1 for k, name in enumerate(self.names) if name), default=0)


@dataclass(frozen=True)
class Block:
    """Rows of one width, and the number that a spreadsheet shows beside each."""

    rows: list[list[str]]
    numbers: Sequence[int]


class CsvReader:
    """One pass over a file. `wanted` says which names mark the header."""

    def __init__(
        self, path: Path, wanted: Callable[[str], bool], contents: bytes | None = None
    ) -> None:
        self.path = path
        lines = chain.from_iterable(map(io.StringIO, _pieces(path, contents)))
        head = list(islice(lines, MAX_TITLE_LINES + 1))
        separators = ",;\t| " if format_suffix(path) == ".txt" else ",;\t|"
        header = best_header(head, separators, wanted)
        if not header:
            raise DataError(f"{path} is empty", hint="its first row should name the columns")
        self.header = header
        self._lines = chain(head[self.header.lines :], lines)

    def blocks(self) -> Iterator[Block]:
        """The rows under the header, without blank lines and without empty rows at the end."""
        one_column = len(self.header.names) == 1
        # No separator shows in one column, where a comma can then only be a decimal mark.
        separator = "\0" if one_column else self.header.separator
        reader = csv.reader(self._lines, delimiter=separator, skipinitialspace=True, strict=True)
        # There, `""` is how programs write a missing value.
        is_filled: Callable[[list[str]], bool] = bool if one_column else _is_filled
        full_width, width = len(self.header.names), self.header.width
        next_row = self.header.row + 1
        held: list[Sequence[int]] = []  # empty rows, which count only if a filled one follows
        while rows := self._next_rows(reader, next_row):
            numbers: Sequence[int] = range(next_row, next_row + len(rows))
            next_row += len(rows)
            if not one_column and (width < full_width or set(map(len, rows)) != {width}):
                kept = [k for k, row in enumerate(rows) if width == 1 or not _is_blank(row)]
                rows = [self._fitted(rows[k], numbers[k], width) for k in kept]
                numbers = [numbers[k] for k in kept]
            end = len(rows)
            while end and not is_filled(rows[end - 1]):
                end -= 1
            if end:
                yield from (Block([[""] * width] * len(gap), gap) for gap in held if gap)
                held = []
                filled = [row or [""] for row in rows[:end]] if one_column else rows[:end]
                yield Block(filled, numbers[:end])
            held.append(numbers[end:])

    def _next_rows(self, reader: Iterator[list[str]], first_row: int) -> list[list[str]]:
        rows: list[list[str]] = []
        try:
            rows.extend(islice(reader, max(1, min(_BLOCK_ROWS, 65536 // len(self.header.names)))))
        except csv.Error as error:
            cause = "a quote is never closed"
            if "expected after" in str(error):
                cause = "a quoted cell goes on after its closing quote"
            elif "limit" in str(error):
                cause += f", or a cell is over the limit of {csv.field_size_limit():,} characters"
            hint = 'inside a quoted cell, write a quote twice: ""'
            raise DataError(
                f"{self.path}, row {first_row + len(rows)}: {cause}", hint=hint
            ) from None
        return rows

    def _fitted(self, row: list[str], number: int, width: int) -> list[str]:
        if not _is_filled(row):
            return [""] * width
        if len(row) >= width and not _is_filled(row[len(self.header.names) :]):
            return row[:width]
        hint = "give every row a cell for each column, and delete any notes under the table"
        if len(row) > width:
            hint = f"put quotes around a cell that holds {self.header.separator!r}"
            if self.header.separator == ",":
                hint += "; with decimal commas, separate the cells by ';'"
        cells = "1 cell" if len(row) == 1 else f"{len(row)} cells"
        cause = f"this row has {cells}, but the header (row {self.header.row}) has {width}"
        raise DataError(f"{self.path}, row {number}: {cause}", hint=hint)


def _is_filled(row: Iterable[str]) -> bool:
    return any(map(str.strip, row))


def _is_blank(row: list[str]) -> bool:
    return len(row) < 2 and not _is_filled(row)


def best_header(head: list[str], separators: str, wanted: Callable[[str], bool]) -> Header | None:
    found = (_find_header(head, mark, wanted) for mark in separators)
    return max(filter(None, found), key=_merit, default=None)


def _merit(header: Header) -> tuple[int, bool, int]:
    # Spaces cut up any title, so they come last among equals.
    return len(header.hits), header.separator != " ", header.width


def _find_header(head: list[str], separator: str, wanted: Callable[[str], bool]) -> Header | None:
    """The first row that holds a wanted name; failing that, the first of the widest."""
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    best = None
    try:
        for number, row in enumerate(reader, 1):
            names = [name.strip() for name in row]
            if names and names[0].startswith("#") and wanted(names[0][1:].strip()):
                names[0] = names[0][1:].strip()  # as numpy.savetxt writes a header
            hits = frozenset(name for name in names if name and wanted(name))
            header = Header(separator, names, hits, number, reader.line_num)
            if header.width and (best is None or _displaces(header, best)):
                best = header
            elif best and best.hits and best.width > 1 and header.width >= best.width:
                break
    except csv.Error:
        pass  # not this separator, or a fault that reading the rows will name
    return best


def _displaces(later: Header, earlier: Header) -> bool:
    """Whether the earlier row was a title, which may happen to hold some of the names."""
    if not earlier.hits:
        return bool(later.hits) or later.width > earlier.width
    if earlier.width == 1 and later.width > 1 and later.hits:
        return True
    return later.hits > earlier.hits


def next_line(file: TextIO, origin: str) -> str:
    line = file.readline(MAX_LINE_CHARACTERS)
    if len(line) == MAX_LINE_CHARACTERS:
        raise DataError(f"{origin} has a line over the limit of {MAX_LINE_CHARACTERS:,} characters")
    return line


def _pieces(path: Path, contents: bytes | None) -> Iterator[str]:
    """A UTF-8 file's text in pieces of whole lines."""
    with opened(path, contents) as raw, io.TextIOWrapper(raw, encoding="utf-8-sig") as file:
        while piece := file.read(1 << 16):
            rest = next_line(file, str(path))
            if "\0" in piece or "\0" in rest:
                hint = "if it was saved as UTF-16, save it as CSV in UTF-8"
                raise DataError(f"{path} is not plain text: it holds a NUL byte", hint=hint)
            yield piece + rest
