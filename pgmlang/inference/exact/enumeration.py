"""`enumeration`: the whole joint table of each independent part, written plainly."""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats, Ints
from pgmlang.inference.algorithm import Deferral, Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.exact.determined import Definitions, Rule
from pgmlang.inference.exact.network import asked_of, network_of
from pgmlang.inference.finite import FiniteProblem, FiniteResult, FiniteStep
from pgmlang.potentials.matrices import marginal
from pgmlang.potentials.scaling import log_total

_TABLES_HELD = 4  # the joint, and NumPy's temporaries
_SECONDS_PER_TABLE = 2e-5
_SECONDS_PER_ENTRY = 3e-9


@dataclass
class _Part:
    elements: list[int]  # those with a choice of states, ascending
    fixed: dict[int, list[Rule]]  # those that follow from them, which get no axis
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
                logs, held = self._joint(part, observed, context)
                if problem.task == "max":
                    summed = tuple(k for k, e in enumerate(part.elements) if e not in columns)
                    logs = np.expand_dims(log_total(logs, summed), summed)
                total = logs.max() if problem.task == "max" else log_total(logs.ravel())
                log_weight[row] += total
                if total == -np.inf:
                    break
                weights = np.exp(logs - total)
                if problem.task == "sum":
                    for target in part.targets:
                        kept = [e for e in targets[target].tolist() if sizes[e] > 1]
                        belief = _belief(weights, [held[e] for e in kept], sizes[kept])
                        beliefs[row, belief_start[target] : belief_start[target + 1]] = belief
                elif held:
                    flat = weights.ravel()
                    picks = (
                        generator.choice(flat.size, draws, p=flat / flat.sum())
                        if generator
                        else logs.argmax()
                    )
                    at = np.unravel_index(picks, logs.shape) if logs.ndim else ()
                    for element in held.keys() & columns.keys():
                        picked = np.broadcast_to(held[element], logs.shape)[at]
                        states[row, :, columns[element]] = picked
        if problem.task == "sum":
            return FiniteResult(log_weight, beliefs)
        return FiniteResult(log_weight, states=states[:, 0] if problem.task == "max" else states)

    def _joint(
        self, part: _Part, observed: dict[int, int], context: Context
    ) -> tuple[Floats, dict[int, Array]]:
        """The logs of the part's product, and each element's state, with an axis to a choice."""
        tables = self.problem.tables
        shape = tables.sizes[part.elements].tolist()
        states = dict(zip(part.elements, np.indices(shape, sparse=True), strict=True))

        def read(table: Array, scope: list[int]) -> Array:
            return np.asarray(table[tuple(states.get(e, observed.get(e, 0)) for e in scope)])

        for element, rules in part.fixed.items():
            states[element] = reduce(np.maximum, (read(r.states, r.parents) for r in rules))
            context.checkpoint()
        logs = np.zeros(shape)
        for factor in part.factors:
            logs += read(tables.table(factor), tables.scopes[factor].tolist())
            context.checkpoint()
        for element in states.keys() & observed.keys():
            logs += np.where(states[element] == observed[element], 0.0, -np.inf)
        return logs, states


def _belief(weights: Floats, states: list[Array], sizes: Ints) -> Floats:
    """The table over some elements, from their states along the axes of `weights`."""
    entry = np.zeros((1,) * weights.ndim, np.int64)
    for state, size in zip(states, sizes, strict=True):
        entry = entry * size + state
    summed = marginal(weights, [axis for axis, length in enumerate(entry.shape) if length > 1])
    return np.asarray(np.bincount(entry.ravel(), summed.ravel(), sizes.prod()), np.float64)


def propose_enumeration(problem: FiniteProblem, request: Request) -> FiniteStep | str:
    if not request.named:
        return Deferral("it visits every joint state, which is never less work than elimination")
    network = network_of(problem)
    count, part_of = network.parts()
    definitions = Definitions.of(problem)

    def log2_without(fixed: Bools) -> Floats:
        return np.bincount(part_of, np.log2(network.sizes) * ~fixed, count + 1).astype(np.float64)

    log2_states = log2_without(definitions.candidates[problem.free])
    size = 8 * _TABLES_HELD * 2 ** min(float(log2_states.max()), 1000)
    if size <= request.budget.memory:
        rules = definitions.rules()
        fixed = np.isin(problem.free, list(rules))
        log2_states = log2_without(fixed)
        widths = np.ceil(np.log2(network.sizes + 1) / 8) * fixed  # in bytes
        each = 8 * _TABLES_HELD + np.bincount(part_of, widths + (widths > 2), count + 1)
        size = float((each * np.exp2(np.minimum(log2_states, 900))).max())
    if size > request.budget.memory:
        return f"the largest part has 2^{log2_states.max():.0f} joint states, too many to hold"
    parts = _parts(problem, count, part_of, rules)
    seconds = sum(
        (len(part.factors) + len(part.fixed) + len(part.targets) + 4)
        * (_SECONDS_PER_TABLE + _SECONDS_PER_ENTRY * 2**log2)
        for part, log2 in zip(parts, log2_states.tolist(), strict=True)
    )
    states = float(np.exp2(log2_states[:count]).sum())
    reason = f"it visits each of {states:,.0f} joint states, one independent part at a time"
    estimate = Estimate(reason, seconds, int(size), log2_entries=math.log2(max(states, 1)))
    return _Enumeration(estimate, problem, parts)


def _parts(
    problem: FiniteProblem, count: int, part_of: Ints, rules: dict[int, list[Rule]]
) -> list[_Part]:
    """Each part, and then one more for the factors and targets that have nothing left to vary."""
    network = network_of(problem)
    parts = [_Part([], {}, [], []) for _ in range(count + 1)]

    def part_with(scope: int) -> _Part:
        members = network.scopes[scope]
        return parts[part_of[members[0]] if len(members) else count]

    for position in np.flatnonzero(network.sizes > 1):
        if (element := int(problem.free[position])) not in rules:
            parts[part_of[position]].elements.append(element)
    for element, its_rules in rules.items():
        parts[part_of[network.position[element]]].fixed[element] = its_rules
    for scope, factor in enumerate(problem.factors.tolist()):
        part_with(scope).factors.append(factor)
    for target in range(len(problem.targets)):
        part_with(len(problem.factors) + len(problem.given) + target).targets.append(target)
    return parts
