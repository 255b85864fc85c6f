"""Reads evidence that is given as Python values or as text, by name."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pgmlang.base.arrays import Floats, join
from pgmlang.base.errors import DataError, EvidenceError
from pgmlang.formats.data import Request, cells_of, number_of
from pgmlang.graph.domain import Domain
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.queries import Target
from pgmlang.graph.variables import Axis
from pgmlang.lowering import Namespace

_MOST_TABULATED_STATES = 256


class Names:
    """Some names of evidence, in order, with what it takes to read their values quickly."""

    def __init__(self, namespace: Namespace, names: Sequence[str]) -> None:
        self.targets = [namespace.target(str(name)) for name in names]
        for target in self.targets:
            namespace.check_observable(target)
        self.elements = join([target.elements.ravel() for target in self.targets])
        self._numbers = [_numbers_by_state(target) for target in self.targets]

    def read(self, values: Sequence[Any]) -> Floats:
        """A number for each element; NaN where the value is None."""
        try:
            return np.array(list(map(dict.__getitem__, self._numbers, values)), np.float64)
        except (KeyError, TypeError):
            parts = (
                read_value(t.name, t.variable.domain, t.axes, value)
                for t, value in zip(self.targets, values, strict=True)
            )
            return np.concatenate([np.zeros(0), *parts])

    def example(self) -> Floats:
        """Values to plan with before there are any."""
        parts = (np.full(t.elements.size, _typical(t.variable.domain)) for t in self.targets)
        return np.concatenate([np.zeros(0), *parts])


def _typical(domain: Domain) -> float:
    return float(domain.numbers[0]) if domain.finite else 1.0 if domain.kind == "int" else 0.5


def _numbers_by_state(target: Target) -> dict[Any, Any]:
    domain = target.variable.domain
    if target.axes or len(domain.states) > _MOST_TABULATED_STATES:
        return {}
    if domain.kind == "integers":
        return {state: state for state in domain.states}
    return domain.positions


def read_value(name: str, domain: Domain, axes: tuple[Axis, ...], value: Any) -> Floats:
    """A number for each element of one piece of evidence."""
    if value is None:
        return np.full(math.prod(axis.size for axis in axes), np.nan)
    try:
        if not axes:
            return np.array([number_of(domain, value)])
        if isinstance(value, str):
            from pgmlang.lowering import parse_literal

            value = parse_literal(value)
        cells = cells_of(value, Request(name, len(axes)), "the evidence")
        bound = cells.convert(domain, axes)
    except DataError as error:
        raise EvidenceError(error.message, hint=error.hint) from None
    except EvidenceError as error:
        raise EvidenceError(f"evidence on {name}: {error.message}", hint=error.hint) from None
    missing = False if bound.missing is None else bound.missing
    return np.where(missing, np.nan, bound.values).ravel()


class ColumnTypes(Mapping[str, Domain]):
    """The type of whatever a column of a batch can name: a scalar, or one element of an array.

    It lists an array by its name alone.
    """

    def __init__(self, graph: FactorGraph, namespace: Namespace) -> None:
        self._scalars = {v.name: v.domain for v in graph.variables if not v.axes}
        self._arrays = dict.fromkeys(v.name for v in graph.variables if v.axes)
        self._namespace = namespace

    def __getitem__(self, name: str) -> Domain:
        if name in self._scalars or name.partition("[")[0].strip("` ") not in self._arrays:
            return self._scalars[name]
        target = self._namespace.target(name)
        if target.axes:
            example = target.variable.element_name(target.variable.first)
            hint = f"give each element a column, such as {example}"
            raise EvidenceError(f"the column {name} names an array", hint=hint)
        return target.variable.domain

    def __iter__(self) -> Iterator[str]:
        return iter([*self._scalars, *self._arrays])

    def __len__(self) -> int:
        return len(self._scalars) + len(self._arrays)
