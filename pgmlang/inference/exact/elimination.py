"""`elimination`, `junction_tree` and `bp`: the engine, with no variable conditioned on."""

import math
from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Ints
from pgmlang.base.units import show_bytes
from pgmlang.inference.algorithm import Deferral, Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.exact.circuit import circuit_of
from pgmlang.inference.exact.engine import SECONDS_PER_ENTRY, Engine, engines_by_memory
from pgmlang.inference.exact.network import elimination_tree, is_marginal_map, network_of
from pgmlang.inference.exact.schedule import Schedule
from pgmlang.inference.finite import FiniteProblem, FiniteResult, FiniteStep
from pgmlang.structure import EliminationTree

_MOST_ENTRIES = 1e15  # addresses must fit in an integer, whatever time is allowed


@dataclass(frozen=True)
class EngineStep:
    estimate: Estimate
    engine: Engine

    def run(self, evidence: Ints, context: Context) -> FiniteResult:
        return self.engine.run(evidence, context)


def propose_elimination(problem: FiniteProblem, request: Request) -> FiniteStep | str:
    if _wants_many_beliefs(problem) and not request.named:
        return Deferral(
            "it answers one target at a time, and a junction tree shares that work among them"
        )
    return _propose(problem, request)


def propose_junction_tree(problem: FiniteProblem, request: Request) -> FiniteStep | str:
    if not _wants_many_beliefs(problem) and not request.named:
        return Deferral(
            "one pass of elimination answers this, with no messages back to every clique"
        )
    return _propose(problem, request)


def propose_bp(problem: FiniteProblem, request: Request) -> FiniteStep | str:
    if not request.named:
        return Deferral(
            "without loops it sends the same messages as a junction tree; with them it is inexact"
        )
    if is_marginal_map(problem):
        return "its messages either sum or maximise, and this question needs both"
    network = network_of(problem)
    links = np.maximum(network.scopes.lengths[: len(problem.factors)] - 1, 0).sum()
    loops = links - (len(problem.free) - network.parts(len(problem.factors))[0])
    if loops:
        return (
            f"it is exact only on a tree, and this factor graph has loops ({loops:,} independent)"
        )
    return _propose(problem, request, "the factor graph has no loops, so its messages are exact")


def tree_for(problem: FiniteProblem, request: Request) -> EliminationTree | str:
    """The problem's tree of cliques, or why there is none worth running."""
    seconds = math.inf if request.named else request.seconds_to_beat
    most_entries = min(max(seconds / SECONDS_PER_ENTRY, 1e6), _MOST_ENTRIES)
    tree = elimination_tree(problem, request.budget, most_entries)
    return tree or f"every elimination order tried needs over {most_entries:.1e} table entries"


def fitting_engine(problem: FiniteProblem, tree: EliminationTree, memory: int) -> Engine:
    """The engine that recomputes least within `memory`, or else the one that holds least."""

    circuit = circuit_of(problem, tree)

    def search() -> Schedule:
        tried: list[Engine] = []
        for engine in engines_by_memory(problem, circuit, circuit.sizes, memory):
            if engine.bytes <= memory:
                return engine.schedule
            tried = [min([engine, *tried], key=lambda each: each.bytes)]
        return tried[0].schedule

    # An engine refers to its problem, so caching one there would leave both to the cycle collector.
    return Engine(problem, circuit, problem.derived((Schedule, memory), search), memory)


def estimate_of(
    problem: FiniteProblem, tree: EliminationTree, reason: str, seconds: float, size: int
) -> Estimate:
    order, log2_entries = circuit_of(problem, tree).element, math.log2(max(tree.entries, 1))
    return Estimate(reason, seconds, size, width=tree.width, log2_entries=log2_entries, order=order)


def _propose(problem: FiniteProblem, request: Request, premise: str = "") -> FiniteStep | str:
    tree, memory = tree_for(problem, request), request.budget.memory
    if isinstance(tree, str):
        return tree
    engine = fitting_engine(problem, tree, memory)
    if engine.bytes > memory:
        return (
            f"at width {tree.width} its tables need {show_bytes(engine.bytes)} at once, "
            f"and the budget is {show_bytes(memory)}"
        )
    premise = premise or f"the best order found has width {tree.width}, so the tables fit in memory"
    estimate = estimate_of(
        problem, tree, f"{premise}; {_method(problem)}", engine.seconds, engine.bytes
    )
    if engine.schedule.recomputes:
        estimate.notes.append(
            "memory is short, so only some separators are kept and the rest is recomputed"
        )
    return EngineStep(estimate, engine)


def _method(problem: FiniteProblem) -> str:
    if problem.task == "sample":
        return "one pass sums the variables out, and each draw then picks them in reverse"
    if is_marginal_map(problem):
        return "the other variables are summed out before those asked for are maximised"
    if problem.task == "max":
        return "one pass maximises the variables out, and their best states are traced back"
    if not len(problem.targets):
        return "one pass sums every variable out"
    if len(problem.targets) == 1:
        return "one pass sums the variables out, and only the path to the target is retraced"
    return f"one pass up the tree and one down give all {len(problem.targets):,} targets"


def _wants_many_beliefs(problem: FiniteProblem) -> bool:
    return problem.task == "sum" and len(problem.targets) > 1
