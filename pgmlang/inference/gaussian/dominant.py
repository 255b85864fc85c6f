"""The means of a field in which each unknown is held more firmly than its neighbours can pull it.

Such a precision matrix is provably well conditioned. A few rounds of conjugate gradients then reach
the rounding that a factor would leave, and need no order of elimination.
"""

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.inference.context import Context
from pgmlang.inference.gaussian.posterior import Beliefs
from pgmlang.inference.gaussian.sparse.iteration import Solver
from pgmlang.inference.gaussian.system import System

_MOST_PULL = 0.999  # the share of a diagonal entry that the rest of its row may come to
_REDUCTION, _ROUNDING = 1e-15, 2e-14
_SECONDS_PER_STEP = 7e-10


def seconds_to_settle(system: System) -> float:
    """Predicted; infinite unless the diagonal dominates."""
    if len(system.stiff) or not system.size:
        return np.inf
    precision = system.precision
    diagonal = precision.diagonal()
    if not (diagonal > 0).all():
        return np.inf
    pull = (np.add.reduceat(np.abs(precision.values), precision.starts[:-1]) / diagonal).max() - 1
    if not pull <= _MOST_PULL:
        return np.inf
    condition = 1 + pull**2 / (4 * (1 - pull))  # on a grid, after the preconditioner
    iterations = 5 - np.log(_REDUCTION) * np.sqrt(condition) / 2
    return float(_SECONDS_PER_STEP * iterations * (len(precision.values) + 7 * system.size))


class Means(Beliefs):
    """All that `map` needs, when nothing is summed out."""

    def __init__(self, system: System, point: Floats) -> None:
        self.system, self.point, self.log_determinants = system, point, np.zeros(1)

    @property
    def variances(self) -> Floats:
        raise TypeError("these beliefs have no spreads")


def settled_means(system: System, context: Context) -> Means | None:
    """None unless every row is met to within the rounding of its own terms, or of one sd."""
    solver = Solver(system.precision, context)
    solution = np.zeros(system.size)
    unmet = side = solver.scales * system.descent(solution, system.quadratic.offsets)
    for _ in range(3):
        solution += solver.reduce(unmet, _REDUCTION)
        unmet = side - solver.times(solution)
        sizes = 1 + solver.magnitudes(solution) + np.abs(side)
        if (np.abs(unmet) <= _ROUNDING * sizes).all():
            return Means(system, solver.scales * solution)
        unmet[np.abs(unmet) <= _ROUNDING * sizes] = 0.0  # or it would drown the smaller rows
    return None
