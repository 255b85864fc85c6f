"""Lowering for a stream, whose length is unknown: stand-ins take the place of timed inputs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from pgmlang.base.arrays import Array, Floats, Shape
from pgmlang.base.errors import DataError
from pgmlang.base.source import Span
from pgmlang.expr.evaluate import DTYPES
from pgmlang.graph.domain import Domain
from pgmlang.graph.variables import Axis

NOMINAL_LENGTH = 2048  # its second half is never run, so statements about the end have no effect


class Unsupplied(DataError):
    """Nothing supplies an input. `sizes` are the names in its first axis."""

    def __init__(self, message: str, span: Span, hint: str, sizes: frozenset[str]) -> None:
        super().__init__(message, span, hint)
        self.sizes = sizes


@dataclass(frozen=True)
class Timed:
    """Data that come a step at a time. `axes` are those of one step."""

    name: str
    domain: Domain
    axes: tuple[Axis, ...]
    columns: tuple[str, ...] = ()  # what the model calls them in a file
    loaded: Callable[[], Floats | None] = lambda: None  # the steps that came with the model


@dataclass
class Horizon:
    """The size called `size` is `length`. Lowering fills in `series` and `guessed`."""

    size: str
    length: int
    shapes: Mapping[str, Shape] = field(default_factory=dict)  # of one step, where it is known
    series: dict[str, Timed] = field(default_factory=dict)
    guessed: bool = False  # whether some other size is given by no input so far

    def stand_in(self, domain: Domain, shape: Shape) -> Array:
        """Valid values that differ between lengths, so that whatever depends on them shows."""
        values: Array = np.full(
            shape, (1 + self.length % 2) / (4 if domain.kind == "probability" else 1)
        )
        if domain.finite:
            turns = (np.arange(math.prod(shape)) + self.length) % len(domain.states)
            values = domain.numbers[turns].reshape(shape)
        elif domain.kind == "simplex":
            values = np.full(shape, 1 / shape[-1])
        elif domain.kind == "covariance":
            values = values * np.eye(shape[-1])
        return values.astype(DTYPES[domain.number_kind])
