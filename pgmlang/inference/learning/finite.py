"""The E-step when all that is hidden is finite, or when nothing is."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from pgmlang.base.arrays import Bools, Floats, Ints
from pgmlang.base.digraph import components
from pgmlang.base.errors import Error, NotApplicable, blaming
from pgmlang.expr.evaluate import Rows
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Definition, Family, rows_of
from pgmlang.graph.tables import Scopes, Tables
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.learning.e_step import EStep, Expected, Likelihood, Sums, Values
from pgmlang.inference.learning.lines import Chains, Independent, Singles, singles_of
from pgmlang.inference.learning.pieces import Piece, downstream, inliner_of, reads_any
from pgmlang.inference.learning.solvers import AnyGraph, Part, Solve, Solver, exact_tables
from pgmlang.inference.learning.tabulation import IMPOSSIBLE, Design, Tabulation
from pgmlang.views.tables.view import table_view

_SECONDS_PER_PIECE = 3e-4
_ROUNDS_OF_SEEDING = 12
_WORST = -1e6
_BACKGROUND = 0.1  # the weight of all the other cases in a state that one case seeds


def _params(values: Values) -> Rows:
    return Rows({param.node: value[None] for param, value in values.items()})


class FiniteEStep(EStep):
    """Without `merging`, real data are not summed up by their moments, so no digit is lost."""

    softens = True

    def __init__(
        self,
        likelihood: Likelihood,
        values: Values,
        request: Request,
        solve: Solve = exact_tables,
        merging: bool = True,
    ) -> None:
        graph, hidden = likelihood.core
        self._request, self._solve = request, solve
        self._tabulations, others = _tabulated(likelihood, merging)
        self._fitted = [at for at, own in enumerate(self._tabulations) if own.fitted]
        pieces = [self._tabulations[at].piece for at in self._fitted]
        self.terms = [(piece.plate, piece.term) for piece in pieces]
        self.leaves = [leaf for piece in pieces for leaf in piece.leaves]
        self._fixed, self._states = _fixed_tables(likelihood, others)
        parts = [Part(own, np.arange(own.piece.count)) for own in self._tabulations]
        self._arrange(parts)
        self.hidden = np.flatnonzero(hidden & ~graph.elements_where(lambda v: not v.domain.finite))
        unread = np.zeros(len(self._fixed.sizes), bool)
        unread[graph.weightless] = hidden[graph.weightless]
        for elements in (
            self._fixed.scopes.elements,
            *(own.piece.scope for own in self._tabulations),
        ):
            unread[elements if len(graph.weightless) else []] = False
        self._log_unread = float(np.log(self._fixed.sizes[unread]).sum())

    def _arrange(self, parts: Sequence[Part]) -> None:
        self._parts = parts
        self._linked = [at for at, p in enumerate(parts) if p.scope.shape[1] and len(p.rows)]
        self._totals = {at: _totals(p) for at, p in enumerate(parts) if at not in self._linked}
        linked = [parts[at] for at in self._linked]
        self._singles = singles_of(linked, self._states)
        self._solver = self._solver_for(linked) if linked or len(self._fixed) else None
        own = self._solver.estimate if self._solver else Estimate("nothing is hidden", 0, 0)
        held = sum(8 * len(part.rows) * (part.tabulation.each + 4) for part in parts)
        seconds = own.seconds + _SECONDS_PER_PIECE * len(parts) + 2e-10 * held
        self.estimate = replace(own, seconds=seconds, bytes=own.bytes + held)

    def _solver_for(self, parts: Sequence[Part]) -> Solver:
        @cache
        def any_graph() -> Solver:
            return AnyGraph(parts, self._fixed, self._states, self._request, self._solve)

        if self._singles and not len(self._fixed) and self._solve is exact_tables:
            kinds = Chains.kinds_of(parts, self._singles)
            if kinds is not None and kinds.any():
                return Chains(self._singles, parts, kinds, any_graph)
            if kinds is not None:
                return Independent(self._singles)
        return any_graph()

    def expect(
        self, values: Values, context: Context, previous: Expected | None, sharpness: float = 1.0
    ) -> Expected:
        params, hard = _params(values), sharpness == math.inf
        with np.errstate(all="ignore"):
            coefficients = [own.coefficients(params) for own in self._tabulations]
            if not all(np.isfinite(own).all() for own in coefficients):
                return Expected(-math.inf)
            coefficients = [own * (1.0 if hard else sharpness) for own in coefficients]
            sums = dict(self._totals)
            total = self._log_unread + sum(
                float((coefficients[at] * s).sum()) for at, s in sums.items()
            )
            if self._solver:
                weight, found = self._solver(
                    [coefficients[at] for at in self._linked], hard, context
                )
                total += weight
                sums.update(zip(self._linked, found, strict=True))
        if not total > IMPOSSIBLE:
            return Expected(-math.inf)
        return Expected(total, [sums[at] for at in self._fitted])

    def bind(self, sums: Sums) -> Sums:
        pairs = zip(self._fitted, sums, strict=True)
        return [leaf for at, own in pairs for leaf in self._tabulations[at].leaves(own)]

    def raise_fault(self, values: Values) -> None:
        for tabulation in self._tabulations:
            with blaming(tabulation.piece.span):
                tabulation.fault(_params(values))

    def is_spike(self, values: Values, expected: Expected, context: Context) -> bool:
        pairs = zip(self._fitted, expected.sums, strict=True)
        with np.errstate(all="ignore"):
            return any(self._tabulations[at].is_spike(_params(values), own) for at, own in pairs)

    def seeded(
        self, values: Values, maximise: Callable[[Sums], Values], generator: np.random.Generator
    ) -> Values:
        """Each state starts at one case, as in greedy k-means++ but by the model's own density.

        A round tries a case in every state at once, and keeps those that explain most that is new.
        """
        singles = self._singles
        if singles is None or not singles.chosen:
            return values
        count, size = len(singles.elements), singles.size
        seeds, chances = list[int](), np.ones(count)
        best = np.full(count, _WORST)  # each case's log weight under the seeds so far
        for states in np.array_split(np.arange(size), min(size, _ROUNDS_OF_SEEDING)):
            tried = generator.choice(count, size, p=chances / chances.sum()).tolist()
            logs = self._logs(singles, maximise(self._seed_sums(singles, tried)))
            for _ in states:
                chosen = int(np.maximum(logs, best).sum(axis=1).argmax()) if seeds else 0
                seeds.append(tried[chosen])
                best, logs[chosen] = np.maximum(best, logs[chosen]), _WORST
            chances = best.max() - best + 1e-9
        return maximise(self._seed_sums(singles, seeds))

    def _logs(self, singles: Singles, values: Values) -> Floats:
        """[state, element]"""
        with np.errstate(all="ignore"):
            own = [self._tabulations[at].coefficients(_params(values)) for at in self._linked]
            joined = singles.joined(own)
            logs = np.hstack([stretch.design.logs(joined) for stretch in singles.stretches])
        return np.fmin(np.fmax(logs, _WORST), -_WORST)

    def _seed_sums(self, singles: Singles, seeds: Sequence[int]) -> Sums:
        """As if each state had its share of the cases, and nearly all were copies of its seed."""
        count, size = len(singles.elements), singles.size
        sums = np.zeros(
            (size, sum(self._parts[self._linked[k]].tabulation.columns for k in singles.chosen))
        )
        for stretch in singles.stretches:
            start, stop = stretch.steps.start, stretch.steps.stop
            beliefs = np.full((size, stop - start), _BACKGROUND / size)
            for state, seed in enumerate(seeds):
                if start <= seed < stop:
                    beliefs[state, seed - start] += count / size
            if stretch.clamps is not None:
                beliefs = np.where(
                    stretch.clamps.any(axis=0), count * (stretch.clamps == 0), beliefs
                )
            stretch.design.add_sums(beliefs, sums)
        found = self._totals | {self._linked[k]: own for k, own in singles.parted(sums).items()}
        for at in self._fitted:
            if at not in found:
                found[at] = _totals(self._parts[at]) / self._tabulations[at].entries
        return [found[at] for at in self._fitted]

    @cached_property
    def _cases(self) -> Ints:
        """For each element, a number that it shares with all that it is linked to."""
        scopes = Scopes.joined([Scopes.of_rows(part.scope) for part in self._parts])
        leaders, size = scopes.elements[scopes.start[scopes.owners]], len(self._states)
        return components(size, leaders, scopes.elements)[1]

    def batches(self, count: int, generator: np.random.Generator) -> Sequence[EStep]:
        if len(self._fixed):
            return super().batches(count, generator)
        lots = generator.permutation(len(self._cases))[self._cases] % count
        rows = [
            lots[part.scope[:, 0]]
            if part.scope.shape[1]
            else generator.permutation(part.rows) % count
            for part in self._parts
        ]
        batches = [copy.copy(self) for _ in range(count)]
        for number, batch in enumerate(batches):
            pairs = zip(self._tabulations, rows, strict=True)
            batch._arrange([Part(own, np.flatnonzero(lot == number)) for own, lot in pairs])
        return batches


def _totals(part: Part) -> Floats:
    """The sums of a part's features, for every entry."""
    tabulation = part.tabulation
    sums = np.zeros((tabulation.entries, tabulation.columns))
    design = Design([(tabulation, part.rows, np.zeros(len(part.rows), np.int64))], 1)
    design.add_sums(np.ones((tabulation.entries, 1)), sums)
    return sums


