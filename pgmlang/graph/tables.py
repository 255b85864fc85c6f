"""Explicit tables over finite elements, in flat arrays that kernels can read."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Bools, Floats, Ints, join, ranges, starts_of
from pgmlang.base.derived import Derivable


@dataclass(frozen=True, eq=False)
class Scopes:
    """Lists of element ids: list k is `elements[start[k]:start[k + 1]]`."""

    start: Ints
    elements: Ints

    @staticmethod
    def of(lists: Sequence[Sequence[int]]) -> "Scopes":
        lengths = np.array([len(scope) for scope in lists], np.int64)
        return Scopes(starts_of(lengths), np.array([e for s in lists for e in s], np.int64))

    @staticmethod
    def singletons(elements: Ints) -> "Scopes":
        return Scopes(np.arange(len(elements) + 1), elements)

    @staticmethod
    def of_rows(elements: Ints) -> "Scopes":
        return Scopes(np.arange(len(elements) + 1) * elements.shape[1], elements.ravel())

    @staticmethod
    def by_key(items: Ints, keys: Ints, count: int) -> "Scopes":
        """For each key in `0..<count`, the items that have it, in their order."""
        starts = starts_of(np.bincount(keys, minlength=count))
        return Scopes(starts, items[keys.argsort(kind="stable")])

    @staticmethod
    def joined(parts: Sequence["Scopes"]) -> "Scopes":
        lengths = join([part.lengths for part in parts])
        return Scopes(starts_of(lengths), join([part.elements for part in parts]))

    def __len__(self) -> int:
        return len(self.start) - 1

    def __getitem__(self, index: int) -> Ints:
        return self.elements[self.start[index] : self.start[index + 1]]

    @property
    def lengths(self) -> Ints:
        return self.start[1:] - self.start[:-1]

    @property
    def owners(self) -> Ints:
        """For each entry of `elements`, the list that it is in."""
        return np.arange(len(self)).repeat(self.lengths)

    def places(self, element_count: int) -> "Scopes":
        """For each element, where it stands in `elements`."""
        starts = starts_of(np.bincount(self.elements, minlength=element_count))
        return Scopes(starts, self.elements.argsort(kind="stable"))

    def users(self, element_count: int) -> "Scopes":
        """For each element, the lists that it is in."""
        return Scopes.by_key(self.owners, self.elements, element_count)

    def take(self, chosen: Ints) -> "Scopes":
        lengths = self.start[1:][chosen] - self.start[:-1][chosen]
        return Scopes(starts_of(lengths), self.elements[ranges(self.start[chosen], lengths)])

    def entries(self, sizes: Ints) -> Floats:
        """The size of a table over each list, as a float because it may be astronomical."""
        logs = np.bincount(self.owners, np.log2(sizes[self.elements]), len(self))
        return np.rint(np.exp2(np.minimum(logs, 1000)))


def strides_in(scopes: Scopes, sizes: Ints) -> Ints:
    """For each entry of `scopes.elements`, how far apart its states lie in that table."""
    strides = np.ones(len(scopes.elements), np.int64)
    lengths = scopes.lengths
    for from_end in range(1, lengths.max(initial=0)):
        later = scopes.start[1:][lengths > from_end] - from_end
        strides[later - 1] = strides[later] * sizes[scopes.elements[later]]
    return strides


@dataclass(frozen=True, eq=False)
class Tables(Derivable):
    """A product of factors. Element `e` has the states `0..<sizes[e]`.

    Factor `f` is over `scopes[f]`, which may be empty and repeats no element. Its natural logs
    (finite or -inf) start at `logs[value_start[f]]`, with the last element fastest. Factors of one
    shape may share a start.

    The factors whose `child` is `e` multiply to a distribution of `e` given the rest of their
    scopes, so they sum out to 1; other factors have the child -1. `functional` marks those that
    put all their weight on one state of the child.
    """

    sizes: Ints
    scopes: Scopes
    value_start: Ints
    logs: Floats
    child: Ints
    functional: Bools
    defines: Ints | None = None  # what `do` goes by, if some conditionals do not sum to 1

    def __len__(self) -> int:
        return len(self.value_start)

    @property
    def defined(self) -> Ints:
        """The element that each factor defines, or -1."""
        return self.child if self.defines is None else self.defines

    def table(self, factor: int) -> Floats:
        """One factor's logs, with an axis for each element of its scope."""
        shape = self.sizes[self.scopes[factor]]
        start = self.value_start[factor]
        return self.logs[start : start + shape.prod()].reshape(shape)

    def take(self, factors: Ints) -> "Tables":
        """Some of the factors, which share their logs with these."""
        return Tables(
            self.sizes,
            self.scopes.take(factors),
            self.value_start[factors],
            self.logs,
            self.child[factors],
            self.functional[factors],
            None if self.defines is None else self.defines[factors],
        )
