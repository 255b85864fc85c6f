"""One kind of step, compiled: it draws a particle's new cells, weighs it and updates its beliefs.

Integrated cells that a draw reads are themselves drawn from the belief and then forgotten. The
belief takes the drawn cells as observations, and the weight is what the other terms add to that.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.base.errors import DataError
from pgmlang.base.kernel import kernel
from pgmlang.codegen.draws import drawn
from pgmlang.codegen.function import NO_FLOATS, Function, drive
from pgmlang.codegen.natives import invoke, shifted
from pgmlang.expr.build import apply, constant, select
from pgmlang.expr.evaluate import DTYPES, Rows
from pgmlang.expr.nodes import Expr, Random
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Weight
from pgmlang.inference.context import Context
from pgmlang.inference.nonlinear.stages import items
from pgmlang.inference.particles import finite, gaussian
from pgmlang.inference.particles.conjugate import Conjugate
from pgmlang.inference.particles.layout import Belief, Layout, belief_size
from pgmlang.inference.particles.split import Part, touched
from pgmlang.inference.particles.writing import BLOCK, ParticleWriter, Row, marginal
from pgmlang.views.chain import Feed, Term
from pgmlang.views.chain.terms import Rewrite

_WORTH_THREADS = 1e6  # operations in one step


@dataclass(frozen=True)
class Setting:
    """What every step of one filter has in common."""

    graph: FactorGraph
    particles: int
    columns: int  # of the arrays that hold the particles, or their children


class Program:
    """The `given` cells are set beforehand, and their laws count as weights.

    Going `backward`, every sampled cell is given, the kept cells must have the values in the rows
    `wanted`, and the beliefs that come out are about the step before.
    """

    def __init__(
        self,
        setting: Setting,
        before: Layout | None,
        layout: Layout,
        given: Collection[int] = (),
        backward: bool = False,
    ) -> None:
        self.setting, self.layout, self.kind, self.backward = (
            setting,
            layout,
            layout.slice,
            backward,
        )
        self.rows = layout.count
        self.old = [self._taken_over(before, number) for number in range(len(layout.parts))]
        self.new = (
            [replace(b, first=self._add(b.count)) for b in self.old] if backward else layout.beliefs
        )
        self.wanted = {number: self._add(1) for number in self.kind.kept if backward}
        self.sources, self.targets = self._handover(before)
        self.given = {self.kind.nodes[number] for number in given}
        integrated = {self.kind.nodes[number] for number in layout.integrated}
        lawful = {node for term in self.kind.terms if term.law for node in term.defined}
        self.drawn = lawful - integrated - self.given
        self._pins: dict[Expr | None, Expr] = {
            term.value: term.target
            for term in self.kind.terms
            if term.optional and term.value in self.drawn and term.target
        }
        self._writer = self._new_writer()
        self._write_draws()
        self.kalman = self._write_weights()
        self.function = self._writer.finish()

    def _add(self, count: int) -> int:
        self.rows += count
        return self.rows - count

    def _new_writer(self) -> ParticleWriter:
        return ParticleWriter(self.kind.nodes, self.setting.columns)

    def _taken_over(self, before: Layout | None, number: int) -> Belief:
        """The last step's belief, with negative numbers for the cells that are not inherited."""
        if before is None or not self.kind.inherited:
            count = belief_size(self.layout.parts[number], ())
            return Belief((), (), self._add(count), count)
        belief, kept = before.beliefs[number], before.slice.kept
        cells = tuple(kept.index(cell) if cell in kept else -1 - cell for cell in belief.cells)
        return replace(belief, cells=cells, first=self._add(belief.count))

    def _handover(self, before: Layout | None) -> tuple[Ints, Ints]:
        pairs: list[tuple[int, int]] = []
        if before and self.kind.inherited:
            kept = enumerate(before.slice.kept)
            pairs += [(cell, number) for number, cell in kept if cell not in before.integrated]
            for source, target in zip(before.beliefs, self.old, strict=True):
                pairs += zip(source.rows, target.rows, strict=True)
        sources, targets = np.array(pairs, np.int64).reshape(-1, 2).T.copy()
        return sources, targets

    def _write_draws(self) -> None:
        writer, needed, terms = self._writer, set(self.drawn), []
        for term in reversed(self.kind.terms):
            if term.law and needed.intersection(term.defined) - self.given:
                needed |= touched(term)
                terms.append(term)
        with writer.particles():
            writer.put(self.layout.log_weight, 0.0)
            for cell, row in self.layout.known.items():
                writer.put(row, self.kind.known[cell])
        for part, belief in zip(self.layout.parts, self.old, strict=True):
            if any(self.kind.nodes[cell] in needed for cell in belief.cells if cell >= 0):
                with writer.forgiving(self.layout.log_weight):
                    write_belief_draw(writer, self.setting.graph, self.layout, part, belief)
        for term in reversed(terms):
            assert term.law
            assert term.target
            with writer.forgiving(self.layout.log_weight):
                value = drawn(writer, term.law.rewritten(lambda part, _: writer.placed(part)))
                if pin := self._pins.get(term.target):
                    value = select(writer.present(pin), pin, value)
                for target, item in zip(items(term.target), items(value), strict=True):
                    if isinstance(target, Random):
                        writer.put(target.first, item)
        definitions = [term for term in self.kind.terms if term.value and term.defined]
        with writer.forgiving(self.layout.log_weight):
            for term in definitions:
                if term.defined[0].first not in self.layout.integrated:
                    writer.put(term.defined[0].first, term.arguments[0])

    def _densities(
        self, term: Term, rewrite: Rewrite = lambda node: node
    ) -> tuple[Expr, Expr | None]:
        """A term's log weight, and the part of it that is the density of a draw."""
        stated, term = term, term.rewritten(rewrite)
        whole = self._writer.log_weight(term)
        if not stated.defined or self.given.intersection(stated.defined):
            return whole, None
        assert stated.target
        if pin := self._pins.get(stated.target):
            return whole, select(self._writer.present(pin), 0.0, whole)
        hidden = [isinstance(item, Random) for item in items(stated.target)]
        if term.law and term.target and not all(hidden):
            return whole, marginal(term.law, term.target, list(map(constant, hidden)))
        return whole, whole

    def _terms(self) -> list[Term]:
        """The step's own, and going backward those that hold the kept cells to their values."""
        source = Weight((), "require", constant(True), None)
        conjugate = {n for p in self.layout.parts if p.family for n in p.cells(self.kind)}
        held: list[Term] = []
        for number, row in self.wanted.items():
            node = self.kind.nodes[number]
            if node not in self.given and number not in conjugate:
                held.append(Term(source, Row(row, node.kind), value=node))
        return [*self.kind.terms, *held]

    def _write_weights(self) -> gaussian.Kalman | None:
        writer, kalman, terms = self._writer, None, self._terms()
        plain, left = [], terms
        for part, old, new in zip(self.layout.parts, self.old, self.new, strict=True):
            nodes = part.nodes(self.kind)
            own = [term for term in terms if nodes & touched(term)]
            if part.kind == "conjugate" and self.backward:
                if old.cells:
                    plain.append(
                        Conjugate(writer, self.setting.graph, self.kind, part).log_density(old)
                    )
                continue
            left = [term for term in left if term not in own]
            if part.kind == "gaussian":
                kalman = gaussian.Kalman(
                    self._new_writer(), self.kind, part, own, (old, new), self.drawn
                )
            elif nodes or old.cells:
                self._write_update(part, old, new, own)
        for term in left:
            if not (term.value and term.defined):
                whole, proposed = self._densities(term)
                if proposed is not whole:
                    plain.append(whole if proposed is None else whole - proposed)
        if plain:
            with writer.particles():
                total = writer.guarded(writer.placed(apply("add", *plain)))
                writer.add(writer.row(self.layout.log_weight), total)
        for part, belief in zip(self.layout.parts, self.layout.beliefs, strict=True):
            if not self.backward:
                write_summary(writer, self.setting.graph, self.layout, part, belief)
        return kalman

    def _write_update(self, part: Part, old: Belief, new: Belief, terms: Sequence[Term]) -> None:
        writer = self._writer
        if part.kind == "conjugate":
            if not new.cells:
                return
            conjugate = Conjugate(writer, self.setting.graph, self.kind, part)
            densities = [self._densities(term, conjugate.restored) for term in terms]
        else:
            densities = [self._densities(term) for term in terms]

        def integral(parts: Sequence[Expr | None], keeping: bool) -> Expr:
            total = apply("add", 0.0, *filter(None, parts))
            if part.kind == "conjugate":
                return conjugate.write_update(old, new, total, keeping)
            return finite.write_update(writer, self.kind, part, (old, new), total, keeping)

        with writer.forgiving(self.layout.log_weight):
            added = integral([whole for whole, _ in densities], keeping=True)
            if any(self.drawn.intersection(term.defined) for term in terms):
                added -= integral([proposed for _, proposed in densities], keeping=False)
            writer.add(writer.row(self.layout.log_weight), writer.guarded(writer.placed(added)))

    def run(
        self, numbers: Floats, count: int, frame: Floats, streams: Array, context: Context
    ) -> None:
        """Everything but the Kalman filter's part."""
        run_function(self.function, numbers, count, frame, streams, context)

    def raise_fault(self, numbers: Floats, frame: Floats) -> None:
        """Raise the model's own error, if the first particle died of one."""
        kind, layout = self.kind, self.layout
        unset = {n for part in layout.parts if part.kind != "gaussian" for n in part.nodes(kind)}
        with np.errstate(invalid="ignore"):
            values: dict[Expr, Array] = {
                node: np.nan_to_num(numbers[node.first, :1]).astype(DTYPES[node.kind])
                for node in kind.nodes
            }
        for term in kind.terms:
            feeds = [s for s in term.log_weight.free if isinstance(s, Feed)]
            missing = [feed for feed in feeds if np.isnan(frame[feed.columns]).any()]
            if missing and not term.optional:
                raise DataError(f"{missing[0].name} is missing where it is read", term.source.span)
            if not missing and not unset & touched(term):
                Rows(values | {f: f.values(frame[None]) for f in feeds}).value(term.log_weight)


