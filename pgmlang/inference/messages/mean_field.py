"""`mean_field` and `structured_mean_field`: ascent on a lower bound, one block at a time.

A *piece* is the part of a table's scope that lies in one block. Its belief lies in a shared pool.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints, ranges, starts_of
from pgmlang.graph.tables import Scopes, strides_in
from pgmlang.inference.messages import pairwise
from pgmlang.inference.messages.buckets import Buckets
from pgmlang.inference.messages.engine import RegionSweeper, solve_tree
from pgmlang.inference.messages.field import Field, entries_of
from pgmlang.inference.messages.iteration import Job, Settings, Solution, iterate
from pgmlang.inference.messages.propagation import bethe_sweeper, feasible
from pgmlang.potentials.kernels import as_int, inner_kernel, lean_kernel
from pgmlang.structure import find_tree
from pgmlang.structure.sweep import Sweep

_BYTES_PER_BLOCK_ENTRY = 48


class _Pieces(NamedTuple):
    """The tables, and for each place in their scopes how its state addresses the pool."""

    start: Ints
    value_start: Ints
    logs: Floats
    size: Ints
    leader: Ints  # the first place of the same piece
    pool_start: Ints
    stride: Ints
    offsets: Ints  # scratch


def _pieces(field: Field, leader: Ints, pool_start: Ints, stride: Ints) -> _Pieces:
    scopes = field.scopes
    offsets = np.zeros(2 * scopes.lengths.max(initial=0), np.int64)
    tables = scopes.start, field.value_start, field.logs, field.sizes[scopes.elements]
    return _Pieces(*tables, leader, pool_start, stride, offsets)


def _expected(logs: Floats, beliefs: Floats) -> float:
    return float(beliefs @ np.where(beliefs > 0, logs, 0))


class _Sites:
    """Every variable is a block."""

    def __init__(self, field: Field) -> None:
        self.field, elements = field, field.scopes.elements
        self._pairs = pairwise.directed(field) if pairwise.is_pairwise(field) else None
        if self._pairs:
            edges, variables = self._pairs[0], np.arange(len(field.sizes), dtype=np.uint32)
            self._others = variables.repeat(np.diff(edges.start))[edges.reverse]
            self.work = len(elements) * (5.0 + field.sizes[0] ** 2)
        else:
            places, self._owners = np.arange(len(elements)), field.scopes.owners
            self._pieces = _pieces(field, places, field.first[elements], np.ones_like(places))
            self.work = 5.0 * field.scopes.entries(field.sizes) @ field.scopes.lengths**2
        self.work += 10 * len(field.unary)

    def start(self, unary: Floats, tilt: Floats | None) -> None:
        self.beliefs = self.field.normalised(unary if tilt is None else unary + tilt)

    def sweep(self, settings: Settings) -> float:
        field, logs = self.field, np.zeros(self.field.sizes.max())
        if self._pairs:
            state = *self._pairs, self._others, field.unary, self.beliefs
            return float(_sweep_pairs.sized(self.work)(*state, logs))
        places = field.uses.start, field.uses.elements, self._owners
        sweep = _sweep_sites.sized(self.work)
        return float(sweep(self._pieces, *places, field.first, field.unary, self.beliefs, logs))

    def solution(self) -> Solution:
        field, beliefs = self.field, self.beliefs
        if self._pairs:
            logs = np.zeros(field.sizes[0])
            energy = _pair_energy.sized(self.work)(*self._pairs, self._others, beliefs, logs)
        else:
            energy = _energy.sized(self.work)(self._pieces, beliefs)
        own = _expected(field.unary - np.log(np.maximum(beliefs, 1e-320)), beliefs)
        tables = [beliefs]
        for index in range(len(field.asked)):
            tables.append(np.ones(1))
            for variable in field.asked[index]:
                own_belief = beliefs[field.first[variable] : field.first[variable + 1]]
                tables[-1] = np.outer(tables[-1], own_belief).ravel()
        return Solution(field.constant + energy + own, np.concatenate(tables))


def mean_field(field: Field, job: Job) -> Solution:
    """The best of some starts. With zeros, a start must give them no weight."""
    sites, found = _Sites(field), []
    for restart in range(job.options.get("restarts", 0) + 1):
        tilt = job.noise(len(field.unary), restart) * (2.0 if restart else 0.01)
        if field.has_zeros:
            guide = bethe_sweeper(field)
            guide.start(field.unary, tilt)
            rough = iterate(guide, Settings(30, 1e-3, 0.3), job.meter)
            if rough.log_weight == -math.inf:
                return rough
            promise = np.log(np.maximum(rough.beliefs[: len(tilt)], 1e-300)) + tilt
            point = feasible(field, promise, job.meter)
            if point.states is None:
                return point
            if point.log_weight == -math.inf:
                found.append(replace(point, beliefs=rough.beliefs, converged=False))
                continue
            tilt = np.where(field.holding(np.arange(len(field.sizes)), point.states), 0, -np.inf)
        sites.start(field.unary, tilt)
        found = [max([*found, iterate(sites, job.settings, job.meter)], key=_bound_of)]
        if not job.meter.left:
            break
    best = max(found, key=_bound_of)
    return replace(best, bounds=(best.log_weight, math.inf))


def _bound_of(solution: Solution) -> float:
    return solution.log_weight


@dataclass
class _Block:
    buckets: Buckets  # over a field of the block's pieces
    slots: Ints
    leaders: Ints  # the first place of each piece
    pool: slice
    entropy: float = 0.0


def _tractable_blocks(field: Field, size: float, memory: float) -> Iterator[tuple[Ints, Ints]]:
    """Halve a sweep across the graph until each stretch is narrow. Yields it with its order."""
    waiting = [Sweep(len(field.sizes), field.scopes).order]
    while waiting:
        variables = waiting.pop()
        most = min(size * len(variables), memory / _BYTES_PER_BLOCK_ENTRY)
        inside = _cut(field, variables)[0]
        tree = find_tree(field.sizes[variables], inside, None, 1.0, most, most, most_seconds=0.0)
        if tree or len(variables) == 1:
            yield variables, tree.order if tree else np.zeros(1, np.int64)
        else:
            waiting += np.array_split(variables, 2)[::-1]


def _cut(field: Field, variables: Ints) -> tuple[Scopes, Ints]:
    """The pieces within some variables, numbered as they come, and their places in the field."""
    uses = field.uses.take(variables)
    order = uses.elements.argsort()
    places = uses.elements[order]
    lengths = np.unique(field.scopes.start.searchsorted(places, "right"), return_counts=True)[1]
    return Scopes(starts_of(lengths), uses.owners[order]), places


class _Blocks:
    """Each block is solved exactly, with the other blocks' variables averaged out of its tables."""

    def __init__(self, field: Field, size: float, memory: float) -> None:
        self.field, self.blocks, self.work, used = field, list[_Block](), 0.0, 0
        leader, pool_start, stride = np.zeros((3, len(field.scopes.elements)), np.int64)
        for variables, order in _tractable_blocks(field, size, memory):
            sizes, (scopes, places) = field.sizes[variables], _cut(field, variables)
            start, leaders = starts_of(entries_of(scopes, sizes)), places[scopes.start[:-1]]
            leader[places], stride[places] = leaders[scopes.owners], strides_in(scopes, sizes)
            pool_start[places] = used + start[scopes.owners]
            slots = ranges(field.first[variables], sizes)
            own = Field(sizes, field.unary[slots], scopes, start[:-1], np.zeros(0))
            buckets = Buckets.of(own, order, math.inf)
            self.blocks.append(_Block(buckets, slots, leaders, slice(used, used + start[-1])))
            self.work += 3 * float(buckets.split.work.sum()) + 100 * start[-1] + 1e6
            used += start[-1]
        self._pieces, self._pool = _pieces(field, leader, pool_start, stride), np.zeros(used)
        self._owners = field.scopes.owners

    def start(self, unary: Floats, tilt: Floats | None) -> None:
        """Begin with independent variables, whose log beliefs are `tilt`."""
        assert tilt is not None
        self.beliefs = np.zeros(len(unary))
        for block in self.blocks:
            self._solve(block, tilt[block.slots], np.zeros_like(self._pool[block.pool]))

    def _solve(self, block: _Block, unary: Floats, logs: Floats) -> float:
        own = replace(block.buckets.field, unary=unary, logs=logs)
        sweeper = RegionSweeper(own, block.buckets.regions)
        solved = solve_tree(sweeper, unary)
        pieces = np.exp(sweeper.marginals(own.scopes, sweeper.graph.host))
        block.entropy = (
            solved.log_weight - _expected(logs, pieces) - _expected(unary, solved.beliefs)
        )
        change = np.abs(solved.beliefs - self.beliefs[block.slots]).max()
        change = max(change, np.abs(pieces - self._pool[block.pool]).max(initial=0))
        self._pool[block.pool], self.beliefs[block.slots] = pieces, solved.beliefs
        return float(change)

    def sweep(self, settings: Settings) -> float:
        change, averaged = 0.0, np.zeros_like(self._pool)
        for block in self.blocks:
            average = _average_pieces.sized(10 * len(averaged[block.pool]))
            average(self._pieces, block.leaders, self._owners, self._pool, averaged)
            change = max(
                change, self._solve(block, block.buckets.field.unary, averaged[block.pool])
            )
        return change

    def solution(self) -> Solution:
        field, pieces, tables = self.field, self._pieces, [self.beliefs]
        bound = field.constant + _energy.sized(10 * len(self._pool))(pieces, self._pool)
        bound += _expected(field.unary, self.beliefs) + sum(b.entropy for b in self.blocks)
        entries = np.diff(field.asked_start)
        for index, table in enumerate(field.cover.tolist()):
            places = np.arange(*field.scopes.start[table : table + 2])
            joint, scope = np.ones(()), field.scopes[table].tolist()
            for leader in np.unique(pieces.leader[places]):
                shape = np.where(pieces.leader[places] == leader, pieces.size[places], 1)
                joint = joint * self._pool[pieces.pool_start[leader] :][: shape.prod()].reshape(
                    shape
                )
            kept = [scope.index(variable) for variable in field.asked[index]]
            rest = [axis for axis in range(len(scope)) if axis not in kept]
            tables.append(
                joint.transpose(kept + rest).reshape(-1, joint.size // entries[index]).sum(axis=1)
            )
        return Solution(float(bound), np.concatenate(tables))


def structured_mean_field(field: Field, job: Job) -> Solution:
    """It starts where `mean_field` ends, so its bound is never the lower of the two."""
    naive = mean_field(field, job)
    if naive.log_weight == -math.inf or not job.meter.left:
        return replace(naive, converged=False) if naive.log_weight > -math.inf else naive
    blocks = _Blocks(field, job.options["size"], job.memory)
    with np.errstate(divide="ignore"):
        blocks.start(field.unary, np.log(naive.beliefs[: len(field.unary)]))
    found = iterate(blocks, job.settings, job.meter)
    found.diagnostics["blocks"] = len(blocks.blocks)
    return replace(found, bounds=(found.log_weight, math.inf))


@inner_kernel
def _average(pieces: _Pieces, table: int, kept: int, pool: Floats, out: Floats) -> float:
    """Average a table over all its pieces but the one led by `kept`, and add that to `out`.

    If `kept` is -1, the average over all of them is returned.
    """
    first, end = pieces.start[table], pieces.start[table + 1]
    offsets, states = pieces.offsets, pieces.offsets[end - first :]
    entries, total = 1, 0.0
    for place in range(first, end):
        entries *= pieces.size[place]
        offsets[place - first] = states[place - first] = 0
    for entry in range(entries):
        weight, possible = 1.0, True
        for place in range(first, end):
            if pieces.leader[place] == place and place != kept:
                belief = pool[pieces.pool_start[place] + offsets[place - first]]
                weight, possible = weight * belief, possible and belief > 0
        if possible:
            log = pieces.logs[pieces.value_start[table] + entry]
            term = weight * log if log > -np.inf else log
            total += term
            if kept >= 0:
                out[offsets[kept - first]] += term
        for place in range(end - 1, first - 1, -1):
            states[place - first] += 1
            offsets[pieces.leader[place] - first] += pieces.stride[place]
            if states[place - first] < pieces.size[place]:
                break
            states[place - first] = 0
            offsets[pieces.leader[place] - first] -= pieces.stride[place] * pieces.size[place]
    return total


@lean_kernel
def _energy(pieces: _Pieces, pool: Floats) -> float:
    total = 0.0
    for table in range(len(pieces.value_start)):
        total += _average(pieces, table, as_int(-1), pool, pool)
    return total


@lean_kernel
def _average_pieces(
    pieces: _Pieces, leaders: Ints, owners: Ints, pool: Floats, averaged: Floats
) -> None:
    for leader in leaders:
        _average(pieces, owners[leader], leader, pool, averaged[pieces.pool_start[leader] :])


@inner_kernel
def _believe(logs: Floats, beliefs: Floats, first: int, size: int) -> float:
    """Set a variable's beliefs from its logs, and return by how much they moved."""
    peak, total, change = logs[0], 0.0, 0.0
    for state in range(1, size):
        peak = max(peak, logs[state])
    if size == 2:  # one exponential, and no branch to mispredict
        lesser, rises = np.exp(-abs(logs[1] - logs[0])), logs[1] > logs[0]
        logs[0], logs[1] = lesser if rises else 1.0, 1.0 if rises else lesser
        total = 1 + lesser
    else:
        for state in range(size):
            logs[state] = np.exp(logs[state] - peak)
            total += logs[state]
    for state in range(size):
        belief = logs[state] / total
        change = max(change, abs(belief - beliefs[first + state]))
        beliefs[first + state] = belief
    return change


@lean_kernel
def _sweep_sites(
    pieces: _Pieces,
    use_start: Ints,
    uses: Ints,
    owners: Ints,
    first: Ints,
    unary: Floats,
    beliefs: Floats,
    logs: Floats,
) -> float:
    change = 0.0
    for variable in range(len(first) - 1):
        size = first[variable + 1] - first[variable]
        for state in range(size):
            logs[state] = unary[first[variable] + state]
        for place in uses[use_start[variable] : use_start[variable + 1]]:
            _average(pieces, owners[place], place, beliefs, logs)
        change = max(change, _believe(logs, beliefs, first[variable], size))
    return change


@inner_kernel
def _add_neighbours(
    edges: pairwise.Edges, tables: Floats, others: Array, beliefs: Floats, site: int, logs: Floats
) -> None:
    size = len(logs)
    if size == 2:
        low = high = 0.0
        for edge in range(edges.start[site], edges.start[site + 1]):
            table, other = edges.table[np.uint64(edge)], 2 * others[np.uint64(edge)]
            off, on = beliefs[np.uint64(other)], beliefs[np.uint64(other + 1)]
            low += tables[table, 0, 0] * off + tables[table, 0, 1] * on
            high += tables[table, 1, 0] * off + tables[table, 1, 1] * on
        logs[0], logs[1] = logs[0] + low, logs[1] + high
        return
    for edge in range(edges.start[site], edges.start[site + 1]):
        table = edges.table[edges.reverse[edge]]
        for source in range(size):
            weight = beliefs[others[edge] * size + source]
            for state in range(size):
                logs[state] += weight * tables[table, source, state]


@lean_kernel
def _sweep_pairs(
    edges: pairwise.Edges,
    tables: Floats,
    others: Array,
    unary: Floats,
    beliefs: Floats,
    logs: Floats,
) -> float:
    size, change = len(logs), 0.0
    for site in range(len(edges.start) - 1):
        for state in range(size):
            logs[state] = unary[site * size + state]
        _add_neighbours(edges, tables, others, beliefs, site, logs)
        change = max(change, _believe(logs, beliefs, site * size, size))
    return change


@lean_kernel
def _pair_energy(
    edges: pairwise.Edges, tables: Floats, others: Array, beliefs: Floats, logs: Floats
) -> float:
    size, total = len(logs), 0.0
    for site in range(len(edges.start) - 1):
        for state in range(size):
            logs[state] = 0.0
        _add_neighbours(edges, tables, others, beliefs, site, logs)
        for state in range(size):
            total += logs[state] * beliefs[site * size + state]
    return total / 2
