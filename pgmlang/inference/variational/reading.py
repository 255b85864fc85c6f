"""Answers from a fitted approximation: in closed form where there is one, and else from draws."""

import math
from dataclasses import replace
from functools import cache

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints, plain
from pgmlang.base.errors import ModelError
from pgmlang.codegen.variates import streams
from pgmlang.distributions.exponential import SQUARE, VALUE
from pgmlang.expr.affine import box_of
from pgmlang.expr.build import gather, loop_over
from pgmlang.expr.evaluate import DTYPES, Rows
from pgmlang.expr.nodes import Expr, Reduce, Symbol
from pgmlang.graph.answers import Answer, Marginal
from pgmlang.graph.dependencies import body_of, variables_read
from pgmlang.graph.families import Definition, Draw, defined_elements
from pgmlang.graph.queries import Target, Targets
from pgmlang.graph.surgery import pruned
from pgmlang.inference.context import Context
from pgmlang.inference.problem import Problem
from pgmlang.inference.sampling.posterior import Posterior, only
from pgmlang.inference.sampling.prediction import raise_fault
from pgmlang.inference.sampling.readout import Readout
from pgmlang.inference.sampling.tally import Summary, Tally
from pgmlang.inference.variational.approximation import Approximation
from pgmlang.inference.variational.factors import Factor
from pgmlang.views.conjugate.expectation import Expectation
from pgmlang.views.conjugate.polynomials import NotConjugate
from pgmlang.views.conjugate.view import conjugate_view
from pgmlang.views.density.view import DensityView

_NUMBERS_AT_ONCE = 1 << 22
_NUMBERS_IN_ALL = 100_000_000
_LEAST_SPREAD = 1e-10  # a smaller variance, as a share of the square, is lost to rounding
_LEAST_DRAWS, _MOST_DRAWS = 1000, 20_000


