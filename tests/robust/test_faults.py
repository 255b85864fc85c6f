"""The machine fails: a clear message or a right answer, and never half a file."""

import json
import random
import signal
import sys
import time
from pathlib import Path

import numba.core.caching
import pytest

from pgmlang.base.kernel import Kernel
from pgmlang.base.machine_code import _File
from pgmlang.syntax.tables import tables
from tests.robust.processes import finish, resource, start

ROWS = "slip\n" + "true\nfalse\n" * 2000
NO_ROOM = [(resource.RLIMIT_FSIZE, 100)]
WRITERS = [
    "run rain.pgm -o out.json",
    "run rain.pgm -o out.csv.gz",
    "run rain.pgm --batch rows.csv -o out.csv",
    "compile rain.pgm -o out.json",
    "convert rain.pgm out.bif",
    "fit net.bif --rows rows.csv -o out.xdsl",
]
DAMAGE = {
    "cut": lambda contents, rng: contents[: rng.randrange(len(contents))],
    "garbage": lambda contents, rng: rng.randbytes(len(contents)),
    "bit": lambda contents, rng: flipped(contents, rng.randrange(8 * len(contents))),
}


def flipped(contents, bit):
    return (int.from_bytes(contents) ^ 1 << bit).to_bytes(len(contents))


@pytest.fixture
def inputs(cli, folder):
    (folder / "rows.csv").write_text(ROWS)
    cli("convert", "rain.pgm", "net.bif")
    return folder


def contents_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("command", WRITERS)
def test_a_disk_that_fills_leaves_the_old_file(cli, inputs, interpreted, command, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python would keep a cut .pyc
    name = command.split()[-1]
    (inputs / name).write_text("as it was")
    before, limits = contents_of(inputs), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        outcome = cli(*command.split())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert outcome.status == 2
    assert outcome.err.endswith(f"error: cannot write {name}: file too large\n")
    assert contents_of(inputs) == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_device_is_named_and_not_replaced(cli, folder):
    (folder / "out.json").symlink_to("/dev/full")
    outcome = cli("run", "rain.pgm", "-o", "out.json")
    assert outcome.err == "error: cannot write out.json: no space left on device\n"
    assert (folder / "out.json").is_symlink()


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_disk_that_fills_under_standard_output(folder, unbuffered):
    variables = {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"}
    with (folder / "out.json").open("w") as file:
        process = start("run", "field.uai", "--json", stdout=file, limits=NO_ROOM, **variables)
    assert finish(process) == (2, None, "error: cannot write the results: file too large\n")


def test_a_reader_may_leave_in_the_middle_of_a_batch(inputs):
    process = start("run", "rain.pgm", "--batch", "rows.csv", PYTHONUNBUFFERED="1")
    assert process.stdout.readline().startswith("possible,")
    process.stdout.close()
    process.stdout = None
    assert finish(process) == (141, None, "")


def test_ctrl_c_while_a_file_is_written_leaves_the_old_one(folder):
    (folder / "out.csv").write_text("as it was")
    (folder / "rows.csv").write_text(ROWS + "true\n" * 4_000_000)
    process = start("run", "rain.pgm", "--batch", "rows.csv", "-o", "out.csv")
    while process.poll() is None and not any(p.stat().st_size for p in folder.glob(".out*")):
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert finish(process) == (130, "", "\ninterrupted\n")
    assert [path.read_text() for path in folder.glob("*out*")] == ["as it was"]


def scaled(x):
    return 1234.5 * x


def compiled_anew():
    """As a new process would have it."""
    return Kernel(scaled, {}).sized(1)


@pytest.fixture
def machine_code(tmp_path, monkeypatch, compiled):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_machine_code_is_compiled_again(machine_code, damage):
    compiled_anew()(2.0)
    [path] = machine_code.rglob("*.code")
    path.write_bytes(DAMAGE[damage](path.read_bytes(), random.Random(0)))
    for is_kept in False, True:
        function = compiled_anew()
        assert function(2.0) == 2469
        assert bool(function.stats.cache_hits) == is_kept


def test_no_flipped_bit_and_no_older_source_is_believed(tmp_path):
    file = _File(path := tmp_path / "f.code", "source")
    file.save("signature", b"code")
    assert file.load("signature") == b"code"
    assert _File(path, "edited source").load("signature") is None
    contents = path.read_bytes()
    for bit in range(8 * len(contents)):
        path.write_bytes(flipped(contents, bit))
        assert file.load("signature") is None


def test_where_nothing_can_be_written_kernels_still_run(machine_code, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError("read-only file system")

    monkeypatch.setattr(numba.core.caching.os, "makedirs", refuse)
    assert compiled_anew()(2.0) == 2469
    assert not list(machine_code.iterdir())


def test_ctrl_c_while_compiling_keeps_nothing_and_spoils_nothing(machine_code):
    class Interrupt(numba.core.event.Listener):
        def on_start(self, event):
            if "lowering" in event.data["name"]:
                raise KeyboardInterrupt

        def on_end(self, event):
            pass

    function = compiled_anew()
    with (
        pytest.raises(KeyboardInterrupt),
        numba.core.event.install_listener("numba:run_pass", Interrupt()),
    ):
        function(2.0)
    assert not list(machine_code.rglob("*.*"))
    assert function(2.0) == 2469


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_parser_tables_are_made_again(tmp_path, monkeypatch, damage):
    sound = tables()
    monkeypatch.setattr("pgmlang.syntax.tables._make_tables", lambda _: sound)
    monkeypatch.setenv("PGMLANG_CACHE", str(tmp_path))
    tables.__wrapped__()
    [path] = tmp_path.iterdir()
    contents = path.read_bytes()
    path.write_bytes(DAMAGE[damage](contents, random.Random(0)))
    assert tables.__wrapped__() is sound
    assert path.read_bytes() == contents


def test_a_run_needs_no_room_for_its_cache(folder):
    run = start(
        "run",
        "rain.pgm",
        "--json",
        limits=NO_ROOM,
        PGMLANG_CACHE="cache",
        PYTHONDONTWRITEBYTECODE="1",
    )
    _, out, err = finish(run)
    assert json.loads(out)["answers"][0]["marginals"]["rain"]["probs"] == pytest.approx([0.8, 0.2])
    assert (err, list((folder / "cache").iterdir())) == ("", [])


_RACER = """
import sys
from pgmlang.codegen.modules import load
half = load("@kernel\\ndef half(x):\\n    return x / 2\\n").sized("half", 1)
print(*(half(eval(text)) for text in sys.argv[1:]), len(half.stats.cache_hits))
"""


def test_processes_share_a_cold_cache(folder):
    def racer(*values):
        return start(
            *values, program=("-c", _RACER), PGMLANG_CACHE="cache", PGMLANG_KERNELS="compiled"
        )

    racers = [racer("3", "0.5"), racer("0.5", "3")]
    assert [finish(each)[1].split()[:2] for each in racers] == [["1.5", "0.25"], ["0.25", "1.5"]]
    *halves, kept = finish(racer("3", "0.5"))[1].split()
    assert halves == ["1.5", "0.25"]
    assert int(kept)


_IN_A_CALLBACK = """
import ctypes, signal, time
import pgmlang.base.jit
try:
    ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))()
    for _ in range(3000):
        time.sleep(0.01)
except KeyboardInterrupt:
    print("stopped")
"""


def test_ctrl_c_in_a_callback_of_the_compiler_is_not_lost():
    assert finish(start(program=("-c", _IN_A_CALLBACK))) == (0, "stopped\n", "")
