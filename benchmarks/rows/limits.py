"""Rows with no peer: start-up, the heaviest models, predictions, scale and threads."""

import itertools
import json
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import pgmlang
from benchmarks.harness import Row, best_seconds, check_agreement
from benchmarks.inputs import Inputs

_HEAVY = ("link", "munin1", "Promedus_14", "linkage_16", "linkage_24", "wide")
_GRID = """
data grey[H, W]: real
var ink[H, W]: bool
for i in 0..<H, j in 0..<W {
  grey[i, j] ~ Normal(if ink[i, j] then 1 else 0, 0.7)
  if i > 0 { energy 0.8 * (ink[i, j] != ink[i-1, j]) }
  if j > 0 { energy 0.8 * (ink[i, j] != ink[i, j-1]) }
}
"""
_BAND = """
data field[N]: real
data reach: int
var spin[N]: bool
for i in 0..<N { energy field[i] * spin[i] }
for i in 0..<N, j in 0..<i if i - j <= reach { energy 0.1 * field[j] * (spin[i] != spin[j]) }
"""
_CHAIN = """
data y[T]: real
var x[T]: 0..<4
for t in 0..<T {
  y[t] ~ Normal(x[t], 0.7)
  if t > 0 { energy 2 * (x[t] != x[t-1]) }
}
"""


def startup(inputs: Inputs) -> Iterator[Row]:
    def wall_seconds(*arguments: str) -> float:
        run = partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)
        return best_seconds(run, time.perf_counter, patience=1.5)

    for network in inputs.networks:
        if network.name in ("alarm", "small"):
            evidence = inputs.scratch / "evidence.json"
            evidence.write_text(json.dumps(network.evidence))
            command = ("-m", "pgmlang", "run", str(network.path), "--evidence", str(evidence))
            ours, numpy = wall_seconds(*command), wall_seconds("-c", "import numpy")
            yield Row("The whole process", network.name, ours, "import numpy", numpy, 1 / 3)


def heavy(inputs: Inputs) -> Iterator[Row]:
    work = "All marginals, order search included"
    for network in inputs.networks:
        if network.name in _HEAVY:
            model = pgmlang.load(network.path)
            query = partial(model.query, "marginal()", given=network.evidence, threads=1)
            yield Row(work, network.name, best_seconds(query), "the limit", 0.5, 1)
            tracemalloc.start()
            query()
            peak = tracemalloc.get_traced_memory()[1] / 2**20
            tracemalloc.stop()
            yield Row("Its peak allocation", network.name, peak, "the limit", 300, 1, unit="MB")


def predicted(inputs: Inputs) -> Iterator[Row]:
    for network, memory in itertools.product(inputs.networks, ("1GB", "8MB")):
        model = pgmlang.load(network.path)
        program = model.compile(
            "marginal()", given=list(network.evidence), memory=memory, threads=1
        )
        steps = program.plan.to_dict()["steps"]
        seconds = sum(step["predicted_seconds"] for step in steps)
        squeezed = any(step["algorithm"] == "conditioning" for step in steps)
        if seconds > 0.005 and (memory == "1GB" or squeezed):
            real = best_seconds(partial(program.run, network.evidence))
            yield Row(
                "Real time", f"{network.name} in {memory}", real, "predicted", seconds, 1 / 3, 3
            )


def scale(inputs: Inputs) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    grid = partial(pgmlang.loads, _GRID, data={"grey": rng.normal(size=(1000, 1000))})
    yield Row(
        "Text and arrays to a graph", "1000 x 1000 grid", best_seconds(grid), "the limit", 1, 1
    )
    steps = {"y": rng.normal(size=1_000_000)}
    chain = best_seconds(lambda: pgmlang.loads(_CHAIN, data=steps).compile("marginal(x)"))
    yield Row("Text and arrays to a plan", "chain of 1,000,000", chain, "the limit", 1, 1)


def threads(inputs: Inputs) -> Iterator[Row]:
    def marginals(program: Any) -> Any:
        return program.run({})["spin"].probs

    for count, reach, memory in ((70, 21, "1GB"), (29, 28, "128MB")):
        fields = np.random.default_rng(0).normal(size=count)
        model = pgmlang.loads(_BAND, data={"field": fields, "reach": reach})
        runs = [
            partial(marginals, model.compile("marginal(spin)", memory=memory, threads=cores))
            for cores in (1, 2)
        ]
        name = f"{count} spins of width {reach} in {memory}"
        check_agreement(name, runs[0](), runs[1](), 0)
        one, two = (best_seconds(run, time.perf_counter) for run in runs)
        yield Row("All marginals on two threads", name, two, "one thread", one, 1.7)


BENCHMARKS = {
    "startup": startup,
    "heavy": heavy,
    "predicted": predicted,
    "scale": scale,
    "threads": threads,
}
