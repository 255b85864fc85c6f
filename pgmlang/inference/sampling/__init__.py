"""Markov chain Monte Carlo: one sweep over blocks, with a kernel chosen for each."""

from pgmlang.inference.algorithm import Algorithm, Option, Records, lazily
from pgmlang.inference.sampling.options import CHAIN_OPTIONS, GUARANTEE, QUESTIONS

_CLIMB = Algorithm(
    "icm",
    "Optimisation",
    "the peak of any density with continuous or whole-number unknowns",
    "the best local peak from several starts",
    frozenset({"map"}),
    lazily(f"{__name__}.climbing", "propose"),
    (Option("restarts", int, 7, "starts beyond the first", 0),),
    reads="graph",
)


def _sampler(name: str, applies_to: str, design: str) -> Algorithm[object, object]:
    propose = lazily(f"{__name__}.designs", design)
    return Algorithm(
        name, "Sampling", applies_to, GUARANTEE, QUESTIONS, propose, CHAIN_OPTIONS, reads="graph"
    )


APPROXIMATE: Records = (
    _sampler("hmc", "any model with continuous unknowns", "propose_hmc"),
    _sampler("metropolis", "any model with a density", "propose_metropolis"),
    _CLIMB,
)

DEFAULTS: Records = (_sampler("hmc", "any model with a density", "propose_default"), _CLIMB)
