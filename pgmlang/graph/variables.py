"""Variables: named arrays whose elements have consecutive ids."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from pgmlang.base.arrays import Floats, Ints, Shape, position_in
from pgmlang.base.source import Span
from pgmlang.expr.nodes import Random
from pgmlang.graph.domain import Domain, spell

MAX_ELEMENTS = 100_000_000

Role: TypeAlias = Literal["var", "data", "param", "deterministic"]


@dataclass(frozen=True)
class Axis:
    """An axis, counted from 0 unless the states of a finite type `labels` index it."""

    size: int
    name: str | None = None
    labels: Domain | None = None


@dataclass(eq=False)
class Variable:
    """A variable. `data` is an input with a `~`; a `deterministic` one is defined by `=` alone."""

    name: str
    domain: Domain
    first: int
    axes: tuple[Axis, ...] = ()
    role: Role = "var"
    top_level: bool = True  # false for the locals of plates and submodels, and auxiliaries
    span: Span | None = None
    values: Floats | None = None  # data (NaN where unobserved) or a param's start, as numbers

    @property
    def is_computed_integer(self) -> bool:
        """Its states are the values that it is found to take, since it has no finite type."""
        return self.role == "deterministic" and self.domain.kind == "int"

    @property
    def shape(self) -> Shape:
        return tuple(axis.size for axis in self.axes)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ids(self) -> Ints:
        return np.arange(self.first, self.first + self.size).reshape(self.shape)

    @property
    def lows(self) -> tuple[int, ...]:
        """The first index on each axis."""
        return tuple(int(a.labels.numbers[0]) if a.labels and a.size else 0 for a in self.axes)

    @cached_property
    def node(self) -> Random:
        """The expression that reads this variable."""
        return Random(self.name, self.first, self.shape, self.domain.number_kind)

    @property
    def names(self) -> list[str]:
        """What the model's text calls it. A bundle of variables has a name for each."""
        return [self.name]

    def element_name(self, element: int) -> str:
        """An element as a user writes it: `x[3, low]`."""
        if not self.axes:
            return self.name
        positions = position_in(self.shape, element - self.first)
        indices = (
            spell(axis.labels.states[position]) if axis.labels else str(position)
            for axis, position in zip(self.axes, positions, strict=True)
        )
        return f"{self.name}[{', '.join(indices)}]"
