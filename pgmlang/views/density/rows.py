"""Families put into the forms that compile well."""

from dataclasses import replace

import numpy as np

from pgmlang.base.arrays import Array, Bools
from pgmlang.expr.affine import box_of
from pgmlang.expr.build import constant, gather, loop_over, substitute
from pgmlang.expr.nodes import Clause, Constant, Data, Expr, Loop, Random, Symbol, plate_symbols
from pgmlang.graph.dependencies import body_of, variables_read
from pgmlang.graph.families import Definition, Draw, F, Family, mapped, rows_of


def column(values: Array, row: Symbol) -> Expr:
    """An expression for `values[row]`, which looks nothing up if they are alike or consecutive."""
    if len(values) and (values == values[0]).all():
        return constant(values[0])
    if len(values) and values.dtype.kind == "i" and (np.diff(values) == 1).all():
        return row + int(values[0])
    return gather(Data("", values), [row])


def numbered(family: F, kept: Bools | None = None) -> F:
    """The family, or the `kept` of its rows, under one loop whose symbol is the row's number."""
    rows = rows_of(family)
    chosen = slice(None) if kept is None else kept
    row = Symbol("", rows.count if kept is None else int(kept.sum()))
    columns = {s: column(rows.column(s)[chosen], row) for s in plate_symbols(family.plate)}
    return replace(mapped(family, lambda e: substitute(e, columns)), plate=(loop_over(row),))


def boxed(family: F, kept: Bools | None = None) -> F:
    """The family, or the `kept` of its rows, under loops with fixed ends."""
    whole = kept is None or kept.all()
    if whole and all(map(_has_fixed_ends, family.plate)):
        return family  # with all that has been worked out about it
    if not whole or (box := box_of(family.plate)) is None:
        return numbered(family, kept)
    loops = (Loop(s, constant(steps.start), constant(steps.stop)) for s, steps in box.items())
    return replace(family, plate=tuple(loops))


def _has_fixed_ends(clause: Clause) -> bool:
    return isinstance(clause, Loop) and all(
        isinstance(end, Constant) and end.kind == "int" for end in (clause.start, clause.stop)
    )


def row_symbol(family: Family) -> Symbol:
    """Of a family that `numbered` made."""
    (symbol,) = plate_symbols(family.plate)
    return symbol


def target_of(family: Draw | Definition) -> Expr:
    return gather(family.variable.node, family.indices)


def reads(family: Family) -> list[Random]:
    """The variables that a family reads, apart from the one that it defines."""
    return variables_read(body_of(family))
