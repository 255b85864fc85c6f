"""The exact posterior of a Gaussian system, from its factorisation."""

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.inference.context import Context
from pgmlang.inference.gaussian.sparse.cliques import CliqueTree
from pgmlang.inference.gaussian.sparse.factors import Factors
from pgmlang.inference.gaussian.system import System

_SAFE_SHARE = 1e-5  # of its diagonal entry that a pivot keeps; below it, the error is measured
_GOOD, _TOLERABLE = 1e-9, 1e-5  # relative errors in the least accurate variance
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
    def diagnostics(self) -> dict[str, float]:
        return {}


class Posterior(Beliefs):
    def __init__(self, system: System, tree: CliqueTree, context: Context) -> None:
        self.system, self._context = system, context
        self.factors = Factors(tree, system.matrix, context)
        self.weakest, self.error = self._judged()

    def _judged(self) -> tuple[int, float]:
        """The pivot that cancellation has hurt most, and its relative error if that may matter."""
        system, pivots = self.system, self.factors.pivots
        if not len(pivots):
            return 0, 0.0
        with np.errstate(all="ignore"):
            scales = np.abs(system.matrix.diagonal())
            if len(system.stiff):
                rows, columns, values = system.constraints
                scales[system.size :] = -np.bincount(rows, values**2 / scales[columns])
            shares = pivots / scales
            broken = np.flatnonzero(~((shares > 0) & (shares < np.inf)))
            if len(broken):
                return int(broken[self.factors.tree.positions[broken].argmin()]), np.inf
            weakest = int(shares.argmin())
            if shares[weakest] > _SAFE_SHARE:
                return weakest, 0.0
            unit = (np.arange(len(pivots)) == weakest) * 1.0
            response = self.factors.solve(unit[None])[0]
            error = abs(1 + system.descent(response, 0.0) @ response / response[weakest])
        return weakest, float(np.nan_to_num(error, nan=np.inf))

    @cached_property
    def point(self) -> Floats:  # type: ignore[override]
        point = np.zeros(len(self.factors.pivots))
        for _ in range(3 if self.error or len(self.system.stiff) else 1):
            side = self.system.descent(point, self.system.quadratic.offsets)
            point += self.factors.solve(side[None])[0]
        return point

    @cached_property
    def log_determinants(self) -> Floats:  # type: ignore[override]
        system, logs = self.system, np.log(np.abs(self.factors.pivots))
        own: Floats = logs[: system.size].reshape(system.copies, -1).sum(axis=1)
        return own + system.by_copy(system.stiff, logs[system.size :])

    @cached_property
    def _selected(self) -> Floats:
        return self.factors.selected_inverse()

    @cached_property
    def variances(self) -> Floats:
        matrix = self.system.matrix
        diagonal = self._selected[matrix.rows == matrix.columns][: self.system.size]
        return np.maximum(diagonal, 0.0).reshape(self.system.copies, -1)

    def covariances(self, left: Ints, right: Ints) -> Floats:
        """Of pairs of columns that are in the system's pattern."""
        matrix, positions = self.system.matrix, self.factors.tree.positions
        swapped = positions[left] > positions[right]
        keys = matrix.rows * matrix.width + matrix.columns
        wanted = np.where(swapped, right * matrix.width + left, left * matrix.width + right)
        order = keys.argsort(kind="stable")
        found: Floats = self._selected[order[keys.searchsorted(wanted, sorter=order)]]
        return found

    def responses(self, sides: Floats) -> Floats:
        """The covariance matrix times each row of `sides`."""
        padded = np.pad(sides, ((0, 0), (0, len(self.system.stiff))))
        return self.factors.solve(padded)[:, : self.system.size]

    def draws(self, count: int, generator: np.random.Generator) -> Floats:
        """[draw, copy, unknown]."""
        system, size = self.system, self.system.size
        normals = generator.standard_normal((count, len(self.point)))
        if len(system.stiff):
            # Noise with the precision as its covariance comes out of a solve as posterior noise.
            precision = system.precision
            order = self.factors.tree.order
            loose = Factors(CliqueTree(precision, order[order < size]), precision, self._context)
            normals[:, :size] = [precision.times(row) for row in loose.scatter(normals[:, :size])]
            normals[:, size:] *= np.sqrt(system.slack)
            scatter = self.factors.solve(normals)[:, :size]
        else:
            scatter = self.factors.scatter(normals)
        return np.asarray(self.mean + scatter.reshape(count, *self.mean.shape))


def posterior_of(system: System, tree: CliqueTree, context: Context) -> Posterior:
    """The posterior by the first statement of the system that keeps its digits; or `Improper`."""
    best = first = Posterior(system, tree, context)
    for other in system.alternatives() if best.error > _GOOD else ():
        own = other.tree()
        if own.seconds < 1 + 20 * tree.seconds and 16 * own.entries < context.budget.memory:
            best = min(best, Posterior(other, own, context), key=lambda found: found.error)
        if best.error <= _GOOD:
            break
    if best.error <= _TOLERABLE:
        return best
    if first.weakest < system.size:
        raise Improper(first.weakest)
    rows, columns, _ = system.constraints
    raise Improper(int(columns[rows == first.weakest - system.size][0]), repeated=True)
