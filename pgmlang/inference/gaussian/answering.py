"""Answers each question from the Gaussians of all the settings of a network's switches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints, plain
from pgmlang.base.errors import ImpossibleEvidence, ModelError
from pgmlang.graph.answers import Answer, Joint, Marginal, Marginals
from pgmlang.graph.queries import Target
from pgmlang.inference.context import Context
from pgmlang.inference.gaussian.expectation import Expectation
from pgmlang.inference.gaussian.network import Network, columns_of
from pgmlang.inference.gaussian.posterior import Beliefs, Improper, Posterior
from pgmlang.inference.gaussian.summaries import (
    drawn_marginal,
    finite_marginal,
    has_states,
    listed,
    mixture_marginal,
)

Solver = Callable[[Floats, Ints, Context], Beliefs]
_ENTRIES_AT_ONCE = 1 << 22


@dataclass
class Batch:
    """Some settings, solved."""

    numbers: Floats  # [copy, element]
    free: Ints
    log_priors: Floats
    beliefs: Beliefs

    @property
    def exact(self) -> Posterior:
        assert isinstance(self.beliefs, Posterior)
        return self.beliefs

    def filled(self) -> Floats:
        """The numbers, with each unknown at its mean."""
        filled = self.numbers.copy()
        filled[:, self.free] = self.beliefs.mean
        return filled

    def columns(self, elements: Ints) -> Ints:
        return columns_of(elements, self.free, len(self.numbers))


class Answering:
    """One run. `solve` gives the beliefs for some settings' numbers and their free elements."""

    def __init__(
        self, network: Network, solve: Solver, numbers: Floats, at_once: int, context: Context
    ) -> None:
        self.network, self.problem, self.context = network, network.problem, context
        self.solve, self.numbers, self.at_once = solve, numbers, at_once
        self.free = network.free(numbers)
        self.answer = Answer()

    def _solved(self, numbers: Floats, free: Ints, log_priors: Floats) -> Batch:
        try:
            beliefs = self.solve(numbers, free, self.context)
        except Improper as fault:
            element = int(free[fault.column % len(free)])
            variable = self.problem.graph.variable_of(element)
            name = variable.element_name(element)
            message = f"the model is improper, or too nearly so: nothing pins down {name}"
            hint = "give it a prior, or narrow a very wide one; check the signs of energies"
            if fault.repeated:
                message = f"{name} is fixed exactly more than once, so the model has no density"
                hint = "add a little noise to what is observed"
            raise ModelError(message, variable.span, hint) from None
        self.answer.converged &= beliefs.converged
        self.answer.diagnostics |= beliefs.diagnostics
        return Batch(numbers, free, log_priors, beliefs)

    def _batches(self) -> Iterator[Batch]:
        for numbers, log_priors in self.network.copies(self.numbers, self.at_once):
            self.context.checkpoint()
            yield self._solved(numbers, self.free, log_priors)

    def _gathered(self, read: Callable[[Batch], list[Array]]) -> tuple[Floats, list[Array]]:
        """Each setting's probability, and its share of each array that `read` gives."""
        found = [[b.log_priors + b.beliefs.log_weights, *read(b)] for b in self._batches()]
        if not any((parts[0] > -np.inf).any() for parts in found):
            raise ImpossibleEvidence("the evidence is impossible")
        logs, *arrays = (np.concatenate(parts) for parts in zip(*found, strict=True))
        self.answer.log_evidence = total = float(np.logaddexp.reduce(logs))
        weights = np.exp(logs - total)
        return weights / weights.sum(), arrays

    def evidence(self) -> None:
        self._gathered(lambda batch: [])

    def expect(self, expectation: Expectation) -> None:
        weights, (values,) = self._gathered(
            lambda batch: [expectation.values(batch.numbers, batch.free, batch.exact)]
        )
        self.answer.value = plain(np.tensordot(weights, values, 1))

    def marginal(self, with_covariances: bool) -> None:
        targets = self.problem.reported
        vectors = [t for t in targets.values() if with_covariances and self.network.is_vector(t)]

        def read(batch: Batch) -> list[Array]:
            variances = np.zeros(batch.numbers.shape)
            variances[:, batch.free] = batch.beliefs.variances
            return [batch.filled(), variances, *(_covariances(batch, t) for t in vectors)]

        weights, (means, variances, *blocks) = self._gathered(read)
        covariances = dict(zip(vectors, blocks, strict=True))

        def summary(target: Target) -> Marginal:
            own = means[:, target.elements]
            if has_states(target.variable):
                return finite_marginal(target, weights, own)
            spreads = variances[:, target.elements], covariances.get(target)
            return mixture_marginal(target.axes, weights, own, *spreads)

        self.answer.marginals = Marginals(lambda: targets, summary)

    def joint(self) -> None:
        graph = self.problem.graph
        elements = np.array(list(dict.fromkeys(self.problem.targets.elements.tolist())), np.int64)
        names = [graph.element_name(element) for element in elements.tolist()]
        if all(has_states(target.variable) for target in self.problem.targets):
            weights, (values,) = self._gathered(lambda batch: [batch.numbers[:, elements]])
            domains = list(map(listed, map(graph.variable_of, elements.tolist()), values.T))
            probs = np.zeros([len(domain.states) for domain in domains])
            cells = (d.numbers.searchsorted(own) for d, own in zip(domains, values.T, strict=True))
            np.add.at(probs, tuple(cells), weights)
            self.answer.joint = Joint(names, [list(domain.states) for domain in domains], probs)
            return
        weights, (means, covariances) = self._gathered(
            lambda batch: [batch.filled()[:, elements], _joint_covariance(batch, elements)]
        )
        apart = means - (mean := weights @ means)
        covariance = np.tensordot(weights, covariances, 1) + apart.T * weights @ apart
        self.answer.joint = Joint(names, mean=mean, covariance=(covariance + covariance.T) / 2)

    def map(self) -> None:
        """If a Gaussian is maximised, so is every switch."""
        elements = self.problem.targets.elements
        chosen = np.isin(self.free, elements, kind="table")

        def read(batch: Batch) -> list[Array]:
            filled = batch.filled()
            if chosen.all():
                return [filled, batch.log_priors + batch.beliefs.log_peaks]
            rest = batch
            if chosen.any():
                rest = self._solved(filled, self.free[~chosen], batch.log_priors)
            return [filled, batch.log_priors + rest.beliefs.log_weights]

        _, (values, scores) = self._gathered(read)
        if len(values) > 1 and not chosen.any():
            groups = np.unique(values[:, elements], axis=0, return_inverse=True)[1].ravel()
            totals = np.full(len(groups), -np.inf)
            np.logaddexp.at(totals, groups, scores)
            scores = totals[groups]
        best = values[scores.argmax()]
        self.answer.log_score, self.answer.log_evidence = float(scores.max()), None
        self.answer.assignment = {
            name: plain(target.variable.domain.values_of(np.asarray(best[target.elements])))
            for name, target in self.problem.reported.items()
        }

    def sample(self) -> None:
        generator, count = self.context.generator(), self.problem.query.draws
        elements = np.unique(self.problem.targets.elements)
        draws, seen = np.empty((count, len(elements))), -np.inf

        def read(batch: Batch) -> list[Array]:
            """Each draw passes to this batch with its share of all the weight so far."""
            nonlocal seen
            logs = batch.log_priors + batch.beliefs.log_weights
            if (own := np.logaddexp.reduce(logs)) == -np.inf:
                return []
            seen = np.logaddexp(seen, own)
            taken = np.flatnonzero(generator.random(count) < np.exp(own - seen))
            copies = generator.choice(len(logs), len(taken), p=np.exp(logs - own))
            for copy in np.unique(copies):
                one = batch
                if len(logs) > 1:
                    one = self._solved(batch.numbers[[copy]], batch.free, logs[[copy]])
                _draw_into(draws, taken[copies == copy], elements, one, generator)
            return []

        self._gathered(read)
        summaries: dict[str, Any] = {
            name: drawn_marginal(target, draws[:, elements.searchsorted(target.elements)])
            for name, target in self.problem.reported.items()
        }
        self.answer.marginals = summaries
        self.answer.draws = {name: summary.draws for name, summary in summaries.items()}


