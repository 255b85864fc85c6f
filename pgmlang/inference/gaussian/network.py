"""A problem as finite switches and a Gaussian for each of their settings."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import Bools, Floats, Ints, join
from pgmlang.base.digraph import reached
from pgmlang.expr.nodes import Random
from pgmlang.graph.dependencies import body_of, variables_read
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Draw, Weight, defined_elements, restricted
from pgmlang.graph.queries import Target
from pgmlang.graph.variables import Variable
from pgmlang.inference.gaussian import NO_GAUSSIANS
from pgmlang.inference.gaussian.system import Pairs
from pgmlang.inference.problem import Problem
from pgmlang.views.linear.forms import NotLinear
from pgmlang.views.linear.statements import is_gaussian
from pgmlang.views.linear.view import LinearView, integrable

MOST_SETTINGS = 1 << 22
# Elements. Between these, they are pruned one by one only if that may rescue the problem.
_ALWAYS_PRUNED, _NEVER_PRUNED = 2000, 50_000
_LONGEST_VECTOR = 100  # of which a marginal holds the covariance


class Network:
    """Raises `NotLinear` if the problem is not of this kind."""

    def __init__(self, problem: Problem, graph: FactorGraph, unobserved: Bools) -> None:
        self.problem, self.elements = problem, np.flatnonzero(unobserved)
        variables = graph.variables_among(self.elements)
        self.view = LinearView(graph, integrable(graph.families, variables))
        self.gaussian = unobserved & graph.elements_where(lambda v: v in self.view.unknown)
        self.switches = np.flatnonzero(unobserved & ~self.gaussian & ~self.view.computed)
        self.settings = math.prod(
            float(len(graph.variable_of(element).domain.states))
            for element in self.switches[:100].tolist()
        )

    def free(self, numbers: Floats) -> Ints:
        """The Gaussian elements that this row of evidence leaves unobserved."""
        return np.flatnonzero(self.gaussian & np.isnan(numbers))

    def copies(self, numbers: Floats, most: int) -> Iterator[tuple[Floats, Floats]]:
        """The possible settings, `most` at a time: their numbers, and their log weights so far."""
        switches = self.switches[np.isnan(numbers[self.switches])].tolist()
        states = [self.view.graph.variable_of(element).domain.numbers for element in switches]
        count = math.prod(map(len, states))
        for start in range(0, count, most):
            codes = np.arange(start, min(start + most, count))
            settings = numbers[None].repeat(len(codes), axis=0)
            for element, own in zip(switches[::-1], states[::-1], strict=True):
                codes, state = np.divmod(codes, len(own))
                settings[:, element] = own[state]
            log_weights = self.view.complete(settings)
            if (possible := log_weights > -np.inf).any():
                yield settings[possible], log_weights[possible]

    @cached_property
    def _vector_variables(self) -> dict[Variable, Draw]:
        draws = (family for family in self.view.graph.families if isinstance(family, Draw))
        return {draw.variable: draw for draw in draws if draw.law.shape}

    def is_vector(self, target: Target) -> bool:
        """Whether the target's last axis is a vector whose covariance belongs in its marginal."""
        whole = target.axes and target.axes[-1] == target.variable.axes[-1]
        short = whole and target.axes[-1].size <= _LONGEST_VECTOR
        return bool(short and target.variable in self._vector_variables)

    def blocks(self) -> Ints:
        """For each element, the first element of its vector."""
        blocks = np.arange(self.view.graph.element_count)
        for draw in self._vector_variables.values():
            blocks[draw.variable.ids] = draw.variable.ids[..., :1]
        return blocks

    def pairs(self, free: Ints, copies: int) -> Pairs | None:
        """The columns whose covariances the marginals hold."""
        problem = self.problem
        targets = problem.reported.values() if problem.query.question == "marginal" else ()
        vectors = [columns_of(t.elements, free, copies) for t in targets if self.is_vector(t)]
        grids = [np.broadcast_arrays(part[..., None], part[..., None, :]) for part in vectors]
        left, right = (join([grid[side].ravel() for grid in grids]) for side in range(2))
        both = (left >= 0) & (right >= 0)
        return (left[both], right[both]) if vectors else None


