"""Message passing and mean field. libDAI has no package, so its figures are the stated ones."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import pgmlang
from benchmarks.harness import Row, best_seconds, check_agreement
from benchmarks.inputs import Inputs
from benchmarks.peers import figure_of
from benchmarks.peers.pgmax import grid_beliefs

_GRID = """
data cost[H, W, L]: real
data pair[L, L]: real
var x[H, W]: 0..<L
for i in 0..<H, j in 0..<W {
  energy cost[i, j, x[i, j]]
  if i > 0 { energy pair[x[i, j], x[i-1, j]] }
  if j > 0 { energy pair[x[i, j], x[i, j-1]] }
}
"""
_LIBDAI = "libDAI (stated)"
_FEWER, _MORE = 10, 60  # sweeps; the difference leaves out setting up


def _best_so_far(work: Any) -> Any:
    try:
        return work()
    except pgmlang.NotConverged as stopped:
        return stopped.answer


def _data(side: int, pair: Any) -> dict[str, Any]:
    return {"cost": np.random.default_rng(0).normal(0, 0.3, (side, side, len(pair))), "pair": pair}


def _pgmax_nanoseconds(side: int, pair: Any, question: str) -> float:
    """For a message. The sides are compared on a small grid, with one fixed point to reach."""
    weak = _data(4, pair / 4)
    ours = pgmlang.loads(_GRID, weak).query("marginal(x)", using="bp")["x"].probs
    check_agreement("bp", ours, grid_beliefs(*weak.values(), 1.0, 100)[0], 1e-4)
    _, seconds = grid_beliefs(*_data(side, pair).values(), float(question != "map()"), _FEWER)
    return 1e9 * seconds / (4 * side * (side - 1))


def _nanoseconds_a_sweep(side: int, pair: Any, question: str, algorithm: str) -> float:
    model = pgmlang.loads(_GRID, _data(side, pair))
    seconds, sweeps = [], []
    for count in (_FEWER, _MORE):
        program = model.compile(question, using=f"{algorithm}(iterations = {count}, tolerance = 0)")
        sweeps.append(_best_so_far(program.run).diagnostics["iterations"])
        seconds.append(best_seconds(partial(_best_so_far, program.run), patience=1.0))
    return float(1e9 * (seconds[1] - seconds[0]) / (sweeps[1] - sweeps[0]))


def messages(_: Inputs) -> Iterator[Row]:
    def row(name: str, side: int, pair: Any, question: str, theirs: float, least: float) -> Row:
        ours = _nanoseconds_a_sweep(side, pair, question, "bp") / (4 * side * (side - 1))
        peer = figure_of("PGMax", partial(_pgmax_nanoseconds, side, pair, question), theirs)
        return Row("A BP message", name, ours, *peer, least, unit="ns")

    for side, theirs in ((100, 25), (500, 39)):
        yield row(f"binary, {side}²", side, 1 - np.eye(2), "evidence()", theirs, 4)
    distance = np.abs(np.subtract.outer(np.arange(16), np.arange(16)))
    tables = (
        ("any table", np.random.default_rng(1).normal(0, 1.5, (16, 16)), 5),
        ("Potts", 2.0 * (distance > 0), 20),
        ("truncated linear", 0.7 * np.minimum(distance, 3), 20),
    )
    questions = (("sum", "evidence()", 1950), ("max", "map()", 1060))
    for (name, pair, least), (kind, question, theirs) in itertools.product(tables, questions):
        yield row(f"16 labels, {name}, {kind}", 100, pair, question, theirs, least)
    ours = _nanoseconds_a_sweep(300, 1 - np.eye(2), "evidence()", "mean_field") / 300**2
    yield Row("A mean-field update", "binary, 300²", ours, _LIBDAI, 5700, 100, unit="ns")


def approximation(inputs: Inputs) -> Iterator[Row]:
    """Needs Grids_15, of the UAI 2014 competition, among the networks."""
    for network in inputs.networks:
        if network.name == "Grids_15":
            model = pgmlang.load(network.path)
            exact = model.query("marginal()").marginals
            for seconds, least in ((10, 2), (1, None)):  # either would meet the target
                query = partial(model.query, "marginal()", memory="1MB", time=seconds)
                found = _best_so_far(query).marginals
                error = np.mean([np.abs(found[x].probs - exact[x].probs).sum() / 2 for x in exact])
                work = f"Error of the default after {seconds} s in 1 MB"
                yield Row(work, network.name, float(error), _LIBDAI, 0.0032, least, unit="")


BENCHMARKS = {"messages": messages, "approximation": approximation}
