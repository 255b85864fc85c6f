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

MOST_STATES = 20_000  # that are listed all together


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
        return Posterior(self, [each for time, each in self.log_weights if time <= until])

    @property
    def is_large(self):
        return math.prod(self.shape) > MOST_STATES


class Posterior:
    """The joint states of positive weight, as flat columns.

    In a large world, whatever the `shown` values do not depend on is summed out first.
    """

    def __init__(self, world, log_weights, shown=()):
        self.world, self.log_weights, self.shape = world, log_weights, world.shape
        if world.is_large:
            self.shape = np.broadcast_shapes(*map(np.shape, shown))
            log_weights = self.eliminated(np.logaddexp, self.shape)
        everywhere = sum(log_weights, np.zeros(self.shape))
        self.shape, self.support = everywhere.shape, everywhere > -np.inf
        self.log_weight = everywhere[self.support]
        self.possible = bool(self.log_weight.size)
        self.log_total = log_sum(self.log_weight)
        self.probs = np.exp(self.log_weight - self.log_total)

    def eliminated(self, combine, kept=()):
        """Log weights over the `kept` shape alone. The elements go in the order of drawing."""

        def spans(shape, axis):
            return len(shape) >= axis and shape[-axis] > 1

        left = [np.asarray(each, float) for each in self.log_weights]
        for axis, size in enumerate(reversed(self.world.shape), 1):
            if size > 1 and not spans(kept, axis):
                bucket = [each for each in left if spans(each.shape, axis)]
                left = [each for each in left if not spans(each.shape, axis)]
                product = sum(bucket, np.zeros((size,) + (1,) * (axis - 1)))
                left.append(combine.reduce(product, -axis, keepdims=True))
        return left

    def about(self, *keys, values=()):
        """A posterior in which these elements and values have columns."""
        shown = [*(self.world[key] for key in keys), *values]
        return Posterior(self.world, self.log_weights, shown) if self.world.is_large else self

    def column(self, values):
        return np.broadcast_to(values, self.shape)[self.support]

    def given(self, settings):
        agreements = [log(self.world[key] == number) for key, number in settings.items()]
        return Posterior(self.world, self.log_weights + agreements)

    def marginal(self, key, numbers):
        part = self.about(key)
        return (part.column(self.world[key]) == np.reshape(numbers, (-1, 1))) @ part.probs

    def mean(self, values):
        part = self.about(values=[values])
        return float(part.column(values) @ part.probs)

    def best_log_weight(self, keys):
        """The largest over the values of `keys`, with everything else summed out."""
        if self.world.is_large and len(keys) >= len(self.world.shape):
            return sum(self.eliminated(np.maximum)).item()
        part = self.about(*keys)
        groups = np.zeros(len(part.probs), int)
        for key in keys:
            column = part.column(self.world[key])
            column = column - column.min()
            groups = groups * (column.max() + 1) + column
            if groups.max() > 2**30:
                groups = np.unique(groups, return_inverse=True)[1]
        groups = np.unique(groups, return_inverse=True)[1]
        return self.log_total + math.log(np.bincount(groups, part.probs).max())


def log_sum(log_weights):
    top = np.max(log_weights, initial=-np.inf)
    return float(top + np.log(np.exp(log_weights - top).sum())) if top > -np.inf else -math.inf
