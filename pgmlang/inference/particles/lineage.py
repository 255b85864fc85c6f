"""Whom each particle descends from, which shows the error of the log evidence.

Each weighing moves weight among the families of an earlier step's particles, and the squares of
their net *gains* add up to the variance (Chan and Lai, 2013). What resampling moves is left out:
it matters only through later gains. Families die out, so time is cut into epochs, and what chance
did in one epoch is measured at the end of the next.

That holds for independent particles. If every sampled cell is tried and none is drawn, they are a
stratified sample in the order of their histories, and only differences between neighbours count.
"""

import math
from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.base.kernel import kernel

_FAMILY_SIZE = 8  # an epoch ends when its first particles' families have grown to this
_CAUTION = 3  # neighbours differ more in their futures than in the weights of one step
_LAST_EPOCH, _THIS_EPOCH, _START = range(3)


class Lineage(NamedTuple):
    labels: Array  # each particle's ancestor as the last epoch, this one and the filter began
    gains: Floats  # of each family of those two epochs, up to the last resampling
    settled: float = 0.0  # the variance that earlier epochs added
    spread: float = 0.0  # the squares of all the gains of single particles
    roughness: float = 0.0  # the same, as estimated from neighbours; infinite after any draw

    @staticmethod
    def of(particles: int) -> "Lineage":
        labels = np.tile(np.arange(particles, dtype=np.int32), (3, 1))
        return Lineage(labels, np.zeros((2, particles)))

    def error(self, weights: Floats) -> float:
        variance = max(self.settled + _squares(self._weighed(weights).gains[_LAST_EPOCH]), 0)
        if _CAUTION * self.roughness < self.spread:
            variance *= _CAUTION * self.roughness / self.spread
        return math.sqrt(variance)

    def shuffled(self) -> "Lineage":
        """After a step that drew something, and so left no order among the particles."""
        return self._replace(roughness=math.inf)

    def founders(self, weights: Floats) -> float:
        """The effective number of first particles that have descendants."""
        return 1 / _squares(np.bincount(self.labels[_START], weights))

    def handed_down(self, weights: Floats, parents: Ints) -> "Lineage":
        """After the particles of these weights are resampled."""
        count, labels = len(parents), np.empty_like(self.labels)
        lineage = self._weighed(weights)._replace(labels=labels)
        if _inherit.sized(5 * count)(self.labels, parents, labels) < _FAMILY_SIZE:
            return lineage
        gains = lineage.gains
        settled = self.settled + _squares(gains[_LAST_EPOCH]) - _squares(gains[_THIS_EPOCH])
        labels[_LAST_EPOCH], labels[_THIS_EPOCH] = labels[_THIS_EPOCH], np.arange(count)
        gains[_LAST_EPOCH], gains[_THIS_EPOCH] = gains[_THIS_EPOCH], 0
        return lineage._replace(settled=settled)

    def _weighed(self, weights: Floats) -> "Lineage":
        gains = self.gains.copy()
        spread, roughness = _add_gains.sized(4 * len(weights))(self.labels, weights, gains)
        return Lineage(
            self.labels, gains, self.settled, self.spread + spread, self.roughness + roughness
        )


def _squares(numbers: Array) -> float:
    return float(np.square(numbers).sum())


@kernel
def _add_gains(labels: Array, weights: Floats, gains: Floats) -> tuple[float, float]:
    """It returns the spread and the roughness of these weights."""
    even, neighbour, spread, roughness = 1 / len(weights), weights[0], 0.0, 0.0
    for particle in range(len(weights)):
        weight = weights[particle]
        for row in range(2):
            gains[row, np.uint32(labels[row, particle])] += weight - even
        spread += (weight - even) ** 2
        roughness += (weight - neighbour) ** 2
        neighbour = weight
    return spread, roughness / 2


@kernel
def _inherit(labels: Array, parents: Ints, inherited: Array) -> float:
    """It returns the size of this epoch's families, averaged over their members."""
    for row in range(len(labels)):
        for particle in range(len(parents)):
            inherited[row, particle] = labels[row, np.uint64(parents[particle])]
    members, pairs = np.zeros(len(parents), np.int32), 0
    for particle in range(len(parents)):
        family = np.uint32(inherited[_THIS_EPOCH, particle])
        pairs += int(members[family])
        members[family] += 1
    return 1 + 2 * pairs / len(parents)
