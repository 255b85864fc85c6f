"""A particle's belief about finite cells: the logs of their joint table."""

import math
from collections.abc import Sequence

from pgmlang.codegen.draws import drawn
from pgmlang.distributions import DISTRIBUTIONS, Simple
from pgmlang.expr.build import (
    apply,
    build,
    constant,
    gather,
    loop_over,
    reduce,
    select,
    with_variables,
)
from pgmlang.expr.nodes import Expr, Symbol
from pgmlang.inference.particles.layout import Belief, Layout
from pgmlang.inference.particles.split import Part
from pgmlang.inference.particles.writing import ParticleWriter
from pgmlang.views.chain import Slice
from pgmlang.views.conjugate.view import state_number


def _states(cells: Sequence[int], sizes: Sequence[int], entry: Expr) -> dict[int, Expr]:
    """Each cell's state at an entry of their table."""
    strides = [math.prod(sizes[at + 1 :]) for at in range(len(sizes))]
    return {
        cell: apply("mod", apply("floordiv", entry, stride), size)
        for cell, stride, size in zip(cells, strides, sizes, strict=True)
    }


def write_draw(writer: ParticleWriter, kind: Slice, belief: Belief) -> None:
    logs = build(belief.count, lambda entry: writer.entry(belief.rows, entry))
    entry = drawn(writer, Simple(DISTRIBUTIONS["Categorical"], ("logits",), (logs,)))
    for cell, state in _states(belief.cells, belief.sizes, apply("floor", entry)).items():
        if cell >= 0:
            writer.put(cell, state_number(kind.cells[cell].variable, state))


def write_update(
    writer: ParticleWriter,
    kind: Slice,
    part: Part,
    beliefs: tuple[Belief, Belief],
    log_weight: Expr,
    keeping: bool,
) -> Expr:
    """The log of the old belief times a weight, summed; if `keeping`, that sets the new belief."""
    old, new = beliefs
    own = part.cells(kind)
    sizes = {n: len(kind.cells[n].variable.domain.states) for n in own}
    sizes |= dict(zip(old.cells, old.sizes, strict=True))
    rest = {cell: size for cell, size in sizes.items() if cell not in new.cells}
    outer, inner = Symbol("", new.count), Symbol("", math.prod(rest.values()))
    states = _states(new.cells, new.sizes, outer) | _states([*rest], [*rest.values()], inner)
    entry: Expr = constant(0)
    for cell, size in zip(old.cells, old.sizes, strict=True):
        entry = entry * size + states[cell]
    values = {kind.nodes[n]: state_number(kind.cells[n].variable, states[n]) for n in own}
    before = writer.entry(old.rows, entry) if old.cells else constant(0.0)
    product = before + writer.placed(with_variables(log_weight, values))
    table, terms = writer.scratch((new.count,)), writer.scratch((math.prod(rest.values()),))
    with writer.rows((loop_over(outer),)):
        with writer.rows((loop_over(inner),)):
            writer.assign(gather(terms, [inner]), writer.guarded(product))
        with writer.stage(only=[terms]):
            writer.assign(gather(table, [outer]), apply("logsumexp", terms))
    total = writer.variable("0.0")
    with writer.stage():
        writer.emit(f"{total.text} = {writer.value(apply('logsumexp', table)).text}")
        with writer.rows((loop_over(outer),)):
            if keeping:
                share = gather(table, [outer]) - writer.held(total)
                writer.assign(writer.entry(new.rows, outer), share)
    return writer.held(total)


def write_summary(writer: ParticleWriter, layout: Layout, belief: Belief) -> None:
    entry = Symbol("", belief.count)
    states = _states(belief.cells, belief.sizes, entry)
    for cell, size in zip(belief.cells, belief.sizes, strict=True):
        if cell in layout.conditionals:
            state, first = Symbol("", size), layout.conditionals[cell]
            share = apply("exp", writer.entry(belief.rows, entry))
            share = select(apply("eq", states[cell], state), share, 0.0)
            with writer.rows((loop_over(state),)):
                total = reduce("sum", (loop_over(entry),), share)
                writer.assign(writer.entry(range(first, first + size), state), total)
