"""What the writers share: fitting a network to a format, or saying why it does not fit."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pgmlang.base.errors import ModelError
from pgmlang.formats.networks import checks, noisy_max
from pgmlang.formats.networks.network import Network

# A UAI row this close to 1 is a distribution printed to about six digits.
_PRINTED_TOLERANCE = 1e-5
CONTROL_CHARACTER = r"[\x00-\x1f\ufffe\uffff]"


def as_bayesian(network: Network, target: str, keep_noisy: bool = False) -> Network:
    """The network as one distribution for each variable."""
    check_names(network, target, CONTROL_CHARACTER, "a control character")
    if network.kind == "bayesian":
        return noisy_max.as_tables(network) if network.noisy and not keep_noisy else network
    children = checks.conditional_children(network, _PRINTED_TOLERANCE)
    if network.kind == "markov" or not (children >= 0).all() or len(children) < len(network.names):
        raise ModelError(
            f"{target} holds only Bayesian networks, but {_why_not_bayesian(network)}",
            hint="convert it to .uai or .pgm",
        )
    scopes, tables = network.unpacked()
    order = children.argsort().tolist()
    parts = [scopes[table] for table in order], [tables[table] for table in order]
    return Network.of(network.source, "bayesian", network.names, network.domains, *parts)


def _why_not_bayesian(network: Network) -> str:
    if network.kind == "markov" or (network.last < 0).any():
        return f"{network.source} has factors that are not distributions"
    counts = np.bincount(network.last, minlength=len(network.names))
    for variable in np.flatnonzero(counts != 1).tolist():
        return f"'{network.names[variable]}' has {counts[variable]} tables"
    try:
        checks.check_row_sums(network, _PRINTED_TOLERANCE, lambda table: None)
    except ModelError as error:
        return error.message
    return "its arcs form a cycle"


def check_names(
    network: Network, target: str, forbidden: str, fault: str, of_states: bool = True
) -> None:
    """Refuse a name, and perhaps a state, in which the pattern `forbidden` is found."""
    search = re.compile(forbidden).search
    for variable, name in enumerate(network.names):
        if search(name):
            raise ModelError(
                f"{target} cannot hold the name {name!r}, which has {fault}", hint="rename it"
            )
        if of_states and network.domains[variable].kind == "labels":
            for label in filter(search, network.labels(variable)):
                raise ModelError(
                    f"{target} cannot hold the state {label!r} of '{name}', which has {fault}",
                    hint="rename it",
                )


def title(network: Network) -> str:
    """The name of the network's file, as an identifier."""
    stem = re.sub(r"[^A-Za-z0-9]", "_", Path(network.source).name.partition(".")[0])
    plain = stem[:1].isalpha() and stem not in ("network", "variable", "probability", "property")
    return stem if plain else f"network_{stem}"


def parents_first(network: Network) -> Sequence[int]:
    return checks.parents_first(network.scopes, network.last, len(network.names))


def layout(network: Network) -> dict[int, tuple[int, int]]:
    """A place for each variable, below its parents, so that editors do not pile them up."""
    depths: dict[int, int] = {}
    filled: Counter[int] = Counter()
    places = {}
    for variable in parents_first(network):
        depth = max((depths[parent] + 1 for parent in network.parents(variable)), default=0)
        depths[variable] = depth
        places[variable] = 40 + 140 * filled[depth], 40 + 100 * depth
        filled[depth] += 1
    return places
