"""Questions with their evidence, and what an answer must satisfy given what it claims."""

import itertools
import math
from dataclasses import dataclass, field, replace

import numpy as np

from tests.finite.world import COMPUTED, Term, log

FAR = 0.1  # for a probability: six Monte Carlo errors at an effective size of 1,000


class Fault(AssertionError):
    """Its first argument names its kind."""


def insist(holds, kind, *details):
    if not holds:
        raise Fault(kind, *details)


def equal(found, expected, kind, tolerance=1e-9):
    found = np.array(found, float)
    gap = np.abs(found - expected) - 1e-11 * np.abs(expected)
    insist(found.shape == np.shape(expected) and np.all(gap <= tolerance), kind, found, expected)


@dataclass
class Target:
    """A variable, or one element of it."""

    variable: object
    key: tuple | None = None

    @property
    def text(self):
        return self.variable.spell(self.key) if self.key else self.variable.name

    @property
    def keys(self):
        return [self.key] if self.key else self.variable.keys


def some_elements(random, variables, most):
    elements = [Target(variable, key) for variable in variables for key in variable.keys]
    return random.sample(elements, min(most, len(elements)))


def a_likely_value(random, posterior):
    """A function from an element to its value in one possible state, or now and then any value."""
    row = random.randrange(max(len(posterior.probs), 1))

    def value(target):
        if not posterior.possible or random.random() < 0.05:
            return random.choice(target.variable.kind.values or (0, 1))
        column = posterior.about(target.key).column(posterior.world[target.key])
        return int(column[row] if not posterior.world.is_large else random.choice(column))

    return value


@dataclass
class Evidence:
    given: list = field(default_factory=list)
    observes: list = field(default_factory=list)
    settings: dict = field(default_factory=dict)
    forced: dict = field(default_factory=dict)
    interventions: list = field(default_factory=list)
    weights: list = field(default_factory=list)  # each a time and a function

    @property
    def clauses(self):
        parts = ("given", self.given), ("do", self.interventions)
        return "".join(f" {word} {', '.join(items)}" for word, items in parts if items)

    def world(self, program):
        world = program.world(self.forced)
        for world.time, log_weight in self.weights:
            world.weigh(log_weight(world))
        return world


def random_evidence(program, prior, variables, is_filter):
    random, evidence = program.random, Evidence()
    value = a_likely_value(random, prior)
    candidates = [variable for variable in variables if variable.role != "data"]
    for target in some_elements(random, candidates, random.choice([0, 1, 1, 2, 3])):
        if np.ptp(prior.world[target.key]) == 0 and target.variable.role == "defined":
            continue  # it may be a constant, which takes no evidence
        key, kind, number, form = target.key, target.variable.kind, value(target), random.random()
        text = f"{target.text} = {kind.spell(number)}"
        if form < 0.15 and target.variable.role != "joint":
            evidence.forced[key] = number
            evidence.interventions.append(text)
            continue
        if form < 0.35 and kind != COMPUTED:
            weights = [program.weight() for _ in kind.values]
            text = f"{target.text} ~ likelihood({weights})"
            weight = soft(key, kind, weights)
        elif form < 0.55 and not is_filter:
            test = program.scope.condition()
            text, weight = test.text, lambda w, test=test: log(test(w))
        else:
            evidence.settings[key] = number
            weight = lambda w, key=key, number=number: log(w[key] == number)  # noqa: E731
        evidence.weights.append((key[1] if is_filter and key[1:] else 0, weight))
        (evidence.observes if random.random() < 0.2 else evidence.given).append(text)
    return evidence


def soft(key, kind, weights):
    return lambda w: log(weights)[np.searchsorted(kind.values, w[key])]


@dataclass
class Question:
    name: str
    targets: list
    listed: bool = True  # whether the text names the targets
    term: Term | None = None

    @property
    def text(self):
        inside = [target.text for target in self.targets] if self.listed else []
        inside += [self.term.text] if self.term else ["n = 200"] * (self.name == "sample")
        return f"{self.name}({', '.join(inside)})"

    def explicit(self):
        return replace(self, listed=True)


def random_question(program, name, variables):
    random = program.random
    if name in ("evidence", "expect"):
        scope = program.scope
        makers = [scope.condition, scope.integer, scope.chance]
        return Question(name, [], term=random.choice(makers)() if name == "expect" else None)
    if name == "joint":
        return Question(name, some_elements(random, variables, random.randint(2, 3)))
    if name == "filter":
        return Question(name, [Target(v) for v in variables if v.role != "data"])
    if name != "sample" and random.random() < 0.6:
        top = [Target(v) for v in variables if not v.hidden and v.role != "data"]
        return Question(name, top, listed=False)
    variables = [v for v in variables if v.role != "data" or name == "marginal"]
    if program.is_large:
        return Question(name, some_elements(random, variables, 2))
    chosen = random.sample(variables, min(random.randint(1, 3), len(variables)))
    whole = [Target(variable) for variable in chosen]
    parts = [Target(variable, random.choice(variable.keys)) for variable in chosen]
    return Question(name, [random.choice(pair) for pair in zip(whole, parts, strict=True)])


