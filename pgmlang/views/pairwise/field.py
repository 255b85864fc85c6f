"""An energy over numbered nodes, in flat arrays that kernels can read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pgmlang.base.arrays import NO_INTS, Array, Floats, Ints, join, ranges, starts_of
from pgmlang.base.derived import Derivable
from pgmlang.base.errors import NotApplicable
from pgmlang.graph.tables import Scopes, Tables, strides_in
from pgmlang.potentials.kernels import as_int, inlined_kernel, lean_kernel

# Half the memory of `Ints`, and kernels need not test them for a negative position.
Indices: TypeAlias = NDArray[np.uint32]


_MOST_PADDING = 1 << 24
_MOST_MERGED = 1 << 24


class Edges(NamedTuple):
    """Edge `e` costs `weight[e] * costs[start[e] + a * sizes[second[e]] + b]` in states a and b.

    Only a table whose edges have weight 1 may hold infinite costs.
    """

    sizes: Indices
    first: Indices
    second: Indices
    weight: Floats
    start: Indices
    costs: Floats


class Arcs(NamedTuple):
    """Each edge as seen from both ends. Node `i` has the arcs `begin[i]..<begin[i + 1]`."""

    begin: Indices
    head: Indices
    sister: Indices  # the arc that runs the other way
    end: Indices  # twice the edge, plus 1 if the arc leaves its second node


class Cliques(NamedTuple):
    """Tables over three or more nodes, whose costs are among those of the edges.

    A *use* is one node's place in one table. Table `t` has the uses `begin[t]..<begin[t + 1]`.
    """

    begin: Ints
    start: Ints
    node: Ints
    stride: Ints
    table: Ints
    uses_begin: Ints  # node `i` has `uses[uses_begin[i]:uses_begin[i + 1]]`
    uses: Ints


@dataclass(frozen=True, eq=False)
class Couplings(Derivable):
    """All that ties nodes together, which evidence does not change."""

    edges: Edges
    wide: Scopes  # of the tables over three or more nodes
    wide_start: Ints
    describe: Callable[[int], str]  # an edge, or after them a wide table, in the model's terms

    @property
    def count(self) -> int:
        return len(self.edges.first)

    @cached_property
    def arcs(self) -> Arcs:
        return linked(self.edges.first, self.edges.second, len(self.edges.sizes))

    @cached_property
    def cliques(self) -> Cliques:
        wide, sizes = self.wide, self.edges.sizes.astype(np.int64)
        uses, strides = wide.places(len(sizes)), strides_in(wide, sizes)
        return Cliques(
            wide.start, self.wide_start, wide.elements, strides, wide.owners,
            uses.start, uses.elements,
        )  # fmt: skip

    @cached_property
    def wide_entries(self) -> float:
        """The entries of the wide tables, once for each of their nodes."""
        return float(self.wide.entries(self.edges.sizes.astype(np.int64)) @ self.wide.lengths)

    @cached_property
    def hard(self) -> bool:
        return bool(self.edges.costs.max(initial=0) == np.inf)

    def merged(self) -> "Couplings | None":
        """The same energy with one edge to a pair of nodes, if it has more and is small enough."""
        sizes, first, second, weight, start, costs = self.edges
        size = int(sizes.max(initial=1))
        if len(self.wide) or self.count * size**2 > _MOST_MERGED or (sizes[first] != size).any():
            return None
        low, high = np.minimum(first, second), np.maximum(first, second)
        pairs = low.astype(np.int64) * len(sizes) + high
        _, kept, which = np.unique(pairs, return_index=True, return_inverse=True)
        if len(kept) == self.count or (sizes[second] != size).any():
            return None
        tables = weight[:, None] * costs[start[:, None] + np.arange(size**2)]
        tables = tables.reshape(-1, size, size)
        tables[first > second] = tables[first > second].transpose(0, 2, 1)
        sums = np.zeros((len(kept), size, size))
        np.add.at(sums, which, tables)
        starts = np.arange(len(kept), dtype=np.uint32) * np.uint32(size**2)
        edges = Edges(sizes, low[kept], high[kept], np.ones(len(kept)), starts, sums.ravel())
        return replace(self, edges=edges, describe=lambda edge: self.describe(int(kept[edge])))


@dataclass(frozen=True, eq=False)
class Field:
    """Minus the log weight. `unary` is [state, node], and infinite past a node's last state."""

    unary: Floats
    constant: float
    couplings: Couplings

    @property
    def count(self) -> int:
        return len(self.unary[0])

    @property
    def work(self) -> float:
        """Steps of a kernel to look once at every state of every node."""
        couplings = self.couplings
        return len(self.unary) * (self.count + 2.0 * couplings.count + 4 * len(couplings.wide))

    def clamped(self, nodes: Ints, states: Ints) -> "Field":
        """The field with each of `nodes` held in its state, unless that is negative."""
        if not len(nodes):
            return self
        unary = self.unary.copy()
        other = (np.arange(len(unary))[:, None] != states) & (states >= 0)
        unary[:, nodes] = np.where(other, np.inf, unary[:, nodes])
        return replace(self, unary=unary)

    def energy(self, states: Indices) -> float:
        couplings = self.couplings
        total = _energy.sized(self.count + couplings.count)(self.unary, couplings.edges, states)
        if len(couplings.wide):
            cliques = couplings.cliques
            offsets = np.add.reduceat(cliques.stride * states[cliques.node], cliques.begin[:-1])
            total += couplings.edges.costs[cliques.start + offsets].sum()
        return self.constant + float(total)

    @cached_property
    def span(self) -> float:
        """More than the energies of any two possible assignments differ by."""
        edges = self.couplings.edges
        terms = np.abs(edges.weight).sum() + len(self.couplings.wide)
        return float(1 + self.count * finite_range(self.unary) + terms * finite_range(edges.costs))

    def softened(self, penalty: float | None = None) -> Edges:
        """The edges, with a finite penalty for what is forbidden; by default never worth paying."""
        edges = self.couplings.edges
        if not self.couplings.hard:
            return edges
        return edges._replace(costs=capped(edges.costs, self.span if penalty is None else penalty))


