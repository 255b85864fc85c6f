"""One definition of each distribution: support, density, tails and sampler, as expressions."""

from pgmlang.distributions.continuous import CONTINUOUS
from pgmlang.distributions.definition import Distribution, Parameter
from pgmlang.distributions.discrete import DISCRETE
from pgmlang.distributions.laws import Choice, Law, Relabelled, Simple, Truncated, choose
from pgmlang.distributions.multivariate import MULTIVARIATE

DISTRIBUTIONS: dict[str, Distribution] = {
    distribution.name: distribution for distribution in (*DISCRETE, *CONTINUOUS, *MULTIVARIATE)
}

__all__ = [
    "DISTRIBUTIONS",
    "Choice",
    "Distribution",
    "Law",
    "Parameter",
    "Relabelled",
    "Simple",
    "Truncated",
    "choose",
]
