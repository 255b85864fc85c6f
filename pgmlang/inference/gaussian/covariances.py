"""The Kalman smoother on plain covariances, for chains whose gaps prevent a steady state.

It takes a third of the square-root step's arithmetic and a quarter of its memory, but it subtracts.
So it gives up as soon as a belief is too wide beside the noise for that to be safe. The backward
pass is Bryson and Frazier's, as modified by Bierman (1973).
"""

import math
from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.base.kernel import kernel_with
from pgmlang.codegen.rows import multiply_add, prefetch
from pgmlang.inference.context import Context
from pgmlang.inference.gaussian.step import in_place, predict
from pgmlang.views.linear.transition import Matrices

_WIDEST = 1e5  # a step's variances, in units of its noise; rounding is magnified about as much
_inner = kernel_with(_nrt=False, no_cpython_wrapper=True, fastmath={"contract", "reassoc"})


class Unsuited(Exception):
    """The matrices change from step to step, or only square roots would keep their digits."""


class _Map(NamedTuple):
    """A step's transition and its noise's covariance, split into readings and next state."""

    transition: Floats
    reading_turned: Floats  # transposed
    moving_turned: Floats
    reading_noise: Floats
    shared_noise: Floats  # [reading, state]
    moving_noise: Floats
    widths: Floats  # what each variance of the last state adds to the step's width
    room: float  # for that sum


class _Steps(NamedTuple):
    """By time. Beliefs begin one step earlier than the rest."""

    means: Floats
    covariances: Floats
    whiteners: Floats  # each turns the readings' errors into independent standard surprises
    surprises: Floats
    gains: Floats  # [surprise, state]


class _Room(NamedTuple):
    zeros: Floats
    centre: Floats  # [reading or state]
    loadings: Floats  # [reading or state, state]
    errors: Floats  # [reading, reading]
    seen: Floats  # [reading, state]
    squares: Floats  # two of [state, state]


class CovarianceTrack:
    """`add` filters each stretch of steps in turn, and `smooth` then goes back over them."""

    def __init__(self, length: int, readings: int, states: int) -> None:
        shapes = (states,), (states, states), (readings, readings), (readings,), (readings, states)
        self._steps = _Steps(*(np.empty((length + 1, *shape)) for shape in shapes))
        self._steps.means[0] = self._steps.covariances[0] = 0.0
        self.means, self.covariances = self._steps.means[1:], self._steps.covariances[1:]
        self._room = _Room(
            np.zeros((readings + states,) * 2), np.empty(readings + states),
            np.empty((readings + states, states)), np.empty((readings, readings)),
            np.empty((readings, states)), np.empty((2, states, states)),
        )  # fmt: skip
        self._maps: dict[tuple[bytes, bytes], _Map] = {}
        self._stretches: list[tuple[_Map, _Steps]] = []
        self._done, self._work = 0, (readings + 2 * states) ** 3

    def add(self, matrices: Matrices, values: Floats) -> float:
        """The log density of `values`. Raises `Unsuited`."""
        transitions, offsets, noises = (part[:, 0] for part in matrices[:3])
        if len(transitions) > 1 or len(noises) > 1:
            raise Unsuited
        key = transitions.tobytes(), noises.tobytes()
        if key not in self._maps:
            self._maps[key] = _map_of(transitions[0], noises[0], values.shape[1])
        step = self._maps[key]
        start, self._done = self._done, self._done + len(values)
        steps = _Steps(*(part[start : self._done + 1] for part in self._steps))
        self._stretches.append((step, steps))
        total = _filter.sized(len(values) * self._work)(step, offsets, values, steps, self._room)
        if not math.isfinite(total):
            raise Unsuited
        return total + float(np.broadcast_to(matrices.log_weights, (len(values), 1)).sum())

    def smooth(self, context: Context) -> None:
        states = self.means.shape[1]
        slope, curvature = np.zeros(states), np.zeros((states, states))
        for step, steps in reversed(self._stretches):
            context.checkpoint()
            _smooth.sized(len(steps.means) * self._work)(step, steps, slope, curvature, self._room)


def _map_of(transition: Floats, noise: Floats, readings: int) -> _Map:
    sds = np.linalg.norm(noise, axis=1)
    used = (sds > 0) | transition.any(axis=1)  # the other rows are padding
    if not sds[used].all():
        raise Unsuited
    scaled = noise[used] / sds[used, None]
    sizes, directions = np.linalg.eigh(scaled @ scaled.T)
    if sizes.min(initial=1) < 1 / _WIDEST:
        raise Unsuited
    sharpness = directions**2 @ (1 / sizes)
    widths = sharpness @ (transition[used] / sds[used, None]) ** 2
    covariance, first, rest = noise @ noise.T, slice(readings), slice(readings, None)
    return _Map(
        transition.copy(),
        transition[first].T.copy(),
        transition[rest].T.copy(),
        covariance[first, first].copy(),
        covariance[first, rest].copy(),
        covariance[rest, rest].copy(),
        widths,
        float(_WIDEST - sharpness.sum()),
    )


