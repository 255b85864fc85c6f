"""Moves by minimum cut: each node chooses between two states, and all choose at once."""

import numpy as np
from numpy.typing import NDArray

from pgmlang.base.arrays import Floats
from pgmlang.inference.context import Context
from pgmlang.inference.optimisation.flow import (
    FREE,
    SOURCE,
    Flows,
    Network,
    cut,
    even_split,
    network_on,
)
from pgmlang.potentials.kernels import as_int, inner_kernel, lean_kernel
from pgmlang.views.pairwise.field import Arcs, Edges, Field, Indices, arc_table

_Moments = NDArray[np.int32]
_BLOCK = 64  # states come in patches, and a block with none is passed over by vector instructions


class Descent:
    """Makes the moves that lower the energy of `states`, in place.

    A node chooses between its states in `_stay` and `_go`. Where they agree, it has no choice.
    """

    def __init__(self, field: Field, states: Indices, context: Context) -> None:
        self.field, self.states, self.context = field, states, context
        self.edges, self.arcs = field.softened(), field.couplings.arcs
        self._network = network_on(self.arcs, np.zeros(field.count))
        self._stay, self._go = states.copy(), states.copy()
        self._nodes = np.empty(field.count + 1, np.uint32)
        self._own = field.unary[states, np.arange(field.count)]
        self._made = 0
        self._touched = np.zeros(field.count, np.int32)  # the last move to change it or a neighbour
        self._swapped: dict[tuple[int, int], int] = {}  # the last move between two states
        self._reach = np.zeros(field.count)
        _add_reach.sized(field.work)(self.edges, self._reach)

    def expand(self, alpha: int, flows: Flows) -> bool:
        """Let any nodes take the state `alpha`. Returns whether that helped."""
        count = _expanding.sized(self.field.count)(
            self.field.unary[alpha], self._own, self._reach, alpha, self._go, self._nodes
        )
        return self._move(self._nodes[:count], flows)

    def swap(self, alpha: int, beta: int, flows: Flows) -> bool:
        """Let the nodes in either state take the other. Returns whether that helped."""
        since, choices = self._swapped.get((alpha, beta), -1), (self._stay, self._go)
        count = _swapping.sized(self.field.count)(
            self.field.unary, self.arcs, self._reach, self._touched, since, alpha, beta, *choices,
            self._nodes,
        )  # fmt: skip
        helped = self._move(self._nodes[:count], flows)
        self._swapped[alpha, beta] = self._made
        return helped

    def _move(self, nodes: Indices, flows: Flows) -> bool:
        self.context.checkpoint()
        if not len(nodes):
            return False
        work, arcs, network, unary = 30 * len(nodes), self.arcs, self._network, self.field.unary
        choices = self._stay, self._go
        _pose.sized(work)(unary, self.edges, arcs, network, nodes, *choices, flows)
        cut(arcs, network, nodes, self.context)
        _settle.sized(work)(arcs, network, nodes, *choices, flows)
        self._made += 1
        return _accept.sized(work)(
            unary, self.edges, arcs, nodes, self.states, self._own, *choices, self._touched,
            self._made,
        )  # fmt: skip


@inner_kernel
def spread_of(edges: Edges, edge: int) -> float:
    """The range of the costs in an edge's table, before its weight."""
    start = as_int(edges.start[edge])
    low, high = np.inf, -np.inf
    for entry in range(edges.sizes[edges.first[edge]] * edges.sizes[edges.second[edge]]):
        low, high = min(low, edges.costs[start + entry]), max(high, edges.costs[start + entry])
    return high - low


@lean_kernel
def _add_reach(edges: Edges, reach: Floats) -> None:
    """The most that each node's edges can gain from a change in its state."""
    spread = 0.0
    for edge in range(len(edges.first)):
        if edge == 0 or edges.start[edge] != edges.start[edge - 1]:
            spread = spread_of(edges, edge)
        reach[edges.first[edge]] += abs(edges.weight[edge]) * spread
        reach[edges.second[edge]] += abs(edges.weight[edge]) * spread


@lean_kernel
def _expanding(
    costs: Floats, own: Floats, reach: Floats, alpha: int, go: Indices, nodes: Indices
) -> int:
    count = 0
    for node in range(len(go)):
        nodes[count] = node
        count += int((go[node] != alpha) & (costs[node] - own[node] < reach[node]))
    for at in range(count):
        go[nodes[at]] = alpha
    return count


