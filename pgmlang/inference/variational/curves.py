"""Local updates: the parabolas that stand for logistic and Poisson terms."""

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.base.errors import NotApplicable
from pgmlang.inference.variational.factors import Natural
from pgmlang.inference.variational.form import Curve
from pgmlang.inference.variational.tensors import Moments

_LARGEST_EXPONENT = 300.0


def parabolas(curve: Curve, slopes: Natural) -> Moments:
    """The bound's `slopes` by the coefficients are a weight times 1, the mean and the square."""
    weight, *weighted = slopes
    if (weight > 0).any():
        raise NotApplicable(f"vmp cannot bound a weight that grows with {curve.function}")
    mean, square = (part / np.where(weight == 0, 1.0, weight) for part in weighted)
    fit = _above_softplus if curve.function == "softplus" else _along_exp
    return dict(zip(curve.leaves, map(np.asarray, fit(mean, np.maximum(square, 0))), strict=True))


def _above_softplus(mean: Floats, square: Floats) -> tuple[Floats, ...]:
    """Jaakkola and Jordan's bound, touching where it is tightest on average."""
    touch = np.maximum(np.sqrt(square), 1e-8)
    bend = np.tanh(touch / 2) / (4 * touch)
    return np.logaddexp(touch / 2, -touch / 2) - bend * touch**2, np.full_like(mean, 0.5), bend


def _along_exp(mean: Floats, square: Floats) -> tuple[Floats, ...]:
    """Its expectation is that of `exp` under this normal, and so are its slopes by the moments."""
    height = np.exp(np.minimum(mean + (square - mean**2) / 2, _LARGEST_EXPONENT))
    slope = height * (1 - mean)
    return height - slope * mean - height * square / 2, slope, height / 2
