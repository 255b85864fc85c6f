"""Dispersed states of positive weight: draws from priors whose vague parts are reined in."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import Bools, Floats
from pgmlang.base.errors import ImpossibleEvidence
from pgmlang.codegen.variates import streams
from pgmlang.distributions import DISTRIBUTIONS, Law, Relabelled, Simple
from pgmlang.expr.build import apply, as_expr, constant, loop_over, select
from pgmlang.expr.nodes import Expr, Operand, Symbol
from pgmlang.graph.domain import RANKS
from pgmlang.graph.families import Draw, Family, Weight, defined_elements, restricted
from pgmlang.graph.variables import Variable
from pgmlang.inference.context import Context
from pgmlang.inference.sampling.chains import Start
from pgmlang.inference.sampling.conflict import data_gradient, leaning
from pgmlang.inference.sampling.posterior import (
    Posterior,
    elements_defined,
    only,
    padded,
    with_setting,
)
from pgmlang.inference.sampling.prediction import raise_fault
from pgmlang.inference.sampling.repair import Repair
from pgmlang.views.density.gradient import Gradient
from pgmlang.views.density.view import DensityView

_SCALED = ("Normal", "Cauchy", "Laplace", "StudentT", "HalfNormal", "HalfCauchy")
_REACHES = 2.0, 30.0  # the most that a prior's scale may be, for each pair of chains in turn
_OTHER_REACHES = 1.0, 0.1, 1e3, 1e-3, 1e6
_ATTEMPTS = 200
_STEEPEST = 1e3  # times the first start's log weight; from further down a chain may never climb
_RIVALS = 5  # for the second chain of a pair, which starts far from the first


class Starts:
    """The planned part of finding starts, which runs may share."""

    def __init__(self, posterior: Posterior) -> None:
        self.posterior = posterior
        graph, reach = with_setting(posterior.graph, ())
        free = padded(posterior.free, graph.element_count)
        families = [part for f in graph.families for part in _tamed_family(f, free, reach.node)]
        lawless = free & ~elements_defined(graph, families)
        for variable in graph.variables_among(np.flatnonzero(lawless)):
            families.append(_stand_in(variable, lawless, reach.node))
        view = DensityView(only(graph, families), padded(posterior.observed, len(free)))
        self.forward = view.forward(free)

    @cached_property
    def _repair(self) -> Repair:
        return Repair(self.posterior)

    @cached_property
    def _data_gradient(self) -> Gradient | None:
        return data_gradient(self.posterior)

    def for_climbs(self, numbers: Floats, context: Context) -> Start:
        """As `given`, for a search for modes."""
        start, gradient = self.given(numbers, context), self._data_gradient
        return leaning(start, gradient) if gradient else start

    def given(self, numbers: Floats, context: Context) -> Start:
        """For one run, with each observed element's number."""
        blank = np.append(self.posterior.view.state(numbers), 0)
        made: list[Floats] = []
        floor = -np.inf

        def start(generator: np.random.Generator) -> Floats:
            nonlocal floor
            reach, count = _REACHES[len(made) // 2 % len(_REACHES)], _RIVALS if len(made) % 2 else 1
            found = self._candidates(blank, reach, count, floor, generator)
            if found and not made:
                floor = -_STEEPEST * (abs(found[0][1]) + 1)
            rivals = [state for state, _ in found] or [self._repaired(blank, generator, context)]
            made.append(_farthest(rivals, made[-1]) if rivals[1:] else rivals[0])
            context.checkpoint()
            return made[-1].copy()

        return start

    def _draw(self, blank: Floats, reach: float, stream: Floats) -> tuple[Floats, float]:
        state = blank.copy()
        state[-1] = reach
        log_weight = self.forward(state, stream=stream)
        return state[:-1], log_weight if np.isfinite(state).all() else -np.inf

    def _candidates(
        self, blank: Floats, reach: float, count: int, floor: float, generator: np.random.Generator
    ) -> list[tuple[Floats, float]]:
        """States with their log weights. The reach shrinks while these are under `floor`."""
        stream, found = streams(generator, 1)[0], []
        attempts = int(np.clip(1e9 / self.forward.steps, 20, _ATTEMPTS))
        for attempt in range(attempts):
            other = _OTHER_REACHES[attempt % len(_OTHER_REACHES)]
            state, weight = self._draw(blank, reach if attempt < attempts // 4 else other, stream)
            if weight > floor:
                found.append((state, weight))
            elif weight > -np.inf:
                reach *= 0.7
            if len(found) == count or (found and attempt + 1 >= attempts // 4):
                break
        return found

    def _repaired(self, blank: Floats, generator: np.random.Generator, context: Context) -> Floats:
        stream, posterior = streams(generator, 1)[0], self.posterior
        for reach in (_REACHES[0], *_OTHER_REACHES[:3]):
            state = np.nan_to_num(self._draw(blank, reach, stream)[0])
            if posterior.free.any() and self._repair.mend(state, generator, context):
                return state
        raise_fault(posterior.graph, state)
        raise ImpossibleEvidence(
            "the evidence seems impossible: a search found no values of positive weight",
            hint="check that the data lie within their distributions, and each `require`",
        )


def _farthest(rivals: list[Floats], other: Floats) -> Floats:
    """The state that is most often on the opposite side of zero, or else of the rivals' median."""
    sides = np.sign(np.array([other, *rivals]))
    sides = np.hstack([2 * sides, np.sign([other, *rivals] - np.median(rivals, axis=0))])
    return rivals[int((sides[1:] @ sides[0]).argmin())]


def _law(name: str, *arguments: Operand) -> Simple:
    distribution = DISTRIBUTIONS[name]
    names = tuple(parameter.name for parameter in distribution.parameters)
    return Simple(distribution, names, tuple(map(as_expr, arguments)))


def _tamed_family(family: Family, free: Bools, reach: Expr) -> Iterator[Family]:
    if not isinstance(family, Draw):
        yield family
        return
    unknown = free[defined_elements(family)]
    whole, some = np.asarray(unknown.all(axis=1)), np.asarray(unknown.any(axis=1))
    if family.law.support == "simplex":  # nothing else could stand in for the rest of one
        whole = some
    if whole.any():
        yield replace(restricted(family, whole), law=_tamed(family.law, reach))
    if not some.all():
        yield restricted(family, ~some)
    if (some & ~whole).any():
        yield restricted(Weight(family.plate, "energy", -family.log_weight, None), some & ~whole)


def _tamed(law: Law, reach: Expr) -> Law:
    """A law of the same support, which does not give the absurd values of a vague one."""
    if not isinstance(law, Simple):
        return law
    name, arguments = law.distribution.name, law.canonical
    if name in _SCALED or name == "LogNormal":
        most = apply("log1p", reach) if name == "LogNormal" else reach
        return _law(name, *arguments[:-1], apply("min", arguments[-1], most))
    if name in ("Gamma", "InverseGamma"):
        lack = select(arguments[0] > 0, apply("max", 1 - arguments[0], 0.0), 0.0)
        return _law(name, *(argument + lack * (argument > 0) for argument in arguments))
    if name in ("Beta", "Dirichlet"):
        return _law(name, *(argument + 1.0 * (argument > 0) for argument in arguments))
    return law


def _stand_in(variable: Variable, lawless: Bools, reach: Expr) -> Family:
    """A law for the elements that have none to be drawn from."""

    domain, side = variable.domain, variable.shape[-1] if variable.axes else 1
    law: Law = _law("Normal", 0.0, reach)
    if domain.finite:
        positions = _law("DiscreteUniform", 0, len(domain.states) - 1)
        law = Relabelled(positions, domain.numbers.astype(np.int64))
    elif domain.kind == "int":
        law = _law("Poisson", reach)
    elif domain.kind == "positive":
        law = _law("LogNormal", 0.0, apply("log1p", reach))
    elif domain.kind == "probability":
        law = _law("Uniform", 0.0, 1.0)
    elif domain.kind == "simplex":
        law = _law("Dirichlet", constant(np.ones(side)))
    elif domain.kind == "covariance":
        law = _law("Wishart", side + 1.0, constant(np.eye(side) / (side + 1)))
    outer = variable.shape[: len(variable.shape) - RANKS.get(domain.kind, 0)]
    symbols = tuple(Symbol("", size) for size in outer)
    family = Draw(tuple(map(loop_over, symbols)), variable, symbols, law, variable.span)
    return restricted(family, np.asarray(lawless[defined_elements(family)].all(axis=1)))
