"""The factors of the approximation. Each turns natural parameters into moments and an entropy."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats
from pgmlang.base.errors import ModelError
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import Expr, Random
from pgmlang.inference.variational.binding import finite
from pgmlang.inference.variational.form import Unknown
from pgmlang.inference.variational.members import chosen_states, draws_of, mean_and_sd
from pgmlang.inference.variational.tensors import Moments

Natural: TypeAlias = Sequence[Floats]  # an array for each of a factor's leaves


class Improper(ModelError):
    """Natural parameters that belong to no distribution."""


class Factor(ABC):
    """The distribution of one variable. `numbers` has the values of the elements not `free`."""

    def __init__(self, unknown: Unknown, free: Bools, numbers: Floats) -> None:
        self.unknown, self.variable = unknown, unknown.variable
        self.free, self.numbers = free, numbers
        self.leaves = unknown.leaves
        self.natural: Natural = ()
        self.entropy = 0.0
        # The draws that may move together, class by class, if they cannot all do so.
        self.turns: list[Bools] = []

    @abstractmethod
    def set(self, natural: Natural) -> Moments:
        """Become the member with these parameters, or raise `Improper`."""

    @abstractmethod
    def draw(self, count: int, generator: np.random.Generator) -> Floats:
        """Numbers, as [count, *the variable's shape]."""

    @abstractmethod
    def summary(self) -> tuple[Floats, ...]:
        """The chances of each element's states, or else its mean and sd."""

    def improper(self) -> Improper:
        return Improper(
            f"the posterior of {self.variable.name} is improper",
            self.variable.span,
            "give it a prior, or data that depend on it",
        )


class Independent(Factor):
    """A member of the variable's family for each draw."""

    def __init__(self, unknown: Unknown, free: Bools, numbers: Floats) -> None:
        super().__init__(unknown, free, numbers)
        family, axes = unknown.family, unknown.draw_axes
        self._open = free.reshape(unknown.draws, -1).any(axis=1)
        self._parameters = [Random("", -1, leaf.shape[axes:], "real") for leaf in self.leaves]
        self._expected = family.expected(*self._parameters)
        self._normaliser = family.log_normaliser(*self._parameters)
        self._arguments = family.arguments(*self._parameters)
        self._points = numbers.reshape(unknown.draws, *self.variable.shape[axes:])
        self._fixed = statistics_at(unknown, self._points)

    def _rows(self, natural: Natural) -> Rows:
        bound: dict[Expr, Array] = {
            node: own.reshape(-1, *node.shape)[self._open]
            for node, own in zip(self._parameters, natural, strict=True)
        }
        return Rows(bound, int(self._open.sum()))

    def set(self, natural: Natural) -> Moments:
        rows, moments = self._rows(natural), {}
        if not self._is_proper(rows):
            raise self.improper()
        self.natural, self.entropy = natural, float(rows.column(self._normaliser).sum())
        parts = zip(self.leaves, self._parameters, self._expected, self._fixed, strict=True)
        for leaf, parameter, expected, fixed in parts:
            values = fixed.copy()
            values[self._open] = own = rows.column(expected)
            self.entropy -= float(np.vdot(rows.column(parameter), own))
            moments[leaf] = values.reshape(leaf.shape)
        return moments

    def _is_proper(self, rows: Rows) -> bool:
        distribution = self.unknown.family.distribution
        rules = [distribution.rule.holds(*self._arguments)] if distribution.rule else []
        outcomes = [rows.attempt(node) for node in (*self._arguments, *rules)]
        if any(rows.first_fault(faults) or not np.isfinite(own).all() for own, faults in outcomes):
            return False
        for parameter, (values, _) in zip(distribution.parameters, outcomes, strict=False):
            if parameter.rank == 2:
                try:
                    np.linalg.cholesky(values)
                except np.linalg.LinAlgError:
                    return False
            elif parameter.name != "mean" and not (values > 0).all():
                return False
        return all(holds.all() for holds, _ in outcomes[len(self._arguments) :])

    def arguments(self) -> list[Floats]:
        """Those of the family's distribution, for each draw that is not observed."""
        return list(map(self._rows(self.natural).column, self._arguments))

    def summary(self) -> tuple[Floats, ...]:
        mean, sd = self._points.copy(), np.zeros(self._points.shape)
        mean[self._open], sd[self._open] = mean_and_sd(self.unknown.family, *self.arguments())
        return mean.reshape(self.variable.shape), sd.reshape(self.variable.shape)

    def draw(self, count: int, generator: np.random.Generator) -> Floats:
        drawn = np.repeat(self._points[None], count, axis=0)
        drawn[:, self._open] = draws_of(self.unknown.family, count, generator, *self.arguments())
        return drawn.reshape(count, *self.variable.shape)


def statistics_at(unknown: Unknown, points: Floats) -> list[Floats]:
    """The family's statistics of each of some draws."""
    draw = Random("", -1, points.shape[1:], "real")
    rows = Rows({draw: points}, len(points))
    return [finite(rows.attempt(statistic.of(draw))[0]) for statistic in unknown.family.statistics]


class Finite(Factor):
    """Chances for the states of each element."""

    def __init__(self, unknown: Unknown, free: Bools, numbers: Floats) -> None:
        super().__init__(unknown, free, numbers)
        self.states = len(self.variable.domain.states)
        self._closed = np.flatnonzero(~free)
        held = self.variable.domain.numbers.searchsorted(numbers.ravel()[self._closed])
        self._held = np.minimum(held, self.states - 1)[:, None] == np.arange(self.states)
        self._chances: Floats = np.zeros(0)

    def clamped(self, logs: Floats) -> Floats:
        """[element, state], with no chance for an observed element's other states."""
        logs = logs.reshape(-1, self.states).copy()
        logs[self._closed] = np.where(self._held, 0.0, -math.inf)
        return logs

    def set(self, natural: Natural) -> Moments:
        logs = self.clamped(natural[0])
        logs -= logs.max(axis=1, keepdims=True)
        chances = np.exp(logs)
        totals = chances @ np.ones(self.states)
        chances /= totals[:, None]
        logs[self._closed] = 0.0
        self.natural, self._chances = natural, chances
        self.entropy = float(np.log(totals).sum() - np.vdot(chances, logs))
        return {self.leaves[0]: chances.reshape(self.leaves[0].shape)}

    def summary(self) -> tuple[Floats, ...]:
        return (self._chances.reshape(*self.variable.shape, self.states),)

    def draw(self, count: int, generator: np.random.Generator) -> Floats:
        uniforms = generator.random((count, *self.variable.shape))
        return self.variable.domain.numbers.take(chosen_states(self.summary()[0], uniforms))
