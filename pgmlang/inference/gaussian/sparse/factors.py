"""Elimination up a tree of cliques, and the passes that use its result.

Each clique keeps the conditional of its pivots `x` given its separator `s`: the entries of
`unmixing @ x + gains @ s` are independent, with the precisions `pivots`.
"""

from itertools import pairwise

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.kernel import kernel, kernel_with
from pgmlang.base.sparse import Sparse
from pgmlang.inference.context import Context
from pgmlang.inference.gaussian.sparse.cliques import CliqueTree

_SECONDS_PER_CALL = 0.1
_inner = kernel_with(no_cpython_wrapper=True, _nrt=False, fastmath={"contract"})


class Factors:
    """A symmetric matrix, eliminated without pivoting. The caller judges `pivots`."""

    def __init__(self, tree: CliqueTree, matrix: Sparse, context: Context) -> None:
        self.tree, self._context = tree, context
        self._blocks, self._pivots = np.empty(tree.entries), np.empty(matrix.height)
        self._structure = (
            tree.starts, tree.columns, tree.order, tree.positions, tree.firsts,
            tree.separator_starts, tree.block_starts, *tree.layout,
        )  # fmt: skip
        self._work = tree.work + 10 * tree.entries
        room = self._workspace()
        for start, stop in self._spans():
            context.checkpoint(start / len(tree.pivots))
            _eliminate.sized(self._work)(
                start, stop, self._structure, matrix.values, self._blocks, self._pivots, *room
            )
        self.pivots = self._pivots[tree.positions]

    def _workspace(self) -> tuple[Floats, Floats, Ints]:
        tree = self.tree
        panels = np.empty((4, int(np.diff(tree.block_starts).max(initial=0))))
        return np.empty(tree.layout[2][-1]), panels, np.empty(len(tree.order), np.int64)

    def _spans(self) -> list[tuple[int, int]]:
        starts = self.tree.block_starts
        shares = np.linspace(0, starts[-1], 2 + int(self.tree.seconds / _SECONDS_PER_CALL))
        ends = starts.searchsorted(shares).tolist()
        return [(start, stop) for start, stop in pairwise(ends) if start < stop]

    def solve(self, sides: Floats) -> Floats:
        """The solution for each row of `sides`."""
        return self._substituted(sides.take(self.tree.order, axis=1), True)

    def scatter(self, normals: Floats) -> Floats:
        """Standard normal rows, given the inverse of a definite matrix as their covariance."""
        return self._substituted(normals / np.sqrt(self._pivots), False)

    def _substituted(self, sides: Floats, upwards: bool) -> Floats:
        tree = self.tree
        _substitute.sized(2 * len(sides) * tree.entries)(
            sides, upwards, tree.firsts, tree.separator_starts, tree.block_starts, tree.layout[0],
            self._blocks, self._pivots, np.empty(tree.widest),
        )  # fmt: skip
        return sides.take(tree.positions, axis=1)

    def selected_inverse(self) -> Floats:
        """The inverse at each entry of the pattern whose row is not eliminated after its column."""
        found, room = np.zeros(len(self.tree.columns)), self._workspace()
        for start, stop in reversed(self._spans()):
            self._context.checkpoint()
            _distribute.sized(self._work)(
                start, stop, self._structure, found, self._blocks, self._pivots, *room
            )
        return found


@kernel_with(no_cpython_wrapper=True, forceinline=True)
def _matrix(buffer: Floats, start: int, height: int, width: int) -> Floats:
    return buffer[start : start + height * width].reshape((height, width))


@_inner
def _invert_block(block: Floats, unmixing: Floats, pivots: Floats, first: int) -> None:
    """Eliminate the upper triangle of `block`, and record the row operations in `unmixing`."""
    size = len(block)
    for row in range(size):
        for column in range(size):
            unmixing[row, column] = row == column
    for pivot in range(size):
        pivots[first + pivot] = block[pivot, pivot]
        inverse = 1 / block[pivot, pivot]
        for row in range(pivot + 1, size):
            ratio = block[pivot, row] * inverse
            if ratio != 0:
                for later in range(np.uint64(row), np.uint64(size)):
                    block[row, later] -= ratio * block[pivot, later]
                for earlier in range(np.uint64(pivot + 1)):
                    unmixing[row, earlier] -= ratio * unmixing[pivot, earlier]


@_inner
def _add_rows(
    target: Floats, top: int, left: int, message: Floats, start: int, size: int, places: Ints
) -> None:
    """Add the part of a child's upper triangle that falls in `target`, a block of its parent."""
    first = 0
    while first < size and places[first] < left:
        first += 1
    last = first
    while last < size and places[last] < left + target.shape[1]:
        last += 1
    for row in range(size):
        at = places[row] - top
        if 0 <= at < len(target):
            base = np.uint64(start + row * size)
            for column in range(np.uint64(max(first, row)), np.uint64(last)):
                target[np.uint64(at), np.uint64(places[column] - left)] += message[base + column]


