"""What the records of all Markov chains share."""

from pgmlang.graph.queries import Question
from pgmlang.inference.algorithm import Option

QUESTIONS: frozenset[Question] = frozenset({"marginal", "joint", "expect", "sample"})
GUARANTEE = "right in the limit; reports R-hat and effective sample size"

CHAIN_OPTIONS = (
    Option(
        "draws", int, None, "draws to keep over all chains; by default, until converged", 1, 1e10
    ),
    Option("chains", int, 4, "chains, each from its own start", 1, 1024),
    Option("warmup", int, None, "sweeps of each chain to tune on and discard", 0, 1e9),
)
