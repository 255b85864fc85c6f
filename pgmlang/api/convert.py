"""Converting between .pgm models and network files."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from pgmlang.api.loading import load
from pgmlang.base.errors import ModelError, OptionError
from pgmlang.base.files import format_suffix
from pgmlang.formats import networks
from pgmlang.formats.networks.network import Network
from pgmlang.graph.domain import Domain
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Weight
from pgmlang.planner.tables.viewing import refuse_reachable_faults
from pgmlang.views.tables.view import table_view
from pgmlang.views.tables.workspace import Workspace


def convert(
    source: str | PathLike[str], destination: str | PathLike[str], data: Any = None
) -> None:
    """Save the model in `source` in the format that the name `destination` ends in.

    `data` is as for `load`. Queries stay behind; anything else that the format cannot hold is an
    error, and then nothing is written.
    """
    source, destination = Path(source), Path(destination)
    if source.exists() and destination.exists() and source.samefile(destination):
        raise OptionError(f"converting {source} would overwrite it", hint="choose another name")
    if format_suffix(source) == format_suffix(destination) == ".pgm":
        raise OptionError(f"{source} is already a .pgm model")
    if format_suffix(source) in networks.SUFFIXES:
        if data is not None:
            load(source, data)  # a network has no inputs, so this refuses any that are given
        network = networks.read_network(source)
    else:
        network = _tabulated(load(source, data).graph)
    networks.write_network(network, destination)


def _tabulated(graph: FactorGraph) -> Network:
    from pgmlang.formats.networks.from_tables import network_of

    _refuse_what_tables_lack(graph)
    view = table_view(graph, graph.data, inline=False)
    refuse_reachable_faults(view)
    tables = view.tables()
    domains = {element: _domain(view, element) for element in range(len(tables.sizes))}
    defined = {family.variable for family in graph.families if not isinstance(family, Weight)}
    weighted = any(isinstance(family, Weight) for family in graph.families)
    return network_of(graph, tables, domains, not weighted and len(defined) == len(graph.variables))


def _refuse_what_tables_lack(graph: FactorGraph) -> None:
    if not graph.variables:
        raise ModelError(f"{graph.name} has no random variables")
    for span in [s.span for s in graph.evidence.settings] + [
        w.span for w in graph.evidence.weights
    ]:
        hint = "remove `observe`, and give the evidence when you run the network"
        raise ModelError("a network file cannot hold evidence", span, hint)
    for variable in graph.variables:
        if variable.role == "param":
            cause, hint = "is a param", "give its value with --set or --data"
        elif variable.role == "data" and not np.isnan(graph.data[variable.ids]).all():
            cause, hint = "is observed", "make it a `var`, and give its values as evidence"
        elif variable.role != "deterministic" and not variable.domain.finite:
            cause, hint = "has infinitely many values", "give it a finite type"
        else:
            continue
        message = f"'{variable.name}' {cause}, which a network file cannot hold"
        raise ModelError(message, variable.span, hint)


def _domain(view: Workspace, element: int) -> Domain:
    """An element's type, or else the values that it was found to take."""
    if element < view.graph.element_count:
        declared = view.graph.variable_of(element).domain
        if declared.finite:
            return declared
    numbers = view.space.numbers(np.array(element), np.arange(view.space.sizes[element]))
    return Domain(
        "labels", tuple(f"{number:.13g}".replace("nan", "undefined") for number in numbers)
    )
