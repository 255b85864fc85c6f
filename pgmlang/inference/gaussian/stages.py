"""The matrices of a chain's slices, padded to one size so that any step can follow any other."""

from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.graph.variables import Variable
from pgmlang.inference.algorithm import Request
from pgmlang.inference.filters.engine import chain_of
from pgmlang.inference.gaussian import NO_GAUSSIANS
from pgmlang.inference.gaussian.network import has_gaussians, may_be_gaussian
from pgmlang.inference.gaussian.step import ROUNDING
from pgmlang.inference.problem import Problem
from pgmlang.views.chain import Chain, Slice
from pgmlang.views.linear.forms import NotLinear
from pgmlang.views.linear.transition import NO_READING, READS_ZERO, Matrices, Transition

_MOST_CELLS = 64  # past this a sparse factorisation is the better way to smooth
_SHORT_VECTOR = 8


@dataclass(frozen=True, eq=False)
class Stage:
    """One slice, padded. `fixed` has its matrices if they are the same at every step."""

    transition: Transition
    columns: Ints
    fixed: Matrices | None


class Stages:
    """For the slices that the chain has now. Raises `NotLinear`."""

    def __init__(self, chain: Chain) -> None:
        self.chain = chain
        transitions = [Transition(kind, chain.targets) for kind in chain.slices]
        self.readings = max(len(own.columns) for own in transitions)
        self.states = max(len(own.state) for own in transitions)
        self.noises = max(own.noises for own in transitions)
        self.sizes = self.readings, self.states, self.noises
        self.by_kind = [self._stage(own) for own in transitions]
        self.by_slice: dict[Slice, Stage] = {s.transition.slice: s for s in self.by_kind}
        self.switching = any(own.switches for own in transitions)
        self.varying = any(own.feeds for own in transitions)
        # Where every output has noise of its own, no spread is so small that it must be rounding.
        self.tolerance = 0.0 if all(map(self._is_regular, self.by_kind)) else ROUNDING
        self.rows = {variable: self._rows_of(variable) for variable in chain.targets}

    def _stage(self, transition: Transition) -> Stage:
        columns = np.full(self.readings, NO_READING)
        columns[: len(transition.columns)] = transition.columns
        fixed = None if transition.feeds else transition.matrices(np.zeros((1, 0)), *self.sizes)
        return Stage(transition, columns, fixed)

    def _is_regular(self, stage: Stage) -> bool:
        if stage.fixed is None:
            return False
        own = stage.transition
        noises = stage.fixed.noises[0][
            :, np.r_[: len(own.columns), self.readings + np.arange(len(own.state))]
        ]
        lengths = np.linalg.norm(noises, axis=-1, keepdims=True)
        return (
            bool(
                lengths.all() and (np.linalg.matrix_rank(noises / lengths) == noises.shape[1]).all()
            )
            if noises.size
            else not noises.shape[1]
        )

    def _rows_of(self, variable: Variable) -> Ints:
        """[kind, position]: where the variable's cells are in the state, or else 0."""
        rows = np.zeros((len(self.by_kind), self.chain.tracks[variable].width), np.int64)
        for own, stage in zip(rows, self.by_kind, strict=True):
            places = {number: row for row, number in enumerate(stage.transition.state)}
            for position, number in stage.transition.slice.current(variable).items():
                own[position] = places.get(number, 0)
        return rows

    def matrices(self, stage: Stage, frames: Floats) -> Matrices:
        return stage.fixed or stage.transition.matrices(frames, *self.sizes)

    def vector_length(self, variable: Variable) -> int:
        """That of the variable's last axis, if each step has whole vectors along it; else 0."""
        track = self.chain.tracks[variable]
        is_vector = track.scattered is None and len(variable.axes) - 1 in track.inner_axes
        return variable.shape[-1] if is_vector else 0

    def of_variable(self, variable: Variable, kinds: Ints, by_state: Array) -> Array:
        """From [step, state, ...] to [step, position, ...]."""
        rows = self.rows[variable]
        if (rows == rows[0]).all():
            return np.asarray(by_state.take(rows[0], axis=1))
        return np.asarray(by_state[np.arange(len(kinds))[:, None], rows[kinds]])

    def _is_state(self, variable: Variable) -> bool:
        rows = self.rows[variable]
        return rows.shape[1] == self.states and bool((rows == np.arange(self.states)).all())

    def moments(
        self, kinds: Ints, means: Floats, covariances: Floats, variable: Variable
    ) -> dict[str, Floats]:
        """`mean`, `sd`, and `covariance` for vectors, from those of the state at each step."""
        variances = self.of_variable(variable, kinds, covariances.diagonal(axis1=1, axis2=2))
        found = {"mean": self.of_variable(variable, kinds, means), "sd": np.sqrt(variances)}
        length, steps = self.vector_length(variable), len(kinds)
        if length == self.states and self._is_state(variable):
            found["covariance"] = covariances
        elif length:
            rows = self.rows[variable][kinds].reshape(steps, -1, length, 1)
            blocks = covariances[np.arange(steps)[:, None, None, None], rows, rows.mT]
            found["covariance"] = blocks.reshape(steps, -1, length)
        return found

    def spreads(self, variable: Variable, kinds: Ints, roots: Floats) -> dict[str, Floats]:
        """`sd`, and `covariance` for vectors, from the root of the state's covariance."""
        own = roots if self._is_state(variable) else self.of_variable(variable, kinds, roots)
        found = {"sd": np.sqrt(np.einsum("tps,tps->tp", own, own))}
        if length := self.vector_length(variable):
            vectors = own.reshape(len(own), -1, length, own.shape[2])
            found["covariance"] = (vectors @ vectors.mT).reshape(len(own), -1, length)
        return found


def values_of(stage: Stage, frames: Floats) -> Floats:
    """[step, reading]."""
    if not frames.shape[1]:
        frames = np.zeros((len(frames), 1))
    values = frames.take(np.maximum(stage.columns, 0), axis=1)
    values[:, stage.columns == NO_READING] = np.nan
    values[:, stage.columns == READS_ZERO] = 0.0
    return values


def stages_of(problem: Problem, request: Request) -> Stages | str:
    """The problem as a linear-Gaussian chain, perhaps with switches; or why it is none."""
    insists = request.named or problem.query.question == "filter"
    if not (may_be_gaussian(problem.graph) if insists else has_gaussians(problem)):
        return NO_GAUSSIANS
    choices = {"pinning": True} | ({"insisting": True} if insists else {"most_cells": _MOST_CELLS})
    chain = chain_of(problem, **choices)
    if isinstance(chain, str):
        return chain
    # The coordinates of a short vector stay together, so that it has a covariance.
    is_split = any(chain.tracks[v].lane_axis == len(v.axes) - 1 for v in chain.targets)
    if is_split and chain.lanes <= _SHORT_VECTOR:
        whole = chain_of(problem, lanes=False, **choices)
        chain = whole if isinstance(whole, Chain) else chain
    return chain.derived(_stages)


def _stages(chain: Chain) -> Stages | str:
    if chain.hidden and all(variable.domain.finite for variable in chain.hidden):
        return NO_GAUSSIANS
    try:
        return Stages(chain)
    except NotLinear as reason:
        return str(reason)
