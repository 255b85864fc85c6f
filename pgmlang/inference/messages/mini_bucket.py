"""`mini_bucket`: upper bounds by Hölder's inequality (Liu and Ihler), and lower ones to match."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.inference.messages.buckets import Buckets, elimination_order
from pgmlang.inference.messages.field import Field, entries_of
from pgmlang.inference.messages.iteration import Job, Meter, Solution
from pgmlang.inference.messages.mean_field import structured_mean_field
from pgmlang.inference.messages.projection import (
    LOGS,
    Scratch,
    absorb,
    normalise,
    project,
    scratch_for,
)
from pgmlang.inference.messages.propagation import bp, feasible
from pgmlang.inference.search.mini_buckets import BucketArrays, MaxBounds
from pgmlang.inference.search.residual import Residual, Shifter
from pgmlang.potentials.kernels import as_int, inner_kernel, lean_kernel

_USUAL_WORK = 2e7  # of a pass, when the user leaves the size open; a maximum takes more at once
_MAXIMUM_WORK = 5e8
_WORK_BETWEEN_CHECKS = 2e7
_LEAST_WEIGHT, _WEIGHT_RATE = 1e-3, 1.0
_LOWER_BOUND_OPTIONS = {"size": 256, "iterations": 20, "tolerance": 1e-3}
_SHIFTING_SWEEPS = 20  # for each pass allowed


def mini_bucket(field: Field, job: Job) -> Solution:
    return _bound_maximum(field, job) if job.maximise else _bound_sum(field, job)


def _largest(field: Field, job: Job, copies: int, usual_work: float) -> Buckets:
    size = job.options["size"]
    most_work = math.inf if size else min(usual_work, job.meter.left * 2e7)

    def fits(buckets: Buckets) -> bool:
        split = buckets.split
        lists = len(split.scopes.elements) + len(buckets.cliques.elements)
        held = 8 * (copies * split.value_start[-1] + split.scratch + lists)
        return bool(held <= job.memory and split.work.sum() <= most_work)

    limit = size or min(job.memory / 16, most_work)
    return Buckets.largest(field, elimination_order(field), limit, fits)


def _bound_sum(field: Field, job: Job) -> Solution:
    lower = structured_mean_field(field, replace(job, options=_LOWER_BOUND_OPTIONS))
    buckets = _largest(field, job, 2, _USUAL_WORK)
    passes, settings = _Passes(buckets), job.settings
    best, count = Solution(math.inf), 0
    while count < settings.iterations and (job.meter.left or not count):
        bound, count = passes.forward(job.meter), count + 1
        if bound == -math.inf:
            return Solution(bound)
        gain, beliefs = best.log_weight - bound, passes.backward(job.meter)
        if gain > 0:
            best = Solution(bound, beliefs)
        else:
            passes.step /= 2
        if buckets.whole or abs(gain) <= settings.tolerance:
            break
    low = best.log_weight if buckets.whole else min(lower.log_weight, best.log_weight)
    best.bounds, best.diagnostics = (low, best.log_weight), _described(buckets, count)
    return best


def _described(buckets: Buckets, iterations: int) -> dict[str, int]:
    return {"iterations": iterations, "largest_region": int(buckets.cliques.lengths.max())}


def _bound_maximum(field: Field, job: Job) -> Solution:
    shifted, sweeps = _shifted(field, job)
    if shifted.constant == -math.inf:
        return Solution(-math.inf)
    buckets = _largest(shifted, job, 1, _MAXIMUM_WORK)
    bounds = MaxBounds(buckets.split, buckets.logs())
    for work in bounds.fill():
        job.meter.spend(work)
    if (ceiling := shifted.constant + bounds.total) == -math.inf:
        return Solution(-math.inf)
    states, promise = np.zeros(len(field.sizes), np.int64), np.zeros(len(field.unary))
    first, split = field.first[buckets.variable], buckets.split
    _descend.sized(10 * len(split.scopes.elements))(bounds.arrays, first, states, promise)
    states = states[buckets.variable.argsort()]
    best = Solution(field.score(states), states=states)
    slack = 1e-10 * (1 + abs(ceiling))
    if best.log_weight < ceiling - slack:
        rivals = [bp(field, replace(job, options={"iterations": 100, "damping": 0.5}))]
        if best.log_weight == -math.inf:
            rivals.append(feasible(field, promise, job.meter))
        best = max([best, *rivals], key=lambda solution: solution.log_weight)
    low = best.log_weight
    best.bounds = low, low if low >= ceiling - slack else ceiling
    return replace(best, converged=low > -math.inf, diagnostics=_described(buckets, sweeps))


def _shifted(field: Field, job: Job) -> tuple[Field, int]:
    """The same weights, moved between tables so that their peaks add up to less."""
    count, slots = len(field.sizes), np.arange(len(field.unary))
    given = Buckets.of(field, np.arange(count)[::-1], 1)
    scopes, logs = given.split.scopes.take(np.arange(given.given)), given.logs()
    start = given.split.value_start[: given.given]
    residual = Residual(field.sizes, scopes, start, logs, 0.0, slots[:0], slots[:0], slots[:0])
    shifter, sweeps = Shifter(residual), 0
    while sweeps < _SHIFTING_SWEEPS * job.settings.iterations and job.meter.left:
        before, sweeps = residual.bound, sweeps + 2
        shifter.sweep(2, -math.inf)
        job.meter.spend(2 * shifter.work_per_sweep)
        if residual.bound == -math.inf or abs(before - residual.bound) <= job.settings.tolerance:
            break
    tables, constant = len(field.scopes), field.constant + residual.bound
    unary = logs[start[tables] :]
    return Field(field.sizes, unary, field.scopes, start[:tables], logs, constant), sweeps


@lean_kernel
def _descend(tables: BucketArrays, first: Ints, states: Ints, promise: Floats) -> None:
    """Give each node its best state under the bound, in reverse order of elimination."""
    sizes, start, elements, value_start, member_start, members, first_message, logs, _ = tables
    for node in range(len(sizes)):
        low, high = member_start[first_message[node + 1]], member_start[first_message[node]]
        best = 0
        for state in range(sizes[node]):
            states[node] = state
            for table in members[low:high]:
                entry = 0
                for other in elements[start[table] : start[table + 1]]:
                    entry = entry * sizes[other] + states[other]
                promise[first[node] + state] += logs[value_start[table] + entry]
            if promise[first[node] + state] > promise[first[node] + best]:
                best = state
        states[node] = best


class _Weighted(NamedTuple):
    """Arrays over tables, or over mini-buckets; see `MiniBuckets`."""

    sizes: Ints
    start: Ints
    elements: Ints
    value_start: Ints
    member_start: Ints
    members: Ints
    first_message: Ints
    clique_start: Ints
    cliques: Ints
    logs: Floats
    back: Floats  # a given table's marginal; for a message, what turns its product into a belief
    weights: Floats
    entropies: Floats  # of the node, given the rest of the mini-bucket
    shifts: Floats  # [mini-bucket, state]; they cancel within a bucket
    views: Floats  # [part, state]
    products: Floats


class _Passes:
    """Passes up and down that tighten the bound on a sum."""

    def __init__(self, buckets: Buckets) -> None:
        self.buckets, self.step, split = buckets, 1.0, buckets.split
        logs, back = np.zeros((2, split.value_start[-1]))
        logs[: split.value_start[buckets.given]] = buckets.logs()
        count, most = len(buckets.node), split.sizes.max()
        self.state = _Weighted(
            split.sizes,
            split.scopes.start,
            split.scopes.elements,
            split.value_start,
            split.member_start,
            split.members,
            split.first_message,
            buckets.cliques.start,
            buckets.cliques.elements,
            logs,
            back,
            1 / split.parts[buckets.node],
            np.zeros(count),
            np.zeros((count, most)),
            np.zeros((split.parts.max() + 1, most)),
            np.zeros(split.scratch),
        )
        largest = int(entries_of(buckets.cliques, split.sizes).max())
        self._scratch = scratch_for(split.sizes, largest, int(np.diff(split.value_start).max()))
        batch = split.work.cumsum() // _WORK_BETWEEN_CHECKS
        self._batches = np.split(np.arange(len(batch)), np.flatnonzero(np.diff(batch)) + 1)

    def forward(self, meter: Meter) -> float:
        state, split = self.state, self.buckets.split
        for nodes in self._batches[::-1]:
            work = 5 * float(split.work[nodes].sum())
            _eliminate.sized(work)(state, nodes[::-1].copy(), self.step, self._scratch)
            meter.spend(work)
        roots = state.logs[split.value_start[:-1][split.scopes.lengths == 0]]
        return self.buckets.field.constant + float(roots.sum())

    def backward(self, meter: Meter) -> Floats:
        """Find the beliefs, and move weight to the mini-buckets of least entropy."""
        state, buckets, node = self.state, self.buckets, self.buckets.node
        for nodes in self._batches:
            work = 5 * float(buckets.split.work[nodes].sum())
            _distribute.sized(work)(state, nodes, self._scratch)
            meter.spend(work)
        weights = state.weights
        excess = state.entropies - np.bincount(node, weights * state.entropies)[node]
        moved = np.maximum(weights * np.exp(-_WEIGHT_RATE * self.step * excess), _LEAST_WEIGHT)
        moved /= np.bincount(node, moved)[node]
        start = buckets.split.value_start
        messages = slice(start[buckets.given], None)
        # What is kept for a message is its belief less its own logs under the new weight.
        with np.errstate(invalid="ignore"):
            own = state.logs[messages] / moved.repeat(np.diff(start[buckets.given :]))
            state.back[messages] -= np.where(own > -np.inf, own, 0)
        weights[:] = moved
        return np.exp(state.back[start[len(buckets.field.scopes)] : messages.start])


@inner_kernel
def _multiply(state: _Weighted, message: int, free: int, scratch: Scratch) -> int:
    """Put a mini-bucket's logs, over its weight, in `products` at `free`. Returns their end."""
    bucket = message - state.first_message[len(state.sizes)]
    clique = state.cliques[state.clique_start[bucket] : state.clique_start[bucket + 1]]
    entries = state.value_start[message + 1] - state.value_start[message]
    product = state.products[free : free + entries * state.sizes[clique[0]]]
    for own in range(state.sizes[clique[0]]):
        for entry in range(entries):
            product[own * entries + entry] = state.shifts[bucket, own]
    for table in state.members[state.member_start[message] : state.member_start[message + 1]]:
        scope = state.elements[state.start[table] : state.start[table + 1]]
        logs = state.logs[state.value_start[table] :]
        absorb(state.sizes, clique, product, scope, logs, as_int(LOGS), scratch)
    for entry in range(len(product)):
        product[entry] /= state.weights[bucket]
    return free + len(product)


