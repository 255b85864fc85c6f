"""A proposal that looks at the step's observations, by an unscented Kalman step for each particle."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.base.errors import NotApplicable
from pgmlang.base.kernel import kernel
from pgmlang.codegen.function import drive
from pgmlang.codegen.variates import normal, uniform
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

# A centre and a spread for each law that is not Gaussian. Any will do, since the weights correct it.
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
        self, numbers: Floats, count: int, frame: Floats, streams: Array, context: Context
    ) -> None:
        step, logs = self.step, numbers[self.scoring.layout.log_weight, :count]
        states = max(len(self.cells), step.inherited, 1)
        track, array = (
            Track(1, step.readings, states, False),
            new_array(step.readings, states, step.columns),
        )
        guided = np.empty(count)
        drive(
            _redraw, count * (step.function.steps + array.size * len(array)), step.function,
            step.stages, step.listed, step.last, step.angular, step.inherited, _SCALING, frame[None].copy(),
            np.zeros(states), np.zeros((states, states)), step.template.copy(),
            np.empty(step.function.work_size), streams[-1], np.zeros(step.row_count),
            np.empty((max(step.row_count, 1), array.shape[1] + step.row_count)), array,
            step.readings, track.centres, track.roots, track.backs, numbers, self.cells, guided,
        )  # fmt: skip
        run_function(self.prior, numbers, count, frame, streams, context)
        mixed = np.logaddexp(
            math.log(_BLIND_SHARE) + logs,
            math.log(1 - _BLIND_SHARE) + np.nan_to_num(guided, nan=0.0, neginf=-np.inf),
        )
        proposed = np.where(np.isnan(guided), logs, mixed)
        self.scoring.run(numbers, count, frame, streams, context)
        logs -= np.where(proposed > -np.inf, proposed, np.inf)


@kernel
def _redraw(
    function: Any,
    stages: Ints,
    listed: Ints,
    last: Ints,
    angular: Array,
    inherited: int,
    scaling: Floats,
    frames: Floats,
    mean: Floats,
    root: Floats,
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
    numbers: Floats,
    cells: Ints,
    guided: Floats,
) -> None:
    """`guided` gets the Gaussian's log density at each particle, or NaN where it has none."""
    normals = np.zeros(len(cells))
    for particle in range(len(guided)):
        for row in range(len(mean)):
            mean[row] = numbers[row, particle] if row < inherited else 0.0
            for column in range(len(mean)):
                root[row, column] = 0.0
        done, _ = advance(
            function, stages, listed, last, angular, inherited, scaling, frames, mean, root, result,
            work, stream, point, joint, array, readings, centres, roots, backs,
        )  # fmt: skip
        for row in range(len(cells)):
            done = done if root[row, row] > 0 and abs(mean[row]) < np.inf else 0
        guided[particle] = 0.0 if done else np.nan
        blind = uniform(stream) < _BLIND_SHARE
        for row in range(len(cells) if done else 0):
            centre = mean[row]
            for column in range(row):
                centre += root[row, column] * normals[column]
            if not blind:
                numbers[cells[row], particle] = centre + root[row, row] * normal(stream)
            normals[row] = (numbers[cells[row], particle] - centre) / root[row, row]
            guided[particle] -= (
                normals[row] ** 2 + math.log(2 * math.pi * root[row, row] ** 2)
            ) / 2
