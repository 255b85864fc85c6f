"""Moves a state of weight zero to one of positive weight, by shrinking what it violates."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.base.kernel import kernel
from pgmlang.codegen.function import drive
from pgmlang.codegen.natives import invoke
from pgmlang.codegen.variates import exponential, normal, streams, uniform
from pgmlang.expr.build import apply, constant, reduce_first_axis, select, switch
from pgmlang.expr.build import reduce as reduced
from pgmlang.expr.nodes import Apply, Check, Constant, Expr, Reduce, Switch
from pgmlang.graph.families import Definition, Draw, Family, Weight
from pgmlang.inference.context import Context
from pgmlang.inference.sampling.posterior import Posterior, only
from pgmlang.inference.sampling.sites import Sites, listed_state
from pgmlang.views.density.view import DensityView

_ROUNDS = 12
_STEPS_IN_A_ROUND = 5e7
_MOST_SWEEPS = 500  # in a round
_COMPARISONS = "lt", "le", "gt", "ge", "eq"


class Repair:
    def __init__(self, posterior: Posterior) -> None:
        self.posterior, self.sites = posterior, Sites(posterior.graph, posterior.free)
        view = DensityView(only(posterior.graph, _penalties(posterior.view)))
        self.local = view.local(self.sites.scopes)

    def mend(self, state: Floats, generator: np.random.Generator, context: Context) -> bool:
        """Change the state in place, and say whether it now has positive weight."""
        sites, stream = self.sites, streams(generator, 1)[0]
        sweep_steps = self.local.steps * max(len(sites.elements), 1)
        sweeps = int(np.clip(_STEPS_IN_A_ROUND / sweep_steps, 1, _MOST_SWEEPS))
        layout = sites.elements, sites.firsts, sites.counts, sites.numbers
        work = np.empty(self.local.work_size)
        for _ in range(_ROUNDS):
            if self.posterior.view.log_density(state) > -np.inf:
                return True
            drive(_descend, np.inf, self.local, *layout, sweeps, state, work, stream)
            context.checkpoint()
        return self.posterior.view.log_density(state) > -np.inf


def _penalties(view: DensityView) -> Iterator[Family]:
    for family in view.families:
        if isinstance(family, Definition):
            yield family
        elif isinstance(family, Draw) or family.statement != "require":
            yield Weight(family.plate, "energy", _shortfall(view.log_weight(family)), None)
        else:
            yield Weight(family.plate, "energy", _violation(family.value), None)


def _shortfall(log_weight: Expr) -> Expr:
    """0 where a log weight is finite, and elsewhere a measure of how far it is from being so."""
    if isinstance(log_weight, Check):
        failed = 1 + _violation(log_weight.condition)
        return select(failed > 1, failed, _shortfall(log_weight.value))
    if isinstance(log_weight, Switch):
        first = log_weight.branches[0]
        if (
            log_weight.selector.kind == "bool"
            and isinstance(first, Constant)
            and first.value < -1e308
        ):
            inside = _shortfall(log_weight.branches[1])
            return select(log_weight.selector, inside, _violation(log_weight.selector))
        return switch(log_weight.selector, [_shortfall(branch) for branch in log_weight.branches])
    is_sum = isinstance(log_weight, Apply) and log_weight.name == "add"
    if is_sum and any(isinstance(child, Check | Switch) for child in log_weight.children):
        return apply("add", *map(_shortfall, log_weight.children))
    return select(log_weight > -np.inf, 0.0, 1.0)


def _violation(condition: Expr) -> Expr:
    """0 where a condition holds; elsewhere positive, and smaller as it comes nearer to holding."""
    if condition.shape:
        return _violation(reduce_first_axis("all", condition))
    if isinstance(condition, Reduce) and condition.reduction == "all":
        return reduced("sum", condition.plate, _violation(condition.body))
    gap: Expr = constant(1.0)
    if isinstance(condition, Apply):
        name, parts = condition.name, condition.children
        if name in ("and", "or"):
            join = "add" if name == "and" else "min"
            gap = reduce(lambda a, b: apply(join, a, b), map(_violation, parts))
        elif name in _COMPARISONS:
            gap = 1e-3 + apply("min", apply("abs", 1.0 * parts[0] - parts[1]), 1e100)
    return select(condition, 0.0, gap)


@kernel
def _descend(
    local: Any,
    elements: Ints,
    firsts: Ints,
    counts: Ints,
    numbers: Floats,
    sweeps: int,
    state: Floats,
    work: Floats,
    stream: Array,
) -> None:
    """Try steps of every size at the sites that violate something, and seldom go uphill."""
    for _ in range(sweeps):
        settled = True
        for site in range(len(elements)):
            element = elements[site]
            before, old = invoke(local, state, work, work, work, stream, site), state[element]
            if before == 0:
                continue
            settled = False
            step = normal(stream) * max(abs(old), 1.0) * 10.0 ** (1 - 7 * uniform(stream) ** 2)
            if counts[site] > 0:
                state[element] = listed_state(numbers, firsts[site], counts[site], stream)
            else:
                state[element] += step if counts[site] == 0 else np.rint(step + np.sign(step) / 2)
            slack = 0.25 * exponential(stream) if counts[site] else 0.0
            after = invoke(local, state, work, work, work, stream, site)
            wanders = counts[site] <= 0 and after <= before and abs(step) > 10
            if after < before - slack or wanders:
                state[element] = old
                invoke(local, state, work, work, work, stream, site)
        if settled:
            return
