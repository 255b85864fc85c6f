"""Distributions over `bool` and the integers."""

import math

import numpy as np

from pgmlang.distributions.definition import (
    COUNT,
    NOT_NEGATIVE,
    POSITIVE,
    PROBABILITIES,
    PROBABILITY,
    WHOLE,
    Alternative,
    Distribution,
    Parameter,
    Rule,
    from_zero,
    lgamma,
    log,
    times,
    total,
)
from pgmlang.expr.build import apply, build, constant, gather, select
from pgmlang.expr.logs import log_of
from pgmlang.expr.nodes import Apply, Constant, Expr, Gather


def _clipped(p: Expr) -> Expr:
    return apply("min", apply("max", p, 0.0), 1.0)


def _logs(p: Expr) -> tuple[Expr, Expr]:
    """log p and log(1 - p), which stay accurate for a probability given by its logit."""
    if isinstance(p, Apply) and p.name == "logistic":
        return log_of(p), -apply("softplus", p.children[0])
    if isinstance(p, Apply) and p.name == "normal_cdf":
        return log_of(p), apply("log_normal_cdf", -p.children[0])
    return log(_clipped(p)), apply("log1p", -_clipped(p))


def _bernoulli(x: Expr, p: Expr) -> Expr:
    happened = x if x.kind == "bool" else x > 0
    if isinstance(p, Apply) and p.name == "logistic":  # with no branch, a loop of these is quick
        return -apply("softplus", select(happened, -1.0, 1.0) * p.children[0])
    return select(happened, *_logs(p))


def log_share(probs: Expr, position: Expr) -> Expr:
    """The log of one of some probabilities, normalised."""
    if isinstance(probs, Apply) and probs.name == "softmax":
        logits = probs.children[0]
        return gather(logits, [position]) - apply("logsumexp", logits)
    if isinstance(probs, Gather) and isinstance(probs.base, Constant):  # a row of a fixed table
        with np.errstate(all="ignore"):
            logs = np.log(probs.base.value / probs.base.value.sum(axis=-1, keepdims=True))
        if not np.isnan(logs).any():
            return gather(gather(constant(logs), probs.indices, probs.site), [position])
    return log(gather(probs, [position]) / total(probs))


def _successes(won: Expr, lost: Expr, p: Expr) -> Expr:
    log_p, log_q = _logs(p)
    return times(won, log_p) + times(lost, log_q)


def _log_mass(probs: Expr, x: Expr, comparison: str) -> Expr:
    kept = build(probs.shape[0], lambda k: apply(comparison, k, x) * gather(probs, [k]))
    return log(total(kept) / total(probs))


def _log_lower_beta(a: Expr, b: Expr, x: Expr) -> Expr:
    return log(apply("lower_beta", a, b, _clipped(x)))


def _unevaluated(name: str) -> Alternative:
    # Folding a constant logit to a probability would round its far tail to 0 or 1.
    return Alternative(None, lambda x: Apply(name, [x], x.shape, "real", None))


CHANCE = Parameter("p", PROBABILITY, alternatives={"logit": _unevaluated("logistic")})
CHANCES = Parameter("probs", PROBABILITIES, 1, {"logits": _unevaluated("softmax")})
_SUCCESS = Parameter("p", Rule(lambda p: (p > 0) & (p <= 1), "be above 0 and at most 1"))

DISCRETE = (
    Distribution(
        "Bernoulli",
        (CHANCE,),
        "bool",
        _bernoulli,
        lambda draw, p: draw("uniform") < p,
        bounds=lambda p: (0, 1),
        log_cdf=lambda x, p: select(x >= 1, 0.0, _logs(p)[1]),
        log_survival=lambda x, p: select(x >= 1, -math.inf, _logs(p)[0]),
    ),
    Distribution(
        "Categorical",
        (CHANCES,),
        "int",
        lambda x, probs: log_share(probs, x),
        lambda draw, probs: draw.position(probs),
        bounds=lambda probs: (0, probs.shape[-1] - 1),
        log_cdf=lambda x, probs: _log_mass(probs, x, "le"),
        log_survival=lambda x, probs: _log_mass(probs, x, "gt"),
    ),
    Distribution(
        "DiscreteUniform",
        (Parameter("low", WHOLE), Parameter("high", WHOLE)),  # the two ends of its range
        "int",
        lambda x, low, high: -log(high - low + 1),
        lambda draw, low, high: low + apply("floor", (high - low + 1) * draw("uniform")),
        bounds=lambda low, high: (low, high),
        log_cdf=lambda x, low, high: log((x - low + 1) / (high - low + 1)),
        rule=Rule(lambda low, high: low <= high, "span at least one integer"),
    ),
    Distribution(
        "Binomial",
        (Parameter("n", COUNT), CHANCE),
        "int",
        lambda x, n, p: lgamma(n + 1) - lgamma(x + 1) - lgamma(n - x + 1) + _successes(x, n - x, p),
        lambda draw, n, p: draw("binomial", n, p),
        bounds=lambda n, p: (0, n),
        log_cdf=lambda x, n, p: select(x < n, _log_lower_beta(n - x, x + 1, 1 - p), 0.0),
        log_survival=lambda x, n, p: select(x < n, _log_lower_beta(x + 1, n - x, p), -math.inf),
    ),
    Distribution(
        "Poisson",
        (Parameter("rate", NOT_NEGATIVE),),
        "int",
        lambda x, rate: times(x, log_of(rate)) - rate - lgamma(x + 1),
        lambda draw, rate: draw("poisson", rate),
        bounds=from_zero,
        log_cdf=lambda x, rate: log(apply("upper_gamma", x + 1, rate)),
        log_survival=lambda x, rate: log(apply("lower_gamma", x + 1, rate)),
    ),
    Distribution(
        "Geometric",
        (_SUCCESS,),
        "int",
        lambda x, p: _logs(p)[0] + times(x, _logs(p)[1]),
        lambda draw, p: apply("floor", draw("exponential") / -_logs(p)[1]),
        bounds=from_zero,
        log_survival=lambda x, p: (x + 1) * _logs(p)[1],
    ),
    Distribution(
        "NegativeBinomial",
        (Parameter("n", POSITIVE), _SUCCESS),
        "int",
        lambda x, n, p: lgamma(x + n) - lgamma(n) - lgamma(x + 1) + _successes(n, x, p),
        lambda draw, n, p: draw("poisson", draw("gamma", n) * (1 - p) / p),
        bounds=from_zero,
        log_cdf=lambda x, n, p: _log_lower_beta(n, x + 1, p),
        log_survival=lambda x, n, p: _log_lower_beta(x + 1, n, 1 - p),
    ),
)
