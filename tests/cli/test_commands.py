import pytest

from pgmlang.inference.registry import ALGORITHMS


def test_compile_explains_and_runs_nothing(cli):
    arguments = ("compile", "rain.pgm", "--given", "ground=wet", "--using", "elimination")
    assert all(word in cli(*arguments).out for word in ("elimination", "width", "predicted"))
    [plan] = cli(*arguments, "--json").json["plans"]
    [step] = plan["steps"]
    assert (plan["query"], step["algorithm"]) == ("marginal(rain)", "elimination")
    assert "slip" not in step["variables"]


def test_check_reports_every_error(cli, folder):
    assert "no errors" in cli("check", "rain.pgm").out
    (folder / "bad.pgm").write_text("a ~ Bernouli(0.5)\nb ~ Bernoulli(nothing)\n")
    outcome = cli("check", "bad.pgm", "--json")
    assert outcome.status == 2
    assert [error["line"] for error in outcome.json["errors"]] == [1, 2]
    assert all(words in outcome.err for words in ("Bernoulli", "nothing", "2 errors"))


def test_check_looks_at_the_algorithm_that_a_query_names(cli):
    assert "junction_tree" in cli("check", "rain.pgm", "--query", "map() using junction").err


def test_algorithms(cli):
    listed = cli("algorithms", "--json").json["algorithms"]
    assert {record["name"] for record in listed} == {algorithm.name for algorithm in ALGORITHMS}
    assert all(listed.count(record) == 1 for record in listed)
    assert cli("algorithms", "enumeration").out.startswith("enumeration")


def test_convert_keeps_the_answers(cli):
    assert cli("convert", "rain.pgm", "rain.bif", "--set", "chance=0.5").status == 0
    [answer] = cli("run", "rain.bif", "--given", "ground=wet", "--json").json["answers"]
    assert answer["marginals"]["rain"]["probs"] == pytest.approx([0.1, 0.9])


@pytest.mark.parametrize("command", ["run", "compile", "check", "convert", "algorithms"])
def test_help_has_examples(cli, command):
    assert f"  pgmlang {command}" in cli(command, "--help").out.partition("Examples:")[2]


def test_version(cli):
    assert cli("--version").out.startswith("pgmlang 0.")