def columns_of(elements: Ints, free: Ints, copies: int) -> Ints:
    """[copy, *elements.shape]: each element's column, or -1 if it is not free."""
    places = np.full(max(elements.max(initial=0), free.max(initial=0)) + 1, -1)
    places[free] = np.arange(len(free))
    shifts = (np.arange(copies) * len(free)).reshape(-1, *[1] * elements.ndim)
    return np.where(places[elements] < 0, -1, places[elements] + shifts)


def network_of(problem: Problem) -> Network | str:
    """The network, or why there is none."""
    graph = problem.whole
    if graph.tables is not None or not graph.derived(may_be_gaussian):
        return NO_GAUSSIANS
    if graph.element_count > _ALWAYS_PRUNED:
        rough = _network(problem, *_roughly_pruned(problem))
        if graph.element_count > _NEVER_PRUNED or not (
            isinstance(rough, str) or len(rough.switches)
        ):
            return rough
    graph, needed = problem.core
    drawn = np.zeros_like(needed)  # a vector is drawn whole, though only a part may be needed
    for family in graph.families:
        if isinstance(family, Draw) and family.law.shape:
            drawn[defined_elements(family)] = True
    return _network(problem, graph, needed | drawn & ~problem.observed)


def _network(problem: Problem, graph: FactorGraph, unobserved: Bools) -> Network | str:
    try:
        return Network(problem, graph, unobserved)
    except NotLinear as reason:
        return str(reason)


def may_be_gaussian(graph: FactorGraph) -> bool:
    """A quick test that rules out most models."""
    return bool(graph.derived(_candidates))


def has_gaussians(problem: Problem) -> bool:
    """Whether anything that may be Gaussian is unobserved."""
    candidates = problem.graph.derived(_candidates)
    return any(not problem.observed[v.first : v.first + v.size].all() for v in candidates)


def _candidates(graph: FactorGraph) -> list[Variable]:
    drawn = {f.variable: is_gaussian(f.law) for f in graph.families if isinstance(f, Draw)}
    reals = (v for v in graph.variables if v.domain.kind == "real" and v.role != "deterministic")
    return [variable for variable in reals if drawn.get(variable, True)]


def _roughly_pruned(problem: Problem) -> tuple[FactorGraph, Bools]:
    """As `Problem.core`, but it drops only whole variables and draws that nothing reads."""
    graph, wanted = problem.whole, problem.observed.copy()
    wanted[problem.targets.elements] = wanted[problem.given.elements] = True
    reads = {family: variables_read(body_of(family)) for family in graph.families}
    pending = [node for f, nodes in reads.items() if isinstance(f, Weight) for node in nodes]
    pending += variables_read(problem.query.expression) if problem.query.expression else []
    read = set(pending)
    needs: dict[Random, list[Random]] = defaultdict(list)
    for family, nodes in reads.items():
        if not isinstance(family, Weight):
            needs[family.variable.node] += nodes
    pending += [v.node for v in graph.variables if wanted[v.first : v.first + v.size].any()]
    kept = set(reached(pending, needs.__getitem__))
    read.update(node for own in kept for node in needs[own])
    unobserved = ~problem.observed & graph.elements_where(
        lambda v: v.node in kept or (v.role == "var" and v.node not in needs)
    )
    if (gaps := unobserved & graph.elements_where(lambda v: v.role == "data")).any():
        unobserved &= ~gaps | graph.defined
    if graph.dropped is not None:
        unobserved &= ~graph.dropped
    families = [f for f in graph.families if isinstance(f, Weight) or f.variable.node in kept]
    for at, family in enumerate(families):
        if isinstance(family, Draw) and family.variable.node not in read:
            elements = defined_elements(family)
            rows = np.asarray(wanted[elements].any(axis=1))
            unobserved[elements[~rows]] = False
            families[at] = restricted(family, rows)
    return replace(graph, families=tuple(families)), unobserved
