import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pgmlang.base.errors import Error
from pgmlang.formats.networks import read_graph, read_network, write_network
from pgmlang.formats.networks.to_graph import graph_of
from tests.networks.random_networks import by_name, networks
from tests.networks.truth import BAKERY, SAMPLES, cellar, edited, joint_of, noisy_or, saved

NAMED = [".bif", ".xmlbif", ".net", ".xdsl"]
quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@pytest.mark.parametrize("suffix", [*NAMED, ".bif.gz"])
@quick
@given(data=st.data())
def test_round_trips_keep_names_states_and_numbers(tmp_path_factory, suffix, data):
    network = data.draw(networks(spaced_names="bif" in suffix))
    path = tmp_path_factory.mktemp("trip") / f"trip{suffix}"
    write_network(network, path)
    again = read_network(path)
    assert by_name(again) == by_name(network)
    assert suffix == ".xdsl" or again.names == network.names  # XDSL puts parents first


@quick
@given(network=networks(spaced_names=True))
def test_uai_keeps_the_order_and_the_numbers(tmp_path_factory, network):
    path = tmp_path_factory.mktemp("trip") / "trip.uai"
    write_network(network, path)
    again = read_network(path)
    assert again.values.tolist() == network.values.tolist()
    np.testing.assert_array_equal(joint_of(graph_of(again)).shape, network.sizes)
    np.testing.assert_allclose(joint_of(graph_of(again)), joint_of(graph_of(network)), rtol=1e-12)


def converted(source, destination):
    write_network(read_network(source), destination)
    return destination


@pytest.mark.parametrize("suffix", [*NAMED, ".uai"])
def test_noisy_max_in_every_format(tmp_path, suffix):
    path = converted(SAMPLES / "cellar.xdsl", tmp_path / f"a{suffix}")
    np.testing.assert_allclose(joint_of(read_graph(path)), cellar(), rtol=1e-12)


def test_xdsl_keeps_the_kinds_of_its_nodes(tmp_path):
    text = converted(SAMPLES / "cellar.xdsl", tmp_path / "a.xdsl").read_text()
    assert "<strengths>1 2 0 1 0 0 1</strengths>" in text
    assert "<resultingstates>running idle idle</resultingstates>" in text


@pytest.mark.parametrize("suffix", NAMED)
def test_a_uai_bayesian_network_in_every_format(tmp_path, suffix):
    graph = read_graph(converted(SAMPLES / "bakery.uai", tmp_path / f"a{suffix}"))
    np.testing.assert_allclose(joint_of(graph, ["x0", "x1", "x2"]), BAKERY, rtol=1e-12)


def test_uai_gets_normalised_rows_and_a_list_of_the_names(tmp_path):
    source = edited(tmp_path, "bakery.bif", "0.3, 0.6, 0.1", "0.33, 0.33, 0.33")
    path = converted(source, tmp_path / "a.uai")
    np.testing.assert_allclose(joint_of(read_graph(path), ["x1"]), [1 / 3] * 3, rtol=1e-12)
    assert "# x2 is 'rise' with the states ['flat', 'well risen']" in path.read_text()


@pytest.mark.parametrize(
    ("name", "text", "suffix", "message"),
    [
        ("a.uai", "MARKOV 1 2 1 1 0 2 1 3", ".bif", "only Bayesian networks"),
        ("a.uai", "BAYES 1 2 1 1 0 2 0.5 0.499", ".net", "sums to 0.999"),
        ("a.uai", "BAYES 2 2 2 1 1 0 2 0.5 0.5", ".xdsl", "'x1' has 0 tables"),
        ("a.uai", "BAYES 2 1 1 2 2 0 1 2 1 0 1 1 1 1", ".xmlbif", "cycle"),
        ("a.xdsl", noisy_or(40), ".bif", "'effect', as a full table"),
        (
            "a.bif",
            'variable "a b" {type discrete[1]{c};} probability("a b"){table 1;}',
            ".net",
            "'a b'",
        ),
        (
            "a.bif",
            'variable "a b" {type discrete[1]{c};} probability("a b"){table 1;}',
            ".xdsl",
            "'a b'",
        ),
        ("a.bif", 'variable a {type discrete[1]{" c"};} probability(a){table 1;}', ".xml", "' c'"),
        ("a.uai", "MARKOV 1 2 0", ".txt", "which format"),
    ],
    ids=range(9),
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, name, text, suffix, message):
    destination = saved(tmp_path, f"out{suffix}", "earlier work")
    with pytest.raises(Error, match=message):
        converted(saved(tmp_path, name, text), destination)
    assert destination.read_text() == "earlier work"


@pytest.mark.parametrize("suffix", [".bif", ".bifxml", ".net"])
def test_pyagrum_reads_what_we_write(tmp_path, suffix):
    pyagrum = pytest.importorskip("pyagrum")
    path = converted(SAMPLES / "cellar.xdsl", tmp_path / f"a{suffix}")
    theirs = pyagrum.loadBN(str(path))
    names = ["rain", "pipe", "thaw", "water", "pump"]
    assert list(theirs.variable("rain").labels()) == ["dry", "storm", "drizzle"]
    joint = theirs.cpt(names[0])
    for name in names[1:]:
        joint = joint * theirs.cpt(name)
    np.testing.assert_allclose(joint.reorganize(names[::-1]).toarray(), cellar(), atol=1e-6)


def test_pyagrum_reads_our_xdsl_nodes_of_one_parent(tmp_path):
    """With more parents it takes the rows in another order than GeNIe does."""
    pyagrum = pytest.importorskip("pyagrum")
    source = saved(tmp_path, "a.uai", "BAYES 2 2 3 2 2 1 0 1 1 6 .1 .9 .2 .8 0 1 3 .5 .3 .2")
    theirs = pyagrum.loadBN(str(converted(source, tmp_path / "a.xdsl")))
    np.testing.assert_allclose(theirs.cpt("x0").toarray(), [[0.1, 0.9], [0.2, 0.8], [0, 1]])
