"""A network from the explicit tables of a .pgm model."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.base.errors import ModelError
from pgmlang.formats.networks.checks import check_size, parents_first
from pgmlang.formats.networks.network import MAX_ENTRIES, MAX_SCOPE, Network
from pgmlang.formats.networks.words import without_rounding_noise
from pgmlang.graph.domain import Domain
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.tables import Scopes, Tables

_LARGEST_MERGED = 10_000  # entries; an inner variable stays a node if its going needs more
_LARGEST_LOG = 700.0  # about that of the largest float

_Table = tuple[list[int], Floats]  # a scope, and weights with an axis for each of its elements


def network_of(
    graph: FactorGraph, tables: Tables, domains: Mapping[int, Domain], bayesian: bool
) -> Network:
    """The elements that have `domains` as nodes, those of top-level variables first.

    In a Bayesian network the others are summed out wherever the tables stay small.
    """
    names = _node_names(graph, list(domains))
    shown = [e for e in domains if e < graph.element_count and graph.variable_of(e).top_level]
    inner = set(domains) - set(shown)
    entries = tables.scopes.entries(tables.sizes).sum()
    check_size(graph.name, tables.scopes.lengths.max(initial=0), entries, None)
    if bayesian:
        conditionals = _conditionals(tables, names)
        _merge_inner(conditionals, inner, len(tables.sizes))
        nodes = shown + sorted(inner & conditionals.keys())
        factors = [conditionals[node] for node in nodes]
    else:
        nodes, factors = shown + sorted(inner), _weights(graph, tables)
    numbers = {node: number for number, node in enumerate(nodes)}
    defined = set(tables.child[tables.functional].tolist())
    network = Network.of(
        graph.name,
        "bayesian" if bayesian else "markov",
        [names[node] for node in nodes],
        [domains[node] for node in nodes],
        [[numbers[element] for element in scope] for scope, _ in factors],
        [weights for _, weights in factors],
    )
    if bayesian:
        network = network.normalised()
        network.deterministic = {
            numbers[n] for n in defined & numbers.keys() if network.certain[numbers[n]]
        }
    network.values = without_rounding_noise(network.values)
    return network


def _node_names(graph: FactorGraph, elements: Sequence[int]) -> dict[int, str]:
    """A top-level scalar keeps its name; the rest get ones that every format holds: `x_3_low`."""
    names = {v.first: v.name for v in graph.variables if v.top_level and not v.axes}
    taken = set(names.values())
    for element in elements:
        if element not in names:
            own = element < graph.element_count
            name = graph.element_name(element) if own else f"step_{element - graph.element_count}"
            name = re.sub(r"\W+", "_", re.sub(r"-(?=\d)", "minus", name.removesuffix("]")))
            while name in taken:
                name += "_"
            taken.add(name)
            names[element] = name
    return {element: names[element] for element in elements}


def _weights(graph: FactorGraph, tables: Tables) -> list[_Table]:
    if (abs(tables.logs[tables.logs > -np.inf]) > _LARGEST_LOG).any():
        raise ModelError(
            f"{graph.name} has a weight too large or too small to write as a number",
            hint=f"shift or scale its energies to within {_LARGEST_LOG:g} of 0",
        )
    return [(tables.scopes[f].tolist(), np.exp(tables.table(f))) for f in range(len(tables))]


def _conditionals(tables: Tables, names: Mapping[int, str]) -> dict[int, _Table]:
    """One table for each element, which is the last of its scope."""
    parts = {element: [([element], np.ones(tables.sizes[element]))] for element in names}
    for factor in np.flatnonzero(tables.child >= 0).tolist():
        part = tables.scopes[factor].tolist(), np.exp(tables.table(factor))
        parts[int(tables.child[factor])].append(part)
    conditionals, entries = {}, 0
    for child, factors in parts.items():
        parents = dict.fromkeys(e for scope, _ in factors for e in scope if e != child)
        scope = [*parents, child]
        entries += math.prod(tables.sizes[scope].tolist())
        check_size(f"the table of '{names[child]}'", len(scope), entries, None)
        conditionals[child] = scope, _product(factors, scope)
    return conditionals


def _merge_inner(conditionals: dict[int, _Table], inner: set[int], count: int) -> None:
    """Sum each inner element into its children, if it has just one or is a function."""
    children: dict[int, set[int]] = {element: set() for element in conditionals}
    for child, (scope, _) in conditionals.items():
        for parent in scope[:-1]:
            children[parent].add(child)
    scopes = Scopes.of([scope for scope, _ in conditionals.values()])
    order = parents_first(scopes, np.array(list(conditionals)), count)
    # A second pass takes the elements that the first left with a single child.
    for element in [e for e in [*reversed(order), *order] if e in inner]:
        if element not in conditionals:
            continue
        own = conditionals[element]
        if len(children[element]) > 1 and (np.count_nonzero(own[1], axis=-1) > 1).any():
            continue
        merged = {child: _summed(own, conditionals[child]) for child in children[element]}
        if all(merged.values()):
            conditionals.update({child: table for child, table in merged.items() if table})
            for parent in conditionals.pop(element)[0][:-1]:
                children[parent].remove(element)
                children[parent].update(merged)


def _summed(inner: _Table, child: _Table) -> _Table | None:
    """The child's table with the inner element's parents in its place, unless that is too large."""
    (*parents, element), at = inner[0], child[0].index(inner[0][-1])
    scope = list(dict.fromkeys([*child[0][:at], *parents, *child[0][at + 1 :]]))
    sizes = dict(zip(inner[0] + child[0], inner[1].shape + child[1].shape, strict=True))
    entries = math.prod(sizes[member] for member in scope)
    too_large = entries > max(_LARGEST_MERGED, child[1].size) or len(scope) > MAX_SCOPE
    if too_large or entries * sizes[element] > MAX_ENTRIES:
        return None
    return scope, _product([inner, child], [element, *scope]).sum(axis=0)


def _product(tables: Sequence[_Table], scope: list[int]) -> Floats:
    return reduce(np.multiply, [_spread(table, scope) for table in tables])


def _spread(table: _Table, scope: list[int]) -> Floats:
    """A table's weights, ready to broadcast over a wider scope."""
    own, weights = table
    absent = [axis for axis, element in enumerate(scope) if element not in own]
    return np.expand_dims(weights.transpose([own.index(e) for e in scope if e in own]), absent)
