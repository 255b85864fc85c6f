"""`variational_mcmc` and `data_driven_mcmc` over tables, such as those of a network file.

The variables of each table jump together, to states drawn from the beliefs of message passing:
settled ones, or those after one round, which carries evidence only to its neighbours.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints, ranges, starts_of
from pgmlang.codegen.variates import categorical, exponential
from pgmlang.graph.tables import Scopes, strides_in
from pgmlang.inference import messages
from pgmlang.inference.algorithm import Deferral, Request
from pgmlang.inference.context import Context
from pgmlang.inference.finite import FiniteProblem, FiniteResult, FiniteStep
from pgmlang.inference.gibbs.fields import Sites
from pgmlang.inference.gibbs.packing import packed, part
from pgmlang.inference.gibbs.tables import Nodes, TablesStep, proposal, site_by_site
from pgmlang.inference.hybrid.jumps import EVEN_SHARE, Jumping
from pgmlang.inference.sampling.blocks import Block, Move, move_kernel
from pgmlang.views.pairwise.field import Field

_MOST_ROUNDS = 100
_MOST_MEMBERS = 6
_MOST_REACHED = 200  # tables, by one jump


def propose_variational(problem: FiniteProblem, request: Request) -> FiniteStep | str:
    return _propose(problem, request, "the fit of bp", iterations=_MOST_ROUNDS, damping=0.2)


def propose_driven(problem: FiniteProblem, request: Request) -> FiniteStep | str:
    if request.options["proposal"]:
        return Deferral("guesses cannot be weighed against a network file's tables")
    where = "where each variable's own tables and evidence point"
    return _propose(problem, request, where, iterations=1, schedule="parallel")


def _propose(
    problem: FiniteProblem, request: Request, where: str, **options: Any
) -> FiniteStep | str:
    local = proposal(problem, request, lambda nodes, free: site_by_site(Sites, nodes, free))
    if isinstance(local, str) or not len(problem.free):
        return local
    bp = next(r for r in messages.APPROXIMATE if r.name == "bp" and r.reads == "tables")
    options = {option.name: option.default for option in bp.options} | options
    beliefs = replace(problem, task="sum", targets=Scopes.singletons(problem.free), draws=0)
    fit = bp.propose(beliefs, replace(request, options=options))
    return fit if isinstance(fit, str) else _FitThenJump(local, fit, where)


class _FitThenJump:
    def __init__(self, local: TablesStep, fit: FiniteStep, where: str) -> None:
        self.local, self.fit, nodes = local, fit, local.nodes
        self.free = nodes.elements.searchsorted(local.problem.free)
        self.ints, self.steps = _groups(nodes, self.free)
        self.estimate = replace(
            local.estimate,
            reason=f"each table's variables jump to {where}; {local.estimate.reason}",
            seconds=fit.estimate.seconds + 4 * local.estimate.seconds,
            bytes=fit.estimate.bytes + local.estimate.bytes,
        )

    def run(self, evidence: Ints, context: Context) -> FiniteResult:
        beliefs, tables = self.fit.run(evidence, context).beliefs, self.local.nodes.tables
        assert beliefs is not None
        sizes, first = tables.sizes, starts_of(tables.sizes)

        def jumps(row: int, field: Field) -> list[Block]:
            shares = EVEN_SHARE / sizes.repeat(sizes)
            shares[ranges(first[self.free], sizes[self.free])] += beliefs[row]
            shares *= (
                field.unary[ranges(0 * sizes, sizes), np.arange(len(sizes)).repeat(sizes)] < np.inf
            )
            return [_TableJumps(self.ints, shares, tables.logs, self.steps)]

        return self.local.run(evidence, context, jumps)


def _groups(nodes: Nodes, free: Ints) -> tuple[Ints, float]:
    """The members of each jump, and the tables that it reaches, packed; and the work of all."""
    tables, scopes = nodes.tables, nodes.tables.scopes
    degrees = np.bincount(scopes.elements, minlength=len(tables.sizes))
    movable = np.isin(scopes.elements, free) & (degrees[scopes.elements] <= _MOST_REACHED)
    lengths = np.bincount(scopes.owners[movable], minlength=len(scopes))
    groups = Scopes(starts_of(lengths), scopes.elements[movable])
    groups = groups.take(np.flatnonzero((lengths > 0) & (lengths <= _MOST_MEMBERS)))
    used = scopes.users(len(tables.sizes)).take(groups.elements)
    pairs = np.unique(groups.owners[used.owners] * len(scopes) + used.elements)
    owners, reached = np.divmod(pairs, max(len(scopes), 1))
    ints = packed(
        groups.start, groups.elements, starts_of(np.bincount(owners, minlength=len(groups))),
        reached, scopes.start, scopes.elements, strides_in(scopes, tables.sizes),
        tables.value_start, starts_of(tables.sizes),
    )  # fmt: skip
    return ints, 4.0 * scopes.lengths[reached].sum() + 40.0 * len(groups.elements)


class _TableJumps(Block):
    algorithm = reason = ""

    def __init__(self, ints: Ints, shares: Floats, logs: Floats, steps: float) -> None:
        self.ints, self.reals, self.steps = ints, np.concatenate([shares, logs, [steps]]), steps

    def start(self, state: Floats, generator: np.random.Generator) -> Move:
        memory, marks = np.zeros(_MOST_MEMBERS), np.zeros(2, np.int64)
        return Jumping(_jump, (), self.reals, self.ints, memory, marks)


@move_kernel
def _log_weight(ints: Ints, reals: Floats, state: Floats, group: int) -> float:
    """Of the tables that a group reaches, over the chance that its states are offered."""
    start, members, reach, reached = part(ints, 0), part(ints, 1), part(ints, 2), part(ints, 3)
    scope_start, scopes, strides, first = part(ints, 4), part(ints, 5), part(ints, 6), part(ints, 8)
    total, chance = 0.0, 1.0
    for table in reached[reach[group] : reach[group + 1]]:
        at = first[-1] + part(ints, 7)[table]
        for use in range(scope_start[table], scope_start[table + 1]):
            at += strides[use] * int(state[scopes[use]])
        total += reals[at]
    for node in members[start[group] : start[group + 1]]:
        chance *= reals[first[node] + int(state[node])]
    return float(total - np.log(chance))


@move_kernel
def _jump(
    functions: Any,
    reals: Floats,
    ints: Ints,
    memory: Floats,
    marks: Ints,
    state: Floats,
    stream: Array,
    warming: bool,
) -> float:
    start, first = part(ints, 0), part(ints, 8)
    for group in range(len(start) - 1):
        own = part(ints, 1)[start[group] : start[group + 1]]
        before = _log_weight(ints, reals, state, group)
        for at in range(len(own)):
            shares, memory[at] = reals[first[own[at]] : first[own[at] + 1]], state[own[at]]
            state[own[at]] = categorical(stream, shares, len(shares))
        marks[0] += 1
        if _log_weight(ints, reals, state, group) > before - exponential(stream):
            marks[1] += 1
        else:
            for at in range(len(own)):
                state[own[at]] = memory[at]
    return float(reals[-1])
