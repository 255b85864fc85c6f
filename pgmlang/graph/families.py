"""Factor families: one statement with all its instances, one to each row of its plate."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias, TypeVar

import numpy as np

from pgmlang.base.arrays import Bools, Ints
from pgmlang.base.derived import Derivable
from pgmlang.base.source import Span
from pgmlang.distributions import Law
from pgmlang.expr.affine import box_of, box_rows
from pgmlang.expr.build import gather, loop_over
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.logs import log_weight
from pgmlang.expr.nodes import Count, Data, Expr, Gather, Guard, Plate, Random, Site, Symbol
from pgmlang.graph.variables import Variable


@dataclass(eq=False)
class Draw(Derivable):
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

    @cached_property
    def density_of_any(self) -> Expr:
        """The log density at a nameless variable, so that it reads only what the law does."""
        shape = self.variable.shape[len(self.indices) :]
        return self.law.log_density(Random("", -1, shape, self.variable.domain.number_kind))


@dataclass(eq=False)
class Definition(Derivable):
    """`variable[indices] = value`. Axes that `indices` leave are those of `value`."""

    plate: Plate
    variable: Variable
    indices: tuple[Expr, ...]
    value: Expr
    span: Span | None

    @cached_property
    def by_element(self) -> "Definition":
        """The same definition with one element to a row."""
        symbols = [Symbol("", size) for size in self.variable.shape[len(self.indices) :]]
        if not symbols:
            return self
        plate = self.plate + tuple(map(loop_over, symbols))
        value = gather(self.value, symbols[len(symbols) - len(self.value.shape) :])
        return Definition(plate, self.variable, (*self.indices, *symbols), value, self.span)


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
F = TypeVar("F", bound=Family)


def rows_of(family: Family) -> Rows:
    return Rows().expand(family.plate)


def defined_elements(family: Draw | Definition, rows: Rows | None = None) -> Ints:
    """The ids of the elements that each row defines, as [row, element]."""
    return family.derived(_elements_in) if rows is None else _elements_in(family, rows)


def _elements_in(family: Draw | Definition, rows: Rows | None = None) -> Ints:
    variable = family.variable
    site = Site(variable.name, family.span, variable.lows)
    target = Gather(Data(variable.name, variable.ids), family.indices, site)
    width = math.prod(target.shape)
    box = box_of(family.plate) if rows is None else None
    lengths = [max(steps.stop - steps.start, 0) for steps in (box or {}).values()]
    if box and 0 < math.prod(lengths) <= variable.size:
        ids = np.broadcast_to(box_rows(box).value(target), (1, *lengths, *target.shape))
        return ids.reshape(math.prod(lengths), width)
    rows = rows or rows_of(family)
    return rows.column(target).reshape(rows.count, width)


def restricted(family: F, kept: Bools) -> F:
    """The family with only some of its rows."""
    if kept.all():
        return family
    row = Symbol("")
    plate = *family.plate, Count(row), Guard(gather(Data("", kept), [row]))
    return replace(family, plate=plate)


def mapped(family: F, rewrite: Callable[[Expr], Expr]) -> F:
    """The family with each expression rewritten, apart from its plate's."""
    changes: dict[str, object] = {}
    if not isinstance(family, Weight):
        changes["indices"] = tuple(map(rewrite, family.indices))
    if isinstance(family, Draw):
        changes["law"] = family.law.rewritten(lambda argument, _: rewrite(argument))
    else:
        changes["value"] = rewrite(family.value)
    return replace(family, **changes)  # type: ignore[arg-type]
