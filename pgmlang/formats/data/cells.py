"""An input's cells as they were read, and the same cells checked against a declaration."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats, Ints, Shape, ranges, starts_of
from pgmlang.base.errors import DataError
from pgmlang.base.source import Span
from pgmlang.formats.data.numerals import BadCell, Notation, quoted
from pgmlang.formats.data.values import Values, distinct_labels, numbers_of
from pgmlang.graph.domain import Domain, spell
from pgmlang.graph.variables import MAX_ELEMENTS, Axis

_SUM_TOLERANCE = 0.01
_DTYPES = {"bool": np.bool_, "int": np.int64, "real": np.float64}


@dataclass(frozen=True)
class Request:
    """What a declaration asks for. `rank` counts a ragged last axis too."""

    name: str
    rank: int
    ragged: bool = False
    file: Path | None = None
    columns: tuple[str, ...] | None = None
    key: str | None = None
    span: Span | None = None

    @property
    def wanted(self) -> tuple[str, ...]:
        """The names that a file's header may hold for this declaration."""
        return (self.name, *(self.columns or ()), *([self.key] if self.key else []))


@dataclass(frozen=True)
class Bound:
    """An input as numbers of its type; flat, cut by `row_starts`, if its last axis is ragged."""

    values: Array
    missing: Bools | None
    place: Callable[[int], str]
    row_starts: Ints | None = None


@dataclass(frozen=True)
class Keys:
    """The labels along an axis. `incidental` ones, such as a frame's index, may mean nothing."""

    values: Values
    place: Callable[[int], str]
    incidental: bool = False

    def positions(self, axis: Axis) -> Ints | None:
        """Where on `axis` each entry belongs, or None to take them in order."""
        if self.incidental and not self._name_states_of(axis):
            return None
        domain = axis.labels or Domain("integers", range(axis.size))
        try:
            numbers = numbers_of(self.values, domain)
        except BadCell as bad:
            cause = f"{self.place(bad.position)}: the key {bad.cause}"
            raise DataError(cause, hint=bad.hint) from None
        if np.isnan(numbers).any():
            raise DataError(f"{self.place(int(np.isnan(numbers).argmax()))}: the key is missing")
        positions = np.searchsorted(domain.numbers, numbers)
        repeats = np.ones(len(positions), bool)
        repeats[np.unique(positions, return_index=True)[1]] = False
        if repeats.any():
            again = int(repeats.argmax())
            key = quoted(domain.states[positions[again]])
            raise DataError(f"{self.place(again)}: the key {key} appears twice")
        return positions

    def _name_states_of(self, axis: Axis) -> bool:
        if axis.labels is None:
            return False
        states = {spell(state).casefold() for state in axis.labels.states}
        known = [label.casefold() in states for label in distinct_labels(self.values)]
        return any(known) if axis.labels.kind == "labels" else all(known)


