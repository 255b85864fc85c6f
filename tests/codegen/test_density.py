"""Whole models, as log densities, gradients, local densities and forward samplers."""

import numpy as np
import pytest
from scipy import stats

import pgmlang
from pgmlang.base.errors import NotApplicable
from pgmlang.codegen.variates import streams
from pgmlang.graph.tables import Scopes
from pgmlang.views.density import DensityView
from tests.codegen.functions import differences

HIERARCHY = """
data secret_y[N]: real
data group[N]: 0..2
mu ~ Normal(0.731, 5)
tau ~ HalfCauchy(2)
var theta[3]: real ~ Normal(mu, tau)
spread = sqrt(tau)
for i in 0..<N { secret_y[i] ~ Normal(theta[group[i]], spread) }
report = 2 * mu
"""
DATA = {"secret_y": [0.3, np.nan, 1.2, -0.4], "group": [0, 2, 1, 2]}
MODELS = {
    "recurrence": """
        rate ~ Beta(2, 3)
        var shock[6]: real ~ StudentT(4, 0, 1)
        var level[6]: real
        var pushed[6]: real
        level[0] = shock[0]
        for t in 0..<6 { pushed[t] = rate * sin(level[t]) }
        for t in 1..<6 { level[t] = pushed[t-1] + shock[t] }
        for t in 0..<6 { energy (level[t] - t)^2 }
    """,
    "moving ends": """
        top ~ Gamma(3, 1)
        half = top / 2
        inside ~ Uniform(-half, top)
        above ~ Truncated(Gamma(top, 1), abs(inside), inf)
        below ~ Truncated(Normal(0, 2), -inf, inside)
        angle ~ VonMises(below, top)
        size ~ LogNormal(angle, 0.5)
    """,
    "arrays": """
        var share[2, 3]: simplex ~ Dirichlet([2, 3, 4])
        var spread[2, 2]: covariance ~ Wishart(4, eye(2))
        var point[2]: real ~ MvNormal(share[1, 0:2], spread)
        var loose[3]: simplex
        factor loose[0] * exp(point[1])
    """,
    "matrices by row": """
        data group[3]: 0..1 = [1, 0, 1]
        var spread[2, 2, 2]: covariance ~ InverseWishart(4, eye(2))
        var point[3, 2]: real
        for i in 0..<3 { point[i] ~ MvNormal([0, 1], spread[group[i]]) }
    """,
    "ragged": """
        var x[5]: real
        x[4] ~ Normal(0, 1)
        for i in 0..<4 { x[i] ~ Normal(sum([x[j] / (j + 1) for j in i+1..<5]), 1) }
        for i in 0..<5, j in 0..<i { if (i + j) % 2 == 1 { energy x[i] * x[j] / 9 } }
    """,
}


def view_of(text, data=None):
    """The view, and its elements that are unknown and not deterministic."""
    graph = pgmlang.loads(text, data).graph
    view, set_by_others = DensityView(graph), ("level", "pushed")
    chosen = graph.elements_where(
        lambda v: v.role != "deterministic" and v.name not in set_by_others
    )
    return view, chosen & np.isnan(graph.data)


def part(view, state, name):
    return state[view.graph.by_name[name].ids]


def test_log_density_and_gradient_of_a_hierarchy(mode):
    view, free = view_of(HIERARCHY, DATA)
    gradient, state = view.gradient(free), view.state()
    position = np.random.default_rng(0).normal(size=gradient.size)
    value, slopes = gradient.at(state, position)
    mu, tau, theta, y = (part(view, state, name) for name in ("mu", "tau", "theta", "secret_y"))
    truth = stats.norm(0.731, 5).logpdf(mu) + stats.halfcauchy(0, 2).logpdf(tau)
    truth += stats.norm(mu, tau).logpdf(theta).sum()
    truth += stats.norm(theta[DATA["group"]], np.sqrt(tau)).logpdf(y).sum()
    assert part(view, state, "report") == 2 * mu
    assert view.log_density(state) == pytest.approx(truth)
    assert value == pytest.approx(truth + np.log(tau))
    assert slopes == pytest.approx(
        differences(lambda p: gradient.at(state, p)[0], position), abs=1e-6
    )


def test_only_the_free_elements_move():
    view, free = view_of(HIERARCHY, DATA)
    state = view.state(np.where(free, 0.7, view.graph.data))
    one = np.arange(len(free)) == view.graph.by_name["theta"].first + 1
    slope = view.gradient(one).at(state, np.array([0.2]))[1]
    assert slope == pytest.approx((0.7 - 0.2) / 0.49 + (1.2 - 0.2) / 0.7)
    assert (state[free & ~one] == 0.7).all()


