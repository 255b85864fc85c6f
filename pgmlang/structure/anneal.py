"""Improves an order by simulated annealing on the binary tree in which it multiplies tables.

A leaf is a scope. An inner node multiplies its two children and keeps the elements that occur
outside it. The one move turns `(a b) c` into `(a c) b`, which changes the cost of two nodes only.
Kalachev, Panteleev and Yung (2021) order tensor contractions this way.
"""

import numpy as np

from pgmlang.base.arrays import Bools, Floats, Ints
from pgmlang.base.kernel import kernel
from pgmlang.graph.tables import Scopes
from pgmlang.potentials.kernels import inner_kernel
from pgmlang.structure.tree import EliminationTree, integers

_BITS = 56  # of a word in a set of elements: whole bytes, and clear of the sign
_HOT, _COLD = 0.4, 0.06  # on the scale of the log of the cost of the two nodes that a move changes
_NEGLIGIBLE = 1e-4  # nodes far below this share of the whole cost move freely


class Annealer:
    """Holds what every annealing run on one graph shares."""

    def __init__(self, sizes: Ints, scopes: Scopes, last: Bools) -> None:
        self._last = last
        words = len(sizes) // _BITS + 1
        longest_first = scopes.take(np.argsort(-scopes.lengths, kind="stable"))
        members = np.zeros((len(scopes), words), np.int64)
        word, bit = np.divmod(longest_first.elements, _BITS)
        np.bitwise_or.at(members, (longest_first.owners, word), 1 << bit)
        maximal = np.zeros(len(scopes), np.bool_)
        _mark_maximal.sized(20 * len(scopes.elements))(
            len(sizes), longest_first.start, longest_first.elements, members, maximal
        )
        kept = np.flatnonzero(maximal)
        self._leaves = longest_first.take(kept)
        self._leaf_sets = members[kept]

        padded = np.ones(words * _BITS)
        padded[: len(sizes)] = sizes
        self._byte_entries = np.ones((words * _BITS // 8, 256))
        for bit_index, size in enumerate(padded.reshape(-1, 8).T):
            half = 1 << bit_index
            self._byte_entries[:, half : 2 * half] = self._byte_entries[:, :half] * size[:, None]
        self.seconds_per_sweep = len(kept) * (2.5e-8 + 2.5e-9 * words)

    def improve(self, tree: EliminationTree, sweeps: int, seed: int) -> Ints:
        """The order that results from trying `sweeps` moves at each node, starting from `tree`."""
        leaves, count = self._leaves, len(tree.order)
        rank = np.empty(count, np.int64)
        rank[tree.order] = np.arange(count)
        landing = np.minimum.reduceat(rank[leaves.elements], leaves.start[:-1])
        sets = np.concatenate([self._leaf_sets, np.zeros_like(self._leaf_sets)])
        children = np.zeros((len(sets), 2), np.int64)
        movable = np.zeros(len(sets), np.bool_)
        work = 30 * sweeps * sets.size
        end = _plant.sized(work)(
            tree.order, tree.parent, landing, self._last, sets, children, movable
        )
        _anneal.sized(work)(
            self._byte_entries, sets, children, movable, len(leaves), end, sweeps, seed
        )
        height = np.ones(count, np.int64)
        _measure.sized(work)(leaves.start, leaves.elements, sets, children, end, height)
        return np.lexsort((height, self._last))


@kernel
def _mark_maximal(count: int, start: Ints, elements: Ints, sets: Ints, maximal: Bools) -> None:
    """Mark the scopes that lie within no earlier one."""
    none = np.int64(-1)
    latest_use = integers(count, none)
    earlier_use = integers(len(elements), none)
    scope_of = integers(len(elements), none)
    for scope in range(len(sets)):
        outside = 1
        use = latest_use[elements[start[scope]]]
        while use >= 0 and outside:
            outside = 0
            for word in range(sets.shape[1]):
                outside |= sets[scope, word] & ~sets[scope_of[use], word]
            use = earlier_use[use]
        if outside:
            maximal[scope] = True
            for use in range(start[scope], start[scope + 1]):
                scope_of[use] = scope
                earlier_use[use] = latest_use[elements[use]]
                latest_use[elements[use]] = use


@kernel
def _plant(
    order: Ints,
    parent: Ints,
    landing: Ints,
    last: Bools,
    sets: Ints,
    children: Ints,
    movable: Bools,
) -> int:
    """Fill in the inner nodes that bucket elimination makes, and return where they end."""
    product = integers(len(order), np.int64(-1))
    end = len(landing)
    for item in range(len(landing) + len(order)):
        if item < len(landing):
            node, bucket = item, landing[item]
        else:
            step = item - len(landing)
            node, bucket = product[step], parent[step]
            if node < 0:
                continue
            sets[node, order[step] // _BITS] &= ~(1 << order[step] % _BITS)
            if bucket < 0:
                continue
            if last[order[bucket]] and not last[order[step]]:
                movable[node] = False  # what is summed below must not mix with what is above
        if product[bucket] >= 0:
            children[end, 0], children[end, 1] = product[bucket], node
            for word in range(sets.shape[1]):
                sets[end, word] = sets[product[bucket], word] | sets[node, word]
            movable[end] = True
            node = end
            end += 1
        product[bucket] = node
    return end


@inner_kernel
def _entries(byte_entries: Floats, word: int, bits: int) -> float:
    """The product of the sizes of the elements in one word of a set."""
    entries = 1.0
    byte = word * (_BITS // 8)
    while bits:
        entries *= byte_entries[byte, bits & 255]
        bits >>= 8
        byte += 1
    return entries


@kernel
def _anneal(
    byte_entries: Floats,
    sets: Ints,
    children: Ints,
    movable: Bools,
    first: int,
    end: int,
    sweeps: int,
    seed: int,
) -> None:
    """Rearrange the inner nodes `first..<end` in place."""
    cost = np.empty(end, np.float64)
    for node in range(first, end):
        cost[node] = 1.0
        for word in range(sets.shape[1]):
            both = sets[children[node, 0], word] | sets[children[node, 1], word]
            cost[node] *= _entries(byte_entries, word, both)
    random = seed
    for sweep in range(sweeps):
        temperature = _HOT + (_COLD - _HOT) * (sweep + 1) / sweeps
        floor = 0.0
        for node in range(first, end):
            floor += _NEGLIGIBLE * cost[node]
        for upper in range(first, end):
            random = (random * 1_664_525 + 1_013_904_223) & 0xFFFFFFFF
            side, turn = random >> 31, (random >> 30) & 1
            if not movable[children[upper, side]]:
                side = 1 - side
            lower = children[upper, side]
            if not movable[lower]:
                continue
            staying, rising = children[lower, 1 - turn], children[lower, turn]
            sinking = children[upper, 1 - side]
            lower_cost = upper_cost = 1.0
            for word in range(sets.shape[1]):
                both = sets[staying, word] | sets[sinking, word]
                lower_cost *= _entries(byte_entries, word, both)
                above = (both & sets[upper, word]) | sets[rising, word]
                upper_cost *= _entries(byte_entries, word, above)
            ratio = (lower_cost + upper_cost + floor) / (cost[lower] + cost[upper] + floor)
            if ratio > 1 and ratio * ((random & 0x3FFFFFFF) / 2.0**30) ** temperature > 1:
                continue
            for word in range(sets.shape[1]):
                both = sets[staying, word] | sets[sinking, word]
                sets[lower, word] = both & (sets[upper, word] | sets[rising, word])
            children[lower, turn], children[upper, 1 - side] = sinking, rising
            cost[lower], cost[upper] = lower_cost, upper_cost


@kernel
def _measure(
    start: Ints, elements: Ints, sets: Ints, children: Ints, end: int, height: Ints
) -> None:
    """Change each element's `height` from 1 to minus the depth of the node that eliminates it."""
    leaves = len(start) - 1
    above = integers(end, np.int64(-1))
    for node in range(leaves, end):
        above[children[node, 0]] = above[children[node, 1]] = node
    for leaf in range(leaves):
        for use in range(start[leaf], start[leaf + 1]):
            element = elements[use]
            if height[element] <= 0:
                continue
            height[element] = 0
            node = leaf
            while above[node] >= 0:
                height[element] -= 1 - ((sets[node, element // _BITS] >> element % _BITS) & 1)
                node = above[node]
