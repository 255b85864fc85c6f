"""The search for a small tree of cliques."""

import numpy as np

from pgmlang.base.arrays import Bools, Ints
from pgmlang.graph.tables import Scopes
from pgmlang.structure.greedy import Rule, greedy_order
from pgmlang.structure.tree import EliminationTree, tree_of

_RULES = (Rule(True, 0.1), Rule(False, 0.01), Rule(False, 1.0))


def find_tree(
    sizes: Ints,
    scopes: Scopes,
    last: Bools | None,
    runs: float,
    memory_entries: float,
    give_up_entries: float,
) -> EliminationTree | None:
    """A small tree for the graph that joins the elements of each scope, or None if hopeless."""
    last = np.zeros(len(sizes), np.bool_) if last is None else last
    best, limit, work = None, give_up_entries, 0
    for attempt in range(300):
        noise = 1 + np.random.default_rng(attempt).random(len(sizes)) if attempt > 2 else np.ones(0)
        found = greedy_order(sizes, scopes, last, _RULES[attempt % 3], noise, limit)
        work += found.work
        if found.order is not None and (tree := tree_of(sizes, scopes, found.order, limit)):
            best, limit = tree, tree.entries
        if found.chordal or 20 * (work + found.work) > min(limit * runs, 4e8):
            break
    return best
