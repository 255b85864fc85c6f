"""CSV rows that are taken one by one as they arrive, with no look at those to come."""

import csv
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TextIO

from pgmlang.base.errors import DataError
from pgmlang.formats.data.csv_reader import MAX_TITLE_LINES, best_header, next_line


class PipedRows:
    """The header is the first line that holds a `wanted` name."""

    def __init__(self, file: TextIO, wanted: Callable[[str], bool], hint: str) -> None:
        self._lines = enumerate(iter(lambda: next_line(file, "the input"), ""), 1)
        for _, line in islice(self._lines, MAX_TITLE_LINES + 1):
            header = best_header([line], ",;\t|", wanted)
            if header and header.hits:
                self.header = header
                return
        raise DataError("no line of the input names the columns", hint=hint)

    def __iter__(self) -> Iterator[tuple[int, str]]:
        """Each row, with its line. A blank line is a row only if there is one column."""
        return ((n, line) for n, line in self._lines if line.strip() or len(self.header.names) == 1)

    def cells(self, line: str) -> list[str]:
        count, width = len(self.header.names), self.header.width
        separator = "\0" if count == 1 else self.header.separator
        try:
            row = next(
                csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True), []
            )
        except csv.Error as error:
            raise DataError(f"it is not a row of CSV: {error}") from None
        cells = [cell.strip() for cell in row or [""]]
        if len(cells) < width or any(cells[count:]):
            raise DataError(f"it has {len(cells)} cells, and the header has {width}")
        return cells
