"""Noisy-MAX nodes: each parent has an effect of its own, and the child is the strongest.

The child's first state is the strongest and its last is no effect.
"""

import math
from functools import reduce

import numpy as np

from pgmlang.base.arrays import Floats
from pgmlang.formats.networks.checks import check_size
from pgmlang.formats.networks.network import Network
from pgmlang.formats.networks.words import without_rounding_noise


def effects_of(network: Network, node: int) -> tuple[list[Floats], Floats]:
    """For each parent a distribution of its effect in each of its states, and then the leak."""
    *effects, leak = np.split(network.rows(node), network.sizes[network.parents(node)].cumsum())
    return effects, leak[0]


def as_tables(network: Network) -> Network:
    """The network with each noisy-MAX as one full table."""
    entries, normalised = len(network.values), network.normalised()
    scopes, tables = network.unpacked()
    for node in network.noisy:
        entries += math.prod(network.sizes[scopes[node]].tolist())
        title = f"the noisy-MAX '{network.names[node]}', as a full table,"
        check_size(title, len(scopes[node]), entries, None)
    for node in network.noisy:
        effects, leak = effects_of(normalised, node)
        tables[node] = without_rounding_noise(reduce(_add_cause, effects, leak))
    return Network.of(network.source, "bayesian", network.names, network.domains, scopes, tables)


def as_chains(network: Network) -> Network:
    """The network with each noisy-MAX as a chain of small tables.

    The first takes two parents and each later one adds a parent. Their variables, the strongest
    effect so far, come after the network's own.
    """
    names, domains = list(network.names), list(network.domains)
    taken, normalised = set(names), network.normalised()
    scopes, tables = network.unpacked()
    _check_chain_sizes(network)
    for node in sorted(network.noisy):
        parents = network.parents(node)
        effects, leak = effects_of(normalised, node)
        scope, table = parents[:2], reduce(_add_cause, effects[:2], leak)
        for parent, effect in zip(parents[2:], effects[2:], strict=True):
            link, name = len(names), f"{names[node]}.before_{names[parent]}"
            while name in taken:
                name += "_"
            taken.add(name)
            names.append(name)
            domains.append(network.domains[node])
            scopes.append([*scope, link])
            tables.append(table)
            scope, table = [link, parent], _add_cause(np.eye(len(leak)), effect)
        scopes[node], tables[node] = [*scope, node], table
    return Network.of(network.source, "bayesian", names, domains, scopes, tables)


def _check_chain_sizes(network: Network) -> None:
    entries = len(network.values)
    for node in network.noisy:
        *parents, levels = network.sizes[network.scopes[node]].tolist()
        entries += levels * (math.prod(parents[:2]) + levels * sum(parents[2:]))
        check_size(f"the noisy-MAX '{network.names[node]}'", 0, entries, None)


def _add_cause(so_far: Floats, effect: Floats) -> Floats:
    """The distribution of the stronger of two effects, with an axis for the new cause's state.

    It only adds and multiplies: differences of cumulative products would lose rare states.
    """
    so_far = so_far[..., None, :]
    return so_far * (effect + _weaker(effect)) + effect * _weaker(so_far)


def _weaker(distributions: Floats) -> Floats:
    """For each state, the probability of those after it."""
    weaker = np.zeros_like(distributions)
    weaker[..., :-1] = distributions[..., :0:-1].cumsum(axis=-1)[..., ::-1]
    return weaker
