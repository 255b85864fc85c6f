"""Variational Bayes by message passing, and EM with an approximate E-step."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pgmlang.inference.algorithm import Algorithm, Deferral, Option, Records, Request, lazily
from pgmlang.inference.learning import OPTIONS as EM_OPTIONS

if TYPE_CHECKING:
    from pgmlang.inference.problem import Problem

_FEW_ELEMENTS = 5000  # below this, sampling is never too slow to be worth its accuracy

OPTIONS = (
    Option("iterations", int, 5000, "the most sweeps from one start", 1),
    Option("tolerance", float, 1e-9, "stop when this share of the bound is left to gain", 0),
    Option("restarts", int, None, "starts beyond the first; by default, up to 7 if they help", 0),
)

_VMP: Algorithm[Any, Any] = Algorithm(
    "vmp",
    "Variational",
    "conjugate models with gates and linear nodes, and logistic or Poisson terms",
    "a lower bound on the log evidence, at a local peak; variances are understated",
    frozenset({"marginal", "joint", "expect", "evidence", "sample"}),
    lazily(f"{__name__}.step", "propose"),
    OPTIONS,
    reads="graph",
)


def _propose_default(problem: "Problem", request: Request) -> Any:
    if problem.graph.element_count < _FEW_ELEMENTS or problem.graph.tables is not None:
        return Deferral("the data are few enough to sample")
    return lazily(f"{__name__}.step", "propose_default")(problem, request)


_E_STEP = Option(
    "e_step",
    str,
    "auto",
    "auto is bp if all that is hidden is finite, and else vmp or ep",
    choices=("auto", "vmp", "ep", "mean_field", "bp"),
)
_VARIATIONAL_EM: Algorithm[Any, Any] = Algorithm(
    "variational_em",
    "Learning",
    "params, when the hidden variables can only be summed out approximately",
    "a local peak of a lower bound on the likelihood, or with bp or ep of an estimate of it",
    frozenset({"fit"}),
    lazily(f"{__name__}.em", "propose"),
    (*EM_OPTIONS, _E_STEP),
    reads="graph",
)

APPROXIMATE: Records = (_VMP, _VARIATIONAL_EM)
DEFAULTS: Records = (
    replace(_VMP, propose=_propose_default, questions=_VMP.questions - {"evidence"}),
    _VARIATIONAL_EM,
)
