"""Greedy elimination orders: safe reductions first, and then whatever scores least.

The graph is a ring of arcs for each element and a hash set of edges, and every element's fill is
kept up to date as edges come and go. So no step looks at all the neighbours of a hub.
"""

from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Bools, Floats, Ints
from pgmlang.base.kernel import kernel
from pgmlang.graph.tables import Scopes
from pgmlang.potentials.kernels import inner_kernel
from pgmlang.structure.tree import integers

# Columns of the arcs. Row e heads the ring of element e, and holds its degree in place of a target.
_NEXT, _PREVIOUS, _TARGET = 0, 1, 2
_DEGREE = _TARGET
# Columns of the tallies: an element's weight, its neighbours' together, the sum of the products of
# weights over its unjoined pairs of neighbours, and the log of the entries in its clique.
_WEIGHT, _AROUND, _FILL, _LOG_SIZE, _LOG_CLIQUE = 0, 1, 2, 3, 4
_DONE, _TOO_LARGE, _NO_ROOM = 0, 1, 2
_LATER = 1e30  # scales the scores of elements that must go last
_REDUCED_DEGREE = 3  # the test for an almost simplicial element takes the square of this
_NEXT_REDUCTION = 0.25  # the least score; a reduction that adds edges waits for those that do not
_SMALL_CLIQUE = 256
_BYTES_PER_EDGE = 80


@dataclass(frozen=True)
class Rule:
    """An element's score is `(fill + 1) * entries ** clique_power`, times its own noise."""

    weighted: bool  # a new edge counts as the product of its ends' sizes, and not as 1
    clique_power: float


@dataclass(frozen=True, eq=False)
class Attempt:
    """What one greedy run found."""

    order: Ints | None  # None if it stopped early
    reduced: int  # how many of the first steps safe reductions took
    chordal: bool  # it added no edge, so that no order is better
    work: int


def greedy_order(
    sizes: Ints,
    scopes: Scopes,
    last: Bools,
    rule: Rule,
    noise: Floats,
    limit: float,
    memory: float = np.inf,
) -> Attempt:
    """Eliminate by `rule`. `noise` has a factor for each element, or is empty.

    It stops at a clique of over `limit` entries, or when its new edges outgrow `memory` bytes.
    """
    room, order = 3 * len(scopes.elements) + 64, np.empty(len(sizes), np.int64)
    while True:
        outcome, reduced, added, work = _eliminate.sized(70 * room)(
            sizes,
            scopes.start,
            scopes.elements,
            last,
            rule.weighted,
            rule.clique_power,
            noise,
            float(limit),
            room,
            order,
        )
        room *= 3
        if outcome != _NO_ROOM or room * _BYTES_PER_EDGE > memory:
            return Attempt(order if outcome == _DONE else None, reduced, not added, work)


@inner_kernel
def _slot(edges: Ints, one: int, other: int) -> int:
    """Where the hash set has this edge, or else the empty place for it."""
    key = (min(one, other) << 31) + max(one, other)
    mask = len(edges) - 1
    slot = ((key * 0x2545F4914F6CDD1D) >> 35) & mask
    while edges[slot] != 0 and edges[slot] != key:
        slot = (slot + 1) & mask
    return slot


@inner_kernel
def _join(
    arcs: Ints, tallies: Floats, edges: Ints, stale: Ints, arc: int, one: int, other: int
) -> int:
    """Add an edge as the arcs `arc` and `arc + 1`. Returns the work done."""
    if arcs[one, _DEGREE] > arcs[other, _DEGREE]:
        one, other = other, one
    shared = 0.0
    at = arcs[one, _NEXT]
    while at != one:
        third = arcs[at, _TARGET]
        if edges[_slot(edges, third, other)]:
            shared += tallies[third, _WEIGHT]
            tallies[third, _FILL] -= tallies[one, _WEIGHT] * tallies[other, _WEIGHT]
            _mark_stale(stale, third)
        at = arcs[at, _NEXT]
    edges[_slot(edges, one, other)] = (min(one, other) << 31) + max(one, other)
    for new in range(arc, arc + 2):
        tallies[one, _FILL] += tallies[other, _WEIGHT] * (tallies[one, _AROUND] - shared)
        tallies[one, _AROUND] += tallies[other, _WEIGHT]
        tallies[one, _LOG_CLIQUE] += tallies[other, _LOG_SIZE]
        arcs[new, _TARGET] = other
        arcs[new, _PREVIOUS] = one
        arcs[new, _NEXT] = arcs[one, _NEXT]
        arcs[arcs[one, _NEXT], _PREVIOUS] = new
        arcs[one, _NEXT] = new
        arcs[one, _DEGREE] += 1
        one, other = other, one
    return int(arcs[one, _DEGREE]) + 2


