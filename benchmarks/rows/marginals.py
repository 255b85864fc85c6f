"""Exact marginals and the reading of BIF files, beside pyAgrum."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import pgmlang
from benchmarks.harness import Row, best_seconds, check_agreement, mean_row
from benchmarks.inputs import Inputs, NetworkFile
from pgmlang.formats.networks import read_network

_TOLERANCE = 1e-5  # pyAgrum reads a file's numbers in single precision
_MOST_PEER_ENTRIES = 1.5e8  # beyond this pyAgrum needs several gigabytes
_FEWEST_VARIABLES = 30  # below this only the cost of a Python call is measured
_LARGEST_BATCHED = 100  # variables; pyAgrum takes minutes over 1,000 rows of more
_BATCH = 1000


class _Pair:
    """One network as each side holds it."""

    def __init__(self, network: NetworkFile) -> None:
        import pyagrum

        pyagrum.setNumberOfThreads(1)
        self.name, self.evidence = network.name, network.evidence
        self.model = pgmlang.load(network.path)
        self.net = pyagrum.loadBN(str(network.path))
        self.unobserved = sorted(set(self.net.names()) - set(self.evidence))
        self.engines = (pyagrum.LazyPropagation, pyagrum.ShaferShenoyInference)
        tree = pyagrum.JunctionTreeGenerator().junctionTree(self.net)
        self.peer_entries = sum(
            math.prod(self.net.variable(node).domainSize() for node in tree.clique(clique))
            for clique in tree.nodes()
        )

    def rows(self, count: int) -> list[dict[str, Any]]:
        """Seeded draws of the observed variables."""
        question = f"sample({', '.join(f'`{name}`' for name in self.evidence)}, n = {count})"
        draws = self.model.query(question, seed=1).to_dict()["draws"]
        return [{name: draws[name][row] for name in self.evidence} for row in range(count)]

    def our_marginals(self, answer: Any) -> list[Any]:
        return [answer[name].probs for name in self.unobserved]

    def peer_marginals(self, engine: Any, evidence: dict[str, Any]) -> list[Any]:
        engine.updateEvidence(evidence)
        engine.makeInference()
        return [engine.posterior(name) for name in self.unobserved]

    def check(self, ours: list[Any], evidence: dict[str, Any]) -> None:
        theirs = self.peer_marginals(self.engines[0](self.net), evidence)
        for name, one, other in zip(self.unobserved, ours, theirs, strict=True):
            check_agreement(f"{name} in {self.name}", one, other.toarray(), _TOLERANCE)


def _planned(pair: _Pair) -> Row:
    def ours() -> list[Any]:
        return pair.our_marginals(pair.model.query("marginal()", given=pair.evidence, threads=1))

    def theirs(engine: Any) -> list[Any]:
        return pair.peer_marginals(engine(pair.net), pair.evidence)

    pair.check(ours(), pair.evidence)
    peer = min(best_seconds(partial(theirs, engine)) for engine in pair.engines)
    work, least = "All marginals, planning included", 3 if peer > 0.01 else 1
    return Row(work, pair.name, best_seconds(ours), "pyAgrum", peer, least)


def _compiled(pair: _Pair) -> Row:
    program = pair.model.compile("marginal()", given=list(pair.evidence), threads=1)
    rows = pair.rows(3)

    def ours(row: dict[str, Any]) -> list[Any]:
        return pair.our_marginals(program.run(row))

    def seconds_per_row(answer: Callable[[dict[str, Any]], object]) -> float:
        return best_seconds(lambda: [answer(row) for row in rows]) / len(rows)

    pair.check(ours(rows[0]), rows[0])
    peer = min(seconds_per_row(partial(pair.peer_marginals, e(pair.net))) for e in pair.engines)
    return Row("All marginals, compiled", pair.name, seconds_per_row(ours), "pyAgrum", peer, 3)


def _batched(pair: _Pair) -> Row:
    program = pair.model.compile("marginal()", given=list(pair.evidence), threads=1)
    rows = pair.rows(_BATCH)
    columns = {name: [row[name] for row in rows] for name in pair.evidence}

    def ours() -> list[Any]:
        return pair.our_marginals(program.run_batch(columns))

    def theirs(engine: Any) -> None:
        for row in rows:
            pair.peer_marginals(engine, row)

    answers = ours()
    for row in (0, _BATCH // 2, _BATCH - 1):
        pair.check([probs[row] for probs in answers], rows[row])
    peer = min(best_seconds(partial(theirs, engine(pair.net))) for engine in pair.engines)
    return Row("1,000 rows of evidence", pair.name, best_seconds(ours), "pyAgrum", peer, 50)


def _pairs(inputs: Inputs) -> Iterator[_Pair]:
    for network in inputs.bayesian:
        if len(read_network(network.path).names) >= _FEWEST_VARIABLES:
            pair = _Pair(network)
            if pair.peer_entries <= _MOST_PEER_ENTRIES:
                yield pair


def _with_mean(rows: Iterator[Row], least: float) -> Iterator[Row]:
    shown, kept = itertools.tee(rows)
    yield from shown
    if measured := list(kept):
        yield mean_row(measured, least)


def planned(inputs: Inputs) -> Iterator[Row]:
    return _with_mean(map(_planned, _pairs(inputs)), 5)


def compiled(inputs: Inputs) -> Iterator[Row]:
    return _with_mean((_compiled(pair) for pair in _pairs(inputs) if pair.evidence), 10)


def batch(inputs: Inputs) -> Iterator[Row]:
    for pair in _pairs(inputs):
        if pair.evidence and pair.net.size() <= _LARGEST_BATCHED and pair.peer_entries < 2e4:
            yield _batched(pair)


def read(inputs: Inputs) -> Iterator[Row]:
    import pyagrum

    for network in inputs.bayesian:
        if network.path.stat().st_size > 100_000:
            ours = best_seconds(partial(pgmlang.load, network.path))
            theirs = best_seconds(partial(pyagrum.loadBN, str(network.path)))
            yield Row("Read a BIF file", network.name, ours, "pyAgrum", theirs, 2)


BENCHMARKS = {"planned": planned, "compiled": compiled, "batch": batch, "read": read}
