"""Draws variables together where they are jointly Gaussian given the rest.

The precision is factorised along an elimination order, and the draw runs back along it. On a chain
or a tree that is forward filtering and backward sampling, in time linear in its length.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats, Ints, join
from pgmlang.base.kernel import kernel_with
from pgmlang.base.sparse import Sparse
from pgmlang.codegen.function import Function
from pgmlang.codegen.natives import invoke
from pgmlang.codegen.variates import normal
from pgmlang.codegen.writer import Writer
from pgmlang.distributions.exponential import SQUARE, VALUE
from pgmlang.expr.affine import box_of
from pgmlang.expr.build import apply, constant, gather, loop_over, reduce, select
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import Expr, Loop, Plate, Symbol
from pgmlang.graph.tables import Scopes
from pgmlang.graph.variables import Variable
from pgmlang.inference.gaussian.sparse.cliques import CliqueTree
from pgmlang.inference.gaussian.sparse.ordering import elimination_order
from pgmlang.inference.gibbs.packing import packed, part
from pgmlang.inference.gibbs.scatter import MOST_ROWS, Scatter, flat_position, row_count
from pgmlang.inference.sampling.blocks import Block, Move, function_at, move_kernel
from pgmlang.structure.tree import tree_of
from pgmlang.views.conjugate.polynomials import NotConjugate
from pgmlang.views.conjugate.reading import Indices, alike, is_operation
from pgmlang.views.conjugate.view import ConjugateView

_ALWAYS_AFFORDABLE = 2e5  # operations in a factorisation
_MOST_FOR_AN_ENTRY = 200
_FEW = 256  # elements, for which the plainest order will do

Read = tuple[Variable, Indices]


@dataclass(frozen=True)
class Product:
    """Each row of `plate` adds `coefficient` times one or two elements to the log density."""

    plate: Plate
    coefficient: Expr
    reads: tuple[Read, ...]


def products_of(view: ConjugateView, variables: Sequence[Variable]) -> list[Product] | None:
    """The log density, if it is quadratic in these variables together."""

    def expand(product: Product, left: Sequence[Variable]) -> Iterator[Product]:
        read = view.readers(product.coefficient)
        left = [variable for variable in left if variable.node in read]
        while left:
            variable, *left = left
            form = view.expansion(variable)(product.coefficient)
            for monomial in form.monomials:
                reads = product.reads
                for factor in monomial.factors:
                    if factor.statistic not in (VALUE, SQUARE):
                        raise NotConjugate
                    reads += ((variable, factor.indices),) * int(factor.statistic.power)
                if len(reads) > 2:
                    raise NotConjugate
                plate = product.plate + monomial.plate
                yield from expand(Product(plate, monomial.coefficient, reads), left)
            product = Product(product.plate, form.offset, product.reads)
        if product.reads:
            yield _summed_over_data(_ungated(product))

    statements = dict.fromkeys(s for variable in variables for s in view.statements(variable))
    roots = (Product(statement.plate, view.log_weights[statement], ()) for statement in statements)
    try:
        return [product for root in roots for product in expand(root, variables)]
    except NotConjugate:
        return None


def _ungated(product: Product) -> Product:
    """With a loop in place of each random index, so that the pattern is the same in every sweep."""
    plate, coefficient = product.plate, product.coefficient
    gates: list[tuple[Expr, int, Symbol]] = []

    def fixed(index: Expr, size: int) -> Expr:
        if not index.random:
            return index
        if not any(alike(index, gate) and size == length for gate, length, _ in gates):
            gates.append((index, size, Symbol("", size)))
        return next(s for gate, length, s in gates if alike(index, gate) and size == length)

    reads = tuple((v, tuple(map(fixed, indices, v.shape))) for v, indices in product.reads)
    for index, _, symbol in gates:
        plate += (loop_over(symbol),)
        coefficient = select(apply("eq", index, symbol), coefficient, 0.0)
    return Product(plate, coefficient, reads)


def _summed_over_data(product: Product) -> Product:
    """Without the loops on which only data depend, as in `used[j] * used[k] * X'X[j, k]`."""
    factors, box = _factors(product.coefficient), box_of(product.plate)
    unknown = [factor for factor in factors if factor.random]
    if box is None or not any(factor.free for factor in unknown):
        return product
    indices = [index for _, own in product.reads for index in own]
    needed = {symbol for node in (*unknown, *indices) for symbol in node.free}
    loops = [Loop(s, constant(steps.start), constant(steps.stop)) for s, steps in box.items()]
    inner = tuple(loop for loop in loops if loop.symbol not in needed)
    if not inner:
        return product
    data = reduce("sum", inner, apply("mul", 1.0, *(f for f in factors if not f.random)))
    outer = tuple(loop for loop in loops if loop.symbol in needed)
    return Product(outer, apply("mul", data, *unknown), product.reads)


def _factors(node: Expr) -> list[Expr]:
    if not node.random or not is_operation(node, "mul", "neg", "div"):
        return [node]
    if is_operation(node, "div"):
        return [*_factors(node.children[0]), 1.0 / node.children[1]]
    sign = [constant(-1.0)] * is_operation(node, "neg")
    return [*sign, *(factor for child in node.children for factor in _factors(child))]


@dataclass(eq=False)
class JointGaussian(Block):
    """`function` fills each column of the lower triangle, and then the linear coefficients."""

    reason: str
    function: Function
    columns: Scopes  # of the factor: a position in the order, and the later ones below it
    elements: Ints  # in the order of elimination
    scatter: Scatter
    algorithm = "gibbs"

    def __post_init__(self) -> None:
        self.steps = self.function.steps + _operations(self.columns) + 20 * len(self.elements)
        self._ints = packed(self.columns.start, self.columns.elements, self.elements)

    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        size = len(self.columns.elements) + len(self.elements) + self.function.work_size
        return Move(_draw, (self.function,), np.array([self.steps]), self._ints, np.zeros(size))


def _operations(columns: Scopes) -> float:
    return float(np.square(columns.lengths, dtype=float).sum())


def joint_gaussian(
    variables: Sequence[Variable], products: list[Product], free: Bools, reason: str
) -> JointGaussian | None:
    """The block, unless it would be too large to list or too slow to factorise."""
    if sum(row_count(product.plate) for product in products) > MOST_ROWS:
        return None
    elements = np.concatenate([v.ids[free[v.ids]].ravel() for v in variables])
    count = len(elements)
    node_of = np.full(len(free), -1)
    node_of[elements] = np.arange(count)
    plates = {product.plate: Rows().expand(product.plate) for product in products}
    ids = [np.stack([_ids(plates[p.plate], read) for read in p.reads]) for p in products]
    pairs = np.concatenate(
        [np.zeros((2, 0), np.int64), *(node_of[i] for i in ids if len(i) == 2)], 1
    )
    pairs = pairs[:, (pairs >= 0).all(axis=0) & (pairs[0] != pairs[1])]
    edges = np.stack(np.divmod(np.unique(pairs.min(axis=0) * count + pairs.max(axis=0)), count), 1)
    pattern = _pattern(count, edges)
    if pattern is None:
        return None
    order, columns = pattern
    node_of[elements[order]] = np.arange(count)
    keys = columns.owners * count + columns.elements
    scatter = Scatter(len(keys) + count)
    for product, own in zip(products, ids, strict=True):
        rows, nodes = plates[product.plate], node_of[own]
        if len(nodes) == 2:
            low, high = np.sort(nodes, axis=0)
            slots = np.where(low >= 0, keys.searchsorted(low * count + high), -1)
            scatter.add_rows(product.plate, rows, slots, product.coefficient)
        for side in range(len(nodes)):
            alone, amount = nodes[side] >= 0, product.coefficient
            if len(nodes) == 2:  # where the other element is observed
                other, indices = product.reads[1 - side]
                alone, amount = alone & (nodes[1 - side] < 0), amount * gather(other.node, indices)
            scatter.add_rows(
                product.plate, rows, np.where(alone, len(keys) + nodes[side], -1), amount
            )
    writer = Writer()
    scatter.write(writer, writer.window("result", 0, (scatter.size,)))
    return JointGaussian(reason, writer.finish(), columns, elements[order], scatter)


def _ids(rows: Rows, read: Read) -> Ints:
    variable, indices = read
    return rows.column(flat_position(indices, variable.shape, variable.first)).astype(np.int64)


def _pattern(count: int, edges: Ints) -> tuple[Ints, Scopes] | None:
    """An elimination order, and the columns of the factor with its nodes numbered in that order."""
    affordable = _ALWAYS_AFFORDABLE + _MOST_FOR_AN_ENTRY * (count + len(edges))
    if count <= _FEW:
        order = np.bincount(edges.ravel(), minlength=count).argsort(kind="stable")
    else:
        rows, others = (
            join([edges[:, side], edges[:, 1 - side], np.arange(count)]) for side in (0, 1)
        )
        pattern = Sparse.of(rows, others, np.ones(edges.size + count), (count, count))
        order = elimination_order(pattern)
        if CliqueTree(pattern, order).entries > affordable:
            return None
    tree = tree_of(np.ones(count, np.int64), Scopes.of_rows(edges), order, math.inf)
    assert tree
    columns = Scopes(tree.cliques.start, order.argsort()[tree.cliques.elements])
    return (order, columns) if _operations(columns) <= affordable else None


@kernel_with(no_cpython_wrapper=True, _nrt=False, fastmath={"contract"})
def eliminate(start: Ints, below: Ints, values: Floats, linear: Floats) -> None:
    """Each column becomes a node's precision given the later nodes, and its weights on them."""
    for node in range(len(linear)):
        first, last = start[node], start[node + 1]
        precision = -2.0 * values[first]
        for entry in range(first + 1, last):
            other, weight = below[entry], values[entry] / precision
            linear[other] += weight * linear[node]
            at = start[other]
            values[at] += 0.5 * weight * values[entry]
            for later in range(entry + 1, last):
                while below[at] != below[later]:
                    at += 1
                values[at] += weight * values[later]
            values[entry] = weight
        values[first] = precision


@move_kernel
def _draw(
    functions: Any,
    reals: Floats,
    ints: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    start, below, elements = part(ints, 0), part(ints, 1), part(ints, 2)
    filled = len(below) + len(elements)
    values, linear = memory[: len(below)], memory[len(below) : filled]
    invoke(function_at(functions, 0), state, memory, memory, memory[filled:], stream, 0)
    eliminate(start, below, values, linear)
    for node in range(len(elements) - 1, -1, -1):
        precision = values[start[node]]
        value = (linear[node] + normal(stream) * np.sqrt(precision)) / precision
        for entry in range(start[node] + 1, start[node + 1]):
            value += values[entry] * linear[below[entry]]
        linear[node] = state[elements[node]] = value
    return float(reals[0])
