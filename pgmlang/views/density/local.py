"""The part of the log density that a change to a few elements can alter."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from pgmlang.base.arrays import Ints, join, starts_of
from pgmlang.base.digraph import Digraph
from pgmlang.base.errors import NotApplicable
from pgmlang.base.kernel import kernel
from pgmlang.codegen.function import Function
from pgmlang.codegen.scalars import Value
from pgmlang.codegen.writer import Writer
from pgmlang.expr.nodes import Expr
from pgmlang.graph.dependencies import Dependencies
from pgmlang.graph.families import Definition, Draw, Family, Weight
from pgmlang.graph.tables import Scopes
from pgmlang.views.density.gradient import define
from pgmlang.views.density.rows import numbered, reads, row_symbol
from pgmlang.views.density.schedule import bind_row, look_up

_MOST_ROWS = 20_000_000  # over all blocks
_STEPS_IN_A_ROW = 20


class Blankets:
    """For each block, the rows that it reaches: definitions in their order, and then terms.

    Block b has the entries `start[b]..<start[b + 1]`, each the row `rows[k]` of `which[k]`.
    """

    def __init__(self, families: Sequence[Family], element_count: int, blocks: Scopes) -> None:
        dependencies = Dependencies(element_count, families)
        family_of, row_of = np.full((2, dependencies.count), -1)
        for number, family in enumerate(families):
            nodes = dependencies.row_nodes[family]
            family_of[nodes], row_of[nodes] = number, np.arange(len(nodes))
        defines = np.array([isinstance(f, Definition) for f in families] + [False])[family_of]
        needing, needed = join(dependencies.sources), join(dependencies.targets)
        # A change spreads to what needs it, but goes from a drawn element to its row and stops.
        own = (needing < element_count) & ~defines[needed]
        spread = Digraph(
            len(defines), np.where(own, needing, needed), np.where(own, needed, needing)
        )
        self.start, reached = _reached(spread, blocks, family_of)
        order = np.where(defines, spread.depths(), len(defines))
        owners = np.arange(len(blocks)).repeat(np.diff(self.start))
        reached = reached[np.lexsort((reached, order[reached], owners))]
        self.which, self.rows = family_of[reached], row_of[reached]


def _reached(spread: Digraph, blocks: Scopes, family_of: Ints) -> tuple[Ints, Ints]:
    lengths, room = np.zeros(len(blocks), np.int64), min(4 * len(spread.successors) + 1, _MOST_ROWS)
    for size in (room, _MOST_ROWS):
        found, (visitor, stack) = np.empty(size, np.int64), np.full((2, spread.count), -1)
        edges, members = (spread.start, spread.successors), (blocks.start, blocks.elements)
        count = _visit.sized(size)(*edges, *members, family_of, visitor, stack, found, lengths)
        if count >= 0:
            return starts_of(lengths), found[:count]
    raise NotApplicable(f"updating these one at a time would visit over {_MOST_ROWS:,} terms")


@kernel
def _visit(
    start: Ints,
    successors: Ints,
    block_start: Ints,
    members: Ints,
    family_of: Ints,
    visitor: Ints,
    stack: Ints,
    found: Ints,
    lengths: Ints,
) -> int:
    """List the rows that each block reaches. Returns how many, or -1 if `found` is too short."""
    count = 0
    for block in range(len(lengths)):
        height, before = 0, count
        for at in range(block_start[block], block_start[block + 1]):
            stack[height], visitor[members[at]] = members[at], block
            height += 1
        while height:
            height -= 1
            node = stack[height]
            if family_of[node] >= 0:
                if count == len(found):
                    return -1
                found[count] = node
                count += 1
            for edge in range(start[node], start[node + 1]):
                if visitor[successors[edge]] != block:
                    stack[height], visitor[successors[edge]] = successors[edge], block
                    height += 1
        lengths[block] = count - before
    return count


def local_density(
    families: Sequence[Family], log_weight: Callable[[Draw | Weight], Expr], blankets: Blankets
) -> Function:
    writer = Writer(every_row=False)
    for family, _ in each_row(writer, families, blankets):
        if isinstance(family, Definition):
            define(writer, family)
        else:
            writer.term(log_weight(family))
    each = len(blankets.rows) / max(len(blankets.start) - 1, 1)
    return replace(writer.finish(), steps=_STEPS_IN_A_ROW * (1 + each))


def each_row(
    writer: Writer, families: Sequence[Family], blankets: Blankets
) -> Iterator[tuple[Family, Value]]:
    """The caller writes the code for one row of each family, which is an entry of block `index`.

    Each run of rows of one family is a loop, so what its rows share is computed once.
    """
    which, rows, start = blankets.which, blankets.rows, blankets.start
    runs = np.union1d(np.flatnonzero(np.diff(which)) + 1, start)
    used, selectors = np.unique(which[runs[:-1]], return_inverse=True)
    first_run = runs.searchsorted(start)
    block = writer.value(writer.index(len(start) - 1))

    with writer.counting(*_span(writer, first_run, block)) as run:
        selector, span = look_up(writer, selectors, run), _span(writer, runs, run)
        for position, header in writer.branches(selector, len(used)):
            family = numbered(families[used[position]])
            alone = row_symbol(family).extent == 1
            ends = (writer.number(0), writer.number(1)) if alone else span
            with writer.stage(header), writer.counting(*ends) as entry:
                own = [family.variable.node] if isinstance(family, Definition) else []
                with writer.stage(only=set(own).intersection(reads(family))):
                    bind_row(writer, family, look_up(writer, rows, entry))
                    yield family, span[0] if alone else entry


def _span(writer: Writer, starts: Ints, at: Value) -> tuple[Value, Value]:
    following = writer.operate("add", "int", at, writer.number(1))
    return look_up(writer, starts, at), look_up(writer, starts, following)
