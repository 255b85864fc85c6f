"""The factors and the terms that link them: coordinate ascent on the bound, a factor at a time."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats
from pgmlang.base.errors import NotApplicable
from pgmlang.expr.evaluate import DTYPES, Rows
from pgmlang.expr.nodes import Random
from pgmlang.graph.variables import Variable
from pgmlang.inference.context import Context
from pgmlang.inference.variational.binding import Binder, finite
from pgmlang.inference.variational.checks import check_arguments, check_support
from pgmlang.inference.variational.coupling import Pairs, is_quadratic
from pgmlang.inference.variational.curves import parabolas
from pgmlang.inference.variational.factors import Factor, Finite, Improper, Independent, Natural
from pgmlang.inference.variational.features import DenseFeatures, SparseFeatures
from pgmlang.inference.variational.forest import Forest, is_forest
from pgmlang.inference.variational.form import Form, Unknown
from pgmlang.inference.variational.normals import Normals
from pgmlang.inference.variational.pooling import Pool, Pooled
from pgmlang.inference.variational.tensors import Moments, Read, Term

State: TypeAlias = Sequence[Natural]  # the natural parameters of each factor

_ROUNDING = 2e-16
_MOST_HALVINGS = 60
_LEAST_CHANCE = 1e-100  # keeps a curve's parabola in place under a gate that is shut
_SECONDS_PER_SOLVE = 0.05  # beyond this, normal draws that are not a chain take turns


class Approximation:
    """The distribution that `vmp` fits, for one set of numbers. One thread uses it at a time.

    `factors` has one for each uncertain variable, in the order of their updates.
    """

    def __init__(
        self, form: Form, numbers: Floats, context: Context, params: Sequence[Variable] = ()
    ) -> None:
        self.form, self.context = form, context
        self.numbers = numbers = np.nan_to_num(numbers) - form.centres
        check_support(form, numbers + form.centres)
        if not params:
            check_arguments(form, numbers + form.centres)
        uncertain = {unknown.variable for unknown in form.unknowns}
        values: dict[Random, Array] = {
            v.node: numbers[v.ids].astype(DTYPES[v.node.kind])
            for v in form.graph.variables
            if v not in uncertain and v not in params and v.node in form.read
        }
        binder = Binder(values, frozenset(param.node for param in params))
        self.terms = [term for pair in form.products if (term := binder.term(*pair))]
        self.dials = binder.dials
        self.features: dict[Factor, DenseFeatures | SparseFeatures] = {}
        self.factors = [self._factor(unknown) for unknown in sorted(form.unknowns, key=_precedence)]
        self.moments: Moments = {}
        self._readers: dict[Random, list[tuple[Term, Read]]] = defaultdict(list)
        for term in self.terms:
            for read in term.reads:
                self._readers[read.leaf].append((term, read))

    def _factor(self, unknown: Unknown) -> Factor:
        """The factor that suits the variable's terms, which it may rewrite."""
        variable = unknown.variable
        given = np.asarray(self.form.free[variable.ids]), np.asarray(self.numbers[variable.ids])
        pairs = Pairs(self.terms, unknown, unknown.draw_axes)
        factor: Factor
        if variable.domain.finite:
            means = frozenset(u.leaves[0] for u in self.form.unknowns if u.is_gaussian)
            pool = Pool(unknown, self.terms, means, self.context.budget.memory)
            if pool.is_whole and given[0].all():
                factor = Pooled(pool, *given)
                self._rewrite(pool.pooled)
            elif unknown.is_chain and is_forest(pairs):
                factor = Forest(pairs, *given)
                self._rewrite(partial(pairs.joined, leaf=factor.leaves[-1]))
            else:
                factor = Finite(unknown, *given)
            self.features[factor] = pool.features
        else:
            factor = self._normals(pairs, *given) or Independent(unknown, *given)
        if pairs.most_reads > 1 and not isinstance(factor, Forest | Normals):
            factor.turns = pairs.turns()
        return factor

    def _normals(self, draws: Pairs, free: Bools, numbers: Floats) -> Normals | None:
        unknown = draws.unknown
        by_draw = free.reshape(unknown.draws, -1)
        in_part = (by_draw.any(axis=1) != by_draw.all(axis=1)).any()
        if not unknown.is_gaussian or not (in_part or draws.most_reads > 1):
            return None
        if not is_quadratic(self.terms, unknown):
            if in_part:
                name, span = unknown.variable.name, unknown.variable.span
                raise NotApplicable(f"vmp cannot multiply partly observed draws of {name}", span)
            return None
        pairs = Pairs(self.terms, unknown, len(unknown.variable.shape))
        factor = Normals(pairs, free, numbers, self.context)
        is_slow = factor.tree is not None and factor.tree.seconds > _SECONDS_PER_SOLVE
        if is_slow and not (in_part or unknown.is_chain):
            return None
        self._rewrite(partial(pairs.joined, leaf=factor.leaves[-1]))
        return factor

    def _rewrite(self, change: Callable[[Term], Term]) -> None:
        self.terms = list(map(change, self.terms))

    @property
    def state(self) -> State:
        return [factor.natural for factor in self.factors]

    def restore(self, state: State) -> None:
        for factor, natural in zip(self.factors, state, strict=True):
            self.moments |= factor.set(natural)
        self.fit_curves()

    def set_params(self, values: Mapping[Variable, Floats]) -> None:
        rows = Rows({param.node: numbers[None] for param, numbers in values.items()})
        for dial in self.dials:
            inner = rows.expand(dial.plate)
            found = np.broadcast_to(inner.attempt(dial.value)[0], inner.count)
            self.moments[dial.leaf] = finite(found).reshape(dial.leaf.shape)

    def slopes(
        self,
        leaves: Sequence[Random],
        heeded: Callable[[Term], bool] = lambda term: True,
        moments: Moments | None = None,
    ) -> list[Floats]:
        """The derivatives of the expected log density: for a factor, its best parameters."""
        found = [np.zeros(leaf.shape) for leaf in leaves]
        for leaf, sums in zip(leaves, found, strict=True):
            for term, read in self._readers[leaf]:
                if heeded(term):
                    term.add_slope(read, moments or self.moments, sums)
        return found

    def bound(self) -> tuple[float, float]:
        """The bound on the log evidence, and how far rounding may have moved it."""
        parts = [term.value(self.moments) for term in self.terms]
        parts += [factor.entropy for factor in self.factors]
        return sum(parts), _ROUNDING * sum(map(abs, parts))

    def sweep(self) -> tuple[float, float]:
        """Update each factor in turn, and give the `bound`."""
        for factor in self.factors:
            self.update(factor)
        return self.bound()

    def update(self, factor: Factor) -> None:
        turns: Sequence[Bools | None] = [*factor.turns] or [None]
        for turn in turns:
            best = self.slopes(factor.leaves)
            if turn is not None:
                best = [
                    np.where(
                        turn[:, None], *(n.reshape(len(turn), -1) for n in (new, old))
                    ).reshape(new.shape)
                    for new, old in zip(best, factor.natural, strict=True)
                ]
            curves = {c.function for c in self.form.curves if factor.variable in c.variables}
            if "exp" in curves:
                self._approach(factor, best)
            else:
                self.moments |= factor.set(best)
                if curves:
                    self.fit_curves()

    def _approach(self, factor: Factor, goal: Natural) -> None:
        """The parabola for `exp` is no bound, so a full step may overshoot."""
        start, (before, rounding) = factor.natural, self.bound()
        for halvings in range(_MOST_HALVINGS):
            share = 0.5**halvings
            step = [old + share * (new - old) for old, new in zip(start, goal, strict=True)]
            try:
                self.moments |= factor.set(step)
            except Improper:
                if halvings == 0:
                    raise
                continue
            self.fit_curves()
            if self.bound()[0] >= before - rounding:
                return
        self.moments |= factor.set(start)
        self.fit_curves()

    def fit_curves(self) -> None:
        if not self.form.curves:
            return
        gates = (leaf for f in self.factors if isinstance(f, Finite) for leaf in f.leaves)
        ajar = {leaf: self.moments[leaf] + _LEAST_CHANCE for leaf in gates}
        for curve in self.form.curves:
            self.moments |= parabolas(curve, self.slopes(curve.leaves, moments=self.moments | ajar))

    def draw(self, count: int, generator: np.random.Generator) -> Floats:
        """[count, element]: the number of every element, those that are not free as they were."""
        states = np.tile(self.numbers, (count, 1))
        for factor in self.factors:
            variable, drawn = factor.variable, factor.draw(count, generator)
            states[:, variable.first : variable.first + variable.size] = drawn.reshape(count, -1)
        return states + self.form.centres


def _precedence(unknown: Unknown) -> tuple[int, int]:
    """Means before the scales about them, and what is near the data before what is above it."""
    kind = 0 if unknown.is_gaussian else 2 if unknown.variable.domain.finite else 1
    return kind, -unknown.variable.first
