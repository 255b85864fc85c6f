"""Fitting before other queries, the parameter file, and rows of cases."""

import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy.special import expit
from scipy.stats import poisson

import pgmlang
from pgmlang.api.fitting import FitProgram
from pgmlang.cli import main
from tests.learning.truth import peak

COIN = """
data flips[N]: bool = [true, true, true, false]
data belief: positive = 1
param p: probability
p ~ Beta(belief, belief)
flips ~ Bernoulli(p)
var next[2]: bool ~ Bernoulli(p)
query ahead = expect(next[0])
query fit()
"""
WEATHER = """
type Sky = {STATES}
param sky[Sky]: simplex
param wet[Sky]: probability
var today: Sky ~ Categorical(sky)
grass ~ Bernoulli(wet[today])
"""
NETWORK = """
network lawn { }
variable sky { type discrete [2] { sun, rain }; }
variable grass { type discrete [2] { dry, wet }; }
probability (sky) { table 0.5, 0.5; }
probability (grass | sky) { (sun) 1, 0; (rain) 0.3, 0.7; }
"""


def weather(states="sun, rain"):
    return WEATHER.replace("STATES", states)


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    for name, text in {"coin.pgm": COIN, "lawn.bif": NETWORK, "lawn.pgm": weather()}.items():
        Path(name).write_text(text)

    def run(*arguments, status=0):
        assert main(arguments) == status
        out, err = capfd.readouterr()
        return json.loads(out) if "--json" in arguments else out + err

    return run


@pytest.fixture
def fits(monkeypatch):
    calls, fit = [], FitProgram.fit
    monkeypatch.setattr(FitProgram, "fit", lambda self: calls.append(1) or fit(self))
    return calls


def test_the_fit_runs_once_and_evidence_never_moves_it(fits):
    model = pgmlang.loads(COIN)
    answers = model.run(given={"next[1]": False})
    assert answers["ahead"].value == approx(0.75) and answers["fit()"]["p"] == approx(0.75)
    assert model.query("expect(next[0]) do next[1] = false", using="em").value == approx(0.75)
    batch = model.compile("expect(next[0])").run_batch({"next[1]": [True, False]})
    assert batch.value == approx([0.75, 0.75])
    assert model.explain("next[0]", {"next[1]": True}).probs == approx([0.25, 0.75])
    assert len(fits) == 2  # the second is by name


def test_the_fit_command_takes_evidence_and_is_not_moved_by_it(cli):
    (answer,) = cli("fit", "coin.pgm", "--given", "next[1]=false", "--json")["answers"]
    assert answer["parameters"]["p"] == approx(0.75)
    assert "never change a fit" in cli("fit", "coin.pgm", "--given", "next[1]=false")


def test_a_fitted_model_keeps_its_params_with_new_data():
    fitted = pgmlang.loads(COIN).fit()
    assert fitted.fit_answer["p"] == approx(0.75)
    for model in fitted, pickle.loads(pickle.dumps(fitted)):
        later = model.with_data({"flips": [False, False]})
        assert later.query("evidence()").log_evidence == approx(2 * np.log(0.25))


def test_the_params_of_a_submodel_are_fixed_and_saved_too(tmp_path):
    text = """
    data y[2]: int = [3, 8]
    model counted() {
      param rate: positive
      rate ~ Gamma(2, 1)
      return rate
    }
    for i in 0..<2 {
      mean ~ counted()
      y[i] ~ Poisson(mean)
    }
    """
    pgmlang.loads(text).fit().save(tmp_path / "rates.json")
    for model in pgmlang.loads(text), pgmlang.loads(text, tmp_path / "rates.json"):
        expected = poisson.logpmf([3, 8], [2, 4.5]).sum()
        assert model.query("evidence()").log_evidence == approx(expected)


def test_a_stream_uses_the_fitted_values():
    model = pgmlang.loads("""
    data y[T]: real = [0.3, 1.1, 2.9, 2.2, 4.0, 5.5]
    param drift: positive = 1
    var x[T]: real
    x[0] ~ Normal(0, 1)
    for t in 1..<T { x[t] ~ Normal(x[t-1], drift) }
    y ~ Normal(x, 1)
    """)
    stream, drift = model.stream("filter(x)"), model.query("fit()")["drift"]
    stream.update(y=0.0)
    assert stream.update()["x"].sd ** 2 == approx(0.5 + drift**2, 1e-5)


def test_compile_shows_the_fit_and_runs_nothing(cli, fits):
    plans = cli("compile", "coin.pgm", "--query", "marginal(next)", "--json")["plans"]
    assert [plan["query"] for plan in plans] == ["fit()", "marginal(next)"]
    assert plans[0]["steps"][0]["algorithm"] == "em" and not fits


def test_an_algorithm_for_the_other_queries_leaves_the_fit_alone(cli):
    answers = cli("run", "coin.pgm", "--using", "enumeration", "--json")["answers"]
    assert [answer["algorithms"] for answer in answers] == [["enumeration"], ["em"]]


