"""Random linear terms in many spellings, each as text and as coefficients.

In a text, § is the index of the plate. A meaning takes the switches' setting and that index.
"""

import random
from collections.abc import Callable
from dataclasses import dataclass

HELPERS = "def times(p, q) = p * q"


@dataclass
class Piece:
    text: str
    meaning: Callable


def literal(value):
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    return "NA" if value is None else repr(value)


class Terms:
    """Knows the names so far. An element's key is its name and its indices."""

    def __init__(self, seed):
        self.random = draw = random.Random(seed)
        self.sequence, self.size = draw.random() < 0.4, draw.randint(2, 4)
        self.scales = draw.choice(["plain", "plain", "plain", "units", "offset", "mixed"])
        self.unit = 10.0 ** draw.randint(-8, 8) if self.scales == "units" else 1.0
        self.offset = 10.0 ** draw.randint(3, 9) if self.scales == "offset" else self.unit
        self.least_power = -(seed % 9)  # so that sds differ by no more than the docs allow
        self.lines, self.count = [HELPERS, f"data N: int = {self.size}"], 0
        self.scalars, self.arrays, self.vectors, self.tracks = [], [], [], []
        self.switches = {}  # key: (number of states, probabilities given a setting)

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def coefficient(self):
        draw = self.random
        return draw.choice([1.0, -1.0, 0.5, round(draw.uniform(-1.5, 1.5), 2) or 2.0])

    def sd(self):
        extreme = self.scales == "mixed" and self.random.random() < 0.4
        power = self.random.randint(-8, 8) if extreme else 0
        power = min(max(power, self.least_power), self.least_power + 8)
        return round(self.random.uniform(0.3, 2), 2) * self.unit * 10.0**power

    def constant(self):
        return round(self.random.gauss(0, 1), 2) * self.random.choice([self.unit, self.offset])

    def column(self, values, kind="real"):
        name = self.name("k")
        self.lines.append(f"data {name}[N]: {kind} = {literal(values)}")
        return Piece(f"{name}[§]", lambda s, i: values[i])

    def switch(self, plated):
        """One that may be read here, if there is any and the dice say so."""
        keys = [k for k in self.switches if len(k) == 1 or (plated and k[1] == 0)]
        if not keys or self.random.random() < 0.55:
            return None
        name, *indexed = self.random.choice(keys)
        if indexed:
            return Piece(f"{name}[§]", lambda s, i: s[name, i])
        if self.switches[name,][0] == 2:
            return Piece(name, lambda s, i: s[name,])
        return Piece(f"({name} == 1)", lambda s, i: s[name,] == 1)

    def number(self, make, plated):
        """A literal, a column of data, or a choice by a switch."""
        one, two = make(), make()
        if test := self.switch(plated):
            forms = "(if {0} then {1!r} else {2!r})", "(match {0} {{ true => {1!r}, _ => {2!r} }})"
            text = self.random.choice(forms).format(test.text, one, two)
            return Piece(text, lambda s, i: one if test.meaning(s, i) else two)
        if plated and self.random.random() < 0.25:
            return self.column([make() for _ in range(self.size)])
        return Piece(f"({one!r})", lambda s, i: one)

    def index(self, plated):
        draw, size = self.random, self.size
        if plated and (self.sequence or draw.random() < 0.5):
            return Piece("§", lambda s, i: i)
        if plated and draw.random() < 0.5:
            return self.column([draw.randrange(size) for _ in range(size)], "0..<N")
        if plated and draw.random() < 0.5:
            return Piece("N - 1 - §", lambda s, i: size - 1 - i)
        return self.place(size, plated)

    def place(self, size, plated):
        at = self.random.randrange(size)
        if test := self.switch(plated):
            text = f"if {test.text} then {at} else 0"
            return Piece(text, lambda s, i: at if test.meaning(s, i) else 0)
        return Piece(str(at), lambda s, i: at)

    def atom(self, plated):
        """Some elements, added up."""
        timed = self.arrays + self.tracks if plated or not self.sequence else []
        if not (names := self.scalars + self.vectors + 2 * timed):
            return None
        name, size = self.random.choice(names), self.size
        if name in self.scalars:
            return Piece(name, lambda s, i: [(name,)])
        if name in self.arrays and not self.sequence and self.random.random() < 0.2:
            forms = "sum({0})", "sum([{0}[j] for j in 0..<N])", "(ones(N) @ {0})", "sum({0}[::-1])"
            text = self.random.choice(forms).format(name)
            return Piece(text, lambda s, i: [(name, j) for j in range(size)])
        indices = [] if name in self.vectors else [self.index(plated)]
        indices += [] if name in self.arrays else [self.place(2, plated)]
        text = f"{name}[{', '.join(index.text for index in indices)}]"
        return Piece(text, lambda s, i: [(name, *(index.meaning(s, i) for index in indices))])

    def product(self, atom, plated):
        factor = self.number(self.coefficient, plated)
        forms = (
            *("{c} * {x}", "{x} * {c}", "{x} / (1 / {c})", "times({c}, {x})", "(-(-{x}) * {c})"),
            *(
                "({x} + {x}) * {c} / 2",
                "[{c}, 0] @ [{x}, {x}]",
                "sum([{c} * {x} / 4, 0.75 * {c} * {x}])",
            ),
        )
        text = self.random.choice(forms).format(c=factor.text, x=atom.text)
        on = self.switch(plated) if self.random.random() < 0.4 else None
        if on:
            text = self.random.choice(["{0} * ({1})", "(if {0} then {1} else 0)"]).format(
                on.text, text
            )

        def meaning(s, i):
            keys = atom.meaning(s, i) if not on or on.meaning(s, i) else []
            return [(factor.meaning(s, i), key) for key in keys]

        return Piece(text, meaning)

    def term(self, plated=False, atoms=(), least=0):
        """Its meaning is a list of coefficients with their keys, None being the constant's."""
        found = [self.atom(plated) for _ in range(self.random.randint(least, 2))]
        parts = [self.product(atom, plated) for atom in (*atoms, *found) if atom]
        if not parts or self.random.random() < 0.5:
            level = self.number(self.constant, plated)
            parts.append(Piece(level.text, lambda s, i: [(level.meaning(s, i), None)]))
        self.random.shuffle(parts)
        text = " + ".join(part.text for part in parts)
        return Piece(text, lambda s, i: [pair for part in parts for pair in part.meaning(s, i)])
