"""The exact posterior of a Gaussian system, from its factorisation."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.errors import ModelError
from pgmlang.inference.context import Context
from pgmlang.inference.gaussian.repeats import without_repeats
from pgmlang.inference.gaussian.sparse.cliques import CliqueTree
from pgmlang.inference.gaussian.sparse.decimals import DecimalInverse
from pgmlang.inference.gaussian.sparse.factors import Factors
from pgmlang.inference.gaussian.system import System

FEW_SOLVES = 48  # up to here, a solve for each variance beats finding them all
_SAFE_SHARE = 1e-5  # of its diagonal entry that a pivot keeps; below it, the error is measured
_GOOD, _TOLERABLE = 1e-9, 1e-5  # relative errors in the least accurate variance
_LEAST_SHARE = 1e-31  # below this, the rounding of the model's own numbers could explain a pivot
_MOST_DECIMAL_ROWS, _MOST_DECIMAL_PRODUCTS = 200, 200_000
_EPSILON = 2.0**-52
_LOG_TWO_PI = np.log(2 * np.pi)


class Improper(Exception):
    """The system does not settle the unknown in this column, or repeats a constraint on it."""

    def __init__(self, column: int, repeated: bool = False) -> None:
        self.column, self.repeated = column, repeated


class Beliefs(ABC):
    """Arrays have a leading axis over the copies."""

    system: System
    point: Floats  # the solution, with any multipliers
    log_determinants: Floats
    converged = True

    @property
    def mean(self) -> Floats:
        return self.point[: self.system.size].reshape(self.system.copies, -1)

    @cached_property
    def _heights(self) -> tuple[Floats, Floats]:
        return self.system.log_heights(self.point)

    @property
    def log_peaks(self) -> Floats:
        return self._heights[0]

    @property
    def log_weights(self) -> Floats:
        stiff = self.system.by_copy(self.system.stiff, np.ones(len(self.system.stiff)))
        volumes: Floats = (self.mean.shape[1] - stiff) * _LOG_TWO_PI - self.log_determinants
        return self._heights[1] + volumes / 2

    @property
    @abstractmethod
    def variances(self) -> Floats: ...

    @property
    def diagnostics(self) -> dict[str, Any]:
        return {}


class Posterior(Beliefs):
    """Beliefs that know how the unknowns vary together."""

    @abstractmethod
    def covariances(self, left: Ints, right: Ints) -> Floats:
        """Of pairs of columns that are in the system's pattern."""

    @abstractmethod
    def responses(self, sides: Floats) -> Floats:
        """The covariance matrix times each row of `sides`."""

    @abstractmethod
    def scatter(self, count: int, generator: np.random.Generator) -> Floats:
        """[draw, column]: draws less the mean."""

    def draws(self, count: int, generator: np.random.Generator) -> Floats:
        """[draw, copy, unknown]."""
        scatter = self.scatter(count, generator).reshape(count, *self.mean.shape)
        return np.asarray(self.mean + scatter)


class FactorisedPosterior(Posterior):
    """Exact beliefs. `pivots` are those of the elimination, by row of the system."""

    pivots: Floats

    @cached_property
    def log_determinants(self) -> Floats:  # type: ignore[override]
        system, logs = self.system, np.log(np.abs(self.pivots))
        own: Floats = logs[: system.size].reshape(system.copies, -1).sum(axis=1)
        return own + system.by_copy(system.stiff, logs[system.size :])

    def weakest(self, order: Ints) -> tuple[int, float]:
        """The pivot that cancellation has hurt most, and the share of it that is left."""
        system = self.system
        with np.errstate(all="ignore"):
            scales = np.abs(system.matrix.diagonal())
            if len(system.stiff):
                rows, columns, values = system.constraints
                scales[system.size :] = -np.bincount(rows, values**2 / scales[columns])
            shares = (self.pivots / scales)[order]
        if not len(shares):
            return 0, 1.0
        # What follows a broken pivot means nothing, so the first such is the one to blame.
        shares[~((shares > 0) & (shares < np.inf))] = 0.0
        return int(order[shares.argmin()]), float(shares.min())


class DecimalPosterior(FactorisedPosterior):
    def __init__(self, system: System, tree: CliqueTree) -> None:
        self.system, self._inverse = system, DecimalInverse(system, tree.order)
        self.pivots = self._inverse.pivots
        row, share = self.weakest(tree.order)
        if share < _LEAST_SHARE:
            raise _improper(system, row)
        self.point = self._inverse.point

    @property
    def variances(self) -> Floats:
        return np.abs(self._inverse.covariance.diagonal()).reshape(self.system.copies, -1)

    def covariances(self, left: Ints, right: Ints) -> Floats:
        return np.asarray(self._inverse.covariance[left, right])

    def responses(self, sides: Floats) -> Floats:
        return sides @ self._inverse.covariance

    def scatter(self, count: int, generator: np.random.Generator) -> Floats:
        return generator.standard_normal((count, self.system.size)) @ self._inverse.root().T


