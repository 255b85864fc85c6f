"""Messages on a region graph, after Heskes, Albers and Kappen.

Each outer region holds its belief. Updating an inner region makes all its parents agree on it, by
moving weight between them, so only the sum of the messages that it has sent needs to be kept.
"""

import math
from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Floats, Ints, starts_of
from pgmlang.base.kernel import kernel_with
from pgmlang.graph.tables import Scopes
from pgmlang.inference.messages.field import Field, entries_of
from pgmlang.inference.messages.iteration import DOUBLE_LOOP, Settings, Solution
from pgmlang.inference.messages.projection import (
    LOGS,
    MAXIMA,
    WEIGHTS,
    Scratch,
    absorb,
    normalise,
    project,
    scratch_for,
)
from pgmlang.potentials.kernels import as_int, inner_kernel, lean_kernel
from pgmlang.structure.regions import RegionGraph

_MOST_PULL_IN_WEIGHTS = 60.0  # beyond, an entry that matters could underflow
_INNER_LOOP_GAIN = 0.1  # the inner loop ends when its changes have shrunk so far
_BOUNDED_SHARE = (0.0, 0.7, 1.0, 1.0)  # of a negative counting number, for each level of caution
_GATHER, _SCATTER = 1, 2


class _Tables(NamedTuple):
    """Tables end to end, with their scopes."""

    scope_start: Ints
    variables: Ints
    value_start: Ints
    values: Floats


class _Links(NamedTuple):
    """The inner regions' parents, and what each inner region remembers."""

    start: Ints
    parent: Ints
    marginal_start: Ints
    marginals: Floats  # each parent's view of the region
    sent: Floats
    tangent: Floats  # the logs at which a negative counting number's entropy is bounded
    counts: Floats


def _blank(scopes: Scopes, sizes: Ints) -> _Tables:
    start = starts_of(entries_of(scopes, sizes))
    return _Tables(scopes.start, scopes.elements, start, np.zeros(start[-1]))


def region_costs(graph: RegionGraph, sizes: Ints) -> tuple[float, float]:
    """The bytes that a `RegionSweeper` holds, and the work of its sweep."""
    outer, inner = graph.outer.entries(sizes), graph.inner.entries(sizes)
    links = len(graph.parents.elements)
    lists = len(graph.outer.elements) + len(graph.inner.elements) + 3 * (links + len(outer))
    views = inner * graph.parents.lengths
    held = outer.sum() + 3 * inner.sum() + 2 * views.max(initial=0) + lists + 8 * sizes.sum()
    work = 1.5 * outer[graph.parents.elements].sum() + 20 * views.sum() + 60 * links
    return 8 * float(held), float(work)


