"""The elements that the left of a `~` or an `=`, or the target of a query, stands for."""

import numpy as np

from pgmlang.base.arrays import Ints
from pgmlang.base.errors import FixedValue, ModelError
from pgmlang.expr.build import constant, gather, loop_over, rebuild
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import Build, Expr, Gather, Plate, Random, Symbol
from pgmlang.graph.variables import Variable
from pgmlang.semantics.labels import as_number
from pgmlang.semantics.scope import Knowledge
from pgmlang.semantics.static import structural
from pgmlang.semantics.values import Value, quote


def variable_in(value: Value, known: Knowledge) -> Variable | None:
    """The variable that `value` is, or is a part of."""
    node = value.expr
    while isinstance(node, Gather | Build):
        node = node.children[0]
    return known.variables[node] if isinstance(node, Random) else None


def require_variable(value: Value, known: Knowledge, hint: str | None = None) -> Variable:
    if variable := variable_in(value, known):
        return variable
    if value.words:
        as_number(value)
    noun = "an expression" if value.expr.random else "a fixed value"
    kind = ModelError if value.expr.random else FixedValue
    raise kind(f"{quote(value.span)} is {noun}, not a variable", value.span, hint)


def spread(value: Value, count: int, known: Knowledge) -> tuple[Plate, list[Symbol], Value]:
    """Loops over the first `count` axes, their symbols, and the item that they reach."""
    symbols = [Symbol("", axis.size) for axis in value.axes[:count]]
    known.loop_axes.update(zip(symbols, value.axes, strict=False))
    item = value.over(gather(value.expr, symbols), value.axes[count:])
    return tuple(map(loop_over, symbols)), symbols, item


def leading_indices(value: Value, known: Knowledge) -> tuple[Expr, ...] | None:
    """The indices of `x[i, j]`, or None if the value's axes are not the variable's last ones."""
    node = value.expr
    if isinstance(node, Random):
        return ()
    if not isinstance(node, Gather) or not isinstance(node.base, Random):
        return None
    return tuple(structural(i, known, "a target's index", value.span) for i in node.indices)


def element_ids(value: Value, variable: Variable, rows: Rows, known: Knowledge) -> Ints:
    """The ids that a part of a variable has in each row."""

    def fixed(node: Expr) -> Expr:
        if isinstance(node, Random):
            return constant(variable.ids)
        indices = (structural(i, known, "a target's index", value.span) for i in node.children[1:])
        return rebuild(node, [fixed(node.children[0]), *indices])

    return np.array(rows.column(fixed(value.expr)), np.int64)
