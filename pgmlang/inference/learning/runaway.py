"""Finds params that a fit drives towards infinity, as when a line separates two classes.

The objective then levels off, so the climb ends, but at a place that means nothing.
"""

from collections.abc import Callable, Iterator

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.graph.variables import Variable
from pgmlang.inference.context import Context
from pgmlang.inference.learning.climbing import SETTLED, Climb, Objective, Trail

_LEAP = 10  # times the climb's last stretch
_MOVING = 0.1  # the share of its value by which a runaway grows in that stretch
_STEPS = 60  # in which the other params recover from a leap
_CLIFF = 1.0  # of the objective, lost by going as far the other way


def runaways(objective: Objective, trail: Trail, context: Context) -> list[Variable]:
    """The real params of a direction that is level onwards, but falls away backwards.

    Along a ridge of equally good fits, both ways are level; at a peak, neither is.
    """
    parameters, stepped = objective.m_step.parameters, objective.m_step.stepped

    def is_free(param: Variable) -> Floats:
        endless = np.isinf(parameters.ends[param]).all(axis=0)
        return np.asarray(endless * float(param in stepped and parameters.kinds[param] == "real"))

    free = parameters.flat({param: is_free(param) for param in parameters.kinds})
    if not free.any() or (objective.thresholds and objective.thresholds.params):
        return []

    def height(flat: Floats) -> float:
        return objective.at(parameters.cut(flat), context).objective

    def is_level(flat: Floats) -> bool:
        return abs(height(flat) - trail.objective) <= SETTLED * (1 + abs(trail.objective))

    def settle(flat: Floats) -> Floats:
        start = objective.at(parameters.cut(flat), context)
        if not start.expected:
            return trail.flat
        return Climb(objective, start, context, "auto", SETTLED / 1e3).advance(_STEPS).trail.flat

    end = trail.flat
    for way in (free * way for way in _directions(trail, free, settle)):
        onwards = is_level(end + way) and is_level(end + way / 2)
        if onwards and height(end - way) < trail.objective - _CLIFF:
            far = parameters.cut(np.abs(way) > _MOVING * np.abs(way).max())
            return [param for param, moved in far.items() if moved.any()]
    return []


def _directions(trail: Trail, free: Floats, settle: Callable[[Floats], Floats]) -> Iterator[Floats]:
    yield trail.flat
    for stretch in (free * (trail.flat - landmark) for landmark in trail.landmarks):
        if (np.abs(stretch) > _MOVING * np.abs(trail.flat)).any():
            yield settle(trail.flat + _LEAP * stretch) - trail.flat
