"""Cuts and moves on images, from arrays to labels, beside PyMaxflow and gco."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import pgmlang
from benchmarks.harness import Row, best_seconds, check_agreement
from benchmarks.inputs import Inputs
from pgmlang.base.arrays import Array, Floats

_POTTS = """
data cost[H, W, L]: real
data smoothness: real
var label[H, W]: 0..<L
for i in 0..<H, j in 0..<W {
  energy cost[i, j, label[i, j]]
  if i > 0 { energy smoothness * (label[i, j] != label[i-1, j]) }
  if j > 0 { energy smoothness * (label[i, j] != label[i, j-1]) }
}
"""
_SMOOTHNESS = 110  # costs are whole numbers, which gco needs
_SAME_ENERGY = 2e-3  # two descents end in different local minima
_LIBDAI_SITE_SECONDS = 360e-9
_SWEEPS = 500


def noisy_costs(side: int, labels: int, noise: float) -> Floats:
    """The cost of each grey level at each pixel of a picture of smooth blobs."""
    from scipy.ndimage import gaussian_filter

    random = np.random.default_rng(side)
    blobs = gaussian_filter(random.normal(size=(side, side)), 16)
    truth = blobs.ravel().argsort().argsort().reshape(side, side) * labels // side**2
    seen = truth + random.normal(0, noise, truth.shape)
    return np.rint(100 * np.minimum((seen[..., None] - np.arange(labels)) ** 2 / 2 / noise**2, 6))


def _energy(costs: Floats, labels: Array) -> float:
    labels = labels.reshape(costs.shape[:2]).astype(int)
    jumps = sum(np.count_nonzero(np.diff(labels, axis=axis)) for axis in (0, 1))
    return float(np.take_along_axis(costs, labels[..., None], 2).sum() + _SMOOTHNESS * jumps)


def _ours(costs: Floats, using: str | None) -> Array:
    model = pgmlang.loads(_POTTS, {"cost": costs, "smoothness": _SMOOTHNESS})
    return np.asarray(model.query("map()", using=using, threads=1)["label"])


def _pymaxflow(costs: Floats) -> Array:
    import maxflow

    graph = maxflow.Graph[float](costs.size // 2, costs.size)
    nodes = graph.add_grid_nodes(costs.shape[:2])
    graph.add_grid_edges(nodes, _SMOOTHNESS, np.array([[0, 0, 0], [0, 0, 1], [0, 1, 0]]), True)
    graph.add_grid_tedges(nodes, costs[..., 1], costs[..., 0])
    graph.maxflow()
    return np.asarray(graph.get_grid_segments(nodes))


def _gco(costs: Floats, algorithm: str) -> Array:
    import gco

    potts = (_SMOOTHNESS * (1 - np.eye(costs.shape[2]))).astype(np.int32)
    return np.asarray(gco.cut_grid_graph_simple(costs.astype(np.int32), potts, algorithm=algorithm))


def binary_cuts(_: Inputs) -> Iterator[Row]:
    for side, noise in ((512, 0.7), (1024, 0.7), (512, 2.5)):
        costs = noisy_costs(side, 2, noise)
        ours, theirs = partial(_ours, costs, None), partial(_pymaxflow, costs)
        check_agreement("binary cut", _energy(costs, ours()), _energy(costs, theirs()), 0)
        times = best_seconds(ours, patience=2), best_seconds(theirs, patience=2)
        yield Row(
            "Binary cut", f"{side} x {side}, noise {noise}", times[0], "PyMaxflow", times[1], 2
        )


def moves(_: Inputs) -> Iterator[Row]:
    costs = noisy_costs(256, 16, 1.5)
    for using, algorithm in (("alpha_expansion", "expansion"), ("alpha_beta_swap", "swap")):
        ours, theirs = partial(_ours, costs, using), partial(_gco, costs, algorithm)
        excess = _energy(costs, ours()) / _energy(costs, theirs()) - 1
        check_agreement(using, max(excess, 0), 0, _SAME_ENERGY)
        name = f"256 x 256, 16 labels (energy {excess:+.2%})"
        yield Row(using, name, best_seconds(ours), "gco", best_seconds(theirs), 2)


def site_updates(_: Inputs) -> Iterator[Row]:
    costs = noisy_costs(100, 2, 0.7)
    seconds = best_seconds(partial(_ours, costs, f"annealing(iterations = {_SWEEPS})"))
    ours, theirs = 1e9 * seconds / _SWEEPS / 100**2, 1e9 * _LIBDAI_SITE_SECONDS
    yield Row(
        "A site update in annealing", "100 x 100", ours, "libDAI (stated)", theirs, 20, unit="ns"
    )


BENCHMARKS = {"cuts": binary_cuts, "moves": moves, "annealing": site_updates}