def test_saved_params_are_read_back_by_label(cli):
    Path("days.csv").write_text("today,grass\nsun,false\nsun,false\nsun,true\nrain,true\n")
    cli("fit", "lawn.pgm", "--rows", "days.csv", "-o", "lawn.json")
    saved = json.loads(Path("lawn.json").read_text())
    assert (saved["format"], saved["version"]) == ("pgmlang parameters", 1)
    assert saved["parameters"]["wet"] == approx({"sun": 1 / 3, "rain": 1})
    turned = pgmlang.loads(weather("rain, sun"), "lawn.json")
    assert turned.query("marginal(today)")["today"].probs == approx([0.25, 0.75])
    assert turned.query("fit()").parameters == {}
    with pytest.raises(pgmlang.Error, match="not one of the states"):
        pgmlang.loads(weather("snow, sun"), "lawn.json")


def test_version_1_opens_and_a_later_one_is_refused(tmp_path):
    pinned = Path(__file__).with_name("parameters-v1.json")
    more = "param gauge[1, bool]: real\nparam noise: positive\ny ~ Normal(gauge[0, grass], noise)"
    model = pgmlang.loads(weather("rain, sun") + more, pinned)
    assert model.query("expect(grass)").value == approx(0.125 * 0.25 + 0.875 * 0.75)
    assert model.query("marginal(y) given grass = true")["y"].mean == approx(2.5)
    later = tmp_path / "later.json"
    later.write_text(pinned.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(pgmlang.DataError, match="version 2"):
        pgmlang.loads(weather() + more, later)


@pytest.mark.parametrize("ending", ["bif", "xdsl", "net.gz", "pgm"])
def test_a_network_is_learnt_from_rows_with_empty_cells(cli, ending):
    rows = ["sun,dry"] * 5 + [
        "sun,wet",
        "rain,wet",
        "rain,wet",
        "rain,dry",
        ",wet",
        ",wet",
        "rain,",
    ]
    Path("days.csv").write_text("\n".join(["sky,grass", *rows]))
    answer = cli("fit", "lawn.bif", "--rows", "days.csv", "-o", f"new.{ending}", "--json")

    def joint(*logits):
        rain, *wet = expit(logits)
        return np.array([[1 - rain], [rain]]) * [[1 - chance, chance] for chance in wet]

    def truth(*logits):
        p = joint(*logits)
        return (np.log(p) * [[5, 1], [1, 2]]).sum() + 2 * np.log(p[:, 1].sum()) + np.log(p[1].sum())

    best, height = peak(truth, [0, 0, 0])
    assert answer["answers"][0]["log_evidence"] == approx(height)
    learnt = pgmlang.load(f"new.{ending}").query("joint(sky, grass)").joint.probs
    assert learnt == approx(joint(*best), abs=1e-5)


def test_a_learnt_table_is_printed_by_its_states(cli):
    Path("days.csv").write_text("sky,grass\nsun,dry\nsun,wet\nsun,wet\nsun,wet")
    lines = cli("fit", "lawn.bif", "--rows", "days.csv").splitlines()
    assert ["grass[sun,", "wet]", "0.75"] in [line.split() for line in lines]


def test_a_table_with_nothing_seen_below_it_keeps_its_zeros(cli):
    found = pgmlang.load("lawn.bif").fit({"sky": ["sun", "rain"]}).fit_answer
    assert found["grass"][0].tolist() == [1, 0]


def test_pseudo_counts_only_when_asked(cli):
    model, rows = pgmlang.load("lawn.bif"), {"sky": ["sun"] * 3, "grass": ["dry", "wet", "wet"]}
    plain, smooth = (model.fit(rows, using=u).fit_answer for u in (None, "em(pseudo_counts = 1)"))
    assert plain["sky"].tolist() == [1, 0]
    assert plain["grass"] == approx(np.array([[1 / 3, 2 / 3], [0.3, 0.7]]))
    assert smooth["grass"] == approx(np.array([[0.4, 0.6], [0.5, 0.5]]))
    assert smooth.log_evidence == approx(np.log(0.8**3 * 0.4 * 0.6**2))


def test_each_row_is_a_case_with_its_own_normaliser():
    text = "param w: real\nvar s[2]: bool\nenergy w * (s[0] != s[1])"
    cases = [*itertools.product([False, True], repeat=2), (True, True), (True, None)]
    rows = [dict(zip(("s[0]", "s[1]"), case, strict=True)) for case in cases]
    assert pgmlang.loads(text).fit(rows).fit_answer["w"] == approx(np.log(3 / 2), abs=1e-5)


def test_nothing_is_written_unless_the_fit_is_sound(cli):
    Path("days.csv").write_text("sky,grass\nsun,dry\n,wet\nrain,\nsun,wet\n")
    Path("new.bif").write_text("kept")
    learn = "fit", "lawn.bif", "--rows", "days.csv", "-o"
    assert "not written" in cli(*learn, "new.bif", "--using", "em(iterations = 1)", status=3)
    assert Path("new.bif").read_text() == "kept"
    assert "also an input" in cli(*learn, "lawn.bif", status=2)
    assert ".bif" in cli(*learn, "new.json", status=2)
    assert "--rows" in cli("fit", "lawn.bif", status=2)


def test_a_network_learns_from_a_single_row_with_a_gap():
    network = pgmlang.load(Path(__file__).parents[1] / "networks/samples/bakery.bif")
    fitted = network.fit([{"yeast": "fresh", "warmth": "18-25", "rise": None}])
    assert fitted.query("marginal(warmth)")["warmth"].probs == approx([0, 1, 0], abs=1e-6)
