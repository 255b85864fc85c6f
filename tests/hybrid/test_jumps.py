"""Jumps leave the posterior as it is, however poor the proposal."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

import pgmlang
from pgmlang.base.errors import Error
from pgmlang.inference.hybrid import driven, fitted, networks
from tests.hybrid.test_collapsed import ask, assert_close

pytestmark = pytest.mark.usefixtures("interpreted")

MODES = """
data report[N]: real
place ~ Uniform(-12, 12)
for i in 0..<N { report[i] ~ StudentT(3, 2 * place + 1, 0.5) }
guess ~ Normal(report[0] / 4 + 11 * (place < 0) - 2.6, 0.4)
mirror ~ Normal(1 - place, 1 + abs(place) / 10)
other ~ Normal(guess, 1)
"""
REPORTS = {"report": np.array([-9.0, -8.4, 13.0, 12.9])}


@pytest.fixture
def jumps_alone(monkeypatch):
    """Local moves would hide a wrong acceptance rule."""
    for module in (driven, fitted):
        monkeypatch.setattr(module, "local_moves", lambda posterior: [])


@pytest.mark.parametrize(
    "option", ["", ", proposal = {place: guess}", ", proposal = {place: mirror}"]
)
def test_far_modes_get_their_weights(option):
    grid = np.linspace(-12, 12, 4801)
    logs = stats.t.logpdf(REPORTS["report"], 3, 2 * grid[:, None] + 1, 0.5).sum(axis=1)
    found = ask(MODES, REPORTS, "expect(place > 0)", f"data_driven_mcmc(draws = 2400{option})")
    assert_close(found, found.value, special.softmax(logs) @ (grid > 0), 0.5)


@pytest.mark.parametrize("option", ["", ", proposal = {x: walk}"])
def test_a_proposal_that_reads_the_state(jumps_alone, option):
    text = """
    x ~ Normal(0, 2)
    y ~ Normal(x / 2, 0.5)
    walk ~ Normal(x / 2 + 2, 1 + abs(x) / 2)
    """
    found = ask(text, {}, "marginal(x) given y = 1", f"data_driven_mcmc(draws = 4000{option})")
    assert_close(found, found["x"].mean, 1.6, 0.8**0.5)
    assert_close(found, found["x"].sd, 0.8**0.5, 0.8**0.5)


def test_a_guess_may_not_read_another():
    with pytest.raises(Error, match="other reads guess"):
        ask(MODES, REPORTS, "marginal(place)", "data_driven_mcmc(proposal = {place: other})")


def test_a_gaussian_fit_is_corrected(jumps_alone):
    text = "data x[N]: real\ndata ill[N]: bool\nw ~ Normal(0, 3)\nill ~ Bernoulli(logit = w * x)"
    x, grid = np.array([1.0, 2.0, 3.0]), np.linspace(-15, 20, 2000)
    weights = special.softmax(special.log_expit(np.outer(grid, x)).sum(axis=1) - grid**2 / 18)
    data = {"x": x, "ill": x > 0}
    found = ask(text, data, "expect(w < 0)", "variational_mcmc(draws = 4000)")
    truth = weights @ (grid < 0)
    assert_close(found, found.value, truth, np.sqrt(truth))


def test_a_conjugate_fit_is_corrected(jumps_alone):
    text = """
    data y[N]: int
    share ~ Beta(2, 2)
    rate ~ Gamma(3, 1)
    var busy[N]: bool ~ Bernoulli(share)
    for i in 0..<N { y[i] ~ if busy[i] then Poisson(rate) else Poisson(1) }
    """
    y, share, rate = np.array([0, 2, 5]), np.linspace(0, 1, 200), np.linspace(0.01, 20, 500)
    each = [
        np.outer(share, stats.poisson.pmf(n, rate)) + (1 - share[:, None]) * stats.poisson.pmf(n, 1)
        for n in y
    ]
    weights = np.prod(each, axis=0) * np.outer(share * (1 - share), stats.gamma.pdf(rate, 3))
    found = ask(text, {"y": y}, "marginal(share, rate)", "variational_mcmc(draws = 3000)")
    for name, grid, axis in (("share", share, 1), ("rate", rate, 0)):
        truth = np.average(grid, weights=weights.sum(axis))
        assert_close(found, found[name].mean, truth, found[name].sd)


def test_a_mean_field_is_corrected(jumps_alone):
    text = "var a: 1..3\nvar b: bool\nvar c: bool\nenergy a * b - 2 * (b == c) - a * c / 2"
    found = ask(text, {}, "marginal(a, b)", "variational_mcmc(draws = 4000)")
    truth = ask(text, {}, "marginal(a, b)", "enumeration")
    for name in "ab":
        assert_close(found, found[name].probs, truth[name].probs, 0.5)


def test_a_blanket_of_a_plate_and_a_single_term():
    text = "var x[2]: real ~ Normal(0, 1)\ndata y: real = 3\ny ~ Normal(x[0] + x[1], 1)"
    found = ask(text, {}, "marginal(x)", "data_driven_mcmc(draws = 1200)")
    assert_close(found, found["x"].mean, 1, (2 / 3) ** 0.5)


@pytest.mark.parametrize("name", ["variational_mcmc", "data_driven_mcmc"])
@pytest.mark.parametrize("alone", [False, True])
def test_a_network_file(monkeypatch, name, alone):
    if alone:
        plan = networks.site_by_site
        monkeypatch.setattr(
            networks, "site_by_site", lambda *given: replace(plan(*given), blocks=lambda _: [])
        )
    model = pgmlang.load(Path(__file__).parents[1] / "networks/samples/bakery.bif")
    last, marginal = list(model.query("marginal()").marginals.items())[-1]
    given = {last: marginal.states[0]}
    truth = model.query("marginal()", given=given)
    found = model.query("marginal()", given=given, using=f"{name}(draws = 1200)", seed=1)
    assert 0 < found.diagnostics["jumps_taken"] <= found.diagnostics["jumps_offered"]
    for variable, exact in truth.marginals.items():
        assert_close(found, found[variable].probs, exact.probs, 0.5)
