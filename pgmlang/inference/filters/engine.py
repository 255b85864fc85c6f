"""The engine that every filter runs on, offline and in a stream."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints, join, plain
from pgmlang.base.errors import ImpossibleEvidence, NotApplicable
from pgmlang.graph.answers import Answer, Marginal, Quality
from pgmlang.graph.dependencies import variables_read
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.queries import Target
from pgmlang.graph.variables import Axis, Variable
from pgmlang.inference.algorithm import Deferral, Estimate
from pgmlang.inference.context import Context
from pgmlang.inference.problem import Problem, Step
from pgmlang.views.chain import Block, Chain, Outlook, recognise

Belief = TypeVar("Belief")

# Arrays [step, position, ...] under the names that `Marginal` takes. A `covariance` has one more
# axis, as long as the variable's last.
Summary: TypeAlias = dict[str, Array]
Reader: TypeAlias = Callable[[Variable], Summary]
Observations: TypeAlias = Mapping[Variable, Floats]

_MOST_CHAINS = 16  # remembered for one graph


class Filter(ABC, Generic[Belief]):
    """A way to hold a belief about the cells that one step hands to the next."""

    steps_at_once = 1 << 14  # a block should take a small part of a second

    def __init__(self, chain: Chain) -> None:
        self.chain = chain

    @abstractmethod
    def start(self, context: Context) -> Belief:
        """The belief before the first step, which is about nothing."""

    @abstractmethod
    def advance(
        self, belief: Belief, block: Block, context: Context
    ) -> tuple[Belief, float, Reader]:
        """Predict, update and project at each step, leaving the `belief` that came in as it was.

        Returns the last belief, the log of the weight that the steps add (-inf if they are
        impossible), and what each step then believed about a target, which may be asked at any
        later time. A stream may bring slices that `chain.slices` did not hold at first.
        """

    def quality(self, belief: Belief) -> Quality | None:
        """The quality of all that led to this belief, if it is not the one that was planned."""
        return None

    def converged(self, belief: Belief) -> bool:
        return True

    def diagnostics(self, belief: Belief) -> dict[str, Any]:
        return {}


class FilterStep(Step):
    """Answers `filter` and `evidence`. A smoother extends it; a stream takes its `filter`."""

    def __init__(self, problem: Problem, filter: Filter[Any], estimate: Estimate) -> None:
        self.problem = problem
        self.filter = filter
        self.chain = filter.chain
        self.estimate = estimate

    def elements(self) -> Ints:
        ids = join([variable.ids.ravel() for variable in self.chain.hidden])
        return ids[~self.problem.observed[ids]]

    def notes(self) -> list[str]:
        chain = self.chain
        what = "a sequence" if chain.lanes == 1 else f"{chain.lanes:,} independent sequences"
        return [f"it is {what} of {chain.length:,} steps, of {len(chain.slices):,} kinds"]

    def run(self, numbers: Floats, context: Context) -> Answer:
        chain, belief, total = self.chain, self.filter.start(context), 0.0
        summaries: dict[Variable, Summary] = {variable: {} for variable in chain.targets}
        for block in chain.blocks(
            observations_of(self.problem, numbers), self.filter.steps_at_once
        ):
            context.checkpoint(block.start / chain.steps)
            belief, log_weight, read = self.filter.advance(belief, block, context)
            total += log_weight
            if total == -np.inf:
                raise ImpossibleEvidence("the evidence is impossible")
            for variable, summary in summaries.items():
                for key, part in read(variable).items():
                    if key not in summary:
                        summary[key] = np.empty((chain.steps, *part.shape[1:]))
                    summary[key][block.start : block.start + len(part)] = part
        answer = Answer(self.filter.quality(belief) or self.estimate.quality, log_evidence=total)
        answer.converged = self.filter.converged(belief)
        answer.diagnostics = self.filter.diagnostics(belief)
        if self.problem.query.question == "filter":
            answer.marginals = self.marginals(summaries.__getitem__)
        return answer

    def marginals(self, read: Reader) -> dict[str, Marginal]:
        """The reported targets, from summaries of all the steps."""
        history, found = self.problem.query.question == "filter", {}
        for name, target in self.problem.reported.items():
            variable, track = target.variable, self.chain.tracks[target.variable]
            over_time = (Axis(self.chain.length),) * (history and track.static)
            arrays = {
                key: part_of(target, track.arrange(array, history), len(over_time))
                for key, array in read(variable).items()
                if key != "covariance" or _has_last_axis(target)
            }
            found[name] = self.marginal(variable, over_time + target.axes, arrays)
        return found

    def marginal(self, variable: Variable, axes: tuple[Axis, ...], arrays: Summary) -> Marginal:
        """One target's marginal, offline or in a stream, from arrays in its shape."""
        states = variable.domain.states if "probs" in arrays else None
        parts: dict[str, Any] = {key: plain(a) for key, a in arrays.items()}
        return Marginal(axes, states, **parts)


