"""A problem as chains see it: what they must move, and what can be drawn afterwards."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import Bools
from pgmlang.base.errors import listing
from pgmlang.distributions import Simple
from pgmlang.graph.domain import RANKS, REAL
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Draw, Family, Weight, defined_elements, restricted
from pgmlang.graph.surgery import pruned
from pgmlang.graph.variables import Axis, Variable
from pgmlang.inference.problem import Problem
from pgmlang.views.density.rows import target_of
from pgmlang.views.density.view import DensityView


@dataclass(frozen=True, eq=False)
class Posterior:
    """`graph` is the density of the `free` elements. Nothing in it reads what `later` defines."""

    graph: FactorGraph
    observed: Bools
    free: Bools  # unobserved, and not deterministic
    later: tuple[Family, ...] = ()  # draws and definitions, given the free elements

    @staticmethod
    def of(problem: Problem) -> "Posterior":
        core, observed = problem.core[0], problem.observed
        anchors = observed.copy()
        anchors[core.weightless] = True
        graph, _ = pruned(core, anchors, None)
        kept = elements_defined(graph, graph.families)
        masks = (
            (family, np.asarray(~kept[defined_elements(family)].any(axis=1)))
            for family in core.families
            if not isinstance(family, Weight)
        )
        later = tuple(restricted(family, mask) for family, mask in masks if mask.any())
        return Posterior(graph, observed, unknowns(graph, observed), later)

    @cached_property
    def view(self) -> DensityView:
        return DensityView(self.graph, self.observed)

    @cached_property
    def continuous(self) -> Bools:
        """The free elements that are real numbers."""
        return self.free & self.graph.elements_where(lambda v: v.domain.number_kind == "real")

    def names(self, elements: Bools) -> str:
        return listing([v.name for v in self.graph.variables_among(np.flatnonzero(elements))])


def within_turns(density: DensityView, free: Bools) -> DensityView:
    """An angle's density repeats for ever, so a move of its value must be kept to one turn."""
    graph, limits = density.graph, []
    for draw in (family for family in graph.families if isinstance(family, Draw)):
        if isinstance(law := draw.law, Simple) and law.distribution.turn:
            (low, high), angle = law.distribution.turn(*law.canonical), target_of(draw)
            limit = Weight(draw.plate, "require", (angle >= low) & (angle <= high), draw.span)
            limits.append(restricted(limit, free[defined_elements(draw)[:, 0]]))
    if not limits:
        return density
    return DensityView(replace(graph, families=(*graph.families, *limits)), density.observed)


def elements_defined(graph: FactorGraph, families: Iterable[Family]) -> Bools:
    defined = np.zeros(graph.element_count, bool)
    for family in families:
        if not isinstance(family, Weight):
            defined[defined_elements(family)] = True
    return defined


def unknowns(graph: FactorGraph, observed: Bools) -> Bools:
    """The unobserved elements that are drawn or have no law."""
    free = elements_defined(graph, (f for f in graph.families if isinstance(f, Draw)))
    free[graph.weightless] = True
    return free & ~observed


def fragments(graph: FactorGraph, free: Bools) -> Bools:
    """The free entries of each simplex or covariance of which other entries are known."""
    found = np.zeros_like(free)
    for variable in graph.variables_among(np.flatnonzero(free)):
        if rank := RANKS.get(variable.domain.kind):
            own = free[variable.ids]
            found[variable.ids] = own & ~own.all(tuple(range(-rank, 0)), keepdims=True)
    return found


def only(graph: FactorGraph, families: Iterable[Family]) -> FactorGraph:
    """A graph of these families, in which an element with no law counts for nothing."""
    return replace(graph, families=tuple(families), dropped=np.ones(graph.element_count, bool))


def with_setting(graph: FactorGraph, axes: tuple[Axis, ...]) -> tuple[FactorGraph, Variable]:
    """The graph with one more real variable, whose values a sampler keeps in its state."""
    added = Variable("", REAL, graph.element_count, axes, "data", top_level=False)
    dropped = None if graph.dropped is None else padded(graph.dropped, added.first + added.size)
    return replace(graph, variables=(*graph.variables, added), dropped=dropped), added


def padded(flags: Bools, count: int) -> Bools:
    return np.append(flags, np.zeros(count - len(flags), bool))
