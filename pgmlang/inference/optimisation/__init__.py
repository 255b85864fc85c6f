"""The best assignment where elimination is out of reach: cuts, moves and duals."""

from importlib import import_module
from typing import Any

from pgmlang.inference.algorithm import Algorithm, Deferral, Option, Records, Request, lazily
from pgmlang.inference.problem import Problem
from pgmlang.inference.wide import is_large_field

_UNSUITED = Deferral("it suits large fields of submodular terms on pairs")
_QUICK = 2e-3  # seconds; no cut is worth setting up against a step that takes less


def _records(name: str, module: str, applies_to: str, guarantee: str, *options: Option) -> Records:
    """One record reads whole plates; the other takes whatever the table view can express."""
    method = lazily(f"{__name__}.{module}", name)

    def on_plates(problem: Problem, request: Request) -> Any:
        if not request.named and not is_large_field(problem):
            return _UNSUITED
        return import_module(f"{__name__}.steps").on_plates(method, problem, request)

    def on_tables(problem: Any, request: Request) -> Any:
        if not request.named:
            lengths = problem.tables.scopes.lengths[problem.factors]
            if request.seconds_to_beat < _QUICK or lengths.max(initial=0) > 2:
                return _UNSUITED
        return import_module(f"{__name__}.steps").on_tables(method, problem, request)

    shared = name, "Optimisation", applies_to, guarantee, _MAP
    return Algorithm(*shared, on_plates, options, "graph"), Algorithm(*shared, on_tables, options)


_MAP: Any = frozenset({"map"})
_RESTARTS = Option("restarts", int, 0, "random starts beyond the first", low=0)
_CYCLES = Option("iterations", int, 100, "the most times to try every move", low=1)

EXACT: Records = _records(
    "graph_cut",
    "cuts",
    "submodular terms on pairs: two states that attract, or ordered states with convex costs",
    "exact",
)
APPROXIMATE: Records = (
    *_records(
        "alpha_expansion",
        "cuts",
        "terms on pairs that are metrics, such as Potts and truncated linear",
        "within a known factor of the least energy, which gives its bounds",
        _CYCLES,
    ),
    *_records(
        "alpha_beta_swap",
        "cuts",
        "terms on pairs that are semi-metrics, such as truncated quadratic",
        "no exchange between two states improves it",
        _CYCLES,
    ),
    *_records(
        "trws",
        "dual",
        "any finite model; tightest on terms on pairs",
        "an assignment and a bound; exact if they meet",
        Option("iterations", int, 1000, "the most passes there and back", low=1),
        Option("tolerance", float, 1e-3, "stop when a pass closes less of the gap", low=0),
    ),
    *_records(
        "icm",
        "sweep",
        "any finite model",
        "no change to one variable improves it",
        Option("iterations", int, 1000, "the most sweeps", low=1),
        _RESTARTS,
    ),
    *_records(
        "annealing",
        "sweep",
        "any finite model",
        "none; more sweeps find better assignments",
        Option("iterations", int, 1000, "the sweeps while cooling", low=1),
        _RESTARTS,
    ),
)

_POLICY = "best assignment", "Optimisation", "any finite model", "an assignment and a bound", _MAP
DEFAULTS: Records = (
    Algorithm(*_POLICY, lazily(f"{__name__}.default", "for_grid"), reads="graph"),
    Algorithm(*_POLICY, lazily(f"{__name__}.default", "for_tables")),
)
