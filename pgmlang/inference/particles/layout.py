"""Where a particle keeps each of its numbers at one kind of step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from pgmlang.base.derived import Derivable
from pgmlang.graph.variables import Variable
from pgmlang.inference.particles.split import Part
from pgmlang.views.chain import Slice


@dataclass(frozen=True)
class Belief:
    """The rows of a part's belief about some cells, the kept ones first."""

    cells: tuple[int, ...]
    sizes: tuple[int, ...]  # each cell's number of states, or 0
    first: int
    count: int

    @property
    def rows(self) -> range:
        return range(self.first, self.first + self.count)


def belief_size(part: Part, sizes: Sequence[int]) -> int:
    if part.kind == "gaussian":
        return len(sizes) * (len(sizes) + 3) // 2  # the mean, then the root's lower triangle
    if part.kind == "finite":
        return math.prod(sizes)  # logs of the joint table
    assert part.family
    return len(sizes) * len(part.family.statistics) + 1  # natural parameters, and the normaliser


class Layout(Derivable):
    """Row k is cell k. An integrated continuous cell's row holds its conditional mean.

    Then come the step's log weight, the observed elements of targets, the beliefs, and the
    conditional variances and probabilities of integrated targets.
    """

    def __init__(self, kind: Slice, parts: Sequence[Part], targets: Sequence[Variable]) -> None:
        self.slice, self.parts = kind, parts
        self.count = len(kind.cells)
        self.log_weight = self.add(1)
        self.known = {c: self.add(1) for c in kind.known if c.variable in targets and not c.lag}
        self.shown = [number for v in targets for number in kind.current(v).values()]
        self.integrated = {number for part in parts for number in part.cells(kind)}
        lawful = (node.first for term in kind.terms if term.law for node in term.defined)
        self.sampled = [number for number in lawful if number not in self.integrated]
        self.beliefs = [self._belief(part) for part in parts]
        self.conditionals = {
            number: self.add(len(kind.cells[number].variable.domain.states) or 1)
            for part in parts
            for number in part.cells(kind)
            if part.kind != "gaussian" and number in self.shown
        }

    def add(self, count: int) -> int:
        self.count += count
        return self.count - count

    def _belief(self, part: Part) -> Belief:
        own = part.cells(self.slice)
        cells = [n for n in dict.fromkeys([*self.slice.kept, *self.shown]) if n in own]
        cells = own if part.kind == "conjugate" else cells
        sizes = tuple(len(self.slice.cells[n].variable.domain.states) for n in cells)
        count = belief_size(part, sizes)
        return Belief(tuple(cells), sizes, self.add(count), count)
