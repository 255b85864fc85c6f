"""An answer as named arrays, each with a name for every entry: what all tables are made from."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array
from pgmlang.graph.answers import Answer
from pgmlang.graph.domain import Domain, State, spell
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.variables import Axis


@dataclass(frozen=True)
class Field:
    """One quantity of one target. `values` is [row, element, state], each axis at least 1 long."""

    quantity: str
    name: str
    indices: Sequence[Sequence[State]]  # for each of the target's axes
    states: Sequence[str] | None
    values: Array

    def element(self, position: int) -> str:
        """The name of an element, as the language writes it."""
        if not self.indices:
            return self.name
        found = np.unravel_index(position, [len(labels) for labels in self.indices])
        labels = (spell(axis[int(k)]) for axis, k in zip(self.indices, found, strict=True))
        return f"{self.name}[{', '.join(labels)}]"

    def elements(self) -> Iterator[str]:
        spelt = ([spell(label) for label in axis] for axis in self.indices)
        for labels in product(*spelt):
            yield f"{self.name}[{', '.join(labels)}]" if labels else self.name

    def entries(self) -> Iterator[tuple[str, str | None]]:
        """The element and state of each entry in a row of `values`."""
        for element in self.elements():
            for state in self.states or (None,):
                yield element, state


def fields_of(answer: Answer, graph: FactorGraph) -> Iterator[Field]:
    """Everything that an answer holds, targets first."""
    rows = 1 if answer.possible is None else len(answer.possible)
    row_axes = int(answer.possible is not None)

    def field(
        quantity: str, name: str, value: Any, axes: Sequence[Axis] = (), states: Any = None
    ) -> Field:
        array = np.asarray(value)
        shape = array.shape[row_axes : array.ndim - (states is not None)]
        indices: list[Sequence[State]] = [range(size) for size in shape]
        for back, axis in zip(range(1, len(shape) + 1), reversed(axes), strict=False):
            if axis.labels and axis.size == shape[-back]:
                indices[-back] = axis.labels.states
        values = array.reshape(rows, math.prod(shape), 1 if states is None else len(states))
        return Field(quantity, name, indices, states, values)

    for name, marginal in (answer.marginals or {}).items() if answer.draws is None else ():
        if marginal.probs is None:
            yield field("mean", name, marginal.mean, marginal.axes)
            yield field("sd", name, marginal.sd, marginal.axes)
            for share, value in (marginal.quantiles or {}).items():
                yield field(f"{100 * float(share):g}%", name, value, marginal.axes)
        else:
            states = [spell(state) for state in marginal.states or ()]
            yield field("probability", name, marginal.probs, marginal.axes, states)
    if (joint := answer.joint) and joint.states is not None:
        states = [", ".join(map(spell, together)) for together in product(*joint.states)]
        probs = np.asarray(joint.probs)
        probs = probs.reshape(*probs.shape[:row_axes], len(states))
        yield field("probability", ", ".join(joint.variables), probs, (), states)
    elif joint:
        axis = Axis(len(joint.variables), None, Domain("labels", joint.variables))
        for moment, value in joint.arrays().items():
            yield field("joint", moment, value, (axis, axis))
    for quantity, named in (
        ("map", answer.assignment),
        ("draw", answer.draws),
        ("fit", answer.parameters),
    ):
        for name, value in (named or {}).items():
            yield field(quantity, name, value, axes_in(answer, graph, name))
    if answer.value is not None:
        yield field("value", answer.name or "value", answer.value)
    for quantity in "log_score", "log_evidence", "bounds":
        if getattr(answer, quantity) is not None:
            yield field(quantity, quantity, getattr(answer, quantity))


def axes_in(answer: Answer, graph: FactorGraph, name: str) -> Sequence[Axis]:
    """A variable's own or, for a network's learnt table, its parents' states and then its own."""
    if name not in graph.by_name:
        return ()
    if answer.parameters is None or (tables := graph.tables) is None:
        return graph.by_name[name].axes
    table = int(np.argmax(tables.defined == graph.by_name[name].first))
    family = (graph.variables[element] for element in tables.scopes[table])
    return [Axis(len(v.domain.states), f"{v.name}_state", v.domain) for v in family]
