"""BIF 0.15.

The reader first rewrites comments, properties and quotes in place, so that string methods can cut
up the rest and every offset still points into the user's file.
"""

import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from struct import Struct
from struct import error as WrongLength

from pgmlang.base.errors import ModelError, near_miss
from pgmlang.base.files import read_text
from pgmlang.base.source import Source, Span
from pgmlang.formats.networks import words
from pgmlang.formats.networks.builder import FLOAT_BYTES, Builder, Conditional
from pgmlang.formats.networks.network import Network

# Inside quotes these become lone surrogates, which no decoded file holds.
_SEPARATORS = (
    "(){}[]|,; \t\n\v\f\r\x1c\x1d\x1e\x1f\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000"
    + "".join(map(chr, range(0x2000, 0x200B)))
)
_HIDE = {ord(char): 0xD800 + code for code, char in enumerate(_SEPARATORS)}
_SHOW = {hidden: char for char, hidden in _HIDE.items()}
_EMPTY_NAME = "\udfff"
_DEFAULT_ROW = -1
_NOTE = rf'{words.QUOTED}|//[^\n]*|/\*[\s\S]*?\*/|property\b|"|/\*'
_PROPERTY = rf'property(?:[^;"]++|{words.QUOTED})*+;'


def read(path: Path) -> Network:
    return _Reader(Source(str(path), read_text(path))).read()


def write(network: Network) -> Iterator[str]:
    from pgmlang.formats.networks import writing

    network = writing.as_bayesian(network, "BIF")
    names = [_spell(name) for name in network.names]
    labels = [[_spell(label) for label in network.labels(v)] for v in range(len(names))]
    yield f"network {writing.title(network)} {{\n}}"
    for name, states in zip(names, labels, strict=True):
        yield f"variable {name} {{"
        yield f"  type discrete [ {len(states)} ] {{ {', '.join(states)} }};\n}}"
    for variable, name in enumerate(names):
        parents = network.parents(variable)
        given = f" | {', '.join(names[parent] for parent in parents)}" if parents else ""
        yield f"probability ( {name}{given} ) {{"
        cases = product(*[labels[parent] for parent in parents])
        for case, row in zip(cases, network.rows(variable).tolist(), strict=True):
            label = f"({', '.join(case)})" if parents else "table"
            yield f"  {label} {words.spell_numbers(row, ', ')};"
        yield "}"


def _spell(name: str) -> str:
    bare = re.fullmatch(r"[\w<>=+\-./]+", name) and not re.search(r"//|property\b", name)
    return name if bare else words.quote(name)


def _names(text: str) -> list[str]:
    if text.isascii():
        return text.split()
    return [word.translate(_SHOW).replace(_EMPTY_NAME, "") for word in text.split()]


