"""Runs the sweeps, pools the later ones and judges whether they agree."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pgmlang.base.arrays import Floats, Ints, plain
from pgmlang.base.errors import ImpossibleEvidence, NotApplicable, NotConverged
from pgmlang.codegen.variates import streams
from pgmlang.graph.answers import QUANTILES, Answer, Marginal, Marginals
from pgmlang.graph.families import Definition, Draw
from pgmlang.graph.queries import Target
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context, OutOfTime
from pgmlang.inference.nonparametric.clouds import effective_size, shares_of
from pgmlang.inference.nonparametric.factors import Network, Node, Weights
from pgmlang.inference.nonparametric.propagation import Cloud, Propagation, message_size
from pgmlang.inference.problem import Problem, Step
from pgmlang.inference.resampling import systematic_picks
from pgmlang.inference.sampling.inlined import inlined, needed, one_turn
from pgmlang.inference.sampling.posterior import elements_defined, only
from pgmlang.inference.sampling.prediction import raise_fault
from pgmlang.views.density.view import DensityView

_STARTS = 200
_LEAST_SIZE = 100  # effective particles, over the pooled sweeps
_MOST_DISAGREEMENT = 0.25  # of a pooled mean or sd: its standard error, in standard deviations
_SECONDS_PER_PAIR = 4e-8


def propose(problem: Problem, request: Request) -> Step | str:
    try:
        return ParticleStep(problem, request.options["particles"], request.options["iterations"])
    except NotApplicable as refusal:
        return refusal.message


class ParticleStep(Step):
    def __init__(self, problem: Problem, particles: int, sweeps: int) -> None:
        self.problem, self.particles, self.sweeps = problem, particles, sweeps
        posterior = inlined(problem)
        later = needed(problem, posterior)
        for family in later:
            if isinstance(family, Definition):
                raise NotApplicable(f"{family.variable.name} is computed, and so has no belief")
        graph = replace(posterior.graph, families=(*posterior.graph.families, *later))
        free = posterior.free | elements_defined(graph, later)
        self.network = network = Network(one_turn(replace(posterior, graph=graph, free=free)))
        if not network.nodes or any(t.variable.domain.finite for t in problem.reported.values()):
            raise NotApplicable("it reports only continuous unknowns")
        priors = [f for f in graph.families if isinstance(f, Draw) and free[f.variable.ids].any()]
        self._priors = DensityView(only(graph, priors), problem.observed).forward(
            elements_defined(graph, priors) & free
        )
        pairs = sum(len(link.nodes) for link in network.links) * particles * message_size(particles)
        self.estimate = Estimate(
            f"particle messages along {len(network.links):,} links of {len(network.nodes):,} nodes",
            sweeps * (pairs * _SECONDS_PER_PAIR + len(network.nodes) * particles * 5e-6),
            8 * (int(free.sum()) * particles * (2 * sweeps + 4) + _STARTS * graph.element_count),
            "sampled",
        )

    def elements(self) -> Ints:
        return np.concatenate([node.elements for node in self.network.nodes])

    def run(self, numbers: Floats, context: Context) -> Answer:
        known, network = self.problem.numbers(numbers), self.network
        weights, starts = Weights(network, known), self._starts(known, context)
        sweeps: list[dict[Node, Cloud]] = []
        with np.errstate(all="ignore"):
            if weights(network.fixed, {}, strict=True).item() == -np.inf:
                raise ImpossibleEvidence("the evidence is impossible")
            propagation = Propagation(network, weights, starts, self.particles, context)
            try:
                while len(sweeps) < self.sweeps:
                    sweeps.append(propagation.sweep())
            except OutOfTime:
                if not sweeps:
                    raise
            for node in network.nodes:
                if node not in sweeps[-1]:
                    raise_fault(network.graph, starts[0])
                    message = f"no particle of {node.variable.name} agrees with the evidence"
                    raise NotConverged(message, hint="it may be impossible; or use more particles")
            answer = self._answer(sweeps[len(sweeps) // 2 :], known, context.generator(2))
        answer.diagnostics["iterations"] = len(sweeps)
        answer.converged &= len(sweeps) == self.sweeps
        return answer

    def _starts(self, known: Floats, context: Context) -> Floats:
        """Draws from the priors. What has none is scattered over many scales."""
        generator = context.generator(0)
        states, stream = np.tile(np.nan_to_num(known), (_STARTS, 1)), streams(generator, 1)[0]
        for node in self.network.nodes:
            scattered = generator.standard_cauchy((_STARTS, len(node.elements))) * 10
            low, high = node.bounds
            states[:, node.elements] = scattered if low < 0 else np.abs(scattered) % high
        for state in states:
            self._priors(state, stream=stream)
        return np.nan_to_num(states).clip(-1e100, 1e100)

    def _answer(
        self, sweeps: Sequence[dict[Node, Cloud]], known: Floats, generator: np.random.Generator
    ) -> Answer:
        means, sds = known.copy(), np.zeros(len(known))
        draws: dict[int, Floats] = {}
        least_size, disagreement = np.inf, 0.0
        for node in self.network.nodes:
            clouds = [sweep[node] for sweep in sweeps if node in sweep]
            each = np.array([_moments(cloud.points, shares_of(cloud.logs)) for cloud in clouds])
            points = np.vstack([cloud.points for cloud in clouds])
            shares = np.concatenate([shares_of(cloud.logs) for cloud in clouds]) / len(clouds)
            means[node.elements], sds[node.elements] = _, sd = _moments(points, shares)
            picks = points[systematic_picks(shares, 4 * self.particles, generator)]
            draws.update(zip(node.elements.tolist(), picks.T, strict=True))
            least_size = min(least_size, effective_size(shares))
            error = each.std(axis=0) / np.sqrt(max(len(each) - 1, 1)) / sd
            disagreement = max(disagreement, float(np.nan_to_num(error, nan=1.0).max()))

        def marginal(target: Target) -> Marginal:
            at, count = target.elements, 4 * self.particles
            columns = [draws.get(e, np.full(count, known[e])) for e in at.ravel().tolist()]
            drawn = np.stack(columns, axis=-1).reshape(count, *at.shape)
            quantiles = {str(q): plain(np.quantile(drawn, q, axis=0)) for q in QUANTILES}
            moments = plain(means[at]), plain(sds[at])
            return Marginal(target.axes, None, None, *moments, drawn, quantiles=quantiles)

        converged = least_size >= _LEAST_SIZE and disagreement <= _MOST_DISAGREEMENT
        answer = Answer("sampled", converged, Marginals(lambda: self.problem.reported, marginal))
        answer.diagnostics = {"effective_particles": least_size, "disagreement": disagreement}
        if not converged:
            answer.diagnostics["advice"] = "use more particles or iterations"
        return answer


def _moments(points: Floats, shares: Floats) -> tuple[Floats, Floats]:
    mean = shares @ points
    return mean, np.sqrt(shares @ (points - mean) ** 2)
