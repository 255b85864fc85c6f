"""The exact conditionals of integrated variables, for answers to average in place of draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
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
from pgmlang.graph.variables import Variable
from pgmlang.inference.gibbs.conjugate import Naturals, free_draws
from pgmlang.inference.gibbs.gaussian import JointGaussian
from pgmlang.inference.hybrid.integrals import SUMMARY, Integral, expect, log_integral
from pgmlang.inference.sampling.blocks import Block, Move, function_at, move_kernel
from pgmlang.views.conjugate.view import Conditional

_WITH_MOMENTS = NORMAL, MV_NORMAL, BETA, DIRICHLET, gamma_power(1)


@dataclass(eq=False)
class Averages(Block):
    """The last block of a sweep. It changes nothing, and leaves a summary in its memory.

    A summary has some elements' conditional means and then their variances, or else the
    probabilities of their states.
    """

    function: Function
    layout: Ints  # of an integral; with none, `function` writes the summary itself
    elements: Ints  # one for each mean or probability; negative if it is left unset
    span: range  # of the summary, in the memory
    room: int
    steps: float
    normal: Sequence[Variable]  # those whose conditionals are Gaussian
    algorithm, reason, warmup = "", "", 0

    @staticmethod
    def of_integral(integral: Integral, free: Bools) -> "Averages":
        block, regions = integral.block, integral.regions
        if isinstance(block, JointGaussian):
            elements, normal = block.elements, integral.variables
        else:
            ids = [v.ids.ravel().repeat(len(v.domain.states)) for v in integral.variables]
            elements, normal = np.where(free[join(ids)], join(ids), -1), []
        span, room = range(regions[SUMMARY], regions[SUMMARY + 1]), int(regions[-1])
        return Averages(
            block.function, integral.ints, elements, span, room, 2 * block.steps, normal
        )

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
        function, span = writer.finish(), range(2 * len(elements))
        normal = [found.variable for found in known if found.family in (NORMAL, MV_NORMAL)]
        elements, room = np.where(free[elements], elements, -1), len(span) + function.work_size
        return Averages(function, NO_INTS, elements, span, room, function.steps, normal)

    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        kernel = _summarise_integral if len(self.layout) else _summarise_written
        reals, marks = np.array([self.steps], float), np.array([self.span.stop])
        return Move(kernel, (self.function,), reals, self.layout, np.zeros(self.room), marks)

    def places(self, elements: Ints) -> Ints:
        """Where in the summary each element's mean or first probability is, or -1."""
        listed, first = self._firsts
        at = np.minimum(listed.searchsorted(elements), len(listed) - 1)
        return np.where(listed[at] == elements, first[at], -1)

    @cached_property
    def _firsts(self) -> tuple[Ints, Ints]:
        return np.unique(self.elements, return_index=True)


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


@move_kernel
def _summarise_written(
    functions: Any,
    reals: Floats,
    layout: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    if not warming:
        invoke(function_at(functions, 0), state, memory, memory, memory[marks[0] :], stream, 0)
    return float(reals[0])


@move_kernel
def _summarise_integral(
    functions: Any,
    reals: Floats,
    layout: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    fill = function_at(functions, 0)
    if not warming and log_integral(fill, layout, memory, state, stream) > -np.inf:
        expect(layout, memory)
    return float(reals[0])
