"""Sequential Monte Carlo: weighted draws of a whole model, and particle filters."""

from typing import Any

from pgmlang.graph.queries import Question
from pgmlang.inference.algorithm import Algorithm, Deferral, Option, Records, Request, lazily
from pgmlang.inference.problem import Problem

_WHOLE: frozenset[Question] = frozenset({"marginal", "joint", "expect", "sample", "evidence"})
_SEQUENTIAL: frozenset[Question] = frozenset({"filter", "marginal", "evidence"})
_WEIGHTED = "sampled; it reports its effective size, and the error of the log evidence"

_DRAWS = Option("draws", int, None, "weighted draws; by default, until they are enough", 1, 1e10)
_REVERSAL = Option(
    "reversal", int, 4096, "the largest table that reversing the evidence may make", 0, 1 << 24
)
_PROPOSAL = Option("proposal", dict, None, "{variable: guess}, for guesses that the file defines")
_FILTER_OPTIONS = (
    Option("particles", int, None, "by default, at least 1,000, and more if they collapse", 1, 1e8),
    Option("threshold", float, 0.5, "resample when this share of the particles is effective", 0, 1),
)
_SAMPLE = Option("sample", list, None, "the variables to sample; the rest are integrated out")


def _sampler(name: str, applies_to: str, on_graphs: str, *options: Option) -> Records:
    """One record for finite models, which run over tables, and one for the others."""
    module, _, function = on_graphs.partition(".")
    described = name, "Sampling", applies_to, _WEIGHTED, _WHOLE
    return (
        Algorithm(*described, lazily(f"{__name__}.tables", f"propose_{name}"), options),
        Algorithm(*described, lazily(f"{__name__}.{module}", function), options, "graph"),
    )


def _filter(
    name: str, family: str, applies_to: str, function: str, *more: Option
) -> Algorithm[Any, Any]:
    propose = lazily(f"{__name__}.sequences", function)
    options = _FILTER_OPTIONS + more
    return Algorithm(name, family, applies_to, _WEIGHTED, _SEQUENTIAL, propose, options, "graph")


APPROXIMATE: Records = (
    *_sampler(
        "forward", "models with no evidence, or likely evidence", "direct.propose_forward", _DRAWS
    ),
    *_sampler(
        "likelihood_weighting",
        "models whose evidence is not very unlikely",
        "direct.propose_likelihood_weighting",
        _DRAWS,
        _REVERSAL,
    ),
    *_sampler("importance", "any model", "adaptive.propose", _DRAWS, _REVERSAL, _PROPOSAL),
    _filter("particle_filter", "Filters", "any sequence", "propose_particle_filter"),
    _filter(
        "rbpf",
        "Hybrid",
        "sequences with a part that is Gaussian, finite or conjugate given the rest",
        "propose_rbpf",
        _SAMPLE,
    ),
    _filter(
        "unscented_particle_filter",
        "Hybrid",
        "sequences of continuous states with precise observations",
        "propose_unscented",
    ),
)


def _default(
    name: str, applies_to: str, questions: frozenset[Question], module: str, function: str
) -> Algorithm[Any, Any]:
    propose = lazily(f"{__name__}.{module}", function)

    def unless_finite(problem: Problem, request: Request) -> Any:
        """Other defaults do more with a finite model, and it need not import any of this."""
        hidden = (v for v in problem.graph.variables if v.role == "var")
        if problem.query.question == "filter" or not all(v.domain.finite for v in hidden):
            return propose(problem, request)
        return Deferral("every variable is finite")

    return Algorithm(name, "Sampling", applies_to, _WEIGHTED, questions, unless_finite, (), "graph")


DEFAULTS: Records = (
    _default("particle_filter or rbpf", "sequences", _SEQUENTIAL, "sequences", "propose_default"),
    _default("importance", "continuous unknowns", frozenset({"evidence"}), "adaptive", "propose"),
)
TRIALS: Records = (
    _default(
        "likelihood_weighting", "small models", frozenset({"marginal"}), "prior", "propose_default"
    ),
)
