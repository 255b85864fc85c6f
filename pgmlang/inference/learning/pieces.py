"""One statement, reduced to the few distinct cases that the params can tell apart.

Rows that read the same discrete data fall into one *group*. Where the log weight is quadratic in
real values, observed or hidden, only their mean and covariance matter, and a few points with those
moments stand for all the rows. So the M-step's work does not grow with the data.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.base.digraph import reached
from pgmlang.base.errors import NotApplicable
from pgmlang.expr.build import (
    build,
    constant,
    gather,
    loop_over,
    rebuild,
    select,
    stack,
    with_variables,
)
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import (
    Apply,
    Build,
    Check,
    Constant,
    Data,
    Expr,
    Gather,
    Plate,
    Random,
    Reduce,
    Stack,
    Switch,
    Symbol,
    plate_symbols,
    split_read,
)
from pgmlang.graph.dependencies import variables_read, variables_touched
from pgmlang.graph.families import Definition, Draw, Family, Weight
from pgmlang.graph.variables import Variable
from pgmlang.views.conjugate.inlining import Inliner
from pgmlang.views.conjugate.view import state_number

_WIDEST_READ = 256  # elements
_MOST_STATES = 1 << 16
_MOST_FEATURES = 1 << 25  # over all the rows of a statement
_NOT_POLYNOMIAL = 99


def inliner_of(families: Sequence[Family], hidden: Collection[Variable]) -> Inliner:
    """For all the deterministic variables but the finite ones that something `hidden` decides."""
    drawn = {variable.node for variable in hidden if variable.role != "deterministic"}
    definitions = [f for f in families if isinstance(f, Definition)]
    definitions = [f for f in definitions if f.variable.role == "deterministic"]
    uncertain = downstream(definitions, drawn)
    return Inliner(
        [f for f in definitions if not (f.variable.domain.finite and f.variable.node in uncertain)]
    )


def downstream(families: Sequence[Family], nodes: Collection[Random]) -> set[Random]:
    """These variables, and those that are computed from them."""
    readers = defaultdict(list)
    for family in families:
        if isinstance(family, Definition):
            for node in variables_read(family.value):
                readers[node].append(family.variable.node)
    return set(reached(nodes, readers.__getitem__))


def reads_any(family: Family, nodes: Collection[Random]) -> bool:
    return any(node in nodes for node in variables_touched(family))


@dataclass
class _Reads:
    """A statement's log weight over stand-ins for whatever differs from row to row."""

    plate: Plate
    hidden: Mapping[Random, Variable]
    params: Collection[Random]
    columns: dict[Random, Array] = field(default_factory=dict)  # data: [row, *shape]
    unknowns: dict[Random, Ints] = field(default_factory=dict)  # places in `slots`
    slots: list[tuple[Variable, Ints]] = field(default_factory=list)  # an element for each row

    def __post_init__(self) -> None:
        self.rows, self._outer = Rows().expand(self.plate), plate_symbols(self.plate)
        self._done: dict[Expr, Expr] = {}

    def __call__(self, node: Expr) -> Expr:
        if node not in self._done:
            self._done[node] = self._replaced(node)
        return self._done[node]

    def _is_known(self, node: Expr) -> bool:
        return not node.random and node.free <= self._outer

    def _column(self, node: Expr) -> Array:
        value = self.rows.attempt(node)[0]  # a fault here is in a branch that is not taken
        return np.broadcast_to(value, (self.rows.count, *node.shape))

    def _replaced(self, node: Expr) -> Expr:
        if not node.random and node.free.isdisjoint(self._outer):
            return node
        if self._is_known(node):
            stand_in = Random("", -1, node.shape, node.kind)
            self.columns[stand_in] = self._column(node)
            return stand_in
        base, indices = split_read(node)
        known = next((k for k, i in enumerate(indices) if not self._is_known(i)), len(indices))
        rest = [self(index) for index in indices[known:]]
        if isinstance(base, Random) and base not in self.params:
            return gather(self._unknown(base, indices[:known]), rest)
        is_row = isinstance(base, Data) and base.kind == "real" and known and not node.random
        if is_row and math.prod(base.shape[known:]) <= _WIDEST_READ:
            return gather(self(Gather(base, indices[:known], None)), rest)
        return rebuild(node, [self(child) for child in node.children]) if node.children else node

    def _unknown(self, node: Random, indices: Sequence[Expr]) -> Expr:
        shape = node.shape[len(indices) :]
        if node not in self.hidden or math.prod(shape) > _WIDEST_READ:
            raise NotApplicable(f"{node.name} is read as a whole, or through a recurrence")
        variable = self.hidden[node]
        ids = self._column(Gather(Data("", variable.ids), indices, None)).reshape(
            self.rows.count, -1
        )
        places = []
        for own in ids.T:
            alike = (k for k, (_, old) in enumerate(self.slots) if old[0] == own[0])
            place = next((k for k in alike if np.array_equal(self.slots[k][1], own)), None)
            if place is None:
                self.slots.append((variable, own))
            places.append(len(self.slots) - 1 if place is None else place)
        stand_in = Random("", -1, shape, node.kind)
        self.unknowns[stand_in] = np.reshape(places, shape)
        return stand_in