def finite_range(costs: Floats) -> float:
    top = costs.max(initial=-np.inf, where=costs < np.inf)
    return float(top - costs.min()) if top > -np.inf else 0.0


def capped(costs: Floats, penalty: float) -> Floats:
    """The costs, with `penalty` more than the greatest finite one in place of infinity."""
    top = costs.max(initial=-np.inf, where=costs < np.inf)
    capped: Floats = np.minimum(costs, penalty + (top if top > -np.inf else 0.0))
    return capped


class FieldBuilder:
    """Collects the terms of a field."""

    def __init__(self, sizes: Array) -> None:
        self.sizes: Indices = sizes.astype(np.uint32, copy=False)
        most = int(sizes.max(initial=1))
        if most * len(sizes) > _MOST_PADDING + 4 * int(sizes.sum()):
            raise NotApplicable(f"a few variables have far more states ({most:,}) than the rest")
        self.unary = np.zeros((most, len(sizes)))
        if sizes.min(initial=most) < most:
            self.unary[np.arange(most)[:, None] >= sizes] = np.inf
        self.constant = 0.0
        self.edge_count = 0
        self._blocks: list[list[Array]] = []
        self._costs: list[Floats] = []
        self._stored = 0
        self._wide = [Scopes.singletons(NO_INTS)]
        self._wide_starts: list[Ints] = []

    def store(self, costs: Floats) -> int:
        """Keep some tables, and return where they start."""
        self._costs.append(costs.ravel())
        self._stored += costs.size
        return self._stored - costs.size

    def add_edges(self, first: Array, second: Array, weight: Array, start: Array) -> None:
        """An edge for each position of the arrays, which broadcast."""
        self._blocks.append(list(np.broadcast_arrays(first, second, weight, start)))
        self.edge_count += self._blocks[-1][0].size

    def add_tables(self, tables: Tables, factors: Ints, node_of: Ints) -> tuple[Ints, Ints]:
        """Add some factors, and return those that became edges and those that are wider."""
        lengths, begin = tables.scopes.lengths[factors], tables.scopes.start
        nodes, starts = node_of[tables.scopes.elements], tables.value_start
        self.constant -= float(tables.logs[starts[factors[lengths == 0]]].sum())
        singles, pairs, wide = factors[lengths == 1], factors[lengths == 2], factors[lengths > 2]
        owners = nodes[begin[singles]]
        for state, costs in enumerate(self.unary):
            has = self.sizes[owners] > state
            costs -= np.bincount(owners[has], tables.logs[starts[singles[has]] + state], len(costs))
        # Only the tables that are read are kept, since their range sets the penalty for a zero.
        entries = tables.scopes.take(joined := join([pairs, wide])).entries(tables.sizes)
        distinct, which = np.unique(starts[joined], return_inverse=True)
        extents = np.zeros(len(distinct), np.int64)
        np.maximum.at(extents, which, entries.astype(np.int64))
        at = self.store(-tables.logs[ranges(distinct, extents)]) + starts_of(extents)[which]
        self.add_edges(nodes[begin[pairs]], nodes[begin[pairs] + 1], np.ones(1), at[: len(pairs)])
        self._wide.append(Scopes(begin, nodes).take(wide))
        self._wide_starts.append(at[len(pairs) :])
        return pairs, wide

    def field(self, describe: Callable[[int], str]) -> Field:
        first, second, weight, start = (
            _joined([block[k] for block in self._blocks], kind, self.edge_count)
            for k, kind in enumerate((np.uint32, np.uint32, np.float64, np.uint32))
        )
        costs = np.concatenate([np.zeros(0), *self._costs])
        edges = Edges(self.sizes, first, second, weight, start, costs)
        couplings = Couplings(edges, Scopes.joined(self._wide), join(self._wide_starts), describe)
        return Field(self.unary, self.constant, couplings)


