"""What a model or its data spell is never run, and reaches every output as text."""

import contextlib
import csv
import html
import io
import pickle
import re
import shutil
import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest

import pgmlang
from pgmlang.codegen import modules
from tests.robust.families import QUESTIONS

# Python that would leave a file, and a formula, markup, a terminal code and Graphviz's quotes.
CODE = "open('MARK','w')"
TRICKS = [
    f"'+str({CODE})+'",
    f'"\n{CODE}#',
    "=MARK()",
    "<script>MARK</script>&lt;",
    "\x1b]0;MARK\x07\x9b2J",
    'MARK" href="MARK\\',
    "$\\MARK{$ {0} %s [/b]",
]


def spelt(text, quote):
    return (
        quote + text.replace("\\", "\\\\").replace(quote, f"\\{quote}").replace("\n", "\\n") + quote
    )


@pytest.fixture
def tricky(folder):
    """A model in which each trick names a variable, a state and an axis's label."""
    states = [spelt(trick, '"') for trick in TRICKS]
    table = ", ".join(f"{state}: {1 / len(states)}" for state in states)
    lines = [f"{spelt(trick, '`')} ~ {{{table}}}" for trick in TRICKS]
    (folder / "flat.pgm").write_text("\n".join(lines))
    lines = [
        *lines[2:4],
        f"type Kind = {{{', '.join(states)}}}",
        "var level[Kind]: real ~ Normal(0, 1)",
    ]
    (folder / "tricky.pgm").write_text("\n".join(lines))
    yield "tricky.pgm"
    assert not (folder / "MARK").exists()


@pytest.mark.parametrize("using", QUESTIONS, ids=lambda text: text.partition("(")[0])
def test_no_name_reaches_generated_code(using, folder, interpreted, monkeypatch):
    sources, loaded = [], modules._loaded
    monkeypatch.setattr(modules, "_loaded", lambda *key: sources.append(key[0]) or loaded(*key))
    text, query = (
        re.sub(
            r"\b(x|y|z|t|i|on|tau|seen|pull|N|T)\b", lambda m: spelt(m[0] + TRICKS[1], "`"), part
        )
        for part in QUESTIONS[using]
    )
    with contextlib.suppress(pgmlang.NotConverged):
        pgmlang.loads(text).query(query, using=using, seed=1, threads=1)
    assert not [source for source in sources if "MARK" in source]
    assert sources or using.partition("(")[0] not in ("hmc", "ukf", "particle_filter")


@pytest.mark.parametrize(
    "command",
    [
        ["run"],
        ["run", "--json"],
        ["run", "--query", "map()"],
        ["run", "--query", "sample(n = 2)"],
        ["run", "--given", f"{TRICKS[4]}={TRICKS[4]}?"],
        ["run", "--data", f"{TRICKS[4]}.csv"],
        ["run", f"--{TRICKS[4]}"],
        ["run", "--seed", TRICKS[4]],
        ["run", TRICKS[4]],
        ["compile"],
        ["explain", TRICKS[4]],
    ],
    ids=lambda command: ascii(" ".join(command)),
)
def test_the_terminal_gets_no_control_codes(cli, tricky, interpreted, command):
    outcome = cli(command[0], "flat.pgm", *command[1:])
    assert "MARK" in outcome.out + outcome.err
    assert (outcome.out + outcome.err).replace("\n", "").isprintable()


def test_a_spreadsheet_gets_no_formula(cli, tricky, folder, interpreted):
    with (folder / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["=id", TRICKS[2]], *zip(TRICKS, TRICKS, strict=True)])
    cli("run", tricky, "--query", "marginal()", "--query", "map()", "-o", "one.csv")
    cli("run", "flat.pgm", "--batch", "rows.csv", "--id", "=id", "-o", "many.csv")
    for name in "one.csv", "many.csv":
        cells = [
            cell for row in csv.reader(io.StringIO((folder / name).read_text())) for cell in row
        ]
        assert "'=MARK()" in cells
        assert not [cell for cell in cells if cell.startswith("=")]


def test_a_page_gets_no_markup(tricky, interpreted):
    model = pgmlang.load(tricky)
    program = model.compile("marginal()")
    for shown in model, program.plan, program.run(), pgmlang.load("flat.pgm").explain(TRICKS[3]):
        page = ElementTree.fromstring(
            f"<p>{shown._repr_html_()}</p>".translate({27: 0x20, 7: 0x20})
        )
        assert not list(page.iter("script"))
        assert "<script>" in "".join(page.itertext())


@pytest.mark.parametrize(
    "command", ["draw flat.pgm", "compile flat.pgm --plot", "run flat.pgm --plot"]
)
def test_a_picture_gets_no_markup(cli, tricky, interpreted, command):
    if not command.startswith("run") and not shutil.which("dot"):
        pytest.skip("needs Graphviz")
    assert cli(*command.split(), "out.svg").status == 0
    for element in ElementTree.parse("out.svg").iter():
        assert not element.tag.endswith("script")
        assert "MARK" not in "".join(element.attrib.values())


@pytest.mark.parametrize("ending", ["bif", "xmlbif", "net", "xdsl"])
def test_a_converted_model_gains_no_statement(cli, tricky, ending):
    outcome = cli("convert", "flat.pgm", f"out.{ending}")
    if outcome.status:
        assert "cannot" in outcome.err
    else:
        assert list(pgmlang.load(f"out.{ending}").graph.by_name) == TRICKS


class Planted:
    def __reduce__(self):
        return open, ("MARK", "w")


@pytest.mark.parametrize("kind", ["objects", "field", "pickle"])
def test_an_archive_is_never_unpickled(folder, kind):
    if kind == "pickle":
        with zipfile.ZipFile("d.npz", "w") as archive:
            archive.writestr("y.npy", pickle.dumps(Planted()))
    else:
        np.savez("d.npz", y=np.array([(Planted(),)], "O" if kind == "objects" else [("y", "O")]))
    with pytest.raises(pgmlang.DataError, match=r"d\.npz"):
        pgmlang.loads("data y[N]: real\ny ~ Normal(0, 1)", "d.npz")
    assert not (folder / "MARK").exists()


@pytest.mark.parametrize("module", ["planted", '"planted.py"', "`../planted`"])
def test_an_import_is_never_python(folder, monkeypatch, module):
    (folder / "planted.py").write_text(CODE)
    monkeypatch.syspath_prepend(folder)
    with pytest.raises(pgmlang.ModelError):
        pgmlang.loads(f"import {module}")
    assert not (folder / "MARK").exists()


def test_a_network_becomes_a_model_with_the_same_names(cli, folder):
    names = [trick for trick in TRICKS if trick.isprintable()]  # the others are refused
    parts = "".join(
        f"<VARIABLE><NAME>{name}</NAME><OUTCOME>{name}</OUTCOME></VARIABLE>"
        f"<DEFINITION><FOR>{name}</FOR><TABLE>1</TABLE></DEFINITION>"
        for name in map(html.escape, names)
    )
    (folder / "n.xmlbif").write_text(f"<BIF><NETWORK><NAME>a\nb = 1</NAME>{parts}</NETWORK></BIF>")
    assert cli("convert", "n.xmlbif", "n.pgm").status == 0
    variables = pgmlang.load("n.pgm").graph.variables
    assert [(v.name, *v.domain.states) for v in variables] == [(name, name) for name in names]
