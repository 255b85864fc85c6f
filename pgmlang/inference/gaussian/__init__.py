"""Inference in Gaussian models, and filters that hold a Gaussian belief."""

from typing import Any

from pgmlang.graph.queries import Question
from pgmlang.inference.algorithm import Algorithm, Deferral, Option, Records, lazily
from pgmlang.inference.problem import Problem

_QUESTIONS: frozenset[Question] = frozenset(
    {"marginal", "joint", "expect", "map", "evidence", "sample"}
)
_LINEAR = "linear-Gaussian variables, on any graph"
_SWITCHED = "Gaussian variables that are linear given a few finite switches"
_SHORT = "short chains that are linear-Gaussian given their finite switches"
NO_GAUSSIANS = Deferral("there is no unobserved Gaussian variable")


def _record(
    name: str,
    applies_to: str,
    function: str,
    family: str = "Exact",
    guarantee: str = "exact",
    questions: frozenset[Question] = _QUESTIONS,
    options: tuple[Option, ...] = (),
) -> Algorithm[Any, Any]:
    module, _, function = function.partition(".")
    propose = lazily(f"{__name__}.{module}", function)

    def if_real(problem: Problem, request: Any) -> Any:
        """A finite model does not pay for importing any of this."""
        real = any(variable.domain.kind == "real" for variable in problem.graph.variables)
        return propose(problem, request) if real else NO_GAUSSIANS

    return Algorithm(name, family, applies_to, guarantee, questions, if_real, options, "graph")


_FILTER: frozenset[Question] = frozenset({"filter"})
_MOMENT_MATCHING = _record(
    "moment_matching",
    "chains that are linear-Gaussian given their finite switches",
    "switching.propose_moment_matching",
    "Filters",
    "approximate: it keeps one Gaussian for each finite state",
    _FILTER | {"evidence"},
)

EXACT: Records = (
    _record(
        "kalman",
        "linear-Gaussian chains",
        "kalman.propose",
        questions=_QUESTIONS - {"joint", "expect"} | _FILTER,
    ),
    _record("gaussian", _LINEAR, "proposals.propose_gaussian"),
    _record("enumeration", _SWITCHED, "proposals.propose_switching"),
    _record("enumeration", _SHORT, "switching.propose_enumeration", questions=_FILTER),
)

# The exact ones here are the engines above, under the names of what they do.
APPROXIMATE: Records = (
    _record("junction_tree", _LINEAR, "proposals.propose_gaussian"),
    _record("elimination", _LINEAR, "proposals.propose_gaussian"),
    _record("conditioning", _SWITCHED, "proposals.propose_switching"),
    _record("conditioning", _SHORT, "switching.propose_enumeration", questions=_FILTER),
    _MOMENT_MATCHING,
    _record(
        "bp",
        _LINEAR,
        "proposals.propose_bp",
        "Message passing",
        "exact on a tree; with loops, exact means and approximate variances if it converges",
        options=(
            Option("iterations", int, 10_000, "the most sweeps", 1),
            Option("tolerance", float, 1e-9, "stop when no belief moves by more, in sds", 0),
            Option("damping", float, 0.0, "the old message's weight", 0, 0.999),
        ),
    ),
)
DEFAULTS: Records = (
    _MOMENT_MATCHING,
    _record(
        "gaussian",
        _LINEAR,
        "proposals.propose_iterated",
        guarantee="means to a stated error, and spreads to a stated standard error",
        questions=_QUESTIONS - {"evidence"},
    ),
)
