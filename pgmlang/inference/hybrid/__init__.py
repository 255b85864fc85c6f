"""Markov chains that integrate out what they can, or jump where a proposal leads."""

from dataclasses import replace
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


def _on_tables(name: str, applies_to: str, function: str, *options: Option) -> Algorithm[Any, Any]:
    return replace(_record(name, applies_to, function, *options), reads="tables")


APPROXIMATE: Records = (
    _record("collapsed_gibbs", _SPLIT, "designs.propose_collapsed", _SAMPLE),
    _on_tables("collapsed_gibbs", "finite models, by sampling a cutset", "cutset.propose", _SAMPLE),
    _record("hmc", "continuous unknowns over a hidden chain", "designs.propose_hmc", _SAMPLE),
    _record("variational_mcmc", "models that ep, vmp or mean_field can fit", "fitted.propose"),
    _on_tables("variational_mcmc", "network files", "networks.propose_variational"),
    _record("data_driven_mcmc", "any model with a density", "driven.propose", _PROPOSAL),
    _on_tables("data_driven_mcmc", "network files", "networks.propose_driven", _PROPOSAL),
)

DEFAULTS: Records = (_record("collapsed_gibbs", _SPLIT, "designs.propose_default"),)
