"""A fit to rows of cases: the model once for each row, with the params shared."""

from dataclasses import dataclass, replace

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.errors import ImpossibleEvidence, NotApplicable
from pgmlang.expr.build import gather, loop_over, replacing
from pgmlang.expr.nodes import Expr, Random, Symbol
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Draw, Family, Weight, mapped
from pgmlang.graph.queries import Evidence
from pgmlang.graph.variables import MAX_ELEMENTS, Axis, Variable
from pgmlang.inference.problem import Problem
from pgmlang.views.density.rows import boxed


@dataclass(frozen=True, eq=False, kw_only=True)
class Cases(Problem):
    """Each of `rows` has a number, or NaN, for each of the elements in `columns`."""

    columns: Ints
    rows: Floats

    def side_by_side(self) -> tuple[FactorGraph, Floats]:
        """One graph of all the cases, and its observed numbers."""
        graph, count = self.graph, len(self.rows)
        if count * graph.element_count > MAX_ELEMENTS:
            raise NotApplicable(f"the cases have over {MAX_ELEMENTS:,} elements in all")
        numbers = np.tile(self.numbers(self.given.sample), (count, 1))
        for element, column in zip(self.columns.tolist(), self.rows.T, strict=True):
            if graph.variable_of(element).role == "param":
                raise NotApplicable(
                    f"the rows have a column for the param {graph.element_name(element)}"
                )
            if (np.abs(numbers[:, element] - column) > 0).any():
                raise ImpossibleEvidence(
                    f"the rows contradict what is known of {graph.element_name(element)}"
                )
            numbers[:, element] = np.fmax(numbers[:, element], column)

        case, first, parts = Symbol("", count), 0, [np.zeros(0)]
        copies: dict[Variable, Variable] = {}
        stand_ins: dict[Random, Expr] = {}
        for variable in graph.variables:
            copy = replace(variable, first=first)
            if variable.role != "param":
                copy = replace(copy, axes=(Axis(count), *variable.axes))
                if variable.values is not None:
                    copy.values = np.broadcast_to(variable.values, copy.shape)
            stand_ins[variable.node] = gather(copy.node, [] if variable.role == "param" else [case])
            parts.append(
                numbers[:, variable.first : variable.first + variable.size].ravel()[: copy.size]
            )
            copies[variable], first = copy, first + copy.size
        rewrite = replacing(stand_ins)

        def repeated(family: Family) -> Family:
            family = mapped(boxed(family), rewrite)
            plate = (loop_over(case), *family.plate)
            if isinstance(family, Weight):
                return replace(family, plate=plate)
            copy = copies[family.variable]
            if copy.role == "param":
                if isinstance(family, Draw) and case in family.log_weight.free:
                    raise NotApplicable(f"the prior of {copy.name} reads a part of a case")
                return replace(family, variable=copy)
            return replace(family, plate=plate, variable=copy, indices=(case, *family.indices))

        weights = tuple(
            replace(w, plate=(loop_over(case), *w.plate))
            for w in (mapped(boxed(w), rewrite) for w in graph.evidence.weights)
        )
        families = tuple(map(repeated, graph.families))
        whole = FactorGraph(
            graph.name, tuple(copies.values()), families, None, Evidence((), weights)
        )
        return whole, np.concatenate(parts)
