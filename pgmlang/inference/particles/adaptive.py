"""`importance` on a graph: a proposal fitted to the posterior, or tempering where none fits."""

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints, join
from pgmlang.base.kernel import kernel
from pgmlang.codegen.function import drive
from pgmlang.codegen.natives import invoke
from pgmlang.codegen.variates import streams
from pgmlang.graph.answers import Answer
from pgmlang.graph.families import Definition, Draw
from pgmlang.inference.algorithm import Request
from pgmlang.inference.context import Context, OutOfTime
from pgmlang.inference.particles.direct import Ancestral, WeightedStep, declining, with_proposal
from pgmlang.inference.particles.mixture import Mixture, around
from pgmlang.inference.particles.tempering import tuned
from pgmlang.inference.particles.weights import ENOUGH_SIZE, Weights
from pgmlang.inference.problem import Problem, Step
from pgmlang.inference.sampling.modes import Modes, whole_gradient
from pgmlang.inference.sampling.posterior import Posterior, elements_defined, fragments, only
from pgmlang.inference.sampling.starts import Starts
from pgmlang.inference.sampling.summing import summed_out
from pgmlang.views.density import DensityView

_MOST_SUMMED_STATES = 1024
_MOST_COORDINATES = 1000
_STARTS = 16
_ROUNDS = 8
_PILOT = 4096
_GOOD_SHARE, _FAIR_SHARE = 0.6, 0.03  # of a pilot's draws that are effective
_CLIMBERS = 500
_CLIMBS, _MOST_CLIMBS = 8, 64
_AIMED_ERROR, _MOST_ERROR = 0.05, 0.2  # of a log evidence from tempering


