"""The states of every element, including the auxiliary ones that the table view adds."""

import copy

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints, starts_of
from pgmlang.base.kernel import kernel

UNOBSERVED = -1
NO_SUCH_STATE = -2


class StateSpace:
    """Element `e` has the ascending numbers `pool[starts[e]:][:sizes[e]]` as its states.

    A size of 0 means that it is not finite. A last state of NaN stands for a fault in computing
    it. The id -1 is a stand-in with the one state 0, for rows that read nothing.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self.sizes = np.append(np.zeros(count, np.int64), 1)
        self.starts = np.zeros(count + 1, np.int64)
        self.pool = np.zeros(1)
        self._pool_used = 1
        self._interned: dict[bytes, int] = {}

    def copy(self) -> "StateSpace":
        other = copy.copy(self)
        other.sizes, other.starts = self.sizes.copy(), self.starts.copy()
        other.pool, other._interned = self.pool.copy(), dict(self._interned)
        return other

    def fresh(self, count: int) -> Ints:
        """The ids of new elements, whose states are still to be assigned."""
        self.count += count
        if self.count >= len(self.sizes):
            self.sizes = _grown(self.sizes[:-1], 2 * self.count + 1)
            self.starts = _grown(self.starts, 2 * self.count + 1)
            self.sizes[-1] = 1
        return np.arange(self.count - count, self.count)

    def share(self, elements: Ints | slice, numbers: Floats) -> None:
        """Give elements the same states."""
        key = numbers.tobytes()
        if key not in self._interned:
            self._interned[key] = self._store(numbers)
        self.sizes[elements], self.starts[elements] = len(numbers), self._interned[key]

    def assign(self, elements: Ints, sizes: Ints, numbers: Floats) -> None:
        """Give each element its own run of `numbers`."""
        self.sizes[elements] = sizes
        self.starts[elements] = self._store(numbers) + starts_of(sizes)[:-1]

    def _store(self, numbers: Floats) -> int:
        start, self._pool_used = self._pool_used, self._pool_used + len(numbers)
        if self._pool_used > len(self.pool):
            self.pool = _grown(self.pool, 2 * self._pool_used)
        self.pool[start : self._pool_used] = numbers
        return start

    def numbers(self, elements: Ints, states: Ints) -> Floats:
        return self.pool.take(self.starts[elements] + states)

    def states(self, elements: Ints, numbers: Floats) -> Ints:
        """The states that [row, element] numbers stand for; NaN is `UNOBSERVED`."""
        found = np.empty(numbers.shape, np.int64)
        _look_up.sized(numbers.size)(self.sizes, self.starts, self.pool, elements, numbers, found)
        return found


def rounded(values: Floats) -> Floats:
    """Values at 13 digits, so that sums taken in different orders are one state."""
    with np.errstate(all="ignore"):
        size = np.abs(values)
        scale = 10.0 ** (12 - np.floor(np.log10(size)))
        near = np.rint(values * scale) / scale + 0.0  # adding 0 turns -0 into 0
        return np.asarray(np.where((size > 1e-10) & (size < 1e12), near, values + 0.0))


def _grown(array: Array, length: int) -> Array:
    return np.concatenate([array, np.zeros(length - len(array), array.dtype)])


@kernel
def _look_up(
    sizes: Ints, starts: Ints, pool: Floats, elements: Ints, numbers: Floats, found: Ints
) -> None:
    for row in range(numbers.shape[0]):
        for column in range(len(elements)):
            number = numbers[row, column]
            first = low = starts[elements[column]]
            high = first + sizes[elements[column]] - 1
            slack = 1e-12 * abs(number) if number % 1 > 0 else 0.0  # states may be `rounded`
            while low < high:
                middle = (low + high) // 2
                if pool[middle] < number - slack:
                    low = middle + 1
                else:
                    high = middle
            if number != number:
                found[row, column] = UNOBSERVED
            elif abs(pool[low] - number) <= slack:
                found[row, column] = low - first
            else:
                found[row, column] = NO_SUCH_STATE
