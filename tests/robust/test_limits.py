"""Input past a limit is refused by name, before it takes much memory."""

import gzip
import io
import json
import math
import tracemalloc
import zipfile

import numpy as np
import pytest

import pgmlang
from pgmlang.base import files
from pgmlang.formats.data import cells, documents
from tests.robust.processes import finish, resource, start

COIN = "a ~ Bernoulli(0.5)\n"
READER = "data y[N]: real\nm ~ Normal(0, 1)\ny ~ Normal(m, 1)"
LEVEL = """data y[T]: real = [1, 2]
var x[T]: real
x[0] ~ Normal(0, 1)
for t in 1..<T { x[t] ~ Normal(x[t-1], 1) }
y ~ Normal(x, 1)
query filter(x)"""
CAP = [(resource.RLIMIT_AS, 1 << 30)]


def loops(count, name="i"):
    return ", ".join(f"{name}{k} in 0..<1" for k in range(count))


def doubling(first, step, count):
    return "\n".join([first, *(step.format(old=k, new=k + 1) for k in range(count)), ""])


def packed(megabytes):
    return gzip.compress(b" " * (1 << 20), 1) * megabytes + gzip.compress(b" ")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"for {loops(17)} {{ {COIN} }}", "nested more than 16"),
        (f"for {loops(9)} {{ for {loops(9, 'j')} {{ {COIN} }} }}", "nested more than 16"),
        ("x = " + "[" * 17 + "1" + "]" * 17, "more axes than the limit of 16"),
        (COIN + "for i in 0..<10^8, j in 0..<10^8 { factor a + i + j }", "limit is 200,000,000"),
        ("x = [" + "zeros(10^6), " * 101 + "]", "limit is 100,000,000"),
        ("var a[10001]: real ~ Normal(0, 1)\nquery joint(a)", "limit is 100,000,000"),
        (LEVEL + " using particle_filter(particles = 1e8)", "it needs"),
    ],
    ids=lambda text: text[:24],
)
def test_a_model_past_a_limit(text, words):
    tracemalloc.start()
    try:
        with pytest.raises(pgmlang.Error, match=words):
            pgmlang.loads(text).run(memory="1GB")
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()


def test_a_long_body_counts_at_each_call():
    body = " + ".join(f"exp(x * {k})" for k in range(100))
    text = doubling(f"def f0(x) = {body}", "def f{new}(x) = f{old}(x + 1) + f{old}(x * 2)", 12)
    with pytest.raises(pgmlang.ModelError, match="expand past the limit"):
        pgmlang.loads(text + COIN + "factor f12(a)")


def test_the_most_loops_and_axes_together():
    text = f"for {loops(16)} {{ var x[{'1, ' * 15}1]: bool ~ Bernoulli(0.5) }}\nfactor 3"
    assert pgmlang.loads(text).query("evidence()").log_evidence == pytest.approx(math.log(3))


def test_draws_past_the_integers_keep_their_size():
    draws = pgmlang.loads("x ~ Poisson(1e30)").query("sample(x, n = 3)", seed=0).draws["x"]
    assert draws == pytest.approx([1e30] * 3)


def test_a_forecast_is_bounded(cli, folder):
    (folder / "level.pgm").write_text(LEVEL)
    assert "at most 100,000" in cli("stream", "level.pgm", "--forecast", "100001").err


def test_a_runaway_name_is_cut_from_the_message():
    with pytest.raises(pgmlang.Error, match=r"unknown name 'y+\.\.\.y+'") as caught:
        pgmlang.loads("x = 1 + " + "y" * 100_000)
    assert len(str(caught.value)) < 1000


def test_a_file_may_be_just_as_large_as_its_limit(folder):
    (folder / "f").write_bytes(bytes(2 << 20))
    assert len(files.read_bytes(folder / "f", 2)) == 2 << 20
    (folder / "f.gz").write_bytes(packed(2))
    with pytest.raises(pgmlang.DataError, match="limit of 2 MB"):
        files.read_bytes(folder / "f.gz", 2)


def test_an_import_is_bounded(cli, folder):
    (folder / "vast.pgm.gz").write_bytes(packed(64))
    (folder / "small.pgm").write_text('import "vast.pgm.gz"')
    assert "limit of 64 MB" in cli("run", "small.pgm").err


@pytest.mark.parametrize(("name", "text"), [("d.csv", "y,z\n" + "x,x\n" * 9), ("d.json", "," * 20)])
def test_cells_are_counted_before_they_are_parsed(folder, monkeypatch, name, text):
    for module in cells, documents:
        monkeypatch.setattr(module, "MAX_ELEMENTS", 15)
    (folder / name).write_text(text)
    with pytest.raises(pgmlang.DataError, match="values; the limit is 15"):
        pgmlang.loads(READER, name)


def test_an_archive_may_not_claim_a_vast_array(folder):
    header = io.BytesIO()
    facts = {"descr": "<f8", "fortran_order": False, "shape": (10**12,)}
    np.lib.format.write_array_header_1_0(header, facts)
    with zipfile.ZipFile("d.npz", "w") as archive:
        archive.writestr("y.npy", header.getvalue())
    with pytest.raises(pgmlang.DataError, match="too small for its shape"):
        pgmlang.loads(READER, "d.npz")


def test_in_one_gigabyte_a_model_runs_and_a_vast_file_is_refused(folder):
    (folder / "reader.pgm").write_text(READER)
    (folder / "vast.csv.gz").write_bytes(packed(4000))
    _, out, _ = finish(start("run", "reader.pgm", "--set", "y=[6]", "--json", limits=CAP))
    assert json.loads(out)["answers"][0]["marginals"]["m"]["mean"] == pytest.approx(3)
    status, _, err = finish(start("run", "reader.pgm", "--data", "vast.csv.gz", limits=CAP))
    assert status == 2
    assert "limit of 512 MB" in err


def test_sums_within_sums_are_read_once():
    total = "a + " + " + ".join(f"i{k}" for k in range(24))
    for k in range(24):
        total = f"sum([{total} for i{k} in 1..1])"
    answer = pgmlang.loads(f"{COIN}factor {total}").query("evidence()")
    assert answer.log_evidence == pytest.approx(math.log(24.5))


def test_a_mean_that_overflows_does_not_rule_its_branch_out(interpreted):
    with pytest.raises(pgmlang.ModelError, match="too large for 64-bit floats"):
        pgmlang.loads(COIN + "y ~ Normal(1e308 * a, 0.5)").run()
