"""The search for a small tree of cliques, which goes on for as long as it pays.

Times here are predicted from counts of operations, so the same graph always gives the same tree.
"""

from dataclasses import dataclass, replace

import numpy as np

from pgmlang.base.arrays import Bools, Floats, Ints, starts_of
from pgmlang.graph.tables import Scopes
from pgmlang.structure.anneal import Annealer
from pgmlang.structure.greedy import Attempt, Rule, greedy_order
from pgmlang.structure.sweep import Sweep
from pgmlang.structure.tree import EliminationTree, tree_of

_WEIGHTED_MIN_FILL = Rule(weighted=True, clique_power=0.0)
_MIN_FILL = Rule(weighted=False, clique_power=0.02)
_MIN_WEIGHT = Rule(weighted=False, clique_power=1.0)
_RESTART_RULES = (_MIN_FILL, _WEIGHTED_MIN_FILL, _MIN_WEIGHT, _WEIGHTED_MIN_FILL)
_NO_NOISE: Floats = np.ones(0)

_SECONDS_PER_ENTRY = 1.5e-9  # of one pass over the tree
_SECONDS_PER_GREEDY_STEP = 1e-8
_SECONDS_PER_CALL = 5e-5
_SECONDS_TO_PREPARE = 5e-4  # the core, the sweeps and the annealer
_SHARE_WHILE_GAINING, _SHARE_WHEN_STALLED = 0.4, 0.1  # of the time that the best tree would take
_MOST_SECONDS_A_ROUND = 0.4
_SLOWDOWN_BEYOND_CACHE, _SLOWDOWN_BEYOND_MEMORY = 5, 10
_HOPE = 1e8  # the most by which searching has been seen to shrink a first tree
_LEAST_MEMORY = 2e6
_FIRST_SWEEPS = 30
_LARGEST_ANNEALED = 4000  # elements; beyond, sets of bits are too long
_LARGE, _SAMPLE = 30_000, 8000  # elements in a graph that is sampled first, and in the sample


def find_tree(
    sizes: Ints,
    scopes: Scopes,
    last: Bools | None,
    runs: float,
    memory_entries: float,
    give_up_entries: float,
    most_seconds: float = 2.5,
) -> EliminationTree | None:
    """A small tree for the graph that joins the elements of each scope.

    Elements marked `last` go after all the others. The search is longer if the tree is to serve
    many `runs` (passes over its entries) or has more than `memory_entries`. It returns None if it
    finds no tree within `give_up_entries`. `most_seconds` limits the improving of the first tree.
    """
    last = np.zeros(len(sizes), np.bool_) if last is None else last
    graph = _Graph(sizes, scopes, last, max(8 * memory_entries, _LEAST_MEMORY))
    search = _Search(graph, runs, memory_entries, min(give_up_entries, 1e200), most_seconds)
    search.run()
    return search.best if search.entries <= search.give_up_entries else None


@dataclass(frozen=True, eq=False)
class _Graph:
    sizes: Ints
    scopes: Scopes
    last: Bools
    memory: float  # bytes for a greedy run

    def greedy(self, rule: Rule, noise: Floats, limit: float) -> Attempt:
        return greedy_order(self.sizes, self.scopes, self.last, rule, noise, limit, self.memory)

    def tree(self, order: Ints | None, limit: float) -> EliminationTree | None:
        return None if order is None else tree_of(self.sizes, self.scopes, order, limit)

    def constrained(self, order: Ints) -> Ints:
        return np.concatenate([order[~self.last[order]], order[self.last[order]]])

    def within(self, kept: Ints) -> "_Graph":
        """The graph on some of the elements, numbered in the order given."""
        number = np.full(len(self.sizes), -1)
        number[kept] = np.arange(len(kept))
        uses = np.flatnonzero((number >= 0)[self.scopes.elements])
        owners = self.scopes.start.searchsorted(uses, "right")
        lengths = np.bincount(owners)
        elements = self.scopes.elements[uses[lengths[owners] > 1]]
        scopes = Scopes(starts_of(lengths[lengths > 1]), number[elements])
        return _Graph(self.sizes[kept], scopes, self.last[kept], self.memory)

    def after(self, tree: EliminationTree, steps: int) -> "_Graph":
        """What is left after the first steps of `tree`, numbered in its order."""
        hanging = np.flatnonzero(tree.parent[:steps] >= steps)
        scopes = Scopes.joined([self.scopes, tree.cliques.take(hanging)])
        return replace(self, scopes=scopes).within(tree.order[steps:])


