"""Looks for any assignment of positive weight, where zeros make that the hard part."""

from collections.abc import Generator

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.inference.search.propagation import Constraints, best_states

_WORK_PER_CHOICE = 15_000  # Python's share, in steps of a kernel
_FIRST_RESTART, _RESTART_GROWTH = 100, 1.5


def satisfy(constraints: Constraints, promise: Floats) -> Generator[int, None, Ints | None]:
    """Yields the work of each choice, and returns a state for each element, if that can be.

    It keeps arc consistency, takes the element with the fewest states for the conflicts that it has
    been in, tries its state of greatest `promise` first, and restarts ever less often.
    """
    first, scopes = constraints.first, constraints.scopes
    removed = np.zeros(first[-1], np.int64)  # 1 + the number of choices behind each removal
    conflicts = np.bincount(scopes.elements, minlength=len(first) - 1) / 8
    choices: list[tuple[int, int]] = []
    pending = np.arange(len(scopes))
    failures, patience = 0, float(_FIRST_RESTART)
    while True:
        conflict, work = constraints.propagate(pending, removed, len(choices) + 1)
        yield 2 * (work + len(removed)) + _WORK_PER_CHOICE
        if conflict >= 0:
            if not choices:
                return None
            conflicts[scopes[conflict]] += 1
            failures += 1
            if failures > patience and len(choices) > 1:
                failures, patience = 0, patience * _RESTART_GROWTH
                removed[removed > 1], pending, choices = 0, pending[:0], []
                continue
            removed[removed > len(choices)] = 0
            element, slot = choices.pop()
            removed[slot] = len(choices) + 1
        else:
            left = np.add.reduceat(removed == 0, first[:-1], dtype=np.int64)
            urgency = (left > 1) * conflicts / left
            element = int(urgency.argmax())
            if urgency[element] == 0:
                return best_states(first, np.where(removed == 0, promise, -np.inf))
            slots = first[element] + np.flatnonzero(
                removed[first[element] : first[element + 1]] == 0
            )
            slot = slots[promise[slots].argmax()]
            choices.append((element, slot))
            removed[slots] = len(choices) + 1
            removed[slot] = 0
        pending = constraints.watching(element)
