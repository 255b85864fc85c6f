"""A block of the sweep, and how one compiled loop comes to call any block's kernel."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.base.kernel import Kernel, kernel_with
from pgmlang.codegen.function import Function
from pgmlang.codegen.natives import invoke, native

# For a move's kernel and the kernels that it calls, when they allocate nothing.
move_kernel = kernel_with(no_cpython_wrapper=True, _nrt=False)


@dataclass(eq=False)
class Move:
    """One block's update in one chain, which leaves the posterior invariant once tuned.

    Its kernel takes `(functions, reals, ints, memory, marks, state, stream, warming)`, changes
    `state`, and returns about how many operations that took. `function_at(functions, k)` is what
    `invoke` takes. Chains may share `reals` and `ints`; `memory` and `marks` are this chain's own.
    Every array is flat and contiguous, and is changed in place or not at all.
    """

    kernel: Kernel[..., float]
    functions: tuple[Function, ...] = ()
    reals: Floats = field(default_factory=lambda: np.zeros(0))
    ints: Ints = field(default_factory=lambda: np.zeros(0, np.int64))
    memory: Floats = field(default_factory=lambda: np.zeros(0))
    marks: Ints = field(default_factory=lambda: np.zeros(0, np.int64))

    def tune(self, state: Floats, last: bool) -> None:
        """Called after each window of the warm-up."""

    def counts(self) -> dict[str, float]:
        """Events since the warm-up, such as `divergences`, to be summed over chains."""
        return {}

    def take_care(self) -> bool:
        """After divergences: whether another warm-up would now give a more careful move."""
        return False


class Block(ABC):
    """A planned update of some elements. Chains and threads share it."""

    algorithm: str  # as `using` names it
    reason: str  # for the plan: "tau by slice sampling"
    steps: float  # about how many operations one update takes
    warmup: int = 200  # the sweeps that it needs, unless the user says

    @abstractmethod
    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        """The move for a chain that starts here."""


@dataclass(eq=False)
class Generated(Block):
    """A block that is one generated function. Its `given` and `result` are the chain's own
    `kept` numbers, and its `index` is 1 during the warm-up."""

    algorithm: str
    reason: str
    function: Function
    kept: Floats = field(default_factory=lambda: np.zeros(0))

    def __post_init__(self) -> None:
        self.steps = self.function.steps

    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        memory = np.append(self.kept, np.zeros(self.function.work_size))
        reals, ints = np.array([self.steps], float), np.array([len(self.kept)])
        return Move(_run_generated, (self.function,), reals, ints, memory)


class Program:
    """A chain's moves as `run_move` takes them: a row for each."""

    def __init__(self, moves: list[Move], compiled: bool) -> None:
        self._made_from = moves, compiled
        self._tables = [function_table(move.functions, compiled) for move in moves]
        rows = [
            (move.kernel, table, move.reals, move.ints, move.memory, move.marks)
            for move, table in zip(moves, self._tables, strict=True)
        ]
        self.rows: Any = rows
        if compiled:
            packed = [[_address(row[0]), *_extents(*row[1:])] for row in rows]
            self.rows = np.array(packed, np.int64).reshape(len(moves), 1 + 2 * len(_KINDS))

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, self._made_from  # addresses mean nothing in another process


_KINDS = np.int64, np.float64, np.int64, np.float64, np.int64


def function_table(functions: tuple[Function, ...], compiled: bool) -> Any:
    """What `function_at` takes."""
    handles = [function.handle(compiled) for function in functions]
    if not compiled:
        return handles
    rows = [(code, reals.ctypes.data, ints.ctypes.data) for code, reals, ints in handles]
    return np.array(rows, np.int64).ravel()


def _extents(*arrays: Array) -> list[int]:
    for array, kind in zip(arrays, _KINDS, strict=True):
        assert array.dtype == kind and array.ndim == 1 and array.flags.c_contiguous
    return [number for array in arrays for number in (array.ctypes.data, len(array))]


def _move_signature() -> Any:
    from numba import boolean, float64, from_dtype, uint64

    own = (from_dtype(np.dtype(kind))[::1] for kind in _KINDS)
    return float64(*own, float64[::1], uint64[::1], boolean)


@cache
def _address(kernel: Kernel[..., float]) -> int:
    from pgmlang.base.jit import address_for

    return address_for(kernel, _move_signature())


def _words(context: Any, builder: Any, kind: Any, table: Any, row: Any, width: int) -> list[Any]:
    data = context.make_array(kind)(context, builder, table).data
    first = builder.gep(data, [builder.mul(row, row.type(width))])
    return [builder.load(builder.gep(first, [row.type(at)])) for at in range(width)]


def _type_function_at(_: Any, functions: Any, position: Any) -> Any:
    from numba import float64, int64, types

    handle = types.Tuple([int64, types.CPointer(float64), types.CPointer(int64)])

    def lower(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        code, *pools = _words(context, builder, functions, given[0], given[1], 3)
        kinds = map(context.get_value_type, handle[1:])
        return context.make_tuple(builder, handle, [code, *map(builder.inttoptr, pools, kinds)])

    return handle(functions, int64), lower


@native(_type_function_at)
def function_at(functions: Any, position: int) -> Any:
    """One of a move's generated functions."""
    return functions[position]


def _type_run_move(_: Any, rows: Any, position: Any, state: Any, stream: Any, warming: Any) -> Any:
    from numba import boolean, int64

    wanted = _move_signature()

    def lower(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        code, *words = _words(context, builder, rows, given[0], given[1], 1 + 2 * len(_KINDS))
        arrays = []
        for kind, data, length in zip(wanted.args, words[::2], words[1::2], strict=False):
            array = context.make_array(kind)(context, builder)
            pointer, size = builder.inttoptr(data, array.data.type), length.type(8)
            context.populate_array(
                array, data=pointer, shape=[length], strides=[size], itemsize=size, meminfo=None
            )
            arrays.append(array._getvalue())
        shape = context.call_conv.get_function_type(wanted.return_type, wanted.args)
        callee = builder.inttoptr(code, shape.as_pointer())
        call = context.call_conv.call_function
        return call(builder, callee, wanted.return_type, wanted.args, [*arrays, *given[2:]])[1]

    return wanted.return_type(rows, int64, *wanted.args[-3:-1], boolean), lower


@native(_type_run_move)
def run_move(rows: Any, position: int, state: Floats, stream: Array, warming: bool) -> float:
    """Run one row of a `Program`."""
    kernel, *own = rows[position]
    return float(kernel(*own, state, stream, warming))


@move_kernel
def _run_generated(
    functions: Any,
    reals: Floats,
    ints: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    function, work = function_at(functions, 0), memory[ints[0] :]
    invoke(function, state, memory, memory, work, stream, 1 if warming else 0)
    return float(reals[0])