class SparsePosterior(FactorisedPosterior):
    """`error` estimates the relative error of its least accurate variance."""

    def __init__(self, system: System, tree: CliqueTree, context: Context) -> None:
        self.system, self._context = system, context
        self.factors = Factors(tree, system.matrix, context)
        self.pivots = self.factors.pivots
        self.row, share = self.weakest(tree.order)
        self.error = _EPSILON / share if share else np.inf
        if 0 < share < _SAFE_SHARE:
            self.error = max(self.error, self._measured_error())
        if len(system.stiff) and self.error <= _TOLERABLE:
            self.error = max(self.error, self._cancellation())

    def _measured_error(self) -> float:
        """Solve for the weakest direction, and see if the rows agree about its variance."""
        unit = (np.arange(len(self.pivots)) == self.row) * 1.0
        response = self.factors.solve(unit[None])[0]
        with np.errstate(all="ignore"):
            error = abs(1 + self.system.descent(response, 0.0) @ response / response[self.row])
        return float(np.nan_to_num(error, nan=np.inf))

    def _cancellation(self) -> float:
        """Multipliers subtract from variances that may have begun far larger than they end."""
        system = self.system
        rounding = _EPSILON / self.pivots[: system.size]
        firmest = system.strengths[system.strengths < np.inf].max(initial=0)
        if rounding.max() * firmest <= _GOOD:
            return 0.0
        return float((rounding / np.maximum(self.variances.ravel(), 1 / firmest)).max())

    @cached_property
    def point(self) -> Floats:  # type: ignore[override]
        point = np.zeros(len(self.factors.pivots))
        for _ in range(3 if self.error > _EPSILON / _SAFE_SHARE or len(self.system.stiff) else 1):
            side = self.system.descent(point, self.system.quadratic.offsets)
            if np.isinf(side).any() and np.isfinite(self.system.quadratic.offsets).all():
                message = "a mean or an observation is too large for 64-bit floats to compute with"
                raise ModelError(message, hint="rescale it")
            point += self.factors.solve(side[None])[0]
        return point

    @cached_property
    def _selected(self) -> Floats:
        return self.factors.selected_inverse()

    @cached_property
    def variances(self) -> Floats:
        matrix = self.system.matrix
        diagonal = self._selected[matrix.rows == matrix.columns][: self.system.size]
        return np.asarray(np.maximum(diagonal, 0.0).reshape(self.system.copies, -1))

    def covariances(self, left: Ints, right: Ints) -> Floats:
        matrix, positions = self.system.matrix, self.factors.tree.positions
        swapped = positions[left] > positions[right]
        keys = matrix.rows * matrix.width + matrix.columns
        wanted = np.where(swapped, right * matrix.width + left, left * matrix.width + right)
        order = keys.argsort(kind="stable")
        found: Floats = self._selected[order[keys.searchsorted(wanted, sorter=order)]]
        return found

    def responses(self, sides: Floats) -> Floats:
        padded = np.pad(sides, ((0, 0), (0, len(self.system.stiff))))
        return self.factors.solve(padded)[:, : self.system.size]

    def scatter(self, count: int, generator: np.random.Generator) -> Floats:
        system, size = self.system, self.system.size
        normals = generator.standard_normal((count, len(self.point)))
        if not len(system.stiff):
            return self.factors.scatter(normals)
        # Noise with the precision as its covariance comes out of a solve as posterior noise.
        precision, order = system.precision, self.factors.tree.order
        loose = Factors(CliqueTree(precision, order[order < size]), precision, self._context)
        normals[:, :size] = [precision.times(row) for row in loose.scatter(normals[:, :size])]
        normals[:, size:] *= np.sqrt(system.slack)
        return np.asarray(self.factors.solve(normals)[:, :size])


def posterior_of(system: System, tree: CliqueTree, context: Context) -> Posterior:
    """The posterior, or `Improper`."""
    try:
        return _most_accurate(system, tree, context)
    except Improper:
        # Settings of switches that repeat different constraints have no densities to compare.
        reduced = without_repeats(system.quadratic) if system.copies == 1 else None
        if reduced is None:
            raise
    system = System(reduced, system.pairs)
    return _most_accurate(system, system.tree(), context)


def _most_accurate(system: System, tree: CliqueTree, context: Context) -> Posterior:
    """By the first method that keeps its digits."""
    best = first = SparsePosterior(system, tree, context)
    if first.error <= _GOOD:
        return first
    is_small = len(tree.order) <= _MOST_DECIMAL_ROWS and system.products <= _MOST_DECIMAL_PRODUCTS
    if is_small and (system.quadratic.partners == np.arange(len(system.weights))).all():
        return DecimalPosterior(System(system.quadratic, gentle=True), tree)
    for other in system.alternatives():
        own = other.tree()
        if own.seconds < 1 + 20 * tree.seconds and 16 * own.entries < context.budget.memory:
            best = min(best, SparsePosterior(other, own, context), key=lambda found: found.error)
        if best.error <= _GOOD:
            break
    if best.error > _TOLERABLE:
        raise _improper(system, first.row)
    return best


def _improper(system: System, row: int) -> Improper:
    if row < system.size:
        return Improper(row)
    rows, columns, _ = system.constraints
    return Improper(int(columns[rows == row - system.size][0]), repeated=True)
