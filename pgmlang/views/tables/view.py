"""Turns each family of a graph into factors."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TypeGuard

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats, Ints, position_in
from pgmlang.base.digraph import Digraph
from pgmlang.base.errors import DataError, Error, ModelError, blaming, listing, raise_all
from pgmlang.distributions.laws import Choice, Law
from pgmlang.expr.build import (
    apply,
    build,
    check,
    gather,
    same_number,
    select,
    substitute,
    with_variables,
)
from pgmlang.expr.evaluate import DTYPES, Rows
from pgmlang.expr.logs import log_of
from pgmlang.expr.nodes import Data, Expr, Gather, Random, Stack, Symbol, plate_symbols
from pgmlang.graph.dependencies import Dependencies, variables_read
from pgmlang.graph.domain import spell
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import (
    Definition,
    Draw,
    Family,
    Weight,
    defined_elements,
    restricted,
    rows_of,
)
from pgmlang.graph.variables import Variable
from pgmlang.views.tables.chains import SMALL_TABLE
from pgmlang.views.tables.grids import Grid, entries_of, groups
from pgmlang.views.tables.grounding import Grounding
from pgmlang.views.tables.workspace import Suspect, Workspace

_DEEPEST_INLINED = 40
_OPEN = ("int", "real")  # types that put no bound on a value


def table_view(graph: FactorGraph, known: Floats, inline: bool = True) -> Workspace:
    """The graph's factors, with the elements whose number is `known` (not NaN) held fixed.

    A definition of a variable with no finite type is inlined where it can be, and otherwise its
    states are the values that it is found to take. Raises `NotApplicable` if a factor reads an
    element that is neither finite nor known, or would be too large.
    """
    workspace = Workspace(graph)
    for variable in graph.variables:
        _give_states(workspace, variable, known[variable.first : variable.first + variable.size])
    definitions = [f.by_element for f in graph.families if _is_untyped_definition(f)]
    untyped, observed = _split_observed(definitions, known)
    _discover_states(workspace, _inline(workspace, untyped) if inline else untyped, untyped)
    errors: list[Error] = []
    for family in [f for f in graph.families if not _is_untyped_definition(f)] + observed:
        try:
            add_family(workspace, family)
        except (ModelError, DataError) as error:
            errors.append(error)
    raise_all(errors)
    return workspace


def _is_untyped_definition(family: Family) -> TypeGuard[Definition]:
    return isinstance(family, Definition) and not family.variable.domain.finite


def _split_observed(
    definitions: Sequence[Definition], known: Floats
) -> tuple[list[Definition], list[Family]]:
    """The rows that define an unobserved element, and a `require` for those that do not."""
    unobserved: list[Definition] = []
    required: list[Family] = []
    for definition in definitions:
        if definition.variable.role == "deterministic":
            unobserved.append(definition)
            continue
        seen = ~np.isnan(known[defined_elements(definition)[:, 0]])
        if not seen.all():
            unobserved.append(replace(definition, plate=restricted(definition, ~seen).plate))
        if seen.any():
            holds = same_number(
                definition.value, gather(definition.variable.node, definition.indices)
            )
            required.append(
                Weight(restricted(definition, seen).plate, "require", holds, definition.span)
            )
    return unobserved, required


def _give_states(workspace: Workspace, variable: Variable, known: Floats) -> None:
    if variable.domain.finite:
        span = slice(variable.first, variable.first + variable.size)
        workspace.space.share(span, variable.domain.numbers)
    fixed = np.flatnonzero(known == known)
    if len(fixed):
        workspace.space.assign(variable.first + fixed, np.ones_like(fixed), known[fixed])
    if len(fixed) == variable.size:
        values: Array = known.reshape(variable.shape).astype(DTYPES[variable.domain.number_kind])
        workspace.stand_ins[variable.node] = Data(variable.name, values)


def _inline(workspace: Workspace, definitions: Sequence[Definition]) -> list[Definition]:
    """Make stand-ins of the definitions that are whole and shallow, and return the others."""
    counts = Counter(f.variable for f in workspace.graph.families if not isinstance(f, Weight))
    waiting = {d.variable.node: d for d in definitions}
    depths: dict[Random, int] = {}
    for node, definition in _in_order_of_reading(waiting):
        variable = definition.variable
        depth = definition.value.depth + max(
            (depths.get(read, 0) for read in variables_read(definition.value)), default=0
        )
        is_whole = counts[variable] == 1 and variable.role != "data"
        if is_whole and depth <= _DEEPEST_INLINED and variable.domain.kind in _OPEN:
            depths[node] = depth
            workspace.stand_ins[node] = _as_array(definition)
    return [d for d in definitions if d.variable.node not in depths]


def _in_order_of_reading(waiting: dict[Random, Definition]) -> list[tuple[Random, Definition]]:
    """Each definition after those that it reads, leaving out any that lead back to themselves."""
    numbers = {node: number for number, node in enumerate(waiting)}
    edges = [
        (numbers[read], numbers[node])
        for node, definition in waiting.items()
        for read in variables_read(definition.value)
        if read in numbers
    ]
    sources, targets = np.array(edges, np.int64).reshape(-1, 2).T
    depths = Digraph(len(numbers), sources, targets).depths()
    items = list(waiting.items())
    return [items[number] for number in depths.argsort(kind="stable") if depths[number] >= 0]


def _as_array(definition: Definition) -> Expr:
    """The whole variable as an expression, from a definition of one element to a row."""
    variable, rows = definition.variable, rows_of(definition)
    flat = defined_elements(definition, rows)[:, 0] - variable.first

    def by_element(symbol: Symbol, indices: list[Expr]) -> Expr:
        column = np.zeros(variable.size, np.int64)
        column[flat] = rows.column(symbol)
        return gather(Data(variable.name, column.reshape(variable.shape)), indices)

    def from_axis(indices: list[Expr]) -> Expr:
        if len(indices) < len(variable.shape):
            return build(variable.shape[len(indices)], lambda index: from_axis([*indices, index]))
        symbols = plate_symbols(definition.plate) & definition.value.free
        return substitute(definition.value, {s: by_element(s, indices) for s in symbols})

    return from_axis([])


def _discover_states(
    workspace: Workspace, definitions: Sequence[Definition], every: Sequence[Definition]
) -> None:
    """Define elements as functions, each after those among `every` whose states it needs."""
    if not definitions:
        return
    dependencies = Dependencies(workspace.graph.element_count, every)
    depths = dependencies.digraph(reverse=True).depths()
    steps = []
    for definition in definitions:
        rows, levels = rows_of(definition), depths[dependencies.row_nodes[definition]]
        elements = defined_elements(definition, rows)[:, 0]
        for group in groups([levels], rows.count):
            steps.append((levels[group[0]], definition, rows.take(group), elements[group]))
    for _, definition, rows, elements in sorted(steps, key=lambda step: step[0]):
        with blaming(definition.span):
            value = _within_type(definition.value, definition.variable)
            _add_function(Grounding(workspace, rows), value, elements)


def _within_type(value: Expr, variable: Variable) -> Expr:
    kind = variable.domain.kind
    if kind not in ("positive", "probability"):
        return value
    holds = value > 0 if kind == "positive" else (value >= 0) & (value <= 1)
    return check(value, holds, f"{variable.name} is declared {kind}, but can be {{}}", value)


def _add_function(place: Grounding, value: Expr, elements: Ints) -> None:
    for grid in place.grids(place.ground(value)):
        place.workspace.add_function(grid, elements[grid.rows])
        if grid.faults is not None:
            _suspect(place.workspace, grid, grid.faults != 0, None)


def pin(workspace: Workspace, variable: Variable, elements: Ints) -> None:
    """Give elements of an inlined variable states of their own, to be observed or maximised."""
    place, value = reader_of(workspace, variable, elements)
    with blaming(variable.span):
        _add_function(place, value, elements)


def reader_of(workspace: Workspace, variable: Variable, elements: Ints) -> tuple[Grounding, Expr]:
    """A row for each of some elements of a variable, and the expression that reads it there."""
    positions = np.unravel_index(elements - variable.first, variable.shape) if variable.axes else ()
    symbols = [Symbol("", size) for size in variable.shape]
    rows = Rows(dict(zip(symbols, positions, strict=True)), len(elements))
    return Grounding(workspace, rows), gather(variable.node, symbols)


def add_family(workspace: Workspace, family: Family) -> None:
    with blaming(family.span):
        if isinstance(family, Weight):
            place = Grounding(workspace, rows_of(family))
            for inner, _, term in place.addends(_log_weight(workspace, family)):
                for grid in inner.grids(term):
                    _add_weights(workspace, grid, family)
        else:
            _add_conditionals(
                workspace, family.by_element if isinstance(family, Definition) else family
            )


def _log_weight(workspace: Workspace, weight: Weight) -> Expr:
    """A `factor` looks into the real values that it names, so `w = exp(-1000)` keeps its log."""
    if weight.statement == "factor":
        read = (node for node in variables_read(weight.value) if node.kind == "real")
        named = {node: workspace.stand_ins[node] for node in read if node in workspace.stand_ins}
        if named:
            return log_of(with_variables(weight.value, named), weight.span)
    return weight.log_weight


def _add_conditionals(workspace: Workspace, family: Draw | Definition) -> None:
    place = Grounding(workspace, rows_of(family))
    elements = defined_elements(family, place.rows)
    drawn = gather(family.variable.node, family.indices)
    child: Expr
    if drawn.shape or family.variable.node in workspace.stand_ins:
        child = drawn
    else:
        child = place.child = place.slot(elements[:, 0], drawn.kind)
    if isinstance(family, Draw):
        log_weight = _log_density(place, family.law, child)
    else:
        log_weight = select(apply("eq", child, family.value), 0.0, -math.inf)
    for grid in place.grids(place.ground(log_weight), place.child):
        children = elements[grid.rows, 0] if place.child else None
        if children is not None and workspace.space.sizes[children[0]] > 1:
            _add_weights(workspace, grid, family, children)
        else:
            _add_weights(workspace, grid, family)


def _log_density(place: Grounding, law: Law, child: Expr) -> Expr:
    """Over the arguments' own slots, unless that table is much wider than any one of them.

    A density reads an argument several times. An auxiliary for each reading would only multiply
    the table, in which the argument's check keeps its slots.
    """
    arguments = [argument for argument, _ in law.arguments_and_ranks()]
    if not child.shape and not isinstance(law, Choice) and all(map(_is_written_out, arguments)):
        parts = [place.ground(part) for part in (child, *arguments)]
        if entries_of(*parts) <= SMALL_TABLE * max(map(entries_of, parts)):
            return law.rewritten(lambda argument, _: place.ground(argument)).log_density(parts[0])
    return law.log_density(child)


def _is_written_out(argument: Expr) -> bool:
    """Whether it is a scalar, a list of them or a row of a table, and so hides no long sum."""
    if isinstance(argument, Stack):
        return all(map(_is_written_out, argument.children))
    base = argument.base if isinstance(argument, Gather) else argument
    return not argument.shape or not base.random


def _add_weights(
    workspace: Workspace, grid: Grid, family: Family, children: Ints | None = None
) -> None:
    logs, faulty = grid.values, grid.values == np.inf
    if grid.faults is not None:
        faulty |= grid.faults != 0
    if children is not None:
        # A conditional that does not sum to 1 has lost weight outside its variable's type.
        with np.errstate(all="ignore"):
            totals = np.exp(logs).reshape(len(logs), -1, grid.shape[-1]).sum(axis=-1)
        faulty |= ~(np.abs(totals - 1) < 1e-6).repeat(grid.shape[-1], axis=1)
    if faulty.any():
        _suspect(workspace, grid, faulty, family)
        logs = np.where(faulty, 0.0, logs)
    if isinstance(family, Weight) and not logs.any():
        return  # a weight of 1 would only tie its elements together
    functional = children is not None and isinstance(family, Definition)
    workspace.add_factors(grid.scope, logs, -1 if children is None else children, functional)


def _suspect(workspace: Workspace, grid: Grid, faulty: Bools, family: Family | None) -> None:
    describe = partial(_describe, workspace, grid, family)
    if not grid.shape:
        raise describe(int(faulty.argmax()), 0)
    workspace.suspects.append(Suspect(grid, faulty, describe))


def _describe(
    workspace: Workspace, grid: Grid, family: Family | None, row: int, entry: int
) -> Error:
    graph = workspace.graph
    defined = family.variable if isinstance(family, Draw | Definition) else None
    width = grid.shape[-1] if defined and grid.shape else 1
    siblings = range(entry - entry % width, entry - entry % width + width)
    error = next(filter(None, (grid.error(row, at) for at in (entry, *siblings))), None)
    if error is None and (not defined or np.inf in grid.values[row % len(grid.values), siblings]):
        error = ModelError("this weight is infinite")
    elif error is None and defined:
        hint = "widen its type" + ", or say Truncated" * isinstance(family, Draw)
        error = ModelError(f"{defined.name} can take a value outside its type", hint=hint)
    assert error
    settings = []
    for element, state in zip(grid.scope[row], position_in(grid.shape, entry), strict=True):
        if (
            element < graph.element_count
            and (variable := graph.variable_of(element)) is not defined
        ):
            number = workspace.space.numbers(element, np.array(state))
            shown = (
                spell(variable.domain.states[state]) if variable.domain.finite else f"{number:g}"
            )
            settings.append(f"{variable.element_name(element)} = {shown}")
    span = family.span if family else None
    when = f" (when {listing(settings)})" if settings else ""
    return type(error)(error.message + when, error.span or span, error.hint)