@lean_kernel
def _swapping(
    unary: Floats,
    arcs: Arcs,
    reach: Floats,
    touched: _Moments,
    since: int,
    alpha: int,
    beta: int,
    stay: Indices,
    go: Indices,
    nodes: Indices,
) -> int:
    """A patch of the two states, untouched `since` they last swapped, is still at its best."""
    found = count = 0
    one, two, last = np.uint32(alpha), np.uint32(beta), np.int32(since)
    for first in range(0, len(go), _BLOCK):
        block, moments, any_here = go[first : first + _BLOCK], touched[first:], False
        for at in range(len(block)):
            any_here |= ((block[at] == one) | (block[at] == two)) & (moments[at] > last)
        for at in range(len(block) * any_here):
            nodes[np.uint64(found)] = first + at
            found += int(((block[at] == one) | (block[at] == two)) & (moments[at] > last))
    for at in range(found):
        node = nodes[at]
        if unary[alpha + beta - as_int(go[node]), node] - unary[go[node], node] < reach[node]:
            stay[node], go[node], nodes[count] = alpha, beta, node
            count += 1
    at = 0 if since >= 0 else count
    while at < count:
        for arc in range(arcs.begin[nodes[at]], arcs.begin[nodes[at] + 1]):
            node = arcs.head[arc]
            if (stay[node] == go[node]) & ((go[node] == one) | (go[node] == two)):
                other = alpha + beta - as_int(go[node])
                if unary[other, node] - unary[go[node], node] < reach[node]:
                    stay[node], go[node], nodes[count] = alpha, beta, node
                    count += 1
        at += 1
    return count


@lean_kernel
def _pose(
    unary: Floats,
    edges: Edges,
    arcs: Arcs,
    network: Network,
    nodes: Indices,
    stay: Indices,
    go: Indices,
    flows: Flows,
) -> None:
    """Set capacities so that a cut costs what it does for the source's side to go.

    An edge starts with its forward capacity in `flows`, which a similar move left there.
    """
    capacity, excess, costs = network.capacity, network.excess, edges.costs
    for node in nodes:
        gain = unary[stay[node], node] - unary[go[node], node]
        for arc in range(arcs.begin[node], arcs.begin[node + 1]):
            head, end = arcs.head[arc], arcs.end[arc]
            fixed = stay[head] == go[head]
            if end & 1 and not fixed:
                continue
            weight, start = edges.weight[np.uint32(end >> 1)], edges.start[np.uint32(end >> 1)]
            own = 1 if end & 1 else as_int(edges.sizes[head])
            other = as_int(edges.sizes[node]) if end & 1 else 1
            staying, going = start + own * stay[node], start + own * go[node]
            neither = weight * costs[np.uint64(staying + other * stay[head])]
            node_goes = weight * costs[np.uint64(going + other * stay[head])]
            if fixed:
                gain += neither - node_goes
                capacity[arc] = capacity[arcs.sister[arc]] = 0.0
                continue
            head_goes = weight * costs[np.uint64(staying + other * go[head])]
            both = weight * costs[np.uint64(going + other * go[head])]
            total = (node_goes - neither) + (head_goes - both)
            if total < 0:  # no cut can cost this, so the dearer disagreement is overcharged
                node_goes -= total * (node_goes > head_goes)
                total = 0.0
            forward = even_split(neither, node_goes, both, total)
            if len(flows) and flows[np.uint32(end >> 1)] >= 0:
                forward = float(flows[np.uint32(end >> 1)])
            forward = min(max(forward, 0.0), total)
            capacity[arc], capacity[arcs.sister[arc]] = forward, total - forward
            gain += neither + (forward - node_goes)
            excess[head] += (node_goes - forward) - both
        excess[node] += gain


@lean_kernel
def _settle(
    arcs: Arcs, network: Network, nodes: Indices, stay: Indices, go: Indices, flows: Flows
) -> None:
    for node in nodes:
        stay[node] = go[node] = go[node] if network.tree[node] == SOURCE else stay[node]
        network.tree[node], network.excess[node] = FREE, 0.0
        if len(flows):
            for arc in range(arcs.begin[node], arcs.begin[node + 1]):
                if not arcs.end[arc] & 1:
                    flows[arcs.end[arc] >> 1] = network.capacity[arc]


@lean_kernel
def _accept(
    unary: Floats,
    edges: Edges,
    arcs: Arcs,
    nodes: Indices,
    states: Indices,
    own_cost: Floats,
    stay: Indices,
    go: Indices,
    touched: _Moments,
    now: int,
) -> bool:
    """Take the choices in `go` if they gain more than rounding could, or else undo them."""
    change = scale = 0.0
    for node in nodes:
        if go[node] != states[node]:
            change += unary[go[node], node] - own_cost[node]
            scale += abs(own_cost[node])
            for arc in range(arcs.begin[node], arcs.begin[node + 1]):
                head = arcs.head[arc]
                if go[head] == states[head] or head > node:
                    weight, start, own, other = arc_table(edges, arcs.end[arc])
                    before = weight * edges.costs[start + own * states[node] + other * states[head]]
                    after = weight * edges.costs[start + own * go[node] + other * go[head]]
                    change += after - before
                    scale += abs(before) + abs(after)
    better = change < -1e-14 * scale
    for node in nodes:
        if better and go[node] != states[node]:
            states[node], own_cost[node] = go[node], unary[go[node], node]
            touched[node] = now
            for arc in range(arcs.begin[node], arcs.begin[node + 1]):
                touched[arcs.head[arc]] = now
        stay[node] = go[node] = states[node]
    return better
