"""Deterministic variables replaced by their definitions."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

import numpy as np

from pgmlang.base.digraph import reached
from pgmlang.expr.build import build, constant, gather, is_number, rebuild, substitute, switch
from pgmlang.expr.nodes import (
    Check,
    Constant,
    Data,
    Expr,
    Gather,
    Random,
    Switch,
    Symbol,
    plate_symbols,
)
from pgmlang.graph.dependencies import variables_read
from pgmlang.graph.families import Definition, Family, defined_elements, rows_of
from pgmlang.views.conjugate.reading import Indices, is_operation, with_reads

_DEEPEST = 60  # levels of an expression; a longer run of definitions stays stored


class Inliner:
    """`stored` has the variables that are left in place, such as recurrences."""

    def __init__(self, families: Sequence[Family]) -> None:
        self._definitions: dict[Random, list[Definition]] = {}
        for family in families:
            if isinstance(family, Definition):
                self._definitions.setdefault(family.variable.node, []).append(family.by_element)
        self._needs = {
            node: {read for definition in own for read in variables_read(definition.value)}
            for node, own in self._definitions.items()
        }
        self.defined = frozenset(self._definitions)
        self.stored = set(self.defined)
        self._elements: dict[Random, tuple[list[Symbol], Expr]] = {}
        for node in self._in_order():
            symbols = [Symbol("", size) for size in node.shape]
            element = self._element(node, symbols)
            if element.depth <= _DEEPEST:
                self._elements[node] = symbols, element
                self.stored.remove(node)

    def _in_order(self) -> list[Random]:
        """The defined variables that lead to no recurrence, each after those that it reads."""
        sorter = TopologicalSorter({node: own & self.stored for node, own in self._needs.items()})
        with suppress(CycleError):
            sorter.prepare()
        order: list[Random] = []
        while ready := sorter.get_ready():
            order += ready
            sorter.done(*ready)
        return order

    def behind(self, nodes: frozenset[Random]) -> set[Random]:
        """What the stored variables among these are computed from, at any remove."""
        direct = (read for node in nodes & self.stored for read in self._needs[node])
        return set(reached(direct, lambda node: self._needs.get(node, ())))

    def __call__(self, root: Expr) -> Expr:
        """`root`, reading no deterministic variable that is not stored."""
        return with_reads(root, self._read) if self._elements else root

    def _read(self, node: Random, indices: Indices) -> Expr | None:
        if node not in self._elements:
            return None
        if len(indices) < len(node.shape):
            size = node.shape[len(indices)]
            return build(size, lambda k: self._read(node, (*indices, k)) or node)
        symbols, element = self._elements[node]
        return substitute(element, dict(zip(symbols, indices, strict=True)))

    def _element(self, node: Random, at: list[Symbol]) -> Expr:
        definitions = self._definitions[node]
        only = definitions[0]
        direct = len(set(only.indices)) == len(at) and only.value.free <= set(only.indices)
        direct &= all(isinstance(index, Symbol) for index in only.indices)
        whole = sum(len(defined_elements(own)) for own in definitions) == math.prod(node.shape)
        if direct and whole and len(definitions) == 1:
            symbols = [index for index in only.indices if isinstance(index, Symbol)]
            return substitute(self(only.value), dict(zip(symbols, at, strict=True)))
        which = np.zeros(node.shape, np.int64)
        branches = [] if whole else [gather(node, at)]
        for definition in definitions:
            rows = rows_of(definition)
            places = defined_elements(definition, rows)[:, 0] - node.first
            which.flat[places] = len(branches)
            lookups: dict[Symbol, Expr] = {}
            for symbol in definition.value.free & plate_symbols(definition.plate):
                table = np.zeros(node.shape, np.int64)
                table.flat[places] = rows.column(symbol)
                lookups[symbol] = gather(Data("", table), at)
            branches.append(substitute(self(definition.value), lookups))
        return branches[0] if len(branches) == 1 else switch(gather(Data("", which), at), branches)


def unchecked(root: Expr, always: Callable[[Expr], bool]) -> Expr:
    """`root` without the checks on arguments, or those tests of a support that `always` hold."""
    done: dict[Expr, Expr] = {}

    def simplified(node: Expr) -> Expr:
        if isinstance(node, Check):
            return visit(node.value)
        outcomes: list[Expr]
        if isinstance(node, Gather) and isinstance(node.base, Constant) and node.base.shape == (2,):
            test, outcomes = node.indices[0], list(map(constant, node.base.value))
        elif isinstance(node, Switch):
            test, outcomes = node.selector, list(node.branches)
        else:
            test, outcomes = node, []
        if outcomes and test.kind == "bool" and is_number(outcomes[0], -np.inf):
            parts = test.children if is_operation(test, "and") else [test]
            if all(always(visit(part)) for part in parts):
                return visit(outcomes[1])
        return rebuild(node, [visit(child) for child in node.children])

    def visit(node: Expr) -> Expr:
        if node.children and node not in done:
            done[node] = simplified(node)
        return done.get(node, node)

    return visit(root)