class Judge:
    """Holds answers, as `to_dict` gives them, to one posterior."""

    def __init__(self, question, posterior, style, settings):
        self.question, self.posterior, self.style = question, posterior, style
        self.settings = settings  # the elements that evidence fixes
        self._turns = itertools.count()

    def numbers(self, kind, states):
        if kind.form != "label":
            return [int(state) for state in states]
        labels = [self.style.label(kind.text, number) for number in kind.values]
        return [labels.index(state) for state in states]

    def reported(self, named):
        """Each target that the answer holds, with what it holds."""
        targets = self.question.targets
        if self.question.listed and len(named) == len(targets):
            return list(zip(targets, named.values(), strict=True))
        for target in targets:
            fixed = self.settings.keys() | self.posterior.world.forced.keys()
            is_fixed = all(key in fixed for key in target.keys)
            optional = is_fixed or target.variable.role == "defined"
            insist(optional or self.name(target) in named, "a target is absent", target.text)
        return [(t, named[self.name(t)]) for t in targets if self.name(t) in named]

    def name(self, target):
        return self.style.finish(target.text)

    def __call__(self, answer, tolerance):
        """`tolerance` is for probabilities: None where the answer promises nothing of them."""
        insist(self.posterior.possible or answer["quality"] != "exact", "impossible, yet exact")
        if self.question.name == "map":
            return self.map(answer)
        if not self.posterior.possible:
            return None
        self.bounds(answer, self.posterior.log_total)
        if answer["quality"] == "exact" and (
            "log_evidence" in answer or self.question.name == "evidence"
        ):
            equal(answer["log_evidence"], self.posterior.log_total, "log evidence")
        return getattr(self, self.question.name)(answer, tolerance)

    def bounds(self, answer, truth):
        low, high = answer.get("bounds") or (None, None)
        slack = 1e-8 + 1e-10 * abs(truth)
        holds = (low is None or low - slack <= truth) and (high is None or truth <= high + slack)
        insist(holds, "bounds", low, truth, high)

    def probabilities(self, found, expected, tolerance, kind):
        found = np.array(found, float)
        is_distribution = np.all(found >= 0) and abs(found.sum() - 1) < 1e-6
        insist(is_distribution, "not a distribution", found)
        equal(np.sum(expected), 1.0, "a possible state is not listed")
        if tolerance is not None:
            equal(found, expected, kind, tolerance)

    def evidence(self, answer, tolerance):
        if tolerance is not None and tolerance > 1e-9:
            equal(answer["log_evidence"], self.posterior.log_total, "log evidence", 5 * tolerance)

    def marginal(self, answer, tolerance, posterior_at=None):
        for target, found in self.reported(answer["marginals"]):
            kind = target.variable.kind
            numbers = self.numbers(kind, found["states"])
            insist(numbers == sorted(set(numbers)), "states out of order", found["states"])
            rows = np.reshape(np.array(found["probs"], float), (-1, len(numbers)))
            keys = target.keys
            if posterior_at and not target.variable.axes:
                keys = keys * len(rows)
            for number, (key, row) in enumerate(zip(keys, rows, strict=True)):
                if self.posterior.world.is_large and next(self._turns) % 7:
                    continue  # each costs an elimination
                time = key[1] if key[1:] else number
                posterior = posterior_at(time) if posterior_at else self.posterior
                expected = posterior.marginal(key, numbers)
                self.probabilities(row, expected, tolerance, self.question.name)

    def filter(self, answer, tolerance):
        self.marginal(answer, tolerance, self.posterior.world.posterior)

    def joint(self, answer, tolerance):
        joint, world, cells = answer["joint"], self.posterior.world, []
        posterior = self.posterior.about(*(target.key for target in self.question.targets))
        for target, states in zip(self.question.targets, joint["states"], strict=True):
            numbers = self.numbers(target.variable.kind, states)
            column = posterior.column(world[target.key])
            insist(np.isin(column, numbers).all(), "a possible state is not listed")
            cells.append(np.searchsorted(numbers, column))
        expected = np.zeros([len(states) for states in joint["states"]])
        np.add.at(expected, tuple(cells), posterior.probs)
        self.probabilities(joint["probs"], expected, tolerance, "joint")

    def expect(self, answer, tolerance):
        values = self.question.term(self.posterior.world) * 1.0
        insist(answer["value"] is not None, "no value")
        if tolerance is not None:
            spread = max(np.ptp(values), 1)
            equal(answer["value"], self.posterior.mean(values), "expect", tolerance * spread)

    def values(self, target, found):
        flat = np.array(found, object).ravel()
        return np.reshape(self.numbers(target.variable.kind, flat), (-1, len(target.keys)))

    def sample(self, answer, tolerance):
        columns = {}
        for target, found in self.reported(answer["draws"]):
            if not self.settings.keys() & target.keys:  # else the draws are predictive
                columns |= zip(target.keys, self.values(target, found).T, strict=True)
        for row in list(set(zip(*columns.values(), strict=True)))[:4]:
            possible = self.posterior.given(dict(zip(columns, row, strict=True))).possible
            insist(possible, "an impossible draw", list(columns), row)
        for key, column in columns.items() if tolerance is not None else ():
            share = self.posterior.marginal(key, column[:1])[0]
            # By Hoeffding's bound, 200 independent draws stray so far once in 10^10 times.
            equal(np.mean(column == column[0]), share, "draws", 0.25 + tolerance)

    def map(self, answer):
        if answer.get("log_score") is None:
            insist(not answer["converged"], "a map of weight zero has converged")
            return
        assignment = {}
        for target, found in self.reported(answer["assignment"]):
            assignment |= zip(target.keys, self.values(target, found)[0], strict=True)
        weight = self.posterior.given(assignment).log_total
        insist(weight > -math.inf, "an impossible assignment", assignment)
        equal(answer["log_score"], weight, "log score")
        best = self.posterior.best_log_weight([k for t in self.question.targets for k in t.keys])
        self.bounds(answer, best)
        if answer["quality"] == "exact":
            equal(weight, best, "not the best", 1e-8)
