import math

import numpy as np
import pytest

from pgmlang.base.errors import EvidenceError
from pgmlang.formats.networks import read_graph, read_uai_evidence, uai_runs
from tests.networks.truth import BAKERY, SAMPLES, edited, joint_of, saved


def test_a_bayes_table_is_used_as_written(tmp_path):
    graph = read_graph(edited(tmp_path, "bakery.uai", "2 0.8 0.2", "2 0.8 0.199"))
    np.testing.assert_allclose(joint_of(graph), BAKERY * [[[1]], [[0.995]]], rtol=1e-12)
    assert graph.tables.child.tolist() == [2, -1, 1]
    assert graph.tables.defines.tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    "text",
    [
        "MARKOV 1 2 1 1 0 2 0.5 0.5",
        "BAYES 1 2 2 1 0 1 0 2 0.5 0.5 2 0.5 0.5",
        "BAYES 2 2 2 2 2 0 1 2 1 0 4 1 0 0 1 4 1 0 0 1",
    ],
    ids=["markov", "two tables for a variable", "a cycle"],
)
def test_normalised_tables_that_do_not_sum_out_have_no_child(tmp_path, text):
    tables = read_graph(saved(tmp_path, "a.uai", text)).tables
    assert (tables.child == -1).all() and not tables.functional.any()


@pytest.mark.parametrize("kind", ["MARKOV", "BAYES"])
def test_constants_single_states_and_variables_in_no_table(tmp_path, kind):
    graph = read_graph(saved(tmp_path, "a.uai", f"{kind} 3 1 2 3  2 0 2 1 0  1 10 2 2 3"))
    np.testing.assert_allclose(joint_of(graph), [[[20] * 3, [30] * 3]])
    assert joint_of(read_graph(saved(tmp_path, "b.uai", f"{kind} 1 2 0"))).tolist() == [1, 1]


def test_a_long_chain(tmp_path):
    count = 60_000  # long enough to be parsed in pieces
    scopes = " ".join(f"2 {i + 1} {i}" for i in range(count - 1))
    text = f"BAYES {count} {'2 ' * count} {count - 1} {scopes}" + " 4 .25 .75 .5 .5" * (count - 1)
    tables = read_graph(saved(tmp_path, "chain.uai", text)).tables
    assert tables.child.tolist() == list(range(count - 1))
    np.testing.assert_allclose(np.exp(tables.logs), [0.25, 0.75, 0.5, 0.5] * (count - 1))


def evidence(tmp_path, text):
    return read_uai_evidence(saved(tmp_path, "a.evid", text), read_graph(SAMPLES / "bakery.uai"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0", {}),
        ("1\n0", {}),
        ("1\n1 0", {"x1": 0}),
        ("1 1 1 0", {"x1": 0}),
        ("2 1 2 0 1  # a comment", {"x1": 2, "x0": 1}),
        ("1\n2 1 2 0 1\n", {"x1": 2, "x0": 1}),
    ],
)
def test_evidence(tmp_path, text, expected):
    assert evidence(tmp_path, text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 2", "x2 has no state 2"),
        ("1 3 0", "no variable 3"),
        ("2 0 0 0 1", "x0 is observed as both 0 and 1"),
        ("2 0 0", "not a count"),
        ("2\n1 0 0\n1 0 1", "one sample"),
        ("1 0 0.5", "whole number"),
        ("1 0 yes", "found 'yes'"),
    ],
)
def test_faulty_evidence(tmp_path, text, message):
    with pytest.raises(EvidenceError, match=message):
        evidence(tmp_path, text)


def test_result_files():
    task, value = uai_runs.evidence_result(math.log(0.001)).split()
    assert (task, float(value)) == ("PR", pytest.approx(-3))
    marginals = [np.array([0.25, 0.75]), np.array([0, 1.0, 0])]
    assert uai_runs.marginals_result(marginals) == "MAR\n2 2 0.25 0.75 3 0 1 0\n"
    assert uai_runs.map_result(np.array([1, 0, 2])) == "MPE\n3 1 0 2\n"
    assert uai_runs.marginal_map_result({4: 1, 2: 0}) == "MMAP\n2 4 1 2 0\n"
