"""`pgmlang stream`: a CSV row in, a line of JSON out."""

import io
import math
import re
import sys
from collections.abc import Container
from typing import Any

import numpy as np

from pgmlang.api.loading import load
from pgmlang.api.stream import Stream, check_forecast
from pgmlang.base.errors import DataError, Error, OptionError, listing, near_miss
from pgmlang.cli import console
from pgmlang.cli.job import Options, sources_of, split_assignment
from pgmlang.formats.data.numerals import BadCell, Notation
from pgmlang.formats.data.piped import PipedRows
from pgmlang.formats.data.values import fold, numbers_of
from pgmlang.report.files import json_bytes

_ELEMENT = re.compile(r"(.+?)\s*\[([\d,\s]+)\]")


def run(options: Options, ahead: int | None) -> int:
    """Filter the rows of standard input, and return the exit status."""
    if len(options.queries) > 1:
        raise OptionError("a stream answers one query", hint="filter takes several targets")
    check_forecast(ahead or 1)
    console.announce_compiling()
    model = load(options.model, sources_of(options.data, options.settings), options.queries)
    given = dict(split_assignment(text, "--given", ()) for text in options.given)
    shared = {name: getattr(options, name) for name in ("using", "memory", "seed")}
    stream = model.stream(next(iter(options.queries), None), given, **shared)
    lines = io.TextIOWrapper(sys.stdin.buffer, "utf-8-sig", "replace")
    hint = f"start with a row of names from {listing(list(stream.series))}"
    rows = PipedRows(lines, lambda name: _place(stream, name) is not None, hint)
    reader, status = _Reader(stream, rows), console.ANSWERED
    for number, line in rows:
        try:
            answer = stream.update(reader.values(line))
            record = {"time": stream.time - 1} | answer.to_dict()
            status = status or (0 if answer.converged else console.NOT_CONVERGED)
        except Error as error:
            console.notify(f"line {number} is rejected: {error}", "error")
            record, status = {"line": number, "error": error.message}, console.FAULT
        _emit(record)
    if ahead:
        _emit({"forecast": ahead} | stream.forecast(ahead).to_dict())
    return status


def _emit(record: dict[str, Any]) -> None:
    console.write(json_bytes(record) + b"\n", flush=True)


def _place(stream: Stream, column: str) -> tuple[str, tuple[int, ...]] | None:
    """The series that a column belongs to, and its indices within a step."""
    element = _ELEMENT.fullmatch(column)
    indices = tuple(map(int, re.findall(r"\d+", element[2]))) if element else ()
    for same in str, fold:
        for name, series in stream.series.items():
            listed = list(map(same, series.columns))
            if same(column) in listed:
                return name, (listed.index(same(column)),)[: len(series.axes)]
            if same(element[1] if element else column) == same(name):
                return name, indices
    return None


class _Reader:
    def __init__(self, stream: Stream, rows: PipedRows) -> None:
        self.stream, self.rows = stream, rows
        self.notation = Notation(semicolons=rows.header.separator == ";")
        names = rows.header.names
        self.places = {k: place for k, name in enumerate(names) if (place := _place(stream, name))}
        if len(set(self.places.values())) < len(self.places):
            raise DataError(f"two columns name the same thing: {listing(names)}")
        reach: dict[str, list[tuple[int, ...]]] = {}
        for column, (name, indices) in self.places.items():
            if len(indices) != len(stream.series[name].axes):
                example = f"{name}{[0] * len(stream.series[name].axes) or ''}"
                raise DataError(
                    f"the column {names[column]} is not one element of a step",
                    hint=f"write {example}",
                )
            reach.setdefault(name, []).append(indices)
        self._refuse_slips(
            [name for k, name in enumerate(names) if name and k not in self.places], reach
        )
        if stream.awaits_shapes:
            stream.reshape(
                {
                    name: tuple(max(axis) + 1 for axis in zip(*at, strict=True))
                    for name, at in reach.items()
                }
            )
        self.shapes = {
            name: tuple(axis.size for axis in stream.series[name].axes) for name in reach
        }
        for column, (name, indices) in self.places.items():
            if any(map(int.__ge__, indices, self.shapes[name])):
                raise DataError(
                    f"there is no {names[column]}: a step has the shape {list(self.shapes[name])}"
                )

    def _refuse_slips(self, skipped: list[str], found: Container[str]) -> None:
        for column in skipped:
            if hint := near_miss(
                column, (name for name in self.stream.series if name not in found)
            ):
                raise DataError(f"the column '{column}' names nothing in the model", hint=hint)
        if skipped:
            console.notify(f"skipping columns that name no series: {listing(skipped)}")

    def values(self, line: str) -> dict[str, Any]:
        cells, header = self.rows.cells(line), self.rows.header
        values = {name: np.full(shape, None) for name, shape in self.shapes.items()}
        for column, (name, indices) in self.places.items():
            domain, text = self.stream.series[name].domain, cells[column]
            try:
                number = numbers_of([text], domain, self.notation)
            except BadCell as bad:
                raise DataError(f"{header.names[column]}: {bad.cause}", hint=bad.hint) from None
            values[name][indices] = (
                None if math.isnan(number[0]) else domain.values_of(number).item()
            )
        return {name: array.tolist() for name, array in values.items()}
