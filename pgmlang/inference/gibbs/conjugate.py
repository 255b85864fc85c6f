"""Draws a variable whose draws are independent given the rest, from their exponential family."""

import math

import numpy as np

from pgmlang.base.arrays import Bools
from pgmlang.codegen.draws import drawn
from pgmlang.codegen.writer import Writer
from pgmlang.distributions import Simple
from pgmlang.distributions.exponential import STATE
from pgmlang.expr.build import apply, build, gather, loop_over, reduce_first_axis
from pgmlang.expr.nodes import Expr, Symbol
from pgmlang.inference.gibbs.scatter import Addition, Scatter, flat_position
from pgmlang.views.conjugate.view import Conditional, state_number
from pgmlang.views.density.rows import column


def is_direct(found: Conditional, free: Bools) -> bool:
    """Whether `write_draws` can update the variable."""
    unknown = free[found.variable.ids].reshape(math.prod(found.draws), -1)
    whole = (unknown.all(axis=1) == unknown.any(axis=1)).all()
    return bool(whole and found.family and not found.others and not found.coupled)


def write_draws(writer: Writer, found: Conditional, free: Bools) -> None:
    family, variable = found.family, found.variable
    assert family
    shapes = [found.shape_of(statistic) for statistic in family.statistics]
    offsets = np.cumsum([0, *map(math.prod, shapes)]).tolist()
    scatter, sums = Scatter(offsets[-1]), writer.scratch((offsets[-1],))
    finite = family.statistics == (STATE,)
    for term in found.terms:
        at = family.statistics.index(term.statistic)
        slot = flat_position(term.indices, shapes[at], offsets[at])
        (scatter.add_each if finite else scatter.add)(Addition(term.plate, slot, term.coefficient))
    scatter.write(writer, sums, guarded=finite)

    chosen = np.flatnonzero(free[variable.ids].reshape(math.prod(found.draws), -1)[:, 0])
    row = Symbol("", len(chosen))
    axes = np.unravel_index(chosen, found.draws) if found.draws else ()
    place = tuple(column(axis, row) for axis in axes)

    def natural(at: int, indices: tuple[Expr, ...]) -> Expr:
        if len(indices) == len(shapes[at]):
            return gather(sums, [flat_position(indices, shapes[at], offsets[at])])
        return build(shapes[at][len(indices)], lambda k: natural(at, (*indices, k)))

    parameters = [natural(at, place) for at in range(len(shapes))]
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
