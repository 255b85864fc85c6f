"""The sweep for a split, and which split to take: when asked to collapse, and unasked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pgmlang.base.arrays import Bools
from pgmlang.base.errors import NotApplicable, listing
from pgmlang.graph.variables import Variable
from pgmlang.inference.algorithm import Deferral, Request
from pgmlang.inference.gibbs.blocking import Blocking
from pgmlang.inference.hybrid.averages import Averages
from pgmlang.inference.hybrid.costs import (
    gradients_needed,
    seconds_per_draw,
    sweeps_with,
    sweeps_without,
)
from pgmlang.inference.hybrid.counts import collapsed_sweep
from pgmlang.inference.hybrid.gradients import CollapsedNuts
from pgmlang.inference.hybrid.integrals import Integral
from pgmlang.inference.hybrid.readouts import average
from pgmlang.inference.hybrid.sequences import switch_sequence
from pgmlang.inference.hybrid.splits import Split, Splitter
from pgmlang.inference.hybrid.switches import Switches
from pgmlang.inference.problem import Problem, Step
from pgmlang.inference.sampling import designs as plain_designs
from pgmlang.inference.sampling.blocks import Block, Generated
from pgmlang.inference.sampling.crossings import with_crossings
from pgmlang.inference.sampling.designs import one_by_one
from pgmlang.inference.sampling.posterior import Posterior
from pgmlang.inference.sampling.step import ChainStep, Sweep, chain_step
from pgmlang.inference.sampling.traits import constrained, counted, smooth_elements

_LONG_CHAIN, _FEW_PARAMETERS = 30, 30  # for hmc to sum a chain out unasked
_MOST_STEPS = 8e6  # in its integral: the first draws take minutes
_DEARER_GRADIENT = 2.5  # at least, through an integral
_NEGLIGIBLE = 1e-4  # seconds for an effective draw
_WIDEST_FRONT = 1 / 3  # of a Gaussian part, along which switches count as a sequence
_NOTHING = "no part of it is conjugate, Gaussian or a finite chain once the rest is sampled"

Choice = Callable[[Splitter], Split]


@dataclass
class _Collapsed(Sweep):
    split: Split = field(kw_only=True)
    averages: Averages | None = None


def propose_collapsed(problem: Problem, request: Request) -> Step | str:
    if _is_finite(problem):
        return Deferral("a finite model is sampled through its tables")
    if request.options["sample"] is None:
        return _step(problem, request, _largest)
    return _as_named(problem, request, _largest)


def propose_hmc(problem: Problem, request: Request) -> Step | str:
    if _is_finite(problem):
        return Deferral("it has no continuous unknown")
    if request.options["sample"] is None:
        step = _step(problem, request, _hidden_chain)
        return Deferral(step) if isinstance(step, str) else step
    return _as_named(problem, request, _largest_integral)


def _as_named(problem: Problem, request: Request, choose: Choice) -> Step:
    """No other way to run the algorithm would keep to the user's split, so none is tried."""
    if isinstance(step := _step(problem, request, choose), str):
        query = problem.query
        assert query.using
        message = f"{query.using.algorithm} cannot answer {query.text}: {step}"
        raise NotApplicable(message, query.using.span)
    return step


def propose_default(problem: Problem, request: Request) -> Step | str:
    """The collapsed sampler or the plain one, whichever is predicted to take less time."""
    if _is_finite(problem):
        return Deferral("every variable is finite")
    collapsed = _step(problem, request, _promising)
    if not isinstance(collapsed, ChainStep):
        return Deferral(collapsed)
    if not isinstance(sweep := collapsed.sampler.sweep, _Collapsed):
        return collapsed
    splitter = Splitter(sweep.posterior)
    ours = seconds_per_draw(sweep, sweeps_with(splitter, sweep.split))
    names = listing([variable.name for variable in sweep.split.integrated])
    reason = f"; an effective draw is predicted to take {_spelt(ours)} with {names} integrated out"
    chosen, is_mixture = collapsed, sweep.split.integral is None
    is_quick = ours <= _NEGLIGIBLE and not is_mixture  # a rival is not worth planning
    plain = None if is_quick else plain_designs.propose_default(problem, request)
    if isinstance(plain, ChainStep) and is_mixture and plain.sampler.surveyor:
        plain.estimate.reason += "; labels that moved one at a time could not cross between modes"
        return plain
    if isinstance(plain, ChainStep):
        rival = plain.sampler.sweep
        theirs = seconds_per_draw(rival, sweeps_without(splitter, sweep.split, rival))
        chosen = collapsed if ours <= theirs else plain
        reason += f", and {_spelt(theirs)} without"
    chosen.estimate.reason += reason
    return chosen


