"""The step's vector instructions, at sizes that end in every kind of short piece."""

import numpy as np
import pytest

from pgmlang.base.jit import compile_kernel
from pgmlang.inference.gaussian.step import ROUNDING, new_array, spread


@pytest.mark.parametrize("states", [1, 2, 3, 5, 8, 15, 21])
@pytest.mark.parametrize("gap", [False, True])
def test_a_compiled_step_keeps_the_joint_covariance(states, gap):
    rng, readings = np.random.default_rng(states), 3
    outputs = readings + states
    root, noise = rng.normal(size=(states, states)), rng.normal(size=(outputs, outputs))
    transition = rng.normal(size=(outputs, states))
    values = np.array([0.0, np.nan if gap else 0.0, 0.0])
    array = new_array(readings, states, outputs, smoothing=True)
    compile_kernel(spread)(root, transition, noise, values, array, ROUNDING)
    joint = np.block([[transition @ root, noise], [np.eye(states, states + outputs)]])
    joint[1] *= not gap
    square = array[:, : len(array)]
    np.testing.assert_allclose(square @ square.T, joint @ joint.T, atol=1e-11)
    assert not np.triu(array[:outputs], 1).any()
