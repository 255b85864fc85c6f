"""`tree_ep`: expectation propagation onto a spanning forest (Minka and Qi).

Each table has a *site*: a stand-in for it on the paths that join its variables. A sweep solves the
forest, then a copy of each table's paths with the table in place of its site, and moves each site
by the difference. A variable's *link* is a table over it and its parent, or over it alone at a top.
"""

import itertools
import math
from dataclasses import replace

import numpy as np

from pgmlang.base.arrays import NO_INTS, Floats, Ints, ranges, starts_of
from pgmlang.graph.tables import Scopes
from pgmlang.inference.messages.buckets import Buckets
from pgmlang.inference.messages.engine import RegionSweeper, solve_tree
from pgmlang.inference.messages.field import NO_SCOPES, Field, entries_of
from pgmlang.inference.messages.iteration import Job, Meter, Settings, Solution, iterate
from pgmlang.inference.messages.projection import LOGS
from pgmlang.structure import regions

_FLOOR = -200.0  # stands for the log of zero, so that sites can be taken out again
_STEP = 0.7  # all the sites move at once, so each goes only part of the way


def tree_ep(field: Field, job: Job) -> Solution:
    sweeper = _Sites(field, *_spanning_tree(field, job.meter))
    sweeper.start(field.unary, None)
    return iterate(sweeper, replace(job.settings, escalate=True), job.meter)


