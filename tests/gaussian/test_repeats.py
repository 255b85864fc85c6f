"""Noise-free readings that repeat each other."""

import pytest
from scipy.stats import multivariate_normal, norm

import pgmlang

# Both readings of a pair share one noise, so each pair gives x[1] - x[0] exactly.
PAIRS = """
data y[N, 2]: real
var x[2]: real ~ Normal(0, 1)
for n in 0..<N { y[n] ~ MvNormal(x, [[1, 1], [1, 1]]) }
"""


@pytest.mark.parametrize("using", ["gaussian", "kalman"])
def test_a_repeat_adds_nothing(using):
    answer = pgmlang.loads(PAIRS, data={"y": [[1, 2], [2, 3]]}).query("marginal(x)", using=using)
    # The gap is 1, so x[0] ~ Normal(-1/2, variance = 1/2), and it is read as 1 and as 2.
    assert answer["x"].mean == pytest.approx([0.5, 1.5])
    assert answer["x"].sd == pytest.approx([0.5, 0.5])
    firsts = multivariate_normal.logpdf([1, 2], [-0.5, -0.5], [[1.5, 0.5], [0.5, 1.5]])
    assert answer.log_evidence == pytest.approx(norm.logpdf(1, 0, 2**0.5) + firsts)


def test_repeats_that_disagree_are_impossible():
    with pytest.raises(pgmlang.ImpossibleEvidence):
        pgmlang.loads(PAIRS, data={"y": [[1, 2], [2, 4]]}).query("marginal(x)", using="gaussian")
