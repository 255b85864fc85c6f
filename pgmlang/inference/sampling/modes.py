"""Climbs a density from many starts, until another start is unlikely to find a new mode."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pgmlang.base.arrays import Floats, position_in
from pgmlang.expr.build import check, constant, gather
from pgmlang.expr.nodes import Expr
from pgmlang.graph.families import Draw, Weight
from pgmlang.inference.context import Context
from pgmlang.inference.sampling.pooling import needs_own_form
from pgmlang.inference.sampling.posterior import Posterior, elements_defined
from pgmlang.views.density.gradient import Gradient

_NEGLIGIBLE = 12.0  # nats below the best mode
_SAME_MODE = 2.0  # standard deviations
_MOST_STARTS = 1024
_UNSEEN = 0.03  # the share of starts that found a mode of their own, at which to stop
_MOST_STEPS = 3e9
_STEPS_OF_A_CALL = 1e5  # what a call from Python costs, beside the function's own steps
_SHARE_OF_TIME = 0.25


@dataclass(eq=False)
class Mode:
    centre: Floats
    root: Floats  # the lower root of the inverse curvature
    log_mass: float
    is_level: bool  # else the climb ended at a wall
    visits: int = 1


class Modes:
    """Found by at least `fewest` climbs, time allowing. Each start is written over `state`."""

    def __init__(
        self,
        gradient: Gradient,
        state: Floats,
        start: Callable[[], Floats],
        fewest: int,
        context: Context,
    ) -> None:
        self.found: list[Mode] = []
        self.starts = self._calls = 0
        self._slope = partial(gradient.at, state)
        most_calls = _MOST_STEPS / (gradient.function.steps + _STEPS_OF_A_CALL)
        seconds_to_leave = 0.0
        while self.starts < fewest or not (
            self.complete or self.starts >= _MOST_STARTS or self._calls > most_calls
        ):
            context.checkpoint()
            values = start()
            state[: len(values)] = values
            with np.errstate(all="ignore"):
                self._climb(gradient.position_of(state))
            if self.starts == 1:  # by now all is compiled
                seconds_to_leave = (1 - _SHARE_OF_TIME) * context.seconds_left()
            elif context.seconds_left() < seconds_to_leave:
                break

    @property
    def complete(self) -> bool:
        """By Good and Turing's estimate of the chance that the next climb would find more."""
        return sum(m.visits == 1 and m.is_level for m in self.found) <= _UNSEEN * self.starts

    @property
    def weighty(self) -> list[Mode]:
        """The modes that hold any share of the mass, the heaviest first."""
        ranked = sorted(self.found, key=lambda mode: -mode.log_mass)
        return [mode for mode in ranked if mode.log_mass > ranked[0].log_mass - _NEGLIGIBLE]

    def _downhill(self, point: Floats) -> tuple[float, Floats]:
        self._calls += 1
        height, gradient = self._slope(point)
        return (-height, -gradient) if height > -np.inf else (1e100, np.zeros_like(point))

    def _climb(self, start: Floats) -> None:
        from scipy.optimize import minimize

        limits: Any = {"maxiter": 2000, "ftol": 1e-13}
        top = minimize(self._downhill, start, jac=True, method="L-BFGS-B", options=limits)
        self.starts += 1
        if top.fun >= 1e100:
            return
        for mode in self.found:
            if _is_near(mode, top.x):
                mode.visits += 1
                return
        root = self._root_at(top.x)
        is_level = bool(np.linalg.norm(self._downhill(top.x)[1] @ root) < 0.1)
        self.found.append(Mode(top.x, root, float(log_volumes(root)) - top.fun, is_level))

    def _root_at(self, mode: Floats) -> Floats:
        """Of the inverse curvature, measured over steps that come to match each scale."""
        steps, pull = 1e-4 * (1 + np.abs(mode)), self._downhill
        for _ in range(3):
            curvature = np.array([pull(mode + s)[1] - pull(mode - s)[1] for s in np.diag(steps)])
            curvature /= 2 * steps[:, None]
            bend = curvature.diagonal()
            scales = 1 / np.sqrt(np.where(bend > 0, bend, 1.0))
            steps = scales / 10
        values, axes = np.linalg.eigh(scales[:, None] * (curvature + curvature.T) / 2 * scales)
        spread = scales[:, None] * axes / np.sqrt(np.where(values > 1e-9, values, 1.0))
        return lifted_root(spread @ spread.T)


def whole_gradient(posterior: Posterior) -> Gradient:
    """With every term of the density, and non-centred where a scale is unknown."""
    view, graph = posterior.view, posterior.graph
    element = int(posterior.free.argmax())
    variable = graph.variable_of(element)
    place = position_in(variable.shape, element - variable.first)
    is_number = gather(variable.node, list(map(constant, place))) > -math.inf

    def log_weight(family: Draw | Weight) -> Expr:
        """A term that read nothing free would be left out."""
        return check(view.log_weight(family), is_number, "")

    draws = [family for family in view.families if isinstance(family, Draw)]
    own = (
        f for f in draws if f.law.arguments_and_ranks()[-1][0].random or needs_own_form(f, graph)
    )
    pooled = elements_defined(graph, own)
    return Gradient(graph, view.families, log_weight, posterior.free, pooled, True)


def _is_near(mode: Mode, point: Floats) -> bool:
    gap = point - mode.centre
    if abs(gap[0]) > _SAME_MODE * mode.root[0, 0]:  # most differ in this one, which is quick
        return False
    return bool(np.linalg.norm(np.linalg.solve(mode.root, gap)) <= _SAME_MODE)


def lifted_root(covariance: Floats) -> Floats:
    """A lower root that can always be inverted, since the diagonal is first raised a little."""
    lifted = covariance + np.diag(1e-12 * covariance.diagonal() + 1e-300)
    return np.asarray(np.linalg.cholesky(lifted), np.float64)


def log_volumes(roots: Floats) -> Floats:
    return np.asarray(np.log(roots.diagonal(0, -2, -1)).sum(axis=-1))
