"""The particle filter. Its variants differ in what a particle carries and in how it is proposed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.base.errors import ImpossibleEvidence, NotConverged
from pgmlang.codegen.lanes import LANES
from pgmlang.codegen.variates import streams
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.variables import Variable
from pgmlang.inference.context import Context
from pgmlang.inference.filters.engine import Filter, Reader
from pgmlang.inference.particles.cloud import Cloud, carry, reweigh, stratified, systematic
from pgmlang.inference.particles.layout import Layout
from pgmlang.inference.particles.lineage import Lineage
from pgmlang.inference.particles.program import Program, Setting
from pgmlang.inference.particles.slices import plain_slice
from pgmlang.inference.particles.split import Part, keys_of
from pgmlang.inference.particles.summaries import Recorder
from pgmlang.inference.particles.unscented import Guide
from pgmlang.inference.particles.writing import BLOCK
from pgmlang.views.chain import Block, Chain, Slice

FEWEST_EFFECTIVE = 10  # particles; with fewer the weights have collapsed
FEWEST_FOUNDERS = 20  # values of a static variable that is sampled
MORE_PARTICLES = "ask for more particles"
_WORK_AT_ONCE = 5e6  # particle steps between checkpoints


class Collapse(NotConverged):
    """No particle has any weight left."""


@dataclass(frozen=True)
class Design:
    """All that makes a filter but the number of its particles."""

    chain: Chain
    graph: FactorGraph
    parts: Sequence[Part] = ()
    children: int = 1  # the most settings of finite cells that a step tries rather than draws
    guided: bool = False
    threshold: float = 0.5  # the share of effective particles below which they are resampled
    online: bool = False

    def switches(self, layout: Layout) -> tuple[list[int], Floats]:
        """The cells that are tried, and their numbers as [cell, setting]."""
        kind, cells = layout.slice, []
        options: list[Floats] = []
        for term in kind.terms:
            if term.law and term.defined == [term.target]:
                number = term.defined[0].first
                numbers = kind.cells[number].variable.domain.numbers
                count = math.prod(len(each) for each in (*options, numbers))
                if (
                    number not in layout.integrated
                    and 1 < count <= self.children
                    and len(numbers) > 1
                ):
                    cells.append(number)
                    options.append(numbers)
        settings = np.array(np.meshgrid(*options, indexing="ij"))
        return cells, settings.reshape(len(cells), math.prod(map(len, options)))

    @cached_property
    def sampled(self) -> list[Variable]:
        """The variables of which some part is not integrated."""
        integrated = {key for part in self.parts for key in part.keys}
        kinds = [plain_slice(self.chain, kind) for kind in self.chain.slices]
        lawful = {
            k.cells[n.first].variable for k in kinds for t in k.terms if t.law for n in t.defined
        }
        drawn = (v for v in self.chain.hidden if v.role != "deterministic" or v in lawful)
        return [variable for variable in drawn if keys_of(self.chain, [variable]) - integrated]

    @cached_property
    def lasting(self) -> list[Variable]:
        """The static variables that are sampled, and so can only lose variety."""
        return [variable for variable in self.sampled if self.chain.tracks[variable].static]


class _Move:
    """One kind of step after another."""

    def __init__(self, filter: "ParticleFilter", before: Layout | None, layout: Layout) -> None:
        self.switches, settings = filter.design.switches(layout)
        self.children = settings.shape[1]
        self.draws = len(layout.sampled) > len(self.switches)
        self.settings = settings.repeat(filter.particles, axis=1)
        self.parents = np.tile(np.arange(filter.particles), self.children)
        self.weights = np.full(len(self.parents), 1 / filter.particles)
        self.program = Program(filter.setting, before, layout, self.switches)
        self.guide = Guide(self.program, before) if filter.design.guided else None
        kalman = self.program.kalman
        self.copied = np.setdiff1d(np.arange(self.program.rows), kalman.new.rows if kalman else ())
        each = 20 + self.program.function.steps / BLOCK + 2 * self.program.rows
        self.work = self.children * each + (kalman.work if kalman else 0) + 1000 * bool(self.guide)


class ParticleFilter(Filter[Cloud]):
    def __init__(self, design: Design, particles: int) -> None:
        super().__init__(design.chain)
        self.design, self.particles = design, particles
        self._layouts: dict[Slice, Layout] = {}
        self._moves: dict[tuple[Layout | None, Slice], _Move] = {}
        tried = (design.switches(self.layout(kind))[1].shape[1] for kind in self.chain.slices)
        children = design.children if design.online else max(tried)
        # Rows whose length is a power of two would fight over the same lines of the cache.
        columns = LANES * math.ceil(particles * children / LANES) + 8
        self.setting = Setting(design.graph, particles, columns)
        self.steps_at_once = max(
            1, int(_WORK_AT_ONCE / (particles + 2000) / (1 + 10 * len(design.parts)))
        )

    @cached_property
    def _even(self) -> Floats:
        """Not made while planning, which may yet find that the particles do not fit."""
        return np.full(self.particles, 1 / self.particles)

    def layout(self, kind: Slice) -> Layout:
        if kind not in self._layouts:
            plain = plain_slice(self.chain, kind)
            self._layouts[kind] = Layout(plain, self.design.parts, self.chain.targets)
        return self._layouts[kind]

    def move(self, before: Layout | None, kind: Slice) -> _Move:
        if (before, kind) not in self._moves:
            self._moves[before, kind] = _Move(self, before, self.layout(kind))
        return self._moves[before, kind]

    def start(self, context: Context) -> Cloud:
        blocks = streams(context.generator(0), 1 + math.ceil(self.setting.columns / BLOCK))
        lineage = Lineage.of(self.particles)
        return Cloud(None, np.zeros((0, 0)), self._even, lineage, blocks, self.particles)

    def advance(self, belief: Cloud, block: Block, context: Context) -> tuple[Cloud, float, Reader]:
        cloud, total = belief._replace(streams=belief.streams.copy()), 0.0
        steps, online = len(block.kinds), self.design.online
        recorders = {v: Recorder(self.chain, v, steps, online) for v in self.chain.targets}
        for step, (kind, frame) in enumerate(zip(block.kinds.tolist(), block.frames, strict=True)):
            cloud, log_weight = self.step(cloud, block.slices[kind], frame, context)
            total += log_weight
            assert cloud.layout
            for recorder in recorders.values():
                recorder.record(step, cloud.layout, cloud.numbers, cloud.weights)
        return cloud, total, lambda variable: recorders[variable].summary()

    def step(
        self, cloud: Cloud, kind: Slice, frame: Floats, context: Context
    ) -> tuple[Cloud, float]:
        """The next cloud and the log weight that the step adds. It uses up the cloud's streams."""
        move, particles = self.move(cloud.layout, kind), self.particles
        program, weights, lineage, parents = move.program, cloud.weights, cloud.lineage, None
        lineage = lineage.shuffled() if move.draws else lineage
        worn = cloud.size < self.design.threshold * particles or not kind.inherited
        if weights is not self._even and (worn or move.switches):
            parents, weights = np.empty(particles, np.int64), self._even
            systematic.sized(2 * particles)(cloud.weights, cloud.streams[0], parents)
            lineage = lineage.handed_down(cloud.weights, parents)
        origins = move.parents if parents is None else parents
        if move.switches:
            origins, weights = (
                move.parents if parents is None else parents[move.parents],
                move.weights,
            )
        numbers = self.copied(
            program.rows, cloud.numbers, program.sources, origins, program.targets
        )
        self._propose(move, numbers, weights, frame, cloud.streams, context)
        before, weights = weights, np.empty(len(origins))
        logs = numbers[program.layout.log_weight]
        log_weight, size = reweigh.sized(5 * len(weights))(before, logs, weights)
        if not log_weight > -math.inf:
            self._fail(program, numbers, frame, cloud.steps)
        if move.switches:
            numbers, chosen, shares = self._select(move, numbers, weights, frame, cloud.streams[0])
            weights, lineage = self._even, lineage.handed_down(shares, chosen)
            size = 1 / float(np.square(shares).sum())
            parents = chosen if parents is None else parents[chosen]
        return Cloud(
            program.layout, numbers, weights, lineage, cloud.streams, size,
            min(cloud.worst, (size, cloud.steps)), cloud.steps + 1,
            cloud.resamplings + (parents is not None), parents,
        ), log_weight  # fmt: skip

    def copied(self, rows: int, old: Floats, sources: Ints, parents: Ints, targets: Ints) -> Floats:
        """A new array, with some rows of these particles in it."""
        numbers = np.empty((rows, self.setting.columns))
        carry.sized(len(sources) * len(parents))(old, sources, parents, numbers, targets)
        return numbers

    def _propose(
        self,
        move: _Move,
        numbers: Floats,
        weights: Floats,
        frame: Floats,
        blocks: Array,
        context: Context,
    ) -> None:
        program, count = move.program, len(move.parents)
        if move.switches:
            numbers[move.switches, :count] = move.settings
        program.run(numbers, count, frame, blocks, context)
        if move.guide:
            move.guide.redraw(numbers, weights, frame, blocks, context)
        if program.kalman:
            program.kalman.weigh(
                numbers, count, frame, program.layout.log_weight, not move.switches
            )

    def _select(
        self, move: _Move, children: Floats, weights: Floats, frame: Floats, stream: Array
    ) -> tuple[Floats, Ints, Floats]:
        """The children that go on, their parents, and the weights that all parents had.

        Only they take the whole Kalman step: weighing needed just the readings.
        """
        program, (chosen, parents) = move.program, np.empty((2, self.particles), np.int64)
        shares = stratified.sized(3 * len(weights))(weights, stream, chosen, parents)
        numbers = self.copied(program.rows, children, move.copied, chosen, move.copied)
        if program.kalman:
            program.kalman.weigh(numbers, self.particles, frame, program.layout.log_weight, True)
        return numbers, parents, shares

    def _fail(self, program: Program, numbers: Floats, frame: Floats, step: int) -> None:
        program.raise_fault(numbers, frame)
        if not self.design.sampled:
            raise ImpossibleEvidence(f"the evidence at step {step} is impossible")
        message = f"no particle agrees with the evidence at step {step}"
        raise Collapse(f"{message}, which is very unlikely or impossible", hint=MORE_PARTICLES)

    def converged(self, belief: Cloud) -> bool:
        return not self._advice(belief)

    def _advice(self, cloud: Cloud) -> str:
        """A stream is judged by its last step, since it recovers from a bad one."""
        size, step = (cloud.size, cloud.steps - 1) if self.design.online else cloud.worst
        if not self.design.sampled:
            return ""
        if size < FEWEST_EFFECTIVE:
            worth = f"{size:.1f} of {self.particles:,} particles were effective"
            return f"the weights collapsed at step {step}, where {worth}; {MORE_PARTICLES}"
        if self.design.lasting and cloud.lineage.founders(cloud.weights) < FEWEST_FOUNDERS:
            name = self.design.lasting[0].name
            return f"too few values of the static {name} survive; {MORE_PARTICLES}"
        return ""

    def diagnostics(self, belief: Cloud) -> dict[str, Any]:
        found: dict[str, Any] = {
            "particles": self.particles,
            "ess": belief.size if self.design.online else belief.worst[0],
            "resamplings": belief.resamplings,
            "log_evidence_error": belief.lineage.error(belief.weights),
        }
        return found | ({"advice": advice} if (advice := self._advice(belief)) else {})
