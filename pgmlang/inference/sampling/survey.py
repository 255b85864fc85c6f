"""Looks for a posterior's modes before the chains start, and gives them leaps between those."""

from collections.abc import Collection, Sequence
from copy import copy
from functools import partial

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.inference.context import Context
from pgmlang.inference.sampling import nuts
from pgmlang.inference.sampling.blocks import Block, Move
from pgmlang.inference.sampling.chains import Start
from pgmlang.inference.sampling.hamiltonian import Together
from pgmlang.inference.sampling.modes import Mode, Modes, log_volumes
from pgmlang.inference.sampling.posterior import Posterior
from pgmlang.inference.sampling.traits import may_have_modes

_FEWEST_CLIMBS = 34  # one of which may find a mode of its own
_MOST_COORDINATES = 200


def surveyor_of(
    posterior: Posterior, blocks: Sequence[Block], integrated: Collection[str]
) -> Together | None:
    """The block that moves all that is not integrated, if a search for modes is called for."""
    first = next(iter(blocks), None)
    if not isinstance(first, Together) or first.size > _MOST_COORDINATES:
        return None
    others = np.flatnonzero(posterior.free & ~first.chosen[: len(posterior.free)])
    whole = all(v.name in integrated for v in posterior.graph.variables_among(others))
    return first if whole and may_have_modes(posterior) else None


def surveyed(
    block: Together, start: Start, context: Context
) -> tuple[Start | None, list[Block], dict[str, int]]:
    """Where chains should start if not anywhere, the blocks to add, and diagnostics.

    While modes may remain unseen there are no leaps, and every other chain starts anywhere, so that
    the chains' disagreement shows it.
    """
    generator, gradient = context.generator(7, 0), copy(block.gradient)
    gradient.function = block.functions[0]  # with whatever the block integrates out
    first = start(generator)
    own = block.own_state(first)
    modes = Modes(gradient, own, partial(start, generator), _FEWEST_CLIMBS, context)
    weighty = [mode for mode in modes.weighty if mode.is_level]
    if len(modes.found) < 2 or not weighty:
        return None, [], {}
    made = 0

    def near_a_mode(generator: np.random.Generator) -> Floats:
        nonlocal made
        mode, made = weighty[made % len(weighty)], made + 1
        if not modes.complete and not made % 2:
            return start(generator)
        for reach in (1.0, 0.0):
            offset = reach * mode.root @ generator.standard_normal(gradient.size)
            if gradient.at(own, mode.centre + offset)[0] > -np.inf:
                break
        return own[: len(first)].copy()

    leaps: list[Block] = [_Leaps(block, own, weighty)] if modes.complete and weighty[1:] else []
    return near_a_mode, leaps, {"modes": len(weighty)}


class _Leaps(Block):
    """The modes are in the coordinates that `block` has with the settings in `own`."""

    algorithm, reason, warmup = "", "", 0

    def __init__(self, block: Together, own: Floats, modes: Sequence[Mode]) -> None:
        self.block, self.own = block, own.copy()
        parts = ((log_volumes(m.root), m.centre, m.root, np.linalg.inv(m.root)) for m in modes)
        self.reals: Floats = np.concatenate([part for mode in parts for part in mode], axis=None)
        self.steps = 3 * block.steps_each + len(modes) * block.size**2

    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        block, marks = self.block, np.zeros(nuts.MARKS, np.int64)
        memory = np.zeros(block.layout[nuts.DIRECTIONS])
        memory[block.layout[nuts.OWN_STATE] : block.layout[nuts.WORK]] = self.own
        memory[nuts.STEPS_EACH] = self.steps
        return Move(nuts.leap, block.functions, self.reals, block.layout, memory, marks)
