"""`gibbs` and `swendsen_wang` for a problem over tables."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pgmlang.base.arrays import Array, Bools, Floats, Ints
from pgmlang.base.errors import NotApplicable, listing
from pgmlang.base.kernel import kernel
from pgmlang.codegen.variates import streams
from pgmlang.graph.tables import Scopes, Tables
from pgmlang.inference.algorithm import Estimate, Request
from pgmlang.inference.context import Context
from pgmlang.inference.finite import FiniteProblem, FiniteResult
from pgmlang.inference.gibbs.buckets import Buckets, buckets_of, draw_blocks
from pgmlang.inference.gibbs.clusters import Clusters
from pgmlang.inference.gibbs.fields import MetropolisSites, Rotations, Sites, Tied
from pgmlang.inference.gibbs.potts import Potts, potts_of
from pgmlang.inference.gibbs.spins import Spins
from pgmlang.inference.gibbs.ties import groups_of, ties_of
from pgmlang.inference.means import Means, table_positions
from pgmlang.inference.sampling.blocks import Block
from pgmlang.inference.sampling.chains import FIRST_DRAWS, run_chains
from pgmlang.inference.sampling.options import fixed_draws
from pgmlang.inference.sampling.tally import Summary, Watch
from pgmlang.views.pairwise.field import Field, FieldBuilder

_SECONDS_PER_STEP = 1e-9
_NEARLY_A_TREE = 4  # entries in the cliques to each in the tables
_BEARABLE = 50  # entries in the blocks that zeros call for, to each step of a single-site sweep
_ALWAYS_BEARABLE = 300_000
_MOST_ROTATED = 20_000  # nodes; more freeze in patches, over which chains are seen to disagree


class Nodes:
    """The problem's own factors, over its elements numbered from 0."""

    def __init__(self, problem: FiniteProblem) -> None:
        self.elements = np.union1d(problem.free, problem.given)
        own = problem.tables.take(problem.factors)
        self.tables: Tables = replace(
            own, sizes=own.sizes[self.elements], scopes=self.renumbered(own.scopes)
        )
        builder = FieldBuilder(self.tables.sizes)
        builder.add_tables(self.tables, np.arange(len(own)), np.arange(len(self.elements)))
        self.field = builder.field(lambda _: "one of its tables")
        self.given = self.elements.searchsorted(problem.given)

    def renumbered(self, scopes: Scopes) -> Scopes:
        return Scopes(scopes.start, self.elements.searchsorted(scopes.elements))

    def buckets(self, block_of: Ints, limit: float) -> Buckets | None:
        tables = self.tables
        sizes, stored = tables.sizes, len(tables.logs)
        return buckets_of(sizes, tables.scopes, tables.value_start, stored, block_of, limit)


@dataclass
class Scheme:
    """How to sample for one set of free nodes."""

    reason: str
    blocks: Callable[[Field], list[Block]]  # for the field with the evidence in it
    tied: Tied | None = None  # its draw makes a state possible, if any is
    safe: Ints | None = None  # where not negative, the state that a node must start in
    summary: Ints | None = None  # where the last block leaves each target's conditional table


def _gibbs(nodes: Nodes, free: Bools) -> Scheme | str:
    tables = nodes.tables
    entries = tables.scopes.entries(tables.sizes).sum() + tables.sizes.sum()
    if free.any() and (whole := nodes.buckets(free - 1, _NEARLY_A_TREE * entries)):
        block = Tied(whole, tables.logs, alone=True)
        reason = "it is nearly a tree, so it is drawn whole by filtering forwards and sampling back"
        return Scheme(reason, lambda _: [block], block)
    if len(nodes.field.unary) == 2 and isinstance(potts := potts_of(nodes.field), Potts):
        return _with_rotations(lambda field: Spins(potts.clamped(field)), Spins, nodes, free)
    return site_by_site(Sites, nodes, free)


