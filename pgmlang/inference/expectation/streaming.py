"""Assumed-density filtering along a sequence, with a full Gaussian over the state."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, pairwise, product

import numpy as np

from pgmlang.base.arrays import Bools, Floats
from pgmlang.base.errors import NotApplicable
from pgmlang.expr.build import apply, constant, gather, stack, with_variables
from pgmlang.expr.evaluate import DTYPES, Rows
from pgmlang.expr.nodes import Expr, Random
from pgmlang.graph.answers import Marginal
from pgmlang.graph.dependencies import variables_read
from pgmlang.graph.variables import Axis, Variable
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.expectation.terms import Term
from pgmlang.inference.filters.engine import Filter, FilterStep, Reader, Summary, chain_of
from pgmlang.inference.gaussian.summaries import normal_marginal
from pgmlang.inference.problem import Problem, Step
from pgmlang.views.chain import Block, Chain, terms
from pgmlang.views.chain.feeds import Feed
from pgmlang.views.chain.slices import Slice
from pgmlang.views.linear.forms import ZERO, Expander, Form, NotLinear
from pgmlang.views.linear.quadratic import entries
from pgmlang.views.linear.statements import is_gaussian, moments_of

_MOST_CELLS = 400
_MOST_PROGRAMS = 256
_MOST_SETTINGS = 16  # of the finite variables of one step


@dataclass
class _Gaussian:
    mean: Floats
    covariance: Floats
    log_weight: float = 0.0

    def padded(self, size: int) -> "_Gaussian":
        held, found = len(self.mean), _Gaussian(np.zeros(size), np.zeros((size, size)))
        found.mean[:held], found.covariance[:held, :held] = self.mean, self.covariance
        return found

    def part(self, cells: Sequence[int]) -> "_Gaussian":
        return _Gaussian(self.mean.take(cells), self.covariance.take(cells, 0).take(cells, 1))

    def match(self, gain: Floats, log_mass: float, moved: float, kept: float) -> None:
        """Give a standardised sum, whose covariances are `gain`, a new mean and variance."""
        self.log_weight += log_mass
        self.mean += gain * moved
        self.covariance -= gain[:, None] * (gain * (1 - kept))


# Applies a term at one of the rows that it was bound to.
_Move = Callable[[_Gaussian, int], None]


def _by_row(rows: Rows, node: Expr) -> Floats:
    return np.broadcast_to(rows.value(node)[:, 0], (rows.count, *node.shape))


class _Noise:
    """Cells, or readings of cells, that are a linear form plus Gaussian noise."""

    def __init__(self, term: terms.Term, expander: Expander) -> None:
        assert term.target
        places = [[constant(k) for k in at] for at in np.ndindex(term.target.shape)]
        self.targets = [gather(term.target, at) for at in places]
        self.means: list[Form] = []
        self.spread: Expr = ZERO
        for at in places:
            if term.law:
                mean, self.spread = moments_of(term.law, at, expander)  # type: ignore[arg-type]
            else:
                assert term.value
                mean = expander.linear(gather(term.value, at))
            self.means.append(mean)

    def bind(self, rows: Rows, size: int) -> _Move:
        count = len(self.means)
        matrices = np.zeros((rows.count, count, size))
        for k, form in enumerate(self.means):
            for owners, cells, values in entries(form, rows):
                np.add.at(matrices[:, k], (owners[:, None], cells), values)
        offsets = np.stack([_by_row(rows, form.offset) for form in self.means], axis=1)
        spread = _by_row(rows, self.spread)
        noises = spread if self.spread.shape else spread[:, None, None] ** 2 * np.eye(count)
        made = {t.first: size + k for k, t in enumerate(self.targets) if isinstance(t, Random)}
        kept = [made.get(cell, cell) for cell in range(size)]
        seen = [(size + k, _by_row(rows, t)) for k, t in enumerate(self.targets) if not t.random]

        def move(belief: _Gaussian, row: int) -> None:
            joint, cross = belief.padded(size + count), matrices[row] @ belief.covariance
            joint.mean[size:] = matrices[row] @ belief.mean + offsets[row]
            joint.covariance[size:, :size], joint.covariance[:size, size:] = cross, cross.T
            joint.covariance[size:, size:] = cross @ matrices[row].T + noises[row]
            for at, values in seen:
                if not math.isnan(values[row]):
                    _observe(joint, at, values[row])
            after = joint.part(kept)
            belief.mean, belief.covariance = after.mean, after.covariance
            belief.log_weight += joint.log_weight

        return move


def _observe(belief: _Gaussian, at: int, value: float) -> None:
    variance, gap = belief.covariance[at, at], value - belief.mean[at]
    if variance > 0:
        sd = math.sqrt(variance)
        log_density = -((gap / sd) ** 2 + math.log(2 * math.pi * variance)) / 2
        belief.match(belief.covariance[at] / sd, log_density, gap / sd, 0.0)
    elif not math.isclose(value, belief.mean[at]):
        belief.log_weight = -math.inf


@dataclass
class _Site:
    """Any other term."""

    term: Term

    def bind(self, rows: Rows, size: int) -> _Move:
        if not self.term.sums:
            logs = _by_row(rows, self.term.log_weight)
            return lambda belief, row: belief.match(np.zeros(size), logs[row], 0.0, 1.0)
        tilt = self.term.bind(rows, np.zeros((1, size)), np.arange(size))
        directions = tilt.direction.toarray()

        def move(belief: _Gaussian, row: int) -> None:
            at, direction = np.array([row]), directions[row]
            mean, gain = direction[None] @ belief.mean, belief.covariance @ direction
            sd = np.sqrt(direction[None] @ gain + self.term.noise)
            if not sd[0] > 0:
                belief.log_weight += tilt.log_weights(at, mean[None], strict=True).item()
                return
            log_mass, moved, kept = (part.item() for part in tilt.moments(at, mean, sd))
            if log_mass != -math.inf and not math.isfinite(moved + kept):
                raise NotApplicable("this term leaves no finite variance", self.term.span)
            belief.match(gain / sd, log_mass, moved, kept)

        return move


class _Program:
    """One kind of step, less its `missing` terms, as moves on a Gaussian over its cells."""

    def __init__(self, kind: Slice, targets: Sequence[Variable], missing: Bools) -> None:
        self.parts: list[_Noise | _Site] = []
        self.readers: list[Expr] = []
        domains = {n: cell.variable.domain for n, cell in zip(kind.nodes, kind.cells, strict=True)}
        self._expander = Expander({node for node in kind.nodes if domains[node].kind == "real"})
        self._finite = {node: domain.numbers for node, domain in domains.items() if domain.finite}
        self._held = set(kind.nodes[: kind.inherited])
        self._inlined: dict[Random, Expr] = {}
        mixed = []
        for written in compress(kind.terms, ~missing):
            term = written.rewritten(lambda part: with_variables(part, self._inlined))
            self.readers.append(term.log_weight)
            if self._is_noise(term) or self._is_inlined(term):
                continue
            unheld = [node for node in term.defined if node not in self._finite]
            if unheld:
                raise NotApplicable(f"adf needs {unheld[0].name} to be Normal with a linear mean")
            if self._finite.keys() & variables_read(term.log_weight):
                mixed.append(term)
            else:
                self._add_site(term, term.log_weight)
        if mixed:
            self._add_site(mixed[-1], self._summed(mixed))
        asked = [cell for variable in targets for cell in kind.current(variable).values()]
        self._require_held([kind.nodes[cell] for cell in (*kind.kept, *asked)])

    def _require_held(self, nodes: Sequence[Random]) -> None:
        if lacking := [node for node in nodes if node not in self._held]:
            message = "is not Normal with a linear mean, so adf can neither carry nor report it"
            raise NotApplicable(f"{lacking[0].name} {message}")

    def _is_noise(self, term: terms.Term) -> bool:
        if not term.target or (term.law and not is_gaussian(term.law)):
            return False
        if not self._held.issuperset(node for node, _ in term.reads):
            return False
        if term.target.kind != "real" or not self._finite.keys().isdisjoint(term.defined):
            return False
        try:
            self.parts.append(_Noise(term, self._expander))
        except NotLinear:
            return False
        self._held.update(term.defined)
        return True

    def _is_inlined(self, term: terms.Term) -> bool:
        if term.value is None or not isinstance(term.target, Random):
            return False
        self._inlined[term.target] = term.value
        return True

    def _summed(self, mixed: Sequence[terms.Term]) -> Expr:
        """The log of the terms' product, summed over the finite cells that they read."""
        whole = apply("add", *(term.log_weight for term in mixed))
        nodes = [node for node in variables_read(whole) if node in self._finite]
        if math.prod(len(self._finite[node]) for node in nodes) > _MOST_SETTINGS:
            raise NotApplicable(f"a step's finite variables have over {_MOST_SETTINGS} settings")
        states = [map(constant, self._finite[node].astype(DTYPES[node.kind])) for node in nodes]
        each = (with_variables(whole, dict(zip(nodes, s, strict=True))) for s in product(*states))
        return apply("logsumexp", stack([1.0 * part for part in each]))

    def _add_site(self, source: terms.Term, log_weight: Expr) -> None:
        self._require_held(variables_read(log_weight))
        self.parts.append(_Site(Term(log_weight, self._expander, source.source.span)))


