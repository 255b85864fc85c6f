"""The networks that benchmarks share: the user's files, or seeded ones."""

import gzip
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from pgmlang.formats.networks import read_graph, read_uai_evidence, write_network
from pgmlang.formats.networks.network import Network
from pgmlang.graph.domain import Domain

# Variables, most states, most parents, and how far back a parent may lie.
_SEEDED = {
    "small": (40, 4, 3, 8),
    "binary": (250, 2, 4, 17),
    "many_states": (120, 14, 2, 9),
    "long": (1000, 5, 3, 9),
    "wide": (160, 4, 3, 24),
}


@dataclass(frozen=True)
class NetworkFile:
    """An unpacked `.bif` or `.uai` file, and its evidence by name and state."""

    name: str
    path: Path
    evidence: dict[str, str | int]


@dataclass
class Inputs:
    """A file's evidence lies beside it, in NAME.leaves.json or NAME.uai.evid."""

    folders: Sequence[Path]
    scratch: Path  # for any file that a benchmark writes
    only: Sequence[str] = ()
    updates: int = 100_000  # of the longest streams

    @cached_property
    def networks(self) -> list[NetworkFile]:
        if not self.folders:
            return [self._seeded(name) for name in _SEEDED if self._wanted(name)]
        paths = sorted(path for folder in self.folders for path in folder.iterdir())
        return [
            self._unpacked(path)
            for path in paths
            if path.name.removesuffix(".gz").endswith((".bif", ".uai"))
            and self._wanted(path.name.split(".")[0])
        ]

    @property
    def bayesian(self) -> list[NetworkFile]:
        return [network for network in self.networks if network.path.suffix == ".bif"]

    def _wanted(self, name: str) -> bool:
        return not self.only or name in self.only

    def _unpacked(self, source: Path) -> NetworkFile:
        name, path = source.name.split(".")[0], source
        if source.suffix == ".gz":
            path = self.scratch / source.stem
            path.write_bytes(gzip.decompress(source.read_bytes()))
        evidence: dict[str, str | int] = {}
        if (leaves := source.with_name(f"{name}.leaves.json")).exists():
            evidence.update(json.loads(leaves.read_text()))
        elif (observed := source.with_name(f"{name}.uai.evid")).exists():
            evidence.update(read_uai_evidence(observed, read_graph(path)))
        return NetworkFile(name, path, evidence)

    def _seeded(self, name: str) -> NetworkFile:
        count, most_states, most_parents, reach = _SEEDED[name]
        rng = np.random.default_rng(count)
        sizes = rng.integers(2, most_states + 1, count)
        scopes, tables = [], []
        for child in range(count):
            earlier = rng.permutation(np.arange(max(child - reach, 0), child))
            parents = earlier[: rng.integers(1, most_parents + 1)].tolist()
            scopes.append([*parents, child])
            tables.append(rng.dirichlet(np.ones(sizes[child]), sizes[parents].prod()))
        names = [f"v{index}" for index in range(count)]
        domains = [Domain("labels", tuple(f"s{k}" for k in range(size))) for size in sizes]
        path = self.scratch / f"{name}.bif"
        write_network(Network.of(name, "bayesian", names, domains, scopes, tables), path)
        leaves = set(range(count)).difference(*(scope[:-1] for scope in scopes))
        return NetworkFile(name, path, {names[k]: f"s{rng.integers(sizes[k])}" for k in leaves})