def _joined(parts: Sequence[Array], kind: type, count: int) -> Array:
    """The parts end to end, without first making a flat copy of each."""
    whole: Array = np.empty(count, kind)
    at = 0
    for part in parts:
        whole[at : at + part.size].reshape(part.shape)[...] = part
        at += part.size
    return whole


def linked(first: Indices, second: Indices, nodes: int) -> Arcs:
    head, sister, end = np.empty((3, 2 * len(first)), np.uint32)
    begin = np.zeros(nodes + 2, np.uint32)
    _link.sized(4 * len(first))(first, second, Arcs(begin, head, sister, end))
    return Arcs(begin[:-1], head, sister, end)


@lean_kernel
def _link(firsts: Indices, seconds: Indices, arcs: Arcs) -> None:
    begin = arcs.begin
    for edge in range(len(firsts)):
        begin[firsts[edge] + 2] += 1
        begin[seconds[edge] + 2] += 1
    for node in range(2, len(begin)):
        begin[node] += begin[node - 1]
    for edge in range(len(firsts)):
        first, second = firsts[edge], seconds[edge]
        out, back = begin[first + 1], begin[second + 1]
        begin[first + 1], begin[second + 1] = out + 1, back + 1
        arcs.head[out], arcs.head[back] = second, first
        arcs.sister[out], arcs.sister[back] = back, out
        arcs.end[out], arcs.end[back] = 2 * edge, 2 * edge + 1


@inlined_kernel
def arc_table(edges: Edges, end: int) -> tuple[float, int, int, int]:
    """An arc's weight, its table's start, and the strides of its own node and of its head."""
    edge = np.uint32(end >> 1)
    width = as_int(edges.sizes[edges.second[edge]])
    own, other = (1, width) if end & 1 else (width, 1)
    return edges.weight[edge], as_int(edges.start[edge]), own, other


@inlined_kernel
def clique_entry(cliques: Cliques, table: int, states: Indices) -> int:
    """Where a wide table holds the cost of an assignment."""
    at: int = cliques.start[table]
    for use in range(cliques.begin[table], cliques.begin[table + 1]):
        at += cliques.stride[use] * states[cliques.node[use]]
    return at


@lean_kernel
def _energy(unary: Floats, edges: Edges, states: Indices) -> float:
    total = 0.0
    for node in range(len(states)):
        total += unary[states[node], node]
    for edge in range(len(edges.first)):
        first, second = edges.first[edge], edges.second[edge]
        at = edges.start[edge] + states[first] * edges.sizes[second] + states[second]
        total += edges.weight[edge] * edges.costs[at]
    return total