def write_belief_draw(
    writer: ParticleWriter, graph: FactorGraph, layout: Layout, part: Part, belief: Belief
) -> None:
    """Set the rows of a belief's cells to a draw from it."""
    if part.kind == "gaussian":
        gaussian.write_draw(writer, belief)
    elif part.kind == "finite":
        finite.write_draw(writer, layout.slice, belief)
    else:
        Conjugate(writer, graph, layout.slice, part).write_draw(belief)


def write_summary(
    writer: ParticleWriter, graph: FactorGraph, layout: Layout, part: Part, belief: Belief
) -> None:
    """Set the conditional moments or probabilities of a belief's targets, unless it is Gaussian."""
    with writer.particles():
        if part.kind == "finite":
            finite.write_summary(writer, layout, belief)
        elif part.kind == "conjugate" and belief.cells:
            Conjugate(writer, graph, layout.slice, part).write_summary(layout, belief)


def run_function(
    function: Function, numbers: Floats, count: int, frame: Floats, streams: Array, context: Context
) -> None:
    """On the first `count` particles. Each block has its own stream, whichever thread takes it."""
    work = function.steps * count / BLOCK

    def run(span: tuple[int, int]) -> None:
        room = np.empty(function.work_size)
        drive(_each_block, work, function, numbers.ravel(), frame, NO_FLOATS, room, streams, *span)

    if work < _WORTH_THREADS or context.budget.threads == 1:
        run((0, count))
        return
    share = BLOCK * math.ceil(count / BLOCK / context.budget.threads)
    list(context.map(run, [(start, min(start + share, count)) for start in range(0, count, share)]))


@kernel
def _each_block(
    function: Any,
    flat: Floats,
    frame: Floats,
    nothing: Floats,
    work: Floats,
    streams: Array,
    start: int,
    stop: int,
) -> None:
    for first in range(start, stop, BLOCK):
        count, stream = min(BLOCK, stop - first), streams[1 + first // BLOCK]
        invoke(function, shifted(flat, first), frame, nothing, work, stream, count)
