"""Weighted particles, and the kernels that weigh, resample and summarise them."""

import math
from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.base.kernel import kernel, kernel_with
from pgmlang.codegen.elementary import exp
from pgmlang.codegen.variates import uniform
from pgmlang.inference.particles.layout import Layout
from pgmlang.inference.particles.lineage import Lineage

_summing = kernel_with(fastmath={"reassoc", "contract"})


class Cloud(NamedTuple):
    """A column of `numbers` for each of `weights`, which sum to 1. Further columns are spare."""

    layout: Layout | None
    numbers: Floats
    weights: Floats
    lineage: Lineage
    streams: Array  # one for the whole cloud, and then one for each block of particles
    size: float  # the effective number of particles at this step
    worst: tuple[float, int] = math.inf, 0  # the least so far, and at which step
    steps: int = 0
    resamplings: int = 0
    parents: Ints | None = None  # unless each particle is its own


@kernel
def carry(old: Floats, sources: Ints, parents: Ints, new: Floats, targets: Ints) -> None:
    """Copy some rows of each particle's parent."""
    for row in range(len(sources)):
        source, target = sources[row], targets[row]
        for particle in range(len(parents)):
            new[target, particle] = old[source, np.uint64(parents[particle])]


@_summing
def reweigh(before: Floats, logs: Floats, weights: Floats) -> tuple[float, float]:
    """Set `weights` to `before * exp(logs)`, normalised; the log of their total, and their size."""
    count, top = len(weights), -np.inf
    for particle in range(count):
        if logs[particle] > top and before[particle] > 0:
            top = logs[particle]
    if top == -np.inf:
        return top, 0.0
    for particle in range(count):
        weights[particle] = before[particle] * exp(min(logs[particle] - top, 0.0))
    total = squares = 0.0
    for particle in range(count):
        total += weights[particle]
    scale = 1 / max(total, 1e-300)
    for particle in range(count):
        weights[particle] *= scale
        squares += weights[particle] * weights[particle]
    return top + math.log(total), 1 / squares


@kernel
def systematic(weights: Floats, stream: Array, parents: Ints) -> None:
    """Evenly spaced points choose the parents: each marks its first child, and the rest follow."""
    count, reach, last = len(parents), uniform(stream), 0
    for particle in range(count):
        parents[particle] = 0
    for particle in range(len(weights)):
        if weights[particle] > 0 and reach < count:
            parents[np.uint64(reach)] = particle
        reach += weights[particle] * count
    for particle in range(count):
        last = parents[particle] = max(last, parents[particle])


@kernel
def stratified(weights: Floats, stream: Array, chosen: Ints, parents: Ints) -> Floats:
    """Choose among children, which lie setting by setting, by a point in each of equal strata.

    Evenly spaced points could give every parent the same child. Returns each parent's weight,
    which is that of all its children.
    """
    most, reach, taken = len(chosen), 0.0, 0
    points = np.ones(most + 1)
    for stratum in range(most):
        points[stratum], chosen[stratum] = uniform(stream), 0
    for child in range(len(weights)):  # each marks its first place, with no branch to mispredict
        if taken < most and weights[child] > 0:
            chosen[np.uint64(taken)] = child
        reach += weights[child] * most
        stratum = min(int(reach), most)
        taken = stratum + (points[np.uint64(stratum)] < reach - stratum)
    last = first = 0
    for particle in range(most):
        last = chosen[particle] = max(last, chosen[particle])
        while last >= first + most:
            first += most
        parents[particle], points[particle] = last - first, 0.0
    for first in range(0, len(weights), most):
        for particle in range(most):
            points[particle] += weights[np.uint64(first + particle)]
    return points[:most]


@_summing
def add_moments(
    numbers: Floats, rows: Ints, weights: Floats, mean: Floats, covariance: Floats
) -> None:
    """For the `rows` that are not negative. A covariance is within a vector, of its width."""
    width = covariance.shape[1]
    for position in range(len(rows)):
        row, total = rows[position], 0.0
        if row < 0:
            continue
        for particle in range(len(weights)):
            total += weights[particle] * numbers[row, particle] if weights[particle] > 0 else 0.0
        mean[position], first = total, position - position % max(width, 1)
        for other in range(first, position + 1 if width else first):
            line, centre, product = rows[other], mean[other], 0.0
            if line < 0:
                continue
            for particle in range(len(weights)):
                term = (numbers[row, particle] - total) * (numbers[line, particle] - centre)
                product += weights[particle] * term if weights[particle] > 0 else 0.0
            covariance[position, other - first] = covariance[other, position - first] = product


@kernel
def add_shares(numbers: Floats, rows: Ints, weights: Floats, states: Floats, probs: Floats) -> None:
    """The weight on each of the ascending `states`, for each of `rows` that is not negative."""
    for position in range(len(rows)):
        for particle in range(len(weights) if rows[position] >= 0 else 0):
            if weights[particle] > 0:
                number = numbers[rows[position], particle]
                state = min(int(number - states[0]), len(states) - 1)
                while state > 0 and states[state] > number:
                    state -= 1
                probs[position, max(state, 0)] += weights[particle]
