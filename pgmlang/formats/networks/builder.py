"""Assembling a Bayesian network from the named parts that a reader finds."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pgmlang.base.arrays import starts_of
from pgmlang.base.errors import ModelError, near_miss
from pgmlang.base.source import Span
from pgmlang.formats.networks import checks
from pgmlang.formats.networks.network import WRITTEN_TOLERANCE, Network
from pgmlang.graph.domain import Domain
from pgmlang.graph.tables import Scopes

FLOAT_BYTES = 8


class Conditional:
    """A variable's table, whose size is known before its numbers are."""

    def __init__(
        self, name: str, parents: list[int], domains: list[Domain], row_count: int, span: Span
    ) -> None:
        self.name = name
        self.parents = parents
        *self.parent_domains, self.domain = domains
        self.row_count = row_count
        self.row_length = len(self.domain.states)
        self.span = span
        self.packed = b""

    def fill(self, packed: bytes, span: Span, child_slowest: bool = False) -> None:
        """Take all the numbers, as packed floats."""
        found, needed = len(packed) // FLOAT_BYTES, self.row_count * self.row_length
        if found != needed:
            raise ModelError(
                f"the table of '{self.name}' has {found:,} numbers but needs {needed:,}", span
            )
        if child_slowest and self.row_count > 1:
            packed = np.frombuffer(packed).reshape(self.row_length, -1).T.tobytes()
        self.packed = packed


class Builder:
    """Takes every variable, then every table, and checks each as it comes."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._numbers: dict[str, int] = {}
        self._domains: list[Domain] = []
        self._spans: list[Span] = []
        self._shared_domains: dict[tuple[str, ...], Domain] = {}
        self._tables: dict[int, Conditional] = {}
        self._of_kind: dict[str, set[int]] = defaultdict(set)
        self._entries = 0

    def add_variable(self, name: str, states: Sequence[str], span: Span) -> None:
        if not name:
            raise ModelError("this variable has no name", span)
        if name in self._numbers:
            earlier = self._spans[self._numbers[name]].line
            raise ModelError(f"'{name}' is already declared, on line {earlier}", span)
        states = tuple(states)
        if states not in self._shared_domains:
            if not states:
                raise ModelError(f"'{name}' has no states", span)
            if len(set(states)) < len(states):
                raise ModelError(f"'{name}' has the state '{_repeated(states)}' twice", span)
            self._shared_domains[states] = Domain("labels", states)
        self._numbers[name] = len(self._domains)
        self._domains.append(self._shared_domains[states])
        self._spans.append(span)

    def add_table(
        self, name: str, parents: Sequence[str], span: Span, kind: str = "cpt"
    ) -> Conditional:
        """Make room for a "cpt", "deterministic" or "noisymax" table, for the caller to fill."""
        try:
            scope = [self._numbers[member] for member in (*parents, name)]
        except KeyError as error:
            unknown = error.args[0]
            role = "has a table" if unknown == name else f"is a parent of '{name}'"
            hint = near_miss(unknown, self._numbers)
            raise ModelError(f"'{unknown}' {role} but is not declared", span, hint) from None
        child = scope[-1]
        if child in self._tables:
            earlier = self._tables[child].span.line
            raise ModelError(f"'{name}' already has a table, on line {earlier}", span)
        if len(set(scope)) < len(scope):
            twice = _repeated([*parents, name])
            fault = "is its own parent" if twice == name else f"has the parent '{twice}' twice"
            raise ModelError(f"'{name}' {fault}", span)
        domains = [self._domains[member] for member in scope]
        *sizes, size = [len(domain.states) for domain in domains]
        noisy = kind == "noisymax"
        row_count = sum(sizes) + 1 if noisy else math.prod(sizes)
        self._entries += row_count * size
        checks.check_size(f"the table of '{name}'", 0 if noisy else len(scope), self._entries, span)
        self._of_kind[kind].add(child)
        self._tables[child] = Conditional(name, scope[:-1], domains, row_count, span)
        return self._tables[child]

    def finish(self, rows_are_counts: bool = False) -> Network:
        if not self._numbers:
            raise ModelError(f"{self._source} declares no variables")
        for name, variable in self._numbers.items():
            if variable not in self._tables:
                raise ModelError(f"'{name}' has no table", self._spans[variable])
        tables = [self._tables[variable] for variable in range(len(self._numbers))]
        network = Network(
            self._source,
            "bayesian",
            list(self._numbers),
            self._domains,
            Scopes.of([[*table.parents, child] for child, table in enumerate(tables)]),
            starts_of(np.array([table.row_count * table.row_length for table in tables])),
            np.frombuffer(b"".join([table.packed for table in tables])),
            self._of_kind["noisymax"],
            self._of_kind["deterministic"],
        )
        span_of = [table.span for table in tables].__getitem__
        checks.check_acyclic(network, span_of)
        checks.check_weights(network, span_of)
        checks.check_row_sums(network, math.inf if rows_are_counts else WRITTEN_TOLERANCE, span_of)
        return network.normalised(WRITTEN_TOLERANCE) if rows_are_counts else network


def _repeated(names: Sequence[str]) -> str:
    last = {name: position for position, name in enumerate(names)}
    return next(name for position, name in enumerate(names) if last[name] != position)
