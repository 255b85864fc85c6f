"""Sums over a wide grid, read straight from its plates, which keeps an image small in memory."""

from dataclasses import dataclass, replace

import numpy as np

from pgmlang.base.arrays import Floats, Ints
from pgmlang.base.errors import ImpossibleEvidence
from pgmlang.graph.answers import Answer, Marginal
from pgmlang.graph.tables import Scopes
from pgmlang.inference.algorithm import Deferral, Request
from pgmlang.inference.context import Context
from pgmlang.inference.messages.field import Field
from pgmlang.inference.messages.iteration import Job
from pgmlang.inference.messages.offer import Extent, Offer, offer
from pgmlang.inference.problem import Problem, Step
from pgmlang.views.pairwise import field as energies
from pgmlang.views.pairwise.view import Nodes, pairwise_view
from pgmlang.views.tables.grids import MAX_FAMILY_ENTRIES


@dataclass(frozen=True, eq=False)
class _Grid:
    nodes: Nodes
    field: Field
    too_wide: str


def grid_too_wide(problem: Problem) -> str | None:
    grid = problem.derived(_grid)
    if grid is None:
        return None
    return Deferral(grid.too_wide) if problem.query.using else grid.too_wide


def propose(problem: Problem, request: Request, method: str, reason: str) -> Step | str:
    """Only for a problem that is `too_wide_for_tables`."""
    grid = problem.derived(_grid)
    assert grid
    field = grid.field
    extent = Extent(len(field.scopes.elements), len(field.unary), float(field.sizes[0]))
    offered = offer(method, reason, request, extent)
    return offered if isinstance(offered, str) else _Step(problem, grid, offered)


def _grid(problem: Problem) -> _Grid | None:
    """The problem as a field, if that is a wide grid whose nodes are all that it leaves open."""
    graph = problem.whole
    nodes = graph.elements_where(lambda v: v.role == "var" and v.domain.finite)
    derived = graph.elements_where(lambda v: v.role == "deterministic")
    if graph.dropped is not None or not (nodes | derived | problem.observed).all():
        return None
    if not (nodes[problem.given.elements].all() and nodes[problem.targets.elements].all()):
        return None
    view = pairwise_view(graph)  # not kept, since the field below holds it all
    observed, using = len(problem.given.elements), problem.query.using
    bears_zeros = using is not None and using.algorithm == "bp" and not observed
    if isinstance(view, str) or not (too_wide := view.too_wide(observed, bears_zeros)):
        return None
    field = _as_weights(view.field)
    if not field or (view.field.couplings.hard and not _rules_out_no_state(field)):
        return None
    return _Grid(view.nodes, field, too_wide)


def _rules_out_no_state(field: Field) -> bool:
    """Otherwise the zeros must first be followed through the grid, which is done on tables."""
    allowed = field.logs.reshape(-1, field.sizes[0], field.sizes[0]) > -np.inf
    supported = allowed.any(axis=1).all() and allowed.any(axis=2).all()
    return bool(supported and field.unary.min() > -np.inf)


def _as_weights(energy: energies.Field) -> Field | None:
    """The same field in log weights, if its nodes are alike and no two edges join the same pair."""
    sizes, first, second, weight, start, costs = energy.couplings.edges
    size = len(energy.unary)
    pairs = np.minimum(first, second) * np.int64(len(sizes)) + np.maximum(first, second)
    pairs.sort()
    if len(energy.couplings.wide) or sizes.min() < size or (pairs[1:] == pairs[:-1]).any():
        return None
    del pairs
    fresh = np.append(True, (weight[1:] != weight[:-1]) | (start[1:] != start[:-1]))
    if np.count_nonzero(fresh) * size**2 > MAX_FAMILY_ENTRIES:
        return None
    logs = np.lib.stride_tricks.sliding_window_view(costs, size**2)[start[fresh]]
    logs *= -weight[fresh, None]
    return Field(
        sizes.astype(np.int64),
        np.negative(energy.unary.T, order="C").ravel(),
        Scopes.of_rows(np.stack([first, second], axis=1, dtype=np.int64)),
        (fresh.cumsum() - 1) * size**2,
        logs.ravel(),
        -energy.constant,
    )


@dataclass(eq=False)
class _Step(Step):
    problem: Problem
    grid: _Grid
    offer: Offer

    def __post_init__(self) -> None:
        self.estimate = self.offer.estimate

    def elements(self) -> Ints:
        return np.flatnonzero(self.grid.nodes.mask & ~self.problem.observed)

    def run(self, numbers: Floats, context: Context) -> Answer:
        problem, nodes, offered = self.problem, self.grid.nodes, self.offer
        field = self._observing(numbers)
        meter = offered.meter(context, 1, 1)
        asked = problem.targets.elements
        focus = nodes.of(asked) if len(asked) < len(field.sizes) else None
        job = Job(offered.options, meter, offered.memory, False, len(asked) > 0, focus)
        solution = offered.method(field, job)
        answer = Answer("approximate", solution.converged, log_evidence=solution.log_weight)
        answer.algorithms, answer.diagnostics = solution.algorithms, solution.diagnostics
        if solution.bounds:
            answer.bounds = np.array(solution.bounds)
        if problem.query.question == "marginal":
            probs = solution.beliefs.reshape(len(field.sizes), -1)
            answer.marginals = {
                name: Marginal(t.axes, t.variable.domain.states, probs[nodes.of(t.elements)])
                for name, t in problem.reported.items()
            }
        return answer

    def _observing(self, numbers: Floats) -> Field:
        """An observed node stays in the field, with no weight on its other states."""
        field, nodes, given = self.grid.field, self.grid.nodes, self.problem.given.elements
        unary = field.unary.reshape(len(field.sizes), -1)
        if len(given):
            states, held = nodes.states(given, numbers)[:, None], nodes.of(given)
            other = (np.arange(unary.shape[1]) != states) & (states >= 0)
            unary = unary.copy()
            unary[held] = np.where(other, -np.inf, unary[held])
            field = replace(field, unary=unary.ravel())
        if field.constant == -np.inf or np.isneginf(unary).all(axis=1).any():
            raise ImpossibleEvidence("the evidence is impossible")
        return field
