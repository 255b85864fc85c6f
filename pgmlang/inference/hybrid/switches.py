"""Moves finite elements under the density that is left once an integral is taken."""

from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats, Ints
from pgmlang.codegen.natives import invoke
from pgmlang.codegen.variates import uniform
from pgmlang.inference.gibbs.packing import packed, part
from pgmlang.inference.hybrid.integrals import Integral, centre, log_integral
from pgmlang.inference.sampling.blocks import Block, Move, function_at, move_kernel
from pgmlang.inference.sampling.posterior import Posterior
from pgmlang.inference.sampling.sites import Sites, listed_state, stepped_state
from pgmlang.views.density.view import DensityView

_FEW_STATES = 8
_MOST_TRIES = 200


class Switches(Block):
    """Each element is offered another state, and then two of its variable's an exchange.

    The integral's block must follow, since this leaves the integrated variables stale.
    """

    algorithm = "collapsed_gibbs"

    def __init__(self, posterior: Posterior, integral: Integral, chosen: Bools) -> None:
        sites, density = (
            Sites(posterior.graph, chosen),
            DensityView(integral.rest, posterior.observed),
        )
        self._functions = density.log_density, integral.block.function
        self._room = int(integral.regions[-1])
        each = density.log_density.steps + integral.block.steps
        self.steps = 2 * each * len(sites.elements)
        fellows = (sites.firsts.searchsorted(sites.firsts, side) for side in ("left", "right"))
        self._ints = packed(integral.ints, sites.elements, sites.firsts, sites.counts, *fellows)
        self._reals = np.append(sites.numbers, self.steps)
        self.reason = f"{posterior.names(chosen)} by changes and exchanges of states"

    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        memory = np.zeros(self._room + self._functions[0].work_size)
        return Move(_visit, self._functions, self._reals, self._ints, memory)


@move_kernel
def other_state(numbers: Floats, first: int, count: int, old: float, stream: Array) -> float:
    """A symmetric offer. It is `old` if a step would leave the states."""
    if count > _FEW_STATES and uniform(stream) < 0.5:
        return stepped_state(numbers, first, count, old, 1.0 if uniform(stream) < 0.5 else -1.0)
    new = old
    while new == old and count > 1:
        new = listed_state(numbers, first, count, stream)
    return new


@move_kernel
def accepts(height: float, offered: float, stream: Array) -> bool:
    """By Barker's rule, which for two states is the exact conditional."""
    odds = np.exp(min(height - offered, 700.0))
    return bool(offered > -np.inf and uniform(stream) * (1 + odds) < 1)


@move_kernel
def _height(functions: Any, integral: Ints, memory: Floats, state: Floats, stream: Array) -> float:
    work = memory[part(integral, 0)[-1] :]
    rest = invoke(function_at(functions, 0), state, work, work, work, stream, 0)
    if rest == -np.inf:
        return rest
    return rest + log_integral(function_at(functions, 1), integral, memory, state, stream)


@move_kernel
def _visit(
    functions: Any,
    numbers: Floats,
    ints: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    integral, elements, firsts, counts = part(ints, 0), part(ints, 1), part(ints, 2), part(ints, 3)
    first_fellow, last_fellow = part(ints, 4), part(ints, 5)
    centre(function_at(functions, 1), integral, memory, state, stream)
    height = _height(functions, integral, memory, state, stream)
    for turn in range(2 * len(elements)):
        site = turn // 2
        element, partner = elements[site], elements[site]
        old = new = state[element]
        if turn % 2:
            # An exchange keeps the number of pairs that differ, so its reverse is as likely.
            first, fellows = first_fellow[site], last_fellow[site] - first_fellow[site]
            for _ in range(min(fellows, _MOST_TRIES)):
                element = elements[first + int(uniform(stream) * fellows)]
                partner = elements[first + int(uniform(stream) * fellows)]
                old, new = state[element], state[partner]
                if new != old:
                    break
        else:
            new = other_state(numbers, firsts[site], counts[site], old, stream)
        if new == old:
            continue
        state[partner], state[element] = old, new
        offered = _height(functions, integral, memory, state, stream)
        if accepts(height, offered, stream):
            height = offered
        else:
            state[partner], state[element] = new, old
    return float(numbers[-1])
