"""Runs a step over tables on evidence in the model's terms, and words its result as an answer."""

from functools import cached_property
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats, Ints, starts_of
from pgmlang.base.errors import ImpossibleEvidence, listing
from pgmlang.graph.answers import Answer, Joint, Marginal, Marginals, blank_rows
from pgmlang.graph.queries import Target
from pgmlang.inference.context import Context
from pgmlang.inference.finite import FiniteResult, FiniteStep
from pgmlang.inference.problem import Step
from pgmlang.planner.tables.posing import Posed
from pgmlang.views.tables.space import NO_SUCH_STATE

_MOST_LISTED_VALUES = 1 << 22  # over all the elements of a target whose states are discovered


class TableStep(Step):
    def __init__(self, posed: Posed, step: FiniteStep) -> None:
        self.posed = posed
        self.step = step
        self.estimate = step.estimate

    def elements(self) -> Ints:
        return self.posed.finite.free

    def notes(self) -> list[str]:
        posed, graph = self.posed, self.posed.problem.graph
        free, given = posed.finite.free, posed.finite.given
        observed = np.union1d(given, np.flatnonzero(~np.isnan(graph.data)))
        unused = np.setdiff1d(np.arange(graph.element_count), np.union1d(free, observed))
        inlined = graph.elements_where(lambda variable: variable.node in posed.view.stand_ins)
        unused = unused[~inlined[unused]]
        notes = []
        for elements, fate in ((observed, "observed, and absorbed"), (unused, _PRUNED)):
            if len(elements):
                names = listing([variable.name for variable in graph.variables_among(elements)])
                notes.append(f"{len(elements):,} of {graph.element_count:,} {fate}: {names}")
        if added := int((free >= graph.element_count).sum()):
            notes.append(f"{added:,} auxiliary variables keep reductions and gates in small tables")
        return notes

    def run(self, numbers: Floats, context: Context) -> Answer:
        reading = self._solve(numbers[None], context, batch=False)
        if not reading.possible[0]:
            raise ImpossibleEvidence("the evidence is impossible")
        return reading.answer()

    def run_rows(self, numbers: Floats, context: Context) -> Answer:
        return self._solve(numbers, context, batch=True).answer()

    def _solve(self, numbers: Floats, context: Context, batch: bool) -> "_Reading":
        evidence = self.posed.view.space.states(self.posed.finite.given, numbers)
        stray = evidence == NO_SUCH_STATE
        if strays := stray.any():
            evidence[stray] = 0
        result = self.step.run(evidence, context)
        possible = result.log_weight > -np.inf
        if result.unsolved is not None:
            possible |= result.unsolved
        if strays:
            possible &= ~stray.any(axis=1)
        return _Reading(self, evidence, result, possible, batch)

    @cached_property
    def belief_start(self) -> Ints:
        """Where each element's own beliefs start, or -1; and last, where the others' do."""
        sizes, singles = self.posed.finite.tables.sizes, self.posed.singles
        start = np.full(len(sizes) + 1, -1)
        start[np.append(singles, -1)] = starts_of(sizes[singles])
        return start

    @cached_property
    def state_column(self) -> Ints:
        """Each element's column among zeros, the evidence and the result's states, side by side."""
        finite = self.posed.finite
        returned = finite.maximised if finite.task == "max" else self.posed.singles
        column = np.zeros(len(finite.tables.sizes), np.int64)
        column[finite.given] = 1 + np.arange(len(finite.given))
        if finite.task != "sum":
            column[returned] = 1 + len(finite.given) + np.arange(len(returned))
        return column


_PRUNED = "pruned, as nothing observed or asked about depends on them"


