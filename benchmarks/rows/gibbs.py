"""A Gibbs site update on a grid: the whole query's time, summaries included, over its updates."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import pgmlang
from benchmarks.harness import Row, best_seconds, check_agreement
from benchmarks.inputs import Inputs

_GRID = """
data field[H, W]: real
data down[H, W]: real
data across[H, W]: real
var up[H, W]: bool
for i in 0..<H, j in 0..<W {
  energy field[i, j] * up[i, j]
  if i > 0 { energy down[i, j] * (up[i, j] != up[i-1, j]) }
  if j > 0 { energy across[i, j] * (up[i, j] != up[i, j-1]) }
}
"""
_LIBDAI_NANOSECONDS = 360.0
_CHAINS, _WARMUP = 4, 100


def site_updates(_: Inputs) -> Iterator[Row]:
    for side, draws in ((30, 40_000), (100, 8000), (300, 4000)):
        arrays = np.random.default_rng(side).uniform(-0.6, 0.6, (3, side, side))
        model = pgmlang.loads(_GRID, dict(zip(("field", "down", "across"), arrays, strict=True)))
        using = f"gibbs(draws = {draws}, chains = {_CHAINS}, warmup = {_WARMUP})"
        run = partial(model.query, using=using, seed=1, threads=1)
        # With couplings this weak, belief propagation is far closer than the Monte Carlo error.
        truth = model.query(using="bp")["up"].probs
        check_agreement("gibbs", run()["up"].probs, truth, 4 / np.sqrt(draws))
        ours = 1e9 * best_seconds(run) / (draws + _CHAINS * _WARMUP) / side**2
        yield Row(
            "A Gibbs site update",
            f"{side} x {side}",
            ours,
            "libDAI (stated)",
            _LIBDAI_NANOSECONDS,
            20,
            unit="ns",
        )


BENCHMARKS = {"gibbs": site_updates}
