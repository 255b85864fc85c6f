"""Smooths by drawing paths backward through the filter's particles.

Going back a step, each path weighs its own parent against others drawn by their filter weights,
and moves by the Metropolis rule. That takes time in proportion to the number of particles, and
keeps the paths from merging into one. Integrated cells are drawn from the chosen parent's belief,
given what the path holds at the later step; the answers about them average those beliefs.
"""

from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.codegen.function import Function
from pgmlang.graph.variables import Variable
from pgmlang.inference.context import Context
from pgmlang.inference.filters.engine import Observations, Summary
from pgmlang.inference.particles.cloud import Cloud
from pgmlang.inference.particles.filter import ParticleFilter
from pgmlang.inference.particles.layout import Layout
from pgmlang.inference.particles.program import (
    Program,
    run_function,
    write_belief_draw,
    write_summary,
)
from pgmlang.inference.particles.summaries import Recorder
from pgmlang.inference.particles.weights import resampled
from pgmlang.inference.particles.writing import ParticleWriter

_RIVALS = 2  # parents that each path considers at each step, besides its own


class _Record(NamedTuple):
    layout: Layout
    numbers: Floats
    weights: Floats
    parents: Ints | None
    frame: Floats


class Smoother:
    def __init__(self, filter: ParticleFilter, context: Context) -> None:
        self.filter, self.chain, self.context = filter, filter.chain, context
        self.recorders = {
            v: Recorder(self.chain, v, self.chain.steps, scatters=True) for v in self.chain.targets
        }
        self.variety = float(filter.particles)  # the least effective number of distinct particles
        self._history: list[_Record] = []
        self._programs: dict[tuple[Layout, Layout], Program] = {}
        self._functions: dict[tuple[Layout, bool, bool], Function] = {}
        self._generator = context.generator(1)

    def summary(self, variable: Variable) -> Summary:
        return self.recorders[variable].summary()

    def forward(self, observations: Observations) -> tuple[Cloud, float]:
        cloud, total, particles = self.filter.start(self.context), 0.0, self.filter.particles
        for block in self.chain.blocks(observations, self.filter.steps_at_once):
            self.context.checkpoint(block.start / self.chain.steps / 3)
            for kind, frame in zip(block.kinds.tolist(), block.frames, strict=True):
                cloud, log_weight = self.filter.step(cloud, block.slices[kind], frame, self.context)
                assert cloud.layout
                kept = cloud.numbers[: cloud.layout.count, :particles].copy()
                self._history.append(
                    _Record(cloud.layout, kept, cloud.weights, cloud.parents, frame)
                )
                total += log_weight
        return cloud, total

    def backward(self, streams: Array) -> None:
        chain, even = self.chain, np.full(self.filter.particles, 1 / self.filter.particles)
        later: tuple[_Record, Floats, Ints] | None = None
        for step in reversed(range(chain.steps)):
            self.context.checkpoint(1 - step / chain.steps * 2 / 3)
            record, time = self._history.pop(), step % chain.length
            is_last = later is None or not later[0].layout.slice.inherited
            if later is None or is_last:
                chosen = self._drawn(record)
                paths = self._columns(record, chosen)
            else:
                paths, chosen = self._step_back(record, *later, streams)
            self.variety = min(self.variety, len(even) ** 2 / np.square(np.bincount(chosen)).sum())
            self._call(record, paths, streams, drawing=False)
            for variable, recorder in self.recorders.items():
                if not chain.tracks[variable].static:
                    recorder.record(step, record.layout, paths, even)
                elif time == chain.length - 1:  # the last filter has seen everything
                    recorder.record(step - time, record.layout, record.numbers, record.weights)
            self._call(record, paths, streams, drawing=True, is_last=is_last)
            later = record, paths, chosen

    def _drawn(self, record: _Record) -> Ints:
        with np.errstate(divide="ignore"):
            return resampled(np.log(record.weights), len(record.weights), self._generator)

    def _columns(self, record: _Record, chosen: Ints) -> Floats:
        rows = np.arange(record.layout.count)
        return self.filter.copied(len(rows), record.numbers, rows, chosen, rows)

    def _step_back(
        self, record: _Record, later: _Record, paths: Floats, children: Ints, streams: Array
    ) -> tuple[Floats, Ints]:
        """The paths at a step and the particles that they pass through, given the later step."""
        count, program = len(children), self._program(record.layout, later.layout)
        kind, row = program.kind, later.layout.log_weight
        given = [node.first for node in program.given]
        statics = [n for part in later.layout.parts if part.family for n in part.cells(kind)]
        revised = [r for belief in program.new for r in belief.rows]

        def scored(parents: Ints) -> Floats:
            numbers = self.filter.copied(
                program.rows, record.numbers, program.sources, parents, program.targets
            )
            numbers[given + statics] = paths[given + statics]
            numbers[[*program.wanted.values()]] = paths[[*program.wanted]]
            program.run(numbers, count, later.frame, streams, self.context)
            if program.kalman:
                program.kalman.weigh(numbers, count, later.frame, row, updating=True)
            return numbers[[row, *revised], :count]

        chosen = children if later.parents is None else later.parents[children]
        best = scored(chosen)
        for _ in range(_RIVALS):
            rivals = self._drawn(record)
            found = scored(rivals)
            moves = found[0] + self._generator.standard_exponential(count) > best[0]
            chosen, best = np.where(moves, rivals, chosen), np.where(moves, found, best)
        earlier = self._columns(record, chosen)
        earlier[[r for belief in record.layout.beliefs for r in belief.rows], :count] = best[1:]
        for number in statics:
            if number < kind.inherited:
                earlier[record.layout.slice.kept[number]] = paths[number]
        return earlier, chosen

    def _program(self, before: Layout, layout: Layout) -> Program:
        if (before, layout) not in self._programs:
            self._programs[before, layout] = Program(
                self.filter.setting, before, layout, layout.sampled, True
            )
        return self._programs[before, layout]

    def _call(
        self, record: _Record, paths: Floats, streams: Array, drawing: bool, is_last: bool = False
    ) -> None:
        """Summarise the paths' beliefs, or draw from them."""
        if record.layout.parts:
            key = record.layout, drawing, is_last
            if key not in self._functions:
                self._functions[key] = self._function(*key)
            count = self.filter.particles
            run_function(self._functions[key], paths, count, record.frame, streams, self.context)

    def _function(self, layout: Layout, drawing: bool, is_last: bool) -> Function:
        """A path draws a static conjugate variable once, at its last step."""
        setting = self.filter.setting
        writer = ParticleWriter(layout.slice.nodes, setting.columns)
        for part, belief in zip(layout.parts, layout.beliefs, strict=True):
            with writer.particles():
                if drawing and belief.cells and (is_last or not part.family):
                    write_belief_draw(writer, setting.graph, layout, part, belief)
                elif part.kind == "gaussian":
                    for row, cell in zip(belief.rows, belief.cells, strict=False):
                        writer.put(cell, writer.row(row))
            if not drawing and part.kind == "finite":
                write_summary(writer, setting.graph, layout, part, belief)
        return writer.finish()
