"""Reads a statement over a whole plate as terms on one or two elements, without a table a row."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from pgmlang.base.arrays import Array, Floats, Shape
from pgmlang.expr.affine import affine, box_of, box_rows
from pgmlang.expr.build import apply, constant, rebuild, select
from pgmlang.expr.evaluate import DTYPES, Rows
from pgmlang.expr.nodes import Apply, Data, Expr, Gather, Random, Switch, Symbol, plate_symbols
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Draw, Weight, rows_of
from pgmlang.graph.variables import Variable
from pgmlang.views.pairwise.field import FieldBuilder
from pgmlang.views.tables.grids import MAX_TABLE_ENTRIES
from pgmlang.views.tables.grounding import addends_of

Product: TypeAlias = tuple[Expr, Expr]  # what varies with the row, and what with the states

_ONE = constant(1.0)
_WHOLE_GRID = 0.75  # of its cells must be joined, for a grid to be as wide as it looks


class _Irregular(Exception):
    """The statement needs the general table view, which also words its faults."""


@dataclass(eq=False)
class _Read:
    """One element in each row, whose value `symbol` stands for."""

    variable: Variable
    symbol: Symbol
    nodes: Array
    block: tuple[slice, ...] | None  # the same elements, if they are a block of the variable

    @property
    def values(self) -> Array:
        return self.variable.domain.numbers.astype(DTYPES[self.symbol.kind])


class Statement:
    """One family. `first_node` numbers the elements of the variables that are nodes."""

    def __init__(
        self, graph: FactorGraph, family: Draw | Weight, first_node: dict[Variable, int]
    ) -> None:
        self._graph = graph
        self._family = family
        self._first_node = first_node
        self._box = box = box_of(family.plate)
        self._rows = rows_of(family) if box is None else box_rows(box)
        self._shape: Shape = (self._rows.count, *map(len, (box or {}).values()))
        self._reads: dict[object, _Read] = {}
        self._rewritten: dict[Expr, Expr] = {}
        self.steps: dict[Variable, set[Shape]] = {}  # between the cells that it joins all over

    def add_to(self, builder: FieldBuilder) -> bool:
        """Add the statement's energy, or else add nothing and return false."""
        if not math.prod(self._shape):
            return True
        unaries, pairs, total = [], [], 0.0
        try:
            for reads, term in self._terms().items():
                if len(reads) == 2:
                    for weight, shared in self._products(term):
                        if shared.free:
                            pairs.append((reads, *self._pair(reads, weight, shared)))
                        else:
                            total += self._total(weight * shared)
                elif reads:
                    unaries.append((reads[0], self._by_state(reads[0], term)))
                else:
                    total += self._total(term)
        except _Irregular:
            return False
        builder.constant -= total
        for read, logs in unaries:
            self._add_unary(builder, read, logs)
        for (first, second), weights, costs in pairs:
            share = np.count_nonzero(weights) / weights.size
            weights = np.broadcast_to(weights, self._shape)
            builder.add_edges(first.nodes, second.nodes, weights, np.array(builder.store(costs)))
            if first.block and second.block and first.variable is second.variable:
                step = tuple(
                    abs(a.start - b.start) for a, b in zip(first.block, second.block, strict=True)
                )
                if share * math.prod(self._shape) >= _WHOLE_GRID * first.variable.size:
                    self.steps.setdefault(first.variable, set()).add(step)
        return True

    def _terms(self) -> dict[tuple[_Read, ...], Expr]:
        """The log weight as a sum, by the elements that each part reads."""
        terms: dict[tuple[_Read, ...], list[Expr]] = {}
        for addend in addends_of(self._family.log_weight):
            term = self._rewrite(addend)
            reads = tuple(read for read in self._reads.values() if read.symbol in term.free)
            if len(reads) > 2:
                raise _Irregular
            terms.setdefault(reads, []).append(term)
        return {reads: apply("add", *parts) for reads, parts in terms.items()}

    def _rewrite(self, node: Expr) -> Expr:
        if not node.random:
            return node
        if node not in self._rewritten:
            base = node.base if isinstance(node, Gather) else node
            variable = self._graph.variable_of(base.first) if isinstance(base, Random) else None
            if variable in self._first_node:
                self._rewritten[node] = self._read(node, variable).symbol
            elif variable and node is base:
                self._rewritten[node] = _as_input(variable)
            else:
                self._rewritten[node] = rebuild(node, [self._rewrite(c) for c in node.children])
        return self._rewritten[node]

    def _read(self, node: Expr, variable: Variable) -> _Read:
        indices = node.children[1:]
        outer = plate_symbols(self._family.plate)
        if node.shape or any(index.random for index in indices) or not node.free <= outer:
            raise _Irregular
        positions = [self._value(index, self._rows) for index in indices]
        key = variable, *((at.shape, at.tobytes()) for at in positions)
        if key not in self._reads:
            nodes: Array = np.array(self._first_node[variable], np.uint32)
            for axis, at in enumerate(positions):
                if at.min() < 0 or at.max() >= variable.shape[axis]:
                    raise _Irregular
                nodes = nodes + (at * math.prod(variable.shape[axis + 1 :])).astype(np.uint32)
            symbol = Symbol("", kind=node.kind)
            self._reads[key] = _Read(variable, symbol, nodes, self._block(indices))
        return self._reads[key]

    def _block(self, indices: tuple[Expr, ...]) -> tuple[slice, ...] | None:
        if not self._box or len(indices) != len(self._box):
            return None
        block = []
        for index, (symbol, steps) in zip(indices, self._box.items(), strict=True):
            form = affine(index)
            if form is None or form.slopes != {symbol: 1}:
                return None
            block.append(slice(steps.start + form.offset, steps.stop + form.offset))
        return tuple(block)

    def _value(self, node: Expr, rows: Rows) -> Array:
        value, faults = rows.attempt(node)
        if faults is not None and faults.any():
            raise _Irregular
        return value

    def _logs(self, node: Expr, rows: Rows) -> Floats:
        logs = self._value(node, rows).astype(np.float64, copy=False)
        if logs.max() == np.inf:
            raise _Irregular
        return logs

    def _total(self, term: Expr) -> float:
        logs = self._logs(term, self._rows)
        return float(logs.sum()) * (math.prod(self._shape) // logs.size)

    def _by_state(self, read: _Read, term: Expr) -> list[Floats]:
        """One state at a time, so that what is worked out on the way stays small."""
        ones = (1,) * self._rows.rank
        states = (self._rows.widen({read.symbol: v.reshape(ones)}, 0) for v in read.values)
        return [self._logs(term, rows) for rows in states]

    def _add_unary(self, builder: FieldBuilder, read: _Read, logs: list[Floats]) -> None:
        first, variable = self._first_node[read.variable], read.variable
        for costs, state_logs in zip(builder.unary, logs, strict=False):
            if read.block:
                own = costs[first : first + variable.size].reshape(variable.shape)
                own[read.block] -= state_logs[0]
            else:
                nodes = np.broadcast_to(read.nodes, self._shape).ravel()
                np.subtract.at(costs, nodes, np.broadcast_to(state_logs, self._shape).ravel())

    def _pair(self, reads: tuple[_Read, ...], weight: Expr, shared: Expr) -> tuple[Floats, Floats]:
        """The weight of each row, and the table of costs that they share."""
        first, second = reads
        shape = len(first.values), len(second.values)
        if math.prod(shape) > MAX_TABLE_ENTRIES or (first.nodes == second.nodes).any():
            raise _Irregular
        states = first.values[None, :, None], second.values[None, None]
        rows = Rows({first.symbol: states[0], second.symbol: states[1]}, rank=3)
        costs = 0.0 - np.broadcast_to(self._logs(shared, rows)[0], shape)
        weights = self._logs(weight, self._rows)
        if weight is not _ONE and not (np.isfinite(costs).all() and weights.min() > -np.inf):
            raise _Irregular
        return weights, costs

    def _products(self, node: Expr) -> list[Product]:
        """Products that add up to `node`."""
        if node.free <= {read.symbol for read in self._reads.values()}:
            return [(_ONE, node)]
        if self._by_row(node):
            return [(node, _ONE)]
        if isinstance(node, Switch) and node.selector.free.isdisjoint(self._rows.bound):
            return self._choice(node)
        if not isinstance(node, Apply):
            raise _Irregular
        if node.name == "add":
            return [product for child in node.children for product in self._products(child)]
        if node.name == "neg":
            return [(weight, -shared) for weight, shared in self._products(node.children[0])]
        if node.name == "div" and self._by_row(divisor := node.children[1]):
            return [(w / divisor, shared) for w, shared in self._products(node.children[0])]
        if node.name != "mul":
            raise _Irregular
        products: list[Product] = [(_ONE, _ONE)]
        for factor in map(self._products, node.children):
            if len(factor) > 1 and len(products) > 1:
                raise _Irregular
            products = [(w * v, s * t) for w, s in products for v, t in factor]
        return products

    def _by_row(self, node: Expr) -> bool:
        return not any(read.symbol in node.free for read in self._reads.values())

    def _choice(self, node: Switch) -> list[Product]:
        """`if a == b then v else w` is `w`, plus `v - w` times a table of zeros and ones."""
        if len(node.branches) != 2 or not all(map(self._by_row, node.branches)):
            raise _Irregular
        otherwise, then = (_ONE * branch for branch in node.branches)
        chosen = select(apply("eq", node.selector, 1), 1.0, 0.0)
        return [(otherwise, _ONE), (then - otherwise, chosen)]


def _as_input(variable: Variable) -> Data:
    if variable.role != "data" or variable.values is None or np.isnan(variable.values).any():
        raise _Irregular
    kind = DTYPES[variable.domain.number_kind]
    return Data(variable.name, variable.values.astype(kind, copy=False))
