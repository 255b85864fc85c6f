"""`variational_mcmc`: a deterministic fit offers blocks of new values, between local moves."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.base.errors import NotApplicable
from pgmlang.distributions import Law, Relabelled
from pgmlang.expr.build import gather
from pgmlang.expr.nodes import Data, Expr, Symbol
from pgmlang.graph.answers import Answer, Marginal
from pgmlang.graph.queries import Target, Targets, Using
from pgmlang.graph.variables import Variable
from pgmlang.inference.algorithm import Request
from pgmlang.inference.context import Context
from pgmlang.inference.hybrid.jumps import EVEN_SHARE, FromLaw, Jumps, Offer, local_moves
from pgmlang.inference.particles.slices import law_of
from pgmlang.inference.problem import Problem, Step
from pgmlang.inference.sampling.posterior import Posterior
from pgmlang.inference.sampling.step import ChainStep, Sweep, chain_step

_NAME = "variational_mcmc"
_FITS = "ep", "vmp", "mean_field"
_WIDENING = 1.5  # of each variance, since a fit that is too narrow never offers the tails
_MOST_CORRELATED = 24  # elements, up to which the whole of EP's Gaussian is one block
_MEMBERS = 4


def propose(problem: Problem, request: Request) -> Step | str:
    local = chain_step(problem, request, lambda posterior: Sweep(posterior, local_moves(posterior)))
    if not isinstance(local, ChainStep) or not local.sampler.posterior.free.any():
        return local
    if len(problem.given.sometimes):
        return "the rows of the batch differ in what they observe"
    reasons = []
    for name in _FITS:
        try:
            return _FitThenSample(local, request, name)
        except NotApplicable as refusal:
            reasons.append(f"{name} ({refusal.message.partition(': ')[2]})")
    return f"there is no fit to propose from, neither by {' nor by '.join(reasons)}"


class _FitThenSample(Step):
    def __init__(self, local: ChainStep, request: Request, fit: str) -> None:
        self.local, self.request, self.name = local, request, fit
        problem, posterior = local.problem, local.sampler.posterior
        self.variables = problem.graph.variables_among(np.flatnonzero(posterior.free))
        self.joint = (
            fit == "ep"
            and sum(variable.size for variable in self.variables) <= _MOST_CORRELATED
            and all(v.domain.kind == "real" and posterior.free[v.ids].all() for v in self.variables)
        )
        targets = tuple(map(Target.whole, self.variables))
        query = replace(
            problem.query,
            question="joint" if self.joint else "marginal",
            text="the fit",
            targets=targets,
            expression=None,
            using=Using(fit, {}),
        )
        assert request.plan
        self.fit = request.plan(
            replace(problem, query=query, targets=Targets(targets)), request.budget
        )
        self.estimate = replace(
            local.estimate,
            reason=f"jumps in blocks to draws from the fit of {fit}; {local.estimate.reason}",
            seconds=self.fit.estimate.seconds + 2 * local.estimate.seconds,
            bytes=self.fit.estimate.bytes + local.estimate.bytes,
        )

    def elements(self) -> Ints:
        return self.local.elements()

    def run(self, numbers: Floats, context: Context) -> Answer:
        offers = list(self._offers(self.fit.run(numbers, context)))

        def design(posterior: Posterior) -> Sweep:
            jumps = [Jumps(posterior, offers, _NAME, "")] if offers else []
            return Sweep(posterior, [*jumps, *self.local.sampler.sweep.blocks])

        answer = ChainStep(self.local.problem, self.request, design).run(numbers, context)
        answer.algorithms.append(self.name)
        return answer

    def _offers(self, fit: Answer) -> Iterator[Offer]:
        if fit.joint:
            ids = np.concatenate([variable.ids.ravel() for variable in self.variables])
            assert fit.joint.mean is not None and fit.joint.covariance is not None
            mean, covariance = fit.joint.mean, _WIDENING * fit.joint.covariance
            law = law_of("MvNormal", Data("", mean), Data("", covariance))
            yield FromLaw(ids[None, None], Symbol("", 1), Symbol("", 1), law)
            return
        for variable in self.variables:
            if offer := _in_blocks(variable, fit[variable.name], self.local.sampler.posterior):
                yield offer


def _in_blocks(variable: Variable, fit: Marginal, posterior: Posterior) -> Offer | None:
    """Runs of draws, each from the law of its kind that has the fit's moments."""
    kind = variable.domain.kind
    event = variable.shape[-1:] if kind == "simplex" else ()
    ids = variable.ids.reshape(-1, *event)
    unknown = np.flatnonzero(posterior.free[ids].reshape(len(ids), -1).all(axis=1))
    if not len(unknown) or (kind in ("int", "covariance") and not variable.domain.finite):
        return None
    width = min(_MEMBERS, len(unknown))
    firsts = np.minimum(np.arange(0, len(unknown), width), len(unknown) - width)
    table = unknown[firsts[:, None] + np.arange(width)]
    row, member = Symbol("", len(table)), Symbol("", width)

    def each(values: Array) -> Expr:
        return gather(Data("", np.ascontiguousarray(values[table])), [row, member])

    law: Law
    if fit.probs is not None:
        probs = fit.probs.reshape(len(ids), -1)
        probs = (1 - EVEN_SHARE) * probs + EVEN_SHARE / probs.shape[1]
        law = Relabelled(
            law_of("Categorical", each(probs)), variable.domain.numbers.astype(np.int64)
        )
        return FromLaw(ids[table], row, member, law)
    mean, variance = np.reshape(fit.mean, ids.shape), _WIDENING * np.reshape(fit.sd, ids.shape) ** 2
    with np.errstate(all="ignore"):
        weight = np.fmax(mean * (1 - mean) / variance - 1, 1.0)
        if kind == "simplex":
            law = law_of("Dirichlet", each(mean * weight.min(axis=1, keepdims=True)))
        elif kind == "probability":
            law = law_of("Beta", each(mean * weight), each((1 - mean) * weight))
        elif kind == "positive":
            law = law_of("Gamma", each(mean**2 / variance), each(mean / variance))
        else:
            law = law_of("Normal", each(mean), each(np.sqrt(variance)))
    return FromLaw(ids[table], row, member, law)
