"""XMLBIF: versions 0.3 and 0.2 are read, and 0.3 is written."""

from collections.abc import Iterator
from pathlib import Path

from pgmlang.base.errors import ModelError
from pgmlang.formats.networks.builder import Builder
from pgmlang.formats.networks.network import Network
from pgmlang.formats.networks.words import spell_numbers
from pgmlang.formats.networks.xml_tree import Element, escape, read_xml


def read(path: Path) -> Network:
    root = read_xml(path, "BIF")
    root.allow({"network", "property"}, "the file")
    network = root.one("network", "the file")
    network.allow({"name", "property", "variable", "definition", "probability"}, "the network")
    builder = Builder(str(path))
    for variable in network.all("variable"):
        _add_variable(builder, variable)
    for definition in network.all("definition", "probability"):
        name = definition.one("for", "this table").text
        title = f"the table of '{name}'"
        definition.allow({"for", "given", "table", "property"}, title)
        parents = [given.text for given in definition.all("given")]
        table = builder.add_table(name, parents, definition.span)
        numbers = definition.one("table", title)
        old = definition.tag == "probability" and root.attributes.get("version") != "0.3"
        table.fill(numbers.numbers(title), numbers.span, child_slowest=old)
    return builder.finish()


def _add_variable(builder: Builder, variable: Element) -> None:
    name = variable.one("name", "this variable").text
    kinds = [variable.attributes.get("type", "nature"), *[t.text for t in variable.all("type")]]
    for kind in kinds:
        if kind.lower() not in ("nature", "chance", "discrete"):
            raise ModelError(
                f"'{name}' is a {kind} node, and only discrete chance nodes are read", variable.span
            )
    variable.allow({"name", "type", "outcome", "value", "property"}, f"'{name}'")
    states = [state.text for state in variable.all("outcome", "value")]
    builder.add_variable(name, states, variable.span)


def write(network: Network) -> Iterator[str]:
    from pgmlang.formats.networks import writing

    network = writing.as_bayesian(network, "XMLBIF")
    writing.check_names(network, "XMLBIF", r"^\s|\s$", "a space at one end")
    names, places = [escape(name) for name in network.names], writing.layout(network)
    yield '<?xml version="1.0" encoding="UTF-8"?>\n<BIF VERSION="0.3">\n<NETWORK>'
    yield f"  <NAME>{writing.title(network)}</NAME>"
    for variable, name in enumerate(names):
        yield f'  <VARIABLE TYPE="nature">\n    <NAME>{name}</NAME>'
        for label in network.labels(variable):
            yield f"    <OUTCOME>{escape(label)}</OUTCOME>"
        yield f"    <PROPERTY>position = {places[variable]}</PROPERTY>\n  </VARIABLE>"
    for variable, name in enumerate(names):
        yield f"  <DEFINITION>\n    <FOR>{name}</FOR>"
        for parent in network.parents(variable):
            yield f"    <GIVEN>{names[parent]}</GIVEN>"
        yield "    <TABLE>"
        for row in network.rows(variable).tolist():
            yield f"      {spell_numbers(row)}"
        yield "    </TABLE>\n  </DEFINITION>"
    yield "</NETWORK>\n</BIF>"
