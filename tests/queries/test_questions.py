"""Every question and form of evidence, through the Python interface."""

import json
import math
import pickle

import numpy as np
import pytest
from scipy import stats

import pgmlang
from tests.queries.truth import Truth, bernoulli

approx = pytest.approx
TEXT = """
season ~ {dry: 0.6, damp: 0.3, wet: 0.1}
rain ~ Bernoulli(match season { dry => 0, damp => 0.4, wet => 0.9 })
hose ~ Bernoulli(if season == dry then 0.7 else 0.2)
puddles ~ Binomial(3, 0.1 + 0.5 * rain + 0.3 * hose)
litres = 2.5 * puddles
"""
SEASONS = {"dry": (0.6, 0, 0.7), "damp": (0.3, 0.4, 0.2), "wet": (0.1, 0.9, 0.2)}


@pytest.fixture(scope="module")
def model():
    return pgmlang.loads(TEXT)


def truth(extra=lambda **_: 1, forced_hose=None):
    def weight(season, rain, hose, puddles):
        prior, wet, watered = SEASONS[season]
        watered = watered if forced_hose is None else forced_hose
        mass = prior * bernoulli(rain, wet) * bernoulli(hose, watered)
        mass *= stats.binom(3, 0.1 + 0.5 * rain + 0.3 * hose).pmf(puddles)
        return mass * extra(season=season, rain=rain, hose=hose, puddles=puddles)

    return Truth(weight, season=SEASONS, rain=(0, 1), hose=(0, 1), puddles=range(4))


@pytest.mark.parametrize(
    ("clause", "expected"),
    [
        ("", truth()),
        ("given puddles = 2", truth(lambda puddles, **_: puddles == 2)),
        ("given litres = 5", truth(lambda puddles, **_: puddles == 2)),
        (
            "given puddles > 1, season in {dry, wet}",
            truth(lambda puddles, season, **_: puddles > 1 and season != "damp"),
        ),
        ("given hose ~ likelihood([2, 5])", truth(lambda hose, **_: [2, 5][hose])),
        ("given puddles = 0 do hose = true", truth(lambda puddles, **_: puddles == 0, 1)),
    ],
)
def test_questions_under_each_form_of_evidence(model, clause, expected):
    assert model.query(f"evidence() {clause}").log_evidence == approx(expected.log_evidence)
    assert model.query(f"marginal(rain) {clause}")["rain"].mean == approx(
        expected.mean(lambda rain, **_: rain)
    )
    assert model.query(f"expect(litres * hose) {clause}").value == approx(
        expected.mean(lambda puddles, hose, **_: 2.5 * puddles * hose)
    )
    joint = model.query(f"joint(puddles, season) {clause}").joint
    table = expected.distribution(lambda puddles, season, **_: (puddles, season))
    assert joint.states == [[0, 1, 2, 3], list(SEASONS)]
    assert joint.probs == approx(
        np.array([[table.get((n, s), 0) for s in SEASONS] for n in range(4)])
    )
    best = model.query(f"map(season, rain) {clause}")
    value, score = expected.best(lambda season, rain, **_: (season, rain))
    assert ((best["season"], best["rain"]), best.log_score) == (value, approx(score))
    whole = model.query(f"map() {clause}").log_score
    assert whole == approx(expected.best(lambda **case: tuple(case.values()))[1])
    draws = model.query(f"sample(rain, n = 4000) {clause}", seed=1).draws["rain"]
    assert draws.mean() == approx(expected.mean(lambda rain, **_: rain), abs=4 * 0.5 / 4000**0.5)


def test_what_is_observed_is_left_out_unless_named(model):
    assert "rain" not in model.query("marginal()", given={"rain": True}).marginals
    assert model.query("marginal(rain)", given={"rain": True})["rain"].probs.tolist() == [0, 1]
    assert "rain" not in model.query("map()", given={"rain": True}).assignment


def test_draws_of_an_observed_target_are_predictive(model):
    expected = truth(lambda puddles, **_: puddles == 3).mean(
        lambda rain, hose, **_: 3 * (0.1 + 0.5 * rain + 0.3 * hose)
    )
    draws = model.query("sample(puddles, n = 4000) given puddles = 3", seed=2).draws["puddles"]
    assert draws.mean() == approx(expected, abs=4 * draws.std() / 4000**0.5)


def test_one_seed_gives_one_sample(model):
    first, again, other = (
        model.query("sample(n = 50)", seed=s).to_dict()["draws"] for s in (1, 1, 2)
    )
    assert first == again != other


