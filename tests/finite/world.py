"""The truth about a random program: every joint state and its weight, in plain NumPy.

Nothing here or in the generator imports pgmlang. In text, `«kind:number»` stands for a label and
`⟦name⟧` for a loop index or a local, so that a `Style` can rename states and unroll loops.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Kind:
    """A finite type. Labels are held as their positions."""

    text: str
    values: tuple
    form: str = "int"  # or "bool", or "label"

    def spell(self, number):
        if self.form == "label":
            return f"«{self.text}:{number}»"
        return str(bool(number)).lower() if self.form == "bool" else str(number)

    @property
    def is_range(self):
        return ".." in self.text

    @property
    def is_size(self):
        return self.text.startswith("0..<")

    @property
    def axis(self):
        return self.text.removeprefix("0..<")


BOOL = Kind("bool", (0, 1), "bool")
COMPUTED = Kind("int", ())  # whole numbers, with no declared type


def positions(count):
    return Kind(f"0..<{count}", tuple(range(count)))


@dataclass
class Term:
    """An expression, and its value in a `World`."""

    text: str
    value: Callable
    kind: Kind | None = None

    def __call__(self, world):
        return self.value(world)

    def __str__(self):
        return self.text


def constant(kind, number):
    text = kind.spell(number)
    return Term(f"({text})" if number < 0 else text, lambda w: number, kind)


@dataclass(frozen=True)
class Variable:
    name: str
    kind: Kind
    axes: tuple = ()
    role: str = "drawn"  # or "defined", "data", or "joint" if its elements are drawn at once
    hidden: bool = False  # of a plate or a submodel

    @cached_property
    def keys(self):
        return [(self.name, *at) for at in itertools.product(*(a.values for a in self.axes))]

    def spell(self, key):
        indices = ", ".join(a.spell(k) for a, k in zip(self.axes, key[1:], strict=True))
        return f"{self.name}[{indices}]" if indices else self.name

    def at(self, *indices):
        def value(w):
            found = [index(w) for index in indices]
            if all(np.ndim(k) == 0 for k in found):
                return w[self.name, *map(int, found)]
            return sum(
                w[key] * math.prod(k == at for k, at in zip(found, key[1:], strict=True))
                for key in self.keys
            )

        text = f"{self.name}[{', '.join(map(str, indices))}]" if indices else self.name
        return Term(text, value, self.kind)


def log(weight):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(weight, float))


class World(dict):
    """The value of each element and index. Each drawn element has an array axis of its own."""

    def __init__(self, observed=(), forced=()):
        super().__init__()
        self.observed, self.forced = dict(observed), dict(forced)
        self.shape = ()
        self.time = 0
        self.log_weights = []  # each with the time that it belongs to

    def weigh(self, log_weight):
        self.log_weights.append((self.time, log_weight))

    def draw(self, key, kind, log_probs=None):
        if key in self.forced:
            self[key] = self.forced[key]
            return
        if key in self.observed:
            self[key] = self.observed[key]
        else:
            self[key] = np.reshape(kind.values, (-1,) + (1,) * len(self.shape))
            self.shape = (len(kind.values), *self.shape)
        if log_probs is not None:
            pairs = zip(kind.values, log_probs, strict=True)
            self.weigh(sum(np.where(self[key] == value, each, 0.0) for value, each in pairs))

    def define(self, key, value):
        self[key] = self.forced.get(key, value * 1)
        if key in self.observed:
            self.weigh(log(self[key] == self.observed[key]))

    def posterior(self, until=math.inf):
        return Posterior(self, sum((w for time, w in self.log_weights if time <= until), 0.0))


class Posterior:
    """The joint states of positive weight, as flat columns."""

    def __init__(self, world, log_weight):
        self.world = world
        self.full_log_weight = log_weight
        everywhere = np.broadcast_to(log_weight, world.shape)
        self.support = everywhere > -np.inf
        self.log_weight = everywhere[self.support]
        self.possible = bool(self.log_weight.size)
        self.log_total = log_sum(self.log_weight)
        self.probs = np.exp(self.log_weight - self.log_total)

    def column(self, values):
        return np.broadcast_to(values, self.world.shape)[self.support]

    def given(self, settings):
        agrees = sum(log(self.world[key] == number) for key, number in settings.items())
        return Posterior(self.world, self.full_log_weight + agrees)

    def agreeing(self, settings):
        found = np.ones(len(self.probs), bool)
        for key, number in settings.items():
            found &= self.column(self.world[key]) == number
        return found

    def marginal(self, key, numbers):
        return (self.column(self.world[key]) == np.reshape(numbers, (-1, 1))) @ self.probs

    def mean(self, values):
        return float(self.column(values) @ self.probs)

    def best_log_weight(self, keys):
        """The largest over the values of `keys`, with everything else summed out."""
        groups = np.zeros(len(self.probs), int)
        for key in keys:
            column = self.column(self.world[key])
            column = column - column.min()
            groups = groups * (column.max() + 1) + column
            if groups.max() > 2**30:
                groups = np.unique(groups, return_inverse=True)[1]
        groups = np.unique(groups, return_inverse=True)[1]
        return self.log_total + math.log(np.bincount(groups, self.probs).max())


def log_sum(log_weights):
    top = np.max(log_weights, initial=-np.inf)
    return float(top + np.log(np.exp(log_weights - top).sum())) if top > -np.inf else -math.inf
