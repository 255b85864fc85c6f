"""The peak of a density: quasi-Newton steps on all that is continuous, then each element alone."""

from dataclasses import replace
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints, plain
from pgmlang.base.errors import NotApplicable
from pgmlang.base.kernel import kernel
from pgmlang.codegen.function import NO_STREAM, drive
from pgmlang.codegen.natives import invoke
from pgmlang.graph.answers import Answer
from pgmlang.inference.algorithm import Deferral, Estimate, Request
from pgmlang.inference.context import Context, OutOfTime
from pgmlang.inference.problem import Problem, Step
from pgmlang.inference.sampling.chains import Start
from pgmlang.inference.sampling.posterior import Posterior, unknowns
from pgmlang.inference.sampling.sites import Sites
from pgmlang.inference.sampling.starts import Starts
from pgmlang.inference.sampling.step import SECONDS_PER_STEP
from pgmlang.inference.sampling.summing import summed_out
from pgmlang.inference.sampling.summits import Summit

_MOST_ROUNDS = 50
_MOST_ITERATIONS = 2000  # of L-BFGS, in a round
_SETTLED = 1e-10  # a gain, relative to the log density
_MOST_SUMMED_STATES = 4096
_EDGE = 12.0  # a coordinate this far out stands for a value at the end of its range
_RUNAWAY = 1e15


def propose(problem: Problem, request: Request) -> Step | str:
    graph = problem.core[0]
    if graph.tables is not None:
        return Deferral("a network file is searched through its tables")
    if len(problem.given.sometimes):
        return "the rows of the batch differ in what they observe"
    posterior = Posterior(graph, problem.observed, unknowns(graph, problem.observed))
    hidden = posterior.free.copy()
    hidden[problem.targets.elements] = False
    try:
        rest, summed = summed_out(posterior, _MOST_SUMMED_STATES, hidden)
        hidden &= rest.free
        if hidden.any() and not Summit.suits(rest, hidden):
            names = posterior.names(hidden)
            return f"it cannot sum out {names}; name them too, as in map(..., {names})"
        climber = Summit(rest, hidden) if hidden.any() else _Climber(rest)
        summed += [variable.name for variable in graph.variables_among(np.flatnonzero(hidden))]
        moved, restarts = rest.names(rest.free & ~hidden), request.options["restarts"]
        return _Climbs(problem, Starts(posterior), climber, restarts, moved, summed)
    except NotApplicable as error:
        return error.message


class _Climbs(Step):
    def __init__(
        self,
        problem: Problem,
        starts: Starts,
        climber: "_Climber | Summit",
        restarts: int,
        moved: str,
        summed: list[str],
    ) -> None:
        self.problem, self.starts, self.climber, self.restarts = problem, starts, climber, restarts
        self.estimate = Estimate(
            f"climbs the density of {moved} from {restarts + 1} starts",
            (restarts + 1) * (climber.steps * SECONDS_PER_STEP + 0.01),
            400 * problem.graph.element_count,
            "approximate",
            integrated=summed or None,
        )

    def elements(self) -> Ints:
        return np.flatnonzero(self.problem.core[1])

    def run(self, numbers: Floats, context: Context) -> Answer:
        start = self.starts.for_climbs(self.problem.numbers(numbers), context)
        peaks: list[tuple[float, str, Floats]] = []
        try:
            for number in range(self.restarts + 1):
                state = start(context.generator(number))
                peaks.append((*self.climber.climb(state, start, context), state))
        except OutOfTime:
            if not peaks:
                raise
        height, advice, state = max(peaks, key=lambda peak: peak[0])
        answer = Answer("approximate", not advice, log_score=height)
        answer.assignment = {}
        for name, target in self.problem.reported.items():
            values = target.variable.domain.values_of(np.asarray(state[target.elements]))
            answer.assignment[name] = plain(values)
        diagnostics = {"starts": len(peaks)} | ({"advice": advice} if advice else {})
        return replace(answer, diagnostics=diagnostics)


class _Climber:
    def __init__(self, posterior: Posterior) -> None:
        self.posterior, view = posterior, posterior.view
        self.gradient = view.gradient(posterior.continuous, jacobian=False)
        self.sites = Sites(posterior.graph, posterior.free)
        self.local = view.local(self.sites.scopes)
        self.steps = 300 * view.log_density.steps + 100 * self.local.steps * len(
            self.sites.elements
        )

    def climb(self, state: Floats, start: Start, context: Context) -> tuple[float, str]:
        """Move the state to a peak. Returns its height, and what is wrong with it if anything."""
        sites, log_density = self.sites, self.posterior.view.log_density
        layout = sites.elements, sites.firsts, sites.counts, sites.numbers
        work, height = np.empty(self.local.work_size), log_density(state)
        for _ in range(_MOST_ROUNDS):
            if self.gradient.size:
                self._follow_gradient(state, context)
            if advice := self._unbounded(state):
                return log_density(state), advice
            drive(_raise_each, np.inf, self.local, *layout, state, work, NO_STREAM)
            context.checkpoint()
            before, height = height, log_density(state)
            if height - before <= _SETTLED * (1 + abs(height)):
                return height, ""
        return height, "the density was still rising; it may have no peak"

    def _follow_gradient(self, state: Floats, context: Context) -> None:
        from scipy.optimize import minimize

        trial, position = state.copy(), self.gradient.position_of(state)
        height = self.gradient.at(trial, position)[0]
        if height == -np.inf:  # a value is at the very end of its range
            return

        def depth(point: Floats) -> tuple[float, Floats]:
            context.checkpoint()
            found, slope = self.gradient.at(trial, point)
            return (-found, -slope) if found > -np.inf else (1 + abs(height) - height, 0 * point)

        options: Any = {"maxiter": _MOST_ITERATIONS, "ftol": 1e-15, "gtol": 1e-9, "maxls": 50}
        best = minimize(depth, position, jac=True, method="L-BFGS-B", options=options).x
        if self.gradient.at(trial, best)[0] > height:
            state[:] = trial

    def _unbounded(self, state: Floats) -> str:
        lost = self.sites.elements[np.abs(state[self.sites.elements]) > _RUNAWAY]
        if self.gradient.size:
            position, elements = self.gradient.position_of(state), self.gradient.elements
            height, slope = self.gradient.at(state.copy(), position)
            edge = (np.abs(position) > _EDGE) & (position != state[elements])
            rising = (np.sign(position) * slope > 0.01) & (height > -np.inf)
            lost = np.append(elements[edge & rising], lost)
        if not len(lost):
            return ""
        name = self.posterior.graph.element_name(int(lost[0]))
        return f"the density has no peak: it keeps rising as {name} nears the end of its range"


@kernel
def _raise_each(
    local: Any,
    elements: Ints,
    firsts: Ints,
    counts: Ints,
    numbers: Floats,
    state: Floats,
    work: Floats,
    stream: Array,
) -> None:
    """Give each site its best listed state, or else try steps both ways that keep halving."""
    for site in range(len(elements)):
        element, count = elements[site], counts[site]
        best, height = state[element], invoke(local, state, work, work, work, stream, site)
        step = 2.0 ** np.ceil(np.log2(4 * abs(best) + 4))
        for attempt in range(count if count > 0 else 100):
            step = -step if attempt % 2 else abs(step) / 2
            if count < 0 and abs(step) < 1:
                break
            state[element] = numbers[firsts[site] + attempt] if count > 0 else best + step
            found = invoke(local, state, work, work, work, stream, site)
            if height < found:
                best, height = state[element], found
        state[element] = best
        invoke(local, state, work, work, work, stream, site)
