"""Metropolis proposals drawn afresh from the prior, which reach modes and states that small steps
cannot."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats, Ints
from pgmlang.codegen.natives import invoke
from pgmlang.codegen.variates import exponential
from pgmlang.graph.families import Draw, defined_elements
from pgmlang.inference.sampling.blocks import Block, Move, function_at, move_kernel
from pgmlang.inference.sampling.posterior import Posterior, elements_defined, only
from pgmlang.views.density.view import DensityView

_TRIES, _TRIED, _ACCEPTED = range(3)  # in `marks`
_QUIET_WINDOWS = 3  # until a chain has settled, even an absurd draw would beat its state
_MOST_TRIES = 16  # in a sweep
_RARE = 300  # tries to an acceptance
_WANTED = 0.25  # acceptances in a sweep


def wholly_drawn(posterior: Posterior) -> Bools:
    """The free elements that a law can be asked for."""
    drawn = np.zeros_like(posterior.free)
    for draw in (family for family in posterior.graph.families if isinstance(family, Draw)):
        ids = defined_elements(draw)
        drawn[ids[posterior.free[ids].all(axis=1)]] = True
    return drawn


class Restarts(Block):
    """`summed` draws the variables that the other blocks sum out, and so leave unset.

    A `needed` block is the only way between some states, so its acceptances are reported.
    """

    algorithm = ""

    def __init__(self, posterior: Posterior, summed: tuple[Draw, ...], needed: bool) -> None:
        drawn, self.needed = wholly_drawn(posterior), needed
        self.functions = [posterior.view.forward(drawn, reweighs=True)]
        if summed:
            view = DensityView(only(posterior.graph, summed), posterior.observed)
            self.functions.append(view.forward(elements_defined(posterior.graph, summed)))
        self.ints = np.array([len(summed), posterior.graph.element_count])
        self.steps = 2 * sum(function.steps for function in self.functions)
        self.reason = f"{posterior.names(drawn)} also by proposals from the prior"

    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        memory = np.zeros(len(state) + max(function.work_size for function in self.functions))
        steps, marks = np.array([self.steps / 2]), np.zeros(3, np.int64)
        return _Restarting(
            _restart, tuple(self.functions), steps, self.ints, memory, marks, needed=self.needed
        )


@dataclass(eq=False)
class _Restarting(Move):
    """It tries as often as pays.

    Rare acceptances are worth many tries only once a second warm-up shows that chains are stuck.
    """

    needed: bool = field(kw_only=True)
    windows: int = 0
    warm_ups: int = 0

    def tune(self, state: Floats, last: bool) -> None:
        self.windows += 1
        tried, accepted = self.marks[_TRIED:]
        tries = min(np.ceil(_WANTED * (tried + _RARE) / (accepted + 1)), _MOST_TRIES)
        if last:
            if tried > _RARE * (accepted + 1) and not (self.needed or (self.warm_ups and accepted)):
                tries = min(accepted, 1)
            self.marks[:], self.warm_ups = (tries, 0, 0), self.warm_ups + 1
        elif self.windows >= _QUIET_WINDOWS:
            self.marks[_TRIES] = tries

    def counts(self) -> dict[str, float]:
        return {"restarts": self.marks[_ACCEPTED]} if self.needed else {}


@move_kernel
def _restart(
    functions: Any,
    steps: Floats,
    ints: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    if not marks[_TRIES]:
        return 0.0
    forward, size = function_at(functions, 0), ints[1]
    offer, work = memory[:size], memory[size:]
    if ints[0]:
        invoke(function_at(functions, 1), state, work, work, work, stream, 0)
    weight = invoke(forward, state, work, work, work, stream, 1)
    for element in range(size):
        offer[element] = state[element]
    for _ in range(marks[_TRIES]):
        offered = invoke(forward, offer, work, work, work, stream, 0)
        if offered > weight - exponential(stream):
            weight = offered
            marks[_ACCEPTED] += 1
            for element in range(size):
                state[element] = offer[element]
    marks[_TRIED] += marks[_TRIES]
    return float(steps[0] * (marks[_TRIES] + 1))
