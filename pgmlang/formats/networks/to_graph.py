"""A network as the factor graph that algorithms read."""

import numpy as np

from pgmlang.formats.networks.checks import conditional_children
from pgmlang.formats.networks.network import ROUNDING_TOLERANCE, Network
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.tables import Tables
from pgmlang.graph.variables import Variable


def graph_of(network: Network) -> FactorGraph:
    declared = len(network.names)
    if network.noisy:
        from pgmlang.formats.networks.noisy_max import as_chains

        network = as_chains(network)
    if network.kind == "bayesian":
        child, weights = network.last, network.normalised().values
    elif network.kind == "directed":
        child, weights = conditional_children(network, ROUNDING_TOLERANCE), network.values
    else:
        child, weights = np.full(len(network.scopes), -1), network.values
    with np.errstate(divide="ignore"):
        logs = np.log(weights)
    defines = network.last if network.kind == "directed" else None
    conditional = child >= 0
    functional = conditional & network.certain if conditional.any() else conditional
    tables = Tables(
        network.sizes, network.scopes, network.start[:-1], logs, child, functional, defines
    )
    variables = tuple(map(Variable, network.names, network.domains, range(len(network.names))))
    for auxiliary in variables[declared:]:
        auxiliary.top_level = False
    return FactorGraph(network.source, variables, tables=tables)
