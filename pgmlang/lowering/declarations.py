"""The meaning of a `var`, `data` or `param`, and of a plain name that `~` or `=` declares."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.base.errors import DataError, Error, ModelError
from pgmlang.expr.build import constant, gather
from pgmlang.expr.nodes import Expr, variables_in
from pgmlang.formats.data import Request
from pgmlang.graph.domain import BOOL, INT, LARGEST_INTEGER, REAL, Domain
from pgmlang.graph.variables import Axis, Role, Variable
from pgmlang.lowering.blocks import Block, Layout, Line, only_where
from pgmlang.lowering.inputs import (
    Inputs,
    data_node,
    is_ragged,
    numbers_with_gaps,
    ragged_rows,
    written_cells,
)
from pgmlang.semantics.branching import first_true
from pgmlang.semantics.dists import Dist, chosen
from pgmlang.semantics.expressions import meaning_of, type_named
from pgmlang.semantics.labels import as_number, unify
from pgmlang.semantics.laws import domain_of
from pgmlang.semantics.lazy import each
from pgmlang.semantics.scope import Knowledge, Scope
from pgmlang.semantics.series import as_array, as_value, check_size
from pgmlang.semantics.static import Bounder, as_observed, hull
from pgmlang.semantics.types import MAX_AXES, axis_of
from pgmlang.semantics.values import Axes, Meaning, Series, Type, Value, common_axes, show_axes
from pgmlang.syntax import tree


def declared_axes(declaration: tree.Declaration, scope: Scope) -> Axes:
    """The axes, less a ragged last one."""

    def axis(node: tree.Node) -> Axis:
        if isinstance(node, tree.Star):
            raise ModelError("only the last axis of data can be ragged", node.span)
        is_set = isinstance(node, tree.SetLiteral)
        return axis_of(type_named(node, scope) if is_set else meaning_of(node, scope), scope.known)

    name = declaration.name
    if len(declaration.axes) > MAX_AXES:
        raise ModelError(f"{name.text} has more axes than the limit of {MAX_AXES}", name.span)
    skips_last = declaration.role == "data" and is_ragged(declaration)
    axes = tuple(each(axis, declaration.axes[: -1 if skips_last else None]))
    check_size(math.prod(max(axis.size, 1) for axis in axes), name.text, name.span)
    return axes


def declared_domain(declaration: tree.Declaration, scope: Scope) -> Domain:
    name = declaration.name
    if declaration.type is None:
        hint = f"write {declaration.role} {name.text}: real, or another type"
        raise ModelError(f"{name.text} needs a type", name.span, hint)
    domain = type_named(declaration.type, scope).domain
    if domain.finite and not domain.states:
        raise ModelError(f"the type of {name.text} has no values", declaration.type.span)
    return domain


def _check_structure(name: tree.Name, domain: Domain, axes: Axes) -> None:
    is_square = len(axes) > 1 and axes[-1].size == axes[-2].size
    if (domain.kind == "simplex" and not axes) or (domain.kind == "covariance" and not is_square):
        needs = "an axis" if domain.kind == "simplex" else "two last axes of one size"
        message = f"a {domain.kind} needs {needs}, but {name.text} has {show_axes(axes)}"
        raise ModelError(message, name.span)


def new_variable(
    name: tree.Name,
    block: Block,
    layout: Layout,
    domain: Domain,
    axes: Axes,
    role: Role,
    values: Floats | None = None,
) -> Value:
    """Add a variable to a block, and return its value in the current row. Its ids come later."""
    whole = layout.axes + axes
    check_size(math.prod(axis.size for axis in whole), name.text, name.span)
    ends = (domain.states[0], domain.states[-1]) if domain.kind == "integers" else ()
    if any(abs(int(end)) >= LARGEST_INTEGER for end in ends):
        message = f"a state of {name.text} is past the limit of 2^53 for integers"
        raise ModelError(message, name.span, "quote such numbers, to make them labels")
    if values is not None:
        values = np.array(np.broadcast_to(values, [axis.size for axis in whole]))
    variable = Variable(
        block.prefix + name.text, domain, 0, whole, role, not block.parent, name.span, values
    )
    block.variables.append(variable)
    value = block.scope.known.reading(variable, name.span)
    return value.over(gather(value.expr, layout.indices), axes)


def declare_variable(
    line: Line, declaration: tree.Declaration, find_domain: Callable[[], Domain]
) -> Value:
    """A `var`, or a `param` that no input fixes."""
    name, block = declaration.name, line.block
    axes, domain = declared_axes(declaration, block.scope), find_domain()
    _check_structure(name, domain, axes)
    start = None
    if declaration.start:
        request = Request(name.text, len(axes), span=declaration.start.span)
        bound = written_cells(declaration.start, request, block.scope, axes).convert(domain, axes)
        if bound.missing is not None or not np.isfinite(bound.values).all():
            raise DataError(f"the start of {name.text} must be finite numbers", request.span)
        start = numbers_with_gaps(bound)
    layout = block.layout_within(block.covered_rows(name, [line]), name)
    return new_variable(name, block, layout, domain, axes, declaration.role, start)


def declare_input(
    declaration: tree.Declaration, block: Block, inputs: Inputs, is_observation: bool
) -> Meaning:
    """`data`, which is a variable too if something defines it, or a `param` given as data."""
    name, scope, known = declaration.name, block.scope, block.scope.known
    axes, domain = declared_axes(declaration, scope), declared_domain(declaration, scope)
    if not is_ragged(declaration):
        _check_structure(name, domain, axes)
    bound = inputs.stand_in(declaration, domain, axes, is_observation)
    bound = bound or inputs.bound(declaration, domain, axes)
    own_axes = axes if bound.row_starts is None else (Axis(len(bound.values)),)
    node = data_node(name.text, bound, own_axes)
    known.data_domains[node] = domain
    if is_observation:
        numbers = numbers_with_gaps(bound)
        value = new_variable(name, block, block.layout, domain, own_axes, "data", numbers)
        known.observed[value.expr] = node
    else:
        value = Value(name.span, node, own_axes, domain if domain.kind == "labels" else None)
    value.size_name = name.text
    if bound.row_starts is None:
        return value
    return ragged_rows(name.text, value, bound.row_starts, axes)


def declare_plain(
    name: tree.Name, lines: Sequence[Line], rights: Sequence[Meaning], is_intervened: bool
) -> Meaning:
    """A name that its definitions declare. There are several only in the branches of an `if`."""
    block = lines[0].block
    known = block.scope.known
    covered = block.covered_rows(name, lines)
    drawn = [
        right
        for line, right in zip(lines, rights, strict=True)
        if isinstance(right, Dist) and _is_draw(line)
    ]
    if drawn:
        dist = chosen(Value(name.span, constant(0)), drawn, name.span)
        domain = domain_of(dist, Bounder(known, block.plate))
        layout = block.layout_within(covered, name)
        return new_variable(name, block, layout, domain, dist.batch + dist.event, "var")
    for right in rights:
        check_definable(right)
    if len(rights) == 1 and not isinstance(rights[0], Value):
        if not isinstance(rights[0], Series) or not _is_random(rights[0]):
            return rights[0]
        if isinstance(ragged := as_array(rights[0]), Series):
            return ragged
    values = unify(each(as_value, rights))
    # What a plate computes from observations alone is no variable, so that structure can use it.
    exprs = [as_observed(v.expr, known) if block.plate else v.expr for v in values]
    if any(expr.random for expr in exprs):
        return _deterministic(name, block, block.layout_within(covered, name), values)
    if is_intervened and not block.parent:
        domain = values[0].labels or domain_of_values(values, known)
        value = new_variable(name, block, block.layout, domain, values[0].axes, "deterministic")
        block.variables[-1].top_level = False
        return value
    conditions = [Value(line.span, line.condition()) for line in lines[:-1]]
    value = as_value(first_true(conditions, values, name.span)).at(name.span)
    if covered is not None:
        value.expr = only_where(value.expr, block.in_rows(covered, name.text), name)
    value.size_name = value.size_name or name.text
    return value


def _is_draw(line: Line) -> bool:
    return isinstance(line.statement, tree.Assignment) and line.statement.operator == "~"


def _is_random(series: Series) -> bool:
    item = series.item
    return _is_random(item) if isinstance(item, Series) else item.expr.random


def check_definable(right: Meaning) -> None:
    if isinstance(right, Dist):
        raise right.is_not(
            "a value", "a variable is drawn with ~; a distribution is named with def"
        )
    if isinstance(right, Value) and right.words and len(right.words) == 1:
        [(text, word)] = right.words.items()
        if word.scope and text not in word.scope.known.states:
            as_number(right)


def _deterministic(name: tree.Name, block: Block, layout: Layout, values: Sequence[Value]) -> Value:
    known = block.scope.known
    axes = common_axes([value.axes for value in values], name.span)
    domain = domain_of_values(values, known)
    value = new_variable(name, block, layout, domain, axes, "deterministic")
    node: Expr = block.variables[-1].node
    if domain is INT:
        bounder = Bounder(known, block.plate)
        known.bounds[node] = hull([bounder(given.expr) for given in values])
    if not block.plate and not values[0].words:
        observed = as_observed(values[0].expr, known)
        if not observed.random:
            known.observed[node] = observed
    return value


def domain_of_values(values: Sequence[Value], known: Knowledge) -> Domain:
    """The type of a deterministic variable. Words take the order of a type that has them all."""
    labels = values[0].labels
    if labels is None:
        kinds = {value.expr.kind for value in values}
        return REAL if "real" in kinds else INT if "int" in kinds else BOOL
    if not values[0].words:
        return labels
    for domain in _types_near(values, known):
        if domain.kind == "labels" and {*labels.states} <= {*domain.states}:
            return Domain("labels", tuple(sorted(labels.states, key=domain.positions.__getitem__)))
    return labels


def _types_near(values: Sequence[Value], known: Knowledge) -> Iterator[Domain]:
    """The named types, and then those of the variables that the values read."""
    for named in known.label_types:
        with suppress(Error):
            type_ = named.get()
            assert isinstance(type_, Type)
            yield type_.domain
    for value in values:
        yield from (known.variables[node].domain for node in variables_in(value.expr))
