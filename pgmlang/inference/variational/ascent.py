"""Sweeps to convergence, from several starts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.inference.context import Context, OutOfTime
from pgmlang.inference.variational.approximation import Approximation, State
from pgmlang.inference.variational.binding import HUGE
from pgmlang.inference.variational.factors import Improper
from pgmlang.inference.variational.form import Form
from pgmlang.inference.variational.starts import start

_ROUGH = 1e-6  # the tolerance at which starts are compared
_LEAST_SWEEPS = 4
_SLOW = 0.4  # the ratio of one sweep's gain to the last's, from which a leap may pay
PRECISE = 1e-9  # rounding in the bound, for each element, beyond which means become the origin
USABLE = 1e-4
_MOST_MOVES_OF_ORIGIN = 4


@dataclass
class Climb:
    """One start's progress. `bounds` has the bound after each sweep."""

    bounds: list[float] = field(default_factory=list)
    rounding: float = 0.0
    converged: bool = False
    out_of_time: bool = False
    state: State = ()
    _plain: int = 0  # bounds in a row that single sweeps lead to
    _leapt: float = 0.0  # what the last leap gained
    _reach: float = 4.0  # the longest leap to try, in sweeps

    @property
    def bound(self) -> float:
        """-inf while the approximation gives some chance to what is impossible."""
        return self.bounds[-1] if self.bounds[-1] > -math.sqrt(HUGE) else -math.inf

    def keeps_digits(self, fit: Approximation, limit: float) -> bool:
        """Whether rounding is within `limit` for each element, or small beside the bound itself."""
        return self.rounding <= max(limit * len(fit.numbers), 1e-12 * abs(self.bounds[-1]))

    def run(self, fit: Approximation, sweeps: int, tolerance: float) -> "Climb":
        """Go on from where `fit` is, up to `sweeps` in all."""
        self.converged = False
        try:
            while len(self.bounds) < sweeps and not self.converged:
                before = self.state
                self._keep(fit, *fit.sweep())
                self._plain += 1
                if self._plain >= _LEAST_SWEEPS:
                    self._judge(fit, before, tolerance, may_leap=len(self.bounds) < sweeps)
                fit.context.checkpoint()
        except OutOfTime:
            if not self.bounds:
                raise
            self.out_of_time = not self.converged
        return self

    def _keep(self, fit: Approximation, bound: float, rounding: float) -> None:
        self.bounds.append(bound)
        self.state, self.rounding = fit.state, rounding

    def _judge(self, fit: Approximation, before: State, tolerance: float, may_leap: bool) -> None:
        """Stop if little is left to gain, supposing that the gains go on shrinking as they do."""
        earlier, gain = np.diff(self.bounds[-3:]).tolist()
        enough = max(tolerance * (1 + abs(self.bounds[-1])), self.rounding)
        if gain <= self.rounding and self._leapt <= enough:
            self.converged = True
            return
        ratio = max(gain, 0) / earlier if earlier > max(gain, 0) else 1.0
        self.converged = gain < enough * (1 - ratio) and self._leapt < enough
        self._leapt = 0.0
        if may_leap and not self.converged and ratio > _SLOW and gain > self.rounding:
            rate = math.sqrt(ratio)  # the parameters' rate, since the bound is quadratic in them
            self._leap(fit, before, min(rate / max(1 - rate, 1e-9), self._reach))

    def _leap(self, fit: Approximation, before: State, length: float) -> None:
        """Repeat the last sweep's move `length` times over, and keep that if the bound rises."""
        ahead = [
            [new + length * (new - old) for old, new in zip(*pair, strict=True)]
            for pair in zip(before, self.state, strict=True)
        ]
        try:
            with np.errstate(all="ignore"):
                fit.restore(ahead)
                bound, rounding = fit.sweep()
        except Improper:
            bound, rounding = -math.inf, 0.0
        self._plain = 1
        if bound > self.bounds[-1]:
            self._leapt, self._reach = bound - self.bounds[-1], max(self._reach, 4 * length)
            self._keep(fit, bound, rounding)
        else:
            self._reach = max(length / 4, 1.0)
            fit.restore(self.state)


@dataclass
class Outcome:
    fit: Approximation  # at the best climb's end
    best: Climb
    ends: list[float]  # the bound that each start reached


def ascend(form: Form, numbers: Floats, options: Mapping[str, Any], context: Context) -> Outcome:
    """The best of `restarts + 1` climbs.

    Squares of values that are far from 0 cancel. If that costs digits, the climb goes on with the
    means that it has found as the origin.
    """
    sweeps, tolerance, ends = options["iterations"], options["tolerance"], list[float]()
    for moves in range(_MOST_MOVES_OF_ORIGIN + 1):
        fit = Approximation(form, numbers, context)
        can_move = moves < _MOST_MOVES_OF_ORIGIN and any(u.is_gaussian for u in form.unknowns)
        try:
            if moves:
                start(fit, context.generator(0), clustered=False, jitter=0.0)
                best = Climb().run(fit, sweeps, tolerance)
            else:
                best = _best_climb(fit, options, ends)
            if best.keeps_digits(fit, PRECISE) or best.out_of_time or not can_move:
                break
        except Improper:
            if not can_move or not all(factor.natural for factor in fit.factors):
                raise
        form = centred(fit)
    return Outcome(fit, best, ends)


def _best_climb(fit: Approximation, options: Mapping[str, Any], ends: list[float]) -> Climb:
    sweeps, tolerance, restarts = options["iterations"], options["tolerance"], options["restarts"]
    best = None
    for number in range(restarts + 1):
        try:
            start(fit, fit.context.generator(number), clustered=number % 2 == 0)
            climb = Climb().run(fit, sweeps, max(tolerance, _ROUGH) if restarts else tolerance)
        except OutOfTime:
            if best is None:
                raise
            break
        ends.append(climb.bound)
        best = climb if best is None or climb.bounds[-1] > best.bounds[-1] else best
        if climb.out_of_time:
            break
    assert best
    if restarts or best.out_of_time:
        fit.restore(best.state)
    if restarts and tolerance < _ROUGH and not best.out_of_time:
        best.run(fit, sweeps, tolerance)
    return best


def centred(fit: Approximation) -> Form:
    """The form whose origin is at the means of the normal factors."""
    form, centres = fit.form, fit.form.centres.copy()
    for factor in fit.factors:
        if factor.unknown.is_gaussian:
            centres[factor.variable.ids] += factor.summary()[0]
    return Form(form.graph, form.free, form.observed, centres)
