"""A proposal that looks at the observations, by an unscented Kalman step for each particle."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.base.errors import NotApplicable
from pgmlang.base.kernel import kernel
from pgmlang.codegen.function import drive
from pgmlang.codegen.variates import uniform
from pgmlang.distributions import Simple
from pgmlang.expr.build import apply
from pgmlang.expr.nodes import Expr
from pgmlang.inference.context import Context
from pgmlang.inference.gaussian.smoother import Track
from pgmlang.inference.gaussian.step import new_array
from pgmlang.inference.nonlinear import program as unscented
from pgmlang.inference.nonlinear.stages import output_of
from pgmlang.inference.nonlinear.step import advance
from pgmlang.inference.particles.layout import Layout
from pgmlang.inference.particles.program import Program, run_function
from pgmlang.inference.particles.slices import law_of
from pgmlang.inference.particles.writing import ParticleWriter
from pgmlang.views.chain import Term

_BLIND_SHARE = 0.05  # of draws that stay the model's own, which bounds the weights
_SCALING = np.array([1.0, 0.0, np.nan])

# A centre and a spread for laws that are not Gaussian. They may be rough: the weights correct them.
_LIKENESSES: dict[str, Callable[..., tuple[Expr, Expr]]] = {
    "StudentT": lambda _, loc, scale: (loc, 1.5 * scale),
    "Cauchy": lambda loc, scale: (loc, 3.0 * scale),
    "Laplace": lambda loc, scale: (loc, 1.5 * scale),
    "Gamma": lambda shape, rate: (shape / rate, apply("sqrt", shape) / rate),
    "Exponential": lambda rate: (1.0 / rate, 1.0 / rate),
    "Poisson": lambda rate: (rate, apply("sqrt", rate + 1.0)),
    "Uniform": lambda low, high: ((low + high) / 2, (high - low) / 3),
    "LogNormal": lambda mean, sd: (apply("exp", mean), sd * apply("exp", mean)),
}


def _as_gaussian(term: Term) -> Term | None:
    """None for evidence that the proposal has to ignore."""
    law = term.law
    if law and isinstance(law, Simple) and law.distribution.name in _LIKENESSES:
        law = law_of("Normal", *_LIKENESSES[law.distribution.name](*law.canonical))
    output = law and output_of(law)
    if term.defined and law and (not output or output.angular):
        raise NotApplicable(f"no Gaussian stands for the distribution of {term.defined[0].name}")
    return replace(term, law=law) if output else None


class Guide:
    """Redraws most particles after `blind` has drawn them from the model, and weighs them again."""

    def __init__(self, blind: Program, before: Layout | None) -> None:
        kind = blind.kind
        self.cells = np.array(sorted(node.first for node in blind.drawn), np.int64)
        terms = tuple(filter(None, map(_as_gaussian, kind.terms)))
        stand_in = replace(kind, kept=tuple(self.cells.tolist()), terms=terms)
        self.step = unscented.Program(stand_in, (), unscented=True)
        self.scoring = Program(blind.setting, before, blind.layout, self.cells.tolist())
        writer = ParticleWriter(kind.nodes, blind.setting.columns)
        laws = [term for term in kind.terms if term.law and term.defined]
        if any(term.target and term.target.free for term in laws):
            raise NotApplicable("only a part of a draw is observed")
        with writer.particles():
            prior = apply("add", 0.0, *(term.log_weight for term in laws))
            writer.put(blind.layout.log_weight, writer.guarded(writer.placed(prior)))
        self.prior = writer.finish()

    def redraw(
        self, numbers: Floats, weights: Floats, frame: Floats, streams: Array, context: Context
    ) -> None:
        """`weights` are the particles' before this step."""
        from scipy.special import ndtri

        count, size = len(weights), len(self.cells)
        means, roots, promise, shifts = self._predicted(numbers, count, frame, streams[0])
        diagonals = roots.diagonal(0, 1, 2)
        usable = np.isfinite(promise + means.sum(axis=1)) & (diagonals > 0).all(axis=1)
        roots[~usable], means[~usable], promise[~usable] = np.eye(size), 0.0, 0.0
        points = np.empty((count, size + 1))
        points[np.argsort(promise + np.log(weights + 1e-300))] = _lattice(count, shifts)
        guided = usable & (points[:, -1] >= _BLIND_SHARE)
        fresh = means + np.einsum("prc,pc->pr", roots, ndtri(points[:, :-1]))
        values = np.where(guided[:, None], fresh, numbers[self.cells, :count].T)
        numbers[self.cells, :count] = values.T
        logs = numbers[self.scoring.layout.log_weight, :count]
        run_function(self.prior, numbers, count, frame, streams, context)
        with np.errstate(all="ignore"):
            own = np.where(usable, _log_densities(values - means, roots), logs)
            proposed = np.logaddexp(math.log(_BLIND_SHARE) + logs, math.log1p(-_BLIND_SHARE) + own)
        self.scoring.run(numbers, count, frame, streams, context)
        logs -= np.where(proposed > -np.inf, proposed, np.inf)

    def _predicted(
        self, numbers: Floats, count: int, frame: Floats, stream: Array
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Each particle's mean, root and likely log weight; and uniform shifts for a lattice."""
        step, size = self.step, len(self.cells)
        states = max(size, step.inherited, 1)
        track = Track(1, step.readings, states, smoothing=False)
        array = new_array(step.readings, states, step.columns)
        means, roots = np.zeros((count, states)), np.zeros((count, states, states))
        means[:, : step.inherited] = numbers[: step.inherited, :count].T
        promise, shifts = np.empty(count), np.empty(size + 1)
        drive(
            _step_each, count * (step.function.steps + array.size * len(array)), step.function,
            step.stages, step.listed, step.last, step.angular, step.inherited, _SCALING,
            frame[None].copy(), means, roots, step.template.copy(),
            np.empty(step.function.work_size), stream, np.zeros(step.row_count),
            np.empty((max(step.row_count, 1), array.shape[1] + step.row_count)), array,
            step.readings, track.centres, track.roots, track.backs, promise, shifts,
        )  # fmt: skip
        return means[:, :size], roots[:, :size, :size], promise, shifts


def _lattice(count: int, shifts: Floats) -> Floats:
    """Points that are each uniform in a cube, and of which any run fills it evenly.

    Given out in order of weight, they leave far less to chance than independent ones would.
    """
    ratio = 2.0
    for _ in range(30):  # towards the golden ratio's counterpart in this many dimensions
        ratio = (1 + ratio) ** (1 / (len(shifts) + 1))
    points = np.arange(count)[:, None] * ratio ** -np.arange(1.0, len(shifts) + 1) + shifts
    return np.asarray(np.maximum(points % 1, 1e-300))


def _log_densities(gaps: Floats, roots: Floats) -> Floats:
    normals, diagonals = np.zeros_like(gaps), roots.diagonal(0, 1, 2)
    for row in range(gaps.shape[1]):
        explained = np.einsum("pc,pc->p", roots[:, row], normals)
        normals[:, row] = (gaps[:, row] - explained) / diagonals[:, row]
    return np.asarray(-(normals**2 + np.log(2 * np.pi * diagonals**2)).sum(axis=1) / 2)


@kernel
def _step_each(
    function: Any,
    stages: Ints,
    listed: Ints,
    last: Ints,
    angular: Array,
    inherited: int,
    scaling: Floats,
    frames: Floats,
    means: Floats,
    new_roots: Floats,
    result: Floats,
    work: Floats,
    stream: Array,
    point: Floats,
    joint: Floats,
    array: Floats,
    readings: int,
    centres: Floats,
    roots: Floats,
    backs: Floats,
    promise: Floats,
    shifts: Floats,
) -> None:
    for particle in range(len(promise)):
        done, log_weight = advance(
            function, stages, listed, last, angular, inherited, scaling, frames, means[particle],
            new_roots[particle], result, work, stream, point, joint, array, readings, centres,
            roots, backs,
        )  # fmt: skip
        promise[particle] = log_weight if done else np.nan
    for axis in range(len(shifts)):
        shifts[axis] = uniform(stream)
