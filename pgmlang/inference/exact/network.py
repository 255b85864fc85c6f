"""A problem's scopes once its evidence has left them, and the order that eliminates the rest."""

from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Ints
from pgmlang.base.digraph import components
from pgmlang.graph.tables import Scopes
from pgmlang.inference.context import Budget
from pgmlang.inference.finite import FiniteProblem
from pgmlang.potentials.kernels import lean_kernel
from pgmlang.structure import EliminationTree, find_tree

_LONGEST_SEARCH = 2.5  # predicted seconds; under a time limit, at most a fifth of that


@dataclass(frozen=True, eq=False)
class Network:
    """Scopes over positions in `problem.free`, less the elements that have only one state.

    There is one for each factor, then one for each column of evidence (empty unless its element is
    free), then one for each target.
    """

    sizes: Ints
    scopes: Scopes
    position: Ints  # of each element in `problem.free`, or -1
    column: Ints  # of each element that is always observed, or -1
    belief_start: Ints  # of each target's table in a row of beliefs, and then its end

    def parts(self, scopes: int | None = None) -> tuple[int, Ints]:
        """How many parts the first `scopes` (or all) join the positions into, and that of each."""
        end = self.scopes.start[len(self.scopes) if scopes is None else scopes]
        members = self.scopes.elements[:end]
        leaders = self.scopes.elements[self.scopes.start[self.scopes.owners[:end]]]
        return components(len(self.sizes), leaders, members)


def network_of(problem: FiniteProblem) -> Network:
    return problem.derived(Network, lambda: _reduce(problem))


def elimination_tree(
    problem: FiniteProblem, budget: Budget, most_entries: float
) -> EliminationTree | None:
    """A small tree for the problem, or None if every one found has more than `most_entries`."""

    def search() -> EliminationTree | None:
        network = network_of(problem)
        last = None
        if is_marginal_map(problem):
            last = np.zeros(len(problem.free), np.bool_)
            last[network.position[problem.maximised]] = True
        passes = 1.0 if problem.task == "sum" and len(problem.targets) else 0.4
        runs = problem.runs * passes
        seconds = min(_LONGEST_SEARCH, (budget.seconds or np.inf) / 5)
        room = budget.memory / 8
        return find_tree(network.sizes, network.scopes, last, runs, room, most_entries, seconds)

    return problem.derived(EliminationTree, search)


def asked_of(problem: FiniteProblem) -> Ints:
    """The elements that the answer is about."""
    return problem.maximised if problem.task == "max" else problem.targets.elements


def is_marginal_map(problem: FiniteProblem) -> bool:
    return problem.task == "max" and len(problem.maximised) < len(problem.free)


def _reduce(problem: FiniteProblem) -> Network:
    tables, factors, targets = problem.tables, problem.factors, problem.targets
    position, column = np.empty((2, len(tables.sizes)), np.int64)
    start = np.empty(len(factors) + len(problem.given) + len(targets) + 1, np.int64)
    room = len(tables.scopes.elements) + len(problem.given) + len(targets.elements)
    elements = np.empty(room, np.int64)
    belief_start = np.empty(len(targets) + 1, np.int64)
    used = _drop_fixed_elements.sized(room + len(position))(
        tables.sizes,
        tables.scopes.start,
        tables.scopes.elements,
        factors,
        problem.free,
        problem.given,
        targets.start,
        targets.elements,
        position,
        column,
        start,
        elements,
        belief_start,
    )
    return Network(
        tables.sizes[problem.free], Scopes(start, elements[:used]), position, column, belief_start
    )


@lean_kernel
def _drop_fixed_elements(
    sizes: Ints,
    factor_start: Ints,
    factor_elements: Ints,
    factors: Ints,
    free: Ints,
    given: Ints,
    target_start: Ints,
    target_elements: Ints,
    position: Ints,
    column: Ints,
    start: Ints,
    elements: Ints,
    belief_start: Ints,
) -> int:
    belief_start[0] = 0
    for target in range(len(belief_start) - 1):
        entries = 1
        for element in target_elements[target_start[target] : target_start[target + 1]]:
            entries *= sizes[element]
        belief_start[target + 1] = belief_start[target] + entries
    for element in range(len(sizes)):
        position[element] = column[element] = -1
    for index in range(len(given)):
        column[given[index]] = index
    for index in range(len(free)):
        position[free[index]], column[free[index]] = index, -1
    used = start[0] = 0
    for scope in range(len(start) - 1):
        observation = scope - len(factors)
        target = observation - len(given)
        if observation < 0:
            source, first, end = (
                factor_elements,
                factor_start[factors[scope]],
                factor_start[factors[scope] + 1],
            )
        elif target < 0:
            source, first, end = given, observation, observation + 1
        else:
            source, first, end = target_elements, target_start[target], target_start[target + 1]
        for element in source[first:end]:
            if position[element] >= 0 and sizes[element] > 1:
                elements[used] = position[element]
                used += 1
        start[scope + 1] = used
    return used
