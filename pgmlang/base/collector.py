"""When Python's cycle collector runs: it counts objects, and cannot see how large they are."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import process_time

_MANY_NUMBERS = 2_000_000  # elements of variables; their views take some 100 bytes for each
_RARITY = 4  # the least work between two collections, in multiples of the first one's time


@dataclass
class Backlog:
    """A graph and its views refer to each other, so only the collector frees a dropped model.

    Left alone, it would let dozens of large ones pile up in a loop over images or series.
    """

    numbers: int = 0  # in the models made since the last collection
    not_before: float = 0.0

    def make_room(self) -> None:
        if self.numbers > _MANY_NUMBERS and gc.isenabled() and process_time() > self.not_before:
            start = process_time()
            gc.collect()
            self.numbers, self.not_before = 0, process_time() + _RARITY * (process_time() - start)


backlog = Backlog()


@contextmanager
def collector_paused() -> Iterator[None]:
    """Of several threads, the one that found the collector running starts it again."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()
