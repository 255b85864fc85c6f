"""Rows with no peer: how every algorithm grows with its data, and what a first run compiles."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from benchmarks.harness import Row
from benchmarks.inputs import Inputs
from benchmarks.phases import warm_split
from benchmarks.workloads import WORKLOADS

_FAMILIES = (  # one algorithm of each engine
    *("junction_tree", "branch_and_bound", "forward_backward", "kalman", "gaussian", "ekf"),
    *("gbp", "alpha_expansion", "trws", "particle_filter", "rbpf", "hmc", "gibbs"),
    *("collapsed_gibbs", "ep", "vmp"),
)
_FIRST_RUN = """
import sys
from benchmarks.phases import split
from benchmarks.workloads import WORKLOADS
workload = WORKLOADS[sys.argv[1]]
print(split(workload, 10 * workload.size)["compile"])
"""


def growth(inputs: Inputs) -> Iterator[Row]:
    """Overhead is all but running the plan: parsing, lowering, planning and printing."""
    for name, workload in WORKLOADS.items():
        usual, large = warm_split(workload, workload.size), warm_split(workload, 10 * workload.size)
        whole = sum(large.values())
        shown = f"{name}: {1e3 * whole:,.0f} ms, {1 - large['run'] / whole:.0%} of it overhead"
        times = whole / sum(usual.values())
        yield Row("Ten times the data", shown, times, "the limit", 12, 1, unit="times")


def first_run(inputs: Inputs) -> Iterator[Row]:
    for name in (name for name in WORKLOADS if name.split(",")[0] in _FAMILIES):
        with tempfile.TemporaryDirectory(dir=inputs.scratch) as empty:
            caches = {
                "NUMBA_CACHE_DIR": empty,
                "PGMLANG_CACHE": empty,
                "PGMLANG_KERNELS": "compiled",
            }
            command = [sys.executable, "-c", _FIRST_RUN, name]
            seconds = float(subprocess.check_output(command, env=os.environ | caches))
        yield Row("Compiling, with empty caches", name, seconds, "the limit", 10, 1)


BENCHMARKS = {"growth": growth, "first_run": first_run}
