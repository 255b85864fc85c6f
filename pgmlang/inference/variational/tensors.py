"""Arrays with numbered axes, and sums of their products."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints, Shape
from pgmlang.expr.nodes import Random
from pgmlang.views.conjugate.view import Statement

Axes: TypeAlias = tuple[int, ...]
Moments: TypeAlias = dict[Random, Floats]

_FEW_CELLS = 4096  # up to here, choosing an order of contraction costs more than it saves


@dataclass(frozen=True, eq=False)
class Tensor:
    values: Array
    axes: Axes

    def along(self, axes: Axes) -> Array:
        """The values, ready to broadcast over `axes`, which include their own."""
        order = [self.axes.index(axis) for axis in axes if axis in self.axes]
        lacking = tuple(at for at, axis in enumerate(axes) if axis not in self.axes)
        return np.expand_dims(self.values.transpose(order), lacking)


def axes_of(tensors: Iterable[Tensor]) -> Axes:
    return tuple(dict.fromkeys(axis for tensor in tensors for axis in tensor.axes))


def contract(tensors: Sequence[Tensor], kept: Axes) -> Tensor:
    """The product, summed over every axis that is not `kept`."""
    sizes = {a: n for t in tensors for a, n in zip(t.axes, t.values.shape, strict=True)}
    kept = tuple(axis for axis in kept if axis in sizes)
    if not tensors:
        return Tensor(np.ones(()), ())
    order: Any = False
    if len(tensors) > 1 and math.prod(sizes.values()) > _FEW_CELLS:
        order = _order(tuple((t.values.shape, t.axes) for t in tensors), kept)
    operands: list[Any] = [part for tensor in tensors for part in (tensor.values, tensor.axes)]
    return Tensor(np.asarray(np.einsum(*operands, kept, optimize=order)), kept)


@lru_cache(4096)
def _order(layouts: tuple[tuple[Shape, Axes], ...], kept: Axes) -> Any:
    operands: list[Any] = [p for shape, axes in layouts for p in (np.broadcast_to(0, shape), axes)]
    return np.einsum_path(*operands, kept, optimize=("greedy", 1 << 60))[0]


def flat_places(indices: Sequence[Tensor], shape: Shape) -> Tensor:
    """The positions in a flattened array of this shape."""
    axes, places = axes_of(indices), np.zeros((), np.int64)
    for index, size in zip(indices, shape, strict=True):
        places = places * size + index.along(axes)
    return Tensor(np.asarray(places), axes)


@dataclass(frozen=True, eq=False)
class Read:
    """Entries of a leaf of moments."""

    leaf: Random
    indices: tuple[Tensor, ...]

    @cached_property
    def axes(self) -> Axes:
        return axes_of(self.indices)

    @cached_property
    def _places(self) -> Ints | None:
        """None if the leaf is read whole, and in order."""
        sizes = zip(self.indices, self.leaf.shape, strict=True)
        whole = all(len(i.axes) == 1 and np.array_equal(i.values, np.arange(n)) for i, n in sizes)
        if whole and len(self.axes) == len(self.indices):
            return None
        return flat_places(self.indices, self.leaf.shape).values

    def take(self, moments: Moments) -> Tensor:
        values = moments[self.leaf]
        return Tensor(values if self._places is None else values.take(self._places), self.axes)

    def add(self, slopes: Tensor, sums: Floats) -> None:
        """Add to each entry of `sums` the slopes of the places that read it."""
        values = slopes.along(self.axes)
        if self._places is None:
            sums += values
        else:
            weights = np.broadcast_to(values, self._places.shape).ravel()
            sums += np.bincount(self._places.ravel(), weights, sums.size).reshape(sums.shape)


@dataclass(frozen=True, eq=False)
class Term:
    """One part of the expected log density: a product, summed over all its axes."""

    source: Statement
    scale: float
    known: tuple[Tensor, ...]
    reads: tuple[Read, ...]

    def value(self, moments: Moments) -> float:
        tensors = [*self.known, *(read.take(moments) for read in self.reads)]
        return self.scale * float(contract(tensors, ()).values)

    def add_slope(self, read: Read, moments: Moments, sums: Floats) -> None:
        """Add the derivative through one read, which is the term's message to that leaf."""
        tensors = [*self.known, *(r.take(moments) for r in self.reads if r is not read)]
        slopes = contract(tensors, read.axes)
        read.add(Tensor(self.scale * slopes.values, slopes.axes), sums)
