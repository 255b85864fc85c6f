"""Judges whether chains have converged, and words what went wrong."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pgmlang.base.arrays import Bools, Floats, Ints
from pgmlang.inference.sampling.diagnostics import FEWEST_DRAWS, diagnose
from pgmlang.inference.sampling.readout import NO_HITS
from pgmlang.inference.sampling.tally import Summary

MOST_DIVERGENT = 1e-4  # the share of draws; even a few can mean that a region is never entered
_RUNAWAY = 1e100
_SLOWEST = 4  # columns, chosen by how far they move in the last `_GLANCE` draws
_GLANCE = 250
_GROWTH = 4  # of the draws, when there is no telling how many more are needed
_HEAVIEST_TAIL = 0.8  # a Pareto shape; from 1 on there is no mean


@dataclass(frozen=True)
class Rule:
    """What every target must reach."""

    size: float
    rhat: float


STOPPING = Rule(1000, 1.01)
LEAST = Rule(100, 1.05)  # when the user fixes the draws, and for what nobody asked about


@dataclass
class Verdict:
    diagnostics: dict[str, Any]
    advice: str = ""  # empty once converged
    shortfall: float = 1.0  # by what factor the draws are likely to have to grow
    apart: bool = False  # the chains are in different places
    hopeless: bool = False
    partial: bool = False  # only the slowest columns were examined, and they fall short
    early: bool = False  # a chain was still on its way in when its first draws were kept


def judge(summary: Summary, counts: dict[str, float], rule: Rule, hasty: bool) -> Verdict:
    """A `hasty` verdict looks no further once it knows that the chains must go on."""
    tallies = summary.tallies
    draws = sum(tally.draws for tally in tallies)
    verdict = Verdict(
        {"chains": len(tallies), "draws": draws} | {k: int(n) for k, n in counts.items()}
    )
    if min(tally.draws for tally in tallies) < FEWEST_DRAWS:
        verdict.advice = (
            "there are too few draws to judge; ask for more draws, or allow more --time"
        )
        return verdict
    watch = tallies[0].watch
    if len(watch.sizes):
        with np.errstate(all="ignore"):
            _examine(summary, rule, verdict, hasty)
    if len(lost := _runaways(summary)):
        verdict.advice, verdict.hopeless = f"{watch.name(lost[0])} runs off; {_IMPROPER}", True
    elif not verdict.advice and counts.get("divergences", 0) > MOST_DIVERGENT * draws:
        verdict.hopeless = True
        verdict.advice = (
            f"{counts['divergences']:,.0f} of {draws:,} trajectories diverged, so part of the "
            "posterior may be missed; tighten the priors on scales, or try `using gibbs`"
        )
    elif not verdict.advice and counts.get("restarts", np.inf) < LEAST.size:
        verdict.advice, verdict.shortfall, verdict.apart = _CUT_OFF, _GROWTH, True
    elif not verdict.advice and not summary.mean[watch.events].all():
        verdict.advice, verdict.shortfall = NO_HITS, _GROWTH
    elif not verdict.advice and _outweighed(summary):
        verdict.advice, verdict.shortfall = _HEAVY, _GROWTH
    return verdict


_IMPROPER = "the posterior may be improper: give it a prior with `~`"
_CUT_OFF = (
    "zeros in the tables may keep the chains from some states; "
    "try `using likelihood_weighting`, or allow more --memory for an exact answer"
)
_HEAVY = (
    "a few draws of the expression outweigh the rest, so its mean may not exist; "
    "ask for its log, for a probability, or for the quantiles that `marginal` gives"
)


def _outweighed(summary: Summary) -> bool:
    """Whether a mean that is asked for rests on a heavy tail, by Hill's estimate of its shape."""
    rows = np.isin(summary.traced, summary.tallies[0].watch.means)
    if not rows.any():
        return False
    draws = summary.trace[rows]
    distances = np.abs(draws - np.median(draws, axis=1, keepdims=True))
    count = min(int(3 * np.sqrt(draws.shape[1])), draws.shape[1] // 5) + 2
    largest = np.partition(distances, -count, axis=1)[:, -count:]
    largest = largest[largest[:, 0] > 0]
    return bool((np.log(largest / largest[:, :1]).mean(axis=1) > _HEAVIEST_TAIL).any())


def _runaways(summary: Summary) -> Ints:
    """The guards that only the range of floating point holds back, from infinity or from 0."""
    watch = summary.tallies[0].watch
    first = len(watch.sizes) - watch.guards
    lost = ~(np.abs(summary.mean) + summary.sd < _RUNAWAY)
    kept = slice(int(summary.traced.searchsorted(first)), None)
    draws = summary.trace[kept]
    lost[summary.traced[kept]] |= ((draws > 0) & (draws < 1 / _RUNAWAY)).any(axis=1)
    return first + np.flatnonzero(lost[first:])


def _examine(summary: Summary, rule: Rule, verdict: Verdict, hasty: bool) -> None:
    draws = summary.level_traces()
    watch = summary.tallies[0].watch
    real = (watch.sizes[summary.traced] == 0) & ~np.isin(summary.traced, watch.aids)
    verdict.early = bool((_start_outside(draws) & real).any())
    if hasty and len(draws) > 4 * _SLOWEST:
        jumps = np.diff(draws[..., -_GLANCE:]).std(axis=(1, 2)) / summary.sd[summary.traced]
        slowest = jumps.argsort()[:_SLOWEST]
        _judge_mixing(summary, draws[slowest], summary.traced[slowest], rule, verdict)
        verdict.partial = bool(verdict.advice)
    if not verdict.partial:
        _judge_mixing(summary, draws, summary.traced, rule, verdict)


def _judge_mixing(
    summary: Summary, draws: Floats, traced: Ints, rule: Rule, verdict: Verdict
) -> None:
    watch, found, rhat = summary.tallies[0].watch, diagnose(draws), _plain_rhat(summary)
    rhat[traced] = np.nan_to_num(found.rhat, nan=np.inf, posinf=np.inf)
    size = np.full(len(rhat), np.inf)
    size[traced] = np.minimum(found.ess_bulk, found.ess_tail)
    asked = np.arange(len(rhat)) < len(rhat) - watch.guards
    reported = asked.copy()
    reported[watch.unreported] = False
    aids = slice(watch.aids.start, watch.aids.stop)
    asked[aids], rhat[aids], size[aids] = False, 1.0, np.inf
    if (shown := asked[traced]).any():
        # A column whose draws are not kept is taken to mix as slowly as any that is.
        mcse = summary.sd / np.sqrt(found.ess_bulk.min())
        mcse[traced] = found.mcse
        verdict.diagnostics |= {
            "rhat": float(rhat[asked].max()),
            "ess_bulk": float(found.ess_bulk[shown].min()),
            "ess_tail": float(found.ess_tail[shown].min()),
            "mcse": float(mcse[reported].max(initial=0)),
        }
    spreads = shown & (watch.sizes[traced] == 0) & ~np.isin(traced, [*watch.means, *watch.events])
    if spreads.any():
        verdict.diagnostics["sd_error"] = float(np.fmin(found.sd_error[spreads], 1).max())
    too_few = np.where(asked, rule.size, LEAST.size) / size
    too_far = (rhat - 1) / (np.where(asked, rule.rhat, LEAST.rhat) - 1)
    worst = int(np.maximum(too_few, too_far).argmax())
    verdict.shortfall = max(too_few[worst], too_far[worst])
    if verdict.shortfall <= 1:
        return
    verdict.apart = rhat[worst] > 1.2
    name = watch.name(worst)
    figures = f"R-hat {rhat[worst]:.3f}" if rhat[worst] < 100 else "R-hat over 100"
    figures += f", effective size {size[worst]:,.0f}" if size[worst] < np.inf else ""
    disagreement = f"the chains disagree about {name} ({figures})"
    if not verdict.apart:
        verdict.advice = (
            f"{name} mixes slowly ({figures}); ask for more draws, or allow more --time"
        )
    elif watch.guards:
        verdict.advice = f"{disagreement}; unless it has several modes, {_IMPROPER}"
    else:
        verdict.advice = (
            f"{disagreement}; the posterior may have several modes: "
            "rule out all but one with `require` or firmer priors, or ask for a longer warmup"
        )


def _start_outside(draws: Floats) -> Bools:
    """Ranks hide a few stray draws at the start of a chain, but the moments do not."""
    late = draws[..., draws.shape[2] // 2 :]
    low, high = late.min(axis=(1, 2)), late.max(axis=(1, 2))
    margin, first = (high - low) / 5, draws[..., 0].T
    return np.asarray(((first < low - margin) | (first > high + margin)).any(axis=0))


def _plain_rhat(summary: Summary) -> Floats:
    """From each chain's moments, for the columns whose draws are not kept."""
    within = summary.variances.mean(axis=0)
    between = summary.means.var(axis=0, ddof=min(1, len(summary.means) - 1))
    return np.where(between > 0, np.sqrt(1 + between / within), 1.0)