def _spelt(seconds: float) -> str:
    return f"{float(f'{seconds * 1e3:.2g}'):,g} ms"


def _is_finite(problem: Problem) -> bool:
    graph, unknown = problem.core
    hidden = graph.variables_among(np.flatnonzero(unknown))
    return all(v.domain.finite or v.role == "deterministic" for v in hidden)


def _largest(splitter: Splitter) -> Split:
    return _most_integrated(splitter, list(splitter.all()))


def _largest_integral(splitter: Splitter) -> Split:
    return _most_integrated(splitter, list(filter(None, [splitter.gaussian(), splitter.finite()])))


def _most_integrated(splitter: Splitter, splits: Sequence[Split]) -> Split:
    """Continuous unknowns come first: it is they that pin the finite ones where they are."""
    if not splits:
        raise NotApplicable(_NOTHING)
    whole = [split for split in splits if set(split.integrated) == set(splitter.candidates)]
    continuous = splitter.posterior.continuous
    return max(whole or splits, key=lambda s: (splitter.elements(s.integrated) & continuous).sum())


def _hidden_chain(splitter: Splitter) -> Split:
    """A long chain under a few continuous parameters, to which it is too tightly coupled."""
    long = [v for v in splitter.unknowns if splitter.free[v.ids].sum() >= _LONG_CHAIN]
    parameters = (splitter.free & ~splitter.elements(long)).sum()
    chain = (
        next(filter(splitter.is_chained, long), None) if 0 < parameters <= _FEW_PARAMETERS else None
    )
    split = chain and (splitter.finite() if chain.domain.finite else splitter.gaussian())
    if split and split.sampled and set(long) <= set(split.integrated):
        assert split.integral
        if _is_smooth(splitter, split) and split.integral.block.steps <= _MOST_STEPS:
            return split
    raise NotApplicable("it has no long hidden chain under a few continuous parameters")


def _promising(splitter: Splitter) -> Split:
    """The split that is worth costing.

    A finite chain is not among them: drawing it whole between trajectories is cheaper.
    """
    finite = [variable for variable in splitter.unknowns if variable.domain.finite]
    if not finite:
        split = _coupled(splitter)
    elif (constrained(splitter.posterior) & splitter.elements(finite)).any():
        split = None
    else:
        split = _mixture(splitter, finite) or _switched(splitter, finite)
    if split is None:
        raise NotApplicable("integrating a part of it out would not repay its cost")
    return split


def _coupled(splitter: Splitter) -> Split | None:
    """Gaussian unknowns that act together, if fewer gradients can make up for dearer ones."""
    sizes = {variable: int(splitter.free[variable.ids].sum()) for variable in splitter.unknowns}
    most = gradients_needed(sum(sizes.values())) / _DEARER_GRADIENT
    large = (
        v
        for v in splitter.candidates
        if gradients_needed(sizes[v]) > _DEARER_GRADIENT * gradients_needed(1)
    )
    split = splitter.gaussian() if any(map(splitter.is_chained, large)) else None
    if not split or not split.sampled or not _is_smooth(splitter, split):
        return None
    left = sum(sizes.values()) - sum(sizes[variable] for variable in split.integrated)
    return split if gradients_needed(left) < most else None


def _is_smooth(splitter: Splitter, split: Split) -> bool:
    return bool(smooth_elements(splitter.posterior)[splitter.elements(split.sampled)].all())


