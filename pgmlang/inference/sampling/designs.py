"""Which blocks make up the sweep: for `hmc`, for `metropolis`, and when nobody says."""

from collections.abc import Iterator

import numpy as np

from pgmlang.base.arrays import Bools
from pgmlang.base.errors import NotApplicable
from pgmlang.expr.nodes import Apply, Check, Expr, Random
from pgmlang.graph.dependencies import variables_read
from pgmlang.graph.families import Definition, Draw, Family, Weight
from pgmlang.inference.algorithm import Deferral, Request
from pgmlang.inference.gibbs.blocking import Blocking
from pgmlang.inference.problem import Problem, Step
from pgmlang.inference.sampling.blocks import Block
from pgmlang.inference.sampling.hamiltonian import Nuts, RandomWalk
from pgmlang.inference.sampling.posterior import Posterior
from pgmlang.inference.sampling.sites import SiteMetropolis
from pgmlang.inference.sampling.step import Sweep, chain_step
from pgmlang.inference.sampling.summing import summed_out
from pgmlang.views.density.coordinates import RANKS

_STEPPED = ("lt", "le", "gt", "ge", "eq", "ne", "floor", "floordiv", "mod")
_SUMMED_BY_DEFAULT = 16  # states; with more, alternating costs less
_SUMMED_FOR_HMC = 256
_WALKED_ALONE = 8  # coordinates, beyond which a random walk needs moves of single elements too


def propose_default(problem: Problem, request: Request) -> Step | str:
    return chain_step(problem, request, _best_mix)


def propose_hmc(problem: Problem, request: Request) -> Step | str:
    graph, unknown = problem.core
    if all(v.domain.number_kind != "real" for v in graph.variables_among(np.flatnonzero(unknown))):
        return "it needs a continuous unknown to follow gradients in"
    return chain_step(problem, request, lambda posterior: _hamiltonian(posterior, _SUMMED_FOR_HMC))


def propose_metropolis(problem: Problem, request: Request) -> Step | str:
    graph, unknown = problem.core
    if all(variable.domain.finite for variable in graph.variables_among(np.flatnonzero(unknown))):
        return Deferral("a finite model is sampled through its tables")
    return chain_step(problem, request, _metropolis)


def _best_mix(posterior: Posterior) -> Sweep:
    return _hamiltonian(posterior, _SUMMED_BY_DEFAULT)


def _hamiltonian(posterior: Posterior, most_states: int) -> Sweep:
    """NUTS where the density is smooth, once the finite variables that can be are summed out."""
    smooth = _smooth(posterior)
    if not smooth.any():
        return Sweep(posterior, _one_by_one(posterior, posterior.free))
    posterior, summed = summed_out(posterior, most_states, posterior.free)
    blocks = [Nuts(posterior, smooth), *_one_by_one(posterior, posterior.free & ~smooth)]
    return Sweep(posterior, blocks, summed or None)


def _one_by_one(posterior: Posterior, chosen: Bools) -> list[Block]:
    if not chosen.any():
        return []
    try:
        return Blocking(posterior.view, chosen).blocks()
    except NotApplicable:  # the chains' different starts will show whether states are cut off
        return [SiteMetropolis(posterior, chosen)]


def _metropolis(posterior: Posterior) -> Sweep:
    continuous = posterior.continuous
    blocks: list[Block] = [RandomWalk(posterior, continuous)] if continuous.any() else []
    single = posterior.free & _scalars(posterior)
    if continuous.sum() <= _WALKED_ALONE:
        single &= ~continuous
    return Sweep(posterior, blocks + ([SiteMetropolis(posterior, single)] if single.any() else []))


def _scalars(posterior: Posterior) -> Bools:
    return posterior.graph.elements_where(lambda variable: variable.domain.kind not in RANKS)


def _smooth(posterior: Posterior) -> Bools:
    """The continuous elements, less the scalars at which the density jumps."""
    families = posterior.graph.families
    jumping: set[Random] = set()
    for root in (root for family in families for root in _written(family)):
        for node in _unchecked(root):
            if isinstance(node, Apply) and node.name in _STEPPED:
                reals = (child for child in node.children if child.kind == "real")
                jumping.update(variable for child in reals for variable in variables_read(child))
    definitions = [family for family in families if isinstance(family, Definition)]
    while True:
        causes = {
            v for f in definitions if f.variable.node in jumping for v in variables_read(f.value)
        }
        if causes <= jumping:
            break
        jumping |= causes
    rough = posterior.graph.elements_where(lambda variable: variable.node in jumping)
    return posterior.continuous & ~(rough & _scalars(posterior))


def _written(family: Family) -> list[Expr]:
    """The expressions of a statement, without the tests that its law adds."""
    if isinstance(family, Draw):
        return [argument for argument, _ in family.law.arguments_and_ranks()]
    return [] if isinstance(family, Weight) and family.statement == "require" else [family.value]


def _unchecked(root: Expr) -> Iterator[Expr]:
    """The nodes that read a variable, apart from those that only look for faults."""
    pending, seen = [root], {root}
    while pending:
        node = pending.pop()
        yield node
        children = [node.value] if isinstance(node, Check) else node.children
        fresh = {child for child in children if child.random} - seen
        pending += fresh
        seen |= fresh
