"""Questions about a factor graph, with their evidence."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, Literal, TypeAlias

import numpy as np

from pgmlang.base.arrays import Bools, Floats, Ints, join, starts_of
from pgmlang.base.source import Span
from pgmlang.expr.nodes import Expr
from pgmlang.graph.families import Weight
from pgmlang.graph.variables import Axis, Variable

Question: TypeAlias = Literal[
    "marginal", "joint", "expect", "map", "evidence", "filter", "sample", "fit"
]


@dataclass(eq=False)
class Target:
    """A variable or a part of one (`x`, `x[3]`): the ids of its elements, in its shape."""

    name: str
    variable: Variable
    elements: Ints
    axes: tuple[Axis, ...]

    @staticmethod
    def whole(variable: Variable) -> "Target":
        return Target(variable.name, variable, variable.ids, variable.axes)


class Targets:
    """Targets with all their elements in one array, so that a query need not visit each."""

    def __init__(self, targets: Iterable[Target]) -> None:
        self.by_name = {target.name: target for target in targets}
        self._targets = tuple(self.by_name.values())
        self.elements = join([target.elements.ravel() for target in self._targets])
        self.sizes = np.array([target.elements.size for target in self._targets], np.int64)
        self.untyped = tuple(t for t in self._targets if not t.variable.domain.finite)

    def __len__(self) -> int:
        return len(self._targets)

    def __iter__(self) -> Iterator[Target]:
        return iter(self._targets)

    def without(self, observed: Bools) -> dict[str, Target]:
        """By name, those that have an element that is not `observed`."""
        unobserved = np.append(~observed[self.elements], False)
        is_open = np.logical_or.reduceat(unobserved, starts_of(self.sizes))[:-1] & (self.sizes > 0)
        return dict(compress(self.by_name.items(), is_open.tolist()))


@dataclass(eq=False)
class Setting:
    """`target = value`, as evidence or an intervention: numbers in the target's shape."""

    target: Target
    numbers: Floats  # NaN leaves an element alone
    span: Span | None = None


@dataclass(frozen=True, eq=False)
class Evidence:
    """Observed values, and `weights` for conditions (`require`) and soft evidence (`factor`)."""

    settings: tuple[Setting, ...] = ()
    weights: tuple[Weight, ...] = ()

    def __add__(self, other: "Evidence") -> "Evidence":
        return Evidence(self.settings + other.settings, self.weights + other.weights)


@dataclass(frozen=True, eq=False)
class Using:
    """An algorithm that the user named. An option is a literal, or names and lists of them."""

    algorithm: str
    options: Mapping[str, Any] = field(default_factory=dict)
    span: Span | None = None


@dataclass(frozen=True, eq=False)
class Query:
    """One question. No `targets` means every top-level variable."""

    question: Question
    text: str
    name: str | None = None
    targets: tuple[Target, ...] = ()
    expression: Expr | None = None  # for `expect`
    draws: int = 1000  # for `sample`
    evidence: Evidence = field(default_factory=Evidence)
    interventions: tuple[Setting, ...] = ()
    using: Using | None = None
    span: Span | None = None