class RegionSweeper:
    """Sum- or max-product on any region graph."""

    def __init__(self, field: Field, graph: RegionGraph, maximise: bool = False) -> None:
        self.field, self.graph, sizes = field, graph, field.sizes
        gentle = field.pull < _MOST_PULL_IN_WEIGHTS
        self.mode = MAXIMA if maximise else WEIGHTS if gentle else LOGS
        self.work = region_costs(graph, sizes)[1] * (3 if self.mode == LOGS else 1)
        self._outer, self._inner = _blank(graph.outer, sizes), _blank(graph.inner, sizes)
        self._read = Scopes.joined([Scopes.singletons(np.arange(len(sizes))), field.asked])
        self._sources = np.append(graph.home, graph.host[field.cover])
        self._links = self._linked(apart=False)
        largest = (int(np.diff(t.value_start).max(initial=1)) for t in (self._outer, self._inner))
        self._scratch = scratch_for(sizes, *largest)

    def _linked(self, apart: bool) -> _Links:
        """Unless they are kept `apart`, each region's marginals overwrite the last one's."""
        parents, entries = self.graph.parents, np.diff(self._inner.value_start)
        views = entries * parents.lengths
        start = starts_of(views) * apart
        marginals = np.zeros(views.sum() if apart else views.max(initial=0))
        sent, tangent = np.zeros((2, entries.sum()))
        counts = self.graph.counts
        return _Links(parents.start, parents.elements, start, marginals, sent, tangent, counts)

    def start(self, unary: Floats, tilt: Floats | None) -> None:
        field, graph, outer, inner = self.field, self.graph, self._outer, self._inner
        self._began = unary, tilt
        self._sweeps, self._settled, self._outer_change = 0, True, math.inf
        self._pending: Floats | None = None
        outer.values[:] = inner.values[:] = self._links.sent[:] = self._links.tangent[:] = 0
        every = np.arange(len(field.sizes) + 1)
        scopes = field.scopes
        tables = _Tables(scopes.start, scopes.elements, field.value_start, field.logs)
        self._add(outer, graph.host, tables, np.arange(len(scopes)))
        self._add(outer, graph.home, _Tables(every, every, field.first, unary), every[:-1])
        if tilt is not None:
            # On average, an outer region then leans once on each of its variables.
            links = graph.parents.lengths.repeat(graph.inner.lengths)
            heard = np.maximum(np.bincount(graph.inner.elements, links, len(field.sizes)), 1)
            scale = np.bincount(graph.outer.elements) / heard
            tilts = _Tables(every, every, field.first, tilt * scale.repeat(field.sizes))
            self._add(inner, graph.inner.owners, tilts, graph.inner.elements)
            self._add(outer, graph.parents.elements, inner, graph.parents.owners)
            self._links.sent[:] = inner.values * graph.parents.lengths.repeat(
                np.diff(inner.value_start)
            )
            self._links.tangent[:] = inner.values
        self._taken_out = _normalise_all.sized(len(outer.values))(outer, self.mode)
        if self.mode == WEIGHTS:
            np.exp(outer.values, out=outer.values)
        finite = unary[unary > -np.inf]
        reach = field.pull + (np.ptp(finite) if len(finite) else 0)
        # Around hard constraints, certainty feeds on itself without limit unless it is stopped.
        self._floor = -100.0 if self.mode == WEIGHTS else -500.0 - 4 * float(reach)

    def _add(self, tables: _Tables, into: Ints, terms: _Tables, chosen: Ints) -> None:
        add = _add_tables.sized(self.work / 10 + len(tables.values))
        add(self.field.sizes, tables, into, terms, chosen, self._scratch)

    def sweep(self, settings: Settings) -> float:
        # Parallel updates let a region's scale drift, which only logs can bear.
        drifting = self.mode == WEIGHTS and settings.schedule == "parallel"
        if self._taken_out > -math.inf and not drifting:
            if self._settled and settings.caution and self._sweeps:
                np.maximum(self._inner.values, self._floor, out=self._links.tangent)
            change = self._visit_all(settings)
            self._sweeps += 1
            if change < math.inf:
                if self._settled:
                    self._outer_change = change
                enough = max(_INNER_LOOP_GAIN * self._outer_change, settings.tolerance / 2)
                self._settled = settings.caution < DOUBLE_LOOP or change <= enough
                return self._outer_change
        if self.mode == WEIGHTS:  # only zeros among logs prove anything
            self.mode = LOGS
            self.start(*self._began)
            return self.sweep(settings)
        self._taken_out = -math.inf
        return 0.0

    def _visit_all(self, settings: Settings) -> float:
        """The largest change, which is infinite if a region is left with no weight."""
        count = len(self.graph.inner)
        if settings.schedule == "parallel" and not self._sweeps:
            self._links = self._linked(apart=True)._replace(sent=self._links.sent)
        state = self.field.sizes, self._outer, self._inner, self._links, self._scratch
        rule = self.mode, _BOUNDED_SHARE[settings.caution], float(settings.damping), self._floor
        visit, order = _visit.sized(self.work / 5), np.arange(count)
        changes = np.zeros(count)
        if settings.schedule == "residual":
            return self._visit_urgent(state, rule)
        if settings.schedule == "parallel":
            visit(state, rule, order, _GATHER, changes)
            if changes.max(initial=0) < math.inf:
                visit(state, rule, order, _SCATTER, np.zeros(count))
        else:
            order = order[::-1].copy() if self._sweeps % 2 else order
            visit(state, rule, order, _GATHER | _SCATTER, changes)
        return float(changes.max(initial=0))

    def _visit_urgent(self, state: "_State", rule: "_Rule") -> float:
        """As many updates as a sweep has, each where the most change is waiting."""
        parents, count = self.graph.parents, len(self.graph.inner)
        if not self._sweeps:
            places = parents.places(len(self.graph.outer))
            self._children = places.start, parents.owners[places.elements]
        visit, order = _visit.sized(self.work / 5), np.arange(count)
        if self._pending is None:
            self._pending = np.zeros(count)
            visit(state, rule, order, _GATHER, self._pending)
        if 0 < self._pending.max(initial=0) < math.inf:
            urgency = np.append(np.zeros(count), self._pending)
            _visit_by_urgency.sized(self.work / 3)(state, rule, *self._children, urgency)
            visit(state, rule, order, _GATHER, self._pending)
        return float(self._pending.max(initial=0))

    def marginals(self, scopes: Scopes, sources: Ints) -> Floats:
        """The normalised logs of the beliefs on `scopes`, each read from an outer region."""
        out = _blank(scopes, self.field.sizes)
        scratch = *self._scratch[:3], np.zeros(np.diff(out.value_start).max(initial=0))
        read = _read_marginals.sized(self.work / 10 + len(out.values))
        read(self.field.sizes, self._outer, sources, out, self.mode, scratch)
        return out.values

    def solution(self) -> Solution:
        if self._taken_out == -math.inf:
            return Solution(-math.inf)
        logs = self.marginals(self._read, self._sources)
        if self.mode == MAXIMA:
            return Solution(0.0, logs)
        outer, inner = self._outer, self._inner
        if self.mode == WEIGHTS:
            totals = np.log(np.add.reduceat(outer.values, outer.value_start[:-1]) + 1e-300)
        else:
            totals = np.logaddexp.reduceat(outer.values, outer.value_start[:-1])
        counts = self.graph.counts.repeat(np.diff(inner.value_start))
        owed = self._links.sent + counts * np.maximum(inner.values, self._floor)
        free = self._taken_out + totals.sum() - np.exp(inner.values) @ owed
        return Solution(self.field.constant + float(free), np.exp(logs))


