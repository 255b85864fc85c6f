"""What weighted particles say about a target at each step."""

from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.graph.answers import QUANTILES
from pgmlang.graph.variables import Variable
from pgmlang.inference.filters.engine import Summary
from pgmlang.inference.particles.cloud import add_moments, add_shares
from pgmlang.inference.particles.gaussian import add_spreads
from pgmlang.inference.particles.layout import Layout
from pgmlang.inference.particles.quantiles import scattered, set_quantiles
from pgmlang.views.chain import Cell, Chain

_SHARES = np.array(QUANTILES)
_LONGEST_VECTOR = 16  # that is given a covariance


class _Places(NamedTuple):
    """For each position of a target, its rows in one layout; -1 or None where there are none."""

    values: Ints
    conditionals: Ints | None  # of its variance, or of each state's probability
    roots: Ints | None


def _places_of(layout: Layout, variable: Variable, width: int) -> _Places:
    values, roots = np.full(width, -1), np.zeros((width, 2), np.int64)
    conditionals = np.full((width, len(variable.domain.states) or 1), -1)
    for position in range(width):
        values[position] = layout.known.get(Cell(variable, position), -1)
    for position, cell in layout.slice.current(variable).items():
        if cell in layout.conditionals:
            conditionals[position] = layout.conditionals[cell] + np.arange(conditionals.shape[1])
        if cell not in layout.conditionals or not variable.domain.finite:
            values[position] = cell
        for part, belief in zip(layout.parts, layout.beliefs, strict=True):
            if part.kind == "gaussian" and cell in belief.cells:
                line = belief.cells.index(cell)
                roots[position] = (
                    belief.first + len(belief.cells) + line * (line + 1) // 2,
                    line + 1,
                )
    used = conditionals.ravel() if conditionals.max() >= 0 else None
    return _Places(values, used, roots if roots.any() else None)


def _known_places(_: Layout) -> dict[Variable, _Places]:
    return {}


class Recorder:
    """The summaries of one target over some steps.

    If it `scatters`, Kalman filters give quantiles too, which adds a fifth to a filter's work.
    """

    def __init__(self, chain: Chain, variable: Variable, steps: int, scatters: bool) -> None:
        self._scatters = scatters
        track = chain.tracks[variable]
        self.variable, self.width = variable, track.width
        is_vector = track.scattered is None and len(variable.axes) - 1 in track.inner_axes
        self._has_covariance = is_vector and variable.shape[-1] <= _LONGEST_VECTOR
        states = len(variable.domain.states)
        length = 0 if states else variable.shape[-1] if self._has_covariance else 1
        self.means = np.zeros((steps, track.width, states) if states else (steps, track.width))
        self.spreads = np.zeros((steps, track.width, length))
        self.quantiles = np.zeros((steps, track.width, 0 if states else len(QUANTILES)))

    def record(self, step: int, layout: Layout, numbers: Floats, weights: Floats) -> None:
        known = layout.derived(_known_places)
        if self.variable not in known:
            known[self.variable] = _places_of(layout, self.variable, self.width)
        places, mean, spread = known[self.variable], self.means[step], self.spreads[step]
        work = len(weights) * self.width * (2 + spread.shape[1])
        if mean.ndim > 1:
            states = self.variable.domain.numbers
            add_shares.sized(work)(numbers, places.values, weights, states, mean)
        else:
            add_moments.sized(work)(numbers, places.values, weights, mean, spread)
            self._record_quantiles(step, places, numbers, weights)
        if places.roots is not None:
            add_spreads.sized(work)(numbers, places.roots, weights, spread)
        if places.conditionals is not None:
            averages = np.zeros(len(places.conditionals))
            add_moments.sized(work)(
                numbers, places.conditionals, weights, averages, spread[:0, :0].copy()
            )
            if mean.ndim > 1:
                mean += averages.reshape(mean.shape)
            else:
                spread[self._diagonal] += averages
                self._has_covariance &= self.variable.domain.kind != "simplex"

    def _record_quantiles(
        self, step: int, places: _Places, numbers: Floats, weights: Floats
    ) -> None:
        rows, quantiles = places.values, self.quantiles[step]
        if places.conditionals is not None or (places.roots is not None and not self._scatters):
            quantiles[:] = np.nan
            return
        if places.roots is not None:
            numbers, weights = scattered(numbers, rows, places.roots, weights)
            rows = np.where(rows < 0, -1, np.arange(len(rows)))
        work = 4 * len(rows) * len(weights)
        set_quantiles.sized(work)(numbers, rows, weights, _SHARES, quantiles)

    @property
    def _diagonal(self) -> tuple[Ints, Ints]:
        positions = np.arange(self.width)
        return positions, positions % self.spreads.shape[2]

    def summary(self) -> Summary:
        if self.means.ndim > 2:
            return {"probs": self.means}
        # Where a conditional mean is infinite, so is the spread.
        spreads = np.nan_to_num(self.spreads, nan=np.inf, posinf=np.inf)
        found = {"mean": self.means, "sd": np.sqrt(np.maximum(spreads[:, *self._diagonal], 0))}
        found["quantiles"] = self.quantiles
        return found | ({"covariance": spreads} if self._has_covariance else {})
