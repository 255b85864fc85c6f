"""A step of the extended and the unscented Kalman filter."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import pgmlang
from benchmarks.harness import Row, best_seconds, check_agreement
from benchmarks.inputs import Inputs
from benchmarks.peers import dynamax, figure_of

_STEPS = 100_000
_CHECKED = 200
_DYNAMAX = {"ekf": 2.6, "ukf": 3.5}  # microseconds a step
_MOTION = np.array([[0.99, 0, 1, 0], [0, 0.99, 0, 1], [0, 0, 0.9, 0], [0, 0, 0, 0.9]])
_SHAKE = np.diag([0.25, 0.25, 0.01, 0.01])
_BLUR = np.diag([1.0, 1e-4])
_RADAR = """
data echo[T, 2]: real
data A[4, 4]: real
data Q[4, 4]: real
data R[2, 2]: real
var x[T, 4]: real
x[0] ~ MvNormal(zeros(4), eye(4))
for t in 1..<T { x[t] ~ MvNormal(A @ x[t-1], Q) }
for t in 0..<T {
  echo[t] ~ MvNormal([norm(x[t, 0:2] + 100), atan2(x[t, 1] + 100, x[t, 0] + 100)], R)
}
"""


def _polar(state: np.ndarray) -> np.ndarray:
    east, north = state[:2] + 100
    return np.array([np.hypot(east, north), np.arctan2(north, east)])


def _echoes() -> np.ndarray:
    rng, state, echoes = np.random.default_rng(0), np.zeros(4), np.empty((_STEPS, 2))
    for step, shock in enumerate(rng.standard_normal((_STEPS, 4)) @ np.sqrt(_SHAKE)):
        state = _MOTION @ state + shock
        echoes[step] = _polar(state)
    return echoes + rng.standard_normal((_STEPS, 2)) @ np.sqrt(_BLUR)


def _filterpy_means(echoes: np.ndarray) -> np.ndarray:
    from filterpy.kalman import ExtendedKalmanFilter

    def slopes(state: np.ndarray) -> np.ndarray:
        (east, north), reach = state[:2] + 100, _polar(state)[0]
        return np.array([[east, north, 0, 0], [-north / reach, east / reach, 0, 0]]) / reach

    peer, means = ExtendedKalmanFilter(4, 2), []
    peer.x, peer.F, peer.Q, peer.R = np.zeros(4), _MOTION, _SHAKE, _BLUR
    for echo in echoes:
        peer.update(echo, slopes, _polar)
        means.append(peer.x.copy())
        peer.predict()
    return np.array(means)


def _dynamax_microseconds(name: str, data: dict[str, np.ndarray], ours: np.ndarray) -> float:
    theirs, seconds = dynamax.radar_means(name, data)
    check_agreement(name, ours, theirs, 0.05)  # it adds a little to each variance
    return seconds / _STEPS * 1e6


def nonlinear_filters(_: Inputs) -> Iterator[Row]:
    data = {"echo": _echoes(), "A": _MOTION, "Q": _SHAKE, "R": _BLUR}
    model, truth = pgmlang.loads(_RADAR, data), _filterpy_means(data["echo"][:_CHECKED])
    for name, tolerance in (("ekf", 1e-8), ("ukf", 0.05)):
        program = model.compile("filter(x)", using=name, threads=1)
        means = program.run().marginals["x"].mean
        check_agreement(name, means[:_CHECKED], truth, tolerance)
        ours = best_seconds(program.run, patience=1) / _STEPS * 1e6
        measure = partial(_dynamax_microseconds, name, data, means)
        peer = figure_of("dynamax", measure, _DYNAMAX[name])
        yield Row(f"A step of {name}", "radar, state of 4", ours, *peer, 3, unit="µs")


BENCHMARKS = {"nonlinear": nonlinear_filters}
