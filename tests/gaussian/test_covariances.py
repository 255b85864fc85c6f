"""The smoother on plain covariances, which long chains with gaps use."""

import numpy as np
import pytest

import pgmlang
from pgmlang.inference.gaussian import kalman
from tests.gaussian.dense import assert_close

SYSTEM = """
data A[N, N]: real
data push[T, N]: real
data G[N, N]: real
data H[M, N]: real
data R[M, M]: real
data y[T, M]: real
data prior: positive
var x[T, N]: real
x[0] ~ MvNormal(ones(N), prior * eye(N))
for t in 1..<T { x[t] ~ MvNormal(push[t] + A @ x[t-1], G @ transpose(G)) }
for t in 0..<T { y[t] ~ MvNormal(H @ x[t], R @ transpose(R)) }
"""
TWO_PARTS = """
data y[T]: real
data z[T]: real
var bias[T]: real
var x[T, 2]: real
bias[0] ~ Normal(1, 2)
x[0] ~ MvNormal(zeros(2), eye(2))
for t in 1..<T {
  bias[t] ~ Normal(0.9 * bias[t-1], 0.3)
  x[t] ~ MvNormal([x[t-1, 1], bias[t-1] - 0.5 * x[t-1, 0]], eye(2))
}
for t in 0..<T { y[t] ~ Normal(x[t, 0] + bias[t], 1) }
for t in 1..<T { z[t] ~ Normal(x[t, 1] - x[t-1, 1], 2) }
"""


def system(seed, size, seen, steps=40):
    rng = np.random.default_rng(seed)
    return {
        "A": 1.05 * np.linalg.qr(rng.normal(size=(size, size)))[0],
        "push": rng.normal(size=(steps, size)),
        "G": np.eye(size) + rng.normal(size=(size, size)) / size,
        "H": rng.normal(size=(seen, size)),
        "R": np.eye(seen) + rng.normal(size=(seen, seen)) / (2 * seen),
        "y": np.where(rng.random((steps, seen)) < 0.3, np.nan, rng.normal(size=(steps, seen))),
        "prior": 3.0,
    }


def agrees_with_square_roots(model, query, monkeypatch):
    """Returns whether plain covariances were used."""
    truth, finished = model.query(query, using="kalman"), []
    plain = kalman.KalmanStep._by_covariances
    monkeypatch.setattr(kalman, "_LONG_CHAIN", 10)
    monkeypatch.setattr(
        kalman.KalmanStep, "_by_covariances", lambda *a: (plain(*a), finished.append(True))[0]
    )
    found = model.query(query, using="kalman")
    assert_close(found.log_evidence, truth.log_evidence)
    for name, wanted in truth.marginals.items():
        assert_close(found[name].mean, wanted.mean)
        assert_close(found[name].sd / wanted.sd, np.ones_like(wanted.sd))
        if wanted.covariance is not None:
            assert_close(found[name].covariance, wanted.covariance)
    return bool(finished)


@pytest.mark.parametrize("query", ["marginal(x)", "filter(x)", "marginal(x[7])"])
@pytest.mark.parametrize(("size", "seen"), [(2, 1), (2, 3), (7, 2), (19, 9)])
def test_gaps_in_any_size_of_system(size, seen, query, monkeypatch):
    model = pgmlang.loads(SYSTEM, system(size, size, seen))
    assert agrees_with_square_roots(model, query, monkeypatch)


def test_variables_that_are_parts_of_the_state(monkeypatch):
    rng = np.random.default_rng(0)
    y, z = np.where(rng.random((2, 50)) < 0.3, np.nan, rng.normal(size=(2, 50)))
    z[0] = np.nan
    model = pgmlang.loads(TWO_PARTS, {"y": y, "z": z})
    assert agrees_with_square_roots(model, "marginal(x, bias)", monkeypatch)


@pytest.mark.parametrize("trouble", ["wide prior", "singular noise", "long gap", "changing"])
def test_square_roots_take_over_where_subtraction_would_lose_digits(trouble, monkeypatch):
    data, text = system(0, 3, 2), SYSTEM
    if trouble == "wide prior":
        data["prior"] = 1e16
    elif trouble == "singular noise":
        data["G"][:, 0] = 0
    elif trouble == "long gap":
        data["A"], data["y"][5:30] = 2 * data["A"], np.nan
    else:
        text = SYSTEM.replace("A @ x[t-1]", "push[t, 0] * (A @ x[t-1])")
    assert not agrees_with_square_roots(pgmlang.loads(text, data), "marginal(x)", monkeypatch)


def test_a_push_at_each_step_leaves_computed_noise_the_same_for_all(monkeypatch):
    lengths, advance = [], kalman.KalmanFilter.stretches

    def stretches(*arguments):
        for stretch in advance(*arguments):
            lengths.append(len(stretch[1].noises))
            yield stretch

    monkeypatch.setattr(kalman.KalmanFilter, "stretches", stretches)
    pgmlang.loads(SYSTEM, system(0, 3, 2)).query("marginal(x)", using="kalman")
    assert set(lengths) == {1}
