"""One chain: the sweep over its moves, with no Python between iterations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pgmlang.base.arrays import NO_INTS, Array, Floats, Ints
from pgmlang.base.kernel import kernel, policy
from pgmlang.codegen.variates import streams
from pgmlang.inference.context import Context
from pgmlang.inference.sampling.blocks import Block, Program, run_move
from pgmlang.inference.sampling.tally import Tally

_STEPS_BETWEEN_CHECKPOINTS = 1e8
_MOST_RECORDED = 1 << 17  # numbers at a time
_FIRST_WINDOW = 10


def windows(warmup: int) -> list[int]:
    """Lengths that grow by half, and then a short one in which only step sizes are tuned."""
    closing = warmup // 6
    lengths, left, length = [], warmup - closing, _FIRST_WINDOW
    while left:
        lengths.append(length if left >= 2.5 * length else left)
        left, length = left - lengths[-1], length * 3 // 2
    return [*lengths, closing]


class Chain:
    """A state and a move for each block, with random numbers of its own."""

    def __init__(
        self, blocks: Sequence[Block], state: Floats, generator: np.random.Generator
    ) -> None:
        self.state = state
        self.stream = streams(generator, 1)[0]
        self.moves = [block.start(state, generator) for block in blocks]
        self.warmed = 0  # sweeps
        self.steps = 0.0  # the operations so far
        self.sweep_steps = sum(block.steps for block in blocks) + 1.0
        self._compiled = not policy.interprets(np.inf)
        self._program = Program(self.moves, self._compiled)

    def warm_up(self, sweeps: int, context: Context, seconds: float = np.inf) -> None:
        """It is cut short after about `seconds`."""
        *growing, closing = windows(sweeps)
        left = context.seconds_left() if seconds < np.inf else 0.0
        for length in growing:
            if not self._window(length, context, left - 0.8 * seconds, last=False):
                break
        self._window(closing, context, left - seconds, last=True)

    def _window(self, length: int, context: Context, seconds_to_leave: float, last: bool) -> bool:
        while length and context.seconds_left() > seconds_to_leave:
            length -= len(self.advance(length, NO_INTS, warming=True))
            context.checkpoint()
        for move in self.moves:
            move.tune(self.state, last)
        return not length

    def sample(self, sweeps: int, tally: Tally, context: Context) -> None:
        """Go on until the tally has this many draws."""
        elements = tally.watch.elements
        most = min(_MOST_RECORDED, context.budget.memory // 256) // max(len(elements), 1) + 1
        while tally.draws < sweeps:
            tally.add(self.advance(min(sweeps - tally.draws, most), elements, warming=False))
            context.checkpoint()

    def advance(self, sweeps: int, elements: Ints, warming: bool) -> Floats:
        """Some elements after each sweep. It stops early once it is time for a checkpoint."""
        recorded = np.empty((sweeps, len(elements)))
        beside = self.moves[-1].memory if self.moves else self.state
        given = self._program.rows, self.state, beside, self.stream, warming, elements, recorded
        done, steps = _sweep.sized(np.inf)(*given)
        self.steps += steps
        self.warmed += done * warming
        self.sweep_steps = steps / done
        return recorded[:done]


@kernel
def _sweep(
    moves: Any,
    state: Floats,
    beside: Floats,
    stream: Array,
    warming: bool,
    elements: Ints,
    recorded: Floats,
) -> tuple[int, float]:
    done, steps = 0, 0.0
    while done < len(recorded) and steps < _STEPS_BETWEEN_CHECKPOINTS:
        for position in range(len(moves)):
            steps += run_move(moves, position, state, stream, warming)
        for column in range(len(elements)):
            element = elements[column]
            recorded[done, column] = state[element] if element >= 0 else beside[-1 - element]
        done, steps = done + 1, steps + 10 * len(elements) + 20
    return done, steps
