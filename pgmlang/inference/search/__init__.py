"""Search for the most probable assignment."""

from pgmlang.inference.algorithm import Algorithm
from pgmlang.inference.finite import FiniteAlgorithm
from pgmlang.inference.search.branch_and_bound import propose

ALGORITHMS: tuple[FiniteAlgorithm, ...] = (
    Algorithm(
        "branch_and_bound",
        "Optimisation",
        "the most probable assignment of all the finite variables, at any width",
        "exact once proven; if stopped, the best so far with bounds",
        frozenset({"map"}),
        propose,
    ),
)
