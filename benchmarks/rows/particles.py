"""Likelihood weighting, a particle's step, and what Rao-Blackwellisation saves."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import pgmlang
from benchmarks.harness import Row, best_seconds, check_agreement
from benchmarks.inputs import Inputs
from benchmarks.peers import dynamax, figure_of
from benchmarks.peers.particles import volatility_means

_DRAWS, _PEER_DRAWS = 500_000, 5000
_STEPS = 200
_PARTICLES_LIBRARY = {1000: 81, 100_000: 40}  # nanoseconds for a particle's step
_DYNAMAX = 490
_VOLATILITY = """
data gain[T]: real
var h[T]: real
h[0] ~ Normal(-1, 0.8)
for t in 1..<T { h[t] ~ Normal(-1 + 0.95 * (h[t-1] + 1), 0.25) }
gain ~ Normal(0, exp(h / 2))
"""
_SWITCHING = """
data A[2, 4, 4]: real
data Q[4, 4]: real
data y[T, 2]: real
var turning[T]: 0..1
var x[T, 4]: real
turning[0] ~ Categorical([0.9, 0.1])
x[0] ~ MvNormal([0, 0, 2, 0], eye(4))
for t in 1..<T {
  turning[t] ~ Categorical(if turning[t-1] == 0 then [0.9, 0.1] else [0.2, 0.8])
  x[t] ~ MvNormal(A[turning[t]] @ x[t-1], Q)
}
for t in 0..<T { y[t] ~ Normal(x[t, 0:2], 0.5) }
"""


def _peer_weighting(path: str, evidence: dict[str, str | int]) -> float:
    """Seconds for a draw."""
    import pyagrum

    network = pyagrum.loadBN(path)

    def run() -> int:
        engine = pyagrum.WeightedSampling(network)
        engine.setEvidence(evidence)
        engine.setEpsilon(1e-300)
        engine.setMinEpsilonRate(1e-300)
        engine.setMaxIter(_PEER_DRAWS)
        engine.makeInference()
        return int(engine.nbrIterations())

    return best_seconds(run) / run()


def weighting(inputs: Inputs) -> Iterator[Row]:
    for network in (each for each in inputs.bayesian if each.name in ("alarm", "small")):
        model, given = pgmlang.load(network.path), network.evidence
        exact = model.query("evidence()", given=given).log_evidence
        using = f"likelihood_weighting(draws = {_DRAWS})"
        program = model.compile("marginal()", given=list(given), using=using, threads=1, seed=1)
        check_agreement(network.name, program.run(given).log_evidence, exact, 0.05)
        ours = best_seconds(partial(program.run, given)) / _DRAWS
        theirs = _peer_weighting(str(network.path), given)
        work = "A draw of likelihood weighting"
        yield Row(work, network.name, ours * 1e6, "pyAgrum", theirs * 1e6, 100, unit="µs")


def _nanoseconds(model: pgmlang.Model, query: str, name: str, particles: int) -> float:
    program = model.compile(query, using=f"{name}(particles = {particles})", threads=1, seed=1)
    return best_seconds(program.run, patience=1) / particles / _STEPS * 1e9


def particle_steps(_: Inputs) -> Iterator[Row]:
    rng, level, gains = np.random.default_rng(0), -1.0, []
    for shock, noise in rng.standard_normal((_STEPS, 2)):
        level = -1 + 0.95 * (level + 1) + 0.25 * shock
        gains.append(np.exp(level / 2) * noise)
    model = pgmlang.loads(_VOLATILITY, {"gain": gains})
    truth = model.query("filter(h)", using="particle_filter(particles = 100000)", seed=0)["h"].mean

    def measure(particles: int) -> float:
        means, seconds = volatility_means(gains, particles)
        check_agreement("volatility", means, truth, 10 / particles**0.5)
        return seconds / particles / _STEPS * 1e9

    for particles, stated in _PARTICLES_LIBRARY.items():
        ours = _nanoseconds(model, "filter(h)", "particle_filter", particles)
        what = f"stochastic volatility, {particles:,} particles"
        peer = figure_of("particles", partial(measure, particles), stated)
        yield Row("A particle's step", what, ours, *peer, 2, unit="ns")


def _switching_data() -> dict[str, np.ndarray]:
    cosine, sine = np.cos(0.3), np.sin(0.3)
    motions = np.tile(np.eye(4) + np.eye(4, k=2), (2, 1, 1))
    motions[1, 2:, 2:] = [[cosine, -sine], [sine, cosine]]
    rng, state, turning, seen = np.random.default_rng(0), np.array([0.0, 0, 2, 0]), 0, []
    for _ in range(_STEPS):
        seen.append(state[:2] + 0.5 * rng.standard_normal(2))
        turning = int(rng.random() < (0.1, 0.8)[turning])
        state = motions[turning] @ state + 0.1 * rng.standard_normal(4)
    return {"A": motions, "Q": 0.01 * np.eye(4), "y": np.array(seen)}


def rao_blackwellised(_: Inputs) -> Iterator[Row]:
    data, query, what = _switching_data(), "filter(turning, x)", "2 modes, state of 4"
    model = pgmlang.loads(_SWITCHING, data)
    truth = model.query(query, using="rbpf(particles = 20000)", seed=0)["x"].mean

    def measure() -> float:
        means, seconds = dynamax.switching_means(data, 1000)
        # Its filter draws every mode from the first one, so it agrees only within the noise.
        check_agreement("rbpf", np.sqrt(np.mean((means - truth) ** 2)), 0, 0.5)
        return seconds / 1000 / _STEPS * 1e9

    ours, peer = _nanoseconds(model, query, "rbpf", 1000), figure_of("dynamax", measure, _DYNAMAX)
    yield Row("An rbpf particle's step", what, ours, *peer, 4, unit="ns")

    def error(name: str, particles: int) -> float:
        using = f"{name}(particles = {particles})"
        means = [model.query(query, using=using, seed=seed)["x"].mean for seed in range(1, 4)]
        return float(np.sqrt(np.mean(np.square(np.array(means) - truth))))

    plain = 30_000
    goal = error("particle_filter", plain)
    enough = next(
        count for count in (200, 300, 500, 1000, 3000, 10_000) if error("rbpf", count) <= goal
    )
    ours, theirs = (
        _nanoseconds(model, query, name, count) * count * _STEPS / 1e9
        for name, count in (("rbpf", enough), ("particle_filter", plain))
    )
    yield Row(f"rbpf to an error of {goal:.2g}", what, ours, "our particle_filter", theirs, 10)


BENCHMARKS = {"weighting": weighting, "particles": particle_steps, "rbpf": rao_blackwellised}