@_inner
def _product(left: Floats, scale: float, right: Floats, base: Floats, out: Floats) -> None:
    """One copy of the machine code, for all its uses."""
    multiply_add(left, scale, right, base, out)


@_inner
def _add_rows(weights: Floats, rows: Floats, total: Floats) -> None:
    for row in range(len(rows)):
        for column in range(len(total)):
            total[column] += weights[row] * rows[row, column]


@_inner
def _mirror(source: Floats, target: Floats) -> None:
    for row in range(np.uint64(len(target))):
        for column in range(np.uint64(row + np.uint64(1))):
            target[row, column] = target[column, row] = source[row, column]


@_inner
def _whiten(covariance: Floats, values: Floats, whitener: Floats) -> float:
    """Invert the Cholesky factor, with zeros for missing values; twice the log normaliser."""
    size, volume, log_volume = np.uint64(len(values)), 1.0, 0.0
    for pivot in range(size):
        after, inverse = np.uint64(pivot + np.uint64(1)), 0.0
        if values[pivot] == values[pivot]:
            inverse = 1 / covariance[pivot, pivot]
            if not 1e-20 < volume < 1e20:
                volume, log_volume = 1.0, log_volume + math.log(volume)
            volume *= 2 * math.pi * covariance[pivot, pivot]
        whitener[pivot, pivot] = 1.0
        for row in range(after, size):
            ratio = covariance[pivot, row] * inverse
            for column in range(row, size):
                covariance[row, column] -= ratio * covariance[pivot, column]
            for column in range(pivot):
                whitener[row, column] -= ratio * whitener[pivot, column]
            whitener[row, pivot], whitener[pivot, row] = -ratio, 0.0
        scale = math.sqrt(inverse)
        for column in range(after):
            whitener[pivot, column] *= scale
    return log_volume + math.log(volume)


@in_place
def _filter(step: _Map, offsets: Floats, values: Floats, steps: _Steps, room: _Room) -> float:
    """The log density of `values`, or NaN if a belief is too wide."""
    zeros, centre, loadings, errors, seen, squares = room
    square = squares[0]
    readings, states = seen.shape
    total = 0.0
    for time in range(len(values)):
        covariance, whitener, gain = (
            steps.covariances[time],
            steps.whiteners[time],
            steps.gains[time],
        )
        width = 0.0
        for state in range(states):
            width += step.widths[state] * covariance[state, state]
        if not width <= step.room:
            return math.nan
        _product(step.transition, 1.0, covariance, zeros, loadings)
        _product(loadings[:readings], 1.0, step.reading_turned, step.reading_noise, errors)
        _product(loadings[:readings], 1.0, step.moving_turned, step.shared_noise, seen)
        total -= _whiten(errors, values[time], whitener) / 2
        _product(loadings[readings:], 1.0, step.moving_turned, step.moving_noise, square)
        _product(whitener, 1.0, seen, zeros, gain)
        _product(gain.T, -1.0, gain, square, square)
        _mirror(square, steps.covariances[time + 1])
        predict(
            steps.means[time], step.transition, offsets[time if len(offsets) > 1 else 0], centre
        )
        for row in range(readings):
            gap, surprise = values[time, row] - centre[row], 0.0
            centre[row] = gap if values[time, row] == values[time, row] else 0.0
            for column in range(row + 1):
                surprise += whitener[row, column] * centre[column]
            steps.surprises[time, row] = surprise
            total -= surprise * surprise / 2
        for state in range(states):
            steps.means[time + 1, state] = centre[readings + state]
        _add_rows(steps.surprises[time], gain, steps.means[time + 1])
    return total


@in_place
def _smooth(step: _Map, steps: _Steps, slope: Floats, curvature: Floats, room: _Room) -> None:
    """`slope` and `curvature` are those of the later readings' log density, in a filtered mean."""
    zeros, centre, loadings, _, seen, squares = room
    square, other = squares[0], squares[1]
    readings, states = seen.shape
    carried, later = loadings[readings:], centre[readings:]
    for time in range(len(steps.means) - 2, -1, -1):
        covariance = steps.covariances[time + 1]
        _add_rows(slope, covariance, steps.means[time + 1])
        prefetch(steps.covariances[time])
        _product(steps.whiteners[time], 1.0, step.transition[:readings], zeros, seen)
        _product(curvature, 1.0, covariance, zeros, square)
        _product(steps.gains[time].T, -1.0, seen, step.transition[readings:], carried)
        _product(covariance, 1.0, square, covariance, other)
        prefetch(steps.whiteners[time - 1])
        prefetch(steps.gains[time - 1])
        _product(curvature, 1.0, carried, zeros, square)
        _mirror(other, covariance)
        _product(carried.T, 1.0, square, zeros, curvature)
        _product(seen.T, -1.0, seen, curvature, curvature)
        for state in range(states):
            later[state], slope[state] = slope[state], 0.0
        _add_rows(later, carried, slope)
        _add_rows(steps.surprises[time], seen, slope)
