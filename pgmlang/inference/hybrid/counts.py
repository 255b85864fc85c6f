"""Redraws finite elements one at a time, with conjugate variables integrated out.

The natural parameters of those variables are kept up to date. An element's terms are taken out of
them, each state is weighed by the change that it would make to the log normalisers, and the terms
of the chosen state are put back.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

import numpy as np

from pgmlang.base.arrays import Bools, Ints, starts_of
from pgmlang.codegen.function import Function
from pgmlang.codegen.scalars import Value
from pgmlang.codegen.writer import Writer
from pgmlang.distributions.definition import lgamma, total
from pgmlang.distributions.exponential import DIRICHLET, LOG, Statistic
from pgmlang.expr.build import (
    apply,
    build,
    constant,
    gather,
    is_number,
    loop_over,
    reduce,
    reduce_first_axis,
    renamed,
    select,
    substitute,
)
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import Count, Expr, Guard, Loop, Plate, Random, Symbol
from pgmlang.graph.variables import Variable
from pgmlang.inference.gibbs.conjugate import Naturals, write_draws
from pgmlang.inference.gibbs.scatter import flat_position, increase, listed
from pgmlang.views.conjugate.reading import Indices, all_alike, same_place
from pgmlang.views.conjugate.view import (
    Conditional,
    ConjugateView,
    Statement,
    Term,
    places_of,
    state_number,
    with_element,
)
from pgmlang.views.density.rows import column

Rewrite = Callable[[Expr], Expr]


def collapsed_sweep(
    view: ConjugateView, sampled: Sequence[Variable], integrated: Sequence[Variable], free: Bools
) -> Function:
    """It visits every free element of `sampled`, and then draws `integrated` given them."""
    writer = Writer(every_row=False)
    tallies = [_Tally(writer, view.conditional(variable)) for variable in integrated]
    for variable in sampled:
        _Visits(writer, view, variable, tallies, free).write()
    for tally in tallies:
        write_draws(writer, tally.found, free)
    return writer.finish()


@dataclass
class _Change:
    """The terms by which one row changes one draw. `plate` runs within the row."""

    tally: "_Tally"
    plate: Plate
    terms: list[Term]

    @property
    def draw(self) -> Indices:
        return self.terms[0].indices[: len(self.tally.found.draws)]

    def _inner(self, term: Term) -> Plate:
        return term.plate[len(term.source.plate) + len(self.plate) :]

    def shift(self, writer: Writer, rewrite: Rewrite, sign: float) -> None:
        tally = self.tally
        for term in self.terms:
            amount, indices = sign * rewrite(term.coefficient), tuple(map(rewrite, term.indices))
            with _within(writer, self._inner(term), rewrite):
                increase(writer, tally.sums, tally.naturals.slot(term.statistic, indices), amount)
                if tally.totals:
                    increase(writer, tally.totals, tally.position(indices[:-1]), amount)

    def ratio(self) -> Expr | None:
        """The new normaliser over the old, where that needs no logarithm."""
        if not self.tally.totals or not is_number(self.terms[0].coefficient, 1):
            return None
        entry, whole = self.tally.concentrations(self.terms[0].indices)
        return entry / whole

    def log_ratio(self) -> Expr:
        tally, family = self.tally, self.tally.found.family
        assert family
        if tally.totals:
            count, (entry, whole) = (
                self.terms[0].coefficient,
                tally.concentrations(self.terms[0].indices),
            )
            return lgamma(entry + count) - lgamma(entry) - lgamma(whole + count) + lgamma(whole)
        old = [tally.naturals.at(statistic, self.draw) for statistic in family.statistics]
        new = [own + self._added(s, ()) for own, s in zip(old, family.statistics, strict=True)]
        return family.log_normaliser(*new) - family.log_normaliser(*old)

    def _added(self, statistic: Statistic, entry: Indices) -> Expr:
        axes = len(self.draw)
        shape = self.tally.found.shape_of(statistic)[axes:]
        if len(entry) < len(shape):
            return build(shape[len(entry)], lambda k: self._added(statistic, (*entry, k)))
        amounts: list[Expr] = [constant(0.0)]
        for term in self.terms:
            if term.statistic == statistic:
                amount = select(same_place(term.indices[axes:], entry), term.coefficient, 0.0)
                inner, fresh = renamed(self._inner(term))
                amounts.append(reduce("sum", inner, substitute(amount, fresh)) if inner else amount)
        return apply("add", *amounts)


class _Tally:
    """An integrated variable's natural parameters. A Dirichlet keeps their `totals` too."""

    def __init__(self, writer: Writer, found: Conditional) -> None:
        self.found, self.naturals = found, Naturals(writer, found)
        self.sums = self.naturals.sums
        self.totals: Random | None = None
        if found.family is DIRICHLET:
            self.totals = writer.scratch((math.prod(found.draws),))
            draw = tuple(Symbol("", size) for size in found.draws)
            with writer.stage(), writer.rows(tuple(map(loop_over, draw))):
                summed = total(self.naturals.at(LOG, draw) + 1)
                writer.assign(gather(self.totals, [self.position(draw)]), summed)

    def position(self, draw: Indices) -> Expr:
        return flat_position(draw, self.found.draws)

    def concentrations(self, indices: Indices) -> tuple[Expr, Expr]:
        """Of one entry of a Dirichlet, and of its whole draw."""
        assert self.totals
        return self.naturals.at(LOG, indices) + 1, gather(
            self.totals, [self.position(indices[:-1])]
        )

    def changes(self, statement: Statement) -> list[_Change]:
        changes: list[_Change] = []
        for term in (term for term in self.found.terms if term.source is statement):
            draw, inner = term.indices[: len(self.found.draws)], term.plate[len(statement.plate) :]
            same = [change for change in changes if all_alike(change.draw, draw)]
            if self.totals:
                changes.append(_Change(self, inner, [_with_plain_count(term)]))
            elif same:
                same[0].terms.append(term)
            else:
                changes.append(_Change(self, (), [term]))
        return changes


