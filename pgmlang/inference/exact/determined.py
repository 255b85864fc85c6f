"""Finds the elements that others fix, such as the partial sums of a reduction."""

from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Array, Bools, Ints
from pgmlang.graph.tables import Tables
from pgmlang.inference.exact.network import is_marginal_map, network_of
from pgmlang.inference.finite import FiniteProblem


class Rule(NamedTuple):
    """For each state of `parents`, the only state that one factor allows, or else 0."""

    parents: list[int]
    states: Array


class Definitions(NamedTuple):
    """The factors that may each fix a child, by their marks alone."""

    tables: Tables
    factors: Ints
    children: Ints
    candidates: Bools  # over all elements

    @staticmethod
    def of(problem: FiniteProblem) -> "Definitions":
        tables, factors = problem.tables, problem.factors
        children = tables.defined[factors]
        # A function whose child has lost some states is no longer marked as one.
        kept = (children >= 0) & (tables.functional[factors] | (tables.child[factors] < 0))
        candidates = np.zeros(len(tables.sizes), np.bool_)
        candidates[children[kept]] = True
        candidates &= (network_of(problem).position >= 0) & (tables.sizes > 1)
        if is_marginal_map(problem):
            candidates[problem.maximised] = False
        return Definitions(tables, factors[kept], children[kept], candidates)

    def rules(self) -> dict[int, list[Rule]]:
        """The candidates that their factors do fix, each after those that it reads.

        In any assignment of positive weight, an element has the greatest state that its rules give.
        """
        own: dict[int, list[int]] = {}
        for factor, child in zip(self.factors.tolist(), self.children.tolist(), strict=True):
            own.setdefault(child, []).append(factor)
        found: dict[int, list[Rule]] = {}
        waiting = set(np.flatnonzero(self.candidates).tolist())
        for element, factors in own.items():
            if element in waiting and (rules := _rules(self.tables, element, factors)):
                found[element] = rules
                # One that is read before it is defined must be enumerated.
                waiting.difference_update(parent for rule in rules for parent in rule.parents)
        return found


def _rules(tables: Tables, element: int, factors: list[int]) -> list[Rule]:
    """None, unless in each state of some one parent there is a factor that leaves no choice."""
    rules, always = [], False
    covered: dict[int, Bools] = {}
    for factor in factors:
        parents = tables.scopes[factor].tolist()
        if element not in parents:
            continue
        allowed, axis = tables.table(factor) > -np.inf, parents.index(element)
        fixed = allowed.sum(axis) <= 1
        del parents[axis]
        kind = np.min_scalar_type(tables.sizes[element])
        rules.append(Rule(parents, np.where(fixed, allowed.argmax(axis), 0).astype(kind)))
        always |= bool(fixed.all())
        for at, parent in enumerate(parents):
            rows = np.moveaxis(fixed, at, 0).reshape(fixed.shape[at], -1)
            covered[parent] = rows.all(axis=1) | covered.get(parent, False)
    return rules if always or any(states.all() for states in covered.values()) else []
