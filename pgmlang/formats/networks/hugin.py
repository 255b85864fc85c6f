"""Hugin's NET language, for networks of discrete chance nodes."""

import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from pgmlang.base.errors import ModelError
from pgmlang.base.files import read_text
from pgmlang.base.source import Source, Span
from pgmlang.formats.networks import words
from pgmlang.formats.networks.builder import Builder
from pgmlang.formats.networks.network import Network

_PUNCTUATION = r'\s(){}|=;,%"'
_NAME = rf"[^{_PUNCTUATION}]++"
_STRING_OR_COMMENT = re.compile(rf'({words.QUOTED}|"[\s\S]*)|%.*')
_HEADING = re.compile(r'\s*+([^{};"]*+)(\{?)')
_ATTRIBUTE = re.compile(rf'\s*+(?:({_NAME})\s*+=\s*+((?:[^;"{{}}=]++|{words.QUOTED})*+);|\}})')
_STATES = re.compile(rf"\((?:[\s,]*+{words.QUOTED})*+\s*\)\s*")
_FAMILY = re.compile(rf"potential\s*\(\s*({_NAME})\s*(?:\|([^()|]*))?\)", re.IGNORECASE)
_NOT_CHANCE = ("decision", "utility", "function", "continuous", "instance", "class", "temporal")
_BRACKETS = str.maketrans("(),", "   ")


def read(path: Path) -> Network:
    source = Source(str(path), read_text(path))
    text = source.text
    if "%" in text:
        text = _STRING_OR_COMMENT.sub(lambda found: found[1] or " " * len(found[0]), text)
    builder, potentials = Builder(source.name), []
    for heading, attributes in _blocks(source, text):
        *kind, name = text[heading.start : heading.end].split()
        if family := _FAMILY.fullmatch(text, heading.start, heading.end):
            potentials.append((family, heading, attributes))
        elif kind[-1:] and kind[-1].lower() == "node":
            builder.add_variable(name, _states(name, attributes, text), heading)
        elif kind or name.lower() != "net":
            raise ModelError(
                "expected 'net', 'node NAME' or 'potential ( CHILD | PARENTS )'", heading
            )
    for family, heading, attributes in potentials:
        name = family[1]
        table = builder.add_table(name, (family[2] or "").replace(",", " ").split(), heading)
        model = attributes.get("model_data")
        if model and text[model.start : model.end].translate(_BRACKETS).strip():
            raise ModelError(f"'{name}' is given by a Hugin expression, which is not read", model)
        if "data" not in attributes:
            raise ModelError(f"the potential of '{name}' has no 'data'", heading)
        data = attributes["data"]
        numbers = text[data.start : data.end].translate(_BRACKETS)
        table.fill(words.read_numbers(numbers, data, f"the table of '{name}'"), data)
    return builder.finish(rows_are_counts=True)


def _blocks(source: Source, text: str) -> Iterator[tuple[Span, dict[str, Span]]]:
    """Each block's heading, and the value of each of its attributes."""
    done, end = 0, len(text.rstrip())
    while done < end and (found := _HEADING.match(text, done)):
        heading = Span(source, found.start(1), found.start(1) + len(found[1].rstrip()))
        _refuse_other_nodes(found[1].split(), heading)
        if not found[1] or not found[2]:
            raise ModelError("expected a heading such as 'node NAME', and then '{'", heading)
        attributes: dict[str, Span] = {}
        done = found.end()
        while (found := _ATTRIBUTE.match(text, done)) and found[1]:
            key, value = found[1].lower(), Span(source, *found.span(2))
            if attributes.setdefault(key, value) is not value and key in ("states", "data"):
                raise ModelError(f"'{key}' stands twice in {heading.brief()}", value)
            done = found.end()
        if not found:
            if "}" not in text[done:]:
                raise ModelError("the file ends inside this block", heading)
            at = len(text) - len(text[done:].lstrip())
            if text[at : at + 10].lower() == "model_data":  # it holds a comparison
                message = f"{heading.brief()} is given by a Hugin expression, which is not read"
                raise ModelError(message, Span(source, at, at + 10))
            raise ModelError(
                f"expected 'name = value;' or '}}' in {heading.brief()}", Span(source, at, at + 1)
            )
        done = found.end()
        yield heading, attributes


def _refuse_other_nodes(heading: list[str], span: Span) -> None:
    if heading and not heading[0].lower().startswith("potential"):
        for word in heading[:-1]:
            if word.lower() in _NOT_CHANCE:
                raise ModelError(
                    f"'{heading[-1]}' is declared '{word}'; only discrete chance nodes are read",
                    span,
                )
        if set(map(str.lower, heading[:-2])) - {"discrete", "chance"}:
            raise ModelError("expected 'node NAME'", span)


def _states(name: str, attributes: dict[str, Span], text: str) -> list[str]:
    if "states" not in attributes:
        return []
    span = attributes["states"]
    if not _STATES.fullmatch(text, span.start, span.end):
        raise ModelError(f"expected the states of '{name}', each in quotes, in brackets", span)
    return [words.unquote(state) for state in re.findall(words.QUOTED, text[span.start : span.end])]


def write(network: Network) -> Iterator[str]:
    from pgmlang.formats.networks import writing

    network = writing.as_bayesian(network, "a .net file")
    fault = 'a space or one of ( ) { } | = ; , % "'
    writing.check_names(network, "a .net file", f"[{_PUNCTUATION}]", fault, of_states=False)
    places = writing.layout(network)
    top = max(down for _, down in places.values()) + 40  # Hugin's second axis points up
    yield "net\n{\n    node_size = (100 40);\n}"
    for variable, name in enumerate(network.names):
        across, down = places[variable]
        yield f"\nnode {name}\n{{"
        yield f"    states = ({' '.join(map(words.quote, network.labels(variable)))});"
        yield f"    position = ({across} {top - down});\n}}"
    for variable, name in enumerate(network.names):
        parents = " ".join(network.names[parent] for parent in network.parents(variable))
        yield f"\npotential ({name}{' | ' if parents else ''}{parents})\n{{\n    data ="
        yield from _nested_rows(network, variable)
        yield "}"


def _nested_rows(network: Network, variable: int) -> Iterator[str]:
    """A row to a line, in a pair of brackets for each axis, with its case as a comment."""
    parents = network.parents(variable)
    cases = product(*[list(enumerate(network.labels(parent))) for parent in parents])
    sizes, opening = network.sizes[parents].tolist(), len(parents)
    for case, row in zip(cases, network.rows(variable).tolist(), strict=True):
        closing = 0
        while closing < len(case) and case[-1 - closing][0] == sizes[-1 - closing] - 1:
            closing += 1
        line = f"{'(' * opening:>{len(parents) + 4}}( {words.spell_numbers(row)} ){')' * closing}"
        line += ";" if closing == len(parents) else ""
        yield f"{line}  % {', '.join(label for _, label in case)}" if case else line
        opening = closing
