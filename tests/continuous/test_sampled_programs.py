"""Holds the samplers to the errors that they state, against quadrature and closed forms."""

import numpy as np
import pytest

import pgmlang
from tests.continuous import conjugates, linear, quadrature
from tests.continuous.errors import CHAINS, PARTICLES, WEIGHTED, scores
from tests.continuous.seeds import seeds

ALGORITHMS = None, *WEIGHTED, *CHAINS, "vmp"
RUNS = 12


def hold(make, using):
    """The code is generated once, for two sets of data and many seeds."""
    programs, found = [make(0), make(1)], {}
    print(programs[0].text, "using", using)
    for run in range(RUNS):
        try:
            for name, _, score in scores(programs[run % 2], using, run):
                found.setdefault(name, []).append(score)
        except (pgmlang.NotApplicable, pgmlang.NotConverged):
            assert using
            return
    for name, own in found.items():
        assert abs(np.mean(own)) < 4.5 / len(own) ** 0.5, f"{name} is biased"
        assert np.std(own) < 2, f"the error of {name} is understated"


@pytest.mark.parametrize("seed", seeds(2))
def test_against_quadrature(seed):
    hold(lambda sample: quadrature.Program(seed, sample), ALGORITHMS[seed % len(ALGORITHMS)])


@pytest.mark.parametrize("seed", seeds(1))
def test_against_dense_algebra(seed):
    program = linear.Program(seed + 1)
    algorithms = PARTICLES if program.sequence else ALGORITHMS[1:]
    if program.scales != "mixed":
        hold(lambda sample: program, algorithms[seed % len(algorithms)])


@pytest.mark.parametrize("seed", seeds(1))
def test_against_closed_forms(seed):
    using = ALGORITHMS[seed // 10 % len(ALGORITHMS)]
    hold(lambda sample: conjugates.Program(seed + 4, sample), using)
