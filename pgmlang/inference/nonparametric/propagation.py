"""Belief propagation in which a node sends each factor weighted particles.

A factor's message is then a function that can be evaluated anywhere: its mean over the particles
that the other nodes sent. A node weighs fresh particles by the product of those functions, so no
message is ever smoothed.
"""

from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.inference.context import Context
from pgmlang.inference.nonparametric.clouds import (
    Mixture,
    effective_size,
    shares_of,
)
from pgmlang.inference.nonparametric.factors import Factor, Network, Node, Weights
from pgmlang.inference.resampling import systematic_picks
from pgmlang.potentials.scaling import log_total

_PAIRS_AT_ONCE = 1 << 15
_DEFENSIVE_KERNELS = 12  # of the first mixture stay for good, to find modes that were missed
_MOST_TRIES = 12
_ENOUGH = 0.15  # the effective share of the particles at which a node stops trying again


@dataclass(frozen=True)
class Cloud:
    points: Floats  # [particle, coordinate]
    logs: Floats


def message_size(particles: int) -> int:
    return max(particles // 4, 50)


class Propagation:
    """One run. `starts` has draws, as [draw, element], that cover what is plausible at first."""

    def __init__(
        self, network: Network, weights: Weights, starts: Floats, particles: int, context: Context
    ) -> None:
        self.network, self.weights, self.context = network, weights, context
        self.particles, self.generator = particles, context.generator(1)
        level = np.zeros(len(starts))
        self._first = {
            node: Mixture.around(starts[:, node.elements], level, self.generator)
            for node in network.nodes
        }
        self._proposals = dict(self._first)
        self._sent: dict[tuple[Node, Factor], Cloud] = {}
        self._order = _outwards(network)

    def sweep(self) -> dict[Node, Cloud]:
        """The beliefs of the nodes that found any possible value. Sweeps alternate in direction."""
        beliefs = {node: cloud for node in self._order if (cloud := self._visit(node))}
        self._order.reverse()
        return beliefs

    def _visit(self, node: Node) -> Cloud | None:
        for _ in range(_MOST_TRIES):
            self.context.checkpoint()
            points, densities = self._proposals[node].draw(self.particles, self.generator)
            low, high = node.bounds
            own = np.where(((points > low) & (points < high)).all(axis=1), -densities, -np.inf)
            heard = np.zeros((len(node.factors), self.particles))
            for logs, factor in zip(heard, node.factors, strict=True):
                logs[:] = self._message(factor, node, points)
            belief = Cloud(points, own + heard.sum(axis=0))
            if possible := np.isfinite(belief.logs).any():
                mixture = Mixture.around(points, belief.logs, self.generator)
                self._proposals[node] = mixture.joined(self._first[node], _DEFENSIVE_KERNELS)
                if effective_size(shares_of(belief.logs)) > _ENOUGH * self.particles:
                    break
        if not possible:
            return None
        for number, factor in enumerate(node.factors):
            if len(factor.nodes) > 1:
                cavity = own + np.delete(heard, number, axis=0).sum(axis=0)
                self._sent[node, factor] = self._thinned(belief, cavity)
        return belief

    def _thinned(self, belief: Cloud, cavity: Floats) -> Cloud:
        """Half the picks follow the belief, which is where the receiver will look."""
        chances = shares_of(belief.logs) + shares_of(cavity)
        # In order along the widest coordinate, each mode gets very nearly its share of the picks.
        mean = chances @ belief.points / 2
        order = belief.points[:, (chances @ np.abs(belief.points - mean)).argmax()].argsort()
        picks = order[
            systematic_picks(chances[order], message_size(self.particles), self.generator)
        ]
        return Cloud(belief.points[picks], cavity[picks] - np.log(chances[picks]))

    def _message(self, factor: Factor, node: Node, points: Floats) -> Floats | float:
        others = [other for other in factor.nodes if other is not node]
        if any((other, factor) not in self._sent for other in others):
            return 0.0
        values = {other: self._sent[other, factor].points[None] for other in others}
        logs = sum((self._sent[other, factor].logs for other in others), np.zeros(1))
        parts = np.array_split(points, 1 + len(points) * len(logs) // _PAIRS_AT_ONCE)
        sums = (log_total(self.weights(factor, values | {node: p[:, None]}) + logs) for p in parts)
        return np.concatenate(list(sums))


def _outwards(network: Network) -> list[Node]:
    """Breadth first, so that a sweep each way carries news across a whole tree."""
    order: dict[Node, None] = {}
    for root in network.nodes:
        reached = [] if root in order else [root]
        order.setdefault(root)
        for node in reached:
            fresh = {n: None for factor in node.factors for n in factor.nodes if n not in order}
            order |= fresh
            reached += fresh
    return list(order)
