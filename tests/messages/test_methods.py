"""Each method on fields, against brute force and against what its mathematics promises."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from pgmlang.inference.context import Budget, Context
from pgmlang.inference.messages import propagation
from pgmlang.inference.messages.engine import RegionSweeper
from pgmlang.inference.messages.iteration import Job, Meter, Settings, iterate
from pgmlang.inference.messages.mean_field import mean_field, structured_mean_field
from pgmlang.inference.messages.mini_bucket import mini_bucket
from pgmlang.inference.messages.pairwise import PairwiseSweeper
from pgmlang.inference.messages.policy import climb
from pgmlang.inference.messages.tree_ep import tree_ep
from pgmlang.structure.regions import factor_regions
from tests.messages import families
from tests.messages.families import complete_edges, lattice_edges, spins, tangle, truth

DISTANCE = np.abs(np.subtract.outer(np.arange(12), np.arange(12)))
TABLES = {
    "binary": np.array([[0.3, -0.2], [0.1, 0.5]]),
    "any": np.random.default_rng(0).normal(0, 0.5, (3, 3)),
    "potts": 0.8 * np.eye(4),
    "repulsive": -0.8 * np.eye(4),
    "truncated": -0.3 * np.minimum(DISTANCE, 3),
    "linear": -0.1 * np.minimum(DISTANCE, 7),
}


def job(maximise=False, seconds=np.inf, memory=1e8, **options):
    options = {"tolerance": 1e-9, "iterations": 5000, "size": 0, "regions": "auto"} | options
    return Job(options, Meter(Context(Budget(int(memory))), seconds), memory, maximise)


def assert_exact(solution, field):
    log_weight, beliefs = truth(field)
    assert solution.converged
    assert solution.log_weight == pytest.approx(log_weight, abs=1e-6)
    assert solution.beliefs == pytest.approx(beliefs, abs=1e-6)


def error(solution, field):
    return field.distances(solution.beliefs, truth(field)[1]).mean()


@pytest.mark.parametrize("schedule", ["sequential", "parallel", "residual"])
@pytest.mark.parametrize("scale", [1, 400])
def test_bp_is_exact_on_a_tree(schedule, scale):
    random = np.random.default_rng(1)
    wide = random.normal(0, scale, (2, 3, 2))
    wide[0, 1] = -np.inf
    factors = [((2, 1, 0), wide), ((2, 3), random.normal(0, scale, (2, 2)))]
    field = families.field_of([random.normal(0, scale, n) for n in (2, 3, 2, 2, 4)], factors)
    assert_exact(propagation.bp(field, job(schedule=schedule, damping=0.2)), field)
    best = propagation.bp(field, job(True, schedule=schedule))
    assert best.log_weight == pytest.approx(families.joint_logs(field).max())


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(
    ("maximise", "settings"),
    [
        (False, Settings(tolerance=1e-10)),
        (False, Settings(tolerance=1e-10, schedule="parallel", damping=0.3)),
        (True, Settings(tolerance=1e-10, damping=0.3)),
    ],
)
def test_the_pairwise_loops_match_the_general_one(table, maximise, settings):
    # Max-product need not settle where there are loops.
    edges = [(0, 1), (2, 1), (1, 3), (3, 4)] if maximise else lattice_edges(2, 3)
    field, found = families.labels(edges, 2, TABLES[table]), []
    general = RegionSweeper(field, factor_regions(field.scopes, len(field.sizes)), maximise)
    for sweeper in (PairwiseSweeper(field, maximise), general):
        sweeper.start(field.unary, None)
        found.append(iterate(sweeper, settings, job().meter))
    ours, theirs = (field.normalised(s.beliefs) if maximise else s.beliefs for s in found)
    assert ours == pytest.approx(theirs, abs=1e-7)
    assert found[0].log_weight == pytest.approx(found[1].log_weight, abs=1e-7)


@pytest.mark.parametrize("schedule", ["sequential", "parallel"])
@pytest.mark.parametrize("scale", [1, 30, 900])
@pytest.mark.parametrize(
    "allowed", [[[1, 1], [1, 0]], np.eye(2), 1 - np.eye(3), np.tri(3), DISTANCE[:5, :5] < 2]
)
def test_pairwise_sums_around_zeros_are_exact_on_a_tree(allowed, scale, schedule):
    random, table = np.random.default_rng(scale), np.where(allowed, 0.0, -np.inf)
    unary = list(random.normal(0, scale, (6, len(table))))
    edges = [(0, 1), (2, 1), (1, 3), (3, 4), (5, 3)]
    field = families.field_of(unary, [(edge, table) for edge in edges])
    assert_exact(propagation.bp(field, job(schedule=schedule)), field)


@pytest.mark.parametrize("seed", range(5))
def test_large_regions_are_a_junction_tree(seed):
    field = tangle(seed)
    assert_exact(propagation.gbp(field, job()), field)
    assert_exact(mini_bucket(field, job()), field)
    assert_exact(structured_mean_field(field, job(size=10_000)), field)


def test_loops_are_exact_on_a_ladder_and_tree_ep_on_a_ring():
    ladder, ring = spins(lattice_edges(2, 5), 3), spins([(i, (i + 1) % 7) for i in range(7)], 3)
    assert_exact(propagation.gbp(ladder, job(regions="loops")), ladder)
    assert_exact(tree_ep(ring, job()), ring)


@pytest.mark.parametrize("seed", range(3))
def test_tree_ep_is_exact_with_one_factor_off_the_tree(seed):
    random = np.random.default_rng(seed)
    links = [((0, v), 3 * families.SAME) for v in (1, 2, 3)]
    links += [((v, v + 3), 2 * families.SAME) for v in (1, 2, 3)]
    links.append(((4, 5, 6), random.normal(0, 0.3, (2, 2, 2))))
    field = families.field_of(list(random.normal(0, 0.2, (7, 2))), links)
    assert_exact(tree_ep(field, job()), field)


def test_larger_regions_come_closer():
    field = spins(lattice_edges(4, 4), 5, spread=0.7)
    kinds = ("factors", "loops", "neighbourhoods")
    errors = [error(propagation.gbp(field, job(regions=kind)), field) for kind in kinds]
    assert errors[0] > 3 * errors[1] > 9 * errors[2]
    assert error(tree_ep(field, job()), field) < errors[0]


def test_double_loop_converges_where_bp_does_not():
    field = spins(complete_edges(6), 0, mean=-1.0, spread=0.2)
    assert not propagation.bp(field, job(schedule="parallel", iterations=300)).converged
    assert propagation.double_loop(field, job(regions="factors", tolerance=1e-6)).converged
    gentle = spins(complete_edges(5), 1, spread=0.3)
    steady = propagation.double_loop(gentle, job(regions="factors"))
    assert steady.beliefs == pytest.approx(propagation.bp(gentle, job()).beliefs, abs=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_mini_buckets_bound_both_sides(seed):
    field = tangle(seed, 8, 14, zeros=0.1 * (seed % 3))
    best = families.joint_logs(field).max()
    for maximise, true in ((False, truth(field)[0]), (True, best)):
        low, high = mini_bucket(field, job(maximise, size=8, iterations=4)).bounds
        assert -np.inf < low <= true + 1e-9
        assert true - 1e-9 <= high < np.inf


def test_passes_tighten_the_upper_bound():
    field = spins(lattice_edges(4, 4), 1)
    first, later = (mini_bucket(field, job(size=4, iterations=n)).bounds[1] for n in (1, 10))
    assert truth(field)[0] < later < first - 0.1


@pytest.mark.parametrize("method", [mean_field, structured_mean_field])
@pytest.mark.parametrize(
    "field",
    [
        tangle(1),
        tangle(2, zeros=0),
        spins(complete_edges(7), 1),
        families.labels(lattice_edges(2, 3), 1, TABLES["any"]),
    ],
)
def test_variational_bounds_never_fall(method, field):
    bounds = [method(field, job(iterations=n, size=3)).bounds[0] for n in (1, 2, 3, 5, 30)]
    assert all(a <= b + 1e-9 for a, b in itertools.pairwise([*bounds, truth(field)[0]]))


@pytest.mark.parametrize("field", [tangle(3), spins(complete_edges(5), 2)])
def test_the_mean_field_bound_is_that_of_its_beliefs(field):
    found = mean_field(field, job())
    product = np.ones(())
    for belief in np.split(found.beliefs, field.first[1:-1]):
        product = np.multiply.outer(product, belief)
    held = product > 0
    expected = product[held] @ (families.joint_logs(field)[held] - np.log(product[held]))
    assert found.log_weight == pytest.approx(expected)


@pytest.mark.parametrize(
    "field",
    [
        spins(complete_edges(12), 1, mean=0.6, spread=0.05, fields=0.05),
        spins(complete_edges(12), 2, spread=0.5),
        spins(lattice_edges(4, 4), 3, mean=1.0, spread=0.1, fields=0.1),
        tangle(4, 10, 22),
    ],
    ids=["two phases", "frustrated", "ordered grid", "zeros"],
)
def test_the_default_is_close_where_bp_is_not(field):
    found = climb(field, job(seconds=0.3, memory=30_000))
    assert error(found, field) < min(0.01, error(propagation.bp(field, job()), field) / 2)
    assert found.log_weight == pytest.approx(truth(field)[0], abs=0.1)
    assert found.diagnostics["disagreement"] >= 0


def test_bands_gain_what_larger_regions_would_in_less_memory():
    field = spins(lattice_edges(9, 9), 2, spread=0.8, fields=0.3)
    exact = propagation.gbp(field, job()).beliefs
    loops = propagation.gbp(field, job(regions="loops", tolerance=1e-6))
    banded = climb(field, job(seconds=5, memory=220_000))
    assert "bands" in banded.diagnostics["method"]
    errors = [field.distances(found.beliefs, exact).mean() for found in (banded, loops)]
    assert errors[0] < errors[1] / 2


def test_the_default_admits_a_large_disagreement():
    found = climb(spins(complete_edges(40), 1), job(seconds=0.02))
    assert not found.converged


def test_a_large_field_is_checked_on_a_part():
    field = spins(lattice_edges(60, 60), 1, spread=0.2)
    found = climb(field, job(seconds=0.5))
    assert found.converged
    assert "part" in found.diagnostics["checked_by"]
    assert not climb(replace(field, logs=8 * field.logs), job(seconds=0.5)).converged


def test_a_join_graph_hardly_larger_than_the_factors_is_no_check():
    field = tangle(111, 9, 13, zeros=0)
    field = replace(field, logs=8 * field.logs)
    solution = climb(field, job(seconds=0.05, memory=8000))
    assert error(solution, field) < 0.02 or not solution.converged
