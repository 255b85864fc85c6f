"""What a step takes from outside: observations, inputs and the time itself."""

import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from pgmlang.base.arrays import Array, Floats
from pgmlang.expr.affine import affine
from pgmlang.expr.evaluate import DTYPES, Rows
from pgmlang.expr.nodes import Data, Expr, Random, Symbol


class Feed(Symbol):
    """`source[indices]` at each step, which is in the `columns` of that step's frame.

    Unlike other symbols it may have a shape. The source is an observed variable, an input, or
    the symbol of the time or the lane. A frame holds NaN where there is no value; a feed that
    `tests_presence` says whether there is one.
    """

    __slots__ = ("columns", "indices", "source", "tests_presence")

    def __init__(
        self, source: Expr, indices: Sequence[Expr], first_column: int, tests_presence: bool
    ) -> None:
        super().__init__(
            getattr(source, "name", ""), kind="bool" if tests_presence else source.kind
        )
        self.source = source
        self.indices = tuple(indices)
        self.tests_presence = tests_presence
        self.shape = source.shape[len(indices) :]
        self.columns = slice(first_column, first_column + math.prod(self.shape))

    def values(self, frames: Floats) -> Array:
        """[step, *shape], of the feed's own kind. A missing integer is 0."""
        values = frames[:, self.columns].reshape(len(frames), *self.shape)
        if self.kind == "real":
            return values
        return np.where(values == values, values, 0).astype(DTYPES[self.kind])


class Feeds:
    """All the feeds of a chain, which lay out its frames."""

    def __init__(self) -> None:
        self.time = Symbol("t")
        self.lane = Symbol("sequence")
        self.width = 0
        self._by_key: dict[Hashable, Feed] = {}

    @property
    def all(self) -> list[Feed]:
        return list(self._by_key.values())

    def of(self, source: Expr, indices: Sequence[Expr] = (), tests_presence: bool = False) -> Feed:
        key = source, tests_presence, *map(_form_of, indices)
        if key not in self._by_key:
            self._by_key[key] = feed = Feed(source, indices, self.width, tests_presence)
            self.width = feed.columns.stop
        return self._by_key[key]

    def rows(self, frames: Floats, *readers: Expr) -> Rows:
        """A row for each frame, in which the feeds that `readers` read have their values."""
        read = {symbol for reader in readers for symbol in reader.free}
        return Rows({s: s.values(frames) for s in read if isinstance(s, Feed)}, len(frames))

    def frames(
        self, steps: range, length: int, observed: Callable[[Random], Floats], only: Sequence[Feed]
    ) -> Floats:
        """[step, column] for steps that run through lanes of `length`, with `only` filled in."""
        frames = np.empty((len(steps), self.width))
        rows = None
        for feed in only:
            source = feed.source
            array = (
                observed(source) if isinstance(source, Random) else getattr(source, "value", None)
            )
            gaps = source.missing if isinstance(source, Data) else None
            window = self._window(feed, steps) if steps.stop <= length else None
            if window and gaps is None and array is not None:
                values = array[window]
            else:
                rows = rows or self._coordinates(steps, length)
                values = rows.column(source) if array is None else _look_up(feed, rows, array, gaps)
            values = values.reshape(len(steps), -1)
            frames[:, feed.columns] = values == values if feed.tests_presence else values
        return frames

    def _coordinates(self, steps: range, length: int) -> Rows:
        lanes, times = np.divmod(np.arange(steps.start, steps.stop), length)
        return Rows({self.time: times, self.lane: lanes}, len(steps))

    def _window(self, feed: Feed, steps: range) -> tuple[slice | int, ...] | None:
        """The feed's values as a slice of its source, if they are one."""
        window: list[slice | int] = []
        for form, size in zip(map(affine, feed.indices), feed.source.shape, strict=False):
            if form and not form.slopes and 0 <= form.offset < size:
                window.append(form.offset)
            elif form and form.slopes == {self.time: 1}:
                if steps.start + form.offset < 0 or steps.stop + form.offset > size:
                    return None
                window.append(slice(steps.start + form.offset, steps.stop + form.offset))
            else:
                return None
        return tuple(window) if sum(isinstance(part, slice) for part in window) == 1 else None


def _look_up(feed: Feed, rows: Rows, array: Array, gaps: Array | None) -> Floats:
    inside, positions = np.ones(rows.count, bool), []
    for index, size in zip(feed.indices, array.shape, strict=False):
        position, faults = rows.attempt(index)
        inside &= (position >= 0) & (position < size) & (faults is None or faults == 0)
        positions.append(np.broadcast_to(position.astype(np.int64), rows.count))
    at = tuple(position[inside] for position in positions)
    values = np.full((rows.count, *feed.shape), np.nan)
    values[inside] = array[at] if gaps is None else np.where(gaps[at], np.nan, array[at])
    return values


def _form_of(index: Expr) -> Hashable:
    form = affine(index)
    return (frozenset(form.slopes.items()), form.offset) if form else index
