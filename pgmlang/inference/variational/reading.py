"""Answers from a fitted approximation: in closed form where there is one, and else from draws."""

import numpy as np

from pgmlang.base.arrays import Array, Floats
from pgmlang.base.errors import ModelError
from pgmlang.codegen.variates import streams
from pgmlang.distributions.exponential import SQUARE, VALUE
from pgmlang.expr.build import gather, loop_over
from pgmlang.expr.evaluate import DTYPES, Rows
from pgmlang.expr.nodes import Expr, Symbol
from pgmlang.graph.answers import Answer, Marginal
from pgmlang.graph.families import Definition, Draw, defined_elements
from pgmlang.graph.queries import Target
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
from pgmlang.views.density.view import DensityView

_NUMBERS_AT_ONCE = 1 << 21
_NUMBERS_IN_ALL = 100_000_000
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
            return Answer(value=value if value.ndim else value.item())
        if query.question != "marginal":
            return self._from_draws()
        targets = self.problem.reported
        direct = {
            n: self._marginal(t) for n, t in targets.items() if self._settled[t.elements].any()
        }
        if all(self._settled[target.elements].all() for target in targets.values()):
            return Answer(
                marginals={n: direct.get(n) or self._marginal(t) for n, t in targets.items()}
            )
        answer = self._from_draws()
        drawn = answer.marginals or {}
        answer.marginals = {n: self._mixed(t, drawn[n], direct.get(n)) for n, t in targets.items()}
        return answer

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

    def _mixed(self, target: Target, drawn: Marginal, direct: Marginal | None) -> Marginal:
        """Draws serve only the elements that have no factor."""
        settled = self._settled[target.elements]
        if direct is None:
            return drawn
        if direct.probs is not None and drawn.probs is not None:
            direct.probs = np.where(settled[..., None], direct.probs, drawn.probs)
            return direct
        mean, sd = np.where(settled, (direct.mean, direct.sd), (drawn.mean, drawn.sd))
        return Marginal(target.axes, mean=mean, sd=sd)

    def _expectation(self, expression: Expr) -> Floats | None:
        """If it is a polynomial in the moments of independent draws."""
        view, variables = self.fit.form.view, self.fit.form.graph.variables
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

    def _from_draws(self) -> Answer:
        query, size = self.problem.query, self.problem.graph.element_count
        count = min(max(_NUMBERS_IN_ALL // size, _LEAST_DRAWS), _MOST_DRAWS)
        count = query.draws if query.question == "sample" else count
        readout, generator = Readout(self.problem), self.context.generator(0, 1)
        tally = Tally(readout.watch, self.context.budget.memory)
        complete, step = (
            _Completion(self.problem, self.posterior, generator),
            _NUMBERS_AT_ONCE // size + 1,
        )
        for done in range(0, count, step):
            states = complete(self.fit.draw(min(step, count - done), generator))
            tally.add(states[:, readout.watch.elements], None)
        answer = readout.answer(Summary([tally]), generator)
        answer.diagnostics["draws"] = count
        return answer


class _Completion:
    """Defines and draws what the query needs, and no evidence reads."""

    def __init__(
        self, problem: Problem, posterior: Posterior, generator: np.random.Generator
    ) -> None:
        graph = posterior.graph
        definitions = [family for family in graph.families if isinstance(family, Definition)]
        wanted, drawn = np.zeros((2, graph.element_count), bool)
        wanted[problem.targets.elements] = True
        candidates = only(graph, (*definitions, *posterior.later))
        self.graph = only(graph, pruned(candidates, wanted, problem.query.expression)[0].families)
        for family in self.graph.families:
            drawn[defined_elements(family)] = isinstance(family, Draw)
        view = DensityView(self.graph, posterior.observed) if self.graph.families else None
        self._forward, self._stream = view and view.forward(drawn), streams(generator, 1)[0]

    def __call__(self, states: Floats) -> Floats:
        for state in states if self._forward else ():
            if self._forward and self._forward(state, stream=self._stream) == -np.inf:
                raise_fault(self.graph, state)
                raise ModelError("a target is undefined for some values of what it depends on")
        return states
