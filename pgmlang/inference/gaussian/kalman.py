"""The Kalman filter and smoother, for any linear-Gaussian chain."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from pgmlang.base.arrays import Floats, Ints, plain
from pgmlang.base.errors import ImpossibleEvidence
from pgmlang.base.kernel import kernel
from pgmlang.graph.answers import Answer, Marginal
from pgmlang.graph.queries import Target
from pgmlang.graph.variables import Axis, Variable
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.filters.engine import (
    Filter,
    FilterStep,
    Reader,
    Summary,
    observations_of,
)
from pgmlang.inference.gaussian.covariances import CovarianceTrack, Unsuited
from pgmlang.inference.gaussian.network import Network, network_of
from pgmlang.inference.gaussian.posterior import posterior_of
from pgmlang.inference.gaussian.smoother import Track, advance
from pgmlang.inference.gaussian.stages import Stages, stages_of, values_of
from pgmlang.inference.gaussian.step import kalman_step, new_array
from pgmlang.inference.gaussian.summaries import drawn_marginal, normal_marginal
from pgmlang.inference.gaussian.system import System
from pgmlang.inference.problem import Problem, Step
from pgmlang.views.chain import Block
from pgmlang.views.linear.transition import NO_READING, Matrices

_NUMBERS_AT_ONCE = 1 << 21
_BYTES_PER_NUMBER = 48  # with the copies that a block makes
_SHORT_RUN = 300  # steps of one kind that are not worth a kernel call of their own
_LONG_CHAIN = 500  # steps
_STEPS_PER_CHANGE = 100  # with fewer, a filter spends too little time in its steady state
_SECONDS_TO_START = 5e-4


class KalmanFilter(Filter[Floats]):
    """A belief is the root of the state's covariance, with the mean as one more row."""

    def __init__(self, stages: Stages, at_once: int = _NUMBERS_AT_ONCE) -> None:
        super().__init__(stages.chain)
        self.stages = stages
        readings, states, noises = stages.sizes
        self.steps_at_once = max(2, at_once // ((readings + states) * (states + noises) + 1))

    def start(self, context: Context) -> Floats:
        return np.zeros((self.stages.states + 1, self.stages.states))

    def advance(
        self, belief: Floats, block: Block, context: Context
    ) -> tuple[Floats, float, Reader]:
        if len(block.slices) > len(self.stages.by_kind):
            self.stages = Stages(self.chain)
        stages, belief = self.stages, belief.copy()
        if more := stages.states + 1 - len(belief):
            belief = np.insert(np.pad(belief, ((0, 0), (0, more))), [-1] * more, 0.0, axis=0)
        if len(block.kinds) > 1:
            track = Track(len(block.kinds), stages.readings, stages.states, smoothing=False)
            log_weight = self.record(belief, block, track, 0)
            return belief, log_weight, partial(summary, stages, block.kinds, *track.filtered())
        kind = block.kinds[0]
        stage = stages.by_kind[kind]
        transitions, offsets, noises, log_weights = stages.matrices(stage, block.frames)
        log_weight = _update.sized(2 * transitions.size * transitions.shape[2])(
            belief, transitions, offsets, noises, block.frames, stage.columns, stages.tolerance
        )
        return belief, log_weight + log_weights.item(), partial(_read_one, stages, kind, belief)

    def record(self, belief: Floats, block: Block, track: Track, first: int) -> float:
        """Advance `belief` in place, and keep the block's steps in `track` from `first` on."""
        array, total = new_array(*self.stages.sizes, smoothing=track.backs.shape[1] > 0), 0.0
        for steps, matrices, values in self.stretches(block):
            start, stop = first + steps.start, first + steps.stop
            total += np.broadcast_to(matrices.log_weights, (stop - start, 1)).sum()
            transitions, offsets, noises = (part[:, 0] for part in matrices[:3])
            total += advance.sized(track.work(stop - start))(
                belief[-1], belief[:-1], transitions, offsets, noises, values, array,
                self.stages.tolerance, track.centres[start:stop], track.regimes[start:stop],
                int(track.regimes[start - 1]) + 1 if start else 0, track.roots, track.backs,
            )  # fmt: skip
        return float(total)

    def stretches(self, block: Block) -> Iterator[tuple[slice, Matrices, Floats]]:
        """The steps that each kernel call takes, with their matrices and readings."""
        stages, count = self.stages, len(block.kinds)
        if np.count_nonzero(np.diff(block.kinds)) <= 4 + count // _SHORT_RUN:
            for kind, steps in block.runs():
                stage, frames = stages.by_slice[kind], block.frames[steps]
                yield steps, stages.matrices(stage, frames), values_of(stage, frames)
            return
        merged: list[Floats] = []
        for kind, chosen in block.groups():
            stage, frames = stages.by_slice[kind], block.frames[chosen]
            parts = *stages.matrices(stage, frames), values_of(stage, frames)
            merged = merged or [np.empty((count, *part.shape[1:])) for part in parts]
            for whole, part in zip(merged, parts, strict=True):
                whole[chosen] = part
        yield slice(0, count), Matrices(*merged[:4]), merged[4]


@kernel
def _update(
    belief: Floats,
    transitions: Floats,
    offsets: Floats,
    noises: Floats,
    frames: Floats,
    columns: Ints,
    tolerance: float,
) -> float:
    """One step, with all its workspace made here, which is quicker than passing it in."""
    outputs, states = transitions.shape[2:]
    values = np.empty(len(columns))
    for row in range(len(columns)):
        absent = np.nan if columns[row] == NO_READING else 0.0
        values[row] = frames[0, columns[row]] if columns[row] >= 0 else absent
    array = np.empty((outputs, states + noises.shape[3] + outputs))
    return kalman_step(
        belief[states], belief[:states], transitions[0, 0], offsets[0, 0], noises[0, 0], values,
        array, np.empty(outputs), tolerance,
    )  # fmt: skip


def _read_one(stages: Stages, kind: int, belief: Floats, variable: Variable) -> Summary:
    spreads = stages.spreads(variable, np.array([kind]), belief[None, :-1])
    return {"mean": belief[-1:, stages.rows[variable][kind]], **spreads}


def summary(
    stages: Stages, kinds: Ints, means: Floats, roots: Floats, which: Ints, variable: Variable
) -> Summary:
    """A variable's moments at each step, from the state's. Step t has `roots[which[t]]`."""
    root_kinds = np.empty(len(roots), np.int64)
    root_kinds[which] = kinds
    spreads = stages.spreads(variable, root_kinds, roots)
    found = {key: part.take(which, axis=0) for key, part in spreads.items()}
    return {"mean": stages.of_variable(variable, kinds, means), **found}


class KalmanStep(FilterStep):
    def __init__(
        self, problem: Problem, stages: Stages, estimate: Estimate, at_once: int = _NUMBERS_AT_ONCE
    ) -> None:
        self.kalman, self.stages = KalmanFilter(stages, at_once), stages
        super().__init__(problem, self.kalman, estimate)

    def track(self, numbers: Floats, context: Context, smoothing: bool) -> tuple[Track, float]:
        """The whole forward pass, and the log evidence."""
        stages, chain, total = self.stages, self.chain, 0.0
        track = Track(chain.steps, stages.readings, stages.states, smoothing)
        belief = np.zeros((stages.states + 1, stages.states))
        observations = observations_of(self.problem, numbers)
        for block in chain.blocks(observations, self.kalman.steps_at_once):
            context.checkpoint(block.start / chain.steps)
            total += self.kalman.record(belief, block, track, block.start)
        if total == -np.inf:
            raise ImpossibleEvidence("the evidence is impossible")
        return track, total

    def run(self, numbers: Floats, context: Context) -> Answer:
        question = self.problem.query.question
        if question == "evidence":
            return super().run(numbers, context)
        if question in ("filter", "marginal") and self._never_settles(numbers):
            with suppress(Unsuited):
                return self._by_covariances(numbers, context)
        track, total = self.track(numbers, context, smoothing=question != "filter")
        if question == "map":
            return self._mode(track.means(), numbers, context)
        answer = Answer(log_evidence=total)
        if question == "sample":
            paths = np.moveaxis(track.paths(self.problem.query.draws, context.generator()), 0, -1)
            answer.marginals = {
                name: drawn_marginal(target, np.moveaxis(self._part(target, paths), -1, 0))
                for name, target in self.problem.reported.items()
            }
            answer.draws = {name: np.asarray(m.draws) for name, m in answer.marginals.items()}
        else:
            moments = track.filtered() if question == "filter" else track.smoothed(context)
            answer.marginals = self.marginals(
                partial(summary, self.stages, self.chain.kinds, *moments)
            )
        return answer

    def _never_settles(self, numbers: Floats) -> bool:
        """Whether the pattern of gaps often changes, to judge by the first block."""
        if self.chain.steps < _LONG_CHAIN or self.stages.states < 2:  # one root is as quick
            return False
        observations = observations_of(self.problem, numbers)
        block = next(iter(self.chain.blocks(observations, 10 * _LONG_CHAIN)))
        changes = np.count_nonzero(np.diff(np.isnan(block.frames), axis=0).any(axis=1))
        return int(changes) * _STEPS_PER_CHANGE > len(block.kinds)

    def _by_covariances(self, numbers: Floats, context: Context) -> Answer:
        stages, chain, total = self.stages, self.chain, 0.0
        track = CovarianceTrack(chain.steps, stages.readings, stages.states)
        observations = observations_of(self.problem, numbers)
        for block in chain.blocks(observations, self.kalman.steps_at_once):
            context.checkpoint(block.start / chain.steps)
            total += sum(track.add(*stretch[1:]) for stretch in self.kalman.stretches(block))
        if total == -np.inf:
            raise ImpossibleEvidence("the evidence is impossible")
        if self.problem.query.question == "marginal":
            track.smooth(context)
        read = partial(stages.moments, chain.kinds, track.means, track.covariances)
        return Answer(log_evidence=total, marginals=self.marginals(read))

    def marginal(self, variable: Variable, axes: tuple[Axis, ...], arrays: Summary) -> Marginal:
        return normal_marginal(axes, arrays["mean"], arrays["sd"], arrays.get("covariance"))

    def _part(self, target: Target, by_state: Floats) -> Floats:
        """The target's values, from [step, state, ...]."""
        graph = self.problem.graph
        found = np.empty((*target.elements.shape, *by_state.shape[2:]))
        for variable in graph.variables_among(target.elements.ravel()):
            own = self.stages.of_variable(variable, self.chain.kinds, by_state)
            whole = self.chain.tracks[variable].arrange(own).reshape(-1, *by_state.shape[2:])
            inside = (target.elements >= variable.first) & (
                target.elements < variable.first + variable.size
            )
            found[inside] = whole[target.elements[inside] - variable.first]
        return found

    def _mode(self, means: Floats, numbers: Floats, context: Context) -> Answer:
        """The smoothed means, scored with whatever else is hidden summed out."""
        network, stated = self.problem.derived(network_of), self.problem.numbers(numbers)[None]
        assert isinstance(network, Network)
        answer = Answer(assignment={}, log_score=float(network.view.complete(stated)[0]))
        for target in self.problem.reported.values():
            known = stated[0, target.elements]
            stated[0, target.elements] = np.where(known == known, known, self._part(target, means))
        answer.assignment = {
            name: plain(stated[0, target.elements])
            for name, target in self.problem.reported.items()
        }
        system = System(network.view.bind(stated, network.free(stated[0])))
        answer.log_score += float(posterior_of(system, system.tree(), context).log_weights[0])
        return answer


def propose(problem: Problem, request: Request) -> Step | str:
    question = problem.query.question
    stages = stages_of(problem, request)
    if isinstance(stages, str):
        return stages
    if stages.switching:
        name = next(v.name for v in stages.chain.hidden if v.domain.finite)
        return f"{name} is finite; moment_matching filters a system with switches"
    if question == "map" and isinstance(reason := problem.derived(network_of), str):
        return reason
    steps, (readings, states, noises) = stages.chain.steps, stages.sizes
    rows = readings + states * (1 if question in ("filter", "evidence") else 2)
    seconds = steps * (2e-8 + 5e-11 * rows**2 * (states + noises))
    memory = Track.bytes_for(steps, readings, states) * (question != "evidence")
    at_once = min(_NUMBERS_AT_ONCE, request.budget.memory // (8 * _BYTES_PER_NUMBER))
    each = rows * (states + noises)
    memory += _BYTES_PER_NUMBER * min(max(at_once, 2 * each), steps * each)
    if question == "sample":
        memory += 32 * problem.query.draws * steps * states
        seconds += problem.query.draws * steps * states * (2e-8 + 1e-9 * states)
    elif question == "map":
        seconds, memory = seconds + 1e-7 * steps * rows, memory + 100 * steps * rows * states
    reason = f"a linear-Gaussian chain with a state of {states}"
    return KalmanStep(
        problem, stages, Estimate(reason, _SECONDS_TO_START + seconds, memory), at_once
    )
