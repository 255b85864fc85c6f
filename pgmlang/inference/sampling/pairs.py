"""Metropolis steps of two whole numbers at once, which can keep to a constraint on both."""

from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats, Ints
from pgmlang.codegen.natives import invoke
from pgmlang.codegen.variates import exponential, uniform
from pgmlang.inference.sampling.blocks import Block, Move, function_at, move_kernel
from pgmlang.inference.sampling.posterior import Posterior
from pgmlang.inference.sampling.sites import Sites, stepped_state

_PROPOSALS = 16  # in a sweep; each costs a pass over the whole density


class PairMetropolis(Block):
    algorithm = "metropolis"

    def __init__(self, posterior: Posterior, chosen: Bools) -> None:
        self.sites, self.density = Sites(posterior.graph, chosen), posterior.view.log_density
        self.steps = (_PROPOSALS + 2) * self.density.steps
        self.reason = f"{posterior.names(chosen)} by Metropolis steps, two elements at a time"

    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        sites, work = self.sites, np.zeros(self.density.work_size)
        ints = np.concatenate([sites.elements, sites.firsts, sites.counts])
        return Move(_visit_pairs, (self.density,), np.append(sites.numbers, self.steps), ints, work)


@move_kernel
def _shift(site: int, numbers: Floats, layout: Ints, state: Floats, stream: Array) -> None:
    """Up or down by a few states, most often by one."""
    sites = len(layout) // 3
    element, first, count = layout[site], layout[sites + site], layout[2 * sites + site]
    step = np.ceil(exponential(stream)) * (1 if uniform(stream) < 0.5 else -1)
    old = state[element]
    state[element] = stepped_state(numbers, first, count, old, step) if count > 0 else old + step


@move_kernel
def _visit_pairs(
    functions: Any,
    numbers: Floats,
    layout: Ints,
    work: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    density, sites = function_at(functions, 0), len(layout) // 3
    before = invoke(density, state, work, work, work, stream, 0)
    for _ in range(_PROPOSALS):
        one, other = int(uniform(stream) * sites), int(uniform(stream) * sites)
        old_one, old_other = state[layout[one]], state[layout[other]]
        _shift(one, numbers, layout, state, stream)
        if other != one:
            _shift(other, numbers, layout, state, stream)
        after = invoke(density, state, work, work, work, stream, 0)
        if after > before - exponential(stream):
            before = after
        else:
            state[layout[one]], state[layout[other]] = old_one, old_other
    invoke(density, state, work, work, work, stream, 0)
    return float(numbers[-1])
