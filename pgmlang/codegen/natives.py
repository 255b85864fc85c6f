"""Kernels whose compiled form is not their source: pointers, and calls to other machine code.

Compiled, a generated function sees each array as a bare pointer, which makes it quick to compile
and to call. Interpreted, it sees NumPy arrays.
"""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats
from pgmlang.base.kernel import Kernel, P, R, kernel_with

# For kernels that only other kernels call.
inner = kernel_with(no_cpython_wrapper=True)

_REVISION = b"1"  # Numba cannot see an edit to a native, so its callers are stamped with this


def native(typer: Callable[..., Any]) -> Callable[[Callable[P, R]], Kernel[P, R]]:
    """`typer` is a Numba intrinsic: given the arguments' types, a signature and its lowering."""

    def make() -> Any:
        from numba.extending import intrinsic

        made = intrinsic(typer)
        made.stamp = _REVISION + typer.__name__.encode()
        return made

    return kernel_with(native=make)


def _pointer_type(array: Any) -> Any:
    from numba import types

    return types.CPointer(array.dtype)


def _pointer(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    return (
        context.make_array(kind)(context, builder, value).data if hasattr(kind, "ndim") else value
    )


def _type_shifted(_: Any, array: Any, offset: Any) -> Any:
    from numba import int64

    def lower(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.gep(_pointer(context, builder, array, given[0]), [given[1]])

    return _pointer_type(array)(array, int64), lower


@native(_type_shifted)
def shifted(array: Array, offset: int) -> Array:
    """A flat array from `offset` on. Compiled, it is a pointer: it has no length and no slices."""
    return array[offset:]


def native_signature() -> Any:
    """Of every generated function: state, given, result, work, stream, index, reals, ints."""
    from numba import float64, int64, types, uint64

    floats = types.CPointer(float64)
    return float64(*[floats] * 4, types.CPointer(uint64), int64, floats, types.CPointer(int64))


def _type_invoke(
    _: Any, function: Any, state: Any, given: Any, result: Any, work: Any, stream: Any, index: Any
) -> Any:
    from numba import int64

    wanted = native_signature()
    arrays = state, given, result, work, stream
    if tuple(map(_pointer_type, arrays)) != wanted.args[:5]:
        return None
    if any(getattr(array, "layout", "C") != "C" for array in arrays):
        return None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, *pools = (builder.extract_value(values[0], at) for at in range(3))
        pairs = zip((*arrays, int64, *function[1:]), (*values[1:], *pools), strict=True)
        pointers = [_pointer(context, builder, *pair) for pair in pairs]
        shape = context.call_conv.get_function_type(wanted.return_type, wanted.args)
        callee = builder.inttoptr(address, shape.as_pointer())
        call = context.call_conv.call_function
        return call(builder, callee, wanted.return_type, wanted.args, pointers)[1]

    return wanted.return_type(function, *arrays, int64), lower


@native(_type_invoke)
def invoke(
    function: Any,
    state: Floats,
    given: Floats,
    result: Floats,
    work: Floats,
    stream: Array,
    index: int,
) -> float:
    """Call a generated function from a kernel that `drive` has passed it to."""
    code, reals, ints = function
    returned: float = code(state, given, result, work, stream, index, reals, ints)
    return returned


def _type_divide(_: Any, above: Any, below: Any) -> Any:
    from numba import float64

    return float64(float64, float64), lambda _, builder, __, given: builder.fdiv(*given)


@native(_type_divide)
def divide(above: float, below: float) -> float:
    """Division that raises nothing even for Python's own floats."""
    return np.float64(above) / below


def _type_times(_: Any, count: Any, log: Any) -> Any:
    from numba import float64

    def lower(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        zero = given[0].type(0)
        return builder.select(
            builder.fcmp_ordered("==", given[0], zero), zero, builder.fmul(*given)
        )

    return float64(float64, float64), lower


@native(_type_times)
def times(count: float, log: float) -> float:
    """A product that is 0 whenever `count` is."""
    return count * log if count != 0 else 0.0


def _type_whole(_: Any, number: Any) -> Any:
    from llvmlite import ir
    from numba import float64, int64
    from numba.core.cgutils import get_or_insert_function

    def lower(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        shape = ir.FunctionType(ir.IntType(64), [ir.DoubleType()])
        saturating = get_or_insert_function(builder.module, shape, "llvm.fptosi.sat.i64.f64")
        return builder.call(saturating, given)

    return int64(float64), lower


@native(_type_whole)
def whole(number: float) -> int:
    """The integer part of any float at all: 0 for NaN, and the nearest that fits."""
    nearest = 0 if math.isnan(number) else int(max(-(2**63), min(number, 2**63 - 1)))
    return np.int64(nearest)  # type: ignore[return-value]


def special(name: str, count: int = 1) -> Kernel[..., float]:
    """A function of `scipy.special` on `count` reals."""

    def interpreted(*arguments: float) -> float:
        from scipy import special

        found: float = getattr(special, name)(*arguments)
        return found

    def make() -> Any:
        from llvmlite import binding, ir
        from numba import float64
        from numba.core.cgutils import get_or_insert_function
        from numba.extending import get_cython_function_address, intrinsic
        from scipy.special import cython_special

        # Linked by name, since machine code that holds an address cannot be kept on disk.
        symbol, wanted = f"pgmlang_{name}", f'"double ({"double, " * count}int '
        exported = next(
            key
            for key, capsule in vars(cython_special)["__pyx_capi__"].items()
            if re.sub(r"__pyx_fuse_[\d_]+", "", key) == name and wanted in repr(capsule)
        )
        binding.add_symbol(symbol, get_cython_function_address(cython_special.__name__, exported))

        def lower(context: Any, builder: Any, signature: Any, given: Any) -> Any:
            shape = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * count + [ir.IntType(32)])
            callee = get_or_insert_function(builder.module, shape, symbol)
            return builder.call(callee, [*given, ir.IntType(32)(0)])

        typed = float64(*[float64] * count), lower
        typers = lambda _, a: typed, lambda _, a, b: typed, lambda _, a, b, c: typed
        made = intrinsic(typers[count - 1])
        made.stamp = _REVISION + symbol.encode()
        return made

    return Kernel(interpreted, {"native": make})


def instead_of(function: Callable[..., Any], compiled: Kernel[P, R]) -> Kernel[P, R]:
    """A NumPy function when interpreted, and our own version of it when compiled."""

    def make() -> Any:
        from pgmlang.base.jit import compile_kernel

        return compile_kernel(compiled)

    return Kernel(function, {"native": make})
