"""Sums a finite variable out of the density, where no term reads two of its elements."""

from dataclasses import replace

import numpy as np

from pgmlang.base.arrays import Array, Bools, Ints, starts_of
from pgmlang.distributions import DISTRIBUTIONS, Relabelled, Simple
from pgmlang.expr.build import (
    apply,
    build,
    constant,
    gather,
    loop_over,
    reduce,
    replacing,
    stack,
    stretch,
    substitute,
)
from pgmlang.expr.evaluate import DTYPES
from pgmlang.expr.nodes import Data, Expr, Loop, Symbol, plate_symbols
from pgmlang.graph.dependencies import reads_of, variables_read
from pgmlang.graph.families import Definition, Draw, Family, Weight, rows_of
from pgmlang.graph.variables import Variable
from pgmlang.inference.sampling.posterior import Posterior
from pgmlang.views.density.rows import column

_WRITTEN_OUT = 4  # states, up to which each has code of its own


def summed_out(posterior: Posterior, most_states: int, among: Bools) -> tuple[Posterior, list[str]]:
    """The posterior of the rest, with each variable that was summed out among those drawn later."""
    names: list[str] = []
    sums: set[Family] = set()
    for variable in posterior.graph.variables_among(np.flatnonzero(among)):
        if 0 < len(variable.domain.states) <= most_states and among[variable.ids].all():
            readers = [f for f in posterior.graph.families if _touches(f, variable)]
            if sums.isdisjoint(readers) and (found := _without(posterior, variable, readers)):
                posterior = found
                names.append(variable.name)
                sums.add(posterior.graph.families[-1])
    return posterior, names


def _touches(family: Family, variable: Variable) -> bool:
    if isinstance(family, Definition):
        return family.variable is variable or variable.node in variables_read(family.value)
    return variable.node in variables_read(family.log_weight)


def _without(posterior: Posterior, variable: Variable, readers: list[Family]) -> Posterior | None:
    graph, ids = posterior.graph, variable.ids.ravel()
    if not readers:
        return None
    element, terms = Symbol("", variable.size), []
    for family in readers:
        if isinstance(family, Definition) or (read := _element_read(family, variable)) is None:
            return None
        if isinstance(family, Draw) and family.variable is not variable:
            own = family.variable.ids.ravel()
            if posterior.free[own].any() and family.variable.domain.kind != "real":
                return None  # its law is what gives its range
        terms.append(_by_element(family, read, element))
    numbers: Array = variable.domain.numbers.astype(DTYPES[variable.node.kind])

    def given(number: Expr) -> Expr:
        return replacing({variable.node: stretch(number, variable.shape)})(apply("add", *terms))

    if len(numbers) <= _WRITTEN_OUT:
        each = [1.0 * given(constant(number)) for number in numbers]
        logits, top = stack(each), apply("max", *each)
        log_sum = top + apply("log", apply("add", *(apply("exp", logit - top) for logit in each)))
    else:
        logits = build(len(numbers), lambda state: 1.0 * given(column(numbers, state)))
        log_sum = apply("logsumexp", logits)
    plate = (loop_over(element),)
    total = Weight(plate, "energy", -log_sum, variable.span)
    positions = Simple(DISTRIBUTIONS["Categorical"], ("logits",), (logits,), variable.span)
    axes = np.unravel_index(np.arange(variable.size), variable.shape) if variable.axes else ()
    indices = tuple(column(axis.astype(np.int64), element) for axis in axes)
    law = Relabelled(positions, numbers.astype(np.int64))
    free, dropped = posterior.free.copy(), np.zeros(graph.element_count, bool)
    dropped[:] = False if graph.dropped is None else graph.dropped
    free[ids], dropped[ids] = False, True
    families = (*(family for family in graph.families if family not in readers), total)
    later = (Draw(plate, variable, indices, law, variable.span), *posterior.later)
    return Posterior(
        replace(graph, families=families, dropped=dropped), posterior.observed, free, later
    )


def _element_read(family: Draw | Weight, variable: Variable) -> Ints | None:
    """The one element that each row reads, counted within the variable; None if there are more."""
    rows, found = rows_of(family), None
    places = Data("", np.arange(variable.size).reshape(variable.shape))
    for node, indices in reads_of(family.log_weight):
        if node is variable.node:
            place = gather(places, indices)
            if place.shape or place.random or place.free - plate_symbols(family.plate):
                return None
            read, faults = rows.attempt(place)
            read = np.broadcast_to(read, rows.count)
            if (faults is not None and faults.any()) or (
                found is not None and (read != found).any()
            ):
                return None
            found = read
    return found


def _by_element(family: Draw | Weight, read: Ints, element: Symbol) -> Expr:
    """The summed log weight of the rows that read one element."""
    assert element.extent is not None
    rows, order = rows_of(family), read.argsort(kind="stable")
    lengths = np.bincount(read, minlength=element.extent)
    row = element if (lengths == 1).all() else Symbol("", len(read))
    columns = {s: column(rows.column(s)[order], row) for s in plate_symbols(family.plate)}
    term = substitute(family.log_weight, columns)
    if row is element:
        return term
    starts = starts_of(lengths)
    ends = column(starts[:-1], element), column(starts[1:], element)
    return reduce("sum", (Loop(row, *ends),), term)
