"""The E-step when all that is hidden is jointly Gaussian: state spaces, factors, random effects."""

import math

import numpy as np

from pgmlang.base.arrays import Floats, join
from pgmlang.base.errors import Error, NotApplicable
from pgmlang.graph.families import Definition, Draw, rows_of
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.gaussian.network import Network
from pgmlang.inference.gaussian.posterior import Improper, Posterior, posterior_of
from pgmlang.inference.gaussian.system import System
from pgmlang.inference.learning.e_step import EStep, Expected, Likelihood, Values
from pgmlang.inference.learning.pieces import Piece, downstream, inliner_of, reads_any
from pgmlang.views.linear.forms import NotLinear

_SECONDS_TO_START, _SECONDS_PER_ENTRY, _BYTES_PER_ENTRY = 2e-3, 2e-7, 150
_NUDGE = 1e-7  # of the data's spread


class GaussianEStep(EStep):
    def __init__(self, likelihood: Likelihood, values: Values, request: Request) -> None:
        self._likelihood = likelihood
        graph, hidden = likelihood.core
        try:
            self._network = network = Network(likelihood.problem(values), graph, hidden)
        except NotLinear as reason:
            raise NotApplicable(str(reason)) from None
        if len(network.switches):
            name = graph.variable_of(int(network.switches[0])).name
            raise NotApplicable(f"{name} is finite, and other hidden variables are continuous")
        self.hidden = network.free(likelihood.numbers)
        self._pieces = _pieces(likelihood)
        self.terms = [(piece.plate, piece.term) for piece in self._pieces]
        self.leaves = [leaf for piece in self._pieces for leaf in piece.leaves]
        self._arrange_pairs()
        system = self._system(likelihood.with_values(values)[None])[0]
        vectors = (f for f in graph.families if isinstance(f, Draw) and f.law.shape)
        moving = downstream(graph.families, {param.node for param in likelihood.params})
        if len(system.hard) and any(reads_any(family, moving) for family in vectors):
            raise NotApplicable("a param may stand in a draw whose covariance is singular")
        self._tree = tree = system.tree()
        entries = len(system.quadratic.matrix.values) + len(self._pairs[0])
        self.estimate = Estimate(
            f"{len(self.hidden):,} jointly Gaussian unknowns, in cliques of up to {tree.widest}",
            _SECONDS_TO_START + _SECONDS_PER_ENTRY * entries + 3 * tree.seconds,
            int(_BYTES_PER_ENTRY * entries + 16 * tree.entries),
            algorithm="gaussian",
        )

    def _arrange_pairs(self) -> None:
        """List once each pair of unknowns that a row reads, and where each row's pairs are."""
        columns, count = np.full(len(self._likelihood.numbers), -1), len(self.hidden)
        columns[self.hidden] = np.arange(count)
        keys = []
        for piece in self._pieces:
            left, right = (
                columns[piece.scope[:, at]] for at in np.triu_indices(piece.scope.shape[1])
            )
            low, high = np.minimum(left, right), np.maximum(left, right)
            keys.append(np.where(low < 0, count * count, low * count + high).T)
        listed, places = np.unique(join([own.ravel() for own in keys]), return_inverse=True)
        self._pairs = np.divmod(listed[listed < count * count], max(count, 1))
        parts = np.split(places, np.cumsum([own.size for own in keys], dtype=int))
        self._places = [part.reshape(own.shape) for part, own in zip(parts, keys, strict=False)]

    def _system(self, numbers: Floats) -> tuple[System, float]:
        view = self._network.view
        log_weight = float(view.complete(numbers)[0])
        return System(view.bind(numbers, self.hidden), self._pairs), log_weight

    def _solved(self, numbers: Floats, context: Context) -> tuple[Posterior | None, float]:
        try:
            with np.errstate(all="ignore"):
                system, log_weight = self._system(numbers[None])
                posterior = posterior_of(system, system.tree(self._tree), context)
                log_weight += float(posterior.log_weights[0])
        except (Error, Improper, NotLinear):
            return None, -math.inf
        return (posterior, log_weight) if math.isfinite(log_weight) else (None, -math.inf)

    def expect(
        self, values: Values, context: Context, previous: Expected | None, sharpness: float = 1.0
    ) -> Expected:
        numbers = self._likelihood.with_values(values)
        posterior, log_weight = self._solved(numbers, context)
        if posterior is None:
            return Expected(-math.inf)
        numbers[self.hidden] = posterior.mean[0]
        covariances = np.append(posterior.covariances(*self._pairs), 0.0)
        pairs = zip(self._pieces, self._places, strict=True)
        leaves = (_leaves(piece, numbers, covariances[places]) for piece, places in pairs)
        return Expected(log_weight, [leaf for own in leaves for leaf in own])

    def raise_fault(self, values: Values) -> None:
        self._system(self._likelihood.with_values(values)[None])

    def is_spike(self, values: Values, expected: Expected, context: Context) -> bool:
        numbers, nudge = (
            self._likelihood.with_values(values),
            np.zeros(len(self._likelihood.numbers)),
        )
        for variable in self._likelihood.whole.variables:
            own = self._likelihood.numbers[variable.ids]
            if variable.domain.kind == "real" and not np.isnan(own).all():
                nudge[variable.ids] = _NUDGE * np.nanstd(own) + 1e-14 * np.nan_to_num(np.abs(own))
        nudge *= np.random.default_rng(0).standard_normal(len(nudge))
        sides = [self._solved(numbers + side * nudge, context)[1] for side in (1, -1)]
        return 1 < 2 * expected.log_likelihood - sum(sides) < math.inf


def _pieces(likelihood: Likelihood) -> list[Piece]:
    graph, hidden = likelihood.core
    unknown = graph.variables_among(np.flatnonzero(hidden))
    inliner, with_data = inliner_of(graph.families, unknown), likelihood.data_in_place(hidden)
    params = {param.node for param in likelihood.params}
    moving = downstream(graph.families, params)
    slots = {v.node: v for v in unknown if v.domain.kind == "real"}
    slots = {
        node: v for node, v in slots.items() if v.role != "deterministic" or node not in moving
    }
    pieces = []
    for family in graph.families:
        if isinstance(family, Definition):
            if family.variable.role != "deterministic" and reads_any(family, moving):
                raise NotApplicable(f"{family.variable.name} is computed from a param")
        elif reads_any(family, moving) and rows_of(family).count:
            weight = with_data(inliner(family.log_weight))
            pieces.append(Piece(family, weight, slots, params, merging=True))
    return pieces


def _leaves(piece: Piece, numbers: Floats, covariances: Floats) -> list[Floats]:
    """`covariances` is [pair, row]."""
    groups, width = piece.groups, piece.width
    counts = np.bincount(groups).astype(np.float64)
    if not width:
        return [counts]

    def average(values: Floats) -> Floats:
        return np.bincount(groups, values) / counts

    coordinates = np.concatenate([numbers[piece.scope.T], piece.observed.T])
    means = np.array([average(own) for own in coordinates])
    coordinates -= means[:, groups]
    spread = np.zeros((len(counts), width, width))
    if len(counts) == 1:
        spread[0] = coordinates @ coordinates.T / counts
    for left, right in zip(*np.triu_indices(width if len(counts) > 1 else 0), strict=True):
        spread[:, left, right] = average(coordinates[left] * coordinates[right])
    for left, right, own in zip(*np.triu_indices(piece.scope.shape[1]), covariances, strict=True):
        spread[:, left, right] += average(own)
    return piece.points(counts, means.T, np.triu(spread) + np.triu(spread, 1).mT)
