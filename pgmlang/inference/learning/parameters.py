"""The params as one vector: their ranges, unconstrained coordinates and random starts."""

import math
from collections.abc import Sequence

import numpy as np

from pgmlang.base.arrays import Floats, starts_of
from pgmlang.base.errors import NotApplicable
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.matrices import cholesky
from pgmlang.graph.domain import RANKS
from pgmlang.graph.families import Draw, defined_elements
from pgmlang.graph.variables import Variable
from pgmlang.inference.learning.e_step import Values
from pgmlang.views.density.transforms import ends_of

_WIDEST = 700.0  # the exponential of more than this overflows


class Parameters:
    """`scale` is the spread of the continuous data, which a start may borrow."""

    def __init__(self, params: Sequence[Variable], priors: Sequence[Draw], scale: float) -> None:
        self.params, self.scale = params, scale
        self._starts = starts_of(np.array([param.size for param in params], np.int64)).tolist()
        self.size = self._starts[-1]
        self.kinds: dict[Variable, str] = {param: param.domain.kind for param in params}
        self.ends: dict[Variable, Floats] = {}  # [low or high, *shape]
        for param in params:
            if param.domain.number_kind != "real":
                message = f"{param.name} is not continuous"
                raise NotApplicable(f"{message}; make it a var and ask for map({param.name})")
            ends = [Rows().value(end) for end in ends_of(param.domain.kind)]
            self.ends[param] = np.repeat(ends, param.size).reshape(2, *param.shape)
        for prior in priors:
            self._narrow(prior)

    def _narrow(self, prior: Draw) -> None:
        param = prior.variable
        if prior.law.support in RANKS:
            self.kinds[param] = prior.law.support
        elif not prior.law.shape:
            rows, flat = Rows().expand(prior.plate), self.ends[param].reshape(2, -1)
            places = defined_elements(prior, rows)[:, 0] - param.first
            ends = ends_of(prior.law.support, prior.law)
            for own, end, tighter in zip(flat, ends, (np.maximum, np.minimum), strict=True):
                if not end.random:
                    own[places] = tighter(own[places], rows.column(end))

    def flat(self, values: Values) -> Floats:
        return np.concatenate([np.zeros(0), *(values[param].ravel() for param in self.params)])

    def cut(self, flat: Floats) -> dict[Variable, Floats]:
        parts = zip(self.params, self._starts, strict=False)
        return {param: flat[at : at + param.size].reshape(param.shape) for param, at in parts}

    def position(self, values: Values) -> Floats:
        """A coordinate for each element, which is infinite at an end of its range."""
        with np.errstate(all="ignore"):
            return self.flat({p: self._unconstrained(p, values[p]) for p in self.params})

    def at(self, position: Floats) -> dict[Variable, Floats]:
        with np.errstate(all="ignore"):
            return {p: self._constrained(p, own) for p, own in self.cut(position).items()}

    def weights(self, values: Values) -> Floats:
        """Roughly how much the square of a change in each coordinate matters."""

        def weight(param: Variable, value: Floats) -> Floats:
            if self.kinds[param] == "real" and np.isinf(self.ends[param]).all():
                return np.full(
                    param.shape, 1 / (np.mean(value**2) + 1e-2 * min(self.scale, 1) ** 2)
                )
            shares = {"simplex": value, "probability": value * (1 - value)}
            return np.asarray(np.maximum(shares.get(self.kinds[param], np.ones(param.shape)), 1e-6))

        return self.flat({param: weight(param, values[param]) for param in self.params})

    def inside(self, values: Values, margin: float = 25.0) -> dict[Variable, Floats]:
        """The values, moved off the ends of their ranges so that gradients exist."""
        position = self.position(values)
        shares = {p: np.full(p.shape, self.kinds[p] in ("simplex", "probability")) for p in values}
        clipped = np.isinf(position) | (self.flat(shares) > 0)
        return self.at(np.where(clipped, np.clip(position, -margin, margin), position))

    def allow(self, values: Values) -> bool:
        """Whether each value is of its param's type, and within its range."""
        again = self.flat(self.at(self.position(values)))
        return bool(np.allclose(again, self.flat(values), 1e-6, 1e-12))

    def _unconstrained(self, param: Variable, value: Floats) -> Floats:
        if self.kinds[param] == "simplex":
            return np.asarray(np.log(value))
        if self.kinds[param] == "covariance":
            root, eye = cholesky(value, ()), np.eye(value.shape[-1], dtype=bool)
            return np.where(eye, np.log(root), root / root.diagonal(0, -2, -1)[..., None])
        low, high = self.ends[param]
        above = np.where(low > -math.inf, np.log(value - low), 0.0)
        below = np.where(high < math.inf, np.log(high - value), 0.0)
        return np.asarray(np.where(np.isinf(low) & np.isinf(high), value, above - below))

    def _constrained(self, param: Variable, own: Floats) -> Floats:
        if self.kinds[param] == "simplex":
            weights = np.exp(own - own.max(axis=-1, keepdims=True))
            return np.asarray(weights / weights.sum(axis=-1, keepdims=True))
        if self.kinds[param] == "covariance":
            unit = np.tril(own, -1) + np.eye(own.shape[-1])
            root = unit * np.exp(own.diagonal(0, -2, -1))[..., None]
            return np.asarray(root @ root.mT)
        low, high = self.ends[param]
        grown = np.exp(np.clip(own, -_WIDEST, _WIDEST))
        capped = np.where(np.isinf(low), high - 1 / grown, low + (high - low) / (1 + 1 / grown))
        return np.where(np.isinf(high), np.where(np.isinf(low), own, low + grown), capped)

    def random(self, generator: np.random.Generator, wide: bool) -> dict[Variable, Floats]:
        """Values of about 1 or, if `wide`, of about the spread of the data."""
        scale = self.scale if wide else 1.0
        position = self.cut(0.5 * generator.standard_normal(self.size))
        for param, own in position.items():
            low, high = self.ends[param]
            if self.kinds[param] == "covariance":
                own[...] = np.eye(own.shape[-1]) * (own + math.log(scale))
            elif self.kinds[param] != "simplex":
                own *= np.where(np.isinf(low) & np.isinf(high), scale, 1.0)
                own += np.where(np.isinf(low) < np.isinf(high), math.log(scale), 0.0)
        return self.at(self.flat(position))

    def shaken(self, values: Values, generator: np.random.Generator, size: float) -> Values:
        """With noise in the probabilities, which no start can take from the data alone."""
        position = self.cut(self.position(self.inside(values, margin=12.0)))
        for param, own in position.items():
            if self.kinds[param] in ("simplex", "probability"):
                own += size * generator.standard_normal(param.shape)
        return self.at(self.flat(position))

    def declared(self) -> dict[Variable, Floats]:
        """The starts that the model states."""
        return {p: p.values.reshape(p.shape) for p in self.params if p.values is not None}
