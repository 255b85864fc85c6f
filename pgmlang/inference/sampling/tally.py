"""Running summaries of draws, in memory that does not grow with their number."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import NO_INTS, Floats, Ints, join, starts_of
from pgmlang.base.kernel import kernel

_MOST_TRACED = 1 << 23  # numbers
_MOST_AIDS = 256  # that are traced
_FEWEST_ROWS = 8192  # of a trace over all chains, before it is thinned


@dataclass(eq=False)
class Watch:
    """What to summarise: the columns that `derive` makes from some `elements` of each state.

    An element `-1 - k` is the number at k in the memory of the sweep's last move.
    """

    elements: Ints
    sizes: Ints  # for each column, 0; or the number of states, if it holds a state's position
    name: Callable[[int], str]  # of a column, for messages
    derive: Callable[[Floats], Floats] = lambda recorded: recorded
    first_traced: Ints = field(default_factory=lambda: NO_INTS)  # if there is no room for all
    whole_draws: int = 0  # how many draws of every column the answer cannot do without
    events: Ints = field(default_factory=lambda: NO_INTS)  # probabilities, which need a hit
    guards: int = 0  # the last columns are not asked about; they show an improper posterior
    means: Ints = field(default_factory=lambda: NO_INTS)  # columns whose mean is the answer
    aids: range = range(0)  # columns that sharpen an answer, and need not converge themselves
    unreported: Ints = field(default_factory=lambda: NO_INTS)  # whose error is no answer's

    @cached_property
    def starts(self) -> Ints:
        """Where each column's counts start."""
        return starts_of(self.sizes)

    def aided(self, places: Ints, outdone: Ints, errorless: int = 0) -> "Watch":
        """With numbers at `places` of the last move's memory as aids, before the guards.

        Their means answer for the `outdone` columns, though the last `errorless` only for spreads.
        """
        first, own = len(self.sizes) - self.guards, len(self.elements)
        aids = range(first, first + len(places))

        def derive(recorded: Floats) -> Floats:
            made = self.derive(recorded[:, :own])
            return np.concatenate([made[:, :first], recorded[:, own:], made[:, first:]], axis=1)

        return replace(
            self,
            elements=join([self.elements, -1 - places]),
            sizes=join([self.sizes[:first], np.zeros_like(places), self.sizes[first:]]),
            name=lambda column: self.name(column - len(aids) * (column >= aids.stop)),
            derive=derive,
            aids=aids,
            unreported=join([outdone, np.arange(aids.stop - errorless, aids.stop)]),
        )

    def room(self, memory: int) -> tuple[Ints, int]:
        """The columns whose draws are kept, and at most how many draws."""
        count, numbers = len(self.sizes) - len(self.aids), min(_MOST_TRACED, memory // 64)
        most = count if self.whole_draws else max(1, numbers // _FEWEST_ROWS)
        traced = np.arange(count)
        if most < count:
            first = self.first_traced[: (most + 1) // 2]
            traced = np.union1d(first, np.linspace(0, count - 1, most - len(first)).astype(int))
        rows = max(_FEWEST_ROWS, 4 * self.whole_draws, numbers // max(len(traced), 1))
        if self.aids:
            shown = np.setdiff1d(self.aids, self.unreported)
            traced += len(self.aids) * (traced >= self.aids.start)
            traced = np.union1d(traced, shown[:: len(shown) // min(most, _MOST_AIDS) + 1])
        return traced, rows


class Tally:
    """Weighted moments and counts of every column, and evenly spaced draws of the `traced`."""

    def __init__(self, watch: Watch, memory: int, shared_by: int = 1) -> None:
        self.watch = watch
        self.traced, rows = watch.room(memory)
        self._most_rows = max(rows // shared_by, 64)
        self.draws = 0
        self.weight = 0.0  # in units of exp(log_scale)
        self.log_scale = -np.inf
        self.counts = np.zeros(watch.starts[-1])
        self._origin, self._sums, self._squares = np.zeros((3, len(watch.sizes)))
        self._stride = 1
        self.pieces: list[tuple[Floats, Floats]] = []  # of the trace

    def add(self, recorded: Floats, log_weights: Floats | None = None) -> None:
        """Count [draw, element] of the watch's elements. A draw of weight 0 may hold anything."""
        if log_weights is None:
            log_weights = np.zeros(len(recorded))
        elif not (possible := log_weights > -np.inf).all():
            recorded, log_weights = recorded[possible], log_weights[possible]
        if not len(recorded):
            return
        values = np.ascontiguousarray(self.watch.derive(recorded))
        if (top := log_weights.max()) > self.log_scale:
            self._origin = self._origin if self.draws else values[log_weights.argmax()].copy()
            self._rescale(top)
        weights = np.exp(log_weights - self.log_scale)
        totals = self._origin, self._sums, self._squares, self.watch.starts, self.counts
        _accumulate.sized(3 * values.size)(values, weights, *totals)
        self.weight += weights.sum()
        kept = slice(-self.draws % self._stride, None, self._stride)
        self.pieces.append((values[kept].T[self.traced], log_weights[kept]))
        self.draws += len(values)
        while self.draws > self._stride * self._most_rows:
            trace, weights = self.trace()
            self.pieces, self._stride = [(trace[:, ::2].copy(), weights[::2])], 2 * self._stride

    def _rescale(self, log_scale: float) -> None:
        factor = np.exp(self.log_scale - log_scale)
        for total in (self._sums, self._squares, self.counts):
            total *= factor
        self.weight, self.log_scale = self.weight * factor, log_scale

    def trace(self) -> tuple[Floats, Floats]:
        """The kept draws as [traced column, draw], and their log weights."""
        if len(self.pieces) > 1:
            traces, weights = zip(*self.pieces, strict=True)
            self.pieces = [(np.concatenate(traces, axis=1), np.concatenate(weights))]
        return self.pieces[0]

    def moments(self) -> tuple[Floats, Floats]:
        """Each column's mean and variance."""
        offset = self._sums / self.weight
        with np.errstate(all="ignore"):
            return self._origin + offset, np.fmax(self._squares / self.weight - offset**2, 0)


class Summary:
    """The tallies of chains, or of batches of weighted draws, together. Each has a draw."""

    def __init__(self, tallies: Sequence[Tally]) -> None:
        top = max(tally.log_scale for tally in tallies)
        units = np.exp([tally.log_scale - top for tally in tallies])
        weights = units * [tally.weight for tally in tallies]
        shares = weights / weights.sum()
        self.tallies, self.traced = tallies, tallies[0].traced
        self.means, self.variances = np.swapaxes([tally.moments() for tally in tallies], 0, 1)
        with np.errstate(all="ignore"):
            self.mean: Floats = self.means[0] + shares @ (self.means - self.means[0])
            self.sd: Floats = np.sqrt(shares @ (self.variances + (self.means - self.mean) ** 2))
        # Of each state of each column, from the watch's `starts`.
        self.probs: Floats = units @ np.array([t.counts for t in tallies]) / weights.sum()

    @cached_property
    def trace(self) -> Floats:
        """[traced column, draw], one tally after another."""
        return np.concatenate([draws for t in self.tallies for draws, _ in t.pieces], axis=1)

    def level_traces(self) -> Floats:
        """[traced column, tally, draw], as far as the shortest goes."""
        lengths = [sum(len(weights) for _, weights in tally.pieces) for tally in self.tallies]
        if min(lengths) == max(lengths):
            return self.trace.reshape(len(self.traced), len(lengths), lengths[0])
        return np.stack([tally.trace()[0][:, : min(lengths)] for tally in self.tallies], axis=1)

    @cached_property
    def weights(self) -> Floats | None:
        """The share of each draw of the trace, unless they are equal."""
        logs = np.concatenate([logs for tally in self.tallies for _, logs in tally.pieces])
        weights = np.exp(logs - logs.max())
        return None if (weights == 1).all() else weights / weights.sum()


@kernel
def _accumulate(
    values: Floats,
    weights: Floats,
    origin: Floats,
    sums: Floats,
    squares: Floats,
    starts: Ints,
    counts: Floats,
) -> None:
    for draw in range(len(values)):
        row, weight = values[draw], weights[draw]
        for column in range(len(row)):
            offset = row[column] - origin[column]
            sums[column] += weight * offset
            squares[column] += weight * offset * offset
        if len(counts):
            for column in range(len(row)):
                if 0 <= row[column] < starts[column + 1] - starts[column]:
                    counts[starts[column] + int(row[column])] += weight