@dataclass(eq=False)
class Cells:
    """Values in row-major order. If ragged, `shape` leaves out the last axis."""

    request: Request
    origin: str
    shape: Shape
    parts: Sequence[Values]  # one, or a table's columns: cell k is in part k % len(parts)
    place: Callable[[int], str]
    row_starts: Ints | None = None
    axis_keys: Mapping[int, Keys] = field(default_factory=dict)
    notation: Notation | None = None

    def labels(self) -> list[str]:
        """The distinct texts of the cells that are not missing."""
        return list(dict.fromkeys(label for part in self.parts for label in distinct_labels(part)))

    def keys(self, axis: int) -> list[str] | None:
        """The labels that index an axis, if the input has any."""
        keys = self.axis_keys.get(axis)
        if keys is None:
            return None
        if keys.incidental and not all(isinstance(key, str) for key in keys.values):
            return None
        return distinct_labels(keys.values)

    def convert(self, domain: Domain, axes: Sequence[Axis]) -> Bound:
        """Check the shape and every cell, and put keyed axes in their types' order."""
        axes = axes[: len(self.shape)]
        numbers, place, row_starts = self._numbers(domain), self.place, self.row_starts
        sources = self._arrangement(axes)
        if sources is not None:
            if row_starts is not None:
                sources, row_starts = _arrange_rows(sources, row_starts)
            numbers = np.append(numbers, np.nan)[sources]
            place = self._arranged_place(sources, axes)
        if row_starts is None:
            numbers = numbers.reshape([axis.size for axis in axes])
        missing = np.asarray(np.isnan(numbers))
        numbers[missing] = domain.numbers[0] if len(domain.states) else 1.0
        if domain.kind == "simplex":
            _normalise(numbers, missing, row_starts, place)
        elif domain.kind == "covariance":
            _check_covariances(numbers, missing, place)
        values: Array = numbers.astype(_DTYPES[domain.number_kind], copy=False)
        return Bound(values, missing if missing.any() else None, place, row_starts)

    def _numbers(self, domain: Domain) -> Floats:
        columns = []
        for offset, part in enumerate(self.parts):
            try:
                columns.append(numbers_of(part, domain, self.notation))
            except BadCell as bad:
                place = self.place(bad.position * len(self.parts) + offset)
                raise DataError(f"{place}: {bad.cause}", self.request.span, bad.hint) from None
        return columns[0] if len(columns) == 1 else np.stack(columns, axis=1).ravel()

    def _arrangement(self, axes: Sequence[Axis]) -> Ints | None:
        """The cell that each element takes, -1 for none; None if they are in order already."""
        keyed = {k: keys.positions(axes[k]) for k, keys in self.axis_keys.items()}
        sizes = [axis.size for axis in axes]
        given = [size if keyed.get(k) is None else sizes[k] for k, size in enumerate(self.shape)]
        if given != sizes and (all(sizes) or all(given)):
            raise DataError(
                f"'{self.request.name}' is declared with the shape {sizes}, "
                f"but {self.origin} gives it the shape {list(self.shape)}",
                self.request.span,
            )
        if all(positions is None for positions in keyed.values()):
            return None
        check_size(math.prod(sizes), self.origin)
        targets = [
            np.arange(size) if (positions := keyed.get(k)) is None else positions
            for k, size in enumerate(self.shape)
        ]
        sources = np.full(sizes, -1)
        sources[np.ix_(*targets)] = np.arange(math.prod(self.shape)).reshape(self.shape)
        return sources.ravel()

    def _arranged_place(self, sources: Ints, axes: Sequence[Axis]) -> Callable[[int], str]:
        def place(position: int) -> str:
            if sources[position] >= 0:
                return self.place(int(sources[position]))
            indices = np.unravel_index(position, [axis.size for axis in axes])
            labels = (
                spell(axis.labels.states[int(index)]) if axis.labels else str(index)
                for axis, index in zip(axes, indices, strict=True)
            )
            return f"{self.origin}, which has no entry for {self.request.name}[{', '.join(labels)}]"

        return place


def check_size(cells: int, origin: str) -> None:
    if cells > MAX_ELEMENTS:
        raise DataError(f"{origin} needs {cells:,} values; the limit is {MAX_ELEMENTS:,}")


def _arrange_rows(rows: Ints, row_starts: Ints) -> tuple[Ints, Ints]:
    lengths = np.append(np.diff(row_starts), 0)[rows]
    return ranges(row_starts[rows], lengths), starts_of(lengths)


def _normalise(
    numbers: Floats, missing: Bools, row_starts: Ints | None, place: Callable[[int], str]
) -> None:
    if row_starts is None:
        row_starts = np.arange(0, numbers.size + 1, max((1, *numbers.shape[-1:])))
    rows = np.arange(len(row_starts) - 1).repeat(np.diff(row_starts))
    sums = np.bincount(rows, numbers.ravel())[rows]
    complete = np.bincount(rows, missing.ravel())[rows] == 0
    wrong = complete & (np.abs(sums - 1) > _SUM_TOLERANCE + 1e-12)
    if wrong.any():
        first = int(wrong.argmax())
        cause = f"the probabilities that start here sum to {sums[first]:.6g}, not 1"
        raise DataError(f"{place(first)}: {cause}")
    numbers /= np.where(complete, sums, 1).reshape(numbers.shape)


def _check_covariances(numbers: Floats, missing: Bools, place: Callable[[int], str]) -> None:
    if not numbers.size:
        return
    if numbers.ndim < 2 or numbers.shape[-1] != numbers.shape[-2]:
        raise DataError(f"{place(0)}: a covariance must be a square matrix")
    side = numbers.shape[-1]
    np.copyto(numbers, np.eye(side), where=missing)
    complete = ~missing.reshape(-1, side * side).any(axis=1)
    matrices = numbers.reshape(-1, side, side)
    # As correlations, so that one tolerance serves whatever the units are.
    scales = np.sqrt(np.abs(matrices.diagonal(axis1=1, axis2=2)))
    scales[scales == 0] = 1
    with np.errstate(over="ignore"):
        scaled = np.clip(matrices / scales[:, :, None] / scales[:, None, :], -2, 2)
    for quality, wrong in (
        ("symmetric", np.abs(scaled - scaled.mT).max(axis=(1, 2)) > 1e-6),
        ("positive definite", np.linalg.eigvalsh(scaled)[:, 0] <= 0),
    ):
        if (wrong & complete).any():
            first = int((wrong & complete).argmax()) * side * side
            raise DataError(f"{place(first)}: the covariance that starts here is not {quality}")
