import csv
import gzip
import json
import math

import numpy as np
import pytest

from pgmlang.api.program import Program
from pgmlang.base.errors import NotConverged
from pgmlang.graph.answers import Answer, Joint, Marginal
from pgmlang.graph.variables import Axis
from pgmlang.report.terminal import answer_lines


def rain_of(outcome):
    assert outcome.status == 0, outcome.err
    return outcome.json["answers"][0]["marginals"]["rain"]["probs"][1]


def test_evidence_and_data_in_every_form(cli, folder):
    (folder / "seen.json").write_text('{"ground": "wet", "slip": null}')
    (folder / "inputs.csv").write_text("chance\n0,5\n")
    run = ("run", "rain.pgm", "--json")
    assert rain_of(cli(*run)) == pytest.approx(0.2)
    assert rain_of(cli(*run, "--given", "ground = Wet")) == pytest.approx(0.18 / 0.26)
    assert rain_of(cli(*run, "--evidence", "seen.json", "--data", "inputs.csv")) == pytest.approx(
        0.9
    )
    assert rain_of(cli(*run, "--set", "chance=0.7", "--data", "inputs.csv")) == pytest.approx(0.7)


def test_names_and_states_may_hold_equals_signs(cli, folder):
    (folder / "m.pgm").write_text('`a=b` ~ {">=1": 0.25, "<1": 0.75}\nquery evidence()')
    for given in "a=b=>=1", '`a=b`=">=1"':
        [answer] = cli("run", "m.pgm", "--given", given, "--json").json["answers"]
        assert answer["log_evidence"] == pytest.approx(math.log(0.25))


def test_tables_for_every_question(cli):
    questions = ["marginal(rain)", "joint(rain, ground)", "map()", "expect(rain)", "evidence()"]
    queries = [word for text in [*questions, "sample(rain, n = 30)"] for word in ("--query", text)]
    outcome = cli("run", "rain.pgm", "--given", "slip=true", *queries)
    lines = [" ".join(line.split()) for line in outcome.out.splitlines()]
    assert "true 0.6923 " + "█" * 13 + "▉" in lines
    assert "false dry 0.0000" in lines
    assert "ground wet" in lines
    assert "value 0.692308" in lines
    assert f"log evidence {math.log(0.13):.6f}" in lines
    assert "30 draws 0 1 2 3 4 5 6 7 8 9" in lines


def test_continuous_answers_have_tables():
    marginal = Answer(marginals={"x": Marginal((Axis(2),), mean=[1.5, 2], sd=[0.25, 3])})
    joint = Answer(joint=Joint(["a", "b"], mean=np.zeros(2), covariance=np.eye(2) * 4))
    lines = answer_lines(marginal, None) + answer_lines(joint, None)
    assert {"x[0] 1.5 0.25", "covariance[b, b] 4"} <= {" ".join(line.split()) for line in lines}


def test_large_answers_are_shortened(cli, folder):
    (folder / "m.pgm").write_text("var x[500]: bool ~ Bernoulli(0.25)\ny ~ DiscreteUniform(1..100)")
    out = cli("run", "m.pgm").out
    assert len(out.splitlines()) < 50
    assert all(words in out for words in ("x[499]", "500 in all", "(85 others)", "shortened"))


