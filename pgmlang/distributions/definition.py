"""What it takes to define a distribution."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeAlias

from pgmlang.base.arrays import Shape
from pgmlang.expr.build import apply, reduce_first_axis
from pgmlang.expr.nodes import Expr, Operand

Support: TypeAlias = Literal[
    "bool", "int", "real", "positive", "probability", "simplex", "covariance"
]
Bounds: TypeAlias = tuple[Operand, Operand]

SUM_TOLERANCE = 0.01 + 1e-9


@dataclass(frozen=True)
class Rule:
    """What an argument must be. `words` finish the sentence "... must"."""

    holds: Callable[..., Expr]
    words: str


@dataclass(frozen=True)
class Parameter:
    """A parameter with `rank` axes. `alternatives` are other names under which it can be given."""

    name: str
    rule: Rule | None
    rank: int = 0
    alternatives: Mapping[str, "Alternative"] = field(default_factory=dict)


@dataclass(frozen=True)
class Alternative:
    """Another way to give a parameter, and how it converts to the first."""

    rule: Rule | None
    convert: Callable[[Expr], Expr]


class Variates(Protocol):
    """The draws that a sampler is made from. Each call is a new one."""

    def __call__(self, name: str, *arguments: Operand, shape: Shape = ()) -> Expr:
        """From the standard distribution of that name in `pgmlang.codegen.variates`."""

    def position(self, weights: Expr) -> Expr:
        """One position of a vector, in proportion to its weight."""

    def counts(self, trials: Expr, weights: Expr) -> Expr:
        """How often each position comes up in some trials."""


@dataclass(frozen=True)
class Distribution:
    """The functions take a value (`sample` takes `Variates`, and `bounds` nothing), then the
    arguments in order.

    `log_density` and the tails may assume that the value is within `bounds`, both ends included,
    and whole if the support is discrete. `log_cdf` is of X <= x and `log_survival` of X > x; a
    scalar distribution gives at least one.
    """

    name: str
    parameters: tuple[Parameter, ...]
    support: Support
    log_density: Callable[..., Expr]
    sample: Callable[..., Expr]
    bounds: Callable[..., Bounds] = lambda *_: (-math.inf, math.inf)
    log_cdf: Callable[..., Expr] | None = None
    log_survival: Callable[..., Expr] | None = None
    rank: int = 0  # of one draw; each of its axes is as long as those of the arguments
    turn: Callable[..., Bounds] | None = None  # for an angle, the one turn in which draws lie
    rule: Rule | None = None  # on all the arguments together


def log(x: Operand) -> Expr:
    return apply("log", x)


def lgamma(x: Operand) -> Expr:
    return apply("lgamma", x)


def times(count: Operand, logs: Operand) -> Expr:
    """A product in which 0 times an infinite log is 0."""
    return apply("times", count, logs)


def total(vector: Expr) -> Expr:
    return reduce_first_axis("sum", vector)


def is_whole(x: Expr) -> Expr:
    return apply("eq", apply("mod", x, 1), 0)


def is_simplex(p: Expr) -> Expr:
    return reduce_first_axis("all", p >= 0) & (apply("abs", total(p) - 1) <= SUM_TOLERANCE)


def from_zero(*_: Expr) -> Bounds:
    return 0, math.inf


FINITE = Rule(lambda x: apply("abs", x) < math.inf, "be finite")
POSITIVE = Rule(lambda x: (x > 0) & (x < math.inf), "be above 0 and finite")
NOT_NEGATIVE = Rule(lambda x: (x >= 0) & (x < math.inf), "be at least 0 and finite")
# The slack lets a sum such as 0.1 + 0.2 + 0.7 pass; densities clip it away.
PROBABILITY = Rule(lambda p: (p >= -1e-12) & (p <= 1 + 1e-12), "lie between 0 and 1")
WHOLE = Rule(is_whole, "be a whole number")
COUNT = Rule(lambda n: (n >= 0) & is_whole(n), "be a whole number, at least 0")
PROBABILITIES = Rule(is_simplex, "be at least 0 and sum to 1 (within 0.01)")
DEFINITE = Rule(lambda m: apply("definite", m), "be symmetric and positive definite")
SEMIDEFINITE = Rule(lambda m: apply("semidefinite", m), "be symmetric and positive semidefinite")
