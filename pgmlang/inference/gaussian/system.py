"""A quadratic log weight as one symmetric linear system.

Mostly this is the precision matrix. A *stiff* row, which is a constraint or is so precise that it
would round its neighbours away, puts only a modest weight there, and keeps the rest through a
Lagrange multiplier. That changes no answer.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import TypeAlias

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.sparse import Sparse
from pgmlang.inference.gaussian.sparse.cliques import CliqueTree
from pgmlang.inference.gaussian.sparse.ordering import elimination_order
from pgmlang.views.linear.quadratic import Quadratic

Pairs: TypeAlias = tuple[Ints, Ints]

_AGREEMENT = 1e-7  # how closely observed values must meet a constraint, relative to their size
_WIDE_GAP = 1e4  # between the strengths of rows, from which the stronger ones may be made stiff


class System:
    """Unknowns come first, then multipliers. Rows stronger than `ceiling` are stiff.

    The pattern includes `pairs`. A stiff row's modest weight matches its firmest unknown, or if
    `gentle` its loosest.
    """

    def __init__(
        self,
        quadratic: Quadratic,
        pairs: Pairs | None = None,
        ceiling: float = np.inf,
        gentle: bool = False,
    ) -> None:
        self.quadratic, self.pairs = quadratic, pairs
        self.copies, self.size = len(quadratic.log_scale), quadratic.matrix.width
        self.weights, self.stiff = quadratic.weights, np.zeros(0, np.int64)
        self.hard = np.flatnonzero(self.weights == np.inf)
        self.slack = np.zeros(0)  # the variance that each multiplier stands for
        self.vacuous = self.hard  # constraints with no unknown in them
        if len(self.hard) or ceiling < np.inf:
            self._soften(ceiling, gentle)

    @cached_property
    def _lengths(self) -> Floats:
        """The sum of each row's squared coefficients."""
        matrix = self.quadratic.matrix
        return np.bincount(matrix.rows, matrix.values**2, matrix.height).astype(np.float64)

    @cached_property
    def strengths(self) -> Floats:
        """The precision that each squared row gives along its own direction."""
        quadratic = self.quadratic
        squares = (quadratic.partners == np.arange(len(self.weights))) & (self._lengths > 0)
        return np.where(squares, quadratic.weights, 0.0) * self._lengths

    def _soften(self, ceiling: float, gentle: bool) -> None:
        matrix, stated = self.quadratic.matrix, self.quadratic.weights
        self.vacuous = self.hard[self._lengths[self.hard] == 0]
        self.stiff = np.flatnonzero(self.strengths >= ceiling)
        self.weights = stated.copy()
        self.weights[self.stiff] = self.weights[self.hard] = 0.0
        firmness = np.bincount(matrix.columns, self.weights[matrix.rows] * matrix.values**2)
        rows, columns, values = self.constraints
        held = (firmness[columns] > 0) & (values != 0)
        matched = np.full(len(self.stiff), np.nan)
        choose = np.fmin if gentle else np.fmax
        choose.at(matched, rows[held], firmness[columns[held]] / values[held] ** 2)
        typical = np.median(firmness[firmness > 0]) if (firmness > 0).any() else 1.0
        matched = np.where(np.isnan(matched), typical / self._lengths[self.stiff], matched)
        self.weights[self.stiff] = modest = np.minimum(matched, stated[self.stiff] / 2)
        self.slack = 1 / (stated[self.stiff] - modest)

    @cached_property
    def constraints(self) -> tuple[Ints, Ints, Floats]:
        """The entries of the stiff rows, which are numbered from 0."""
        matrix = self.quadratic.matrix
        numbers = np.full(matrix.height, -1)
        numbers[self.stiff] = np.arange(len(self.stiff))
        chosen = np.flatnonzero(numbers[matrix.rows] >= 0)
        return numbers[matrix.rows[chosen]], matrix.columns[chosen], matrix.values[chosen]

    def alternatives(self) -> Iterator["System"]:
        """Other ways to state the same problem, for when this one loses too many digits."""
        if len(self.stiff):
            yield System(self.quadratic, self.pairs, gentle=True)
        levels = np.unique(self.strengths[(self.strengths > 0) & (self.strengths < np.inf)])
        gaps = levels[1:] / levels[:-1]
        ceilings = [levels[at + 1] for at in np.argsort(-gaps)[:3] if gaps[at] > _WIDE_GAP]
        if len(levels) and levels[-1] > _WIDE_GAP * np.median(levels):
            ceilings.append(_WIDE_GAP * np.median(levels))
        if len(levels) and levels[-1] > _WIDE_GAP * levels[0]:
            ceilings.append(_WIDE_GAP * levels[0])
        for ceiling in ceilings:
            yield System(self.quadratic, self.pairs, ceiling)
            yield System(self.quadratic, self.pairs, ceiling, gentle=True)

    @property
    def products(self) -> float:
        """How many multiplications `precision` takes."""
        lengths = np.diff(self.quadratic.matrix.starts).astype(np.float64)
        return float(lengths @ lengths[self.quadratic.partners])

    @cached_property
    def precision(self) -> Sparse:
        matrix, rows = self.quadratic.matrix, self.quadratic.matrix.rows
        transposed = Sparse.of(
            matrix.columns,
            self.quadratic.partners[rows],
            matrix.values * self.weights[rows],
            (self.size, matrix.height),
        )
        return transposed @ matrix

    @cached_property
    def matrix(self) -> Sparse:
        precision, count = self.precision, self.size + len(self.stiff)
        if self.pairs is None and not len(self.stiff):
            return precision
        rows, columns, values = self.constraints
        every = np.arange(count)
        left, right = self.pairs or (every[:0], every[:0])
        joined = Sparse.of(
            np.concatenate([precision.rows, self.size + rows, columns, left, every[self.size :]]),
            np.concatenate(
                [precision.columns, columns, self.size + rows, right, every[self.size :]]
            ),
            np.concatenate([precision.values, values, values, np.zeros(len(left)), -self.slack]),
            (count, count),
        )
        return Sparse(np.arange(count + 1), every, np.ones(count), count) @ joined

    def tree(self, known: CliqueTree | None = None) -> CliqueTree:
        """`known` if it suits. A multiplier follows the unknown that its row defines, or all."""
        if not len(self.stiff):
            if known and known.fits(self.matrix):
                return known
            return CliqueTree(self.matrix, elimination_order(self.matrix))
        order = elimination_order(self.matrix)
        places = np.empty(self.size, np.int64)
        places[order[order < self.size]] = np.arange(self.size)
        rows, columns, _ = self.constraints
        after, children = np.zeros(len(self.stiff), np.int64), self.quadratic.children[self.stiff]
        np.maximum.at(after, rows, places[columns])
        after = np.where(children < 0, after, places[children])
        return CliqueTree(self.matrix, np.concatenate([places, after]).argsort(kind="stable"))

    def descent(self, point: Floats, offsets: Floats | float) -> Floats:
        """What the matrix must still account for at `point`, found from the rows themselves."""
        quadratic = self.quadratic
        residuals = quadratic.matrix.times(point[: self.size]) + offsets if point.any() else offsets
        residuals = np.broadcast_to(residuals, self.weights.shape)
        forces = self.weights * residuals[quadratic.partners]
        forces[self.stiff] += point[self.size :]
        unmet = self.slack * point[self.size :] - residuals[self.stiff]
        return np.concatenate([-quadratic.matrix.transposed_times(forces), unmet])

    def by_copy(self, rows: Ints, values: Floats) -> Floats:
        return np.bincount(rows % self.copies, values, self.copies).astype(np.float64)

    def log_heights(self, point: Floats) -> tuple[Floats, Floats]:
        """In each copy, the log density at the solution, and the same with open constraints as
        point masses, which is what their integral starts from.
        """
        quadratic = self.quadratic
        residuals = quadratic.matrix.times(point[: self.size]) + quadratic.offsets
        energies = self.weights * residuals * residuals[quadratic.partners]
        energies[self.stiff] += self.slack * point[self.size :] ** 2
        if len(self.vacuous):
            room = _AGREEMENT * (1 + np.median(np.abs(quadratic.offsets)))
            energies[self.vacuous[np.abs(residuals[self.vacuous]) > room]] = np.inf
        height = quadratic.log_scale - energies.reshape(-1, self.copies).sum(axis=0) / 2
        rows, volumes = quadratic.log_volumes
        closed = height + self.by_copy(rows, volumes * np.isin(rows, self.vacuous))
        spread = np.log(np.where(self.slack > 0, 2 * np.pi * self.slack, 1.0)) / 2
        peak = height + self.by_copy(rows, volumes * np.isin(rows, self.hard))
        return peak, closed + self.by_copy(self.stiff, spread)
