"""Questions about a factor graph, with their evidence."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from pgmlang.base.arrays import Floats, Ints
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
