"""Geweke's test: a kernel for the posterior, in turn with new data, must keep the prior."""

import numpy as np
import pytest
from scipy import stats

import pgmlang
from pgmlang.inference.context import Budget, Context
from pgmlang.inference.sampling.blocks import Generated
from pgmlang.inference.sampling.chains import run_chains
from pgmlang.inference.sampling.diagnostics import diagnose
from pgmlang.inference.sampling.hamiltonian import Nuts, RandomWalk
from pgmlang.inference.sampling.pairs import PairMetropolis
from pgmlang.inference.sampling.posterior import Posterior
from pgmlang.inference.sampling.sites import SiteMetropolis
from pgmlang.inference.sampling.starts import Starts
from pgmlang.inference.sampling.tally import Watch

MODEL = """
scale ~ Gamma(3, 4)
share ~ Beta(2, 3)
effect ~ Normal(1, scale)
wide ~ Laplace(0, scale)
count ~ Poisson(3)
pick ~ DiscreteUniform(2..13)
y ~ Normal(effect + share + wide + count / 3 + pick / 6, 1.5)
"""
# Functions of the unknowns, with their means under the prior.
MEANS = {
    "scale": (lambda scale, **_: stats.gamma(3, scale=1 / 4).cdf(scale), 1 / 2),
    "small scale": (lambda scale, **_: scale < 0.25, stats.gamma(3).cdf(1)),
    "share": (lambda share, **_: stats.beta(2, 3).cdf(share) ** 2, 1 / 3),
    "effect": (lambda effect, scale, **_: ((effect - 1) / scale) ** 2, 1),
    "wide": (lambda wide, scale, **_: abs(wide) / scale, 1),
    "count": (lambda count, **_: count**2, 12),
    "lowest pick": (lambda pick, **_: pick == 2, 1 / 12),
    "misfit": (
        lambda y, effect, share, wide, count, pick, **_: (
            (y - effect - share - wide - count / 3 - pick / 6) ** 2
        ),
        1.5**2,
    ),
}
SWEEPS = {
    "nuts": lambda p, real, whole: [Nuts(p, real), SiteMetropolis(p, whole)],
    "walk and pairs": lambda p, real, whole: [RandomWalk(p, real), PairMetropolis(p, whole)],
    "sites": lambda p, real, whole: [SiteMetropolis(p, real | whole)],
}


@pytest.mark.parametrize("sweep", SWEEPS)
def test_a_sweep_keeps_the_joint_distribution(sweep):
    graph = pgmlang.loads(MODEL).graph
    everything = np.ones(graph.element_count, bool)
    posterior = Posterior(graph, ~everything, everything)
    data = graph.elements_where(lambda variable: variable.name == "y")
    blocks = SWEEPS[sweep](posterior, posterior.continuous & ~data, ~posterior.continuous)
    blocks.append(Generated("forward", "new data", posterior.view.forward(data)))
    context = Context(Budget(1 << 32), seed=1)
    ids = np.arange(graph.element_count)
    start, watch = Starts(posterior).given(graph.data, context), Watch(ids, 0 * ids, str)
    outcome = run_chains(blocks, start, watch, {"draws": 200_000}, context)
    draws = {variable.name: outcome.summary.trace[variable.first] for variable in graph.variables}
    for name, (function, truth) in MEANS.items():
        values = 1.0 * function(**draws).reshape(1, 4, -1)
        error = diagnose(values).mcse[0]
        assert abs(values.mean() - truth) < 4 * error < 0.15 * truth, name
