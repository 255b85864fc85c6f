"""Splits one step into stages, each of which brings in a factor and sums out what is finished.

So a step of many coupled chains is a product of thin sparse matrices, never one dense one.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from pgmlang.base.arrays import Floats, Ints, starts_of
from pgmlang.base.errors import NotApplicable
from pgmlang.inference.filters.factors import Factors, Scope, log_product

MAX_STAGE_ENTRIES = 1 << 25


@dataclass(frozen=True)
class Layout:
    """What a step takes and gives, and which joint beliefs are read, by slot, on the way."""

    inherited: Scope
    kept: Scope
    watched: dict[int, Scope]
    priors: tuple[Scope, ...] = ()  # more tables, which the caller supplies at each step


@dataclass
class Stage:
    """From a table over `before` to one over `after`, through some `fixed` factors.

    The `varying` table, whose scope is within `after`, then multiplies the result.
    """

    before: Scope
    after: Scope
    joint: Scope
    fixed: list[int]
    varying: int | None


def plan_stages(factors: Factors, layout: Layout) -> list[Stage]:
    fixed = [scope for scope, _ in factors.fixed]
    scopes = [*fixed, *factors.varying, *layout.priors]
    varying = range(len(fixed), len(scopes))
    todo = dict(enumerate(map(set, [*scopes, *layout.watched.values()])))
    uses: dict[int, set[int]] = {element: set() for element in range(len(factors.sizes))}
    for number, scope in todo.items():
        for element in scope:
            uses[element].add(number)
    scalars = [number for number, scope in todo.items() if not scope]

    def entries(elements: Iterable[int]) -> int:
        return math.prod(factors.sizes[element] for element in elements)

    def within(elements: Scope) -> list[int]:
        near = {n for e in elements for n in uses[e]}.union(n for n in scalars if n in todo)
        return sorted(number for number in near if todo[number].issubset(elements))

    def growth(numbers: Iterable[int]) -> int:
        return entries(set().union(*(todo[number] for number in numbers)).difference(frontier))

    stages: list[Stage] = []
    frontier = layout.inherited
    while todo:
        joint = frontier
        if not any(number in varying for number in within(frontier)):
            # Work towards whichever element can be summed out with the fewest others brought in.
            leaving = [uses[e] for e in frontier if uses[e] and e not in layout.kept]
            options = min(leaving, key=growth, default=todo.keys())
            chosen = min(options, key=lambda n: (n >= len(scopes), growth([n]), n))
            joint += tuple(sorted(todo[chosen].difference(frontier)))
        if entries(joint) > MAX_STAGE_ENTRIES:
            raise NotApplicable(
                f"a step needs a table of over 2^{math.log2(MAX_STAGE_ENTRIES):.0f} entries"
            )
        ready = within(joint)
        table = next((number for number in ready if number in varying), None)
        held = set(layout.kept)
        for number in (number for number in ready if number not in varying or number == table):
            for element in todo.pop(number):
                uses[element].remove(number)
                if number >= len(fixed):
                    held.add(element)
        after = tuple(element for element in joint if uses[element] or element in held)
        own = [number for number in ready if number < len(fixed)]
        stages.append(
            Stage(frontier, after, joint, own, None if table is None else table - len(fixed))
        )
        frontier = after
    if stages and set(frontier) == set(layout.kept):
        stages[-1].after = layout.kept
    else:
        stages.append(Stage(frontier, layout.kept, frontier, [], None))
    return stages


def link_count(stage: Stage, factors: Factors) -> float:
    """At most how many entries of the stage's matrix are not zero."""
    shares = (float(np.mean(factors.fixed[f][1] != -np.inf)) for f in stage.fixed)
    return math.prod(factors.sizes[element] for element in stage.joint) * min(shares, default=1)


def aligned(table: Floats, scope: Scope, axes: Scope) -> Floats:
    """A table with an axis for each of `axes`, of length 1 where its scope lacks one."""
    order = sorted(range(len(scope)), key=lambda axis: axes.index(scope[axis]))
    shape = [table.shape[scope.index(element)] if element in scope else 1 for element in axes]
    return table.transpose(order).reshape(shape)


def entry_in(scope: Scope, axes: Scope, sizes: Sequence[int], flat: Ints) -> Ints:
    """For some entries of a table over `axes`, the matching ones of a table over `scope`."""
    entries = np.zeros(len(flat), np.int64)
    for element in scope:
        stride = math.prod(sizes[later] for later in axes[axes.index(element) + 1 :])
        entries = entries * sizes[element] + flat // stride % sizes[element]
    return entries


def links_of(stage: Stage, factors: Factors) -> tuple[Ints, Ints, Floats]:
    """The sparse matrix: where each output's links start, and their inputs and log weights."""
    axes = stage.after + tuple(e for e in stage.joint if e not in stage.after)
    shape = [factors.sizes[element] for element in axes]
    logs = np.zeros([1] * len(axes) or 1)
    for scope, table in map(factors.fixed.__getitem__, stage.fixed):
        logs = log_product(logs, aligned(table, scope, axes))
    outputs = math.prod(shape[: len(stage.after)])
    logs = np.broadcast_to(logs, shape or 1).reshape(outputs, -1)
    linked = logs != -np.inf
    inputs = entry_in(stage.before, axes, factors.sizes, np.flatnonzero(linked))
    return starts_of(linked.sum(axis=1)), inputs, logs[linked]
