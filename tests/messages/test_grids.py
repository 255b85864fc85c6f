"""Regions that the user lists, and wide grids that are read from their plates."""

import numpy as np
import pytest

import pgmlang
from pgmlang.views.tables.workspace import Workspace

GRID = """
data cost[H, W, L]: real
data tie[H, W]: real
var x[H, W]: 0..<L
for i in 0..<H, j in 0..<W {
  energy cost[i, j, x[i, j]]
  if i > 0 { energy tie[i, j] * (x[i, j] != x[i-1, j]) }
  if j > 0 { energy 0.3 * (x[i, j] > x[i, j-1]) }
}
"""


def grid(rows, columns, labels=2):
    random = np.random.default_rng(rows)
    cost, tie = random.normal(size=(rows, columns, labels)), random.random((rows, columns))
    return pgmlang.loads(GRID, {"cost": cost, "tie": tie})


@pytest.mark.parametrize("name", ["gbp", "double_loop"])
def test_listed_regions_that_form_a_junction_tree_are_exact(name):
    model, question = grid(4, 3), "marginal(x) given x[1, 1] = 1"
    found = model.query(question, using=f"{name}(regions = [x[0:2], [x[1], x[2, :]], x[2:]])")
    exact = model.query(question)
    assert found.log_evidence == pytest.approx(exact.log_evidence, abs=1e-6)
    assert found["x"].probs == pytest.approx(exact["x"].probs, abs=1e-5)


def test_listed_squares_are_the_loops():
    squares = ", ".join(f"x[{i}:{i + 2}, {j}:{j + 2}]" for i in range(3) for j in range(3))
    listed, loops = (
        grid(4, 4).query("evidence()", using=f"gbp(regions = {regions})")
        for regions in (f"[{squares}]", "loops")
    )
    assert listed.diagnostics["regions"] == 9
    assert listed.log_evidence == pytest.approx(loops.log_evidence, abs=1e-8)


@pytest.mark.parametrize(
    ("regions", "message"),
    [
        ("[[y]]", "y, which is no variable"),
        ("[[x[9, 0]]]", r"has the shape \[8, 8\]"),
        ("[[1, 2]]", "not a name"),
        ("[]", "empty"),
        ("[x]", "the regions that are listed need"),
        ("3", "or a list"),
    ],
)
def test_bad_regions(regions, message):
    with pytest.raises(pgmlang.Error, match=message):
        grid(8, 8).query("evidence()", using=f"gbp(regions = {regions})")


@pytest.mark.parametrize("labels", [2, 3])
@pytest.mark.parametrize("name", ["bp", "mean_field"])
def test_plates_give_what_tables_do(name, labels, monkeypatch):
    model, given = grid(48, 48, labels), {"x[3, 4]": 1}
    options = {"using": f"{name}(tolerance = 1e-10)", "given": given}
    by_tables = model.query("expect(x[3:5, 4] == 1)", **options)
    monkeypatch.delattr(Workspace, "add_factors")
    by_plates = grid(48, 48, labels).query("marginal(x[3:5, 4])", **options)
    assert by_plates.log_evidence == pytest.approx(by_tables.log_evidence, abs=1e-6)
    assert by_plates["x[3:5, 4]"].probs[:, 1] == pytest.approx(by_tables.value, abs=1e-7)
    assert by_tables.value[0] == 1


def test_plates_bear_zeros_that_rule_out_no_state(monkeypatch):
    text = GRID.replace("energy 0.3 * (x[i, j] > x[i, j-1])", "require x[i, j] + x[i, j-1] < 4")
    random = np.random.default_rng(0)
    data = {"cost": random.normal(size=(48, 48, 3)), "tie": random.random((48, 48))}
    general = "bp(tolerance = 1e-10, schedule = residual)"
    by_tables = pgmlang.loads(text, data).query("expect(x[3:5, 4] == 1)", using=general)
    monkeypatch.delattr(Workspace, "add_factors")
    by_plates = pgmlang.loads(text, data).query("marginal(x)", using="bp(tolerance = 1e-10)")
    assert by_plates.log_evidence == pytest.approx(by_tables.log_evidence, abs=1e-6)
    assert by_plates["x"].probs[3:5, 4, 1] == pytest.approx(by_tables.value, abs=1e-7)
