"""Rows of evidence, one case each, read a batch at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.base.errors import DataError, listing
from pgmlang.base.files import format_suffix
from pgmlang.formats.data.csv_reader import Block, CsvReader
from pgmlang.formats.data.numerals import BadCell, quoted
from pgmlang.formats.data.tables import CsvTable, Table, read_table, table_of
from pgmlang.formats.data.values import fold, numbers_of
from pgmlang.graph.domain import Domain

_BATCH_CELLS = 1 << 19
_SLIP_LIKENESS = 0.8  # a column this like a variable's name is a slip, not a column to skip


@dataclass(frozen=True)
class Rows:
    """Consecutive cases. Every batch of one source has the same `names`."""

    names: tuple[str, ...]
    numbers: Floats  # [row, name], NaN where unobserved
    ids: dict[str, list[Any]]
    skipped: tuple[str, ...]  # columns that are neither variables nor ids


def read_rows(
    source: Any,
    domains: Mapping[str, Domain],
    id_columns: Sequence[str] = (),
    batch_rows: int = 16384,
) -> Iterator[Rows]:
    """At least one batch from a file, a frame, a mapping of columns or a list of records.

    `domains` gives the type of whatever a column may name, and may know more names than it lists.
    """
    names = _Names(domains, id_columns)
    layout = None
    for table in _tables(source, names, batch_rows):
        layout = layout or _Layout(table, names)
        rows = layout.read(table)
        for start in range(0, max(1, len(rows.numbers)), batch_rows):
            part = slice(start, start + batch_rows)
            ids = {name: values[part] for name, values in rows.ids.items()}
            yield Rows(rows.names, rows.numbers[part], ids, rows.skipped)


@dataclass
class _Names:
    domains: Mapping[str, Domain]
    ids: Sequence[str]

    @cached_property
    def by_folded(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name in self.domains:
            found.setdefault(fold(name), []).append(name)
        return found

    def variable(self, column: str) -> str | None:
        if column in self.domains:
            return column
        for name, *index in [column], column.partition("["):
            alike = [known + "".join(index) for known in self.by_folded.get(fold(name), ())]
            if len(alike) == 1 and alike[0] in self.domains:
                return alike[0]
        return None

    def wanted(self, column: str) -> bool:
        return fold(column) in map(fold, self.ids) or self.variable(column) is not None


class _Layout:
    """What each column of a source is for."""

    def __init__(self, table: Table, names: _Names) -> None:
        self.domains = names.domains
        self.notation = table.notation
        self.ids: dict[str, int] = {}
        for name in names.ids:
            column = table.find(name)
            if column is None:
                raise table.lacks(name)
            self.ids[name] = column
        self.variables: dict[str, int] = {}
        self.skipped: list[str] = []
        for column, name in enumerate(table.names):
            if not name or column in self.ids.values():
                continue
            variable = names.variable(name)
            if variable is None:
                self.skipped.append(name)
            elif self.variables.setdefault(variable, column) != column:
                both = f"columns {self.variables[variable] + 1} and {column + 1}"
                raise DataError(f"{table.origin}: {both} are both called {quoted(variable)}")
        self._refuse_slips(table, names)

    def _refuse_slips(self, table: Table, names: _Names) -> None:
        import difflib

        for name in self.skipped:
            alike = difflib.get_close_matches(fold(name), names.by_folded, 1, _SLIP_LIKENESS)
            meant = [found for key in alike for found in names.by_folded[key]]
            if meant and not any(meant[0] in (v, v.partition("[")[0]) for v in self.variables):
                raise DataError(
                    f"{table.origin}: the column {quoted(name)} names no variable",
                    hint=f"did you mean '{meant[0]}'? If not, name it as an id column",
                )
        if not self.variables and self.skipped:
            raise DataError(
                f"{table.origin}: no column names a variable: it has {table.listed_names()}",
                hint=f"the variables are {listing(list(self.domains))}",
            )

    def read(self, table: Table) -> Rows:
        columns = {k: table.column(k) for k in [*self.variables.values(), *self.ids.values()]}
        lengths = {len(values) for values in columns.values()}
        if len(lengths) > 1:
            raise DataError(f"{table.origin}: the columns differ in length")
        numbers = np.empty((max(lengths, default=table.rows), len(self.variables)))
        for slot, (name, column) in enumerate(self.variables.items()):
            try:
                numbers[:, slot] = numbers_of(columns[column], self.domains[name], self.notation)
                if (endless := np.isinf(numbers[:, slot])).any():
                    raise BadCell(int(endless.argmax()), "an observed value must be finite")
            except BadCell as bad:
                place = table.place(bad.position, column)
                raise DataError(f"{place}: {bad.cause}", hint=bad.hint) from None
        ids = {name: np.asarray(columns[k], object).tolist() for name, k in self.ids.items()}
        return Rows(tuple(self.variables), numbers, ids, tuple(self.skipped))


def _tables(source: Any, names: _Names, batch_rows: int) -> Iterator[Table]:
    if not isinstance(source, str | Path):
        yield table_of(source, "the rows")
        return
    path = Path(source)
    if format_suffix(path) in (".json", ".npz", ".xlsx", ".xls", ".ods", ".parquet"):
        yield read_table(path, ())
        return
    reader = CsvReader(path, names.wanted)
    blocks = reader.blocks() if reader.header.hits else ()
    for group in _grouped(blocks, min(batch_rows, _BATCH_CELLS // reader.header.width)):
        yield CsvTable(path, reader.header, group)


def _grouped(blocks: Iterable[Block], size: int) -> Iterator[Iterator[Block]]:
    """Runs of blocks with about `size` rows; each must be used up before the next is taken."""
    remaining = iter(blocks)
    upcoming = next(remaining, None)

    def run() -> Iterator[Block]:
        nonlocal upcoming
        rows = 0
        while upcoming is not None and rows < max(1, size):
            rows += len(upcoming.rows)
            yield upcoming
            upcoming = next(remaining, None)

    yield run()
    while upcoming is not None:
        yield run()
