"""Plans particle filters, and gives one more particles until it can be trusted."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from pgmlang.base.arrays import Floats, plain
from pgmlang.base.errors import NotApplicable, listing
from pgmlang.graph.answers import QUANTILES, Answer, Marginal
from pgmlang.graph.variables import Axis, Variable
from pgmlang.inference.algorithm import Deferral, Estimate, Request
from pgmlang.inference.context import Context, OutOfTime
from pgmlang.inference.filters.engine import FilterStep, Summary, chain_of, observations_of
from pgmlang.inference.particles.filter import (
    FEWEST_EFFECTIVE,
    MORE_PARTICLES,
    Collapse,
    Design,
    ParticleFilter,
)
from pgmlang.inference.particles.slices import plain_slice
from pgmlang.inference.particles.smoothing import Smoother
from pgmlang.inference.particles.split import Part, find_split, keys_of, touched
from pgmlang.inference.problem import Problem, Step
from pgmlang.views.chain import Chain

_FEWEST_PARTICLES, _MOST_AT_FIRST = 1000, 10_000
_FIRST_SECONDS, _LAST_SECONDS = 0.3, 20.0  # predicted, of a filter left to itself
_AIMED_SIZE, _AIMED_VARIETY, _AIMED_ERROR = 100, 1000, 0.1
_MOST_ERROR = 1.0  # of a log evidence that is asked for
_CHILDREN = 16
_JOINT_STATES, _NAMED_JOINT_STATES = 256, 4096  # of the finite cells that one step integrates
_MOST_CELLS, _MOST_DRAWN = 200, 4  # of a step, for a default other than `filter`
_SHORTEST = 10  # steps, likewise
_SECONDS_PER_OPERATION, _SECONDS_PER_STEP = 5e-10, 2e-5
_HOW = {
    "gaussian": "a Kalman filter for {}, which is linear and Gaussian",
    "finite": "a table for {}, which has few states",
    "conjugate": "the statistics of {}, which is static and conjugate",
}


class ParticleStep(FilterStep):
    filter: ParticleFilter

    def __init__(self, problem: Problem, request: Request, design: Design) -> None:
        self.design, self.budget = design, request.budget
        self._smooths = problem.query.question == "marginal"
        probe, kinds = ParticleFilter(design, 1), design.chain.kinds
        pairs = np.unique(kinds[:-1] * len(design.chain.slices) + kinds[1:])
        slices, count = design.chain.slices, len(design.chain.slices)
        moves = [probe.move(None, slices[kinds[0]])]
        moves += [probe.move(probe.layout(slices[p // count]), slices[p % count]) for p in pairs]
        self._work = max(move.work for move in moves) * (4 if self._smooths else 1)
        self._bytes = 24 * max(move.program.rows * move.children + 4 for move in moves)
        if self._smooths:
            self._bytes += 8 * len(kinds) * max(move.program.layout.count + 2 for move in moves)
        particles = request.options.get("particles")
        self._fixed = bool(particles)
        if not design.sampled and not self._smooths:
            particles, self._fixed = 1, True
        elif not particles:
            steps = 100 if design.online else len(kinds)
            affordable = _FIRST_SECONDS / (steps * self._work * _SECONDS_PER_OPERATION)
            affordable = min(affordable, self.budget.memory / self._bytes / 2, _MOST_AT_FIRST)
            particles = max(int(affordable) // 1000 * 1000, _FEWEST_PARTICLES)
        answered = sum(design.chain.tracks[v].width for v in design.chain.targets) * len(kinds)
        size = particles * self._bytes + 96 * answered
        estimate = Estimate(_reason(design, particles), self._seconds(particles), size, "sampled")
        estimate.integrated = _names(design.chain, design.parts) or None
        super().__init__(problem, ParticleFilter(design, particles), estimate)

    def _seconds(self, particles: int) -> float:
        each = particles * self._work * _SECONDS_PER_OPERATION + _SECONDS_PER_STEP
        return float(self.design.chain.steps * each)

    def run(self, numbers: Floats, context: Context) -> Answer:
        filter, best = self.filter, None
        while True:
            more = 5 * filter.particles
            is_last = self._fixed or more * self._bytes > self.budget.memory
            is_last |= self._seconds(more) > (self.budget.seconds or _LAST_SECONDS)
            try:
                best = self._attempt(filter, numbers, context)
                if is_last or self._is_good(best):
                    return best
            except (Collapse, OutOfTime) as failure:
                if is_last or isinstance(failure, OutOfTime):
                    if best is None:
                        raise
                    return best
            filter = ParticleFilter(self.design, more)

    def _attempt(self, filter: ParticleFilter, numbers: Floats, context: Context) -> Answer:
        if self._smooths:
            answer = self._smoothed(filter, numbers, context)
        else:
            step = copy(self)
            step.filter = filter
            answer = FilterStep.run(step, numbers, context)
        error = answer.diagnostics["log_evidence_error"]
        if self.problem.query.question == "evidence" and error > _MOST_ERROR:
            advice = f"the log evidence has a standard error of {error:.1f}; {MORE_PARTICLES}"
            answer.diagnostics.setdefault("advice", advice)
        answer.converged = "advice" not in answer.diagnostics
        return answer

    def _smoothed(self, filter: ParticleFilter, numbers: Floats, context: Context) -> Answer:
        smoother = Smoother(filter, context)
        cloud, log_evidence = smoother.forward(observations_of(self.problem, numbers))
        smoother.backward(cloud.streams)
        answer = Answer("sampled", log_evidence=log_evidence)
        answer.marginals = self.marginals(smoother.summary)
        answer.diagnostics = filter.diagnostics(cloud) | {"distinct_paths": smoother.variety}
        if smoother.variety < 2 * FEWEST_EFFECTIVE:
            advice = f"the paths merge into {smoother.variety:.1f} going back; {MORE_PARTICLES}"
            answer.diagnostics.setdefault("advice", advice)
        return answer

    def marginal(self, variable: Variable, axes: tuple[Axis, ...], arrays: Summary) -> Marginal:
        """It has quantiles if every step recorded them."""
        arrays = dict(arrays)
        quantiles = arrays.pop("quantiles", None)
        found = super().marginal(variable, axes, arrays)
        if quantiles is not None and not np.isnan(quantiles).any():
            columns = map(plain, np.moveaxis(quantiles, -1, 0))
            found.quantiles = dict(zip(map(str, QUANTILES), columns, strict=True))
        return found

    def _is_good(self, answer: Answer) -> bool:
        found, question = answer.diagnostics, self.problem.query.question
        if question == "evidence":
            return answer.converged and found["log_evidence_error"] <= _AIMED_ERROR
        varied = found.get("distinct_paths", np.inf) >= _AIMED_VARIETY / 4
        return bool(answer.converged and varied and found["ess"] >= _AIMED_SIZE)


def _names(chain: Chain, parts: Sequence[Part]) -> list[str]:
    integrated = {variable for part in parts for variable, _ in part.keys}
    return [variable.name for variable in chain.hidden if variable in integrated]


def _reason(design: Design, particles: int) -> str:
    chain, integrated = design.chain, {key for part in design.parts for key in part.keys}
    sampled = [
        f"part of {v.name}" if keys_of(chain, [v]) & integrated else v.name for v in design.sampled
    ]
    carried = [_HOW[part.kind].format(listing(_names(chain, [part]))) for part in design.parts]
    if not sampled:
        return "; ".join(["nothing has to be sampled", *(f"it carries {how}" for how in carried)])
    reason = f"{particles:,} particles sample {listing(sampled)}"
    if design.guided:
        return f"{reason}, each guided by an unscented Kalman step"
    return f"{reason}; given that, each carries {'; and '.join(carried)}" if carried else reason


def _planning(
    complete: Callable[[Problem, Request, Design], Design | str],
) -> Callable[[Problem, Request], Step | str]:
    def propose(problem: Problem, request: Request) -> Step | str:
        insists = request.named or problem.query.question == "filter"
        chain = chain_of(problem, **({} if insists else {"most_cells": _MOST_CELLS}))
        if isinstance(chain, str):
            return chain if insists else Deferral(chain)
        threshold, online = request.options.get("threshold", 0.5), problem.online is not None
        try:
            design = complete(
                problem, request, Design(chain, problem.whole, (), 1, False, threshold, online)
            )
            if isinstance(design, str):
                return design
            step = ParticleStep(problem, request, design)
        except NotApplicable as refusal:
            return refusal.message
        if not request.named:
            step.estimate.algorithm = "rbpf" if design.parts else "particle_filter"
        return step

    return propose


@_planning
def propose_particle_filter(problem: Problem, request: Request, plain: Design) -> Design:
    return plain


@_planning
def propose_unscented(problem: Problem, request: Request, plain: Design) -> Design:
    return replace(plain, guided=True)


@_planning
def propose_rbpf(problem: Problem, request: Request, plain: Design) -> Design | str:
    chain, names = plain.chain, request.options["sample"]
    sampled = [variable for variable in problem.to_sample(names or ()) if variable in chain.hidden]
    most_states = _JOINT_STATES if names is None else _NAMED_JOINT_STATES
    parts = find_split(chain, problem.whole, sampled, most_states)
    rest = [v for v in chain.hidden if v not in sampled and v.role != "deterministic"]
    left = keys_of(chain, rest).difference(*(part.keys for part in parts))
    if names is not None and left:
        stuck = listing([variable.name for variable in rest if keys_of(chain, [variable]) & left])
        return f"{stuck} cannot be integrated given {listing(names) or 'nothing'}; sample it too"
    if not parts:
        return "no hidden variable is linear-Gaussian, finite or conjugate given the others"
    return replace(plain, parts=parts, children=_CHILDREN)


@_planning
def propose_default(problem: Problem, request: Request, plain: Design) -> Design | str:
    chain, question = plain.chain, problem.query.question
    parts = find_split(chain, problem.whole, (), _JOINT_STATES)
    parts = [part for part in parts if _pays(chain, part)]
    design = replace(plain, parts=parts, children=_CHILDREN if parts else 1)
    if question != "filter" and (reason := _unsuited(design, question == "marginal")):
        return Deferral(reason)
    return design


def _pays(chain: Chain, part: Part) -> bool:
    """A belief costs many particles' time. It earns that if it is static or takes in evidence."""
    if any(chain.tracks[variable].static for variable, _ in part.keys):
        return True
    kinds = [plain_slice(chain, kind) for kind in chain.slices]
    return any(not t.defined and part.nodes(k) & touched(t) for k in kinds for t in k.terms)


def _unsuited(design: Design, smoothing: bool) -> str | None:
    """Why a sampler of the whole posterior is likely to do better."""
    chain, integrated = design.chain, {key for part in design.parts for key in part.keys}
    statics = [variable for variable in chain.hidden if chain.tracks[variable].static]
    if design.lasting or (smoothing and statics):
        return "it has static variables"
    if chain.length < _SHORTEST or len(statics) == len(chain.hidden):
        return "it is hardly a sequence"
    for kind in (plain_slice(chain, kind) for kind in chain.slices):
        sampled = {n for n, cell in enumerate(kind.cells) if cell[:2] not in integrated}
        drawn = sampled & {node.first for term in kind.terms if term.law for node in term.defined}
        if len(drawn) > _MOST_DRAWN:
            return "each step has too much to sample"
        if smoothing and sampled.intersection(kind.kept) - drawn:
            return "a path could not change its parent"
    return None if any(kind.kept for kind in chain.slices) else "its steps are independent"
