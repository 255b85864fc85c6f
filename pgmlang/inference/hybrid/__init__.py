"""Markov chains that integrate out what they can, or jump where a proposal leads."""

from typing import Any

from pgmlang.inference.algorithm import Algorithm, Option, Records, lazily
from pgmlang.inference.sampling.options import CHAIN_OPTIONS, GUARANTEE, QUESTIONS

_SAMPLE = Option("sample", list, None, "the variables to sample; the rest are integrated out")
_PROPOSAL = Option("proposal", dict, None, "{variable: guess}, for guesses that the file defines")
_SPLIT = "models with a part that is conjugate, Gaussian or a finite chain given the rest"


def _record(name: str, applies_to: str, function: str, *options: Option) -> Algorithm[Any, Any]:
    module, _, function = function.partition(".")
    propose = lazily(f"{__name__}.{module}", function)
    options = CHAIN_OPTIONS + options
    return Algorithm(name, "Hybrid", applies_to, GUARANTEE, QUESTIONS, propose, options, "graph")


APPROXIMATE: Records = (
    _record("collapsed_gibbs", _SPLIT, "designs.propose_collapsed", _SAMPLE),
    Algorithm(
        "collapsed_gibbs",
        "Hybrid",
        "finite models, by sampling a cutset",
        GUARANTEE,
        QUESTIONS,
        lazily(f"{__name__}.cutset", "propose"),
        (*CHAIN_OPTIONS, _SAMPLE),
    ),
    _record("hmc", "continuous unknowns over a hidden chain", "designs.propose_hmc", _SAMPLE),
    _record("variational_mcmc", "models that ep, vmp or mean_field can fit", "fitted.propose"),
    _record("data_driven_mcmc", "any model with a density", "driven.propose", _PROPOSAL),
)

DEFAULTS: Records = (_record("collapsed_gibbs", _SPLIT, "designs.propose_default"),)