def _with_rotations(
    sweep: Callable[[Field], Block], kind: type[Block], nodes: Nodes, free: Bools
) -> Scheme:
    if len(free) > _MOST_ROTATED:
        return Scheme(kind.reason, lambda field: [sweep(field)])
    pieces = groups_of(nodes.tables.scopes, free)
    return Scheme(
        kind.reason, lambda field: [Rotations(field, pieces, kind.algorithm), sweep(field)]
    )


def site_by_site(sweep: type[Sites], nodes: Nodes, free: Bools) -> Scheme | str:
    work, logs = nodes.field.work, nodes.tables.logs
    if not free.any():
        return Scheme("everything is observed", lambda _: [])
    if not nodes.field.couplings.hard:
        return _with_rotations(sweep, sweep, nodes, free)
    ties, limit = ties_of(nodes.tables, free), _ALWAYS_BEARABLE + _BEARABLE * work
    needy = np.isin(ties.group, ties.group[(ties.safe < 0) & (ties.group >= 0)])
    for drawn in (ties.group >= 0, needy):
        safe = np.where((ties.group >= 0) & ~drawn, ties.safe, -1)
        if not drawn.any():
            return Scheme(sweep.reason, lambda field: [sweep(field)], None, safe)
        if buckets := nodes.buckets(np.where(drawn, ties.group, -1), limit):
            tied = Tied(buckets, logs)
            reason = f"{sweep.reason}, and {drawn.sum():,} that zeros tie are drawn in blocks"
            return Scheme(reason, lambda field: [sweep(field), tied], tied, safe)  # noqa: B023
    return (
        f"hard constraints or determinism tie {needy.sum():,} variables, too many to draw "
        "together, and changing one at a time may never reach some states"
    )


def _swendsen_wang(nodes: Nodes, free: Bools) -> Scheme | str:
    potts = potts_of(nodes.field)
    if isinstance(potts, str):
        return potts
    if ((potts.coupling < 0) & (potts.sizes[potts.first] > 2)).any():
        return "one of its Potts terms favours neighbours that differ"

    return Scheme(Clusters.reason, lambda field: [Clusters(potts.clamped(field))])


Planner = Callable[[Nodes, Bools], Scheme | str]


class TablesStep:
    def __init__(self, problem: FiniteProblem, request: Request, plan: Planner) -> None:
        self.problem, self.options, self._plan = problem, request.options, plan
        self.nodes = nodes = Nodes(problem)
        self._usual = np.isin(nodes.elements, problem.free)
        self._usual_scheme = self._planned(self._usual)
        steps = sum(block.steps for block in self._usual_scheme.blocks(nodes.field))
        sweeps = (fixed_draws(self.options) or FIRST_DRAWS) + self.options["chains"] * Block.warmup
        held = self.options["chains"] * (16 * len(nodes.tables.logs) + 8 * int(steps))
        seconds = _SECONDS_PER_STEP * steps * sweeps
        self.estimate = Estimate(self._usual_scheme.reason, seconds, held, "sampled")

    def _planned(self, free: Bools) -> Scheme:
        scheme = self._plan(self.nodes, free)
        if isinstance(scheme, str):
            raise NotApplicable(scheme)
        return scheme

    def run(
        self,
        evidence: Ints,
        context: Context,
        leading: Callable[[int, Field], list[Block]] = lambda row, field: [],
    ) -> FiniteResult:
        """`leading` gives blocks that go first in the sweeps for a row of the evidence."""
        problem, watch = self.problem, self._watch()
        result = FiniteResult(np.zeros(len(evidence)), quality="sampled", weighed=False)
        if problem.task == "sum":
            result.beliefs = np.zeros((len(evidence), watch.starts[-1]))
        else:
            result.states = np.zeros((len(evidence), problem.draws, len(watch.sizes)), np.int64)
        for row, observed in enumerate(evidence):
            field, free = self.nodes.field.clamped(self.nodes.given, observed), self._usual.copy()
            free[self.nodes.given[observed >= 0]] = False
            scheme = self._usual_scheme if (free == self._usual).all() else self._planned(free)

            def start(generator: np.random.Generator) -> Floats:
                return _start(field, scheme, generator)  # noqa: B023

            if field.energy(start(context.generator()).astype(np.uint32)) == np.inf:
                result.log_weight[row] = -np.inf
                continue
            summary, targets = scheme.summary, np.arange(len(watch.sizes))
            watched = watch if summary is None else watch.aided(summary, targets)
            if problem.means:
                watched = _with_means(watched, problem.means)
            blocks = [*leading(row, field), *scheme.blocks(field)]
            outcome = run_chains(blocks, start, watched, self.options, context)
            if result.converged:
                result.converged, result.diagnostics = outcome.converged, outcome.diagnostics
            if result.beliefs is not None:
                found = outcome.summary
                result.beliefs[row] = found.probs if summary is None else found.mean[watched.aids]
            elif result.states is not None:
                result.states[row] = _spaced(outcome.summary, problem.draws)
        return result

    def _watch(self) -> Watch:
        """A column for each target, which holds the position in its table."""
        targets, sizes = self.nodes.renumbered(self.problem.targets), self.nodes.tables.sizes
        positions = table_positions(targets, sizes)
        entries, draws = targets.entries(sizes).astype(np.int64), self.problem.draws

        def name(column: int) -> str:
            return listing([self.problem.name(e) for e in self.problem.targets[column].tolist()])

        watch = Watch(targets.elements, entries, name, whole_draws=draws)
        return watch if (targets.lengths == 1).all() else replace(watch, derive=positions)


