"""XML as a tree whose elements know their place in the file.

Nothing is fetched, and a file that declares an entity is refused, so none is ever expanded.
"""

import codecs
import re
from collections.abc import Collection
from itertools import accumulate
from pathlib import Path
from xml.parsers import expat

from pgmlang.base.errors import DataError, ModelError
from pgmlang.base.files import read_bytes
from pgmlang.base.source import Source, Span
from pgmlang.formats.networks.words import read_numbers

MAX_DEPTH = 100


class Element:
    """An element. Its tag and the names of its attributes are in lower case."""

    __slots__ = ("attributes", "children", "end", "pieces", "span", "tag")

    def __init__(self, tag: str, attributes: dict[str, str], span: Span) -> None:
        self.tag = tag.lower()
        self.attributes = {key.lower(): value for key, value in attributes.items()}
        self.span = span
        self.end = span.end
        self.children: list[Element] = []
        self.pieces: list[str] = []

    @property
    def text(self) -> str:
        self.allow((), self.span.text + ">")
        return "".join(self.pieces).strip()

    def all(self, *tags: str) -> list["Element"]:
        return [child for child in self.children if child.tag in tags]

    def one(self, tag: str, owner: str) -> "Element":
        found = self.all(tag)
        if len(found) != 1:
            shown = tag.upper() if self.span.text.isupper() else tag
            raise ModelError(f"{owner} needs one <{shown}> but has {len(found)}", self.span)
        return found[0]

    def allow(self, tags: Collection[str], owner: str) -> None:
        """Refuse a child with any other tag, since it might change the network's meaning."""
        for child in self.children:
            if child.tag not in tags:
                raise ModelError(f"{child.span.text}> in {owner} is not read", child.span)

    def numbers(self, title: str) -> bytes:
        return read_numbers(self.text, Span(self.span.source, self.span.end, self.end), title)


def read_xml(path: Path, root_tag: str) -> Element:
    """The root of a file."""
    source = Source(str(path), _decode(path))
    # The declaration has been used, and old files spell it in a way that XML forbids.
    text = re.sub(r"(?i)\A\s*<\?xml\b[^>]*>", lambda m: re.sub(".", " ", m[0]), source.text)
    line_starts = list(accumulate((len(line) + 1 for line in text.split("\n")), initial=0))
    parser = expat.ParserCreate()
    path_to_here = [Element("", {}, Span(source, 0, 0))]

    def here(length: int = 1) -> Span:
        start = line_starts[parser.CurrentLineNumber - 1] + parser.CurrentColumnNumber
        return Span(source, start, start + length)

    def enter(tag: str, attributes: dict[str, str]) -> None:
        if len(path_to_here) > MAX_DEPTH:
            raise ModelError(f"elements are nested more than {MAX_DEPTH} deep", here())
        element = Element(tag, attributes, here(len(tag) + 1))
        path_to_here[-1].children.append(element)
        path_to_here.append(element)

    def leave(tag: str) -> None:
        path_to_here.pop().end = here().start

    def refuse_entity(name: str, *details: object) -> None:
        raise ModelError(f"the XML entity '{name}' is not read", here(), "write its text out")

    parser.buffer_text = parser.specified_attributes = True
    parser.StartElementHandler, parser.EndElementHandler = enter, leave
    parser.CharacterDataHandler = lambda piece: path_to_here[-1].pieces.append(piece)
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(text, True)
    except expat.ExpatError as error:
        fault = f"this is not well-formed XML: {expat.ErrorString(error.code)}"
        if path_to_here[1:] and ">" not in text[here().start :]:
            fault = f"the file ends inside {path_to_here[-1].span.text}>"
        raise ModelError(fault, here()) from None
    root = path_to_here[0].children[0]
    if root.tag != root_tag.lower():
        suffix = {"smile": ".xdsl", "bif": ".xmlbif"}.get(root.tag)
        hint = f"end the name of this file in {suffix}" if suffix else None
        raise ModelError(f"expected <{root_tag}>, found {root.span.text}>", root.span, hint)
    return root


def _decode(path: Path) -> str:
    """A file's text, in the encoding that XML's rules give it."""
    contents = read_bytes(path)
    declared = re.match(rb"""(?i)\s*<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""", contents)
    encoding = declared[1].decode() if declared else "UTF-8"
    if contents.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "UTF-16"
    try:
        text = contents.decode(encoding).removeprefix("\ufeff")
        text.encode()  # some codecs let half a surrogate pair through
    except (LookupError, UnicodeError):
        raise DataError(
            f"{path} cannot be read as {encoding}",
            hint='save it as UTF-8, starting with <?xml version="1.0" encoding="UTF-8"?>',
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def escape(text: str) -> str:
    """Text as it may stand in an element, or in an attribute between double quotes."""
    for char, entity in ("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ('"', "&quot;"):
        text = text.replace(char, entity)
    return text