@kernel
def _eliminate(
    start: int,
    stop: int,
    structure: tuple[Ints, ...],
    values: Floats,
    blocks: Floats,
    pivots: Floats,
    buffer: Floats,
    panels: Floats,
    local: Ints,
) -> None:
    starts, columns, order, positions, firsts, separator_starts, block_starts = structure[:7]
    members, places, messages, children, siblings = structure[7:]
    for clique in range(start, stop):
        first, size = firsts[clique], firsts[clique + 1] - firsts[clique]
        rest = separator_starts[clique + 1] - separator_starts[clique]
        block, border = _matrix(panels[0], 0, size, size), _matrix(panels[1], 0, size, rest)
        for at in range(size * max(size, rest)):
            panels[0, at] = panels[1, at] = 0.0
        for at in range(rest):
            local[members[separator_starts[clique] + at]] = at
        for row in range(size):
            for entry in range(starts[order[first + row]], starts[order[first + row] + 1]):
                other = positions[columns[entry]]
                if other >= first + size:
                    border[row, local[other]] += values[entry]
                elif other >= first + row:
                    block[row, other - first] += values[entry]
        child = children[clique]
        while child >= 0:
            own = places[separator_starts[child] : separator_starts[child + 1]]
            _add_rows(block, 0, 0, buffer, messages[child], len(own), own)
            _add_rows(border, 0, size, buffer, messages[child], len(own), own)
            child = siblings[child]
        unmixing = _matrix(blocks, block_starts[clique], size, size)
        _invert_block(block, unmixing, pivots, first)
        if rest == 0:
            continue
        gains = _matrix(blocks, block_starts[clique] + size * size, size, rest)
        np.dot(unmixing, border, gains)
        for row in range(size):
            inverse = 1 / pivots[first + row]
            for column in range(rest):
                border[row, column] = -gains[row, column]
                gains[row, column] *= inverse
        message = _matrix(buffer, messages[clique], rest, rest)
        np.dot(border.T, gains, message)
        child = children[clique]
        while child >= 0:
            own = places[separator_starts[child] : separator_starts[child + 1]]
            _add_rows(message, size, size, buffer, messages[child], len(own), own)
            child = siblings[child]


@kernel_with(fastmath={"reassoc", "contract"})
def _substitute(
    sides: Floats,
    upwards: bool,
    firsts: Ints,
    separator_starts: Ints,
    block_starts: Ints,
    members: Ints,
    blocks: Floats,
    pivots: Floats,
    near: Floats,
) -> None:
    """Pass each side up the tree, if `upwards`, and then down. `near` holds one separator."""
    count = len(firsts) - 1
    for side in sides:
        for turn in range(0 if upwards else count, 2 * count):
            clique = turn if turn < count else 2 * count - 1 - turn
            first, size = firsts[clique], firsts[clique + 1] - firsts[clique]
            member, unmixing = separator_starts[clique], block_starts[clique]
            rest, gains = separator_starts[clique + 1] - member, unmixing + size * size
            for at in range(rest):
                near[at] = side[members[member + at]]
            for step in range(size):
                row = size - 1 - step if turn < count else step
                total, pivot = side[first + row], np.uint64(first)
                own, other = np.uint64(unmixing + row * size), np.uint64(gains + row * rest)
                if turn < count:
                    for column in range(np.uint64(row)):
                        total += blocks[own + column] * side[pivot + column]
                    for column in range(np.uint64(rest)):
                        near[column] -= total * blocks[other + column]
                    total /= pivots[first + row]
                else:
                    for column in range(np.uint64(rest)):
                        total -= blocks[other + column] * near[column]
                    for column in range(np.uint64(row)):
                        side[pivot + column] += blocks[own + column] * total
                side[first + row] = total
            for at in range(rest if turn < count else 0):
                side[members[member + at]] = near[at]


@_inner
def _covariance(block: Floats, border: Floats, outer: Floats, row: int, column: int) -> float:
    """An entry, on or above the diagonal, of a clique's covariance."""
    size = len(block)
    if row >= size:
        return float(outer[row - size, column - size])
    return float(block[row, column] if column < size else border[row, column - size])


@kernel
def _distribute(
    start: int,
    stop: int,
    structure: tuple[Ints, ...],
    found: Floats,
    blocks: Floats,
    pivots: Floats,
    buffer: Floats,
    panels: Floats,
    local: Ints,
) -> None:
    """From the root down: each clique's covariance, given that of its separator."""
    starts, columns, order, positions, firsts, separator_starts, block_starts = structure[:7]
    members, places, messages, children, siblings = structure[7:]
    for clique in range(stop - 1, start - 1, -1):
        first, size = firsts[clique], firsts[clique + 1] - firsts[clique]
        rest = separator_starts[clique + 1] - separator_starts[clique]
        unmixing = _matrix(blocks, block_starts[clique], size, size)
        gains = _matrix(blocks, block_starts[clique] + size * size, size, rest)
        outer = _matrix(buffer, messages[clique], rest, rest)
        block, border = _matrix(panels[0], 0, size, size), _matrix(panels[1], 0, size, rest)
        half, carried = _matrix(panels[2], 0, size, size), _matrix(panels[3], 0, size, rest)
        np.dot(gains, outer, carried)
        for row in range(size):
            for column in range(size):
                block[row, column] = 0.0
        np.dot(carried, gains.T, block)
        for row in range(size):
            block[row, row] += 1 / pivots[first + row]
            for column in range(rest):
                carried[row, column] *= -1
        np.dot(block, unmixing, half)
        np.dot(unmixing.T, half, block)
        np.dot(unmixing.T, carried, border)
        for at in range(size + rest):
            local[first + at if at < size else members[separator_starts[clique] + at - size]] = at
        for row in range(size):
            for entry in range(starts[order[first + row]], starts[order[first + row] + 1]):
                other = positions[columns[entry]]
                if other >= first + row:
                    found[entry] = _covariance(block, border, outer, row, local[other])
        child = children[clique]
        while child >= 0:
            own = places[separator_starts[child] : separator_starts[child + 1]]
            message = _matrix(buffer, messages[child], len(own), len(own))
            for row in range(len(own)):
                for column in range(row, len(own)):
                    shared = _covariance(block, border, outer, own[row], own[column])
                    message[row, column] = message[column, row] = shared
            child = siblings[child]