class Adaptive(WeightedStep):
    """For a posterior whose free elements are all continuous."""

    def __init__(self, problem: Problem, request: Request, posterior: Posterior) -> None:
        self.posterior, self.gradient = posterior, whole_gradient(posterior)
        graph = posterior.graph
        definitions = (family for family in graph.families if isinstance(family, Definition))
        later = only(graph, (*definitions, *posterior.later))
        drawn = elements_defined(later, (f for f in later.families if isinstance(f, Draw)))
        self._later = DensityView(later, posterior.observed).forward(drawn & ~posterior.observed)
        self._may_be_improper = bool(posterior.free[graph.weightless].any())
        size = self.gradient.size
        work = self.gradient.function.steps + self._later.steps + 20 * size + size**2
        names = posterior.names(posterior.free)
        reason = f"a mixture is fitted to the posterior of {names}, and tempered if it fits badly"
        super().__init__(problem, request, reason, work)
        self.quota = replace(self.quota, least_share=_FAIR_SHARE)
        self.estimate.bytes += 8 * size * (50 * size + 20 * max(self.quota.batch, _PILOT))

    @cached_property
    def _starts(self) -> Starts:
        return Starts(self.problem.derived(Posterior.of))

    def run(self, numbers: Floats, context: Context) -> Answer:
        start = self._starts.for_climbs(self.problem.numbers(numbers), context)
        generator = context.generator(3)
        state, gradient = start(generator), self.gradient
        modes = Modes(gradient, state.copy(), partial(start, generator), _STARTS, context)
        mixture = around(modes, gradient.position_of(state))
        mixture, share = self._fitted(mixture, state, context)

        def source(count: int, generator: np.random.Generator, watched: Ints) -> Any:
            points = mixture.draw(count, generator)
            logs, recorded = self._weighed(state, points, generator, watched)
            return logs - mixture.log_density(points), recorded

        if share >= _FAIR_SHARE or self._may_be_improper:
            answer = self.answer(source, context)
            if (
                answer.converged
                or self._may_be_improper
                or self.quota.draws
                or context.seconds_left() <= 0
            ):
                return answer
        return self._tempered(mixture, state, context)

    def _weighed(
        self, state: Floats, points: Floats, generator: np.random.Generator, watched: Ints
    ) -> tuple[Floats, Floats]:
        """The log density at each point, and the watched elements that go with it."""
        logs, recorded = np.empty(len(points)), np.empty((len(points), len(watched)))
        functions = self.gradient.function, self._later
        drive(
            _weigh_each, len(points) * self.quota.work, *functions, state.copy(),
            np.empty(max(function.work_size for function in functions)), streams(generator, 1)[0],
            points, np.empty(points.shape[1]), watched, logs, recorded,
        )  # fmt: skip
        return logs, recorded

    def _fitted(self, mixture: Mixture, state: Floats, context: Context) -> tuple[Mixture, float]:
        """The best of some rounds of adaptation, and the share of its draws that count."""
        best = mixture, 0.0
        for number in range(_ROUNDS):
            context.checkpoint()
            generator = context.generator(1, number)
            points = mixture.draw(_PILOT, generator)
            logs = self._weighed(state, points, generator, join([]))[0]
            logs -= mixture.log_density(points)
            share = Weights.of(logs).size / _PILOT
            best = max(best, (mixture, share), key=lambda pair: pair[1])
            if not 0 < share < _GOOD_SHARE:
                break
            mixture = (mixture.split() if number == 2 else mixture).refitted(points, logs)
        return best

    def _tempered(self, mixture: Mixture, state: Floats, context: Context) -> Answer:
        """Independent climbs are weighed by their evidence, and their scatter gives the error."""
        count = max(_CLIMBERS, 4 * self.gradient.size, self.quota.needed // _CLIMBS)
        ladder = tuned(self.gradient.function, state, mixture.merged(), count, context)
        tally = self.new_tally(context)
        climbs: list[tuple[float, Floats, Floats]] = []
        fixed = self.quota.draws and max(_CLIMBS, self.quota.draws // count)

        def climb(number: int) -> tuple[float, Floats, Floats]:
            generator = context.generator(5, number)
            log_evidence, points = ladder.climb(count, generator, context)
            return log_evidence, points, self._weighed(state, points, generator, self.watched)[1]

        try:
            for first in range(0, fixed or _MOST_CLIMBS, fixed or _CLIMBS):
                numbers = range(first, first + (fixed or _CLIMBS))
                for log_evidence, points, recorded in context.map(climb, numbers):
                    climbs.append((log_evidence, points.mean(axis=0), points.var(axis=0)))
                    if tally:
                        tally.add(recorded, np.full(count, log_evidence))
                weights = Weights.of(np.array([log for log, _, _ in climbs]))
                if not weights.size or weights.error < _AIMED_ERROR:
                    break
        except OutOfTime:
            if len(climbs) < 2:
                raise
        logs, means, variances = map(np.array, zip(*climbs, strict=True))
        weights = Weights.of(logs)
        self.quota.judge(weights)
        answer = self.read(tally, context)
        answer.log_evidence = weights.log_mean
        answer.diagnostics |= _judge_climbs(weights, means, variances, count)
        answer.diagnostics["temperatures"] = len(ladder.rungs)
        answer.converged = "advice" not in answer.diagnostics
        return answer


def _judge_climbs(weights: Weights, means: Floats, variances: Floats, count: int) -> dict[str, Any]:
    error = weights.error * math.sqrt(weights.count / (weights.count - 1))
    worth = np.median(variances.mean(axis=0) / np.maximum(means.var(axis=0, ddof=1), 1e-300))
    size = weights.size * min(float(worth), count)
    found: dict[str, Any] = {"draws": weights.count * count, "ess": size}
    if error > _MOST_ERROR or size < ENOUGH_SIZE / 2:
        found["advice"] = "independent tempered runs disagree; ask for more draws"
    return found | {"log_evidence_error": error}


@kernel
def _weigh_each(
    density: Any,
    later: Any,
    state: Floats,
    work: Floats,
    stream: Array,
    points: Floats,
    gradient: Floats,
    watched: Ints,
    logs: Floats,
    recorded: Floats,
) -> None:
    for draw in range(len(points)):
        logs[draw] = invoke(density, state, points[draw], gradient, work, stream, 1)
        if len(watched):
            logs[draw] += invoke(later, state, gradient, gradient, work, stream, 0)
        for column in range(len(watched)):
            recorded[draw, column] = state[watched[column]]


@declining
def propose(problem: Problem, request: Request) -> Step | str:
    if request.options.get("proposal"):
        return with_proposal(problem, request)
    whole = problem.derived(Posterior.of)
    posterior, names = summed_out(whole, _MOST_SUMMED_STATES, whole.free)
    unfit = (posterior.free & ~posterior.continuous) | fragments(posterior.graph, posterior.free)
    if unfit.any() or not posterior.free.any() or len(problem.given.sometimes):
        reason = "the model's own laws are the proposal, as no continuous density is left to fit"
        return Ancestral(problem, request, reason, problem.core)
    if posterior.free.sum() > _MOST_COORDINATES:
        return f"no proposal can be fitted to more than {_MOST_COORDINATES:,} unknowns"
    step = Adaptive(problem, request, posterior)
    step.estimate = replace(step.estimate, integrated=names or None)
    return step