@inner_kernel
def _mark_stale(stale: Ints, element: int) -> None:
    """Put an element on a linked stack, which the last entry heads, unless it is there (>= 0)."""
    if stale[element] < 0:
        stale[element] = stale[len(stale) - 1]
        stale[len(stale) - 1] = element


@inner_kernel
def _nearly_joined(
    arcs: Ints, tallies: Floats, edges: Ints, element: int, log_small: float
) -> bool:
    """Whether its clique is small, and its neighbours are nearly all joined.

    Nearly means except for one neighbour, which must be no larger than the element that it in
    effect replaces.
    """
    if arcs[element, _DEGREE] > _REDUCED_DEGREE or tallies[element, _LOG_CLIQUE] > log_small:
        return False
    at = arcs[element, _NEXT]
    while at != element:
        odd = arcs[at, _TARGET]
        missing = 0.0
        beside = arcs[element, _NEXT]
        while beside != element:
            if beside != at and not edges[_slot(edges, odd, arcs[beside, _TARGET])]:
                missing += tallies[odd, _WEIGHT] * tallies[arcs[beside, _TARGET], _WEIGHT]
            beside = arcs[beside, _NEXT]
        if (
            missing == tallies[element, _FILL]
            and tallies[odd, _LOG_SIZE] <= tallies[element, _LOG_SIZE]
        ):
            return True
        at = arcs[at, _NEXT]
    return False


@inner_kernel
def _set_score(winners: Ints, scores: Floats, element: int, score: float) -> None:
    """Replay an element's matches in the tournament whose overall winner is `winners[1]`."""
    scores[element] = score
    node = (len(scores) + element) >> 1
    while node:
        left, right = winners[2 * node], winners[2 * node + 1]
        winner = left if scores[left] <= scores[right] else right
        if winner == winners[node] and winner != element:
            break
        winners[node] = winner
        node >>= 1


@inner_kernel
def _remove(arcs: Ints, tallies: Floats, stale: Ints, element: int) -> None:
    """Take out an element whose neighbours are all joined."""
    at = arcs[element, _NEXT]
    while at != element:
        neighbour = arcs[at, _TARGET]
        back = at ^ 1
        arcs[arcs[back, _PREVIOUS], _NEXT] = arcs[back, _NEXT]
        arcs[arcs[back, _NEXT], _PREVIOUS] = arcs[back, _PREVIOUS]
        arcs[neighbour, _DEGREE] -= 1
        tallies[neighbour, _AROUND] -= tallies[element, _WEIGHT]
        tallies[neighbour, _LOG_CLIQUE] -= tallies[element, _LOG_SIZE]
        shared = tallies[element, _AROUND] - tallies[neighbour, _WEIGHT]
        unshared = tallies[neighbour, _AROUND] - shared
        tallies[neighbour, _FILL] -= tallies[element, _WEIGHT] * unshared
        _mark_stale(stale, neighbour)
        at = arcs[at, _NEXT]


