"""Random distributions over a kind. A law's value lists the log probability of each state."""

import functools
import math

import numpy as np

from tests.finite.terms import listed
from tests.finite.world import BOOL, Term, log


def law(scope, kind, depth=1):
    makers = [stated, looked_up, looked_up, from_logits]
    if kind == BOOL:
        makers += [coin] * 5
    elif kind.is_range:
        makers += [uniform] + [binomial, truncated] * (kind.values[0] >= 0)
    if depth > 0:
        makers += [branching, matching]
    if not scope.atoms and not scope.arrays:
        makers = [stated]
    return scope.pick(*(functools.partial(maker, scope, kind) for maker in makers))


def normalised(log_weights):
    total = functools.reduce(np.logaddexp, log_weights)
    return [each - total for each in log_weights]


def bernoulli(text, chance):
    return Term(text, lambda w: [log(1 - chance(w)), log(chance(w))])


def stated(scope, kind, whole=False):
    probs = scope.program.probs(len(kind.values))
    pairs = [pair for pair in zip(kind.values, probs, strict=True) if pair[1] or whole]
    if not whole:
        scope.random.shuffle(pairs)
    text = ", ".join(f"{kind.spell(value)}: {prob}" for value, prob in pairs)
    return Term(f"{{{text}}}", lambda w: normalised(log(probs)))


def looked_up(scope, kind):
    row = scope.lookup(lambda: scope.program.probs(len(kind.values)), kind)
    return row and Term(
        f"Categorical({row})", lambda w: normalised(np.moveaxis(log(row(w)), -1, 0))
    )


def from_logits(scope, kind):
    if len(kind.values) > 3:
        return None
    logits = listed([scope.real(0) for _ in kind.values])
    return Term(f"Categorical(logits = {logits})", lambda w: normalised(logits(w)))


def coin(scope, _):
    pick = scope.random.random()
    if pick < 0.2:
        logit = scope.real()
        return Term(f"Bernoulli(logit = {logit})", lambda w: normalised([0.0, logit(w)]))
    if pick < 0.35:
        output = scope.condition()
        return bernoulli(f"unreliable({output}, 0.125)", lambda w: 0.125 + 0.75 * output(w))
    chance = scope.chance()
    return bernoulli(f"Bernoulli({chance})", chance)


def uniform(scope, kind):
    low, high = kind.values[0], scope.member(kind)
    return Term(
        f"DiscreteUniform({low}..{high})",
        lambda w: [log((value <= high(w)) / (high(w) - low + 1)) for value in kind.values],
    )


def binomial(scope, kind):
    if kind.values[0] != 0:
        return None
    trials, chance = scope.member(kind), scope.chance(0)

    def log_prob(w, hits):
        ways = np.array([math.comb(n, hits) for n in kind.values])[trials(w)]
        misses = np.where(trials(w) > hits, log(1 - chance(w)), 0) * np.maximum(trials(w) - hits, 1)
        return log(ways) + misses + (hits * log(chance(w)) if hits else 0)

    return Term(f"Binomial({trials}, {chance})", lambda w: [log_prob(w, k) for k in kind.values])


def truncated(scope, kind):
    flag = scope.condition(0)
    text, log_weight = scope.random.choice(
        [
            (
                f"Poisson(0.5 + 2 * {flag})",
                lambda w, k: k * np.log(0.5 + 2 * flag(w)) - math.lgamma(k + 1),
            ),
            (f"Geometric(0.2 + 0.5 * {flag})", lambda w, k: k * np.log(0.8 - 0.5 * flag(w))),
            (
                f"NegativeBinomial(2, 0.2 + 0.5 * {flag})",
                lambda w, k: math.log(k + 1) + k * np.log(0.8 - 0.5 * flag(w)),
            ),
        ]
    )
    return Term(
        f"Truncated({text}, {kind.values[0]}, {kind.values[-1]})",
        lambda w: normalised([log_weight(w, k) for k in kind.values]),
    )


def branching(scope, kind):
    test, yes, no = scope.condition(), law(scope, kind, 0), law(scope, kind, 0)
    return Term(
        f"(if {test} then {yes} else {no})",
        lambda w: [np.where(test(w), *pair) for pair in zip(yes(w), no(w), strict=True)],
    )


def matching(scope, kind):
    if (found := scope.arms(lambda: stated(scope, kind))) is None:
        return None
    text, taken, laws = found

    def value(w):
        return list(np.moveaxis(np.array([each(w) for each in laws])[taken(w)], -1, 0))

    return Term(text, value)


def readings(scope, index):
    """The type and the cells of some observations, and a law with the log density of one."""
    level, count = scope.integer(), len(index.kind.values)
    if scope.random.random() < 0.4:
        cells = scope.random.choices([0, 1, 3, 40, "NA"], k=count)
        kind, text = "int", f"Poisson(0.5 + abs({level}))"

        def log_density(seen, w):
            return seen * np.log(rate := 0.5 + abs(level(w))) - rate - math.lgamma(seen + 1)
    else:
        sd = 0.02 if scope.program.is_extreme else 1.5
        cells = scope.random.choices([-0.7, 0.2, 1.0, 2.5, "NA"], k=count)
        kind, text = "real", f"Normal({level}, {sd})"

        def log_density(seen, w):
            return -(((seen - level(w)) / sd) ** 2) / 2 - math.log(sd * math.sqrt(2 * math.pi))

    def value(w):
        return 0.0 if (seen := cells[index(w)]) == "NA" else log_density(seen, w)

    return kind, cells, Term(text, value)
