"""Arithmetic on the rows of small C-ordered matrices, in vector instructions.

The loops that LLVM vectorises by itself pay off only on rows far longer than a filter's.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.codegen.natives import native

_LANES = 8  # LLVM splits a vector that is wider than the processor's
_ROWS_AT_ONCE = 4
_FUSED = ("contract",)


class _Vectors:
    """Writes LLVM for a native. Its matrices are named by their place among its arguments."""

    def __init__(self, context: Any, builder: Any, signature: Any, given: Any) -> None:
        from llvmlite import ir
        from numba.core import cgutils

        self.ir, self.tools, self.whole = ir, cgutils, ir.IntType(64)
        self.context, self.builder, self.kinds, self.given = context, builder, signature.args, given

    def matrix(self, at: int) -> Any:
        return self.context.make_array(self.kinds[at])(self.context, self.builder, self.given[at])

    def size(self, matrix: int, axis: int) -> Any:
        return self.builder.extract_value(self.matrix(matrix).shape, axis)

    def pointer(self, matrix: int, row: Any, column: Any, lanes: int) -> Any:
        entry = self.tools.get_item_pointer(
            self.context, self.builder, self.kinds[matrix], self.matrix(matrix), [row, column]
        )
        return self.builder.bitcast(entry, self.zeros(lanes).type.as_pointer())

    def load(self, matrix: int, row: Any, column: Any, lanes: int) -> Any:
        return self.builder.load(self.pointer(matrix, row, column, lanes), align=8)

    def zeros(self, lanes: int) -> Any:
        return self.ir.VectorType(self.ir.DoubleType(), lanes)(None)

    def chosen(self, vector: Any, lanes: list[int]) -> Any:
        """Some of a vector's lanes. Those past its end hold 0."""
        lanes = [min(lane, vector.type.count) for lane in lanes]
        mask = self.ir.VectorType(self.ir.IntType(32), len(lanes))(lanes)
        return self.builder.shuffle_vector(vector, vector.type(None), mask)

    def new_sum(self, lanes: int) -> Any:
        return self.tools.alloca_once_value(self.builder, self.zeros(lanes))

    def add_product(self, total: Any, left: Any, right: Any) -> None:
        """Add to the vector that `total` points to, which may have more lanes."""
        builder, before = self.builder, self.builder.load(total, align=8)
        terms = builder.fmul(left, right, flags=_FUSED)
        terms = self.chosen(terms, list(range(before.type.count)))
        builder.store(builder.fadd(before, terms, flags=_FUSED), total, align=8)

    def folded(self, vector: Any) -> Any:
        """The sum of the lanes, as a vector of one."""
        while half := vector.type.count // 2:
            halves = (self.chosen(vector, list(range(at, at + half))) for at in (0, half))
            vector = self.builder.fadd(*halves)
        return vector

    def loop(self, start: Any, stop: Any, step: int = 1) -> Iterator[Any]:
        """The caller writes the body. Unrolled, it would spend longer starting than running."""
        builder, module = self.builder, self.builder.module
        with self.tools.for_range_slice(builder, start, stop, self.whole(step)) as (index, _):
            yield index
            last_block = builder.block
        hints = module.add_metadata([f"loop {len(module.metadata)}"])
        hints.operands = hints, module.add_metadata(["llvm.loop.unroll.disable"])
        last_block.terminator.set_metadata("llvm.loop", hints)

    def pieces(self, start: Any, stop: Any, widest: int = _LANES) -> Iterator[tuple[Any, int]]:
        """Cover a range with powers of two; the caller writes the code for each start and width.

        Short pieces come first. So as a range loses its first entries, each load still lies
        within one earlier store, and need not wait for memory.
        """
        builder, count, width = self.builder, self.builder.sub(stop, start), 1
        while width < widest:
            with builder.if_then(
                self.tools.is_true(builder, builder.and_(count, self.whole(width)))
            ):
                yield builder.add(start, builder.and_(count, self.whole(width - 1))), width
            width *= 2
        start = builder.add(start, builder.and_(count, self.whole(widest - 1)))
        for index in self.loop(start, stop, widest):
            yield index, widest


def _lower_reflect(context: Any, builder: Any, signature: Any, given: Any) -> None:
    code, (_, row, used, scale) = _Vectors(context, builder, signature, given), given
    scale = builder.bitcast(scale, code.zeros(1).type)
    for top, count in code.pieces(builder.add(row, code.whole(1)), code.size(0, 0), _ROWS_AT_ONCE):
        rows = [builder.add(top, code.whole(at)) for at in range(count)]
        sums = [code.new_sum(_LANES) for _ in rows]
        for column, lanes in code.pieces(row, used):
            normal = code.load(0, row, column, lanes)
            for below, total in zip(rows, sums, strict=True):
                code.add_product(total, normal, code.load(0, below, column, lanes))
        weights = [builder.fmul(scale, code.folded(builder.load(total))) for total in sums]
        for column, lanes in code.pieces(row, used):
            normal = code.load(0, row, column, lanes)
            for below, weight in zip(rows, weights, strict=True):
                target = code.pointer(0, below, column, lanes)
                code.add_product(target, normal, code.chosen(weight, [0] * lanes))


