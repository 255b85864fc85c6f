"""GeNIe's XDSL, for tables, deterministic nodes and noisy-MAX nodes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pgmlang.base.errors import ModelError, near_miss
from pgmlang.formats.networks.builder import Builder, Conditional
from pgmlang.formats.networks.network import Network
from pgmlang.formats.networks.words import spell_numbers
from pgmlang.formats.networks.xml_tree import Element, escape, read_xml

_DEFINITIONS = {
    "cpt": {"probabilities"},
    "deterministic": {"resultingstates"},
    "noisymax": {"strengths", "parameters"},
}
_NOTES = {"extensions", "properties", "property", "cases", "observationcost"}


def read(path: Path) -> Network:
    root = read_xml(path, "smile")
    nodes = root.one("nodes", "the file").children
    temporal = [node for part in root.all("dynamic") for node in part.children]
    for node in temporal + [node for node in nodes if "dynamic" in node.attributes]:
        raise ModelError(
            f"'{_name(node)}' is part of a dynamic network, and temporal arcs are not read",
            node.span,
            "unroll the network in GeNIe, or write it as a .pgm model with a plate over time",
        )
    root.allow({"nodes", "dynamic", *_NOTES}, "the file")
    builder = Builder(str(path))
    for node in nodes:
        _add_variable(builder, node)
    tables = [builder.add_table(_name(node), _parents(node), node.span, node.tag) for node in nodes]
    for node, table in zip(nodes, tables, strict=True):
        if node.tag == "noisymax":
            _fill_noisy_max(table, node)
        elif node.tag == "deterministic":
            _fill_deterministic(table, node.one("resultingstates", f"'{table.name}'"))
        else:
            numbers = node.one("probabilities", f"'{table.name}'")
            table.fill(numbers.numbers(f"the table of '{table.name}'"), numbers.span)
    return builder.finish()


def _name(element: Element) -> str:
    if "id" not in element.attributes:
        raise ModelError(f"this {element.span.text}> has no id", element.span)
    return element.attributes["id"]


def _parents(node: Element) -> list[str]:
    return node.one("parents", f"'{_name(node)}'").text.split() if node.all("parents") else []


def _add_variable(builder: Builder, node: Element) -> None:
    name = _name(node)
    if node.tag not in _DEFINITIONS:
        raise ModelError(
            f"'{name}' is a node of the kind '{node.tag}', which is not read",
            node.span,
            "only cpt, deterministic and noisymax nodes are read",
        )
    node.allow({"state", "parents", *_DEFINITIONS[node.tag], *_NOTES}, f"'{name}'")
    builder.add_variable(name, [_name(state) for state in node.all("state")], node.span)


def _fill_deterministic(table: Conditional, results: Element) -> None:
    states, positions = results.text.split(), table.domain.positions
    if len(states) != table.row_count:
        raise ModelError(
            f"'{table.name}' has {len(states):,} resulting states but needs {table.row_count:,}",
            results.span,
        )
    for state in states:
        if state not in positions:
            hint = near_miss(state, positions)
            raise ModelError(f"'{state}' is not a state of '{table.name}'", results.span, hint)
    chosen = np.array([positions[state] for state in states])
    rows = chosen[:, None] == np.arange(table.row_length)
    table.fill(rows.astype(np.float64).tobytes(), results.span)


def _fill_noisy_max(table: Conditional, node: Element) -> None:
    """Take the parameters, and put each parent's rows in the order of its states."""
    parameters = node.one("parameters", f"'{table.name}'")
    table.fill(parameters.numbers(f"the parameters of '{table.name}'"), parameters.span)
    if not table.parents:
        return
    element = node.one("strengths", f"'{table.name}'")
    strengths = np.frombuffer(element.numbers(f"the strengths of '{table.name}'"))
    sizes = [len(domain.states) for domain in table.parent_domains]
    order: list[int] = []
    for size, states in zip(
        sizes, np.split(strengths, np.cumsum(sizes[:-1], dtype=int)), strict=True
    ):
        if sorted(states.tolist()) != list(range(size)):
            raise ModelError(
                f"the strengths of '{table.name}' must number each parent's states once, from 0",
                element.span,
            )
        order += (len(order) + states.argsort()).tolist()
    rows = np.frombuffer(table.packed).reshape(-1, table.row_length)
    table.fill(rows[[*order, -1]].tobytes(), parameters.span)


def write(network: Network) -> Iterator[str]:
    from pgmlang.formats.networks import writing

    network = writing.as_bayesian(network, "XDSL", keep_noisy=True)
    writing.check_names(network, "XDSL", r"\s", "a space", of_states=False)
    names, title = [escape(name) for name in network.names], writing.title(network)
    yield '<?xml version="1.0" encoding="UTF-8"?>'
    yield f'<smile version="1.0" id="{title}" numsamples="10000">\n  <nodes>'
    for variable in writing.parents_first(network):  # GeNIe needs them in this order
        tag, parts = _definition(network, variable)
        yield f'    <{tag} id="{names[variable]}">'
        for label in network.labels(variable):
            yield f'      <state id="{escape(label)}" />'
        if parents := network.parents(variable):
            yield f"      <parents>{' '.join(names[parent] for parent in parents)}</parents>"
        for part, text in parts.items():
            yield f"      <{part}>{text}</{part}>"
        yield f"    </{tag}>"
    yield f'  </nodes>\n  <extensions>\n    <genie version="1.0" app="pgmlang" name="{title}">'
    for variable, (left, top) in writing.layout(network).items():
        yield f'      <node id="{names[variable]}">\n        <name>{names[variable]}</name>'
        yield '        <interior color="ffffff" />\n        <outline color="000000" />'
        yield '        <font color="000000" name="Arial" size="8" />'
        yield f"        <position>{left} {top} {left + 100} {top + 40}</position>\n      </node>"
    yield "    </genie>\n  </extensions>\n</smile>"


def _definition(network: Network, variable: int) -> tuple[str, dict[str, str]]:
    """A node's tag, and the text of each element that defines it."""
    rows, labels = network.rows(variable), network.labels(variable)
    if variable in network.noisy:
        from pgmlang.formats.networks.noisy_max import effects_of

        effects, leak = effects_of(network, variable)
        ranks = [(effect @ np.arange(len(leak))).argsort(kind="stable") for effect in effects]
        ranked = [effect[rank].ravel() for effect, rank in zip(effects, ranks, strict=True)]
        return "noisymax", {
            "strengths": " ".join(spell_numbers(rank.tolist()) for rank in ranks),
            "parameters": spell_numbers(np.concatenate([*ranked, leak]).tolist()),
        }
    listable = all(label.split() == [label] for label in labels)
    if variable in network.deterministic and listable:
        results = " ".join(labels[state] for state in rows.argmax(axis=1))
        return "deterministic", {"resultingstates": escape(results)}
    return "cpt", {"probabilities": spell_numbers(rows.ravel().tolist())}
