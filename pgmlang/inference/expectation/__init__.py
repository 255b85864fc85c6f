"""Expectation propagation and assumed-density filtering, with Gaussian beliefs."""

from pgmlang.graph.queries import Question
from pgmlang.inference.algorithm import Algorithm, Option, Records, lazily

_QUESTIONS: frozenset[Question] = frozenset({"marginal", "joint", "expect", "evidence", "sample"})
_APPLIES_TO = "real unknowns, where each term that is not Gaussian reads one weighted sum of them"
_ONE_PASS = "approximate: one pass that matches two moments, so the order of the data counts"
_COVARIANCE = Option(
    "covariance",
    str,
    "auto",
    "whether the belief keeps correlations",
    choices=("auto", "full", "factorised"),
)
_SWEEPS = (
    Option("iterations", int, 500, "the most sweeps", 1),
    Option("tolerance", float, 1e-5, "the change, in standard deviations, at which to stop", 0),
    Option("damping", float, None, "the old message's weight; by default it adapts", 0, 0.99),
)


def _record(name: str, guarantee: str, propose: str, *options: Option) -> Algorithm[object, object]:
    function = lazily(f"{__name__}.proposals", propose)
    options = (*options, _COVARIANCE)
    return Algorithm(
        name, "Message passing", _APPLIES_TO, guarantee, _QUESTIONS, function, options, "graph"
    )


_FIXED_POINT = "approximate: a Gaussian whose two moments agree with every term"

APPROXIMATE: Records = (
    _record("ep", _FIXED_POINT, "propose_ep", *_SWEEPS),
    _record("adf", _ONE_PASS, "propose_adf"),
    Algorithm(
        "adf",
        "Message passing",
        f"sequences of {_APPLIES_TO}",
        _ONE_PASS,
        frozenset({"filter"}),
        lazily(f"{__name__}.streaming", "propose"),
        reads="graph",
    ),
)

DEFAULTS: Records = (_record("ep", _FIXED_POINT, "propose_default", *_SWEEPS),)
TRIALS: Records = (
    Algorithm(
        "importance",
        "Sampling",
        _APPLIES_TO,
        "sampled from the Gaussian that `ep` fits",
        frozenset({"marginal"}),
        lazily(f"{__name__}.proposals", "propose_weighted"),
        reads="graph",
    ),
)
