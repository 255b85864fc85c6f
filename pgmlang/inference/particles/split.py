"""Finds which cells of a chain can be integrated out, once the others are sampled."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from pgmlang.distributions.exponential import BETA, DIRICHLET, ExponentialFamily
from pgmlang.expr.build import constant
from pgmlang.expr.nodes import Random, Symbol
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.variables import Variable
from pgmlang.inference.particles.slices import plain_slice
from pgmlang.views.chain import Chain, Slice, Term
from pgmlang.views.conjugate.view import conjugate_view
from pgmlang.views.linear.forms import Expander, NotLinear
from pgmlang.views.linear.statements import is_gaussian, moments_of

Key: TypeAlias = tuple[Variable, int]  # a position of a variable, at every step

_MOST_GAUSSIANS = 128  # cells of one step
_MOST_PARTED = 16  # positions of a vector of which only some may be integrated


@dataclass(frozen=True)
class Part:
    """What one kind of belief is about. No term reads the cells of two parts."""

    kind: Literal["gaussian", "finite", "conjugate"]
    keys: frozenset[Key]
    family: ExponentialFamily | None = None

    def cells(self, kind: Slice) -> list[int]:
        return [n for n in sorted(kind.derived(_live)) if kind.cells[n][:2] in self.keys]

    def nodes(self, kind: Slice) -> set[Random]:
        return {kind.nodes[number] for number in self.cells(kind)}


def keys_of(chain: Chain, variables: Iterable[Variable]) -> frozenset[Key]:
    return frozenset((v, at) for v in variables for at in range(chain.tracks[v].width))


def touched(term: Term) -> set[Random]:
    return {node for node, _ in term.touches}


def _live(kind: Slice) -> set[int]:
    return {*range(kind.inherited), *(node.first for term in kind.terms for node in term.defined)}


def find_split(
    chain: Chain, graph: FactorGraph, sampled: Collection[Variable], most_states: int
) -> list[Part]:
    """As much as can be integrated of what is not `sampled`. Static variables come first, since
    particles cannot renew them; then the Gaussian cells; then the finite ones.
    """
    search = _Search(chain, sampled, most_states)
    drawn = [v for v in chain.hidden if v not in sampled and v.role != "deterministic"]
    drawn.sort(key=lambda v: (not chain.tracks[v].static, -chain.tracks[v].width))
    reals = [variable for variable in drawn if variable.domain.number_kind == "real"]
    for variable in reals:
        track = chain.tracks[variable]
        if track.static and chain.lanes == 1 and (family := _family_of(graph, variable)):
            search.attempt(Part("conjugate", keys_of(chain, [variable]), family))
    for variable in reals:
        keys = keys_of(chain, [variable])
        if not search.attempt(Part("gaussian", keys)) and 1 < len(keys) <= _MOST_PARTED:
            for position in range(len(keys)):
                search.attempt(Part("gaussian", frozenset({(variable, position)})))
    for variable in (variable for variable in drawn if variable.domain.finite):
        for position in range(min(chain.tracks[variable].width, _MOST_PARTED)):
            search.attempt(Part("finite", frozenset({(variable, position)})))
    return search.parts


def _family_of(graph: FactorGraph, variable: Variable) -> ExponentialFamily | None:
    conditional = conjugate_view(graph).conditional(variable)
    family = conditional.family
    if not family or conditional.others or conditional.coupled:
        return None
    return family if family in (BETA, DIRICHLET) or family.distribution.name == "Gamma" else None


class _Search:
    def __init__(self, chain: Chain, sampled: Collection[Variable], most_states: int) -> None:
        self.slices = [plain_slice(chain, kind) for kind in chain.slices]
        self.most_states = most_states
        self.forbidden = keys_of(chain, sampled)
        self.parts: list[Part] = []

    def attempt(self, new: Part) -> bool:
        """Add a conjugate part, or more cells to the one part of their kind, if that can be."""
        same = [part for part in self.parts if part.kind == new.kind != "conjugate"]
        others = [part for part in self.parts if part not in same]
        part = self._closed(replace(new, keys=new.keys.union(*(part.keys for part in same))))
        if part.keys & self.forbidden or not all(self._fits(part, others, s) for s in self.slices):
            return False
        self.parts = [*others, part]
        return True

    def _closed(self, part: Part) -> Part:
        """With the deterministic cells that follow from it."""
        while True:
            keys = set(part.keys)
            for kind in self.slices:
                own = part.nodes(kind)
                for term in kind.terms:
                    if term.value and term.defined and any(node in own for node, _ in term.reads):
                        keys.add(kind.cells[term.defined[0].first][:2])
            if keys == part.keys:
                return part
            part = replace(part, keys=frozenset(keys))

    def _fits(self, part: Part, others: list[Part], kind: Slice) -> bool:
        own, cells = part.nodes(kind), [kind.cells[number] for number in part.cells(kind)]
        terms = [term for term in kind.terms if own & touched(term)]
        if any(other.nodes(kind) & touched(term) for other in others for term in terms):
            return False
        if part.kind == "finite":
            sizes = [len(cell.variable.domain.states) for cell in cells]
            return 0 < math.prod(sizes) <= self.most_states
        if part.kind == "conjugate":
            (variable, _), *_ = part.keys
            return len(part.keys) == variable.size and len(own) in (0, variable.size)
        is_real = all(cell.variable.domain.number_kind == "real" for cell in cells)
        return is_real and len(own) <= _MOST_GAUSSIANS and all(_is_linear(t, own) for t in terms)


def _is_linear(term: Term, own: set[Random]) -> bool:
    expander = Expander(own, lambda node: constant(node.first))
    if term.target is None or term.target.kind != "real":
        return False
    try:
        if term.law and is_gaussian(term.law):
            moments_of(term.law, [Symbol("", size) for size in term.law.shape], expander)
        elif term.value:
            expander.linear(term.value)
    except NotLinear:
        return False
    return not term.law or is_gaussian(term.law)
