"""Expressions as tables over a few elements, to read off beliefs, assignments and draws."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Floats, Ints, Shape
from pgmlang.base.errors import ModelError
from pgmlang.expr.build import gather, loop_over
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import Expr, Symbol
from pgmlang.graph.queries import Target
from pgmlang.graph.tables import Scopes
from pgmlang.views.tables.grids import Grid
from pgmlang.views.tables.grounding import Grounding
from pgmlang.views.tables.space import rounded
from pgmlang.views.tables.view import reader_of
from pgmlang.views.tables.workspace import Workspace


@dataclass
class Readout:
    """An array. Each row of each grid adds to the flat position that stands beside it."""

    shape: Shape
    terms: list[tuple[Ints, Grid]]

    @staticmethod
    def of_sum(workspace: Workspace, expression: Expr) -> "Readout":
        """Good for a mean alone: a sum is split into its terms, however many there are."""
        symbols = [Symbol("", size) for size in expression.shape]
        place = Grounding(workspace, Rows().expand(tuple(map(loop_over, symbols))))
        addends = place.addends(gather(expression, symbols))
        terms = [(at[grid.rows], grid) for inner, at, term in addends for grid in inner.grids(term)]
        return Readout(expression.shape, terms)

    @staticmethod
    def of_target(workspace: Workspace, target: Target) -> "Readout":
        place, value = reader_of(workspace, target.variable, target.elements.ravel())
        grids = place.grids(place.ground(value))
        return Readout(target.elements.shape, [(grid.rows, grid) for grid in grids])

    def scopes(self) -> Scopes:
        """The lists whose beliefs, end to end, the methods below take as [row, entry]."""
        return Scopes.joined([Scopes.of_rows(grid.scope) for _, grid in self.terms if grid.shape])

    @property
    def entries(self) -> int:
        return sum(len(grid.rows) * math.prod(grid.shape) for _, grid in self.terms if grid.shape)

    def _weighted(self, beliefs: Floats) -> Iterator[tuple[Ints, Floats, Floats]]:
        """Positions, [row, position, entry] probabilities, and values that are 0 if impossible."""
        at = 0
        for positions, grid in self.terms:
            shape = len(beliefs), len(positions), math.prod(grid.shape)
            end = at + (shape[1] * shape[2] if grid.shape else 0)
            probs = beliefs[:, at:end].reshape(shape) if grid.shape else np.ones(shape)
            at = end
            if grid.faults is not None:
                for _, row, entry in np.argwhere((probs > 0) & (grid.faults != 0))[:1]:
                    raise grid.error(row, entry) or AssertionError
            yield positions, probs, np.where(probs > 0, grid.values, 0.0)

    def mean(self, beliefs: Floats) -> Floats:
        total = np.zeros((len(beliefs), math.prod(self.shape)))
        with np.errstate(invalid="ignore"):
            for positions, probs, values in self._weighted(beliefs):
                np.add.at(total.T, positions, (probs * values).sum(axis=-1).T)
        if np.isnan(total).any():
            raise ModelError("this has no mean: it can be both inf and -inf")
        return total.reshape(len(total), *self.shape)

    def sd(self, beliefs: Floats) -> Floats:
        mean = self.mean(beliefs).reshape(len(beliefs), -1)
        spread = np.zeros_like(mean)
        with np.errstate(invalid="ignore", over="ignore"):
            for positions, probs, values in self._weighted(beliefs):
                spread[:, positions] = (probs * (values - mean[:, positions, None]) ** 2).sum(-1)
        return np.sqrt(np.where(np.isnan(spread), np.inf, spread)).reshape(len(spread), *self.shape)

    def values(self) -> Floats:
        """Every value that any position can take, in order."""
        sound = (g.values if g.faults is None else g.values[g.faults == 0] for _, g in self.terms)
        return np.unique(rounded(np.concatenate([np.zeros(0), *(v.ravel() for v in sound)])))

    def probabilities(self, beliefs: Floats, values: Floats) -> Floats:
        """[row, *shape, value], for the `values()`."""
        result = np.zeros((len(beliefs), math.prod(self.shape), len(values)))
        rows = np.arange(len(beliefs))[:, None, None]
        for positions, probs, taken in self._weighted(beliefs):
            bins = np.minimum(values.searchsorted(rounded(taken)), len(values) - 1)
            np.add.at(result, (rows, positions[:, None], bins), probs)
        return result.reshape(len(result), *self.shape, len(values))

    def at(self, states_of: Callable[[Ints], Ints], count: int) -> Floats:
        """The array in `count` assignments; `states_of` maps elements to [assignment, ...]."""
        result = np.zeros((count, math.prod(self.shape)))
        for positions, grid in self.terms:
            strides = np.cumprod([1, *grid.shape[:0:-1]])[::-1][: len(grid.shape)]
            entries = (states_of(grid.scope) * strides).sum(axis=-1)
            rows = np.arange(len(positions)) % len(grid.values)
            if grid.faults is not None:
                for assignment, row in np.argwhere(grid.faults[rows, entries])[:1]:
                    raise grid.error(row, entries[assignment, row]) or AssertionError
            result[:, positions] = rounded(grid.values[rows, entries])
        return result.reshape(count, *self.shape)
