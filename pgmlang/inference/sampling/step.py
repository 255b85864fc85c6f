"""The step that answers a problem by running chains over some blocks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from pgmlang.base.arrays import NO_INTS, Floats, Ints
from pgmlang.base.errors import NotApplicable, listing
from pgmlang.graph.answers import Answer
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.problem import Columns, Problem, Step
from pgmlang.inference.sampling.blocks import Block
from pgmlang.inference.sampling.chains import FIRST_DRAWS, run_chains
from pgmlang.inference.sampling.options import fixed_draws
from pgmlang.inference.sampling.posterior import Posterior
from pgmlang.inference.sampling.prediction import prediction
from pgmlang.inference.sampling.readout import Readout, refusal
from pgmlang.inference.sampling.starts import Starts
from pgmlang.inference.sampling.survey import surveyed, surveyor_of
from pgmlang.inference.sampling.tally import Watch

SECONDS_PER_STEP = 5e-10
_MOST_GUARDS = 64
_QUICK = 0.3  # effective draws to a draw


@dataclass
class Sweep:
    """Blocks that together move every free element of `posterior`."""

    posterior: Posterior
    blocks: Sequence[Block]
    integrated: list[str] | None = None  # the variables that are summed out
    # These blocks are kept only if a short run shows that the suspects mix quickly under them.
    suspects: Ints | None = None
    otherwise: "Design | None" = None


Design: TypeAlias = Callable[[Posterior], Sweep]


def chain_step(problem: Problem, request: Request, design: Design) -> Step | str:
    """`design` chooses the blocks, or raises `NotApplicable` with the reason why it cannot."""
    if problem.graph.tables is not None:
        return "it does not read a network file's tables"
    if problem.online is not None:
        return "it cannot run on a stream"
    try:
        return refusal(problem) or ChainStep(problem, request, design)
    except NotApplicable as error:
        return error.message


class _Sampler:
    """Everything that depends on which elements are observed."""

    def __init__(self, problem: Problem, design: Design) -> None:
        self.problem = problem
        self.posterior = posterior = problem.derived(Posterior.of)
        self.sweep = design(posterior) if posterior.free.any() else Sweep(posterior, ())
        self.blocks = [*self.sweep.blocks, *prediction(self.sweep.posterior, problem)]
        self.starts = Starts(posterior)
        self.surveyor = surveyor_of(posterior, self.sweep.blocks, self.sweep.integrated or ())
        named = (name for block in self.blocks for name in block.algorithm.split())
        self.algorithms = list(dict.fromkeys(named)) or ["forward"]

    def after_trial(self, numbers: Floats, context: Context) -> "_Sampler":
        """This sampler, or the one that it gives way to for these numbers."""
        if (suspects := self.sweep.suspects) is None:
            return self
        watch = Watch(suspects, np.zeros_like(suspects), str)
        start, options = self.starts.given(numbers, context), {"draws": FIRST_DRAWS, "warmup": 100}
        found = run_chains(self.sweep.blocks, start, watch, options, context).diagnostics
        if found.get("interrupted"):
            raise KeyboardInterrupt
        return self if found.get("ess_bulk", 0) > _QUICK * FIRST_DRAWS else self._successor

    @cached_property
    def _successor(self) -> "_Sampler":
        assert self.sweep.otherwise
        return _Sampler(self.problem, self.sweep.otherwise)


class ChainStep(Step):
    def __init__(self, problem: Problem, request: Request, design: Design) -> None:
        self.problem, self.design = problem, design
        self.options: Mapping[str, Any] = request.options
        self.sampler = sampler = _Sampler(problem, design)
        self._by_gaps: dict[bytes, _Sampler] = {}
        graph = sampler.posterior.graph
        unbounded = graph.elements_where(lambda variable: not variable.domain.finite)
        lawless = graph.weightless[(unbounded & sampler.posterior.free)[graph.weightless]]
        self.readout = Readout(problem, lawless[:: len(lawless) // _MOST_GUARDS + 1])
        using = problem.query.using
        self.named = [using.algorithm] if using else []
        chains = self.options.get("chains") or 4
        warmup = max((block.warmup for block in sampler.blocks), default=0)
        sweeps = (fixed_draws(self.options) or 2 * FIRST_DRAWS) + chains * warmup
        states = 8 * chains * (8 * graph.element_count + 4 * self.readout.watch.starts[-1])
        traced, rows = self.readout.watch.room(request.budget.memory)
        self.estimate = Estimate(
            "; ".join(block.reason for block in sampler.blocks) or "nothing is left to draw",
            sweeps * sum(block.steps for block in sampler.blocks) * SECONDS_PER_STEP + 0.01,
            int(states + 32 * len(traced) * min(rows, 4 * sweeps)),
            "sampled",
            integrated=sampler.sweep.integrated,
            algorithm=(self.named or sampler.algorithms)[0],
        )

    def elements(self) -> Ints:
        return np.flatnonzero(self.problem.core[1] | self.sampler.posterior.free)

    def notes(self) -> list[str]:
        if (suspects := self.sampler.sweep.suspects) is None:
            return []
        names = listing([v.name for v in self.problem.graph.variables_among(suspects)])
        return [f"hmc takes over if a short run shows slow mixing in {names}"]

    def run(self, numbers: Floats, context: Context) -> Answer:
        known = self.problem.numbers(numbers)
        sampler = self._sampler_for(numbers).after_trial(known, context)
        start = sampler.starts.given(known, context)
        blocks, found = sampler.blocks, dict[str, int]()
        if surveyor := sampler.surveyor:
            anywhere = sampler.starts.for_climbs(known, context)
            better, leaps, found = surveyed(surveyor, anywhere, context)
            start, blocks = better or start, [*leaps, *blocks]
        outcome = run_chains(blocks, start, self.readout.watch, self.options, context)
        answer = self.readout.answer(outcome.summary, context.generator())
        answer.converged, answer.diagnostics = outcome.converged, outcome.diagnostics | found
        moving = sampler.algorithms if sampler.sweep.blocks or not self.named else []
        answer.algorithms = list(dict.fromkeys([*self.named, *moving]))
        return answer

    def _sampler_for(self, numbers: Floats) -> _Sampler:
        """The rows of a batch may differ in what they observe."""
        given, seen = self.problem.given, ~np.isnan(numbers)
        if not len(given.sometimes):
            return self.sampler
        if seen.tobytes() not in self._by_gaps:
            columns = Columns(given.elements[seen], numbers[seen], 0, NO_INTS)
            self._by_gaps[seen.tobytes()] = _Sampler(
                replace(self.problem, given=columns), self.design
            )
        return self._by_gaps[seen.tobytes()]
