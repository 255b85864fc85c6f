"""The joint-distribution test: a sweep from a draw of the model leaves a draw of the model.

The variables whose names start with y are held fixed. PGMLANG_GIBBS_DRAWS=50000 is a finer test,
with compiled kernels.
"""

import os

import numpy as np
import pytest

import pgmlang
from pgmlang.base.kernel import policy
from pgmlang.codegen.variates import streams
from pgmlang.inference.gibbs.blocking import Blocking
from pgmlang.inference.sampling.sweep import Chain
from pgmlang.views.density.view import DensityView

DRAWS = int(os.environ.get("PGMLANG_GIBBS_DRAWS", "400"))

MODELS = {
    "scalar families": (
        """
        t ~ Gamma(3, 2)
        v ~ InverseGamma(4, 3)
        p ~ Beta(2, 3)
        s ~ LogNormal(0, 0.5)
        var y[3]: real ~ Normal(0, variance = v / t)
        y_count ~ Poisson(2 * t)
        y_hits ~ Binomial(6, p)
        y_size ~ LogNormal(log(s), 0.4)
        """,
        "t from a conjugate Gamma; v from a conjugate InverseGamma; "
        "p from a conjugate Beta; s from a conjugate LogNormal",
    ),
    "mixture": (
        """
        var w[3]: simplex ~ Dirichlet([1, 2, 1])
        var mu[3]: real ~ Normal([-1, 0, 2], 1)
        var z[3]: 0..2 ~ Categorical(w)
        var y[3]: real
        for i in 0..<3 { y[i] ~ Normal(mu[z[i]], 0.7) }
        """,
        "w from a conjugate Dirichlet; mu from a conjugate Normal; z by enumeration",
    ),
    "matrices": (
        """
        var m[2]: real ~ MvNormal([1, 0], [[2, 1], [1, 2]])
        var P[2, 2]: covariance ~ Wishart(4, [[1, 0.5], [0.5, 1]])
        var C[2, 2]: covariance ~ InverseWishart(6, eye(2))
        var y[2, 2]: real
        y[0] ~ MvNormal(m, precision = P)
        y[1] ~ MvNormal(m, C)
        """,
        "m from a conjugate MvNormal; P from a conjugate Wishart; "
        "C from a conjugate InverseWishart",
    ),
    "gaussian chain with a regression and a gate": (
        """
        t ~ Gamma(4, 2)
        var b[2]: real ~ Normal(1, 1)
        var x[4]: real
        x[0] ~ Normal(b[1], 1)
        for i in 1..3 { x[i] ~ Normal(0.8 * x[i - 1] + 1, precision = t) }
        y_last ~ Normal(x[3], 0.3)
        k ~ DiscreteUniform(0..1)
        var y[3]: real
        for i in 0..2 {
          centre = x[i] + b[0] * i - 2 * b[k]
          y[i] ~ Normal(centre, 0.5)
        }
        """,
        "b, x as one Gaussian; t from a conjugate Gamma; k by enumeration",
    ),
    "product of gaussians": (
        """
        a ~ Normal(1, 1)
        b ~ Normal(0, 1)
        c ~ Normal(a, 1)
        y ~ Normal(a * b + c, 0.5)
        """,
        "a, c as one Gaussian; b from a conjugate Normal",
    ),
    "finite chain with a branch": (
        """
        stay ~ Beta(4, 1)
        var on[4]: bool
        var level[4]: 1..3
        var y[4]: real
        on[0] ~ Bernoulli(0.3)
        for i in 1..3 { on[i] ~ Bernoulli(if on[i - 1] then stay else 0.2) }
        for i in 0..3 {
          level[i] ~ if on[i] then {1: 0, 2: 0.3, 3: 0.7} else {1: 0.6, 2: 0.4, 3: 0}
          y[i] ~ Normal(level[i], 0.6)
        }
        """,
        "on, level by forward filtering and backward sampling; stay from a conjugate Beta",
    ),
    "slices": (
        """
        x ~ StudentT(4, 0, 1)
        s ~ HalfNormal(1)
        u ~ Uniform(1, 3)
        n ~ Poisson(6)
        p ~ Beta(2, 2)
        var used[2]: bool ~ Bernoulli(0.4)
        var r[2]: real
        r[0] = x
        r[1] = tanh(r[0]) + sum(used)
        y ~ Normal(r[1], s + 0.2)
        y_hits ~ Binomial(n, p / u)
        """,
        "used by enumeration; x, s, u, n, p by slice sampling",
    ),
    "angles": (
        """
        a ~ VonMises(1, 0.5)
        b ~ VonMises(a, 1)
        y ~ Normal(cos(b), 1)
        """,
        "a, b by slice sampling",
    ),
    "slices of arrays": (
        """
        var w[3]: simplex ~ Dirichlet([0.7, 2, 1])
        var C[2, 2]: covariance ~ Wishart(4, eye(2))
        y ~ Normal(3 * w[0] - w[2]^3 + tanh(C[0, 1]), 0.5)
        """,
        "w, C by slice sampling",
    ),
}


def features(states):
    """Bounded functions of each element and of each pair, and of their sizes."""
    squashed = np.tanh((states - np.median(states[0], axis=0)) / (states[0].std(axis=0) + 1e-9))
    first, second = np.triu_indices(states.shape[-1])
    gaps = np.tanh(np.abs(states[..., first] - states[..., second]))
    return np.concatenate([squashed, squashed[..., first] * squashed[..., second], gaps], axis=-1)


@pytest.mark.parametrize("name", MODELS)
def test_a_sweep_keeps_the_joint_distribution(name, monkeypatch):
    monkeypatch.setattr(policy, "mode", "compiled" if DRAWS > 5000 else "interpreted")
    text, plan = MODELS[name]
    graph, generator = pgmlang.loads(text).graph, np.random.default_rng(3)
    drawn = graph.elements_where(lambda variable: variable.role == "var") & graph.defined
    drawn &= graph.elements_where(lambda variable: variable.name != "r")
    free = drawn & graph.elements_where(lambda variable: variable.name[0] != "y")
    density = DensityView(graph)
    blocks = Blocking(density, free).blocks()
    assert "; ".join(b.reason for b in blocks if "recomputed" not in b.reason) == plan

    forward, stream, state = density.forward(drawn), streams(generator, 1)[0], density.state()
    forward(state, stream=stream)
    chain, everything = Chain(blocks, state, generator), np.arange(len(state))
    states = np.empty((2, DRAWS, len(state)))
    for draw in range(DRAWS):
        forward(state, stream=stream)
        states[0, draw] = state
        states[1, draw] = chain.advance(2, everything, warming=False)[-1]
    assert density.log_density(state) > -np.inf
    assert state == pytest.approx(states[1, -1])  # the deterministic elements were up to date
    assert (states[0] != states[1]).mean(axis=0)[free].min() > 0.03
    before, after = features(states)
    change = after - before
    assert (np.abs(change.mean(axis=0)) <= 4.3 * change.std(axis=0) / np.sqrt(DRAWS) + 1e-12).all()
