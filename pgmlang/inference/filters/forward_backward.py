"""`forward_backward`: exact answers about a finite chain."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats, plain
from pgmlang.base.errors import NotApplicable
from pgmlang.graph.answers import Answer, Marginal
from pgmlang.graph.families import Draw
from pgmlang.graph.queries import Target
from pgmlang.graph.variables import Variable
from pgmlang.inference.algorithm import Deferral, Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.filters.dense import Dense
from pgmlang.inference.filters.engine import (
    FilterStep,
    Observations,
    chain_of,
    observations_of,
    part_of,
)
from pgmlang.inference.filters.trellis import Forwards, Smoother
from pgmlang.inference.problem import Problem, Step
from pgmlang.views.chain import Chain

_MOST_CELLS = 64  # in a step, for a question that other algorithms may answer
_SECONDS_PER_LINK = 1.2e-9
_SECONDS_PER_DENSE_LINK = 1.5e-10
_SECONDS_PER_FED_ENTRY = 5e-9
_SECONDS_PER_STAGE = 6e-8
_SECONDS_PER_SLICE = 3e-4
_BYTES_PER_LINK = 48  # with what it takes to make them


def propose(problem: Problem, request: Request) -> Step | str:
    question = problem.query.question
    wide = request.named or question == "filter"
    chain = chain_of(problem) if wide else chain_of(problem, most_cells=_MOST_CELLS)
    if isinstance(chain, str):
        return chain
    if question == "map" and (summed := _summed_out(problem, chain)):
        return f"it maximises every hidden variable, and {summed[0].name} must be summed out"
    forwards = chain.derived(_forwards)
    if isinstance(forwards, str):
        return forwards
    return ChainStep(problem, forwards, chain.derived(Dense.of) if problem.online is None else None)


def _forwards(chain: Chain) -> Forwards | str:
    try:
        return Forwards(chain)
    except NotApplicable as refusal:
        return Deferral(refusal.message)


def _summed_out(problem: Problem, chain: Chain) -> list[Variable]:
    """The variables that `map` neither asks about in full nor can compute from the others."""
    asked = {t.variable for t in problem.reported.values() if t.elements.size == t.variable.size}
    drawn = {family.variable for family in problem.graph.families if isinstance(family, Draw)}
    return [v for v in chain.hidden if v not in asked and (v in drawn or v.role != "deterministic")]


class ChainStep(FilterStep):
    def __init__(self, problem: Problem, forwards: Forwards, dense: Dense | None) -> None:
        self.forwards = forwards
        self.dense = None if problem.query.question == "sample" else dense
        super().__init__(problem, forwards, self._estimate(problem))

    def _estimate(self, problem: Problem) -> Estimate:
        trellis, chain, question = (
            self.forwards.trellis,
            self.forwards.chain,
            problem.query.question,
        )
        steps = 1 if problem.online is not None else chain.steps
        counts = chain.counts * (steps / chain.steps)
        plans = trellis.planned[: len(counts)]  # a stream may have added more
        stages = max(len(planned.stages) for planned in plans)
        links = float(counts @ [planned.links for planned in plans])
        fed = float(counts @ [planned.fed_entries for planned in plans])
        passes = 1 if question in ("filter", "evidence") else 3
        draws = problem.query.draws if question == "sample" else 0
        sweep = links * _SECONDS_PER_LINK + steps * (stages + 2) * _SECONDS_PER_STAGE
        if self.dense:
            sweep = steps * self.dense.size**2 * _SECONDS_PER_DENSE_LINK
        seconds = passes * sweep + fed * _SECONDS_PER_FED_ENTRY + len(counts) * _SECONDS_PER_SLICE
        seconds += draws * links / trellis.states * _SECONDS_PER_LINK
        per_step = int(trellis.columns[-1]) + 3 * draws * len(trellis.columns)
        per_step += trellis.states * (passes > 1 and not self.dense)
        size = 8 * steps * per_step + _BYTES_PER_LINK * sum(p.links for p in trellis.planned)
        reason = f"it is a chain with {trellis.states:,} states to a step"
        reason += f", taken in {stages} sparse stages" if stages > 2 else ""
        estimate = Estimate(reason, seconds, int(size))
        width = max(len(stage.joint) for p in trellis.planned for stage in p.stages) - 1
        return replace(estimate, width=max(width, 0), log2_entries=math.log2(max(links, 1)))

    def run(self, numbers: Floats, context: Context) -> Answer:
        observations, question = observations_of(self.problem, numbers), self.problem.query.question
        if self.dense and (answer := self._run_dense(self.dense, observations, context)):
            return answer
        if question in ("filter", "evidence"):
            return super().run(numbers, context)
        smoother = Smoother(self.forwards.trellis, observations, context, question == "map")
        if question == "marginal":
            return self._beliefs(smoother.log_weight, smoother.posteriors())
        if question == "map":
            return self._best(smoother.log_weight, smoother.paths(1))
        return self._draws(smoother.log_weight, smoother.paths(self.problem.query.draws))

    def _run_dense(
        self, dense: Dense, observations: Observations, context: Context
    ) -> Answer | None:
        question = self.problem.query.question
        if question == "map":
            best = dense.best_path(observations, context)
            return best and self._best(best[0], best[1][:, None, None])
        found = dense.filtered(observations, context, keep=question != "evidence")
        if found and question == "marginal":
            dense.smooth(found[1], context)
        return found and self._beliefs(*found)

    def _beliefs(self, log_evidence: float, result: Floats) -> Answer:
        if self.problem.query.question == "evidence":
            return Answer(log_evidence=log_evidence)
        marginals = self.marginals(self.forwards.slots.reader(result))
        return Answer(marginals=marginals, log_evidence=log_evidence)

    def _arranged(self, variable: Variable, paths: Array) -> Array:
        slots = self.forwards.slots.of[variable]
        return self.chain.tracks[variable].arrange(paths[:, slots.start : slots.stop])

    def _best(self, log_score: float, paths: Array) -> Answer:
        assignment = {}
        for name, target in self.problem.reported.items():
            states = part_of(target, self._arranged(target.variable, paths))[..., 0]
            values = _values(target.variable, states)
            assignment[name] = plain(values)
        return Answer(assignment=assignment, log_score=log_score)

    def _draws(self, log_evidence: float, paths: Array) -> Answer:
        marginals = {n: self._summary(t, paths) for n, t in self.problem.reported.items()}
        draws: dict[str, Any] = {name: marginal.draws for name, marginal in marginals.items()}
        return Answer(marginals=marginals, draws=draws, log_evidence=log_evidence)

    def _summary(self, target: Target, paths: Array) -> Marginal:
        """A predictive target is partly a replica, so its elements may be of two variables."""
        elements, listed = target.elements.ravel(), target.variable.domain.states
        states = np.empty((paths.shape[-1], len(elements)), paths.dtype)
        for variable in self.problem.graph.variables_among(elements):
            own = (elements >= variable.first) & (elements < variable.first + variable.size)
            flat = self._arranged(variable, paths).reshape(variable.size, -1)
            states[:, own] = flat[elements[own] - variable.first].T
        bins = (states + np.arange(len(elements)) * len(listed)).ravel()
        shares = np.bincount(bins, minlength=len(elements) * len(listed)) / len(states)
        shape = target.elements.shape
        draws = _values(target.variable, states.reshape(-1, *shape))
        return Marginal(target.axes, listed, shares.reshape(*shape, -1), draws=draws)


def _values(variable: Variable, states: Array) -> Array:
    domain = variable.domain
    if domain.states == range(len(domain.states)):
        return states.astype(np.int64, copy=False)
    return np.asarray(domain.values_of(domain.numbers)[states.ravel()]).reshape(states.shape)
