"""Filters and smoothers for sequences of finite states, and the engine that all filters share."""

from pgmlang.graph.queries import Question
from pgmlang.inference.algorithm import Algorithm, Option, Records, lazily

_APPROXIMATIONS = f"{__name__}.approximations"
_FILTERING: frozenset[Question] = frozenset({"filter", "evidence"})

EXACT: Records = (
    Algorithm(
        "forward_backward",
        "Exact",
        "sequences of finite states, with observations of any kind",
        "exact",
        _FILTERING | {"marginal", "map", "sample"},
        lazily(f"{__name__}.forward_backward", "propose"),
        reads="graph",
    ),
)

APPROXIMATE: Records = (
    Algorithm(
        "beam",
        "Filters",
        "sequences with very many finite states, of which few are likely at a time",
        "approximate; it reports what it dropped",
        _FILTERING,
        lazily(_APPROXIMATIONS, "propose_beam"),
        (Option("width", int, 1000, "how many joint states each step keeps", low=1),),
        reads="graph",
    ),
    Algorithm(
        "boyen_koller",
        "Filters",
        "sequences with many loosely coupled finite variables to a step",
        "approximate; its error stays bounded if the chain mixes",
        _FILTERING,
        lazily(_APPROXIMATIONS, "propose_boyen_koller"),
        (Option("clusters", list, None, "lists of variables to keep joint; by default, chosen"),),
        reads="graph",
    ),
)

DEFAULTS: Records = (
    Algorithm(
        "boyen_koller or beam",
        "Filters",
        "finite sequences that are too large for forward_backward",
        "approximate, and checked against a coarser filter",
        frozenset({"filter"}),
        lazily(_APPROXIMATIONS, "propose_default"),
        reads="graph",
    ),
)
