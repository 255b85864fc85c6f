"""Statements apart from their plates, and ways to rewrite them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from pgmlang.base.arrays import Bools
from pgmlang.base.errors import NotApplicable
from pgmlang.distributions.laws import Law, Simple
from pgmlang.expr.build import apply, build, build_matrix, constant, gather, rebuild, select, stack
from pgmlang.expr.nodes import Apply, Expr, Random, split_read
from pgmlang.graph.dependencies import reads_of
from pgmlang.graph.families import Draw, Family, Weight

Rewrite: TypeAlias = Callable[[Expr], Expr]
Touch: TypeAlias = tuple[Random, tuple[Expr, ...]]


@dataclass(frozen=True, eq=False)
class Term:
    """`target ~ law`, or `target = value`, or with no target a weight whose log is `value`.

    In a slice the target is a hidden cell, a feed (so this is an observation), or for a vector
    draw a `Stack` of those. The target of an `optional` term is a feed that nothing else reads;
    where it is NaN the observation is missing, and that part of the term sums out to 1.
    """

    source: Family
    target: Expr | None = None
    law: Law | None = None
    value: Expr | None = None
    optional: bool = False

    @staticmethod
    def of(family: Family) -> "Term":
        if isinstance(family, Weight):
            return Term(family, value=family.log_weight).rewritten(rewriter(_by_rows))
        target = gather(family.variable.node, family.indices)
        if isinstance(family, Draw):
            return Term(family, target, law=family.law).rewritten(rewriter(_by_rows))
        return Term(family, target, value=family.value).rewritten(rewriter(_by_rows))

    @cached_property
    def log_weight(self) -> Expr:
        if self.law and self.target:
            return self.law.log_density(self.target)
        assert self.value
        if self.target is None:
            return self.value
        return select(apply("eq", self.target, self.value), 0.0, -math.inf)

    def partial_log_weight(self, seen: Bools) -> Expr:
        """The log weight of a vector observation, with the parts that are not `seen` summed out."""
        law, kept = self.law, [constant(k) for k in np.flatnonzero(seen)]
        if seen.all():
            return self.log_weight
        if not self.target or not isinstance(law, Simple) or law.distribution.name != "MvNormal":
            raise self.partly_missing()
        mean, covariance = law.canonical
        target, mean = (stack([gather(whole, [k]) for k in kept]) for whole in (self.target, mean))
        block = stack([stack([gather(covariance, [j, k]) for k in kept]) for j in kept])
        names = tuple(parameter.name for parameter in law.distribution.parameters)
        return replace(law, names=names, arguments=(mean, block)).log_density(target)

    def partly_missing(self) -> NotApplicable:
        message = "some of this draw is missing, which only an MvNormal may be"
        return NotApplicable(message, self.source.span, "leave out all of it at that step")

    @cached_property
    def arguments(self) -> list[Expr]:
        """All the expressions but the target."""
        if self.law:
            return [argument for argument, _ in self.law.arguments_and_ranks()]
        return [self.value] if self.value else []

    @cached_property
    def defined(self) -> list[Random]:
        """The variables of the target; in a slice, its hidden cells."""
        return [node for node, _ in reads_of(self.target)] if self.target else []

    @cached_property
    def reads(self) -> list[Touch]:
        return [touch for argument in self.arguments for touch in reads_of(argument)]

    @cached_property
    def touches(self) -> list[Touch]:
        """Each variable that is defined or read, with its indices."""
        return [*(reads_of(self.target) if self.target else ()), *self.reads]

    def rewritten(self, rewrite: Rewrite) -> "Term":
        return replace(
            self,
            target=self.target and rewrite(self.target),
            law=self.law and self.law.rewritten(lambda argument, _: rewrite(argument)),
            value=self.value and rewrite(self.value),
        )


def rewriter(replacement: Callable[[Expr, Rewrite], Expr | None]) -> Rewrite:
    """Applies `replacement` from the top down, to each node once. None means: look inside."""
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if node not in done:
            found = replacement(node, visit)
            if found is None and node.children and (node.random or node.free):
                found = rebuild(node, [visit(child) for child in node.children])
            done[node] = found or node
        return done[node]

    return visit


def _by_rows(node: Expr, visit: Rewrite) -> Expr | None:
    """Opens a whole-array operation, so that `(x @ c)[t]` reads `x[t]` and not all of `x`."""
    base, indices = split_read(node)
    if not node.random or not isinstance(base, Apply):
        return None if node.random else node
    first, last = base.children[0], base.children[-1]
    if base.name in ("matmul", "softmax", "logsumexp") and _reads_rows(first):
        rest = base.children[1:]
        opened = build(first.shape[0], lambda i: apply(base.name, gather(first, [i]), *rest))
    elif base.name == "matmul" and len(first.shape) <= 2 and _reads_rows(last):

        def entry(*at: Expr) -> Expr:
            column = build(last.shape[0], lambda k: gather(last, [k, at[-1]]))
            return apply("matmul", gather(first, at[:-1]), column)

        size = base.shape[-1]
        if len(first.shape) == 1:
            opened = build(size, entry)
        else:
            opened = build_matrix(first.shape[0], size, entry)
    else:
        return None
    return visit(gather(opened, indices))


def _reads_rows(array: Expr) -> bool:
    """Whether a matrix reads many elements of some variable, rather than being chosen by one."""
    return len(array.shape) > 1 and any(
        len(indices) < len(node.shape) or any(not index.free <= array.free for index in indices)
        for node, indices in reads_of(array)
    )
