"""The resident memory of long streams, at their end and after their first tenth."""

import itertools
import multiprocessing
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import pgmlang
from benchmarks.harness import Disagreement, Row
from benchmarks.inputs import Inputs
from pgmlang.base.kernel import policy

_LEVEL = """
data y[T]: real
var x[T]: real
x[0] ~ Normal(0, 1)
for t in 1..<T { x[t] ~ Normal(0.9 * x[t-1], 0.5) }
y ~ Normal(x, 1)
query filter(x)
"""
_REGIME = """
data y[T]: real
var x[T]: bool
x[0] ~ Bernoulli(0.5)
for t in 1..<T { x[t] ~ Bernoulli(0.1 + 0.8 * x[t-1]) }
y ~ Normal(x, 1)
query filter(x)
"""
_SWITCHING = _LEVEL.replace("0.9 * x", "0.9 * on[t] * x") + "var on[T]: bool ~ Bernoulli(0.8)"

# An algorithm, its model, and how many times shorter its stream is.
_KINDS = [
    ("kalman", _LEVEL, 1),
    ("forward_backward", _REGIME, 1),
    *((name, _REGIME, 100) for name in ("beam", "boyen_koller")),
    *((name, _LEVEL, 100) for name in ("ekf", "ukf", "adf", "particle_filter")),
    *((name, _SWITCHING, 100) for name in ("moment_matching", "rbpf")),
]
_STEADY = 0.98  # the least ratio of the early memory to the late


def _readings(count: int) -> Iterator[float]:
    cycle = itertools.cycle(np.random.default_rng(0).normal(size=9973).round(3).tolist())
    return itertools.islice(cycle, count)


def _megabytes(process: int | None = None) -> float:
    import psutil

    return float(psutil.Process(process).memory_info().rss / 2**20)


def _row(work: str, name: str, count: int, early: float, late: float) -> Row:
    label = f"{count:,} steps of `{name}`"
    return Row(work, label, late, "after a tenth of them", early, _STEADY, unit="MB")


def stream_memory(inputs: Inputs) -> Iterator[Row]:
    """In a fresh process, where memory that other rows freed cannot hide growth."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield from pool.submit(_stream_rows, inputs.updates).result()


def _stream_rows(updates: int) -> list[Row]:
    policy.mode, rows = "compiled", []
    for name, text, shorter in _KINDS:
        count = max(updates // shorter, 1000)
        stream, early = pgmlang.loads(text).stream(using=name, seed=0), 0.0
        for reading in _readings(count):
            answer = stream.update(y=reading)
            if stream.time == count // 10:
                early = _megabytes()
        if not np.isfinite(answer.log_evidence):
            raise Disagreement(f"{name}: the stream's log evidence is {answer.log_evidence}")
        rows.append(_row("Memory of `stream.update`", name, count, early, _megabytes()))
    return rows


def piped_memory(inputs: Inputs) -> Iterator[Row]:
    for name, text, _ in _KINDS[:2]:
        path, count = inputs.scratch / "stream.pgm", max(inputs.updates // 10, 1000)
        path.write_text(text)
        command = [sys.executable, "-m", "pgmlang", "stream", str(path), "--using", name]
        yield _row("Memory of `pgmlang stream`", name, count, *_piped(command, count))


def _piped(command: list[str], count: int) -> list[float]:
    """The memory of a command once it has answered a tenth of its rows, and all of them."""
    # Loading Numba part of the way through is no growth.
    variables = os.environ | {"PGMLANG_KERNELS": "compiled"}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=variables) as process:
        source, answers = process.stdin, process.stdout
        assert source and answers

        def feed() -> None:
            source.write(b"y\n")
            source.writelines(b"%r\n" % reading for reading in _readings(count))
            source.flush()

        threading.Thread(target=feed).start()
        steps = enumerate(itertools.islice(answers, count), 1)
        return [_megabytes(process.pid) for step, _ in steps if step in (count // 10, count)]


BENCHMARKS = {"stream_memory": stream_memory, "piped_memory": piped_memory}