def part_of(target: Target, whole: Array, leading: int = 0) -> Array:
    """The target's part of an array that has its variable's axes after some `leading` ones."""
    variable = target.variable
    if target.name == variable.name:
        return whole
    at = np.unravel_index(target.elements - variable.first, variable.shape)
    return np.asarray(whole[(slice(None),) * leading + at])


def _has_last_axis(target: Target) -> bool:
    """Whether the target is made of whole vectors of its variable."""
    variable = target.variable
    if target.name == variable.name:
        return True
    size = variable.shape[-1]
    places = (target.elements - variable.first) % size
    return target.elements.shape[-1:] == (size,) and bool((places == np.arange(size)).all())


def observations_of(problem: Problem, numbers: Floats) -> Observations:
    """The numbers of each variable that is observed anywhere, and NaN where it is not."""
    found = dict(problem.graph.derived(_data)[0])
    if len(numbers):
        every = problem.numbers(numbers)
        for variable in problem.graph.variables_among(problem.given.elements):
            found[variable] = every[variable.first :][: variable.size].reshape(variable.shape)
    return found


def _data(graph: FactorGraph) -> tuple[Observations, frozenset[Variable]]:
    """The values of the observed data, and those that have gaps."""
    values = {v: v.values for v in graph.variables if v.role == "data" and v.values is not None}
    return values, frozenset(v for v, numbers in values.items() if np.isnan(numbers).any())


def chain_of(problem: Problem, **choices: Any) -> Chain | str:
    """The problem as a chain, or why it is none. `choices` are further fields of `Outlook`.

    Its targets are the variables of `problem.reported`, and those that an `expect` reads.
    """
    graph, filtering = problem.graph, problem.query.question == "filter"
    if graph.tables is not None:
        return Deferral("a network file has no time axis")
    outlook = replace(problem.derived(_outlook), **choices)
    if problem.online is not None:
        outlook = replace(outlook, lanes=False)
    given = problem.given
    pattern = given.elements.tobytes(), given.sometimes.tobytes()
    key = outlook, problem.query.evidence.weights, pattern
    known = graph.derived(_remembered)
    if key not in known:
        if len(known) >= _MOST_CHAINS:
            known.clear()
        try:
            known[key] = _recognised(problem, outlook)
        except NotApplicable as refusal:
            known[key] = refusal.with_traceback(None)  # its frames would hold this whole query
    found = known[key]
    if isinstance(found, Chain):
        return found
    if filtering and found.span:  # no other algorithm could do better, so it is the model's fault
        raise NotApplicable(f"cannot filter: {found.message}", found.span, found.hint)
    return (str if filtering else Deferral)(found.located)


def _remembered(_: FactorGraph) -> dict[Hashable, Chain | NotApplicable]:
    return {}


def _recognised(problem: Problem, outlook: Outlook) -> Chain:
    graph, given = problem.graph, problem.given
    observations = dict(graph.derived(_data)[0])
    for variable in (outlook.observed | outlook.partly_observed) - observations.keys():
        observations[variable] = np.full(variable.shape, np.nan)
    for variable in graph.variables_among(given.elements):
        seen = problem.observed[variable.first :][: variable.size].reshape(variable.shape)
        observations[variable] = np.where(seen, 0.0, np.nan)
    chain = recognise(problem.whole, outlook, observations)
    for variable in set(graph.variables_among(given.sometimes)) & {*chain.shifting}:
        raise NotApplicable(f"the rows differ in which elements of {variable.name} they observe")
    return chain


def _outlook(problem: Problem) -> Outlook:
    graph, query = problem.graph, problem.query
    values, partly = graph.derived(_data)
    seen = {*values}
    if len(problem.given.elements):
        seen |= {*graph.variables_among(problem.given.elements)}
        partly = frozenset(v for v in seen if not _wholly_observed(problem, v))
    if problem.online is not None:
        partly = frozenset(seen | problem.online)
    targets = _targets(problem)
    return Outlook(targets, frozenset(seen - partly), partly, query.question == "filter")


def _wholly_observed(problem: Problem, variable: Variable) -> bool:
    return bool(problem.observed[variable.first :][: variable.size].all())


def _targets(problem: Problem) -> tuple[Variable, ...]:
    graph, query = problem.graph, problem.query
    if query.question == "sample":  # a predictive draw is of a replica
        return tuple(graph.variables_among(problem.targets.elements))
    found = [target.variable for target in problem.reported.values()]
    if query.expression:
        read = variables_read(query.expression)
        found += [variable for variable in graph.variables if variable.node in read]
    return tuple(dict.fromkeys(found))
