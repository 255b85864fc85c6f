"""`enumeration`: the whole joint table of each independent part, written plainly."""

import math
from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.inference.algorithm import Deferral, Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.exact.network import asked_of, network_of
from pgmlang.inference.finite import FiniteProblem, FiniteResult, FiniteStep
from pgmlang.potentials.matrices import marginal
from pgmlang.potentials.scaling import log_total

_TABLES_HELD = 4  # the joint, and NumPy's temporaries
_SECONDS_PER_TABLE = 2e-5
_SECONDS_PER_ENTRY = 3e-9


@dataclass
class _Part:
    elements: list[int]  # those with more than one state, ascending
    factors: list[int]
    targets: list[int]


@dataclass(frozen=True)
class _Enumeration:
    estimate: Estimate
    problem: FiniteProblem
    parts: list[_Part]

    def run(self, evidence: Ints, context: Context) -> FiniteResult:
        problem, rows = self.problem, len(evidence)
        sizes, targets = problem.tables.sizes, problem.targets
        belief_start = network_of(problem).belief_start
        log_weight = np.zeros(rows)
        beliefs = np.zeros((rows, belief_start[-1] if problem.task == "sum" else 0))
        asked = asked_of(problem)
        draws = {"sum": 0, "max": 1, "sample": problem.draws}[problem.task]
        states = np.zeros((rows, draws, len(asked)), np.int64)
        columns: dict[int, list[int]] = {}
        for column, element in enumerate(asked.tolist()):
            columns.setdefault(element, []).append(column)
        generator = context.generator() if problem.task == "sample" else None

        for row in range(rows):
            given = zip(problem.given.tolist(), evidence[row].tolist(), strict=True)
            observed = {element: state for element, state in given if state >= 0}
            for part in self.parts:
                logs, elements = self._joint(part, observed, context), part.elements
                if problem.task == "max":
                    logs = log_total(
                        logs, tuple(k for k, e in enumerate(elements) if e not in columns)
                    )
                    elements = [element for element in elements if element in columns]
                total = logs.max() if problem.task == "max" else log_total(logs.ravel())
                log_weight[row] += total
                if total == -np.inf:
                    break
                weights = np.exp(logs - total)
                if problem.task == "sum":
                    for target in part.targets:
                        kept = [elements.index(e) for e in targets[target] if sizes[e] > 1]
                        belief = marginal(weights, kept).ravel()
                        beliefs[row, belief_start[target] : belief_start[target + 1]] = belief
                elif elements:
                    flat = weights.ravel()
                    picks = (
                        generator.choice(flat.size, draws, p=flat / flat.sum())
                        if generator
                        else logs.argmax()
                    )
                    for element, state in zip(
                        elements, np.unravel_index(picks, logs.shape), strict=True
                    ):
                        states[row, :, columns.get(element, [])] = state
        if problem.task == "sum":
            return FiniteResult(log_weight, beliefs)
        return FiniteResult(log_weight, states=states[:, 0] if problem.task == "max" else states)

    def _joint(self, part: _Part, observed: dict[int, int], context: Context) -> Floats:
        """The logs of the part's product, with an axis for each of its elements."""
        tables = self.problem.tables
        shape = tables.sizes[part.elements].tolist()
        states = dict(zip(part.elements, np.indices(shape, sparse=True), strict=True))
        logs = np.zeros(shape)
        for factor in part.factors:
            scope = tables.scopes[factor].tolist()
            logs += tables.table(factor)[tuple(states.get(e, observed.get(e, 0)) for e in scope)]
            context.checkpoint()
        for element in states.keys() & observed.keys():
            logs += np.where(states[element] == observed[element], 0.0, -np.inf)
        return logs


def propose_enumeration(problem: FiniteProblem, request: Request) -> FiniteStep | str:
    if not request.named:
        return Deferral("it visits every joint state, which is never less work than elimination")
    network = network_of(problem)
    count, part_of = network.parts()
    log2_states = np.bincount(part_of, np.log2(network.sizes), count + 1)
    size = 8 * _TABLES_HELD * 2 ** min(float(log2_states.max()), 1000)
    if size > request.budget.memory:
        return f"the largest part has 2^{log2_states.max():.0f} joint states, too many to hold"
    parts = _parts(problem, count, part_of)
    seconds = sum(
        (len(part.factors) + len(part.targets) + 4)
        * (_SECONDS_PER_TABLE + _SECONDS_PER_ENTRY * 2**log2)
        for part, log2 in zip(parts, log2_states.tolist(), strict=True)
    )
    states = float(np.exp2(log2_states[:count]).sum())
    reason = f"it visits each of {states:,.0f} joint states, one independent part at a time"
    estimate = Estimate(reason, seconds, int(size), log2_entries=math.log2(max(states, 1)))
    return _Enumeration(estimate, problem, parts)


def _parts(problem: FiniteProblem, count: int, part_of: Ints) -> list[_Part]:
    """Each part, and then one more for the factors and targets that have nothing left to vary."""
    network = network_of(problem)
    parts = [_Part([], [], []) for _ in range(count + 1)]

    def part_with(scope: int) -> _Part:
        members = network.scopes[scope]
        return parts[part_of[members[0]] if len(members) else count]

    for position in np.flatnonzero(network.sizes > 1):
        parts[part_of[position]].elements.append(int(problem.free[position]))
    for scope, factor in enumerate(problem.factors.tolist()):
        part_with(scope).factors.append(factor)
    for target in range(len(problem.targets)):
        part_with(len(problem.factors) + len(problem.given) + target).targets.append(target)
    return parts
