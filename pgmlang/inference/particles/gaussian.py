"""A particle's Kalman filter, for the cells that are linear and Gaussian given the sampled ones."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.kernel import kernel, kernel_with
from pgmlang.codegen.draws import drawn
from pgmlang.codegen.function import NO_STREAM, drive
from pgmlang.codegen.lanes import LANES, load, room_for, store
from pgmlang.codegen.natives import invoke, shifted
from pgmlang.expr.build import (
    apply,
    constant,
    gather,
    loop_over,
    stretch,
    substitute,
    with_variables,
)
from pgmlang.expr.derivatives import derivative
from pgmlang.expr.nodes import Expr, Random, Symbol
from pgmlang.inference.gaussian.step import ROUNDING, triangularise
from pgmlang.inference.nonlinear.stages import Output, items, output_of
from pgmlang.inference.particles.layout import Belief
from pgmlang.inference.particles.rotations import step_together
from pgmlang.inference.particles.slices import law_of
from pgmlang.inference.particles.split import Part, touched
from pgmlang.inference.particles.writing import ParticleWriter
from pgmlang.potentials.kernels import inner_kernel
from pgmlang.views.chain import Slice, Term

_GLANCE = 64  # particles that are compared in one row before the next


def write_draw(writer: ParticleWriter, belief: Belief) -> None:
    normals = [drawn(writer, law_of("Normal", 0.0, 1.0)) for _ in belief.cells]
    roots = iter(belief.rows[len(belief.cells) :])
    for at, cell in enumerate(belief.cells):
        parts = [writer.row(next(roots)) * normal for normal in normals[: at + 1]]
        if cell >= 0:
            writer.put(cell, apply("add", writer.row(belief.first + at), *parts))


def _output(term: Term) -> Output:
    found = output_of(term.law) if term.law else Output(term.arguments[0])
    assert found
    return found


class Kalman:
    """One step from the `old` belief to the `new`, given every sampled cell.

    A *line* is an old cell or an output of a term. For each output, `function` writes its offset,
    its slopes on the lines and its loadings on the noises. Sampled cells that were `drawn` are
    conditioned on first, and add no weight.
    """

    def __init__(
        self,
        writer: ParticleWriter,
        kind: Slice,
        part: Part,
        terms: Sequence[Term],
        beliefs: tuple[Belief, Belief],
        drawn: set[Random],
    ) -> None:
        self.old, self.new = beliefs
        own = part.nodes(kind)
        terms = [term for term in terms if own & touched(term)]
        targets = [item for term in terms if term.target for item in items(term.target)]
        lines: list[Any] = [kind.nodes[c] if c >= 0 else c for c in self.old.cells] + targets
        readings = [at for at, line in enumerate(lines) if line in targets and line not in own]
        readings.sort(key=lambda at: lines[at] not in drawn)
        state = [lines.index(kind.nodes[c] if c >= 0 else c) for c in self.new.cells]
        self.last = np.array(readings + state, np.int64)
        self.uncounted = sum(lines[at] in drawn for at in readings)
        self.noises = sum(len(items(term.target)) for term in terms if term.law and term.target)
        self.shape = len(targets), 1 + len(lines) + self.noises
        matrix = writer.window("result", 0, self.shape)
        symbols = {node: Symbol("", kind="real") for node in lines if node in own}
        columns = {symbol: 1 + lines.index(node) for node, symbol in symbols.items()}
        row, noise = 0, 1 + len(lines)
        with writer.particles():
            for output in map(_output, terms):
                mean = with_variables(output.mean, symbols)
                origin = dict.fromkeys(columns, constant(0.0))
                _put(writer, matrix, row, 0, substitute(mean, origin))
                for symbol, column in columns.items():
                    if slope := derivative(mean, symbol):
                        _put(writer, matrix, row, column, substitute(slope, origin))
                count = math.prod(mean.shape)
                if output.root:
                    _put(writer, matrix, row, noise, stretch(output.root, mean.shape * 2))
                row, noise = row + count, noise + count * bool(output.root)
        # Where each reading's value is: in a particle's row, or at `-1 - place` in the frame.
        self.places = np.array([writer.place_of(lines[at]) for at in readings], np.int64)
        self.function = writer.finish()
        self.read = np.array(writer.rows_read(), np.int64)
        self.cells = np.array(self.new.cells, np.int64)
        self.work = (len(self.last) + 1) ** 2 * (len(self.old.cells) + self.noises + 1)

    def weigh(self, numbers: Floats, count: int, frame: Floats, row: int, updating: bool) -> None:
        """Add to the log weights in a row. If `updating`, also set the beliefs and the means."""
        cells = self.cells if updating else self.cells[:0]
        readings = len(self.last) - len(self.cells)
        if len(cells) or readings > self.uncounted:
            drive(
                _advance, count * self.work, self.function, np.empty(self.function.work_size),
                NO_STREAM, frame, numbers, numbers.ravel(), count, self.read,
                self.places, np.zeros(math.prod(self.shape)), *self.shape,
                self.last[: readings + len(cells)], self.uncounted, self.old.first,
                len(self.old.cells), self.new.first, cells, row,
            )  # fmt: skip


def _put(writer: ParticleWriter, matrix: Random, row: int, column: int, value: Expr) -> None:
    """Set a scalar, a column or a block."""
    axes = [Symbol("", size) for size in value.shape]
    down, across = (*axes, constant(0), constant(0))[:2]
    with writer.rows(tuple(map(loop_over, axes))):
        entry = gather(writer.placed(value), axes)
        writer.assign(gather(matrix, [row + down, column + across]), entry)


@inner_kernel
def _compose(result: Floats, old: int, lines: Floats) -> None:
    """Put each line in terms of 1, the old cells and the noises alone."""
    width, noises = len(lines) + lines.shape[1] - old, lines.shape[1] - 1 - old
    for line in range(old, len(lines)):
        at = (line - old) * width
        lines[line, 0] = result[at]
        for column in range(old):
            lines[line, 1 + column] = 0.0
        for noise in range(noises):
            lines[line, 1 + old + noise] = result[at + 1 + len(lines) + noise]
        for earlier in range(line):
            slope = result[at + 1 + earlier]
            for column in range(lines.shape[1] if slope != 0 else 0):
                lines[line, column] += slope * lines[earlier, column]


@inner_kernel
def _arrange(
    lines: Floats, old: int, last: Ints, places: Ints, frame: Floats, noise: Floats
) -> None:
    """Give the `last` lines a triangle of noises. A missing reading is left as a row of zeros."""
    noises = lines.shape[1] - 1 - old
    for row in range(len(last)):
        if row < len(places) and places[row] < 0 and np.isnan(frame[-1 - places[row]]):
            for column in range(lines.shape[1]):
                lines[last[row], column] = 0.0
        for column in range(noise.shape[1]):
            noise[row, column] = lines[last[row], 1 + old + column] if column < noises else 0.0
    triangularise(noise, noises, ROUNDING)


@inner_kernel
def _end_of_run(numbers: Floats, read: Ints, start: int, count: int) -> int:
    """The first particle after `start` that differs from it in the rows that are `read`."""
    for first in range(start + 1, count, _GLANCE):
        stop = last = min(first + _GLANCE, count)
        for at in range(len(read)):
            row, particle = numbers[read[at]], np.uint64(first)
            while particle < np.uint64(stop) and row[particle] == row[start]:
                particle += np.uint64(1)
            stop = int(np.int64(particle))
        if stop < last:
            return stop
    return count


@inner_kernel
def _set_lane(lines: Floats, last: Ints, noise: Floats, maps: Floats, lane: np.uint64) -> None:
    slopes = np.uint64(maps.shape[1] - len(maps))
    for row in range(np.uint64(len(maps))):
        line = np.uint64(last[row])
        for column in range(slopes):
            maps[row, column, lane] = lines[line, column]
        for column in range(row + np.uint64(1)):
            maps[row, slopes + column, lane] = noise[row, column]


@kernel
def _advance(
    function: Any,
    work: Floats,
    stream: Any,
    frame: Floats,
    numbers: Floats,
    flat: Floats,
    count: int,
    read: Ints,
    places: Ints,
    result: Floats,
    outputs: int,
    width: int,
    last: Ints,
    uncounted: int,
    old_first: int,
    old: int,
    new_first: int,
    cells: Ints,
    weight_row: int,
) -> None:
    """A run of particles that agree in what the map reads shares one making of it."""
    rows, noises = len(last), width - 1 - old - outputs
    lines, noise = np.zeros((old + outputs, 1 + old + noises)), np.zeros((rows, noises + rows))
    maps, room = room_for(rows, 1 + old + rows), room_for(rows + 1, 2 * old + 2)
    soundness, sound, start, stop = np.zeros(LANES), 0.0, 0, 0
    for cell in range(old):
        lines[cell, 1 + cell] = 1.0
    for first in range(0, count, LANES):
        ready = start + LANES <= first and first + LANES <= stop
        for particle in range(first, first if ready else min(first + LANES, count)):
            if particle == stop:
                start, stop = particle, _end_of_run(numbers, read, particle, count)
                sound = invoke(function, shifted(flat, start), frame, result, work, stream, 1)
                _compose(result, old, lines)
                _arrange(lines, old, last, places, frame, noise)
            soundness[particle - first] = sound
            _set_lane(lines, last, noise, maps, np.uint64(particle - first))
        store(
            numbers, (weight_row, first), load(numbers, (weight_row, first)) + load(soundness, (0,))
        )
        step_together(
            maps, room, numbers, first, frame, places, uncounted, old_first, new_first, cells,
            weight_row,
        )  # fmt: skip


@kernel_with(fastmath={"reassoc", "contract"})
def add_spreads(numbers: Floats, roots: Ints, weights: Floats, covariance: Floats) -> None:
    """Add the average covariance within particles, as `add_moments` lays it out.

    For each position, `roots` has the first row of its line of the root and its length, or 0.
    """
    width = covariance.shape[1]
    for position in range(len(roots)):
        first = position - position % width
        for other in range(first, position + 1):
            total = 0.0
            for column in range(min(roots[position, 1], roots[other, 1])):
                left, right = roots[position, 0] + column, roots[other, 0] + column
                for particle in range(len(weights)):
                    term = weights[particle] * numbers[left, particle] * numbers[right, particle]
                    total += term if weights[particle] > 0 else 0.0
            covariance[position, other - first] += total
            if other != position:
                covariance[other, position - first] += total
