"""Region graphs: which sets of variables are treated exactly, and how their overlaps count."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.graph.tables import Scopes

Cluster: TypeAlias = frozenset[int]

_MOST_LOOPS, _MOST_OVERLAPS = 5, 40  # for each variable; more means that the graph is no lattice
_MOST_NEIGHBOURS = 16  # loops through a hub are too many to list


@dataclass(frozen=True, eq=False)
class RegionGraph:
    """The entropy is that of each outer region, plus that of each inner one times its count."""

    outer: Scopes
    inner: Scopes
    parents: Scopes  # for each inner region, the outer ones that must agree on it
    counts: Floats
    host: Ints  # the outer region of each factor
    home: Ints  # an outer region of each variable

    @property
    def euler(self) -> float:
        """The sum of all the counting numbers, which is 1 if the regions leave no holes."""
        return len(self.outer) + float(self.counts.sum())


def homes(outer: Scopes, variables: int) -> tuple[Scopes, Ints]:
    """The regions, with one more for each variable that is in none, and a region for each."""
    home = np.full(variables, -1)
    home[outer.elements] = outer.owners
    alone = np.flatnonzero(home < 0)
    home[alone] = len(outer) + np.arange(len(alone))
    return Scopes.joined([outer, Scopes.singletons(alone)]), home


def factor_regions(scopes: Scopes, variables: int) -> RegionGraph:
    """Bethe's choice: the factors, which agree on single variables."""
    outer, home = homes(scopes, variables)
    degrees = np.bincount(outer.elements, minlength=variables)
    owners = outer.owners[outer.elements.argsort(kind="stable")]
    parents = Scopes(np.append(0, degrees.cumsum()), owners)
    inner, counts = Scopes.singletons(np.arange(variables)), (1 - degrees).astype(np.float64)
    return RegionGraph(outer, inner, parents, counts, np.arange(len(scopes)), home)


def clusters_of(scopes: Scopes) -> list[Cluster]:
    elements, start = scopes.elements.tolist(), scopes.start.tolist()
    return [frozenset(elements[first:end]) for first, end in itertools.pairwise(start)]


class _Index:
    """Clusters, numbered as they come, and found by their variables."""

    def __init__(self, clusters: Iterable[Cluster] = ()) -> None:
        self.clusters: list[Cluster] = []
        self.holding: dict[int, set[int]] = defaultdict(set)
        for cluster in clusters:
            self.add(cluster)

    def add(self, cluster: Cluster) -> None:
        for variable in cluster:
            self.holding[variable].add(len(self.clusters))
        self.clusters.append(cluster)

    def around(self, cluster: Cluster) -> set[int]:
        return set.intersection(*sorted((self.holding[v] for v in cluster), key=len))

    def touching(self, cluster: Iterable[int]) -> list[Cluster]:
        numbers = set().union(*(self.holding[variable] for variable in cluster))
        return [self.clusters[number] for number in numbers]


def _maximal(clusters: Iterable[Cluster]) -> _Index:
    kept = _Index()
    for cluster in sorted(dict.fromkeys(clusters), key=len, reverse=True):
        if not kept.around(cluster):
            kept.add(cluster)
    return kept


def short_loops(scopes: Scopes, sizes: Ints, limit: float) -> list[Cluster] | None:
    """The triangles and chordless squares, or None if there are too many.

    Each comes with the whole of any factor along it, and is left out if over `limit` entries.
    """
    near: list[set[int]] = [set() for _ in sizes]
    factors = clusters_of(scopes)
    for cluster in factors:
        for variable in cluster:
            near[variable] |= cluster - {variable}
    hubs = {variable for variable, others in enumerate(near) if len(others) > _MOST_NEIGHBOURS}
    if 4 * len(hubs) > len(sizes):
        return None
    loops: list[Cluster] = []
    for least in sorted(set(range(len(sizes))) - hubs):
        later = sorted(other for other in near[least] - hubs if other > least)
        for left, right in itertools.combinations(later, 2):
            if right in near[left]:
                loops.append(frozenset((least, left, right)))
            else:
                opposite = (near[left] & near[right]) - near[least] - hubs
                loops += [frozenset((least, left, right, far)) for far in opposite if far > least]
        if len(loops) > _MOST_LOOPS * len(sizes):
            return None
    wide = _Index(factor for factor in factors if len(factor) > 2)
    loops = [loop.union(*(f for f in wide.touching(loop) if len(f & loop) > 1)) for loop in loops]
    return _within(loops, sizes, limit)


def neighbourhoods(
    loops: Sequence[Cluster], centres: Ints, sizes: Ints, limit: float
) -> list[Cluster]:
    """The union of the loops through each of `centres`, where that is within `limit`."""
    index = _Index(loops)
    unions = [frozenset().union(*index.touching([centre])) for centre in centres.tolist()]
    return _within([union for union in unions if union], sizes, limit)


def _within(clusters: Sequence[Cluster], sizes: Ints, limit: float) -> list[Cluster]:
    listed = sizes.tolist()
    return [cluster for cluster in clusters if math.prod(listed[v] for v in cluster) <= limit]


def cluster_regions(
    clusters: Iterable[Cluster], scopes: Scopes, variables: int
) -> RegionGraph | None:
    """Kikuchi's choice: the clusters and factors with all their overlaps, unless too many."""
    factors = clusters_of(scopes)
    outer = _maximal([*clusters, *factors])
    if sum(len(holders) ** 2 for holders in outer.holding.values()) > 1000 * variables + 10_000:
        return None
    overlaps: set[Cluster] = set()
    fresh = known = set(outer.clusters)
    while fresh:
        fresh = {one & other for one in fresh for other in outer.touching(one)} - overlaps - known
        overlaps |= fresh
        if len(overlaps) > _MOST_OVERLAPS * variables:
            return None
    inner, counts, parents = _Index(), list[int](), []
    for overlap in sorted(overlaps, key=lambda cluster: (-len(cluster), sorted(cluster))):
        above = outer.around(overlap)
        if count := 1 - len(above) - sum(counts[larger] for larger in inner.around(overlap)):
            inner.add(overlap)
            counts.append(count)
            parents.append(sorted(above))
    listed = [sorted(cluster) for cluster in inner.clusters]
    order = np.array(sorted(range(len(listed)), key=listed.__getitem__), np.int64)
    regions, home = homes(Scopes.of([sorted(cluster) for cluster in outer.clusters]), variables)
    return RegionGraph(
        regions,
        Scopes.of(listed).take(order),
        Scopes.of(parents).take(order),
        np.array(counts, np.float64)[order],
        np.array([min(outer.around(factor)) for factor in factors], np.int64),
        home,
    )