def _type_reflect(_: Any, array: Any, row: Any, used: Any, scale: Any) -> Any:
    from numba import float64, int64, void

    return (void(array, int64, int64, float64), _lower_reflect) if array.layout == "C" else None


@native(_type_reflect)
def reflect_below(array: Floats, row: int, used: int, scale: float) -> None:
    """Add to each later row `scale` times its product with `row`, times `row`.

    Only the columns from the diagonal up to `used` take part.
    """
    normal, below = array[row, row:used], array[row + 1 :, row:used]
    below += np.outer(scale * (below @ normal), normal)


def _products(code: _Vectors, first: Any, widest: int) -> Iterator[tuple[Any, Any, Any]]:
    """Argument 0, from column `first` on, times argument 2: each piece's row, column and value."""
    builder, zero = code.builder, code.whole(0)
    for top, count in code.pieces(zero, code.size(0, 0), _ROWS_AT_ONCE):
        rows = [builder.add(top, code.whole(at)) for at in range(count)]
        for column, lanes in code.pieces(zero, code.size(2, 1), widest):
            sums = [code.new_sum(lanes) for _ in rows]
            for inner in code.loop(zero, code.size(2, 0)):
                entries = code.load(2, inner, column, lanes)
                for row, total in zip(rows, sums, strict=True):
                    weight = code.load(0, row, builder.add(first, inner), 1)
                    code.add_product(total, entries, code.chosen(weight, [0] * lanes))
            for row, total in zip(rows, sums, strict=True):
                yield row, column, builder.load(total)


def _lower_multiply(context: Any, builder: Any, signature: Any, given: Any) -> None:
    code = _Vectors(context, builder, signature, given)
    for row, column, piece in _products(code, given[1], _LANES):
        builder.store(piece, code.pointer(3, row, column, piece.type.count), align=8)


def _type_multiply(_: Any, left: Any, first: Any, right: Any, out: Any) -> Any:
    from numba import int64, void

    typed = void(left, int64, right, out), _lower_multiply
    return typed if right.layout == out.layout == "C" else None


@native(_type_multiply)
def multiply(left: Floats, first: int, right: Floats, out: Floats) -> None:
    """Put in the top left corner of `out` the columns of `left` from `first` on, times `right`."""
    out[: len(left), : right.shape[1]] = left[:, first : first + len(right)] @ right


def _lower_multiply_add(context: Any, builder: Any, signature: Any, given: Any) -> None:
    code = _Vectors(context, builder, signature, given)
    scale = builder.bitcast(given[1], code.zeros(1).type)
    # Twice as many sums hide the wait for each, if there are registers for them.
    widest = 2 * _LANES if "+avx512f" in context.codegen().magic_tuple()[2] else _LANES
    for row, column, piece in _products(code, code.whole(0), widest):
        lanes = piece.type.count
        term = builder.fmul(piece, code.chosen(scale, [0] * lanes), flags=_FUSED)
        total = builder.fadd(code.load(3, row, column, lanes), term, flags=_FUSED)
        builder.store(total, code.pointer(4, row, column, lanes), align=8)


def _type_multiply_add(_: Any, left: Any, scale: Any, right: Any, base: Any, out: Any) -> Any:
    from numba import float64, void

    typed = void(left, float64, right, base, out), _lower_multiply_add
    return typed if right.layout == base.layout == out.layout == "C" else None


@native(_type_multiply_add)
def multiply_add(left: Floats, scale: float, right: Floats, base: Floats, out: Floats) -> None:
    """Put in `out` the top left corner of `base`, plus `left` times `scale` times `right`."""
    out[:] = base[: len(left), : right.shape[1]] + scale * (left @ right)


def _lower_prefetch(context: Any, builder: Any, signature: Any, given: Any) -> None:
    code = _Vectors(context, builder, signature, given)
    ir, matrix = code.ir, code.matrix(0)
    word, address = ir.IntType(32), ir.IntType(8).as_pointer()
    shape = ir.FunctionType(ir.VoidType(), [address, word, word, word])
    fetch = builder.module.declare_intrinsic("llvm.prefetch", [address], shape)
    for at in code.loop(code.whole(0), matrix.nitems, _LANES):
        line = builder.bitcast(builder.gep(matrix.data, [at]), address)
        builder.call(fetch, [line, word(0), word(3), word(1)])  # to read, as data, in every cache


def _type_prefetch(_: Any, array: Any) -> Any:
    from numba import void

    return (void(array), _lower_prefetch) if array.layout == "C" else None


@native(_type_prefetch)
def prefetch(array: Floats) -> None:
    """Start to load an array that the processor would not expect to be read next."""
