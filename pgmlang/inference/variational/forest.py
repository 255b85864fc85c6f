"""One factor for all the elements of a finite chain or tree."""

import math

import numpy as np

from pgmlang.base.arrays import Bools, Floats, Ints
from pgmlang.base.kernel import kernel
from pgmlang.expr.nodes import Random
from pgmlang.inference.variational.coupling import Pairs
from pgmlang.inference.variational.factors import Finite, Natural
from pgmlang.inference.variational.members import chosen_states
from pgmlang.inference.variational.tensors import Moments


def is_forest(pairs: Pairs) -> bool:
    """Whether each element has at most one neighbour before it, or each at most one after it."""
    simple = pairs.most_reads == 2 and (pairs.earlier != pairs.later).all()
    return bool(simple and min(np.bincount(e).max() for e in (pairs.later, pairs.earlier)) == 1)


class Forest(Finite):
    """Its second leaf has the joint chances of each of `pairs`."""

    def __init__(self, pairs: Pairs, free: Bools, numbers: Floats) -> None:
        super().__init__(pairs.unknown, free, numbers)
        shape = len(pairs.later), self.states, self.states
        self.leaves += (Random(self.variable.name, -1, shape, "real"),)
        self._forwards = np.bincount(pairs.later).max() == 1
        ends = pairs.earlier, pairs.later
        self._parents, self._children = ends if self._forwards else ends[::-1]
        self._order = np.argsort(self._children if self._forwards else -self._children)
        self._roots = np.setdiff1d(np.arange(self.variable.size), self._children)
        self._joint: Floats = np.zeros(0)  # [pair, the parent's state, the child's]

    def set(self, natural: Natural) -> Moments:
        logs = self.clamped(natural[0])
        joint = (natural[1] if self._forwards else natural[1].mT).copy()
        entropies = np.zeros(logs.shape)
        links = self._order, self._parents, self._children
        _collect.sized(4 * joint.size)(*links, logs, joint, entropies)
        chances, top = np.zeros(logs.shape), logs[self._roots]
        top = np.exp(top - top.max(axis=1, keepdims=True))
        chances[self._roots] = top = top / top.sum(axis=1, keepdims=True)
        _distribute.sized(joint.size)(*links, joint, chances)
        surprise = entropies[self._roots] - np.log(np.where(top > 0, top, 1.0))
        self.natural, self.entropy = natural, float(np.vdot(top, surprise))
        self._chances, self._joint = chances, joint
        return {
            self.leaves[0]: chances.reshape(self.leaves[0].shape),
            self.leaves[1]: joint if self._forwards else joint.mT,
        }

    def draw(self, count: int, generator: np.random.Generator) -> Floats:
        uniforms = generator.random((count, self.variable.size))
        states = chosen_states(self._chances, uniforms)
        for pair in self._order:
            child, given = self._children[pair], states[:, self._parents[pair]]
            states[:, child] = chosen_states(self._joint[pair, given], uniforms[:, child])
        return self.variable.domain.numbers[states].reshape(count, *self.variable.shape)


@kernel
def _collect(
    order: Ints, parents: Ints, children: Ints, logs: Floats, joint: Floats, entropies: Floats
) -> None:
    """Turn each pair's log weights into the child's chances given its parent's state.

    `logs` and `entropies` gain, for each state, the log weight and entropy of what hangs from it.
    """
    states = logs.shape[1]
    for step in range(len(order) - 1, -1, -1):
        pair = order[step]
        parent, child = parents[pair], children[pair]
        best = -math.inf
        for state in range(states):
            best = max(best, logs[child, state])
        for given in range(states):
            peak = -math.inf
            for state in range(states):
                joint[pair, given, state] += logs[child, state] - best
                peak = max(peak, joint[pair, given, state])
            total = surprise = 0.0
            for state in range(states):
                gap = joint[pair, given, state] - peak
                weight = math.exp(gap)
                joint[pair, given, state] = weight
                if weight > 0:
                    total += weight
                    surprise += weight * (entropies[child, state] - gap)
            for state in range(states):
                joint[pair, given, state] /= total
            logs[parent, given] += peak + math.log(total)
            entropies[parent, given] += surprise / total + math.log(total)


@kernel
def _distribute(order: Ints, parents: Ints, children: Ints, joint: Floats, chances: Floats) -> None:
    for pair in order:
        for given in range(chances.shape[1]):
            for state in range(chances.shape[1]):
                joint[pair, given, state] *= chances[parents[pair], given]
                chances[children[pair], state] += joint[pair, given, state]
