"""Marginals of integrated variables as averages of their exact conditionals, not of draws."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgmlang.base.arrays import NO_INTS, Array, Bools, Floats, Ints, join
from pgmlang.codegen.function import Function
from pgmlang.codegen.natives import invoke
from pgmlang.codegen.writer import Writer
from pgmlang.distributions.definition import total
from pgmlang.distributions.exponential import BETA, DIRICHLET, MV_NORMAL, NORMAL, gamma_power
from pgmlang.expr.build import build, gather, loop_over
from pgmlang.expr.nodes import Expr
from pgmlang.graph.answers import Marginal
from pgmlang.graph.queries import Target
from pgmlang.inference.gibbs.conjugate import Naturals, free_draws
from pgmlang.inference.gibbs.gaussian import JointGaussian
from pgmlang.inference.hybrid.integrals import SUMMARY, Integral, expect, log_integral, region
from pgmlang.inference.sampling.blocks import Block, Move, function_at, move_kernel
from pgmlang.views.conjugate.view import Conditional

_WITH_MOMENTS = NORMAL, MV_NORMAL, BETA, DIRICHLET, gamma_power(1)


@dataclass(eq=False)
class Averages(Block):
    """A block that changes nothing, and averages a summary of some elements' conditionals.

    A summary has their means and then their variances, or else the probabilities of their states.
    """

    function: Function
    layout: Ints  # of an integral; with none, `function` writes the summary itself
    elements: Ints  # one for each mean or probability
    length: int  # of the summary
    room: int
    steps: float
    moves: list[Move]
    algorithm, reason, warmup = "", "", 0

    @staticmethod
    def of_integral(integral: Integral) -> "Averages":
        block, regions = integral.block, integral.regions
        states = [v.ids.ravel().repeat(len(v.domain.states)) for v in integral.variables]
        elements = block.elements if isinstance(block, JointGaussian) else join(states)
        sizes = int(np.diff(regions)[SUMMARY]), int(regions[-1])
        return Averages(block.function, integral.ints, elements, *sizes, 2 * block.steps, [])

    @staticmethod
    def of_conjugates(conditionals: Sequence[Conditional], free: Bools) -> "Averages | None":
        known = [found for found in conditionals if found.family in _WITH_MOMENTS]
        if not known:
            return None
        writer, elements, at = Writer(), join([c.variable.ids.ravel() for c in known]), 0
        for found in known:
            assert found.family
            naturals, (row, place) = Naturals(writer, found), free_draws(found, free)
            parameters = [naturals.at(statistic, place) for statistic in found.family.statistics]
            with writer.stage(), writer.rows((loop_over(row),)):
                for half, moment in enumerate(_moments(found, parameters)):
                    window = writer.window(
                        "result", half * len(elements) + at, found.variable.shape
                    )
                    writer.assign(gather(window, place), moment)
            at += found.variable.size
        function, length = writer.finish(), 2 * len(elements)
        room = length + function.work_size
        return Averages(function, NO_INTS, elements, length, room, function.steps, [])

    def for_one_run(self) -> "Averages":
        return replace(self, moves=[])

    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        kernel = _average_integral if len(self.layout) else _average_written
        memory, marks = np.zeros(2 * self.length + self.room), np.array([0, self.length])
        reals = np.array([self.steps], float)
        self.moves.append(_Averaging(kernel, (self.function,), reals, self.layout, memory, marks))
        return self.moves[-1]

    def improve(self, target: Target, marginal: Marginal, free: Bools) -> Marginal:
        """`marginal`, with the averages in place of the figures from draws."""
        counts = np.array([move.marks[0] for move in self.moves])
        order = self.elements.argsort(kind="stable")
        first = self.elements.searchsorted(target.elements, sorter=order)
        covered = np.isin(target.elements, self.elements) & free[target.elements]
        if not counts.sum() or not covered.any():
            return marginal
        kept = [move.memory[: 2 * self.length].reshape(2, -1) for move in self.moves]
        (means, squares), first = np.swapaxes(kept, 0, 1), np.where(covered, first, 0)
        mean = counts @ means / counts.sum()
        if marginal.probs is not None:
            found = mean[order[first[..., None] + np.arange(marginal.probs.shape[-1])]]
            probs = np.where(covered[..., None], found, marginal.probs)
            return Marginal(marginal.axes, marginal.states, probs, draws=marginal.draws)
        between = (squares.sum(axis=0) + counts @ (means - mean) ** 2) / counts.sum()
        at = order[first]
        centre = np.where(covered, mean[at], marginal.mean)
        sd = np.where(covered, np.sqrt(between[at] + mean[len(self.elements) + at]), marginal.sd)
        centre, sd = (array if array.ndim else array.item() for array in (centre, sd))
        return Marginal(
            marginal.axes, mean=centre, sd=sd, draws=marginal.draws, quantiles=marginal.quantiles
        )


def _moments(found: Conditional, naturals: Sequence[Expr]) -> tuple[Expr, Expr]:
    """The mean and the variance of each element of one draw."""
    family = found.family
    assert family
    first, *rest = family.arguments(*naturals)
    if family is NORMAL:
        return first, rest[0] ** 2
    if family is MV_NORMAL:
        return first, build(first.shape[0], lambda k: gather(rest[0], [k, k]))
    if family is gamma_power(1):
        return first / rest[0], first / rest[0] ** 2
    whole = total(first) if family is DIRICHLET else first + rest[0]
    return first / whole, first * (whole - first) / (whole**2 * (whole + 1))


class _Averaging(Move):
    """Its memory starts with the summary's running means, and their summed squared deviations."""

    def tune(self, state: Floats, last: bool) -> None:
        self.marks[0] = self.memory[: 2 * self.marks[1]] = 0


@move_kernel
def _count(summary: Floats, memory: Floats, marks: Ints) -> None:
    marks[0] += 1
    length, share = marks[1], 1 / marks[0]
    for at in range(length):
        gap = summary[at] - memory[at]
        memory[at] += share * gap
        memory[length + at] += (1 - share) * gap * gap


@move_kernel
def _average_written(
    functions: Any,
    reals: Floats,
    layout: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    summary, work = memory[2 * marks[1] :], memory[3 * marks[1] :]
    if (
        not warming
        and invoke(function_at(functions, 0), state, work, summary, work, stream, 0) == 0
    ):
        _count(summary, memory, marks)
    return float(reals[0])


@move_kernel
def _average_integral(
    functions: Any,
    reals: Floats,
    layout: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    room, fill = memory[2 * marks[1] :], function_at(functions, 0)
    if not warming and log_integral(fill, layout, room, state, stream) > -np.inf:
        expect(layout, room)
        _count(region(layout, room, SUMMARY), memory, marks)
    return float(reals[0])
