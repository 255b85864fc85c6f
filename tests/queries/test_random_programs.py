"""Holds the default plan and every registered algorithm against brute force on random programs.

PGMLANG_RANDOM_PROGRAMS=100000 runs more of them.
"""

import math
import os
from collections import defaultdict

import numpy as np
import pytest

import pgmlang
from pgmlang.inference.registry import ALGORITHMS, EXACT
from tests.queries.programs import Generator, log

SEEDS = int(os.environ.get("PGMLANG_RANDOM_PROGRAMS", "60"))
NAMES = list(dict.fromkeys(a.name for a in ALGORITHMS if a in EXACT or a.reads == "tables"))


def log_totals(cases, key):
    totals = defaultdict(lambda: -math.inf)
    for case, log_weight in cases:
        totals[key(case)] = np.logaddexp(totals[key(case)], log_weight)
    return totals


class Trial:
    """A program with random evidence, and the assignments that agree with it."""

    def __init__(self, seed):
        self.generator = generator = Generator(seed)
        self.program = program = generator.build()
        self.random = draw = generator.random
        everything = [case for case, _ in program.cases()]
        given, forced, self.observed, weights = [], {}, set(), []
        for name in draw.sample(program.visible, min(draw.randrange(4), len(program.visible))):
            number, form = draw.choice(everything)[name], draw.random()
            if form < 0.55:
                given.append(f"{name} = {program.spell(name, number)}")
                weights.append(lambda c, name=name, number=number: log(c[name] == number))
                self.observed.add(name)
            elif form < 0.7 and name in program.booleans:
                given.append(f"{name} ~ likelihood([0.3, 2])")
                weights.append(lambda c, name=name: log([0.3, 2][c[name]]))
            elif form < 0.85:
                test, holds = generator.condition()
                given.append(test)
                weights.append(lambda c, holds=holds: log(holds(c)))
            else:
                forced[name] = number
        settings = [f"{name} = {program.spell(name, number)}" for name, number in forced.items()]
        self.clauses = " ".join(
            f"{word} {', '.join(items)}"
            for word, items in (("given", given), ("do", settings))
            if items
        )
        weighed = ((c, w + sum(f(c) for f in weights)) for c, w in program.cases(forced))
        self.cases = [(case, weight) for case, weight in weighed if weight > -math.inf]
        self.log_total = log_totals(self.cases, lambda case: 0)[0]
        self.model = pgmlang.loads(program.text)

    def shares(self, key):
        return {k: math.exp(w - self.log_total) for k, w in log_totals(self.cases, key).items()}

    def some_names(self):
        return self.random.sample(self.program.visible, min(2, len(self.program.visible)))

    def questions(self):
        """Each question, the truth that `bounds` must hold, and a check of an exact answer."""
        names = self.program.visible
        yield f"marginal({', '.join(names)})", self.log_total, self.check_marginals
        yield f"joint({', '.join(self.some_names())})", self.log_total, self.check_joint
        yield "evidence()", self.log_total, lambda answer: None
        yield f"sample({', '.join(names)}, n = 5)", self.log_total, self.check_draws
        text, function = self.generator.integer()
        mean = sum(value * share for value, share in self.shares(function).items())
        yield f"expect({text})", self.log_total, lambda answer: close(answer.value, mean)
        for listed, maximised in (("", names), (", ".join(some := self.some_names()), some)):
            scores = log_totals(self.cases, lambda case, m=maximised: tuple(case[n] for n in m))
            best = max(scores.values(), default=-math.inf)
            yield f"map({listed})", best, lambda a, best=best: self.check_map(a, best)

    def check_marginals(self, answer):
        for name, found in answer.marginals.items():
            shares = self.shares(lambda case, name=name: case[name])
            assert set(shares) <= set(found.states)
            close(found.probs, [shares.get(state, 0) for state in found.states])

    def check_joint(self, answer):
        joint = answer.joint
        shares = self.shares(lambda case: tuple(case[name] for name in joint.variables))
        for position in np.ndindex(joint.probs.shape):
            states = tuple(listed[at] for listed, at in zip(joint.states, position, strict=True))
            close(joint.probs[position], shares.get(states, 0))

    def check_draws(self, answer):
        names = [name for name in answer.draws if name not in self.observed]
        possible = self.shares(lambda case: tuple(case[name] for name in names))
        assert set(zip(*(answer.draws[name].tolist() for name in names), strict=True)) <= set(
            possible
        )

    def check_map(self, answer, best):
        found = {}
        for name, value in answer.assignment.items():
            found |= dict(zip(self.program.arrays.get(name, [name]), np.ravel(value), strict=True))
        agreeing = log_totals(self.cases, lambda c: all(c[name] == found[name] for name in found))
        close(agreeing[True], best)


def close(found, expected):
    assert found == pytest.approx(expected, rel=1e-9, abs=1e-8)


def hold_to_the_truth(trial, question, truth, check, using):
    try:
        answer = trial.model.query(f"{question} {trial.clauses}", using=using, seed=1)
    except pgmlang.ImpossibleEvidence:
        assert not trial.cases
        return
    except (pgmlang.NotApplicable, pgmlang.NotConverged):
        assert using
        return
    assert using or answer.quality == "exact"
    if answer.bounds is not None:
        slack = 1e-7 * (1 + abs(truth)) if trial.cases else 0
        assert answer.bounds[0] - slack <= truth <= answer.bounds[1] + slack
    if answer.quality == "exact":
        close(answer.log_score if question.startswith("map") else answer.log_evidence, truth)
        check(answer)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_against_brute_force(seed):
    trial = Trial(seed)
    # Each program meets the default plan and a few algorithms, so all meet many programs.
    named = [NAMES[(3 * seed + step) % len(NAMES)] for step in range(3)]
    print(trial.program.text, trial.clauses, sep="\n")
    for question, truth, check in trial.questions():
        for using in (None, *named):
            print(question, "using", using)
            hold_to_the_truth(trial, question, truth, check, using)
