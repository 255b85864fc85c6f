"""Every scalar distribution and parameterisation of the language, beside SciPy's."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special, stats


@dataclass(frozen=True)
class Law:
    text: str
    support: str
    kinds: str  # of its arguments: location, scale, shape or chance, as l, s, h and c
    frozen: Callable

    @property
    def whole(self):
        return self.support == "int"


def _spreads(text, support, kinds, frozen):
    for name, power in (("", 1), ("variance = ", 0.5), ("precision = ", -0.5)):
        law = text.replace("SD", name + "{}")
        yield Law(law, support, kinds, lambda *a, p=power: frozen(*a[:-1], a[-1] ** p))


LAWS = (
    *_spreads("Normal({}, SD)", "real", "ls", stats.norm),
    Law("Gamma({}, {})", "positive", "hs", lambda a, b: stats.gamma(a, scale=1 / b)),
    Law("Poisson({})", "int", "s", stats.poisson),
    Law("Beta({}, {})", "probability", "hh", stats.beta),
    *_spreads(
        "LogNormal({}, SD)", "positive", "lc", lambda m, s: stats.lognorm(s, scale=np.exp(m))
    ),
    Law("StudentT({}, {}, {})", "real", "hls", stats.t),
    Law("Binomial(30, {})", "int", "c", lambda p: stats.binom(30, p)),
    *_spreads("HalfNormal(SD)", "positive", "s", lambda s: stats.halfnorm(scale=s)),
    Law("Cauchy({}, {})", "real", "ls", stats.cauchy),
    Law("Geometric({})", "int", "c", lambda p: stats.geom(p, loc=-1)),
    Law("Gamma({}, scale = {})", "positive", "hs", lambda a, b: stats.gamma(a, scale=b)),
    Law("Laplace({}, {})", "real", "ls", stats.laplace),
    Law("NegativeBinomial({}, {})", "int", "hc", stats.nbinom),
    Law("InverseGamma({}, {})", "positive", "hs", lambda a, b: stats.invgamma(a, scale=b)),
    Law("Uniform({0}, {0} + {1})", "real", "ls", stats.uniform),
    Law("Binomial(5, logit = {})", "int", "l", lambda x: stats.binom(5, special.expit(x))),
    Law("Exponential({})", "positive", "s", lambda rate: stats.expon(scale=1 / rate)),
    Law("VonMises(0.5, {})", "real", "h", lambda k: stats.vonmises_line(k, 0.5)),
    Law("HalfCauchy({})", "positive", "s", lambda s: stats.halfcauchy(scale=s)),
    Law("Exponential(scale = {})", "positive", "s", lambda s: stats.expon(scale=s)),
    Law("DiscreteUniform(-1..4)", "int", "", lambda: stats.randint(-1, 5)),
    Law("Categorical([1 - {0}, {0}])", "int", "c", stats.bernoulli),
    Law("Categorical(logits = [0, {}])", "int", "l", lambda x: stats.bernoulli(special.expit(x))),
    Law("Bernoulli({})", "int", "c", stats.bernoulli),
    Law("Bernoulli(logit = {})", "int", "l", lambda x: stats.bernoulli(special.expit(x))),
)

RANGES = {"l": (-1, 1), "s": (0.6, 2.5), "h": (1.2, 5), "c": (0.3, 0.7)}


def link(name, support, kind):
    """An argument of some kind that depends on a variable, as text and as a function."""
    if (support, kind) in (("real", "l"), ("positive", "s"), ("probability", "s")):
        return name, lambda x: x
    if (support, kind) == ("probability", "c"):
        return f"(0.1 + 0.8 * {name})", lambda x: 0.1 + 0.8 * x
    low, width = {"l": (-2, 4), "s": (0.1, 3), "h": (0.5, 4), "c": (0.05, 0.9)}[kind]
    text = f"({low} + {width} * logistic({name} / 2))"
    return text, lambda x: low + width * special.expit(x / 2)
