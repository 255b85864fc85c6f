"""`ekf` and `ukf` on the filters' engine, and their smoothers."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.base.errors import ImpossibleEvidence, NotApplicable
from pgmlang.codegen.function import NO_STREAM, drive
from pgmlang.graph.answers import Answer, Marginal
from pgmlang.graph.variables import Axis, Variable
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.filters.engine import (
    Filter,
    FilterStep,
    Reader,
    Summary,
    chain_of,
    observations_of,
)
from pgmlang.inference.gaussian.smoother import Track
from pgmlang.inference.gaussian.step import new_array
from pgmlang.inference.gaussian.summaries import NormalQuantiles
from pgmlang.inference.nonlinear.program import Program
from pgmlang.inference.nonlinear.step import advance
from pgmlang.inference.problem import Problem, Step
from pgmlang.views.chain import Block, Chain, Slice

_MOST_CELLS = 400
_SECONDS_PER_OPERATION = 1e-9


class Belief(NamedTuple):
    mean: Floats
    root: Floats


class NonlinearFilter(Filter[Belief]):
    """With `scaling` (alpha, beta, kappa) it is the unscented filter, and else the extended."""

    def __init__(self, chain: Chain, scaling: Floats | None) -> None:
        super().__init__(chain)
        self.name = "ekf" if scaling is None else "ukf"
        self._scaling = np.zeros(3) if scaling is None else scaling
        self._programs: dict[Slice, Program] = chain.derived(_programs)[self.name]
        self.readings, self.states = self._sizes(chain.slices)
        self.operations = (self.readings + 2 * self.states + 2) ** 3
        self.steps_at_once = max(1, min(self.steps_at_once, 10**8 // self.operations))

    def _program(self, slice: Slice) -> Program:
        if slice not in self._programs:
            self._programs[slice] = Program(slice, self.chain.targets, self.name == "ukf")
        return self._programs[slice]

    def _sizes(self, slices: Iterable[Slice]) -> tuple[int, int]:
        """The most readings and states that any of these has."""
        programs = list(map(self._program, slices))
        states = max(max(len(program.carried), program.inherited, 1) for program in programs)
        return max(program.readings for program in programs), states

    def start(self, context: Context) -> Belief:
        return Belief(np.zeros(0), np.zeros((0, 0)))

    def advance(self, belief: Belief, block: Block, _: Context) -> tuple[Belief, float, Reader]:
        runs = list(block.runs())
        track = Track(len(block.kinds), *self._sizes(slice for slice, _ in runs), smoothing=False)
        belief, log_weight = self.fill(track, 0, belief, block)
        means = track.centres[:, track.readings :]
        return belief, log_weight, partial(self.summary, runs, means, track.roots)

    def fill(self, track: Track, start: int, belief: Belief, block: Block) -> tuple[Belief, float]:
        """Take a block's steps, and record them in a track from `start` on."""
        states, old = track.states, track.backs.shape[1]
        mean, root, total = np.zeros(states), np.zeros((states, states)), 0.0
        common = min(states, len(belief.mean))
        mean[:common], root[:common, :common] = belief.mean[:common], belief.root[:common, :common]
        for kind, steps in block.runs():
            program, frames = self._program(kind), block.frames[steps]
            array = new_array(track.readings, states, program.columns + old, smoothing=old > 0)
            point = np.zeros(program.row_count)
            joint = np.empty((max(len(point) + old, 1), array.shape[1] + len(point) + old))
            times = slice(start + steps.start, start + steps.stop)
            done, log_weight = drive(
                advance, len(frames) * (self.operations + program.function.steps),
                program.function, program.stages, program.listed, program.last, program.angular,
                program.inherited, self._scaling, frames, mean, root, program.template.copy(),
                np.empty(program.function.work_size), NO_STREAM, point, joint, array,
                program.readings, track.centres[times], track.roots[times], track.backs[times],
            )  # fmt: skip
            total += log_weight
            if done < len(frames) and total > -np.inf:
                raise program.fault(
                    point, frames[done], self.name, block.start + steps.start + done
                )
        return Belief(mean, root), float(total)

    def summary(
        self, runs: list[tuple[Slice, slice]], means: Floats, roots: Floats, variable: Variable
    ) -> Summary:
        """What the steps of some runs believe about a variable."""
        track = self.chain.tracks[variable]
        mean, root = (
            np.zeros((len(means), track.width)),
            np.zeros((len(means), track.width, roots.shape[2])),
        )
        for kind, steps in runs:
            carried = self._program(kind).carried
            for position, cell in kind.current(variable).items():
                mean[steps, position] = means[steps, carried.index(cell)]
                root[steps, position] = roots[steps, carried.index(cell)]
        summary = {"mean": mean, "sd": np.sqrt(np.einsum("tpc,tpc->tp", root, root))}
        if track.scattered is None and len(variable.axes) - 1 in track.inner_axes:
            vectors = root.reshape(len(means), -1, variable.shape[-1], roots.shape[2])
            summary["covariance"] = (vectors @ vectors.mT).reshape(len(means), track.width, -1)
        return summary


