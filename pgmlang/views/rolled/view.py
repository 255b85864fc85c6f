"""Rolls a model that has a statement for each element into one with arrays and plates.

Every view costs a little for each family and next to nothing for each row, so a thousand like
statements are read, and compiled, in the time of one.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from pgmlang.base.arrays import Array, Bools
from pgmlang.expr.build import constant, gather, loop_over, rebuild, with_variables
from pgmlang.expr.nodes import Data, Expr, Random, Symbol
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Family, Weight, mapped
from pgmlang.graph.queries import Evidence, Target
from pgmlang.graph.variables import Axis, Variable
from pgmlang.views.rolled.outlines import Outline

T = TypeVar("T")

FEWEST_ALIKE = 4
_LARGEST_MEMBER = 16  # elements; a longer array may be a sequence, whose time must stay first
_GENERATIONS = 2  # of ancestors that must be alike as well


@dataclass(eq=False)
class Bundle(Variable):
    """Like variables along a new first axis. Their elements keep their names."""

    members: Sequence[Variable] = field(default=(), repr=False)

    @property
    def names(self) -> list[str]:
        return [member.name for member in self.members]

    def element_name(self, element: int) -> str:
        position, within = divmod(element - self.first, self.members[0].size)
        member = self.members[position]
        return member.element_name(member.first + within)


class Rolled:
    """The same density as another graph's, with `ids` for that graph's elements.

    Samplers treat an array as one block, so unless `observed` is None a bundle holds only
    variables that play one part in the model. Tables need no more than a common type.
    """

    def __init__(self, graph: FactorGraph, observed: Bools | None) -> None:
        outlines = [Outline(family) for family in graph.families]
        self.ids = np.empty(graph.element_count, np.int64)
        self._homes: dict[Random, tuple[Variable, int | None]] = {}
        parts = _parts(graph, outlines, observed)
        variables: list[Variable] = []
        for alike in _grouped(graph.variables, lambda variable: parts[variable.node]):
            for members in _together(alike):
                first = variables[-1].first + variables[-1].size if variables else 0
                variables.append(self._house(members, first))
        evidence = Evidence((), self.weights(graph.evidence.weights))
        families = self._families(outlines)
        self.graph = FactorGraph(graph.name, tuple(variables), families, evidence=evidence)

    def _house(self, members: Sequence[Variable], first: int) -> Variable:
        one, bundled = members[0], len(members) > 1
        home = replace(one, first=first)
        if bundled:
            name, axes = f"{one.name} to {members[-1].name}", (Axis(len(members)), *one.axes)
            values = None if one.values is None else np.array([each.values for each in members])
            home = Bundle(
                name, one.domain, first, axes, one.role, one.top_level, one.span, values, members
            )
        for position, member in enumerate(members):
            self._homes[member.node] = home, position if bundled else None
        firsts = np.array([member.first for member in members])
        self.ids[(firsts[:, None] + np.arange(one.size)).ravel()] = home.ids.ravel()
        return home

    def target(self, target: Target) -> Target:
        home = self._homes[target.variable.node][0]
        return Target(target.name, home, np.asarray(self.ids[target.elements]), target.axes)

    def expression(self, root: Expr) -> Expr:
        stand_ins = {
            node: gather(home.node, [] if position is None else [constant(position)])
            for node, (home, position) in self._homes.items()
        }
        return with_variables(root, stand_ins)

    def weights(self, weights: Sequence[Weight]) -> tuple[Weight, ...]:
        rolled = self._families([Outline(weight) for weight in weights])
        return tuple(family for family in rolled if isinstance(family, Weight))

    def _families(self, outlines: Sequence[Outline]) -> tuple[Family, ...]:
        def kind(outline: Outline) -> Hashable:
            return outline.form, *(self._homes[node][0] for node in outline.variables)

        groups = (some for alike in _grouped(outlines, kind) for some in _together(alike))
        return tuple(map(self._family, groups))

    def _family(self, alike: Sequence[Outline]) -> Family:
        first, row = alike[0], Symbol("", len(alike))
        done: dict[Expr, Expr] = {}
        for numbers in zip(*(outline.numbers for outline in alike), strict=True):
            column = np.array([number.value for number in numbers])
            done[numbers[0]] = numbers[0] if _is_steady(column) else _by_row(column, row)
        positions: dict[Random, tuple[Expr, ...]] = {}
        for nodes in zip(*(outline.variables for outline in alike), strict=True):
            home, position = self._homes[nodes[0]]
            column = np.array([self._homes[node][1] for node in nodes])
            positions[nodes[0]] = () if position is None else (_by_row(column, row),)
            done[nodes[0]] = gather(home.node, positions[nodes[0]])

        def rewrite(node: Expr) -> Expr:
            if node not in done:
                children = [rewrite(child) for child in node.children]
                done[node] = rebuild(node, children) if children else node
            return done[node]

        family = mapped(first.family, rewrite)
        plate = (loop_over(row), *family.plate) if len(alike) > 1 else family.plate
        if isinstance(family, Weight):
            return replace(family, plate=plate)
        node = family.variable.node
        indices = *positions[node], *family.indices
        return replace(family, plate=plate, variable=self._homes[node][0], indices=indices)


def _parts(
    graph: FactorGraph, outlines: Sequence[Outline], observed: Bools | None
) -> dict[Random, int]:
    """A number for each variable, which those that may share a bundle have in common."""
    definitions: dict[Random, list[Outline]] = defaultdict(list)
    read: set[Random] = set()
    for outline in outlines:
        defines = not isinstance(outline.family, Weight)
        read.update(outline.variables[defines:])
        if defines:
            definitions[outline.variables[0]].append(outline)
    particular = {v.node for v in graph.variables if observed is not None or not v.domain.finite}

    def outward(variable: Variable) -> Hashable:
        node, own = variable.node, slice(variable.first, variable.first + variable.size)
        if variable.role == "param" or not 0 < variable.size <= _LARGEST_MEMBER:
            return variable
        traits = variable.domain, variable.axes, variable.role, variable.top_level
        traits += variable.values is None, node in definitions  # type: ignore[assignment]
        if node not in particular:
            return traits
        forms = (outline.form for outline in definitions.get(node, ()))
        return *traits, observed is not None and observed[own].all(), node in read, *forms

    def ancestry(node: Random) -> Hashable:
        own = definitions.get(node, ()) if node in particular else ()
        return parts[node], *(parts[parent] for outline in own for parent in outline.variables)

    parts = _numbered({variable.node: outward(variable) for variable in graph.variables})
    for _ in range(_GENERATIONS if particular else 0):
        parts = _numbered({node: ancestry(node) for node in parts})
    return parts


def _numbered(keys: dict[Random, Hashable]) -> dict[Random, int]:
    numbers: dict[Hashable, int] = {}
    return {node: numbers.setdefault(key, len(numbers)) for node, key in keys.items()}


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> Iterable[list[T]]:
    groups: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups.values()


def _together(alike: list[T]) -> list[list[T]]:
    return [alike] if len(alike) >= FEWEST_ALIKE else [[item] for item in alike]


def _is_steady(column: Array) -> bool:
    return bool((column == column[0]).all())


def _by_row(column: Array, row: Symbol) -> Expr:
    """Integers that count evenly stay symbolic, so that a chain is still seen to be one."""
    if _is_steady(column):
        return constant(column[0])
    if column.dtype.kind == "i" and column.ndim == 1 and _is_steady(steps := np.diff(column)):
        return int(steps[0]) * row + int(column[0])
    return gather(Data("", column), [row])
