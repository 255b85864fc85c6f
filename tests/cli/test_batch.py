import csv
import io
import json
import math

import numpy as np
import pytest

import pgmlang
from pgmlang.cli import batching
from pgmlang.graph.answers import Answer, Marginal, stack_rows
from pgmlang.report import batches

ROWS = "case,ground,slip,remark\n=a,dry,true,\n007,wet,,x\nc,,,\nd,DRY,false,\n"
RAIN = [None, 0.18 / 0.26, 0.2, 0.02 / 0.74]
EVIDENCE = [None, math.log(0.26), 0, math.log(0.74)]
RUN = ("run", "rain.pgm", "--batch", "rows.csv", "--id", "case")
QUERIES = ("--query", "marginal(rain)", "--query", "e = evidence()")


@pytest.fixture(autouse=True, params=[1, 3, 100])
def rows(folder, monkeypatch, request):
    (folder / "rows.csv").write_text(ROWS)
    monkeypatch.setattr(batching, "rows_at_once", lambda *_: request.param)


def test_json(cli):
    outcome = cli(*RUN, *QUERIES, "--json")
    marginal, evidence = outcome.json["answers"]
    assert outcome.json["ids"] == {"case": ["=a", "007", "c", "d"]}
    assert marginal["possible"] == [False, True, True, True]
    assert marginal["marginals"]["rain"]["states"] == [False, True]
    assert [row and row[1] for row in marginal["marginals"]["rain"]["probs"]] == pytest.approx(RAIN)
    assert evidence["log_evidence"] == pytest.approx(EVIDENCE)
    assert all(words in outcome.err for words in ("remark", "4 rows, 1 impossible"))


def test_csv(cli, folder):
    assert cli(*RUN, *QUERIES, "-o", "out.csv").status == 0
    text = (folder / "out.csv").read_bytes().decode()
    assert cli(*RUN, *QUERIES).out == text
    table = list(csv.DictReader(text.splitlines()))
    assert [row["case"] for row in table] == ["'=a", "007", "c", "d"]
    assert [row["e: possible"] for row in table] == ["false", "true", "true", "true"]
    assert [float(row["rain=true"] or 0) or None for row in table] == pytest.approx(RAIN)


def test_json_lines(cli, folder):
    assert cli(*RUN, "--query", "map()", "-o", "out.jsonl").status == 0
    lines = list(map(json.loads, (folder / "out.jsonl").read_text().splitlines()))
    assert [line["answers"][0]["possible"] for line in lines] == [False, True, True, True]
    assert lines[1]["ids"] == {"case": "007"}
    assert lines[1]["answers"][0]["assignment"]["rain"] is True


def test_a_bad_row_leaves_no_partial_results(cli, folder):
    (folder / "rows.csv").write_text(ROWS + "e,wet,,\n" * 300 + "f,damp,,\n")
    outcome = cli(*RUN, "-o", "out.csv", "--json")
    assert (outcome.status, outcome.out) == (2, "")
    assert "rows.csv, row 306, column 'ground'" in outcome.err
    assert not (folder / "out.csv").exists()


def test_no_rows(cli, folder):
    (folder / "rows.csv").write_text("case,ground\n")
    assert cli(*RUN, "--json").json["answers"][0]["possible"] == []
    assert cli(*RUN).out.split() == ["case,possible"]


def test_runs_of_rows_that_hold_no_arrays(tmp_path):
    solved = Answer(marginals={"x": Marginal((), ["a", "b"], np.array([0.25, 0.75]))})
    for make, expected in (
        (batches.JsonBatchWriter, '"probs":[null,[0.25,0.75],null]'),
        (
            lambda *files: batches.CsvBatchWriter(*files, None),
            "false,,\r\ntrue,0.25,0.75\r\nfalse,,",
        ),
    ):
        pieces = []
        with (tmp_path / "spool").open("w+b") as spool:
            writer = make(pieces.append, spool)
            for row in None, solved, None:
                writer.add({}, [stack_rows([row])])
            writer.finish()
        assert expected in b"".join(pieces).decode()


def test_an_element_is_found_in_another_letter_case(cli, folder):
    (folder / "pair.pgm").write_text("var wet[2]: bool ~ Bernoulli(0.25)")
    (folder / "rows.csv").write_text("WET[1]\ntrue\n")
    [answer] = cli("run", "pair.pgm", "--batch", "rows.csv", "--json").json["answers"]
    assert answer["log_evidence"] == pytest.approx([math.log(0.25)])


def test_columns_stay_put_when_only_some_rows_have_quantiles(folder):
    def row(mean, quantiles):
        marginal = Marginal((), mean=np.array(mean), sd=np.array(2.0), quantiles=quantiles)
        return Answer(marginals={"x": marginal}, log_evidence=-mean)

    full, bare, written = row(1.0, {"0.5": np.array(1.5)}), row(3.0, None), []
    graph = pgmlang.loads("x ~ Normal(0, 1)").graph
    writer = batches.CsvBatchWriter(written.append, io.BytesIO(), graph)
    for run in [full], [full, bare]:
        writer.add({}, [stack_rows(run)])
    assert b"".join(written).split()[1:] == [
        b"true,1.0,2.0,1.5,-1.0",
        b"true,1.0,2.0,,-1.0",
        b"true,3.0,2.0,,-3.0",
    ]
