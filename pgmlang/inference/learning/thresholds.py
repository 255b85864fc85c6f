"""Params that are compared with data, such as a change point or the knot of a hinge.

The objective jumps or is flat in them, so its gradient cannot lead to the best place.
"""

from collections.abc import Callable, Iterator

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.graph.variables import Variable
from pgmlang.inference.learning.e_step import Values
from pgmlang.inference.learning.gaps import Gaps

_MOST_SCANNED = 16  # elements of one param; more are weights, and no thresholds
_PLACES_AT_ONCE = 24
_BESIDE = 1e-10  # as a share of a crossing's size


def scan(
    gaps: Gaps, best: Callable[[], Values], attempt: Callable[[Values], float]
) -> Iterator[None]:
    """Move each element of the `best` values so far across the data, closing in on a peak."""
    for param in (param for param in gaps.params if param.size <= _MOST_SCANNED):
        for element in range(param.size):
            values = best()
            places = _places(gaps, values, param, element)
            while len(places):
                count = min(len(places), _PLACES_AT_ONCE)
                tried = np.linspace(0, len(places) - 1, count).round().astype(np.int64)
                heights = [attempt(_moved(values, param, element, at)) for at in places[tried]]
                yield
                if len(tried) == len(places):
                    break
                top = int(np.argmax(heights))
                places = places[tried[max(top - 1, 0)] : tried[min(top + 1, len(tried) - 1)] + 1]


def _moved(values: Values, param: Variable, element: int, place: float) -> Values:
    own = np.array(values[param])
    own.flat[element] = place
    return {**values, param: own}


def _places(gaps: Gaps, values: Values, param: Variable, element: int) -> Floats:
    """Each side of each value at which a gap closes, if the gaps are linear in the element."""
    now = float(values[param].flat[element])
    step, before = 1 + abs(now), gaps.at(values)
    with np.errstate(all="ignore"):
        slopes = (gaps.at(_moved(values, param, element, now + step)) - before) / step
        crossings = now - before / slopes
    crossings = np.unique(crossings[np.isfinite(crossings)])
    if len(crossings) < 2:
        return np.zeros(0)
    margins = _BESIDE * (step + np.abs(crossings))
    return np.sort(np.concatenate([crossings - margins, crossings + margins]))
