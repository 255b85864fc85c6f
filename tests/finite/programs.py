"""A random program under construction: its names, types, data and statements."""

import itertools
import math
import re

import numpy as np

from tests.finite.reals import Scope
from tests.finite.statements import Statement, TypeDeclaration
from tests.finite.world import BOOL, MOST_STATES, Kind, Variable, World, positions

MODULES = {
    "logic": r"\b(nand|nor|xor|implies|at_least|exactly|majority|unreliable)\(",
    "noisy": r"\bnoisy_\w+\(",
    "grids": r"\b(ising|potts)\(",
    "codes": r"\b(parity_checks|binary_symmetric_channel)\(",
    "markov": r"\b(markov_chain|hmm)\(",
    "mixtures": r"\w_mixture\(",
}


class Program:
    def __init__(self, random, most_states):
        self.random = random
        self.room = most_states  # by how much the number of joint states may still be multiplied
        self.is_large = most_states > MOST_STATES
        self.has_zeros = random.random() < 0.6
        self.is_extreme = random.random() < 0.25
        self.declarations = []
        self.statements = []  # in an order in which they can be run
        self.variables = []
        self.tables = {}  # data that are passed to `loads`
        self.observed = {}
        self.series = []  # the data along time, if it is a sequence
        self.scope = Scope(self)
        self.label_kinds = []
        self._numbers = itertools.count()

    def name(self, letter):
        return f"{letter}{next(self._numbers)}"

    def declare(self, text):
        self.declarations.append(Statement(text))

    def add(self, *statements):
        self.statements += statements

    def fits(self, kind, elements=1):
        """Whether there is room to draw so many elements, which is then taken."""
        states = len(kind.values) ** elements
        if states > self.room:
            return False
        self.room /= states
        return True

    def variable(self, kind, axes=(), role="drawn", declared=True):
        variable = Variable(self.name("v"), kind, tuple(axes), role)
        if declared:
            self.declare(f"var {self.heading(variable)}")
        self.variables.append(variable)
        return variable

    def heading(self, variable):
        axes = f"[{', '.join(axis.axis for axis in variable.axes)}]" if variable.axes else ""
        return f"{variable.name}{axes}: {variable.kind.text}"

    def publish(self, variable):
        """Lets later statements read it."""
        if variable.axes:
            self.scope.arrays.append(variable)
        else:
            self.scope.atoms.append(variable.at())

    def data(self, kind, axes, missing):
        """Observations, of which `missing` are not known."""
        variable = Variable(self.name("y"), kind, tuple(axes), "data")
        unknown = self.random.sample(variable.keys, missing)
        self.observed |= {
            key: self.random.choice(kind.values) for key in variable.keys if key not in unknown
        }
        cells = [kind.spell(self.observed[k]) if k not in unknown else "NA" for k in variable.keys]
        self.declare(f"data {self.heading(variable)} = {nested(cells, axes)}")
        self.variables.append(variable)
        return variable

    def table(self, axes, last_axes, entry):
        shape = [len(axis.values) for axis in axes]
        entries = np.array([entry() for _ in range(math.prod(shape))], float)
        table, name = entries.reshape(*shape, *entries.shape[1:]), self.name("w")
        heading = f"data {name}[{', '.join(axis.axis for axis in (*axes, *last_axes))}]: real"
        self.tables[name] = heading, table, self.random.random() < 0.1
        return name, table

    def kind(self):
        pick, size = self.random.random(), self.random.choice([2, 2, 2, 3, 3, 3, 4, 1])
        size = min(size, 3) if self.is_large else size
        if pick < 0.35:
            return BOOL
        if pick < 0.6:
            return positions(size)
        if pick < 0.7:
            low = self.random.choice([-2, -1, 1, 3])
            return Kind(f"{low}..{low + size - 1}", tuple(range(low, low + size)))
        if pick < 0.75:
            return Kind("{0, 2, 5}", (0, 2, 5))
        if self.label_kinds and self.random.random() < 0.6:
            return self.random.choice(self.label_kinds)
        kind = Kind(self.name("L"), tuple(range(size)), "label")
        self.declarations.append(TypeDeclaration(kind, is_open=self.random.random() < 0.7))
        self.label_kinds.append(kind)
        return kind

    def axis(self):
        return positions(self.random.randint(1, 4)) if self.random.random() < 0.65 else self.kind()

    def energy(self):
        if self.is_extreme and self.random.random() < 0.3:
            return self.random.choice([1000, -1000, 700, -400, 40])
        return round(self.random.uniform(-1.5, 1.5), 1)

    def weight(self):
        if self.is_extreme and self.random.random() < 0.3:
            return self.random.choice([1e-300, 1e300, 1e-160, 1e-20])
        return self.random.choice([0.1, 0.5, 1, 1, 2, 3.5, 0 if self.has_zeros else 1.5])

    def chance(self):
        if self.is_extreme and self.random.random() < 0.25:
            return self.random.choice([1e-300, 1e-160, 1e-12])
        if self.has_zeros and self.random.random() < 0.25:
            return self.random.choice([0, 1])
        return self.random.randint(1, 19) / 20

    def probs(self, size):
        """They sum to 1 only nearly."""
        weights = [self.chance() for _ in range(size)]
        weights[self.random.randrange(size)] += 0.2
        return [float(f"{weight / sum(weights):.3g}") for weight in weights]

    def world(self, forced=()):
        world = World(self.observed, forced)
        for statement in self.statements:
            statement.run(world)
        return world

    def source(self, style, more=""):
        """The text, and the data to load it with. `more` is other text that reads its tables."""
        text = style.block(self.declarations + self.statements)
        words, head, data = set(re.findall(r"w\d+", text + more)), [], {}
        for name, (heading, table, inline) in self.tables.items():
            if name in words:
                head.append(f"{heading} = {table.tolist()}" if inline else heading)
                data |= {} if inline else {name: table}
        head += [f"import {name}" for name, used in MODULES.items() if re.search(used, text + more)]
        parts = [*head, text] if style.order is None else [text, *head]
        return style.finish("\n".join(parts)), data


def nested(cells, axes):
    for axis in reversed(axes):
        size = len(axis.values)
        cells = [f"[{', '.join(cells[at : at + size])}]" for at in range(0, len(cells), size)]
    return cells[0]
