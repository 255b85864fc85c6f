"""The values that an element can take."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from pgmlang.base.arrays import Array, Floats
from pgmlang.base.errors import listing
from pgmlang.expr.evaluate import DTYPES
from pgmlang.expr.nodes import Kind

LARGEST_INTEGER = 2**53  # floats hold every integer below this

State: TypeAlias = bool | int | float | str
DomainKind: TypeAlias = Literal[
    "bool", "labels", "integers", "int", "real", "positive", "probability", "simplex", "covariance"
]


@dataclass(frozen=True)
class Domain:
    """A type. `bool`, `labels` and `integers` (a range, or ascending values) list their states.

    Inside the graph every value is a *number*: 0 or 1 for `bool`, the position of a label, and
    the value itself for everything else.
    """

    kind: DomainKind
    states: Sequence[State] = ()

    @property
    def finite(self) -> bool:
        return self.kind in ("bool", "labels", "integers")

    @property
    def number_kind(self) -> Kind:
        if self.kind == "bool":
            return "bool"
        return "int" if self.finite or self.kind == "int" else "real"

    @cached_property
    def numbers(self) -> Floats:
        """The number of each state."""
        if isinstance(self.states, range):
            return np.arange(self.states.start, self.states.stop, dtype=np.float64)
        if self.kind == "labels":
            return np.arange(len(self.states), dtype=np.float64)
        return np.array(self.states, np.float64)

    @cached_property
    def positions(self) -> dict[State, int]:
        return {state: position for position, state in enumerate(self.states)}

    def state_of(self, number: float) -> State:
        """As `values_of`, for one number of a finite type."""
        return int(number) if self.kind == "integers" else self.states[int(number)]

    def values_of(self, numbers: Floats) -> Array:
        """What a user calls these numbers."""
        if self.kind == "labels":
            return np.array(self.states, object)[numbers.astype(np.int64).ravel()].reshape(
                numbers.shape
            )
        if self.kind == "int" and np.abs(numbers).max(initial=0) >= 2.0**63:
            return numbers  # a draw that no 64-bit integer holds
        return numbers.astype(DTYPES[self.number_kind])


BOOL = Domain("bool", (False, True))
INT = Domain("int")
REAL = Domain("real")

# The ends of each continuous scalar type.
ENDS = {"real": (-np.inf, np.inf), "positive": (0.0, np.inf), "probability": (0.0, 1.0)}
# How many last axes one value takes, for the types that are not scalar.
RANKS = {"simplex": 1, "covariance": 2}


def spell(state: State) -> str:
    """A state as the language writes it, without quotes."""
    return str(state).lower() if isinstance(state, bool) else str(state)


def show_domain(domain: Domain) -> str:
    """A type as the language writes it."""
    if isinstance(domain.states, range):
        return f"{domain.states.start}..{domain.states.stop - 1}"
    if domain.kind in ("labels", "integers"):
        return f"{{{listing([spell(state) for state in domain.states])}}}"
    return domain.kind
