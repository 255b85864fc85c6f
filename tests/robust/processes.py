"""The command line in a process of its own."""

import os
import signal
import subprocess
import sys

import pytest

from tests.manual.pages import ROOT

resource = pytest.importorskip("resource")


def start(*arguments, limits=(), stdout=subprocess.PIPE, program=("-m", "pgmlang"), **variables):
    """`limits` are pairs such as (resource.RLIMIT_AS, bytes)."""

    def restrict():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
        for kind, most in limits:
            resource.setrlimit(kind, (most, most))

    ours = {"PYTHONPATH": str(ROOT), "PGMLANG_KERNELS": "interpreted", "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.Popen(
        [sys.executable, *program, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=subprocess.PIPE,
        env=os.environ | ours | variables,
        preexec_fn=restrict,
        text=True,
    )


def finish(process):
    """Its status, output and messages."""
    try:
        out, err = process.communicate(timeout=120)
    finally:
        process.kill()
    return process.returncode, out, err
