"""New graphs from old: intervention and pruning."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from pgmlang.base.arrays import Bools, Floats
from pgmlang.base.errors import EvidenceError
from pgmlang.expr.build import constant, gather, loop_over, with_variables
from pgmlang.expr.evaluate import DTYPES
from pgmlang.expr.nodes import Data, Expr, Random, Symbol
from pgmlang.graph.dependencies import Dependencies, body_of, variables_read
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import (
    Definition,
    Draw,
    Family,
    Weight,
    defined_elements,
    restricted,
)
from pgmlang.graph.queries import Setting, Target
from pgmlang.graph.tables import Tables
from pgmlang.graph.variables import Variable


def intervened(graph: FactorGraph, settings: Sequence[Setting]) -> FactorGraph:
    """The graph in which each target is defined as its value."""
    forced = np.zeros(graph.element_count, bool)
    added: list[Family] = []
    for setting in settings:
        numbers = np.broadcast_to(setting.numbers, setting.target.elements.shape)
        elements = setting.target.elements[~np.isnan(numbers)]
        if forced[elements].any():
            raise EvidenceError(f"`do` sets {setting.target.name} twice", setting.span)
        forced[elements] = True
        added.append(_constant_definition(setting, numbers))
    changed = {setting.target.variable for setting in settings}
    known = {
        setting.target.variable.node: constant(float(setting.numbers))
        for setting in settings
        if setting.target.variable.domain.kind == "real" and not setting.target.variable.axes
        if forced[setting.target.variable.first]
    }
    families: list[Family] = []
    for family in map(_by_element, graph.families):
        family = _with_values(family, known)
        if not isinstance(family, Weight) and family.variable in changed:
            hit = forced[defined_elements(family)]
            if (hit.any(axis=1) != hit.all(axis=1)).any():
                message = f"`do` must set the whole of one draw of {family.variable.name}"
                raise EvidenceError(message, family.span)
            family = restricted(family, ~hit[:, 0])
        families.append(family)
    tables = graph.tables and _without_definitions(graph, graph.tables, forced)
    return replace(graph, families=(*families, *added), tables=tables)


def _with_values(family: Family, known: Mapping[Random, Expr]) -> Family:
    """A coefficient that `do` fixes is a number, so that what it multiplies stays linear."""
    if not known or known.keys().isdisjoint(variables_read(body_of(family))):
        return family
    if isinstance(family, Draw):
        return replace(family, law=family.law.rewritten(lambda a, _: with_variables(a, known)))
    return replace(family, value=with_variables(family.value, known))


def _constant_definition(setting: Setting, numbers: Floats) -> Definition:
    variable, chosen = setting.target.variable, ~np.isnan(numbers)
    row = Symbol("", int(chosen.sum()))
    flat = setting.target.elements[chosen] - variable.first
    positions = np.unravel_index(flat, variable.shape) if variable.axes else ()
    indices = tuple(gather(Data("", axis), [row]) for axis in positions)
    values = Data("", numbers[chosen].astype(DTYPES[variable.domain.number_kind]))
    return Definition((loop_over(row),), variable, indices, gather(values, [row]), setting.span)


def _without_definitions(graph: FactorGraph, tables: Tables, forced: Bools) -> Tables:
    for element in np.setdiff1d(np.flatnonzero(forced), tables.defined):
        name = graph.element_name(int(element))
        message = f"{name} has no distribution of its own for `do` to replace"
        raise EvidenceError(message, hint="in an undirected model, use `given`")
    return tables.take(np.flatnonzero((tables.defined < 0) | ~forced[tables.defined]))


def with_replicas(
    graph: FactorGraph, targets: Sequence[Target], observed: Bools
) -> tuple[FactorGraph, list[Target]]:
    """The graph with a second, unobserved draw of each observed target, and targets for those."""
    drawn = graph.defined.copy()
    for family in graph.families:
        if isinstance(family, Definition):  # computed again, it would have the same value
            drawn[defined_elements(family)] = False
    replaced = []
    for target in targets:
        redrawn = observed[target.elements] & drawn[target.elements]
        if redrawn.any() and not _is_pinned_path(graph, target, observed):
            first = graph.element_count
            graph = _with_replica(graph, target.variable)
            shifted = target.elements + redrawn * (first - target.variable.first)
            target = replace(target, elements=np.asarray(shifted))
        replaced.append(target)
    return graph, replaced


def _is_pinned_path(graph: FactorGraph, target: Target, observed: Bools) -> bool:
    """Whether it is a hidden array with some elements known, which its draws must pass through."""
    variable = target.variable
    if variable.role == "data" or observed[target.elements].all():
        return False
    return any(variable.node in variables_read(body_of(family)) for family in graph.families)


def _with_replica(graph: FactorGraph, original: Variable) -> FactorGraph:
    # As a `data` variable with no values, the elements that have no definition count for nothing.
    replica = replace(
        original, first=graph.element_count, role="data", top_level=False, values=None
    )
    copies = tuple(
        replace(family, variable=replica)
        for family in graph.families
        if not isinstance(family, Weight) and family.variable is original
    )
    tables = graph.tables
    if tables is not None:
        factors = np.append(np.arange(len(tables)), np.flatnonzero(tables.child == original.first))
        sizes = np.append(tables.sizes, len(original.domain.states))
        tables, count = replace(tables.take(factors), sizes=sizes), len(tables)
        copied = tables.scopes.elements[tables.scopes.start[count] :]
        copied[copied == original.first] = tables.child[count:] = replica.first
    variables = (*graph.variables, replica)
    return replace(graph, variables=variables, families=graph.families + copies, tables=tables)


def pruned(graph: FactorGraph, wanted: Bools, reader: Expr | None) -> tuple[FactorGraph, Bools]:
    """The graph without the definitions that sum out to 1, and the elements that are left.

    `wanted` marks what is observed or asked about, and `reader` reads more that is asked about.
    """
    families = [_by_element(family) for family in graph.families]
    dependencies = Dependencies(graph.element_count, families)
    roots = [dependencies.add_reader(reader)] if reader else []
    needed = np.zeros(dependencies.count, bool)
    if graph.tables is not None:
        members, children = (
            graph.tables.scopes.elements,
            graph.tables.child[graph.tables.scopes.owners],
        )
        dependencies.link(children[children >= 0], members[children >= 0])
        roots += members[children < 0].tolist()
    needed[: len(wanted)] = wanted
    needed[roots] = True
    for family in families:
        if isinstance(family, Weight):
            needed[dependencies.row_nodes[family]] = True
    needed = dependencies.digraph().reachable(needed)
    masks = ((family, needed[dependencies.row_nodes[family]]) for family in families)
    kept = tuple(restricted(family, mask) for family, mask in masks if mask.any())
    tables = graph.tables
    if tables is not None:
        tables = tables.take(np.flatnonzero((tables.child < 0) | needed[tables.child]))
    left = needed[: graph.element_count]
    for family in kept:
        if isinstance(family, Draw) and family.law.shape:  # a vector is kept whole
            left[defined_elements(family)] = True
    return replace(graph, families=kept, tables=tables, dropped=~left), left


def _by_element(family: Family) -> Family:
    return family.by_element if isinstance(family, Definition) else family