def solve_tree(sweeper: RegionSweeper, unary: Floats) -> Solution:
    """The exact solution on a junction tree whose separators are listed from the leaves up."""
    sweeper.start(unary, None)
    for _ in range(2):
        sweeper.sweep(Settings())
    return sweeper.solution()


_State = tuple[Ints, _Tables, _Tables, _Links, Scratch]
_Rule = tuple[int, float, float, float]  # the mode, the share bounded, the damping and the floor


@kernel_with(inline="always")
def _scope(tables: _Tables, index: int) -> Ints:
    return tables.variables[tables.scope_start[index] : tables.scope_start[index + 1]]


@kernel_with(inline="always")
def _values(tables: _Tables, index: int) -> Floats:
    return tables.values[tables.value_start[index] : tables.value_start[index + 1]]


@lean_kernel
def _add_tables(
    sizes: Ints, tables: _Tables, into: Ints, terms: _Tables, chosen: Ints, scratch: Scratch
) -> None:
    for at in range(len(chosen)):
        scope, table = _scope(tables, into[at]), _values(tables, into[at])
        logs = terms.values[terms.value_start[chosen[at]] :]
        absorb(sizes, scope, table, _scope(terms, chosen[at]), logs, as_int(LOGS), scratch)


@lean_kernel
def _normalise_all(tables: _Tables, mode: int) -> float:
    total = 0.0
    for index in range(len(tables.value_start) - 1):
        total += normalise(_values(tables, index), mode)
    return total


