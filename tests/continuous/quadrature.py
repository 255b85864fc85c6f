"""Seeded programs of two unknowns over every scalar distribution, with their truth on a grid."""

import random
from functools import cached_property

import numpy as np
from scipy import special

from tests.continuous.laws import LAWS, RANGES, link
from tests.continuous.terms import literal


class Draw:
    """A law with one argument that reads its parent, perhaps truncated."""

    def __init__(self, law, draw, parent=None, support=None):
        self.law, self.ends = law, (-np.inf, np.inf)
        self.numbers = [round(draw.uniform(*RANGES[kind]), 2) for kind in law.kinds]
        texts, self.at = list(map(repr, self.numbers)), None
        if parent and law.kinds:
            self.at = draw.randrange(len(law.kinds))
            texts[self.at], self.link = link(parent, support, law.kinds[self.at])
        self.text = law.text.format(*texts)
        self.two_valued = law.text.startswith(("Bernoulli", "Categorical"))
        unbounded = not law.text.startswith(("Uniform", "VonMises"))
        if draw.random() < 0.3 and unbounded and not self.two_valued:
            low, high = np.round(law.frozen(*self.numbers).ppf([0.2, 0.9]), 2).tolist()
            self.ends = low, draw.choice([high, np.inf])
            self.text = f"Truncated({self.text}, {low}, {self.ends[1]})"

    def given(self, parent):
        return self.law.frozen(
            *(self.link(parent) if at == self.at else n for at, n in enumerate(self.numbers))
        )

    def mass(self, parent, low, high):
        """Of the draws in (low, high], before truncation rescales it."""
        first, last = self.ends[0] - 0.5 * self.law.whole, self.ends[1]
        low, high, law = np.clip(low, first, last), np.clip(high, first, last), self.given(parent)
        return np.maximum(law.cdf(high) - law.cdf(low), law.sf(low) - law.sf(high))

    def chance(self, parent, low, high):
        return self.mass(parent, low, high) / (self.mass(parent, -np.inf, np.inf) + 1e-300)

    def density(self, parent, value):
        law = self.given(parent)
        height = law.pmf(value) if self.law.whole else law.pdf(value)
        return height / (self.mass(parent, -np.inf, np.inf) + 1e-300)

    def quantiles(self, parent, shares):
        law = self.given(parent)
        low, high = law.cdf(self.ends[0] - 0.5 * self.law.whole), law.cdf(self.ends[1])
        return np.clip(law.ppf(low + (high - low) * shares), *self.ends)

    def cells(self, parents, count):
        """The edges of cells that cover the draws, and a point in each."""
        shares = special.expit(np.linspace(-14, 14, count))
        edges = self.quantiles(parents[:, None], shares).ravel()
        edges = np.sort(edges[np.isfinite(edges)])
        if self.law.whole:
            points = np.arange(edges[0], min(edges[-1], 2000) + 1)
            return np.append(points - 0.5, points[-1] + 0.5), points
        edges = np.unique(np.append(edges[:: len(edges) // count or 1], edges[-1]))
        return edges, (edges[1:] + edges[:-1]) / 2


class Program:
    """`a`, then `b` given `a`, then data given `b`, with a gap, censoring or a `require`.

    Consecutive seeds take each law in each of the three places. `sample` changes only the data.
    """

    def __init__(self, seed, sample=0):
        draw = random.Random(seed)
        laws = [
            LAWS[(step * seed + shift + step * seed // len(LAWS)) % len(LAWS)]
            for step, shift in ((1, 0), (7, 3), (11, 1))
        ]
        self.a = Draw(laws[0], draw)
        self.b = Draw(laws[1], draw, "a", laws[0].support)
        self.y = Draw(laws[2], draw, "b", laws[1].support)
        shares = random.Random(f"{seed} {sample}")
        a = self.a.quantiles(0, shares.uniform(0.3, 0.9))
        b = self.b.quantiles(a, shares.uniform(0.2, 0.8))
        self.seen = [float(self.y.quantiles(b, shares.uniform(0.1, 0.9))) for _ in range(3)]
        values = [int(y) if laws[2].whole else y for y in self.seen] + [None] * draw.randrange(2)
        kind = "0..1" if self.y.two_valued else laws[2].support
        if laws[2].text.startswith("Bernoulli"):
            kind, values = "bool", [y if y is None else bool(y) for y in values]
        lines = [f"a ~ {self.a.text}", f"b ~ {self.b.text}", f"y ~ {self.y.text}"]
        lines.append(f"data y[N]: {kind} = {literal(values).replace('T', 't').replace('F', 'f')}")
        self.censored = self.least = None
        if draw.random() < 0.3 and not self.y.two_valued:
            self.censored = min(self.seen) - 0.5 * laws[2].whole
            lines.append(f"factor survival({self.y.text}, {self.censored!r})")
        if draw.random() < 0.25:
            self.least = float(a + b) - 0.51
            lines.append(f"require a + b > {self.least!r}")
        draw.shuffle(lines)
        self.text = "\n".join(lines)

    def _grid(self, count):
        edges, a = self.a.cells(np.zeros(1), count)
        weights = self.a.chance(0, edges[:-1], edges[1:])[:, None]
        edges, b = self.b.cells(self.a.quantiles(0, special.expit(np.linspace(-7, 7, 9))), count)
        lows = (
            edges[:-1]
            if self.least is None
            else np.clip(self.least - a[:, None], edges[:-1], edges[1:])
        )
        if self.least is not None and self.b.law.whole:
            lows = np.where(a[:, None] + b > self.least, edges[:-1], edges[1:])
        weights = weights * self.b.chance(a[:, None], lows, edges[1:])
        for value in self.seen:
            weights = weights * self.y.density(b, value)
        if self.censored is not None:
            weights = weights * self.y.chance(b, self.censored, np.inf)
        weights = np.broadcast_to(weights, (len(a), len(b)))
        found = {"log_evidence": (np.log(weights.sum()), 1.0)}
        for name, points, shares in (("a", a, weights.sum(axis=1)), ("b", b, weights.sum(axis=0))):
            shares = shares / shares.sum()
            mean = shares @ points
            variance = shares @ (points - mean) ** 2
            if shares @ (points - mean) ** 4 < 30 * variance**2:  # else a mean settles too slowly
                found[name] = mean, variance**0.5
        return found

    @cached_property
    def truth(self):
        """For each target and the log evidence: its mean, its sd, and the error of the grid."""
        with np.errstate(all="ignore"):
            fine, coarse = self._grid(360), self._grid(180)
        return {
            k: (*fine[k], abs(fine[k][0] - coarse[k][0]) + 1e-5)
            for k in fine.keys() & coarse.keys()
        }
