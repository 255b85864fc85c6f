"""The peak of a few continuous unknowns' density, with other continuous ones integrated out."""

from functools import partial
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats
from pgmlang.base.kernel import kernel
from pgmlang.codegen.function import NO_STREAM, drive
from pgmlang.codegen.natives import invoke
from pgmlang.inference.context import Context
from pgmlang.inference.particles.mixture import around
from pgmlang.inference.particles.weights import Weights
from pgmlang.inference.sampling.chains import Start
from pgmlang.inference.sampling.modes import Modes, whole_gradient
from pgmlang.inference.sampling.posterior import Posterior
from pgmlang.inference.sampling.traits import scalars

_MOST_KEPT, _MOST_HIDDEN = 8, 200  # elements
_DRAWS, _LAST_DRAWS = 2048, 32768
_LAST_CLIMBS = 16
_MOST_ERROR = 0.1  # in the log of the integral
_EVALUATIONS = 200  # for each element that is kept


class Summit:
    """Each integral is by importance sampling about its integrand's mode. All use the same random
    numbers, which makes them a smooth function of what is kept."""

    @staticmethod
    def suits(posterior: Posterior, hidden: Bools) -> bool:
        kept = posterior.free & ~hidden
        few = 0 < kept.sum() <= _MOST_KEPT and hidden.sum() <= _MOST_HIDDEN
        is_continuous = (posterior.free == posterior.continuous).all()
        return bool(few and is_continuous and scalars(posterior)[kept].all())

    def __init__(self, posterior: Posterior, hidden: Bools) -> None:
        graph, self.kept = posterior.graph, np.flatnonzero(posterior.free & ~hidden)
        self.gradient = whole_gradient(Posterior(graph, posterior.observed, hidden))
        self.steps = _EVALUATIONS * len(self.kept) * _DRAWS * self.gradient.function.steps

    def climb(self, state: Floats, start: Start, context: Context) -> tuple[float, str]:
        """Move the state to a peak. Returns its height, and what is wrong with it if anything."""
        from scipy.optimize import minimize

        def depth(values: Floats) -> float:
            return -self._integral(state, values, start, 1, _DRAWS, context).log_mean

        first = state[self.kept]
        options: Any = {"maxfev": 2 * _EVALUATIONS * len(first), "xatol": np.inf, "fatol": 1e-7}
        for share in (0.5, 0.05):  # a fresh simplex undoes one that has collapsed
            sides = np.diag(share * np.abs(first) + 1e-3 * (first == 0))
            options["initial_simplex"] = np.vstack([first, first + sides])
            with np.errstate(all="ignore"):
                top = minimize(depth, first, method="Nelder-Mead", options=options)
            first = top.x
        last = self._integral(state, first, start, _LAST_CLIMBS, _LAST_DRAWS, context)
        if not top.success:
            return last.log_mean, "the density was still rising; it may have no peak"
        if not last.size or max(last.error, abs(last.log_mean + top.fun)) > _MOST_ERROR:
            return last.log_mean, "the integral over the other unknowns is unsteady; ask marginal"
        return last.log_mean, ""

    def _integral(
        self, state: Floats, values: Floats, start: Start, climbs: int, draws: int, context: Context
    ) -> Weights:
        """It leaves the hidden elements of the state at their mode, if they have one."""
        gradient, trial, fresh = self.gradient, state.copy(), partial(start, context.generator(8))

        def start_here() -> Floats:
            begun = fresh() if climbs > 1 else state.copy()
            begun[self.kept] = values
            return begun

        modes = Modes(gradient, trial, start_here, climbs, context)
        if not modes.found:
            return Weights.of(np.array([-np.inf]))
        mixture = around(modes, modes.found[0].centre)
        points, logs = mixture.draw(draws, context.generator(9)), np.empty(draws)
        work = np.empty(gradient.function.work_size)
        drive(
            _weigh, np.inf, gradient.function, trial, points, 0 * points[0], work, NO_STREAM, logs
        )
        gradient.at(trial, mixture.centres[0])
        state[:] = trial
        return Weights.of(logs - mixture.log_density(points))


@kernel
def _weigh(
    density: Any,
    state: Floats,
    points: Floats,
    slope: Floats,
    work: Floats,
    stream: Array,
    logs: Floats,
) -> None:
    for draw in range(len(points)):
        logs[draw] = invoke(density, state, points[draw], slope, work, stream, 1)
