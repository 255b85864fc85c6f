"""Makes an approximation better by running it in each phase, and in each case of some variables."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.inference.messages.field import Field
from pgmlang.inference.messages.iteration import (
    Meter,
    Settings,
    Solution,
    Sweeper,
    iterate,
    mixture,
)

_MOST_OVERLAP = 0.05  # Bhattacharyya's coefficient, between phases
_NEGLIGIBLE = 12.0  # in log weight
_DEEPEST = 200


def _rank(solution: Solution, tilt: Floats | None) -> tuple[bool, float]:
    return not solution.converged, -solution.log_weight - 1e-3 * (tilt is None)


@dataclass
class Approximation:
    """A sweeper, how to run it, and the tilts that lead it to each phase."""

    field: Field
    sweeper: Sweeper
    settings: Settings
    meter: Meter
    tilts: Sequence[Floats | None] = (None,)
    runs: int = 0
    _until: float = 0.0

    def phases(
        self, unary: Floats, tilts: Iterable[Floats | None], until: float
    ) -> list[tuple[Solution, Floats | None]]:
        """The distinct fixed points that matter, heaviest first, with the tilts that found them."""
        kept: list[tuple[Solution, Floats | None]] = []
        for tilt in tilts:
            self.sweeper.start(unary, tilt)
            before, solution = (
                self.meter.left,
                iterate(self.sweeper, self.settings, self.meter, until),
            )
            self.runs += 1
            if solution.log_weight == -math.inf:
                return [(solution, tilt)]
            # The untilted start is preferred unless another is clearly better.
            ranked = sorted([*kept, (solution, tilt)], key=lambda pair: _rank(*pair))
            kept = ranked[:1]
            for candidate in ranked[1:]:
                if self._adds_to(candidate[0], [other for other, _ in kept]):
                    kept.append(candidate)
            if self.meter.left - until <= before - self.meter.left:
                break
        return kept

    def _adds_to(self, solution: Solution, others: list[Solution]) -> bool:
        """Whether a fixed point has weight on assignments that the others leave out."""
        if not solution.converged or solution.log_weight < others[0].log_weight - _NEGLIGIBLE:
            return False
        slots, first = len(self.field.unary), self.field.first[:-1]
        return all(
            np.add.reduceat(np.sqrt(solution.beliefs * other.beliefs)[:slots], first).prod()
            < _MOST_OVERLAP
            for other in others
        )

    def solve(self, unary: Floats, until: float = 0.0) -> Solution:
        return mixture([solution for solution, _ in self.phases(unary, self.tilts, until)])

    def conditioned(self, whole: Solution, cases: float, until: float) -> Solution:
        """Share about so many `cases` out by weight, splitting while time is left."""
        self._until = until
        return self._split(self.field.unary.copy(), whole, cases, 0)

    def _split(self, unary: Floats, whole: Solution, cases: float, depth: int) -> Solution:
        field = self.field
        if cases <= 1 or whole.log_weight == -math.inf or depth > _DEEPEST:
            return whole
        beliefs = whole.beliefs[: len(unary)]
        doubt = 1 - np.add.reduceat(beliefs * beliefs, field.first[:-1])
        open_states = np.add.reduceat(unary > -np.inf, field.first[:-1], dtype=np.int64)
        merit = (doubt + 1e-6) * self._influence(doubt) * (open_states > 1)
        if merit.max() <= 0 or self.meter.left <= self._until:
            return whole
        slots = slice(*field.first[merit.argmax() :][:2])
        own = unary[slots].copy()
        parts = []
        for state in np.flatnonzero(own > -np.inf):
            unary[slots] = choice = np.where(np.arange(len(own)) == state, own, -np.inf)
            part = self.solve(unary)
            if whole.converged and not part.converged:  # its own estimate can be far too high
                share = max(beliefs[slots][state], 1e-300)
                part.log_weight = min(part.log_weight, whole.log_weight + math.log(share))
            parts.append((choice, part))
        total = np.logaddexp.reduce([part.log_weight for _, part in parts])
        refined = []
        for choice, part in parts if self.meter.left > self._until else ():
            unary[slots] = choice
            share = math.exp(part.log_weight - total) if total > -math.inf else 0.0
            refined.append(self._split(unary, part, (cases - 1) * share, depth + 1))
        unary[slots] = own
        return mixture(refined) if refined else whole

    def _influence(self, doubt: Floats) -> Floats:
        """How strongly each variable is tied to others that are in doubt."""
        scopes = self.field.scopes
        own = np.sqrt(np.maximum(doubt, 0))[scopes.elements] + 1e-3
        others = np.add.reduceat(own, scopes.start[:-1]).repeat(scopes.lengths) - own
        ties = self.field.strengths.repeat(scopes.lengths) * others
        return np.bincount(scopes.elements, ties, len(doubt)).astype(np.float64)
