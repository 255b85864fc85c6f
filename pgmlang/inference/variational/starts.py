"""Starting points, each with its symmetries broken by a random generator."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.distributions.exponential import DIRICHLET
from pgmlang.expr.build import constant
from pgmlang.expr.evaluate import value_of
from pgmlang.graph.families import Draw
from pgmlang.inference.variational.approximation import Approximation
from pgmlang.inference.variational.factors import Factor, Finite, Improper, Natural
from pgmlang.inference.variational.pooling import Pooled

_SOFT_SWEEPS = 40
_UNDER_A_CURVE = 1e-2  # the sd of a value that may be scaled up, and then put in an exponent


def start(
    fit: Approximation, generator: np.random.Generator, clustered: bool, jitter: float = 1.0
) -> None:
    """From the priors. If `clustered`, finite variables begin from the data instead."""
    for curve in fit.form.curves:
        fit.moments |= {leaf: np.zeros(leaf.shape) for leaf in curve.leaves}
    for factor in fit.factors:
        fit.moments |= factor.set(_neutral(factor))
    for factor in sorted(fit.factors, key=lambda factor: factor.variable.first):
        if not isinstance(factor, Finite):
            _from_prior(fit, factor)
            if factor.unknown.is_gaussian:
                _scatter(fit, factor, generator, jitter)
    fit.fit_curves()
    sparse = [f for f in fit.factors if f.unknown.family is DIRICHLET and f.natural[0].min() < 0]
    for factor in fit.factors:
        if isinstance(factor, Finite):
            fit.moments |= factor.set(_seeds(fit, factor, generator, clustered, jitter))
    fit.fit_curves()
    if sparse and any(isinstance(factor, Finite) for factor in fit.factors):
        _sweep_softly(fit, sparse)


def _sweep_softly(fit: Approximation, sparse: list[Factor]) -> None:
    """A Dirichlet concentration under 1 all but rules out a state that starts with no counts, as
    a word in a topic. Half a count more makes each state's pull about its mean share instead."""
    reserve = fit.context.seconds_left() / 2
    for _ in range(_SOFT_SWEEPS):
        for factor in fit.factors:
            if factor in sparse:
                fit.moments |= factor.set([counts + 0.5 for counts in fit.slopes(factor.leaves)])
            else:
                fit.update(factor)
        if fit.context.seconds_left() < reserve:
            return
        fit.context.checkpoint()


def _neutral(factor: Factor) -> list[Floats]:
    """A member of middling size, whatever the model says."""
    natural = [np.zeros(leaf.shape) for leaf in factor.leaves]
    if not isinstance(factor, Finite):
        family, own = factor.unknown.family, factor.variable.shape[factor.unknown.draw_axes :]
        size = own[0] if own else 1
        by_rank: tuple[Callable[[int], object], ...] = (lambda size: size + 1.0), np.ones, np.eye
        arguments = [constant(by_rank[p.rank](size)) for p in family.distribution.parameters]
        for sums, parameter in zip(natural, family.natural(*arguments), strict=False):
            sums += value_of(parameter)
    return natural


def _from_prior(fit: Approximation, factor: Factor) -> None:
    laws = [
        statement
        for statement in fit.form.view.statements(factor.variable)
        if isinstance(statement, Draw) and statement.variable is factor.variable
    ]
    with suppress(Improper):
        fit.moments |= factor.set(fit.slopes(factor.leaves, lambda term: term.source in laws))


def _scatter(
    fit: Approximation, factor: Factor, generator: np.random.Generator, jitter: float
) -> None:
    """No wider than 1, since a vague prior's variance would shrink whatever it multiplies to 0."""
    mean, sd = factor.summary()
    curved = any(factor.variable in curve.variables for curve in fit.form.curves)
    sd = np.where(sd > 0, np.minimum(sd, _UNDER_A_CURVE if curved else 1.0), 1.0)
    mean = np.where(fit.form.centres[factor.variable.ids], 0.0, mean)
    mean = mean + jitter * sd * generator.normal(size=sd.shape)
    natural = [np.zeros(leaf.shape) for leaf in factor.leaves]
    natural[0] += mean / sd**2
    squares = -0.5 / sd**2
    natural[1] += squares[..., None] * np.eye(sd.shape[-1]) if factor.unknown.rank else squares
    fit.moments |= factor.set(natural)


def _seeds(
    fit: Approximation,
    factor: Finite,
    generator: np.random.Generator,
    clustered: bool,
    jitter: float,
) -> Natural:
    features, pooled = fit.features[factor], isinstance(factor, Pooled)
    if clustered and features.width > 1:
        weights = features.seeds(factor.states, generator)
        if pooled:
            return [weights]
        logs = features.logs(weights).reshape(factor.leaves[0].shape)
        return [logs, *(np.zeros(leaf.shape) for leaf in factor.leaves[1:])]
    logs, *pairs = fit.slopes(factor.leaves)
    if pooled:
        return [logs + jitter * features.noise(factor.states, generator)]
    return [logs + jitter * generator.gumbel(size=logs.shape), *pairs]
