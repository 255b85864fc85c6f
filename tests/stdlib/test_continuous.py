"""Modules over real variables, against the same densities written out with SciPy."""

import numpy as np
import pytest
from scipy import stats

from tests.stdlib.models import log_density

normal = stats.norm.logpdf
START, MOVE = np.array([0.3, 0.7]), np.array([[0.9, 0.1], [0.4, 0.6]])


@pytest.fixture(params=range(2))
def rng(request):
    return np.random.default_rng(request.param)


def walk(values, start, start_sd, step_sd, drift=0):
    return normal(values[0], start, start_sd) + normal(np.diff(values), drift, step_sd).sum()


@pytest.mark.parametrize("steps", [1, 6])
def test_local_level(rng, steps):
    x = rng.normal(size=steps)
    model = f"import state_space\nvar x[{steps}]: real\nlocal_level(x, 2, 3, 0.5)"
    assert log_density(model, x=x) == pytest.approx(walk(x, 2, 3, 0.5))


def test_local_trend(rng):
    x, v = rng.normal(size=(2, 6))
    model = "import state_space\nvar x[6]: real\nvar v[6]: real\nlocal_trend(x, v, 2, 3, 0.5, 0.2)"
    expected = walk(x, 2, 3, 0.5, v[:-1]) + walk(v, 0, 3, 0.2)
    assert log_density(model, x=x, v=v) == pytest.approx(expected)


@pytest.mark.parametrize("period", [2, 4])
def test_seasonal(rng, period):
    s = rng.normal(size=9)
    model = f"import state_space\nvar s[9]: real\nseasonal(s, {period}, 3, 0.5)"
    sums = np.convolve(s, np.ones(period), "valid")
    expected = normal(s[: period - 1], 0, 3).sum() + normal(sums, 0, 0.5).sum()
    assert log_density(model, s=s) == pytest.approx(expected)


@pytest.mark.parametrize("directions", [1, 2, 3])
def test_constant_velocity(rng, directions):
    size, dt = 2 * directions, 0.5
    x = rng.normal(size=(4, size))
    model = f"""import state_space
        var x[4, {size}]: real
        constant_velocity(x, ones({size}), 4 * eye({size}), {dt}, 3)"""
    motion = np.kron([[1, dt], [0, 1]], np.eye(directions))
    noise = 3 * np.kron([[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]], np.eye(directions))
    steps = stats.multivariate_normal.logpdf(x[1:] - x[:-1] @ motion.T, cov=noise)
    assert log_density(model, x=x) == pytest.approx(normal(x[0], 1, 2).sum() + steps.sum())


@pytest.mark.parametrize("module", ["markov", "mixtures"])
@pytest.mark.parametrize("law", ["normal", "poisson"])
def test_hidden_states_with_numeric_outputs(rng, module, law):
    z = rng.integers(2, size=5)
    if law == "normal":
        kind, y, parameters = "real", rng.normal(size=5), "[-1, 2], [0.5, 3]"
        outputs = normal(y, np.array([-1, 2])[z], np.array([0.5, 3])[z])
    else:
        kind, y, parameters = "int", rng.integers(9, size=5), "[1.5, 6]"
        outputs = stats.poisson.logpmf(y, np.array([1.5, 6])[z])
    if module == "markov":
        name = "gaussian_hmm" if law == "normal" else "poisson_hmm"
        call = f"{name}(z, y, {START.tolist()}, {MOVE.tolist()}, {parameters})"
        prior = START[z[0]] * MOVE[z[:-1], z[1:]].prod()
    else:
        call, prior = f"{law}_mixture(z, y, {START.tolist()}, {parameters})", START[z].prod()
    model = f"import {module}\nvar z[5]: 0..1\nvar y[5]: {kind}\n{call}"
    assert log_density(model, z=z, y=y) == pytest.approx(np.log(prior) + outputs.sum())


def test_mvnormal_mixture(rng):
    z, y = rng.integers(2, size=4), rng.normal(size=(4, 2))
    means, covariances = [[0, 1], [2, -1]], [[[1, 0.5], [0.5, 2]], [[3, 0], [0, 0.25]]]
    model = f"""import mixtures
        var z[4]: 0..1
        var y[4, 2]: real
        mvnormal_mixture(z, y, {START.tolist()}, {means}, {covariances})"""
    expected = sum(
        np.log(START[k]) + stats.multivariate_normal.logpdf(point, means[k], covariances[k])
        for k, point in zip(z, y, strict=True)
    )
    assert log_density(model, z=z, y=y) == pytest.approx(expected)


def test_gaussian_channel(rng):
    b, y = rng.random(5) < 0.5, rng.normal(size=5)
    model = "import codes\nvar b[5]: bool\nvar y[5]: real\ngaussian_channel(b, y, 0.8)"
    assert log_density(model, b=b, y=y) == pytest.approx(normal(y, np.where(b, -1, 1), 0.8).sum())
