"""Maximum flow, by the two search trees of Boykov and Kolmogorov (2004).

The arcs are those of a field and never change. A cut involves only some `nodes`; an arc to any
other has no capacity either way.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmlang.base.arrays import Floats, Ints
from pgmlang.inference.context import Context
from pgmlang.potentials.kernels import as_int, inlined_kernel, lean_kernel
from pgmlang.views.pairwise.field import Arcs, Indices

Flows = NDArray[np.float32]  # any flow is a valid start, so rounding it does no harm

FREE, SOURCE, SINK = 0, 1, 2
_ROOT, _ORPHAN = 0xFFFFFFFF, 0xFFFFFFFE  # in place of the arc to a parent
_FAR = 1 << 30
_NEXT, _END, _CLOCK = range(3)
_STEPS_BETWEEN_CHECKS = 1_000_000
_PATIENCE, _PATIENCE_GROWTH = 2.0, 1.5  # steps of search for each node, before waves are worth it
_WAVES = 4


class Network(NamedTuple):
    """What is left of each capacity, and the trees."""

    capacity: Floats
    excess: Floats  # the capacity from the source, or minus that to the sink
    tree: NDArray[np.uint8]
    queued: NDArray[np.uint8]
    parent: Indices  # the arc from a node to its parent
    depth: Indices
    checked: Indices  # when the depth was last known to be right
    active: Indices  # a ring of the nodes that may grow their tree
    orphans: Indices  # a ring too
    cursor: Ints


def network_on(arcs: Arcs, excess: Floats) -> Network:
    count = len(arcs.begin) - 1
    tree, queued = np.zeros((2, count), np.uint8)
    parent, depth, checked, active, orphans = np.empty((5, count + 1), np.uint32)
    capacity, cursor = np.empty(len(arcs.head)), np.zeros(3, np.int64)
    return Network(capacity, excess, tree, queued, parent, depth, checked, active, orphans, cursor)


def cut(arcs: Arcs, network: Network, nodes: Indices, context: Context) -> None:
    """Push all the flow. The nodes whose `tree` is `SOURCE` are then one side of a least cut."""
    _fill_short_paths.sized(4 * len(nodes))(arcs, network, nodes)
    _search(arcs, network, nodes, np.inf, context)


def finish_cut(arcs: Arcs, network: Network, nodes: Indices, context: Context) -> None:
    """As `cut`, for a network in which neighbours have already evened out their excess.

    That mostly leaves a few short paths. If not, the excess is thinly spread and has far to go,
    and waves carry it together where the search would take a path for each node.
    """
    work, patience = 30 * len(nodes), _PATIENCE * len(nodes)
    while not _search(arcs, network, nodes, patience, context):
        network.queued[:] = 0
        for wave in range(_WAVES):
            context.checkpoint()
            _wave.sized(work)(arcs, network, nodes, (-1.0) ** wave)
        _fill_short_paths.sized(work)(arcs, network, nodes)
        patience *= _PATIENCE_GROWTH


def _search(arcs: Arcs, network: Network, nodes: Indices, steps: float, context: Context) -> bool:
    """Search from fresh trees. False if that takes more than so many steps."""
    work = 30 * len(nodes)
    _plant.sized(work)(arcs, network, nodes)
    while not _grow.sized(work)(arcs, network, int(min(steps, _STEPS_BETWEEN_CHECKS))):
        context.checkpoint()
        if (steps := steps - _STEPS_BETWEEN_CHECKS) <= 0:
            return False
    return True


@inlined_kernel
def even_split(neither: float, tail_goes: float, both: float, total: float) -> float:
    """The part of an edge's `total` capacity that runs forward, if its ends are treated alike."""
    return min(max(tail_goes - (neither + both) / 2, 0.0), total)


@inlined_kernel
def _activate(network: Network, node: int) -> None:
    if not network.queued[node]:
        network.queued[node] = 1
        end = network.cursor[_END]
        network.active[end] = node
        network.cursor[_END] = end + 1 if end + 1 < len(network.active) else 0