def _stretches(block: Block) -> Iterator[tuple[Slice, Bools, Floats]]:
    """Consecutive frames of one kind that lack the same readings, with the terms of those."""
    for kind, steps in block.runs():
        frames = block.frames[steps]
        missing = np.zeros((len(frames), len(kind.terms)), bool)
        for number, term in enumerate(kind.terms):
            if term.optional and isinstance(term.target, Feed):
                missing[:, number] = np.isnan(frames[:, term.target.columns]).all(axis=1)
        changes = np.flatnonzero((missing[1:] != missing[:-1]).any(axis=1)) + 1
        for start, stop in pairwise([0, *changes.tolist(), len(frames)]):
            yield kind, missing[start], frames[start:stop]


class AssumedDensity(Filter[_Gaussian]):
    steps_at_once = 256

    def __init__(self, chain: Chain) -> None:
        super().__init__(chain)
        self._programs: dict[tuple[Slice, bytes], _Program] = {}
        for kind in chain.slices:
            self._program(kind, np.zeros(len(kind.terms), bool))

    def _program(self, kind: Slice, missing: Bools) -> _Program:
        key = kind, missing.tobytes()
        if (program := self._programs.get(key)) is None:
            if len(self._programs) > _MOST_PROGRAMS:
                self._programs.clear()
            program = self._programs[key] = _Program(kind, self.chain.targets, missing)
        return program

    def start(self, context: Context) -> _Gaussian:
        return _Gaussian(np.zeros(0), np.zeros((0, 0)))

    def advance(
        self, belief: _Gaussian, block: Block, context: Context
    ) -> tuple[_Gaussian, float, Reader]:
        total, history = 0.0, []
        for kind, missing, frames in _stretches(block):
            size = len(kind.cells)
            moves = self._bind(self._program(kind, missing), frames, size)
            for row in range(len(frames)):
                belief = belief.padded(size)
                for move in moves:
                    with np.errstate(all="ignore"):
                        move(belief, row)
                    if belief.log_weight == -math.inf:
                        return belief, -math.inf, lambda variable: {}
                total += belief.log_weight
                history.append((kind, belief.mean, belief.covariance.diagonal().copy()))
                belief = belief.part(kind.kept)

        def read(variable: Variable) -> Summary:
            mean, variance = np.zeros((2, len(history), self.chain.tracks[variable].width))
            for step, (kind, means, variances) in enumerate(history):
                for position, cell in kind.current(variable).items():
                    mean[step, position], variance[step, position] = means[cell], variances[cell]
            return {"mean": mean, "sd": np.sqrt(variance.clip(0))}

        return belief, total, read

    def _bind(self, program: _Program, frames: Floats, size: int) -> list[_Move]:
        bound = self.chain.feeds.rows(frames, *program.readers).bound
        rows = Rows({feed: values[:, None] for feed, values in bound.items()}, len(frames), rank=2)
        return [part.bind(rows, size) for part in program.parts]


class _Step(FilterStep):
    def marginal(self, variable: Variable, axes: tuple[Axis, ...], arrays: Summary) -> Marginal:
        return normal_marginal(axes, arrays["mean"], arrays["sd"])


def propose(problem: Problem, request: Request) -> Step | str:
    chain = chain_of(problem, pinning=True, most_cells=_MOST_CELLS)
    if isinstance(chain, str):
        return chain
    try:
        method = AssumedDensity(chain)
    except NotApplicable as refusal:
        return refusal.message
    size = max(len(kind.cells) for kind in chain.slices)
    reason = f"a Gaussian over {size:,} numbers takes in each step once"
    seconds, room = chain.steps * (3e-4 + 1e-8 * size**2), 8 * method.steps_at_once * size**2
    return _Step(problem, method, Estimate(reason, seconds, room, "approximate"))
