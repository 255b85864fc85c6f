"""Filters that hold one Gaussian belief about the state of a nonlinear sequence."""

from pgmlang.graph.queries import Question
from pgmlang.inference.algorithm import Algorithm, Option, Records, lazily

_QUESTIONS: frozenset[Question] = frozenset({"filter", "marginal", "evidence"})
_APPLIES_TO = "sequences of continuous states with smooth means and Normal or VonMises noise"

APPROXIMATE: Records = (
    Algorithm(
        "ekf",
        "Filters",
        _APPLIES_TO,
        "approximate: each step is made linear at the predicted mean",
        _QUESTIONS,
        lazily(f"{__name__}.filters", "propose_ekf"),
        reads="graph",
    ),
    Algorithm(
        "ukf",
        "Filters",
        _APPLIES_TO,
        "approximate: each step's moments come from a few chosen points",
        _QUESTIONS,
        lazily(f"{__name__}.filters", "propose_ukf"),
        (
            Option("alpha", float, 1.0, "scales the points' distance from the mean", 1e-4, 10),
            Option("beta", float, 0.0, "more weight for the central point's spread", 0, 100),
            Option("kappa", float, None, "widens the points; by default 3 - n, or 0", 0, 100),
        ),
        reads="graph",
    ),
)
