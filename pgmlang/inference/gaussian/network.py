"""A problem as finite switches and a Gaussian for each of their settings."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import Bools, Floats, Ints, join
from pgmlang.graph.dependencies import body_of, variables_read
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Draw, Family, defined_elements, restricted
from pgmlang.graph.queries import Target
from pgmlang.inference.gaussian import NO_GAUSSIANS
from pgmlang.inference.gaussian.system import Pairs
from pgmlang.inference.problem import Problem
from pgmlang.views.linear.forms import NotLinear
from pgmlang.views.linear.statements import is_gaussian
from pgmlang.views.linear.view import LinearView, integrable

MOST_SETTINGS = 1 << 22
_WORTH_PRUNING = 2000  # elements; past this, a full pruning costs more than it usually saves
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
    def _vector_variables(self) -> dict[object, Draw]:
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
    try:
        if graph.element_count > _WORTH_PRUNING and (whole := _unpruned(problem)):
            return whole
        graph, needed = problem.core
        drawn = np.zeros_like(needed)  # a vector is drawn whole, though only a part may be needed
        for family in graph.families:
            if isinstance(family, Draw) and family.law.shape:
                drawn[defined_elements(family)] = True
        return Network(problem, graph, needed | drawn & ~problem.observed)
    except NotLinear as reason:
        return str(reason)


def may_be_gaussian(graph: FactorGraph) -> bool:
    """A quick test that rules out most models."""
    drawn = {f.variable: is_gaussian(f.law) for f in graph.families if isinstance(f, Draw)}
    reals = (v for v in graph.variables if v.domain.kind == "real" and v.role != "deterministic")
    return any(drawn.get(variable, True) for variable in reals)


def _unpruned(problem: Problem) -> Network | None:
    """The whole graph less its unread leaves, if that is Gaussian with no switches."""
    graph = problem.whole
    unobserved = ~problem.observed & (
        graph.elements_where(lambda variable: variable.role != "data") | graph.defined
    )
    if graph.dropped is not None:
        unobserved &= ~graph.dropped
    readers = [body_of(family) for family in graph.families] + [problem.query.expression]
    read = {node for reader in readers if reader for node in variables_read(reader)}
    wanted = problem.observed.copy()
    wanted[problem.targets.elements] = wanted[problem.given.elements] = True
    families: list[Family] = []
    for family in graph.families:
        if isinstance(family, Draw) and family.variable.node not in read:
            elements = defined_elements(family)
            kept = wanted[elements].any(axis=1)
            unobserved[elements[~kept]] = False
            families += [restricted(family, kept)] if kept.any() else []
        else:
            families.append(family)
    try:
        network = Network(problem, replace(graph, families=tuple(families)), unobserved)
    except NotLinear:
        return None
    return None if len(network.switches) else network
