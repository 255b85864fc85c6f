"""Depth-first AND/OR branch and bound, under mini-bucket bounds.

Choosing a node's state *loses* the amount by which it lowers the bound, so an assignment's log
weight is the bound less its losses, and search looks for the least total loss. A node's smaller
subtrees are solved before its largest. So reaching the end of a *spine*, a path of largest
children, improves the solution of the subtree at its head, and only heads need to keep solutions.
"""

from collections.abc import Iterator

import numpy as np

from pgmlang.base.arrays import Floats, Ints, starts_of
from pgmlang.inference.search.mini_buckets import BucketArrays, MaxBounds
from pgmlang.inference.search.pseudo_tree import PseudoTree
from pgmlang.potentials.kernels import inner_kernel, lean_kernel

BYTES_PER_MEMO = 24

# The columns of `nodes`. Search skips a subtree in which no bucket is split, as it loses nothing.
_PARENT, _END, _NEXT_SEARCHED, _FIRST_LOSS, _KEYED = range(5)
_KEY, _SOLVED, _HEAD, _SAVED_AT, _ENTERED_AT = range(5, 10)
# The columns of `sums`: a subtree is of use only if it loses less than its allowance.
_ALLOWANCE, _LEAST, _SPENT = range(3)
# The columns of `memos`, each a lower bound on a subtree's loss in one context.
_MEMO_KEY, _MEMO_OWNER = range(2)  # the owner holds the node, and above it the work that it took
_NODE_BITS = 32
_WORTH_A_MEMO = 150  # steps
_MEMOS_AT_ONCE = 1 << 19


class Descent:
    """A search that can pause, and can offer a whole assignment whenever it does."""

    def __init__(
        self, tree: PseudoTree, bounds: MaxBounds, allowance: float, tolerance: float, memos: int
    ) -> None:
        self._tree, self._bounds, self._tolerance = tree, bounds, tolerance
        count = len(tree.sizes)
        index = np.arange(count)
        splits = starts_of(bounds.buckets.parts > 1)
        searched = np.append(np.flatnonzero(splits[tree.end] > splits[:-1]), count)
        nodes = self._nodes = np.zeros((count + 1, 10), np.int64)
        nodes[:-1, _PARENT], nodes[:-1, _END], nodes[:-1, _KEYED] = (
            tree.parent,
            tree.end,
            tree.keyed,
        )
        nodes[:, _NEXT_SEARCHED] = searched[searched.searchsorted(np.append(index, count))]
        nodes[:, _FIRST_LOSS] = starts_of(tree.sizes)
        # A head has a searched sibling after it, and keeps its solution in a stretch of `_saved`.
        heads = nodes[tree.end, _NEXT_SEARCHED] < tree.end[tree.parent]
        heads[0] = True
        stretches = starts_of(heads * (tree.end - index))
        nodes[:-1, _HEAD], nodes[:-1, _SAVED_AT] = (
            np.where(heads, index, -1),
            stretches[:-1] - index,
        )
        self._saved = np.zeros(stretches[-1], np.int64)
        self._states = np.zeros(count, np.int64)
        self._losses = np.zeros(nodes[-1, _FIRST_LOSS])
        self._sums = np.zeros((count, 3))
        self._sums[0, _ALLOWANCE] = allowance
        slots = 1 << max(memos, 2).bit_length() - 1
        self._memos, self._memo_losses = np.empty((slots, 2), np.int64), np.empty(slots)
        self._node, self._work = 0, 0

    @property
    def finished(self) -> bool:
        return self._node < 0

    def clear_memos(self) -> Iterator[int]:
        """Prepare to search, in pieces because the first touch of much memory can take seconds."""
        for first in range(0, len(self._memos), _MEMOS_AT_ONCE):
            piece = slice(first, first + _MEMOS_AT_ONCE)
            self._memos[piece], self._memo_losses[piece] = 0, 0.0
            yield self._memos[piece].size

    def advance(self, work: int) -> int:
        """Search on for about `work` steps, and return how many it took."""
        before, contexts = self._work, self._tree.contexts
        self._node, self._work = _search.sized(work)(
            self._bounds.arrays,
            contexts.start,
            contexts.elements,
            self._nodes,
            self._sums,
            self._states,
            self._saved,
            self._losses,
            self._memos,
            self._memo_losses,
            self._tolerance,
            self._node,
            before,
            before + work,
        )
        return self._work - before

    def candidate(self) -> Ints:
        """A state for each element: the widest solution so far, completed greedily."""
        nodes, states, known = self._nodes[:-1], self._states.copy(), max(self._node, 0)
        index = np.arange(len(nodes))
        on_path = (index < max(known, 1)) & (nodes[:, _END] > known)
        solved = np.flatnonzero(on_path & (nodes[:, _HEAD] == index) & (nodes[:, _SOLVED] > 0))
        if len(solved):
            head, known = solved[0], nodes[solved[0], _END]
            states[head:known] = self._saved[nodes[head, _SAVED_AT] + index[head:known]]
        unknown = np.flatnonzero((index >= known) | (nodes[:, _NEXT_SEARCHED] != index))
        work = 5 * len(self._bounds.buckets.scopes.elements)
        losses = np.empty(self._tree.sizes.max())
        _choose_greedily.sized(work)(self._bounds.arrays, unknown, states, losses)
        return states[self._tree.node_of]