class Piece:
    """The expected log weight is the sum of `term` over `plate`: groups, states, then points.

    `scope` has the hidden elements of each row. They are all finite, with `states`, or all real.
    The points' coordinates are the real hidden values, and then the columns of `observed`.
    """

    def __init__(
        self,
        statement: Draw | Weight,
        log_weight: Expr,
        hidden: Mapping[Random, Variable],
        params: Collection[Random],
        merging: bool,
    ) -> None:
        self.span = statement.span
        reads = _Reads(statement.plate, hidden, params)
        self.count = reads.rows.count
        weight = reads(log_weight)
        self.scope = np.array([ids for _, ids in reads.slots], np.int64).reshape(-1, self.count).T
        finite = [variable for variable, _ in reads.slots if variable.domain.finite]
        if 0 < len(finite) < len(reads.slots):
            raise NotApplicable("a statement reads both finite and continuous hidden variables")
        self.states = tuple(len(variable.domain.states) for variable in finite)
        if math.prod(self.states) > _MOST_STATES:
            raise NotApplicable("a statement reads too many hidden variables at once")
        gaussians = [] if finite else list(reads.unknowns)
        if _degree(weight, gaussians) > 2:
            raise NotApplicable("a statement is not quadratic in its continuous hidden variables")
        first = len(reads.slots) - len(finite)
        merged = self._merged(reads, weight, gaussians, first) if merging else []
        keys = {node: column for node, column in reads.columns.items() if node not in merged}
        examples, self.groups = _grouped(list(keys.values()), self.count)
        flat = [reads.columns[node].reshape(self.count, -1) for node in merged]
        self.observed: Floats = np.concatenate([np.zeros((self.count, 0)), *flat], axis=1)
        self.width = first + self.observed.shape[1]
        self.shape = len(examples), *self.states

        group, *states = self.symbols = [Symbol("", size) for size in self.shape]
        self.keys = {node: column[examples] for node, column in keys.items()}
        self._weight, self._group = weight, group
        self._places = dict(reads.unknowns.items() if gaussians else ())
        for node in merged:
            self._places[node] = first + np.arange(math.prod(node.shape)).reshape(node.shape)
            first += math.prod(node.shape)
        numbers = [state_number(*pair) for pair in zip(finite, states, strict=True)]
        self._finite = {n: _arranged(at, numbers) for n, at in reads.unknowns.items() if finite}

        point = Symbol("", max(2 * self.width, 1))
        self.leaves = [Random("", -1, self.shape, "real")]
        self.leaves += [Random("", -1, (*self.shape, 2 * self.width, self.width), "real")] * (
            self.width > 0
        )
        share = gather(self.leaves[0], self.symbols)
        value = self.log_weight(lambda at: gather(self.leaves[1], [*self.symbols, point, at]))
        self.plate = tuple(map(loop_over, [*self.symbols, point]))
        self.term = select(share > 0, share * value, 0.0)

    def _merged(
        self, reads: _Reads, weight: Expr, gaussians: list[Random], width: int
    ) -> list[Random]:
        """The columns of real data that can be, and are worth being, summed up by two moments."""
        reals = [n for n, c in reads.columns.items() if n.kind == "real" and np.isfinite(c).all()]
        width += sum(math.prod(node.shape) for node in reals)
        if not reals or self.count * width**2 / 2 > _MOST_FEATURES:
            return []
        if _degree(weight, gaussians + reals) > 2:
            return []
        keys = [column for node, column in reads.columns.items() if node not in reals]
        return reals if len(_grouped(keys, self.count)[0]) * 4 * width <= self.count else []

    def log_weight(
        self, coordinate: Callable[[Expr], Expr], keys: Mapping[Random, Array] | None = None
    ) -> Expr:
        """For the group and states of `symbols`, at a point with these coordinates."""
        values: dict[Random, Expr] = dict(self._finite)
        for node, column in (keys or self.keys).items():
            values[node] = gather(Data("", column), [self._group])
        for node, places in self._places.items():
            values[node] = _each(constant(places), coordinate)
        return with_variables(self._weight, values)

    def points(self, counts: Floats, means: Floats, covariances: Floats) -> list[Floats]:
        """The values of `leaves` that have these moments."""
        spread = np.sqrt(np.maximum(covariances.diagonal(0, -2, -1), 0.0))[..., None]
        safe = np.where(spread > 0, spread, 1.0)
        variances, axes = np.linalg.eigh(covariances / safe / safe.mT)
        arms = (spread * axes * np.sqrt(self.width * np.maximum(variances, 0.0))[..., None, :]).mT
        points = means[..., None, :] + np.concatenate([arms, -arms], axis=-2)
        return [
            (counts / (2 * self.width)).reshape(self.shape),
            points.reshape(self.leaves[1].shape),
        ]