def _with_means(watch: Watch, means: Means) -> Watch:
    """With a last column for each mean, whose errors are the ones to report."""
    count, starts = len(watch.sizes), watch.starts[: len(means.owners)]

    def derive(recorded: Floats) -> Floats:
        made = watch.derive(recorded)
        if watch.aids:
            return np.hstack([made, means.of_beliefs(made[:, watch.aids], starts)])
        return np.hstack([made, means.of_positions(made, starts)])

    return replace(
        watch,
        sizes=np.append(watch.sizes, np.zeros(len(means), np.int64)),
        name=lambda column: watch.name(column) if column < count else "the expression",
        derive=derive,
        first_traced=len(means.owners) + np.arange(len(means)),
        unreported=np.arange(count),
    )


def _spaced(summary: Summary, count: int) -> Floats:
    chosen: Ints = np.arange(count) * summary.trace.shape[1] // max(count, 1)
    return summary.trace[:, chosen].T


def _start(field: Field, scheme: Scheme, generator: np.random.Generator) -> Floats:
    """A state that has positive weight, unless none has."""
    states = (generator.random(field.unary.shape) + (field.unary < np.inf)).argmax(axis=0)
    if scheme.safe is not None:
        states = np.where(scheme.safe >= 0, scheme.safe, states)
    state: Floats = states.astype(np.float64)
    if scheme.tied:
        move = scheme.tied.start(state, generator)
        _draw_once.sized(scheme.tied.steps)(move.ints, move.memory, state, streams(generator, 1)[0])
    return state


@kernel
def _draw_once(ints: Ints, logs: Floats, state: Floats, stream: Array) -> None:
    draw_blocks(ints, logs, state, stream, True)


def proposal(problem: FiniteProblem, request: Request, plan: Planner) -> TablesStep | str:
    try:
        return TablesStep(problem, request, plan)
    except NotApplicable as refusal:
        return refusal.message


def propose_gibbs(problem: FiniteProblem, request: Request) -> TablesStep | str:
    return proposal(problem, request, _gibbs)


def propose_metropolis(problem: FiniteProblem, request: Request) -> TablesStep | str:
    return proposal(problem, request, partial(site_by_site, MetropolisSites))


def propose_swendsen_wang(problem: FiniteProblem, request: Request) -> TablesStep | str:
    return proposal(problem, request, _swendsen_wang)
