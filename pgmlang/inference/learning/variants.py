"""Other ways to move the params: under a softened posterior, on resampled data, batch by batch."""

import math
from collections.abc import Sequence

import numpy as np

from pgmlang.inference.context import Context
from pgmlang.inference.learning.climbing import Climb, Objective
from pgmlang.inference.learning.e_step import EStep, Expected, Sums, Values
from pgmlang.inference.learning.m_step import Collapsed

_SOFTEST = 0.05
_STEPS_PER_STAGE = 25
_JOLT = 0.03  # of the spread of a param, so that states which have merged can part again
_RESAMPLED_STEPS = 12
_DECAY = 0.6


def annealed(
    objective: Objective,
    values: Values,
    stages: int,
    context: Context,
    generator: np.random.Generator,
) -> Values:
    """Follow the optimum from a posterior that is nearly flat towards the true one."""
    parameters = objective.m_step.parameters
    for sharpness in np.geomspace(_SOFTEST, 1, stages + 1)[:-1].tolist():
        start = objective.at(values, context, sharpness=sharpness)
        if start.objective == -math.inf:
            break
        climb = Climb(objective, start, context, "none", 1e-8, sharpness)
        values = parameters.inside(climb.advance(_STEPS_PER_STAGE).here.values)
        noise = generator.standard_normal(parameters.size) / np.sqrt(
            np.maximum(parameters.weights(values), 1e-300)
        )
        values = parameters.at(
            parameters.position(values)
            + np.clip(_JOLT * noise, -parameters.scale, parameters.scale)
        )
    return values


def _weighted(batches: Sequence[Expected], weights: Sequence[float]) -> Sums:
    columns = zip(*(batch.sums for batch in batches), strict=True)
    return [np.tensordot(weights, np.array(column), 1) for column in columns]


def _expect(batch: EStep, values: Values, context: Context) -> Expected:
    context.checkpoint()
    expected = batch.expect(values, context, None)
    if expected.log_likelihood == -math.inf:
        raise Collapsed
    return expected


def resampled(
    objective: Objective,
    values: Values,
    batches: Sequence[EStep],
    weights: Sequence[float],
    context: Context,
) -> Values:
    """A few steps on data in which each batch has another weight."""
    for _ in range(_RESAMPLED_STEPS):
        expected = [_expect(batch, values, context) for batch in batches]
        values = objective.maximise(values, _weighted(expected, weights))
    return values


class Passes:
    """An M-step after each batch. It keeps each batch's statistics or, if `online`, an average."""

    def __init__(self, objective: Objective, batches: Sequence[EStep], online: bool) -> None:
        self._objective, self._batches, self._online = objective, batches, online
        self._kept: dict[int, Expected] = {}
        self._seen = 0

    def one_more(self, values: Values, everything: Expected, context: Context) -> Values:
        """`everything` is the statistics of all the data, from which the first pass starts."""
        count = len(self._batches)
        if not self._seen:
            share = Expected(0.0, [own / count for own in everything.sums])
            self._kept = dict.fromkeys(range(1 if self._online else count), share)
        for number, batch in enumerate(self._batches):
            fresh = _expect(batch, values, context)
            self._seen += 1
            if self._online:
                rate = (self._seen + 1) ** -_DECAY
                fresh, number = (
                    Expected(0.0, _weighted([self._kept[0], fresh], [1 - rate, rate])),
                    0,
                )
            self._kept[number] = fresh
            weights = [count / len(self._kept)] * len(self._kept)
            values = self._objective.maximise(values, _weighted(list(self._kept.values()), weights))
        return values
