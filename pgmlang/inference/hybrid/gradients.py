"""NUTS on the density that is left once an integral is taken.

The gradient of that log density is the expected gradient of the complete one. So the graph gains a
term for each coefficient of the integral, times a moment that the gradient takes as fixed.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats, Ints, join
from pgmlang.codegen.function import Function, address_of
from pgmlang.codegen.natives import invoke, native, shifted
from pgmlang.expr.build import apply, gather, select
from pgmlang.graph.families import Weight
from pgmlang.graph.variables import Axis
from pgmlang.inference.hybrid.integrals import (
    MOMENTS,
    Integral,
    expect,
    log_integral,
    region,
)
from pgmlang.inference.sampling.blocks import function_at, function_table, move_kernel
from pgmlang.inference.sampling.hamiltonian import Nuts
from pgmlang.inference.sampling.posterior import Posterior, padded, with_setting

# The numbers before the function table and the integral's layout, in a compiled function's pool.
_HEADER, _TABLE = 3, 6


class CollapsedNuts(Nuts):
    """The integral's block must follow, since this leaves the integrated variables stale."""

    def __init__(self, posterior: Posterior, integral: Integral, chosen: Bools) -> None:
        graph, room = with_setting(integral.rest, (Axis(int(integral.regions[-1])),))
        terms = []
        for plate, slot, amount in integral.additions:
            moment = gather(room.node, [slot + int(integral.regions[MOMENTS])])
            terms.append(
                Weight(
                    plate, "energy", select(apply("ne", moment, 0.0), -moment * amount, 0.0), None
                )
            )
        graph = replace(graph, families=(*graph.families, *terms))
        count = graph.element_count
        free = padded(posterior.free, count)
        super().__init__(
            Posterior(graph, padded(posterior.observed, count), free), padded(chosen, count)
        )
        gradient, inverse = self.functions
        cost = 2 * (gradient.steps + integral.block.steps)
        marginal = _Marginal(
            gradient.module, gradient.reals, gradient.ints, gradient.work_size, cost,
            (gradient, integral.block.function), integral.ints, room.first, room.size,
        )  # fmt: skip
        self.functions = marginal, inverse
        self.steps *= 1 + cost / self.steps_each
        self.steps_each += cost


@dataclass(frozen=True, eq=False)
class _Marginal(Function):
    """Stands in for a gradient's function. The integral's room is a part of the state."""

    parts: tuple[Function, Function]
    layout: Ints
    first: int
    size: int

    def handle(self, compiled: bool) -> tuple[Any, Floats, Ints]:
        if compiled:
            return self._address, self.reals, self._pool
        functions = function_table(self.parts, compiled)

        def call(state: Floats, *given: Any) -> float:
            room = state[self.first : self.first + self.size]
            return _differentiate(functions, self.layout, room, state, *given[:4])

        return call, self.reals, self.ints

    @cached_property
    def _pool(self) -> Ints:
        header = np.array([self.first, self.size, len(self.layout)])
        return join([header, function_table(self.parts, compiled=True), self.layout])

    @cached_property
    def _address(self) -> int:
        return address_of(_unpack)


def _type_spanning(_: Any, pointer: Any, length: Any) -> Any:
    from numba import int64

    kind = pointer.dtype[::1]

    def lower(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        array, size = context.make_array(kind)(context, builder), given[1].type(8)
        context.populate_array(
            array, data=given[0], shape=[given[1]], strides=[size], itemsize=size, meminfo=None
        )
        return array._getvalue()

    return kind(pointer, int64), lower


@native(_type_spanning)
def _spanning(pointer: Array, length: int) -> Array:
    """The array of eight-byte numbers that starts at a pointer."""
    return pointer[:length]


@move_kernel
def _unpack(
    state: Floats,
    position: Floats,
    gradient: Floats,
    work: Floats,
    stream: Array,
    index: int,
    reals: Floats,
    pool: Ints,
) -> float:
    functions = _spanning(shifted(pool, _HEADER), _TABLE)
    layout = _spanning(shifted(pool, _HEADER + _TABLE), pool[2])
    room, whole = _spanning(shifted(state, pool[0]), pool[1]), _spanning(state, pool[0])
    return _differentiate(functions, layout, room, whole, position, gradient, work, stream)


@move_kernel
def _differentiate(
    functions: Any,
    layout: Ints,
    room: Floats,
    state: Floats,
    position: Floats,
    gradient: Floats,
    work: Floats,
    stream: Array,
) -> float:
    density, moments = function_at(functions, 0), region(layout, room, MOMENTS)
    for at in range(len(moments)):
        moments[at] = 0.0
    height = invoke(density, state, position, gradient, work, stream, 1)
    if height > -np.inf:
        height += log_integral(function_at(functions, 1), layout, room, state, stream)
    if not -np.inf < height < np.inf:
        return -np.inf
    expect(layout, room)
    sound = invoke(density, state, position, gradient, work, stream, 0) > -np.inf
    return height if sound else -np.inf
