"""Splits the time of seeded models into phases, at a tiny, a usual and ten times the usual size."""

import argparse
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import pgmlang
from benchmarks.workloads import WORKLOADS, Workload
from pgmlang.base.collector import collector_paused
from pgmlang.base.kernel import policy
from pgmlang.base.source import Source
from pgmlang.report.terminal import answer_lines
from pgmlang.runtime.running import single_threaded_blas
from pgmlang.syntax.parser import parse_file

PHASES = ("parse", "lower", "plan", "compile", "run", "print")


def split(workload: Workload, size: int) -> dict[str, float]:
    """CPU seconds from text and arrays to a printed answer. Compiling is taken out of the rest."""
    seconds = dict.fromkeys(PHASES, 0.0)

    def timed(phase: str, work: Callable[[], Any]) -> Any:
        start, clock, before = time.process_time(), time.perf_counter(), policy.seconds_compiling
        try:
            return work()
        except pgmlang.NotConverged as error:  # as it will be, after a fixed few sweeps
            return error.answer
        finally:
            spent = time.process_time() - start
            share = (policy.seconds_compiling - before) / (time.perf_counter() - clock)
            seconds[phase] += spent * (1 - share)
            seconds["compile"] += spent * share

    text, data = workload.at(size)
    with collector_paused():
        timed("parse", partial(parse_file, Source("<model>", text)))
    model = timed("lower", partial(pgmlang.loads, text, data))
    seconds["lower"] = max(seconds["lower"] - seconds["parse"], 0)  # it parsed again
    for query in model.queries:
        program = timed("plan", partial(model.compile, query, runs=1, threads=1, seed=0))
        timed("print", partial(answer_lines, timed("run", program.run), model.graph))
    return seconds


def warm_split(workload: Workload, size: int, runs: int = 2) -> dict[str, float]:
    """The quickest of a few runs, not counting any compiling."""
    splits = (split(workload, size) | {"compile": 0.0} for _ in range(runs))
    return min(splits, key=lambda seconds: sum(seconds.values()))


def _peak_megabytes(workload: Workload, size: int) -> float:
    tracemalloc.start()
    split(workload, size)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.phases", description=__doc__)
    parser.add_argument("words", nargs="*", help="parts of the models' names; all by default")
    words = parser.parse_args().words or [""]
    policy.mode = "compiled"
    print(f"| Model | Size | {' | '.join(f'{phase}, ms' for phase in PHASES)} | Peak, MB |")
    print("| --- " + "| ---: " * (len(PHASES) + 2) + "|")
    for name, workload in WORKLOADS.items():
        sizes = max(workload.size // 50, 4), workload.size, 10 * workload.size
        for size in sizes if any(word in name for word in words) else ():
            with single_threaded_blas():
                compiling = split(workload, size)["compile"]
                seconds = warm_split(workload, size) | {"compile": compiling}
                cells = " | ".join(f"{1e3 * each:,.1f}" for each in seconds.values())
                peak = _peak_megabytes(workload, size)
            print(f"| {name} | {size:,} | {cells} | {peak:,.1f} |", flush=True)


if __name__ == "__main__":
    main()
