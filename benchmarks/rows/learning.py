"""An iteration of plain EM, beside scikit-learn, hmmlearn, dynamax and pyAgrum.

Each side's figure is a whole fit, its setting up included, over the number of iterations.
"""

import tempfile
import time
import warnings
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

import pgmlang
from benchmarks.harness import Row, best_seconds, check_agreement
from benchmarks.inputs import Inputs
from benchmarks.peers import dynamax, figure_of

_ITERATIONS = 20
_SEEDS = count()  # a model remembers its fit under one seed

_MIXTURE = """
data x[N, D]: real
param share[K]: simplex = share0
param centre[K, D]: real = centre0
param spread[K, D, D]: covariance = spread0
data share0[K]: real
data centre0[K, D]: real
data spread0[K, D, D]: real
var z[N]: 0..<K ~ Categorical(share)
for i in 0..<N { x[i] ~ MvNormal(centre[z[i]], spread[z[i]]) }
"""
_CHAIN = """
data start0[K]: real
data move0[K, K]: real
param start[K]: simplex = start0
param move[K, K]: simplex = move0
var x[T]: 0..<K
x[0] ~ Categorical(start)
for t in 1..<T { x[t] ~ Categorical(move[x[t-1]]) }
"""
_EMISSIONS = {
    "categorical": """
data y[T]: 0..<M
data emit0[K, M]: real
param emit[K, M]: simplex = emit0
y ~ Categorical(emit[x])
""",
    "Gaussian": """
data y[T]: real
data mean0[K]: real
data sd0[K]: real
param mean[K]: real = mean0
param sd[K]: positive = sd0
y ~ Normal(mean[x], sd[x])
""",
}


def _fit(model: Any, rows: Any = None, iterations: int = _ITERATIONS) -> Any:
    using = f"em(iterations = {iterations}, acceleration = none, tolerance = 0)"
    try:
        return model.fit(rows, using=using, threads=1, seed=next(_SEEDS)).fit_answer
    except pgmlang.NotConverged as stopped:
        return stopped.answer


def _each(fit: Any) -> float:
    return best_seconds(fit) / _ITERATIONS


def mixtures(_: Inputs) -> Iterator[Row]:
    from sklearn.mixture import GaussianMixture

    warnings.filterwarnings("ignore", module="sklearn")
    for width in 2, 10:
        random = np.random.default_rng(width)
        centres = random.normal(0, 2, (10, width))
        x = centres[random.integers(10, size=10**5)] + random.normal(size=(10**5, width))
        share, centre, spread = np.full(10, 0.1), x[:10], np.tile(np.eye(width), (10, 1, 1))
        data = {"x": x, "share0": share, "centre0": centre, "spread0": spread}
        ours = partial(_fit, pgmlang.loads(_MIXTURE, data))
        starts = {"weights_init": share, "means_init": centre, "precisions_init": spread}
        peer = GaussianMixture(
            10, tol=0, reg_covar=0, max_iter=_ITERATIONS, init_params="random_from_data", **starts
        )
        name = f"100,000 points, 10 components, {width} dimensions"
        check_agreement(name, ours()["centre"], peer.fit(x).means_, 1e-8)
        theirs = _each(partial(peer.fit, x))
        yield Row("Gaussian mixture, an EM iteration", name, _each(ours), "scikit-learn", theirs, 3)


def _chain_data(kind: str, steps: int, states: int) -> dict[str, Any]:
    random = np.random.default_rng(states)
    move = 0.5 * np.eye(states) + 0.5 * random.dirichlet(np.ones(states), states)
    data: dict[str, Any] = {"start0": random.dirichlet(np.ones(states)), "move0": move}
    path = random.integers(states, size=steps // 4).repeat(4)
    if kind == "categorical":
        y = (3 * path + random.integers(5, size=steps)) % 12
        return data | {"emit0": random.dirichlet(np.full(12, 3.0), states), "y": y}
    y = random.normal(0, 2, states)[path] + random.normal(size=steps)
    return data | {"mean0": random.normal(0, 2, states), "sd0": np.full(states, 1.5), "y": y}


def _baum_welch(data: dict[str, Any]) -> Any:
    from hmmlearn import hmm

    shared = {"implementation": "scaling", "n_iter": _ITERATIONS, "tol": 0, "init_params": ""}
    if "emit0" in data:
        peer = hmm.CategoricalHMM(len(data["start0"]), **shared)
        peer.emissionprob_ = data["emit0"]
    else:
        peer = hmm.GaussianHMM(len(data["start0"]), covars_prior=0, **shared)
        peer.n_features, peer.means_ = 1, data["mean0"][:, None]
        peer.covars_ = data["sd0"][:, None] ** 2
    peer.startprob_, peer.transmat_ = data["start0"], data["move0"]
    return peer.fit(data["y"][:, None])


def _dynamax_seconds(name: str, data: dict[str, Any], ours: np.ndarray) -> float:
    starts = {key.removesuffix("0"): value for key, value in data.items()}
    theirs, seconds = dynamax.transitions_after_one_step(starts)
    check_agreement(name, ours, theirs, 1e-7)
    return seconds


def hidden_markov(_: Inputs) -> Iterator[Row]:
    for steps, states in (10**6, 4), (10**5, 64):
        for kind, emission in _EMISSIONS.items():
            data, name = (
                _chain_data(kind, steps, states),
                f"{steps:,} steps, {states} states, {kind}",
            )
            ours = partial(_fit, pgmlang.loads(_CHAIN + emission, data))
            start = time.process_time()
            learnt = _baum_welch(data).transmat_
            theirs = (time.process_time() - start) / _ITERATIONS
            check_agreement(name, ours()["move"], learnt, 1e-7)
            seconds = _each(ours)
            yield Row("HMM, an EM iteration", name, seconds, "hmmlearn", theirs, 2)
            if states == 64:
                measure = partial(_dynamax_seconds, name, data, ours(iterations=1)["move"])
                peer = figure_of("dynamax", measure, 0.5)
                yield Row("HMM, an EM iteration", name, seconds, *peer, 2)


def networks(inputs: Inputs) -> Iterator[Row]:
    import pandas as pd
    import pyagrum

    pyagrum.setNumberOfThreads(1)
    for network in (found for found in inputs.networks if found.name == "alarm"):
        model, net = pgmlang.load(network.path), pyagrum.loadBN(str(network.path))
        frame = pd.DataFrame(model.query("sample(n = 1000)", seed=1).to_dict()["draws"])
        frame = frame.mask(np.random.default_rng(1).random(frame.shape) < 0.2)
        with tempfile.TemporaryDirectory() as folder:
            frame.to_csv(path := Path(folder) / "cases.csv", index=False, na_rep="?")
            learner = pyagrum.BNLearner(str(path), net, ["?"])
            learner.useSmoothingPrior(1e-9)
            learner.useEM(1e-12, 0.0)
            learner.EMsetMaxIter(2)
            start = time.process_time()
            learnt = learner.learnParameters(net)
            theirs = (time.process_time() - start) / learner.EMnbrIterations()
            ours = _fit(model, path, learner.EMnbrIterations())
            check_agreement("alarm", ours["HYPOVOLEMIA"], learnt.cpt("HYPOVOLEMIA").toarray(), 5e-3)
            seconds = _each(partial(_fit, model, path))
        name = "alarm, 1,000 rows, a fifth of cells empty"
        yield Row("A network's EM iteration", name, seconds, "pyAgrum", theirs, 100)


BENCHMARKS = {"em-mixture": mixtures, "em-hmm": hidden_markov, "em-network": networks}
