"""The size of junction trees beside pyAgrum and min-fill, and a proven `map()` beside toulbar2."""

import math
import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import pgmlang
from benchmarks.harness import Disagreement, Row, best_seconds, check_agreement, mean_row
from benchmarks.inputs import Inputs, NetworkFile
from pgmlang.formats.networks import read_graph, read_network, write_network
from pgmlang.graph.tables import Tables
from pgmlang.structure import find_tree
from pgmlang.structure.greedy import Rule, greedy_order
from pgmlang.structure.tree import tree_of

_MIN_FILL_RUNS = 1000
_SMALLEST_TREE = 1e5  # entries, below which every method finds much the same tree
_FEWEST_VARIABLES = 30  # below this only the cost of a Python call is measured
_PEER_LIMIT = 10  # seconds, which is also what an unfinished search counts as
_TOLERANCE = 1e-4  # toulbar2 rounds each log to 7 decimals


def tree_sizes(inputs: Inputs) -> Iterator[Row]:
    for network in inputs.networks:
        tables = read_graph(network.path).tables
        tree = find_tree(tables.sizes, tables.scopes, None, 1e4, math.inf, math.inf)
        if tree and tree.entries >= _SMALLEST_TREE:
            peers = {f"{_MIN_FILL_RUNS:,} min-fill runs": _min_fill_entries(tables)}
            if network.path.suffix == ".bif":
                peers["pyAgrum"] = _pyagrum_entries(network.path)
            peer = min(peers, key=peers.__getitem__)
            work = "Entries in the junction tree"
            yield Row(work, network.name, tree.entries, peer, peers[peer], 1, unit="")


def _min_fill_entries(tables: Tables) -> float:
    """The least of many noisy runs, weighted and not, each after pgmlang's safe reductions."""
    sizes, scopes, rng = tables.sizes, tables.scopes, np.random.default_rng(0)
    least, none_last = math.inf, np.zeros(len(sizes), np.bool_)
    for run in range(_MIN_FILL_RUNS):
        rule, noise = Rule(run % 2 == 1, 0.0), 1 + rng.random() * rng.random(len(sizes))
        order = greedy_order(sizes, scopes, none_last, rule, noise, least).order
        if order is not None and (tree := tree_of(sizes, scopes, order, least)):
            least = tree.entries
    return least


def _pyagrum_entries(path: Path) -> float:
    import pyagrum

    net = pyagrum.loadBN(str(path))
    tree = pyagrum.JunctionTreeGenerator().junctionTree(net)
    cliques = (tree.clique(clique) for clique in tree.nodes())
    return float(sum(math.prod(net.variable(v).domainSize() for v in clique) for clique in cliques))


def proven_map(inputs: Inputs) -> Iterator[Row]:
    rows = []
    for network in inputs.networks:
        if len(read_network(network.path).names) >= _FEWEST_VARIABLES:
            rows.append(_proven_map(network, inputs.scratch))
            yield rows[-1]
    if rows:
        yield mean_row(rows, 2)


def _proven_map(network: NetworkFile, scratch: Path) -> Row:
    model, source = pgmlang.load(network.path), read_network(network.path)
    query = partial(model.query, "map()", given=network.evidence, threads=1)
    answer = query()
    if answer.quality != "exact":
        raise Disagreement(f"{network.name}: the best assignment was not proven")

    write_network(source, uai := scratch / "for_toulbar2.uai")
    uai.write_text(uai.read_text().partition("#")[0])  # toulbar2 warns of the closing comments
    observed = {
        index: list(source.domains[index].states).index(network.evidence[name])
        for index, name in enumerate(source.names)
        if name in network.evidence
    }
    # toulbar2 keeps global state, and its timer is a signal, so it gets a process of its own.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        seconds, states = pool.submit(_toulbar2, uai, observed).result()
    if states is not None:
        tables, chosen = read_graph(network.path).tables, np.array(states)
        score = sum(tables.table(f)[tuple(chosen[tables.scopes[f]])] for f in range(len(tables)))
        if seconds > 0.8 * _PEER_LIMIT and score < answer.log_score - _TOLERANCE:
            seconds = _PEER_LIMIT  # its timer, which runs a little fast, stopped it
        else:
            check_agreement(f"map of {network.name}", answer.log_score, score, _TOLERANCE)
    return Row("`map()`, proven", network.name, best_seconds(query), "pytoulbar2", seconds)


def _toulbar2(path: Path, observed: dict[int, int]) -> tuple[float, list[int] | None]:
    """The least time of a few solves, reading left out, and the best states that it found."""
    import pytoulbar2

    times: list[float] = []
    while len(times) < 5 and sum(times) < 1:
        problem = pytoulbar2.CFN()
        problem.Read(str(path))
        start = time.process_time()
        problem.MultipleAssign(list(observed), list(observed.values()))
        solution = problem.Solve(timeLimit=_PEER_LIMIT)
        times.append(time.process_time() - start)
        if solution is None:
            return _PEER_LIMIT, None
    return min(times), list(solution[0])


BENCHMARKS = {"trees": tree_sizes, "map": proven_map}
