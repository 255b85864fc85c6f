"""Each closed-form mean and variance, against SciPy."""

import pytest
from scipy import stats

import pgmlang


@pytest.mark.parametrize(
    ("law", "truth"),
    [
        ("Laplace(1, k)", stats.laplace(1, 3)),
        ("LogNormal(1, k / 6)", stats.lognorm(0.5, scale=2.718281828459045)),
        ("Exponential(k)", stats.expon(scale=1 / 3)),
        ("Gamma(2, scale = k)", stats.gamma(2, scale=3)),
        ("Beta(2, k)", stats.beta(2, 3)),
        ("Uniform(1, k)", stats.uniform(1, 2)),
        ("Geometric(1 / k)", stats.geom(1 / 3, loc=-1)),
        ("NegativeBinomial(4, 1 / k)", stats.nbinom(4, 1 / 3)),
    ],
)
def test_a_draw_with_finite_parents_has_exact_moments(law, truth):
    answer = pgmlang.loads(f"k ~ {{2: 0, 3: 1}}\ny ~ {law}").query("marginal(y)")
    assert answer.quality == "exact"
    assert (answer["y"].mean, answer["y"].sd) == pytest.approx((truth.mean(), truth.std()))
