"""The one model that every network format is read into and written from."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import Bools, Floats, Ints, starts_of
from pgmlang.base.source import Span
from pgmlang.graph.domain import Domain, spell
from pgmlang.graph.tables import Scopes

MAX_ENTRIES = 50_000_000  # in all the tables of a network together
MAX_SCOPE = 60  # a table is an array with an axis for each variable
WRITTEN_TOLERANCE = 0.01 + 1e-12  # how far from 1 a row in a Bayesian network's file may sum
ROUNDING_TOLERANCE = 1e-12


class Network:
    """Finite variables and tables over them, with the numbers as they were written.

    Table `t` is `values[start[t]:start[t + 1]]`, in rows over the last variable of `scopes[t]`.
    The `kind` says what the tables mean:

    - "bayesian": table `v` is the distribution of variable `v`, once its rows are normalised. If
      `v` is in `noisy` it is a noisy-MAX: a row for each state of each parent, then the leak.
    - "directed": weights, each of which the file calls a distribution of its last variable.
    - "markov": weights.
    """

    def __init__(
        self,
        source: str,
        kind: str,
        names: Sequence[str],
        domains: Sequence[Domain],
        scopes: Scopes,
        start: Ints,
        values: Floats,
        noisy: Collection[int] = (),
        deterministic: Collection[int] = (),
    ) -> None:
        self.source = source
        self.kind = kind
        self.names = names
        self.domains = domains
        self.scopes = scopes
        self.start = start
        self.values = values
        self.noisy = noisy
        self.deterministic = deterministic  # declared so, and not merely a table of ones and zeros

    @staticmethod
    def of(
        source: str,
        kind: str,
        names: Sequence[str],
        domains: Sequence[Domain],
        scopes: Sequence[Sequence[int]],
        tables: Sequence[Floats],
    ) -> "Network":
        """A network from an array for each scope."""
        start = starts_of(np.array([table.size for table in tables], np.int64))
        values = np.concatenate([np.zeros(0), *[table.ravel() for table in tables]])
        return Network(source, kind, names, domains, Scopes.of(scopes), start, values)

    def unpacked(self) -> tuple[list[list[int]], list[Floats]]:
        """Each table's scope and its rows."""
        tables = range(len(self.scopes))
        return [self.scopes[t].tolist() for t in tables], [self.rows(t) for t in tables]

    @cached_property
    def sizes(self) -> Ints:
        return np.array([len(domain.states) for domain in self.domains], np.int64)

    @cached_property
    def last(self) -> Ints:
        """Each table's last variable, or -1 for a table over none."""
        padded = np.concatenate([[-1], self.scopes.elements])
        return np.where(self.scopes.lengths > 0, padded[self.scopes.start[1:]], -1)

    @cached_property
    def row_length(self) -> Ints:
        """The length of the rows of each table."""
        return np.append(self.sizes, 1)[self.last]

    @cached_property
    def first_row(self) -> Ints:
        """Where each table's rows start, among the rows of all tables."""
        return starts_of(np.diff(self.start) // self.row_length)

    @cached_property
    def row_start(self) -> Ints:
        """Where each row starts in `values`."""
        return starts_of(self.row_length.repeat(np.diff(self.first_row)))

    @cached_property
    def row_sums(self) -> Floats:
        with np.errstate(over="ignore"):
            return np.add.reduceat(self.values, self.row_start[:-1])

    @cached_property
    def certain(self) -> Bools:
        """Whether every row of each table has all its weight on one state."""
        possible = np.add.reduceat(self.values > 0, self.row_start[:-1], dtype=np.int64)
        return self.in_every_row(possible == 1)

    def in_every_row(self, holds: Bools) -> Bools:
        """For each table, whether all of its rows are marked."""
        return np.logical_and.reduceat(holds, self.first_row[:-1])

    def normalised(self, tolerance: float = 0.0) -> "Network":
        """The same network with each row scaled to sum to 1, unless it is within `tolerance`."""
        scale = np.where(abs(self.row_sums - 1) > tolerance, self.row_sums, 1.0)
        values = self.values / scale.repeat(np.diff(self.row_start))
        same = self.source, self.kind, self.names, self.domains, self.scopes, self.start
        return Network(*same, values, self.noisy, self.deterministic)

    def rows(self, table: int) -> Floats:
        flat = self.values[self.start[table] : self.start[table + 1]]
        return flat.reshape(-1, self.row_length[table])

    def parents(self, table: int) -> list[int]:
        parents: list[int] = self.scopes[table][:-1].tolist()
        return parents

    def labels(self, variable: int) -> list[str]:
        return [spell(state) for state in self.domains[variable].states]


SpanOf = Callable[[int], Span | None]
