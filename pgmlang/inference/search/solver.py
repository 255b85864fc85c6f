"""Finds and proves the best assignment for one row of evidence, in rounds of growing effort.

A round shifts weight among the tables, drops the states that cannot beat the best assignment so
far, bounds what is left by mini-buckets, and searches under that bound. Each round has a few times
the work of the last, so in the end the mini-buckets are plain elimination or fill the memory.
"""

from collections.abc import Callable, Generator, Iterator

import numpy as np

from pgmlang.base.arrays import Ints
from pgmlang.graph.tables import Scopes
from pgmlang.inference.search.descent import BYTES_PER_MEMO, Descent
from pgmlang.inference.search.mini_buckets import MaxBounds, MiniBuckets, partition
from pgmlang.inference.search.pseudo_tree import PseudoTree, pseudo_tree
from pgmlang.inference.search.residual import Residual, Shifter
from pgmlang.inference.search.satisfy import satisfy

SECONDS_PER_STEP = 1.3e-9
_FIRST_EFFORT, _GROWTH = 4e5, 4
_WORK_BETWEEN_CHECKS = 4e7
_LARGEST_PRODUCT = 1 << 22  # keeps each call of a kernel short
_ORDER_SHARE, _MOST_ORDER_WORK, _STEPS_TO_ORDER_A_USE = 0.25, 3e8, 400
_WORTH_RESTRICTING = 0.97  # of the states; with more left, the zeros stay in the tables
_MEMO_SHARE = 0.25  # of the memory
_STEPS_PER_MEMO, _STEPS_PER_ENTRY = 300, 3
_SHIFT_SHARE = 0.08  # of a round's effort, between looks at whether shifting has stalled
_STALLED = 0.03  # shifting stops when it closes less than this share of the gap


