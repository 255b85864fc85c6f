"""Exact moments of unobserved draws that nothing reads, such as an HMM's gaps and forecasts.

Such a draw sums out to 1, so the rest of the model may be finite though the draw is not. Its mean
and variance are expectations over its parents.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pgmlang.base.arrays import Floats, Ints, join
from pgmlang.distributions.moments import mean_and_variance
from pgmlang.expr.build import gather, stack, substitute
from pgmlang.expr.nodes import Build, Data, Expr, Symbol, plate_symbols
from pgmlang.graph.answers import Answer, Marginal
from pgmlang.graph.dependencies import body_of, variables_read
from pgmlang.graph.families import Draw, Weight, defined_elements, rows_of
from pgmlang.graph.queries import Target, Targets
from pgmlang.inference.context import Context
from pgmlang.inference.problem import Problem, Step


@dataclass(frozen=True)
class _Prediction:
    """`step` expects each element's first two moments about `centre`, which saves digits."""

    elements: Ints
    centre: float
    step: Step


def with_predictions(problem: Problem, exact: Callable[[Problem], Step | None]) -> Step | None:
    """A step for a `marginal` with such targets, if `exact` has a step for each piece of it."""
    if problem.query.question != "marginal" or not problem.targets.untyped:
        return None
    families = problem.whole.families
    read = {node for family in families for node in variables_read(body_of(family))}
    leaves = {t.variable for t in problem.targets.untyped if t.variable.node not in read}
    leaves = {variable for variable in leaves if variable.role != "deterministic"}
    # With no finite parent there is nothing to gain, and a sampler gives quantiles too.
    if not leaves or not any(node.kind != "real" for node in read):
        return None
    others = Targets(target for target in problem.targets if target.variable not in leaves)
    query = replace(problem.query, targets=tuple(others) if problem.query.targets else ())
    query = query if len(others) else replace(query, question="evidence")
    rest = exact(replace(problem, query=query, targets=others))
    if rest is None:
        return None
    wanted = np.zeros(problem.graph.element_count, bool)
    for target in problem.targets:
        wanted[target.elements] = target.variable in leaves
    wanted &= ~problem.observed
    predictions = []
    for family in families:
        if isinstance(family, Weight) or family.variable not in leaves:
            continue
        elements = defined_elements(family)
        chosen = np.flatnonzero(wanted[elements].any(axis=1))
        if not len(chosen):
            continue
        seen = problem.graph.data[family.variable.ids]
        centre = float(np.nanmedian(seen)) if (seen == seen).any() else 0.0
        moments = isinstance(family, Draw) and _moments(family, chosen, centre)
        if not moments:
            return None
        query = replace(query, question="expect", targets=(), expression=moments, using=None)
        step = exact(replace(problem, query=query, targets=Targets(())))
        if step is None:
            return None
        predictions.append(_Prediction(elements[chosen, 0], centre, step))
        wanted[elements] = False
    return None if wanted.any() else _Predicting(problem, rest, predictions)


def _moments(draw: Draw, chosen: Ints, centre: float) -> Expr | None:
    """An array [row, moment] over the chosen rows."""
    moments = mean_and_variance(draw.law)
    if moments is None:
        return None
    rows, row, offset = rows_of(draw), Symbol("", len(chosen)), moments[0] - centre
    columns = {s: Data("", rows.column(s)[chosen]) for s in plate_symbols(draw.plate)}
    binding = {symbol: gather(column, [row]) for symbol, column in columns.items()}
    return Build(row, substitute(stack([offset, offset * offset + moments[1]]), binding))


class _Predicting(Step):
    def __init__(self, problem: Problem, rest: Step, predictions: Sequence[_Prediction]) -> None:
        self.problem, self.rest, self.predictions = problem, rest, predictions
        estimates = [step.estimate for step in self.parts()]
        self.estimate = replace(
            rest.estimate,
            seconds=sum(estimate.seconds for estimate in estimates),
            bytes=max(estimate.bytes for estimate in estimates),
        )

    def elements(self) -> Ints:
        return join([self.rest.elements(), *(each.elements for each in self.predictions)])

    def parts(self) -> list[Step]:
        return [self.rest, *(each.step for each in self.predictions)]

    def notes(self) -> list[str]:
        return ["draws that nothing reads get their moments from expectations over their parents"]

    def run(self, numbers: Floats, context: Context) -> Answer:
        answer, means = self.rest.run(numbers, context), self.problem.numbers(numbers)
        sds = np.zeros(len(means))
        for each in self.predictions:
            first, second = np.asarray(each.step.run(numbers, context).value).T
            unseen = np.isnan(means[each.elements])
            means[each.elements[unseen]] = each.centre + first[unseen]
            sds[each.elements[unseen]] = np.sqrt(np.maximum(second - first**2, 0))[unseen]

        def predicted(target: Target) -> Marginal:
            mean, sd = (whole[target.elements] for whole in (means, sds))
            return Marginal(target.axes, mean=mean, sd=sd)

        found = answer.marginals or {}
        answer.marginals = {
            name: found[name] if name in found else predicted(target)
            for name, target in self.problem.reported.items()
        }
        answer.algorithms = list(dict.fromkeys(step.estimate.algorithm for step in self.parts()))
        return answer
