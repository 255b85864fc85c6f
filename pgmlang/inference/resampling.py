"""Turns weighted draws into draws of equal weight."""

import numpy as np

from pgmlang.base.arrays import Floats, Ints


def systematic_picks(weights: Floats, count: int, generator: np.random.Generator) -> Ints:
    """Positions in proportion to their weights, each about as often as it is due, shuffled."""
    reach = weights.cumsum()
    points = (np.arange(count) + generator.random()) * (reach[-1] / max(count, 1))
    return generator.permutation(reach.searchsorted(np.minimum(points, reach[-1])))
