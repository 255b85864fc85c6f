"""Writers that take a batch's answers a run of rows at a time, in bounded memory."""

import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import IO, Any, Protocol, TypeAlias, get_args

import numpy as np

from pgmlang.base.arrays import Array
from pgmlang.formats.data import csv_cell, csv_joined, csv_lines, csv_runs
from pgmlang.graph.answers import Answer, Quality
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.report.fields import fields_of
from pgmlang.report.files import json_bytes

Write: TypeAlias = Callable[[bytes], object]
Ids: TypeAlias = Mapping[str, Sequence[Any]]

# The keys of `Answer.to_dict` under which arrays have no axis over rows.
_WHOLE = {"name", "query", "algorithms", "quality", "converged", "diagnostics"}
_LABELS = {"states", "axes", "variables"}
_CELLS_AT_ONCE = 1 << 16


class BatchWriter(Protocol):
    def add(self, ids: Ids, answers: Sequence[Answer]) -> None:
        """Take the next rows' id columns, and each query's answer to them."""

    def finish(self) -> None: ...


class CsvBatchWriter:
    """A line for each row: its ids, then for each query `possible` and a column for each value."""

    def __init__(self, write: Write, spool: IO[bytes], graph: FactorGraph) -> None:
        self._write = write
        self._spool = spool
        self._graph = graph
        self._ids: list[str] = []
        self._headings: dict[int, list[str]] = {}  # by query, once it has had a possible row
        self._widths: dict[int, dict[tuple[str, str], int]] = {}  # of the fields under them
        self._queries: list[str] = []
        self._held = 0
        self._started = False

    def add(self, ids: Ids, answers: Sequence[Answer]) -> None:
        self._ids = list(ids)
        self._queries = [answer.name or answer.query for answer in answers]
        blocks = [self._blocks(number, answer) for number, answer in enumerate(answers)]
        if not self._started and len(self._headings) < len(answers):
            # An answer with no possible row may not say what its columns are.
            pickle.dump((ids, blocks), self._spool)
            self._held += 1
            return
        self.finish()
        self._write_rows(ids, blocks)

    def finish(self) -> None:
        if self._started:
            return
        self._started = True
        self._write(csv_lines([self._header()]))
        self._spool.seek(0)
        for _ in range(self._held):
            self._write_rows(*pickle.load(self._spool))

    def _blocks(self, number: int, answer: Answer) -> list[Array]:
        """Arrays of [row, column]: first the flags, then the values."""
        assert answer.possible is not None
        fields = list(fields_of(answer, self._graph)) if answer.possible.any() else []
        if number not in self._headings and answer.possible.any():
            self._headings[number] = [
                _heading(found.quantity, *entry) for found in fields for entry in found.entries()
            ]
            self._widths[number] = {(f.quantity, f.name): f.values[0].size for f in fields}
        # Another algorithm may answer later rows, and give quantiles or not.
        rows, given = len(answer.possible), {(f.quantity, f.name): f.values for f in fields}
        return [answer.possible[:, None]] + [
            given[key].reshape(rows, width) if key in given else np.full((rows, width), np.nan)
            for key, width in self._widths.get(number, {}).items()
        ]

    def _header(self) -> list[str]:
        groups = [["possible", *self._headings.get(k, ())] for k in range(len(self._queries))]
        uses = Counter(heading for group in [self._ids, *groups] for heading in group)
        return self._ids + [
            heading if uses[heading] == 1 else f"{query}: {heading}"
            for query, group in zip(self._queries, groups, strict=True)
            for heading in group
        ]

    def _write_rows(self, ids: Ids, blocks: list[list[Array]]) -> None:
        widths = [len(self._headings.get(number, ())) for number in range(len(blocks))]
        step = 1 + _CELLS_AT_ONCE // (1 + sum(widths))
        for first in range(0, len(blocks[0][0]), step):
            rows = slice(first, first + step)
            columns: list[Iterable[bytes]] = [map(csv_cell, own[rows]) for own in ids.values()]
            for width, (flags, *arrays) in zip(widths, blocks, strict=True):
                columns.append(_answer_cells(flags[rows], [each[rows] for each in arrays], width))
            self._write(csv_joined(zip(*columns, strict=True)))


def _answer_cells(flags: Array, arrays: Sequence[Array], width: int) -> Iterator[bytes]:
    """For each row its flag, and its values unless it is impossible."""
    alike = groupby((array for array in arrays if array.size), lambda array: array.dtype)
    runs = [csv_runs(np.hstack(list(group))) for _, group in alike]
    for cells in zip(csv_runs(flags), *runs, strict=True):
        yield b",".join(cells) if cells[0] == b"true" else cells[0] + b"," * width


