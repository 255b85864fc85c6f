"""The best choice between two states for every node of a field, by one minimum cut.

Diffusion does most of the work. An edge is then *open* if it has capacity left from the source's
side to the sink's, and the cut is least once none is. So the search needs a network of only the
nodes near open edges.
"""

import numpy as np

from pgmlang.base.arrays import Bools, Floats
from pgmlang.inference.context import Context
from pgmlang.inference.optimisation.diffusion import Diffusion, Residual
from pgmlang.inference.optimisation.flow import SOURCE, Network, finish_cut, network_on
from pgmlang.potentials.kernels import lean_kernel
from pgmlang.views.pairwise.field import Arcs, Edges, Indices, linked

_FIRST_SWEEPS, _USUAL_SWEEPS = 12, 24
_FIRST_SHARE, _SHARE, _FAR_SHARE = 0.75, 0.8, 0.92
# Open edges for each node: too many to search, few enough, and few enough to search near them.
_MANY_OPEN, _FEW_OPEN, _VERY_FEW_OPEN = 0.04, 2e-3, 3e-4
_REACHES = 4, 12  # in edges from an open one; after these, the search takes the whole network


def goers(unary: Floats, edges: Edges, stay: Indices, go: Indices, context: Context) -> Bools:
    """Which nodes should take their state in `go` rather than that in `stay`."""
    count = len(edges.first)
    forward, backward = np.empty((2, count))
    residual = Residual(edges.first, edges.second, forward, backward, np.empty(len(stay)))
    _pose.sized(4 * count + len(stay))(unary, edges, stay, go, residual)
    diffusion = Diffusion(residual)
    sides, open_ = _diffuse(diffusion, context)
    for reach in _REACHES:
        if not 0 < len(open_) <= _VERY_FEW_OPEN * len(stay):
            break
        near = _near(diffusion, open_, reach)
        _search_among(residual, near, sides, context)
        open_ = _open(diffusion, sides)
    return _search(residual, context)[1].tree == SOURCE if len(open_) else sides


def _diffuse(diffusion: Diffusion, context: Context) -> tuple[Bools, Indices]:
    """Sweep while that pays. Returns which nodes have excess, and the open edges."""
    excess, done = diffusion.residual.excess, 0
    while True:
        context.checkpoint()
        times = min(done, 2 * _USUAL_SWEEPS) or _FIRST_SWEEPS
        share = _FIRST_SHARE if not done else _SHARE if done < _USUAL_SWEEPS else _FAR_SHARE
        diffusion.sweep(times, share)
        done += times
        open_ = _open(diffusion, sides := excess > 0)
        most = max(_USUAL_SWEEPS, diffusion.span / 3)
        if len(open_) > _MANY_OPEN * len(excess):
            most = max(most, 6 * _USUAL_SWEEPS)
        if len(open_) <= _FEW_OPEN * len(excess) or done >= most:
            return sides, open_


def _open(diffusion: Diffusion, sides: Bools) -> Indices:
    residual, edges = diffusion.residual, diffusion.edges_with(1, sides)
    left = np.where(sides[residual.first[edges]], residual.forward[edges], residual.backward[edges])
    return np.asarray(edges[left > 0])


def _near(diffusion: Diffusion, edges: Indices, reach: int) -> Indices:
    """These edges and those within `reach` of them."""
    residual = diffusion.residual
    reached = np.zeros(len(residual.excess), np.bool_)
    for _ in range(reach):
        reached[residual.first[edges]] = reached[residual.second[edges]] = True
        edges = diffusion.edges_with(1, reached)
    return diffusion.edges_with(2, reached)


def _search_among(residual: Residual, edges: Indices, sides: Bools, context: Context) -> None:
    """Push all the flow that some edges can carry, and set the sides of their ends."""
    ends = np.stack([residual.first[edges], residual.second[edges]])
    nodes, places = np.unique(ends, return_inverse=True)
    first, second = places.astype(np.uint32).reshape(2, -1)
    part = Residual(
        first, second, residual.forward[edges], residual.backward[edges], residual.excess[nodes]
    )
    arcs, network = _search(part, context)
    left = np.empty(len(arcs.end))
    left[arcs.end] = network.capacity
    residual.forward[edges], residual.backward[edges] = left[::2], left[1::2]
    residual.excess[nodes], sides[nodes] = network.excess, network.tree == SOURCE


def _search(residual: Residual, context: Context) -> tuple[Arcs, Network]:
    """A network with all the flow pushed."""
    arcs = linked(residual.first, residual.second, len(residual.excess))
    network = network_on(arcs, residual.excess)
    _share_out.sized(len(arcs.end))(residual, arcs, network.capacity)
    finish_cut(arcs, network, np.arange(len(residual.excess), dtype=np.uint32), context)
    return arcs, network


@lean_kernel
def _pose(unary: Floats, edges: Edges, stay: Indices, go: Indices, residual: Residual) -> None:
    """Set capacities so that a cut costs what it does for the source's side to go."""
    for node in range(len(stay)):
        residual.excess[node] = unary[stay[node], node] - unary[go[node], node]
    for edge in range(len(edges.first)):
        first, second, weight = edges.first[edge], edges.second[edge], edges.weight[edge]
        staying = edges.start[edge] + stay[first] * edges.sizes[second]
        going = edges.start[edge] + go[first] * edges.sizes[second]
        neither = weight * edges.costs[staying + stay[second]]
        first_goes = weight * edges.costs[going + stay[second]]
        second_goes = weight * edges.costs[staying + go[second]]
        both = weight * edges.costs[going + go[second]]
        # Neither capacity is found from the other, since a huge one would round a small one away.
        level = min(max((neither + both) / 2, neither + (both - second_goes)), first_goes)
        residual.forward[edge] = first_goes - level
        residual.backward[edge] = max((second_goes - both) + (level - neither), 0.0)
        if level != neither or level != both:
            residual.excess[first] += neither - level
            residual.excess[second] += level - both


@lean_kernel
def _share_out(residual: Residual, arcs: Arcs, capacity: Floats) -> None:
    for arc in range(len(capacity)):
        edge, back = np.uint32(arcs.end[arc] >> 1), arcs.end[arc] & 1
        capacity[arc] = residual.backward[edge] if back else residual.forward[edge]
