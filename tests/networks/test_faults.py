import gzip
import random
import re

import numpy as np
import pytest

from pgmlang.base.errors import Error
from pgmlang.formats.networks import read_graph
from tests.networks.truth import SAMPLES, edited, joint_of, saved
from tests.robust.mutation import text_changed

BIF, NET, XML, XDSL, UAI = (f"bakery.{end}" for end in ["bif", "net", "xmlbif", "xdsl", "uai"])
CELLAR = "cellar.xdsl"
YEAST = "probability ( yeast ) { default 0.8, 0.2; }"

# The sample, a piece of it and its replacement, the line at fault, and words of the message.
FAULTS = [
    (BIF, "default 0.9, 0.1;", "", 3, "'rise' lacks the row (fresh, <18)"),
    (BIF, "(fresh, 25+)", "(stale, 25+)", 6, "stands twice in the table of 'rise'"),
    (BIF, "(fresh, 25+)", "(frsh, 25+)", 6, "did you mean 'fresh'"),
    (BIF, "(fresh, 25+)", "(fresh)", 6, "each of 2 parents"),
    (BIF, ".2 .8;", ".2 .7 .1;", 7, "expected 2 numbers, found 3"),
    (BIF, ".2 .8;", ".2 .8", 8, "expected a number in the table of 'rise'"),
    (
        BIF,
        ".2 .8;",
        ".2 .9;",
        3,
        "yeast = fresh, warmth = 18-25 in the table of 'rise' sums to 1.1",
    ),
    (BIF, ".2 .8;", "-.2 1.2;", 3, "'rise' holds the negative number -0.2"),
    (BIF, ".2 .8;", "nan .8;", 3, "not finite"),
    (BIF, ".2 .8;", "0.2_0 .8;", 7, "found '0.2_0'"),
    (BIF, "default 0.9", "property function max; default 0.9", 5, "'rise' is given by a function"),
    (BIF, YEAST, "", 10, "'yeast' has no table"),
    (BIF, YEAST, YEAST * 2, 13, "'yeast' already has a table"),
    (BIF, "( yeast )", "( yeast | rise )", 3, "cycle: rise -> yeast -> rise"),
    (BIF, "( yeast )", "( yeast | yeast )", 13, "its own parent"),
    (BIF, "yeast, warmth", "yeast, yeast", 3, "the parent 'yeast' twice"),
    (BIF, "yeast, warmth", "yeast, warmt", 3, "did you mean 'warmth'"),
    (BIF, "variable warmth", "variable yeast", 11, "already declared, on line 10"),
    (BIF, "{ fresh, stale }", "{ fresh, fresh }", 10, "the state 'fresh' twice"),
    (BIF, "[ 3 ]", "[ 4000000000000 ]", 11, "'warmth' lists 3 states"),
    (BIF, "discrete [ 3 ]", "continuous [ 3 ]", 11, "for 'warmth'"),
    (BIF, "yeast */", "yeast", 5, "never closed"),
    (BIF, "0.3, 0.6, 0.1", "0.4, 0.6", 14, "has 2 numbers but needs 3"),
    (NET, "node rise", "decision rise", 9, "'rise' is declared 'decision'"),
    (NET, "node rise", "utility rise", 9, "'rise' is declared 'utility'"),
    (NET, "node rise", "continuous node rise", 9, "'rise' is declared 'continuous'"),
    (NET, "experience = ( 100 )", "model_data = ( Binomial (1, 0.2) )", 10, "Hugin expression"),
    (NET, "data = ( 80 20 );", "", 10, "'yeast' has no 'data'"),
    (NET, "80 20", "0 0", 10, "'yeast' sums to 0"),
    (NET, "80 20", "1e308 1e308", 10, "'yeast' sums to inf"),
    (NET, "1 19", "1 l9", 16, "found 'l9'"),
    (NET, '"25+");', '"25+")', 6, "expected 'name = value;'"),
    (XML, 'TYPE="nature"', 'TYPE="decision"', 9, "'yeast' is a decision node"),
    (XML, "<TABLE>0.8 0.2</TABLE>", "<ENTRY/>", 20, "<ENTRY> in the table of 'yeast'"),
    (XML, "<TABLE>0.8 0.2</TABLE>", "", 20, "'yeast' needs one <TABLE>"),
    (XML, "0.8 0.2", "0,8 0,2", 20, "decimals with a point"),
    (XML, "&lt;18", "<18", 12, "not well-formed"),
    (XML, "]>", '<!ENTITY a "aa"><!ENTITY b "&a;&a;">]>', 5, "entity 'a'"),
    (XML, "]>", '<!ENTITY a SYSTEM "notes.txt">]>', 5, "entity 'a'"),
    (XML, "<NAME>bakery", "<a>" * 5000, 8, "nested more than"),
    (XDSL, "</nodes>", '<equation id="cost"/></nodes>', 18, "'cost' is a node of the kind"),
    (XDSL, "</nodes>", '</nodes><dynamic><cpt id="rise"/></dynamic>', 18, "temporal arcs"),
    (CELLAR, "1 2 0 1 0 0 1", "1 2 2 1 0 0 1", 19, "strengths of 'water'"),
    (CELLAR, "1 2 0 1 0 0 1", "1 2 0 1 0 0 1 0", 19, "strengths of 'water'"),
    (CELLAR, "0.01 0.09 0.9<", "<", 20, "has 21 numbers but needs 24"),
    (CELLAR, "0.01 0.09", "0.1 0.09", 16, "distribution 8 of the table of 'water'"),
    (CELLAR, "running idle idle", "running idle", 28, "'pump' has 2 resulting states"),
    (CELLAR, "running idle idle", "running idle idel", 28, "did you mean 'idle'"),
    (UAI, "BAYES", "BAYS", 2, "BAYES or MARKOV"),
    (UAI, "3\n2 3 2", "1e12\n2 3 2", 3, "too short for 1,000,000,000,000 variables"),
    (UAI, "2 3 2", "2 0 2", 4, "number of states"),
    (UAI, "3 0 1 2", "3 0 1 3", 6, "from 0 to 2"),
    (UAI, "3 0 1 2", "3 0 0 2", 6, "x0 twice"),
    (UAI, "12\n", "11\n", 10, "expected 12"),
    (UAI, "0.6 0.1", "0.6", 14, "ends before the end of table 3"),
    (UAI, "0.6 0.1", "0.6 0.1 7", 14, "after the last table"),
    (UAI, "0.6 0.1", "0.6 inf", 14, "the table over (x1) holds a number that is not finite"),
]


