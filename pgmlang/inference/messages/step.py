"""Offers the methods to the planner, and runs one on each row of evidence."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import NO_INTS, Bools, Floats, Ints, ranges, starts_of
from pgmlang.base.units import show_bytes
from pgmlang.graph.tables import Scopes
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.exact.network import is_marginal_map
from pgmlang.inference.finite import FiniteProblem, FiniteResult, FiniteStep
from pgmlang.inference.messages.field import Field, entries_of, holders
from pgmlang.inference.messages.iteration import Job, Meter, Solution, mixture
from pgmlang.inference.messages.naming import listed_regions
from pgmlang.inference.messages.offer import Extent, Offer, offer
from pgmlang.inference.search.propagation import LiveStates

_MOST_CASES = 64  # that are enumerated to find a joint table which no factor holds
_MOST_PATH_VARIABLES = 20_000


def propose(problem: FiniteProblem, request: Request, method: str, reason: str) -> FiniteStep | str:
    if is_marginal_map(problem):
        return "it either sums or maximises, and this question needs both"
    name = method.split(".")[1]
    if name == "tree_ep" and len(problem.free) > _MOST_PATH_VARIABLES:
        return f"its paths through the tree are too long beyond {_MOST_PATH_VARIABLES:,} variables"
    tables = problem.tables
    sizes, lengths = tables.sizes[problem.free], tables.scopes.lengths[problem.factors]
    uses, states = int(lengths[lengths > 1].sum()), float(sizes.mean()) if len(sizes) else 1.0
    entries = 0.0
    uniform = lengths.max(initial=0) <= 2 and (sizes == states).all()
    if not uniform or name not in ("bp", "climb", "mean_field"):
        entries = float(tables.scopes.take(problem.factors).entries(tables.sizes).sum())
    offered = offer(method, reason, request, Extent(uses, int(sizes.sum()), states, entries))
    if isinstance(offered, str):
        return offered
    regions = None
    if isinstance(written := request.options.get("regions"), list):
        regions = listed_regions(problem, written)
        open_sizes = np.ones_like(tables.sizes)
        open_sizes[problem.free] = sizes
        if (held := 8 * regions.entries(open_sizes).sum()) > offered.memory:
            return f"the regions that are listed need {show_bytes(held)}"
    return _Step(problem, offered, regions)


@dataclass(frozen=True, eq=False)
class _Step:
    problem: FiniteProblem
    offer: Offer
    regions: Scopes | None  # that the user listed

    @property
    def estimate(self) -> Estimate:
        return self.offer.estimate

    @cached_property
    def _whole(self) -> Field:
        """The field over every element, observed or not."""
        tables, factors = self.problem.tables, self.problem.factors
        sizes = np.maximum(tables.sizes, 1)
        if len(factors) != len(tables):
            tables = tables.take(factors)
        return Field(sizes, np.zeros(sizes.sum()), tables.scopes, tables.value_start, tables.logs)

    @cached_property
    def _enumerated(self) -> Ints:
        """Messages know nothing of how distant variables go together, but cases of them do."""
        whole, targets = self._whole, self.problem.targets
        joints = targets.take(np.flatnonzero(targets.lengths > 1))
        if not len(joints):
            return NO_INTS
        bare = joints.take(np.flatnonzero(holders(whole.scopes, joints, len(whole.sizes)) < 0))
        chosen = np.unique(np.delete(bare.elements, bare.start[1:] - 1))
        return chosen if np.log2(whole.sizes[chosen]).sum() <= math.log2(_MOST_CASES) else NO_INTS

    def run(self, evidence: Ints, context: Context) -> FiniteResult:
        problem, whole, enumerated = self.problem, self._whole, self._enumerated
        cases = list(itertools.product(*map(range, whole.sizes[enumerated])))
        idle = np.ones(len(whole.sizes), np.bool_)
        idle[problem.free] = idle[problem.given] = False
        solutions, remaining = [], len(evidence) * len(cases)
        for row in evidence:
            alive = whole.holding(problem.given[row >= 0], row[row >= 0])
            alive &= whole.holding(idle.nonzero()[0], np.zeros(idle.sum(), np.int64))
            parts = []
            for case in cases:
                meter = self.offer.meter(context, len(cases), remaining)
                in_case = alive & whole.holding(enumerated, np.array(case, np.int64))
                parts.append(self._solve(in_case, meter))
                remaining -= 1
            solutions.append(_united(parts))
        return self._result(solutions)

    def _solve(self, alive: Bools, meter: Meter) -> Solution:
        whole, problem = self._whole, self.problem
        if not np.logical_or.reduceat(alive, whole.first[:-1]).all():
            return Solution(-math.inf)
        if whole.logs.min(initial=0) == -np.inf:
            supported = whole.constraints().consistent(alive)
            if supported is None:
                return Solution(-math.inf)
            alive = supported
        live = LiveStates(whole.sizes, alive)
        field, number = whole.restricted(live, alive), (live.sizes > 1).cumsum() - 1
        if field.constant == -math.inf:
            return Solution(-math.inf)
        joints = live.undecided(problem.targets)
        joints = joints.take(np.flatnonzero(joints.lengths > 1))
        field = field.asking(replace(joints, elements=number[joints.elements]))
        maximise = problem.task == "max"
        if len(field.sizes):
            options = self.offer.options
            if self.regions is not None:
                listed = live.undecided(self.regions)
                options = {**options, "regions": replace(listed, elements=number[listed.elements])}
            focus = number[live.undecided(problem.targets).elements]
            job = Job(options, meter, self.offer.memory, maximise, len(problem.targets) > 0, focus)
            solution = self.offer.method(field, job)
        else:
            bounds = field.constant, field.constant
            solution = Solution(field.constant, bounds=bounds, states=NO_INTS if maximise else None)
        if maximise and solution.states is not None:
            chosen = np.zeros(len(whole.sizes), np.int64)
            chosen[live.sizes > 1] = solution.states
            solution.states = live.states[live.first[:-1] + chosen][problem.maximised]
        elif len(solution.beliefs) or solution.log_weight > -math.inf:
            solution.beliefs = self._targets(field, solution.beliefs, live, number)
        return solution

    def _targets(self, field: Field, beliefs: Floats, live: LiveStates, number: Ints) -> Floats:
        """The targets' tables over all their states."""
        targets = self.problem.targets
        undecided, start = live.undecided(targets), self._target_start
        lengths, source = undecided.lengths, np.full(len(targets), len(beliefs))
        single = undecided.elements[undecided.start[:-1][lengths == 1]]
        source[lengths == 1] = field.first[number[single]]
        source[lengths > 1] = field.asked_start[:-1]
        found = np.append(beliefs, 1.0)[ranges(source, entries_of(undecided, live.sizes))]
        if len(found) == start[-1]:
            return found
        tables = np.zeros(start[-1])
        tables[live.positions(targets, start[:-1])] = found
        return tables

    @cached_property
    def _target_start(self) -> Ints:
        return starts_of(entries_of(self.problem.targets, self._whole.sizes))

    def _result(self, solutions: list[Solution]) -> FiniteResult:
        problem, rows = self.problem, len(solutions)
        weights = np.array([solution.log_weight for solution in solutions])
        result = FiniteResult(weights, quality="approximate")
        result.unsolved = np.array([_is_unsolved(solution) for solution in solutions], np.bool_)
        possible = [s for s in solutions if s.log_weight > -math.inf or _is_unsolved(s)]
        if problem.task == "max":
            result.states = np.zeros((rows, len(problem.maximised)), np.int64)
        else:
            result.beliefs = np.zeros((rows, self._target_start[-1]))
        for row, solution in enumerate(solutions):
            if result.states is not None and solution.states is not None:
                result.states[row] = solution.states
            elif result.beliefs is not None and len(solution.beliefs):
                result.beliefs[row] = solution.beliefs
        if any(solution.bounds for solution in possible):
            result.bounds = np.array([s.bounds or (-np.inf, np.inf) for s in solutions])
            if problem.task == "max" and all(s.bounds and np.ptp(s.bounds) == 0 for s in possible):
                result.quality = "exact"
        result.converged = all(s.converged and not _is_unsolved(s) for s in possible)
        result.algorithms = list(dict.fromkeys(name for s in possible for name in s.algorithms))
        if possible:
            result.diagnostics = min(possible, key=lambda solution: solution.converged).diagnostics
        return result


def _is_unsolved(solution: Solution) -> bool:
    return solution.log_weight == -math.inf and solution.states is not None


def _united(parts: list[Solution]) -> Solution:
    """The cases' mixture. One in which no assignment was found leaves it in doubt."""
    unsolved = [part for part in parts if _is_unsolved(part)]
    whole = mixture(unsolved + parts)
    whole.converged = all(part.converged for part in parts)
    if unsolved and len(parts) > 1:
        whole.converged, whole.bounds = False, (whole.log_weight, math.inf)
    return whole
