"""Mini-buckets over a field, and the graph of regions that they make."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import Floats, Ints, ranges, starts_of
from pgmlang.graph.tables import Scopes
from pgmlang.inference.messages.field import Field, entries_of
from pgmlang.inference.search.mini_buckets import MiniBuckets, partition
from pgmlang.structure import find_tree
from pgmlang.structure.regions import RegionGraph
from pgmlang.structure.sweep import Sweep

_MOST_ORDERED = 20_000  # variables; larger graphs are crossed by distance


def elimination_order(field: Field) -> Ints:
    """A good order, however wide it is."""
    if len(field.sizes) <= _MOST_ORDERED:
        tree = find_tree(field.sizes, field.scopes, None, 1.0, 1e7, 1e200, most_seconds=0.05)
        if tree:
            return tree.order
    return Sweep(len(field.sizes), field.scopes).order


@dataclass(frozen=True, eq=False)
class Buckets:
    """The given tables are the field's, then one for each variable, then one for each asked."""

    field: Field
    variable: Ints  # of each node
    split: MiniBuckets

    @staticmethod
    def of(field: Field, order: Ints, limit: float) -> "Buckets":
        variable = order[::-1].copy()
        singles = Scopes.singletons(np.arange(len(order)))
        scopes = Scopes.joined([field.scopes, singles, field.asked])
        nodes = Scopes(scopes.start, variable.argsort()[scopes.elements])
        return Buckets(field, variable, partition(field.sizes[variable], nodes, limit))

    @staticmethod
    def largest(
        field: Field, order: Ints, limit: float, fits: Callable[["Buckets"], bool]
    ) -> "Buckets":
        """The largest within `limit` that `fits`, or else the smallest."""
        while True:
            buckets = Buckets.of(field, order, limit)
            largest = buckets.cliques.entries(buckets.split.sizes).max()
            if limit <= 4 or fits(buckets):
                return buckets
            limit = min(limit, largest) / (2 if limit < 1e6 else 4)

    @property
    def given(self) -> int:
        return int(self.split.first_message[-1])

    @property
    def whole(self) -> bool:
        """Whether no bucket is split, which makes elimination exact."""
        return bool(self.split.parts.max() == 1)

    @cached_property
    def node(self) -> Ints:
        """The node that each mini-bucket eliminates."""
        return np.arange(len(self.variable))[::-1].repeat(self.split.parts[::-1])

    @cached_property
    def _messages(self) -> Scopes:
        return self.split.scopes.take(np.arange(self.given, len(self.split.scopes)))

    @cached_property
    def cliques(self) -> Scopes:
        """Each mini-bucket's node, and then those of its message."""
        messages = self._messages
        elements = np.insert(messages.elements, messages.start[:-1], self.node)
        return Scopes(starts_of(messages.lengths + 1), elements)

    def logs(self) -> Floats:
        """The given tables, end to end."""
        field = self.field
        tables = field.logs[ranges(field.value_start, entries_of(field.scopes, field.sizes))]
        asked = np.zeros(field.asked_start[-1] - len(field.unary))
        return np.concatenate([tables, field.unary, asked])

    @cached_property
    def regions(self) -> RegionGraph:
        """A join graph: mini-buckets agree on their messages, and siblings on their node."""
        split, given, node = self.split, self.given, self.node
        taker = np.full(len(split.scopes), -1)
        taker[split.members] = np.arange(len(node)).repeat(np.diff(split.member_start[given:]))
        senders = np.flatnonzero(taker[given:] >= 0)
        siblings = np.flatnonzero(node[:-1] == node[1:])
        inner = Scopes.joined([Scopes.singletons(node[siblings]), self._messages.take(senders)])
        lower = np.append(siblings, senders)
        pairs = np.stack([lower, np.append(siblings + 1, taker[given + senders])], axis=1)
        order = lower.argsort(kind="stable")
        inner, factors = inner.take(order), len(self.field.scopes)
        return RegionGraph(
            Scopes(self.cliques.start, self.variable[self.cliques.elements]),
            Scopes(inner.start, self.variable[inner.elements]),
            Scopes.of_rows(pairs[order]),
            np.full(len(order), -1.0),
            taker[:factors],
            taker[factors : factors + len(self.variable)],
        )