@pytest.mark.parametrize(
    ("sample", "old", "new", "line", "message"), FAULTS, ids=[fault[4] for fault in FAULTS]
)
def test_a_fault_is_named_with_its_line(tmp_path, sample, old, new, line, message):
    with pytest.raises(Error, match=re.escape(message)) as caught:
        read_graph(edited(tmp_path, sample, old, new))
    assert f"{sample}:{line}:" in str(caught.value)


def test_a_small_file_cannot_ask_for_a_vast_table(tmp_path):
    names = [f"v{i}" for i in range(50)]
    text = "".join(f"variable {name} {{ type discrete [2] {{ a, b }}; }}" for name in names)
    text += f"probability ( {' '.join(names)} ) {{ default 0.5 0.5; }}"
    with pytest.raises(Error, match=r"'v0' takes the network past .* the limit"):
        read_graph(saved(tmp_path, "vast.bif", text))


def test_a_cut_archive(tmp_path):
    packed = gzip.compress((SAMPLES / BIF).read_bytes())
    with pytest.raises(Error, match=r"cannot read .*cut\.bif\.gz"):
        read_graph(saved(tmp_path, "cut.bif.gz", packed[:-30]))


@pytest.mark.parametrize("sample", sorted(SAMPLES.iterdir()), ids=lambda path: path.name)
def test_a_file_cut_anywhere_is_refused(tmp_path, sample):
    text = sample.read_text().rstrip()
    whole = len(text) - len("0.1") if sample.suffix == ".uai" else len(text)  # 0. is a number
    for length in range(0, whole, 3):
        with pytest.raises(Error, match=sample.name):
            read_graph(saved(tmp_path, sample.name, text[:length]))


@pytest.mark.parametrize("sample", sorted(SAMPLES.iterdir()), ids=lambda path: path.name)
def test_mutations_give_a_sound_network_or_a_clear_error(tmp_path, sample):
    rng, text = random.Random(sample.name), sample.read_bytes()
    for _ in range(300):
        try:
            graph = read_graph(saved(tmp_path, sample.name, text_changed(text, rng, text)))
        except Error as error:
            assert sample.name.encode() in str(error).encode()
            continue
        assert (graph.tables.logs < np.inf).all()
        if sample.suffix != ".uai":
            assert joint_of(graph).sum() == pytest.approx(1)
