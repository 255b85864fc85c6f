"""The default when nothing exact fits: climb while the budget lasts, and compare two methods.

Where short loops make up the graph, clusters on them beat everything else by far. Elsewhere they
mislead, and conditioning on top of belief propagation or of a join graph gains most.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Floats, Ints, ranges
from pgmlang.inference.messages.buckets import Buckets, elimination_order
from pgmlang.inference.messages.conditioning import Approximation
from pgmlang.inference.messages.engine import RegionSweeper, region_costs
from pgmlang.inference.messages.field import Field
from pgmlang.inference.messages.iteration import (
    MOVING_TANGENT,
    SECONDS_PER_STEP,
    Job,
    Meter,
    Settings,
    Solution,
    mixture,
)
from pgmlang.inference.messages.propagation import bethe_sweeper, cautious, is_lattice, loop_regions
from pgmlang.inference.search.propagation import LiveStates, best_states
from pgmlang.structure.regions import RegionGraph, factor_regions
from pgmlang.structure.sweep import Sweep

_BETHE, _CLUSTERS = Settings(300, 1e-5, damping=0.2), Settings(3000, 1e-6)
_JOIN, _CASE_TOLERANCE = Settings(200, 1e-5), 2e-5
_TILT, _MOST_TILTED_STATES = 3.0, 6
_LARGEST_CLUSTER, _CLUSTER_SWEEPS, _JOIN_SWEEPS = 20_000, 150, 20
_STEPS_TO_CLUSTER = 25_000  # for each place in a scope
_BORDERS = 1.8  # how much more memory a band takes with its border
_NEARLY_SETTLED = 0.02
_SMALL_REGION = 256  # entries
_WINDOW = 1000  # variables


class _Gap(NamedTuple):
    """How far apart two solutions are."""

    mean: float  # total variation
    most: float
    log_weight: float

    def within(self, other: "_Gap") -> bool:
        return all(own <= limit for own, limit in zip(self, other, strict=True))


_AGREED = _Gap(2e-5, 2e-4, 2e-4)  # there is nothing more to gain
_TRUSTED, _TRUSTED_PER_VARIABLE = _Gap(0.02, 0.15, 0.25), 1e-3


@dataclass
class _Rung:
    """A method, with its best solution so far."""

    method: str
    solution: Solution
    seconds: float  # of one solve
    cases: int = 1
    moved: float = math.inf  # by the last round of conditioning

    @property
    def residual(self) -> float:
        return 0.0 if self.solution.converged else float(self.solution.diagnostics["residual"])

    def __str__(self) -> str:
        return self.method + f", conditioned in about {self.cases:,} cases" * (self.cases > 1)


def climb(field: Field, job: Job) -> Solution:
    return _Climb(field, job).run()


class _Climb:
    def __init__(self, field: Field, job: Job) -> None:
        self.field, self.job, self.meter = field, job, job.meter
        self.tilts: list[Floats | None] = [None]
        self.bethe = Approximation(field, bethe_sweeper(field), _BETHE, job.meter)
        self.latest = self.bethe  # memory holds no other set of regions

    def run(self) -> Solution:
        bethe = self._bethe()
        if bethe.solution.log_weight == -math.inf:
            return bethe.solution
        setting_up = _STEPS_TO_CLUSTER * len(self.field.scopes.elements) * SECONDS_PER_STEP
        if setting_up > self.meter.left / 3 and len(self.field.sizes) > 2 * _WINDOW:
            return self._verdict(bethe, "larger regions on a part", self._window_gap(bethe))
        self.meter.spend(setting_up / SECONDS_PER_STEP)
        best, *others = self._on_clusters(bethe) or self._on_join_graphs(bethe)
        if best.solution.log_weight == -math.inf:
            return best.solution
        gaps = [(self._gap(best.solution, other.solution), str(other)) for other in others]
        gap, rival = min(gaps, default=(None, ""))
        return self._verdict(best, rival, gap)

    def _verdict(self, best: _Rung, rival: str, gap: _Gap | None) -> Solution:
        solution = replace(best.solution, algorithms=["bp" if best.method == "bp" else "gbp"])
        solution.algorithms += ["conditioning"] * (best.cases > 1)
        solution.diagnostics = solution.diagnostics | {"method": str(best)}
        solution.diagnostics |= {
            "phases": len(self.tilts),
            "checked_by": rival if gap else "nothing",
        }
        if gap is None:
            return replace(solution, converged=False)
        solution.diagnostics |= {
            "disagreement": gap.mean,
            "largest_disagreement": gap.most,
            "log_evidence_disagreement": gap.log_weight,
        }
        slack = _TRUSTED.log_weight + _TRUSTED_PER_VARIABLE * len(self.field.sizes)
        limits = _TRUSTED if self.job.wants_beliefs else _Gap(1, 1, 0)
        solution.converged &= gap.within(limits._replace(log_weight=slack))
        return solution

    def _gap(self, one: Solution, other: Solution) -> _Gap:
        if -math.inf in (one.log_weight, other.log_weight):
            return _Gap(1.0, 1.0, 0.0)
        distances = self.field.distances(one.beliefs, other.beliefs)
        apart = float(abs(one.log_weight - other.log_weight))
        return _Gap(float(distances.mean()), float(distances.max()), apart)

    def _dispersed(self) -> Iterator[Floats | None]:
        """No tilt, one towards each of the first few states, and a random one."""
        field = self.field
        yield None
        for state in range(min(field.sizes.max(), _MOST_TILTED_STATES)):
            tilt = np.zeros(len(field.unary))
            tilt[field.first[:-1][field.sizes > state] + state] = _TILT
            yield tilt
        yield _TILT / 2 * self.job.noise(len(field.unary), 0)

    def _bethe(self) -> _Rung:
        """Belief propagation from dispersed starts, which also shows what phases there are."""
        field, meter, bethe = self.field, self.meter, self.bethe
        phases = bethe.phases(field.unary, self._dispersed(), meter.left / 4)
        seconds = meter.spent / bethe.runs * len(phases)
        self.tilts = [phases[0][1]]
        if len(phases) > 1:  # the same start can lead another method to another phase
            slots = len(field.unary)
            self.tilts = [
                np.log(np.maximum(s.beliefs[:slots], math.exp(-_TILT))) for s, _ in phases
            ]
        bethe.tilts = self.tilts
        return _Rung("bp", mixture([solution for solution, _ in phases]), seconds)

    def _steady(self, bethe: _Rung) -> None:
        """Where BP has not settled, look for its fixed point with more caution."""
        if bethe.solution.converged:
            return
        settings = replace(_CLUSTERS, tolerance=1e-4, caution=MOVING_TANGENT, escalate=True)
        if isinstance(self.bethe.sweeper, RegionSweeper):  # which takes no more memory
            careful = replace(self.bethe, settings=settings)
            steady = careful.solve(self.field.unary, 0.9 * self.meter.left)
        else:
            graph = factor_regions(self.field.scopes, len(self.field.sizes))
            if not self._affords(graph, 300, 0.1):
                return
            steady = self._rung("bp", graph, settings, 0.1).solution
        bethe.solution = steady if steady.converged else bethe.solution

    def _affords(self, graph: RegionGraph, sweeps: int, share: float) -> bool:
        held, work = region_costs(graph, self.field.sizes)
        seconds = work * sweeps * len(self.tilts) * SECONDS_PER_STEP
        return held <= self.job.memory and seconds <= share * self.meter.left

    def _take_up(self, graph: RegionGraph, settings: Settings) -> None:
        self.latest = self.bethe  # lets the last regions go first
        sweeper = RegionSweeper(self.field, graph)
        self.latest = Approximation(self.field, sweeper, settings, self.meter, self.tilts)

    def _rung(self, method: str, graph: RegionGraph, settings: Settings, share: float) -> _Rung:
        field, meter, before = self.field, self.meter, self.meter.spent
        self._take_up(graph, settings)
        solution = self.latest.solve(field.unary, meter.left * (1 - share))
        return _Rung(method, solution, meter.spent - before)

    def _on_clusters(self, bethe: _Rung) -> list[_Rung] | None:
        """The best rung and its rivals, if the graph is a lattice."""
        loops = loop_regions(self.field, _LARGEST_CLUSTER)
        if not (
            loops and is_lattice(self.field, loops) and self._affords(loops, _CLUSTER_SWEEPS, 0.9)
        ):
            return None
        best = self._rung("loops", loops, cautious(_CLUSTERS, loops), 0.8)
        if best.residual > _NEARLY_SETTLED:
            return None
        if best.solution.log_weight == -math.inf or not best.solution.converged:
            return [best, bethe]
        grown = self._grown(np.arange(len(self.field.sizes)))
        # Unions that open or close holes count the entropy wrongly, as on a cubic lattice.
        if (
            grown
            and abs(grown.euler - loops.euler) <= 0.02 * len(loops.outer)
            and grown.outer.lengths.mean() > 1.5 * loops.outer.lengths.mean()
        ):
            if self._affords(grown, _CLUSTER_SWEEPS, 0.9):
                larger = self._rung("neighbourhoods", grown, cautious(_CLUSTERS, grown), 0.9)
                if larger.residual > _NEARLY_SETTLED / 10:
                    return [best, larger]
                if not self._gap(larger.solution, best.solution).within(_AGREED):
                    self._condition(larger, 1.0)
                return [larger, best]
            if banded := self._by_bands(best, loops, grown):
                return [banded, best]
            self._take_up(loops, cautious(_CLUSTERS, loops))
        self._condition(best, 0.7)
        return [best, *self._on_join_graphs(bethe)]

    def _grown(self, centres: Ints) -> RegionGraph | None:
        """The loops, joined up around some variables."""
        if not self.meter.left:
            return None
        self.meter.spend(_STEPS_TO_CLUSTER * len(self.field.scopes.elements))
        return loop_regions(self.field, _LARGEST_CLUSTER, centres)

    def _joined_around(self, centres: Ints) -> Solution | None:
        graph = self._grown(centres)
        if not (graph and self._affords(graph, 1, 1.0)):
            return None
        settings = cautious(replace(_CLUSTERS, tolerance=_CASE_TOLERANCE), graph)
        found = self._rung("bands", graph, settings, 1.0).solution
        return found if found.converged and found.log_weight > -math.inf else None

    def _by_bands(self, base: _Rung, loops: RegionGraph, grown: RegionGraph) -> _Rung | None:
        """Where memory is short, join the loops up in one band at a time, and add the corrections.

        Each band is taken with its border on the earlier ones, less that border alone.
        """
        field, outer = self.field, loops.outer
        (least, least_work), (most, work) = (region_costs(g, field.sizes) for g in (loops, grown))
        count = math.ceil(_BORDERS * (most - least) / max(self.job.memory - least, 1))
        if base.seconds * (count + work / least_work) > 1.5 * self.meter.left or count < 2:
            return None
        total = replace(base.solution, beliefs=base.solution.beliefs.copy())
        done = np.zeros(len(field.sizes), np.bool_)
        for band in np.array_split(Sweep(len(done), field.scopes).order, count):
            touching = np.unique(outer.owners[np.isin(outer.elements, band)])
            near = np.unique(outer.take(touching).elements)
            border = near[done[near]]
            wide = self._joined_around(np.append(band, border))
            narrow = self._joined_around(border) if wide and len(border) else base.solution
            if not (wide and narrow):
                total.converged = False  # the rest is unchecked
                break
            total.log_weight += wide.log_weight - narrow.log_weight
            total.beliefs += wide.beliefs - narrow.beliefs
            done[band] = True
        if not done.any():
            return None
        total.beliefs = field.rescaled(np.maximum(total.beliefs, 0))
        return _Rung(f"neighbourhoods, in {count} bands", total, math.inf)

    def _on_join_graphs(self, bethe: _Rung) -> list[_Rung]:
        """Conditioned BP and a conditioned join graph, the one that has settled more first."""
        self._steady(bethe)
        field, order = self.field, elimination_order(self.field)

        def suits(buckets: Buckets) -> bool:
            """Large regions must be exact, or leave time for some hundreds of cases."""
            graph = buckets.regions
            small = graph.outer.entries(field.sizes).max() <= _SMALL_REGION
            return self._affords(graph, _JOIN_SWEEPS, 0.5 if small or buckets.whole else 0.003)

        limit = min(self.job.memory / 16, self.meter.left / SECONDS_PER_STEP / 100)
        buckets = Buckets.largest(field, order, limit, suits)
        if not self._affords(buckets.regions, 2, 1.0):
            return [bethe]
        join = self._rung("buckets", buckets.regions, cautious(_JOIN, buckets.regions), 0.5)
        if buckets.whole:
            return [join, join]
        if self._gap(join.solution, bethe.solution).within(_AGREED):
            self._condition(bethe, 0.3)  # both may be locked in one mode, which this would show
            if self._gap(join.solution, bethe.solution).within(_AGREED):
                return [join, bethe]
        self._condition(join, 0.65)
        if bethe.cases == 1:
            self._condition(bethe, 1.0)
        widest = buckets.regions.outer.lengths.max()
        if join.cases == bethe.cases == 1 and widest <= field.scopes.lengths.max() + 1:
            return [min(join, bethe, key=lambda rung: rung.residual)]  # one method, not two
        bethe.moved *= 2  # its errors are the more stubborn
        return sorted([join, bethe], key=lambda rung: (rung.moved, rung.residual))

    def _condition(self, rung: _Rung, share: float) -> None:
        """Split into ever more cases, as long as the next round is predicted to finish."""
        meter, whole = self.meter, rung.solution
        approximation = self.bethe if rung.method == "bp" else self.latest
        approximation.settings = replace(approximation.settings, tolerance=_CASE_TOLERANCE)
        until = meter.left * (1 - share)
        each = 2 * int(self.field.sizes.max()) * rung.seconds
        while whole.log_weight > -math.inf:
            cases = int(min(5 * rung.cases, 0.7 * (meter.left - until) / max(each, 1e-6)))
            if cases < 2 * rung.cases:
                return
            before = meter.spent
            refined = approximation.conditioned(whole, cases, until)
            if meter.left <= until:
                return
            each, gap = (meter.spent - before) / cases, self._gap(refined, rung.solution)
            rung.solution, rung.cases, rung.moved = refined, cases, gap.mean
            if gap.within(_AGREED):
                return

    def _window_gap(self, bethe: _Rung) -> _Gap | None:
        """Compare BP with larger regions round the most doubtful target, the rest held fixed."""
        field = self.field
        beliefs = bethe.solution.beliefs[: len(field.unary)]
        certainty, focus = np.maximum.reduceat(beliefs, field.first[:-1]), self.job.focus
        if focus is not None:
            certainty[focus] -= 1
        centre = certainty.argmin()
        window, tables = _ball(field, int(centre))
        near, variables = field.around(tables, window)
        states = best_states(near.first, beliefs[ranges(field.first[variables], near.sizes)])
        held = np.flatnonzero(~np.isin(variables, window))
        alive = near.holding(held, states[held])
        part = replace(near.restricted(LiveStates(near.sizes, alive), alive), constant=0.0)
        meter = Meter(self.meter.context, min(self.meter.left, 1.0))
        climbing = _Climb(part, replace(self.job, meter=meter))
        rough = climbing._bethe()
        if (first := rough.solution).log_weight == -math.inf:
            return None
        better = (climbing._on_clusters(rough) or climbing._on_join_graphs(rough))[0].solution
        if better is first:
            return None
        gap = climbing._gap(first, better)
        return gap._replace(log_weight=gap.log_weight * len(field.sizes) / len(window))


def _ball(field: Field, centre: int) -> tuple[Ints, Ints]:
    """The variables nearest to one, and the tables that they are in."""
    scopes, inside = field.scopes, np.zeros(len(field.sizes), np.bool_)
    inside[centre] = True
    while True:
        tables = np.unique(scopes.start.searchsorted(inside[scopes.elements].nonzero()[0], "right"))
        tables -= 1
        reached = np.unique(scopes.take(tables).elements)
        fresh = reached[~inside[reached]][: _WINDOW - np.count_nonzero(inside)]
        if not len(fresh):
            return inside.nonzero()[0], tables
        inside[fresh] = True
