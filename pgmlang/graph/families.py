"""Factor families: one statement with all its instances, one to each row of its plate."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

from pgmlang.base.source import Span
from pgmlang.distributions import Law
from pgmlang.expr.build import gather
from pgmlang.expr.logs import log_weight
from pgmlang.expr.nodes import Expr, Plate
from pgmlang.graph.variables import Variable


@dataclass(eq=False)
class Draw:
    """`variable[indices] ~ law`, one draw to a row.

    Broadcast axes are loops of the plate, so `indices` leave only the axes of one draw. The law's
    values are numbers of the variable's domain.
    """

    plate: Plate
    variable: Variable
    indices: tuple[Expr, ...]
    law: Law
    span: Span | None

    @cached_property
    def log_weight(self) -> Expr:
        return self.law.log_density(gather(self.variable.node, self.indices))


@dataclass(eq=False)
class Definition:
    """`variable[indices] = value`. Axes that `indices` leave are those of `value`."""

    plate: Plate
    variable: Variable
    indices: tuple[Expr, ...]
    value: Expr
    span: Span | None


@dataclass(eq=False)
class Weight:
    """A scalar `factor`, `energy` or `require`, with `value` as the user wrote it."""

    plate: Plate
    statement: Literal["factor", "energy", "require"]
    value: Expr
    span: Span | None

    @cached_property
    def log_weight(self) -> Expr:
        return log_weight(self.statement, self.value, self.span)


Family: TypeAlias = Draw | Definition | Weight
