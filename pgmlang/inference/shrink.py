"""Removes the states that no evidence can make possible, before any algorithm plans."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import NO_INTS, Bools, Ints, starts_of
from pgmlang.graph.tables import Tables
from pgmlang.inference.algorithm import Estimate
from pgmlang.inference.context import Context
from pgmlang.inference.finite import FiniteProblem, FiniteResult, FiniteStep
from pgmlang.inference.search.propagation import Constraints, LiveStates

# Where a plate shares one table, scanning or copying it for each factor costs more than it saves.
# These are the entries allowed beyond a few times those that the model stores.
_MOST_SCANNED, _MOST_COPIED = 20_000_000, 2_000_000
_REMEMBERED = 8


def shrunk(problem: FiniteProblem) -> tuple[FiniteProblem, Callable[[FiniteStep], FiniteStep]]:
    """The problem on fewer states, and what turns a step for it into a step for `problem`.

    Elements keep their ids. Only the problem's own factors count, since `do` drops some others.
    """
    shrinking = _shrinking(problem.tables, problem.factors)
    if shrinking is None:
        return problem, lambda step: step
    smaller = replace(problem, tables=shrinking.tables, factors=shrinking.factors)
    if means := problem.means:
        smaller.means = replace(means, values=means.values[_belief_places(problem, shrinking)[0]])
    return smaller, lambda step: _ShrunkStep(problem, shrinking, step)


@dataclass(frozen=True, eq=False)
class _Shrinking:
    tables: Tables
    factors: Ints
    live: LiveStates
    renumbered: Ints  # for each state, its number among its element's live ones, or -1
    possible: bool


def _belief_places(problem: FiniteProblem, shrinking: _Shrinking) -> tuple[Ints, int]:
    """Where the smaller beliefs go among the full ones, and how many those are."""
    starts = starts_of(problem.targets.entries(shrinking.live.full_sizes).astype(np.int64))
    return shrinking.live.positions(problem.targets, starts[:-1]), int(starts[-1])


def _has_zeros(tables: Tables) -> bool:
    return bool(tables.logs.min(initial=0.0) == -np.inf)


def _recent(_: Tables) -> dict[bytes, _Shrinking | None]:
    return {}


def _shrinking(tables: Tables, factors: Ints) -> _Shrinking | None:
    if not tables.derived(_has_zeros):
        return None
    recent, key = tables.derived(_recent), factors.tobytes()
    try:
        return recent[key]
    except KeyError:
        if len(recent) >= _REMEMBERED:
            recent.clear()
        found = recent[key] = _propagated(tables, factors)
        return found


def _propagated(tables: Tables, factors: Ints) -> _Shrinking | None:
    scopes = tables.scopes.take(factors)
    constraints = Constraints(tables.sizes, scopes, tables.value_start[factors], tables.logs)
    if constraints.entries > _MOST_SCANNED + 4 * len(tables.logs):
        return None
    alive = constraints.consistent(np.ones(constraints.first[-1], np.bool_))
    possible = alive is not None
    if alive is None:
        alive, factors = np.zeros(constraints.first[-1], np.bool_), NO_INTS
        alive[constraints.first[:-1]] = True
    elif alive.all():
        return None
    live = LiveStates(tables.sizes, alive)
    smaller = _restricted(tables, factors, live)
    if smaller is None:
        return None
    renumbered = np.where(alive, alive.cumsum() - 1 - live.first[:-1].repeat(tables.sizes), -1)
    return _Shrinking(smaller, np.arange(len(factors)), live, renumbered, possible)


def _restricted(tables: Tables, factors: Ints, live: LiveStates) -> Tables | None:
    """The factors over live states. Those that lose nothing go on sharing their numbers."""
    scopes = tables.scopes.take(factors)
    lost = live.sizes < tables.sizes
    changed = np.unique(scopes.owners[lost[scopes.elements]])
    changed_scopes = scopes.take(changed)
    entries = changed_scopes.entries(live.sizes).astype(np.int64)
    if entries.sum() > _MOST_COPIED + 2 * len(tables.logs):
        return None
    value_start = tables.value_start[factors]
    copies = tables.logs[live.positions(changed_scopes, value_start[changed])]
    value_start[changed] = len(tables.logs) + starts_of(entries)[:-1]
    # A child that lost states may no longer sum out to 1.
    child = tables.child[factors]
    child[(child >= 0) & np.append(lost | (live.sizes == 1), False)[child]] = -1
    return Tables(
        live.sizes,
        live.undecided(scopes),
        value_start,
        np.concatenate([tables.logs, copies]),
        child,
        tables.functional[factors] & (child >= 0),
        tables.defined[factors],
    )


@dataclass(frozen=True, eq=False)
class _ShrunkStep:
    """Renumbers evidence on the way in, and answers on the way out."""

    problem: FiniteProblem
    shrinking: _Shrinking
    step: FiniteStep

    @cached_property
    def estimate(self) -> Estimate:
        live, free = self.shrinking.live, self.problem.free
        before, after = live.full_sizes[free].sum(), live.sizes[free].sum()
        if before == after:
            return self.step.estimate
        note = f"zeros in the tables rule out {before - after:,} of {before:,} states"
        if not self.shrinking.possible:
            note = "zeros in the tables rule out every assignment"
        return replace(self.step.estimate, notes=[note, *self.step.estimate.notes])

    @cached_property
    def _belief_places(self) -> tuple[Ints, int]:
        return _belief_places(self.problem, self.shrinking)

    def run(self, evidence: Ints, context: Context) -> FiniteResult:
        live, problem = self.shrinking.live, self.problem
        observed = evidence >= 0
        states = self.shrinking.renumbered[live.full_first[problem.given] + evidence]
        result = self.step.run(np.where(observed, np.maximum(states, 0), -1), context)
        _rule_out(result, (observed & (states < 0)).any(axis=1) | (not self.shrinking.possible))
        if result.beliefs is not None:
            places, count = self._belief_places
            beliefs = np.zeros((len(evidence), count))
            beliefs[:, places] = result.beliefs
            result.beliefs = beliefs
        if result.states is not None:
            elements = problem.maximised if problem.task == "max" else problem.targets.elements
            # The filler in an impossible row need not be a state.
            chosen = result.states.clip(0, live.sizes[elements] - 1)
            result.states = live.states[live.first[elements] + chosen]
        return result


def _rule_out(result: FiniteResult, rows: Bools) -> None:
    if rows.any():
        result.log_weight = np.where(rows, -np.inf, result.log_weight)
        if result.bounds is not None:
            result.bounds = np.where(rows[:, None], -np.inf, result.bounds)
        if result.unsolved is not None:
            result.unsolved = result.unsolved & ~rows
