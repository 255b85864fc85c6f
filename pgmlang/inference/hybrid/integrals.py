"""The integral of the density over a Gaussian or a finite part, at each value of the rest.

The part's Gibbs block has the code that fills in its coefficients, and the order in which to
eliminate it. Eliminating gives the log of the integral; going back gives the expected value of what
each coefficient multiplies, which is the derivative of that log.

An integral works in a *room* of five regions: the coefficients, their moments, a summary of each
element, the position of each node, and the work of the code that fills it.

Gaussian elements are measured from where the state has them, and so are their moments. Measured
from 0, the squares of large data would cancel and leave only rounding.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints, join, starts_of
from pgmlang.base.kernel import kernel_with
from pgmlang.codegen.natives import invoke
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.variables import Variable
from pgmlang.inference.gibbs.buckets import sum_buckets
from pgmlang.inference.gibbs.gaussian import JointGaussian, eliminate
from pgmlang.inference.gibbs.packing import packed, part
from pgmlang.inference.gibbs.scatter import Addition
from pgmlang.inference.gibbs.trees import FiniteTree
from pgmlang.inference.sampling.blocks import move_kernel

COEFFICIENTS, MOMENTS, SUMMARY, POSITIONS, WORK = range(5)


@dataclass(frozen=True, eq=False)
class Integral:
    """The log density of the rest is that of `rest`, in any state, plus `log_integral`."""

    variables: Sequence[Variable]
    block: JointGaussian | FiniteTree  # which draws the variables given the rest
    rest: FactorGraph
    additions: list[Addition]
    ints: Ints
    regions: Ints  # where each starts, and the size of the room
    method: str

    @staticmethod
    def gaussian(
        variables: Sequence[Variable], block: JointGaussian, graph: FactorGraph
    ) -> "Integral":
        """The summary has the means of `block.elements`, and then their variances."""
        columns, count = block.columns, len(block.elements)
        filled = len(columns.elements) + count
        regions = starts_of(np.array([filled, filled, 2 * count, count, block.function.work_size]))
        ints = packed(regions, block.elements, columns.start, columns.elements)
        method = "as one Gaussian, by sparse elimination"
        return Integral(variables, block, graph, block.scatter.additions(), ints, regions, method)

    @staticmethod
    def finite(variables: Sequence[Variable], block: FiniteTree, rest: FactorGraph) -> "Integral":
        """The summary has the probabilities of every element of the variables, end to end."""
        sizes = join([np.full(v.size, len(v.domain.states)) for v in variables])
        filled = block.stored + block.buckets.room
        lengths = [filled, filled, sizes.sum(), len(sizes), block.function.work_size]
        regions = starts_of(np.array(lengths))
        ints = packed(regions, join([]), starts_of(sizes), block.buckets.ints)
        dropped = rest.elements_where(lambda variable: variable in variables)
        rest = replace(rest, dropped=dropped if rest.dropped is None else dropped | rest.dropped)
        return Integral(variables, block, rest, block.entries, ints, regions, "by elimination")


@kernel_with(no_cpython_wrapper=True, _nrt=False, inline="always")
def region(ints: Ints, room: Floats, which: int) -> Floats:
    return room[part(ints, 0)[which] : part(ints, 0)[which + 1]]


@move_kernel
def centre(fill: Any, ints: Ints, room: Floats, state: Floats, stream: Array) -> None:
    """Move the Gaussian elements to their means, about which the least is lost to rounding."""
    elements, summary = part(ints, 1), region(ints, room, SUMMARY)
    if len(elements) and log_integral(fill, ints, room, state, stream) > -np.inf:
        expect(ints, room)
        for node in range(len(elements)):
            state[elements[node]] = summary[node]


@move_kernel
def log_integral(fill: Any, ints: Ints, room: Floats, state: Floats, stream: Array) -> float:
    values = region(ints, room, COEFFICIENTS)
    if invoke(fill, state, values, values, region(ints, room, WORK), stream, 0) == -np.inf:
        return -np.inf
    if not len(part(ints, 1)):
        return _sum(ints, room, False)
    start, below = part(ints, 2), part(ints, 3)
    linear, total = values[len(below) :], 0.0
    origin = region(ints, room, POSITIONS)
    for node in range(len(linear)):
        origin[node] = state[part(ints, 1)[node]]
    for node in range(len(linear)):
        for entry in range(start[node], start[node + 1]):
            linear[node] += values[entry] * origin[below[entry]]
            linear[below[entry]] += values[entry] * origin[node]
    eliminate(start, below, values, linear)
    for node in range(len(linear)):
        precision = values[start[node]]
        if not 0 < precision < np.inf:
            return -np.inf
        total += linear[node] * linear[node] / precision - np.log(precision)
    return 0.5 * total


@move_kernel
def _sum(ints: Ints, room: Floats, backwards: bool) -> float:
    logs, positions = region(ints, room, COEFFICIENTS), region(ints, room, POSITIONS)
    moments, summary = region(ints, room, MOMENTS), region(ints, room, SUMMARY)
    return sum_buckets(part(ints, 3), logs, positions, backwards, moments, summary, part(ints, 2))


@move_kernel
def expect(ints: Ints, room: Floats) -> None:
    """Fill in the moments and the summary, after a finite `log_integral`."""
    for at in range(part(ints, 0)[MOMENTS], part(ints, 0)[POSITIONS]):
        room[at] = 0.0
    if not len(part(ints, 1)):
        _sum(ints, room, True)
        return
    start, below, count = part(ints, 2), part(ints, 3), len(part(ints, 1))
    values, moments = region(ints, room, COEFFICIENTS), region(ints, room, MOMENTS)
    means, summary = moments[len(below) :], region(ints, room, SUMMARY)
    origin = region(ints, room, POSITIONS)
    for node in range(count - 1, -1, -1):
        first, last = start[node], start[node + 1]
        means[node], moments[first] = values[len(below) + node] / values[first], 1 / values[first]
        for entry in range(first + 1, last):  # Takahashi's recursion, for the covariances
            at = start[below[entry]]
            means[node] += values[entry] * means[below[entry]]
            moments[entry] += values[entry] * moments[at]
            for later in range(entry + 1, last):
                while below[at] != below[later]:
                    at += 1
                moments[entry] += values[later] * moments[at]
                moments[later] += values[entry] * moments[at]
            moments[first] += values[entry] * moments[entry]
        summary[node], summary[count + node] = origin[node] + means[node], moments[first]
    for node in range(count):
        for entry in range(start[node], start[node + 1]):
            other = below[entry]
            moments[entry] += means[node] * summary[other] + origin[node] * means[other]
