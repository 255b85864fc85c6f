"""Blocks that move continuous elements together, and what they learn in the warm-up."""

import math

import numpy as np

from pgmlang.base.arrays import Bools, Floats, join, starts_of
from pgmlang.base.kernel import Kernel, policy
from pgmlang.codegen.function import NO_STREAM
from pgmlang.graph.families import Definition
from pgmlang.inference.sampling import nuts
from pgmlang.inference.sampling.blocks import Block, Move, function_table
from pgmlang.inference.sampling.metric import fit_metric
from pgmlang.inference.sampling.pooling import Pooling
from pgmlang.inference.sampling.posterior import Posterior, elements_defined, padded
from pgmlang.views.density.view import DensityView

_MOST_HISTORY = 1 << 21  # numbers
_MOST_DIRECTIONS = 64
_LARGEST_STRETCHED = 2000  # coordinates
_CAREFUL = 0.9, 0.97, 0.995  # the acceptance to aim at after divergences
_FIRST_DEPTH = 5  # while the metric is still poor, long trajectories are wasted


class Together(Block):
    kernel: Kernel[..., float]
    acceptance: float
    method: str

    def __init__(self, posterior: Posterior, chosen: Bools) -> None:
        self.pooling = pooling = Pooling(posterior.graph, chosen)
        graph, count = pooling.graph, pooling.graph.element_count
        view = DensityView(graph, padded(posterior.observed, count))
        self.gradient = gradient = view.gradient(padded(chosen, count), pooling.effects)
        self.functions = gradient.function, gradient.inverse
        self.chosen = chosen
        self.size = size = gradient.size
        definitions = (f for f in posterior.graph.families if isinstance(f, Definition))
        shared = np.flatnonzero(posterior.free | elements_defined(posterior.graph, definitions))
        recorded = join([shared, pooling.ids[3]])
        self.width = 2 * size + len(recorded)  # of a row of the history
        rows = int(np.clip(_MOST_HISTORY // self.width, 16, 400))
        self.most_directions = min(size, _MOST_DIRECTIONS) * (size <= _LARGEST_STRETCHED)
        work = max(function.work_size for function in self.functions)
        parts = [count, work, self.most_directions * (size + 1), rows * self.width]
        *places, self.room = starts_of(np.array([nuts.NUMBERS + nuts.ROWS * size, *parts]))[1:]
        self.layout = join([np.array([size, len(shared), rows, *places]), recorded])
        # The columns of the history that hold each effect's coordinate and its value.
        order = gradient.elements.argsort()
        self.coordinates = order[gradient.elements.searchsorted(pooling.ids[0], sorter=order)]
        self.values = 2 * size + shared.searchsorted(pooling.ids[0])
        self.steps_each = gradient.function.steps + 10 * size + 100
        self.steps = self.steps_each * (12 if self.kernel is nuts.no_u_turn else 2)
        self.reason = f"{posterior.names(chosen)} together by {self.method}"
        if pooling.effects.any():
            self.reason += f", with {posterior.names(pooling.effects)} non-centred as needed"

    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        return _Adapting(self, state)

    def own_state(self, state: Floats) -> Floats:
        """A chain's state, and after it the first settings of the pooled effects."""
        own = np.append(state, np.zeros(self.pooling.graph.element_count - len(state)))
        with np.errstate(all="ignore"):
            self.pooling.prepare(own)
        return own


class Nuts(Together):
    algorithm, method, warmup = "hmc", "the No-U-Turn sampler", 250
    kernel, acceptance = nuts.no_u_turn, 0.8


class RandomWalk(Together):
    algorithm, method, warmup = "metropolis", "an adaptive random walk", 3000
    kernel, acceptance = nuts.random_walk, 0.3


class _Adapting(Move):
    def __init__(self, block: Together, state: Floats) -> None:
        memory, marks = np.zeros(block.room), np.zeros(nuts.MARKS, np.int64)
        super().__init__(
            block.kernel, block.functions, ints=block.layout, memory=memory, marks=marks
        )
        self.block, places = block, block.layout[nuts.OWN_STATE : nuts.RECORDED]
        rows, self.own, _, directions, history = np.split(memory, places)
        self.scales = rows[nuts.NUMBERS :].reshape(nuts.ROWS, block.size)[nuts.SCALES]
        self.directions = directions.reshape(-1, block.size + 1)
        self.history = history.reshape(-1, block.width)
        self.own[:] = block.own_state(state)
        self.history[0, 2 * block.size :] = self.own[block.layout[nuts.RECORDED :]]
        self._replay(self.history[:1])
        pull = np.abs(self.history[0, block.size : 2 * block.size])
        self.scales[:] = 1 / np.sqrt(np.fmax(pull, 1))
        memory[[nuts.STEP, nuts.ACCEPTANCE_WANTED]] = 0.25, block.acceptance
        memory[nuts.STEPS_EACH], marks[nuts.DEPTH] = block.steps_each, _FIRST_DEPTH

    def _replay(self, history: Floats) -> None:
        table = function_table(self.functions, not policy.interprets(np.inf))
        nuts.replay.sized(np.inf)(table, self.ints, self.memory, history, NO_STREAM)
        self.marks[nuts.FRESH] = 0

    def tune(self, state: Floats, last: bool) -> None:
        memory, marks = self.memory, self.marks
        if count := marks[nuts.WARMED]:
            if last:
                memory[nuts.STEP] = math.exp(memory[nuts.LOG_STEP_SUM] / count)
            elif count >= 5:
                with np.errstate(all="ignore"):
                    self._reshape(self.history[:count])
        marks[nuts.DEPTH] = nuts.DEEPEST if last else min(marks[nuts.DEPTH] + 1, nuts.DEEPEST)
        marks[nuts.WARMED :] = memory[nuts.LOG_STEP_SUM] = 0

    def _reshape(self, history: Floats) -> None:
        block, size = self.block, self.block.size
        if effects := len(block.values):
            surplus = history[:, block.coordinates] + history[:, size + block.coordinates]
            block.pooling.learn(self.own, history[:, block.values], history[:, -effects:], surplus)
            self._replay(history)
            history = history[~np.isnan(history[:, 0])]
        if len(history):
            positions, gradients = history[:, :size], history[:, size : 2 * size]
            most = block.most_directions if len(history) >= min(2 * size, 30) else 0
            self.scales[:], directions = fit_metric(positions, gradients, self.scales, most)
            self.directions[: len(directions)], self.marks[nuts.RANK] = directions, len(directions)
        self.memory[nuts.STEP] = max(self.memory[nuts.STEP], 0.05)

    def counts(self) -> dict[str, float]:
        if self.kernel is not nuts.no_u_turn:
            return {}
        return {
            "divergences": self.marks[nuts.DIVERGENCES],
            "gradients": self.marks[nuts.GRADIENTS],
        }

    def take_care(self) -> bool:
        higher = [share for share in _CAREFUL if share > self.memory[nuts.ACCEPTANCE_WANTED]]
        if not higher or self.kernel is not nuts.no_u_turn:
            return False
        self.memory[nuts.ACCEPTANCE_WANTED] = higher[0]
        return True
