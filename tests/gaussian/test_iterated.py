"""Fields whose factor does not fit, against the inverse of their precision."""

import numpy as np
import pytest
from scipy.special import ndtr

import pgmlang
from pgmlang.base.errors import ModelError

SIZE, MEMORY = 1200, "6 MB"
FIELD = """
data y[N]: real
data pair[E, 2]: 0..<N
data slack[E]: real
data noise: real
var x[N]: real
y ~ Normal(x, noise)
for e in 0..<E { energy ((x[pair[e, 0]] - x[pair[e, 1]]) / slack[e])^2 / 2 }
"""


def field(noise=1.0, hub=False, spread=0.0, level=0.0):
    """A random graph's data, with the true mean and covariance."""
    rng = np.random.default_rng(1)
    first = np.tile(np.arange(SIZE), 3)
    pair = np.column_stack([first, (first + rng.integers(1, SIZE, len(first))) % SIZE])
    if hub:
        pair = np.vstack([pair, np.column_stack([first[1:SIZE], 0 * first[1:SIZE]])])
    slack, y = rng.lognormal(0, spread, len(pair)), level + rng.normal(0, noise, SIZE)
    design = (np.eye(SIZE)[pair[:, 0]] - np.eye(SIZE)[pair[:, 1]]) / slack[:, None]
    covariance = np.linalg.inv(design.T @ design + np.eye(SIZE) / noise**2)
    data = {"y": y, "pair": pair, "slack": slack, "noise": noise}
    return data, level + covariance @ (y - level) / noise**2, covariance


def ask(data, question, text=FIELD, **options):
    answer = pgmlang.loads(text, data).query(question, memory=MEMORY, **{"seed": 0} | options)
    assert (answer.algorithms, answer.quality) == (["gaussian"], "approximate")
    assert answer.converged
    assert answer.log_evidence is None
    return answer


@pytest.fixture(scope="module")
def plain():
    return field()


@pytest.mark.parametrize(
    "kind", [{}, {"noise": 30}, {"noise": 1e4}, {"hub": True}, {"spread": 0.7}, {"level": 1e7}]
)
def test_every_marginal_is_within_the_stated_errors(kind):
    data, mean, covariance = field(**kind)
    answer, sd = ask(data, "marginal(x)"), np.sqrt(covariance.diagonal())
    stated, misses = answer.diagnostics, answer["x"].sd / sd - 1
    assert np.abs((answer["x"].mean - mean) / sd).max() < stated["mean_error"] + 1e-7 < 1e-4
    assert np.abs(misses).max() < 4.5 * stated["sd_error"] <= 0.045
    assert abs(misses.mean()) < stated["sd_error"]


def test_the_threads_change_nothing(plain):
    one, two = (ask(plain[0], "marginal(x)", threads=threads)["x"] for threads in (1, 2))
    assert np.array_equal(one.sd, two.sd)


def test_a_few_elements_are_solved_for(plain):
    data, mean, covariance = plain
    answer = ask(data, "marginal(x[7])")
    assert "draws" not in answer.diagnostics
    assert answer["x[7]"].sd == pytest.approx(covariance[7, 7] ** 0.5, rel=1e-6)
    chosen = data["pair"][0]
    joint = ask(data, f"joint(x[{chosen[0]}], x[{chosen[1]}])").joint
    assert joint.covariance == pytest.approx(covariance[np.ix_(chosen, chosen)], rel=1e-5)
    assert ask(data, "map(x)").assignment["x"] == pytest.approx(mean, abs=1e-6)


def test_expectations(plain):
    data, mean, covariance = plain
    above = ndtr(mean / np.sqrt(covariance.diagonal()))
    assert ask(data, "expect(x[3] > 0)").value == pytest.approx(above[3], abs=1e-6)
    assert ask(data, "expect(x > 0)").value == pytest.approx(above, abs=0.01)
    square = mean.sum() ** 2 + covariance.sum()
    assert ask(data, "expect(sum(x)^2)").value == pytest.approx(square, rel=1e-6)


def test_draws_vary_together_as_they_should(plain):
    data, mean, covariance = plain
    apart = ask(data, "sample(x, n = 200)").draws["x"] - mean
    whitened = np.linalg.solve(np.linalg.cholesky(covariance), apart.T)
    assert whitened.var() == pytest.approx(1, abs=4.5 * (2 / whitened.size) ** 0.5)
    assert apart.sum(axis=1).var() == pytest.approx(covariance.sum(), rel=0.45)


@pytest.mark.parametrize(
    "instead", ["y ~ Normal(0, noise)", "for i in 0..<N { energy -(x[i] - y[i])^2 / noise }"]
)
def test_a_field_that_nothing_pins_down_is_refused(plain, instead):
    with pytest.raises(ModelError, match="nothing pins down x"):
        ask(plain[0], "map(x)", FIELD.replace("y ~ Normal(x, noise)", instead))
