import numpy as np
import pytest
from hypothesis import given, settings

import pgmlang
from pgmlang import convert
from pgmlang.formats.networks import read_graph, read_network, write_network
from pgmlang.formats.networks.to_graph import graph_of
from tests.networks.random_networks import networks
from tests.networks.truth import BAKERY, SAMPLES, cellar, joint_of, noisy_or, saved


def converted(folder, text, suffix=".bif", **options):
    convert(saved(folder, "model.pgm", text), folder / f"out{suffix}", **options)
    return folder / f"out{suffix}"


def joint(path, names):
    return np.array(pgmlang.load(path).query(f"joint({names})").to_dict()["joint"]["probs"])


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(network=networks(spaced_names=True))
def test_a_round_trip_through_pgm(tmp_path_factory, network):
    folder = tmp_path_factory.mktemp("trip")
    write_network(network, folder / "trip.pgm")
    convert(folder / "trip.pgm", folder / "back.bif")
    again = read_network(folder / "back.bif")
    assert (again.names, again.domains) == (network.names, network.domains)
    np.testing.assert_allclose(joint_of(graph_of(again)), joint_of(graph_of(network)), rtol=1e-12)


def test_the_pgm_of_a_small_network(tmp_path):
    convert(SAMPLES / "bakery.bif", tmp_path / "bakery.pgm")
    assert """var rise: {flat, "well risen"} ~ match (yeast, warmth) {
  fresh, "<18"   => {flat: 0.9,  "well risen": 0.1}
  fresh, "18-25" => {flat: 0.2,  "well risen": 0.8}
  fresh, "25+"   => {flat: 0.05, "well risen": 0.95}
""" in (tmp_path / "bakery.pgm").read_text()
    np.testing.assert_allclose(joint(tmp_path / "bakery.pgm", "yeast, warmth, rise"), BAKERY)


def test_short_numbers_and_the_order_of_parents_come_back(tmp_path):
    convert(SAMPLES / "bakery.bif", tmp_path / "a.pgm")
    convert(tmp_path / "a.pgm", tmp_path / "a.net")
    again, original = read_network(tmp_path / "a.net"), read_network(SAMPLES / "bakery.bif")
    assert again.values.tolist() == original.values.tolist()


def test_noisy_max_and_deterministic_nodes_through_pgm(tmp_path):
    convert(SAMPLES / "cellar.xdsl", tmp_path / "a.pgm")
    assert "\npump = match water {" in (tmp_path / "a.pgm").read_text()
    np.testing.assert_allclose(joint(tmp_path / "a.pgm", "rain, pipe, thaw, water, pump"), cellar())
    convert(tmp_path / "a.pgm", tmp_path / "a.xdsl")
    assert '<deterministic id="pump">' in (tmp_path / "a.xdsl").read_text()
    np.testing.assert_allclose(joint_of(read_graph(tmp_path / "a.xdsl")), cellar())


@pytest.mark.parametrize("name", ["min", "leak", "from_pipe", "marginal", "bool", "return"])
def test_a_name_that_the_written_model_also_needs(tmp_path, name):
    text = (SAMPLES / "cellar.xdsl").read_text().replace("thaw", name)
    convert(saved(tmp_path, "a.xdsl", text), tmp_path / "a.pgm")
    [answer] = pgmlang.load(tmp_path / "a.pgm").run().values()
    np.testing.assert_allclose(answer["water"].probs, cellar().sum(axis=(0, 1, 2, 4)))


def test_a_wide_noisy_or_stays_factored(tmp_path):
    source = saved(tmp_path, "wide.xdsl", noisy_or(60))
    convert(source, tmp_path / "wide.pgm")
    convert(tmp_path / "wide.pgm", tmp_path / "wide.bif")
    for path in source, tmp_path / "wide.pgm", tmp_path / "wide.bif":
        answer = pgmlang.load(path).query("marginal(effect)")
        assert answer["effect"].probs[1] == pytest.approx(0.99 * 0.97**60)


@pytest.mark.parametrize(
    "text",
    [
        "MARKOV 4 2 3 1 2  3 2 1 0 0 2 0 2  6 1 2 3 0 5e-30 6  1 7  2 1e20 2",
        "BAYES 3 2 2 2  3 1 0 2 0 1 2 1 2  2 .5 .4  4 1 0 0 1  4 .3 .7 .2 .8",
    ],
)
def test_uai_weights_through_pgm(tmp_path, text):
    source = saved(tmp_path, "a.uai", text)
    convert(source, tmp_path / "a.pgm")
    convert(tmp_path / "a.pgm", tmp_path / "b.uai")
    expected = joint_of(read_graph(source))
    np.testing.assert_allclose(joint_of(read_graph(tmp_path / "b.uai")), expected, rtol=1e-12)


