"""Metropolis updates of one element at a time, each with a step that adapts."""

from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats, Ints
from pgmlang.codegen.natives import inner, invoke
from pgmlang.codegen.variates import exponential, normal, uniform
from pgmlang.graph.domain import RANKS
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.tables import Scopes
from pgmlang.inference.sampling.blocks import Block, Move, function_at, move_kernel
from pgmlang.inference.sampling.posterior import Posterior, within_turns

_REAL, _WHOLE = 0, -1  # in `counts`
_FEW_STATES = 8
_ACCEPTED = 0.44  # the best share in one dimension


class Sites:
    """The scalar elements among some. One with listed states has `counts` of `numbers` from
    `firsts` on."""

    def __init__(self, graph: FactorGraph, chosen: Bools) -> None:
        scalar = graph.elements_where(lambda variable: variable.domain.kind not in RANKS)
        self.elements = np.flatnonzero(chosen & scalar)
        self.scopes = Scopes(np.arange(len(self.elements) + 1), self.elements)
        self.firsts, self.counts = np.zeros((2, len(self.elements)), np.int64)
        self.numbers = np.zeros(0)
        for variable in graph.variables_among(self.elements):
            own = slice(
                *self.elements.searchsorted([variable.first, variable.first + variable.size])
            )
            unlisted = _REAL if variable.domain.number_kind == "real" else _WHOLE
            self.firsts[own] = len(self.numbers)
            self.counts[own] = len(variable.domain.states) or unlisted
            self.numbers = np.append(self.numbers, variable.domain.numbers)


class SiteMetropolis(Block):
    algorithm, warmup = "metropolis", 500

    def __init__(self, posterior: Posterior, chosen: Bools, turning: bool = False) -> None:
        """If `turning`, the elements are angles, and some steps add or take away a whole turn."""
        self.sites, self.turn = Sites(posterior.graph, chosen), 2 * np.pi * turning
        self.local = within_turns(posterior.view, posterior.free).local(self.sites.scopes)
        self.steps = 3 * self.local.steps * len(self.sites.elements)
        self.reason = f"{posterior.names(chosen)} by Metropolis steps, an element at a time"

    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        sites = self.sites
        ints = np.concatenate([sites.elements, sites.firsts, sites.counts])
        memory = np.append(np.ones(len(sites.elements)), np.zeros(self.local.work_size))
        reals, tuned = np.append(sites.numbers, [self.turn, self.steps]), np.zeros(1, np.int64)
        return Move(_visit_sites, (self.local,), reals, ints, memory, tuned)


@inner
def listed_state(numbers: Floats, first: int, count: int, stream: Array) -> float:
    return float(numbers[first + int(uniform(stream) * count)])


@move_kernel
def stepped_state(numbers: Floats, first: int, count: int, old: float, step: float) -> float:
    """The listed state `step` places on from `old`, or `old` itself if there is none."""
    low, high = 0, count - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if numbers[first + middle] < old else (low, middle)
    return float(numbers[first + low + int(step)]) if 0 <= low + step < count else old


@move_kernel
def _visit_sites(
    functions: Any,
    numbers: Floats,
    layout: Ints,
    memory: Floats,
    tuned: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    sites = len(layout) // 3
    local, work = function_at(functions, 0), memory[sites:]
    tuned[0] += 1
    for site in range(sites):
        element, first, count = layout[site], layout[sites + site], layout[2 * sites + site]
        old = state[element]
        # Now and then a far longer step, which may cross to another mode.
        leaps = uniform(stream) < (0.25 if count > 0 else 0.1)
        step = memory[site] * normal(stream) * (10.0 if leaps else 1.0)
        step = step if count == _REAL else np.rint(step + np.sign(step) / 2)
        if numbers[-2] and uniform(stream) < 0.5:
            new, leaps = old + step + numbers[-2] * (1 if uniform(stream) < 0.5 else -1), True
        elif count <= 0:
            new = old + step
        elif leaps or count <= _FEW_STATES:
            new = listed_state(numbers, first, count, stream)
        else:
            new = stepped_state(numbers, first, count, old, step)
        accepted = False
        if new != old:
            before = invoke(local, state, work, work, work, stream, site)
            state[element] = new
            after = invoke(local, state, work, work, work, stream, site)
            accepted = after > before - exponential(stream)
            if not accepted:
                state[element] = old
                invoke(local, state, work, work, work, stream, site)
        if warming and not leaps:
            gain = ((1.0 if accepted else 0.0) - _ACCEPTED) * min(1.0, 4 / np.sqrt(tuned[0]))
            least = 1e-300 if count == _REAL else 0.7
            memory[site] = min(max(memory[site] * np.exp(gain), least), 1e300)
    return float(numbers[-1])