@inner_kernel
def _weigh_states(tables: BucketArrays, node: int, states: Ints, losses: Floats) -> int:
    """Fill in the loss of each state of a node, given the states above it. Returns the work."""
    sizes, start, elements, value_start, member_start, members, first_message, logs, peaks = tables
    promised, work = peaks[node], 20
    states[node] = 0
    for message in range(first_message[node + 1], first_message[node]):
        offset = 0
        for use in range(start[message], start[message + 1]):
            offset = offset * sizes[elements[use]] + states[elements[use]]
        promised += logs[value_start[message] + offset]
        work += 10 + start[message + 1] - start[message]
    for state in range(sizes[node]):
        losses[state] = promised if promised > -np.inf else np.inf
    for member in range(member_start[first_message[node + 1]], member_start[first_message[node]]):
        table, offset, stride = members[member], 0, 0
        for use in range(start[table], start[table + 1]):
            size = sizes[elements[use]]
            offset = offset * size + states[elements[use]]
            stride = 1 if elements[use] == node else stride * size
        for state in range(sizes[node]):
            losses[state] -= logs[value_start[table] + offset + state * stride]
        work += 5 + sizes[node] + start[table + 1] - start[table]
    return work


@inner_kernel
def _least(losses: Floats, size: int) -> int:
    best = 0
    for state in range(1, size):
        if losses[state] < losses[best]:
            best = state
    return best


@lean_kernel
def _choose_greedily(tables: BucketArrays, chosen: Ints, states: Ints, losses: Floats) -> None:
    for node in chosen:
        _weigh_states(tables, node, states, losses)
        states[node] = _least(losses, tables[0][node])


@inner_kernel
def _memo_slot(memos: Ints, node: int, key: int) -> int:
    """Of the two slots that a context may use, the one that has it, or else the cheaper to lose."""
    mixed = (key + node * 0x1E3779B97F4A7C15) * 0x2545F4914F6CDD1D
    slot = ((mixed >> 32) ^ (mixed >> 13)) & (len(memos) - 2)
    for each in range(slot, slot + 2):
        if memos[each, _MEMO_KEY] == key and memos[each, _MEMO_OWNER] % (1 << _NODE_BITS) == node:
            return each
    return slot + int(memos[slot + 1, _MEMO_OWNER] < memos[slot, _MEMO_OWNER])


