"""Hidden Markov models against hmmlearn and dynamax, and the time to plan a long one."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import pgmlang
from benchmarks.harness import Row, best_seconds, check_agreement
from benchmarks.inputs import Inputs
from benchmarks.peers import dynamax, figure_of

_CHAIN = """
data start[K]: real
data move[K, K]: real
var x[T]: 0..<K
x[0] ~ Categorical(start)
for t in 1..<T { x[t] ~ Categorical(move[x[t-1]]) }
"""
_EMISSIONS = {
    "categorical": "data y[T]: 0..<M\ndata emit[K, M]: real\ny ~ Categorical(emit[x])",
    "Gaussian": "data y[T]: real\ndata mean[K]: real\ndata sd[K]: real\ny ~ Normal(mean[x], sd[x])",
}
_SYMBOLS = 12


def _data(kind: str, steps: int, states: int) -> dict[str, Any]:
    random = np.random.default_rng(states)
    move = 0.5 * np.eye(states) + 0.5 * random.dirichlet(np.ones(states), states)
    data: dict[str, Any] = {"start": random.dirichlet(np.ones(states)), "move": move}
    if kind == "categorical":
        emit = random.dirichlet(np.ones(_SYMBOLS), states)
        return data | {"emit": emit, "y": random.integers(_SYMBOLS, size=steps)}
    shapes = {"mean": random.normal(0, 2, states), "sd": random.uniform(0.7, 1.5, states)}
    return data | shapes | {"y": random.normal(0, 2, steps)}


def _peer(data: dict[str, Any]) -> Any:
    from hmmlearn import hmm

    if "emit" in data:
        peer = hmm.CategoricalHMM(len(data["start"]), implementation="scaling")
        peer.emissionprob_ = data["emit"]
    else:
        peer = hmm.GaussianHMM(len(data["start"]), implementation="scaling")
        peer.means_, peer.covars_ = data["mean"][:, None], data["sd"][:, None] ** 2
    peer.startprob_, peer.transmat_ = data["start"], data["move"]
    return peer


def _dynamax_seconds(name: str, data: dict[str, Any], ours: np.ndarray) -> float:
    theirs, seconds = dynamax.smoothed(data)
    check_agreement(name, ours, theirs, 1e-8)
    return seconds


def hidden_markov(_: Inputs) -> Iterator[Row]:
    for steps, states in (10**6, 4), (10**5, 64):
        for kind, emission in _EMISSIONS.items():
            data, name = _data(kind, steps, states), f"{steps:,} steps, {states} states, {kind}"
            model, peer, y = pgmlang.loads(_CHAIN + emission, data), _peer(data), data["y"][:, None]
            smooth, decode = partial(model.query, "marginal(x)"), partial(model.query, "map()")
            check_agreement(name, smooth()["x"].probs, peer.predict_proba(y), 1e-8)
            check_agreement(name, decode().log_score / peer.decode(y)[0], 1, 1e-9)
            ours, theirs = best_seconds(smooth), best_seconds(partial(peer.predict_proba, y))
            yield Row("HMM smoothing", name, ours, "hmmlearn", theirs, 2)
            if states == 64:
                measure = partial(_dynamax_seconds, name, data, smooth()["x"].probs)
                yield Row("HMM smoothing", name, ours, *figure_of("dynamax", measure, 0.36), 2)
            theirs = best_seconds(partial(peer.decode, y))
            yield Row("Viterbi", name, best_seconds(decode), "hmmlearn", theirs, 2)


def chain_planning(_: Inputs) -> Iterator[Row]:
    text, data = _CHAIN + _EMISSIONS["Gaussian"], _data("Gaussian", 10**6, 4)
    seconds = best_seconds(lambda: pgmlang.loads(text, data).compile("marginal(x)"))
    yield Row(
        "From text and arrays to a plan", "a chain of 1,000,000 steps", seconds, "the limit", 1, 1
    )


BENCHMARKS = {"hmm": hidden_markov, "chain-planning": chain_planning}
