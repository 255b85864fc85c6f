"""Divides a run's threads, memory, random numbers and progress among its portions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from pgmlang.inference.context import Context

T = TypeVar("T")
R = TypeVar("R")


class Portion(Context):
    """The context of item `index` of `count`, which has random numbers of its own.

    One that is `concurrent` with others has one thread, and leaves progress to its caller.
    """

    def __init__(self, outer: Context, index: int, count: int, concurrent: bool = False) -> None:
        super().__init__(
            replace(outer.budget, threads=1, cluster=None) if concurrent else outer.budget,
            outer.seed,
        )
        self._outer, self._index, self._count, self._concurrent = outer, index, count, concurrent

    def generator(self, *stream: int) -> np.random.Generator:
        return self._outer.generator(self._index, *stream)

    def checkpoint(self, done: float | None = None) -> None:
        silent = done is None or self._concurrent
        self._outer.checkpoint(None if silent else (self._index + (done or 0.0)) / self._count)

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return map(work, items) if self._concurrent else self._outer.map(work, items)

    def spread(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return map(work, items) if self._concurrent else self._outer.spread(work, items)


def share(
    work: Callable[[T, Context], R],
    items: Sequence[T],
    most_at_once: int,
    context: Context,
    pure: bool = False,
) -> Iterator[R]:
    """`work` on each item in order, on as many threads as there are, up to `most_at_once`.

    Work that is `pure`, and changes nothing outside itself, goes to a cluster if there is one.
    """
    count = len(items)
    remote = pure and count > 1 and context.budget.cluster is not None
    concurrent = remote or min(most_at_once, count, context.budget.threads) > 1

    def work_on(index: int) -> R:
        return work(items[index], Portion(context, index, count, concurrent))

    limited = not remote and 1 < most_at_once < context.budget.threads
    wave = most_at_once if limited else max(count, 1)
    each = context.spread if remote else context.map if concurrent else map
    for first in range(0, count, wave):
        indices = range(first, min(first + wave, count))
        for index, result in zip(indices, each(work_on, indices), strict=True):
            context.checkpoint((index + 1) / count)
            yield result
