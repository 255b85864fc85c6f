"""Weighted draws of a whole graph: from the model's own laws, or from a proposal that is given."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats, Ints, join
from pgmlang.base.errors import NotApplicable, OptionError, near_miss
from pgmlang.base.kernel import kernel
from pgmlang.codegen.function import NO_FLOATS, Function, drive
from pgmlang.codegen.natives import invoke
from pgmlang.codegen.variates import streams
from pgmlang.graph.answers import Answer
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Definition, Draw, Family, Weight
from pgmlang.graph.surgery import pruned
from pgmlang.graph.variables import Variable
from pgmlang.inference.algorithm import Deferral, Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.particles.weights import Quota, Weights
from pgmlang.inference.problem import Problem, Step
from pgmlang.inference.sampling.readout import Readout, refusal
from pgmlang.inference.sampling.tally import Summary, Tally
from pgmlang.views.density import DensityView

# Given a count, random numbers and the elements to record: log weights, and [draw, element].
Source: TypeAlias = Callable[[int, np.random.Generator, Ints], tuple[Floats, Floats]]


class WeightedStep(Step):
    """Answers from the weighted draws of `source`."""

    def __init__(self, problem: Problem, request: Request, reason: str, work: float) -> None:
        self.problem = problem
        query = problem.query
        self.readout = None if query.question == "evidence" else Readout(problem)
        self.watched = self.readout.watch.elements if self.readout else join([])
        needed = query.draws if query.question == "sample" else 0
        self.quota = Quota(request.options.get("draws"), work + 10 * len(self.watched), needed)
        held = problem.graph.element_count + (self.quota.batch + 4 * needed) * len(self.watched)
        self.estimate = Estimate(reason, self.quota.seconds, 32 * held, "sampled")

    def elements(self) -> Ints:
        return np.flatnonzero(self.problem.core[1])

    def new_tally(self, context: Context) -> Tally | None:
        return Tally(self.readout.watch, context.budget.memory) if self.readout else None

    def answer(self, source: Source, context: Context) -> Answer:
        tally = self.new_tally(context)

        def draw(number: int, count: int) -> tuple[Weights, tuple[Floats, Floats]]:
            logs, recorded = source(count, context.generator(0, number), self.watched)
            return Weights.of(logs), (recorded, logs)

        def take(_: Weights, drawn: tuple[Floats, Floats]) -> None:
            if tally:
                tally.add(*drawn)

        weights = self.quota.fill(draw, take, context)
        verdict = self.quota.judge(weights)
        answer = self.read(tally, context)
        answer.log_evidence = weights.log_mean
        answer.diagnostics |= verdict
        answer.converged = "advice" not in answer.diagnostics
        return answer

    def read(self, tally: Tally | None, context: Context) -> Answer:
        if self.readout and tally:
            return self.readout.answer(Summary([tally]), context.generator(2))
        return Answer("sampled")


class Ancestral(WeightedStep):
    """Draws the `unknown` elements of a graph from their laws, and weighs them by the rest.

    If it `rejects`, the observed ones are drawn too, and must come out as they were seen.
    """

    def __init__(
        self,
        problem: Problem,
        request: Request,
        reason: str,
        core: tuple[FactorGraph, Bools],
        rejects: bool = False,
    ) -> None:
        graph, self._unknown = core
        self._view = DensityView(graph, problem.observed)
        self._redrawn = problem.observed & graph.defined & rejects
        self._functions: dict[bytes, Function] = {}
        super().__init__(problem, request, reason, 4 * self._function(self._unknown).steps)

    def _function(self, unknown: Bools) -> Function:
        if (key := unknown.tobytes()) not in self._functions:
            self._functions[key] = self._view.forward(unknown | self._redrawn)
        return self._functions[key]

    def run(self, numbers: Floats, context: Context) -> Answer:
        return self.answer(self.source(numbers), context)

    def source(self, numbers: Floats) -> Source:
        known = self.problem.numbers(numbers)
        function, start = self._function(self._unknown & np.isnan(known)), self._view.state(known)
        # The view takes a deterministic value as observed only if every row observes it.
        computed = self._view.graph.elements_where(lambda v: v.role == "deterministic")
        checked = np.flatnonzero((self._redrawn | computed & self._unknown) & ~np.isnan(known))

        def source(count: int, generator: np.random.Generator, watched: Ints) -> Any:
            logs, recorded = np.empty(count), np.empty((count, len(watched) + len(checked)))
            drive(
                _draw_each, count * function.steps, function, start.copy(), NO_FLOATS,
                np.empty(function.work_size), streams(generator, 1)[0], join([watched, checked]),
                logs, recorded,
            )  # fmt: skip
            agrees = (recorded[:, len(watched) :] == known[checked]).all(axis=1)
            return np.where(agrees, logs, -np.inf), recorded[:, : len(watched)]

        return source


@kernel
def _draw_each(
    function: Any,
    state: Floats,
    nothing: Floats,
    work: Floats,
    stream: Array,
    watched: Ints,
    logs: Floats,
    recorded: Floats,
) -> None:
    for draw in range(len(logs)):
        logs[draw] = invoke(function, state, nothing, nothing, work, stream, 0)
        for column in range(len(watched)):
            recorded[draw, column] = state[watched[column]]


def declining(make: Callable[[Problem, Request], Step | str]) -> Callable[..., Step | str]:
    """A `propose` for graphs that gives the reason of any `NotApplicable`."""

    def propose(problem: Problem, request: Request) -> Step | str:
        if problem.graph.tables is not None:
            return Deferral("a network file is sampled over its tables")
        try:
            return refusal(problem) or make(problem, request)
        except NotApplicable as reason:
            return reason.message

    return propose


@declining
def propose_forward(problem: Problem, request: Request) -> Step | str:
    for variable in problem.graph.variables_among(np.flatnonzero(problem.observed)):
        if variable.domain.number_kind == "real":
            return (
                f"no draw would ever equal the observed {variable.name}; "
                "likelihood_weighting and importance take continuous evidence"
            )
    reason = "each variable is drawn given its parents"
    return Ancestral(problem, request, reason, problem.core, rejects=True)


@declining
def propose_likelihood_weighting(problem: Problem, request: Request) -> Step:
    reason = "each variable is drawn given its parents, and the evidence weighs the draws"
    return Ancestral(problem, request, reason, problem.core)


def with_proposal(problem: Problem, request: Request) -> Step:
    """Each variable that the option names copies its guess, and weighs it by its own law."""
    guesses = guesses_of(problem, request.options["proposal"])
    families: list[Family] = [
        Definition((), variable, (), guess.node, variable.span)
        for variable, guess in guesses.items()
    ]
    for family in problem.whole.families:
        variable = family.variable if isinstance(family, Draw) else None
        if variable not in guesses:
            families.append(family)
        if variable in guesses or variable in guesses.values():
            assert not isinstance(family, Definition)
            energy = -family.log_weight if variable in guesses else family.log_weight
            families.append(Weight(family.plate, "energy", energy, family.span))
    graph = replace(problem.whole, families=tuple(families))
    wanted = problem.observed | problem.core[1]
    graph, kept = pruned(graph, wanted, problem.query.expression)
    reason = "the given proposal is drawn, and weighed against the model"
    return Ancestral(problem, request, reason, (graph, kept & ~problem.observed))


def guesses_of(problem: Problem, names: Mapping[str, Any]) -> dict[Variable, Variable]:
    """Each variable that a `proposal` option names, with its guess."""
    graph, span = problem.graph, problem.query.using.span if problem.query.using else None
    drawn = {family.variable for family in graph.families if isinstance(family, Draw)}
    drawn -= {family.variable for family in graph.families if isinstance(family, Definition)}

    def named(name: Any) -> Variable:
        if not isinstance(name, str) or name not in graph.by_name:
            hint = near_miss(str(name), graph.by_name) or "write proposal = {variable: guess}"
            raise OptionError(f"the proposal names '{name}', which is no variable", span, hint)
        variable = graph.by_name[name]
        if variable.role != "var" or np.isin(variable.ids, problem.given.elements).any():
            raise OptionError(f"the proposal names {name}, which is observed or computed", span)
        return variable

    guesses = {named(name): named(guess) for name, guess in names.items()}
    for variable, guess in guesses.items():
        pair = f"the guess {guess.name} for {variable.name}"
        if guess not in drawn or [*guesses.values(), *guesses].count(guess) > 1:
            raise OptionError(f"{pair} needs a `~` of its own, and one variable to serve", span)
        if problem.core[1][guess.ids].any():
            hint = "name the query's targets, and let only other guesses read a guess"
            raise OptionError(f"{pair} is part of the model or of the question", span, hint)
        kinds = {(v.shape, v.node.kind, tuple(v.domain.states)) for v in (variable, guess)}
        if len(kinds) > 1:
            raise OptionError(f"{pair} differs from it in shape or type", span)
        if variable not in drawn and variable.domain.kind != "real" and not variable.domain.finite:
            raise OptionError(f"{variable.name} needs a `~` for its guess to be weighed by", span)
    return guesses
