"""The M-step: each param's mode in closed form where there is one, and else steps uphill.

The expected log density becomes a small graph of its own, over the params and the E-step's leaves,
which the conjugate view and the density view then read like any other.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.distributions.exponential import OUTER, SQUARE, VALUE, Statistic
from pgmlang.expr.build import apply, replacing
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.matrices import is_definite
from pgmlang.expr.nodes import Expr, Plate, Random
from pgmlang.graph.dependencies import variables_read
from pgmlang.graph.domain import REAL
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Draw, Weight, mapped
from pgmlang.graph.variables import Axis, Variable
from pgmlang.inference.learning import drag
from pgmlang.inference.learning.ascent import Ascent, Slope, curvature_of
from pgmlang.inference.learning.boxes import Box
from pgmlang.inference.learning.e_step import EStep, Sums, Values
from pgmlang.inference.learning.parameters import Parameters
from pgmlang.views.conjugate.view import Conditional, ConjugateView, Term

if TYPE_CHECKING:
    from pgmlang.views.density.gradient import Gradient

_MOST_COUPLED = 2000  # elements that are solved for as one vector
_UPHILL_STEPS = 4
_LEAST_SHARE = 1e-12


class Collapsed(Exception):
    """A param is heading for a value at which the likelihood has no bound."""

    def __init__(self, param: Variable | None = None) -> None:
        self.param = param


class MStep:
    """A second E-step is that of a normaliser, whose terms count against the objective."""

    def __init__(
        self,
        parameters: Parameters,
        priors: Sequence[Draw],
        e_steps: Sequence[EStep],
        shapes: Iterable[tuple[Plate, Expr]] = (),
    ) -> None:
        self.parameters = parameters
        self._own: dict[Variable, Variable] = {}
        variables: list[Variable] = []
        stand_ins: dict[Random, Expr] = {}

        def add(node: Random, like: Variable) -> Variable:
            first = variables[-1].first + variables[-1].size if variables else 0
            variables.append(replace(like, first=first))
            stand_ins[node] = variables[-1].node
            return variables[-1]

        for param in parameters.params:
            self._own[param] = add(param.node, param)
        self._leaves = [
            add(leaf, Variable("", REAL, 0, tuple(map(Axis, leaf.shape)), "data"))
            for e_step in e_steps
            for leaf in e_step.leaves
        ]
        rewrite = replacing(stand_ins)
        self._priors = [replace(mapped(p, rewrite), variable=self._own[p.variable]) for p in priors]
        self._drags = [
            Weight(plate, "energy", drag.RATE * apply("abs", rewrite(shape)), None)
            for plate, shape in shapes
        ]
        families: list[Draw | Weight] = [*self._priors, *self._drags]
        self._boxes = {family: Box(family.plate) for family in families}
        for count, e_step in enumerate(e_steps):
            for plate, term in e_step.terms or ():
                energy = rewrite(term) if count else -rewrite(term)
                families.append(Weight(plate, "energy", energy, None))
        self.graph = FactorGraph("the M-step", tuple(variables), tuple(families))
        self.updates: dict[Variable, _Update] = {}
        if len(e_steps) == 1 and e_steps[0].terms is not None:
            view = ConjugateView(self.graph)
            found = {param: _update_of(view, own) for param, own in self._own.items()}
            self.updates = {param: update for param, update in found.items() if update}
        self.stepped = [param for param in parameters.params if param not in self.updates]

    @cached_property
    def zigzags(self) -> bool:
        """Whether some real params' closed forms read each other, as an intercept's and a slope's.

        Taken in turn, these can crawl along a ridge by less than rounding.
        """
        real = {p: u.conditional for p, u in self.updates.items() if p.domain.kind == "real"}
        return any(
            self._own[other].node in variables_read(term.coefficient)
            for param, conditional in real.items()
            for term in conditional.terms
            for other in real
            if other is not param
        )

    def _rows(self, values: Values, leaves: Sums = ()) -> Rows:
        bound: dict[Expr, Floats] = {own.node: values[p][None] for p, own in self._own.items()}
        pairs = zip(self._leaves, leaves, strict=False)
        return Rows(bound | {leaf.node: value[None] for leaf, value in pairs})

    def log_prior(self, values: Values) -> float:
        """With the drag on shapes."""
        rows = self._rows(values)
        total = sum(float(box.values(rows, f.log_weight).sum()) for f, box in self._boxes.items())
        return total if total < math.inf else -math.inf

    def refuse_runaway_shapes(self, values: Values) -> None:
        for family in self._drags:
            drags = self._boxes[family].values(self._rows(values), family.value)
            if (drags > drag.RATE * drag.RUNAWAY).any():
                read = variables_read(family.value)
                raise Collapsed(next(p for p, own in self._own.items() if own.node in read))

    def closed_forms(self, values: Values, leaves: Sums) -> Values:
        """Each param that has one at its mode, given the latest values of the others."""
        found = dict(values)
        with np.errstate(all="ignore"):
            for param, update in self.updates.items():
                found[param] = update(found[param], self._rows(found, leaves), param)
        return found

    def maximise(self, values: Values, leaves: Sums, thoroughly: bool = False) -> Values:
        """`thoroughly` also follows any ridge on which closed forms would zigzag."""
        values = self.closed_forms(values, leaves)
        if thoroughly and self.zigzags:
            values = self._uphill(self.gradient, values, leaves)
            return self.closed_forms(values, leaves)
        if not self.stepped:
            return values
        moved = self._uphill(self._stepped_gradient, values, leaves)
        return {**values, **{param: moved[param] for param in self.stepped}}

    def _uphill(self, gradient: "Gradient", values: Values, leaves: Sums) -> Values:
        state = self.state(self.parameters.inside(values), leaves)

        def slope(position: Floats) -> Slope:
            return Slope(position, *gradient.at(state, position))

        start = slope(gradient.position_of(state))
        if start.value == -math.inf:
            return values
        ascent = Ascent(slope, start, curvature_of(slope, start))
        for _ in range(_UPHILL_STEPS):
            if not ascent.step():
                break
        slope(ascent.here.position)
        return self.values_in(state)

    def state(self, values: Values, leaves: Sums) -> Floats:
        """The numbers of all the elements of `graph`."""
        return np.concatenate([self.parameters.flat(values), *(leaf.ravel() for leaf in leaves)])

    def values_in(self, state: Floats) -> Values:
        return self.parameters.cut(state[: self.parameters.size].copy())

    @cached_property
    def gradient(self) -> "Gradient":
        """By all the params. At the values of the E-step, it is that of the objective too."""
        return self._gradient_by(self.parameters.params)

    @cached_property
    def _stepped_gradient(self) -> "Gradient":
        return self._gradient_by(self.stepped) if self.updates else self.gradient

    def _gradient_by(self, params: Sequence[Variable]) -> "Gradient":
        from pgmlang.views.density.view import DensityView

        free = {self._own[param] for param in params}
        chosen = self.graph.elements_where(lambda variable: variable in free)
        return DensityView(self.graph).gradient(chosen, jacobian=False)


def _update_of(view: ConjugateView, variable: Variable) -> "_Update | None":
    least = view.rank_of(variable)
    for rank in range(least, len(variable.shape) + 1):
        conditional = view.conditional(variable, rank)
        if conditional.others:
            return None
        if conditional.support != "real":
            is_plain = conditional.family and not conditional.coupled
            return _Update(conditional) if is_plain or not conditional.terms else None
        if math.prod(variable.shape[len(conditional.draws) :]) > _MOST_COUPLED:
            return None
        if not conditional.coupled:
            is_quadratic = set(conditional.statistics) <= {VALUE, SQUARE, OUTER}
            return _Update(conditional) if is_quadratic else None
    return None


class _Update:
    """One param's mode. A draw about which nothing is known keeps its value."""

    def __init__(self, conditional: Conditional) -> None:
        self.conditional = conditional
        self._boxes = [Box(term.plate) for term in conditional.terms]
        family = conditional.family
        if family and conditional.support != "real":
            shapes = (conditional.shape_of(s)[len(conditional.draws) :] for s in family.statistics)
            self._naturals = [Random("", -1, shape, "real") for shape in shapes]
            self._mode = family.mode(*self._naturals)

    def __call__(self, old: Floats, root: Rows, param: Variable) -> Floats:
        if not self.conditional.terms or not old.size:
            return old
        if self.conditional.support == "real":
            return self._peak_of_quadratic(old, root)
        assert self.conditional.family
        count, support = math.prod(self.conditional.draws), self.conditional.support
        naturals = [
            self._natural(statistic, root).reshape(count, *leaf.shape)
            for statistic, leaf in zip(
                self.conditional.family.statistics, self._naturals, strict=True
            )
        ]
        sizes = sum(np.abs(natural).reshape(count, -1).sum(axis=1) for natural in naturals)
        if support in ("simplex", "probability"):
            # A prior below 1 has its peak at 0, where the objective would be infinite.
            floor = _LEAST_SHARE * np.reshape(sizes, (count, *[1] * (naturals[0].ndim - 1)))
            naturals = [np.where(natural < 0, floor, natural) for natural in naturals]
        bound: dict[Expr, Floats] = dict(zip(self._naturals, naturals, strict=True))
        new = np.array(Rows(bound, count).attempt(self._mode)[0])
        before = old.reshape(new.shape)
        unknown = ~(np.asarray(sizes) > 1e-200)
        new[unknown] = before[unknown]
        if support == "positive":
            new = np.maximum(new, 1e-300)
        if not np.isfinite(new).all() or (
            support == "covariance" and not is_definite(new, ()).all()
        ):
            raise Collapsed(param)
        return new.reshape(old.shape)

    def _peak_of_quadratic(self, old: Floats, root: Rows) -> Floats:
        """A Newton step, which leaves alone the directions that the data do not settle."""
        count = math.prod(self.conditional.draws)
        before = old.reshape(count, -1, 1)
        width = before.shape[1]
        second = self._natural(OUTER if self.conditional.rank else SQUARE, root)
        precision = -second.reshape(count, width, width)
        precision = precision + precision.mT
        slope = self._natural(VALUE, root).reshape(before.shape) - precision @ before
        if not (np.isfinite(precision).all() and np.isfinite(slope).all()):
            raise Collapsed
        diagonal = precision.diagonal(0, 1, 2)[..., None]
        scale = np.where(diagonal > 1e-200, diagonal, np.inf) ** -0.5
        if width > 1:
            inverse = np.linalg.pinv(scale * precision * scale.mT, 1e-14, hermitian=True)
            return np.asarray(before + scale * (inverse @ (scale * slope))).reshape(old.shape)
        return np.asarray(before + scale**2 * slope).reshape(old.shape)

    def _natural(self, statistic: Statistic, root: Rows) -> Floats:
        shape = self.conditional.shape_of(statistic)
        total = np.zeros(shape).ravel()
        for term, box in zip(self.conditional.terms, self._boxes, strict=True):
            if term.statistic == statistic and 0 not in box.shape:
                total += _scattered(term, box, root, shape)
        return total.reshape(shape)


def _scattered(term: Term, box: Box, root: Rows, shape: tuple[int, ...]) -> Floats:
    rows = box.rows(root)
    places = np.zeros((1,) * len(box.shape), np.int64)
    for index, size in zip(term.indices, shape, strict=True):
        places = places * size + rows.attempt(index)[0].astype(np.int64).clip(0, size - 1)
    coefficients = np.broadcast_to(rows.attempt(term.coefficient)[0], box.shape)
    shared = tuple(axis for axis, length in enumerate(places.shape) if length == 1)
    summed = coefficients.sum(axis=shared, keepdims=True, dtype=np.float64)
    count: int = math.prod(shape)
    return np.asarray(np.bincount(places.ravel(), summed.ravel(), count), np.float64)
