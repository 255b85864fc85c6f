"""Draws a variable whose draws are independent given the rest, from their exponential family."""

import math

import numpy as np

from pgmlang.base.arrays import Bools
from pgmlang.codegen.draws import drawn
from pgmlang.codegen.writer import Writer
from pgmlang.distributions import Simple
from pgmlang.distributions.exponential import STATE, Statistic
from pgmlang.expr.build import apply, build, gather, loop_over, reduce_first_axis
from pgmlang.expr.nodes import Expr, Symbol
from pgmlang.inference.gibbs.scatter import Addition, Scatter, flat_position
from pgmlang.views.conjugate.reading import Indices
from pgmlang.views.conjugate.view import Conditional, state_number
from pgmlang.views.density.rows import column


def is_direct(found: Conditional, free: Bools) -> bool:
    """Whether `write_draws` can update the variable."""
    unknown = free[found.variable.ids].reshape(math.prod(found.draws), -1)
    whole = (unknown.all(axis=1) == unknown.any(axis=1)).all()
    return bool(whole and found.family and not found.others and not found.coupled)


class Naturals:
    """Writes the code that adds up a variable's natural parameters, and locates them in `sums`."""

    def __init__(self, writer: Writer, found: Conditional) -> None:
        assert found.family
        statistics = found.family.statistics
        self._shapes = {statistic: found.shape_of(statistic) for statistic in statistics}
        *offsets, size = np.cumsum([0, *map(math.prod, self._shapes.values())]).tolist()
        self._offsets = dict(zip(statistics, offsets, strict=True))
        scatter, self.sums, finite = Scatter(size), writer.scratch((size,)), statistics == (STATE,)
        for term in found.terms:
            addition = Addition(
                term.plate, self.slot(term.statistic, term.indices), term.coefficient
            )
            (scatter.add_each if finite else scatter.add)(addition)
        scatter.write(writer, self.sums, guarded=finite)

    def slot(self, statistic: Statistic, indices: Indices) -> Expr:
        return flat_position(indices, self._shapes[statistic], self._offsets[statistic])

    def at(self, statistic: Statistic, indices: Indices) -> Expr:
        """Those of one draw, or one entry of them."""
        shape = self._shapes[statistic]
        if len(indices) == len(shape):
            return gather(self.sums, [self.slot(statistic, indices)])
        return build(shape[len(indices)], lambda k: self.at(statistic, (*indices, k)))


def free_draws(found: Conditional, free: Bools) -> tuple[Symbol, Indices]:
    """A symbol that numbers the unknown draws, and the place of each."""
    chosen = np.flatnonzero(free[found.variable.ids].reshape(math.prod(found.draws), -1)[:, 0])
    row = Symbol("", len(chosen))
    axes = np.unravel_index(chosen, found.draws) if found.draws else ()
    return row, tuple(column(axis, row) for axis in axes)


def write_draws(writer: Writer, found: Conditional, free: Bools) -> None:
    family, variable = found.family, found.variable
    assert family
    naturals, (row, place) = Naturals(writer, found), free_draws(found, free)
    parameters = [naturals.at(statistic, place) for statistic in family.statistics]
    finite = family.statistics == (STATE,)
    arguments: tuple[Expr, ...]
    if finite:  # weights need not sum to 1, so each is spared a division
        arguments = (apply("exp", parameters[0] - reduce_first_axis("max", parameters[0])),)
    else:
        arguments = family.arguments(*parameters)
    names = tuple(parameter.name for parameter in family.distribution.parameters)
    with writer.stage(), writer.rows((loop_over(row),)), writer.flagging(""):
        value = family.transform(drawn(writer, _Unchecked(family.distribution, names, arguments)))
        writer.assign(
            gather(variable.node, place), state_number(variable, value) if finite else value
        )


class _Unchecked(Simple):
    """Arguments that are not valid mean an improper conditional, and show as a draw of NaN."""

    def checked(self, value: Expr) -> Expr:
        return value
