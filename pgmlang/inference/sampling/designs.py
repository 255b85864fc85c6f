"""Which blocks make up the sweep: for `hmc`, for `metropolis`, and when nobody says."""

import math
from functools import partial

import numpy as np

from pgmlang.base.arrays import Bools
from pgmlang.base.errors import NotApplicable
from pgmlang.distributions import Simple
from pgmlang.graph.families import Draw
from pgmlang.graph.variables import Variable
from pgmlang.inference.algorithm import Deferral, Request
from pgmlang.inference.gibbs.blocking import Blocking, conjugate_view_of
from pgmlang.inference.problem import Problem, Step
from pgmlang.inference.sampling.blocks import Block
from pgmlang.inference.sampling.crossings import with_crossings
from pgmlang.inference.sampling.hamiltonian import Nuts, RandomWalk
from pgmlang.inference.sampling.pairs import PairMetropolis
from pgmlang.inference.sampling.posterior import Posterior
from pgmlang.inference.sampling.sites import SiteMetropolis
from pgmlang.inference.sampling.step import Sweep, chain_step
from pgmlang.inference.sampling.summing import summed_out
from pgmlang.inference.sampling.traits import (
    behind,
    constrained,
    counted,
    may_have_modes,
    scalars,
    smooth_elements,
)

_SUMMED_BY_DEFAULT = 16  # states; with more, alternating costs less
_SUMMED_FOR_HMC = 256
_NORMALS = "Normal", "LogNormal", "MvNormal"
_MANY_EFFECTS = 25
_MANY_COORDINATES = 200  # beyond these, exact conditionals beat NUTS on a mixture
_WALLS_BORNE = 2  # elements under constraints, beyond which trajectories are cut too short
_WALLS_THAT_STALL = 8  # beyond these, the other elements need trajectories of their own
_WALKED_ALONE = 8  # coordinates, beyond which a random walk needs moves of single elements too


def propose_default(problem: Problem, request: Request) -> Step | str:
    return chain_step(problem, request, best_mix)


def propose_hmc(problem: Problem, request: Request) -> Step | str:
    graph, unknown = problem.core
    if all(v.domain.number_kind != "real" for v in graph.variables_among(np.flatnonzero(unknown))):
        return "it needs a continuous unknown to follow gradients in"
    return chain_step(problem, request, partial(_with_gradients, most_states=_SUMMED_FOR_HMC))


def propose_metropolis(problem: Problem, request: Request) -> Step | str:
    graph, unknown = problem.core
    if all(variable.domain.finite for variable in graph.variables_among(np.flatnonzero(unknown))):
        return Deferral("a finite model is sampled through its tables")
    return chain_step(problem, request, _metropolis)


def best_mix(posterior: Posterior) -> Sweep:
    """Exact conditionals where they are all there is and mix well; else NUTS.

    Gibbs sticks in the neck under a hierarchical scale. Over many effects that the data pin down
    there is no neck, and a short run shows whether that is so.
    """
    scales, fewest_effects = _scales(posterior)
    few = 0 < posterior.continuous.sum() <= _MANY_COORDINATES
    parted = few and (posterior.free == posterior.continuous).all() and may_have_modes(posterior)
    sliced = _lone_spreads(posterior) if scales.any() and not few else set()
    blocks = None if parted or fewest_effects < _MANY_EFFECTS else _conjugate(posterior, sliced)
    if blocks is None:
        return _with_gradients(posterior)
    if not scales.any():
        return with_crossings(Sweep(posterior, blocks), posterior)
    return Sweep(posterior, blocks, suspects=np.flatnonzero(scales), otherwise=_with_gradients)


def _with_gradients(posterior: Posterior, most_states: int = _SUMMED_BY_DEFAULT) -> Sweep:
    sweep, smooth = _hamiltonian(posterior, most_states), smooth_elements(posterior)
    walled = smooth & scalars(posterior) & constrained(posterior)
    if walled.sum() > _WALLS_BORNE:
        sweep.blocks = [*sweep.blocks, *one_by_one(sweep.posterior, walled)]
    if walled.sum() > _WALLS_THAT_STALL and (smooth & ~walled).any():
        sweep.blocks = [*sweep.blocks, Nuts(sweep.posterior, smooth & ~walled)]
    return with_crossings(sweep, posterior)