def test_array_elements_become_nodes(tmp_path):
    text = """data stay: real
        var x[2, {up, down}]: bool
        x[0] ~ Bernoulli(0.2)
        for side in {up, down} { x[1, side] ~ Bernoulli(if x[0, side] then stay else 0) }
        x_0_up ~ DiscreteUniform(1..2)"""
    graph = read_graph(converted(tmp_path, text, ".net", data={"stay": 0.5}))
    assert list(graph.by_name) == ["x_0_up_", "x_0_down", "x_1_up", "x_1_down", "x_0_up"]
    assert graph.by_name["x_1_up"].domain.states == ("false", "true")
    assert graph.by_name["x_0_up"].domain.states == ("1", "2")
    np.testing.assert_allclose(joint_of(graph, ["x_0_down", "x_1_down"]), [[0.8, 0], [0.1, 0.1]])


def test_computed_values_are_nodes_that_their_children_read(tmp_path):
    text = """var coin[8]: bool ~ Bernoulli(0.5)
        heads = sum(coin)
        chance = if heads > 6 then 0.75 else 0.25
        win ~ Bernoulli(chance)"""
    model = pgmlang.load(converted(tmp_path, text))
    assert len(model.graph.variables) == 11
    assert model.query("marginal(win)")["win"].probs[1] == pytest.approx(0.25 + 0.5 * 9 / 256)
    forced = model.query('marginal(win) do chance = "0.75"')
    assert forced["win"].probs[1] == pytest.approx(0.75)


def test_a_random_index(tmp_path):
    text = """var x[9]: bool
        for i in 0..<9 { x[i] ~ Bernoulli(i / 10) }
        k ~ DiscreteUniform(0..<9)
        y ~ Bernoulli(if x[k] then 1 else 0.5)"""
    graph = read_graph(converted(tmp_path, text))
    np.testing.assert_allclose(joint_of(graph, ["k", "y"])[:, 1], (0.5 + np.arange(9) / 20) / 9)


def test_a_field_becomes_a_markov_network(tmp_path):
    text = "var s[9]: bool\nenergy 2 * s[0]\nrequire sum(s) % 2 == 0"
    answer = pgmlang.load(converted(tmp_path, text, ".uai")).query("evidence()")
    assert answer.log_evidence == pytest.approx(np.log(128 * (1 + np.exp(-2))))


@pytest.mark.parametrize(
    ("text", "suffix", "message"),
    [
        ("a ~ Bernoulli(0.5)\nobserve a = true", ".bif", "pgm:2:.*evidence"),
        ("a ~ Bernoulli(0.5)\nobserve a ~ likelihood([1, 2])", ".uai", "pgm:2:.*evidence"),
        ("data y: bool = true\ny ~ Bernoulli(0.5)", ".uai", "'y' is observed"),
        ("param p: probability = 0.5\na ~ Bernoulli(p)", ".bif", "'p' is a param"),
        ("n ~ Poisson(2)", ".net", "'n' has infinitely many"),
        ("a ~ Bernoulli(0.5)\nfactor 1 + a", ".xdsl", "only Bayesian networks"),
        ("var a: bool", ".bif", "only Bayesian networks"),
        ("var a: bool\nenergy 1000 * a", ".uai", "too large or too small"),
        ("a ~ Bernoulli(0.5)\nb ~ Bernoulli(2 * a)", ".bif", "pgm:2:"),
        ("a ~ Bernoulli(0.5)", ".pgm", "already a .pgm"),
    ],
)
def test_what_a_network_cannot_hold_is_refused(tmp_path, text, suffix, message):
    with pytest.raises(pgmlang.Error, match=message):
        converted(tmp_path, text, suffix)
    assert not (tmp_path / f"out{suffix}").exists()


def test_a_file_is_not_converted_over_itself(tmp_path):
    path = saved(tmp_path, "a.bif", (SAMPLES / "bakery.bif").read_text())
    with pytest.raises(pgmlang.Error, match="overwrite"):
        convert(path, tmp_path / "." / "a.bif")


def test_do_replaces_a_uai_table_that_does_not_sum_to_one(tmp_path):
    path = saved(tmp_path, "a.uai", "BAYES 2 2 2 2 1 0 2 0 1 2 .3 .7 4 .9 .099 .2 .8")
    answer = pgmlang.load(path).query("marginal(x0) do x1 = 0")
    np.testing.assert_allclose(answer["x0"].probs, [0.3, 0.7])


def test_a_negative_index_keeps_its_sign_in_a_name(tmp_path):
    text = "var x[-1..1]: bool\nfor i in -1..1 { x[i] ~ Bernoulli(0.5 + i / 4) }"
    (tmp_path / "signs.pgm").write_text(text)
    convert(tmp_path / "signs.pgm", tmp_path / "signs.bif")
    answer = pgmlang.load(tmp_path / "signs.bif").query("marginal()")
    assert [answer[name].probs[1] for name in ("x_minus1", "x_1")] == pytest.approx([0.25, 0.75])
