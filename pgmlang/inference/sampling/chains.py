"""Runs chains from dispersed starts, on threads, until they agree or their work is spent."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.inference.context import Context, OutOfTime
from pgmlang.inference.sampling.blocks import Block
from pgmlang.inference.sampling.options import fixed_draws
from pgmlang.inference.sampling.sweep import Chain
from pgmlang.inference.sampling.tally import Summary, Tally, Watch
from pgmlang.inference.sampling.verdict import (
    LEAST,
    MOST_DIVERGENT,
    STOPPING,
    Rule,
    Verdict,
    judge,
)

Start: TypeAlias = Callable[[np.random.Generator], Floats]

FIRST_DRAWS = 2000
_MOST_STEPS = 1e11  # about a minute, when the user sets no limit
_MOST_DRAWS = 4_000_000
_MOST_DRAWS_APART = 100_000
_MOST_GROWTH = 4
_STEPS_IN_A_ROUND = 2e8


@dataclass
class Outcome:
    summary: Summary
    converged: bool
    diagnostics: dict[str, Any]  # with `advice`, if it has not converged


def run_chains(
    blocks: Sequence[Block],
    start: Start,
    watch: Watch,
    options: Mapping[str, Any],
    context: Context,
) -> Outcome:
    """`start` gives a new state of positive weight. The options are those of `CHAIN_OPTIONS`."""
    return _Chains(blocks, start, watch, options, context).run()


class _Chains:
    def __init__(
        self,
        blocks: Sequence[Block],
        start: Start,
        watch: Watch,
        options: Mapping[str, Any],
        context: Context,
    ) -> None:
        self.watch, self.context = watch, context
        self.fixed = fixed_draws(options)
        self.rule = Rule(max(STOPPING.size, watch.whole_draws), STOPPING.rhat)
        self.rule = LEAST if self.fixed else self.rule
        self.warmup: int = options.get("warmup")  # type: ignore[assignment]
        self.may_rewarm = self.warmup is None
        if self.may_rewarm:
            self.warmup = max((block.warmup for block in blocks), default=0)
        generators = [context.generator(number) for number in range(options.get("chains") or 4)]
        self.chains = [Chain(blocks, start(generator), generator) for generator in generators]
        self.tallies: list[Tally] = []
        self.judged: Summary  # what the latest verdict was about
        self.warmed = 0

    def run(self) -> Outcome:
        stopped: dict[str, Any] = {}
        try:
            verdict = self._converge()
        except (OutOfTime, KeyboardInterrupt) as stop:
            self.tallies = [tally for tally in self.tallies if tally.draws]
            if not self.tallies:
                raise
            verdict = self._judge()
            if isinstance(stop, KeyboardInterrupt):
                stopped = {"interrupted": True}
            elif len(self.tallies) < len(self.chains):
                verdict.advice = "the time ran out before every chain had run; allow more --time"
        diagnostics = verdict.diagnostics | {"warmup": self.warmed} | stopped
        diagnostics |= {"advice": verdict.advice} if verdict.advice else {}
        return Outcome(self.judged, not (verdict.advice or stopped), diagnostics)

    def _converge(self) -> Verdict:
        draws = max(self.fixed or FIRST_DRAWS, self.watch.whole_draws)
        self._warm_up(self.warmup)
        while True:
            self._sample(math.ceil(draws / len(self.chains)))
            verdict = self._judge(hasty=not self.fixed)
            affordable = self._affordable(verdict)
            if affordable > draws and self._rewarms(verdict, draws):
                continue
            if self.fixed or not verdict.advice or verdict.hopeless or affordable < 1.1 * draws:
                return self._judge() if verdict.partial else verdict
            growth = min(max(1.15 * verdict.shortfall, 1.3), _MOST_GROWTH)
            draws = int(min(growth * draws, affordable))

    def _affordable(self, verdict: Verdict) -> float:
        """How many draws there may be in the end."""
        most = _MOST_DRAWS_APART if verdict.apart else max(_MOST_DRAWS, 100 * self.rule.size)
        if self.context.budget.seconds:
            return most if verdict.apart else math.inf
        if verdict.shortfall < _MOST_GROWTH and verdict.diagnostics["draws"] < 3 * FIRST_DRAWS:
            return most  # so nearly done that the end is worth any cost
        left = _MOST_STEPS - sum(chain.steps for chain in self.chains)
        each = np.mean([chain.sweep_steps for chain in self.chains])
        return float(min(most, verdict.diagnostics["draws"] + left / each))

    def _rewarms(self, verdict: Verdict, draws: int) -> bool:
        """Start afresh from where the chains are, if they diverge or may not have settled."""
        diverging = verdict.diagnostics.get("divergences", 0) > MOST_DIVERGENT * draws
        if (
            diverging
            and self.warmup
            and sum(move.take_care() for chain in self.chains for move in chain.moves)
        ):
            self._warm_up(self.warmup)
            return True
        if not self.may_rewarm:
            return False
        sweeps = draws // len(self.chains)
        # Where many effective draws are asked for, even chains that mix well start far short.
        bearable = _MOST_GROWTH * max(1, self.rule.size / STOPPING.size * FIRST_DRAWS / draws)
        slow = verdict.shortfall > bearable and not verdict.hopeless and self.warmed < sweeps
        if slow or (verdict.early and self.warmed < _MOST_GROWTH * sweeps):
            self._warm_up(2 * sweeps)
            return True
        return False

    def _warm_up(self, sweeps: int) -> None:
        """Under a time limit it takes half of what is left, so that there are draws to show."""
        context, count = self.context, len(self.chains)
        seconds = context.seconds_left() / 2 / math.ceil(count / context.budget.threads)
        self.chains = list(context.spread(partial(_warmed, sweeps, seconds, context), self.chains))
        self.tallies = [Tally(self.watch, context.budget.memory, count) for _ in self.chains]
        self.warmed = min(chain.warmed for chain in self.chains)

    def _sample(self, sweeps: int) -> None:
        """In short rounds, so that a stop finds the chains level."""
        each = max(chain.sweep_steps for chain in self.chains)
        stride = max(int(_STEPS_IN_A_ROUND / each), 1)
        for goal in [*range(self.tallies[0].draws + stride, sweeps, stride), sweeps]:
            pairs = list(zip(self.chains, self.tallies, strict=True))
            advanced = self.context.spread(partial(_sampled, goal, self.context), pairs)
            for number, pair in enumerate(advanced):
                self.chains[number], self.tallies[number] = pair

    def _judge(self, hasty: bool = False) -> Verdict:
        counts: Counter[str] = Counter()
        for chain in self.chains:
            for move in chain.moves:
                counts.update(move.counts())
        self.judged = Summary(self.tallies)
        return judge(self.judged, dict(counts), self.rule, hasty)


# These may run in another process, so they return what they change.
def _warmed(sweeps: int, seconds: float, context: Context, chain: Chain) -> Chain:
    chain.warm_up(sweeps, context, seconds)
    return chain


def _sampled(sweeps: int, context: Context, pair: tuple[Chain, Tally]) -> tuple[Chain, Tally]:
    chain, tally = pair
    chain.sample(sweeps, tally, context)
    return pair
