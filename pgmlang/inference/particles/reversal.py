"""A proposal over tables: each element in turn, given as much of the evidence as is affordable."""

from dataclasses import dataclass
from graphlib import TopologicalSorter
from math import prod
from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.inference.finite import FiniteProblem

_LARGEST_OWN_TABLE = 1 << 22
_FLAT = 1e-12  # a table of logs that varies by less is a constant


class Factor(NamedTuple):
    """Logs with an axis for each of some places in the order of drawing, which ascend."""

    places: tuple[int, ...]
    logs: Floats

    def over(self, places: tuple[int, ...]) -> Floats:
        return self.logs[tuple(slice(None) if at in self.places else None for at in places)]


@dataclass
class Proposal:
    """The model is `exp(constant)` times the `conditionals` times the `weights`."""

    order: Ints  # the element at each place
    conditionals: list[Factor]  # of each place, which is the last axis
    weights: list[Factor]
    constant: float


def proposal_for(problem: FiniteProblem, evidence: Ints, most_entries: int | None) -> Proposal:
    """From the last element back, each takes in the factors that end at it while its table stays
    within `most_entries`, and hands their sum to its parents: that reverses their arcs.

    With None the observed elements are drawn too, and the draws that differ get no weight.
    """
    sizes = problem.tables.sizes
    seen = {e: s for e, s in zip(problem.given.tolist(), evidence.tolist(), strict=True) if s >= 0}
    fixed = {} if most_entries is None else seen
    order = _parents_first(problem, {*problem.free.tolist(), *seen.keys() - fixed.keys()})
    place = {element: at for at, element in enumerate(order)}
    proposal = Proposal(np.array(order, np.int64), [], [], 0.0)
    ending: list[list[tuple[bool, Factor]]] = [[] for _ in order]

    def file(factor: Factor, is_own: bool = False) -> None:
        top = factor.logs.max()
        if top == -np.inf or top - factor.logs.min() < _FLAT:
            proposal.constant += float(top)
        else:
            ending[factor.places[-1]].append((is_own, factor))

    for number in problem.factors.tolist():
        scope, child = problem.tables.scopes[number].tolist(), int(problem.tables.child[number])
        logs = problem.tables.table(number)[(*(fixed.get(e, slice(None)) for e in scope), ...)]
        axes = [place[element] for element in scope if element not in fixed]
        factor = Factor(tuple(sorted(axes)), logs.transpose(np.argsort(axes).tolist()))
        file(factor, child >= 0 and child not in fixed)
    for element in filter(place.__contains__, seen):
        agrees = np.where(np.arange(sizes[element]) == seen[element], 0.0, -np.inf)
        file(Factor((place[element],), agrees), element in fixed)
    lengths = sizes[proposal.order].tolist()
    for at in reversed(range(len(order))):
        product = Factor((at,), np.zeros(lengths[at]))
        for is_own, factor in sorted(ending[at], key=lambda f: (not f[0], f[1].logs.size)):
            places = tuple(sorted({*product.places, *factor.places}))
            limit = max(_LARGEST_OWN_TABLE, factor.logs.size) if is_own else most_entries or 0
            if prod(lengths[p] for p in places) <= limit:
                product = Factor(places, np.add(product.over(places), factor.over(places)))
            else:
                proposal.weights.append(factor)
        conditional, total = _normalised(product.logs)
        proposal.conditionals.append(Factor(product.places, conditional))
        file(Factor(product.places[:-1], total))
    proposal.conditionals.reverse()
    return proposal


def _parents_first(problem: FiniteProblem, elements: set[int]) -> list[int]:
    parents: dict[int, list[int]] = {element: [] for element in sorted(elements)}
    tables = problem.tables
    for number, child in zip(problem.factors, tables.child[problem.factors].tolist(), strict=True):
        if child in parents:
            scope = tables.scopes[number].tolist()
            parents[child] += [
                element for element in scope if element != child and element in parents
            ]
    return list(TopologicalSorter(parents).static_order())


def _normalised(logs: Floats) -> tuple[Floats, Floats]:
    """Along the last axis, and the totals. An impossible row becomes uniform."""
    total = np.logaddexp.reduce(logs, axis=-1, keepdims=True)
    impossible = total == -np.inf
    shares = np.where(impossible, -np.log(logs.shape[-1]), logs - np.where(impossible, 0, total))
    return shares, total[..., 0]
