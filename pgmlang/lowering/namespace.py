"""The names that a query may use."""

import threading
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from pgmlang.base.digraph import reached
from pgmlang.base.errors import EvidenceError, near_miss
from pgmlang.base.source import Span
from pgmlang.expr.nodes import Expr, Random
from pgmlang.graph.domain import Domain
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Definition
from pgmlang.graph.queries import Query, Target
from pgmlang.graph.variables import Variable

if TYPE_CHECKING:
    from pgmlang.lowering.queries import QueryReader
    from pgmlang.semantics.scope import Scope

# Finds the type of the values that a computed target can take. It needs the layers above this one.
FindStates = Callable[[FactorGraph, Target], Domain]


class Namespace:
    """A graph's variables and, if it came from text, that file's other names."""

    def __init__(
        self, graph: FactorGraph, scope: "Scope | None", find_states: FindStates | None = None
    ) -> None:
        self._find_states = find_states
        self.graph = graph
        self._scope = scope
        self._lock = threading.Lock()

    @staticmethod
    def of_graph(graph: FactorGraph) -> "Namespace":
        return Namespace(graph, None)

    @cached_property
    def reader(self) -> "QueryReader":
        # Only here, since a network with plain evidence needs no parser.
        from pgmlang.lowering.queries import QueryReader

        return QueryReader(self, self._scope)

    def query(self, text: str) -> Query:
        with self._lock:
            return self.reader.query_of_text(text)

    def target(self, text: str) -> Target:
        """A variable by its exact name, or a part of one as a query would write it."""
        if variable := self.graph.by_name.get(text):
            return Target.whole(variable)
        if not any(mark in text for mark in "[`.") and not self._is_named(text):
            hint = near_miss(text, self.graph.by_name)
            raise EvidenceError(f"{self.graph.name} has no variable '{text}'", hint=hint)
        with self._lock:
            return self.reader.target_of_text(text)

    def _is_named(self, text: str) -> bool:
        return bool(self._scope and self._scope.owner(text))

    def states_of(self, target: Target) -> Domain:
        return (
            self._find_states(self.graph, target) if self._find_states else target.variable.domain
        )

    def check_observable(self, target: Target, span: Span | None = None) -> None:
        """Refuse evidence that a continuous deterministic value would meet with probability 0."""
        if target.variable.role == "deterministic" and self.is_continuous(target.variable.node):
            raise unobservable(target.name, span)

    def is_continuous(self, root: Expr) -> bool:
        """Whether a value varies smoothly with some continuous variable."""
        return any(map(_is_free, self.sources_of(root, smoothly=True)))

    def sources_of(self, root: Expr, smoothly: bool = False) -> Iterator[Variable]:
        """The variables that a value reads, directly or through deterministic ones."""

        def counts(node: Expr) -> bool:
            return node.random and (node.kind == "real" or not smoothly)

        def parts(node: Expr) -> Iterator[Expr]:
            return filter(counts, self._definitions.get(node, node.children))

        found = reached(filter(counts, [root]), parts)
        return (self.graph.by_name[node.name] for node in found if isinstance(node, Random))

    @cached_property
    def _definitions(self) -> dict[Expr, list[Expr]]:
        found: dict[Expr, list[Expr]] = {}
        for family in self.graph.families:
            if isinstance(family, Definition):
                found.setdefault(family.variable.node, []).append(family.value)
        return found


def is_wholly_observed(variable: Variable) -> bool:
    values = variable.values
    return variable.role == "data" and values is not None and not np.isnan(values).any()


def _is_free(variable: Variable) -> bool:
    return variable.role != "deterministic" and not is_wholly_observed(variable)


def unobservable(name: str, span: Span | None) -> EvidenceError:
    return EvidenceError(
        f"{name} is continuous and deterministic, so it cannot be observed",
        span,
        "add noise: observe a variable drawn around it, such as y ~ Normal(value, 0.01)",
    )