@dataclass
class _Search:
    """The best tree so far, and the account of time that decides whether to go on."""

    graph: _Graph
    runs: float
    memory_entries: float
    give_up_entries: float
    most_seconds: float
    best: EliminationTree | None = None
    entries: float = np.inf
    spent: float = 0.0

    def run(self) -> None:
        graph, large = self.graph, len(self.graph.sizes) > _LARGE
        if large and self._sweeping_settles():
            return
        limit = self.give_up_entries * (1 if large else _HOPE)
        first = graph.greedy(_WEIGHTED_MIN_FILL, _NO_NOISE, limit)
        tree = graph.tree(first.order, limit)
        self._offer(tree)
        seconds = first.work * _SECONDS_PER_GREEDY_STEP
        if first.chordal or not self._pays(_SECONDS_TO_PREPARE + seconds, _SHARE_WHILE_GAINING):
            return
        if not large:
            self._sweep(limit)
        if tree:
            self._improve_core(tree, first.reduced, seconds)

    def _offer(self, tree: EliminationTree | None) -> None:
        if tree and tree.entries < self.entries:
            self.best, self.entries = tree, tree.entries

    def _seconds_to_use(self) -> float:
        slowdown = _SLOWDOWN_BEYOND_MEMORY if self.entries > self.memory_entries else 1
        return self.entries * max(self.runs, 1e-9) * slowdown * _SECONDS_PER_ENTRY

    def _pays(self, seconds: float, share: float) -> bool:
        return self.spent + seconds <= min(share * self._seconds_to_use(), self.most_seconds)

    def _sweep(self, limit: float) -> Sweep:
        """Try crossing the graph by distance, and as the model numbers its elements."""
        graph, count = self.graph, len(self.graph.sizes)
        sweep = Sweep(count, graph.scopes)
        self._offer(graph.tree(graph.constrained(sweep.order), min(limit, self.entries)))
        if self._seconds_to_use() > 10 * len(graph.scopes.elements) * _SECONDS_PER_GREEDY_STEP:
            for order in (sweep.mirrored_order, np.arange(count)):
                self._offer(graph.tree(graph.constrained(order), min(limit, self.entries)))
        return sweep

    def _sweeping_settles(self) -> bool:
        """Sweep a large graph, and tell from a sample whether a greedy run would be wasted."""
        graph = self.graph
        sweep = self._sweep(self.give_up_entries)
        order = self.best.order if self.best else graph.constrained(sweep.order)
        seconds_per_step = _SLOWDOWN_BEYOND_CACHE * _SECONDS_PER_GREEDY_STEP
        affordable = _SHARE_WHILE_GAINING * self._seconds_to_use()
        if 10 * len(order) * seconds_per_step > affordable:
            return True
        sample, scale = graph.within(order[-_SAMPLE:]), len(order) / _SAMPLE
        attempt = sample.greedy(_WEIGHTED_MIN_FILL, _NO_NOISE, self.give_up_entries)
        greedy = sample.tree(attempt.order, self.give_up_entries)
        if greedy is None:
            return True
        swept = sample.tree(np.arange(_SAMPLE), 2 * greedy.entries)
        if swept and swept.entries * scale > 0.8 * min(self.entries, self.give_up_entries):
            return True  # the sample is typical, and greed gains little on it
        if attempt.work * scale * seconds_per_step > affordable:
            return True
        # Any sample of an expander is a tree, so only a view of the whole shows it to be hopeless.
        log_entries = sweep.least_width() * np.log(graph.sizes.min())
        return bool(log_entries > np.log(min(self.entries, self.give_up_entries)))

    def _improve_core(self, tree: EliminationTree, reduced: int, greedy_seconds: float) -> None:
        """Restart and anneal what safe reductions leave, in rounds of doubling length."""
        core = self.graph.after(tree, reduced)
        if not len(core.scopes):
            return
        rounds = _Rounds(core, greedy_seconds)
        if self.best is not tree and self.best is not None:
            rounds.offer(np.argsort(np.argsort(self.best.order)[tree.order[reduced:]]))
        self.spent += _SECONDS_TO_PREPARE
        share = _SHARE_WHILE_GAINING
        while self._pays(seconds := rounds.next_seconds(), share):
            self.spent += seconds
            entries, seconds_to_use = self.entries, self._seconds_to_use()
            if (order := rounds.play()) is not None:
                order = np.concatenate([tree.order[:reduced], tree.order[reduced:][order]])
                self._offer(self.graph.tree(order, self.entries))
            gained = seconds_to_use - self._seconds_to_use() > seconds
            share = _SHARE_WHILE_GAINING if gained or rounds.played < 3 else _SHARE_WHEN_STALLED
            stalled = rounds.played >= 4 and 2 * self.entries > entries
            if stalled and self.entries > self.give_up_entries * max(1, 4.0 ** (8 - rounds.played)):
                return


