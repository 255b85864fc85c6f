"""Filters for linear-Gaussian chains with finite switches. A belief is a sum of Gaussians.

Each step gives every component a child for each setting of the new switches. Keeping them all is
exact. Moment matching merges those that hand on the same finite state.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.kernel import kernel
from pgmlang.graph.variables import Variable
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.filters.engine import Filter, FilterStep, Reader, Summary
from pgmlang.inference.gaussian.stages import Stage, Stages, stages_of, values_of
from pgmlang.inference.gaussian.step import ROUNDING, kalman_step, new_array, triangularise
from pgmlang.inference.problem import Problem, Step
from pgmlang.views.chain import Block
from pgmlang.views.linear.transition import Transition

_MOST_LOG2_COMPONENTS = 24
_NUMBERS_AT_ONCE = 1 << 18


class Mixture(NamedTuple):
    weights: Floats
    codes: Ints  # each component's setting of some switches, as one number
    moments: Floats  # [component]: the root of its covariance, with its mean as one more row


class SwitchingFilter(Filter[Mixture]):
    def __init__(self, stages: Stages, merging: bool) -> None:
        super().__init__(stages.chain)
        self.stages, self.merging = stages, merging
        settings = max(math.prod(stage.transition.sizes) for stage in stages.by_kind)
        self.steps_at_once = 1 + _NUMBERS_AT_ONCE // (settings * (sum(stages.sizes) ** 2 + 100))

    def start(self, context: Context) -> Mixture:
        states = self.stages.states
        return Mixture(np.ones(1), np.zeros(1, np.int64), np.zeros((1, states + 1, states)))

    def advance(
        self, belief: Mixture, block: Block, context: Context
    ) -> tuple[Mixture, float, Reader]:
        if len(block.slices) > len(self.stages.by_kind):
            self.stages = Stages(self.chain)
        stages, total, history = self.stages, 0.0, []
        if more := stages.states - belief.moments.shape[2]:
            wider = np.pad(belief.moments, ((0, 0), (0, 0), (0, more)))
            belief = belief._replace(moments=np.insert(wider, [-1] * more, 0.0, axis=1))
        for kind, steps in block.runs():
            stage, frames = stages.by_slice[kind], block.frames[steps]
            matrices, handed_on = stages.matrices(stage, frames), _kept_codes(stage.transition)
            for step, values in enumerate(values_of(stage, frames)):
                context.checkpoint()
                now = [part[step % len(part)] for part in matrices]
                children, log_weight = self._children(belief, stage, now, values)
                total += log_weight
                if total == -np.inf:
                    return belief, total, partial(_read, stages, [])
                history.append((int(block.kinds[steps.start]), _collapsed(stage, children)))
                belief = children._replace(codes=handed_on[children.codes])
                if self.merging or not stage.transition.kept:
                    belief = _merged(belief)
        return belief, total, partial(_read, stages, history)

    def _children(
        self, belief: Mixture, stage: Stage, matrices: list[Floats], values: Floats
    ) -> tuple[Mixture, float]:
        """The next components, coded by all the step's switches, and the step's log weight."""
        transitions, offsets, noises, log_weights = matrices
        table = log_weights.reshape(-1, _new_settings(stage.transition))
        parents, fresh = np.nonzero(table[belief.codes] > -np.inf)
        codes, moments = belief.codes[parents] * table.shape[1] + fresh, belief.moments[parents]
        logs = np.log(belief.weights)[parents] + log_weights[codes]
        array = new_array(*self.stages.sizes)
        _step_each.sized(len(codes) * array.size * len(array))(
            moments, codes, logs, transitions, offsets, noises, values, array,
            self.stages.tolerance,
        )  # fmt: skip
        if (top := logs.max(initial=-np.inf)) == -np.inf:
            return belief, -np.inf
        weights = np.exp(logs - top)
        total, alive = weights.sum(), weights > 1e-300
        children = Mixture(weights[alive] / total, codes[alive], moments[alive])
        return children, float(top + math.log(total))


def _new_settings(transition: Transition) -> int:
    inherited = sum(number < transition.slice.inherited for number in transition.switches)
    return math.prod(transition.sizes[inherited:])


def _kept_codes(transition: Transition) -> Ints:
    """For each setting of a step's switches, that of those which it hands on."""
    codes = np.zeros(transition.settings.shape[1], np.int64)
    for number in transition.slice.kept:
        if number in transition.switches:
            at = transition.switches.index(number)
            codes = codes * transition.sizes[at] + transition.settings[at]
    return codes


@kernel
def _step_each(
    moments: Floats,
    codes: Ints,
    logs: Floats,
    transitions: Floats,
    offsets: Floats,
    noises: Floats,
    values: Floats,
    array: Floats,
    tolerance: float,
) -> None:
    states, centre = moments.shape[2], np.empty(len(array))
    for at in range(len(codes)):
        code = codes[at]
        logs[at] += kalman_step(
            moments[at, states], moments[at, :states], transitions[code % len(transitions)],
            offsets[code % len(offsets)], noises[code % len(noises)], values, array, centre,
            tolerance,
        )  # fmt: skip


