"""Answers that average the conditionals of what a chain integrates, in place of its draws."""

import math
from dataclasses import replace

import numpy as np

from pgmlang.base.arrays import Floats, Ints, join, plain, ranges
from pgmlang.expr.nodes import Expr, Random
from pgmlang.graph.answers import Answer, Marginal, Marginals
from pgmlang.graph.dependencies import variables_read
from pgmlang.graph.queries import Target
from pgmlang.inference.hybrid.averages import Averages
from pgmlang.inference.hybrid.expectations import conditional_expectation
from pgmlang.inference.sampling.readout import Readout
from pgmlang.inference.sampling.step import ChainStep
from pgmlang.inference.sampling.tally import Summary
from pgmlang.views.conjugate.inlining import Inliner

_MOST_OUTCOMES = 1024


def average(step: ChainStep, averages: Averages) -> None:
    """Make the step average whatever it can."""
    problem, unaided = step.problem, step.readout
    guards = unaided.watch.elements[len(unaided.watch.elements) - unaided.watch.guards :]
    elements = join([target.elements.ravel() for target in unaided.targets])
    covered = np.flatnonzero(averages.places(elements) >= 0)
    readout: Readout | None = None
    if expression := problem.query.expression:
        readout = _expectation(step, averages, expression, guards)
    elif problem.query.question == "marginal" or problem.targets.untyped:
        readout = _Moments(step, averages, elements, guards) if len(covered) else None
    elif len(covered) == 1 and unaided.watch.sizes[len(elements)] <= _MOST_OUTCOMES:
        readout = _Table(step, averages, elements, guards)
    if readout:
        step.readout = readout
        step.sampler.blocks.append(averages)


def _expectation(
    step: ChainStep, averages: Averages, expression: Expr, guards: Ints
) -> Readout | None:
    problem, posterior, unaided = step.problem, step.sampler.posterior, step.readout.watch
    graph, integrated = problem.graph, step.sampler.sweep.integrated or ()
    sampled = posterior.free & graph.elements_where(lambda v: v.name not in integrated)
    summary = Random("", graph.element_count, (len(averages.span),), "real")
    expression = conditional_expectation(
        Inliner(graph.families)(expression), graph, posterior.observed | sampled, averages, summary
    )
    if summary not in variables_read(expression):
        return None
    readout = Readout(replace(problem, query=replace(problem.query, expression=expression)), guards)
    ids, beside = readout.watch.elements, readout.watch.elements - summary.first
    ids = np.where(beside < 0, ids, -1 - averages.span.start - beside)
    readout.watch = replace(readout.watch, elements=ids, events=unaided.events, means=unaided.means)
    return readout


class _Moments(Readout):
    """For `marginal`, and a `joint` of numbers."""

    def __init__(self, step: ChainStep, averages: Averages, elements: Ints, guards: Ints) -> None:
        super().__init__(step.problem, guards)
        places, sizes = averages.places(elements), self.watch.sizes[: len(elements)]
        self._covered = covered = places >= 0
        lengths, real = np.maximum(sizes, 1) * covered, covered & (sizes == 0)
        means, variances = ranges(places, lengths), places[real] + len(averages.elements)
        self.watch = self.watch.aided(
            averages.span.start + join([means, variances]), np.flatnonzero(covered), len(variances)
        )
        # For each element that is covered, the columns of its mean and of its variance.
        self._means = np.where(covered, self.watch.aids.start + lengths.cumsum() - lengths, 0)
        self._variances = np.where(real, self.watch.aids.start + len(means) + real.cumsum() - 1, 0)

    def answer(self, summary: Summary, generator: np.random.Generator) -> Answer:
        answer = super().answer(summary, generator)
        covered, means = self._covered, summary.mean[self._means]
        sds = np.sqrt(summary.sd[self._means] ** 2 + np.abs(summary.mean[self._variances]))
        if joint := answer.joint:
            assert joint.mean is not None and joint.covariance is not None
            drawn = np.sqrt(np.diag(joint.covariance))
            real = covered & (self.watch.sizes[: len(covered)] == 0) & (drawn > 0)
            scales = np.divide(sds, drawn, out=np.ones(len(sds)), where=real)
            joint.mean = np.where(real, means, joint.mean)
            joint.covariance = joint.covariance * np.outer(scales, scales)
            return answer
        from_draws = answer.marginals
        assert from_draws is not None

        def marginal(target: Target) -> Marginal:
            span, shape, old = (
                self.spans[target.name],
                target.elements.shape,
                from_draws[target.name],
            )
            if not (own := covered[span].reshape(shape)).any():
                return old
            if old.probs is not None:
                states = own[..., None] * np.arange(old.probs.shape[-1])
                found = summary.mean[self._means[span].reshape(*shape, 1) + states]
                probs = np.where(own[..., None], found, old.probs)
                return Marginal(old.axes, old.states, probs, draws=old.draws)
            mean = np.where(own, means[span].reshape(shape), old.mean)
            sd = np.where(own, sds[span].reshape(shape), old.sd)
            mean, sd = plain(mean), plain(sd)
            return Marginal(old.axes, mean=mean, sd=sd, draws=old.draws, quantiles=old.quantiles)

        answer.marginals = Marginals(lambda: self.problem.reported, marginal)
        return answer


class _Table(Readout):
    """For a finite `joint` of which one element is integrated."""

    def __init__(self, step: ChainStep, averages: Averages, elements: Ints, guards: Ints) -> None:
        super().__init__(step.problem, guards)
        places, count = averages.places(elements), len(elements)
        column, sizes = int(places.argmax()), self.watch.sizes[:count].tolist()
        self._shape, stride, states = sizes, math.prod(sizes[column + 1 :]), sizes[column]
        outcomes = np.arange(math.prod(sizes))
        state_of = outcomes // stride % states
        shares = averages.span.start + places[column] + state_of
        watch = self.watch.aided(shares, np.arange(count + 1))

        def derive(recorded: Floats) -> Floats:
            made = watch.derive(recorded)
            rest = made[:, count] - stride * made[:, column]
            made[:, watch.aids] *= rest[:, None] == outcomes - stride * state_of
            return made

        self.watch = replace(watch, derive=derive)

    def answer(self, summary: Summary, generator: np.random.Generator) -> Answer:
        answer = super().answer(summary, generator)
        assert answer.joint
        answer.joint.probs = summary.mean[self.watch.aids].reshape(self._shape)
        return answer
