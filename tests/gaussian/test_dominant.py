"""Means of large fields by conjugate gradients must be as good as a factor's."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

import pgmlang
from pgmlang.inference.gaussian import proposals

SIDE = 40
FIELD = """
data reading[H, W]: real
data noise[H, W]: positive
data tie[H, W]: real
var height[H, W]: real
reading ~ Normal(height, noise)
for i in 0..<H, j in 0..<W {
  if i > 0 { energy tie[i, j] / 2 * (height[i, j] - height[i-1, j])^2 }
  if j > 0 { energy tie[i, j] / 2 * (height[i, j] + height[i, j-1])^2 }
}
"""


def field(kind):
    rng = np.random.default_rng(0)
    reading, tie = rng.normal(size=(SIDE, SIDE)), rng.random((SIDE, SIDE))
    noise = rng.uniform(0.3, 1, (SIDE, SIDE))
    if kind == "outlier":
        reading[0, 0] = 1e18
    elif kind == "tiny":
        reading *= 1e-200
    elif kind == "precise":
        noise[::7, ::5] = 1e-9
    elif kind == "loose":
        noise[:] = 1e3
    return {"reading": reading, "noise": noise, "tie": tie}


def direct_means(reading, noise, tie):
    shifted, same = sparse.eye(SIDE - 1, SIDE, 1), sparse.eye(SIDE - 1, SIDE)
    down = sparse.kron(shifted - same, sparse.eye(SIDE))
    across = sparse.kron(sparse.eye(SIDE), shifted + same)
    precision = sparse.diags(noise.ravel() ** -2)
    for rows, weights in (down, tie[1:]), (across, tie[:, 1:]):
        precision = precision + rows.T @ sparse.diags(weights.ravel()) @ rows
    return spsolve(precision.tocsc(), (reading / noise**2).ravel()).reshape(SIDE, SIDE)


@pytest.mark.parametrize("kind", ["plain", "outlier", "tiny", "precise", "loose"])
def test_means_are_those_of_a_direct_solve(kind, monkeypatch):
    data, settled, settle = field(kind), [], proposals.settled_means
    model = pgmlang.loads(FIELD, data)
    factorised = model.query("map()", using="gaussian")
    monkeypatch.setattr(proposals, "_LARGE_FIELD", 100)
    monkeypatch.setattr(
        proposals, "settled_means", lambda *given: settled.append(settle(*given)) or settled[-1]
    )
    answer = pgmlang.loads(FIELD, data).query("map()", using="gaussian")
    assert answer.quality == "exact"
    assert any(settled) == (kind != "loose")
    floor = 1e-9 if kind == "loose" else 1e-212 if kind == "tiny" else 1e-12
    assert answer["height"] == pytest.approx(direct_means(**data), rel=1e-11, abs=floor)
    assert answer.log_score == pytest.approx(factorised.log_score, rel=1e-12)