class _Forest:
    """A link for each variable and some fixed tables, solved exactly for changing links."""

    def __init__(self, sizes: Ints, parent: Ints, depth: Ints, fixed: Field) -> None:
        pairs = np.stack([parent, np.arange(len(sizes))], axis=1)
        self.links = Scopes(starts_of(1 + (parent >= 0)), pairs[pairs >= 0])
        self.start = starts_of(entries_of(self.links, sizes))
        self._row_lengths = sizes.repeat(np.diff(self.start) // sizes)
        self.field = Field(
            sizes,
            fixed.unary,
            Scopes.joined([self.links, fixed.scopes]),
            np.append(self.start[:-1], self.start[-1] + fixed.value_start),
            np.append(np.zeros(self.start[-1]), fixed.logs),
        )
        order = (-depth).argsort(kind="stable")
        graph = Buckets.of(self.field, order, math.inf).regions
        self.sweeper = RegionSweeper(self.field, graph)
        self.sweeper.mode = LOGS

    def solve(self, logs: Floats, unary: Floats) -> tuple[Solution, Floats, Floats]:
        """The solution, each link's probabilities, and their logs given the parent."""
        self.field.logs[: len(logs)] = logs
        solution = solve_tree(self.sweeper, unary)
        if solution.log_weight == -math.inf:
            return solution, logs, logs
        joint = self.sweeper.marginals(self.links, self.sweeper.graph.host[: len(self.links)])
        joint = np.maximum(joint, _FLOOR)
        rows = np.logaddexp.reduceat(joint, starts_of(self._row_lengths)[:-1])
        return solution, np.exp(joint), joint - rows.repeat(self._row_lengths)


def _paths(scopes: Scopes, parent: Ints, depth: Ints) -> tuple[Ints, Ints, Ints]:
    """Copies of the variables between those of each scope.

    Returns each copy's variable, its parent among the copies, and the scopes' own copies.
    """
    above, level = parent.tolist(), depth.tolist()
    variables, parents, own = list[int](), list[int](), list[int]()
    for index in range(len(scopes)):
        scope = scopes[index].tolist()
        climbing, copy = set(scope), dict[int, int]()
        while climbing:
            climbing.remove(deepest := max(climbing, key=level.__getitem__))
            copy[deepest] = len(variables) + len(copy)
            if climbing:
                climbing.add(above[deepest])
        variables += copy
        parents += [copy.get(above[variable], -1) for variable in copy]
        own += [copy[variable] for variable in scope]
    return np.array(variables, np.int64), np.array(parents, np.int64), np.array(own, np.int64)


class _Sites:
    def __init__(self, field: Field, parent: Ints, depth: Ints) -> None:
        self.field, sizes = field, field.sizes
        bare = Field(sizes, field.unary, NO_SCOPES, NO_INTS, np.zeros(0))
        self._tree = _Forest(sizes, parent, depth, bare)
        variable, above, own = _paths(field.scopes, parent, depth)
        self._copy_of_place = own
        scopes, unary = Scopes(field.scopes.start, own), np.zeros(sizes[variable].sum())
        tables = Field(sizes[variable], unary, scopes, field.value_start, field.logs)
        self._copies = _Forest(sizes[variable], above, depth[variable], tables)
        # Where each entry of a site lies among the forest's links, and then its slots.
        first = np.where(
            above >= 0, self._tree.start[variable], self._tree.start[-1] + field.first[variable]
        )
        self._source = ranges(first, np.diff(self._copies.start))
        self.work = 3 * (self._tree.sweeper.work + self._copies.sweeper.work)

    def start(self, unary: Floats, tilt: Floats | None) -> None:
        self._sites = np.zeros(len(self._source))

    def sweep(self, settings: Settings) -> float:
        field, tree, links = self.field, self._tree, self._tree.start[-1]
        summed = np.bincount(self._source, self._sites, links + len(field.unary)).astype(np.float64)
        whole, joint, conditional = tree.solve(summed[:links], field.unary + summed[links:])
        self._solution = whole
        if whole.log_weight == -math.inf:
            return 0.0
        singles = np.log(np.maximum(whole.beliefs, math.exp(_FLOOR)))
        believed = np.append(conditional, singles)[self._source]
        copies = self._copies
        tilted, tilted_joint, wanted = copies.solve(believed - self._sites, copies.field.unary)
        whole.log_weight += field.constant + tilted.log_weight
        if tilted.log_weight == -math.inf:
            return 0.0
        step = _STEP * (1 - settings.damping) / 2**settings.caution
        self._sites += step * (wanted - believed)
        gaps = np.abs(tilted_joint - np.append(joint, whole.beliefs)[self._source])
        return float(gaps.max(initial=0))

    def solution(self) -> Solution:
        field, found, copies = self.field, self._solution, self._copies
        if found.log_weight == -math.inf or not len(field.asked):
            return found
        places = [
            field.scopes.start[table] + field.scopes[table].tolist().index(variable)
            for index, table in enumerate(field.cover)
            for variable in field.asked[index]
        ]
        asked = Scopes(field.asked.start, self._copy_of_place[places])
        hosts = copies.sweeper.graph.host[len(copies.links) + field.cover]
        tables = np.exp(copies.sweeper.marginals(asked, hosts))
        return replace(found, beliefs=np.append(found.beliefs, tables))


def _spanning_tree(field: Field, meter: Meter) -> tuple[Ints, Ints]:
    """The parent and depth of each variable, in the forest of most mutual information under BP."""
    from scipy.sparse import coo_array, csgraph

    count = len(field.sizes)
    sources = {
        pair: factor
        for factor, cluster in enumerate(regions.clusters_of(field.scopes))
        for pair in itertools.combinations(sorted(cluster), 2)
    }
    pairs = np.array(list(sources), np.int64).reshape(-1, 2)
    sweeper = RegionSweeper(field, regions.factor_regions(field.scopes, count))
    sweeper.start(field.unary, None)
    information = np.zeros(len(pairs))
    if iterate(sweeper, Settings(50, 1e-3, 0.3), meter).log_weight > -math.inf:
        hosts = np.array(list(sources.values()), np.int64)
        for sign, scopes in ((1, pairs[:, :1]), (1, pairs[:, 1:]), (-1, pairs)):
            logs = np.maximum(sweeper.marginals(Scopes.of_rows(scopes), hosts), -700)
            owners = np.arange(len(pairs)).repeat(field.sizes[scopes].prod(axis=1))
            information -= sign * np.bincount(owners, np.exp(logs) * logs, len(pairs))
    # An extra vertex, joined to all at a high cost, turns the forest into one tree.
    every = np.arange(count)
    costs = np.append(100 - information, np.full(count, 200.0))
    ends = np.append(pairs[:, 0], every), np.append(pairs[:, 1], np.full(count, count))
    tree = csgraph.minimum_spanning_tree(coo_array((costs, ends), (count + 1, count + 1)).tocsr())
    depths, parents = csgraph.dijkstra(tree, False, [count], True, unweighted=True)
    depth, parent = depths[0, :-1].astype(np.int64), parents[0, :-1].astype(np.int64)
    return np.where(parent == count, -1, parent), depth