def _merged(mixture: Mixture) -> Mixture:
    """One Gaussian for each code, with the mean and covariance of those that it replaces."""
    size, states = int(mixture.codes.max()) + 1, mixture.moments.shape[2]
    weights, moments = np.zeros(size), np.zeros((size, states + 1, states))
    _absorb.sized(len(mixture.codes) * 4 * states**3)(*mixture, weights, moments)
    codes = np.flatnonzero(weights)
    return Mixture(weights[codes], codes, moments[codes])


@kernel
def _absorb(weights: Floats, codes: Ints, moments: Floats, totals: Floats, merged: Floats) -> None:
    states = moments.shape[2]
    array = np.empty((states, 3 * states + 1))
    for at in range(len(codes)):
        code, before = codes[at], totals[codes[at]]
        totals[code] += weights[at]
        share = weights[at] / totals[code]
        old, new = math.sqrt(before / totals[code]), math.sqrt(share)
        for row in range(states):
            apart = moments[at, states, row] - merged[code, states, row]
            merged[code, states, row] += share * apart
            array[row, 2 * states] = old * new * apart
            for column in range(states):
                array[row, column] = old * merged[code, row, column]
                array[row, states + column] = new * moments[at, row, column]
                array[row, 2 * states + 1 + column] = 0.0
        triangularise(array, 2 * states + 1, ROUNDING * ROUNDING)
        for row in range(states):
            for column in range(states):
                merged[code, row, column] = array[row, column]


def _collapsed(stage: Stage, children: Mixture) -> tuple[Floats, Floats]:
    """The probability of each setting, and the moments of the whole mixture."""
    shares = np.bincount(children.codes, children.weights, stage.transition.settings.shape[1])
    whole = _merged(children._replace(codes=0 * children.codes))
    return shares.astype(np.float64, copy=False), whole.moments[0]


def _read(
    stages: Stages, history: list[tuple[int, tuple[Floats, Floats]]], variable: Variable
) -> Summary:
    kinds = np.array([kind for kind, _ in history])
    if not variable.domain.finite:
        moments = np.array([own for _, (_, own) in history])
        mean = stages.of_variable(variable, kinds, moments[:, -1])
        return {"mean": mean, **stages.spreads(variable, kinds, moments[:, :-1])}
    states = np.arange(len(variable.domain.states))
    probs = np.zeros((len(kinds), stages.chain.tracks[variable].width, len(states)))
    for kind in np.unique(kinds):
        transition, steps = stages.by_kind[kind].transition, np.flatnonzero(kinds == kind)
        shares = np.array([history[step][1][0] for step in steps])
        for position, number in transition.slice.current(variable).items():
            own = transition.settings[transition.switches.index(number)]
            probs[steps, position] = shares @ (own[:, None] == states)
    return {"probs": probs}


def _log2_growth(transition: Transition) -> float:
    """By how much a step may multiply the components. A computed switch adds none."""
    kind = transition.slice
    computed = {node.first for term in kind.terms if not term.law for node in term.defined}
    sizes = zip(transition.switches, transition.sizes, strict=True)
    return sum(math.log2(size) for n, size in sizes if n >= kind.inherited and n not in computed)


def _step(problem: Problem, stages: Stages, children: float, most: float, merging: bool) -> Step:
    """For so many `children` in all, and the `most` at one step."""
    size = sum(stages.sizes)
    seconds = 5e-4 + 4e-5 * stages.chain.steps + children * (3e-7 + 5e-10 * size**3)
    memory = 32 * (most + stages.chain.steps) * (stages.states + 2) ** 2 + 32 * _NUMBERS_AT_ONCE
    reason = f"a sum of up to {most:,.0f} Gaussians, over a state of {stages.states}"
    estimate = Estimate(reason, seconds, int(memory), "approximate" if merging else "exact")
    estimate.integrated = [v.name for v in stages.chain.hidden if not v.domain.finite]
    return FilterStep(problem, SwitchingFilter(stages, merging), estimate)


def propose_moment_matching(problem: Problem, request: Request) -> Step | str:
    stages = stages_of(problem, request)
    if isinstance(stages, str):
        return stages
    most = max(math.prod(stage.transition.sizes) for stage in stages.by_kind)
    return _step(problem, stages, most * stages.chain.steps, most, merging=True)


def propose_enumeration(problem: Problem, request: Request) -> Step | str:
    stages = stages_of(problem, request)
    if isinstance(stages, str):
        return stages
    if not stages.switching and not request.named:
        return "there are no finite switches"
    chain, transitions = stages.chain, [stage.transition for stage in stages.by_kind]
    growth = np.array([_log2_growth(own) for own in transitions])[chain.kinds]
    if any(own.kept for own in transitions):
        sizes = growth.reshape(chain.lanes, -1).cumsum(axis=1)
        if sizes.max() > _MOST_LOG2_COMPONENTS or (problem.online is not None and growth[-1]):
            return "the paths of the switches are too many to list"
    else:
        sizes = np.log2([math.prod(own.sizes) for own in transitions])[chain.kinds]
    return _step(problem, stages, np.exp2(sizes).sum(), 2 ** sizes.max(), merging=False)