class _Rounds:
    """Each round spends a little on noisy greedy restarts, and the rest on annealing."""

    def __init__(self, graph: _Graph, greedy_seconds: float) -> None:
        self.graph = graph
        self.greedy_seconds = greedy_seconds
        self.played = 0
        self.restarts = 0
        self.restart_seconds = 0.0  # what restarts have had beyond their share
        first = graph.tree(np.arange(len(graph.sizes)), np.inf)
        assert first is not None
        self.best = first
        small = len(graph.sizes) <= _LARGEST_ANNEALED
        self.annealer = Annealer(graph.sizes, graph.scopes, graph.last) if small else None

    def offer(self, order: Ints | None) -> EliminationTree | None:
        """Keep the order if it is the best so far, and return its tree unless that is far worse."""
        tree = self.graph.tree(order, 100 * self.best.entries)
        if tree and tree.entries < self.best.entries:
            self.best = tree
        return tree

    def next_seconds(self) -> float:
        if self.annealer is None:
            return _SLOWDOWN_BEYOND_CACHE * self.greedy_seconds
        return 1.2 * self._sweeps(self.annealer) * self.annealer.seconds_per_sweep + 1e-4

    def play(self) -> Ints | None:
        """The order that the next round finds, if it is the best so far."""
        before = self.best
        if self.annealer is None:
            self._restart()
        else:
            self.restart_seconds -= self.next_seconds() / 6
            fresh = None
            while self.restart_seconds < 0:
                fresh = self._restart()
            # Long runs forget where they began except for its outline, so some take a new one.
            start = fresh if fresh and self.played > 5 and self.played % 2 else self.best
            self.offer(self.annealer.improve(start, self._sweeps(self.annealer), self.played))
        self.played += 1
        return None if self.best is before and self.played > 1 else self.best.order

    def _sweeps(self, annealer: Annealer) -> int:
        longest = int(_MOST_SECONDS_A_ROUND / annealer.seconds_per_sweep) + 1
        return min(_FIRST_SWEEPS << self.played, longest)

    def _restart(self) -> EliminationTree | None:
        self.restarts += 1
        # Fractional parts of squares are noise enough, and `numpy.random` is slow to import.
        squares = (np.arange(len(self.graph.sizes)) + 97.0 * self.restarts) ** 2
        noise = 1 + (squares * 0.618033988749895 * self.restarts % 1) / (1 + self.restarts % 3)
        rule = _RESTART_RULES[self.restarts % len(_RESTART_RULES)]
        attempt = self.graph.greedy(rule, noise, 100 * self.best.entries)
        self.restart_seconds += attempt.work * _SECONDS_PER_GREEDY_STEP + _SECONDS_PER_CALL
        return self.offer(attempt.order)