@lean_kernel
def _read_marginals(
    sizes: Ints, outer: _Tables, sources: Ints, out: _Tables, mode: int, scratch: Scratch
) -> None:
    for at in range(len(sources)):
        scope, table = _scope(outer, sources[at]), _values(outer, sources[at])
        project(sizes, scope, table, _scope(out, at), _values(out, at), mode, scratch)
        normalise(_values(out, at), mode)


@inner_kernel
def _update(state: _State, rule: _Rule, region: int, stages: int) -> float:
    """Find a region's belief from its parents, pass it back to them, or both."""
    sizes, outer, inner, links, scratch = state
    mode, bounded, damping, floor = rule
    part, belief = _scope(inner, region), _values(inner, region)
    first, entries = inner.value_start[region], len(belief)
    parents = links.parent[links.start[region] : links.start[region + 1]]
    marginals, sent = links.marginals[links.marginal_start[region] :], links.sent[first:]
    change = 0.0
    if stages & _GATHER:
        count = links.counts[region]
        kept = max(count, (1 - bounded) * count, 1.0 - len(parents))
        for entry in range(entries):
            tangent = links.tangent[first + entry] if bounded else max(belief[entry], floor)
            belief[entry] = (kept - count) * tangent - sent[entry]
        for link in range(len(parents)):
            view = marginals[link * entries : (link + 1) * entries]
            scope, table = _scope(outer, parents[link]), _values(outer, parents[link])
            project(sizes, scope, table, part, view, mode, scratch)
            if stages == _GATHER:  # or each child of a parent would correct its scale again
                normalise(view, mode)
            for entry in range(entries):
                belief[entry] += view[entry]
        for entry in range(entries):
            belief[entry] /= len(parents) + kept
        if normalise(belief, mode) == -np.inf:
            return np.inf
        for entry in range(entries):
            if belief[entry] > -np.inf:
                belief[entry] = max(belief[entry], floor)
            least = most = belief[entry]
            for link in range(len(parents)):
                least = min(least, marginals[link * entries + entry])
                most = max(most, marginals[link * entries + entry])
            if most > least:
                gap = min(most - least, 1.0)
                # The root favours improbable states, which may be on their way to being probable.
                weight = 1.0 if mode == MAXIMA else np.exp(min(most, 0.0) / 4)
                change = max(change, gap * weight)
    if stages & _SCATTER:
        for link in range(len(parents)):
            shift = marginals[link * entries : (link + 1) * entries]
            for entry in range(entries):
                step = -np.inf
                if belief[entry] > -np.inf:
                    step = (1 - damping) * (belief[entry] - shift[entry])
                    step = min(step, 600.0) if mode == WEIGHTS else step
                    sent[entry] += step
                shift[entry] = np.exp(step) if mode == WEIGHTS else step
            scope, table = _scope(outer, parents[link]), _values(outer, parents[link])
            absorb(sizes, scope, table, part, shift, mode, scratch)
    return change


@lean_kernel
def _visit(state: _State, rule: _Rule, order: Ints, stages: int, changes: Floats) -> None:
    for region in order:
        changes[region] = _update(state, rule, region, stages)
        if changes[region] == np.inf:
            return


@lean_kernel
def _visit_by_urgency(
    state: _State, rule: _Rule, child_start: Ints, children: Ints, urgency: Floats
) -> None:
    """`urgency` is a tournament whose second half holds the change waiting at each region."""
    links, count = state[3], len(urgency) // 2
    for node in range(count - 1, 0, -1):
        urgency[node] = max(urgency[2 * node], urgency[2 * node + 1])
    for _ in range(count):
        node = 1
        while node < count:
            node = 2 * node + (urgency[2 * node + 1] > urgency[2 * node])
        region = node - count
        change = _update(state, rule, region, as_int(_GATHER | _SCATTER))
        if change == np.inf:
            return
        for parent in links.parent[links.start[region] : links.start[region + 1]]:
            for other in children[child_start[parent] : child_start[parent + 1]]:
                node = count + other
                urgency[node] = change * rule[2] if other == region else urgency[node] + change / 2
                while node > 1:
                    node //= 2
                    urgency[node] = max(urgency[2 * node], urgency[2 * node + 1])
