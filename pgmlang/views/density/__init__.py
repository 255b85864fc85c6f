"""A graph as compiled functions over a flat state: its log density, gradient and sampler."""

from pgmlang.views.density.gradient import Gradient
from pgmlang.views.density.view import DensityView

__all__ = ["DensityView", "Gradient"]
