"""`forward`, `likelihood_weighting` and `importance` over tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints, join, starts_of
from pgmlang.base.errors import NotConverged
from pgmlang.base.kernel import kernel
from pgmlang.codegen.natives import inner
from pgmlang.codegen.variates import streams, uniform
from pgmlang.inference.algorithm import Deferral, Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.finite import FiniteProblem, FiniteResult
from pgmlang.inference.means import Means, table_positions
from pgmlang.inference.particles.reversal import Factor, Proposal, proposal_for
from pgmlang.inference.particles.weights import Quota, Weights, resampled

_LANES = 128  # draws that are made side by side
_ROUNDS = 8  # of adaptation
_PRIOR_DRAWS = 20  # what the first proposal counts for in each row of an adapted table
_KEPT_SHARE = 0.1  # of the first proposal in an adapted one, which bounds the weights


class Lookups(NamedTuple):
    """Table k is from `firsts[k]` on, at the states of `places[starts[k]:starts[k + 1]]`."""

    starts: Ints
    places: Ints
    lengths: Ints  # of each of `places`
    firsts: Ints

    @staticmethod
    def of(scopes: Sequence[Sequence[int]], sizes: Ints) -> "Lookups":
        places = np.array([place for scope in scopes for place in scope], np.int64)
        lengths = sizes.tolist()
        entries = np.array([math.prod(lengths[place] for place in s) for s in scopes], np.int64)
        counts = np.array(list(map(len, scopes)), np.int64)
        return Lookups(starts_of(counts), places, sizes[places], starts_of(entries))


class Sampler:
    """Draws from one proposal, and adds each draw's weight to the tables over `counted`."""

    def __init__(self, proposal: Proposal, sizes: Ints, counted: Sequence[Sequence[int]]) -> None:
        self.proposal, self._sizes = proposal, sizes[proposal.order]
        tables = proposal.conditionals + proposal.weights
        self._lookups = Lookups.of([table.places for table in tables], self._sizes)
        self.counted = Lookups.of(counted, self._sizes)
        reaches = (np.exp(table.logs).cumsum(axis=-1) for table in proposal.conditionals)
        numbers = [reach / reach[..., -1:] for reach in reaches]
        numbers += [table.logs for table in proposal.weights]
        self._numbers = np.concatenate([np.zeros(0), *map(np.ravel, numbers)])
        self.work = 3 * len(self._lookups.places) + len(self.counted.places) + 1

    def draw(
        self, count: int, generator: np.random.Generator, shown: Ints
    ) -> tuple[Floats, Floats, Ints]:
        """Log weights; the counts, as shares of the total weight; and the states at `shown`."""
        logs, counts = np.zeros(count), np.zeros(self.counted.firsts[-1])
        states = np.empty((len(self._sizes), _LANES), np.int32)
        kept = np.empty((count, len(shown)), np.int64)
        total = _draw.sized(count * self.work)(
            tuple(self._lookups), self._numbers, tuple(self.counted), streams(generator, 1)[0],
            states, np.empty(_LANES, np.int64), np.empty(_LANES), logs, counts, shown, kept,
        )  # fmt: skip
        return logs + self.proposal.constant, counts / (total or 1), kept


@inner
def _locate(lookups: Any, table: int, unread: int, states: Array, lanes: int, at: Ints) -> None:
    """Each lane's entry in a table, counting the last `unread` places as in their first state."""
    starts, places, lengths, firsts = lookups
    for lane in range(lanes):
        at[lane] = firsts[table]
    stride = 1
    for axis in range(starts[table + 1] - 1, starts[table] - 1, -1):
        if axis < starts[table + 1] - unread:
            place = places[axis]
            for lane in range(lanes):
                at[lane] += stride * states[place, lane]
        stride *= lengths[axis]


@kernel
def _draw(
    lookups: Any,
    numbers: Floats,
    counted: Any,
    stream: Array,
    states: Array,
    at: Ints,
    weights: Floats,
    logs: Floats,
    counts: Floats,
    shown: Ints,
    kept: Ints,
) -> float:
    """Returns the total weight, in the units of `counts`."""
    starts, _, lengths, _ = lookups
    scale, total = -np.inf, 0.0
    for first in range(0, len(logs), len(at)):
        lanes = min(len(at), len(logs) - first)
        for place in range(len(states)):
            _locate(lookups, place, 1, states, lanes, at)
            size = lengths[starts[place + 1] - 1]
            for lane in range(lanes):
                level, state, row = uniform(stream), 0, np.uint64(at[lane])
                for below in range(size - 1):
                    state += numbers[row + np.uint64(below)] <= level
                states[place, lane] = state
        for table in range(len(states), len(starts) - 1):
            _locate(lookups, table, 0, states, lanes, at)
            for lane in range(lanes):
                logs[first + lane] += numbers[at[lane]]
        top = scale
        for lane in range(lanes):
            top = max(top, logs[first + lane])
            for column in range(len(shown)):
                kept[first + lane, column] = states[shown[column], lane]
        if top > scale:
            shrink, scale = math.exp(scale - top), top
            total *= shrink
            for entry in range(len(counts)):
                counts[entry] *= shrink
        for lane in range(lanes):
            weights[lane] = math.exp(logs[first + lane] - scale) if scale > -np.inf else 0.0
            total += weights[lane]
        for table in range(len(counted[0]) - 1):
            _locate(counted, table, 0, states, lanes, at)
            for lane in range(lanes):
                counts[np.uint64(at[lane])] += weights[lane]
    return total


