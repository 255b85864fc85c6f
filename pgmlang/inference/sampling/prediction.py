"""The last block of a sweep: it draws and defines what the targets need and no evidence reads."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.base.errors import ModelError
from pgmlang.codegen.natives import invoke
from pgmlang.expr.evaluate import DTYPES, Rows
from pgmlang.expr.nodes import Expr
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Definition, Draw
from pgmlang.graph.surgery import pruned
from pgmlang.inference.problem import Problem
from pgmlang.inference.sampling.blocks import Block, Move, function_at, move_kernel
from pgmlang.inference.sampling.posterior import Posterior, elements_defined, only
from pgmlang.views.density.view import DensityView


def prediction(posterior: Posterior, problem: Problem) -> list[Block]:
    """No block at all, if the targets are among the free elements."""
    definitions = [family for family in posterior.graph.families if isinstance(family, Definition)]
    if not definitions and not posterior.later:
        return []
    wanted = np.zeros(posterior.graph.element_count, bool)
    wanted[problem.targets.elements] = True
    candidates = only(posterior.graph, (*definitions, *posterior.later))
    needed = pruned(candidates, wanted, problem.query.expression)[0].families
    return [_Prediction(posterior, only(posterior.graph, needed))] if needed else []


def raise_fault(graph: FactorGraph, state: Floats) -> None:
    """Raise the error for a fault of the model in this state, if it has one."""
    with np.errstate(invalid="ignore"):
        values: dict[Expr, Array] = {
            v.node: np.nan_to_num(state[v.ids])[None].astype(DTYPES[v.node.kind])
            for v in graph.variables
        }
    for family in graph.families:
        rows = Rows(values).expand(family.plate)
        rows.value(family.value if isinstance(family, Definition) else family.log_weight)


class _Prediction(Block):
    algorithm, warmup = "", 0

    def __init__(self, posterior: Posterior, graph: FactorGraph) -> None:
        self.graph = graph
        drawn = elements_defined(graph, (f for f in graph.families if isinstance(f, Draw)))
        self.function = DensityView(graph, posterior.observed).forward(drawn)
        self.steps = self.function.steps
        made = posterior.names(elements_defined(graph, graph.families))
        self.reason = f"{made} directly from the rest"

    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        memory = np.zeros(len(state) + self.function.work_size)
        steps, faults = np.array([self.steps], float), np.zeros(1, np.int64)
        return _Predicting(
            _predict, (self.function,), steps, memory=memory, marks=faults, graph=self.graph
        )


@dataclass(eq=False)
class _Predicting(Move):
    """Its memory starts with the state in which it met a fault."""

    graph: FactorGraph = field(kw_only=True)

    def counts(self) -> dict[str, float]:
        if self.marks[0]:
            raise_fault(self.graph, self.memory)
            raise ModelError("a target is undefined for some values of what it depends on")
        return {}


@move_kernel
def _predict(
    functions: Any,
    reals: Floats,
    ints: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    if warming or marks[0]:
        return 0.0
    work = memory[len(state) :]
    if invoke(function_at(functions, 0), state, work, work, work, stream, 0) == -np.inf:
        marks[0] = 1
        for element in range(len(state)):
            memory[element] = state[element]
    return float(reals[0])
