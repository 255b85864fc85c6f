"""A sequential Monte Carlo sampler that bends a Gaussian into the posterior, a little at a time."""

import math
from typing import Any, NamedTuple

import numpy as np

from pgmlang.base.arrays import Array, Floats
from pgmlang.base.kernel import kernel, kernel_with
from pgmlang.codegen.function import Function, drive
from pgmlang.codegen.natives import invoke
from pgmlang.codegen.variates import normal, streams, uniform
from pgmlang.inference.context import Context
from pgmlang.inference.particles.mixture import moments
from pgmlang.inference.particles.weights import Weights, resampled
from pgmlang.inference.sampling.modes import lifted_root

_KEPT_SHARE = 0.8  # of the effective size, at each rise of the power
_MOST_RUNGS = 400
_MOST_LEAPS = 24
_MOVES = 2
_MOST_RESTARTS = 8
_AGREEMENT = 0.5  # between the log evidence of two climbs


class Rung(NamedTuple):
    """The density `gaussian^(1 - power) * posterior^power`, and how to move under it."""

    power: float
    root: Floats  # of its covariance
    step: float


class Ladder:
    """One run tunes the rungs. Later runs only climb them, so that their estimates are unbiased."""

    def __init__(self, function: Function, state: Floats, centre: Floats, root: Floats) -> None:
        self.function, self.state, self.centre, self.root = function, state, centre, root
        self._whitening = np.linalg.inv(root)
        self._log_height = -np.log(root.diagonal() * math.sqrt(2 * math.pi)).sum()
        self.rungs: list[Rung] = []

    def climb(
        self, count: int, generator: np.random.Generator, context: Context
    ) -> tuple[float, Floats]:
        """The log evidence and draws of equal weight; -inf if the top was not reached."""
        tuning, size = not self.rungs, len(self.centre)
        points = self.centre + generator.standard_normal((count, size)) @ self.root.T
        rung, total = Rung(0.0, self.root, size**-0.25), 0.0
        gaps, _ = self._move(points, rung, 0, generator)
        for number in range(_MOST_RUNGS):
            context.checkpoint()
            if rung.power == 1 or gaps.max() == -np.inf:
                break
            power = _next_power(rung.power, gaps) if tuning else self.rungs[number].power
            logs = (power - rung.power) * gaps
            total += Weights.of(logs).log_mean
            if tuning:
                spread = moments(points, np.exp(logs - logs.max()))[1]
                trust = count / (count + 2 * size)
                spread = trust * spread + (1 - trust) * rung.root @ rung.root.T
                self.rungs.append(Rung(power, lifted_root(spread), rung.step))
            rung, points = self.rungs[number], points[resampled(logs, count, generator)]
            for _ in range(_MOVES + tuning):
                gaps, accepted = self._move(points, rung, 1, generator)
                if tuning:
                    step = min(rung.step * math.exp(1.5 * (accepted - 0.8)), 1.0)
                    rung = self.rungs[number] = rung._replace(step=step)
        return total if rung.power == 1 else -math.inf, points

    def _move(
        self, points: Floats, rung: Rung, moves: int, generator: np.random.Generator
    ) -> tuple[Floats, float]:
        """In place. Returns the logs of posterior over Gaussian, and the share that moved."""
        gaps, size = np.empty(len(points)), points.shape[1]
        leaps = moves * min(math.ceil(1.5 / rung.step), _MOST_LEAPS)
        moved = drive(
            _trajectories, len(points) * (leaps + 1) * (self.function.steps + size**2),
            self.function, self.state.copy(), np.empty(self.function.work_size),
            streams(generator, 1)[0], self.centre, self._whitening.T @ self._whitening, rung.power,
            rung.root, np.ascontiguousarray(rung.root.T), rung.step, leaps, points, gaps,
            np.zeros((6, size)),
        )  # fmt: skip
        return gaps - self._log_height, moved / len(points)


def tuned(
    function: Function, state: Floats, guess: tuple[Floats, Floats], count: int, context: Context
) -> Ladder:
    """Each climb ends nearer the posterior than it began, so the next starts from its top."""
    (centre, root), before = guess, math.inf
    for number in range(_MOST_RESTARTS):
        ladder = Ladder(function, state, centre, root)
        log_evidence, points = ladder.climb(count, context.generator(4, number), context)
        if abs(log_evidence - before) < _AGREEMENT:
            break
        before = log_evidence
        centre, spread = moments(points, np.ones(count))
        root = lifted_root(spread + np.diag(spread.diagonal()) * len(centre) / count / 10)
    return ladder


def _next_power(power: float, gaps: Floats) -> float:
    wanted = _KEPT_SHARE * (gaps > -np.inf).sum()
    rise = 1 - power
    while rise > 1e-300 and Weights.of(rise * gaps).size < wanted:
        rise *= 0.8
    return 1.0 if rise == 1 - power else max(power + rise, np.nextafter(power, 1))


@kernel_with(no_cpython_wrapper=True, fastmath={"reassoc", "contract"})
def _multiply(matrix: Floats, vector: Floats, out: Floats) -> None:
    for row in range(len(out)):
        total = 0.0
        for column in range(len(vector)):
            total += matrix[row, column] * vector[column]
        out[row] = total


@kernel
def _trajectories(
    function: Any,
    state: Floats,
    work: Floats,
    stream: Array,
    centre: Floats,
    precision: Floats,
    power: float,
    root: Floats,
    turned_root: Floats,
    step: float,
    leaps: int,
    points: Floats,
    gaps: Floats,
    room: Floats,
) -> int:
    """One Hamiltonian move of each point. Returns how many were accepted."""
    point, momentum, gradient = room[0], room[1], room[2]
    offset, pull, change = room[3], room[4], room[5]
    size, moved = len(point), 0
    for particle in range(len(points)):
        for at in range(size):
            point[at], momentum[at] = points[particle, at], normal(stream)
        length, level = step * (0.3 + uniform(stream)), math.log(uniform(stream))
        gain = gap = 0.0
        for leap in range(leaps + 1):
            height = invoke(function, state, point, gradient, work, stream, 0)
            for at in range(size):
                offset[at] = point[at] - centre[at]
            _multiply(precision, offset, pull)
            reference = before = after = 0.0
            for at in range(size):
                reference -= offset[at] * pull[at] / 2
                gradient[at] = power * gradient[at] - (1 - power) * pull[at]
            gap = height - reference
            if leap == 0:
                gaps[particle] = gap
            if not height > -np.inf:
                gain = -np.inf
                break
            _multiply(turned_root, gradient, change)
            for at in range(size):
                before += momentum[at] ** 2 / 2
                momentum[at] += change[at] * (length if 0 < leap < leaps else length / 2)
                after += momentum[at] ** 2 / 2
            if leap == 0:
                gain = before - reference - power * gap
            if leap == leaps:
                gain += reference + power * gap - after
            else:
                _multiply(root, momentum, change)
                for at in range(size):
                    point[at] += length * change[at]
        if leaps and level < gain:
            moved, gaps[particle] = moved + 1, gap
            for at in range(size):
                points[particle, at] = point[at]
    return moved