class _Reading:
    """One result. Arrays have a leading row axis until `finish` decides whether it stays."""

    def __init__(
        self, step: TableStep, evidence: Ints, result: FiniteResult, possible: Bools, batch: bool
    ) -> None:
        self.step = step
        self.posed = step.posed
        self.evidence = evidence
        self.result = result
        self.possible = possible
        self.batch = batch

    def finish(self, array: Array) -> Any:
        if self.batch:
            return blank_rows(array, self.possible)
        return array[0] if array.ndim > 1 else array.item()

    def answer(self) -> Answer:
        result, problem = self.result, self.posed.problem
        answer = Answer(result.quality, result.converged, diagnostics=result.diagnostics)
        answer.algorithms = result.algorithms
        weight = self.finish(result.log_weight) if result.weighed else None
        if self.batch:
            answer.possible = self.possible
        if result.bounds is not None:
            answer.bounds = self.finish(result.bounds)
        match problem.query.question:
            case "map":
                answer.log_score = weight
                answer.assignment = self.assignment()
                return answer
            case "marginal":
                answer.marginals = Marginals(lambda: problem.reported, self.marginal)
            case "joint":
                answer.joint = self.joint()
            case "expect":
                mean = self.posed.readouts[""].mean(self.beliefs_of(""))
                answer.value = self.finish(mean)
                is_event = problem.query.expression and problem.query.expression.kind == "bool"
                if result.quality == "sampled" and is_event and not mean[self.possible].all():
                    from pgmlang.inference.sampling.readout import NO_HITS

                    answer.converged, answer.diagnostics["advice"] = False, NO_HITS
            case "sample":
                answer.marginals = Marginals(lambda: problem.reported, self.summary)
                answer.draws = {name: self.draws(t) for name, t in problem.reported.items()}
        answer.log_evidence = weight
        return answer

    @cached_property
    def states(self) -> Ints:
        """[row, draw, column], for the columns of `state_column`."""
        rows = len(self.evidence)
        parts = [np.zeros((rows, 1, 1), np.int64), np.maximum(self.evidence[:, None], 0)]
        if self.result.states is not None:
            states = self.result.states
            parts.append(states if states.ndim == 3 else states[:, None])
        draws = parts[-1].shape[1]
        return np.concatenate([part.repeat(draws // part.shape[1], 1) for part in parts], axis=2)

    def numbers(self, target: Target) -> Floats:
        """[row, draw, *shape]: the target's numbers in each assignment."""
        states, column = self.states, self.step.state_column
        readout = self.posed.readouts.get(target.name)
        if readout is None:
            numbers = self.posed.view.space.numbers(
                target.elements, states[..., column[target.elements]]
            )
            return np.where(np.isnan(numbers), 0, numbers)
        found = states[self.possible].reshape(-1, states.shape[2])
        numbers = np.zeros((*states.shape[:2], *readout.shape))
        values = readout.at(lambda elements: found[:, column[elements]], len(found))
        numbers[self.possible] = values.reshape(self.possible.sum(), *numbers.shape[1:])
        return numbers

    def assignment(self) -> dict[str, Any]:
        """Single finite elements are read together, since a network may have thousands."""
        reported, readouts = self.posed.problem.reported, self.posed.readouts
        singles = {
            name: int(target.elements)
            for name, target in reported.items()
            if not (self.batch or target.elements.ndim or name in readouts)
            and target.variable.domain.finite
        }
        elements = np.fromiter(singles.values(), np.int64, len(singles))
        states = self.states[:1, 0, self.step.state_column[elements]].ravel()
        numbers = self.posed.view.space.numbers(elements, states)
        known = dict(zip(singles, np.where(np.isnan(numbers), 0, numbers).tolist(), strict=True))
        return {
            name: target.variable.domain.state_of(known[name])
            if name in known
            else self.finish(target.variable.domain.values_of(self.numbers(target)[:, 0]))
            for name, target in reported.items()
        }

    def draws(self, target: Target) -> Any:
        return self.finish(target.variable.domain.values_of(self.numbers(target)))

    def summary(self, target: Target) -> Marginal:
        """The draws of a target, with their frequencies or moments."""
        domain, numbers, draws = target.variable.domain, self.numbers(target), self.draws(target)
        if not domain.finite:
            mean, sd = self.finish(numbers.mean(axis=1)), self.finish(numbers.std(axis=1))
            return Marginal(target.axes, mean=mean, sd=sd, draws=draws)
        shares = np.stack([(numbers == number).mean(axis=1) for number in domain.numbers], -1)
        return Marginal(target.axes, domain.states, self.finish(shares), draws=draws)

    def beliefs_of(self, name: str) -> Floats:
        assert self.result.beliefs is not None
        at = int(self.step.belief_start[-1])
        for other, readout in self.posed.readouts.items():
            if other == name:
                return self.result.beliefs[:, at : at + readout.entries] * self.possible[:, None]
            at += readout.entries
        raise KeyError(name)

    def marginal(self, target: Target) -> Marginal:
        domain, beliefs = target.variable.domain, self.result.beliefs
        if not domain.finite:
            return self.untyped_marginal(target)
        start, count = self.step.belief_start[target.elements], len(domain.states)
        if not target.axes and start >= 0 and beliefs is not None:
            return Marginal((), domain.states, self.finish(beliefs[:, start : start + count]))
        elements, start = target.elements.ravel(), np.ravel(start)
        probs = np.empty((len(self.possible), len(elements), count))
        observed = elements[start < 0]
        states = self.states[:, 0, self.step.state_column[observed]]
        probs[:, start < 0] = (
            self.posed.view.space.numbers(observed, states)[..., None] == domain.numbers
        )
        if beliefs is not None:
            probs[:, start >= 0] = beliefs[:, start[start >= 0, None] + np.arange(count)]
        shaped = probs.reshape(len(probs), *target.elements.shape, count)
        return Marginal(target.axes, domain.states, self.finish(shaped))

    def untyped_marginal(self, target: Target) -> Marginal:
        readout, beliefs = self.posed.readouts[target.name], self.beliefs_of(target.name)
        moments = self.finish(readout.mean(beliefs)), self.finish(readout.sd(beliefs))
        values = readout.values()
        listed = len(values) * target.elements.size <= _MOST_LISTED_VALUES
        if target.variable.role != "deterministic" or not listed:
            return Marginal(target.axes, None, None, *moments)
        states = target.variable.domain.values_of(values).tolist()
        probs = self.finish(readout.probabilities(beliefs, values))
        return Marginal(target.axes, states, probs, *moments)

    def joint(self) -> Joint:
        assert self.result.beliefs is not None
        graph, space = self.posed.problem.graph, self.posed.view.space
        elements = self.posed.finite.targets[0].tolist()
        probs = self.result.beliefs.reshape(len(self.possible), *space.sizes[elements])
        states = []
        for axis, element in enumerate(elements, 1):
            domain = graph.variable_of(element).domain
            own = space.numbers(np.array(element), np.arange(space.sizes[element]))
            listed = domain.numbers if domain.finite else own[~np.isnan(own)]
            if len(listed) != len(own):  # observed by the data, or with a state for a fault
                probs = np.moveaxis(
                    np.tensordot(probs, own[:, None] == listed, (axis, 0)), -1, axis
                )
            states.append(domain.values_of(listed).tolist())
        return Joint([graph.element_name(e) for e in elements], states, self.finish(probs))
