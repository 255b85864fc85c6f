"""Adds to a sweep the moves that cross between regions which its own blocks stay within."""

from dataclasses import replace

import numpy as np

from pgmlang.base.arrays import Bools
from pgmlang.distributions import Simple
from pgmlang.graph.families import Draw
from pgmlang.inference.sampling.posterior import Posterior, elements_defined
from pgmlang.inference.sampling.restarts import Restarts, wholly_drawn
from pgmlang.inference.sampling.sites import SiteMetropolis
from pgmlang.inference.sampling.step import Sweep
from pgmlang.inference.sampling.traits import behind, constrained, scalars

# Beyond these counts of elements, a draw from the prior is all but never accepted.
_MOST_UNKNOWN, _MOST_OBSERVED = 24, 100


def with_crossings(sweep: Sweep, posterior: Posterior) -> Sweep:
    """`posterior` is the one before anything was summed out."""
    blocks = list(sweep.blocks)
    if (angles := _angles(sweep.posterior)).any():
        blocks.append(SiteMetropolis(sweep.posterior, angles, turning=True))
    small = posterior.free.sum() <= _MOST_UNKNOWN and _observations(posterior) <= _MOST_OBSERVED
    needed = not small and _may_be_cut_off(posterior)
    if (small or needed) and wholly_drawn(posterior).any():
        later = sweep.posterior.later[: len(sweep.integrated or ())]
        blocks.append(Restarts(posterior, tuple(f for f in later if isinstance(f, Draw)), needed))
    return replace(sweep, blocks=blocks)


def _draws(posterior: Posterior) -> list[Draw]:
    return [family for family in posterior.graph.families if isinstance(family, Draw)]


def _observations(posterior: Posterior) -> int:
    return int((posterior.observed & elements_defined(posterior.graph, _draws(posterior))).sum())


def _angles(posterior: Posterior) -> Bools:
    """The unknown angles and their means, whose mass may lie at both ends of their range."""
    circular = [
        root
        for draw in _draws(posterior)
        if isinstance(draw.law, Simple) and draw.law.distribution.turn
        for root in (draw.variable.node, draw.law.canonical[0])
    ]
    return behind(posterior, circular) & posterior.continuous & scalars(posterior)


def _may_be_cut_off(posterior: Posterior) -> bool:
    """Whether a finite model's laws hold zeros, as shown by a state chosen at random.

    Its chains start from the prior, and so may all start on the same side of those zeros.
    """
    variables = posterior.graph.variables_among(np.flatnonzero(posterior.free))
    if not all(v.domain.finite for v in variables) or constrained(posterior).any():
        return False
    numbers, generator = posterior.graph.data.copy(), np.random.default_rng(0)
    for variable in posterior.graph.variables:
        if variable.domain.finite:
            gaps = variable.ids[np.isnan(numbers[variable.ids])]
            numbers[gaps] = generator.choice(variable.domain.numbers, len(gaps))
    return posterior.view.log_density(posterior.view.state(numbers)) == -np.inf
