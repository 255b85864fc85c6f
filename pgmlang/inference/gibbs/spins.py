"""The single-site sweep for binary nodes in pairs, where a node's odds are one short sum."""

from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints, join
from pgmlang.base.sparse import Sparse
from pgmlang.codegen.elementary import log
from pgmlang.codegen.variates import uniform
from pgmlang.inference.gibbs.fields import Sites
from pgmlang.inference.gibbs.packing import packed, part
from pgmlang.inference.gibbs.potts import Potts
from pgmlang.inference.sampling.blocks import Block, Move, move_kernel


class Spins(Block):
    algorithm, reason = Sites.algorithm, Sites.reason

    def __init__(self, potts: Potts) -> None:
        self._count = count = len(potts.sizes)
        ends = join([potts.first, potts.second]), join([potts.second, potts.first])
        pulls = Sparse.of(*ends, np.tile(potts.coupling, 2), (count, count))
        # The log odds of state 1 while every neighbour is in state 0.
        bias = potts.unary[:, 0] - potts.unary[:, 1] - pulls.times(np.ones(count))
        self.steps = 6.0 * count + 2 * len(pulls.values)
        self._reals = np.concatenate([[self.steps], bias, 2 * pulls.values])
        self._ints = packed(pulls.starts, pulls.columns)

    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        return Move(_update, (), self._reals, self._ints, np.zeros(self._count))


@move_kernel
def _update(
    functions: Any,
    reals: Floats,
    ints: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    starts, neighbours = part(ints, 0), part(ints, 1)
    bias, pulls = reals[1:], reals[1 + len(state) :]
    for node in range(len(state)):
        memory[node] = uniform(stream)
    for node in range(len(state)):  # a loop of its own, which vectorises
        memory[node] = bias[node] + log(memory[node] / (1.0 - memory[node]))
    for node in range(len(state)):
        odds = memory[node]
        for arc in range(np.uint64(starts[node]), np.uint64(starts[node + 1])):
            odds += pulls[arc] * state[np.uint64(neighbours[arc])]
        state[node] = 1.0 if odds > 0 else 0.0
    return float(reals[0])
