"""What shows only in a real process: its imports, pipes and devices."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import pgmlang


def process(*arguments, python=(), stdout=subprocess.PIPE, stdin=None, **variables):
    root = str(Path(pgmlang.__file__).parent.parent)
    return subprocess.run(
        [sys.executable, *python, "-m", "pgmlang", *arguments],
        input=stdin,
        stdout=stdout,
        stderr=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": root, "PGMLANG_KERNELS": "auto", **variables},
        text=True,
        timeout=120,
        check=False,
    )


def test_a_small_network_loads_no_heavy_library(folder):
    done = process("run", "field.uai", python=("-X", "importtime"), PYTHONIOENCODING="ascii")
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "numpy" in loaded
    assert not loaded & {"numba", "scipy", "lark", "rich", "networkx", "pandas"}
    assert "0.7143  ##############" in done.stdout


def test_a_closed_pipe_is_quiet(folder):
    reading, writing = os.pipe()
    os.close(reading)
    done = process("run", "field.uai", stdout=writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_one_line(folder):
    with Path("/dev/full").open("w") as full:
        done = process("run", "field.uai", "--json", stdout=full)
    assert done.returncode == 2
    assert done.stderr == "error: cannot write the results: no space left on device\n"


@pytest.mark.skipif(not Path("/dev/stdin").exists(), reason="needs /dev/stdin")
def test_a_piped_batch_serves_every_query(folder):
    queries = ("--query", "evidence()", "--query", "map()")
    done = process("run", "field.uai", "--batch", "/dev/stdin", *queries, stdin="x0\n0\n1\n")
    assert len(done.stdout.splitlines()) == 3, done.stderr
