"""Kalman smoothing beside statsmodels, a stream beside filterpy, and a field beside CHOLMOD."""

from collections.abc import Iterator

import numpy as np

import pgmlang
from benchmarks.harness import Row, best_seconds, check_agreement
from benchmarks.inputs import Inputs

_STEPS = 100_000
_UPDATES = 2000
_SIDE = 500
_SYSTEM = """
data A[N, N]: real
data Q[N, N]: real
data H[M, N]: real
data y[T, M]: real
var x[T, N]: real
x[0] ~ MvNormal(zeros(N), eye(N))
for t in 1..<T { x[t] ~ MvNormal(A @ x[t-1], Q) }
for t in 0..<T { y[t] ~ MvNormal(H @ x[t], eye(M)) }
"""
_FIELD = """
data reading[H, W]: real
var height[H, W]: real
reading ~ Normal(height, 0.5)
for i in 0..<H, j in 0..<W {
  if i > 0 { energy 2 * (height[i, j] - height[i-1, j])^2 }
  if j > 0 { energy 2 * (height[i, j] - height[i, j-1])^2 }
}
"""


def _system(size: int, steps: int, gaps: float = 0.0) -> dict[str, np.ndarray]:
    rng, seen = np.random.default_rng(size), max(1, size // 2)
    root, readings = rng.normal(size=(size, size)) / size**0.5, rng.normal(size=(steps, seen))
    readings[rng.random(steps) < gaps] = np.nan
    return {
        "A": 0.95 * np.linalg.qr(rng.normal(size=(size, size)))[0],
        "Q": 0.1 * (root @ root.T + np.eye(size)),
        "H": rng.normal(size=(seen, size)),
        "y": readings,
    }


def kalman(_: Inputs) -> Iterator[Row]:
    """Gaps keep either side from settling into a steady state."""
    for size, gaps in [(1, 0), (4, 0), (16, 0), (1, 0.1), (4, 0.1), (16, 0.1)]:
        yield _smoothing(_system(size, _STEPS, gaps), f"state of {size}" + ", gaps" * (gaps > 0))


def _smoothing(data: dict[str, np.ndarray], name: str) -> Row:
    from statsmodels.tsa.statespace import kalman_smoother as peer

    seen, size = data["H"].shape
    smoother = peer.KalmanSmoother(seen, size)
    smoother.bind(data["y"].copy())
    smoother["design"], smoother["obs_cov"] = data["H"], np.eye(seen)
    smoother["transition"], smoother["state_cov"] = data["A"], data["Q"]
    smoother["selection"] = np.eye(size)
    smoother.initialize_known(np.zeros(size), np.eye(size))
    smoother.smoother_output = peer.SMOOTHER_STATE | peer.SMOOTHER_STATE_COV
    program = pgmlang.loads(_SYSTEM, data).compile("marginal(x)", threads=1)
    ours, theirs = program.run()["x"], smoother.smooth()
    check_agreement(name, ours.mean, theirs.smoothed_state.T, 1e-6)
    check_agreement(name, ours.covariance, theirs.smoothed_state_cov.T, 1e-6)
    del ours, theirs
    seconds = best_seconds(lambda: program.run()["x"]), best_seconds(smoother.smooth)
    return Row("Kalman filter and smoother", name, seconds[0], "statsmodels", seconds[1], 5)


def kalman_stream(_: Inputs) -> Iterator[Row]:
    from filterpy.kalman import KalmanFilter

    data = _system(4, _UPDATES)
    readings = data.pop("y")
    peer = KalmanFilter(4, 2)
    peer.F, peer.Q, peer.H = data["A"], data["Q"], data["H"]
    stream = pgmlang.loads(_SYSTEM, data | {"y": readings}).stream("filter(x)")

    def ours() -> np.ndarray:
        for reading in readings:
            answer = stream.update(y=reading)
        return answer["x"].mean

    def theirs() -> np.ndarray:
        for reading in readings:
            peer.predict()
            peer.update(reading)
        return peer.x.ravel()

    check_agreement("a stream", ours(), theirs(), 1e-9)
    seconds = best_seconds(ours) / _UPDATES, best_seconds(theirs) / _UPDATES
    yield Row("`stream.update`", "state of 4", seconds[0], "filterpy", seconds[1], 2)


def gaussian_field(_: Inputs) -> Iterator[Row]:
    """We start from the loaded model, and CHOLMOD from the finished precision matrix."""
    from cvxopt import cholmod, matrix, spmatrix
    from scipy import sparse

    reading, name = np.random.default_rng(0).normal(size=(_SIDE, _SIDE)), f"{_SIDE} x {_SIDE}"
    steps = sparse.eye(_SIDE - 1, _SIDE) - sparse.eye(_SIDE - 1, _SIDE, 1)
    precision = 4 * (sparse.kronsum(steps.T @ steps, steps.T @ steps) + sparse.eye(reading.size))
    lower = sparse.tril(precision).tocoo()
    stated = spmatrix(lower.data, lower.row.tolist(), lower.col.tolist())
    model = pgmlang.loads(_FIELD, {"reading": reading})

    def theirs() -> np.ndarray:
        side = matrix(4 * reading.ravel())
        cholmod.linsolve(stated, side)
        return np.reshape(side, reading.shape)

    def ours() -> np.ndarray:
        return model.query("map()", threads=1)["height"]

    check_agreement("a field", ours(), theirs(), 1e-9)
    yield Row("Means of a field", name, best_seconds(ours), "CHOLMOD", best_seconds(theirs), 2)
    seconds = best_seconds(lambda: model.query("marginal(height)", threads=1)["height"])
    yield Row("Every variance of a field", name, seconds, "the limit", 3, 1)


BENCHMARKS = {"kalman": kalman, "kalman_stream": kalman_stream, "gaussian_field": gaussian_field}
