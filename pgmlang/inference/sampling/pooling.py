"""Coordinates for hierarchical effects that lie between the centred and the non-centred form.

An effect is measured from its mean, and in units of its spread, given its parents and one
imagined observation that stands for all the evidence on it. With an observation of no precision
that is the non-centred form, and with a precise one the centred form. The warm-up learns these
observations; the posterior is the same whatever they are. Positive effects are measured as
logs, and probabilities as logits. A simplex is a row of probabilities: each entry's share of what
the earlier ones leave.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pgmlang.base.arrays import Bools, Floats, Ints, join
from pgmlang.distributions import DISTRIBUTIONS, Simple
from pgmlang.distributions.definition import log
from pgmlang.expr.build import apply, constant, gather
from pgmlang.expr.evaluate import value_of
from pgmlang.expr.nodes import Expr
from pgmlang.graph.dependencies import variables_read
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import (
    Definition,
    Draw,
    Family,
    Weight,
    defined_elements,
    restricted,
    rows_of,
)
from pgmlang.inference.sampling.posterior import elements_defined, padded, with_setting
from pgmlang.views.conjugate.inlining import Inliner
from pgmlang.views.conjugate.singular import is_singular
from pgmlang.views.density.rows import target_of
from pgmlang.views.density.transforms import NORMALS, STICKS, is_located, later_totals, linked

_LONGEST_SPLIT = 4  # entries; the code grows as their cube
_LONGEST_SIMPLEX = 32  # entries; the work grows as their square
_LEAST_INFORMATION = 0.01  # a precision times the effect's variance
_NARROW_SHAPE, _LOG_RARE = 30.0, -10.0
_SHARES = "probability", "simplex"
_LEAST_BETA = 0.3  # under this, a share of the mass lies where a probability rounds to an end


def needs_own_form(family: Family, graph: FactorGraph) -> bool:
    """A singular normal, a long one of unknown covariance, or a Beta that hugs its ends."""
    if not (isinstance(family, Draw) and isinstance(law := family.law, Simple)):
        return False
    if law.distribution.name not in ("Beta", "MvNormal"):
        return False
    last, rows = law.canonical[-1], rows_of(family)
    if law.distribution.name == "Beta":
        return not last.random and bool((rows.value(last) < _LEAST_BETA).any())
    if last.random and law.shape[0] > max(_LONGEST_SPLIT, rows.count):
        return True
    return is_singular(Inliner(graph.families)(last) if last.random else last, family.plate, graph)


def _in_turn(family: Family, moving: Bools) -> Iterator[Family]:
    """A short normal vector of unknown covariance as its entries, each given those before it."""
    if not (isinstance(family, Draw) and isinstance(law := family.law, Simple)):
        yield family
        return
    short = law.distribution.name == "MvNormal" and law.shape[0] <= _LONGEST_SPLIT
    if not (short and law.arguments[1].random and moving[defined_elements(family)].all()):
        yield family
        return
    at = [constant(position) for position in range(law.shape[0])]
    means = [gather(law.canonical[0], [i]) for i in at]
    covariance = [[gather(law.canonical[1], [i, j]) for j in at] for i in at]
    for k, position in enumerate(at):
        given = means[k], covariance[k][k]
        normal = Simple(DISTRIBUTIONS["Normal"], ("mean", "variance"), given, law.span)
        yield (entry := replace(family, indices=(*family.indices, position), law=normal))
        for i in range(k + 1, len(at)):
            slope = covariance[i][k] / covariance[k][k]
            means[i] += slope * (target_of(entry) - means[k])
            for j in range(k + 1, i + 1):
                covariance[i][j] -= slope * covariance[j][k]


def _log_gamma_moments(shape: Expr) -> tuple[Expr, Expr]:
    """Nearly the mean and variance of the log of a Gamma draw of rate 1."""
    return log(shape + 0.5) - 1 / shape, 1 / (shape + 0.5) + 1 / shape**2


def _location_and_scale(law: Simple) -> tuple[Expr, Expr] | None:
    """Of the `linked` value, if the law is one whose effects may be pooled."""
    if is_located(law):
        return law.canonical[-2], law.canonical[-1]
    name = law.distribution.name
    if name == "Dirichlet" and 1 < law.shape[0] <= _LONGEST_SIMPLEX:
        name, first, second = "Beta", law.canonical[0], later_totals(law.canonical[0])
    elif name in ("Beta", "Gamma", "InverseGamma"):
        first, second = law.canonical
    else:
        return None
    mean, variance = _log_gamma_moments(first)
    if name == "Beta":
        other_mean, other_variance = _log_gamma_moments(second)
        return mean - other_mean, apply("sqrt", variance + other_variance)
    if not first.random:
        return None  # the spread of its log is fixed, so there is no funnel
    location = mean - log(second) if name == "Gamma" else log(second) - mean
    return location, apply("sqrt", variance)


def _stays_wide(law: Simple, graph: FactorGraph) -> bool:
    """Whether it is a Gamma whose shape has a prior that keeps it from narrowing to a neck."""
    if law.distribution.name != "Gamma":
        return False
    draws = (family for family in graph.families if isinstance(family, Draw))
    prior = next((draw.law for draw in draws if draw.variable.node is law.canonical[0]), None)
    if not isinstance(prior, Simple) or any(given.random for given in prior.arguments):
        return False
    return bool(value_of(prior.log_tail(constant(_NARROW_SHAPE), upper=True)) < _LOG_RARE)


class Pooling:
    """`graph` has the same density. For each effect, `ids` has a column: the effect, its
    observation's precision and value, and its spread."""

    def __init__(self, graph: FactorGraph, moving: Bools) -> None:
        self.graph = graph
        self._ids: list[Ints] = [np.zeros((4, 0), np.int64)]
        self._supports: list[str] = []
        self._places: list[Ints] = []  # of each effect in its simplex
        varying = {v.node for v in graph.variables_among(np.flatnonzero(moving))}
        varying |= {f.variable.node for f in graph.families if isinstance(f, Definition)}
        families = [family for family in graph.families if needs_own_form(family, graph)]
        own = elements_defined(graph, families) & moving
        others = [family for family in graph.families if family not in families]
        for family in (part for whole in others for part in _in_turn(whole, moving)):
            if not (isinstance(family, Draw) and isinstance(family.law, Simple)):
                families.append(family)
                continue
            place = None if _stays_wide(family.law, graph) else _location_and_scale(family.law)
            parents = {v for part in place or () for v in variables_read(part)}
            if not (place and parents & varying - {family.variable.node}):
                families.append(family)
                continue
            rows = np.asarray(moving[defined_elements(family)].all(axis=1))
            families += self._pooled(restricted(family, rows)) if rows.any() else []
            families += [] if rows.all() else [restricted(family, ~rows)]
        self.graph = replace(self.graph, families=tuple(families))
        self.ids = np.hstack(self._ids)
        supports = np.array(self._supports, str).repeat([ids.shape[1] for ids in self._ids[1:]])
        self._positive, self._shares = supports == "positive", np.isin(supports, _SHARES)
        self.effects = padded(own, self.graph.element_count)
        self.effects[self.ids[0]] = True

    def _pooled(self, family: Draw) -> list[Family]:
        law, variable = family.law, family.variable
        assert isinstance(law, Simple)
        settings = []
        for _ in range(3):
            self.graph, setting = with_setting(self.graph, variable.axes)
            settings.append(setting)
        elements = defined_elements(family)[:, : -1 if law.shape else None]
        offsets = elements.ravel() - variable.first
        self._places.append(np.tile(np.arange(elements.shape[1]), len(elements)))
        self._ids.append(np.array([v.first + offsets for v in (variable, *settings)]))
        self._supports.append(law.support)
        precision, seen = (gather(setting.node, family.indices) for setting in settings[:2])
        place = _location_and_scale(law)
        assert place
        location, scale = place
        share = 1 / (1 + precision * scale**2)  # of the prior in the mean
        mean, spread = seen + share * (location - seen), scale * apply("sqrt", share)
        recorded = Definition(family.plate, settings[2], family.indices, spread, family.span)
        if law.shape:
            sticks = Simple(
                STICKS, ("alpha", "mean", "sd"), (*law.canonical, mean, spread), law.span
            )
            return [replace(family, law=sticks), recorded.by_element]
        effect = target_of(family)
        guide = Simple(NORMALS[law.support], ("mean", "sd"), (mean, spread), law.span)
        if law.distribution is guide.distribution:
            misfit = (linked(effect, law.support) - seen) ** 2 - share * (location - seen) ** 2
            correction = 0.5 * (precision * misfit + log(share))
        else:
            correction = law.log_density(effect) - guide.log_density(effect)
        return [
            replace(family, law=guide),
            Weight(family.plate, "energy", -correction, family.span),
            recorded,
        ]

    def _linear(self, effects: Floats) -> Floats:
        linear, left, places = effects.copy(), np.ones(effects.shape), join(self._places)
        for place in range(1, places.max(initial=0) + 1):
            at = np.flatnonzero(places == place)
            left[..., at] = left[..., at - 1] - effects[..., at - 1]
        shares = (effects / left)[..., self._shares].clip(1e-300, 1 - 2**-53)
        linear[..., self._positive] = np.log(effects[..., self._positive])
        linear[..., self._shares] = np.log(shares / (1 - shares))
        return linear

    def prepare(self, state: Floats) -> None:
        """At first, wide effects are centred and narrow ones are not."""
        state[self.ids[1]], state[self.ids[2]] = 1.0, self._linear(state[self.ids[0]])

    def learn(self, state: Floats, effects: Floats, spreads: Floats, surplus: Floats) -> None:
        """Fit a line to the slope of each effect's evidence, from arrays of [draw, effect].

        `surplus` is a coordinate plus its gradient, which is 0 if the observation is exact.
        """
        effects = self._linear(effects)
        precision, seen = state[self.ids[1]], state[self.ids[2]]
        slopes = surplus / spreads - precision * (effects - seen)
        middle = effects.mean(axis=0)
        offsets = effects - middle
        information = -(offsets * slopes).mean(axis=0)
        fitted = information / (offsets**2).mean(axis=0)
        value = middle + slopes.mean(axis=0) / fitted
        informed, sound = information > _LEAST_INFORMATION, np.isfinite(value + fitted)
        state[self.ids[1]] = np.where(sound, np.where(informed, fitted, 0), precision)
        state[self.ids[2]] = np.where(sound, np.where(informed, value, middle), seen)
