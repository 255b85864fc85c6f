"""Steps uphill along quasi-Newton or conjugate directions. None of them ever goes down.

An objective may be -inf anywhere and is costly, and the M-step's curvature is a good guide to it;
SciPy's optimisers can use neither fact.
"""

import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from pgmlang.base.arrays import Floats

_REMEMBERED = 30
_MOST_TRIALS = 40
_MOST_PROMISED = 100  # times the objective, by a first step
_MOST_RESCALINGS = 5  # of a probe
_LONGER = 1e3
_RESOLVED = 1e-6  # the share of the greatest curvature that differences can tell from none
_MOST_PROBED = 150  # coordinates, for a curvature by differences


class Slope(NamedTuple):
    position: Floats
    value: float
    gradient: Floats
    found: Any = None  # whatever else the caller worked out there


def curvature_of(slope: Callable[[Floats], Slope], at: Slope) -> Floats | None:
    """A positive definite stand-in for the inverse of minus the Hessian, if that is cheap."""
    size = len(at.position)
    if not 0 < size <= _MOST_PROBED:
        return None
    lengths = 1e-6 * (1 + np.abs(at.position))
    hessian = np.array([_bend(slope, at, *own) for own in zip(np.eye(size), lengths, strict=True)])
    diagonal = np.abs(hessian.diagonal())
    scale = np.where(diagonal > 1e-200, diagonal, 1.0) ** -0.5
    heights, axes = np.linalg.eigh((hessian + hessian.T) / 2 * scale * scale[:, None])
    axes, heights = axes * scale[:, None], np.abs(heights)
    # Short probes cannot resolve a ridge, such as that of an intercept and the slope on a date.
    for ridge in np.flatnonzero(heights < _RESOLVED):
        height = abs(_bend(slope, at, axes[:, ridge], 1.0) @ axes[:, ridge])
        heights[ridge] = max(height, _RESOLVED**2) if height else _RESOLVED
    return np.asarray(axes / heights @ axes.T)


def _bend(slope: Callable[[Floats], Slope], at: Slope, way: Floats, length: float) -> Floats:
    """Minus the Hessian times `way`, from a probe whose length suits the objective's own scale."""
    bend, factor = np.zeros(len(way)), None
    for _ in range(_MOST_RESCALINGS):
        moved = slope(at.position + length * way)
        is_near = abs(moved.value - at.value) < 1e-2 * (1 + abs(at.value))
        if moved.value > -math.inf and (is_near or factor != _LONGER):
            bend = (at.gradient - moved.gradient) / length
        drop = abs(bend @ way) * length**2 / (1 + abs(at.value))
        wanted = 1 / _LONGER if not is_near or drop > _RESOLVED else _LONGER if drop < 1e-18 else 1
        if wanted == 1 or factor not in (None, wanted):
            break
        factor, length = wanted, length * wanted
    return bend


class Ascent:
    """`guide` turns a gradient into a first guess at a step."""

    def __init__(
        self,
        slope: Callable[[Floats], Slope],
        start: Slope,
        guide: Floats | None,
        conjugate: bool = False,
    ) -> None:
        self._slope, self.here, self._guide, self._conjugate = slope, start, guide, conjugate
        self._pairs: deque[tuple[Floats, Floats]] = deque(maxlen=_REMEMBERED)

    def step(self) -> bool:
        """Move to a higher point, if one is found."""
        there = self._search(self._direction())
        if there is None and self._pairs:
            self._pairs.clear()
            there = self._search(self._direction())
        if there is None:
            return False
        moved, turned = there.position - self.here.position, self.here.gradient - there.gradient
        if moved @ turned > 0:
            self._pairs.append((moved, turned))
        self.here = there
        return True

    def _guided(self, gradient: Floats) -> Floats:
        if self._guide is not None:
            return self._guide @ gradient
        if not self._pairs:
            return gradient / max(float(np.abs(gradient).max(initial=0)), 1.0)
        moved, turned = self._pairs[-1]
        return gradient * float(moved @ turned / (turned @ turned))

    def _direction(self) -> Floats:
        direction, shares = self.here.gradient, []
        if self._conjugate and self._pairs:
            (moved, turned), direction = self._pairs[-1], self._guided(direction)
            return direction - moved * min(float(direction @ turned / (moved @ turned)), 0.0)
        for moved, turned in reversed(self._pairs):
            shares.append(moved @ direction / (moved @ turned))
            direction = direction - shares[-1] * turned
        direction = self._guided(direction)
        for (moved, turned), share in zip(self._pairs, reversed(shares), strict=True):
            direction = direction + moved * (share - turned @ direction / (moved @ turned))
        return direction

    def _search(self, direction: Floats) -> Slope | None:
        """A higher point on a line, where it is fairly level."""
        here, level = self.here, 0.2 if self._conjugate else 0.9
        rise = float(here.gradient @ direction)
        # Where the objective is nearly straight, the guide promises far more than there is to gain.
        length = min(1.0, _MOST_PROMISED * (1 + abs(here.value)) / rise) if rise > 0 else 1.0
        best, low, high = None, (0.0, rise), math.inf
        for _ in range(_MOST_TRIALS):
            if not (length - low[0]) * rise > 1e-15 * abs(here.value):
                break
            there = self._slope(here.position + length * direction)
            if not there.value > (best or here).value:
                if best:
                    break
                high, length = length, length / 4
                continue
            best, left = there, float(there.gradient @ direction)
            if left < level * rise or high < math.inf:
                break
            ahead = (length - low[0]) * left / (low[1] - left) if low[1] > left else math.inf
            low, length = (length, left), length + min(ahead, 9 * length)
        return best
