"""The rules that hold element by element, so that only a lowered graph can be checked for them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

import numpy as np

from pgmlang.base.arrays import Bools, Ints, join
from pgmlang.base.errors import DataError, Error, ModelError, raise_all
from pgmlang.graph.dependencies import Dependencies, body_of, variables_read
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Definition, Draw, Weight, defined_elements, rows_of
from pgmlang.graph.variables import Variable


def validate(graph: FactorGraph) -> None:
    """Raise every fault in what is not random, in the definitions and in their order."""
    errors: list[Error] = []
    dependencies = Dependencies(graph.element_count)
    for family in (*graph.families, *graph.evidence.weights):
        try:
            dependencies.add(family)
        except Error as error:
            error.span = error.span or family.span
            errors.append(error)
    raise_all(errors)
    definitions = defaultdict(list)
    for family in graph.families:
        if not isinstance(family, Weight):
            definitions[family.variable].append(family)
    for variable, families in definitions.items():
        errors += _definition_errors(variable, families, dependencies)
    raise_all(errors)
    if _variables_in_a_cycle(definitions):
        _refuse_cycle(graph, dependencies)


def _definition_errors(
    variable: Variable, families: Sequence[Draw | Definition], dependencies: Dependencies
) -> Iterator[Error]:
    defined = [defined_elements(family, rows_of(family)).ravel() for family in families]
    counts = np.bincount(join(defined) - variable.first, minlength=variable.size)
    if counts.max(initial=0) > 1:
        element = variable.first + int(counts.argmax())
        places = [f for f, ids in zip(families, defined, strict=True) if (ids == element).any()]
        also = f"it is also defined at {places[0].span}" if places[1:] else "the loop repeats it"
        message = f"{variable.element_name(element)} is defined more than once"
        yield ModelError(message, places[-1].span, also)
    elif variable.role == "data":
        assert variable.values is not None
        gaps = (counts == 0) & np.isnan(variable.values).ravel()
        if gaps.any() and len(read := _read_among(gaps, variable, dependencies)):
            yield DataError(
                f"{variable.element_name(int(read[0]))} is missing, and the model reads it",
                variable.span,
                "fill it in, give it a distribution with ~, or guard it with missing(...)",
            )
    elif variable.role != "param" and counts.any() and not counts.all():
        name = variable.element_name(variable.first + int(counts.argmin()))
        message = f"{name} has no definition, though other elements of {variable.name} do"
        yield ModelError(message, variable.span or families[0].span, f"add `{name} ~ ...`")


def _read_among(chosen: Bools, variable: Variable, dependencies: Dependencies) -> Ints:
    return np.intersect1d(variable.first + np.flatnonzero(chosen), join(dependencies.targets))


def _variables_in_a_cycle(definitions: dict[Variable, list[Draw | Definition]]) -> bool:
    reads = {
        variable.node: [read for family in families for read in variables_read(body_of(family))]
        for variable, families in definitions.items()
    }
    try:
        TopologicalSorter(reads).prepare()
    except CycleError:
        return True
    return False


def _refuse_cycle(graph: FactorGraph, dependencies: Dependencies) -> None:
    cycle = dependencies.digraph().cycle()
    if not cycle:
        return
    elements = [node for node in cycle if node < graph.element_count]
    start = elements.index(min(elements))
    names = [graph.element_name(e) for e in (elements[start:] + elements[:start])[:7]]
    chain = " needs ".join([*names[:6], *["..."] * (len(names) > 6), names[0]])
    family = next(f for f, nodes in dependencies.row_nodes.items() if np.isin(nodes, cycle).any())
    raise ModelError(
        f"these definitions go round in a circle: {chain}",
        family.span,
        "state a relation that has no direction with factor or energy",
    )
