"""Draws blocks of finite nodes exactly, each given all the nodes outside it.

A block's nodes are summed out one by one and drawn in reverse, which on a chain is forward
filtering and backward sampling. A message is one more table, after the others in the same array.
"""

from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints, join, starts_of
from pgmlang.codegen.elementary import exp
from pgmlang.codegen.variates import categorical
from pgmlang.graph.tables import Scopes, strides_in
from pgmlang.inference.gibbs.packing import packed, part
from pgmlang.inference.sampling.blocks import move_kernel
from pgmlang.potentials.kernels import inlined_kernel
from pgmlang.structure import EliminationTree, find_tree


@dataclass(frozen=True)
class Buckets:
    """What `draw_blocks` takes, and the room that it needs after the tables."""

    ints: Ints
    room: int
    steps: float


def buckets_of(
    sizes: Ints, scopes: Scopes, value_start: Ints, stored: int, block_of: Ints, limit: float
) -> Buckets | None:
    """For tables that take up `stored` entries, and each node's block or -1.

    A scope may repeat a node. There are none if the cliques would have over `limit` entries.
    """
    inside = np.flatnonzero(block_of >= 0)
    uses = np.flatnonzero(block_of[scopes.elements] >= 0)
    # A piece is the part of one table's scope that lies in one block.
    owners, blocks = scopes.owners[uses], block_of[scopes.elements[uses]]
    _, piece_of = np.unique(owners * (block_of.max() + 1) + blocks, return_inverse=True)
    members = np.unique(piece_of * len(inside) + inside.searchsorted(scopes.elements[uses]))
    pieces = Scopes(starts_of(np.bincount(members // len(inside))), members % len(inside))
    tree = find_tree(sizes[inside], pieces, None, 1, limit, limit, most_seconds=0.2)
    if tree is None:
        return None
    by_block = block_of[inside[tree.order]].argsort(kind="stable")
    order = inside[tree.order[by_block]]
    step_of = np.zeros(len(sizes), np.int64)
    step_of[order] = np.arange(len(order))
    landing = np.full(len(pieces), len(order))
    np.minimum.at(landing, piece_of, step_of[scopes.elements[uses]])
    table_of = np.zeros(len(pieces), np.int64)
    table_of[piece_of] = owners

    messages = _separators(tree, inside).take(by_block)
    sent = np.flatnonzero(messages.lengths)
    entries = messages.entries(sizes).astype(np.int64)
    tables = Scopes.joined([scopes, messages])
    landing = join([landing, step_of[messages.elements[messages.start[sent]]]])
    held = Scopes.by_key(join([table_of, len(scopes) + sent]), landing, len(order))
    strides = strides_in(tables, sizes)
    terms = Scopes(tables.start, np.arange(len(strides))).take(held.elements)
    is_own = tables.elements[terms.elements] == order[np.sort(landing)][terms.owners]
    own_strides = np.bincount(terms.owners, strides[terms.elements] * is_own, len(terms))
    ints = packed(
        starts_of(np.bincount(block_of[order])), order, sizes, held.start, held.elements,
        own_strides.astype(np.int64), tables.start, tables.elements, strides,
        join([value_start, stored + starts_of(entries)]),
    )  # fmt: skip
    steps = (entries + 1.0) @ ((sizes[order] + 3) * (held.lengths + 8))
    return Buckets(ints, int(entries.sum() + sizes[order].max()), float(steps))


def _separators(tree: EliminationTree, nodes: Ints) -> Scopes:
    cliques = tree.cliques
    rest = np.delete(cliques.elements, cliques.start[:-1])
    return Scopes(starts_of(cliques.lengths - 1), nodes[rest])


@move_kernel
def draw_blocks(ints: Ints, logs: Floats, positions: Floats, stream: Array, stale: bool) -> None:
    """`positions` has the state of each node. A block with no possible states is left at 0.

    Unless they are `stale`, the messages of the last call serve again.
    """
    block_start, order, sizes = part(ints, 0), part(ints, 1), part(ints, 2)
    scope_start, value_start = part(ints, 6), part(ints, 9)
    first_message, weights = len(scope_start) - 1 - len(order), logs[value_start[-1] :]
    for block in range(len(block_start) - 1):
        first, last = block_start[block], block_start[block + 1]
        for step in range(first, last):
            positions[order[step]] = 0.0
        for turn in range(first if stale else last, 2 * last - first):
            forwards = turn < last
            step = turn if forwards else 2 * last - 1 - turn
            size, message = sizes[order[step]], first_message + step
            if forwards and scope_start[message] == scope_start[message + 1]:
                continue
            for entry in range(value_start[message], value_start[message + 1]):
                top, total = _weigh(ints, logs, positions, step, weights)
                if not forwards:
                    positions[order[step]] = categorical(stream, weights, size) if total else 0
                    break
                logs[entry] = top + np.log(total)
                _advance(ints, positions, message)


@move_kernel
def sum_buckets(
    ints: Ints,
    logs: Floats,
    positions: Floats,
    backwards: bool,
    shares: Floats,
    probs: Floats,
    first_prob: Ints,
) -> float:
    """The log weight of the only block, whose `positions` are 0.

    A second call, `backwards`, adds to `shares` the probability of each entry of each table, and
    to `probs` those of each node's states.
    """
    order, sizes, held_start, held = part(ints, 1), part(ints, 2), part(ints, 3), part(ints, 4)
    own_strides, scope_start, value_start = part(ints, 5), part(ints, 6), part(ints, 9)
    first_message, weights = len(scope_start) - 1 - len(order), logs[value_start[-1] :]
    log_weight = 0.0
    for turn in range(len(order)):
        step = len(order) - 1 - turn if backwards else turn
        node, message = order[step], first_message + step
        is_root = scope_start[message] == scope_start[message + 1]
        for entry in range(value_start[message], value_start[message + 1]):
            top, total = _weigh(ints, logs, positions, step, weights)
            if not backwards:
                logs[entry] = top + np.log(total)
                log_weight += logs[entry] if is_root else 0.0
            elif total:
                for state in range(sizes[node]):
                    weights[state] *= (1.0 if is_root else shares[entry]) / total
                    probs[first_prob[node] + state] += weights[state]
                for term in range(held_start[step], held_start[step + 1]):
                    at = _first_entry(ints, positions, held[term])
                    for state in range(sizes[node]):
                        shares[at + state * own_strides[term]] += weights[state]
            _advance(ints, positions, message)
    return log_weight


@inlined_kernel
def _first_entry(ints: Ints, positions: Floats, table: int) -> int:
    scope_start, members, strides = part(ints, 6), part(ints, 7), part(ints, 8)
    at: int = part(ints, 9)[table]
    for use in range(scope_start[table], scope_start[table + 1]):
        at += strides[use] * int(positions[members[use]])
    return at


@inlined_kernel
def _weigh(
    ints: Ints, logs: Floats, positions: Floats, step: int, weights: Floats
) -> tuple[float, float]:
    """The weights of the states of one step's node, as `exponentiate` leaves them."""
    held_start, held, own_strides = part(ints, 3), part(ints, 4), part(ints, 5)
    size = part(ints, 2)[part(ints, 1)[step]]
    for state in range(size):
        weights[state] = 0.0
    for term in range(held_start[step], held_start[step + 1]):
        at = _first_entry(ints, positions, held[term])
        for state in range(size):
            weights[state] += logs[at + state * own_strides[term]]
    return exponentiate(weights, size)


@inlined_kernel
def _advance(ints: Ints, positions: Floats, message: int) -> None:
    """A separator's positions count like an odometer, and end where they began."""
    sizes, scope_start, members = part(ints, 2), part(ints, 6), part(ints, 7)
    for use in range(scope_start[message + 1] - 1, scope_start[message] - 1, -1):
        positions[members[use]] += 1.0
        if positions[members[use]] < sizes[members[use]]:
            break
        positions[members[use]] = 0.0


@move_kernel
def exponentiate(weights: Floats, size: int) -> tuple[float, float]:
    """Turn logs into weights, the greatest being 1. Returns that log, and the weights' sum."""
    top, total = -np.inf, 0.0
    for state in range(size):
        top = max(top, weights[state])
    for state in range(size):
        weights[state] = exp(weights[state] - top) if top > -np.inf else 0.0
        total += weights[state]
    return top, total
