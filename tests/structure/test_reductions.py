"""Safe reductions must add no edge that could have been avoided."""

import numpy as np
import pytest

from pgmlang.base.arrays import starts_of
from pgmlang.graph.tables import Scopes
from pgmlang.structure import find_tree


@pytest.mark.parametrize("seed", range(10))
def test_a_chordal_graph_keeps_its_own_cliques(seed):
    rng, cliques = np.random.default_rng(seed), [[0, 1, 2]]
    for element in range(3, 30):
        shared = rng.choice(cliques[rng.integers(len(cliques))], rng.integers(1, 3), replace=False)
        cliques.append([*shared, element])
    sizes, names = rng.integers(2, 5, 30), rng.permutation(30)
    cliques = [frozenset(names[clique]) for clique in cliques]
    maximal = [list(one) for one in cliques if not any(one < other for other in cliques)]
    scopes = Scopes(starts_of(np.array([len(c) for c in maximal])), np.concatenate(maximal))
    tree = find_tree(sizes, scopes, None, 1, np.inf, np.inf)
    assert tree.entries == sum(sizes[clique].prod() for clique in maximal)