def _adapted(first: Proposal, sizes: Ints, count: int, context: Context) -> Proposal:
    """Moves each conditional towards the weighted draws, and keeps the round that did best."""
    proposal, best, best_size = first, first, 0.0
    scopes = [table.places for table in first.conditionals]
    pooled, pooled_size = np.zeros(1), 0.0
    for number in range(_ROUNDS if first.weights else 0):
        context.checkpoint()
        sampler = Sampler(proposal, sizes, scopes)
        logs, shares, _ = sampler.draw(count, context.generator(1, number), join([]))
        size = Weights.of(logs).size
        best, best_size = (proposal, size) if size > best_size else (best, best_size)
        pooled, pooled_size = pooled + size * shares, pooled_size + size
        proposal = replace(first, conditionals=[], weights=[*first.weights])
        parts = np.split(pooled, sampler.counted.firsts[1:-1])
        for table, seen in zip(first.conditionals, parts, strict=True):
            prior = np.exp(table.logs)
            counts = seen.reshape(prior.shape) + _PRIOR_DRAWS * prior
            mixed = (1 - _KEPT_SHARE) * counts / counts.sum(-1, keepdims=True) + _KEPT_SHARE * prior
            ratio = np.log(np.divide(prior, mixed, np.ones_like(prior), where=prior > 0))
            proposal.conditionals.append(Factor(table.places, table.logs - ratio))
            proposal.weights.append(Factor(table.places, ratio))
    return best


@dataclass
class TableSampling:
    problem: FiniteProblem
    estimate: Estimate
    quota: Quota
    most_entries: int | None
    adapts: bool

    def run(self, evidence: Ints, context: Context) -> FiniteResult:
        problem, rows = self.problem, len(evidence)
        result = FiniteResult(np.full(rows, -np.inf), quality="sampled")
        result.unsolved = np.zeros(rows, bool)
        result.beliefs = np.zeros((rows, int(problem.targets.entries(problem.tables.sizes).sum())))
        if problem.task == "sample":
            result.states = np.zeros((rows, problem.draws, len(problem.targets)), np.int64)
        verdicts = []
        for row, states in enumerate(evidence):
            proposal = proposal_for(problem, states, self.most_entries)
            if proposal.constant == -np.inf:
                continue
            if self.adapts:
                count = min(self.quota.batch, self.quota.draws or self.quota.batch)
                proposal = _adapted(proposal, problem.tables.sizes, count, context)
            weights, errors = self._sample(proposal, result, row, context)
            result.log_weight[row] = weights.log_mean
            try:
                verdicts.append(self.quota.judge(weights) | errors)
            except NotConverged as failure:
                if rows == 1:
                    raise
                result.unsolved[row] = True
                verdicts.append({"ess": 0.0, "advice": failure.message})
        result.diagnostics = min(verdicts, key=lambda v: ("advice" not in v, v["ess"]), default={})
        result.converged = "advice" not in result.diagnostics
        return result

    def _sample(
        self, proposal: Proposal, result: FiniteResult, row: int, context: Context
    ) -> tuple[Weights, dict[str, float]]:
        problem, sizes = self.problem, self.problem.tables.sizes
        place = np.zeros(len(sizes), np.int64)
        place[proposal.order] = np.arange(len(proposal.order))
        scopes = [place[problem.targets[k]].tolist() for k in range(len(problem.targets))]
        sampler = Sampler(proposal, sizes, scopes)
        shown = place[problem.targets.elements] if problem.draws or problem.means else join([])
        pool = _Pool(problem.draws, len(shown), context.generator(2))

        def draw(number: int, count: int) -> tuple[Weights, tuple[Floats, Floats, Ints]]:
            drawn = sampler.draw(count, context.generator(0, number), shown)
            return Weights.of(drawn[0]), drawn

        spread = _Spread(problem, problem.means) if problem.means else None

        def take(weights: Weights, drawn: tuple[Floats, Floats, Ints]) -> None:
            pool.take(weights, drawn)
            if spread:
                spread.take(drawn[0], drawn[2])

        weights = self.quota.fill(draw, take, context)
        assert result.beliefs is not None
        result.beliefs[row] = pool.shares
        if result.states is not None and weights.size:
            result.states[row] = pool.thinned(problem.draws)
        return weights, {"mcse": spread.error()} if spread and weights.size else {}