def _heading(quantity: str, element: str, state: str | None) -> str:
    if state is not None:
        return f"{element}={state}"
    return f"{quantity}({element})" if quantity in ("mean", "sd") else element


class JsonLinesBatchWriter:
    """A JSON document for each row, shaped like that of a single run."""

    def __init__(self, write: Write) -> None:
        self._write = write

    def add(self, ids: Ids, answers: Sequence[Answer]) -> None:
        documents = [answer.to_dict() for answer in answers]
        for document in documents:
            del document["diagnostics"]
        arrays = [(*slot, slot[0][slot[1]]) for found in documents for slot in _row_slots(found)]
        for row in range(len(documents[0]["possible"])):
            for holder, key, values in arrays:
                holder[key] = values[row]
            named = {"ids": {name: _id(values[row]) for name, values in ids.items()}} if ids else {}
            self._write(json_bytes({**named, "answers": documents}) + b"\n")

    def finish(self) -> None:
        pass


@dataclass
class _Spooled:
    """A list whose items wait in a file: by run of rows, the start and length of their text."""

    pieces: dict[int, tuple[int, int]] = field(default_factory=dict)


class JsonBatchWriter:
    """One document, in which each array runs over all the rows, so they wait on disk."""

    def __init__(self, write: Write, spool: IO[bytes]) -> None:
        self._write = write
        self._spool = spool
        self._counts: list[int] = []
        self._ids: dict[str, Any] = {}
        self._answers: dict[int, dict[str, Any]] = {}

    def add(self, ids: Ids, answers: Sequence[Answer]) -> None:
        for name, values in ids.items():
            self._keep(self._ids.setdefault(name, _Spooled()), list(map(_id, values)))
        for number, answer in enumerate(answers):
            document = answer.to_dict()
            count = len(document["possible"])
            for holder, key in _row_slots(document):
                holder[key] = self._keep(_Spooled(), holder[key])
            _merge(self._answers.setdefault(number, {}), document)
        self._counts.append(count)

    def finish(self) -> None:
        self._write(b"{")
        if self._ids:
            self._write(b'"ids":')
            self._emit(self._ids)
            self._write(b",")
        self._write(b'"answers":[')
        for number, document in self._answers.items():
            self._write(b"," if number else b"")
            self._emit(document)
        self._write(b"]}\n")

    def _keep(self, spooled: _Spooled, values: list[Any]) -> _Spooled:
        start = self._spool.tell()
        spooled.pieces[len(self._counts)] = start, self._spool.write(json_bytes(values)[1:-1])
        return spooled

    def _emit(self, value: Any) -> None:
        if isinstance(value, dict):
            self._write(b"{")
            for position, (key, item) in enumerate(value.items()):
                self._write((b"," if position else b"") + json_bytes(key) + b":")
                self._emit(item)
            self._write(b"}")
        elif isinstance(value, _Spooled):
            self._write(b"[")
            for run, count in enumerate(self._counts):
                self._write(b"," if run else b"")
                if run in value.pieces:
                    self._spool.seek(value.pieces[run][0])
                    self._write(self._spool.read(value.pieces[run][1]))
                else:
                    self._write(b",".join([b"null"] * count))
            self._write(b"]")
        else:
            self._write(json_bytes(value))


def _id(value: Any) -> Any:
    return None if isinstance(value, float) and not np.isfinite(value) else value


def _row_slots(document: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """Where an answer's dictionary holds a list with an item for each row."""
    for key, value in document.items():
        if key in ("marginals", "joint"):
            for block in value.values() if key == "marginals" else [value]:
                yield from ((block, name) for name in block if name not in _LABELS)
        elif isinstance(value, dict) and key not in _WHOLE:
            yield from ((value, name) for name in value)
        elif key not in _WHOLE:
            yield document, key


def _merge(whole: dict[str, Any], part: dict[str, Any], top: bool = True) -> None:
    """Add a later run of rows' dictionary to that of the rows before."""
    for key, value in part.items():
        if key not in whole:
            whole[key] = value
        elif isinstance(value, _Spooled):
            whole[key].pieces.update(value.pieces)
        elif top and key == "algorithms":
            whole[key] = list(dict.fromkeys(whole[key] + value))
        elif top and key == "converged":
            whole[key] &= value
        elif top and key == "quality":
            whole[key] = max(whole[key], value, key=get_args(Quality).index)
        elif top and key == "diagnostics":
            whole[key] |= value
        elif isinstance(value, dict):
            _merge(whole[key], value, top=False)