class Reading:
    def __init__(
        self, problem: Problem, posterior: Posterior, fit: Approximation, context: Context
    ) -> None:
        self.problem, self.posterior, self.fit, self.context = problem, posterior, fit, context
        self._factors = {factor.variable: factor for factor in fit.factors}
        self._settled = posterior.free | posterior.observed

    def answer(self) -> Answer:
        query = self.problem.query
        if query.question == "evidence":
            return Answer()
        if query.expression and (value := self._expectation(query.expression)) is not None:
            return Answer(value=plain(value))
        if query.question != "marginal":
            return self._from_draws(list(self.problem.targets))
        targets = self.problem.reported
        found = {name: self._closed(target) for name, target in targets.items()}
        rest = [target for name, target in targets.items() if found[name] is None]
        answer = self._from_draws(rest) if rest else Answer()
        drawn = answer.marginals or {}
        answer.marginals = {n: found[n] or self._mixed(t, drawn[n]) for n, t in targets.items()}
        return answer

    def _closed(self, target: Target) -> Marginal | None:
        variable = target.variable
        if self._settled[target.elements].all():
            return self._marginal(target)
        if variable.role != "deterministic" or variable.domain.number_kind != "real":
            return None
        mean = self._expectation(variable.node)
        square = None if mean is None else self._expectation(variable.node**2.0)
        if mean is None or square is None or not np.isfinite(square).all():
            return None
        if (square - mean**2 < _LEAST_SPREAD * square).any():
            return None
        places = target.elements - variable.first
        sd = np.sqrt(square - mean**2)
        return Marginal(target.axes, mean=np.ravel(mean)[places], sd=np.ravel(sd)[places])

    def _summary(self, target: Target) -> tuple[Floats, ...]:
        variable = target.variable
        if factor := self._factors.get(variable):
            first, *rest = factor.summary()
            return (first + self.fit.form.centres[variable.ids], *rest) if rest else (first,)
        numbers = np.asarray(self.fit.numbers[variable.ids])
        if variable.domain.finite:
            return (1.0 * (numbers[..., None] == variable.domain.numbers),)
        return numbers, np.zeros(variable.shape)

    def _marginal(self, target: Target) -> Marginal:
        variable = target.variable
        # Replicas of observed elements lie beyond the variable, and are never settled.
        places = np.minimum(target.elements - variable.first, variable.size - 1)
        if variable.domain.finite:
            probs = self._summary(target)[0].reshape(variable.size, len(variable.domain.states))
            return Marginal(target.axes, variable.domain.states, probs[places])
        mean, sd = (np.ravel(moment)[places] for moment in self._summary(target))
        return Marginal(target.axes, mean=mean, sd=sd)

    def _mixed(self, target: Target, drawn: Marginal) -> Marginal:
        """Draws serve only the elements that have no factor."""
        settled = self._settled[target.elements]
        if not settled.any():
            return drawn
        direct = self._marginal(target)
        if direct.probs is not None and drawn.probs is not None:
            direct.probs = np.where(settled[..., None], direct.probs, drawn.probs)
            return direct
        mean, sd = np.where(settled, (direct.mean, direct.sd), (drawn.mean, drawn.sd))
        return Marginal(target.axes, mean=mean, sd=sd)

    def _expectation(self, expression: Expr) -> Floats | None:
        """If it is a polynomial in the moments of independent draws."""
        view, variables = conjugate_view(self.problem.core[0]), self.problem.graph.variables
        symbols = [Symbol("", size) for size in expression.shape]
        entry = view.inliner(gather(expression, symbols))
        read = [variable for variable in variables if variable.node in view.readers(entry)]
        factors = [self._factors[variable] for variable in read if variable in self._factors]
        if any(f.unknown.is_chain for f in factors) or self.fit.form.centres.any():
            return None
        if not all(self._settled[variable.ids].all() for variable in read):
            return None
        expectation = Expectation(view, {f.variable: f.unknown.rank for f in factors})
        try:
            expected = expectation(entry)
        except NotConjugate:
            return None
        if math.prod(expression.shape) * _rows_within(expected) > _NUMBERS_AT_ONCE:
            return None
        bound: dict[Expr, Array] = {
            v.node: self.fit.numbers[v.ids][None].astype(DTYPES[v.node.kind]) for v in read
        }
        for (variable, statistic), leaf in expectation.moments.items():
            if (moment := self._moments(self._factors[variable]).get(statistic)) is None:
                return None
            bound[leaf] = moment[None]
        values = Rows(bound).expand(tuple(map(loop_over, symbols))).column(expected)
        return values.reshape(expression.shape).astype(np.float64)

    def _moments(self, factor: Factor) -> dict[object, Floats]:
        statistics, summary = factor.unknown.family.statistics, factor.summary()
        if factor.variable.domain.finite:
            return {statistics[0]: summary[0]}
        mean, sd = summary
        own = (self.fit.moments[leaf] for leaf in factor.leaves)
        return {VALUE: mean, SQUARE: mean**2 + sd**2} | dict(zip(statistics, own, strict=False))

    def _from_draws(self, targets: list[Target]) -> Answer:
        problem, query = self.problem, self.problem.query
        if query.question == "marginal":
            query = replace(query, targets=tuple(targets))
            problem = replace(problem, query=query, targets=Targets(targets))
        readout, generator = Readout(problem), self.context.generator(0, 1)
        draws = _Draws(problem, self.posterior, self.fit, readout.watch.elements, generator)
        count = min(max(_NUMBERS_IN_ALL // draws.size, _LEAST_DRAWS), _MOST_DRAWS)
        count = query.draws if query.question == "sample" else count
        tally = Tally(readout.watch, self.context.budget.memory)
        step = _NUMBERS_AT_ONCE // draws.size + 1
        for done in range(0, count, step):
            tally.add(draws.more(min(step, count - done)), None)
        answer = readout.answer(Summary([tally]), generator)
        answer.diagnostics["draws"] = count
        return answer


def _rows_within(root: Expr) -> float:
    """How many rows the deepest nest of sums has. One whose length varies counts as too many."""

    @cache
    def rows(node: Expr) -> float:
        inner = max(map(rows, node.children), default=1.0)
        if not isinstance(node, Reduce):
            return inner
        box = box_of(node.plate)
        return math.inf if box is None else inner * math.prod(map(len, box.values()))

    return rows(root)


class _Draws:
    """Of some `elements`: from the factors, and then forwards for what no evidence reads."""

    def __init__(
        self,
        problem: Problem,
        posterior: Posterior,
        fit: Approximation,
        elements: Ints,
        generator: np.random.Generator,
    ) -> None:
        graph, self._elements, self._generator = posterior.graph, elements, generator
        definitions = [family for family in graph.families if isinstance(family, Definition)]
        wanted, drawn = np.zeros((2, graph.element_count), bool)
        wanted[elements] = True
        candidates = only(graph, (*definitions, *posterior.later))
        self._graph = only(graph, pruned(candidates, wanted, None)[0].families)
        read = {variable.node for variable in graph.variables_among(elements)}
        for family in self._graph.families:
            if isinstance(family, Draw):
                drawn[defined_elements(family)] = True
            read.update(variables_read(body_of(family)))
        self._factors = [factor for factor in fit.factors if factor.variable.node in read]
        self.size = 1 + len(elements) + sum(factor.variable.size for factor in self._factors)
        self._centres, self._state = fit.form.centres, fit.numbers + fit.form.centres
        view = DensityView(self._graph, posterior.observed) if self._graph.families else None
        self._forward = view.forward(drawn) if view else None
        self._stream = streams(generator, 1)[0]

    def more(self, count: int) -> Floats:
        """[count, element]."""
        state, found = self._state, np.empty((count, len(self._elements)))
        drawn = [
            (f.variable.ids, f.draw(count, self._generator) + self._centres[f.variable.ids])
            for f in self._factors
        ]
        for row in range(count):
            for ids, numbers in drawn:
                state[ids] = numbers[row]
            if self._forward and self._forward(state, stream=self._stream) == -np.inf:
                raise_fault(self._graph, state)
                raise ModelError("a target is undefined for some values of what it depends on")
            found[row] = state[self._elements]
        return found
