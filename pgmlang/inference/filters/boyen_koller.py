"""`boyen_koller`: an exact step from independent clusters, projected back onto the clusters."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from pgmlang.base.arrays import Floats, starts_of
from pgmlang.base.errors import OptionError, near_miss
from pgmlang.graph.variables import Variable
from pgmlang.inference.algorithm import Estimate
from pgmlang.inference.context import Context
from pgmlang.inference.filters.engine import Filter, Reader
from pgmlang.inference.filters.factors import Scope
from pgmlang.inference.filters.stages import Layout
from pgmlang.inference.filters.sweeps import Pool
from pgmlang.inference.filters.trellis import Slots, Trellis, plain_weights
from pgmlang.views.chain import Block, Chain, Slice

Strand: TypeAlias = tuple[Variable, int]  # one position of a variable, at all its lags

_SECONDS_PER_STEP = 2e-5
_SECONDS_PER_LINK = 3e-9
_BYTES_PER_LINK = 48
_MOST_COUPLED = 16  # cells; a term that reads more says little about any pair


def strands_of(chain: Chain) -> dict[Strand, int]:
    """All that can pass from step to step, with the most joint states that each has."""
    strands: dict[Strand, int] = {}
    for slice in chain.slices:
        for (variable, position), lags in Counter(slice.cells[k][:2] for k in slice.kept).items():
            states = max(len(variable.domain.states), 1) ** lags
            strands[variable, position] = max(strands.get((variable, position), 1), states)
    return strands


def automatic_clusters(chain: Chain, most_states: int) -> list[list[Strand]]:
    """Join the strands that share the most terms, as long as their clusters stay small."""
    strands, slice = strands_of(chain), chain.slices[int(chain.counts.argmax())]
    reach = {
        node: {cell[:2]} & strands.keys()
        for node, cell in zip(slice.nodes, slice.cells, strict=True)
    }
    ties: dict[tuple[Strand, Strand], float] = {}
    for term in slice.terms:
        touched = {strand for node, _ in term.touches for strand in reach[node]}
        reach.update({node: touched for node in term.defined if not reach[node]})
        ordered = sorted(touched, key=lambda strand: (strand[0].first, strand[1]))
        for pair in combinations(ordered if len(ordered) <= _MOST_COUPLED else (), 2):
            ties[pair] = ties.get(pair, 0) + 1 / len(ordered)
    cluster_of = {strand: [strand] for strand in strands}
    for one, other in sorted(ties, key=ties.__getitem__, reverse=True):
        joined = cluster_of[one] + cluster_of[other]
        if (
            other not in cluster_of[one]
            and math.prod(map(strands.__getitem__, joined)) <= most_states
        ):
            cluster_of.update(dict.fromkeys(joined, joined))
    return [cluster for strand, cluster in cluster_of.items() if cluster[0] == strand]


def given_clusters(chain: Chain, written: Sequence[Any]) -> list[list[Strand]]:
    """Clusters by the user's names, and then one for each strand that they leave out."""
    strands = strands_of(chain)
    groups = (group if isinstance(group, list) else [group] for group in written)
    clusters = [[s for name in group for s in _named(chain, str(name))] for group in groups]
    listed = Counter(strand for cluster in clusters for strand in cluster)
    for (variable, _), count in listed.items():
        if count > 1:
            raise OptionError(f"the clusters of boyen_koller hold {variable.name} twice")
    clusters = [[strand for strand in cluster if strand in strands] for cluster in clusters]
    return [*filter(None, clusters), *([strand] for strand in strands if strand not in listed)]


