"""Cuts and swaps on fields large enough for their short cuts to matter."""

import itertools

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_flow

import pgmlang
from pgmlang.inference.optimisation import binary

NETWORK = """
data gain[N]: real
data ends[E, 2]: 0..<N
data capacity[E, 2]: real
var x[N]: 0..<2
for i in 0..<N { energy -gain[i] * x[i] }
for e in 0..<E {
  energy capacity[e, 0] * (x[ends[e, 0]] > x[ends[e, 1]])
  energy capacity[e, 1] * (x[ends[e, 1]] > x[ends[e, 0]])
}
"""
POTTS = """
data cost[H, W, L]: real
var x[H, W]: 0..<L
for i in 0..<H, j in 0..<W {
  energy cost[i, j, x[i, j]]
  if i > 0 { energy 8 * (x[i, j] != x[i-1, j]) }
  if j > 0 { energy 8 * (x[i, j] != x[i, j-1]) }
}
"""


def grid_ends(shape):
    ids = np.arange(np.prod(shape)).reshape(shape)
    pairs = ((np.delete(ids, -1, axis), np.delete(ids, 0, axis)) for axis in range(len(shape)))
    return np.vstack([np.stack(pair, -1).reshape(-1, 2) for pair in pairs])


def greatest_score(gain, ends, capacity):
    """By SciPy's maximum flow."""
    count, nodes = len(gain), np.arange(len(gain))
    tails = np.r_[ends[:, 0], ends[:, 1], np.full(count, count), nodes]
    heads = np.r_[ends[:, 1], ends[:, 0], nodes, np.full(count, count + 1)]
    sizes = np.r_[np.minimum(capacity.T.ravel(), 1e6), gain.clip(0), (-gain).clip(0)]
    network = csr_array((sizes.astype(np.int32), (tails, heads)), (count + 2,) * 2)
    return gain.clip(0).sum() - maximum_flow(network, count, count + 1).flow_value


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("shape", [(40, 41), (9, 12, 14), (900,), (3, 1100)])
@pytest.mark.parametrize("order", ["rising", "falling", "shuffled", "huge"])
def test_a_cut_matches_another_maximum_flow(shape, order, local, monkeypatch):
    if local:
        monkeypatch.setattr(binary, "_VERY_FEW_OPEN", np.inf)
    random, ends = np.random.default_rng(len(order)), grid_ends(shape)
    ends = {"falling": ends[:, ::-1], "shuffled": random.permutation(ends)}.get(order, ends)
    gain = np.sign(gaussian_filter(random.normal(size=shape), 4)) * 3 + random.normal(0, 10, shape)
    gain, capacity = np.rint(gain).ravel(), random.integers(0, 20, ends.shape).astype(float)
    if order == "huge":
        capacity[random.random(ends.shape) < 0.05] = 1e20
    model = pgmlang.loads(NETWORK, {"gain": gain, "ends": ends, "capacity": capacity})
    answer = model.query("map()", using="graph_cut")
    assert answer.log_score == greatest_score(gain, ends, capacity)


@pytest.mark.parametrize("seed", range(4))
def test_no_swap_improves_an_image_although_quiet_patches_were_skipped(seed):
    random, shape = np.random.default_rng(seed), (30, 30)
    smooth = gaussian_filter(random.normal(size=(*shape, 5)), (3, 3, 0))
    cost = np.rint(60 * smooth + random.normal(0, 10, smooth.shape))
    answer = pgmlang.loads(POTTS, {"cost": cost}).query("map()", using="alpha_beta_swap")
    x, cost, ends = answer["x"].ravel(), cost.reshape(-1, 5), grid_ends(shape)
    assert answer.converged
    for alpha, beta in itertools.combinations(range(5), 2):
        free, goes = np.isin(x, (alpha, beta)), x == beta
        gain, inner = free * (cost[:, alpha] - cost[:, beta]), ends[free[ends].all(axis=1)]
        score = gain @ goes - 8 * np.count_nonzero(goes[inner[:, 0]] != goes[inner[:, 1]])
        assert score == greatest_score(gain, inner, np.full(inner.shape, 8))


def test_a_huge_cost_one_way_leaves_the_small_one_the_other_way():
    random, ends = np.random.default_rng(3), grid_ends((20, 21))
    gain, capacity = random.integers(-9, 10, 420), random.integers(0, 6, (len(ends), 2)) * 1.0
    capacity[::7, 0] = capacity[3::7, 1] = 1e18
    model = pgmlang.loads(NETWORK, {"gain": gain, "ends": ends, "capacity": capacity})
    answer = model.query("map() using graph_cut")
    assert answer.log_score == greatest_score(gain, ends, capacity)


def test_layers_are_not_cut_where_rounding_would_lose_the_costs():
    cost = np.random.default_rng(0).random((12, 4))
    text = """data cost[N, L]: real
    var x[N]: 0..<L
    for i in 0..<N { energy cost[i, x[i]] }
    for i in 1..<N { energy 1e18 * max(x[i] - x[i-1], 0) }"""
    model, least = pgmlang.loads(text, {"cost": cost}), np.zeros(4)
    with pytest.raises(pgmlang.NotApplicable, match="rounding"):
        model.query("map() using graph_cut")
    for row in cost:
        least = row + np.minimum.accumulate(least[::-1])[::-1]
    assert model.query("map()").log_score == pytest.approx(-least.min())
