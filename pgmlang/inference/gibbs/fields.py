"""Gibbs over tables as moves. The state holds the position of each node."""

from dataclasses import replace
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints, starts_of
from pgmlang.codegen.variates import exponential, uniform
from pgmlang.inference.gibbs.buckets import Buckets, draw_blocks
from pgmlang.inference.gibbs.packing import packed, part
from pgmlang.inference.optimisation.sweep import local_costs, sweep_nodes
from pgmlang.inference.sampling.blocks import Block, Move, move_kernel
from pgmlang.views.pairwise.field import Arcs, Cliques, Edges, Field

_ROTATING_SHARE = 1 / 32  # of the sweeps


class Sites(Block):
    """The sweep of `icm` and `annealing`, at a temperature of 1."""

    algorithm = "gibbs"
    reason = "each variable is drawn given the others"
    proposes = False

    def __init__(self, field: Field, *more: Ints) -> None:
        edges, self._count = field.couplings.edges, field.count
        self.steps = 3 * field.work + 10 * field.count
        reals = (
            np.array([self.steps, 1.0, self.proposes]),
            field.unary.ravel(),
            edges.weight,
            edges.costs,
        )
        self._reals, self._most = np.concatenate(reals), len(field.unary)
        self._ints = packed(
            starts_of(np.array(list(map(len, reals)))),
            edges.sizes, edges.first, edges.second, edges.start,
            *field.couplings.arcs, *field.couplings.cliques, *more,
        )  # fmt: skip

    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        memory, marks = np.zeros(self._count + self._most), np.zeros(self._count, np.int64)
        return Move(_update_sites, (), self._reals, self._ints, memory, marks)


class MetropolisSites(Sites):
    algorithm = "metropolis"
    reason = "each variable is offered a state at random"
    proposes = True


class Rotations(Sites):
    """Now and then, offers every node of a connected piece the state some places further on.

    Single sites hardly ever cross between the phases of an ordered field, and chains that all
    fell into the same one would seem to have converged.
    """

    def __init__(self, field: Field, piece_of: Ints, algorithm: str) -> None:
        """A node whose piece is negative stays. No term on several nodes may be infinite."""
        members = np.flatnonzero(piece_of >= 0)
        members = members[piece_of[members].argsort(kind="stable")]
        sizes = np.unique(piece_of[members], return_counts=True)[1]
        super().__init__(field, members, starts_of(sizes))
        self.algorithm, self.steps = algorithm, _ROTATING_SHARE * self.steps

    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        return replace(super().start(state, generator), kernel=_rotate)


class Tied(Block):
    """Blocks of nodes, each drawn exactly. A block that is `alone` has no neighbours that move."""

    algorithm = "gibbs"
    reason = "tied variables are drawn together"

    def __init__(self, buckets: Buckets, logs: Floats, alone: bool = False) -> None:
        self.alone = alone
        self.buckets, self.logs, self.steps = buckets, logs, buckets.steps

    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        memory = np.append(self.logs, np.zeros(self.buckets.room))
        marks = np.array([1, not self.alone])  # whether the messages are stale: now, and later
        return Move(_update_blocks, (), np.array([self.steps]), self.buckets.ints, memory, marks)


@move_kernel
def _unpacked(reals: Floats, ints: Ints, count: int) -> tuple[Floats, Edges, Arcs, Cliques]:
    at = part(ints, 0)
    weight, costs = reals[at[2] : at[3]], reals[at[3] :]
    edges = Edges(part(ints, 1), part(ints, 2), part(ints, 3), weight, part(ints, 4), costs)  # type: ignore[arg-type]
    arcs = Arcs(part(ints, 5), part(ints, 6), part(ints, 7), part(ints, 8))  # type: ignore[arg-type]
    cliques = Cliques(
        part(ints, 9), part(ints, 10), part(ints, 11), part(ints, 12),
        part(ints, 13), part(ints, 14), part(ints, 15),
    )  # fmt: skip
    return reals[at[1] : at[2]].reshape((-1, count)), edges, arcs, cliques


@move_kernel
def _update_sites(
    functions: Any,
    reals: Floats,
    ints: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    count = len(state)
    unary, edges, arcs, cliques = _unpacked(reals, ints, count)
    for node in range(count):
        marks[node], memory[node] = int(state[node]), uniform(stream)
    uniforms = memory[:count].reshape((1, count))
    states: Any = marks  # wider than the states of `icm`, which makes no difference
    energies = memory[count:]
    if reals[2]:
        for node in range(count):
            local_costs(unary, edges, arcs, cliques, states, node, energies)
            offered = int(memory[node] * edges.sizes[node])
            if energies[offered] < energies[states[node]] + exponential(stream):
                states[node] = offered
    else:
        sweep_nodes(unary, edges, arcs, cliques, states, reals[1:2], uniforms, energies)
    for node in range(count):
        state[node] = marks[node]
    return float(reals[0])


@move_kernel
def _rotate(
    functions: Any,
    reals: Floats,
    ints: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    if uniform(stream) >= _ROTATING_SHARE:
        return 0.0
    unary, edges, arcs, cliques = _unpacked(reals, ints, len(state))
    members, starts = part(ints, 16), part(ints, 17)
    states: Any = marks
    for node in range(len(state)):
        states[node] = int(state[node])
    for piece in range(len(starts) - 1):
        # A shift and its reverse are equally likely, as the Metropolis rule needs.
        shift = (1 + int(uniform(stream) * (len(unary) - 1))) * (1 if uniform(stream) < 0.5 else -1)
        rise = 0.0
        for node in members[starts[piece] : starts[piece + 1]]:
            local_costs(unary, edges, arcs, cliques, states, node, memory)
            shifted = (states[node] + shift) % int(edges.sizes[node])
            rise += memory[shifted] - memory[states[node]]
            states[node] = shifted
        if rise < exponential(stream):
            for node in members[starts[piece] : starts[piece + 1]]:
                state[node] = states[node]
    return float(reals[0])


@move_kernel
def _update_blocks(
    functions: Any,
    reals: Floats,
    ints: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    draw_blocks(ints, memory, state, stream, marks[0] != 0)
    marks[0] = marks[1]
    return float(reals[0])
