"""The one graph that every front end builds and every algorithm reads."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import Bools, Floats, Ints
from pgmlang.base.derived import Derivable
from pgmlang.graph.families import Family, Weight, defined_elements
from pgmlang.graph.queries import Evidence
from pgmlang.graph.tables import Tables
from pgmlang.graph.variables import Variable


@dataclass(frozen=True, eq=False)
class FactorGraph(Derivable):
    """An unnormalised density: the product of `families` and, from a network file, `tables`.

    `variables` are in the order of their ids, which run from 0 without gaps.
    """

    name: str  # the file, for messages
    variables: tuple[Variable, ...]
    families: tuple[Family, ...] = ()
    tables: Tables | None = None
    evidence: Evidence = field(default_factory=Evidence)  # from `observe`
    dropped: Bools | None = None  # elements that were pruned, and keep only their ids

    @property
    def element_count(self) -> int:
        return self.variables[-1].first + self.variables[-1].size if self.variables else 0

    @cached_property
    def by_name(self) -> dict[str, Variable]:
        return {variable.name: variable for variable in self.variables}

    @cached_property
    def data(self) -> Floats:
        """The number of each element that the data observe, and NaN for the others."""
        numbers = np.full(self.element_count, np.nan)
        for variable in self.variables:
            if variable.role == "data" and variable.values is not None:
                numbers[variable.first : variable.first + variable.size] = variable.values.ravel()
        return numbers

    @cached_property
    def defined(self) -> Bools:
        """The elements that have a `~`, an `=` or a conditional table."""
        defined = np.zeros(self.element_count, bool)
        if self.tables is not None:
            defined[self.tables.child[self.tables.child >= 0]] = True
        for family in self.families:
            if not isinstance(family, Weight):
                defined[defined_elements(family)] = True
        return defined

    @cached_property
    def weightless(self) -> Ints:
        """The elements with no definition, whose values all count even if nothing reads them."""
        undefined = self.elements_where(lambda v: v.role == "var") & ~self.defined
        return np.flatnonzero(undefined if self.dropped is None else undefined & ~self.dropped)

    def elements_where(self, holds: Callable[[Variable], bool]) -> Bools:
        flags = np.array([holds(variable) for variable in self.variables], bool)
        return flags.repeat([variable.size for variable in self.variables])

    def variables_among(self, elements: Ints) -> list[Variable]:
        """The variables that have any of these elements, in order. Auxiliaries are in none."""
        firsts = np.array([variable.first for variable in self.variables], np.int64)
        found = firsts.searchsorted(elements[elements < self.element_count], "right") - 1
        return [self.variables[number] for number in np.flatnonzero(np.bincount(found))]

    def variable_of(self, element: int) -> Variable:
        return self.variables[bisect_right(self.variables, element, key=lambda v: v.first) - 1]

    def element_name(self, element: int) -> str:
        return self.variable_of(element).element_name(element)
