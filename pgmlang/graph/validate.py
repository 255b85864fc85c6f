"""The rules that hold element by element, so that only a lowered graph can be checked for them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Bools, Ints, join
from pgmlang.base.digraph import reached
from pgmlang.base.errors import DataError, Error, ModelError, blaming
from pgmlang.graph.dependencies import Dependencies, body_of, variables_read
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Definition, Family, Weight, defined_elements
from pgmlang.graph.regular import plainly_acyclic, plainly_sound
from pgmlang.graph.variables import Variable


class Fault(NamedTuple):
    error: Error
    variable: Variable | None  # the one whose definitions are at fault, if it is just one's


def faults_of(graph: FactorGraph) -> list[Fault]:
    """Every fault in what is not random, in the definitions and in their order."""
    faults = []
    definitions = defaultdict(list)
    for family in (*graph.families, *graph.evidence.weights):
        try:
            with blaming(family.span):
                if not plainly_sound(family):
                    Dependencies(graph.element_count, [family])
                if not isinstance(family, Weight):
                    definitions[family.variable].append((family, defined_elements(family).ravel()))
        except Error as error:
            faults.append(Fault(error, None if isinstance(family, Weight) else family.variable))
    broken = {fault.variable for fault in faults}
    for variable, pairs in definitions.items():
        # Which missing cells are read can be told only if every statement can be evaluated.
        if variable not in broken and not (broken and variable.role == "data"):
            errors = _definition_errors(graph, variable, *zip(*pairs, strict=True))
            faults += [Fault(error, variable) for error in errors]
    broken = {fault.variable for fault in faults}
    defining = [f for f in graph.families if not isinstance(f, Weight) and f.variable not in broken]
    if not plainly_acyclic([f.by_element if isinstance(f, Definition) else f for f in defining]):
        cycles = _cycle_errors(graph, Dependencies(graph.element_count, defining))
        faults += [Fault(error, None) for error in cycles]
    return faults


def unaffected(graph: FactorGraph, broken: set[Variable]) -> FactorGraph | None:
    """The graph without what depends on `broken` variables, or None if a weight is among that.

    A weight may be what keeps another statement from a fault.
    """
    readers = defaultdict(list)
    for family in (*graph.families, *graph.evidence.weights):
        for node in variables_read(body_of(family)):
            readers[node].append(family)

    def defined_from(variable: Variable) -> list[Variable]:
        return [f.variable for f in readers[variable.node] if not isinstance(f, Weight)]

    lost = set(reached(broken, defined_from))
    if any(isinstance(family, Weight) for variable in lost for family in readers[variable.node]):
        return None
    kept = (f for f in graph.families if isinstance(f, Weight) or f.variable not in lost)
    return replace(graph, families=tuple(kept))


def _definition_errors(
    graph: FactorGraph, variable: Variable, families: Sequence[Family], defined: Sequence[Ints]
) -> Iterator[Error]:
    counts = np.bincount(join(list(defined)) - variable.first, minlength=variable.size)
    if counts.max(initial=0) > 1:
        element = variable.first + int(counts.argmax())
        places = [f for f, ids in zip(families, defined, strict=True) if (ids == element).any()]
        also = f"it is also defined at {places[0].span}" if places[1:] else "the loop repeats it"
        message = f"{variable.element_name(element)} is defined more than once"
        yield ModelError(message, places[-1].span, also)
    elif variable.role == "data":
        assert variable.values is not None
        if (endless := (counts > 0) & np.isinf(variable.values).ravel()).any():
            name = variable.element_name(variable.first + int(endless.argmax()))
            hint = "leave it missing, or state a bound on it with cdf(...) or survival(...)"
            message = f"{name} is infinite, and an observed value must be finite"
            yield DataError(message, variable.span, hint)
        gaps = (counts == 0) & np.isnan(variable.values).ravel()
        if gaps.any() and len(read := _read_among(gaps, variable, graph)):
            yield DataError(
                f"{variable.element_name(int(read[0]))} is missing, and the model reads it",
                variable.span,
                "fill it in, give it a distribution with ~, or guard it with missing(...)",
            )
    elif variable.role != "param" and counts.any() and not counts.all():
        name = variable.element_name(variable.first + int(counts.argmin()))
        message = f"{name} has no definition, though other elements of {variable.name} do"
        yield ModelError(message, variable.span or families[0].span, f"add `{name} ~ ...`")


def _read_among(chosen: Bools, variable: Variable, graph: FactorGraph) -> Ints:
    read = join(Dependencies(graph.element_count, graph.families + graph.evidence.weights).targets)
    return np.intersect1d(variable.first + np.flatnonzero(chosen), read)


def _cycle_errors(graph: FactorGraph, dependencies: Dependencies) -> Iterator[Error]:
    cycle = dependencies.digraph().cycle()
    if not cycle:
        return
    elements = [node for node in cycle if node < graph.element_count]
    start = elements.index(min(elements))
    names = [graph.element_name(e) for e in (elements[start:] + elements[:start])[:7]]
    chain = " needs ".join([*names[:6], *["..."] * (len(names) > 6), names[0]])
    family = next(f for f, nodes in dependencies.row_nodes.items() if np.isin(nodes, cycle).any())
    yield ModelError(
        f"these definitions go round in a circle: {chain}",
        family.span,
        "state a relation that has no direction with factor or energy",
    )