def _arranged(places: Ints, items: Sequence[Expr]) -> Expr:
    return stack([_arranged(part, items) for part in places]) if places.ndim else items[int(places)]


def _each(array: Expr, function: Callable[[Expr], Expr]) -> Expr:
    if not array.shape:
        return function(array)
    return build(array.shape[0], lambda at: _each(gather(array, [at]), function))


def _grouped(columns: Sequence[Array], count: int) -> tuple[Ints, Ints]:
    """A row from each set of rows that agree in every column, and each row's set."""
    codes, size = np.zeros(count, np.int64), 1
    for own in (own for column in columns for own in column.reshape(count, -1).T):
        if own.dtype.kind == "f" or int(own.max()) - int(own.min()) > count:
            own = np.unique(own, return_inverse=True)[1]
        own = own.astype(np.int64) - int(own.min())
        codes, size = codes + size * own, size * (int(own.max()) + 1)
        if size > count:
            codes = np.unique(codes, return_inverse=True)[1]
            size = int(codes.max()) + 1
            if size > max(count // 2, 64):
                return np.arange(count), np.arange(count)
    examples = np.full(size, -1)
    examples[codes] = np.arange(count)
    return examples[examples >= 0], (np.cumsum(examples >= 0) - 1)[codes]


def _degree(root: Expr, unknowns: Collection[Random]) -> int:
    """As a polynomial in some variables, or a high number if it is none."""
    known: dict[Expr, int] = dict.fromkeys(unknowns, 1)

    def degree(node: Expr) -> int:
        if node.random and node not in known:
            known[node] = min(_degree_from(node, degree), _NOT_POLYNOMIAL)
        return known.get(node, 0)

    return degree(root)


def _degree_from(node: Expr, degree: Callable[[Expr], int]) -> int:
    if isinstance(node, Check):
        return degree(node.value)
    parts = [degree(child) for child in node.children]
    name = node.name if isinstance(node, Apply) else ""
    if not any(parts) or isinstance(node, Stack | Build) or name in ("add", "neg"):
        return max(parts, default=0)
    if name in ("mul", "times", "matmul"):
        return sum(parts)
    if isinstance(node, Switch):
        return _NOT_POLYNOMIAL if parts[0] else max(parts)
    if any(parts[1:]):
        return _NOT_POLYNOMIAL
    is_sum = isinstance(node, Reduce) and node.reduction == "sum"
    if is_sum or isinstance(node, Gather) or name == "div":
        return parts[0]
    power = node.children[-1]
    is_square = name == "pow" and isinstance(power, Constant) and bool((power.value == 2).all())
    return 2 * parts[0] if is_square or name == "normal_log_density" else _NOT_POLYNOMIAL
