"""A particle's Kalman filter, for the cells that are linear and Gaussian given the sampled ones."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.kernel import kernel, kernel_with
from pgmlang.codegen.draws import drawn
from pgmlang.codegen.function import NO_STREAM, drive
from pgmlang.codegen.natives import inner, invoke, shifted
from pgmlang.codegen.rows import multiply
from pgmlang.expr.build import apply, constant, gather, loop_over, stretch, substitute
from pgmlang.expr.build import with_variables as replaced
from pgmlang.expr.derivatives import derivative
from pgmlang.expr.nodes import Expr, Random, Symbol
from pgmlang.inference.gaussian.step import ROUNDING, contradicts, spread, triangularise
from pgmlang.inference.nonlinear.stages import Output, items, output_of
from pgmlang.inference.particles.layout import Belief
from pgmlang.inference.particles.slices import law_of
from pgmlang.inference.particles.split import Part, touched
from pgmlang.inference.particles.writing import ParticleWriter
from pgmlang.views.chain import Slice, Term

_SLACK = 0.1  # over the number of particles: the share by which roots that count as one may differ
_RUN = 16  # the most particles that take a step together
_inlined = kernel_with(_nrt=False, forceinline=True, no_cpython_wrapper=True)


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
                mean = replaced(output.mean, symbols)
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


@inner
def _compose(result: Floats, old: int, last: Ints, lines: Floats, out: Floats) -> None:
    """Put each of the `last` lines in terms of 1, the old cells and the noises alone."""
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
    for row in range(len(last)):
        for column in range(out.shape[1]):
            out[row, column] = lines[last[row], 1 + old + column] if column < noises else 0.0
    triangularise(out, noises, ROUNDING)  # so that the step has one noise for each row


@_inlined
def _reads_differ(numbers: Floats, read: Ints, particle: int) -> bool:
    """Whether a particle differs from the one before in the rows that are `read`."""
    for at in range(len(read)):
        row = np.uint64(read[at])
        if numbers[row, np.uint64(particle)] != numbers[row, np.uint64(particle - 1)]:
            return True
    return False


@_inlined
def _root_differs(
    numbers: Floats, first: int, particle: int, held: Floats, allowed: Floats
) -> bool:
    for at in range(len(held)):
        if not abs(held[at] - numbers[np.uint64(first + at), np.uint64(particle)]) <= allowed[at]:
            return True
    return False


@_inlined
def _correct_run(
    array: Floats,
    offset: Floats,
    frame: Floats,
    numbers: Floats,
    places: Ints,
    uncounted: int,
    first: np.uint64,
    size: np.uint64,
    centres: Floats,
    logs: Floats,
) -> None:
    """Condition particles that share an `array`. `centres` has a column for each, less `offset`."""
    for row in range(len(centres)):
        shift, scale = offset[row], array[row, row]
        for one in range(_RUN):
            centres[row, one] += shift
        if row < len(places):
            place, share = places[row], 0.5 * (row >= uncounted)
            inverse = 1 / scale if scale > 0 else 0.0
            for one in range(size):
                value = frame[-1 - place] if place < 0 else numbers[place, first + one]
                gap = value - centres[row, one]
                centres[row, one] = surprise = gap * inverse if scale > 0 else 0.0
                logs[one] -= share * surprise * surprise
                if not scale > 0 and contradicts(value, gap):
                    logs[one] = -np.inf
            for below in range(row + 1, len(centres)):
                gain = array[below, row]
                for one in range(_RUN):
                    centres[below, one] += gain * centres[row, one]
        for one in range(_RUN):
            logs[one] = logs[one] if abs(centres[row, one]) + scale < np.inf else -np.inf


@_inlined
def _store_run(
    array: Floats,
    centres: Floats,
    cells: Ints,
    new_first: int,
    first: np.uint64,
    size: np.uint64,
    numbers: Floats,
) -> None:
    """Set the beliefs and the means of particles that share an `array`."""
    readings, at = len(centres) - len(cells), new_first + len(cells)
    for row in range(len(cells)):
        for target in (new_first + row, cells[row]):
            for one in range(size if target >= 0 else np.uint64(0)):
                numbers[target, first + one] = centres[readings + row, one]
        for column in range(row + 1):
            entry = array[readings + row, readings + column]
            for one in range(size):
                numbers[at, first + one] = entry
            at += 1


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
    """The matrices are made again only for a particle that differs from the one before in what
    they read, and the covariance's half of the step only if it differs in that or in its root.

    Choosing among children sorts the particles by their latest switches, and a covariance soon
    forgets the earlier ones. So most roots match their neighbour's far within the sampling error.
    A run of particles that share that half takes the other half together.
    """
    slack = _SLACK / count
    rows, readings, noises = len(last), len(last) - len(cells), width - 1 - old - outputs
    lines, wide = np.zeros((old + outputs, 1 + old + noises)), np.zeros((rows, noises + rows))
    transition, noise, offset = np.zeros((rows, old)), np.zeros((rows, rows)), np.zeros(rows)
    root, array, values = np.zeros((old, old)), np.zeros((rows, old + 2 * rows)), np.zeros(readings)
    means, centres, logs = np.zeros((old, _RUN)), np.zeros((rows, _RUN)), np.zeros(_RUN)
    held, allowed = np.zeros(old * (old + 1) // 2), np.zeros(old * (old + 1) // 2)
    start, sound, height = 0, 0.0, 0.0
    for cell in range(old):
        lines[cell, 1 + cell] = 1.0
    while start < count:
        changed = start == 0 or _reads_differ(numbers, read, start)
        if changed:
            sound = invoke(function, shifted(flat, start), frame, result, work, stream, 1)
            _compose(result, old, last, lines, wide)
            for row in range(rows):
                offset[row] = lines[last[row], 0]
                for column in range(old):
                    transition[row, column] = lines[last[row], 1 + column]
                for column in range(rows):
                    noise[row, column] = wide[row, column]
        if changed or _root_differs(numbers, old_first + old, start, held, allowed):
            for row in range(readings):
                place = places[row]
                values[row] = frame[-1 - place] if place < 0 else numbers[place, start]
            at = 0
            for row in range(old):
                for column in range(row + 1):
                    held[at + column] = root[row, column] = numbers[
                        old_first + old + at + column, start
                    ]
                for column in range(row + 1):
                    allowed[at + column] = slack * root[row, row]
                at += row + 1
            height = sound + spread(root, transition, noise, values, array, ROUNDING)
            for row in range(uncounted):
                if array[row, row] > 0:
                    height += math.log(2 * math.pi * array[row, row] ** 2) / 2
        stop = start + 1
        while (
            stop < min(count, start + _RUN)
            and not _reads_differ(numbers, read, stop)
            and not _root_differs(numbers, old_first + old, stop, held, allowed)
        ):
            stop += 1
        first, size = np.uint64(start), np.uint64(stop - start)
        for row in range(old):
            for one in range(size):
                means[row, one] = numbers[old_first + row, first + one]
        multiply(transition, 0, means, centres)
        for one in range(_RUN):
            logs[one] = height
        _correct_run(array, offset, frame, numbers, places, uncounted, first, size, centres, logs)
        for one in range(size):
            numbers[weight_row, first + one] += logs[one]
        _store_run(array, centres, cells, new_first, first, size, numbers)
        start = stop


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
