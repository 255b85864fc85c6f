"""How a time limit is shared out and reported."""

import numpy as np
import pytest

import pgmlang

GLASS = """
data w[N, N]: real
var s[N]: bool
for i in 0..<N, j in 0..<i { energy w[i, j] * (s[i] != s[j]) }
"""


def glass(size):
    return pgmlang.loads(GLASS, data={"w": np.random.default_rng(0).normal(size=(size, size))})


def test_a_named_algorithm_that_is_too_slow_gives_that_one_reason():
    with pytest.raises(pgmlang.NotConverged, match=r"evidence\(\): it would take about [^;]*$"):
        glass(36).query("evidence()", using="conditioning", time=1, memory="1GB")


def test_every_hard_row_of_a_batch_gets_a_turn():
    program = glass(70).compile("map()", using="branch_and_bound", time=3)
    with pytest.raises(pgmlang.NotConverged) as stopped:
        program.run_batch({"s[0]": [True, False, True]})
    assert np.isfinite(stopped.value.answer.log_score).all()