class _Spread:
    """The sums over weighted draws from which the Monte Carlo errors of their means follow."""

    def __init__(self, problem: FiniteProblem, means: Means) -> None:
        targets, sizes = problem.targets, problem.tables.sizes
        self._means, self._positions = means, table_positions(targets, sizes)
        self._starts = starts_of(targets.entries(sizes).astype(np.int64))[:-1]
        self._scale, self._origin = -np.inf, np.zeros(len(means))
        self._sums = np.zeros((2, 3, len(means)))  # of weight^(1, 2) * value^(0, 1, 2)

    def take(self, logs: Floats, states: Ints) -> None:
        values = self._means.of_positions(self._positions(states), self._starts)
        if self._scale == -np.inf:
            self._origin = values[logs.argmax()]
        scale, values = max(self._scale, logs.max()), values - self._origin
        for power, sums in enumerate(self._sums, 1):
            sums *= math.exp(power * (self._scale - scale))
            weights = np.exp(power * (logs - scale))
            sums += [weights @ values**order for order in range(3)]
        self._scale = scale

    def error(self) -> float:
        (total, first, _), (squares, linear, quadratic) = self._sums
        mean = first / total
        variance = (quadratic - 2 * mean * linear + mean**2 * squares) / total**2
        return math.sqrt(variance.max(initial=0))


class _Pool:
    """The batches so far: their counts, and a bounded number of their draws."""

    def __init__(self, draws: int, width: int, generator: np.random.Generator) -> None:
        self.shares: Floats | float = 0.0
        self._log_total, self._generator = -np.inf, generator
        self._room = 4 * draws
        self._logs, self._states = [np.zeros(0)], [np.zeros((0, width), np.int64)]

    def take(self, weights: Weights, drawn: tuple[Floats, Floats, Ints]) -> None:
        logs, shares, states = drawn
        self._log_total = np.logaddexp(self._log_total, weights.log_total)
        self.shares += math.exp(weights.log_total - self._log_total) * (shares - self.shares)
        if self._room:
            self._logs.append(logs)
            self._states.append(states)
            if sum(map(len, self._logs)) > 2 * self._room:
                self._states = [self.thinned(self._room)]
                self._logs = [np.full(self._room, self._log_total - math.log(self._room))]

    def thinned(self, count: int) -> Ints:
        chosen = resampled(np.concatenate(self._logs), count, self._generator)
        return np.concatenate(self._states)[chosen]


def _propose(
    problem: FiniteProblem, request: Request, reason: str, most_entries: int | None, adapts: bool
) -> TableSampling:
    scopes = problem.tables.scopes.take(problem.factors)
    work = 3 * len(scopes.elements) + len(problem.targets.elements) + 2 * len(problem.free)
    quota = Quota(request.options["draws"], work, problem.draws)
    entries = scopes.entries(problem.tables.sizes).sum() + len(problem.free) * (most_entries or 0)
    kept = (quota.batch * request.budget.threads + 16 * problem.draws) * len(problem.targets)
    held = 3 * entries + 4 * problem.targets.entries(problem.tables.sizes).sum()
    size = 8 * int(held + kept * (4 if problem.means else bool(problem.draws))) + 4 * _LANES * len(
        problem.free
    )
    estimate = Estimate(reason, quota.seconds + 5e-5 * len(scopes), size, "sampled")
    return TableSampling(problem, estimate, quota, most_entries, adapts)


def propose_forward(problem: FiniteProblem, request: Request) -> TableSampling:
    return _propose(problem, request, "each variable is drawn given its parents", None, False)


def propose_likelihood_weighting(problem: FiniteProblem, request: Request) -> TableSampling:
    reason = "each variable is drawn given its parents and the nearest evidence"
    return _propose(problem, request, reason, request.options["reversal"], False)


def propose_importance(problem: FiniteProblem, request: Request) -> TableSampling | str:
    if request.options["proposal"]:
        return Deferral("a proposal that is given is not drawn from tables")
    reason = "each variable is drawn from a table that is adapted to the evidence"
    return _propose(problem, request, reason, request.options["reversal"], True)
