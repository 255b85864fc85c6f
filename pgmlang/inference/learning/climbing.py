"""One run from one start: EM steps, their extrapolation, and steps along the gradient."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.inference.context import Context
from pgmlang.inference.learning.ascent import Ascent, Slope, curvature_of
from pgmlang.inference.learning.e_step import EStep, Expected, Sums, Values
from pgmlang.inference.learning.gaps import Gaps
from pgmlang.inference.learning.m_step import Collapsed, MStep
from pgmlang.inference.learning.thresholds import scan
from pgmlang.inference.learning.walls import Walls, behind_barriers

SETTLED = 1e-6  # a share of the objective that matters to nobody
_PATIENCE = 60  # E-steps of extrapolated EM, before gradients take over
_WORTH_A_PASS = 1e-4  # the share of the objective to gain
_ROUNDING = 1e-7  # the share that an exact step may seem to lose
_LONGEST_ASCENT = 200  # steps, before its guide is renewed
_STEPS_PER_PLACE = 2  # of EM, in which the other params follow a threshold
_SHRINKINGS = 0.1 ** np.arange(1, 13)
_VANISHED = 1e-100  # a spread below this has run to the end of the numbers


@dataclass(frozen=True)
class Point:
    values: Values
    expected: Sequence[Expected]
    log_likelihood: float
    objective: float


@dataclass(frozen=True)
class Objective:
    """The log likelihood plus the log prior. A second E-step gives the normaliser."""

    e_steps: Sequence[EStep]
    m_step: MStep
    walls: Walls | None = None
    thresholds: Gaps | None = None

    def at(
        self, values: Values, context: Context, near: Point | None = None, sharpness: float = 1.0
    ) -> Point:
        context.checkpoint()
        nowhere = Point(values, (), -math.inf, -math.inf)
        finite = all(np.isfinite(value).all() for value in values.values())
        if not finite or (prior := self.m_step.log_prior(values)) == -math.inf:
            return nowhere
        found = []
        for at, e_step in enumerate(self.e_steps):
            previous = near.expected[at] if near and near.expected else None
            found.append(e_step.expect(values, context, previous, sharpness))
            if found[-1].log_likelihood == -math.inf:
                return nowhere
        log_likelihood = found[0].log_likelihood - sum(own.log_likelihood for own in found[1:])
        return Point(values, found, log_likelihood, log_likelihood + prior)

    def leaves(self, point: Point) -> Sums:
        pairs = zip(self.e_steps, point.expected, strict=True)
        return [leaf for e_step, expected in pairs for leaf in e_step.bind(expected.sums)]

    def maximise(self, values: Values, sums: Sums, thoroughly: bool = False) -> Values:
        return self.m_step.maximise(values, self.e_steps[0].bind(sums), thoroughly)

    @property
    def has_gradient(self) -> bool:
        return all(e_step.terms is not None for e_step in self.e_steps)

    @property
    def has_m_step(self) -> bool:
        return self.has_gradient and len(self.e_steps) == 1


class _Surface(NamedTuple):
    """The objective over unconstrained coordinates, as seen from `start`."""

    slope: Callable[[Floats], Slope]
    values_at: Callable[[Floats], Values]
    start: Slope
    guide: Floats | None


@dataclass
class Trail:
    """Where a climb has been, in plain numbers that another process can read."""

    flat: Floats  # the params at the best point so far
    log_likelihood: float
    history: list[float]  # the objective at each point that was the best so far
    landmarks: list[Floats]  # the params after the last two gains that mattered, latest first
    iterations: int = 0
    converged: bool = False
    collapsed: bool = False
    blamed: str | None = None  # the param that collapsed, if that is known

    @property
    def objective(self) -> float:
        return self.history[-1]


class Climb:
    """`acceleration` is that of the option. A step that lowers the objective is never taken."""

    def __init__(
        self,
        objective: Objective,
        start: Point,
        context: Context,
        acceleration: str,
        tolerance: float,
        sharpness: float = 1.0,
    ) -> None:
        self.objective, self.here, self._context = objective, start, context
        self._acceleration, self._tolerance, self._sharpness = acceleration, tolerance, sharpness
        self._parameters = objective.m_step.parameters
        flat = self._parameters.flat(start.values)
        self.trail = Trail(flat, start.log_likelihood, [start.objective], [flat])
        self._landmark_height = start.objective
        self._reach = 4.0  # how far an extrapolation may go, in EM steps
        self._moves = self._all_moves()

    def advance(self, iterations: int) -> "Climb":
        """Go on until there have been this many E-steps, or nothing more is gained."""
        trail = self.trail
        try:
            while not (trail.converged or trail.collapsed) and trail.iterations < iterations:
                if next(self._moves, True):
                    self._refuse_spike()
                    trail.converged = True
        except Collapsed as collapse:
            trail.collapsed, trail.blamed = True, collapse.param.name if collapse.param else None
        return self

    def follow(self, one_pass: Callable[[Values, Expected, Context], Values]) -> None:
        """Make passes of another kind for as long as they gain much, and then finish as usual."""

        def passes() -> Iterator[None]:
            while True:
                before = self.here
                self._take(self._at(one_pass(before.values, before.expected[0], self._context)))
                if self.here.objective - before.objective < _WORTH_A_PASS * abs(before.objective):
                    return
                yield

        self._moves = chain(passes(), self._moves)

    def _refuse_spike(self) -> None:
        here = self.here
        self.objective.m_step.refuse_runaway_shapes(here.values)
        if self.objective.e_steps[0].is_spike(here.values, here.expected[0], self._context):
            raise Collapsed
        for param, value in here.values.items():
            if self._parameters.kinds[param] == "positive" and (value < _VANISHED**2).any():
                wider = self._at({**here.values, param: np.maximum(value, _VANISHED)})
                if -math.inf < wider.log_likelihood < here.log_likelihood - 1:
                    raise Collapsed(param)

    def _at(self, values: Values) -> Point:
        self.trail.iterations += 1
        return self.objective.at(values, self._context, self.here, self._sharpness)

    def _take(self, point: Point) -> None:
        if point.objective >= self.here.objective:
            self.here = point
            self.trail.flat = self._parameters.flat(point.values)
            self.trail.log_likelihood = point.log_likelihood
            self.trail.history.append(point.objective)
            if point.objective - self._landmark_height > SETTLED * (1 + abs(point.objective)):
                self.trail.landmarks = [self.trail.flat, self.trail.landmarks[0]]
                self._landmark_height = point.objective

    def _is_small(self, gain: float) -> bool:
        return gain <= self._tolerance * (1 + abs(self.here.objective))

    def _all_moves(self) -> Iterator[None]:
        """Yields after each step, and ends on convergence."""
        walls = self.objective.walls
        yield from self._across_thresholds()
        yield from self._free_moves()
        while self.objective.m_step.stepped:
            before = self.here.objective
            yield from self._across_thresholds()
            yield from self._off_plateaus()
            if walls and walls.is_touched_by(self.here.values):
                yield from self._along_walls(walls)
            if self._is_small((self.here.objective - before) / 1e3):
                return
            yield from self._free_moves()

    def _across_thresholds(self) -> Iterator[None]:
        if self.objective.thresholds and self.objective.m_step.stepped:
            yield from scan(self.objective.thresholds, lambda: self.here.values, self._attempt)

    def _off_plateaus(self) -> Iterator[None]:
        """A rate that starts far too large has no effect at all, as in `exp(-rate * seconds)`."""
        for param in self.objective.m_step.stepped:
            values, height = self.here.values, self.here.objective
            if self._parameters.kinds[param] not in ("real", "positive"):
                continue
            halved = self._at({**values, param: values[param] / 2}).objective
            for factor in _SHRINKINGS if self._is_small(abs(halved - height) / 1e3) else ():
                self._attempt({**values, param: values[param] * factor})
                yield

    def _attempt(self, values: Values) -> float:
        """The objective once the params with closed forms have followed a move of the others."""
        if not self._parameters.allow(values):
            return -math.inf
        objective, point = self.objective, self._at(values)
        with suppress(Collapsed):
            for _ in range(_STEPS_PER_PLACE if objective.m_step.updates else 0):
                if point.objective > -math.inf:
                    leaves = objective.leaves(point)
                    point = self._at(objective.m_step.closed_forms(point.values, leaves))
        self._take(point)
        return point.objective

    def _along_walls(self, walls: Walls) -> Iterator[None]:
        if surface := self._surface(walls.clear_of(self.here.values)):
            slope, values_at, start, guide = surface
            for step in behind_barriers(
                slope, lambda at: walls.gaps.at(values_at(at)), start, guide
            ):
                self._take(step.found)
                yield

    def _free_moves(self) -> Iterator[None]:
        objective, acceleration = self.objective, self._acceleration
        if objective.has_m_step and acceleration == "none":
            yield from self._plain()
        elif objective.has_m_step and acceleration == "extrapolation":
            yield from self._extrapolated(math.inf)
        else:
            if objective.has_m_step and objective.m_step.updates:
                patience = (
                    _PATIENCE if acceleration == "auto" and not objective.m_step.stepped else 3
                )
                if (yield from self._extrapolated(patience)) and not objective.m_step.zigzags:
                    return
            while True:
                before = self.here.objective
                yield from self._along_gradients(acceleration == "conjugate_gradient")
                if objective.has_m_step and objective.m_step.updates:
                    self._take(self._em_step(self.here))
                if self._is_small((self.here.objective - before) / 10):
                    return
                yield

    def _em_step(self, point: Point) -> Point:
        after = self._at(self.objective.maximise(point.values, point.expected[0].sums))
        is_exact = self.objective.e_steps[0].estimate.quality == "exact"
        allowed = _ROUNDING * (1e3 + abs(point.objective)) if is_exact else math.inf
        if not point.objective - after.objective < allowed:
            raise Collapsed  # only numbers that have lost their digits can fall
        return after

    def _plain(self) -> Iterator[None]:
        while True:
            before = self.here.objective
            self._take(self._em_step(self.here))
            if self._is_small(self.here.objective - before):
                return
            yield

    def _extrapolated(self, patience: float) -> Generator[None, None, bool]:
        """Two EM steps, a leap along the curve that they suggest, and a step from there.

        The leap is that of Varadhan and Roland (2008). Returns whether it has converged.
        """
        small = 0
        while self.trail.iterations < patience:
            points = [self.here]
            for _ in range(2):
                self._take(self._em_step(self.here))
                if self.here.objective <= points[-1].objective:
                    return True
                points.append(self.here)
                yield
            self._leap(points)
            small = small + 1 if self._is_small(self.here.objective - points[0].objective) else 0
            if small == 2:
                return True
            yield
        return False

    def _leap(self, points: Sequence[Point]) -> None:
        first, second, third = (self._parameters.position(point.values) for point in points)
        moving = np.isfinite(first) & np.isfinite(second) & np.isfinite(third)
        pace = second[moving] - first[moving]
        bend = third[moving] - second[moving] - pace
        weights = self._parameters.weights(self.here.values)[moving]
        length = math.sqrt((weights @ pace**2 + 1e-300) / (weights @ bend**2 + 1e-300))
        if length <= 1.2:
            return
        length, position = min(length, self._reach), third.copy()
        position[moving] = first[moving] + 2 * length * pace + length**2 * bend
        before, landing = self.here, self._at(self._parameters.at(position))
        if landing.objective > -math.inf:
            with suppress(Collapsed):
                self._take(self._em_step(landing))
        self._reach = max(length / 2, 2.0) if self.here is before else max(self._reach, 4 * length)

    def _along_gradients(self, conjugate: bool) -> Iterator[None]:
        if not (surface := self._surface(self.here.values)):
            return
        ascent, small = Ascent(surface.slope, surface.start, surface.guide, conjugate), 0
        for _ in range(_LONGEST_ASCENT):
            before = ascent.here.value
            if not ascent.step():
                return
            self._take(ascent.here.found)
            small = small + 1 if self._is_small(ascent.here.value - before) else 0
            if small == 3:
                return
            yield

    def _surface(self, values: Values) -> _Surface | None:
        values = self._parameters.inside(values)
        if not self.objective.has_gradient:
            start = self._by_differences(self._parameters.position(values))
            scales = np.diag(1 / self._parameters.weights(values))
            scales /= max(float(np.sqrt(start.gradient @ scales @ start.gradient)), 1.0)
            return _Surface(self._by_differences, self._parameters.at, start, scales)
        m_step = self.objective.m_step
        gradient, state = m_step.gradient, m_step.state(values, self.objective.leaves(self.here))

        def expected_slope(position: Floats) -> Slope:
            return Slope(position, *gradient.at(state, position))

        def values_at(position: Floats) -> Values:
            gradient.at(state, position)
            return m_step.values_in(state)

        def slope(position: Floats) -> Slope:
            point = self._at(values_at(position))
            if point.objective > -math.inf:
                state[:] = m_step.state(point.values, self.objective.leaves(point))
                value, direction = gradient.at(state, position)
                if value > -math.inf:
                    return Slope(position, point.objective, direction, point)
            return Slope(position, -math.inf, position)

        start = slope(gradient.position_of(state))
        if start.value == -math.inf:
            return None
        has_guide = self.objective.has_m_step
        guide = curvature_of(expected_slope, expected_slope(start.position)) if has_guide else None
        return _Surface(slope, values_at, start, guide)

    def _by_differences(self, position: Floats) -> Slope:
        point, gradient = self._at(self._parameters.at(position)), np.zeros(len(position))
        for axis in range(len(position) if point.objective > -math.inf else 0):
            step = 1e-5 * (0.1 + abs(position[axis])) * (np.arange(len(position)) == axis)
            above, below = (
                self.objective.at(self._parameters.at(moved), self._context, point).objective
                for moved in (position + step, position - step)
            )
            if min(above, below) > -math.inf:
                gradient[axis] = (above - below) / (2 * step[axis])
            elif max(above, below) > -math.inf:  # beside a wall
                rise = above - point.objective if above > below else point.objective - below
                gradient[axis] = rise / step[axis]
        return Slope(position, point.objective, gradient, point)
