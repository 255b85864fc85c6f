"""Predicts the seconds that an effective draw takes: a sweep's cost times the sweeps that it needs.

The constants are fitted to the models of `python -m benchmarks collapsed`.
"""

import math

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.distributions import Simple
from pgmlang.expr.evaluate import DTYPES, Rows
from pgmlang.graph.dependencies import variables_read
from pgmlang.graph.families import Draw
from pgmlang.graph.variables import Variable
from pgmlang.inference.gibbs.gaussian import JointGaussian
from pgmlang.inference.hybrid.gradients import CollapsedNuts
from pgmlang.inference.hybrid.integrals import Integral
from pgmlang.inference.hybrid.splits import Split, Splitter
from pgmlang.inference.sampling.hamiltonian import Nuts
from pgmlang.inference.sampling.step import Sweep

_SECONDS_PER_STEP, _SECONDS_PER_GRADIENT_STEP = 3.5e-10, 1.5e-10  # gradients vectorise
_FREE_MIXING = 1.5  # sweeps to an effective draw, where nothing holds the chain back
_USUAL_STICKING = 50.0  # the same, for switches between laws whose overlap is not known
_MOST_STATES_TRIED = 8


def gradients_needed(coordinates: float) -> float:
    """For an effective draw of NUTS."""
    return float(4 * coordinates**0.35)


def seconds_per_draw(sweep: Sweep, sweeps: float) -> float:
    total = 0.0
    for block in sweep.blocks:
        if not isinstance(block, Nuts):
            total += block.steps * _SECONDS_PER_STEP
            continue
        gradients = gradients_needed(block.size)
        if sweep.integrated and not isinstance(block, CollapsedNuts):
            gradients = 3 + block.size**2 / 12  # summing labels out leaves ridges
        total += block.steps_each * gradients / _FREE_MIXING * _SECONDS_PER_GRADIENT_STEP
    return total * sweeps


def sweeps_with(splitter: Splitter, split: Split) -> float:
    """For an effective draw, with the split."""
    # Labels drift together, the more slowly the more of them there are to a parameter.
    return _FREE_MIXING if split.integral else 2 + math.sqrt(_labels(splitter, split))


def sweeps_without(splitter: Splitter, split: Split, plain: Sweep) -> float:
    """For an effective draw, with the `plain` sweep instead."""
    finite = [variable for variable in split.sampled if variable.domain.finite]
    if all(variable.name in (plain.integrated or ()) for variable in finite):
        return _FREE_MIXING
    if split.integral:
        return _sticking(splitter, split.integral, finite)
    return sweeps_with(splitter, split) * (1 + 5 / max(_labels(splitter, split), 1))


def _labels(splitter: Splitter, split: Split) -> float:
    """The finite elements that are sampled, for each element that is integrated."""
    finite = [variable for variable in split.sampled if variable.domain.finite]
    return float(splitter.elements(finite).sum() / splitter.elements(split.integrated).sum())


def _sticking(splitter: Splitter, integral: Integral, switches: list[Variable]) -> float:
    """A switch that narrows a Gaussian's law r times is let go about once in r sweeps."""
    block, nodes = integral.block, {variable.node for variable in switches}
    read = {node for addition in integral.additions for node in variables_read(addition.amount)}
    unknown = {variable.node for variable in splitter.unknowns} | splitter.view.inliner.stored
    if not isinstance(block, JointGaussian) or not read & unknown <= nodes:
        return _USUAL_STICKING
    states = min(max(len(variable.domain.states) for variable in switches), _MOST_STATES_TRIED)
    diagonal = block.columns.start[:-1]
    found = [-_coefficients(splitter, integral, switches, k)[diagonal] for k in range(states)]
    with np.errstate(all="ignore"):
        narrowing = np.sqrt(np.max(found, axis=0) / np.min(found, axis=0)).max()
    sweeps = 3 * float(narrowing) if narrowing < np.inf else _USUAL_STICKING
    return sweeps if _only_scale(splitter, switches) else max(sweeps, _USUAL_STICKING)


def _coefficients(
    splitter: Splitter, integral: Integral, switches: list[Variable], state: int
) -> Floats:
    """With every switch in one state, or as near to it as it has."""
    graph, total = splitter.graph, np.zeros(integral.regions[1])
    numbers = np.nan_to_num(graph.data)
    for variable in switches:
        numbers[variable.ids] = variable.domain.numbers[: state + 1][-1]
    for plate, slot, amount in integral.additions:
        read = (graph.variable_of(node.first) for node in variables_read(amount))
        rows = Rows({v.node: numbers[v.ids][None].astype(DTYPES[v.node.kind]) for v in read})
        rows = rows.expand(plate)
        np.add.at(total, rows.column(slot).astype(np.int64), rows.attempt(amount)[0])
    return total


def _only_scale(splitter: Splitter, switches: list[Variable]) -> bool:
    """Whether they choose among spreads of Gaussians, and never among their centres."""
    view, nodes = splitter.view, {variable.node for variable in switches}
    for statement in {s for variable in switches for s in view.statements(variable)}:
        if isinstance(statement, Draw) and statement.variable.domain.finite:
            continue
        if not isinstance(statement, Draw) or not isinstance(statement.law, Simple):
            return False
        if nodes & view.readers(view.inliner(statement.law.arguments[0])):
            return False
    return True
