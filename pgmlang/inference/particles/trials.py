"""Independent weighted draws as a quick default, which gives way unless its weights are even."""

import math
from itertools import count
from typing import Any

import numpy as np

from pgmlang.graph.answers import Answer
from pgmlang.inference.algorithm import GivesWay
from pgmlang.inference.context import Context
from pgmlang.inference.particles.direct import Source, WeightedStep
from pgmlang.inference.particles.weights import ENOUGH_SIZE, Weights
from pgmlang.inference.sampling.tally import Summary

_AIMED_SIZE = 2000  # of the weights alone; each mean and each spread needs `ENOUGH_SIZE`
_PILOT, _MOST_AT_ONCE = 2560, 1 << 14
_MARGIN = 1.1


def has_room(step: WeightedStep, memory: int) -> bool:
    """Whether the draws of every target can be kept, to be judged by."""
    assert step.readout
    return len(step.readout.watch.room(memory)[0]) == len(step.watched)


def on_trial(
    step: WeightedStep,
    source: Source,
    most_draws: int,
    context: Context,
    least_log_total: float = -math.inf,
) -> Answer:
    """Raises `GivesWay` as soon as it seems that `most_draws` would not be worth enough."""
    tally, weights, goal, numbers = step.new_tally(context), Weights(), _PILOT, count()
    assert tally and step.readout
    while True:
        while weights.count < goal:
            context.checkpoint()
            size = min(max(goal - weights.count, _PILOT // 2), _MOST_AT_ONCE)
            logs, recorded = source(size, context.generator(4, next(numbers)), step.watched)
            weights.join(Weights.of(logs))
            tally.add(recorded, logs)
        shortfall = _AIMED_SIZE / weights.size if weights.size else math.inf
        if weights.size:
            shortfall = max(shortfall, math.exp(min(least_log_total - weights.log_total, 50)))
        if shortfall <= 1:
            errors = _errors(summary := Summary([tally]))
            if (shortfall := ENOUGH_SIZE / errors["ess"]) <= 1:
                break
        if not _MARGIN * shortfall * weights.count <= most_draws:
            raise GivesWay
        goal = math.ceil(_MARGIN * shortfall * weights.count)
    if "advice" in (stated := step.quota.judge(weights)):
        raise GivesWay
    answer = Answer("sampled", log_evidence=weights.log_mean)
    answer.marginals = step.readout.resampled(summary, _AIMED_SIZE, context.generator(2))
    answer.diagnostics |= stated | errors | {"ess": min(weights.size, errors["ess"])}
    return answer


def _errors(summary: Summary) -> dict[str, Any]:
    """Weights that are even on the whole may still be heavy where one target is far out."""
    count = summary.trace.shape[1]
    shares = np.full(count, 1 / count) if summary.weights is None else summary.weights
    both, varies = np.column_stack([shares, shares**2]), summary.sd != 0
    with np.errstate(all="ignore"):
        squares = summary.trace - summary.mean[:, None]
        squares /= np.where(varies, summary.sd, 1.0)[:, None]
        squares *= squares
        of_means = (squares @ both)[varies]
        squares -= 1
        squares *= squares
        of_variances = (squares @ both)[varies]
        # A target with two equally likely values has the same square in every draw.
        sizes = np.vstack([of_means, of_variances[of_variances[:, 0] > 1e-9]])
        return {
            "ess": float((sizes[:, 0] / sizes[:, 1]).min(initial=count)),
            "mcse": float((np.sqrt(of_means[:, 1]) * summary.sd[varies]).max(initial=0)),
            "sd_error": float(np.sqrt(of_variances[:, 1].max(initial=0)) / 2),
        }
