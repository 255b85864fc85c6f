"""The default beside the quickest named algorithm that is as accurate, in every kind of model."""

import statistics
import time
from collections.abc import Iterator

import pgmlang
from benchmarks.cells import CELLS, Case, generate
from benchmarks.harness import Row
from benchmarks.inputs import Inputs
from pgmlang.base.errors import NotConverged
from pgmlang.base.kernel import policy
from pgmlang.inference.registry import ALGORITHMS

_MODELS, _RUNS = 2, 3  # seeds of each cell's generator, and of each sampler
_LONG_SECONDS = 1.0  # a run that takes this long is not repeated, unless it compiled
_LEAST_LIMIT = 0.5  # seconds; a limit goes by the clock, so a busy machine could cut a rival short
_EFFORTS = (500, 2000, 8000, 32_000, 128_000)  # draws or particles
_ROUNDING = 1e-9
_WITHIN, _SHARE = 2, 0.9


def _ladders() -> dict[str, list[str]]:
    """For each algorithm, the ways to name it, from the least effort to the most."""
    ladders = {}
    for algorithm in ALGORITHMS:
        name, options = algorithm.name, {option.name for option in algorithm.options}
        knobs = options & {"draws", "particles"}
        ladders[name] = [f"{name}({knob} = {n})" for knob in knobs for n in _EFFORTS] or [name]
    ladders["nbp"] = ["nbp"]  # its time grows with the square of its particles
    return ladders


def _measure(case: Case, using: str | None, limit: float | None = None) -> tuple[float, float]:
    """The least time of a whole query, planning included, and its mean error."""
    times, errors = [], []
    for seed in range(_RUNS):
        start, compiling = time.process_time(), policy.seconds_compiling
        try:
            answer = case.answer(using=using, seed=seed, time=limit)
        except NotConverged as unfinished:
            if not (using and (answer := unfinished.answer)):
                raise
        times.append(time.process_time() - start)
        errors.append(case.error(answer))
        if min(times) > _LONG_SECONDS and policy.seconds_compiling == compiling:
            break
    return min(times), statistics.mean(errors)


def _best_named(case: Case, goal: float, patience: float) -> tuple[float, str]:
    best = patience, "itself: none is quicker"
    for ladder in _ladders().values():
        for using in ladder:
            try:
                seconds, error = _measure(case, using, max(2 * best[0], _LEAST_LIMIT))
            except pgmlang.Error:
                break
            if error <= goal:
                best = min(best, (seconds, using))
            # An error falls no faster than the root of the effort.
            if error <= goal or seconds * max(1, error / goal / 2) > best[0]:
                break
    return best


def planner(_: Inputs) -> Iterator[Row]:
    rows = []
    for cell in CELLS:
        for seed in range(_MODELS):
            case = generate(cell, seed)
            ours, error = _measure(case, None)
            theirs, name = _best_named(case, max(error, _ROUNDING), ours)
            what = f"{cell}, seed {seed}"
            rows.append(Row(f"The default, to an error of {error:.1g}", what, ours, name, theirs))
            yield rows[-1]
    near = sum(row.ratio >= 1 / _WITHIN for row in rows)
    work = f"Models on which the default is within {_WITHIN}x of the best"
    yield Row(work, "all cells", len(rows), "those that are", near, _SHARE, unit="models")


BENCHMARKS = {"planner": planner}
