"""The one graph that every front end builds and every algorithm reads."""

from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property

from pgmlang.graph.families import Family
from pgmlang.graph.queries import Evidence
from pgmlang.graph.tables import Tables
from pgmlang.graph.variables import Variable


@dataclass(frozen=True, eq=False)
class FactorGraph:
    """An unnormalised density: the product of `families` and, from a network file, `tables`.

    `variables` are in the order of their ids, which run from 0 without gaps.
    """

    name: str  # the file, for messages
    variables: tuple[Variable, ...]
    families: tuple[Family, ...] = ()
    tables: Tables | None = None
    evidence: Evidence = field(default_factory=Evidence)  # from `observe`

    @property
    def element_count(self) -> int:
        return self.variables[-1].first + self.variables[-1].size if self.variables else 0

    @cached_property
    def by_name(self) -> dict[str, Variable]:
        return {variable.name: variable for variable in self.variables}

    def variable_of(self, element: int) -> Variable:
        return self.variables[bisect_right(self.variables, element, key=lambda v: v.first) - 1]

    def element_name(self, element: int) -> str:
        return self.variable_of(element).element_name(element)
