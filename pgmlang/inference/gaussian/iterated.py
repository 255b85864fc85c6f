"""The posterior of a Gaussian system that is too wide to factorise.

Means, and the variances of a few elements, are solved for. The variances of many are exact for
each one's neighbourhood and for the loosest directions; independent draws supply the little that
is left, with no bias and a known error.
"""

import math
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.inference.context import Context, OutOfTime
from pgmlang.inference.gaussian.posterior import FEW_SOLVES, Posterior
from pgmlang.inference.gaussian.sparse.iteration import Solver
from pgmlang.inference.gaussian.sparse.neighbourhoods import Neighbourhoods
from pgmlang.inference.gaussian.system import System

SECONDS_PER_STEP = 1e-9
_SOLVED, _DRAWN = 1e-7, 0.03  # errors in sds; a draw's takes only its square from a variance
_MOST_MEAN_ERROR, _ROUNDING = 1e-3, 2.0**-52
# Standard errors of an sd, as shares of it. The second is that of 1,000 independent draws.
_AIMED_ERROR, _MOST_ERROR = 0.01, 1 / math.sqrt(2000)
_SECONDS_TO_AIM, _MOST_SECONDS = 10.0, 300.0  # of counted work
_FIRST_DRAWS, _MORE_DRAWS = 16, 8
_LOOSE, _LOOSE_DIRECTIONS = 0.01, 4  # an eigenvalue, and how many directions are then set apart
_SOLVES_FOR_NEIGHBOURHOODS = 12


class IteratedPosterior(Posterior):
    """Only the `wanted` columns get variances. The determinant is not known."""

    def __init__(self, system: System, wanted: Ints, context: Context) -> None:
        self.system, self._context = system, context
        self._solver = solver = Solver(system.precision, context)
        self.log_determinants = np.zeros(1)
        self._stated: dict[str, Any] = {"iterations": solver.iterations}
        self._settle()
        self._variances = np.zeros(system.size)
        if len(wanted) <= FEW_SOLVES:
            self._variances[wanted] = self.covariances(wanted, wanted)
        else:
            self._variances[wanted] = self._estimated(wanted) * solver.scales[wanted] ** 2

    @property
    def variances(self) -> Floats:
        return self._variances[None]

    @property
    def diagnostics(self) -> dict[str, Any]:
        return self._stated

    def covariances(self, left: Ints, right: Ints) -> Floats:
        def covariance(at: int) -> float:
            unit = np.zeros((1, self.system.size))
            unit[0, left[at]] = 1.0
            return float(self.responses(unit)[0, right[at]])

        return np.fromiter(self._context.map(covariance, range(len(left))), np.float64)

    def responses(self, sides: Floats) -> Floats:
        scales = self._solver.scales
        found = (self._solver.solve(s, _SOLVED * np.linalg.norm(s))[0] for s in sides * scales)
        return np.asarray(np.array(list(found)) * scales)

    def scatter(self, count: int, generator: np.random.Generator) -> Floats:
        draws = self._context.map(lambda own: self._draw(own)[0], generator.spawn(count))
        return np.asarray(np.array(list(draws)) * self._solver.scales)

    def _settle(self) -> None:
        """Solve for the means, and again for whatever rounding has left of the rows' pull."""
        system, solver = self.system, self._solver
        self.point = np.zeros(system.size)
        pull = solver.scales * system.descent(self.point, system.quadratic.offsets)
        for _ in range(3):
            self.point += solver.scales * solver.solve(pull, _SOLVED)[0]
            pull = solver.scales * system.descent(self.point, system.quadratic.offsets)
            if (error := solver.error_of(pull)) < 10 * _SOLVED:
                break
        self._stated["mean_error"] = error
        if not error <= _MOST_MEAN_ERROR:
            self._fail("rounding leaves the means in doubt; narrow the widest priors")

    def _fail(self, advice: str) -> None:
        self.converged, self._stated["advice"] = False, advice

    @cached_property
    def _root_weights(self) -> Floats:
        return np.sqrt(self.system.weights)

    def _draw(self, generator: np.random.Generator) -> tuple[Floats, int]:
        """The response to noise in every row is a draw, less the mean. Also its iterations."""
        noise = self._root_weights * generator.standard_normal(len(self._root_weights))
        side = self._solver.scales * self.system.quadratic.matrix.transposed_times(noise)
        return self._solver.solve(side, _DRAWN)

    def _without(self, directions: list[Floats], vector: Floats) -> Floats:
        """The part of a draw that is independent of its parts along these directions."""
        if not directions:
            return vector
        pull = self._solver.times(vector)
        return np.asarray(vector - sum((own @ pull) * own for own in directions))

    def _loose_directions(self) -> list[Floats]:
        """Each is one sd long. A level that little pins down would else swamp every remainder."""
        solver = self._solver
        directions: list[Floats] = []
        for number in range(_LOOSE_DIRECTIONS * (solver.least < _LOOSE)):
            draw = self._without(directions, self._draw(self._context.generator(0, number))[0])
            loose = solver.solve(draw / np.linalg.norm(draw), _DRAWN)[0]
            loose = self._without(directions, self._without(directions, loose))
            directions.append(loose / np.sqrt(loose @ solver.times(loose)))
        return directions

    def _estimated(self, wanted: Ints) -> Floats:
        solver, context = self._solver, self._context
        work = _SOLVES_FOR_NEIGHBOURHOODS * solver.iterations * solver.steps / len(wanted)
        near, loose = Neighbourhoods(solver, wanted, work), self._loose_directions()
        exact = near.variances + sum(near.remainders(direction) ** 2 for direction in loose)

        def squares(number: int) -> tuple[Floats, int]:
            draw, iterations = self._draw(context.generator(1, number))
            return near.remainders(self._without(loose, draw)) ** 2, iterations

        total, count, seconds = np.zeros(len(wanted)), 0, 0.0

        def error() -> float:
            share = float((total / (count * exact + total)).max())
            return share / math.sqrt(2 * count) + _ROUNDING / solver.least

        with suppress(OutOfTime):
            while not count or not self._is_enough(error(), seconds):
                numbers = range(count, count + (_MORE_DRAWS if count else _FIRST_DRAWS))
                for drawn, iterations in context.map(squares, numbers):
                    total, count = total + drawn, count + 1
                    seconds += (iterations + 20) * solver.steps * SECONDS_PER_STEP
        if not count:
            raise OutOfTime
        self._stated |= {"draws": count, "sd_error": error()}
        if count < _FIRST_DRAWS or error() > _MOST_ERROR:
            self._fail("the spreads are rough; allow more --time, or ask about fewer elements")
        return np.asarray(exact + total / count)

    def _is_enough(self, error: float, seconds: float) -> bool:
        if error <= _MOST_ERROR:
            return error <= _AIMED_ERROR or seconds > _SECONDS_TO_AIM
        return seconds > _MOST_SECONDS and not self._context.budget.seconds
