"""An oracle that knows nothing of the product: sums over a Python function of every assignment."""

import itertools
import math
from collections import defaultdict


class Truth:
    def __init__(self, weight, **domains):
        self.cases = []
        for values in itertools.product(*domains.values()):
            case = dict(zip(domains, values, strict=True))
            if (mass := weight(**case)) > 0:
                self.cases.append((case, mass))
        self.total = sum(mass for _, mass in self.cases)
        self.log_evidence = math.log(self.total)

    def distribution(self, function):
        found = defaultdict(float)
        for case, mass in self.cases:
            found[function(**case)] += mass / self.total
        return dict(sorted(found.items()))

    def mean(self, function):
        return sum(value * share for value, share in self.distribution(function).items())

    def best(self, function):
        """The likeliest value of a function, and its log weight."""
        value, share = max(self.distribution(function).items(), key=lambda item: item[1])
        return value, math.log(share * self.total)


def bits(count):
    return list(itertools.product((0, 1), repeat=count))


def bernoulli(x, p):
    return p if x else 1 - p


def independent(xs, ps):
    return math.prod(map(bernoulli, xs, ps))
