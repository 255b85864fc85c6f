"""`conditioning`: recursive conditioning, with the elimination engine beneath it.

The tree of cliques is cut into regions at small separators. Each region is solved once for every
*case*: a joint state of its context and of a cutset that makes its tables fit. Going up, the cases'
weights are cached by context. Going down, they say how much each case counts, or which to choose.
"""

import math
from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Ints, join
from pgmlang.base.units import show_bytes
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.exact.circuit import build_circuit
from pgmlang.inference.exact.cutset import BYTES_PER_CASE, choose_cases
from pgmlang.inference.exact.elimination import estimate_of, fitting_engine, tree_for
from pgmlang.inference.exact.engine import COMFORTABLE_BYTES, empty_result
from pgmlang.inference.exact.network import network_of
from pgmlang.inference.exact.recursion import Solution, Solver
from pgmlang.inference.exact.regions import Region, assign_regions, split
from pgmlang.inference.exact.sharing import Portion
from pgmlang.inference.finite import FiniteProblem, FiniteResult, FiniteStep
from pgmlang.structure import EliminationTree

_LARGEST_CONTEXTS = (1, 8, 64, 512, 4096)  # each is tried
_MOST_REGIONS_TIMES_ELEMENTS = 2e7  # every region has arrays over all the elements
_WAITING_SHARE = 16  # answers of several cases or draws wait together in this part of the memory
_MOST_CASES_AT_ONCE = 240
_SECONDS_PER_REGION = 2e-4


@dataclass(frozen=True, eq=False)
class _Conditioning:
    estimate: Estimate
    problem: FiniteProblem
    solvers: list[Solver]
    picks_at_once: int

    def run(self, evidence: Ints, context: Context) -> FiniteResult:
        result = empty_result(self.problem, len(evidence), self.problem.draws)
        for index, row in enumerate(evidence):
            portion = Portion(context, index, len(evidence))
            solution = Solution(self.problem, self.solvers, row, Portion(portion, 0, 2))
            result.log_weight[index] = solution.log_weight
            if solution.log_weight == -np.inf:
                continue
            if result.beliefs is not None:
                solution.find_beliefs(result.beliefs[index], Portion(portion, 1, 2))
            elif result.states is not None:
                states = np.atleast_2d(result.states[index])
                solution.find_states(states, self.picks_at_once, Portion(portion, 1, 2))
        return result


def propose_conditioning(problem: FiniteProblem, request: Request) -> FiniteStep | str:
    tree, memory = tree_for(problem, request), request.budget.memory
    if isinstance(tree, str):
        return tree
    whole = fitting_engine(problem, tree, memory).bytes
    if whole <= memory and not request.named:
        if whole <= COMFORTABLE_BYTES:
            return "the tables fit in memory, so conditioning would only repeat work"
        memory = COMFORTABLE_BYTES // 2  # reusing a little memory may beat touching a lot
    best, least = None, math.inf if request.named else request.seconds_to_beat
    tried: set[bytes] = set()
    for largest in _LARGEST_CONTEXTS:
        region_of, tops = assign_regions(problem, tree, memory / 16, largest)
        too_many = len(tops) * len(problem.tables.sizes) > _MOST_REGIONS_TIMES_ELEMENTS
        if tops.tobytes() not in tried and (largest == 1 or not too_many):
            tried.add(tops.tobytes())
            if too_many:
                region_of, tops = np.zeros_like(region_of), tops[:0]
            if step := _plan(problem, tree, region_of, tops, memory, least):
                best, least = step, step.estimate.seconds
    if best is None:
        return f"at width {tree.width}, fitting in {show_bytes(memory)} would take too many cases"
    return best


def _plan(
    problem: FiniteProblem,
    tree: EliminationTree,
    region_of: Ints,
    tops: Ints,
    memory: int,
    most_seconds: float,
) -> _Conditioning | None:
    draws = problem.draws if problem.task == "sample" else 0
    draw_bytes = 32 * (len(problem.free) + 1)
    draws_at_once = min(draws, max(memory // _WAITING_SHARE // draw_bytes, 1))
    regions = split(problem, tree, region_of, tops, draws_at_once)
    pick_bytes = 8 * (sum(len(region.context) for region in regions) + 6)
    picks_at_once = max(min(draws, memory // _WAITING_SHARE // pick_bytes), 1)
    held = draws_at_once * draw_bytes + picks_at_once * pick_bytes
    if (tables := regions[0].problem.tables) is not problem.tables:
        held += 16 * (len(tables.logs) + len(tables))  # a run's own copy, with the caches

    solvers, seconds, working = [], 0.0, 0
    for region in regions:
        # The other regions' cases need room for their weights too.
        room = memory - held - (memory // 16 if len(regions) > 2 else 0)
        solver = _solver_for(region, tree.width, room, most_seconds - seconds)
        if solver is None:
            return None
        solvers.append(solver)
        seconds += solver.cases.seconds + _SECONDS_PER_REGION
        seconds += draws / max(draws_at_once, 1) * solver.cases.engine.seconds
        working = max(working, solver.bytes - 8 * solver.cases.count)
    needed = held + working + 8 * sum(solver.cases.count for solver in solvers)
    seconds *= max(1, draws / picks_at_once)
    if needed > memory or seconds >= most_seconds:
        return None
    estimate = estimate_of(problem, tree, _explain(tree, solvers, memory), seconds, needed)
    return _Conditioning(estimate, problem, solvers, picks_at_once)


def _solver_for(region: Region, width: int, memory: int, most_seconds: float) -> Solver | None:
    part = region.problem
    row_bytes = 16 * (len(part.given) + len(part.free) + int(network_of(part).belief_start[-1]) + 1)
    at_once = min(max(memory // (2 * _WAITING_SHARE * row_bytes), 2), _MOST_CASES_AT_ONCE)
    circuit = build_circuit(part, region.order, width)
    contexts = int(part.tables.sizes[region.context].prod())
    cases = choose_cases(part, circuit, contexts, memory - (at_once + 2) * row_bytes, most_seconds)
    if cases is None:
        return None
    fixed = join([region.context, circuit.element[cases.engine.cutset]])
    waiting = (min(at_once, cases.count) + 2) * row_bytes
    size = cases.engine_bytes + waiting + BYTES_PER_CASE * cases.count
    return Solver(region, cases, fixed, at_once, size)


def _explain(tree: EliminationTree, solvers: list[Solver], memory: int) -> str:
    split_up = [solver for solver in solvers if solver.cases.count > 1]
    if not split_up:
        return (
            f"at width {tree.width} everything can be cached, so no variable needs conditioning on"
        )
    variables = len(np.unique(join([solver.fixed for solver in split_up])))
    cases = sum(solver.cases.count for solver in split_up)
    where = f" in {len(split_up)} regions, each cached by its context," if len(split_up) > 1 else ""
    return (
        f"at width {tree.width} the tables do not fit in {show_bytes(memory)}; conditioning on "
        f"{variables} of the variables{where} leaves {cases:,} cases that do"
    )
