"""Statements, each of which can write itself and add itself to a `World`."""

import itertools
import random
import re
from collections.abc import Callable
from dataclasses import dataclass

from tests.finite.world import log

WORDS = "low", "mid", "high", "extra", "far"
NUMERALS = "2", "10", "1", "0", "-1"
SORTED_NUMERALS = "-1", "2", "10", "10.5", "33"
ODD_LABELS = "12+", "é", "a b", "true ", "if"


@dataclass
class Style:
    """Ways to write one program."""

    labels: tuple = WORDS
    unrolled: bool = False
    order: random.Random | None = None

    def label(self, kind_name, number):
        return self.labels[number] + (f"_{kind_name}" if self.labels is WORDS else "")

    def finish(self, text):
        quote = "" if self.labels is WORDS else '"'
        text = re.sub(r"«(\w+):(\d)»", lambda m: quote + self.label(m[1], int(m[2])) + quote, text)
        return text.replace("⟦", "").replace("⟧", "")

    def block(self, statements):
        parts = [statement.write(self) for statement in statements]
        if self.order:
            self.order.shuffle(parts)
        return "\n".join(parts)


@dataclass
class Statement:
    text: str
    run: Callable = lambda world: None

    def write(self, style):
        return self.text


@dataclass
class TypeDeclaration:
    """An open type takes its labels from data, which it sorts."""

    kind: object
    is_open: bool

    def write(self, style):
        name, labels = self.kind.text, list(map(self.kind.spell, self.kind.values))
        if not self.is_open or style.labels is not SORTED_NUMERALS:
            return f"type {name} = {{{', '.join(labels)}}}"
        cells = f"data all_{name}[{len(labels)}]: {name} = [{', '.join(labels[::-1])}]"
        return f"type {name}\n{cells}\nrequire len(all_{name}) > 0"


def key_of(variable, indices, world):
    return variable.name, *(int(index(world)) for index in indices)


def draw(variable, indices, law, target=None):
    return Statement(
        f"{target or variable.at(*indices)} ~ {law}",
        lambda w: w.draw(key_of(variable, indices, w), variable.kind, law(w)),
    )


def define(variable, indices, term, target=None):
    return Statement(
        f"{target or variable.at(*indices)} = {term}",
        lambda w: w.define(key_of(variable, indices, w), term(w)),
    )


def energy(term):
    return Statement(f"energy {term}", lambda w: w.weigh(-term(w)))


def factor(log_weight):
    return Statement(f"factor {log_weight}", lambda w: w.weigh(log_weight(w)))


def require(test):
    return Statement(f"require {test}", lambda w: w.weigh(log(test(w))))


@dataclass
class Plate:
    """`rows` lists the values of `indices` that the head yields."""

    head: str
    indices: list
    rows: list
    body: list
    local_names: tuple = ()
    is_time: bool = False

    def run(self, world):
        for row in self.rows:
            world.update(zip((index.text[1:-1] for index in self.indices), row, strict=True))
            world.time = row[0] if self.is_time else world.time
            for statement in self.body:
                statement.run(world)

    def write(self, style):
        body = style.block(self.body)
        if not style.unrolled or not self.rows:
            return f"for {self.head} {{\n{body}\n}}"
        copies = []
        for number, row in enumerate(self.rows):
            copy = body
            for index, value in zip(self.indices, row, strict=True):
                copy = copy.replace(index.text, f"({index.kind.spell(value)})")
            for name in self.local_names:
                copy = copy.replace(f"⟦{name}⟧", f"{name}_{number}")
            copies.append(copy)
        return "\n".join(copies)


def plate_over(indices, body, local_names=()):
    head = ", ".join(f"{index} in {index.kind.text}" for index in indices)
    rows = list(itertools.product(*(index.kind.values for index in indices)))
    return Plate(head, indices, rows, body, local_names)


@dataclass
class Branch:
    test: Callable
    yes: list
    no: list

    def run(self, world):
        for statement in self.yes if self.test(world) else self.no:
            statement.run(world)

    def write(self, style):
        otherwise = f" else {{\n{style.block(self.no)}\n}}" if self.no else ""
        return f"if {self.test} {{\n{style.block(self.yes)}\n}}{otherwise}"