def _scales(posterior: Posterior) -> tuple[Bools, float]:
    """The unknowns that scale other unknowns, and the fewest of those there are to each."""
    scales, fewest = np.zeros_like(posterior.free), np.inf
    for draw in (family for family in posterior.graph.families if isinstance(family, Draw)):
        effects = posterior.free[draw.variable.ids].sum() * (draw.variable.role == "var")
        if effects and isinstance(draw.law, Simple) and draw.law.distribution.name in _NORMALS:
            own = behind(posterior, [draw.law.arguments[-1]]) & posterior.continuous
            if own.any():
                count = own.sum() if draw.law.arguments[-1].free else math.prod(draw.law.shape)
                scales, fewest = scales | own, min(fewest, effects / count)
    return scales, fewest


def _lone_spreads(posterior: Posterior) -> set[Variable]:
    """The scalars behind the spreads of Normals. A slice through one costs a few sweeps' time,
    where a trajectory through many effects costs dozens.
    """
    laws = (family.law for family in posterior.graph.families if isinstance(family, Draw))
    normals = (law for law in laws if isinstance(law, Simple) and law.distribution.name == "Normal")
    read = behind(posterior, [law.arguments[-1] for law in normals]) & posterior.continuous
    return {v for v in posterior.graph.variables_among(np.flatnonzero(read)) if v.size == 1}


def _conjugate(posterior: Posterior, sliced: set[Variable]) -> list[Block] | None:
    """Only `sliced` may lack an exact conditional.

    Not for a small mixture, whose labels are better summed out.
    """
    listed = posterior.graph.elements_where(
        lambda v: 0 < len(v.domain.states) <= _SUMMED_BY_DEFAULT
    )
    if 0 < posterior.continuous.sum() <= _MANY_COORDINATES and (listed & posterior.free).any():
        return None
    try:
        view = posterior.view.derived(conjugate_view_of)
        unknown = posterior.graph.variables_among(np.flatnonzero(posterior.free))
        # A variable that is not conjugate is most often low in a hierarchy, and so written late.
        if any(view.conditional(v).others for v in reversed(unknown) if v not in sliced):
            return None
        blocking = Blocking(posterior.view, posterior.free)
        return blocking.blocks() if sliced.issuperset(blocking.left) else None
    except NotApplicable:
        return None


def _hamiltonian(posterior: Posterior, most_states: int) -> Sweep:
    """NUTS where the density is smooth, once the finite variables that can be are summed out."""
    smooth = smooth_elements(posterior)
    if not smooth.any():
        return Sweep(posterior, one_by_one(posterior, posterior.free))
    posterior, summed = summed_out(posterior, most_states, posterior.free)
    blocks = [Nuts(posterior, smooth), *one_by_one(posterior, posterior.free & ~smooth)]
    return Sweep(posterior, blocks, summed or None)


def one_by_one(posterior: Posterior, chosen: Bools) -> list[Block]:
    if not chosen.any():
        return []
    if (chosen & counted(posterior)).any():
        return _stepwise(posterior, chosen)
    try:
        return Blocking(posterior.view, chosen).blocks()
    except NotApplicable:
        return _stepwise(posterior, chosen)


def _stepwise(posterior: Posterior, chosen: Bools) -> list[Block]:
    """Where pairs too leave states cut off, the chains' different starts will show it."""
    tied = chosen & ~posterior.continuous & (constrained(posterior) | counted(posterior))
    pairs = [PairMetropolis(posterior, tied)] if tied.sum() > 1 else []
    return [SiteMetropolis(posterior, chosen), *pairs] if chosen.any() else []


def _metropolis(posterior: Posterior) -> Sweep:
    continuous = posterior.continuous
    blocks: list[Block] = [RandomWalk(posterior, continuous)] if continuous.any() else []
    single = posterior.free & scalars(posterior)
    if continuous.sum() <= _WALKED_ALONE:
        single &= ~continuous
    return with_crossings(Sweep(posterior, blocks + _stepwise(posterior, single)), posterior)
