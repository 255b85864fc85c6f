"""Collapsed against plain sampling: what an effective draw costs, and which the default takes."""

import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import pgmlang
from benchmarks.harness import Row, mean_row
from benchmarks.inputs import Inputs

_MIXTURE = """
data y[N]: real
data places[K]: real
var weight[K]: simplex ~ Dirichlet(2 * ones(K))
var centre[K]: real ~ Normal(places, 0.5)
var label[N]: 0..<K ~ Categorical(weight)
for i in 0..<N { y[i] ~ Normal(centre[label[i]], 1) }
"""
_TOPICS = """
data word[D, L]: int
data prior[K, W]: real
var topic[K, W]: simplex
for k in 0..<K { topic[k] ~ Dirichlet(prior[k]) }
var mix[D, K]: simplex ~ Dirichlet(0.3 * ones(K))
var z[D, L]: 0..<K
for d in 0..<D, n in 0..<L {
  z[d, n] ~ Categorical(mix[d])
  word[d, n] ~ Categorical(topic[z[d, n]])
}
"""
_SELECTION = """
data x[N, D]: real
data y[N]: real
data slab: real
var used[D]: bool ~ Bernoulli(0.2)
var b[D]: real ~ Normal(0, slab)
for i in 0..<N { y[i] ~ Normal(sum([used[j] * b[j] * x[i, j] for j in 0..<D]), 1) }
"""
_JUMPS = """
data y[T]: real
data calm: real
var jumps[T]: bool ~ Bernoulli(0.05)
var x[T]: real
x[0] ~ Normal(0, 1)
for t in 1..<T { x[t] ~ Normal(x[t-1], if jumps[t] then 2 else calm) }
y ~ Normal(x, 0.5)
"""
_OUTLIERS = """
data y[T]: real
var wild[T]: bool ~ Bernoulli(0.05)
var x[T]: real
x[0] ~ Normal(0, 1)
for t in 1..<T { x[t] ~ Normal(x[t-1], 0.2) }
for t in 0..<T { y[t] ~ Normal(x[t], if wild[t] then 3 else 0.5) }
"""
_LEVEL = """
data y[T]: real
scale ~ HalfNormal(1)
noise ~ HalfNormal(1)
var x[T]: real
x[0] ~ Normal(0, 1)
for t in 1..<T { x[t] ~ Normal(x[t-1], scale) }
y ~ Normal(x, noise)
"""
_GROUPS = """
data y[G, N]: real
spread ~ HalfNormal(1)
noise ~ HalfNormal(1)
mean ~ Normal(0, 5)
var effect[G]: real ~ Normal(mean, spread)
for g in 0..<G, i in 0..<N { y[g, i] ~ Normal(effect[g], noise) }
"""


class Case(NamedTuple):
    name: str
    text: str
    data: dict[str, Any]
    query: str


def _mixture(rng: np.random.Generator, points: int, components: int) -> Case:
    places = 2.0 * np.arange(components)
    data = {"y": rng.normal(rng.choice(places, points)), "places": places}
    name = f"a mixture of {components}, {points:,} points"
    return Case(name, _MIXTURE, data, "marginal(weight, centre)")


def _topics(rng: np.random.Generator, documents: int, words: int) -> Case:
    prior = 0.2 + 5 * (np.arange(words) % 4 == np.arange(4)[:, None])
    shares = rng.dirichlet(np.full(4, 0.3), documents) @ (prior / prior.sum(axis=1, keepdims=True))
    data = {"word": [rng.choice(words, 30, p=row) for row in shares], "prior": prior}
    return Case(f"4 topics, {documents} documents", _TOPICS, data, "marginal(mix)")


def _selection(rng: np.random.Generator, predictors: int, slab: float) -> Case:
    x = rng.normal(size=(100, predictors))
    data = {"x": x, "y": rng.normal(x[:, :4] @ [1, 0.5, 0.3, 0.2]), "slab": slab}
    return Case(f"selection among {predictors}, slab {slab}", _SELECTION, data, "marginal(used)")


