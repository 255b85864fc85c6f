"""`beam`: the belief is a list of the likeliest joint states. It needs no table at all."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.base.errors import ModelError, NotConverged, blaming
from pgmlang.expr.evaluate import DTYPES, Rows
from pgmlang.expr.nodes import Expr
from pgmlang.graph.answers import Quality
from pgmlang.graph.variables import Variable
from pgmlang.inference.algorithm import Estimate
from pgmlang.inference.context import Context
from pgmlang.inference.filters.engine import Filter, Reader, Summary
from pgmlang.inference.filters.factors import computed_cells, typed_value
from pgmlang.views.chain import Block, Chain, Feed, Slice, Term

_ROOM_WITHIN_A_STEP = 8  # times the width: its later terms may still change the ranking
_SECONDS_PER_TERM = 2e-4
_SECONDS_PER_NUMBER = 1e-8


@dataclass(frozen=True)
class Likeliest:
    """The numbers [state, cell] of some joint states, and the logs of their shares."""

    numbers: Floats
    logs: Floats
    dropped: int = 0  # states, so far
    most_lost: float = 0.0  # the largest share of the weight that was dropped at once


class Beam(Filter[Likeliest]):
    """If it `may_be_exact`, it says so as long as it has dropped nothing."""

    steps_at_once = 16

    def __init__(self, chain: Chain, width: int, may_be_exact: bool = False) -> None:
        super().__init__(chain)
        self.width = width
        self._may_be_exact = may_be_exact
        for slice in chain.slices:
            slice.derived(computed_cells)

    def estimate(self, steps: int) -> Estimate:
        states = max((len(variable.domain.states) for variable in self.chain.hidden), default=1)
        terms = max(len(slice.terms) for slice in self.chain.slices)
        cells = max(len(slice.cells) for slice in self.chain.slices)
        numbers = self.width * min(_ROOM_WITHIN_A_STEP, cells) * max(states, 1) * (cells + 10)
        seconds, size = (
            steps * terms * (_SECONDS_PER_TERM + _SECONDS_PER_NUMBER * numbers),
            32 * numbers,
        )
        reason = f"it is a finite chain; each step keeps its {self.width:,} likeliest states"
        return Estimate(reason, seconds, size, "approximate")

    def start(self, context: Context) -> Likeliest:
        return Likeliest(np.zeros((1, 0)), np.zeros(1))

    def quality(self, belief: Likeliest) -> Quality | None:
        return "exact" if self._may_be_exact and not belief.dropped else None

    def diagnostics(self, belief: Likeliest) -> dict[str, Any]:
        return {"dropped_states": belief.dropped, "largest_dropped_share": belief.most_lost}

    def advance(
        self, belief: Likeliest, block: Block, context: Context
    ) -> tuple[Likeliest, float, Reader]:
        total = 0.0
        summaries: dict[Variable, list[Summary]] = {v: [] for v in self.chain.targets}
        for kind, frame in zip(block.kinds, block.frames, strict=True):
            slice = block.slices[kind]
            context.checkpoint()
            search = _Search(slice, frame, belief)
            asked = {cell for variable in summaries for cell in slice.current(variable).values()}
            if not search.run(asked, self.width * _ROOM_WITHIN_A_STEP):
                if search.dropped:
                    message = "every state that the beam kept has turned out to be impossible"
                    raise NotConverged(message, hint=f"try beam(width = {10 * self.width})")
                return belief, -np.inf, lambda _: {}
            total += search.normalise()
            for variable, parts in summaries.items():
                parts.append(search.summary(variable, self.chain.tracks[variable].width))
            search.narrow(list(slice.kept), self.width)
            search.normalise()
            kept = search.numbers[:, list(slice.kept)].astype(np.float64)
            belief = Likeliest(kept, search.logs, search.dropped, search.most_lost)

        def read(variable: Variable) -> Summary:
            parts = summaries[variable]
            return {key: np.array([part[key] for part in parts]) for key in parts[0]}

        return belief, total, read


def _agenda(slice: Slice) -> list[tuple[Term, set[int]]]:
    """The terms, with each weight as early as it can be, and the cells that later ones read."""
    rank = {node: k for k, term in enumerate(slice.terms) for node in term.defined}

    def earliest(term: Term) -> tuple[int, bool]:
        return max((rank.get(node, -1) for node, _ in term.touches), default=-1), not term.defined

    agenda: list[tuple[Term, set[int]]] = []
    wanted = set(slice.kept)
    for term in sorted(slice.terms, key=earliest)[::-1]:
        wanted = wanted | {node.first for node, _ in term.touches}
        agenda.append((term, wanted))
    return agenda[::-1]


def _row_type(slice: Slice) -> np.dtype[Any]:
    """The cells of a joint state in whole 8-byte words, as few as can be: copying is the cost."""
    domains = {cell.variable.domain for cell in slice.cells}
    is_small = all(d.finite and np.abs(d.numbers).max(initial=0) < 128 for d in domains)
    count = len(slice.cells)
    return np.dtype((np.int8, (count // 8 * 8 + 8,)) if is_small else (np.float64, (count + 1,)))


@cache
def _multipliers(count: int) -> Array:
    return np.random.default_rng(0).integers(1 << 63, size=count, dtype=np.uint64) * 2 + 1


class _Search:
    """One step: the joint states grow by a cell at a time."""

    def __init__(self, slice: Slice, frame: Floats, belief: Likeliest) -> None:
        self.slice, self.frame = slice, frame
        self.numbers = np.zeros(len(belief.logs), slice.derived(_row_type))
        self.numbers[:, : slice.inherited] = belief.numbers
        self.logs, self.dropped, self.most_lost = belief.logs, belief.dropped, belief.most_lost
        self.open = set(range(slice.inherited, len(slice.cells)))
        slice.derived(computed_cells)  # a stream may bring a slice that is not finite

    def run(self, asked: set[int], room: int) -> bool:
        """Whether any state is left."""
        for term, wanted in self.slice.derived(_agenda):
            fresh = sorted({node.first for node, _ in term.touches} & self.open)
            computed = term.defined[0].first if term.defined and not term.law else None
            for cell in (cell for cell in fresh if cell != computed):
                if len(self.logs) > room:
                    self.narrow(sorted(wanted | asked), room)
                if self.slice.nodes[cell] not in term.defined:
                    self._branch(cell, None)
            with blaming(term.source.span):
                self._apply(term)
            if not len(self.logs):
                return False
        for cell in sorted(self.open):
            self.narrow(sorted({*self.slice.kept, *asked}), room)
            self._branch(cell, None)
        return True

    def _apply(self, term: Term) -> None:
        if term.optional and isinstance(term.target, Feed):
            if (seen := ~np.isnan(self.frame[term.target.columns])).any():
                self._weigh(self.logs[:, None] + self._value(term, term.partial_log_weight(seen)))
        elif not term.defined:
            self._weigh(self.logs[:, None] + self._value(term, term.log_weight))
        elif term.law:
            self._branch(term.defined[0].first, term)
        else:
            cell = term.defined[0].first
            value = typed_value(term, self.slice.cells[cell].variable)
            self.numbers[:, cell] = self._value(term, value)[:, 0]
            self.open.remove(cell)

    def _value(self, term: Term, expression: Expr, bound: dict[Expr, Array] | None = None) -> Array:
        """[state, choice], where `bound` gives a new cell a number for each choice."""
        known: dict[Expr, Array] = {
            node: self.numbers[:, node.first, None].astype(DTYPES[node.kind])
            for node, _ in term.touches
        }
        feeds = (symbol for symbol in expression.free if isinstance(symbol, Feed))
        known.update((feed, feed.values(self.frame[None])[None]) for feed in feeds)
        return Rows(known | (bound or {}), len(self.logs), rank=2).value(expression)

    def _branch(self, cell: int, draw: Term | None) -> None:
        node, choices = self.slice.nodes[cell], self.slice.cells[cell].variable.domain.numbers
        logs = self.logs[:, None] + np.zeros(len(choices))
        if draw:
            logs += self._value(
                draw, draw.log_weight, {node: choices[None].astype(DTYPES[node.kind])}
            )
        chosen = self._weigh(logs)
        self.numbers[:, cell] = choices[chosen]
        self.open.remove(cell)

    def _weigh(self, logs: Floats) -> Ints:
        """Keep the possible entries of [state, choice] as the states, and say their choices."""
        if logs.max() == np.inf:
            raise ModelError("this weight is infinite")
        states, choices = np.nonzero(logs > -np.inf)
        self.numbers, self.logs = self.numbers.take(states, axis=0), logs[states, choices]
        return choices

    def normalise(self) -> float:
        peak = self.logs.max()
        total = float(peak + np.log(np.exp(self.logs - peak).sum()))
        self.logs = self.logs - total
        return total

    def narrow(self, cells: list[int], most: int) -> None:
        """Merge the states that agree on some cells, and keep the likeliest."""
        mask = np.zeros(self.numbers.shape[1], f"i{self.numbers.itemsize}")
        mask[cells] = -1
        words = self.numbers.view(np.uint64) & mask.view(np.uint64)
        # Equal states become neighbours under one hash, far sooner than by every column.
        hashes = (words ^ words >> 32) @ _multipliers(words.shape[1])
        order = hashes.argsort()
        hashes, logs = hashes[order], self.logs[order]
        later = np.flatnonzero(hashes[1:] == hashes[:-1]) + 1
        differences = words.take(order[later], axis=0) ^ words.take(order[later - 1], axis=0)
        fresh = np.ones(len(order), bool)
        fresh[later] = differences.any(axis=1) if differences.any() else False
        starts = np.flatnonzero(fresh)
        logs = np.logaddexp.reduceat(logs, starts)
        if (excess := len(logs) - most) > 0:
            ranked, shares = logs.argpartition(excess), np.exp(logs - logs.max())
            lost = float(shares[ranked[:excess]].sum() / shares.sum())
            self.dropped, self.most_lost = self.dropped + excess, max(self.most_lost, lost)
            starts, logs = starts[ranked[excess:]], logs[ranked[excess:]]
        self.numbers, self.logs = self.numbers.take(order[starts], axis=0), logs

    def summary(self, variable: Variable, positions: int) -> Summary:
        shares, domain = np.exp(self.logs), variable.domain
        numbers = np.zeros((positions, len(shares)))
        for position, cell in self.slice.current(variable).items():
            numbers[position] = self.numbers[:, cell]
        for known, feed in self.slice.known.items():
            if known.variable is variable and not known.lag:
                numbers[known.position] = self.frame[feed.columns]
        if not domain.finite:
            mean = numbers @ shares
            return {"mean": mean, "sd": np.sqrt((numbers - mean[:, None]) ** 2 @ shares)}
        states = domain.numbers.searchsorted(numbers).clip(max=len(domain.states) - 1)
        return {"probs": np.array([np.bincount(row, shares, len(domain.states)) for row in states])}
