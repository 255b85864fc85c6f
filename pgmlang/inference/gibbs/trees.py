"""Draws finite variables together, where they form a chain, a tree or little more than that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats, Ints, join, starts_of
from pgmlang.codegen.function import Function
from pgmlang.codegen.natives import invoke
from pgmlang.codegen.writer import Writer
from pgmlang.expr.build import gather, loop_over, substitute
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import Symbol
from pgmlang.graph.tables import Scopes
from pgmlang.graph.variables import Variable
from pgmlang.inference.gibbs.buckets import Buckets, buckets_of, draw_blocks
from pgmlang.inference.gibbs.packing import packed, part
from pgmlang.inference.gibbs.scatter import Addition, flat_position, listed
from pgmlang.inference.sampling.blocks import Block, Move, function_at, move_kernel
from pgmlang.views.conjugate.view import ConjugateView, places_of, state_number, with_element

_MOST_ENTRIES = 1 << 24
_LARGEST_TABLE = 1 << 14
_CLIQUES_TO_TABLES = 4  # how many entries the cliques may have for each that the tables do


@dataclass(eq=False)
class FiniteTree(Block):
    """`function` fills the tables. The nodes are all the elements of `variables`, in order."""

    reason: str
    function: Function
    variables: Sequence[Variable]
    buckets: Buckets
    stored: int
    entries: list[Addition]  # the log weights in the tables
    algorithm = "gibbs"

    def __post_init__(self) -> None:
        self.steps = self.function.steps + self.buckets.steps
        numbers = [variable.domain.numbers for variable in self.variables]
        firsts = 1 + starts_of(np.array(list(map(len, numbers))))[:-1]
        self._reals = np.concatenate([[self.steps], *numbers])
        self._ints = packed(
            join([variable.ids.ravel() for variable in self.variables]),
            firsts.repeat([variable.size for variable in self.variables]),
            np.array([self.stored + self.buckets.room]),
            self.buckets.ints,
        )

    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        positions = [
            variable.domain.numbers[:-1].searchsorted(state[variable.ids].ravel())
            for variable in self.variables
        ]
        rest = np.zeros(self.stored + self.buckets.room + self.function.work_size)
        memory = np.concatenate([*positions, rest], dtype=np.float64)
        return Move(_draw, (self.function,), self._reals, self._ints, memory)


def finite_tree(
    view: ConjugateView, variables: Sequence[Variable], free: Bools, reason: str
) -> FiniteTree | None:
    """The block, unless its tables or cliques are too large. No variable may have `others`."""
    lengths = np.array([variable.size for variable in variables])
    first_node = dict(zip(variables, starts_of(lengths).tolist(), strict=False))
    writer, stored = Writer(), 0
    scopes, value_starts, entries = [Scopes.of([])], [], []
    for statement in dict.fromkeys(s for variable in variables for s in view.statements(variable)):
        weight, rows = view.log_weights[statement], Rows().expand(statement.plate)
        places = [(v, place) for v in variables for place in places_of(v, weight)]
        shape = tuple(len(variable.domain.states) for variable, _ in places)
        size = math.prod(shape)
        if size > _LARGEST_TABLE or stored + size * rows.count > _MOST_ENTRIES:
            return None
        # A place that only an untaken branch reads may be out of range; any node can stand in.
        nodes = [
            first_node[v]
            + np.broadcast_to(rows.attempt(flat_position(at, v.shape))[0], rows.count) % v.size
            for v, at in places
        ]
        scopes.append(Scopes.of_rows(np.stack(nodes, axis=1)))
        value_starts.append(stored + size * np.arange(rows.count))
        states = [Symbol("", length) for length in shape]
        for (variable, place), state in zip(places, states, strict=True):
            weight = with_element(weight, variable, place, state_number(variable, state))
        row, columns = listed(statement.plate, rows, np.arange(rows.count))
        tables = writer.window("result", stored, (rows.count, *shape))
        plate, weight = tuple(map(loop_over, (row, *states))), substitute(weight, columns)
        entries.append(Addition(plate, flat_position([row, *states], tables.shape, stored), weight))
        with writer.stage(), writer.rows(plate):
            writer.assign(gather(tables, [row, *states]), writer.guarded(weight))
        stored += size * rows.count
    sizes = np.array([len(variable.domain.states) for variable in variables]).repeat(lengths)
    block_of = free[join([variable.ids.ravel() for variable in variables])] - 1
    limit = _CLIQUES_TO_TABLES * (stored + sizes.sum()) + 1000
    buckets = buckets_of(sizes, Scopes.joined(scopes), join(value_starts), stored, block_of, limit)
    return (
        FiniteTree(reason, writer.finish(), variables, buckets, stored, entries)
        if buckets
        else None
    )


@move_kernel
def _draw(
    functions: Any,
    reals: Floats,
    ints: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    elements, first_number = part(ints, 0), part(ints, 1)
    logs = memory[len(elements) :]
    invoke(function_at(functions, 0), state, logs, logs, logs[part(ints, 2)[0] :], stream, 0)
    draw_blocks(part(ints, 3), logs, memory, stream, True)
    for node in range(len(elements)):
        state[elements[node]] = reals[first_number[node] + int(memory[node])]
    return float(reals[0])
