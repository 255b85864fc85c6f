"""Pictures, notebook views, frames, graphs and pickles."""

import json
import pickle
import re
import shutil
import sys
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from pygments.token import Error, Keyword, Name

import pgmlang
from pgmlang.cli import main
from pgmlang.report.highlighting import PgmLexer
from pgmlang.syntax.lexer import RESERVED, SOFT_KEYWORDS
from tests.queries.truth import Truth, bernoulli

ROOT = Path(__file__).parents[2]
HOSTILE = "<b>$x^$&\\N"
TEXT = """
type Team = {ants, bees}
`<b>$x^$&\\\\N` ~ {"<i>": 0.3, plain: 0.7}
var strong[Team]: bool ~ Bernoulli(if `<b>$x^$&\\\\N` == plain then 0.2 else 0.9)
var spin[3, 4]: bool
for i in 1..<3, j in 0..<4 { energy spin[i, j] != spin[i-1, j] }
var level[30]: real
level[0] ~ Normal(0, 1)
for t in 1..<30 { level[t] ~ Normal(level[t-1], 1) }
"""


@pytest.fixture(scope="module")
def model():
    return pgmlang.loads(TEXT)


def test_each_target_gets_the_picture_that_suits_it(model, tmp_path):
    answer = model.query("marginal()")
    figure = answer.plot(tmp_path / "answer.svg")
    panels = {axes.get_title(): axes for axes in figure.get_axes()}
    assert [bar.get_width() for bar in panels[HOSTILE].patches] == pytest.approx([0.3, 0.7])
    assert panels["P(spin = true)"].images[0].get_array().shape == (3, 4)
    band = panels["level: 95% interval"].collections[0].get_paths()[0].vertices
    assert band[:, 1].max() == pytest.approx(1.959964 * 30**0.5)
    assert (tmp_path / "answer.svg").read_text().startswith("<?xml")


@pytest.mark.parametrize(
    "question",
    ["map()", "joint(strong)", "joint(level[0], level[1])", "sample(n = 20)", "evidence()"],
)
def test_every_question_has_every_view(model, question, tmp_path):
    answer = model.query(question, seed=1)
    assert answer.plot(tmp_path / "answer.png").get_axes()
    assert "<b>$" not in answer._repr_html_()
    assert len(answer.to_frame())
    assert answer.to_xarray().attrs["query"] == question
    assert str(pickle.loads(pickle.dumps(answer))) == str(answer)


def test_an_image_of_labels_is_summarised_and_keyed_by_its_states(tmp_path):
    text = "var x[6, 6]: {1, 5, 7}\nfor i in 0..<6, j in 0..<6 { energy abs(x[i, j] - 1.2 - i) }"
    answer = pgmlang.loads(text).query("map()")
    tallies = re.findall(r"x = (\d) +in (\d+) elements", str(answer))
    assert dict(tallies) == {"1": "12", "5": "18", "7": "6"}
    [image] = answer.plot(tmp_path / "labels.png").get_axes()[0].images
    assert image.get_array()[:, 0].tolist() == [0, 0, 1, 1, 1, 2]
    assert [label.get_text() for label in image.colorbar.ax.get_yticklabels()] == ["1", "5", "7"]


