"""The model files of the UAI inference competitions."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from pgmlang.base.arrays import Floats, Ints, ranges, starts_of
from pgmlang.base.errors import ModelError
from pgmlang.base.files import read_text
from pgmlang.base.source import Source, Span
from pgmlang.formats.networks import checks, words
from pgmlang.formats.networks.network import MAX_ENTRIES, MAX_SCOPE, ROUNDING_TOLERANCE, Network
from pgmlang.graph.domain import Domain
from pgmlang.graph.tables import Scopes

_KINDS = {"BAYES": "directed", "MARKOV": "markov"}


class Numbers:
    """A file of nothing but numbers, comments and, if `headed`, a first word."""

    def __init__(self, path: Path, headed: bool) -> None:
        self.source = Source(str(path), read_text(path))
        text = self.source.text
        if "#" in text:
            text = re.sub(r"#.*", lambda comment: " " * len(comment[0]), text)
        self._text, self._start, self.heading = text, 0, ""
        if headed:
            self.heading = "".join(text.split(maxsplit=1)[:1])
            at = text.find(self.heading)
            self._start = at + len(self.heading)
            if self.heading.upper() not in _KINDS:
                span = Span(self.source, at, self._start)
                raise ModelError("a UAI model starts with BAYES or MARKOV", span)
        span = Span(self.source, self._start, len(text))
        self.values = np.frombuffer(words.read_numbers(text[self._start :], span, "this file"))

    def span(self, position: int) -> Span:
        """Where a number stands, or the last one if the file is shorter."""
        numbers = re.compile(r"\S+").finditer(self._text, self._start)
        found = next(islice(numbers, max(0, min(position, len(self.values) - 1)), None), None)
        return Span(self.source, *(found.span() if found else (0, self._start)))

    def whole(self, positions: Ints, what: str, low: int, high: int) -> Ints:
        """The numbers at some ascending positions, each an integer from `low` to `high`."""
        if len(positions) and positions[-1] >= len(self.values):
            raise self.cut_short(what)
        found = self.values[positions]
        allowed = (found >= low) & (found <= high) & (found == np.floor(found))
        if not allowed.all():
            raise ModelError(
                f"{what} must be a whole number from {low} to {high:,}",
                self.span(positions[allowed.argmin()]),
            )
        return found.astype(np.int64)

    def count(self, position: int, what: str) -> int:
        """A number of things that each need at least one of the numbers after it."""
        if position < len(self.values) <= position + self.values[position] < np.inf:
            raise ModelError(
                f"the file is too short for {self.values[position]:,.15g} {what}",
                self.span(position),
            )
        return int(self.whole(np.array([position]), f"the number of {what}", 0, MAX_ENTRIES)[0])

    def cut_short(self, what: str) -> ModelError:
        return ModelError(f"the file ends before {what}", self.span(len(self.values)))


def read(path: Path) -> Network:
    numbers = Numbers(path, headed=True)
    count = numbers.count(0, "variables")
    if not count:
        raise ModelError("the model has no variables", numbers.span(0))
    sizes = numbers.whole(np.arange(1, count + 1), "a variable's number of states", 1, MAX_ENTRIES)
    checks.check_size("the number of states", 0, sizes.sum(), Span(numbers.source, 0, 0))
    scopes, position = _read_scopes(numbers, count)
    heads, start, values = _read_tables(numbers, position, scopes.entries(sizes))
    domains = {size: Domain("integers", range(size)) for size in set(sizes.tolist())}
    network = Network(
        str(path),
        _KINDS[numbers.heading.upper()],
        [f"x{variable}" for variable in range(count)],
        [domains[size] for size in sizes.tolist()],
        scopes,
        start,
        values,
    )
    checks.check_weights(network, lambda table: numbers.span(heads[table]))
    return network


def _read_scopes(numbers: Numbers, variables: int) -> tuple[Scopes, int]:
    """The scopes, and the position of the number after them."""
    position, found = variables + 2, []
    values = numbers.values.data
    for _ in range(numbers.count(variables + 1, "tables")):
        found.append(position)
        if position >= len(values) or not 0 <= values[position] <= MAX_SCOPE:
            break  # `whole` says which
        position += int(values[position]) + 1
    heads = np.array(found, np.int64)
    lengths = numbers.whole(heads, "a table's number of variables", 0, MAX_SCOPE)
    elements = numbers.whole(ranges(heads + 1, lengths), "a table's variable", 0, variables - 1)
    scopes = Scopes(starts_of(lengths), elements)
    pairs = np.sort(scopes.owners * variables + elements)
    repeated = pairs[1:][pairs[1:] == pairs[:-1]]
    if len(repeated):
        table, variable = divmod(repeated[0], variables)
        raise ModelError(f"this table is over x{variable} twice", numbers.span(heads[table]))
    return scopes, position


def _read_tables(numbers: Numbers, position: int, entries: Floats) -> tuple[Ints, Ints, Floats]:
    """The position of each table's count, where its values start, and all the values."""
    values = numbers.values
    lengths = np.minimum(entries, len(values)).astype(np.int64)
    bounds = position + starts_of(lengths + 1)
    heads = bounds[:-1]
    present = heads[heads < len(values)]
    wrong = np.flatnonzero(values[present] != entries[: len(present)])
    if len(wrong):
        table = wrong[0]
        raise ModelError(
            f"expected {entries[table]:.15g}, the number of entries in table {table + 1}",
            numbers.span(heads[table]),
            "the table before it may have too many or too few numbers" if table else None,
        )
    if bounds[-1] > len(values):
        table = np.searchsorted(bounds, len(values), side="right")
        raise numbers.cut_short(f"the end of table {table} of {len(heads)}")
    if bounds[-1] < len(values):
        raise ModelError("there are numbers after the last table", numbers.span(bounds[-1]))
    checks.check_size("this file", 0, lengths.sum(), Span(numbers.source, 0, 0))
    return heads, starts_of(lengths), np.delete(values[position:], heads - position)


def write(network: Network) -> Iterator[str]:
    from pgmlang.formats.networks import writing

    if network.kind == "bayesian":  # readers use the rows as they stand
        network = writing.as_bayesian(network, "UAI").normalised(ROUNDING_TOLERANCE / 100)
    scopes, tables = network.unpacked()
    yield "MARKOV" if network.kind == "markov" else "BAYES"
    yield str(len(network.names))
    yield words.spell_numbers(network.sizes.tolist())
    yield str(len(scopes))
    for scope in scopes:
        yield words.spell_numbers([len(scope), *scope])
    for table in tables:
        yield f"\n{table.size}"
        for row in table.tolist():
            yield f" {words.spell_numbers(row)}"
    yield from _legend(network)


def _legend(network: Network) -> Iterator[str]:
    """UAI has no names, so comments keep them. They come last, where solvers no longer read."""
    for variable, name in enumerate(network.names):
        states = network.domains[variable].states
        if name != f"x{variable}" or states != range(len(states)):
            yield f"# x{variable} is {name!r} with the states {network.labels(variable)}"
