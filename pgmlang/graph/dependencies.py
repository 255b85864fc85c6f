"""Which elements each row of each family reads, found without a Python object for any row."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from pgmlang.base.arrays import Ints, join
from pgmlang.base.digraph import Digraph
from pgmlang.expr.affine import box_of
from pgmlang.expr.build import constant, loop_over, rebuild
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import (
    Apply,
    Build,
    Check,
    Data,
    Expr,
    Gather,
    Random,
    Reduce,
    Switch,
    Symbol,
    split_read,
)
from pgmlang.graph.families import Definition, Draw, Family, Weight, defined_elements, rows_of


def body_of(family: Family) -> Expr:
    """An expression that reads what the family reads, apart from what it defines."""
    if isinstance(family, Draw):
        return family.density_of_any
    return family.value if isinstance(family, Definition) else family.log_weight


def reads_of(root: Expr) -> Iterator[tuple[Random, tuple[Expr, ...]]]:
    """Each variable that an expression reads, with the indices at which it does."""
    pending, seen = [root], {root}
    while pending:
        node = pending.pop()
        base, indices = split_read(node)
        if isinstance(base, Random) and base.first >= 0:
            yield base, indices
        for part in indices if isinstance(base, Random) else node.children:
            if part.random and part not in seen:
                seen.add(part)
                pending.append(part)


def variables_read(root: Expr) -> list[Random]:
    return list(dict.fromkeys(variable for variable, _ in reads_of(root)))


def variables_touched(family: Family) -> list[Random]:
    """What the family defines, if anything, and then what it reads."""
    defined = [] if isinstance(family, Weight) else [family.variable.node]
    return defined + variables_read(body_of(family))


class Dependencies:
    """A graph with an edge from each node to each that it needs.

    Its nodes are the elements, then rows of families, and hubs that stand for a block of elements
    that many rows read. Building it evaluates all that is not random, and raises its faults.
    """

    def __init__(self, element_count: int, families: Sequence[Family] = ()) -> None:
        self.count = element_count
        self.row_nodes: dict[Family, Ints] = {}
        self.sources: list[Ints] = []
        self.targets: list[Ints] = []
        for family in families:
            self.add(family)

    def add(self, family: Family) -> None:
        scalar = family.by_element if isinstance(family, Definition) else family
        rows = rows_of(scalar)
        self.row_nodes[family] = nodes = self._new_nodes(rows.count)
        if isinstance(scalar, Draw | Definition):
            self.link(defined_elements(scalar, rows), nodes[:, None])
        self._walk(body_of(scalar), rows, nodes, set())

    def add_reader(self, expression: Expr) -> int:
        """A node that needs whatever `expression` reads."""
        node = self._new_nodes(1)
        self._walk(expression, Rows(), node, set())
        return int(node[0])

    def link(self, sources: Ints, targets: Ints) -> None:
        sources, targets = np.broadcast_arrays(sources, targets)
        self.sources.append(sources.ravel())
        self.targets.append(targets.ravel())

    def digraph(self, reverse: bool = False) -> Digraph:
        ends = join(self.sources), join(self.targets)
        return Digraph(self.count, ends[reverse], ends[not reverse])

    def _new_nodes(self, count: int) -> Ints:
        self.count += count
        return np.arange(self.count - count, self.count)

    def _walk(self, node: Expr, rows: Rows, owners: Ints, seen: set[Expr]) -> None:
        if node in seen or not rows.count:
            return
        seen.add(node)
        if not node.random:
            if node.children or isinstance(node, Data):
                rows.value(node)
        elif isinstance(node, Random | Gather):
            self._walk_gather(node, rows, owners, seen)
        elif isinstance(node, Build | Reduce):
            self._walk_loop(node, rows, owners, seen)
        elif isinstance(node, Switch) and not node.selector.random:
            selector = rows.column(node.selector)
            for position, branch in enumerate(node.branches):
                taken = np.flatnonzero(selector == position)
                self._walk(branch, rows.take(taken), owners[taken], set())
        elif isinstance(node, Check) and not node.condition.random:
            shown = [constant(np.nan) if item.random else item for item in node.shown]
            rows.value(Check(constant(0), node.condition, node.message, shown, node.span))
            self._walk(node.value, rows, owners, seen)
        else:
            stops = isinstance(node, Apply) and node.name in ("and", "or") and not node.shape
            for child in node.children:
                self._walk(child, rows, owners, seen)
                if stops and isinstance(node, Apply) and not child.random:
                    open_rows = np.flatnonzero(rows.column(child) == (node.name == "and"))
                    rows, owners, seen = rows.take(open_rows), owners[open_rows], set()

    def _walk_loop(self, node: Build | Reduce, rows: Rows, owners: Ints, seen: set[Expr]) -> None:
        """Rows that read the same elements share one walk, as the words of a topic model do."""
        plate = (loop_over(node.symbol),) if isinstance(node, Build) else node.plate
        body, box = node.body, box_of(plate)
        outer = node.free
        if box and all(box.values()):
            body, gates = _without_gates(body, frozenset(box))
            outer = body.free.difference(box)
            for gate in gates:
                self._walk(gate, rows, owners, seen)
        if rows.count > 1 and len(outer) < 2:
            keys = rows.column(next(iter(outer))) if outer else np.zeros(rows.count, np.int64)
            _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
            if len(firsts) < rows.count:
                hubs = self._new_nodes(len(firsts))
                self.link(owners, hubs[which])
                rows, owners = rows.take(firsts), hubs
        inner = rows.expand(plate)
        self._walk(body, inner, owners[inner.parent_rows], set())

    def _walk_gather(
        self, node: Random | Gather, rows: Rows, owners: Ints, seen: set[Expr]
    ) -> None:
        base, indices = split_read(node)
        for child in (*indices, base):
            if (child.random and not isinstance(child, Random)) or child in indices:
                self._walk(child, rows, owners, seen)
        # With 0 for each random index, this checks the others and finds the first element read.
        leading = base.shape[: len(indices)]
        reads = isinstance(base, Random) and base.first >= 0
        ids = np.arange(np.prod(base.shape, dtype=np.int64) if reads else 0)
        corners = np.broadcast_to(0, leading)
        if reads and ids.size:
            ids = ids.reshape(base.shape)
            corners = ids.reshape(*leading, -1)[..., 0]
        fixed = [constant(0) if index.random else index for index in indices]
        site = node.site if isinstance(node, Gather) else None
        offsets = rows.value(Gather(Data(getattr(base, "name", "an array"), corners), fixed, site))
        if isinstance(base, Random) and ids.size:
            block = ids[tuple(slice(None) if index.random else 0 for index in indices)]
            self._read_blocks(owners, offsets + base.first, np.ravel(block))

    def _read_blocks(self, owners: Ints, firsts: Ints, pattern: Ints) -> None:
        if len(pattern) > 1:
            firsts, which = np.unique(firsts, return_inverse=True)
            hubs = self._new_nodes(len(firsts))
            self.link(owners, hubs[which])
            owners = hubs
        self.link(owners[:, None], firsts[:, None] + pattern)


def _without_gates(root: Expr, inner: frozenset[Symbol]) -> tuple[Expr, list[Expr]]:
    """`root` with a nameless variable for each random index that is sure to be read, and that
    does not vary with the `inner` symbols; and those indices.
    """
    gates: list[Expr] = []

    def nameless(index: Expr) -> Expr:
        if not index.random or not index.free.isdisjoint(inner):
            return index
        gates.append(index)
        return Random("", -1, (), "int")

    @cache
    def visit(node: Expr) -> Expr:
        if isinstance(node, Gather) and not node.base.children:
            return Gather(node.base, list(map(nameless, node.indices)), node.site)
        if node.random and isinstance(node, Apply) and node.name not in ("and", "or"):
            return rebuild(node, list(map(visit, node.children)))
        return node

    return visit(root), gates
