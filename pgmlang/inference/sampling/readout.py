"""Turns draws, weighted or not, into the answer to `marginal`, `joint`, `expect` or `sample`."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints, join, plain, starts_of
from pgmlang.expr.evaluate import DTYPES, Rows
from pgmlang.expr.nodes import Expr
from pgmlang.graph.answers import QUANTILES, Answer, Joint, Marginal, Marginals
from pgmlang.graph.dependencies import variables_read
from pgmlang.graph.queries import Target
from pgmlang.inference.problem import Problem
from pgmlang.inference.resampling import systematic_picks
from pgmlang.inference.sampling.tally import Summary, Tally, Watch

_MOST_OUTCOMES = 1 << 24
_MOST_FOUND_STATES = 1024


def refusal(problem: Problem) -> str | None:
    """Why draws cannot be summarised as the problem asks, if they cannot."""
    if problem.query.question == "joint" and not problem.targets.untyped:
        logs = (t.elements.size * math.log2(len(t.variable.domain.states)) for t in problem.targets)
        if sum(logs) > math.log2(_MOST_OUTCOMES):
            return f"the joint table would have over {_MOST_OUTCOMES:,} entries"
    return None


class Readout:
    """The columns that a problem needs of states, which hold each element's number at its id.

    They are the targets' elements, then what is derived (the expression of `expect`, or the
    outcome of a finite `joint`), then `guards`: elements watched only for convergence.
    """

    def __init__(self, problem: Problem, guards: Ints | None = None) -> None:
        self.problem, query = problem, problem.query
        asked = problem.targets.by_name if query.question == "joint" else problem.reported
        self.targets = list(asked.values())
        self._starts = starts_of(np.array([target.elements.size for target in self.targets], int))
        self._own = join([target.elements.ravel() for target in self.targets])
        self._guards = join([] if guards is None else [guards])
        self._read = variables_read(query.expression) if query.expression else []
        self._tabular = query.question == "joint" and not problem.targets.untyped
        states = np.array([len(t.variable.domain.states) for t in self.targets], np.int64)
        self._sizes = states.repeat(np.diff(self._starts))
        derived = [math.prod(self._sizes.tolist())] if self._tabular else []
        derived += [0] * (math.prod(query.expression.shape) if query.expression else 0)
        self._derived = len(self._own) + np.arange(len(derived))
        read = [node.first + np.arange(math.prod(node.shape)) for node in self._read]
        is_event = query.expression is not None and query.expression.kind == "bool"
        whole = {"sample": query.draws, "joint": int(not self._tabular)}.get(query.question, 0)
        self.watch = Watch(
            join([self._own, *read, self._guards]),
            join([self._sizes, np.array(derived, np.int64), np.zeros_like(self._guards)]),
            self._name,
            self._columns,
            self._starts[:-1][np.diff(self._starts) > 0],
            whole,
            self._derived if is_event else self._derived[:0],
            len(self._guards),
            self._derived if query.expression and not is_event else self._derived[:0],
        )

    def of_states(
        self, states: Floats, log_weights: Floats | None, generator: np.random.Generator
    ) -> Answer:
        """The answer from whole states, as [draw, element], that are all at hand."""
        tally = Tally(self.watch, memory=1 << 40)
        tally.add(states[:, self.watch.elements], log_weights)
        return self.answer(Summary([tally]), generator)

    def answer(self, summary: Summary, generator: np.random.Generator) -> Answer:
        """It has not converged if a probability has no hits; the rest is the caller's to judge."""
        query, reading = self.problem.query, _Reading(self, summary)
        answer = Answer("sampled")
        if query.expression:
            value = summary.mean[self._derived].reshape(query.expression.shape)
            answer.value = plain(value)
            if not summary.mean[self.watch.events].all():
                answer.converged = False
                answer.diagnostics["advice"] = NO_HITS
        elif query.question == "joint":
            answer.joint = self._joint(summary)
        else:
            answer.marginals = Marginals(lambda: self.problem.reported, reading.marginal)
        if query.question == "sample":
            reading.choose(query.draws, generator)
            answer.draws = {target.name: reading.draws(target) for target in self.targets}
        return answer

    def resampled(self, summary: Summary, count: int, generator: np.random.Generator) -> Marginals:
        """The marginals of weighted draws, which hold `count` draws of equal weight."""
        reading = _Reading(self, summary)
        reading.choose(count, generator)
        return Marginals(lambda: self.problem.reported, reading.marginal)

    @cached_property
    def spans(self) -> dict[str, slice]:
        """Each target's columns."""
        ends = self._starts.tolist()
        return {t.name: slice(*ends[at : at + 2]) for at, t in enumerate(self.targets)}

    @cached_property
    def _renumbered(self) -> list[tuple[slice, Floats]]:
        """The finite targets whose numbers are not their states' positions."""
        domains = ((self.spans[t.name], t.variable.domain) for t in self.targets)
        listed = [(span, domain.numbers) for span, domain in domains if domain.finite]
        return [pair for pair in listed if (pair[1] != np.arange(len(pair[1]))).any()]

    def _columns(self, recorded: Floats) -> Floats:
        for span, numbers in self._renumbered:
            recorded[:, span] = numbers.searchsorted(recorded[:, span])
        if not len(self._derived) and not self._read:
            return recorded
        own, guards = len(self._own), recorded.shape[1] - len(self._guards)
        if self._tabular:
            strides = np.append(self._sizes[:0:-1].cumprod()[::-1], 1)
            derived = (recorded[:, :own] @ strides)[:, None]
        else:
            derived = self._evaluated(recorded[:, own:guards])
        return np.concatenate([recorded[:, :own], derived, recorded[:, guards:]], axis=1)

    def _evaluated(self, read: Floats) -> Floats:
        expression, at = self.problem.query.expression, 0
        bound: dict[Expr, Array] = {}
        assert expression
        for node in self._read:
            size = math.prod(node.shape)
            numbers = np.nan_to_num(read[:, at : at + size], posinf=np.inf, neginf=-np.inf)
            with np.errstate(invalid="ignore"):  # an improper posterior can outgrow the integers
                bound[node] = numbers.reshape(len(read), *node.shape).astype(DTYPES[node.kind])
            at += size
        values = Rows(bound, len(read)).column(expression)
        return values.reshape(len(read), -1).astype(np.float64)

    def _name(self, column: int) -> str:
        elements = join([self._own, np.full(len(self._derived), -1), self._guards])
        if elements[column] < 0:
            return "the joint outcome" if self._tabular else "the expression"
        return self.problem.graph.element_name(int(elements[column]))

    def _joint(self, summary: Summary) -> Joint:
        graph, count = self.problem.graph, len(self._own)
        names = [graph.element_name(element) for element in self._own.tolist()]
        if self._tabular:
            states = [list(graph.variable_of(e).domain.states) for e in self._own.tolist()]
            probs = summary.probs[self.watch.starts[count] :]
            return Joint(names, states, probs.reshape(self._sizes))
        draws = summary.trace[:count].copy()
        for span, numbers in self._renumbered:
            draws[span] = numbers[draws[span].astype(np.int64)]
        covariance = np.cov(draws, aweights=summary.weights, ddof=0).reshape(count, count)
        return Joint(names, mean=np.average(draws, 1, summary.weights), covariance=covariance)