def _tabulated(likelihood: Likelihood, merging: bool) -> tuple[list[Tabulation], list[Family]]:
    """The statements that can be pieces, which include all that read a param; and the others."""
    graph, hidden = likelihood.core
    unknown = graph.variables_among(np.flatnonzero(hidden))
    inliner = inliner_of(graph.families, unknown)
    inlined = inliner.defined - inliner.stored
    for variable in unknown:
        if not variable.domain.finite and variable.role != "deterministic":
            raise NotApplicable(f"{variable.name} is hidden and is not finite")
    slots = {v.node: v for v in unknown if v.domain.finite and v.node not in inlined}
    params = {param.node for param in likelihood.params}
    moving, with_data = downstream(graph.families, params), likelihood.data_in_place(hidden)
    tabulations, others, unneeded = [], list[Family](), list[Family]()
    for family in graph.families:
        fitted = reads_any(family, moving)
        if isinstance(family, Definition):
            own = likelihood.numbers[family.variable.ids]
            if family.variable.node in inlined and np.isnan(own).all():
                unneeded += [] if fitted else [family]
            elif fitted:
                raise NotApplicable(f"{family.variable.name} is computed from a param step by step")
            else:
                others.append(family)
        elif rows_of(family).count:
            try:
                weight = with_data(inliner(family.log_weight))
                tabulation = Tabulation(Piece(family, weight, slots, params, merging), fitted)
                if not fitted:
                    tabulation.fault(Rows())
                tabulations.append(tabulation)
            except Error:
                if fitted:
                    raise
                others.append(family)
    return tabulations, others and others + unneeded


def _fixed_tables(likelihood: Likelihood, families: Sequence[Family]) -> tuple[Tables, Ints]:
    """The tables of some families, and the state of each observed element in a scope."""
    graph, hidden = likelihood.core
    known, states = likelihood.numbers.copy(), np.full(graph.element_count, -1)
    sizes = np.ones(graph.element_count, np.int64)
    for variable in graph.variables_among(np.flatnonzero(hidden)):
        if variable.domain.finite:
            own = slice(variable.first, variable.first + variable.size)
            seen: Bools = ~np.isnan(known[own])
            states[own][seen] = variable.domain.numbers.searchsorted(known[own][seen])
            known[own], sizes[own] = np.nan, len(variable.domain.states)
    if not families:
        nothing = Scopes.singletons(sizes[:0])
        return Tables(sizes, nothing, sizes[:0], known[:0], sizes[:0], hidden[:0]), states
    view = table_view(FactorGraph(graph.name, graph.variables, tuple(families)), known)
    if view.suspects:
        raise NotApplicable("some of the hidden states have faults")
    return view.tables(), states