def test_a_table_is_drawn_with_its_labels(tmp_path):
    text = "type Sky = {sun, fog, rain}\nvar x[Sky, 1990..1991]: bool ~ Bernoulli(0.7)"
    axes = pgmlang.loads(text).query("map()").plot(tmp_path / "table.png").get_axes()[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["sun", "fog", "rain"]
    assert [label.get_text() for label in axes.get_xticklabels()] == ["1990", "1991"]


def test_labelled_arrays_and_frames(model):
    answer = model.query("marginal(strong, level)")
    expected = 0.7 * 0.2 + 0.3 * 0.9
    data = answer.to_xarray()
    assert float(data["strong"].sel(Team="bees", strong_state=True)) == pytest.approx(expected)
    assert float(data["level"].sel(moment="sd")[3]) == pytest.approx(2)
    frame = answer.to_frame().set_index(["variable", "state"])
    assert frame["value"].to_dict()["strong[bees]", "true"] == pytest.approx(expected)


def test_a_models_graph_and_plates(model):
    graph = model.to_networkx()
    assert {(HOSTILE, "strong"), ("level", "level"), ("spin", 0)} == set(graph.edges)
    source = model.plot().source
    assert source.count("subgraph cluster") == 4
    assert r'"<b>$x^$&amp;\\N"' in source
    assert "&lt;b&gt;" in model._repr_html_()


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_a_name_reaches_a_drawing_as_text(model, tmp_path):
    model.plot(tmp_path / "model.svg")
    assert "&lt;b&gt;$x^$&amp;\\N" in (tmp_path / "model.svg").read_text()


def test_a_plans_tree_has_the_running_intersection_property():
    plan = pgmlang.load(ROOT / "examples/diagnosis.pgm").compile("marginal()").plan
    tree = plan.to_networkx()
    assert nx.is_tree(tree)
    assert max(map(len, tree)) == plan.steps[0].width + 1
    for name in plan.steps[0].variables:
        assert nx.is_connected(tree.subgraph(clique for clique in tree if name in clique))
    assert plan.plot().source.count("shape=box") == len(tree)


def test_pictures_from_the_command_line(tmp_path, capsys, monkeypatch):
    model = str(ROOT / "examples/diagnosis.pgm")
    assert main(["run", model, "--plot", str(tmp_path / "a.png")]) == 0
    assert main(["compile", model, "--plot", str(tmp_path / "b.dot")]) == 0
    assert main(["draw", model, str(tmp_path / "c.dot")]) == 0
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert "battery" in (tmp_path / "b.dot").read_text()
    assert "battery" in (tmp_path / "c.dot").read_text()
    capsys.readouterr()
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(["run", model, "--plot", str(tmp_path / "d.png")]) == 2
    assert capsys.readouterr() == ("", "error: plotting needs matplotlib: pip install matplotlib\n")


def test_pickles_need_none_of_the_files(tmp_path):
    (tmp_path / "parts.pgm").write_text("def noisy(x) = Bernoulli(0.1 + 0.8 * x)")
    (tmp_path / "seen.csv").write_text("seen\ntrue\ntrue\n")
    (tmp_path / "model.pgm").write_text("""
        import "parts.pgm"
        data seen[N]: bool from "seen.csv"
        ill ~ Bernoulli(0.5)
        seen ~ noisy(ill)
        other ~ noisy(ill)
        query chance = expect(ill) using enumeration
    """)
    model = pgmlang.load(tmp_path / "model.pgm")
    saved = pickle.dumps((model, model.compile(model.queries[0], given=["other"])))
    shutil.rmtree(tmp_path)
    model, program = pickle.loads(saved)
    assert model.run()["chance"].value == pytest.approx(81 / 82)
    answer = program.run({"other": False})
    assert (answer.name, answer.algorithms) == ("chance", ["enumeration"])
    assert answer.value == pytest.approx(0.9)


def test_an_explanation_agrees_with_enumeration():
    model = pgmlang.loads("""
        ill ~ Bernoulli(0.2)
        cough ~ Bernoulli(0.3 + 0.4 * ill)
        fever ~ Bernoulli(0.1 + 0.8 * ill)
        scan ~ Bernoulli(0.05 + 0.9 * ill)
        luck ~ Bernoulli(0.5)
    """)

    def truth(**seen):
        def weight(ill, cough, fever, scan):
            mass = bernoulli(ill, 0.2) * bernoulli(cough, 0.3 + 0.4 * ill)
            mass *= bernoulli(fever, 0.1 + 0.8 * ill) * bernoulli(scan, 0.05 + 0.9 * ill)
            return mass * (seen.get("cough", cough) == cough) * (seen.get("fever", fever) == fever)

        return Truth(weight, **dict.fromkeys(["ill", "cough", "fever", "scan"], (0, 1)))

    def entropy(function):
        return -sum(p * np.log2(p) for p in truth(cough=1, fever=1).distribution(function).values())

    found = model.explain("ill", {"cough": True, "fever": True})
    both, one = (t.mean(lambda ill, **_: ill) for t in (truth(cough=1, fever=1), truth(cough=1)))
    assert found.observations[0].variable == "fever"
    assert found.observations[0].shift == pytest.approx(both - one)
    shared = entropy(lambda ill, **_: ill) + entropy(lambda scan, **_: scan)
    shared -= entropy(lambda ill, scan, **_: (ill, scan))
    bits = {each.variable: each.bits for each in found.candidates}
    assert bits == pytest.approx({"scan": shared, "luck": 0})


def test_views_in_a_real_kernel():
    from nbclient import NotebookClient
    from nbformat.v4 import new_code_cell, new_notebook

    cells = [
        f"import pgmlang\nmodel = pgmlang.loads({TEXT!r})\nmodel",
        "model.compile('marginal(strong)').plan",
        "answer = model.query()\nanswer",
        "answer.plot();",
    ]
    notebook = new_notebook(cells=[new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, timeout=120).execute()
    shown = [cell.outputs[-1]["data"] for cell in notebook.cells]
    for output in shown[:3]:
        assert "&lt;b&gt;$x" in output["text/html"]
        assert "<i>" not in output["text/html"]
    assert "image/png" in shown[3]


def test_highlighting():
    for path in [*ROOT.glob("examples/*.pgm"), *ROOT.glob("stdlib/*.pgm")]:
        assert Error not in dict(PgmLexer().get_tokens(path.read_text("utf-8")))
    tokens = PgmLexer().get_tokens("energy ~ Bernoulli(0.5)\nenergy order")
    assert [kind for kind, text in tokens if text.isalpha()] == [Name, Name.Class, Keyword, Name]
    grammar = json.loads((ROOT / "grammar/pgm.tmLanguage.json").read_text())
    keywords = [p["match"] for p in grammar["patterns"] if re.match("keyword|constant", p["name"])]
    for word in RESERVED | SOFT_KEYWORDS:
        assert any(re.fullmatch(pattern, word) for pattern in keywords), word