NO_HITS = "no draw met the condition, so its probability is unknown; ask for more draws"


class _Reading:
    """The marginals and draws of one summary."""

    def __init__(self, readout: Readout, summary: Summary) -> None:
        self.readout, self.summary = readout, summary
        self._chosen: Ints | slice = slice(None)

    def choose(self, count: int, generator: np.random.Generator) -> None:
        """Keep `count` draws of equal weight: evenly spaced, or else resampled and shuffled."""
        weights, total = self.summary.weights, self.summary.trace.shape[1]
        if weights is None:
            self._chosen = np.arange(count) * total // max(count, 1)
        else:
            self._chosen = systematic_picks(weights, count, generator)

    def _trace(self, target: Target) -> Floats | None:
        """[*shape, draw], if every element's draws were kept."""
        span, summary = self.readout.spans[target.name], self.summary
        first, last = summary.traced.searchsorted([span.start, span.stop])
        if last - first < span.stop - span.start:
            return None
        return summary.trace[first:last].reshape(*target.elements.shape, summary.trace.shape[1])

    def draws(self, target: Target) -> Any:
        trace, domain = self._trace(target), target.variable.domain
        if trace is None or (self.summary.weights is not None and isinstance(self._chosen, slice)):
            return None
        numbers = np.moveaxis(trace[..., self._chosen], -1, 0)
        if domain.finite:
            numbers = domain.numbers[numbers.astype(np.int64)]
        return domain.values_of(numbers)

    def marginal(self, target: Target) -> Marginal:
        span, summary = self.readout.spans[target.name], self.summary
        shape, domain = target.elements.shape, target.variable.domain
        if domain.finite:
            first, last = self.readout.watch.starts[[span.start, span.stop]]
            probs = summary.probs[first:last].reshape(*shape, len(domain.states))
            return Marginal(target.axes, domain.states, probs, draws=self.draws(target))
        mean, sd = (plain(moment[span].reshape(shape)) for moment in (summary.mean, summary.sd))
        marginal = Marginal(target.axes, mean=mean, sd=sd, draws=self.draws(target))
        if (trace := self._trace(target)) is not None and trace.size:
            method: Any = "linear" if summary.weights is None else "inverted_cdf"
            with np.errstate(invalid="ignore"):
                found = np.quantile(trace, QUANTILES, -1, weights=summary.weights, method=method)
            marginal.quantiles = dict(zip(map(str, QUANTILES), map(plain, found), strict=True))
            if target.variable.is_computed_integer:
                self._list_states(marginal, trace)
        return marginal

    def _list_states(self, marginal: Marginal, trace: Floats) -> None:
        values = np.unique(trace)
        if len(values) <= _MOST_FOUND_STATES:
            shares = [np.average(trace == value, -1, self.summary.weights) for value in values]
            marginal.states, marginal.probs = values.astype(int).tolist(), np.stack(shares, -1)