@lean_kernel
def _search(
    tables: BucketArrays,
    context_start: Ints,
    contexts: Ints,
    nodes: Ints,
    sums: Floats,
    states: Ints,
    saved: Ints,
    losses: Floats,
    memos: Ints,
    memo_losses: Floats,
    tolerance: float,
    node: int,
    work: int,
    most_work: int,
) -> tuple[int, int]:
    """Enter `node` and search on. Returns the node to enter next (-1 at the end), and the work."""
    sizes = tables[0]
    while work < most_work:
        nodes[node, _SOLVED], nodes[node, _ENTERED_AT] = 0, work
        sums[node, _LEAST] = np.inf
        remembered = False
        if nodes[node, _KEYED] and node:
            key = np.int64(0)
            for use in range(context_start[node], context_start[node + 1]):
                key = key * sizes[contexts[use]] + states[contexts[use]]
            nodes[node, _KEY] = key
            slot = _memo_slot(memos, node, nodes[node, _KEY])
            work += 30 + context_start[node + 1] - context_start[node]
            owner = memos[slot, _MEMO_OWNER] % (1 << _NODE_BITS)
            if owner == node and memos[slot, _MEMO_KEY] == key:
                remembered = memo_losses[slot] >= sums[node, _ALLOWANCE]
                sums[node, _LEAST] = memo_losses[slot] if remembered else np.inf
        if not remembered:
            work += _weigh_states(tables, node, states, losses[nodes[node, _FIRST_LOSS] :])

        child = -1
        while child < 0:
            # Try the node's next state if that is within its allowance.
            if not remembered:
                untried = losses[nodes[node, _FIRST_LOSS] :]
                state = _least(untried, sizes[node])
                work += 5 + sizes[node]
                if untried[state] < sums[node, _ALLOWANCE]:
                    states[node], sums[node, _SPENT] = state, untried[state]
                    untried[state] = np.inf
                    child = nodes[node + 1, _NEXT_SEARCHED]
                    if child >= nodes[node, _END]:
                        child = -1
                        work += _save_solution(nodes, sums, states, saved, node, tolerance)
                    continue
                if not nodes[node, _SOLVED]:
                    sums[node, _LEAST] = min(sums[node, _LEAST], untried[state])
                effort = work - nodes[node, _ENTERED_AT]
                if nodes[node, _KEYED] and node and effort > _WORTH_A_MEMO:
                    slot = _memo_slot(memos, node, nodes[node, _KEY])
                    memos[slot, _MEMO_KEY] = nodes[node, _KEY]
                    memos[slot, _MEMO_OWNER] = (min(effort, 1 << 30) << _NODE_BITS) + node
                    memo_losses[slot] = sums[node, _LEAST]
            if node == 0:
                return -1, work

            # Otherwise report to its parent, which goes on to the next child or the next state.
            done, node, remembered = node, nodes[node, _PARENT], False
            sums[node, _SPENT] += sums[done, _LEAST]
            if nodes[done, _SOLVED] and nodes[done, _HEAD] == done:
                for each in range(done, nodes[done, _END]):
                    states[each] = saved[nodes[done, _SAVED_AT] + each]
                child = nodes[nodes[done, _END], _NEXT_SEARCHED]
            elif nodes[done, _SOLVED]:
                nodes[node, _SOLVED], sums[node, _LEAST] = 1, sums[node, _SPENT]
                sums[node, _ALLOWANCE] = sums[node, _SPENT] - tolerance
            elif not nodes[node, _SOLVED]:
                sums[node, _LEAST] = min(sums[node, _LEAST], sums[node, _SPENT])
        sums[child, _ALLOWANCE] = sums[node, _ALLOWANCE] - sums[node, _SPENT]
        if nodes[child, _HEAD] != child:
            nodes[child, _HEAD] = nodes[node, _HEAD]
        node = child
    return node, work


@inner_kernel
def _save_solution(
    nodes: Ints, sums: Floats, states: Ints, saved: Ints, tail: int, tolerance: float
) -> int:
    """Note a new best solution of the subtree whose spine ends at `tail`. Returns the work."""
    head = nodes[tail, _HEAD]
    for node in range(head, nodes[head, _END]):
        saved[nodes[head, _SAVED_AT] + node] = states[node]
    nodes[head, _SOLVED] = nodes[tail, _SOLVED] = 1
    sums[tail, _LEAST] = sums[tail, _SPENT]
    sums[tail, _ALLOWANCE] = sums[tail, _SPENT] - tolerance
    return int(nodes[head, _END] - head)
