"""Message passing and mean field over tables."""

from dataclasses import replace
from importlib import import_module
from typing import Any

from pgmlang.graph.queries import Question
from pgmlang.inference.algorithm import Algorithm, Deferral, Option, Records, Request
from pgmlang.inference.finite import FiniteProblem
from pgmlang.inference.problem import Problem
from pgmlang.inference.wide import SUMMED_ON_PLATES, too_wide_for_tables

_SUMS: frozenset[Question] = frozenset({"marginal", "joint", "expect", "evidence"})
_WITH_MAP: frozenset[Question] = _SUMS | {"map"}
_ON_PLATES: frozenset[Question] = frozenset({"marginal", "evidence"})

_ITERATIONS = Option("iterations", int, 1000, "the most sweeps", low=1)
_TOLERANCE = Option("tolerance", float, 1e-6, "stop when no belief moves by more", low=0)
_DAMPING = Option("damping", float, 0.0, "the old message's weight", low=0, high=0.99)
_SCHEDULE = Option(
    "schedule",
    str,
    "sequential",
    "the order of updates",
    choices=("sequential", "parallel", "residual"),
)
_REGIONS = Option(
    "regions",
    list,
    "auto",
    "the sets of variables that are treated exactly: a kind, or a list of lists of them",
    choices=("auto", "factors", "loops", "neighbourhoods", "buckets"),
)
_SIZE = Option("size", int, 0, "the most entries in a region; 0 fits the budget", low=0)
_RESTARTS = Option("restarts", int, 0, "random starts beyond the first", low=0)
_MANY_SWEEPS = replace(_ITERATIONS, default=10_000)


def _records(
    method: str, reason: str, guarantee: str, questions: frozenset[Question], *options: Option
) -> Records:
    """A record that reads tables, and for the cheapest methods one that reads a grid's plates."""

    def propose(problem: FiniteProblem, request: Request) -> Any:
        return import_module(f"{__name__}.step").propose(problem, request, method, reason)

    def on_plates(problem: Problem, request: Request) -> Any:
        if not too_wide_for_tables(problem):
            return Deferral("it is no wide grid")
        return import_module(f"{__name__}.plates").propose(problem, request, method, reason)

    module, name = method.split(".")
    family = "Variational" if module == "mean_field" else "Message passing"
    applies_to = "finite variables, at any width"
    name = "bp" if name == "climb" else name
    record: Any = Algorithm(name, family, applies_to, guarantee, questions, propose, options)
    if name not in SUMMED_ON_PLATES:
        return (record,)
    grids = replace(record, applies_to="a wide grid, in less memory", reads="graph")
    return record, replace(grids, questions=_ON_PLATES, propose=on_plates)


EXACT: Records = ()
APPROXIMATE: Records = (
    *_records(
        "propagation.bp",
        "messages go round the loops until they settle",
        "a stationary point of the Bethe free energy, if it converges",
        _WITH_MAP,
        *(_ITERATIONS, _TOLERANCE, _DAMPING, _SCHEDULE),
    ),
    *_records(
        "propagation.double_loop",
        "a convex bound on the free energy is minimised, and then moved",
        "converges to a stationary point of the Bethe or Kikuchi free energy",
        _SUMS,
        *(_MANY_SWEEPS, _TOLERANCE, replace(_REGIONS, default="factors"), _SIZE),
    ),
    *_records(
        "propagation.gbp",
        "regions that fit the budget are treated exactly, and made to agree where they overlap",
        "a stationary point of the Kikuchi free energy; the junction tree, with large regions",
        _WITH_MAP,
        *(_MANY_SWEEPS, _TOLERANCE, _DAMPING, _SCHEDULE, _REGIONS, _SIZE),
    ),
    *_records(
        "tree_ep.tree_ep",
        "each factor is projected onto a spanning tree of the strongest links",
        "a fixed point of expectation propagation, if it converges",
        _SUMS,
        *(_ITERATIONS, _TOLERANCE, _DAMPING),
    ),
    *_records(
        "mini_bucket.mini_bucket",
        "buckets too large for the budget are split, which gives an upper bound",
        "upper and lower bounds on the log evidence or the best log score",
        _WITH_MAP,
        replace(_ITERATIONS, default=10, meaning="the most passes that tighten the bound"),
        replace(_TOLERANCE, default=1e-3, meaning="stop when the bound moves by no more"),
        _SIZE,
    ),
    *_records(
        "mean_field.mean_field",
        "the variables are taken to be independent",
        "a lower bound on the log evidence, which no sweep lowers",
        _SUMS,
        *(_ITERATIONS, _TOLERANCE, _RESTARTS),
    ),
    *_records(
        "mean_field.structured_mean_field",
        "narrow blocks of variables are taken to be independent, and each is solved exactly",
        "a lower bound on the log evidence, at least that of mean_field",
        _SUMS,
        *(_ITERATIONS, _TOLERANCE, _RESTARTS),
        Option("size", int, 256, "the entries of a block's cliques, for each variable", low=1),
    ),
)
DEFAULTS: Records = _records(
    "policy.climb",
    "nothing exact fits, so it climbs from belief propagation to larger regions and "
    "conditioning while the budget lasts, and compares their answers",
    "approximate, with the disagreement between two methods reported",
    _SUMS,
)
