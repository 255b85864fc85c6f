"""Proposals for the approximate finite filters, and the default when none is named."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgmlang.base.errors import NotApplicable, NotConverged
from pgmlang.graph.answers import Quality
from pgmlang.inference.algorithm import Request
from pgmlang.inference.context import Context
from pgmlang.inference.filters.beam import Beam
from pgmlang.inference.filters.boyen_koller import BoyenKoller, automatic_clusters, given_clusters
from pgmlang.inference.filters.engine import Filter, FilterStep, Reader, chain_of
from pgmlang.inference.filters.factors import computed_cells
from pgmlang.inference.problem import Problem, Step
from pgmlang.views.chain import Block, Chain

_CLUSTER_STATES = (64, 16, 4, 1)
_AFFORDABLE_LINKS = 2e6  # in a step; beyond this, smaller clusters are tried
_WIDTHS = (2_000, 400, 80)
_MOST_DISAGREEMENT = 0.05  # the mean total variation between an answer and its check


def _steps(problem: Problem, chain: Chain) -> int:
    return chain.steps if problem.online is None else 1


def propose_beam(problem: Problem, request: Request) -> Step | str:
    chain = chain_of(problem)
    if isinstance(chain, str):
        return chain
    try:
        beam = Beam(chain, request.options["width"])
    except NotApplicable as refusal:
        return refusal.message
    return FilterStep(problem, beam, beam.estimate(_steps(problem, chain)))


def propose_boyen_koller(problem: Problem, request: Request) -> Step | str:
    written = request.options["clusters"]
    chain = chain_of(problem, lanes=not written)
    if isinstance(chain, str):
        return chain
    try:
        if written:
            chosen = BoyenKoller(chain, given_clusters(chain, written))
        else:
            chosen = next(_clusterings(chain, _CLUSTER_STATES[1:]))
    except NotApplicable as refusal:
        return refusal.message
    return FilterStep(problem, chosen, chosen.estimate(_steps(problem, chain)))


def _clusterings(chain: Chain, limits: tuple[int, ...]) -> Iterator[BoyenKoller]:
    """Those that are affordable, the finest last. If even that is too large, `NotApplicable`."""
    for limit in limits[:-1]:
        with suppress(NotApplicable):
            found = BoyenKoller(chain, automatic_clusters(chain, limit))
            if found.trellis.links <= _AFFORDABLE_LINKS:
                yield found
    yield BoyenKoller(chain, automatic_clusters(chain, limits[-1]))


def propose_default(problem: Problem, request: Request) -> Step | str:
    """Clusters if they fit, since a beam covers little of a product of many variables."""
    chain = chain_of(problem)
    if isinstance(chain, str):
        return chain
    try:
        for slice in chain.slices:
            slice.derived(computed_cells)
    except NotApplicable as refusal:
        return refusal.message
    steps, step = _steps(problem, chain), None
    for name, chosen, check in _candidates(chain):
        estimate, more = chosen.estimate(steps), check.estimate(steps)
        estimate.algorithm = name
        estimate.seconds, estimate.bytes = (
            estimate.seconds + more.seconds,
            estimate.bytes + more.bytes,
        )
        estimate.notes.append("a coarser filter runs beside it, and their disagreement is reported")
        if estimate.bytes <= request.budget.memory:
            step = FilterStep(problem, Checked(chosen, check), estimate)
            if estimate.seconds < request.seconds_to_beat:
                break
    return step or "even a narrow beam does not fit in memory"


def _candidates(chain: Chain) -> Iterator[tuple[str, Beam | BoyenKoller, Beam | BoyenKoller]]:
    """Filters with their checks, the most accurate first."""
    with suppress(NotApplicable):
        coarser = list(_clusterings(chain, _CLUSTER_STATES))
        for number, chosen in enumerate(coarser):
            others = (c for c in coarser[number + 1 :] if len(c.clusters) > len(chosen.clusters))
            yield "boyen_koller", chosen, next(others, None) or Beam(chain, _WIDTHS[1])
    for width in _WIDTHS:
        yield "beam", Beam(chain, width, may_be_exact=True), Beam(chain, width // 4)


@dataclass(frozen=True)
class Compared:
    belief: Any
    other: Any  # None once the check has lost its way
    gaps: float = 0.0  # total variations, added up
    count: int = 0


class Checked(Filter[Compared]):
    """A filter with a coarser one beside it. If they disagree much, it has not converged."""

    def __init__(self, chosen: Filter[Any], check: Filter[Any]) -> None:
        super().__init__(chosen.chain)
        self._chosen, self._check = chosen, check
        self.steps_at_once = min(chosen.steps_at_once, check.steps_at_once)

    def start(self, context: Context) -> Compared:
        return Compared(self._chosen.start(context), self._check.start(context))

    def advance(
        self, belief: Compared, block: Block, context: Context
    ) -> tuple[Compared, float, Reader]:
        own, log_weight, read = self._chosen.advance(belief.belief, block, context)
        other, gaps, count = None, belief.gaps, belief.count
        if belief.other is not None and log_weight > -np.inf:
            with suppress(NotConverged):
                checked, weight, read_other = self._check.advance(belief.other, block, context)
                other = checked if weight > -np.inf else None
        for variable in () if other is None else self.chain.targets:
            ours, theirs = read(variable), read_other(variable)
            if "probs" in ours:
                apart = np.abs(ours["probs"] - theirs["probs"]).sum(axis=-1) / 2
            else:
                spread = ours["sd"] + theirs["sd"] + (gap := np.abs(ours["mean"] - theirs["mean"]))
                apart = gap / np.where(spread > 0, spread, 1)
            gaps, count = gaps + float(apart.sum()), count + apart.size
        return Compared(own, other, gaps, count), log_weight, read

    def quality(self, belief: Compared) -> Quality | None:
        return self._chosen.quality(belief.belief)

    def converged(self, belief: Compared) -> bool:
        agrees = belief.other is not None and belief.gaps <= _MOST_DISAGREEMENT * belief.count
        return agrees or self.quality(belief) == "exact"

    def diagnostics(self, belief: Compared) -> dict[str, Any]:
        found = self._chosen.diagnostics(belief.belief)
        if self.quality(belief) == "exact":
            return found
        return found | {"disagreement": belief.gaps / max(belief.count, 1)}