def _jumps(rng: np.random.Generator, steps: int, calm: float) -> Case:
    level = rng.normal(0, np.where(rng.random(steps) < 0.05, 2, calm)).cumsum()
    data = {"y": rng.normal(level, 0.5), "calm": calm}
    return Case(f"jumps, {steps:,} steps, calm {calm}", _JUMPS, data, "marginal(jumps)")


def _outliers(rng: np.random.Generator, steps: int) -> Case:
    y = rng.normal(rng.normal(0, 0.2, steps).cumsum(), np.where(rng.random(steps) < 0.05, 3, 0.5))
    return Case(f"outliers, {steps:,} steps", _OUTLIERS, {"y": y}, "marginal(wild)")


def _level(rng: np.random.Generator, steps: int) -> Case:
    y = rng.normal(rng.normal(0, 0.3, steps).cumsum())
    return Case(f"a level's scales, {steps:,} steps", _LEVEL, {"y": y}, "marginal(scale, noise)")


def _groups(rng: np.random.Generator, groups: int) -> Case:
    y = rng.normal(rng.normal(0, 0.5, (groups, 1)), size=(groups, 5))
    return Case(f"{groups} groups' spread", _GROUPS, {"y": y}, "marginal(spread, noise)")


def cases() -> Iterator[Case]:
    sizes: dict[Callable[..., Case], list[tuple[float, ...]]] = {
        _mixture: [(50, 2), (400, 3), (400, 10)],
        _topics: [(100, 200)],
        _selection: [(20, 1), (20, 30)],
        _jumps: [(500, 0.05), (500, 0.5)],
        _outliers: [(500,)],
        _level: [(40,), (300,), (2000,)],
        _groups: [(200,)],
    }
    for make, listed in sizes.items():
        yield from (make(np.random.default_rng(0), *each) for each in listed)


def _program(model: pgmlang.Model, query: str, propose: Any, options: str) -> pgmlang.Program:
    """No algorithm has a name for the plain default, or for the choice between the two."""
    with mock.patch("pgmlang.inference.hybrid.designs.propose_collapsed", propose):
        return model.compile(query, using=f"collapsed_gibbs({options})", threads=1, seed=1)


def _seconds_per_draw(program: pgmlang.Program) -> float:
    start = time.process_time()
    try:
        found = program.run().diagnostics
    except pgmlang.NotConverged as slow:
        found = slow.answer.diagnostics
    return (time.process_time() - start) / float(min(found["ess_bulk"], found["ess_tail"]))


def collapsed(_: Inputs) -> Iterator[Row]:
    from pgmlang.inference.hybrid import designs
    from pgmlang.inference.sampling.designs import propose_default as propose_plain

    choices = []
    for name, text, data, query in cases():
        model, figures = pgmlang.loads(text, data), []
        for propose in (designs.propose_collapsed, propose_plain):
            _seconds_per_draw(_program(model, query, propose, "draws = 100, warmup = 10"))
            program = _program(model, query, propose, "draws = 2000")
            figures.append(_seconds_per_draw(program))
        plain = program.plan.steps[0].integrated
        try:
            default = _program(model, query, designs.propose_default, "draws = 2000")
            is_plain = default.plan.steps[0].integrated == plain
        except pgmlang.Error:  # no split was worth costing
            is_plain = True
        what = f"{name}; {'plain' if is_plain else 'collapsed'} is chosen"
        yield Row("An effective draw, collapsed", what, figures[0], "our plain chain", figures[1])
        work = "An effective draw, collapsed or plain as chosen"
        choices.append(Row(work, name, figures[is_plain], "the better of the two", min(figures)))
    yield mean_row(choices, 0.5)


BENCHMARKS = {"collapsed": collapsed}