@lean_kernel
def _wave(arcs: Arcs, network: Network, nodes: Indices, sign: float) -> None:
    """Push the excess of one sign, farthest first, towards the nearest of the other sign."""
    capacity, excess, depth, order = network.capacity, network.excess, network.depth, network.active
    targets = 0
    for node in nodes:
        wanting = sign * excess[node] < 0
        depth[node], order[np.uint64(targets)] = 0 if wanting else _FAR, node
        targets += int(wanting)
    at, end = 0, targets
    while at < end:
        node = order[np.uint64(at)]
        at += 1
        for arc in range(arcs.begin[node], arcs.begin[node + 1]):
            head = arcs.head[arc]
            if depth[head] == _FAR and capacity[arcs.sister[arc] if sign > 0 else arc] > 0:
                depth[head], order[np.uint64(end)] = depth[node] + 1, head
                end += 1
    for at in range(end - 1, targets - 1, -1):
        node = order[np.uint64(at)]
        left = sign * excess[node]
        if left > 0:
            for arc in range(arcs.begin[node], arcs.begin[node + 1]):
                head = arcs.head[arc]
                if depth[head] < depth[node]:
                    pushed = min(left, capacity[arc if sign > 0 else arcs.sister[arc]])
                    left -= pushed
                    excess[head] += sign * pushed
                    capacity[arc] -= sign * pushed
                    capacity[arcs.sister[arc]] += sign * pushed
            excess[node] = sign * left


@lean_kernel
def _fill_short_paths(arcs: Arcs, network: Network, nodes: Indices) -> None:
    """Fill the paths of one arc, which need no search."""
    capacity, excess = network.capacity, network.excess
    for node in nodes:
        left = excess[node]
        if left > 0:
            for arc in range(arcs.begin[node], arcs.begin[node + 1]):
                head = arcs.head[arc]
                pushed = max(min(left, capacity[arc], -excess[head]), 0.0)
                left -= pushed
                excess[head] += pushed
                capacity[arc] -= pushed
                capacity[arcs.sister[arc]] += pushed
            excess[node] = left


@lean_kernel
def _plant(arcs: Arcs, network: Network, nodes: Indices) -> None:
    """Make a root of each node that has excess."""
    capacity, excess, tree = network.capacity, network.excess, network.tree
    for node in nodes:
        tree[node] = SOURCE * (excess[node] > 0) + SINK * (excess[node] < 0)
        network.parent[node], network.depth[node], network.checked[node] = _ROOT, 1, 0
    network.cursor[_NEXT] = network.cursor[_END] = network.cursor[_CLOCK] = 0
    for node in nodes:  # the sink's tree need grow only into free nodes
        opens = False
        for arc in range(arcs.begin[node], arcs.begin[node + 1]):
            opens |= (tree[arcs.head[arc]] != tree[node]) & (capacity[arc] > 0)
        if opens & (tree[node] != SINK):
            if tree[node] == SOURCE:
                _activate(network, node)
            else:
                for arc in range(arcs.begin[node], arcs.begin[node + 1]):
                    if (tree[arcs.head[arc]] == SINK) & (capacity[arc] > 0):
                        _activate(network, arcs.head[arc])


@lean_kernel
def _grow(arcs: Arcs, network: Network, most_steps: int) -> bool:
    """Grow the trees and fill the paths where they meet. False if there is more to do."""
    tree, cursor, depth, checked = network.tree, network.cursor, network.depth, network.checked
    steps = 0
    while cursor[_NEXT] != cursor[_END]:
        if steps > most_steps:
            return False
        node = network.active[cursor[_NEXT]]
        side, bridge, head = tree[node], np.uint32(_ROOT), node
        steps += 1
        if side != FREE:
            for arc in range(arcs.begin[node], arcs.begin[node + 1]):
                back = arcs.sister[arc]
                along = arc if side == SOURCE else back
                if network.capacity[along] > 0:
                    head = arcs.head[arc]
                    if tree[head] == FREE:
                        tree[head] = side
                        network.parent[head] = back
                        depth[head], checked[head] = depth[node] + 1, checked[node]
                        _activate(network, head)
                    elif tree[head] != side:
                        bridge = np.uint32(along)
                        break
        if bridge == _ROOT:
            network.queued[node] = 0
            cursor[_NEXT] = cursor[_NEXT] + 1 if cursor[_NEXT] + 1 < len(network.active) else 0
        else:
            cursor[_CLOCK] += 1
            steps += (as_int(depth[node]) + as_int(depth[head])) // 4  # for the path
            steps += _adopt(arcs, network, _augment(arcs, network, bridge))
    return True