def _named(chain: Chain, text: str) -> Iterator[Strand]:
    """`x` is all that x has at a step, and `x[2]` is a part of that."""
    name, *indices = re.findall(r"[^\[\],\s]+", text) or [""]
    variable = next((variable for variable in chain.hidden if variable.name == name), None)
    if variable is None:
        hint = near_miss(name, (variable.name for variable in chain.hidden))
        raise OptionError(f"the cluster member '{text}' is no hidden variable here", hint=hint)
    track = chain.tracks[variable]
    try:
        positions = np.arange(track.width).reshape(track.inner_shape)[tuple(map(int, indices))]
    except (ValueError, IndexError):
        message = f"one step of {name} has the shape {list(track.inner_shape)}, so no {text}"
        raise OptionError(message, hint="leave out the index of time") from None
    return ((variable, position) for position in np.ravel(positions).tolist())


class BoyenKoller(Filter[Floats]):
    """The belief is the clusters' tables, end to end."""

    def __init__(self, chain: Chain, clusters: Sequence[Sequence[Strand]]) -> None:
        super().__init__(chain)
        self.clusters = clusters
        self._cluster_of = {s: number for number, cluster in enumerate(clusters) for s in cluster}
        self._slots, strands = Slots(chain), strands_of(chain)
        sizes = [math.prod(strands[strand] for strand in cluster) for cluster in clusters]
        # Planning refuses a cluster that is too large; its size must first fit in an integer.
        columns = starts_of(
            np.array(self._slots.sizes + [min(n, 1 << 40) for n in sizes], np.int64)
        )
        self._first = int(self._slots.columns[-1])
        self._starts = columns[len(self._slots.sizes) :] - self._first
        self.trellis = Trellis(chain, self._layout, columns)
        self.steps_at_once = min(self.trellis.steps_at_once, 1 << 10)

    def _grouped(self, slice: Slice, cells: Sequence[int]) -> dict[int, Scope]:
        groups: dict[int, Scope] = {}
        for cell in cells:
            cluster = self._cluster_of[slice.cells[cell][:2]]
            groups[cluster] = (*groups.get(cluster, ()), cell)
        return groups

    def _layout(self, slice: Slice) -> Layout:
        first = len(self._slots.sizes)
        kept = {first + number: cells for number, cells in self._grouped(slice, slice.kept).items()}
        priors = self._grouped(slice, range(slice.inherited))
        return Layout((), (), self._slots.watched(slice) | kept, tuple(priors.values()))

    def estimate(self, steps: int) -> Estimate:
        links = self.trellis.links
        reason = f"it is a finite chain; its belief is held as {len(self.clusters):,} clusters"
        size = _BYTES_PER_LINK * links * len(self.chain.slices) + 8 * steps * self._first
        return Estimate(
            reason,
            steps * (_SECONDS_PER_STEP + _SECONDS_PER_LINK * links),
            int(size),
            "approximate",
        )

    def start(self, context: Context) -> Floats:
        return np.ones(self._starts[-1])

    def diagnostics(self, belief: Floats) -> dict[str, Any]:
        return {"clusters": len(self.clusters)}

    def advance(
        self, belief: Floats, block: Block, context: Context
    ) -> tuple[Floats, float, Reader]:
        trellis, held = self.trellis, len(belief)
        pool, total = trellis.pool(block, reserved=held)
        for slice, steps in block.groups():
            first = len(trellis.planned[block.kinds[steps][0]].factors.varying)
            inherited = list(self._grouped(slice, range(slice.inherited)))
            pool.at[steps, first : first + len(inherited)] = self._starts[inherited]
        result = np.zeros((len(block.kinds), trellis.columns[-1]))
        for step in range(len(result)):
            with np.errstate(divide="ignore"):
                pool.logs[:held] = np.log(belief)
            pool.weights[:held] = plain_weights(pool.logs[:held])
            own = Pool(pool.kinds[step : step + 1], pool.at[step : step + 1], *pool[2:])
            total += trellis.forwards(
                own, block.frames[step:], np.ones(1), False, result=result[step:]
            )[0]
            if total == -np.inf:
                break
            belief = result[step, self._first :]
        return belief, total, self._slots.reader(result)
