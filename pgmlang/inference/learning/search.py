"""The search for the best fit: which starts to try, and how far to follow each."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np

from pgmlang.base.errors import ImpossibleEvidence
from pgmlang.graph.domain import RANKS
from pgmlang.graph.variables import Variable
from pgmlang.inference.context import Context, OutOfTime
from pgmlang.inference.learning import variants
from pgmlang.inference.learning.climbing import Climb, Objective, Point, Trail
from pgmlang.inference.learning.e_step import EStep, Values
from pgmlang.inference.learning.m_step import Collapsed
from pgmlang.inference.learning.runaway import runaways

RESTARTS = 9
_TRIAL = 20  # E-steps for every start; only the `_FINALISTS` go on
_FINALISTS = 3
_TRIES = 30  # at a start that the data do not rule out
_CLEAR_GAIN = 1e-4  # by which a later start must beat an earlier one
_WORTH_THREADS = 5e-3  # seconds in an E-step; shorter ones mostly hold the interpreter's lock


class Search:
    """One run. `trails` are in the order of their starts, the declared one first."""

    def __init__(
        self, objective: Objective, options: Mapping[str, Any], restarts: int, context: Context
    ) -> None:
        self._objective, self._options, self._context = objective, options, context
        self._parameters, self._e_step = objective.m_step.parameters, objective.e_steps[0]
        self._restarts, self._hard = restarts, options["assignments"] == "hard"
        self._sharpness = math.inf if self._hard else 1.0
        self._declared = self._parameters.declared()
        self._started: dict[int, Trail] = {}
        self.stopped: str | None = None
        self.runaways: list[Variable] = []

    @property
    def trails(self) -> list[Trail]:
        return [self._started[number] for number in sorted(self._started)]

    def best(self) -> Trail | None:
        best = None
        for trail in (trail for trail in self.trails if not trail.collapsed):
            margin = -_CLEAR_GAIN if best and trail.converged > best.converged else _CLEAR_GAIN
            if best is None or trail.objective > best.objective + margin:
                best = trail
        return best

    def values_of(self, trail: Trail) -> Values:
        return self._parameters.cut(trail.flat)

    def run(self) -> None:
        """It stops early, and says why in `stopped`, if time runs out after any progress."""
        try:
            self._run()
        except (OutOfTime, KeyboardInterrupt) as cause:
            if not self.best():
                raise
            self.stopped = "out_of_time" if isinstance(cause, OutOfTime) else "interrupted"

    def _run(self) -> None:
        asked = self._options["restarts"]
        is_declared = len(self._declared) == len(self._parameters.params)
        count = 1 + (asked if asked is not None else 0 if is_declared else self._restarts)
        self._race(range(count))
        best = self.best()
        is_tied = best and is_declared and best.converged and _has_twins(self.values_of(best))
        if asked is None and len(self._e_step.hidden) and self._started and (is_tied or not best):
            self._declared = {}
            self._race(range(count, count + (RESTARTS if best else 2 * RESTARTS)))
        for round in range(self._options["resampling"]):
            self._resample(round)
        if not self._started:
            self._refuse()
        if (best := self.best()) and best.converged and not self._hard:
            self.runaways = runaways(self._objective, best, self._context)

    def _race(self, numbers: Sequence[int]) -> None:
        """Give each start a trial, and follow the best to the end."""
        iterations, climbs = self._options["iterations"], dict[int, Climb]()
        slow = self._e_step.estimate.seconds > _WORTH_THREADS
        each: Callable[..., Iterable[Any]] = self._context.map if slow else map
        ends = self._run_afar(numbers) if self._context.budget.cluster else None
        if ends is None:
            climbs = dict(zip(numbers, each(self._trial, numbers), strict=True))

        def finish(number: int) -> bool:
            trail = ends[number] if ends else climbs[number].advance(iterations).trail
            self._started[number] = trail
            return trail.collapsed

        waiting = [number for number in numbers if number in self._started]
        waiting.sort(key=lambda number: -self._started[number].objective)
        needed = max(_FINALISTS, len(waiting) // _FINALISTS)
        while needed and waiting:
            finalists, waiting = waiting[:needed], waiting[needed:]
            needed = sum(each(finish, finalists))

    def _trial(self, number: int) -> Climb | None:
        start = self._start(number)
        steps = min(_TRIAL, self._options["iterations"])
        return self._climb_from(start, number).advance(steps) if start else None

    def _run_afar(self, numbers: Sequence[int]) -> dict[int, Trail]:
        """Every start's end. A climb cannot pass between machines, so none pauses for the race."""

        def whole(number: int) -> tuple[Trail, Trail] | None:
            climb = self._trial(number)
            if climb is None:
                return None
            return deepcopy(climb.trail), climb.advance(self._options["iterations"]).trail

        ends = {}
        for number, both in zip(numbers, self._context.spread(whole, numbers), strict=True):
            if both:
                self._started[number], ends[number] = both
        return ends

    def _climb_from(self, start: Point, number: int) -> Climb:
        options = self._options
        acceleration = "none" if self._hard else options["acceleration"]
        settings = acceleration, options["tolerance"], self._sharpness
        climb = Climb(self._objective, start, self._context, *settings)
        self._started[number] = climb.trail
        if options["updates"] != "batch":
            online = options["updates"] == "online"
            climb.follow(variants.Passes(self._objective, self._batches(number), online).one_more)
        return climb

    def _batches(self, number: int) -> Sequence[EStep]:
        return self._e_step.batches(self._options["batches"], self._context.generator(number, 1))

    def _at(self, values: Values) -> Point | None:
        point = self._objective.at(values, self._context, sharpness=self._sharpness)
        return point if point.objective > -math.inf else None

    def _start(self, number: int) -> Point | None:
        generator = self._context.generator(number)
        is_whole = len(self._declared) == len(self._parameters.params)
        kept = {} if number and is_whole else self._declared
        for attempt in range(_TRIES):
            values = self._drawn(number + attempt, generator, kept, seeded=attempt < 3)
            if self._options["annealing"]:
                stages = self._options["annealing"]
                values = variants.annealed(
                    self._objective, values, stages, self._context, generator
                )
            if (point := self._at(values)) or (is_whole and not number):
                return point
            if (walls := self._objective.walls) and (point := self._at(walls.clear_of(values))):
                return point
        return None

    def _drawn(
        self, turn: int, generator: np.random.Generator, kept: Values, seeded: bool
    ) -> Values:
        objective, parameters = self._objective, self._parameters
        values: Values = {**parameters.random(generator, wide=turn % 2 == 0), **kept}
        if seeded and objective.has_m_step and len(kept) < len(values):
            first = values
            with suppress(Collapsed):
                values = self._e_step.seeded(
                    first, lambda sums: {**objective.maximise(first, sums, True), **kept}, generator
                )
            values = parameters.shaken(values, generator, 1.0 if turn % 2 else 0.2)
        return {**values, **kept}

    def _resample(self, round: int) -> None:
        """Leave the best optimum by way of reweighted data, and climb again."""
        best, number = self.best(), max(self._started, default=0) + 1 + round
        batches = self._batches(number)
        weights = self._context.generator(number, 2).gamma(0.25, 4, len(batches)) + 1e-3
        with suppress(Collapsed):
            if best:
                values = variants.resampled(
                    self._objective, self.values_of(best), batches, weights.tolist(), self._context
                )
                if start := self._at(values):
                    self._climb_from(start, number).advance(self._options["iterations"])

    def _refuse(self) -> None:
        declared = self._parameters.declared()
        values = {**self._parameters.random(self._context.generator(), wide=True), **declared}
        for e_step in self._objective.e_steps:
            e_step.raise_fault(values)
        where = (
            "the params' starts" if len(declared) == len(values) else "every start that was tried"
        )
        hint = "give each param a start that its prior and the data allow"
        raise ImpossibleEvidence(f"the data are impossible under {where}", hint=hint)


def _has_twins(values: Values) -> bool:
    """Whether two parts of a param are alike, as they stay if they start so."""
    for param, value in values.items():
        for axis in range(value.ndim - RANKS.get(param.domain.kind, 0)):
            parts = np.moveaxis(value, axis, 0).reshape(value.shape[axis], -1)
            scale = np.abs(parts).max(initial=1e-300)
            if len(np.unique(np.rint(parts / scale * 1e9) + 0.0, axis=0)) < len(parts):
                return True
    return False
