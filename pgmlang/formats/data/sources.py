"""Every input of one model, and which of them supplies each declaration."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pgmlang.base.errors import DataError, listing, near_miss, raise_all
from pgmlang.base.files import MAX_MODEL_MEGABYTES, read_text
from pgmlang.formats.data.cells import Cells, Request
from pgmlang.formats.data.numerals import quoted
from pgmlang.formats.data.tables import NamedValues, Table, read_table, table_of


class Sources:
    """Later sources override earlier ones, and all override `from` and defaults."""

    def __init__(self) -> None:
        self._given: list[Path | Table] = []
        self._requests: dict[str, Request] = {}
        self._wanted: set[str] = set()
        self._files: dict[Path, Table | DataError] = {}
        self._texts: dict[Path, str] = {}

    def add_file(self, path: Path) -> None:
        self._given.append(path)

    def add_values(self, values: Any, origin: str) -> None:
        """Add a mapping from names to values, or a frame. `origin` names it in messages."""
        self._given.append(table_of(values, origin, exact_names=True))

    @property
    def files(self) -> list[Path]:
        """The files that have been read."""
        return list(self._files)

    def copy(self) -> "Sources":
        """The same inputs, to add more to. Files that were read are not read again."""
        other = Sources()
        other._given, other._files = list(self._given), dict(self._files)
        other._texts = dict(self._texts)
        return other

    def text(self, path: Path) -> str:
        """An imported file, as it was when it was first read."""
        if path not in self._texts:
            self._texts[path] = read_text(path, MAX_MODEL_MEGABYTES)
        return self._texts[path]

    def expect(self, requests: Iterable[Request]) -> None:
        """Announce every declaration before fetching any: their names mark a CSV's header."""
        for request in requests:
            self._requests[request.name] = request
            self._wanted.update(request.wanted)

    def fetch(self, request: Request) -> Cells | None:
        """The cells for a declaration, or None if nothing supplies it."""
        self.expect([request])
        for source in reversed(self._given):
            table = self._table(source)
            if table.holds(request, self._wanted) and not self._is_only_a_key(table, request):
                return table.cells(request, self._wanted)
        if request.file is None:
            return None
        return self._table(request.file).cells(request, self._wanted)

    def near_miss(self, name: str) -> str | None:
        """A hint for a declaration that nothing supplies, if a source has a similar name."""
        for table in self._readable():
            spare = [other for other in table.names if other not in self._wanted]
            if hint := near_miss(name, spare):
                return f"{table.origin} has a similar name: {hint}"
        return None

    def check_used(self, declared: Iterable[str]) -> None:
        """Refuse a source that binds nothing, and a name given by hand that is not declared."""
        names = set(declared)
        known = names | self._wanted
        requests = [self._requests.get(name) or Request(name, 1) for name in sorted(names)]
        errors = []
        for source in self._given:
            table = self._table(source)
            if isinstance(source, NamedValues) and source.exact_names:
                errors += [
                    _unknown(table, name, names) for name in table.names if name not in known
                ]
            elif not any(table.holds(request, known) for request in requests):
                errors.append(_unused(table, sorted(names)))
        raise_all(errors)

    def _is_only_a_key(self, table: Table, request: Request) -> bool:
        """Whether the column is the key of a table that stands in for some other `from` file."""
        if request.file is None or isinstance(table, NamedValues):
            return False
        return any(
            other.key in (request.columns or (request.name,))
            and other.file != request.file
            and table.holds(other, self._wanted)
            for other in self._requests.values()
        )

    def _readable(self) -> list[Table]:
        tables = [self._files.get(item) if isinstance(item, Path) else item for item in self._given]
        return [table for table in tables if isinstance(table, Table)]

    def _table(self, source: Path | Table) -> Table:
        if isinstance(source, Table):
            return source
        if source not in self._files:
            try:
                self._files[source] = read_table(source, self._wanted)
            except DataError as error:
                self._files[source] = error
        table = self._files[source]
        if isinstance(table, DataError):
            raise table
        return table


def _declared(names: Iterable[str]) -> str:
    return (
        f"the model's inputs are {listing(sorted(names))}" if names else "the model has no inputs"
    )


def _unknown(table: Table, name: str, declared: set[str]) -> DataError:
    cause = (
        f"{table.origin} gives {quoted(name)}, which the model does not declare as data or param"
    )
    return DataError(cause, hint=near_miss(name, declared) or _declared(declared))


def _unused(table: Table, declared: list[str]) -> DataError:
    cause = (
        f"{table.origin} supplies nothing that the model declares: it has {table.listed_names()}"
    )
    return DataError(cause, hint=_declared(declared))
