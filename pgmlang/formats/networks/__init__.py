"""Network files. Each format's module has a `read` and a `write`, and is imported on first use."""

from importlib import import_module
from pathlib import Path
from types import ModuleType

from pgmlang.base.errors import DataError, listing
from pgmlang.base.files import format_suffix, write_bytes
from pgmlang.formats.networks.network import Network
from pgmlang.formats.networks.to_graph import graph_of
from pgmlang.graph.factor_graph import FactorGraph

_READERS = {
    ".bif": "bif",
    ".xmlbif": "xmlbif",
    ".bifxml": "xmlbif",
    ".xml": "xmlbif",
    ".net": "hugin",
    ".xdsl": "xdsl",
    ".uai": "uai",
}
_WRITERS = {".pgm": "pgm", **_READERS}
SUFFIXES = tuple(_READERS)


def read_network(path: Path) -> Network:
    """The network in a file, whose name gives its format."""
    network: Network = _format_of(path, _READERS).read(path)
    return network


def read_graph(path: Path) -> FactorGraph:
    """A network file as scalar variables and explicit tables."""
    return graph_of(read_network(path))


def write_network(network: Network, path: Path) -> None:
    """Save a network in the format that `path` names, packed if it ends in `.gz`."""
    contents = "".join(f"{line}\n" for line in _format_of(path, _WRITERS).write(network)).encode()
    write_bytes(path, contents)


def read_uai_evidence(path: Path, graph: FactorGraph) -> dict[str, int]:
    """Each observed variable's name, and the position of its state."""
    from pgmlang.formats.networks.uai_runs import read_evidence

    return read_evidence(path, graph)


def _format_of(path: Path, modules: dict[str, str]) -> ModuleType:
    module = modules.get(format_suffix(path))
    if module is None:
        raise DataError(
            f"the name of {path} does not say which format it is",
            hint=f"end it in one of {listing(list(modules))}",
        )
    return import_module(f"{__name__}.{module}")