class Solver:
    """`steps` does the work. At any time `best` is an assignment and `ceiling` a proven bound."""

    def __init__(self, residual: Residual, score: Callable[[Ints], float], memory: int) -> None:
        self.residual = residual
        self.best = residual.decided
        self.log_weight = -np.inf
        self.ceiling = residual.bound
        self.rounds = 0
        self._score = score
        self._memory = memory
        self._tree: PseudoTree | None = None
        self._hunt: Iterator[float] | None = None

    @property
    def proven(self) -> bool:
        return self.ceiling <= self._floor

    @property
    def _tolerance(self) -> float:
        """Log weights that differ by less than this are the same but for rounding."""
        return 1e-11 + 1e-13 * abs(self.ceiling) if self.ceiling > -np.inf else 0.0

    @property
    def _floor(self) -> float:
        return self.log_weight + self._tolerance

    def steps(self) -> Iterator[float]:
        """Yields the work done since the last time, until the best assignment is proven."""
        effort = _FIRST_EFFORT + 10.0 * len(self.residual.logs)
        while not self.proven:
            for work in self._round(effort):
                if self.proven:
                    return
                yield work
            effort *= _GROWTH

    def _round(self, effort: float) -> Iterator[float]:
        self.rounds += 1
        if len(self.residual.sizes):
            yield from self._shift(effort)
        if len(self.residual.sizes):
            yield from self._search(effort)
        else:
            self.offer(self.residual.decided)
            self._exhausted()
        if self.log_weight == -np.inf and not self.proven:
            yield from self._hunt_for(_GROWTH * effort)

    def offer(self, assignment: Ints) -> None:
        if (log_weight := self._score(assignment)) > self.log_weight:
            self.best, self.log_weight = assignment, log_weight

    def _lower_ceiling(self, bound: float) -> None:
        """A bound on the residual omits what was dropped, which is no better than `best`."""
        self.ceiling = min(self.ceiling, max(bound, self.log_weight))

    def _exhausted(self) -> None:
        self.ceiling = self.log_weight

    def _shift(self, effort: float) -> Iterator[float]:
        """Tighten the residual and drop its hopeless states."""
        residual, shifter = self.residual, Shifter(self.residual)
        per_sweep = shifter.work_per_sweep + 1
        times = int(np.clip(min(effort * _SHIFT_SHARE, _WORK_BETWEEN_CHECKS) / per_sweep, 2, 200))
        for _ in range(max(1, int(effort / (times * per_sweep)))):
            before = residual.bound
            shifter.sweep(times, self._floor)
            self.offer(residual.whole(shifter.candidate()))
            self._lower_ceiling(residual.bound)
            yield times * per_sweep
            gap = before - self.log_weight if self.log_weight > -np.inf else 1.0
            if before - residual.bound < _STALLED * gap:
                break
        alive = shifter.promise > -np.inf
        if alive.mean() > _WORTH_RESTRICTING:
            return
        consistent = residual.constraints().consistent(alive)
        if consistent is None:
            self._exhausted()
        else:
            self.residual, self._tree = residual.restricted(consistent), None
            self._lower_ceiling(self.residual.bound)
        yield 20 * len(residual.logs)

    def _order(self, effort: float) -> Generator[float, None, PseudoTree]:
        """The last tree, unless the residual has shrunk or a longer search may better it."""
        residual, work = self.residual, _ORDER_SHARE * effort
        least = _STEPS_TO_ORDER_A_USE * len(residual.scopes.elements)
        if self._tree is None or least < work < _MOST_ORDER_WORK:
            work = min(work, _MOST_ORDER_WORK)
            self._tree = pseudo_tree(
                residual.sizes, residual.scopes, work * SECONDS_PER_STEP, self._memory
            )
            yield least + work / 2
        return self._tree

    def _search(self, effort: float) -> Iterator[float]:
        residual = self.residual
        tree = yield from self._order(effort)
        buckets, final = self._partition(tree, effort)
        bounds = MaxBounds(buckets, residual.logs)
        yield from bounds.fill()
        bound = residual.bound + bounds.total
        self._lower_ceiling(bound)
        yield 0
        left = effort * (_GROWTH if final else 1)
        memos = min((self._memory - buckets.bytes) / BYTES_PER_MEMO, left / _STEPS_PER_MEMO)
        descent = Descent(tree, bounds, bound - self._floor, self._tolerance, int(memos))
        self.offer(residual.whole(descent.candidate()))
        yield from descent.clear_memos()
        while left > 0:
            work = descent.advance(int(min(left, _WORK_BETWEEN_CHECKS)) + 1)
            left -= work
            self.offer(residual.whole(descent.candidate()))
            if descent.finished:
                self._exhausted()
            yield work

    def _hunt_for(self, effort: float) -> Iterator[float]:
        """Go on looking for any assignment of positive weight."""
        self._hunt = self._hunt or self._satisfy(self.residual)
        for work in self._hunt:
            yield work
            if (effort := effort - work) < 0:
                return

    def _satisfy(self, residual: Residual) -> Iterator[float]:
        shifter = Shifter(residual)
        shifter.sweep(1, -np.inf)
        states = yield from satisfy(residual.constraints(), shifter.promise)
        if states is None:
            self._exhausted()
        else:
            self.offer(residual.whole(states))

    def _partition(self, tree: PseudoTree, effort: float) -> tuple[MiniBuckets, bool]:
        """The largest mini-buckets that `effort` buys, and whether memory kept them smaller."""
        scopes = self.residual.scopes
        scopes = Scopes(scopes.start, tree.node_of[scopes.elements])
        memory = (1 - _MEMO_SHARE) * self._memory
        cliques = np.sort(tree.clique_entries)
        capped = cliques.cumsum() + cliques * np.arange(len(cliques))[::-1]
        affordable = effort / _STEPS_PER_ENTRY
        limit = float(
            np.interp(min(affordable, memory / 4), np.append(0, capped), np.append(0, cliques))
        )
        final = affordable > memory / 4 or limit > _LARGEST_PRODUCT
        limit = min(limit, _LARGEST_PRODUCT)
        while (buckets := partition(tree.sizes, scopes, limit)).bytes > memory and limit > 1:
            limit, final = limit / 2, True
        return buckets, final
