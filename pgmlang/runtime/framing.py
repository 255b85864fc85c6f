"""Makes a stream's frames from the values of its last few steps."""

from collections.abc import Mapping

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.errors import NotApplicable
from pgmlang.expr.affine import affine
from pgmlang.expr.nodes import Data, Random
from pgmlang.inference.filters.engine import Observations
from pgmlang.views.chain import Chain, Feed

_NOTHING, _TIME = 0, 1  # the first two places of a memory


class Framer:
    """A *memory* holds each series at this step, at its lags, and at any fixed time that is read.

    `sizes` says how many numbers each series has at a step. From time `steady` on, the steps
    differ only in their feeds.
    """

    def __init__(
        self, chain: Chain, sizes: Mapping[str, int], observations: Observations, steady: int
    ) -> None:
        self._chain, self._sizes, self._steady = chain, sizes, steady
        self._observed = {variable.node: values for variable, values in observations.items()}
        self._sources = [_NOTHING, _NOTHING]  # where each place of a memory is in the one before
        self._places: dict[tuple[str, int], Ints] = {}
        self.now = {name: self._slice(self._at_lag(name, 0)) for name in sizes}
        self._columns = np.zeros(chain.feeds.width, np.int64)
        self._snapshots: dict[int, list[tuple[Ints, slice]]] = {}
        self._presence: list[int] = []
        self._absence: list[int] = []
        self._looked_up: list[Feed] = []  # in what the model was loaded with
        self.lags: dict[Feed, int] = {}  # of the feeds that read a series at a fixed lag
        constant = [feed for feed in chain.feeds.all if not self._place(feed)]
        values = chain.feeds.frames(range(1), 1, self._observed.__getitem__, constant)[0]
        for feed in constant:
            self._columns[feed.columns] = self._held(len(values[feed.columns]))
        self._shift = np.array(self._sources)
        self.empty = np.full(len(self._sources), np.nan)
        for feed in constant:
            self.empty[self._columns[feed.columns]] = values[feed.columns]
        self._plain = not (self._presence or self._absence or self._looked_up)

    @staticmethod
    def _slice(places: Ints) -> slice:
        return slice(int(places[0]), int(places[-1]) + 1)

    def _held(self, count: int) -> Ints:
        places = np.arange(count) + len(self._sources)
        self._sources += places.tolist()
        return places

    def _at_lag(self, name: str, lag: int) -> Ints:
        for each in range(lag + 1):
            if (name, each) not in self._places:
                size = self._sizes[name]
                self._places[name, each] = np.arange(size) + len(self._sources)
                self._sources += (
                    self._places[name, each - 1].tolist() if each else [_NOTHING] * size
                )
        return self._places[name, lag]

    def _place(self, feed: Feed) -> bool:
        """Say where a feed comes from, unless it never changes."""
        time, name = self._chain.feeds.time, feed.name.removeprefix("missing(").removesuffix(")")
        if feed.source is time:
            self._columns[feed.columns] = _TIME
            return True
        if not isinstance(feed.source, Data | Random) or name not in self._sizes:
            varies = any(time in index.free for index in feed.indices)
            self._looked_up += [feed] * varies
            return varies
        forms = [affine(index) for index in feed.indices]
        when, inner = (
            forms[0] if forms else None,
            [form.offset for form in forms[1:] if form and not form.slopes],
        )
        is_past = when and (not when.slopes or (when.slopes == {time: 1} and when.offset <= 0))
        if not when or not is_past or len(inner) < len(forms) - 1:
            raise NotApplicable(
                f"a stream cannot give {name} where the model reads it",
                hint="read it at t, or at a fixed lag",
            )
        if when.slopes:
            places, self.lags[feed] = self._at_lag(name, -when.offset), -when.offset
        else:
            places = self._held(self._sizes[name])
            self._snapshots.setdefault(when.offset, []).append((places, self.now[name]))
        self._columns[feed.columns] = places.reshape(feed.source.shape[1:])[tuple(inner)].ravel()
        columns = range(feed.columns.start, feed.columns.stop)
        self._presence += columns if feed.tests_presence else ()
        self._absence += columns if name != feed.name else ()
        return True

    def shifted(self, memory: Floats, time: int) -> Floats:
        """A memory for the next step, with nothing yet in `now`."""
        memory = memory.take(self._shift)
        memory[_TIME] = time
        return memory

    def frame(self, memory: Floats, time: int) -> Floats:
        for places, now in self._snapshots.get(time, ()):
            memory[places] = memory[now]
        frame: Floats = memory[self._columns]
        if self._plain:
            return frame
        frame[self._presence] = ~np.isnan(frame[self._presence])
        frame[self._absence] = np.isnan(frame[self._absence])
        for feed in self._looked_up:
            at = time if isinstance(feed.source, Data) else min(time, self._steady)
            found = self._chain.feeds.frames(
                range(at, at + 1), at + 1, self._observed.__getitem__, [feed]
            )
            frame[feed.columns] = found[0, feed.columns]
        return frame
