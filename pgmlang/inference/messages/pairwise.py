"""Belief propagation where every table joins two variables of one size.

A variable's incoming messages lie side by side. Sums use weights and maxima use logs; a message
about two states is one ratio.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pgmlang.base.arrays import Array, Floats, Ints, starts_of
from pgmlang.base.kernel import kernel_with
from pgmlang.inference.messages.field import Field
from pgmlang.inference.messages.iteration import Settings, Solution

_MOST_PULL, _MOST_RATIO = 200.0, 400.0  # logs that together stay within a float
_NOTHING: Floats = np.zeros(0)
_FLAGS = {"reassoc", "contract", "nnan", "nsz", "arcp"}
_fast_kernel = kernel_with(_nrt=False, fastmath=_FLAGS)


class Edges(NamedTuple):
    """Both directions of each table, grouped by the variable that sends."""

    start: Ints
    reverse: Array  # the same table in the other direction, which is where the message goes
    table: Array


def is_pairwise(field: Field, zeros: bool = False) -> bool:
    sizes, scopes = field.sizes, field.scopes
    alike = len(scopes) > 0 and sizes.min() == sizes.max()
    alike = alike and len(scopes.elements) == 2 * len(scopes)
    return bool(alike and (zeros or not field.has_zeros))


def suits(field: Field, maximise: bool) -> bool:
    safe = maximise or field.pull < _MOST_PULL
    return is_pairwise(field, zeros=not maximise) and not len(field.asked) and safe


def directed(field: Field) -> tuple[Edges, Floats]:
    """The edges, and their distinct logs as [table, sender's state, receiver's state]."""
    elements, size = field.scopes.elements, int(field.sizes[0])
    examples, kind = field.distinct
    logs = sliding_window_view(field.logs, size * size)[field.value_start[examples]]
    logs = logs.reshape(-1, size, size)
    turned = 0 if np.array_equal(logs, logs.transpose(0, 2, 1)) else len(logs)
    if turned:
        logs = np.concatenate([logs, logs.transpose(0, 2, 1)])
    start = starts_of(np.bincount(elements, minlength=len(field.sizes)))
    edges = Edges(start, *np.empty((2, len(elements)), np.uint32))
    _direct.sized(len(elements))(elements, kind, turned, start.copy(), edges)
    return edges, np.ascontiguousarray(logs)


@_fast_kernel
def _direct(elements: Ints, kind: Ints, turned: int, free: Ints, edges: Edges) -> None:
    """A table that is read from its second variable lies `turned` further on."""
    for pair in range(len(kind)):
        first, second = elements[2 * pair], elements[2 * pair + 1]
        out, back = free[first], free[second]
        free[first], free[second] = out + 1, back + 1
        edges.reverse[out], edges.reverse[back] = back, out
        edges.table[out], edges.table[back] = kind[pair], kind[pair] + turned


def _bands(logs: Floats) -> tuple[Ints, Floats]:
    """For tables that depend on distance alone and level off at their least: where, and the slope.

    The reach is 0 for other tables, and the slope is 0 unless the fall is a straight line.
    """
    steps = np.arange(logs.shape[1])
    profile, least = logs[:, 0], logs[:, 0, -1:]
    banded = (np.abs(logs - profile[:, np.abs(steps[:, None] - steps)]) < 1e-12).all(axis=(1, 2))
    banded &= (profile >= least).all(axis=1)
    reach = ((profile > least) * steps).max(axis=1) + 1
    slope = profile[:, 0] - profile[:, 1]
    line = np.maximum(profile[:, :1] - slope[:, None] * steps, least)
    straight = banded & (reach > 4) & (np.abs(profile - line) < 1e-12).all(axis=1)
    return reach * (banded & (2 * reach <= len(steps))), slope * straight


class PairwiseSweeper:
    """The sequential and parallel schedules."""

    def __init__(self, field: Field, maximise: bool = False) -> None:
        self.field, self.maximise, self.size = field, maximise, int(field.sizes[0])
        self.edges, logs = directed(field)
        peaks = logs.max(axis=(1, 2))
        self._taken_out = float(peaks @ np.bincount(self.edges.table, minlength=len(peaks))) / 2
        logs -= peaks[:, None, None]
        self._reach, self._slope = _bands(np.where(logs > -np.inf, logs, -1e100))
        self._tables = logs if maximise else np.exp(logs)
        self._as_ratios = self.size == 2 and not maximise
        rows = np.where(self._reach > 0, 2 * self._reach, self.size).mean()
        each = 6 if self._as_ratios else 25 + self.size * (1 + rows / 3)
        self.work = float(each * len(self.edges.table))

    def start(self, unary: Floats, tilt: Floats | None) -> None:
        self._messages = self._own = self._beliefs = _NOTHING  # an image has no room for two sets
        self._spare: Floats | None = None
        logs = unary.reshape(-1, self.size)
        peaks = np.maximum.reduceat(unary, np.arange(0, len(unary), self.size))
        self._peaks, self._sweeps = float(peaks.sum()), 0
        if self._as_ratios:
            self._logs = logs
            self._own = np.exp(np.clip(logs[:, 1] - logs[:, 0], -_MOST_RATIO, _MOST_RATIO))
        else:
            self._own = np.maximum(logs - peaks[:, None], -1e100)
            self._own = self._own if self.maximise else np.exp(self._own)
        del peaks
        self._messages = self._leaning(tilt).repeat(np.diff(self.edges.start), axis=0)
        self._beliefs = np.full_like(self._own, -1e3 if self.maximise else 0.0)

    def _leaning(self, tilt: Floats | None) -> Floats:
        """The first message to each variable."""
        if tilt is None:
            return np.full_like(self._own, not self.maximise)
        logs = tilt.reshape(-1, self.size).T
        logs = logs[1] - logs[0] if self._as_ratios else logs
        logs = (logs * np.minimum(1, 20 / np.maximum(np.diff(self.edges.start), 1))).T
        return logs if self.maximise else np.exp(logs)

    def sweep(self, settings: Settings) -> float:
        out = self._messages
        if settings.schedule == "parallel":
            out = np.empty_like(out) if self._spare is None else self._spare
            self._spare = self._messages
        state = self.edges, self._tables, self._own, self._messages, out, self._beliefs
        backwards, damping = self._sweeps % 2 == 1, float(settings.damping)
        if self._as_ratios:
            change = _sweep_ratios.sized(self.work)(*state, backwards, damping)
        else:
            sweep = (_sweep_maxima if self.maximise else _sweep_sums).sized(self.work)
            scratch = np.zeros((4, 3 * self.size))
            change = sweep(*state, backwards, damping, self._reach, self._slope, scratch)
        self._messages, self._sweeps = out, self._sweeps + 1
        return float(change)

    def is_in_range(self) -> bool:
        """Whether no product of the latest messages can leave a float, as zeros may make one."""
        most = np.exp(_MOST_PULL / self._most_edges)
        return bool(1 / most < self._messages.min() and self._messages.max() < most)

    @cached_property
    def _most_edges(self) -> int:
        return int(np.diff(self.edges.start).max())

    def solution(self) -> Solution:
        """For sums, this uses the messages up."""
        if self.maximise:
            return Solution(0.0, self._beliefs.ravel().copy())
        edges, tables, messages = self.edges, self._tables, self._messages
        if self._as_ratios:
            self._own = self._beliefs = _NOTHING
            beliefs: Floats = self._logs - np.maximum(*self._logs.T)[:, None]
            np.exp(beliefs, out=beliefs)
            bethe, pairs = _bethe_of_ratios.sized(self.work), self.field.scopes.elements
            free = bethe(edges, pairs, tables, messages, beliefs, edges.start.copy())
        else:
            beliefs = self._own
            free = _bethe.sized(self.work)(edges, tables, messages, beliefs)
        self._messages = self._own = self._beliefs = self._logs = _NOTHING
        total = self.field.constant + self._taken_out + self._peaks + free
        return Solution(float(total), beliefs.ravel())


@_fast_kernel
def _sweep_ratios(
    edges: Edges,
    tables: Floats,
    own: Floats,
    messages: Floats,
    out: Floats,
    beliefs: Floats,
    backwards: bool,
    damping: float,
) -> float:
    change = 0.0
    for step in range(len(own)):
        variable = np.uint64(len(own) - 1 - step if backwards else step)
        first = np.uint64(edges.start[variable])
        end = np.uint64(edges.start[variable + np.uint64(1)])
        belief, edge = own[variable], first
        while edge < end:
            belief *= messages[edge]
            edge += np.uint64(1)
        change = max(change, abs(belief - beliefs[variable]) / (belief + beliefs[variable]))
        beliefs[variable], edge = belief, first
        while edge < end:
            table, heard, to = edges.table[edge], messages[edge], edges.reverse[edge]
            ratio = (tables[table, 0, 1] * heard + tables[table, 1, 1] * belief) / (
                tables[table, 0, 0] * heard + tables[table, 1, 0] * belief
            )
            if damping > 0:  # mix the two messages as probabilities
                new, old = (1 - damping) * (1 + messages[to]), damping * (1 + ratio)
                ratio = (new * ratio + old * messages[to]) / (new + old)
            out[to] = ratio
            edge += np.uint64(1)
    return change


@_fast_kernel
def _sweep_sums(
    edges: Edges,
    tables: Floats,
    own: Floats,
    messages: Floats,
    out: Floats,
    beliefs: Floats,
    backwards: bool,
    damping: float,
    reach: Ints,
    slope: Floats,
    scratch: Floats,
) -> float:
    size, change = own.shape[1], 0.0
    belief, sent, padded = scratch[0], scratch[1], scratch[2]
    cavity = padded[size:]
    for step in range(len(own)):
        variable = len(own) - 1 - step if backwards else step
        for state in range(size):
            belief[state] = own[variable, state]
        for edge in range(edges.start[variable], edges.start[variable + 1]):
            for state in range(size):
                belief[state] *= messages[edge, state]
        total = moved = 0.0
        for state in range(size):
            total += belief[state]
        for state in range(size):
            belief[state] /= total
            moved += abs(belief[state] - beliefs[variable, state])
            beliefs[variable, state] = belief[state]
        change = max(change, moved)
        for edge in range(edges.start[variable], edges.start[variable + 1]):
            table, to, total = edges.table[edge], edges.reverse[edge], 0.0
            for state in range(size):
                cavity[state] = belief[state] / messages[edge, state]
                total += cavity[state]
            if reach[table]:
                least = tables[table, 0, size - 1]
                extra = tables[table, 0, 0] - least
                for state in range(size):
                    sent[state] = least * total + extra * cavity[state]
                for distance in range(1, reach[table]):
                    extra = tables[table, 0, distance] - least
                    below, above = padded[size - distance :], padded[size + distance :]
                    for state in range(size):
                        sent[state] += extra * (below[state] + above[state])
            else:
                for state in range(size):
                    sent[state] = 0.0
                for source in range(size):
                    weight = cavity[source]
                    for state in range(size):
                        sent[state] += weight * tables[table, source, state]
            fresh = (1 - damping) / total
            if damping > 0:
                for state in range(size):
                    sent[state] += damping / fresh * messages[to, state]
            for state in range(size):
                out[to, state] = fresh * sent[state]
    return change


@_fast_kernel
def _sweep_maxima(
    edges: Edges,
    tables: Floats,
    own: Floats,
    messages: Floats,
    out: Floats,
    beliefs: Floats,
    backwards: bool,
    damping: float,
    reach: Ints,
    slope: Floats,
    scratch: Floats,
) -> float:
    size, change = own.shape[1], 0.0
    belief, sent, padded = scratch[0], scratch[1], scratch[2]
    for state in range(len(padded)):
        padded[state] = -np.inf
    cavity = padded[size:]
    for step in range(len(own)):
        variable = len(own) - 1 - step if backwards else step
        for state in range(size):
            belief[state] = own[variable, state]
        for edge in range(edges.start[variable], edges.start[variable + 1]):
            for state in range(size):
                belief[state] += messages[edge, state]
        moved = 0.0
        for state in range(size):
            moved += abs(belief[state] - beliefs[variable, state])
            beliefs[variable, state] = belief[state]
        change = max(change, moved / size)
        for edge in range(edges.start[variable], edges.start[variable + 1]):
            table, to, peak = edges.table[edge], edges.reverse[edge], -np.inf
            for state in range(size):
                cavity[state] = belief[state] - messages[edge, state]
            for state in range(size):
                peak = max(peak, cavity[state])
            if reach[table] or slope[table]:
                least = peak + tables[table, 0, size - 1]
                for state in range(size):
                    sent[state] = max(least, cavity[state] + tables[table, 0, 0])
            if slope[table]:
                for state in range(1, size):
                    sent[state] = max(sent[state], sent[state - 1] - slope[table])
                for state in range(size - 2, -1, -1):
                    sent[state] = max(sent[state], sent[state + 1] - slope[table])
            elif reach[table]:
                for distance in range(1, reach[table]):
                    cost = tables[table, 0, distance]
                    below, above = padded[size - distance :], padded[size + distance :]
                    for state in range(size):
                        sent[state] = max(sent[state], cost + max(below[state], above[state]))
            else:
                for state in range(size):
                    sent[state] = -np.inf
                for source in range(size):
                    score = cavity[source]
                    for state in range(size):
                        sent[state] = max(sent[state], score + tables[table, source, state])
            if damping > 0:
                for state in range(size):
                    sent[state] += damping * (messages[to, state] + peak - sent[state])
            for state in range(size):
                out[to, state] = sent[state] - peak
    return change


@_fast_kernel
def _bethe(edges: Edges, tables: Floats, messages: Floats, beliefs: Floats) -> float:
    """Turn the variables' own weights into beliefs, and return the Bethe log weight.

    Each variable's incoming messages are replaced by its cavities on the way.
    """
    size, total = beliefs.shape[1], 0.0
    for variable in range(len(beliefs)):
        first, end, weight = edges.start[variable], edges.start[variable + 1], 0.0
        for edge in range(first, end):
            for state in range(size):
                beliefs[variable, state] *= messages[edge, state]
        for state in range(size):
            weight += beliefs[variable, state]
        total += np.log(weight)
        for state in range(size):
            beliefs[variable, state] /= weight
        for edge in range(first, end):
            for state in range(size):
                messages[edge, state] = beliefs[variable, state] / messages[edge, state]
            if edges.reverse[edge] < first:
                table, other, weight = edges.table[edge], edges.reverse[edge], 0.0
                for source in range(size):
                    row = 0.0
                    for state in range(size):
                        row += tables[table, source, state] * messages[other, state]
                    weight += row * messages[edge, source]
                total += np.log(weight)
    return total


@_fast_kernel
def _bethe_of_ratios(
    edges: Edges, pairs: Ints, tables: Floats, messages: Floats, beliefs: Floats, free: Ints
) -> float:
    """The same for two states and one ratio in each message. `free` is a copy of `edges.start`."""
    total = 0.0
    for variable in range(len(beliefs)):
        off, on = beliefs[variable, 0], beliefs[variable, 1]
        for edge in range(edges.start[variable], edges.start[variable + 1]):
            on *= messages[edge]
        total += np.log(off + on)
        beliefs[variable, 0], beliefs[variable, 1] = off / (off + on), on / (off + on)
    for at in range(0, len(pairs), 2):
        first, second = pairs[at], pairs[at + 1]
        out, back = free[first], free[second]
        free[first], free[second] = out + 1, back + 1
        table, weight = edges.table[out], 0.0
        off, on = beliefs[second, 0], beliefs[second, 1] / messages[back]
        for state in range(2):
            cavity = beliefs[first, state] / (messages[out] if state else 1.0)
            weight += cavity * (tables[table, state, 0] * off + tables[table, state, 1] * on)
        total += np.log(weight)
    return total
