"""An order in which to run definitions and draws, so that each finds what it reads."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import TypeAlias

import numpy as np

from pgmlang.base.arrays import Ints, join
from pgmlang.codegen.scalars import Value
from pgmlang.codegen.writer import Writer
from pgmlang.graph.dependencies import Dependencies
from pgmlang.graph.families import Definition, Draw, Family
from pgmlang.views.density.rows import numbered, reads, row_symbol

Maker: TypeAlias = Draw | Definition


@dataclass(frozen=True, eq=False)
class Group:
    """One family whose rows run in any order, or a recurrence, which runs as a scan.

    A scan's step k is the row `rows[k]` of the family at `which[k]`.
    """

    families: tuple[Maker, ...]
    which: Ints | None = None
    rows: Ints | None = None

    def write(
        self,
        writer: Writer,
        visit: Callable[[Maker], None],
        backwards: bool = False,
        header: str = "",
    ) -> None:
        """Write the loops round `visit`. `backwards`, each block ends with its reverse steps."""
        with writer.stage(header):
            if self.which is None or self.rows is None:
                with writer.rows(self.families[0].plate, unwinding=backwards):
                    visit(self.families[0])
            else:
                self._scan(writer, visit, self.which, self.rows, backwards)
            if backwards:
                writer.unwind()

    def _scan(
        self, writer: Writer, visit: Callable[[Maker], None], which: Ints, rows: Ints, back: bool
    ) -> None:
        written = [family.variable.node for family in self.families]
        with writer.counting(writer.number(0), writer.number(len(rows)), back) as step:
            selector = look_up(writer, which, step) if self.families[1:] else writer.number(0)
            for position, header in writer.branches(selector, len(self.families)):
                with writer.stage(header, only=written):
                    bind_row(writer, self.families[position], look_up(writer, rows, step))
                    visit(self.families[position])
                    if back:
                        writer.unwind()


def look_up(writer: Writer, table: Ints, position: Value) -> Value:
    return writer.load(writer.moved(writer.table(table, real=False), [(position, 1)]), "int")


def bind_row(writer: Writer, family: Family, row: Value) -> None:
    """Make a row of a `numbered` family the current one, in this block."""
    symbol = row_symbol(family)
    assert symbol.extent is not None
    own = writer.number(0) if symbol.extent == 1 else writer.variable(row.text, "int")
    own.interval = 0, max(symbol.extent - 1, 0)
    writer.bound[symbol] = own


def scheduled(families: Sequence[Maker], element_count: int) -> list[Group]:
    writers = defaultdict(list)
    for number, family in enumerate(families):
        writers[family.variable.node].append(number)
    needs = [[n for read in reads(family) for n in writers[read]] for family in families]
    groups = []
    for members in _components(needs):
        chosen = tuple(families[number] for number in members)
        recurs = len(members) > 1 or members[0] in needs[members[0]]
        groups.append(_scan(chosen, element_count) if recurs else Group(chosen))
    return groups


def _components(needs: list[list[int]]) -> list[list[int]]:
    """The sets that need each other, each after those that it needs."""
    leader = list(range(len(needs)))
    while True:
        sorter: TopologicalSorter[int] = TopologicalSorter()
        for number, needed in enumerate(needs):
            sorter.add(leader[number], *(leader[n] for n in needed if leader[n] != leader[number]))
        try:
            members: dict[int, list[int]] = {first: [] for first in sorter.static_order()}
        except CycleError as error:
            cycle = set(error.args[1])
            leader = [min(cycle) if first in cycle else first for first in leader]
        else:
            for number, first in enumerate(leader):
                members[first].append(number)
            return list(members.values())


def _scan(families: tuple[Maker, ...], element_count: int) -> Group:
    dependencies = Dependencies(element_count, families)
    nodes = [dependencies.row_nodes[family] for family in families]
    order = dependencies.digraph(reverse=True).depths()[join(nodes)].argsort(kind="stable")
    which = np.arange(len(nodes)).repeat([len(part) for part in nodes])
    rows = join([np.arange(len(part)) for part in nodes])
    return Group(tuple(map(numbered, families)), which[order], rows[order])