def _programs(_: Chain) -> dict[str, dict[Slice, Program]]:
    return {"ekf": {}, "ukf": {}}


class NonlinearStep(FilterStep):
    """Smooths by the Rauch-Tung-Striebel pass, over the linear steps that the filter came to."""

    filter: NonlinearFilter

    def marginal(self, variable: Variable, axes: tuple[Axis, ...], arrays: Summary) -> Marginal:
        found = super().marginal(variable, axes, arrays)
        found.quantiles = NormalQuantiles(arrays["mean"], arrays["sd"])
        return found

    def run(self, numbers: Floats, context: Context) -> Answer:
        if self.problem.query.question != "marginal":
            return super().run(numbers, context)
        chain, belief, total = self.chain, self.filter.start(context), 0.0
        track = Track(chain.steps, self.filter.readings, self.filter.states, smoothing=True)
        for block in chain.blocks(
            observations_of(self.problem, numbers), self.filter.steps_at_once
        ):
            context.checkpoint(block.start / chain.steps)
            belief, log_weight = self.filter.fill(track, block.start, belief, block)
            total += log_weight
            if total == -np.inf:
                raise ImpossibleEvidence("the evidence is impossible")
        means, roots, which = track.smoothed(context)
        runs = list(Block(0, chain.slices, chain.kinds, np.zeros((0, 0))).runs())
        answer = Answer(self.estimate.quality, log_evidence=total)
        answer.marginals = self.marginals(partial(self.filter.summary, runs, means, roots[which]))
        return answer


def propose_ekf(problem: Problem, request: Request) -> Step | str:
    return _propose(problem, None)


def propose_ukf(problem: Problem, request: Request) -> Step | str:
    scaling = [request.options[name] for name in ("alpha", "beta", "kappa")]
    return _propose(problem, np.array(scaling, float))


def _propose(problem: Problem, scaling: Floats | None) -> Step | str:
    chain = chain_of(problem, pinning=True, insisting=True, most_cells=_MOST_CELLS)
    if isinstance(chain, str):
        return chain
    try:
        filter = NonlinearFilter(chain, scaling)
    except NotApplicable as refusal:
        return refusal.message
    smoothing = problem.query.question == "marginal"
    kept = chain.steps if smoothing else min(chain.steps, filter.steps_at_once)
    answered = sum(chain.tracks[v].width * (5 + chain.tracks[v].width) for v in chain.targets)
    estimate = Estimate(
        f"one Gaussian over {filter.states:,} numbers is carried from step to step",
        chain.steps * filter.operations * _SECONDS_PER_OPERATION * (1 + smoothing),
        Track.bytes_for(kept, filter.readings, filter.states) + 8 * chain.steps * answered,
        "approximate",
    )
    return NonlinearStep(problem, filter, estimate)
