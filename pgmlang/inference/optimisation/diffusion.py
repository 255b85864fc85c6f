"""A guess at the maximum flow of a field with two states, which leaves the search little to do.

Neighbours even out their excess as far as the edge between them allows. That is coordinate descent
on the dual of total-variation denoising, whose solution has the signs of a least cut (Chambolle,
2005). Any flow is a valid start, so neither single precision nor stopping early costs exactness.
"""

from math import isqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmlang.base.arrays import Floats
from pgmlang.inference.context import Context
from pgmlang.inference.optimisation.flow import Flows, even_split
from pgmlang.potentials.kernels import lean_kernel
from pgmlang.views.pairwise.field import Edges, Indices

_SHARE = 0.8  # of a difference is moved; more than half overshoots, and so spreads faster
_MOST_SWEEPS = 24
_SETTLED = 0.001  # the share of nodes that may still change sides in the last sweep
_WIDER = 1 + 1e-6  # so that an edge which is full here is full in double precision too
_BLOCK = 512


class _Guess(NamedTuple):
    excess: NDArray[np.float32]
    flow: Flows  # from an edge's first node to its second
    least: Flows
    most: Flows


def diffused(
    unary: Floats, edges: Edges, stay: Indices, go: Indices, scratch: Floats, context: Context
) -> Flows:
    """A flow along each edge, in the network that the choice between `stay` and `go` makes.

    `scratch`, of at least one number for each edge, is overwritten: fresh memory is slow to touch.
    """
    count = len(edges.first)
    least, most = scratch[:count].view(np.float32).reshape(2, count)
    guess = _Guess(np.empty(len(stay), np.float32), np.empty(count, np.float32), least, most)
    _start.sized(4 * count + len(stay))(unary, edges, stay, go, guess)
    sides = guess.excess > 0
    for _ in range(min(_MOST_SWEEPS, isqrt(len(stay)) // 2)):
        context.checkpoint()
        _even_out.sized(2 * count)(edges.first, edges.second, guess, np.float32(_SHARE))
        before, sides = sides, guess.excess > 0
        if np.count_nonzero(before != sides) <= _SETTLED * len(sides):
            break
    return guess.flow


@lean_kernel
def _start(unary: Floats, edges: Edges, stay: Indices, go: Indices, guess: _Guess) -> None:
    for node in range(len(stay)):
        guess.excess[node] = unary[stay[node], node] - unary[go[node], node]
    for edge in range(len(edges.first)):
        first, second, weight = edges.first[edge], edges.second[edge], edges.weight[edge]
        staying = edges.start[edge] + stay[first] * edges.sizes[second]
        going = edges.start[edge] + go[first] * edges.sizes[second]
        neither = weight * edges.costs[staying + stay[second]]
        first_goes = weight * edges.costs[going + stay[second]]
        second_goes = weight * edges.costs[staying + go[second]]
        both = weight * edges.costs[going + go[second]]
        total = (first_goes - neither) + (second_goes - both)
        forward = even_split(neither, first_goes, both, total)
        guess.flow[edge] = 0
        guess.least[edge], guess.most[edge] = _WIDER * (forward - total), _WIDER * forward
        if neither != both or forward != first_goes - both:
            guess.excess[first] += neither + (forward - first_goes)
            guess.excess[second] += (first_goes - forward) - both


@lean_kernel
def _even_out(first: Indices, second: Indices, guess: _Guess, share: np.float32) -> None:
    excess, flow, least, most = guess
    for block in range(0, len(flow), _BLOCK):
        for parity in range(2):  # consecutive edges often share a node, and would wait on it
            for at in range(block + parity, min(block + _BLOCK, len(flow)), 2):
                edge = np.uint64(at)
                one, two, before = first[edge], second[edge], flow[edge]
                here, there = excess[one], excess[two]
                after = min(max(before + share * (here - there), least[edge]), most[edge])
                flow[edge] = after
                excess[one], excess[two] = here - (after - before), there + (after - before)
