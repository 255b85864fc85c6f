"""The truth of a linear-Gaussian program: one dense covariance matrix, in 200 digits."""

import itertools
import math
import random
from dataclasses import dataclass
from decimal import Decimal, localcontext

import numpy as np

FLAT = 1e60  # the variance that stands for no prior
LOG_TWO_PI = math.log(2 * math.pi)


class Degenerate(Exception):
    """Something is observed that was known already, so that there is no density."""


@dataclass
class Normals:
    """Elements `keys` are `means` plus noise. A mean is a list of (coefficient, key or None).

    The noise is `root` times standard normals, or has a `precision`.
    """

    keys: list
    means: list
    root: list | None = None
    precision: list | None = None
    log_constant: float = 0.0


class Joint:
    """A Gaussian that grows by some elements at a time. `read` makes a decimal of an input."""

    def __init__(self, size, read):
        self.read, self.places, self.log_weight = read, {}, 0.0
        self.mean = np.full(size, Decimal(0))
        self.covariance = np.full((size, size), Decimal(0))

    def add(self, normals):
        first = len(self.places)
        for key, terms in zip(normals.keys, normals.means, strict=True):
            at = self.places[key] = len(self.places)
            self.mean[at] = sum(self.read(c) for c, parent in terms if parent is None)
            links = [(self.read(c), self.places[p]) for c, p in terms if p is not None]
            for coefficient, parent in links:
                self.mean[at] += coefficient * self.mean[parent]
                self.covariance[at, :at] += coefficient * self.covariance[parent, :at]
            self.covariance[:at, at] = self.covariance[at, :at]
            self.covariance[at, at] = sum(c * self.covariance[at, p] for c, p in links) + Decimal(0)
        own = slice(first, len(self.places))
        self.covariance[own, own] += self._noise(normals)
        self.log_weight += normals.log_constant

    def _noise(self, normals):
        matrix = np.array([list(map(self.read, row)) for row in normals.root or normals.precision])
        return matrix @ matrix.T if normals.root else _inverse(matrix)

    def observe(self, key, value=None):
        """At its mean, if there is no value."""
        at, count = self.places[key], len(self.places)
        column = self.covariance[:count, at].copy()
        if column[at] < 1e-80:
            raise Degenerate
        gap = 0 if value is None else self.read(value) - self.mean[at]
        gain, linked = column / column[at], np.flatnonzero(column)
        self.log_weight -= (float(gap * gap / column[at]) + math.log(column[at]) + LOG_TWO_PI) / 2
        self.mean[:count] += gain * gap
        self.covariance[np.ix_(linked, linked)] -= np.outer(gain[linked], column[linked])

    def moments(self, keys):
        places = [self.places[key] for key in keys]
        return self.mean[places], self.covariance[np.ix_(places, places)]


def _inverse(matrix):
    size = len(matrix)
    rows = np.hstack([matrix, np.eye(size, dtype=int).astype(object)])
    for pivot in range(size):
        rows[pivot] /= rows[pivot, pivot]
        for other in set(range(size)) - {pivot}:
            rows[other] -= rows[other, pivot] * rows[pivot]
    return rows[:, size:]


class Mixture:
    """The posterior after the statements up to some time, with a part for each setting of the
    switches. With `jitter`, each input is first moved by about a rounding error."""

    def __init__(self, program, until=math.inf, jitter=None):
        self.program, self.settings, self.parts = program, [], []
        noise = random.Random(jitter)

        def read(number):
            exact = Decimal(number)
            return exact if jitter is None else exact * (1 + Decimal(noise.gauss(0, 2e-16)))

        with localcontext(prec=200):
            for values in itertools.product(*(range(n) for n, _ in program.switches.values())):
                setting = dict(zip(program.switches, values, strict=True))
                if (chance := program.chance(setting)) > 0:
                    self.settings.append(setting)
                    self.parts.append(self._part(setting, until, read))
                    self.parts[-1].log_weight += math.log(chance)
        self.logs = np.array([part.log_weight for part in self.parts])
        self.log_evidence = np.logaddexp.reduce(self.logs)
        self.weights = np.exp(self.logs - self.log_evidence)

    def _part(self, setting, until, read):
        program = self.program
        made = [make(setting) for time, make in program.statements if time <= until]
        joint = Joint(sum(len(normals.keys) for normals in made), read)
        for normals in made:
            if (key := normals.keys[0]) in program.forced:
                normals = Normals([key], [[(program.forced[key], None)]], [[0.0]])
            joint.add(normals)
            for key in filter(program.observed.__contains__, normals.keys):
                joint.observe(key, program.observed[key])
        return joint

    def moments(self, keys):
        with localcontext(prec=200):
            means, covariances = zip(*(part.moments(keys) for part in self.parts), strict=True)
            weights = np.array(list(map(Decimal, self.weights)))
            weights /= weights.sum()
            mean = weights @ np.array(means)
            parts = zip(weights, np.array(means) - mean, covariances, strict=True)
            covariance = sum(w * (c + np.outer(gap, gap)) for w, gap, c in parts)
        return mean.astype(float), covariance.astype(float)

    def probs(self, switch):
        states = [setting[switch] for setting in self.settings]
        return np.bincount(states, self.weights, self.program.switches[switch][0])

    def above(self, key, level):
        """The probability that an element is over a level."""
        moments = [part.moments([key]) for part in self.parts]
        scores = [
            float(m[0] - Decimal(level)) / (abs(float(c[0, 0])) ** 0.5 + 1e-300) for m, c in moments
        ]
        return self.weights @ [math.erfc(-score / 2**0.5) / 2 for score in scores]

    def peaks(self, keys):
        """For each setting, the log height of the mode of these elements."""
        heights = []
        with localcontext(prec=200):
            for part in self.parts:
                fixed = Joint(0, Decimal)
                fixed.places = {key: at for at, key in enumerate(keys)}
                fixed.mean, fixed.covariance = part.moments(keys)
                for key in keys:
                    fixed.observe(key)
                heights.append(part.log_weight + fixed.log_weight)
        return np.array(heights)
