"""Gibbs sampling, as blocks for the sweep of `pgmlang.inference.sampling`."""

from dataclasses import replace
from typing import Any

from pgmlang.inference.algorithm import Algorithm, Records, lazily
from pgmlang.inference.sampling.options import CHAIN_OPTIONS, GUARANTEE, QUESTIONS

_FINITE = "finite models, unless hard constraints tie too many variables together"


def _record(name: str, applies_to: str, module: str, propose: str) -> Algorithm[Any, Any]:
    return Algorithm(
        name,
        "Sampling",
        applies_to,
        GUARANTEE,
        QUESTIONS,
        lazily(f"{__name__}.{module}", propose),
        CHAIN_OPTIONS,
    )


DEFAULTS: Records = (_record("gibbs", _FINITE, "tables", "propose_gibbs"),)

APPROXIMATE: Records = (
    *DEFAULTS,
    replace(
        _record("gibbs", "any other model; quickest where it is conjugate", "blocking", "propose"),
        reads="graph",
    ),
    _record("metropolis", _FINITE, "tables", "propose_metropolis"),
    _record(
        "swendsen_wang",
        "Ising terms, and Potts terms that favour agreement, with any fields",
        "tables",
        "propose_swendsen_wang",
    ),
)
