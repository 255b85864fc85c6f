"""The walls of a fit: inequalities in the params, beyond which the likelihood is 0.

They come from `require`, from supports that move with a param, and from the rules on arguments.
A gradient cannot see a wall, so a climb that stops at one goes on behind a logarithmic barrier.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.graph.families import Draw
from pgmlang.inference.learning.ascent import Ascent, Slope
from pgmlang.inference.learning.e_step import Likelihood, Values
from pgmlang.inference.learning.gaps import Gaps, walls_in
from pgmlang.inference.learning.parameters import Parameters

_MARGINS = 1e-2, 1e-4, 1e-7  # of the data's spread; the later ones are for narrow regions
_PULL = 1e-8  # towards the start, so that it goes no further from a wall than it must
_BARRIERS = 10.0 ** -np.arange(2, 11, 2)
_STEPS_PER_BARRIER = 50
_TOUCHING = 1e-4  # the distance from a wall, in a param's coordinates, at which it may block


class Walls:
    def __init__(
        self, likelihood: Likelihood, priors: Sequence[Draw], parameters: Parameters
    ) -> None:
        self.gaps, self._parameters = Gaps(likelihood, priors, walls_in), parameters

    def _gaps_at(self, position: Floats) -> Floats:
        return self.gaps.at(self._parameters.at(position))

    def is_touched_by(self, values: Values) -> bool:
        position = self._parameters.position(self._parameters.inside(values))
        nudge = np.random.default_rng(0).standard_normal(len(position))
        nudge *= _TOUCHING * (1 + np.abs(position))
        here, *beside = (self._gaps_at(position + side * nudge) for side in (0, 1, -1))
        return any((gaps < np.fmin(here, 0)).any() for gaps in beside)

    def clear_of(self, values: Values) -> Values:
        """Values nearby that are inside every wall, with room to spare; failing that, these."""
        from scipy.optimize import least_squares

        def shortfalls(position: Floats, margin: float) -> Floats:
            return np.fmin(self._gaps_at(position) - margin, 0).clip(-1e100)

        def residuals(position: Floats, margin: float) -> Floats:
            return np.append(shortfalls(position, margin), _PULL * margin * (position - start))

        start = self._parameters.position(self._parameters.inside(values))
        for margin in self._parameters.scale * np.array(_MARGINS):
            if not shortfalls(start, margin).any():
                break
            with np.errstate(all="ignore"):
                found = least_squares(residuals, start, args=(margin,), gtol=None, max_nfev=100).x
            if not (self._gaps_at(found) <= 0).any():
                return self._parameters.at(found)
        return values


def behind_barriers(
    slope: Callable[[Floats], Slope],
    gaps_at: Callable[[Floats], Floats],
    start: Slope,
    guide: Floats | None,
) -> Iterator[Slope]:
    """The steps up `slope` plus an ever smaller multiple of the logs of the gaps.

    Each log levels off far from its wall, or it would push a param away without end.
    """
    curvature = np.eye(len(start.position)) if guide is None else np.linalg.pinv(guide)
    position = start.position
    reaches = 10 * _linearised(gaps_at, position)[0]
    for weight in _BARRIERS if (reaches > 0).all() else ():

        def barred(position: Floats, weight: float = weight) -> Slope:
            gaps, slopes = _linearised(gaps_at, position)
            if len(gaps) != len(reaches) or (gaps <= 0).any():
                return Slope(position, -math.inf, position)
            _, value, gradient, found = slope(position)
            value -= weight * float(np.log1p(reaches / gaps).sum())
            pushes = 1 / gaps - 1 / (gaps + reaches)
            return Slope(position, value, gradient + weight * pushes @ slopes, found)

        here = barred(position)
        for _ in range(_STEPS_PER_BARRIER if here.value > -math.inf else 0):
            gaps, slopes = _linearised(gaps_at, position)
            shares = slopes / gaps[:, None]
            newton = np.linalg.pinv(curvature + weight * shares.T @ shares, 1e-15, hermitian=True)
            ascent = Ascent(barred, here, newton)
            for _ in range(len(position) + 3):
                if not ascent.step():
                    break
            gain, here, position = ascent.here.value - here.value, ascent.here, ascent.here.position
            yield here
            if gain < weight / 100:
                break


def _linearised(gaps_at: Callable[[Floats], Floats], position: Floats) -> tuple[Floats, Floats]:
    """The gaps of the walls that exist, and their slopes as [wall, coordinate]."""
    gaps, steps = gaps_at(position), 1e-7 * (1 + np.abs(position))
    exists = np.isfinite(gaps)
    moved = np.array([gaps_at(position + step)[exists] for step in np.diag(steps)])
    slopes = (moved - gaps[exists]).T / steps
    return gaps[exists], np.where(np.isfinite(slopes), slopes, 0.0)
