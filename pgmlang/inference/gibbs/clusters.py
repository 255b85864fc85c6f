"""Swendsen and Wang's update: join neighbours by random bonds, and redraw each cluster whole."""

from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.codegen.variates import categorical, uniform
from pgmlang.inference.gibbs.buckets import exponentiate
from pgmlang.inference.gibbs.packing import packed, part
from pgmlang.inference.gibbs.potts import Potts
from pgmlang.inference.gibbs.ties import unite
from pgmlang.inference.sampling.blocks import Block, Move, move_kernel


class Clusters(Block):
    algorithm = "swendsen_wang"
    reason = "clusters of bonded neighbours are redrawn whole"

    def __init__(self, potts: Potts) -> None:
        self._count, self._most = potts.unary.shape
        self.steps = 12.0 * len(potts.first) + 8.0 * potts.unary.size
        # A negative chance is of a bond between neighbours that differ.
        chances = -np.sign(potts.coupling) * np.expm1(-np.abs(potts.coupling))
        self._reals = np.concatenate([[self.steps], chances, -potts.unary.ravel()])
        self._ints = packed(potts.first, potts.second, potts.sizes)

    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        memory, marks = np.zeros(self._count * self._most), np.zeros(2 * self._count, np.int64)
        return Move(_update, (), self._reals, self._ints, memory, marks)


@move_kernel
def _update(
    functions: Any,
    reals: Floats,
    ints: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    """A cluster's states all move on by one shift, which keeps its bonds of either sign."""
    first, second, sizes = part(ints, 0), part(ints, 1), part(ints, 2)
    chances, logs, most = reals[1:], reals[1 + len(first) :], len(memory) // len(sizes)
    leaders, shifts = marks[: len(sizes)], marks[len(sizes) :]
    for node in range(len(sizes)):
        leaders[node] = node
    for edge in range(len(first)):
        chance = chances[edge] if state[first[edge]] == state[second[edge]] else -chances[edge]
        if uniform(stream) < chance:
            unite(leaders, first[edge], second[edge])
    for node in range(len(sizes)):
        leader = leaders[node] = leaders[leaders[node]]  # each leader comes before its followers
        position = int(state[node])
        for shift in range(sizes[node]):
            so_far = memory[leader * most + shift] if leader != node else 0.0
            memory[leader * most + shift] = so_far + logs[node * most + position]
            position = position + 1 if position + 1 < sizes[node] else 0
    for node in range(len(sizes)):
        if leaders[node] == node:
            exponentiate(memory[node * most :], sizes[node])
            shifts[node] = categorical(stream, memory[node * most :], sizes[node])
        moved = state[node] + shifts[leaders[node]]
        state[node] = moved if moved < sizes[node] else moved - sizes[node]
    return float(reals[0])
