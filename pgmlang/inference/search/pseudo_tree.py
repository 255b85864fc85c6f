"""The tree along which search branches: below a node, its children's subtrees are independent."""

from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Bools, Floats, Ints
from pgmlang.graph.tables import Scopes
from pgmlang.potentials.kernels import lean_kernel
from pgmlang.structure import find_tree
from pgmlang.structure.sweep import Sweep

_MOST_ENTRIES = 1e30  # beyond, no context would ever recur, and a plain chain serves as well
_LOG2_MOST_KEYS = 62


@dataclass(frozen=True, eq=False)
class PseudoTree:
    """Nodes are in preorder, each one's largest subtree last. Node 0 joins the roots.

    A subtree depends on the nodes above it only through its `contexts`.
    """

    node_of: Ints  # each element
    sizes: Ints  # states of each node
    parent: Ints
    end: Ints  # of each node's subtree
    contexts: Scopes
    keyed: Bools  # the context is known, and its states can be numbered by one integer
    clique_entries: Floats  # of the tables that plain elimination would make


def pseudo_tree(sizes: Ints, scopes: Scopes, most_seconds: float, memory: float) -> PseudoTree:
    count = len(sizes)
    tree = find_tree(sizes, scopes, None, 1.0, memory / 8, _MOST_ENTRIES, most_seconds)
    order = tree.order if tree else Sweep(count, scopes).order
    parent = np.where(tree.parent < 0, count, tree.parent) if tree else np.arange(count) + 1
    parent = np.append(parent, count)

    subtree, place = np.ones(count + 1, np.int64), np.zeros(count + 1, np.int64)
    _count_subtrees.sized(count)(parent, subtree)
    _place_subtrees.sized(count)(parent, subtree, np.argsort(subtree), place, np.ones_like(place))
    step_of = np.argsort(place)
    node_of = np.empty(count, np.int64)
    node_of[order] = place[:count]
    node_sizes = np.append(sizes[order], 1)[step_of]

    if tree:
        cliques = tree.cliques.take(step_of[1:])
        above = np.delete(cliques.elements, cliques.start[:-1])
        contexts = Scopes(np.append(0, cliques.start - np.arange(count + 1)), node_of[above])
        keys = contexts.entries(node_sizes)
    else:
        contexts = Scopes(np.zeros(count + 2, np.int64), np.zeros(0, np.int64))
        keys = np.full(count + 1, _MOST_ENTRIES)
    return PseudoTree(
        node_of,
        node_sizes,
        place[parent[step_of]],
        np.arange(count + 1) + subtree[step_of],
        contexts,
        keys < 2.0**_LOG2_MOST_KEYS,
        keys * node_sizes,
    )


@lean_kernel
def _count_subtrees(parent: Ints, subtree: Ints) -> None:
    for step in range(len(parent) - 1):
        subtree[parent[step]] += subtree[step]


@lean_kernel
def _place_subtrees(parent: Ints, subtree: Ints, by_size: Ints, place: Ints, filled: Ints) -> None:
    for rank in range(len(parent) - 1):
        step = by_size[rank]
        place[step] = filled[parent[step]]
        filled[parent[step]] += subtree[step]
    for step in range(len(parent) - 2, -1, -1):
        place[step] += place[parent[step]]
