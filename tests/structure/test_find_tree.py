import itertools
import math

import numpy as np
import pytest

from pgmlang.base.kernel import policy
from pgmlang.graph.tables import Scopes
from pgmlang.structure import find_tree
from pgmlang.structure.anneal import Annealer
from pgmlang.structure.tree import tree_of


def tree(sizes, scopes, last=None, runs=1.0, give_up=1e13, most_seconds=0.01):
    return find_tree(np.asarray(sizes), scopes, last, runs, np.inf, give_up, most_seconds)


def pairs(first, second):
    return Scopes(2 * np.arange(len(first) + 1), np.stack([first, second], axis=1).ravel())


def grid(rows, columns, rng=None):
    ids = (rng.permutation if rng else np.arange)(rows * columns).reshape(rows, columns)
    return pairs(np.append(ids[:-1], ids[:, :-1]), np.append(ids[1:], ids[:, 1:]))


def random_graph(rng, count, scopes, fewest=0):
    lists = [rng.permutation(count)[: rng.integers(fewest, 4)] for _ in range(scopes)]
    return rng.integers(1, 5, count), Scopes.of(lists)


def cliques_by_hand(scopes, order):
    sets, cliques = [set(scopes[k]) for k in range(len(scopes))], []
    for element in order:
        cliques.append({element}.union(*(s for s in sets if element in s)))
        sets = [s for s in sets if element not in s] + [cliques[-1] - {element}]
    return cliques


def entries_by_hand(sizes, cliques):
    maximal = [clique for clique in cliques if not any(clique < other for other in cliques)]
    return sum(math.prod(sizes[list(clique)]) for clique in maximal)


def test_the_tree_is_that_of_its_order(mode):
    for seed in range(200 if mode == "compiled" else 25):
        rng = np.random.default_rng(seed)
        sizes, scopes = random_graph(rng, rng.integers(22), rng.integers(40))
        last = rng.random(len(sizes)) < rng.choice([0, 0.3])
        found = tree(sizes, scopes, last, runs=rng.choice([1, 1e9]), most_seconds=1e-3)
        order = found.order.tolist()
        assert sorted(order) == list(range(len(sizes)))
        assert last[order].tolist() == sorted(last)
        cliques = cliques_by_hand(scopes, order)
        for step, clique in enumerate(cliques):
            members = sorted(clique, key=order.index)
            assert found.cliques[step].tolist() == members
            assert found.parent[step] == (order.index(members[1]) if members[1:] else -1)
        assert found.entries == entries_by_hand(sizes, cliques)
        assert found.width == max(map(len, cliques), default=1) - 1


def test_comes_close_to_the_best_of_all_orders(compiled):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        _, scopes = random_graph(rng, 7, 9, fewest=2)
        sizes, last = rng.integers(2, 12, 7), rng.random(7) < seed % 2 * 0.4
        parts = (itertools.permutations(np.flatnonzero(mask)) for mask in (~last, last))
        orders = (np.array(early + late) for early, late in itertools.product(*parts))
        best = min(tree_of(sizes, scopes, order, np.inf).entries for order in orders)
        assert tree(sizes, scopes, last, runs=1e9).entries <= 1.1 * best


def test_both_kernel_modes_give_the_same_order(monkeypatch):
    sizes, scopes = random_graph(np.random.default_rng(0), 60, 90, fewest=2)
    orders = []
    for mode in ("interpreted", "compiled"):
        monkeypatch.setattr(policy, "mode", mode)
        orders.append(tree(sizes, scopes, runs=1e6, most_seconds=1.5e-3).order.tolist())
    assert orders[0] == orders[1]


@pytest.mark.parametrize("share_last", [0, 0.15])
def test_annealing_repairs_a_random_order(share_last, compiled):
    rng = np.random.default_rng(0)
    sizes, scopes, last = np.full(120, 2), grid(6, 20), rng.random(120) < share_last
    start = tree_of(sizes, scopes, np.lexsort((rng.random(120), last)), np.inf)
    order = Annealer(sizes, scopes, last).improve(start, 2000, seed=0)
    greedy = tree(sizes, scopes, last, most_seconds=0)
    assert last[order].tolist() == sorted(last)
    assert tree_of(sizes, scopes, order, np.inf).entries < 1.5 * greedy.entries < start.entries


@pytest.mark.parametrize(("rows", "columns"), [(18, 18), (14, 200), (16, 3000)])
def test_a_shuffled_grid_does_as_well_as_row_by_row(rows, columns, compiled):
    count = rows * columns
    found = tree([2] * count, grid(rows, columns, np.random.default_rng(0)))
    assert found.entries <= count * 2 ** (rows + 1)


def test_large_trees_gain_no_edges(compiled):
    count, rng = 100_000, np.random.default_rng(0)
    names, later = rng.permutation(count), np.arange(1, count)
    for parents in (later - 1, 0 * later, rng.integers(later)):
        found = tree([3] * count, pairs(names[parents], names[later]), runs=1e6)
        assert (found.width, found.entries) == (1, 9 * (count - 1))
    assert tree([3] * count, Scopes.of([])).entries == 3 * count


def test_a_hub_over_a_long_chain(compiled):
    count = 50_000
    names, later = np.random.default_rng(0).permutation(count), np.arange(2, count)
    scopes = pairs(names[np.append(later - 1, 0 * later)], names[np.append(later, later)])
    assert tree([10] * count, scopes).entries < 1.01 * 1000 * count


def test_gives_up_on_wide_graphs(compiled):
    assert tree([2] * 3600, grid(60, 60)) is None
    assert tree([2] * 90_000, grid(300, 300)) is None
    ends = np.random.default_rng(0).permuted(np.tile(np.arange(50_000), (2, 2)), axis=1)
    assert tree([2] * 50_000, pairs(*ends[:, ends[0] != ends[1]])) is None
