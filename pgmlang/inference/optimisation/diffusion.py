"""Most of a maximum flow, by sweeps that are simple enough for vector instructions.

Neighbours even out their excess as far as the edge between them allows. That is coordinate descent
on the dual of total-variation denoising, whose solution has the signs of a least cut (Chambolle,
2005). Any flow is a valid start for the search, so stopping early costs no exactness.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pgmlang.base.arrays import Bools, Floats, Ints
from pgmlang.base.kernel import kernel_with
from pgmlang.potentials.kernels import lean_kernel
from pgmlang.views.pairwise.field import Indices

_SHORTEST_RUN, _LONGEST_RUN = 8, 1024
_SAMPLING = 97
_inlined = kernel_with(
    _nrt=False, no_cpython_wrapper=True, forceinline=True, fastmath={"nnan", "nsz"}
)


class Residual(NamedTuple):
    """What a flow leaves of a network, edge by edge."""

    first: Indices
    second: Indices
    forward: Floats  # the capacity from an edge's first node to its second
    backward: Floats
    excess: Floats  # the capacity from the source, or minus that to the sink


class Diffusion:
    """Sweeps over *runs*: consecutive edges whose ends are consecutive too, or the rest."""

    def __init__(self, residual: Residual) -> None:
        self.residual, count = residual, len(residual.first)
        runs = np.empty((2 * (count // _SHORTEST_RUN) + 1, 3), np.int64)
        runs = runs[: _find_runs.sized(count)(residual.first, residual.second, runs)]
        # With the directions of a grid taking turns, excess travels several times as fast.
        self._runs = runs[residual.first[runs[:, 0]].argsort(kind="stable")]

    @property
    def span(self) -> float:
        """About how many edges it takes to cross the network if it is a grid, and otherwise 0."""
        return float(min(len(self.residual.excess) ** 0.5, self._rows))

    @cached_property
    def _rows(self) -> float:
        """The length of a grid's first axis."""
        starts, stops, regular = self._runs.T
        first, second, *_, excess = self.residual
        if 2 * ((stops - starts) @ regular) <= len(first):
            return 0.0
        gaps = np.abs(first[::_SAMPLING].astype(np.int64) - second[::_SAMPLING])
        return float(len(excess) / np.sort(gaps)[len(gaps) * 9 // 10])

    def sweep(self, times: int, share: float) -> None:
        """Move a `share` of each difference. More than half overshoots, and so spreads faster."""
        # Each sweep follows the last by a row of the grid, and so finds it still in the cache.
        lag = 2 + int(len(self._runs) / max(self._rows, 1))
        _sweep.sized(times * len(self.residual.first))(self.residual, self._runs, times, lag, share)

    def edges_with(self, ends: int, marks: Bools) -> Indices:
        """The edges of which just so many ends are marked."""
        found = np.empty(len(self.residual.first), np.uint32)
        select = _select.sized(len(found))
        return found[: select(self.residual, self._runs, ends, marks.view(np.uint8), found)].copy()


@lean_kernel
def _find_runs(first: Indices, second: Indices, runs: Ints) -> int:
    """Write each run's start, its stop and whether it is regular. Returns how many there are."""
    count = start = 0
    while start < len(first):
        ones, twos, length = first[start : start + _LONGEST_RUN], second[start:], np.uint32(1)
        gap = abs(int(ones[0]) - int(twos[0]))
        most = len(ones) if gap == 1 else min(gap, len(ones))  # no node may come twice
        while (
            length < most and ones[length] == ones[0] + length and twos[length] == twos[0] + length
        ):
            length += np.uint32(1)
        stop, regular = start + int(length), int(length >= _SHORTEST_RUN)
        if (
            count
            and not (regular or runs[count - 1, 2])
            and stop - runs[count - 1, 0] <= _LONGEST_RUN
        ):
            runs[count - 1, 1] = stop
        else:
            runs[count, 0], runs[count, 1], runs[count, 2] = start, stop, regular
            count += 1
        start = stop
    return count


@_inlined
def _evened(
    here: float, there: float, out: Floats, back: Floats, edge: int | np.uint64, share: float
) -> tuple[float, float]:
    """Push along an edge, and return the excess at its ends."""
    pushed = min(max(share * (here - there), -back[edge]), out[edge])
    out[edge] -= pushed
    back[edge] += pushed
    return here - pushed, there + pushed


@_inlined
def _across(ones: Floats, twos: Floats, out: Floats, back: Floats, share: float) -> None:
    for at in range(len(out)):
        ones[at], twos[at] = _evened(ones[at], twos[at], out, back, at, share)


@_inlined
def _along(excess: Floats, out: Floats, back: Floats, share: float) -> None:
    """An even number of edges in a line. Odd ones go first, so that no push waits for the last."""
    behind, pairs = excess[0], len(out) // 2
    for pair in range(pairs):
        even, odd = 2 * pair, 2 * pair + 1
        middle, ahead = _evened(excess[odd], excess[odd + 1], out, back, odd, share)
        excess[even], excess[odd] = _evened(behind, middle, out, back, even, share)
        behind = ahead
    excess[2 * pairs] = behind


@kernel_with(_nrt=False, fastmath={"nnan", "nsz"})
def _sweep(residual: Residual, runs: Ints, times: int, lag: int, share: float) -> None:
    first, second, forward, backward, excess = residual
    for front in range(len(runs) + lag * times):
        for run in range(front, max(front - lag * times, -1), -lag):
            if run >= len(runs):
                continue
            start, stop = runs[run, 0], runs[run, 1]
            if runs[run, 2]:
                low, high = min(first[start], second[start]), max(first[start], second[start])
                up, down = (forward, backward) if low == first[start] else (backward, forward)
                if high > low + 1:
                    _across(excess[low:], excess[high:], up[start:stop], down[start:], share)
                    continue
                _along(excess[low:], up[start:stop], down[start:], share)
                start = stop - (stop - start) % 2
            for parity in range(2):  # consecutive edges often share a node, and would wait on it
                for at in range(start + parity, stop, 2):
                    edge = np.uint64(at)
                    one, two = first[edge], second[edge]
                    excess[one], excess[two] = _evened(
                        excess[one], excess[two], forward, backward, edge, share
                    )


@lean_kernel
def _select(
    residual: Residual, runs: Ints, ends: int, marks: NDArray[np.uint8], found: Indices
) -> int:
    first, second, count, wanted = residual.first, residual.second, 0, np.uint8(ends)
    for run in range(len(runs)):
        start, stop, has_any = runs[run, 0], runs[run, 1], not runs[run, 2]
        ones, twos = marks[first[start] :], marks[second[start] :]
        for at in range((stop - start) * runs[run, 2]):
            has_any |= np.uint8(ones[at] + twos[at]) == wanted
        for edge in range(np.uint64(start), np.uint64(stop if has_any else start)):
            found[np.uint64(count)] = edge
            count += int(marks[first[edge]] + marks[second[edge]] == wanted)
    return count
