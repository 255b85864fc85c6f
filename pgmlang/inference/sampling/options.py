"""What the records of all Markov chains share."""

from collections.abc import Mapping
from typing import Any

from pgmlang.base.errors import OptionError
from pgmlang.graph.queries import Question
from pgmlang.inference.algorithm import Option

QUESTIONS: frozenset[Question] = frozenset({"marginal", "joint", "expect", "sample"})
GUARANTEE = "right in the limit; reports R-hat and effective sample size"

CHAIN_OPTIONS = (
    Option(
        "draws", int, None, "draws to keep over all chains; by default, until converged", 1, 1e10
    ),
    Option("iterations", int, None, "sweeps of each chain to keep, in place of draws", 1, 1e7),
    Option("chains", int, 4, "chains, each from its own start", 1, 1024),
    Option("warmup", int, None, "sweeps of each chain to tune on and discard", 0, 1e9),
)


def fixed_draws(options: Mapping[str, Any]) -> int | None:
    """Over all chains, if the user has said how long to run."""
    draws, sweeps = options.get("draws"), options.get("iterations")
    if draws and sweeps:
        raise OptionError("draws and iterations both say how long to run", hint="give only one")
    return sweeps * options["chains"] if sweeps else draws
