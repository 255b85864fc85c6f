"""What an algorithm may ask of the runtime."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np

from pgmlang.base.errors import NotConverged

T = TypeVar("T")
R = TypeVar("R")
C = TypeVar("C", bound="Context")


@dataclass(frozen=True)
class Budget:
    """The limits that a step must be predicted to meet."""

    memory: int  # bytes that inference may allocate, over all threads
    seconds: float | None = None  # the user's time limit, if there is one
    threads: int = 1
    cluster: Any = None  # where `Context.spread` sends work, if not to threads


class OutOfTime(Exception):
    """Raised by `Context.checkpoint`. An anytime algorithm catches it and returns its best."""


class Context:
    """Budgets, randomness and threads for one run. This base is serial and never stops."""

    def __init__(self, budget: Budget, seed: int | None = None) -> None:
        self.budget = budget
        self.seed = seed
        self.stream = 0  # differs between the parts of a batch, so that their draws do

    def generator(self, *stream: int) -> np.random.Generator:
        """Random numbers that depend only on the seed and `stream`, not on the thread."""
        key = self.stream, *stream
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))

    def seconds_left(self) -> float:
        """Of the user's time limit; infinite if there is none."""
        return float("inf")

    def portion(self, parts: int) -> Self:
        """This context, with one of so many equal parts of the time that is left."""
        return self

    def checkpoint(self, done: float | None = None) -> None:
        """Report the fraction done; raise `OutOfTime` or `KeyboardInterrupt` if it is time to stop.

        Python handles no signal inside a kernel, so long work calls this between kernel calls of
        at most about 0.2 s. Any thread may call it.
        """

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """`work` on each item, in order, with at most `budget.threads` of them under way."""
        return map(work, items)

    def spread(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """As `map`, but perhaps on other machines: all that `work` does must be in its result."""
        return self.map(work, items)


def in_turn(work: Callable[[C], R], context: C, turns: int) -> R:
    """Do `work` in its share of the time, or if that yields no answer, in all that is left."""
    portion = context.portion(turns)
    if portion is not context:
        with suppress(OutOfTime, NotConverged):
            return work(portion)
    return work(context)
