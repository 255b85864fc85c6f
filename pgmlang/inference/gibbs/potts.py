"""A field as costs on single nodes, and a cost for each pair of neighbours that differ."""

from dataclasses import dataclass, replace

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.views.pairwise.field import Field

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Potts:
    """`unary` is [node, state]. Any table over two binary nodes has this form."""

    sizes: Ints
    unary: Floats
    first: Ints
    second: Ints
    coupling: Floats  # the cost if the two differ

    def clamped(self, field: Field) -> "Potts":
        """Without the states that evidence has ruled out of the field."""
        return replace(self, unary=np.where(np.inf > field.unary.T, self.unary, np.inf))


def potts_of(field: Field) -> Potts | str:
    """The field in that form, or why it has none."""
    couplings = field.couplings
    if len(couplings.wide):
        return "one of its terms ties more than two variables together"
    if couplings.hard:
        return "one of its terms forbids a pair of states"
    edges = couplings.edges
    sizes, first, second = (a.astype(np.int64) for a in (edges.sizes, edges.first, edges.second))
    unary, coupling = field.unary.T.copy(), np.zeros(couplings.count)
    shapes = sizes[first] * (len(field.unary) + 1) + sizes[second]
    for shape in np.flatnonzero(np.bincount(shapes)).tolist():
        own, (height, width) = np.flatnonzero(shapes == shape), divmod(shape, len(field.unary) + 1)
        starts, which = np.unique(edges.start[own], return_inverse=True)
        tables = edges.costs[starts[:, None] + np.arange(height * width)].reshape(-1, height, width)
        tolerance = _ROUNDING * np.abs(tables).max(axis=(1, 2), keepdims=True)
        if height == width > 1:
            extra = (tables[:, 0, 1] + tables[:, 1, 0] - tables[:, 0, 0] - tables[:, 1, 1]) / 2
            tables -= extra[:, None, None] * (1 - np.eye(height))
            coupling[own] = edges.weight[own] * extra[which]
        down, across = tables[:, :, :1], tables[:, :1] - tables[:, :1, :1]
        if (np.abs(tables - down - across) > tolerance).any():
            return "one of its terms is not of Ising or Potts form"
        for nodes, costs in ((first[own], down[:, :, 0]), (second[own], across[:, 0])):
            for state in range(costs.shape[1]):
                unary[:, state] += np.bincount(
                    nodes, edges.weight[own] * costs[which, state], len(unary)
                )
    kept = coupling != 0
    return Potts(sizes, unary, first[kept], second[kept], coupling[kept])