@inlined_kernel
def _augment(arcs: Arcs, network: Network, bridge: np.uint32) -> int:
    """Fill the path through `bridge`, and return how many orphans that makes."""
    capacity, parent, head, sister = network.capacity, network.parent, arcs.head, arcs.sister
    pushed = capacity[bridge]
    for from_source in (True, False):
        node = head[sister[bridge]] if from_source else head[bridge]
        while parent[node] != _ROOT:
            arc = parent[node]
            pushed = min(pushed, capacity[sister[arc] if from_source else arc])
            node = head[arc]
        pushed = min(pushed, abs(network.excess[node]))
    capacity[bridge] -= pushed
    capacity[sister[bridge]] += pushed
    count = 0
    for from_source in (True, False):
        node = head[sister[bridge]] if from_source else head[bridge]
        while parent[node] != _ROOT:
            arc = parent[node]
            along = sister[arc] if from_source else arc
            capacity[along] -= pushed
            capacity[sister[along]] += pushed
            if capacity[along] <= 0:
                parent[node], network.orphans[count] = _ORPHAN, node
                count += 1
            node = head[arc]
        network.excess[node] -= pushed if from_source else -pushed
        if network.excess[node] == 0:
            parent[node], network.orphans[count] = _ORPHAN, node
            count += 1
    return count


@inlined_kernel
def _depth_of(arcs: Arcs, network: Network, start: int) -> int:
    """How far a node is from its terminal, or `_FAR` if it hangs from an orphan."""
    parent, depth, checked = network.parent, network.depth, network.checked
    clock, node, found = network.cursor[_CLOCK], start, 0
    while checked[node] != clock:
        if parent[node] == _ORPHAN:
            return _FAR
        if parent[node] == _ROOT:
            checked[node], depth[node] = clock, 1
        else:
            node = arcs.head[parent[node]]
            found += 1
    found += as_int(depth[node])
    node, left = start, found
    while checked[node] != clock:
        checked[node], depth[node] = clock, left
        node = arcs.head[parent[node]]
        left -= 1
    return found


@inlined_kernel
def _adopt(arcs: Arcs, network: Network, end: int) -> int:
    """Find each orphan the nearest parent in its tree, or free it. Returns how many there were."""
    tree, parent, orphans = network.tree, network.parent, network.orphans
    at = count = 0
    for low in range(end // 2):  # those nearest the roots go first
        orphans[low], orphans[end - 1 - low] = orphans[end - 1 - low], orphans[low]
    while at != end:
        node = orphans[at]
        at = at + 1 if at + 1 < len(orphans) else 0
        count += 1
        side, nearest, chosen = tree[node], _FAR, np.uint32(0)
        for arc in range(arcs.begin[node], arcs.begin[node + 1]):
            head = arcs.head[arc]
            along = arcs.sister[arc] if side == SOURCE else arc
            if (tree[head] == side) & (network.capacity[along] > 0):
                depth = _depth_of(arcs, network, head)
                if depth < nearest:
                    nearest, chosen = depth, np.uint32(arc)
        if nearest < _FAR:
            parent[node], network.depth[node] = chosen, nearest + 1
            network.checked[node] = network.cursor[_CLOCK]
            continue
        tree[node] = FREE
        for arc in range(arcs.begin[node], arcs.begin[node + 1]):
            head, back = arcs.head[arc], arcs.sister[arc]
            if tree[head] == side:
                if network.capacity[back if side == SOURCE else arc] > 0:
                    _activate(network, head)
                if parent[head] == back:
                    parent[head], orphans[end] = _ORPHAN, head
                    end = end + 1 if end + 1 < len(orphans) else 0
    return count
