import gzip
import subprocess
import sys

import numpy as np
import pytest

from pgmlang.formats.networks import read_graph
from tests.networks.truth import BAKERY, SAMPLES, cellar, edited, joint_of, noisy_or, saved

BAKERIES = sorted(path.name for path in SAMPLES.glob("bakery*"))
RESAVED = {
    "as it is": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n\n" + text.replace("\n", " \t\n\n").rstrip()).encode(),
}


@pytest.mark.parametrize("resave", RESAVED)
@pytest.mark.parametrize("name", BAKERIES)
def test_every_format_holds_the_same_network(tmp_path, name, resave):
    graph = read_graph(saved(tmp_path, name, RESAVED[resave]((SAMPLES / name).read_text())))
    np.testing.assert_allclose(joint_of(graph), BAKERY, rtol=1e-12)
    assert sorted(graph.tables.child) == [0, 1, 2]
    states = {variable.name: list(variable.domain.states) for variable in graph.variables}
    if name.endswith(".uai"):
        assert states == {"x0": [0, 1], "x1": [0, 1, 2], "x2": [0, 1]}
    else:
        assert states == {
            "yeast": ["fresh", "stale"],
            "warmth": ["<18", "18-25", "25+"],
            "rise": ["flat", "well risen"],
        }


@pytest.mark.parametrize("name", BAKERIES)
def test_packed_files_with_names_in_capitals(tmp_path, name):
    path = saved(tmp_path, f"{name.upper()}.GZ", gzip.compress((SAMPLES / name).read_bytes()))
    np.testing.assert_allclose(joint_of(read_graph(path)), BAKERY, rtol=1e-12)


def test_a_flat_bif_table_has_the_child_slowest(tmp_path):
    text = (SAMPLES / "bakery.bif").read_text()
    flat = "probability (rise yeast warmth) { table .9 .2 .05 .9 .7 .5 .1 .8 .95 .1 .3 .5; }"
    graph = read_graph(saved(tmp_path, "flat.bif", text[text.index("variable yeast") :] + flat))
    np.testing.assert_allclose(joint_of(graph), BAKERY, rtol=1e-12)


def test_bif_keywords_may_be_names(tmp_path):
    text = """variable property { type discrete [2] { property, table }; property x; }
              variable default { type discrete [1] { variable }; }
              probability (property) { table 0.25 0.75; }
              probability (default | property) { (table) 1; (property) 1; }"""
    graph = read_graph(saved(tmp_path, "words.bif", text))
    assert graph.by_name["property"].domain.states == ("property", "table")
    np.testing.assert_allclose(joint_of(graph), [[0.25], [0.75]])


def test_a_row_near_one_is_normalised(tmp_path):
    graph = read_graph(edited(tmp_path, "bakery.bif", "0.3, 0.6, 0.1", "0.33, 0.33, 0.33"))
    np.testing.assert_allclose(joint_of(graph, ["warmth"]), [1 / 3] * 3, rtol=1e-12)


@pytest.mark.parametrize("encoding", ["ISO-8859-1", "windows-1252", "UTF-16", "UTF-8"])
def test_xml_is_read_in_its_declared_encoding(tmp_path, encoding):
    text = (SAMPLES / "bakery.xmlbif").read_text().replace("UTF-8", encoding)
    path = saved(tmp_path, "a.xmlbif", text.replace("fresh", "fraîche").encode(encoding))
    assert read_graph(path).by_name["yeast"].domain.states[0] == "fraîche"


def test_an_outside_dtd_is_not_opened(tmp_path):
    dtd = saved(tmp_path, "broken.dtd", "<<< this would not parse")
    text = (SAMPLES / "bakery.xmlbif").read_text()
    text = f'<!DOCTYPE BIF SYSTEM "{dtd}">' + text[text.index("<BIF") :]
    np.testing.assert_allclose(joint_of(read_graph(saved(tmp_path, "a.xml", text))), BAKERY)


def test_noisy_max_and_deterministic_nodes():
    graph = read_graph(SAMPLES / "cellar.xdsl")
    np.testing.assert_allclose(joint_of(graph), cellar(), rtol=1e-12)
    assert graph.tables.child[graph.tables.functional].tolist() == [graph.by_name["pump"].first]


def test_a_wide_noisy_or_stays_small(tmp_path):
    graph = read_graph(saved(tmp_path, "wide.xdsl", noisy_or(200)))
    assert len(graph.tables.logs) <= 10 * 200
    assert sum(variable.top_level for variable in graph.variables) == 201


def test_a_rare_noisy_effect_is_not_rounded_to_zero(tmp_path):
    graph = read_graph(saved(tmp_path, "rare.xdsl", noisy_or(4, 1e-30, 0.5, 0)))
    np.testing.assert_allclose(joint_of(graph, ["effect"])[0], 2e-30, rtol=1e-12)


def test_reading_loads_no_heavy_library():
    script = f"""
import pathlib, sys
from pgmlang.formats.networks import read_graph
for path in pathlib.Path({str(SAMPLES)!r}).iterdir():
    read_graph(path)
sys.exit(any(name in sys.modules for name in ("numba", "lark", "scipy", "networkx")))"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
