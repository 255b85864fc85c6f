"""The commonest E-steps, with no tables kept: elements that are independent, or in chains."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Floats, Ints, starts_of
from pgmlang.inference.algorithm import Estimate
from pgmlang.inference.context import Context
from pgmlang.inference.filters.dense import Sweeps
from pgmlang.inference.filters.sweeps import FLOOR
from pgmlang.inference.filters.trellis import plain_weights
from pgmlang.inference.learning.solvers import Part, Solved, Solver
from pgmlang.inference.learning.tabulation import IMPOSSIBLE, NEVER, Design

_ENTRIES_AT_ONCE = 1 << 16
_MOST_KINDS = 32  # of transition
_SECONDS_PER_ENTRY = 1e-8
_FAINTEST = -300.0  # exponentials below this would make subnormal products, which are slow


@dataclass(frozen=True)
class _Stretch:
    steps: slice
    design: Design
    clamps: Floats | None  # rules out the other states of observed elements


class Singles:
    """The parts that read one element each, a stretch of `elements` at a time."""

    def __init__(self, parts: Sequence[Part], elements: Ints, size: int, states: Ints) -> None:
        self.size, self.elements = size, elements
        self.places = np.empty(elements[-1] + 1, np.int64)  # of each element among them
        self.places[elements] = np.arange(len(elements))
        self.chosen = [at for at, part in enumerate(parts) if part.scope.shape[1] == 1]
        self._ends = np.cumsum([parts[at].tabulation.columns for at in self.chosen], dtype=int)
        ordered = []
        for part in (parts[at] for at in self.chosen):
            places = self.places[part.scope[:, 0]]
            order = (
                places.argsort(kind="stable") if (places[1:] < places[:-1]).any() else slice(None)
            )
            ordered.append((part.tabulation, part.rows[order], places[order]))
        self.stretches, length = [], max(_ENTRIES_AT_ONCE // size, 256)
        for start in range(0, len(elements), length):
            steps, inside = slice(start, min(start + length, len(elements))), []
            for tabulation, rows, places in ordered:
                own = slice(*places.searchsorted([start, start + length]))
                inside.append((tabulation, rows[own], places[own] - start))
            seen = states[elements[steps]]
            clamps = None
            if seen.max() >= 0:
                clamps = NEVER * ((seen >= 0) & (seen != np.arange(size)[:, None]))
            self.stretches.append(_Stretch(steps, Design(inside, len(seen)), clamps))

    def joined(self, coefficients: Sequence[Floats]) -> Floats:
        return np.hstack([np.zeros((self.size, 0)), *(coefficients[at] for at in self.chosen)])

    def logs(self, joined: Floats, context: Context) -> Iterator[tuple[_Stretch, Floats, float]]:
        """Each stretch's [state, element] less each element's largest, and the sum of those."""
        for stretch in self.stretches:
            context.checkpoint()
            logs = stretch.design.logs(joined)
            if stretch.clamps is not None:
                logs += stretch.clamps
            peaks = logs.max(axis=0)
            logs -= peaks
            yield stretch, logs, float(peaks.sum())

    def parted(self, sums: Floats) -> dict[int, Floats]:
        return dict(zip(self.chosen, np.split(sums, self._ends, axis=1), strict=False))


def _weights(logs: Floats) -> Floats:
    faint = logs < _FAINTEST
    if not faint.any():
        return np.exp(logs, out=logs)
    np.exp(np.maximum(logs, _FAINTEST, out=logs), out=logs)
    return np.multiply(logs, ~faint, out=logs)


class Independent:
    def __init__(self, singles: Singles) -> None:
        self._singles = singles
        entries = singles.size * len(singles.elements)
        reason = f"{len(singles.elements):,} independent cases, of {singles.size} states each"
        seconds = entries * _SECONDS_PER_ENTRY
        self.estimate = Estimate(reason, seconds, 32 * _ENTRIES_AT_ONCE, algorithm="enumeration")

    def __call__(self, coefficients: Sequence[Floats], hard: bool, context: Context) -> Solved:
        joined, total = self._singles.joined(coefficients), 0.0
        sums = np.zeros_like(joined)
        for stretch, logs, peaks in self._singles.logs(joined, context):
            if hard:
                beliefs = (logs.argmax(axis=0) == np.arange(len(logs))[:, None]) * 1.0
            else:
                beliefs = _weights(logs)
                masses = beliefs.sum(axis=0)
                beliefs *= 1 / masses
                total += float(np.log(masses).sum())
            total += peaks
            stretch.design.add_sums(beliefs, sums)
        return total, list(self._singles.parted(sums).values())


class Chains:
    """Forwards and backwards. `kinds` numbers each element's transition; 0 starts a new chain.

    `careful` takes over for modes, and where plain weights might underflow.
    """

    def __init__(
        self, singles: Singles, parts: Sequence[Part], kinds: Ints, careful: Callable[[], Solver]
    ) -> None:
        self._singles, self._kinds, self._careful = singles, kinds, careful
        self._links = {at: part for at, part in enumerate(parts) if at not in singles.chosen}
        self._sweeps = Sweeps(singles.size, len(kinds))
        self._steps_by_kind = [
            _by_kind(kinds[s.steps.start + 1 : s.steps.stop + 1]) for s in singles.stretches
        ]
        entries = singles.size * len(kinds)
        reason = f"forwards and backwards over {len(kinds):,} steps of {singles.size} states"
        seconds = entries * (_SECONDS_PER_ENTRY + 4e-10 * singles.size)
        self.estimate = Estimate(reason, seconds, 8 * entries, algorithm="forward_backward")

    @staticmethod
    def kinds_of(parts: Sequence[Part], singles: Singles) -> Ints | None:
        """None unless each part reads one element, or links each to the one before it."""
        kinds, count, links = np.zeros(len(singles.elements), np.int64), 1, 0
        for part in (part for part in parts if part.scope.shape[1] > 1):
            piece, places = part.tabulation.piece, singles.places[part.scope]
            gaps = places[:, 1] - places[:, 0]
            if places.shape[1] > 2 or piece.width or abs(gaps[0]) != 1 or np.ptp(gaps):
                return None
            kinds[places[:, int(gaps[0] > 0)]] = count + piece.groups[part.rows]
            count, links = count + piece.shape[0], links + len(places)
        return kinds if count <= _MOST_KINDS and np.count_nonzero(kinds) == links else None

    def _forward_order(self, part: Part, tables: Floats) -> Floats:
        return tables if part.scope[0, 0] < part.scope[0, 1] else tables.mT

    def __call__(self, coefficients: Sequence[Floats], hard: bool, context: Context) -> Solved:
        solved = None if hard else self._swept(coefficients, context)
        return solved or self._careful()(coefficients, hard, context)

    def _swept(self, coefficients: Sequence[Floats], context: Context) -> Solved | None:
        singles, size, kinds = self._singles, self._singles.size, self._kinds
        tables = [np.zeros((1, size, size))]
        for at, part in self._links.items():
            tables.append(self._forward_order(part, coefficients[at].T.reshape(-1, size, size)))
        logs = np.concatenate(tables)
        scales = logs.max(axis=(1, 2))
        matrices = np.ascontiguousarray(_weights(logs - scales[:, None, None]))
        forgetful = matrices.min() > math.sqrt(FLOOR)
        beliefs, belief = np.empty((len(kinds), size)), np.full(size, 1 / size)
        joined, total = singles.joined(coefficients), 0.0
        if not forgetful:
            matrices = plain_weights(_with_zeros(logs - scales[:, None, None]))
        for stretch, logs, peaks in singles.logs(joined, context):
            weights = _weights(logs) if forgetful else plain_weights(_with_zeros(logs))
            own = stretch.steps
            total += peaks + self._sweeps.forwards(
                matrices, kinds[own], weights.T, None, forgetful, belief, beliefs[own]
            )
            if not total > IMPOSSIBLE:
                return None
        sums, counts = np.zeros_like(joined), np.zeros_like(matrices)
        for stretch, by_kind in zip(
            singles.stretches[::-1], self._steps_by_kind[::-1], strict=True
        ):
            own = slice(stretch.steps.start, stretch.steps.stop + 1)
            filtered = beliefs[own][:-1].copy()
            self._sweeps.backwards(matrices, kinds[own], beliefs[own])
            for kind, steps in by_kind:
                predicted = filtered[steps] @ matrices[kind]
                predicted += 1e-300
                counts[kind] += filtered[steps].T @ np.divide(
                    beliefs[own][1:][steps], predicted, predicted
                )
            stretch.design.add_sums(beliefs[stretch.steps].T, sums)
        counts *= matrices
        found, starts = singles.parted(sums), starts_of(np.array([len(t) for t in tables]))
        for (at, part), start, stop in zip(
            self._links.items(), starts[1:], starts[2:], strict=False
        ):
            found[at] = self._forward_order(part, counts[start:stop]).reshape(-1, size * size).T
        total += float(np.rint(counts.sum(axis=(1, 2))) @ scales)
        return total, [found[at] for at in range(len(coefficients))]


def _with_zeros(logs: Floats) -> Floats:
    return np.where(logs < IMPOSSIBLE, -math.inf, logs)


def _by_kind(kinds: Ints) -> list[tuple[int, Ints | slice]]:
    present = np.flatnonzero(np.bincount(kinds)).tolist()
    if len(present) == 1:
        return [(present[0], slice(None))]
    return [(kind, np.flatnonzero(kinds == kind)) for kind in present if kind]


def singles_of(parts: Sequence[Part], states: Ints) -> Singles | None:
    """If all the elements that the parts read have equally many states."""
    sizes = {size for part in parts for size in part.tabulation.piece.states}
    if len(sizes) != 1:
        return None
    read = np.zeros(len(states), bool)
    for part in parts:
        read[part.scope] = True
    return Singles(parts, np.flatnonzero(read), sizes.pop(), states)
