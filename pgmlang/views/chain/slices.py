"""The kinds of step that a chain has, and blocks of steps to run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.derived import Derivable
from pgmlang.expr.nodes import Random
from pgmlang.graph.variables import Variable
from pgmlang.views.chain.feeds import Feed
from pgmlang.views.chain.terms import Term


class Cell(NamedTuple):
    """One element as a step sees it: of those that `variable` had `lag` steps ago, which one.

    A variable with no time axis has the same cells, of lag 0, at every step.
    """

    variable: Variable
    position: int
    lag: int = 0


@dataclass(frozen=True, eq=False)
class Slice(Derivable):
    """One kind of step: it takes a belief over the first `inherited` cells to one over `kept`.

    The hidden `cells[k]` is read by the scalar `nodes[k]`, whose id (`first`) is k. The inherited
    cells are those that the step before kept, in that order. Each of the others is new, with
    weight 1 on every value until a term says otherwise. A term comes after those that define what
    it reads, and reads nothing but nodes, feeds and constants.
    """

    cells: tuple[Cell, ...]
    nodes: tuple[Random, ...]
    inherited: int
    kept: tuple[int, ...]
    terms: tuple[Term, ...]
    known: dict[Cell, Feed]  # the elements of partly observed variables that are observed here

    @cached_property
    def _current(self) -> dict[Variable, dict[int, int]]:
        found: dict[Variable, dict[int, int]] = {}
        for number, cell in enumerate(self.cells):
            if not cell.lag:
                found.setdefault(cell.variable, {})[cell.position] = number
        return found

    def current(self, variable: Variable) -> dict[int, int]:
        """By position, the numbers of the hidden cells that a variable has at this step."""
        return self._current.get(variable, {})


@dataclass(slots=True)
class Block:
    """Consecutive steps from `start` on. Step `start + k` is a `slices[kinds[k]]`, fed `frames[k]`.

    A stream reuses its block, so copy whatever must outlive the call that was given it.
    """

    start: int
    slices: Sequence[Slice]
    kinds: Ints
    frames: Floats

    def runs(self) -> Iterator[tuple[Slice, slice]]:
        """Each stretch of steps of one kind, in order."""
        ends = [0, *(np.flatnonzero(np.diff(self.kinds)) + 1).tolist(), len(self.kinds)]
        for start, stop in pairwise(ends):
            yield self.slices[self.kinds[start]], slice(start, stop)

    def groups(self) -> Iterator[tuple[Slice, Ints | slice]]:
        """Each kind that occurs, with all its steps, to work out their numbers at once."""
        if len(self.kinds) == 1 or self.kinds.min() == self.kinds.max():
            yield self.slices[self.kinds[0]], slice(None)
            return
        for kind in np.flatnonzero(np.bincount(self.kinds)).tolist():
            yield self.slices[kind], np.flatnonzero(self.kinds == kind)
