"""Starts where the data alone would put the unknowns.

Under a heavy tail, a prior and data that disagree each have a mode, and no climb from the prior
reaches that of the data.
"""

from itertools import count
from typing import Any

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.expr.build import constant
from pgmlang.expr.nodes import Expr
from pgmlang.graph.families import Draw, Weight
from pgmlang.inference.sampling.chains import Start
from pgmlang.inference.sampling.posterior import Posterior
from pgmlang.inference.sampling.traits import contested, readings_of
from pgmlang.views.density.gradient import Gradient

_EVERY = 4  # one start in so many leans to the data
_SHIFTS = 0, 10, -10  # of the first few, which lean wholly; so outlying readings are reached too
_MOST_MOVED = 200


def data_gradient(posterior: Posterior) -> Gradient | None:
    """Of the likelihood, if it can conflict. Spreads are held, or it might have no peak."""
    view, moved = posterior.view, contested(posterior)
    seen = {reading.variable for reading in readings_of(posterior)}
    if not 0 < moved.sum() <= _MOST_MOVED:
        return None

    def log_weight(family: Draw | Weight) -> Expr:
        is_prior = isinstance(family, Draw) and family.variable not in seen
        return constant(0.0) if is_prior else view.log_weight(family)

    return Gradient(posterior.graph, view.families, log_weight, moved, np.zeros_like(moved), False)


def leaning(start: Start, gradient: Gradient) -> Start:
    """As `start`, but now and then some of the unknowns are at a peak of `gradient`."""
    numbers, peaks = count(1), list[Floats]()

    def lean(generator: np.random.Generator) -> Floats:
        state = start(generator)
        if next(numbers) % _EVERY:
            return state
        trial, position = state.copy(), gradient.position_of(state)
        if len(peaks) < len(_SHIFTS):
            position += _SHIFTS[len(peaks)] * (1 + np.abs(position))
            position = _climbed(gradient, trial, position)
            peaks.append(position)
        else:
            peak = peaks[generator.integers(len(peaks))]
            position = np.where(generator.random(len(peak)) < 0.5, peak, position)
        return trial if gradient.at(trial, position)[0] > -np.inf else state

    return lean


def _climbed(gradient: Gradient, state: Floats, position: Floats) -> Floats:
    from scipy.optimize import minimize

    def downhill(point: Floats) -> tuple[float, Floats]:
        height, slope = gradient.at(state, point)
        return (-height, -slope) if height > -np.inf else (1e100, np.zeros_like(point))

    with np.errstate(all="ignore"):
        limits: Any = {"maxiter": 200, "gtol": 1e-10}
        return np.asarray(
            minimize(downhill, position, jac=True, method="L-BFGS-B", options=limits).x
        )
