"""Seeded models of any size: one for each algorithm, and one for each way that people write."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isqrt
from typing import Any

import numpy as np
from numpy.random import Generator

Written = tuple[str, dict[str, Any]]  # a model's text and its data


@dataclass(frozen=True)
class Workload:
    """Options fix the sweeps or draws, so that the job is linear in the size."""

    write: Callable[[int, Generator], Written]
    size: int  # a usual one
    query: str = ""  # else the text's own

    def at(self, size: int) -> Written:
        text, data = self.write(size, np.random.default_rng(size))
        return text + (f"\nquery {self.query}\n" if self.query else ""), data


def _ladder(count: int, rng: Generator) -> Written:
    text = """
    data field[N]: real
    var x[N]: 0..<3
    for i in 0..<N {
      energy field[i] * x[i]
      if i > 0 { energy 0.5 * (x[i] != x[i-1]) }
      if i > 3 { energy 0.3 * field[i] * (x[i] == x[i-4]) }
    }"""
    return text, {"field": rng.normal(size=count)}


def _tree(count: int, rng: Generator) -> Written:
    text = """
    data parent[N]: 0..<N
    data y[N]: real
    var x[N]: 0..<3
    x[0] ~ Categorical([0.2, 0.3, 0.5])
    for i in 1..<N { x[i] ~ Categorical(0.1 + 0.7 * eye(3)[x[parent[i]]]) }
    y ~ Normal(x, 30)"""
    parent = (rng.random(count) * np.arange(count)).astype(int)
    return text, {"parent": parent, "y": rng.normal(1, 1, count)}


def _grid(states: int) -> Callable[[int, Generator], Written]:
    text = f"""
    data y[H, W]: real
    var x[H, W]: 0..<{states}
    for i in 0..<H, j in 0..<W {{
      y[i, j] ~ Normal(x[i, j], 0.8)
      if i > 0 {{ energy 0.4 * (x[i, j] != x[i-1, j]) }}
      if j > 0 {{ energy 0.4 * (x[i, j] != x[i, j-1]) }}
    }}"""
    return lambda count, rng: (text, {"y": rng.uniform(-1, states, (isqrt(count),) * 2)})


def _sequence(text: str) -> Callable[[int, Generator], Written]:
    def write(count: int, rng: Generator) -> Written:
        return f"data y[T]: real\n{text}", {"y": rng.normal(np.sin(np.arange(count) / 9), 0.5)}

    return write


_hidden_chain = _sequence("""
var x[T]: 0..<5
x[0] ~ DiscreteUniform(0..<5)
for t in 1..<T { x[t] ~ Categorical(0.04 + 0.8 * eye(5)[x[t-1]]) }
y ~ Normal(x / 2 - 1, 0.5)""")
_coupled_chains = _sequence("""
var x[T, 6]: bool
x[0] ~ Bernoulli(0.5)
for t in 1..<T, k in 0..<6 { x[t, k] ~ Bernoulli(0.1 + 0.7 * x[t-1, k] + 0.1 * x[t-1, (k+1) % 6]) }
for t in 0..<T { y[t] ~ Normal(x[t, 0] + x[t, 3] - 1, 0.5) }""")
_level = _sequence("""
var x[T]: real
x[0] ~ Normal(0, 1)
for t in 1..<T { x[t] ~ Normal(0.9 * x[t-1], 0.3) }
y ~ Normal(x, 0.5)""")
_swing = _sequence("""
var x[T]: real
x[0] ~ Normal(0, 1)
for t in 1..<T { x[t] ~ Normal(sin(x[t-1]), 0.3) }
y ~ Normal(x + 0.1 * x^2, 0.5)""")
_robust_level = _sequence("""
var x[T]: real
x[0] ~ Normal(0, 1)
for t in 1..<T { x[t] ~ Normal(0.9 * x[t-1], 0.3) }
y ~ StudentT(5, x, 0.5)""")
_switching = _sequence("""
var mode[T]: bool
var x[T]: real
mode[0] ~ Bernoulli(0.5)
x[0] ~ Normal(0, 1)
for t in 1..<T {
  mode[t] ~ Bernoulli(if mode[t-1] then 0.8 else 0.1)
  x[t] ~ Normal(0.9 * x[t-1], if mode[t] then 1 else 0.2)
}
y ~ Normal(x, 0.5)""")
_mixture = _sequence("""
var weight[2]: simplex ~ Dirichlet([1, 1])
var centre[2]: real ~ Normal([-1, 1], 0.3)
var z[T]: 0..1 ~ Categorical(weight)
y ~ Normal(centre[z], 0.6)""")
_learnt_mixture = _sequence("""
param weight[2]: simplex = [0.4, 0.6]
param centre[2]: real = [-1, 1]
var z[T]: 0..1 ~ Categorical(weight)
y ~ Normal(centre[z], 0.6)""")
_partly_learnt = _sequence("""
param weight[2]: simplex = [0.4, 0.6]
var centre[2]: real ~ Normal([-1, 1], 0.3)
var z[T]: 0..1 ~ Categorical(weight)
y ~ Normal(centre[z], 0.6)""")
_faint = _sequence("""
a ~ Normal(0, 1)
b ~ Gamma(40, 1)
y ~ StudentT(5, a, b)""")


def _hierarchy(count: int, rng: Generator) -> Written:
    text = """
    data group[N]: 0..<G
    data size[G]: real
    data dose[N]: real
    data y[N]: real
    centre ~ Normal(0, 5)
    slope ~ Normal(0, 5)
    spread ~ Gamma(2, 2)
    noise ~ Gamma(2, 2)
    var x[G]: real ~ Normal(centre + size, precision = spread)
    y ~ Normal(x[group] + slope * dose, precision = noise)"""
    groups = max(count // 20, 2)
    group, dose = rng.integers(groups, size=count), rng.normal(size=count)
    y = rng.normal(rng.normal(size=groups)[group] + dose)
    return text, {"group": group, "size": np.zeros(groups), "dose": dose, "y": y}


def _logistic(count: int, rng: Generator) -> Written:
    text = """
    data design[N, 5]: real
    data y[N]: bool
    var x[5]: real ~ Normal(0, 1)
    y ~ Bernoulli(logit = design @ x)"""
    design = rng.normal(size=(count, 5))
    return text, {"design": design, "y": rng.logistic(design @ np.linspace(-1, 1, 5)) > 0}


def _coins(count: int, rng: Generator) -> Written:
    text = """
    data bias[N]: probability
    var x[N]: bool ~ Bernoulli(bias)"""
    return text, {"bias": rng.random(count)}


def _cases(count: int, rng: Generator) -> Written:
    """Enumeration is exponential in the variables, so this grows in the states."""
    text = """
    data cost[N, 100]: real
    var x: 0..<N
    var z: 0..<100
    energy cost[x, z]"""
    return text, {"cost": rng.random((count, 100))}


_SWEEPS = "iterations = 5"
_DRAWS = "draws = 200, warmup = 50, chains = 2"

ALGORITHMS = {
    f"{using.split('(')[0]}, {question}": Workload(write, size, f"{question} using {using}")
    for write, size, question, usings in [
        (_ladder, 2000, "marginal(x)", ["junction_tree", "conditioning"]),
        (_ladder, 2000, "map()", ["elimination"]),
        (_ladder, 2000, "map()", ["branch_and_bound"]),
        (_cases, 2000, "marginal(z)", ["enumeration"]),
        (_coins, 2000, "marginal(x)", ["forward(draws = 1000)"]),
        (_tree, 5000, "marginal(x[0])", ["bp"]),
        (_tree, 200, "marginal(x)", ["likelihood_weighting(draws = 1000)"]),
        (_hidden_chain, 100_000, "marginal(x)", ["forward_backward"]),
        (_coupled_chains, 30, "filter(x)", ["beam(width = 20)"]),
        (_coupled_chains, 1000, "filter(x)", ["boyen_koller"]),
        (_level, 100_000, "marginal(x)", ["kalman"]),
        (_level, 20_000, "marginal(x)", ["gaussian"]),
        (_swing, 10_000, "filter(x)", ["ekf", "ukf"]),
        (_swing, 300, "filter(x)", ["particle_filter(particles = 1000)"]),
        (_swing, 60, "filter(x)", ["unscented_particle_filter(particles = 500)"]),
        (_swing, 4, "marginal(x)", ["nbp(particles = 100, iterations = 4)"]),
        (_robust_level, 100, "filter(x)", ["adf"]),
        (_switching, 1000, "filter(x)", ["moment_matching"]),
        (_switching, 200, "filter(x)", ["rbpf(particles = 500)"]),
        (_grid(2), 10_000, "marginal(x)", [f"bp({_SWEEPS})", f"mean_field({_SWEEPS})"]),
        (_grid(2), 400, "marginal(x)", [f"double_loop({_SWEEPS})", f"gbp({_SWEEPS}, size = 16)"]),
        (
            _grid(2),
            400,
            "marginal(x)",
            [f"tree_ep({_SWEEPS})", f"structured_mean_field({_SWEEPS})"],
        ),
        (_grid(2), 900, "evidence()", ["mini_bucket(iterations = 2, size = 64)"]),
        (_grid(2), 2500, "marginal(x)", [f"gibbs({_DRAWS})", f"swendsen_wang({_DRAWS})"]),
        (_grid(2), 20_000, "map()", ["graph_cut"]),
        (_grid(5), 5000, "map()", ["alpha_expansion", "alpha_beta_swap", f"trws({_SWEEPS})"]),
        (_grid(5), 5000, "map()", ["icm", "annealing(iterations = 20)"]),
        (_hierarchy, 2000, "marginal()", [f"hmc({_DRAWS})", f"gibbs({_DRAWS})"]),
        (_hierarchy, 10_000, "marginal()", [f"vmp({_SWEEPS})"]),
        (_logistic, 5000, "marginal(x)", ["ep"]),
        (_logistic, 200, "marginal(x)", ["adf"]),
        (_logistic, 500, "marginal(x)", [f"metropolis({_DRAWS})", f"variational_mcmc({_DRAWS})"]),
        (_faint, 500, "marginal(a)", ["importance(draws = 1000)", f"data_driven_mcmc({_DRAWS})"]),
        (_mixture, 1000, "marginal(centre)", [f"collapsed_gibbs({_DRAWS})"]),
        (_learnt_mixture, 20_000, "fit()", [f"em({_SWEEPS}, restarts = 0)"]),
        (_partly_learnt, 10_000, "fit()", [f"variational_em({_SWEEPS}, restarts = 0)"]),
    ]
    for using in usings
}


def _each(first: str, line: str, last: str = "") -> Callable[[int, Generator], Written]:
    """A model with `line` repeated: `i` counts, `h` and `g` are earlier, `p` and `q` are random."""

    def write(count: int, rng: Generator) -> Written:
        lines = [
            line.format(i=i, h=i - 1, g=max(i - 3, 0), p=round(p, 3), q=round(1 - p, 3), y=y)
            for i, p, y in zip(
                range(1, count), rng.uniform(0.1, 0.9, count), rng.normal(size=count), strict=False
            )
        ]
        return "\n".join([first.replace("COUNT", str(count)), *lines, last]), {}

    return write


def _labelled(count: int, rng: Generator) -> Written:
    text = """
    type Shop
    data shop[N]: Shop
    data sales[N]: real
    var level[Shop]: real ~ Normal(0, 3)
    sales ~ Normal(level[shop], 1)"""
    shop = [f"shop {k}" for k in rng.permutation(2 * count) % count]
    return text, {"shop": shop, "sales": rng.normal(size=2 * count)}


STYLES = {
    "a statement for each coin": Workload(
        _each("x0 ~ Bernoulli(0.5)", "x{i} ~ Bernoulli(if x{h} and x{g} then {p} else 0.2)"), 200
    ),
    "a match for each variable": Workload(
        _each(
            "x0 ~ {a: 0.5, b: 0.5}",
            "x{i} ~ match x{h} {{ a => {{a: {p}, b: {q}}}, b => {{a: {q}, b: {p}}} }}",
        ),
        200,
    ),
    "a statement for each element": Workload(
        _each(
            "var x[COUNT]: bool\nx[0] ~ Bernoulli(0.5)",
            "x[{i}] ~ Bernoulli(if x[{h}] then {p} else 0.2)",
        ),
        200,
    ),
    "a statement for each Normal": Workload(
        _each(
            "x0 ~ Normal(0, 1)",
            "x{i} ~ Normal({p} * x{h}, 1)\ny{i} ~ Normal(x{i}, 1)\nobserve y{i} = {y}",
        ),
        100,
    ),
    "a statement for each observation": Workload(
        _each(
            "a ~ Normal(0, 1)\ns ~ HalfNormal(1)",
            "y{i} ~ Normal(a * {p}, s)\nobserve y{i} = {y}",
        ),
        100,
    ),
    "a call for each submodel": Workload(
        _each(
            "import noisy\nx0 ~ Bernoulli(0.5)", "x{i} ~ noisy_or([x{h}, x{g}], [{p}, {q}], 0.1)"
        ),
        50,
    ),
    "one large match": Workload(
        _each("k ~ DiscreteUniform(1..<COUNT)\nx ~ match k {", "{i} => {{a: {p}, b: {q}}}", "}"),
        1000,
    ),
    "many queries": Workload(
        _each(
            "var x[30]: bool\nx[0] ~ Bernoulli(0.5)\n"
            "for t in 1..<30 { x[t] ~ Bernoulli(if x[t-1] then 0.7 else 0.2) }",
            "query marginal(x[{i} % 29]) given x[29] ~ likelihood([{p}, {q}])",
        ),
        30,
    ),
    "many labels": Workload(_labelled, 10_000),
}

WORKLOADS = ALGORITHMS | STYLES
