"""Mini-bucket elimination: a bucket too large to multiply is split, which gives an upper bound.

`partition` looks at scopes only, and serves sums as well as maxima.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from pgmlang.base.arrays import Floats, Ints, starts_of
from pgmlang.graph.tables import Scopes
from pgmlang.inference.search.residual import AFTER, BEFORE, START, match_moments
from pgmlang.potentials.kernels import inner_kernel, lean_kernel

_WORK_BETWEEN_CHECKS = 5e7
_BLOCK = 512  # entries whose offsets are tabulated, unless one element has more states

BucketArrays: TypeAlias = tuple[Ints, Ints, Ints, Ints, Ints, Ints, Ints, Floats, Floats]


@dataclass(frozen=True, eq=False)
class MiniBuckets:
    """Tables over nodes, of which the highest goes first: the given ones, then the messages.

    Each mini-bucket makes one message, and is known by that table's number.
    """

    sizes: Ints
    scopes: Scopes
    value_start: Ints  # of each table, and then their end
    members: Ints  # tables, grouped by mini-bucket
    member_start: Ints  # of each table; those that are given have no members
    first_message: Ints  # bucket v makes the messages first_message[v + 1]..<first_message[v]
    scratch: int  # entries in the products of the largest bucket
    work: Floats  # for each bucket

    @property
    def bytes(self) -> int:
        return 8 * (int(self.value_start[-1]) + self.scratch)

    @property
    def parts(self) -> Ints:
        """How many mini-buckets each bucket has."""
        return self.first_message[:-1] - self.first_message[1:]


def partition(sizes: Ints, scopes: Scopes, limit: float) -> MiniBuckets:
    """Split buckets so that no product has over `limit` entries, unless a given table has."""
    given, room = len(scopes), 4 * (len(sizes) + len(scopes.elements))
    while True:
        start, member_start, members, following = np.zeros((4, room + 2), np.int64)
        elements = np.empty(3 * room, np.int64)
        start[: given + 1], elements[: len(scopes.elements)] = scopes.start, scopes.elements
        first_message = np.full(len(sizes) + 1, given)
        waiting, marks = np.full((2, len(sizes)), -1)
        count = _partition.sized(10 * room)(
            sizes, start, elements, member_start, members, first_message, waiting, following, marks,
            float(limit),
        )  # fmt: skip
        if count >= 0:
            break
        room *= 3
    scopes = Scopes(start[: count + 1].copy(), elements[: start[count]].copy())
    entries = scopes.entries(sizes)
    member_start = member_start[: count + 1].copy()
    bucket = np.arange(len(sizes))[::-1].repeat(np.diff(first_message[::-1]))
    products = entries[given:] * sizes[bucket]
    passes = np.diff(member_start[given:]) + 3
    return MiniBuckets(
        sizes,
        scopes,
        starts_of(entries.astype(np.int64)),
        members[: member_start[-1]].copy(),
        member_start,
        first_message,
        int(np.bincount(bucket, products).max(initial=0)),
        np.bincount(bucket, (products + 50) * passes, len(sizes)).astype(np.float64),
    )


class MaxBounds:
    """The messages of a maximisation, with moments matched within each bucket."""

    def __init__(self, buckets: MiniBuckets, logs: Floats) -> None:
        self.buckets = buckets
        self.logs = np.empty(buckets.bytes // 8)
        self.logs[: len(logs)] = logs
        self.peaks = np.zeros(len(buckets.sizes))  # what each bucket took out of its messages
        self.arrays: BucketArrays = (
            buckets.sizes,
            buckets.scopes.start,
            buckets.scopes.elements,
            buckets.value_start,
            buckets.member_start,
            buckets.members,
            buckets.first_message,
            self.logs,
            self.peaks,
        )

    @property
    def total(self) -> float:
        """The bound on the sum of the given tables."""
        return float(self.peaks.sum())

    def fill(self) -> Iterator[float]:
        """Compute the messages, yielding the work done now and then."""
        buckets = self.buckets
        most_states, most_parts = buckets.sizes.max(), buckets.parts.max()
        batch = buckets.work[::-1].cumsum() // _WORK_BETWEEN_CHECKS
        ends = len(batch) - np.flatnonzero(np.diff(batch, prepend=-1, append=-1))
        for end, first in zip(ends[:-1].tolist(), ends[1:].tolist(), strict=True):
            work = float(buckets.work[first:end].sum())
            _maximise_buckets.sized(work)(
                self.arrays,
                first,
                end,
                np.empty((most_parts, 3), np.int64),
                np.empty((most_parts + 1) * most_states),
                np.zeros((2, len(buckets.sizes)), np.int64),
                np.zeros(max(_BLOCK, most_states), np.int64),
            )
            yield work


@lean_kernel
def _partition(
    sizes: Ints,
    start: Ints,
    elements: Ints,
    member_start: Ints,
    members: Ints,
    first_message: Ints,
    waiting: Ints,
    following: Ints,
    marks: Ints,
    limit: float,
) -> int:
    """Append the messages to the scopes. Returns the number of tables, or -1 if out of room.

    The tables in a bucket are a list that starts at `waiting` and goes on through `following`.
    """
    count, filed, used = int(first_message[0]), 0, 0
    for node in range(len(sizes) - 1, -1, -1):
        while True:
            while filed < count:
                highest = -1
                for use in range(start[filed], start[filed + 1]):
                    highest = max(highest, elements[use])
                if highest >= 0:
                    following[filed], waiting[highest] = waiting[highest], filed
                filed += 1
            if waiting[node] < 0:
                break
            if count + 2 >= len(start) or start[count] + node > len(elements):
                return -1
            table = longest = waiting[node]
            while table >= 0:
                if start[table + 1] - start[table] > start[longest + 1] - start[longest]:
                    longest = table
                table = following[table]
            marks[node], start[count + 1] = count, start[count]
            entries = sizes[node] * _widen(sizes, start, elements, marks, longest, count, np.inf)
            table, previous = waiting[node], -1
            while table >= 0:
                growth = _widen(sizes, start, elements, marks, table, count, limit / entries)
                if growth == 0:
                    previous = table
                else:
                    entries *= growth
                    members[used] = table
                    used += 1
                    if previous < 0:
                        waiting[node] = following[table]
                    else:
                        following[previous] = following[table]
                table = following[table]
            count += 1
            member_start[count] = used
        first_message[node] = count
    return count


@inner_kernel
def _widen(
    sizes: Ints, start: Ints, elements: Ints, marks: Ints, table: int, message: int, most: float
) -> float:
    """Add a table's nodes to a message's ascending scope, and return by what factor it grows.

    If that would be more than `most`, add none and return 0.
    """
    growth = 1.0
    for use in range(start[table], start[table + 1]):
        if marks[elements[use]] != message:
            growth *= sizes[elements[use]]
    if growth > max(most, 1.0):
        return 0.0
    for use in range(start[table], start[table + 1]):
        node = elements[use]
        if marks[node] != message:
            marks[node] = message
            place = start[message + 1]
            while place > start[message] and elements[place - 1] > node:
                elements[place] = elements[place - 1]
                place -= 1
            elements[place] = node
            start[message + 1] += 1
    return growth


@lean_kernel
def _maximise_buckets(
    tables: BucketArrays,
    first: int,
    end: int,
    views: Ints,
    scratch: Floats,
    loops: Ints,
    offsets: Ints,
) -> None:
    """Eliminate the nodes `first..<end`. Products lie after the last message, the node slowest."""
    sizes, start, elements, value_start, member_start, members, first_message, logs, peaks = tables
    for node in range(end - 1, first - 1, -1):
        size, earliest = sizes[node], first_message[node + 1]
        parts, free = first_message[node] - earliest, value_start[len(value_start) - 1]
        for part in range(parts):
            message = earliest + part
            entries = value_start[message + 1] - value_start[message]
            views[part, START], views[part, BEFORE], views[part, AFTER] = free, 1, entries
            product = logs[free : free + size * entries]
            free += size * entries
            for entry in range(len(product)):
                product[entry] = 0.0
            for member in range(member_start[message], member_start[message + 1]):
                table = members[member]
                _add_table(
                    sizes,
                    product,
                    elements[start[message] : start[message + 1]],
                    node,
                    logs[value_start[table] :],
                    elements[start[table] : start[table + 1]],
                    loops,
                    offsets,
                )
        if parts > 1 or (parts == 1 and start[earliest] == start[earliest + 1]):
            peaks[node] = match_moments(
                logs, views[:parts], scratch[:size], scratch[size:], -np.inf
            )
        for part in range(parts):
            best = logs[value_start[earliest + part] : value_start[earliest + part + 1]]
            for state in range(size):
                terms = logs[views[part, START] + state * len(best) :]
                for entry in range(len(best)):
                    best[entry] = max(best[entry], terms[entry]) if state else terms[entry]


@inner_kernel
def _add_table(
    sizes: Ints,
    product: Floats,
    kept: Ints,
    node: int,
    table: Floats,
    scope: Ints,
    loops: Ints,
    offsets: Ints,
) -> None:
    """Add a table, whose scope is in any order, to a product over `node` and then `kept`."""
    strides, counters = loops[0], loops[1]
    stride = 1
    for axis in range(len(scope) - 1, -1, -1):
        strides[scope[axis]] = stride
        stride *= sizes[scope[axis]]
    outer, block = len(kept), 1
    while outer and block * sizes[kept[outer - 1]] <= len(offsets) and block**2 < len(product):
        outer -= 1
        for entry in range(block * (sizes[kept[outer]] - 1)):
            offsets[block + entry] = offsets[entry] + strides[kept[outer]]
        block *= sizes[kept[outer]]
    source = 0
    for index in range(len(product) // block):
        sums = product[index * block :]
        for entry in range(block):
            sums[entry] += table[np.uint64(source + offsets[entry])]
        for axis in range(outer - 1, -2, -1):
            turning = kept[axis] if axis >= 0 else node
            counters[turning] += 1
            source += strides[turning]
            if counters[turning] < sizes[turning]:
                break
            counters[turning] = 0
            source -= strides[turning] * sizes[turning]
    for axis in range(len(scope)):
        strides[scope[axis]] = 0