@inner_kernel
def _log_sum(terms: Floats, more: Floats, count: int, stride: int, more_stride: int) -> float:
    """The log of the sum of the exponentials of some evenly spaced `terms + more`."""
    peak, total = -np.inf, 0.0
    for at in range(count):
        peak = max(peak, terms[at * stride] + more[at * more_stride])
    if peak == -np.inf:
        return peak
    for at in range(count):
        gap = terms[at * stride] + more[at * more_stride] - peak
        total += np.exp(gap) if gap < 0 else 1.0
    return float(peak + np.log(total))


@lean_kernel
def _eliminate(state: _Weighted, nodes: Ints, step: float, scratch: Scratch) -> None:
    given, one = state.first_message[len(state.sizes)], as_int(1)
    for node in nodes:
        size, earliest = state.sizes[node], state.first_message[node + 1]
        parts, free = state.first_message[node] - earliest, as_int(0)
        mean = state.views[len(state.views) - 1]
        for own in range(size):
            mean[own] = 0.0
        for part in range(parts):
            product = state.products[free : _multiply(state, earliest + part, free, scratch)]
            free, entries = free + len(product), len(product) // size
            if parts > 1:
                view, back = state.views[part], state.back[state.value_start[earliest + part] :]
                for own in range(size):
                    view[own] = _log_sum(product[own * entries :], back, entries, one, one)
                normalise(view[:size], as_int(LOGS))
                for own in range(size):
                    mean[own] += state.weights[earliest + part - given] * view[own]
        free = 0
        for part in range(parts):
            message, shift = earliest + part, state.views[part]
            weight = state.weights[message - given]
            for own in range(size):
                if parts == 1:
                    shift[own] = 0.0
                else:
                    shift[own] = step * (mean[own] - shift[own]) if mean[own] > -np.inf else -np.inf
                state.shifts[message - given, own] += weight * shift[own]
            out = state.logs[state.value_start[message] : state.value_start[message + 1]]
            for entry in range(len(out)):
                terms = state.products[free + entry :]
                out[entry] = weight * _log_sum(terms, shift, size, len(out), one)
            free += size * len(out)


