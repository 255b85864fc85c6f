"""What is left of a problem once its evidence is known."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import NO_INTS, Bools, Floats, Ints, ranges, starts_of
from pgmlang.graph.tables import Scopes, strides_in
from pgmlang.inference.search.propagation import Constraints, LiveStates

NO_SCOPES = Scopes.singletons(NO_INTS)


@dataclass(frozen=True, eq=False)
class Field:
    """A log weight: `constant`, plus a `unary` term for each variable, plus an entry of each table.

    A *slot* is one state of one variable, counted end to end. *Beliefs* are a probability for each
    slot, and then a table for each of `asked`.
    """

    sizes: Ints
    unary: Floats
    scopes: Scopes
    value_start: Ints
    logs: Floats
    constant: float = 0.0
    asked: Scopes = NO_SCOPES
    cover: Ints = field(default_factory=NO_INTS.copy)  # for each of `asked`, a table that holds it

    @cached_property
    def first(self) -> Ints:
        return starts_of(self.sizes)

    @cached_property
    def asked_start(self) -> Ints:
        """Where each of `asked` starts among the beliefs, and then their end."""
        return len(self.unary) + starts_of(entries_of(self.asked, self.sizes))

    @cached_property
    def uses(self) -> Scopes:
        """For each variable, its places in `scopes.elements`."""
        return self.scopes.places(len(self.sizes))

    @property
    def distinct(self) -> tuple[Ints, Ints]:
        """One table of each set that shares its numbers, and the set of each table."""
        used = np.full(len(self.logs), -1)
        used[self.value_start] = np.arange(len(self.scopes))
        return used[used >= 0], ((used >= 0).cumsum() - 1)[self.value_start]

    @cached_property
    def _spans_and_zeros(self) -> tuple[Floats, Bools]:
        examples = self.distinct[0]
        entries = entries_of(self.scopes.take(examples), self.sizes)
        logs, start = self.logs[ranges(self.value_start[examples], entries)], starts_of(entries)
        zero = logs == -np.inf
        lowest = np.minimum.reduceat(np.where(zero, np.inf, logs), start[:-1])
        spans = np.maximum(np.maximum.reduceat(logs, start[:-1]) - lowest, 0)
        return spans, np.logical_or.reduceat(zero, start[:-1])

    @cached_property
    def has_zeros(self) -> bool:
        return bool(self._spans_and_zeros[1].any())

    @cached_property
    def pull(self) -> float:
        """The most by which the positive entries of a variable's tables can move its logs."""
        spans = self._spans_and_zeros[0][self.distinct[1]].repeat(self.scopes.lengths)
        return float(np.bincount(self.scopes.elements, spans).max(initial=0))

    @cached_property
    def strengths(self) -> Floats:
        """For each table, between 0 if it is flat and 1 if it is hard."""
        spans, zeros = self._spans_and_zeros
        return np.where(zeros, 1.0, np.tanh(spans / 2))[self.distinct[1]]

    def constraints(self) -> Constraints:
        return Constraints(self.sizes, self.scopes, self.value_start, self.logs)

    def score(self, states: Ints) -> float:
        """The log weight of an assignment."""
        steps = states[self.scopes.elements] * self._strides
        entries = self.value_start + np.add.reduceat(steps, self.scopes.start[:-1])
        own = self.unary[self.first[:-1] + states]
        return float(self.constant + own.sum() + self.logs[entries].sum())

    @cached_property
    def _strides(self) -> Ints:
        return strides_in(self.scopes, self.sizes)

    def holding(self, variables: Ints, states: Ints) -> Bools:
        """The slots that agree with some variables' states."""
        alive = np.ones(len(self.unary), np.bool_)
        alive[ranges(self.first[variables], self.sizes[variables])] = False
        alive[self.first[variables] + states] = True
        return alive

    def restricted(self, live: LiveStates, alive: Bools) -> "Field":
        """The field on the `alive` slots of the variables that still have a choice."""
        scopes, kept = self.scopes, live.sizes > 1
        changed = np.zeros(len(scopes), np.bool_)
        changed[scopes.owners[((live.sizes != self.sizes) | ~kept)[scopes.elements]]] = True
        value_start, logs = self.value_start, self.logs
        if changed.any():
            cut = scopes.take(changed.nonzero()[0])
            value_start = value_start.copy()
            value_start[changed] = len(logs) + starts_of(entries_of(cut, live.sizes))[:-1]
            logs = np.append(logs, logs[live.positions(cut, self.value_start[changed])])
            scopes = live.undecided(scopes)
        lengths, unary = scopes.lengths, self.unary[alive]
        single = scopes.elements[scopes.start[:-1][lengths == 1]]
        terms = logs[ranges(value_start[lengths == 1], live.sizes[single])]
        unary += np.bincount(ranges(live.first[single], live.sizes[single]), terms, len(unary))
        open_slots = kept.repeat(live.sizes)
        constant = self.constant + logs[value_start[lengths == 0]].sum() + unary[~open_slots].sum()
        elements = (kept.cumsum() - 1)[scopes.elements[(lengths > 1).repeat(lengths)]]
        scopes = Scopes(starts_of(lengths[lengths > 1]), elements)
        return Field(
            live.sizes[kept], unary[open_slots], scopes, value_start[lengths > 1], logs, constant
        )

    def around(self, tables: Ints, variables: Ints) -> tuple["Field", Ints]:
        """The field of some tables and variables alone, and what its variables are here."""
        scopes = self.scopes.take(tables)
        variables = np.union1d(variables, scopes.elements)
        sizes, scopes = (
            self.sizes[variables],
            replace(scopes, elements=variables.searchsorted(scopes.elements)),
        )
        unary = self.unary[ranges(self.first[variables], sizes)]
        return Field(sizes, unary, scopes, self.value_start[tables], self.logs), variables

    def asking(self, asked: Scopes) -> "Field":
        """The same weights, with a table of zeros for each of `asked` that no table holds."""
        if not len(asked):
            return self
        cover = holders(self.scopes, asked, len(self.sizes))
        bare = np.flatnonzero(cover < 0)
        cover[bare] = len(self.scopes) + np.arange(len(bare))
        start = starts_of(entries_of(asked.take(bare), self.sizes))
        return replace(
            self,
            scopes=Scopes.joined([self.scopes, asked.take(bare)]),
            value_start=np.append(self.value_start, len(self.logs) + start[:-1]),
            logs=np.append(self.logs, np.zeros(start[-1])),
            asked=asked,
            cover=cover,
        )

    def normalised(self, logs: Floats) -> Floats:
        """A distribution for each variable, from a log weight for each slot."""
        return self.rescaled(
            np.exp(logs - np.maximum.reduceat(logs, self.first[:-1]).repeat(self.sizes))
        )

    def rescaled(self, weights: Floats) -> Floats:
        """Beliefs, or their slots alone, with each table summing to 1."""
        start = np.append(self.first[:-1], self.asked_start)
        start = start[start <= len(weights)]
        return np.asarray(weights / np.add.reduceat(weights, start[:-1]).repeat(np.diff(start)))

    def distances(self, beliefs: Floats, others: Floats) -> Floats:
        """The total variation between two beliefs, for each variable and each of `asked`."""
        start = np.append(self.first[:-1], self.asked_start[:-1])
        return np.add.reduceat(np.abs(beliefs - others), start) / 2


def entries_of(scopes: Scopes, sizes: Ints) -> Ints:
    return scopes.entries(sizes).astype(np.int64)


def holders(scopes: Scopes, parts: Scopes, variables: int) -> Ints:
    """For each of `parts`, one of `scopes` that holds all its variables, or -1."""
    places = scopes.places(variables).take(parts.elements)
    pairs = parts.owners.repeat(places.lengths) * len(scopes) + scopes.owners[places.elements]
    pairs, shared = np.unique(pairs, return_counts=True)
    part, scope = np.divmod(pairs, max(len(scopes), 1))
    whole = shared == parts.lengths[part]
    found = np.full(len(parts), -1)
    found[part[whole]] = scope[whole]
    return found
