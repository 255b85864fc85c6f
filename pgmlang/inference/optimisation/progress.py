"""What every method here works on and returns: the best assignment so far, and a bound."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from pgmlang.base.arrays import Ints
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.views.pairwise.field import Field, Indices


class Best:
    """Methods improve this in place, so that it holds an answer whenever they are stopped."""

    def __init__(self, field: Field, evidence: Ints) -> None:
        self.field = field
        self.evidence = evidence  # the states that are already held in `field`
        self.states: Indices | None = None
        self.energy = np.inf
        self.floor = -np.inf  # no assignment has less energy
        self.converged = False
        self.algorithms: list[str] = []
        self.diagnostics: dict[str, Any] = {}

    @property
    def proven(self) -> bool:
        if self.energy == np.inf:
            return self.floor == np.inf
        return self.energy - self.floor <= 1e-10 + 1e-12 * abs(self.energy)

    def start(self) -> Indices:
        """A copy of the best assignment, or else each node's own cheapest state."""
        if self.states is None:
            return np.asarray(self.field.unary.argmin(axis=0), np.uint32)
        return self.states.copy()

    def offer(self, states: Indices) -> None:
        energy = self.field.energy(states)
        if energy < self.energy or self.energy == np.inf:
            self.states, self.energy = states.copy(), energy

    def bound(self, floor: float) -> None:
        self.floor = max(self.floor, floor)


@dataclass(frozen=True)
class Job:
    """A method that has accepted a field. `run` gets that field with the evidence in it."""

    estimate: Estimate
    run: Callable[[Best, Context], None]


Method: TypeAlias = Callable[[Field, Request], Job | str]