def _with_plain_count(term: Term) -> Term:
    """A count that only tests whether the data are in range is 1."""
    if term.coefficient.random:
        return term
    counts, faults = Rows().expand(term.plate).attempt(term.coefficient)
    return (
        replace(term, coefficient=constant(1.0)) if faults is None and (counts == 1).all() else term
    )


@contextmanager
def _within(writer: Writer, plate: Plate, rewrite: Rewrite) -> Iterator[None]:
    """The rows of an inner plate, whose ends may read the symbols of the outer one."""
    clauses = tuple(
        Loop(clause.symbol, rewrite(clause.start), rewrite(clause.stop))
        if isinstance(clause, Loop)
        else Guard(rewrite(clause.condition))
        for clause in plate
        if not isinstance(clause, Count)
    )
    with writer.rows(clauses):
        yield


class _Reach:
    """The rows of one statement that read the element numbered `site`."""

    def __init__(self, visits: "_Visits", statement: Statement, tallies: Sequence[_Tally]) -> None:
        view, self.variable, site = visits.view, visits.variable, visits.site
        self.weight, rows = view.log_weights[statement], Rows().expand(statement.plate)
        places = places_of(self.variable, self.weight)
        self.place = places[0] if len(places) == 1 else visits.place
        sites, read = _readers(visits, places, rows)
        lengths = np.bincount(sites, minlength=len(visits.chosen))
        entry, self.columns = listed(statement.plate, rows, read)
        self.plate: Plate = ()
        if (lengths == 1).all():
            self.columns = {s: substitute(e, {entry: site}) for s, e in self.columns.items()}
        else:
            starts = starts_of(lengths)
            self.plate = (Loop(entry, column(starts[:-1], site), column(starts[1:], site)),)
        self.changes = [change for tally in tallies for change in tally.changes(statement)]
        for variable in dict.fromkeys(change.tally.found.variable for change in self.changes):
            self.weight = view.expansion(variable)(self.weight).offset

    def at(self, number: Expr) -> Rewrite:
        """Puts the rows' symbols in terms of the site, and a number in the element's place."""
        return lambda node: substitute(
            with_element(node, self.variable, self.place, number), self.columns
        )


def _readers(visits: "_Visits", places: Sequence[Indices], rows: Rows) -> tuple[Ints, Ints]:
    """Each pair of a site and a row that reads it, in the order of the sites."""
    variable = visits.variable
    site_of = np.full(variable.size, -1)
    site_of[visits.chosen] = np.arange(len(visits.chosen))
    # A place that only an untaken branch reads may be out of range; any element can stand in.
    flat = (rows.attempt(flat_position(place, variable.shape))[0] for place in places)
    sites = np.stack([site_of[np.broadcast_to(at, rows.count) % variable.size] for at in flat])
    pairs = np.unique((sites * rows.count + np.arange(rows.count))[sites >= 0])
    return pairs // rows.count, pairs % rows.count