@pytest.mark.parametrize("standardise", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_transforms_have_their_jacobians_gradients_and_inverses(name, standardise):
    view, free = view_of(MODELS[name])
    gradient, state = view.gradient(free, free & standardise), view.state()
    position = np.random.default_rng(1).normal(size=gradient.size)

    def both(point):
        return [gradient.at(state, point)[0], *state[gradient.elements]]

    slopes = differences(both, position)
    value, found = gradient.at(state, position)
    assert found == pytest.approx(slopes[:, 0], rel=1e-6, abs=1e-6)
    assert value == pytest.approx(view.log_density(state) + np.linalg.slogdet(slopes[:, 1:])[1])
    assert gradient.position_of(state) == pytest.approx(position)
    assert view.gradient(free, jacobian=False).at(state, position)[0] == pytest.approx(
        view.log_density(state)
    )


@pytest.mark.parametrize("name", ["recurrence", "ragged", "hierarchy"])
def test_a_local_density_changes_as_the_whole_does(name):
    view, free = view_of(MODELS[name]) if name in MODELS else view_of(HIERARCHY, DATA)
    ids, rng = np.flatnonzero(free).tolist(), np.random.default_rng(2)
    blocks = [[element] for element in ids] + [ids[::2], [ids[-1], ids[0]]]
    local, state = view.local(Scopes.of(blocks)), view.state(np.where(free, 0.5, view.graph.data))
    for index, block in enumerate(blocks):
        gap = view.log_density(state) - local(state, index=index)
        state[block] = rng.uniform(0.1, 0.9, len(block))
        after, copy = local(state, index=index), state.copy()
        assert view.log_density(copy) - after == pytest.approx(gap, abs=1e-9)
        assert copy == pytest.approx(state)


def test_rows_that_share_matrices():
    view, free = view_of(MODELS["matrices by row"])
    gradient, state = view.gradient(free), view.state()
    gradient.at(state, np.random.default_rng(3).normal(size=gradient.size))
    spreads, points = part(view, state, "spread"), part(view, state, "point")
    truth = sum(stats.invwishart(4, np.eye(2)).logpdf(spread) for spread in spreads)
    for point, spread in zip(points, spreads[[1, 0, 1]], strict=True):
        truth += stats.multivariate_normal([0, 1], spread).logpdf(point)
    assert view.log_density(state) == pytest.approx(truth)


def test_forward_weights_estimate_the_evidence():
    graph = pgmlang.loads("""
        var free: 0..2
        var s[3]: bool
        s[0] ~ Bernoulli(0.2 + 0.3 * free)
        for t in 1..<3 { s[t] ~ Bernoulli(if s[t-1] then 0.9 else 0.3) }
        both = s[1] and s[2]
        data count: int = 2
        count ~ Poisson(1 + s[0])
    """).graph
    numbers = graph.data.copy()
    numbers[graph.by_name["both"].first] = 1
    view = DensityView(graph, ~np.isnan(numbers))
    forward, state = view.forward(np.isnan(numbers)), view.state(numbers)
    stream = streams(np.random.default_rng(0), 1)[0]
    weights = np.exp([forward(state, stream=stream) for _ in range(2000)])
    truth = 1.5 * 0.9 * (0.9 * stats.poisson(2).pmf(2) + 0.3 * stats.poisson(1).pmf(2))
    assert abs(weights.mean() - truth) < 4 * stats.sem(weights)


def test_what_cannot_be_done_is_declined_by_name():
    view, free = view_of("var x: real\nenergy x^2\nk ~ Poisson(2)")
    with pytest.raises(NotApplicable, match="x has no distribution"):
        view.forward(free)
    with pytest.raises(NotApplicable, match="k is not continuous"):
        view.gradient(free)


def test_an_expression_is_evaluated_in_a_state():
    model = pgmlang.loads("var x[2]: real ~ Normal(0, 1)\nquery expect(log(x))")
    function, result = DensityView(model.graph).evaluator(model.queries[0].expression), np.empty(2)
    assert function(np.array([1.0, np.e]), result=result) == 0
    assert result == pytest.approx([0, 1])
    assert function(np.array([-1.0, 1.0]), result=result) == -np.inf


def test_the_code_holds_no_names_no_data_and_no_sizes():
    sources = []
    for size in (57, 212):
        rng = np.random.default_rng(size)
        view, free = view_of(
            HIERARCHY, {"secret_y": rng.normal(size=size), "group": rng.integers(3, size=size)}
        )
        sources.append(view.gradient(free).function.module.source)
    assert sources[0] == sources[1]
    assert not any(word in sources[0] for word in ("secret", "theta", "731"))
