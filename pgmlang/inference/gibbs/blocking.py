"""Splits a model's unknowns into blocks, and gives each the best update that it has."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from pgmlang.base.arrays import Bools
from pgmlang.base.errors import NotApplicable, listing
from pgmlang.codegen.writer import Writer
from pgmlang.distributions.exponential import OUTER, SQUARE, VALUE
from pgmlang.graph.families import Definition, Weight
from pgmlang.graph.tables import Scopes
from pgmlang.graph.variables import Variable
from pgmlang.inference.algorithm import Deferral, Request
from pgmlang.inference.gibbs.conjugate import is_direct, write_draws
from pgmlang.inference.gibbs.gaussian import joint_gaussian, products_of
from pgmlang.inference.gibbs.sites import SiteBySite, is_enumerated
from pgmlang.inference.gibbs.trees import finite_tree
from pgmlang.inference.problem import Problem, Step
from pgmlang.inference.sampling.blocks import Block, Generated
from pgmlang.inference.sampling.crossings import with_crossings
from pgmlang.inference.sampling.posterior import Posterior, unknowns, within_turns
from pgmlang.inference.sampling.step import Sweep, chain_step
from pgmlang.views.conjugate.view import ConjugateView
from pgmlang.views.density.gradient import define
from pgmlang.views.density.schedule import scheduled
from pgmlang.views.density.view import DensityView


def conjugate_view_of(density: DensityView) -> ConjugateView:
    graph = replace(density.graph, families=tuple(density.families))
    return ConjugateView(graph, density.log_weight)


class Blocking:
    """The `free` elements are not deterministic. `exact` has the blocks that are drawn from their
    conditionals, and `left` the variables that are in none of them.

    Each block expects the deterministic elements to be set, and `blocks` leaves them so.
    """

    def __init__(self, density: DensityView, free: Bools) -> None:
        self.density, self.free = density, free
        self.view = density.derived(conjugate_view_of)
        self.variables = density.graph.variables_among(np.flatnonzero(free))
        self.exact: list[Block] = []
        self._joined: list[Collection[Variable]] = []
        self._direct: list[Variable] = []
        if singular := self.view.singular_draw(self.variables):
            message = "a singular covariance ties variables that Gibbs moves apart"
            raise NotApplicable(message, singular.span)
        self._join_gaussians([v for v in self.variables if self._is_gaussian(v)])
        finite = [v for v in self.variables if is_enumerated(v) and not self._others(v)]
        for group in self._linked(finite):
            self._join_finite(group)
        joined = {variable for group in self._joined for variable in group}
        rest = [variable for variable in self.variables if variable not in joined]
        self._direct = [v for v in rest if self._is_direct(v)]
        self.left = [variable for variable in rest if variable not in self._direct]
        if self._direct:
            self.exact.append(self._direct_block())

    def blocks(self) -> list[Block]:
        """A whole sweep, with what is left updated one element at a time."""
        self._refuse_constraints()
        blocks = [*self.exact, *self.settling()] if self.exact else []
        if self.left:
            listed = [variable for variable in self.left if is_enumerated(variable)]
            sliced = [variable for variable in self.left if variable not in listed]
            ways = (listed, "by enumeration"), (sliced, "by slice sampling")
            reason = "; ".join(f"{_names(own)} {way}" for own, way in ways if own)
            blocks.append(
                SiteBySite(
                    within_turns(self.density, self.free), self.view, self.left, self.free, reason
                )
            )
        return blocks

    def settling(self) -> list[Block]:
        """What must follow the `exact` blocks, which set no deterministic element."""
        definitions = [f for f in self.density.families if isinstance(f, Definition)]
        if not definitions:
            return []
        writer = Writer()
        for group in scheduled(definitions, len(self.free)):
            group.write(writer, lambda family: define(writer, family))
        return [Generated("gibbs", "what they determine is recomputed", writer.finish())]

    def _others(self, variable: Variable) -> bool:
        return bool(self.view.conditional(variable).others)

    def _is_direct(self, variable: Variable) -> bool:
        too_long = variable.domain.finite and not is_enumerated(variable)
        return not too_long and is_direct(self.view.conditional(variable), self.free)

    def _is_gaussian(self, variable: Variable) -> bool:
        if variable.domain.kind != "real":
            return False
        found = self.view.conditional(variable)
        quadratic = set(found.statistics) <= {VALUE, SQUARE, OUTER}
        return found.support == "real" and quadratic and not found.others

    def _linked(self, variables: Sequence[Variable]) -> Iterator[list[Variable]]:
        """The groups that statements tie together."""
        waiting = {variable.node: variable for variable in variables}
        while waiting:
            group = [waiting.pop(next(iter(waiting)))]
            for variable in group:
                for statement in self.view.statements(variable):
                    read = self.view.readers(self.view.log_weights[statement])
                    group += [waiting.pop(node) for node in read if node in waiting]
            yield sorted(group, key=lambda variable: variable.first)

    def _join_gaussians(self, variables: Sequence[Variable]) -> None:
        """As many together as stay Gaussian: a product of two is so in either alone."""
        for group in self._linked(variables):
            chosen = group
            if products_of(self.view, group) is None:
                chosen = []
                for variable in group:
                    if products_of(self.view, [*chosen, variable]) is not None:
                        chosen.append(variable)
            if len(chosen) == len(group):
                self._join_gaussian(group)
            elif chosen:
                self._join_gaussians(chosen)
                self._join_gaussians([variable for variable in group if variable not in chosen])

    def _join_gaussian(self, group: list[Variable]) -> None:
        if len(group) == 1 and self._is_direct(group[0]):
            return
        products = products_of(self.view, group) or []
        reason = f"{_names(group)} as one Gaussian"
        if block := joint_gaussian(group, products, self.free, reason):
            self._take(group, block)
        elif len(group) > 1:
            for variable in group:
                self._join_gaussian([variable])

    def _join_finite(self, group: list[Variable]) -> None:
        if len(group) == 1 and self._is_direct(group[0]):
            return
        reason = f"{_names(group)} by forward filtering and backward sampling"
        if block := finite_tree(self.view, group, self.free, reason):
            self._take(group, block)
        elif len(group) > 1:
            for variable in group:
                self._join_finite([variable])

    def _take(self, group: list[Variable], block: Block) -> None:
        self._joined.append(group)
        self.exact.append(block)

    def _direct_block(self) -> Block:
        writer, ways = Writer(), dict[str, list[Variable]]()
        for variable in self._direct:
            found = self.view.conditional(variable)
            assert found.family
            write_draws(writer, found, self.free)
            way = f"from a conjugate {found.family.title or found.family.distribution.name}"
            ways.setdefault("by enumeration" if variable.domain.finite else way, []).append(
                variable
            )
        reason = "; ".join(f"{_names(own)} {way}" for way, own in ways.items())
        return Generated("gibbs", reason, writer.finish())

    def _refuse_constraints(self) -> None:
        """A constraint that spans blocks of whole numbers may leave no way between states."""
        families = self.density.families
        hard = np.array([isinstance(f, Weight) and _is_constraint(f) for f in families])
        whole = [variable for variable in self.variables if variable.domain.number_kind != "real"]
        if not hard.any() or not whole:
            return
        grouped = [group for group in self._joined if set(group) <= set(whole)]
        units = [np.concatenate([v.ids[self.free[v.ids]].ravel() for v in g]) for g in grouped]
        alone = [v.ids[self.free[v.ids]].ravel() for v in whole if not any(v in g for g in grouped)]
        blocks = Scopes.joined(
            [Scopes.of([u.tolist() for u in units]), *map(Scopes.singletons, alone)]
        )
        blankets = self.density.blankets(blocks)
        reached = np.stack([blankets.which, blankets.rows], axis=1)[hard[blankets.which]]
        rows, counts = np.unique(reached, axis=0, return_counts=True)
        if (counts > 1).any():
            message = "this constraint may cut the states off from each other, one change at a time"
            hint = "an exact algorithm, or `importance`, has no such limit"
            raise NotApplicable(message, families[rows[counts.argmax(), 0]].span, hint)


def propose(problem: Problem, request: Request) -> Step | str:
    graph, unknown = problem.core
    drawn = unknowns(graph, problem.observed) & unknown
    if graph.tables is not None or all(
        v.domain.finite for v in graph.variables_among(np.flatnonzero(drawn))
    ):
        return Deferral("a finite model is sampled through its tables")

    def design(posterior: Posterior) -> Sweep:
        blocks = Blocking(posterior.view, posterior.free).blocks()
        return with_crossings(Sweep(posterior, blocks), posterior)

    return chain_step(problem, request, design)


def _is_constraint(weight: Weight) -> bool:
    return weight.statement != "energy" and weight.value.kind != "real"


def _names(variables: Sequence[Variable]) -> str:
    return listing([variable.name for variable in variables])