def _draw_into(
    draws: Floats, rows: Ints, elements: Ints, batch: Batch, generator: np.random.Generator
) -> None:
    columns, most = batch.columns(elements)[0], 1 + _ENTRIES_AT_ONCE // (1 + len(batch.free))
    draws[rows] = batch.numbers[0, elements]
    for start in range(0, len(rows), most):
        some = rows[start : start + most]
        drawn = batch.exact.draws(len(some), generator)[:, 0]
        draws[some[:, None], np.flatnonzero(columns >= 0)] = drawn[:, columns[columns >= 0]]


def _covariances(batch: Batch, target: Target) -> Floats:
    columns = batch.columns(target.elements)
    left, right = np.broadcast_arrays(columns[..., None], columns[..., None, :])
    both, found = (left >= 0) & (right >= 0), np.zeros(left.shape)
    found[both] = batch.exact.covariances(left[both], right[both])
    return found


def _joint_covariance(batch: Batch, elements: Ints) -> Floats:
    columns = batch.columns(elements)
    found, open_at = np.zeros((*columns.shape, len(elements))), np.flatnonzero(columns[0] >= 0)
    for at in open_at:
        side = np.zeros((1, batch.beliefs.system.size))
        side[0, columns[:, at]] = 1.0
        found[:, at, open_at] = batch.exact.responses(side)[0, columns[:, open_at]]
    return found