def test_labels_cannot_drive_the_terminal_or_a_spreadsheet(cli, folder):
    (folder / "m.pgm").write_text("type T\ndata seen[N]: T\nvar x: T\nrequire N > len(seen) - 1")
    (folder / "d.json").write_text(json.dumps({"seen": ["\x1b[2J", "[red]", "=1+1"]}))
    out = cli("run", "m.pgm", "--data", "d.json").out
    assert "\x1b" not in out
    assert "[red]" in out
    cli("run", "m.pgm", "--data", "d.json", "-o", "out.csv")
    assert ",'=1+1," in (folder / "out.csv").read_text()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nowhere.pgm"], "nowhere.pgm"),
        (["rain.pgm", "--given", "ground"], "NAME=VALUE"),
        (["rain.pgm", "--given", "ground=wett"], "did you mean 'wet'"),
        (["rain.pgm", "--given", "grund=wet"], "did you mean 'ground'"),
        (["rain.pgm", "--given", "ground=wet", "--given", "ground=dry"], "both"),
        (["rain.pgm", "--given", "ground=dry", "--given", "slip=true"], "slip"),
        (["rain.pgm", "--set", "chanse=1"], "did you mean 'chance'"),
        (["rain.pgm", "--memory", "lots"], "2GB"),
        (["rain.pgm", "--threads", "two"], "--threads"),
        (["rain.pgm", "--using", "eliminaton"], "elimination"),
        (["rain.pgm", "--id", "case"], "--batch"),
        (["rain.pgm", "--output", "out.xlsx"], ".csv"),
        (["rain.pgm", "--output", "no/out.csv"], "cannot write"),
        (["rain.pgm", "--output", "out.PR"], "evidence()"),
    ],
)
def test_faults_exit_with_2_and_print_no_answer(cli, arguments, words):
    outcome = cli("run", *arguments, "--json")
    assert (outcome.status, outcome.out) == (2, "")
    assert words in outcome.err


def test_output_files(cli, folder):
    assert cli("run", "rain.pgm", "-o", "out.json.gz").out == ""
    [answer] = json.loads(gzip.decompress((folder / "out.json.gz").read_bytes()))["answers"]
    assert answer["marginals"]["rain"]["probs"] == pytest.approx([0.8, 0.2])
    cli("run", "rain.pgm", "-o", "out.csv")
    row = list(csv.DictReader((folder / "out.csv").read_text().splitlines()))[1]
    assert (row["name"], row["state"], float(row["value"])) == ("rain", "true", pytest.approx(0.2))


def test_output_never_destroys_an_input_or_earlier_results(cli, folder):
    (folder / "d.json").write_text('{"chance": 0}')
    assert cli("run", "rain.pgm", "--data", "d.json", "-o", "./d.json").status == 2
    assert (
        cli("run", "rain.pgm", "--set", "chance=0", "--given", "rain=true", "-o", "d.json").status
        == 2
    )
    assert (folder / "d.json").read_text() == '{"chance": 0}'
    assert len(list(folder.iterdir())) == 3


@pytest.mark.parametrize(
    ("task", "query", "numbers"),
    [
        ("PR", [], [math.log10(15)]),
        ("MAR", [], [2, 2, 0, 1, 3, 4 / 15, 6 / 15, 5 / 15]),
        ("MPE", [], [2, 1, 1]),
        ("MMAP", ["--query", "map(x1)"], [1, 1, 1]),
    ],
)
def test_uai_results(cli, folder, task, query, numbers):
    (folder / "field.evid").write_text("1 0 1")
    assert (
        cli("run", "field.uai", "--evidence", "field.evid", "-o", f"r.{task}", *query).status == 0
    )
    name, *found = (folder / f"r.{task}").read_text().split()
    assert (name, list(map(float, found))) == (task, pytest.approx(numbers))


def test_the_best_answer_so_far_is_printed_and_marked(cli, monkeypatch):
    best = Answer("approximate", False, assignment={"rain": True}, log_score=-math.inf)
    best.algorithms, best.diagnostics = ["branch_and_bound"], {"interrupted": True}

    def stop(*_):
        raise NotConverged("interrupted", best)

    monkeypatch.setattr(Program, "run", stop)
    assert "NOT CONVERGED" in cli("run", "rain.pgm").out
    outcome = cli("run", "rain.pgm", "--query", "map()", "--query", "evidence()", "--json")
    [answer] = outcome.json["answers"]
    assert (outcome.status, answer["converged"], answer["log_score"]) == (3, False, None)


def test_an_interruption_with_no_answer(cli, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Program, "run", stop)
    outcome = cli("run", "rain.pgm", "--json")
    assert (outcome.status, outcome.out, outcome.err.strip()) == (130, "", "interrupted")
