"""Likelihood weighting as a default, for a small model whose prior is not far from its posterior.

Even weights alone would not show that. A likelihood can be level wherever the draws fall, and far
higher in a spike that none has hit. So each reading must have one peak of fixed width, which puts a
ceiling on the weights. Once they add up to many times that, no region with much of the posterior
can have gone unseen.
"""

import math
from dataclasses import replace

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.base.errors import Error
from pgmlang.distributions import Simple
from pgmlang.expr.build import apply, gather
from pgmlang.expr.evaluate import DTYPES, Rows
from pgmlang.expr.nodes import Apply, Check, Expr, Symbol
from pgmlang.graph.answers import Answer
from pgmlang.graph.families import Definition, Draw, Family, defined_elements, restricted
from pgmlang.inference.algorithm import Deferral, GivesWay, Request
from pgmlang.inference.context import Context
from pgmlang.inference.particles.direct import Ancestral, declining
from pgmlang.inference.particles.trials import has_room, on_trial
from pgmlang.inference.problem import Problem, Step
from pgmlang.views.linear.forms import Expander, NotLinear

_MOST_UNKNOWN, _MOST_OBSERVED = 12, 30  # beyond these, the weights are hardly ever even
_MOST_DRAWS = 200_000  # which take about as long as chains do
_CEILINGS = 30  # a region with a tenth of the posterior is then due three draws at the least
# The laws of readings, each with the one argument that may be unknown.
_PEAKED = {"Normal": 0, "Cauchy": 0, "Laplace": 0, "StudentT": 1}
_PEAKED |= {"Bernoulli": 0, "Binomial": 1, "Poisson": 0}
# Not the likes of Gamma, which with a small shape puts all but every draw at 0.
_PRIORS = (
    *("Normal", "Cauchy", "Laplace", "StudentT", "LogNormal", "MvNormal"),
    *("HalfNormal", "HalfCauchy", "Exponential", "Uniform"),
)


class _FromPrior(Ancestral):
    def run(self, numbers: Floats, context: Context) -> Answer:
        source = self.source(numbers)

        def faultless(
            count: int, generator: np.random.Generator, watched: Ints
        ) -> tuple[Floats, Floats]:
            logs, recorded = source(count, generator, watched)
            if logs.min() == -np.inf:
                raise GivesWay
            return logs, recorded

        try:
            least = math.log(_CEILINGS) + self._log_ceiling(numbers)
        except Error:  # the successor names the fault
            raise GivesWay from None
        return on_trial(self, faultless, _MOST_DRAWS, context, least)

    def _log_ceiling(self, numbers: Floats) -> float:
        """The weight of a draw that puts every reading at its peak."""
        graph, known, total = self.problem.core[0], self.problem.numbers(numbers), 0.0
        filled = np.nan_to_num(known)
        values: dict[Expr, Array] = {
            v.node: filled[v.ids][None].astype(DTYPES[v.node.kind]) for v in graph.variables
        }
        expander = _expander_of(self.problem)
        for family in graph.families:
            if not isinstance(family, Draw):
                continue
            if (seen := np.asarray(~np.isnan(known[defined_elements(family)]).all(axis=1))).any():
                peak = _at_its_peak(restricted(family, seen), expander)
                total += Rows(values).expand(peak.plate).column(peak.log_weight).sum()
        return total


def _at_its_peak(family: Draw, expander: Expander) -> Draw:
    """With the unknown argument, if there is one, at its best for each reading."""
    law = family.law
    assert isinstance(law, Simple)
    if not any(map(expander.unknown_in, law.arguments)):
        return family
    name, arguments = law.distribution.name, list(law.canonical)
    reading = 1.0 * gather(family.variable.node, family.indices)
    if name == "Binomial":
        reading = reading / apply("max", arguments[0], 1)
    arguments[_PEAKED[name]] = reading
    names = tuple(parameter.name for parameter in law.distribution.parameters)
    return replace(family, law=replace(law, names=names, arguments=tuple(arguments)))


def _expander_of(problem: Problem) -> Expander:
    graph, unknown = problem.core
    return Expander({v.node for v in graph.variables_among(np.flatnonzero(unknown))})


@declining
def propose_default(problem: Problem, request: Request) -> Step | str:
    graph, unknown = problem.core
    if len(problem.given.sometimes) or unknown[graph.weightless].any():
        return Deferral("some unknown has no prior to draw from")
    drawn = unknown & graph.elements_where(lambda variable: variable.role != "deterministic")
    if drawn.sum() > _MOST_UNKNOWN or (problem.observed & graph.defined).sum() > _MOST_OBSERVED:
        return Deferral("it is too large for draws from the prior to fit")
    expander = _expander_of(problem)
    if not all(_is_plain(family, problem, expander) for family in graph.families):
        return Deferral("draws from the prior could miss a narrow peak")
    reason = "each variable is drawn given its parents, and the evidence weighs the draws"
    step = _FromPrior(problem, request, reason, problem.core)
    step.estimate.tentative = True
    return step if has_room(step, request.budget.memory) else Deferral("its draws do not fit")


def _is_plain(family: Family, problem: Problem, expander: Expander) -> bool:
    if isinstance(family, Definition):
        seen = problem.observed[family.variable.ids].any()
        return not seen and _is_linear(family.value, expander)
    if not (isinstance(family, Draw) and isinstance(law := family.law, Simple)):
        return False
    name, observed = law.distribution.name, problem.observed[defined_elements(family)]
    if not observed.all() and name not in _PRIORS:
        return False
    arguments = list(law.arguments)
    if observed.any():
        if [
            at
            for at, a in enumerate(arguments)
            if expander.unknown_in(a) and at != _PEAKED.get(name)
        ]:
            return False
        arguments = [_unlinked(argument) if law.discrete else argument for argument in arguments]
    return all(_is_linear(argument, expander) for argument in arguments)


def _unlinked(node: Expr) -> Expr:
    while isinstance(node, Check):
        node = node.value
    is_link = isinstance(node, Apply) and node.name in ("exp", "logistic", "normal_cdf")
    return node.children[0] if is_link else node


def _is_linear(node: Expr, expander: Expander) -> bool:
    try:
        expander.linear(gather(node, [Symbol("", size) for size in node.shape]))
    except NotLinear:
        return False
    return True