def test_impossible_evidence_names_only_what_conflicts(model):
    with pytest.raises(pgmlang.ImpossibleEvidence) as caught:
        model.query("marginal()", given={"hose": True, "season": "dry", "puddles": 1, "rain": True})
    assert str(caught.value).endswith("season = dry, rain = true")
    with pytest.raises(pgmlang.ImpossibleEvidence, match="both rain = true and rain = false"):
        model.query("marginal() given rain = true", given={"rain": False})
    with pytest.raises(pgmlang.ImpossibleEvidence, match=r"litres = 1\.0"):
        model.query("marginal()", given={"litres": 1})


def test_an_impossible_model_names_its_statements():
    text = "var a: bool\nvar b: bool\nrequire a\nrequire b\nrequire not a"
    with pytest.raises(pgmlang.ImpossibleEvidence, match=r"`require a`.*`require not a`") as caught:
        pgmlang.loads(text).run()
    assert "`require b`" not in str(caught.value)


def test_a_program_takes_any_evidence(model):
    program = model.compile("marginal(season)", given=["rain", "puddles"])
    for evidence in ({"puddles": 1, "rain": False}, {"rain": True, "puddles": None}, {"hose": 1}):
        expected = truth(lambda e=evidence, **c: all(v is None or c[k] == v for k, v in e.items()))
        assert program.run(evidence).log_evidence == approx(expected.log_evidence)


@pytest.mark.parametrize("memory", [None, "20kB"])
@pytest.mark.parametrize(
    "question", ["marginal()", "map(hose)", "expect(litres)", "joint(rain, hose)"]
)
def test_a_batch_agrees_with_its_rows(model, question, memory):
    generator = np.random.default_rng(0)
    options = {"season": [*SEASONS, None], "rain": [False, True, None], "puddles": [0, 2, None]}
    rows = [{k: v[generator.integers(len(v))] for k, v in options.items()} for _ in range(60)]
    batch = model.compile(question, memory=memory).run_batch(rows)
    document = json.loads(json.dumps(batch.to_dict(), allow_nan=False))
    key = "log_score" if question.startswith("map") else "log_evidence"
    for at, row in enumerate(rows):
        if row["season"] == "dry" and row["rain"]:
            assert (document["possible"][at], document[key][at]) == (False, None)
            continue
        single = model.query(question, given=row)
        assert document[key][at] == approx(getattr(single, key))
        for name in single.marginals or ():
            assert batch[name].probs[at] == approx(single[name].probs)
        if single.joint:
            assert batch.joint.probs[at] == approx(single.joint.probs)
        if single.value is not None:
            assert batch.value[at] == approx(single.value)


def test_continuous_variables_may_be_observed_or_irrelevant():
    model = pgmlang.loads("ill ~ Bernoulli(0.1)\nheat ~ Normal(37 + 2 * ill, 0.8)")
    assert model.query("expect(ill)").value == approx(0.1)

    def posterior(heat):
        odds = stats.norm(39, 0.8).pdf(heat) / stats.norm(37, 0.8).pdf(heat) / 9
        return odds / (1 + odds)

    program = model.compile("expect(ill)", given=["heat"])
    assert program.run({"heat": 38.4}).value == approx(posterior(38.4))
    rows = program.run_batch({"heat": [36.0, None, 39.5]})
    assert rows.value == approx([posterior(36), 0.1, posterior(39.5)])


def test_missing_data_are_summed_out_of_map():
    text = "data seen[N]: bool\ncause ~ Bernoulli(0.4)\nseen ~ Bernoulli(0.5 + 0.3 * cause)"
    model = pgmlang.loads(text, data={"seen": [True, None, True]})
    best = model.query("map()")
    assert (best.assignment, best.log_score) == ({"cause": True}, approx(math.log(0.4 * 0.64)))
    cause = 0.4 * 0.64 / (0.4 * 0.64 + 0.6 * 0.25)
    assert model.query("marginal()")["seen"].mean == approx([1, 0.5 + 0.3 * cause, 1])


def test_answers_convert_and_pickle(model):
    answer = pickle.loads(pickle.dumps(model.query("marginal()")))
    assert answer["season"].to_frame().loc[0, "damp"] == approx(0.3)
    with pytest.raises(KeyError, match="did you mean 'season'"):
        answer["seson"]


def test_a_plan_says_what_was_pruned_and_why_not_the_others(model):
    plan = model.compile("marginal(rain)", given=["season"]).plan
    assert plan.steps[0].variables == ["rain"]
    assert "hose, puddles" in str(plan)
    assert "enumeration" in plan.rejected


@pytest.mark.parametrize(
    "options",
    [
        {"memory": "lots"},
        {"time": -1},
        {"threads": 0},
        {"seed": -1},
        {"using": "elimination(x = 1)"},
    ],
)
def test_bad_options_are_named(model, options):
    with pytest.raises(pgmlang.OptionError):
        model.query("marginal()", **options)
