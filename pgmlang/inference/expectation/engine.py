"""Deletion, projection and inclusion: once for each site, or again and again."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pgmlang.base.arrays import Floats, Ints, ranges
from pgmlang.base.errors import ImpossibleEvidence, ModelError, NotApplicable
from pgmlang.base.kernel import kernel
from pgmlang.inference.context import Context, OutOfTime
from pgmlang.inference.expectation.beliefs import Belief, Factorised, Ports
from pgmlang.inference.expectation.sites import Sites

_FLAT = 1e-8  # the share of a port's precision that a cavity is given if it has none
_LEAST_STEP = 0.02
_MOST_RETREATS = 30


@dataclass(frozen=True, eq=False)
class Fit:
    """The fitted Gaussian. Entry k of `belief` is about the graph's element `elements[k]`."""

    elements: Ints
    belief: Belief
    log_evidence: float | None
    converged: bool
    diagnostics: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class _Batch:
    """Senders that are updated at once, ascending, and for each port its place among them."""

    senders: Ints
    ports: Ports
    owners: Ints


class Engine:
    """One run. Call it with floating-point warnings off: NaN marks a site to leave alone."""

    def __init__(self, sites: Sites, belief: Belief, context: Context) -> None:
        self.sites, self.belief, self.context = sites, belief, context
        self._counts = np.diff(belief.starts)
        self._senders = np.flatnonzero(self._counts)
        self._noises = np.append(sites.noises, 1 / sites.weights[belief.linked])
        self._precisions = belief.unanchored() * belief.coefficients**2
        self._shifts = np.zeros(len(self._precisions))
        self._anchored = not self._precisions.any() and not len(belief.linked)
        self._log_scale = sites.log_scale + sites.idle_log_weight()
        self._skipped = 0
        if self._log_scale == -np.inf:
            raise ImpossibleEvidence("the evidence is impossible")
        if not belief.absorb(slice(None), self._precisions, self._shifts):
            message = "the model is improper: nothing pins down some of its unknowns"
            raise ModelError(message, hint="give each a prior")

    def one_pass(self) -> Fit:
        """Assumed-density filtering, in the order of the statements and their rows."""
        if not self._anchored:
            message = "adf needs Gaussian priors, and independent ones if it is factorised"
            raise NotApplicable(message, hint="use ep")
        log_evidence, done = self._log_base(), 0
        try:
            for senders in self._in_turn():
                self.context.checkpoint(done / len(self._senders))
                log_evidence += self._update(self._batch(senders), 1.0)[0]
                done += len(senders)
        except OutOfTime:
            self._skipped += len(self._senders) - done
        return self._fit(log_evidence, not self._skipped, {})

    def iterate(self, iterations: int, tolerance: float, damping: float | None) -> Fit:
        """Expectation propagation. After the first sweep all sites move together."""
        step = 1 - (damping or 0)
        whole = _Batch(self._senders, slice(None), self._batch(self._senders).owners)
        sweeps, change, log_sites, before = 0, np.inf, np.nan, np.zeros(2 * len(self.belief.mean))
        try:
            self._first_sweep()
            while sweeps < iterations and not change <= tolerance:
                self.context.checkpoint()
                mean, sd = self.belief.mean, np.sqrt(self.belief.variances)
                self._skipped, log_base = 0, self._log_base()
                log_sites, taken = self._update(whole, step, scaled=True)
                log_sites += log_base
                moved = np.append(self.belief.mean - mean, np.sqrt(self.belief.variances) - sd)
                moved /= np.tile(sd, 2) * taken
                sweeps, change = sweeps + 1, float(np.abs(moved).max())
                if damping is None:
                    swings = moved @ before < -0.6 * (before @ before)
                    step = max(step * 0.6, _LEAST_STEP) if swings else min(step * 1.05, 1.0)
                before = moved
        except OutOfTime:
            pass
        diagnostics = {"iterations": sweeps, "change": change, "damping": 1 - step}
        return self._fit(log_sites, change <= tolerance and not self._skipped, diagnostics)

    def _fit(self, log_evidence: float, converged: bool, diagnostics: dict[str, Any]) -> Fit:
        if self._skipped:
            diagnostics["skipped_terms"] = self._skipped
        if not converged:
            diagnostics["advice"] = (
                "try more time, iterations or damping; if the posterior has several modes, use hmc"
            )
        known = np.isfinite(log_evidence) and not self._skipped
        evidence = float(log_evidence) if known else None
        return Fit(self.sites.elements, self.belief, evidence, converged, diagnostics)

    def _first_sweep(self) -> None:
        """In growing batches: sites that all saw only a vague prior would overshoot together."""
        order, start = np.random.default_rng(0).permutation(self._senders), 0
        while start < len(order):
            self.context.checkpoint()
            stop = start + 1 + start // 2
            self._update(self._batch(np.sort(order[start:stop])), 1.0)
            start = stop

    def _in_turn(self) -> Iterator[Ints]:
        """Sites that share no unknown of a factorised belief can go together, to the same end."""
        if not isinstance(self.belief, Factorised):
            yield from self._senders[:, None]
            return
        matrix = self.sites.matrix
        rounds, last = np.zeros(matrix.shape[0], np.int64), np.zeros(matrix.shape[1], np.int64)
        columns = matrix.indices.astype(np.int64)
        _number_rounds.sized(matrix.nnz)(self.belief.starts, columns, last, rounds)
        order = rounds.argsort(kind="stable")
        yield from np.split(order, np.bincount(rounds).cumsum())[1:-1]

    def _batch(self, senders: Ints) -> _Batch:
        counts = self._counts[senders]
        ports = ranges(self.belief.starts[senders], counts)
        return _Batch(senders, ports, np.arange(len(senders)).repeat(counts))

    def _log_base(self) -> float:
        """The log integral of the Gaussian rows times messages that are 1 at the belief's mean."""
        sites, mean = self.sites, self.belief.mean
        squares = sites.weights * (sites.gaussian @ mean + sites.offsets) ** 2
        squares[self.belief.linked] = 0
        volume = len(mean) * np.log(2 * np.pi) + self.belief.log_determinant()
        return float(self._log_scale + (volume - squares.sum()) / 2)

    def _update(self, batch: _Batch, step: float, scaled: bool = False) -> tuple[float, float]:
        """Returns the senders' log mass, `scaled` as `_log_base` needs, and the step taken."""
        ports, owners = batch.ports, batch.owners
        weights = self.belief.coefficients[ports]
        old_precisions, old_shifts = self._precisions[ports], self._shifts[ports]

        means, precisions = self.belief.marginals(ports)
        left = precisions - old_precisions
        pulls = (old_precisions * means - old_shifts) / left
        if (weak := left < _FLAT * precisions).any():
            flat = left[weak] > -_FLAT * precisions[weak]
            left[weak], pulls[weak] = np.where(flat, _FLAT * precisions[weak], np.nan), 0.0
        part_means, part_variances = weights * (means + pulls), weights * weights / left
        mean = np.bincount(owners, part_means).astype(np.float64, copy=False)
        variance = np.bincount(owners, part_variances) + self._noises[batch.senders]

        log_mass, gain, pull = self._project(batch.senders, mean, variance)
        if scaled:
            log_mass = np.append(log_mass, (left * pulls**2 - np.log(left / precisions)).sum() / 2)

        # To a port, the rest of the sum is noise. Messages are first found about the cavity's mean.
        gains = gain[owners]
        passed = weights / (1 + (variance[owners] - part_variances) * gains)
        new_precisions = passed * weights * gains
        new_shifts = passed * (pull[owners] + gains * part_means)
        more_precision, more_shift = new_precisions - old_precisions, new_shifts - old_shifts
        if not (usable := np.isfinite(more_shift)).all():
            more_precision[~usable] = more_shift[~usable] = 0.0
            self._skipped += len(np.unique(owners[~usable]))
        return float(log_mass.sum()), self._include(ports, more_precision, more_shift, step)

    def _project(
        self, senders: Ints, mean: Floats, variance: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Each sender's log mass, and the precision and pull on its sum that match the moments."""
        count = int(senders.searchsorted(len(self.sites.noises)))
        log_mass, moved, kept = np.full((3, len(senders)), np.nan)
        sd = np.sqrt(variance)
        proper = np.isfinite(sd[:count] + mean[:count])
        at = slice(count) if proper.all() else np.flatnonzero(proper)
        log_mass[at], moved[at], kept[at] = self.sites.moments(senders[at], mean[at], sd[at])
        if count < len(senders):
            # A Gaussian row pins its sum plus its noise; a width this small is as good as none.
            rows = self.belief.linked[senders[count:] - len(self.sites.noises)]
            moved[count:] = -(mean[count:] + self.sites.offsets[rows]) / sd[count:]
            kept[count:] = 1e-30
            scales = np.log(self.sites.weights[rows] * variance[count:])
            log_mass[count:] = -(moved[count:] ** 2 + scales) / 2
        return log_mass, (1 - kept) / (kept * variance), moved / (kept * sd)

    def _include(self, ports: Ports, precisions: Floats, shifts: Floats, step: float) -> float:
        """Take as much of the step as leaves the belief proper."""
        for _ in range(_MOST_RETREATS):
            more_precision, more_shift = step * precisions, step * shifts
            if self.belief.absorb(ports, more_precision, more_shift):
                self._precisions[ports] += more_precision
                self._shifts[ports] += more_shift
                return step
            step /= 2
        self._skipped += 1
        return step


@kernel
def _number_rounds(starts: Ints, columns: Ints, last: Ints, rounds: Ints) -> None:
    """Each row's round, from 1, is after those of the earlier rows that share a column with it."""
    for row in range(len(rounds)):
        for entry in range(starts[row], starts[row + 1]):
            rounds[row] = max(rounds[row], last[columns[entry]] + 1)
        for entry in range(starts[row], starts[row + 1]):
            last[columns[entry]] = rounds[row]
