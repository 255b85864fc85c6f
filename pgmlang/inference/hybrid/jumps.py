"""Metropolis-Hastings jumps to values that a proposal offers, whatever the proposal's quality."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints, join, starts_of
from pgmlang.codegen.draws import drawn
from pgmlang.codegen.function import Function
from pgmlang.codegen.natives import invoke
from pgmlang.codegen.variates import exponential
from pgmlang.codegen.writer import Writer
from pgmlang.distributions import Law
from pgmlang.expr.build import apply, build, gather, loop_over
from pgmlang.expr.nodes import Data, Expr, Symbol
from pgmlang.graph.tables import Scopes
from pgmlang.inference.gibbs.packing import packed, part
from pgmlang.inference.sampling.blocks import Block, Move, function_at, move_kernel
from pgmlang.inference.sampling.designs import one_by_one
from pgmlang.inference.sampling.hamiltonian import Nuts
from pgmlang.inference.sampling.posterior import Posterior, within_turns
from pgmlang.inference.sampling.traits import smooth_elements

EVEN_SHARE = 0.05  # of a finite element's proposal


@dataclass
class Offer(ABC):
    """New values for `ids`, as [row, member, *one draw]. A row's members jump together."""

    ids: Ints
    row: Symbol
    member: Symbol

    @abstractmethod
    def draw(self, writer: Writer) -> Expr: ...

    @abstractmethod
    def log_density(self, value: Expr) -> Expr: ...


@dataclass
class FromLaw(Offer):
    """The law may read anything but the other members of its row."""

    law: Law

    def draw(self, writer: Writer) -> Expr:
        return drawn(writer, self.law)

    def log_density(self, value: Expr) -> Expr:
        return self.law.log_density(value)


def local_moves(posterior: Posterior) -> list[Block]:
    """What goes between jumps, so that the chain moves even if all of them are refused."""
    smooth = smooth_elements(posterior)
    if smooth.sum() < 2:
        return one_by_one(posterior, posterior.free)
    return [Nuts(posterior, smooth), *one_by_one(posterior, posterior.free & ~smooth)]


class Jumps(Block):
    """It tries every row of every offer once."""

    def __init__(
        self, posterior: Posterior, offers: Sequence[Offer], algorithm: str, reason: str
    ) -> None:
        self.algorithm, self.reason = algorithm, reason
        counts = np.array([len(offer.ids) for offer in offers])
        widths = np.array([offer.ids[0].size for offer in offers]).repeat(counts)
        scopes = Scopes(starts_of(widths), join([offer.ids.ravel() for offer in offers]))
        local = within_turns(posterior.view, posterior.free).local(scopes)
        offering = _offering(offers, posterior)
        self._functions = local, offering
        self._ints = packed(scopes.start, scopes.elements, np.array([widths.max()]))
        self._room = widths.max() + max(local.work_size, offering.work_size)
        self.steps = len(widths) * (3 * local.steps + offering.steps / len(offers))

    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        reals, marks = np.array([self.steps], float), np.zeros(2, np.int64)
        return Jumping(_jump, self._functions, reals, self._ints, np.zeros(self._room), marks)


class Jumping(Move):
    """Its marks count the jumps that were offered, and those that were taken."""

    def tune(self, state: Floats, last: bool) -> None:
        self.marks[:] = 0

    def counts(self) -> dict[str, float]:
        return {"jumps_offered": self.marks[0], "jumps_taken": self.marks[1]}


def _offering(offers: Sequence[Offer], posterior: Posterior) -> Function:
    """It makes the jump numbered `index`, from the old values that `given` also holds, and returns
    the log of the density of going back over that of coming."""
    writer, first = Writer(every_row=False), 0
    index, state = writer.index(), writer.window("state", 0, (posterior.graph.element_count,))
    for offer in offers:
        count, _, *shape = offer.ids.shape
        ids = gather(Data("", offer.ids), [offer.row, offer.member])
        kind = posterior.graph.variable_of(int(offer.ids.flat[0])).node.kind
        old = gather(writer.window("given", 0, offer.ids.shape[1:], kind), [offer.member])
        header = f"if {writer.value((index >= first) & (index < first + count)).text}"
        with writer.stage(header):
            row = writer.variable(writer.value(index - first).text, "int")
            row.interval = 0, count - 1
            writer.bound[offer.row] = row
            with writer.stage(), writer.rows((loop_over(offer.member),)):
                new = writer.scratch(tuple(shape))
                with writer.stage():
                    writer.assign(new, offer.draw(writer))
                with writer.stage():
                    forth = writer.value(writer.guarded(offer.log_density(_typed(new, kind))))
                    writer.emit(f"total -= {forth.text}")
                    entry = tuple(Symbol("", size) for size in shape)
                    with writer.rows(tuple(map(loop_over, entry))):
                        writer.assign(gather(state, [gather(ids, entry)]), gather(new, entry))
                with writer.stage():
                    writer.term(offer.log_density(old))
        first += count
    return writer.finish()


def _typed(numbers: Expr, kind: str) -> Expr:
    """Whole numbers that are stored as reals, as integers again."""
    if kind == "real":
        return numbers
    if numbers.shape:
        return build(numbers.shape[0], lambda k: _typed(gather(numbers, [k]), kind))
    return apply("floor", numbers) if kind == "int" else numbers > 0


@move_kernel
def _jump(
    functions: Any,
    reals: Floats,
    ints: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    starts, elements, work = part(ints, 0), part(ints, 1), memory[part(ints, 2)[0] :]
    local, offering = function_at(functions, 0), function_at(functions, 1)
    for jump in range(len(starts) - 1):
        own = elements[starts[jump] : starts[jump + 1]]
        for at in range(len(own)):
            memory[at] = state[own[at]]
        before = invoke(local, state, work, work, work, stream, jump)
        after = invoke(offering, state, memory, work, work, stream, jump)
        if after > -np.inf:
            after += invoke(local, state, work, work, work, stream, jump)
        marks[0] += 1
        if after > before - exponential(stream):
            marks[1] += 1
        else:
            for at in range(len(own)):
                state[own[at]] = memory[at]
            invoke(local, state, work, work, work, stream, jump)
    return float(reals[0])
