"""Likelihood weighting as a default, for a small model whose prior is not far from its posterior.

Even weights alone would not show that. A likelihood can be level wherever the draws fall, and far
higher in a spike that none has hit. So each reading must fall away steadily from one peak of fixed
width, and all must be linear: then the way to any better fit is a slope that the weights show.
"""

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.distributions import Simple
from pgmlang.expr.build import gather
from pgmlang.expr.nodes import Apply, Check, Expr, Symbol
from pgmlang.graph.answers import Answer
from pgmlang.graph.families import Definition, Draw, Family, defined_elements
from pgmlang.inference.algorithm import Deferral, GivesWay, Request
from pgmlang.inference.context import Context
from pgmlang.inference.particles.direct import Ancestral, Source, declining
from pgmlang.inference.particles.trials import has_room, on_trial
from pgmlang.inference.problem import Problem, Step
from pgmlang.views.linear.forms import Expander, NotLinear

_MOST_UNKNOWN, _MOST_OBSERVED = 12, 30  # beyond these, the weights are hardly ever even
_MOST_DRAWS = 200_000  # which take about as long as chains do
# The laws of readings, each with the one argument that may be unknown.
_PEAKED = {"Normal": 0, "Cauchy": 0, "Laplace": 0, "StudentT": 1}
_PEAKED |= {"Bernoulli": 0, "Binomial": 1, "Poisson": 0}
# Not the likes of Gamma, which with a small shape puts all but every draw at 0.
_PRIORS = (
    *("Normal", "Cauchy", "Laplace", "StudentT", "LogNormal", "MvNormal"),
    *("HalfNormal", "HalfCauchy", "Exponential", "Uniform"),
)


class _FromPrior(Ancestral):
    def answer(self, source: Source, context: Context) -> Answer:
        def faultless(
            count: int, generator: np.random.Generator, watched: Ints
        ) -> tuple[Floats, Floats]:
            logs, recorded = source(count, generator, watched)
            if logs.min() == -np.inf:
                raise GivesWay
            return logs, recorded

        return on_trial(self, faultless, _MOST_DRAWS, context)


@declining
def propose_default(problem: Problem, request: Request) -> Step | str:
    graph, unknown = problem.core
    if len(problem.given.sometimes) or unknown[graph.weightless].any():
        return Deferral("some unknown has no prior to draw from")
    drawn = unknown & graph.elements_where(lambda variable: variable.role != "deterministic")
    if drawn.sum() > _MOST_UNKNOWN or (problem.observed & graph.defined).sum() > _MOST_OBSERVED:
        return Deferral("it is too large for draws from the prior to fit")
    expander = Expander({v.node for v in graph.variables_among(np.flatnonzero(unknown))})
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
