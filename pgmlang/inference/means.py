"""What `expect` makes of the tables of its targets, for samplers to state the error of."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.graph.tables import Scopes, strides_in


def table_positions(scopes: Scopes, sizes: Ints) -> Callable[[Array], Floats]:
    """From the states of each [draw, element of `scopes`] to each [draw, scope]'s table entry."""
    strides, filled = strides_in(scopes, sizes), np.flatnonzero(scopes.lengths)

    def positions(states: Array) -> Floats:
        found = np.zeros((len(states), len(scopes)))
        found[:, filled] = np.add.reduceat(states * strides, scopes.start[filled], axis=1)
        return found

    return positions


@dataclass(frozen=True, eq=False)
class Means:
    """Each target's table of `values` adds to one mean."""

    owners: Ints  # the mean of each target
    values: Floats  # in the layout of the beliefs

    @cached_property
    def _runs(self) -> tuple[Ints, Ints]:
        order = self.owners.argsort(kind="stable")
        return order, np.unique(self.owners[order], return_index=True)[1]

    def __len__(self) -> int:
        return len(self._runs[1])

    def of_positions(self, positions: Floats, starts: Ints) -> Floats:
        """[draw, mean], from each [draw, target]'s entry in its table, which is at `starts`."""
        return self._added(self.values[starts + positions.astype(np.int64)])

    def of_beliefs(self, beliefs: Floats, starts: Ints) -> Floats:
        """[draw, mean], from each draw's beliefs."""
        return self._added(np.add.reduceat(beliefs * self.values, starts, axis=1))

    def _added(self, terms: Floats) -> Floats:
        order, firsts = self._runs
        return np.add.reduceat(terms[:, order], firsts, axis=1)
