"""Images large enough for their data to be read in blocks."""

import numpy as np
import pytest

import pgmlang

MODEL = """
data cost[N, N, 2]: real
var x[150, 140]: 0..1
for i in 0..<150, j in 0..<140 {{ energy cost[{row}, {column}, x[i, j]] }}
"""


@pytest.mark.parametrize(
    ("row", "column"),
    [("i + 3", "j + 1"), ("j", "i"), ("i", "i"), ("149 - i", "j"), ("i", "2 * j"), ("7", "i + j")],
)
def test_each_pixel_reads_its_own_cost(row, column):
    cost = np.random.default_rng(0).random((300, 300, 2))
    model = pgmlang.loads(MODEL.format(row=row, column=column), {"cost": cost})
    i, j = np.indices((150, 140))
    expected = cost[eval(f"{row}, {column}", {"i": i, "j": j})].argmin(axis=-1)
    assert np.array_equal(model.query("map()", using="graph_cut")["x"], expected)