@lean_kernel
def _distribute(state: _Weighted, nodes: Ints, scratch: Scratch) -> None:
    """Write each table's log marginal into `back`."""
    given, mode = state.first_message[len(state.sizes)], as_int(LOGS)
    for node in nodes:
        for message in range(state.first_message[node + 1], state.first_message[node]):
            bucket, first = message - given, state.value_start[message]
            belief = state.products[: _multiply(state, message, as_int(0), scratch)]
            entries, entropy = state.value_start[message + 1] - first, 0.0
            if state.start[message] == state.start[message + 1]:
                state.back[first] = 0.0
            for own in range(state.sizes[node]):
                for entry in range(entries):
                    at = own * entries + entry
                    if belief[at] > -np.inf:
                        conditional = belief[at] - state.logs[first + entry] / state.weights[bucket]
                        belief[at] = conditional + state.back[first + entry]
                        entropy -= np.exp(belief[at]) * conditional
            state.entropies[bucket] = entropy
            clique = state.cliques[state.clique_start[bucket] : state.clique_start[bucket + 1]]
            for at in range(state.member_start[message], state.member_start[message + 1]):
                table = state.members[at]
                scope = state.elements[state.start[table] : state.start[table + 1]]
                out = state.back[state.value_start[table] : state.value_start[table + 1]]
                project(state.sizes, clique, belief, scope, out, mode, scratch)
