"""Inequalities between params and data, each as a *gap* that is positive where it holds."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.expr.build import apply, is_number, select
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import (
    Apply,
    Check,
    Constant,
    Expr,
    Gather,
    Plate,
    Reduce,
    Switch,
    plate_symbols,
    random_nodes_of,
)
from pgmlang.graph.dependencies import variables_read
from pgmlang.graph.families import Definition, Draw, mapped
from pgmlang.graph.variables import Variable
from pgmlang.inference.learning.boxes import Box
from pgmlang.inference.learning.e_step import Likelihood, Values
from pgmlang.inference.learning.pieces import inliner_of

_ORDERINGS = ("lt", "le", "gt", "ge")


class Gaps:
    """Those that `find` yields for each statement's log weight, and that read nothing hidden."""

    def __init__(
        self,
        likelihood: Likelihood,
        priors: Sequence[Draw],
        find: Callable[[Expr], Iterator[tuple[Plate, Expr]]],
    ) -> None:
        self._likelihood, self._priors, self._find = likelihood, priors, find

    @cached_property
    def _gaps(self) -> list[tuple[Box, Expr]]:
        likelihood, graph = self._likelihood, self._likelihood.core[0]
        inliner = inliner_of(graph.families, ())
        with_data = likelihood.data_in_place(np.isnan(likelihood.numbers))
        params = {param.node for param in likelihood.params}
        known = params | set(self._readings)
        families = [
            mapped(family, lambda node: with_data(inliner(node)))
            for family in (*self._priors, *graph.families)
            if not isinstance(family, Definition)
        ]
        found = [
            (family.plate + plate, with_data(gap))
            for family in families
            for plate, gap in self._find(family.log_weight)
        ]
        return [
            (Box(plate), gap)
            for plate, gap in found
            if gap.free.issubset(plate_symbols(plate))
            and known.issuperset(read := variables_read(gap))
            and params.intersection(read)
        ]

    @cached_property
    def _readings(self) -> dict[Expr, Floats]:
        """The real data. An empty cell is NaN, and so has no gap."""
        numbers, variables = self._likelihood.numbers, self._likelihood.whole.variables
        real = (v for v in variables if v.role == "data" and v.node.kind == "real")
        return {variable.node: numbers[variable.ids][None] for variable in real}

    def at(self, values: Values) -> Floats:
        """Not finite where a row has no such inequality."""
        rows = Rows(self._readings | {param.node: own[None] for param, own in values.items()})
        with np.errstate(all="ignore"):
            found = [box.values(rows, gap).ravel() for box, gap in self._gaps]
        return np.concatenate([np.zeros(0), *found])

    @cached_property
    def params(self) -> list[Variable]:
        read = {node for _, gap in self._gaps for node in variables_read(gap)}
        return [param for param in self._likelihood.params if param.node in read]


def thresholds_in(root: Expr) -> Iterator[tuple[Plate, Expr]]:
    """The gaps at whose zeros a log weight may jump, or turn flat."""
    for node in random_nodes_of(root, with_checks=False):
        if isinstance(node, Apply) and node.name in (*_ORDERINGS, "min", "max") and not node.shape:
            yield (), node.children[0] - node.children[-1]


def walls_in(node: Expr) -> Iterator[tuple[Plate, Expr]]:
    """The gaps that keep a log weight above -inf, each with any loops of its own."""
    if isinstance(node, Check):
        yield from _gaps_of_condition(node.condition)
        yield from walls_in(node.value)
    elif isinstance(node, Gather) and isinstance(node.base, Constant):
        if node.base.shape == (2,) and node.base.value[0] == -math.inf:
            yield from _gaps_of_condition(node.indices[0])
    elif isinstance(node, Switch) and is_number(node.branches[0], -math.inf):
        yield from _gaps_of_condition(node.selector)
        if len(node.branches) == 2:
            yield from walls_in(node.branches[1])
    elif isinstance(node, Switch):
        for at, branch in enumerate(node.branches):
            taken = apply("eq", node.selector, at)
            yield from ((p, select(taken, gap, math.inf)) for p, gap in walls_in(branch))
    elif isinstance(node, Apply) and node.name in ("add", "sub"):
        for child in node.children if node.name == "add" else node.children[:1]:
            yield from walls_in(child)


def _gaps_of_condition(node: Expr) -> Iterator[tuple[Plate, Expr]]:
    if isinstance(node, Reduce) and node.reduction == "all":
        yield from ((node.plate + plate, gap) for plate, gap in _gaps_of_condition(node.body))
    elif isinstance(node, Apply) and node.name == "and":
        for child in node.children:
            yield from _gaps_of_condition(child)
    elif isinstance(node, Apply) and node.name in _ORDERINGS and not node.shape:
        left, right = node.children
        yield (), right - left if node.name in ("lt", "le") else left - right
