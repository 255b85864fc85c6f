"""Holds the default plan and each algorithm to its claim, on random linear-Gaussian programs."""

from functools import cached_property

import numpy as np
import pytest

import pgmlang
from tests.continuous.algebra import Degenerate, Mixture
from tests.continuous.linear import Program, spelt
from tests.continuous.seeds import seeds

EXACT = "gaussian", "kalman", "enumeration", "conditioning", "junction_tree", "elimination", "bp"
EXACT_WITHOUT_SWITCHES = "ekf", "ukf", "moment_matching", "ep", "adf"
ALGORITHMS = *EXACT, *EXACT_WITHOUT_SWITCHES, "vmp"
DIGITS = 1e-5  # of a standard deviation, as docs/gaussian.md promises


class Trial:
    """Each question comes with a function from a truth to named pairs of value and scale, and one
    from an answer to the values under those names."""

    def __init__(self, seed):
        self.program = program = Program(seed)
        self.model, self.truths = pgmlang.loads(program.text), {}
        self.names = list(program.shapes)
        self.keys = [key for name in self.names for key in program.keys(name)]
        self.some = program.random.sample(self.keys, min(2, len(self.keys)))

    def truth(self, jitter=None, until=np.inf):
        if (jitter, until) not in self.truths:
            self.truths[jitter, until] = Mixture(self.program, until, jitter)
        return self.truths[jitter, until]

    @cached_property
    def switch_names(self):
        return list(dict.fromkeys(key[0] for key in self.program.switches))

    def questions(self):
        program, (one, *_, two) = self.program, self.some * 2
        everything = ", ".join(self.names + self.switch_names)
        yield f"marginal({everything})", self.marginal
        yield "evidence()", lambda answer, jitter: ()
        if not (program.observed | program.forced).keys() >= set(self.some):
            yield f"joint({', '.join(map(spelt, self.some))})", self.joint
        yield f"expect({spelt(one)} * {spelt(two)})", self.product
        yield f"expect({spelt(one)} > {self.level!r})", self.tail
        yield f"sample({', '.join(map(spelt, self.some))}, n = 400)", self.sample
        if not program.singular:
            yield "map()", self.map
            yield f"map({', '.join([program.drawn[-1], *self.switch_names])})", self.partial_map
        if program.sequence:
            yield f"filter({self.names[-1]})", self.filter

    @cached_property
    def level(self):
        mean, covariance = self.truth().moments(self.some[:1])
        return float(mean[0] + (0.7 * abs(covariance[0, 0]) ** 0.5 or 1) + 1e-9 * abs(mean[0]))

    # Each of these yields a name, what was found, what is true, and its scale.
    def marginal(self, answer, jitter):
        truth = self.truth(jitter)
        for name in self.names:
            yield from self.moments(answer[name], *truth.moments(self.program.keys(name)))
        for key in self.program.switches:
            yield "probs", answer[key[0]].probs[key[1:]], truth.probs(key), 1

    def joint(self, answer, jitter):
        mean, covariance = self.truth(jitter).moments(self.some)
        sd = self.scale(covariance.diagonal())
        yield "mean", answer.joint.mean, mean, sd
        yield "covariance", answer.joint.covariance, covariance, np.outer(sd, sd)

    def product(self, answer, jitter):
        mean, covariance = self.truth(jitter).moments(self.some)
        sizes = np.abs(mean) + self.scale(covariance.diagonal())
        yield "value", answer.value, mean[0] * mean[-1] + covariance[0, -1], sizes[0] * sizes[-1]

    def tail(self, answer, jitter):
        yield "value", answer.value, self.truth(jitter).above(self.some[0], self.level), 1

    def sample(self, answer, jitter):
        for key in self.some:
            if key not in self.program.observed:
                mean, variance = self.truth(jitter).moments([key])
                error = self.scale(variance[0]) / 20
                yield "mean", answer.draws[spelt(key)].mean(), mean, 6 * error / DIGITS

    def map(self, answer, jitter, names=None):
        program, truth = self.program, self.truth(jitter)
        keys = [key for name in names or program.drawn for key in program.keys(name)]
        keys = [key for key in keys if key not in program.observed | program.forced]
        heights = truth.peaks(keys)
        yield "log_score", answer.log_score, heights.max(), 1
        if keys and (heights > heights.max() - 1e-3).sum() == 1:
            mean, covariance = truth.parts[heights.argmax()].moments(keys)
            found = [np.asarray(answer[key[0]])[key[1:]] for key in keys]
            yield (
                "mean",
                found,
                mean.astype(float),
                np.abs(covariance.diagonal().astype(float)) ** 0.5,
            )

    def partial_map(self, answer, jitter):
        return self.map(answer, jitter, self.program.drawn[-1:])

    def filter(self, answer, jitter):
        name = self.names[-1]
        for time in range(self.program.size):
            keys = [key for key in self.program.keys(name) if key[1] == time]
            yield from self.moments(answer[name], *self.truth(jitter, time).moments(keys), time)

    def moments(self, found, mean, covariance, at=...):
        variances = np.abs(covariance.diagonal())
        yield "mean", np.asarray(found.mean)[at].ravel(), mean, self.scale(variances)
        yield "sd", np.asarray(found.sd)[at].ravel() ** 2, variances, self.scale(variances) ** 2

    def scale(self, variances):
        """What is known exactly may be out by the rounding of everything else."""
        return np.where(variances > 1e-80, np.abs(variances) ** 0.5, self.widest / 1e4)

    @cached_property
    def widest(self):
        return max(self.truth().moments(self.keys)[1].clip(0).max() ** 0.5, self.program.unit)

    def compared(self, answer, check, jitter):
        yield from check(answer, jitter)
        if answer.log_evidence is not None:
            yield "log_evidence", answer.log_evidence, self.truth(jitter).log_evidence, 1

    def hold(self, question, check, using):
        """Returns the answer, if there is one that claims anything."""
        try:
            answer = self.model.query(f"{question} {self.program.clauses}", using=using, seed=1)
        except (pgmlang.NotApplicable, pgmlang.NotConverged):
            assert using
            return None
        except pgmlang.ModelError as error:
            assert self.program.scales == "mixed" and "improper" in error.message
            return None
        names = claims(answer, using, len(self.truth().parts) > 1 or self.program.scales == "mixed")
        for at, (name, found, true, scale) in enumerate(self.compared(answer, check, None)):
            gap = np.subtract(found, true)
            if name == "log_evidence" and using == "vmp":
                gap = max(gap, 0)
            allowed = DIGITS * scale + 1e-13 * np.abs(true) + 1e-30
            if (names is None or name in names) and not (np.abs(gap) <= allowed).all():
                moved = [list(self.compared(answer, check, j))[at][2] - true for j in range(3)]
                assert (np.abs(gap) <= allowed + 100 * np.abs(moved).max(axis=0)).all(), (
                    f"{name} by {answer.algorithms}: {found} is not {true}, at a scale of {scale}"
                )
        return answer


def claims(answer, using, is_hard):
    """The quantities that must be right; None for all of them."""
    assert using or answer.quality == "exact"
    if answer.quality == "exact":
        return None
    if using == "vmp":
        return {"log_evidence"}
    if is_hard or "draws" in answer.diagnostics:
        return set()
    return {"mean"} if using == "bp" else None


@pytest.mark.parametrize("seed", seeds(25))
def test_against_dense_algebra(seed):
    trial = Trial(seed)
    print(trial.program.text, trial.program.clauses, sep="\n")
    try:
        questions = list(trial.questions())
    except Degenerate:
        return
    for number, (question, check) in enumerate(questions):
        for using in (None, ALGORITHMS[(seed + number) % len(ALGORITHMS)]):
            print(question, "using", using)
            trial.hold(question, check, using)