@kernel
def _eliminate(
    sizes: Ints,
    start: Ints,
    elements: Ints,
    last: Bools,
    weighted: bool,
    clique_power: float,
    noise: Floats,
    limit: float,
    room: int,
    order: Ints,
) -> tuple[int, int, int, int]:
    """Fill in `order`. Returns the outcome, the safe steps, the edges added and the work."""
    count = len(sizes)
    zero = np.int64(0)
    slots = 64
    while slots < 2 * room:
        slots *= 2
    edges = integers(slots, zero)
    first_arc = count + count % 2
    arcs = np.empty((first_arc + 2 * room, 3), np.int64)
    tallies = np.empty((count, 5), np.float64)
    scores = np.empty(count, np.float64)
    winners = integers(2 * count, zero)
    stale = integers(count + 1, zero)
    waiting = 0  # elements that have to go before those marked last
    for element in range(count):
        arcs[element, _NEXT] = arcs[element, _PREVIOUS] = element
        arcs[element, _DEGREE] = 0
        tallies[element, _WEIGHT] = sizes[element] if weighted else 1
        tallies[element, _AROUND] = tallies[element, _FILL] = 0.0
        tallies[element, _LOG_SIZE] = tallies[element, _LOG_CLIQUE] = np.log(float(sizes[element]))
        scores[element] = np.inf
        winners[count + element] = element
        stale[element] = element + 1
        waiting += not last[element]
    for node in range(count - 1, 0, -1):
        winners[node] = winners[2 * node]

    free_arc, work = first_arc, 8 * count
    log_small = np.log(_SMALL_CLIQUE)  # or the largest scope, which every tree has to hold
    for scope in range(len(start) - 1):
        log_scope = 0.0
        for use in range(start[scope], start[scope + 1]):
            log_scope += tallies[elements[use], _LOG_SIZE]
            log_small = max(log_small, log_scope)
            for earlier in range(start[scope], use):
                one, other = elements[use], elements[earlier]
                if not edges[_slot(edges, one, other)]:
                    if free_arc == len(arcs):
                        return _NO_ROOM, 0, 1, work
                    work += _join(arcs, tallies, edges, stale, free_arc, one, other)
                    free_arc += 2

    reduced, added = 0, 0
    log_limit = np.log(limit) + 1e-6
    for step in range(count):
        chosen = -1
        while stale[count] != count and chosen < 0:
            element = stale[count]
            stale[count] = stale[element]
            stale[element] = -1
            reducing = reduced == step and not (waiting > 0 and last[element])
            work += 3
            if reducing and tallies[element, _FILL] == 0:
                chosen = element
                reduced += 1
            elif reducing and _nearly_joined(arcs, tallies, edges, element, log_small):
                _set_score(winners, scores, element, _NEXT_REDUCTION)
            else:
                fill, log_clique = tallies[element, _FILL], tallies[element, _LOG_CLIQUE]
                score = (fill + 1) * np.exp(min(clique_power * log_clique, 40.0)) if fill else 0.5
                score *= noise[element] if len(noise) else 1.0
                _set_score(winners, scores, element, score * _LATER if last[element] else score)
        if chosen < 0:
            chosen = winners[1]
            reduced += scores[chosen] == _NEXT_REDUCTION
        if tallies[chosen, _LOG_CLIQUE] > log_limit:
            return _TOO_LARGE, reduced, added + 1, work
        order[step] = chosen
        waiting -= 1
        stale[chosen] = count  # as if on the stack, so that it is never put there
        if scores[chosen] < np.inf:
            _set_score(winners, scores, chosen, np.inf)
        at = arcs[chosen, _NEXT]
        while at != chosen and tallies[chosen, _FILL] > 0:
            beside = arcs[at, _NEXT]
            while beside != chosen:
                one, other = arcs[at, _TARGET], arcs[beside, _TARGET]
                work += 1
                if not edges[_slot(edges, one, other)]:
                    if free_arc == len(arcs):
                        return _NO_ROOM, 0, 1, work
                    work += _join(arcs, tallies, edges, stale, free_arc, one, other)
                    free_arc += 2
                    added += 1
                beside = arcs[beside, _NEXT]
            at = arcs[at, _NEXT]
        _remove(arcs, tallies, stale, chosen)
    return _DONE, reduced, added, work
