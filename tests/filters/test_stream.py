import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pgmlang
from pgmlang.lowering.horizon import NOMINAL_LENGTH
from tests.filters.models import BOUNDED, ENDLESS, HEAD, HMM, STEP, data_for, ring


def rows(data):
    return [dict(zip(data, values, strict=True)) for values in zip(*data.values(), strict=True)]


@pytest.mark.parametrize(
    ("name", "using"),
    [(name, None) for name in ENDLESS]
    + [("coupled through a sum", using) for using in ("beam(width = 5)", "boyen_koller")],
)
def test_a_stream_with_no_data_gives_the_offline_numbers(name, using):
    text, data = ENDLESS[name], data_for(ENDLESS[name])
    offline = pgmlang.loads(text, data).query("filter(x)", using=using)
    stream = pgmlang.loads(text).stream("filter(x)", using=using)
    answers = [stream.update(**row) for row in rows(data)]
    assert_allclose([answer["x"].probs for answer in answers], offline["x"].probs, atol=1e-12)
    assert answers[-1].log_evidence == pytest.approx(offline.log_evidence)


def test_a_forecast_is_filtering_with_nothing_observed():
    text, data = ENDLESS["inputs and time"], data_for(ENDLESS["inputs and time"])
    data["y"][3:] = np.nan
    stream = pgmlang.loads(text).stream("filter(x)")
    for row in rows(data)[:3]:
        stream.update(row)
    truth = pgmlang.loads(text, data).query("filter(x)")["x"].probs
    ahead = stream.forecast(3, u=data["u"][3:], act=data["act"][3:])
    assert_allclose(ahead["x"].probs, truth[3:])
    assert_allclose(stream.update(u=data["u"][3], act=data["act"][3])["x"].probs, truth[3])


def test_inputs_that_came_with_the_model_are_used_until_they_run_out():
    text, data = ENDLESS["inputs and time"], data_for(ENDLESS["inputs and time"])
    model = pgmlang.loads(text, data)
    stream = model.stream("filter(x)")
    probs = [stream.update(y=value)["x"].probs for value in data["y"]]
    assert_allclose(probs, model.query("filter(x)")["x"].probs)
    with pytest.raises(pgmlang.EvidenceError, match="time 6 needs a value for"):
        stream.update(y=1.0)


@pytest.mark.parametrize(
    "bad", [{"y": "high"}, {"y": np.inf}, {"y": [1, 2]}, {"z": 1}, {"y": -1.0}]
)
def test_a_rejected_observation_leaves_the_stream_as_it_was(bad):
    model = pgmlang.loads(HEAD + STEP + "y ~ Exponential(1 + x)")
    stream, untouched = model.stream("filter(x)"), model.stream("filter(x)")
    for each in stream, untouched:
        each.update(y=0.5)
    with pytest.raises(pgmlang.EvidenceError):
        stream.update(**bad)
    ours, theirs = stream.update(y=2), untouched.update(y=2)
    assert (stream.time, ours.to_dict()) == (2, theirs.to_dict())


def test_memory_is_constant_past_the_nominal_length():
    text = HEAD + STEP + "for t in 0..<T { y[t] ~ Normal(x[t] + sin(t), 1) }\nrequire x[T-1] == 0"
    y = np.random.default_rng(0).normal(size=NOMINAL_LENGTH + 50)
    stream = pgmlang.loads(text).stream("filter(x)")
    for value in y[:-300]:
        stream.update(y=value)
    tracemalloc.start()
    for value in y[-300:-1]:
        answer = stream.update(y=value)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 100_000
    assert_allclose(
        answer["x"].probs, pgmlang.loads(text, {"y": y}).query("filter(x)")["x"].probs[-2]
    )


def test_a_size_that_no_data_binds_comes_from_the_first_update():
    text = ring(3).replace("C = 3", "")
    answer = pgmlang.loads(text).stream("filter(x)").update(gauge=[0.1, None, 2])
    truth = pgmlang.loads(text, {"gauge": [[0.1, None, 2]]}).query("filter(x)")
    assert_allclose(answer["x"].probs, truth["x"].probs[0])


def test_a_model_of_stated_length_streams_to_its_end():
    model = pgmlang.loads(HMM.replace("data y[T]: real", "T = 2\nvar y[T]: real"))
    stream = model.stream("filter(x)")
    probs = [stream.update(y=value)["x"].probs for value in (0.3, 2)]
    assert_allclose(probs, model.query("filter(x)", {"y": [0.3, 2]})["x"].probs)
    with pytest.raises(pgmlang.EvidenceError, match="ends after 2"):
        stream.update()


def test_absent_data_is_reported_as_soon_as_it_is_needed():
    model = pgmlang.loads(HMM)
    for need in model.run, model.check, lambda: model.query("filter(x)"):
        with pytest.raises(pgmlang.DataError, match="nothing supplies the data 'y'"):
            need()
    assert model.with_data({"y": [1.0]}).query("filter(x)").quality == "exact"


@pytest.mark.parametrize(
    "text",
    [
        HEAD + STEP + "for t in 0..<T { y[t] ~ Normal(x[t] + t / T, 1) }",
        HMM + "data u[T]: real\nfor t in 0..<T-1 { energy u[t+1] * x[t] }",
        BOUNDED["a clipped lag"],
    ],
)
def test_what_needs_the_future_cannot_stream(text):
    with pytest.raises(pgmlang.NotApplicable, match="a stream cannot"):
        pgmlang.loads(text).stream("filter(x)")


def test_each_piped_row_is_answered_before_the_next_is_read(tmp_path):
    text = ENDLESS["independent columns"] + "\nquery filter(x)"
    (tmp_path / "m.pgm").write_text(text)
    command = [
        sys.executable,
        "-m",
        "pgmlang",
        "stream",
        str(tmp_path / "m.pgm"),
        "--forecast",
        "2",
    ]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        process.stdin.write("Gauges\nday;PAIR[1];pair[0]\n")
        records = []
        for row in "mon;0,5;1", "tue;high;1", "\nwed;NA;2":
            process.stdin.write(row + "\n")
            process.stdin.flush()
            records.append(json.loads(process.stdout.readline()))
        rest, errors = process.communicate(timeout=60)
    truth = pgmlang.loads(text, {"pair": [[1, 0.5], [2, None]]}).query("filter(x)")["x"].probs
    assert_allclose([records[k]["marginals"]["x"]["probs"] for k in (0, 2)], truth)
    assert (records[1]["line"], records[2]["time"], json.loads(rest)["forecast"]) == (4, 1, 2)
    assert process.returncode == 2
    assert "line 4 is rejected" in errors


def test_time_must_be_the_first_axis_of_an_input():
    model = pgmlang.loads("""
        data chance[2, T]: real = [[0.1, 0.2], [0.3, 0.4]]
        data seen[T]: bool = [true, false]
        var on[T]: bool ~ Bernoulli(0.5)
        for t in 0..<T { seen[t] ~ Bernoulli(chance[on[t], t]) }
    """)
    with pytest.raises(pgmlang.DataError, match="make T its first axis"):
        model.stream("filter(on)")
