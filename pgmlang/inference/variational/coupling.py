"""Terms that read two draws of one variable."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from pgmlang.base.arrays import Bools, Ints, join
from pgmlang.base.digraph import Digraph
from pgmlang.base.kernel import kernel
from pgmlang.expr.nodes import Random
from pgmlang.inference.variational.form import Unknown
from pgmlang.inference.variational.tensors import Read, Tensor, Term, axes_of, flat_places


def own_reads(term: Term, unknown: Unknown) -> list[Read]:
    return [read for read in term.reads if read.leaf in unknown.leaves]


def is_quadratic(terms: Sequence[Term], unknown: Unknown) -> bool:
    """Whether no term has a Gaussian to more than the second degree, over all of its draws."""
    return all(
        sum(1 + unknown.leaves.index(read.leaf) for read in own_reads(term, unknown)) <= 2
        for term in terms
    )


def position_of(read: Read, axes: int) -> Tensor:
    """The flat position that the first `axes` indices pick."""
    return flat_places(read.indices[:axes], read.leaf.shape[:axes])


class Pairs:
    """The distinct pairs of positions that terms read together, with `earlier <= later`.

    A position is over the variable's first `axes` axes: a draw, or an element.
    """

    def __init__(self, terms: Sequence[Term], unknown: Unknown, axes: int) -> None:
        self.unknown, self._axes = unknown, axes
        self._count = int(np.prod(unknown.variable.shape[:axes]))
        self.most_reads = max((len(own_reads(term, unknown)) for term in terms), default=0)
        keys = [key.values.ravel() for term in terms for key, _ in self._keys(term)]
        self._sorted = np.unique(join(keys))
        self.earlier, self.later = np.divmod(self._sorted, self._count)

    def _keys(self, term: Term) -> Iterator[tuple[Tensor, Bools]]:
        """For each two reads, their pair's key, and where the first is the later."""
        for reads in combinations(own_reads(term, self.unknown), 2):
            places = [position_of(read, self._axes) for read in reads]
            first, second = (place.along(axes_of(places)) for place in places)
            key = np.minimum(first, second) * self._count + np.maximum(first, second)
            yield Tensor(np.asarray(key), axes_of(places)), np.asarray(first > second)

    def joined(self, term: Term, leaf: Random) -> Term:
        """The term with one read of `leaf`, at [pair, *the earlier's state, *the later's]."""
        own = own_reads(term, self.unknown)
        if len(own) < 2:
            return term
        ((key, swapped),) = self._keys(term)
        states = [index for read in own for index in read.indices[self._axes :]]
        if swapped.all():
            states.reverse()
        elif states and swapped.any():
            axes = axes_of([key, *states])
            turn, first, second = (t.along(axes) for t in (Tensor(swapped, key.axes), *states))
            orders = (second, first), (first, second)
            states = [Tensor(np.where(turn, *order), axes) for order in orders]
        pair = Tensor(np.asarray(self._sorted.searchsorted(key.values)), key.axes)
        others = (read for read in term.reads if read not in own)
        return replace(term, reads=(Read(leaf, (pair, *states)), *others))

    def turns(self) -> list[Bools]:
        """Classes of positions, of which no two in a class are a pair."""
        ends = [self.earlier, self.later]
        neighbours = Digraph(self._count, join(ends), join(ends[::-1]))
        colours, taken = np.full(self._count, -1), np.full(self._count + 1, -1)
        _colour.sized(self._count + len(neighbours.successors))(
            neighbours.start, neighbours.successors, colours, taken
        )
        return [colours == colour for colour in range(colours.max() + 1)]


@kernel
def _colour(start: Ints, neighbours: Ints, colours: Ints, taken: Ints) -> None:
    for node in range(len(colours)):
        for edge in range(start[node], start[node + 1]):
            taken[colours[neighbours[edge]] + 1] = node
        colour = 0
        while taken[colour + 1] == node:
            colour += 1
        colours[node] = colour
