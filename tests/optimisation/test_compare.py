import json

import numpy as np
import pytest

import pgmlang
from pgmlang.cli import main

LOOP = """
var x[3]: bool
energy 0.3 * x[0]
for i in 0..<3 { energy (1 + i) * (x[i] == x[(i + 1) % 3]) }
"""


def test_differences_are_from_the_exact_answer():
    model = pgmlang.loads(LOOP)
    comparison = model.compare("marginal(x)", using="bp")
    exact, loopy = (model.query("marginal(x)", using=name) for name in ("enumeration", "bp"))
    gaps = np.abs(exact["x"].probs - loopy["x"].probs)[:, 0]
    assert comparison.reference.answer.quality == "exact"
    assert gaps.max() > 1e-3
    assert comparison["bp"].differences == pytest.approx(
        {
            "mean_tv": gaps.mean(),
            "max_tv": gaps.max(),
            "log_evidence": abs(exact.log_evidence - loopy.log_evidence),
        }
    )


def test_the_command_tabulates_what_applies_and_says_why_the_rest_do_not(tmp_path, capsys):
    (path := tmp_path / "loop.pgm").write_text(LOOP + "query map()")
    assert main(["compare", str(path), "--json", "-o", str(tmp_path / "table.txt")]) == 0
    (found,) = json.loads(capsys.readouterr().out)["comparisons"]
    results = {result["algorithm"]: result for result in found["results"]}
    assert found["reference_is_exact"]
    assert results["elimination"]["log_score"] == pytest.approx(-1)
    assert results["icm"]["differences"]["log_score"] == pytest.approx(
        -1 - results["icm"]["log_score"]
    )
    assert "not submodular" in found["declined"]["graph_cut"]
    assert "annealing" in (tmp_path / "table.txt").read_text()


def test_impossible_evidence_is_an_error_and_not_a_table():
    with pytest.raises(pgmlang.ImpossibleEvidence):
        pgmlang.loads(LOOP + "require x[0]").compare("map()", {"x[0]": False})