class _Reader:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.builder = Builder(source.name)
        self.gates: list[Span] = []  # each `property function ...`
        self.text = "".join(self._without_notes()).replace(",", " ")
        # Real networks repeat their rows and their labels many times over.
        self.packed_rows: dict[int, dict[str, bytes]] = {}
        self.row_numbers: dict[tuple[int, ...], dict[str, int]] = {}

    def read(self) -> Network:
        blocks = []
        for keyword, head, body in self._blocks():
            if keyword == "variable":
                self._variable(head, body)
            elif keyword == "probability":
                blocks.append((head, body))
            elif self._at(body).replace(";", "").strip():
                raise ModelError("a network block may hold only properties", self._trimmed(body))
        tables = [(self._table(head, body), body) for head, body in blocks]
        for table, body in tables:
            self._fill(table, body)
        return self.builder.finish()

    def _without_notes(self) -> Iterator[str]:
        text, done = self.source.text, 0
        if '"' in text or "/" in text or "property" in text:
            find_note, before = re.compile(_NOTE).search, ""
            while found := find_note(text, done):
                plain, note = text[done : found.start()], found[0]
                before = (before + "".join(plain.rstrip()[-80:].split()))[-2:]
                span = Span(self.source, *found.span())
                if note in ('"', "/*"):
                    raise ModelError(f"this {note} is never closed", span)
                if note[0] == "/":
                    note = " " * len(note)
                elif note[0] == '"':
                    hidden = words.unquote(note).translate(_HIDE) or _EMPTY_NAME
                    note, before = f" {hidden}".ljust(len(note)), "name"
                elif before.endswith(("{", "}", ";")) and before != "]{":
                    note = " " * self._property_length(span)
                else:
                    before = "name"
                yield plain + note
                done = span.start + len(note)
        yield text[done:]

    def _property_length(self, keyword: Span) -> int:
        found = re.compile(_PROPERTY).match(self.source.text, keyword.start)
        if not found:
            raise ModelError("this property does not end in ';'", keyword)
        if re.match(r'property[\s"]+function[\s="]+(max|or|noisy)', found[0], re.IGNORECASE):
            self.gates.append(Span(self.source, *found.span()))
        return len(found[0])

    def _blocks(self) -> Iterator[tuple[str, Span, Span]]:
        """Each block's keyword, the rest of its heading, and what its braces hold."""
        text, done = self.text, 0
        while True:
            opening = text.find("{", done)
            heading = text[done : opening if opening >= 0 else None].lstrip("; \t\n")
            if opening < 0 and not heading.strip():
                return
            end = opening if opening >= 0 else len(text)
            start = end - len(heading.lstrip())
            word = "".join(heading.partition("(")[0].split(maxsplit=1)[:1])
            keyword = word.lower()
            if keyword not in ("network", "variable", "probability"):
                raise ModelError(
                    "expected 'network', 'variable' or 'probability'",
                    Span(self.source, start, start + len(word)),
                    "end the name of an XMLBIF file in .xmlbif" if word[:1] == "<" else None,
                )
            head = Span(self.source, start + len(word), end)
            closing = text.find("}", end)
            if keyword == "variable" and text.find("{", end + 1, closing) >= 0:
                closing = text.find("}", closing + 1) if closing >= 0 else closing
            if closing < 0:
                raise ModelError(f"the file ends inside this {keyword} block", self._trimmed(head))
            yield keyword, head, Span(self.source, end + 1, closing)
            done = closing + 1

    def _variable(self, head: Span, body: Span) -> None:
        span, names = self._trimmed(head), _names(self._at(head))
        if len(names) != 1:
            raise ModelError("expected one name", span, "put a name with spaces in quotes")
        kind, _, rest = self._at(body).partition("[")
        count, _, rest = rest.partition("]")
        gap, _, rest = rest.partition("{")
        listed, closed, rest = rest.partition("}")
        if (
            kind.lower().split() != ["type", "discrete"]
            or not closed
            or (gap + rest).strip("; \t\n")
        ):
            raise ModelError(
                f"expected 'type discrete [ n ] {{ states }};' and properties for '{names[0]}'",
                self._trimmed(body),
            )
        states = _names(listed)
        if count.strip() != str(len(states)):
            raise ModelError(
                f"'{names[0]}' lists {len(states)} states, not {' '.join(_names(count[:20]))}",
                self._trimmed(body),
                "put a state with spaces or commas in quotes",
            )
        self.builder.add_variable(names[0], states, span)

    def _table(self, head: Span, body: Span) -> Conditional:
        span = self._trimmed(head)
        heading = self._at(span)
        children, bar, parents = heading[1:-1].partition("|")
        names = _names(children)
        if heading[:1] + heading[-1:] != "()" or not names or (bar and len(names) > 1):
            raise ModelError("expected '( child | parents )'", span)
        if self.gates and self.gates[0].start < body.end:
            raise ModelError(
                f"'{names[0]}' is given by a function such as noisy-MAX, which BIF does not define",
                self.gates[0],
                "save the network with full tables, or as .xdsl",
            )
        return self.builder.add_table(names[0], names[1:] + _names(parents), span)

    def _fill(self, table: Conditional, body: Span) -> None:
        text, layout = self._at(body), Struct(f"{table.row_length}d")
        row_numbers = self._known_labels(table, text)
        packed_rows = self.packed_rows.setdefault(table.row_length, {})
        rows: dict[int, bytes] = {}
        end = body.start - 1
        for statement in text.split(";"):
            start, end = end + 1, end + 1 + len(statement)
            label, closed, numbers = statement.partition(")")
            if closed:
                row = row_numbers.get(label)
                if row is None:
                    row = row_numbers[label] = self._row_number(table, label, start)
            elif not statement.strip():
                continue
            else:
                keyword, row = statement.split(maxsplit=1)[0], _DEFAULT_ROW
                numbers = statement.lstrip()[len(keyword) :]
                if keyword.lower() == "table":
                    self._whole_table(table, Span(self.source, end - len(numbers), end))
                    continue
                if keyword.lower() != "default":
                    raise self._fault("expected 'table', 'default' or a row", table, start, end)
            if row in rows:
                raise self._fault("this row stands twice", table, start, end)
            packed = packed_rows.get(numbers)
            if packed is None:
                try:
                    packed = packed_rows[numbers] = layout.pack(*map(float, numbers.split()))
                except (ValueError, WrongLength):
                    raise self._row_fault(table, numbers, end) from None
                if "_" in numbers:  # Python alone reads 1_0 as ten
                    raise self._row_fault(table, numbers, end)
            rows[row] = packed
        self._join_rows(table, rows)

    def _known_labels(self, table: Conditional, body: str) -> dict[str, int]:
        """Row numbers by the text before `)`. They start as the way that most programs write."""
        key = tuple(map(id, table.parent_domains))
        if key not in self.row_numbers:
            self.row_numbers[key] = {}
            indent = body.partition("(")[0]
            states = [list(map(str, domain.states)) for domain in table.parent_domains]
            longest = len(indent) + sum(max(map(len, labels)) for labels in states)
            unquoted = self.text.isascii()
            if indent.isspace() and unquoted and table.row_count * longest <= 4 * len(body):
                labels = [f"{indent}({'  '.join(case)}" for case in product(*states)]
                self.row_numbers[key] = dict(zip(labels, range(table.row_count), strict=True))
        return self.row_numbers[key]

    def _row_fault(self, table: Conditional, numbers: str, end: int) -> ModelError:
        span = Span(self.source, end - len(numbers), end)
        found = len(self._numbers(table, span)) // FLOAT_BYTES
        fault = f"expected {table.row_length} numbers, found {found},"
        return self._fault(fault, table, span.start, end)

    def _join_rows(self, table: Conditional, rows: dict[int, bytes]) -> None:
        default = rows.pop(_DEFAULT_ROW, b"")
        if table.packed:
            if rows:
                raise ModelError(f"'{table.name}' has both a 'table' and rows", table.span)
            return
        if not default and len(rows) < table.row_count:
            row = next(row for row in range(table.row_count) if row not in rows)
            labels: list[str] = []
            for domain in reversed(table.parent_domains):
                row, state = divmod(row, len(domain.states))
                labels.insert(0, str(domain.states[state]))
            lacks = f"the row ({', '.join(labels)})" if labels else "its numbers"
            raise ModelError(f"the table of '{table.name}' lacks {lacks}", table.span)
        table.packed = b"".join([rows.get(row, default) for row in range(table.row_count)])

    def _whole_table(self, table: Conditional, span: Span) -> None:
        if table.packed:
            raise self._fault("'table' stands twice", table, span.start, span.end)
        table.fill(self._numbers(table, span), table.span, child_slowest=True)

    def _numbers(self, table: Conditional, span: Span) -> bytes:
        text = self._at(span).translate(_SHOW)
        return words.read_numbers(text, span, f"the table of '{table.name}'")

    def _row_number(self, table: Conditional, label: str, start: int) -> int:
        before, opened, inside = label.partition("(")
        states, end = _names(inside), start + len(label) + 1
        if not opened or before.strip() or len(states) != len(table.parents):
            fault = f"expected a state for each of {len(table.parents)} parents, in brackets,"
            raise self._fault(fault, table, start, end)
        row = 0
        for state, domain in zip(states, table.parent_domains, strict=True):
            if state not in domain.positions:
                error = self._fault(f"'{state}' is not a state of its parent", table, start, end)
                error.hint = near_miss(state, domain.states)
                raise error
            row = row * len(domain.states) + domain.positions[state]
        return row

    def _fault(self, fault: str, table: Conditional, start: int, end: int) -> ModelError:
        span = self._trimmed(Span(self.source, start, end))
        return ModelError(f"{fault} in the table of '{table.name}'", span)

    def _at(self, span: Span) -> str:
        return self.text[span.start : span.end]

    def _trimmed(self, span: Span) -> Span:
        text = self._at(span).lstrip()
        start = span.end - len(text)
        return Span(self.source, start, start + len(text.rstrip()))
