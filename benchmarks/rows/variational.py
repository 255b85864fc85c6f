"""An iteration of a variational Gaussian mixture, and of a topic model, beside scikit-learn."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import pgmlang
from benchmarks.harness import Row, best_seconds, check_agreement
from benchmarks.inputs import Inputs

_POINTS, _COMPONENTS = 100_000, 10
_DOCUMENTS, _LENGTH, _WORDS, _TOPICS = 1000, 100, 1000, 20
_MIXTURE = f"""
data x[N, D]: real
var weight[{_COMPONENTS}]: simplex ~ Dirichlet(ones({_COMPONENTS}))
var centre[{_COMPONENTS}, D]: real ~ MvNormal(zeros(D), 100 * eye(D))
var precision[{_COMPONENTS}, D, D]: covariance ~ Wishart(D + 1, eye(D))
var z[N]: 0..<{_COMPONENTS} ~ Categorical(weight)
for i in 0..<N {{ x[i] ~ MvNormal(centre[z[i]], precision = precision[z[i]]) }}
"""
_TOPIC_MODEL = f"""
data word[D, L]: 0..<{_WORDS}
var topic[{_TOPICS}, {_WORDS}]: simplex ~ Dirichlet(0.1 * ones({_WORDS}))
var mix[D, {_TOPICS}]: simplex ~ Dirichlet(0.1 * ones({_TOPICS}))
var z[D, L]: 0..<{_TOPICS}
for d in 0..<D, n in 0..<L {{
  z[d, n] ~ Categorical(mix[d])
  word[d, n] ~ Categorical(topic[z[d, n]])
}}
"""


def _sweeps(model: Any, query: str, count: int) -> Callable[[], Any]:
    using = f"vmp(iterations = {count}, tolerance = 0, restarts = 0)"
    program = model.compile(query, using=using, threads=1, seed=1)

    def run() -> Any:
        try:
            return program.run()
        except pgmlang.NotConverged as stopped:
            return stopped.answer

    return run


def _each(run: Callable[[int], Callable[[], Any]], few: int, many: int) -> float:
    """The seconds that one more iteration takes."""
    return (best_seconds(run(many)) - best_seconds(run(few))) / (many - few)


def variational_mixture(_: Inputs) -> Iterator[Row]:
    from sklearn.mixture import BayesianGaussianMixture

    warnings.filterwarnings("ignore", module="sklearn")
    for size in (2, 10):
        rng = np.random.default_rng(size)
        centres = rng.normal(0, 4, (_COMPONENTS, size))
        x = centres[rng.integers(_COMPONENTS, size=_POINTS)] + rng.normal(size=(_POINTS, size))
        model = pgmlang.loads(_MIXTURE, {"x": x})
        answer = _sweeps(model, "marginal(weight, centre)", 3)()
        check_agreement("a mixture", answer["weight"].mean @ answer["centre"].mean, x.mean(0), 1e-2)

        def peer(count: int, x: np.ndarray = x) -> Callable[[], Any]:
            options = {"max_iter": count, "tol": 0, "init_params": "random", "random_state": 0}
            return lambda: BayesianGaussianMixture(n_components=_COMPONENTS, **options).fit(x)

        done = _sweeps(model, "evidence()", 42)().diagnostics["iterations"]  # it may settle sooner
        ours = _each(partial(_sweeps, model, "evidence()"), 2, done)
        name = f"{_POINTS:,} points, {_COMPONENTS} components, {size} dimensions"
        yield Row(
            "Variational mixture, an iteration", name, ours, "scikit-learn", _each(peer, 1, 6), 3
        )


def topic_model(_: Inputs) -> Iterator[Row]:
    """The peer iterates within each document, so the time to reach its bound is compared."""
    from sklearn.decomposition import LatentDirichletAllocation

    rng = np.random.default_rng(0)
    topics = rng.dirichlet(np.full(_WORDS, 0.1), _TOPICS)
    mixes = rng.dirichlet(np.full(_TOPICS, 0.1), _DOCUMENTS)
    counts = rng.multinomial(_LENGTH, mixes @ topics)
    words = np.tile(np.arange(_WORDS), _DOCUMENTS).repeat(counts.ravel()).reshape(-1, _LENGTH)
    peer = LatentDirichletAllocation(
        _TOPICS, doc_topic_prior=0.1, topic_word_prior=0.1, random_state=0
    )
    theirs, goal = best_seconds(lambda: peer.fit(counts)), peer.score(counts)
    model, count = pgmlang.loads(_TOPIC_MODEL, {"word": words}), 4
    while _sweeps(model, "evidence()", count)().log_evidence < goal and count < 100:
        count = count * 3 // 2
    run = _sweeps(model, "evidence()", count)
    check_agreement("a topic model", min(run().log_evidence - goal, 0), 0, 0)
    ours = best_seconds(run)
    name = f"{words.size:,} tokens, {_TOPICS} topics, {count} sweeps after the start"
    yield Row("Topic model, to the peer's bound", name, ours, "scikit-learn", theirs, 2)


BENCHMARKS = {"variational_mixture": variational_mixture, "topic_model": topic_model}