class _Visits:
    def __init__(
        self,
        writer: Writer,
        view: ConjugateView,
        variable: Variable,
        tallies: Sequence[_Tally],
        free: Bools,
    ) -> None:
        self.writer, self.view, self.variable = writer, view, variable
        self.chosen = np.flatnonzero(free[variable.ids])
        self.site = Symbol("", len(self.chosen))
        axes = np.unravel_index(self.chosen, variable.shape) if variable.axes else ()
        self.place = tuple(column(axis, self.site) for axis in axes)
        self.reaches = [_Reach(self, statement, tallies) for statement in view.statements(variable)]
        touched = [change.tally for reach in self.reaches for change in reach.changes]
        # Where a site may change one draw twice, each change has to see those before it.
        self.in_turn = len(set(touched)) < len(touched) or any(
            reach.plate or change.plate for reach in self.reaches for change in reach.changes
        )

    def write(self) -> None:
        writer, element = self.writer, gather(self.variable.node, self.place)
        with writer.stage(), writer.rows((loop_over(self.site),)), writer.flagging(""):
            with writer.stage():
                self._shift(writer.held(writer.value(element)), -1.0)
            with writer.stage():
                self._draw(element)
            with writer.stage():
                self._shift(writer.held(writer.value(element)), 1.0)

    def _shift(self, number: Expr, sign: float) -> None:
        writer = self.writer
        for reach in self.reaches:
            rewrite = reach.at(number)
            with writer.rows(reach.plate):
                for change in reach.changes:
                    with _within(writer, change.plate, rewrite):
                        change.shift(writer, rewrite, sign)

    def _draw(self, element: Expr) -> None:
        writer, count = self.writer, len(self.variable.domain.states)
        state, logs, weights = Symbol("", count), writer.scratch((count,)), writer.scratch((count,))
        with writer.rows((loop_over(state),)):
            log, factor = writer.variable("0.0"), writer.variable("1.0")
            number = state_number(self.variable, state)
            logged = [self._weigh(reach, state, number, log, factor) for reach in self.reaches]
            if self.in_turn:
                self._shift(number, -1.0)
            writer.assign(gather(weights, [state]), writer.held(factor))
            if any(logged):
                writer.assign(gather(logs, [state]), writer.held(log))
        header = ""
        if any(logged):
            with writer.stage():
                top = writer.held(writer.value(reduce_first_axis("max", logs)))
                with writer.rows((loop_over(state),)):
                    scale = apply("exp", gather(logs, [state]) - top)
                    writer.assign(gather(weights, [state]), gather(weights, [state]) * scale)
                header = f"if {writer.value(top).text} > -np.inf"
        with writer.stage(header):
            given = f"{writer.pointer(writer.array(weights))}, {writer.number(count).text}"
            position = writer.held(writer.variable(f"categorical(stream, {given})", "int"))
            writer.assign(element, state_number(self.variable, position))

    def _weigh(self, reach: _Reach, state: Symbol, number: Expr, log: Value, factor: Value) -> bool:
        """Multiply in the weight of some rows. Says whether any of it went to `log`."""
        writer, rewrite = self.writer, reach.at(number)

        def add(node: Expr) -> None:
            writer.emit(f"{log.text} += {writer.value(writer.guarded(node)).text}")

        with writer.rows(reach.plate):
            if logged := state in (rest := rewrite(reach.weight)).free:
                add(rest)
            for change in reach.changes:
                apart = writer.stage() if self.in_turn else nullcontext()
                with _within(writer, change.plate, rewrite), apart:
                    if not (reach.plate or change.plate) and (ratio := change.ratio()):
                        writer.emit(f"{factor.text} *= {writer.value(rewrite(ratio)).text}")
                    else:
                        ratio, logged = change.ratio(), True
                        add(rewrite(apply("log", ratio) if ratio else change.log_ratio()))
                    if self.in_turn:
                        change.shift(writer, rewrite, 1.0)
        return logged
