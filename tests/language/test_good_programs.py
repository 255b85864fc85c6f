"""Each query in good/ is followed by its answer, worked out from the model and not recorded."""

import math
import re
from pathlib import Path

import numpy as np
import pytest

import pgmlang

PROGRAMS = sorted((Path(__file__).parent / "good").glob("*.pgm"))


def value_of(answer):
    found = answer.to_dict()
    if "value" in found:
        return found["value"]
    [marginal] = found["marginals"].values()
    return marginal["probs"]


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_answers(path):
    model = pgmlang.load(path)
    text = path.read_text()
    asked = re.findall(r"^query (.*?) *# => (.*)$", text, re.MULTILINE)
    assert len(asked) == text.count("\nquery ") > 0
    for query, written in asked:
        expected = eval(written, {"exp": math.exp})
        found = value_of(model.query(query))
        assert np.shape(found) == np.shape(expected), query
        np.testing.assert_allclose(found, expected, atol=1e-12, err_msg=query)
