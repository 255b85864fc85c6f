"""A graph as nodes, each a number or a short vector, and a factor for each linked set of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints, Shape
from pgmlang.base.errors import NotApplicable
from pgmlang.expr.build import gather
from pgmlang.expr.evaluate import DTYPES, Rows
from pgmlang.expr.nodes import Data, Expr, Random, Symbol, plate_symbols
from pgmlang.graph.dependencies import reads_of
from pgmlang.graph.domain import ENDS
from pgmlang.graph.families import Definition, Draw, Weight, rows_of
from pgmlang.graph.variables import Variable
from pgmlang.inference.sampling.posterior import Posterior
from pgmlang.views.conjugate.reading import Indices, with_reads

MOST_COORDINATES = 4
_POINTS_AT_ONCE = 1 << 17


class _Slot(Symbol):
    """The value of the node that a statement reads in one place."""

    __slots__ = ()

    def __init__(self, shape: Shape) -> None:
        super().__init__("", kind="real")
        self.shape = shape


class _Statement:
    """A family whose log weight reads nodes through slots. `firsts` is [row, slot]."""

    def __init__(self, family: Draw | Weight, ranks: Mapping[Random, int]) -> None:
        self.family, self._ranks, self._rows = family, ranks, rows_of(family)
        self.slots: list[_Slot] = []
        self._firsts: list[Ints] = []
        self.log_weight = with_reads(family.log_weight, self._read)
        self.firsts = np.array(self._firsts, np.int64).reshape(len(self.slots), self._rows.count).T

    def _read(self, variable: Random, indices: Indices) -> Expr | None:
        if variable not in self._ranks:
            return None
        leading = len(variable.shape) - self._ranks[variable]
        shape = variable.shape[leading:]
        ids = variable.first + np.arange(np.prod(variable.shape, dtype=int)).reshape(variable.shape)
        first = gather(Data(variable.name, ids[..., 0] if shape else ids), indices[:leading])
        firsts = self._rows.attempt(first)[0] + np.zeros(self._rows.count, np.int64)
        same = (s for s, f in zip(self.slots, self._firsts, strict=True) if (f == firsts).all())
        if (slot := next(same, None)) is None or slot.shape != shape:
            self.slots.append(slot := _Slot(shape))
            self._firsts.append(firsts)
        return gather(slot, indices[leading:])


@dataclass(eq=False)
class Node:
    variable: Variable
    elements: Ints
    factors: list["Factor"] = field(default_factory=list)

    @property
    def bounds(self) -> tuple[float, float]:
        return ENDS[self.variable.domain.kind]


@dataclass(eq=False)
class Factor:
    """Rows of statements, by the statement and the first elements that its slots read."""

    nodes: tuple[Node, ...]
    rows: dict[tuple[_Statement, tuple[int, ...]], list[int]] = field(default_factory=dict)


class Network:
    """The structure, found once. Raises `NotApplicable`."""

    def __init__(self, posterior: Posterior) -> None:
        self.graph = graph = posterior.graph
        unknown = graph.variables_among(np.flatnonzero(posterior.free))
        for variable in unknown:
            if variable.domain.kind not in ENDS:
                raise NotApplicable(f"{variable.name} is not made of continuous numbers")
        families = [family for family in graph.families if not isinstance(family, Definition)]
        ranks = {variable.node: _rank(variable, families) for variable in unknown}
        nodes: dict[int, Node] = {}
        for variable in unknown:
            for ids in variable.ids.reshape(-1, variable.shape[-1] if ranks[variable.node] else 1):
                if posterior.free[ids].all():
                    nodes[int(ids[0])] = Node(variable, ids)
                elif posterior.free[ids].any():
                    raise NotApplicable(f"only a part of a vector of {variable.name} is unknown")
        self.nodes = list(nodes.values())
        self.statements = [_Statement(family, ranks) for family in families]
        self.fixed = Factor(())
        factors: dict[tuple[int, ...], Factor] = {(): self.fixed}
        for statement in self.statements:
            for row, firsts in enumerate(statement.firsts.tolist()):
                scope = tuple(sorted(nodes.keys() & firsts))
                if scope not in factors:
                    factors[scope] = Factor(tuple(nodes[first] for first in scope))
                    for node in factors[scope].nodes:
                        node.factors.append(factors[scope])
                factors[scope].rows.setdefault((statement, tuple(firsts)), []).append(row)
        self.links = [factor for factor in factors.values() if len(factor.nodes) > 1]


def _rank(variable: Variable, families: list[Draw | Weight]) -> int:
    """1 if the last axis makes a node: some term reads along it, or reads it at fixed places."""
    rank, short = 0, variable.shape[-1:] <= (MOST_COORDINATES,)
    for family in families:
        outer = plate_symbols(family.plate)
        reads = [at for node, at in reads_of(family.log_weight) if node is variable.node]
        for indices in reads:
            settled = [not index.random and index.free <= outer for index in indices]
            axes = len(variable.shape) - (*settled, False).index(False)
            if axes > short:
                message = f"a term reads more than {MOST_COORDINATES} elements of {variable.name}"
                raise NotApplicable(f"{message} together")
            paired = short and len(variable.shape) > 1 and len(reads) > 2
            rank = max(rank, axes, paired)
    return rank


class Weights:
    """Evaluates factors under one setting of what is observed."""

    def __init__(self, network: Network, numbers: Floats) -> None:
        self._numbers = numbers = np.nan_to_num(numbers)
        bound: dict[Expr, Array] = {
            v.node: numbers[v.ids][None, None, None].astype(DTYPES[v.node.kind])
            for v in network.graph.variables
        }
        self._rows = {s: Rows(bound, rank=3).expand(s.family.plate) for s in network.statements}

    def __call__(
        self, factor: Factor, values: Mapping[Node, Floats], strict: bool = False
    ) -> Floats:
        """Log weights as [i, j], for values as [i, j, coordinate] that broadcast together.

        A fault has no weight, or if `strict` is raised.
        """
        held = {int(node.elements[0]): value for node, value in values.items()}
        total = np.zeros(np.broadcast_shapes((1, 1), *(v.shape[:2] for v in values.values())))
        at_once = 1 + _POINTS_AT_ONCE // total.size
        for (statement, firsts), numbers in factor.rows.items():
            bound: dict[Expr, Array] = {}
            for slot, first in zip(statement.slots, firsts, strict=True):
                known = self._numbers[None, None, first : first + (slot.shape or (1,))[0]]
                value = held.get(first, known)[None]
                bound[slot] = value if slot.shape else value[..., 0]
            for start in range(0, len(numbers), at_once):
                rows = self._rows[statement].take(np.array(numbers[start : start + at_once]), bound)
                logs, faults = rows.attempt(statement.log_weight)
                if strict and (fault := rows.first_fault(faults)):
                    raise fault[1]
                logs = logs if faults is None else np.where(faults, -np.inf, logs)
                total += logs.sum(axis=0) * (rows.count // len(logs))
        return total
