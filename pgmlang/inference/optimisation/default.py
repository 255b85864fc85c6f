"""The default for `map` when nothing exact fits: every method that suits, on one best answer."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from pgmlang.base.arrays import NO_INTS, starts_of
from pgmlang.graph.tables import Scopes
from pgmlang.inference import messages, optimisation
from pgmlang.inference.algorithm import Deferral, Estimate, Records, Request
from pgmlang.inference.context import Context
from pgmlang.inference.finite import FiniteProblem, FiniteStep
from pgmlang.inference.optimisation import cuts, dual, sweep
from pgmlang.inference.optimisation.progress import Best, Job, Method
from pgmlang.inference.optimisation.steps import on_plates, on_tables, view_for
from pgmlang.inference.problem import Problem, Step
from pgmlang.inference.search.branch_and_bound import Whole, setting_up
from pgmlang.inference.search.propagation import best_states
from pgmlang.inference.search.solver import SECONDS_PER_STEP
from pgmlang.inference.wide import too_wide_for_tables
from pgmlang.views.pairwise.field import Field

# All times are predicted from counts of work, so a seed gives the same answer on any machine.
_FIRST_SEARCH, _DUAL_SECONDS, _FEWEST_ITERATIONS = 0.1, 2.0, 6
_FIRST_ROUND, _ROUNDS_GROWTH, _ANNEALS_PER_ROUND = 0.1, 2.5, 4
_PATIENCE, _PATIENCE_FOR_PROOF = 4.0, 60.0
_PROVABLE_GAP = 15.0  # in log weight; search seldom closes more
_SHARE_OF_LIMIT = 0.85  # the rest is left for other parts and rows
_MOST_SEARCH_BYTES = 1 << 30
_FEWEST_SWEEPS = 20


def grid_too_wide(problem: Problem) -> str | None:
    view = problem.derived(view_for)
    return None if isinstance(view, str) else view.too_wide(len(problem.given.elements))


def for_grid(problem: Problem, request: Request) -> Step | str:
    if not too_wide_for_tables(problem):
        return Deferral("it is no wide grid")
    return on_plates(lambda field, request: _Policy(field, request, None).job(), problem, request)


def for_tables(problem: FiniteProblem, request: Request) -> FiniteStep | str:
    return on_tables(lambda field, _: _Policy(field, request, problem).job(), problem, request)


def _with_defaults(request: Request, records: Records, name: str, **changed: object) -> Request:
    options = {o.name: o.default for r in records if r.name == name for o in r.options}
    return replace(request, options=options | changed, named=True)


class _Policy:
    def __init__(self, field: Field, request: Request, problem: FiniteProblem | None) -> None:
        self.field, self.request, self.problem = field, request, problem
        self.moves = self._job(cuts.alpha_expansion, "alpha_expansion") or self._job(
            cuts.alpha_beta_swap, "alpha_beta_swap"
        )
        iterations = max(_FEWEST_ITERATIONS, int(_DUAL_SECONDS / dual.iteration_seconds(field)))
        self.dual = self._job(dual.trws, "trws", iterations=min(iterations, 1000))
        self.greedy = sweep.icm(field, _with_defaults(request, optimisation.APPROXIMATE, "icm"))
        self.search_bytes = 0
        if problem:
            held = setting_up(problem)[1]
            room = request.budget.memory - self.greedy.estimate.bytes
            self.search_bytes = (
                min(room - held, _MOST_SEARCH_BYTES) + held // 3 if room > held else 0
            )

    def _job(self, method: Method, name: str, **changed: object) -> Job | None:
        request = _with_defaults(self.request, optimisation.APPROXIMATE, name, **changed)
        job = method(self.field, request)
        if isinstance(job, str) or job.estimate.bytes > request.budget.memory:
            return None
        job.estimate.algorithm = name
        return job

    def job(self) -> Job:
        estimates = [job.estimate for job in (self.moves, self.dual, self.greedy) if job]
        names = [estimate.algorithm for estimate in estimates[:-1]]
        names += ["annealing"] * (not self.moves) + ["branch_and_bound"] * bool(self.search_bytes)
        estimate = Estimate(
            "nothing exact is known to fit, so the answer is the best found, with a bound; "
            "it is exact if the two meet",
            sum(estimate.seconds for estimate in estimates) + _PATIENCE * (not self.moves),
            max(self.search_bytes, *(estimate.bytes for estimate in estimates)),
            "approximate",
            notes=[f"these share one best assignment: {', '.join(names)}"],
            algorithm=names[0] if self.moves or not self.search_bytes else names[-1],
        )
        return Job(estimate, self._run)

    def _run(self, best: Best, context: Context) -> None:
        best.bound(_plain_floor(best.field))
        for name, stage in self._stages(best, context):
            if name not in best.algorithms:
                best.algorithms.append(name)
            finished = best.converged
            try:
                stage()
            finally:
                best.converged = finished
            if best.proven:
                return

    def _stages(self, best: Best, context: Context) -> Iterator[tuple[str, Callable[[], None]]]:
        reserve = (1 - _SHARE_OF_LIMIT) * context.seconds_left()
        yield "icm", partial(self.greedy.run, best, context)
        search = None
        if self.problem and self.search_bytes:
            search = _Search(self.problem, self.search_bytes, best, context)
            yield "branch_and_bound", lambda: search.advance(_FIRST_SEARCH, reserve)
        for job in filter(None, (self.moves, self.dual)):
            yield job.estimate.algorithm, partial(job.run, best, context)
            best.converged = True
        best.converged = True
        if self.problem and len(self.field.couplings.wide):
            yield "bp", partial(_decode, self.problem, self.request, best, context)
        anneals = not self.moves or self.field.couplings.hard
        seconds, spent, limited = _FIRST_ROUND, 0.0, reserve < np.inf
        for round_ in count():
            if not (anneals or search) or (limited and context.seconds_left() <= reserve):
                return
            provable = search and (
                best.energy - best.floor < _PROVABLE_GAP or best.energy == np.inf
            )
            if not limited:
                left = (_PATIENCE_FOR_PROOF if provable else _PATIENCE) - spent
                if left <= 0:
                    return
                seconds = min(seconds, left)
            if anneals:
                share = seconds / 8 if provable and round_ > 1 else seconds
                if limited:
                    share = min(share, (context.seconds_left() - reserve) / 2)
                yield "annealing", partial(_anneal, best, share, round_, context)
                spent += share
            if search:
                share = seconds if provable else seconds / 3
                yield "branch_and_bound", partial(search.advance, share, reserve)
                spent += share
            seconds *= _ROUNDS_GROWTH


def _plain_floor(field: Field) -> float:
    """Every term at its least, for when there is no time or room for a better bound."""
    weight, costs = field.couplings.edges.weight, field.softened().costs
    low, high = costs.min(initial=0), costs.max(initial=0)
    positive, negative = weight.sum(where=weight > 0), weight.sum(where=weight < 0)
    terms = (positive + len(field.couplings.wide)) * low + negative * high
    return float(field.constant + field.unary.min(axis=0).sum() + terms)


def _anneal(best: Best, seconds: float, round_: int, context: Context) -> None:
    """Several runs, since the best patches of each make a better whole than one long run does."""
    sweeps = int(seconds / (sweep.SECONDS_PER_STEP * best.field.work))
    runs = min(_ANNEALS_PER_ROUND, 1 + sweeps // 1000)
    for run in range(runs):
        states, random = best.start(), context.generator(round_, run)
        sweep.anneal(best.field, states, max(sweeps // runs, _FEWEST_SWEEPS), random, context)
        sweep.combine(best, states)


def _decode(problem: FiniteProblem, request: Request, best: Best, context: Context) -> None:
    """Each variable's likeliest state under belief propagation, which is how codes are read."""
    summing = replace(
        problem, task="sum", targets=Scopes.singletons(problem.free), maximised=NO_INTS
    )
    records = tuple(r for r in messages.APPROXIMATE if r.name == "bp" and r.reads == "tables")
    steps = (record.propose(summing, _with_defaults(request, records, "bp")) for record in records)
    step = next(steps, "")
    if isinstance(step, str) or step.estimate.bytes > request.budget.memory:
        return
    if step.estimate.seconds > min(_PATIENCE, context.seconds_left() / 2):
        return
    beliefs = step.run(best.evidence[None], context).beliefs[0]
    states, nodes = best.start(), np.union1d(problem.free, problem.given)
    first = starts_of(problem.tables.sizes[problem.free])
    states[nodes.searchsorted(problem.free)] = best_states(first, beliefs)
    sweep.settle(best.field, states, context)
    sweep.combine(best, states)


class _Search:
    """Branch and bound, a little at a time, trading assignments with the other methods."""

    def __init__(self, problem: FiniteProblem, memory: int, best: Best, context: Context) -> None:
        self.best, self.context = best, context
        whole = problem.derived(Whole, lambda: Whole(problem))
        self.solver = whole.solver(best.evidence, memory)
        self.steps = self.solver.steps() if self.solver else iter(())

    def advance(self, seconds: float, reserve: float) -> None:
        best, solver = self.best, self.solver
        if solver is None:
            return best.bound(np.inf)
        if best.states is not None:
            solver.offer(best.states.astype(np.int64))
        try:
            for work in self.steps:
                self.context.checkpoint()
                seconds -= work * SECONDS_PER_STEP
                if seconds < 0 or self.context.seconds_left() < reserve:
                    break
        finally:
            if solver.log_weight > -np.inf:
                best.offer(solver.best.astype(np.uint32))
            best.bound(best.energy if solver.proven else -solver.ceiling)
