"""`elimination`, `junction_tree` and `bp`: three names for the engine with every table in memory."""

import math
from dataclasses import dataclass

from pgmlang.base.arrays import Ints
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.exact.circuit import circuit_of
from pgmlang.inference.exact.engine import SECONDS_PER_ENTRY, Engine
from pgmlang.inference.exact.network import elimination_tree
from pgmlang.inference.exact.schedule import schedule_of
from pgmlang.inference.finite import FiniteProblem, FiniteResult, FiniteStep
from pgmlang.structure import EliminationTree

_THINNING_FACTOR = 3


@dataclass(frozen=True)
class EngineStep:
    estimate: Estimate
    engine: Engine

    def run(self, evidence: Ints, context: Context) -> FiniteResult:
        return self.engine.run(evidence, context)


def propose_elimination(problem: FiniteProblem, request: Request) -> FiniteStep | str:
    if _wants_many_beliefs(problem) and not request.named:
        return "it answers one target at a time, and a junction tree shares that work among them"
    return _propose(problem, request)


def propose_junction_tree(problem: FiniteProblem, request: Request) -> FiniteStep | str:
    if not _wants_many_beliefs(problem) and not request.named:
        return "one pass of elimination answers this, with no messages back to every clique"
    return _propose(problem, request)


def tree_for(problem: FiniteProblem, request: Request) -> EliminationTree | str:
    """The problem's tree of cliques, or why there is none worth running."""
    seconds = math.inf if request.named else request.seconds_to_beat
    most_entries = max(seconds / SECONDS_PER_ENTRY, 1e6)
    tree = elimination_tree(problem, request.budget.memory, most_entries)
    return tree or "every elimination order that was tried makes tables far too large"


def fitting_engine(problem: FiniteProblem, tree: EliminationTree, memory: int) -> Engine:
    """The engine that recomputes least within `memory`, or failing that the one that holds least."""

    def search() -> Engine:
        circuit = circuit_of(problem, tree)
        best = Engine(problem, circuit, schedule_of(problem, circuit, circuit.sizes), memory)
        thinning = _THINNING_FACTOR
        while best.bytes > memory and thinning**2 <= 4 * len(circuit.nodes):
            schedule = schedule_of(problem, circuit, circuit.sizes, thinning)
            best = min(best, Engine(problem, circuit, schedule, memory), key=lambda e: e.bytes)
            thinning *= _THINNING_FACTOR
        return best

    return problem.derived((Engine, memory), search)


def estimate_of(
    problem: FiniteProblem, tree: EliminationTree, reason: str, seconds: float, size: int
) -> Estimate:
    return Estimate(
        reason,
        seconds,
        size,
        width=tree.width,
        log2_entries=math.log2(max(tree.entries, 1)),
        order=circuit_of(problem, tree).element,
    )


def _propose(problem: FiniteProblem, request: Request) -> FiniteStep | str:
    tree = tree_for(problem, request)
    if isinstance(tree, str):
        return tree
    engine = fitting_engine(problem, tree, request.budget.memory)
    if engine.bytes > request.budget.memory:
        return f"at width {tree.width} its tables need {engine.bytes:,} bytes at once"
    return EngineStep(
        estimate_of(problem, tree, f"width {tree.width}", engine.seconds, engine.bytes), engine
    )


def _wants_many_beliefs(problem: FiniteProblem) -> bool:
    return problem.task == "sum" and len(problem.targets) > 1
