"""*Lanes* are `LANES` numbers that a kernel computes with as one, in vector registers.

They take `+`, `-`, `*` and `/`, with each other or with a float. Interpreted, they are arrays.
They cannot be passed to a kernel, or returned from one.
"""

import operator
from functools import cache, partial
from typing import Any

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.codegen.natives import inner, native

LANES = 32
_INSTRUCTIONS = {
    operator.add: "fadd",
    operator.sub: "fsub",
    operator.mul: "fmul",
    operator.truediv: "fdiv",
}


def _vector() -> Any:
    from llvmlite import ir

    return ir.VectorType(ir.DoubleType(), LANES)


def _widened(builder: Any, value: Any) -> Any:
    """A float in every lane; lanes stay as they are."""
    from llvmlite import ir

    if value.type == _vector():
        return value
    first = builder.insert_element(_vector()(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


def _lower_operator(name: str, context: Any, builder: Any, signature: Any, given: Any) -> Any:
    operands = (_widened(builder, value) for value in given)
    return getattr(builder, name)(*operands, flags=("contract",))


@cache
def _lanes() -> Any:
    """Numba's type, with its operators."""
    from numba import float64, types
    from numba.extending import lower_builtin, models, register_model, type_callable

    kind = type("Lanes", (types.Type,), {})("lanes")
    register_model(type(kind))(partial(models.PrimitiveModel, be_type=_vector()))
    pairs = (kind, kind), (kind, float64), (float64, kind)
    for function, name in _INSTRUCTIONS.items():
        type_callable(function)(lambda _: lambda a, b: kind if (a, b) in pairs else None)
        for pair in pairs:
            lower_builtin(function, *pair)(partial(_lower_operator, name))
    return kind


def _pointer(context: Any, builder: Any, signature: Any, given: Any) -> Any:
    from numba.core import cgutils

    kind, place = signature.args[0], cgutils.unpack_tuple(builder, given[1])
    array = context.make_array(kind)(context, builder, given[0])
    entry = cgutils.get_item_pointer(context, builder, kind, array, place)
    return builder.bitcast(entry, _vector().as_pointer())


def _place(array: Any) -> Any:
    from numba import int64, types

    assert array.layout == "C"
    return types.UniTuple(int64, array.ndim)


def _type_load(_: Any, array: Any, place: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, given), align=8)

    return _lanes()(array, _place(array)), lower


@native(_type_load)
def load(array: Floats, place: tuple[int, ...]) -> Floats:
    """The numbers from `place` on, along the last axis."""
    lanes: Floats = array[place[:-1]][place[-1] : place[-1] + LANES].copy()
    return lanes


def _type_store(_: Any, array: Any, place: Any, value: Any) -> Any:
    from numba import void

    def lower(context: Any, builder: Any, signature: Any, given: Any) -> None:
        builder.store(given[2], _pointer(context, builder, signature, given), align=8)

    return void(array, _place(array), _lanes()), lower


@native(_type_store)
def store(array: Floats, place: tuple[int, ...], value: Floats) -> None:
    array[place[:-1]][place[-1] : place[-1] + LANES] = value


def _type_filled(_: Any, number: Any) -> Any:
    from numba import float64

    return _lanes()(float64), lambda _, builder, __, given: _widened(builder, given[0])


@native(_type_filled)
def filled(number: float) -> Floats:
    return np.full(LANES, number)


def _type_square_root(_: Any, value: Any) -> Any:
    from llvmlite import ir
    from numba.core.cgutils import get_or_insert_function

    def lower(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        shape, name = ir.FunctionType(_vector(), [_vector()]), f"llvm.sqrt.v{LANES}f64"
        return builder.call(get_or_insert_function(builder.module, shape, name), given)

    return _lanes()(_lanes()), lower


@native(_type_square_root)
def square_root(value: Floats) -> Floats:
    return np.sqrt(value)


def _type_where_at_most(_: Any, value: Any, limit: Any, then: Any, otherwise: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        first, second, *choices = (_widened(builder, each) for each in given)
        return builder.select(builder.fcmp_ordered("<=", first, second), *choices)

    return _lanes()(value, limit, then, otherwise), lower


@native(_type_where_at_most)
def where_at_most(
    value: Floats, limit: Floats | float, then: Floats | float, otherwise: Floats | float
) -> Floats:
    return np.where(value <= limit, then, otherwise)


@inner
def room_for(rows: int, columns: int) -> Floats:
    """Zeros as [row, column, lane], placed so that no register's load spans two cache lines."""
    size = rows * columns * LANES
    room = np.zeros(size + 8)
    first = -np.int64(room.ctypes.data) // 8 % 8
    return room[first : first + size].reshape(rows, columns, LANES)
