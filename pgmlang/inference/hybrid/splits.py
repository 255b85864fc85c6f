"""Finds the ways to split a posterior into what is sampled and what is integrated out."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pgmlang.base.arrays import Bools
from pgmlang.distributions.exponential import MV_NORMAL, NORMAL
from pgmlang.expr.nodes import Count, plate_symbols
from pgmlang.graph.families import Definition, Draw
from pgmlang.graph.variables import Variable
from pgmlang.inference.gibbs.blocking import conjugate_view_of
from pgmlang.inference.gibbs.conjugate import is_direct
from pgmlang.inference.gibbs.gaussian import joint_gaussian, products_of
from pgmlang.inference.gibbs.sites import is_enumerated
from pgmlang.inference.gibbs.trees import finite_tree
from pgmlang.inference.hybrid.integrals import Integral
from pgmlang.inference.sampling.posterior import Posterior
from pgmlang.views.conjugate.view import ConjugateView, places_of

_MOST_SWITCHES = 100_000
_MOST_SPREADS = 1e4


@dataclass(frozen=True)
class Split:
    """The `sampled` variables are the other unknowns that share a statement with `integrated`.

    With no `integral`, those are conjugate, and their draws are independent given the rest.
    """

    integrated: Sequence[Variable]
    sampled: Sequence[Variable]
    integral: Integral | None = None


class Splitter:
    """`kept` variables are never integrated."""

    def __init__(self, posterior: Posterior, kept: Collection[Variable] = ()) -> None:
        self.posterior, self.free, density = posterior, posterior.free, posterior.view
        self.graph = replace(density.graph, families=tuple(density.families))
        self.unknowns = self.graph.variables_among(np.flatnonzero(self.free))
        # Where two cannot both be integrated, the larger is.
        self.candidates = sorted(
            (variable for variable in self.unknowns if variable not in kept),
            key=lambda variable: -int(self.free[variable.ids].sum()),
        )

    @property
    def view(self) -> ConjugateView:
        return self.posterior.view.derived(conjugate_view_of)

    def elements(self, variables: Collection[Variable]) -> Bools:
        return self.free & self.graph.elements_where(variables.__contains__)

    def neighbours(self, variables: Sequence[Variable]) -> list[Variable]:
        statements = {s for variable in variables for s in self.view.statements(variable)}
        others = (variable for variable in self.unknowns if variable not in variables)
        return [v for v in others if not statements.isdisjoint(self.view.statements(v))]

    def is_chained(self, variable: Variable) -> bool:
        """Whether some statement reads several of its elements."""
        if not variable.domain.finite:
            return self.view.conditional(variable).coupled
        if not self.is_listed(variable):
            return False
        weights = (self.view.log_weights[s] for s in self.view.statements(variable))
        return any(len(places_of(variable, weight)) > 1 for weight in weights)

    def is_linked(self, variable: Variable) -> bool:
        """Whether a finite variable's elements share statements with other finite ones."""
        if not self.is_listed(variable):
            return False
        return self.is_chained(variable) or any(map(self.is_listed, self.neighbours([variable])))

    def selects(self, variable: Variable) -> bool:
        """Whether each element of a finite variable may have a continuous unknown to switch.

        One that is switched off wanders over its prior, and so is rarely fit to be switched on.
        """
        if not variable.domain.finite:
            return False
        count = self.free[variable.ids].sum()
        if count > _MOST_SWITCHES:
            return False
        real = self.elements(self.neighbours([variable])) & self.posterior.continuous
        return bool(real.sum() >= count)

    def all(self) -> Iterator[Split]:
        """The cheaper to a sweep, the earlier."""
        return filter(None, (find() for find in (self.conjugate, self.gaussian, self.finite)))

    def conjugate(self) -> Split | None:
        finite = [variable for variable in self.unknowns if self.is_listed(variable)]
        beside = self.neighbours(finite) if finite else []
        chosen: list[Variable] = []
        for variable in self.candidates:
            if variable in beside and self._is_tallied(variable, chosen):
                chosen.append(variable)
        chosen.sort(key=lambda variable: variable.first)
        sampled = [variable for variable in self.neighbours(chosen) if variable in finite]
        return Split(chosen, sampled) if chosen else None

    def is_listed(self, variable: Variable) -> bool:
        """Whether each statement reads a few fixed elements of a variable with few states."""
        return is_enumerated(variable) and not self.view.conditional(variable).others

    def _is_tallied(self, variable: Variable, chosen: Sequence[Variable]) -> bool:
        if variable.domain.number_kind != "real" or not self._is_hidden(variable):
            return False
        found = self.view.conditional(variable)
        if not is_direct(found, self.free) or np.isin(variable.ids, self.graph.weightless).any():
            return False
        if found.family in (NORMAL, MV_NORMAL) and self._has_remote_data(variable):
            return False
        if found.family is MV_NORMAL and self.view.singular_draw([variable]):
            return False
        finite = {v.node for v in self.unknowns if v.domain.finite}
        for term in found.terms:
            read = self.view.readers(term.coefficient).union(*map(self.view.readers, term.indices))
            inner = term.plate[len(term.source.plate) :]
            draw = {s for index in term.indices[: len(found.draws)] for s in index.free}
            # Without its own law, what is left of a draw's statistics may be improper.
            is_law = isinstance(term.source, Draw) and term.source.variable is variable
            if (
                (is_law and finite & self.view.readers(self.view.log_weights[term.source]))
                or any(other.node in read for other in chosen)
                or read & self.view.inliner.stored
                or draw & plate_symbols(inner)
                or any(isinstance(clause, Count) for clause in inner)
            ):
                return False
        return True

    def _has_remote_data(self, variable: Variable) -> bool:
        """Whether its observations lie so many spreads from 0 that rounding swamps their sums."""
        for draw in (s for s in self.view.statements(variable) if isinstance(s, Draw)):
            values = self.graph.data[draw.variable.ids]
            values = np.unique(values[~np.isnan(values)])
            spread = np.median(np.diff(values)) * len(values) if len(values) > 1 else np.inf
            if np.abs(values).max(initial=0) > _MOST_SPREADS * spread:
                return True
        return False

    def _is_hidden(self, variable: Variable) -> bool:
        return not self.posterior.observed[variable.ids].any()

    def gaussian(self) -> Split | None:
        chosen: list[Variable] = []
        for variable in self.candidates:
            real = (
                variable.domain.kind == "real" and self.view.conditional(variable).support == "real"
            )
            if real and not self.view.conditional(variable).others:
                chosen += [variable] * (products_of(self.view, [*chosen, variable]) is not None)
        chosen.sort(key=lambda variable: variable.first)
        if not chosen or self.view.singular_draw(chosen):
            return None
        block = joint_gaussian(chosen, products_of(self.view, chosen) or [], self.free, "")
        if block is None:
            return None
        integral = Integral.gaussian(chosen, block, self.posterior.graph)
        return Split(chosen, self.neighbours(chosen), integral)

    def finite(self) -> Split | None:
        best: Split | None = None
        for variable in self.candidates:
            is_open = self.is_listed(variable) and self._is_hidden(variable)
            # A switch that moves a singular draw's mean is fixed by that draw.
            if is_open and not self.view.singular_draw([variable]):
                chosen = sorted(
                    [*(best.integrated if best else ()), variable], key=lambda v: v.first
                )
                best = self._summed(chosen) or best
        return best

    def _summed(self, chosen: list[Variable]) -> Split | None:
        statements = {s for variable in chosen for s in self.view.statements(variable)}
        for draw in (statement for statement in statements if isinstance(statement, Draw)):
            moves = draw.variable in self.unknowns and not draw.variable.domain.finite
            if moves and draw.law.support != "real":
                return None  # its law is what gives its range
        nodes = {variable.node for variable in chosen}
        definitions = (f for f in self.graph.families if isinstance(f, Definition))
        if any(f.variable.node in nodes for f in definitions):
            return None
        if not (block := finite_tree(self.view, chosen, self.free, "")):
            return None
        families = tuple(family for family in self.graph.families if family not in statements)
        integral = Integral.finite(chosen, block, replace(self.graph, families=families))
        return Split(chosen, self.neighbours(chosen), integral)