def _mixture(splitter: Splitter, labels: Sequence[Variable]) -> Split | None:
    """Labels under parameters that are all conjugate. Those in a chain would hardly move."""
    split = None if any(map(splitter.is_chained, labels)) else splitter.conjugate()
    whole = split and len(split.integrated) + len(split.sampled) == len(splitter.unknowns)
    return split if whole else None


def _switched(splitter: Splitter, finite: Sequence[Variable]) -> Split | None:
    split = splitter.gaussian() if any(map(splitter.selects, finite)) else None
    return split if split and any(map(splitter.selects, split.sampled)) else None


def _step(problem: Problem, request: Request, choose: Choice) -> Step | str:
    names = request.options.get("sample")
    kept = problem.to_sample(names or ())

    def design(posterior: Posterior) -> Sweep:
        splitter = Splitter(posterior, kept)
        try:
            split = choose(splitter)
        except NotApplicable:
            if request.named or posterior is problem.derived(Posterior.of):
                raise
            return plain_designs.best_mix(posterior)  # a batch's row may leave nothing to integrate
        left = [v.name for v in splitter.candidates if v not in split.integrated]
        if names is not None and left:
            stuck, given = listing(left), listing(names) or "nothing"
            raise NotApplicable(f"{stuck} cannot be integrated given {given}; sample it too")
        sweep = _sweep(problem, splitter, split)
        if not request.named:
            sweep.blocks = with_crossings(Sweep(posterior, sweep.blocks), posterior).blocks
        return sweep

    step = chain_step(problem, request, design)
    # The rows of a batch that differ in what they observe have sweeps of their own.
    if isinstance(step, ChainStep) and not len(problem.given.sometimes):
        sweep = step.sampler.sweep
        if isinstance(sweep, _Collapsed) and sweep.averages:
            average(step, sweep.averages)
    return step


def _switches(posterior: Posterior, integral: Integral, chosen: Bools) -> Block:
    """Where switches form no sequence, as in a regression, any two may need to be exchanged."""
    in_one_pass = switch_sequence(posterior, integral, chosen, _WIDEST_FRONT)
    return in_one_pass or Switches(posterior, integral, chosen)


def _sweep(problem: Problem, splitter: Splitter, split: Split) -> Sweep:
    """The collapsed moves end by drawing what they integrated, so any other move may follow."""
    posterior, integrated = splitter.posterior, splitter.elements(split.integrated)
    moved = splitter.elements(split.sampled)
    names, blocks = posterior.names(integrated), list[Block]()
    asked = problem.query.question != "sample" and (
        problem.query.expression or integrated[problem.targets.elements].any()
    )
    if integral := split.integral:
        listed = moved & posterior.graph.elements_where(lambda variable: variable.domain.finite)
        smooth = moved & smooth_elements(posterior)
        moved = listed | smooth
        blocks += [_switches(posterior, integral, listed)] if listed.any() else []
        blocks += [CollapsedNuts(posterior, integral, smooth)] if smooth.any() else []
        blocks.append(replace(integral.block, reason=f"{names} integrated out {integral.method}"))
        blocks[-1].algorithm = "" if moved.any() else "collapsed_gibbs"
        averages = Averages.of_integral(integral, posterior.free) if asked else None
    else:
        function = collapsed_sweep(splitter.view, split.sampled, split.integrated, posterior.free)
        reason = f"{posterior.names(moved)} one at a time, with {names} integrated out as conjugate"
        blocks.append(Generated("collapsed_gibbs", reason, function))
        conditionals = list(map(splitter.view.conditional, split.integrated))
        averages = Averages.of_conjugates(conditionals, posterior.free) if asked else None
    for settling in Blocking(posterior.view, np.zeros_like(moved)).settling():
        blocks.append(settling)
        settling.algorithm = ""
    # Zeros among finite elements may cut states off from each other, one change at a time.
    linked = splitter.elements([v for v in split.sampled if splitter.is_linked(v)])
    tied = moved & (constrained(posterior) | counted(posterior) | linked)
    blocks += one_by_one(posterior, posterior.free & ~integrated & ~moved | tied)
    integrated_names = [variable.name for variable in split.integrated]
    return _Collapsed(posterior, blocks, integrated_names, split=split, averages=averages)
