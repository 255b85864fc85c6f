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
from pgmlang.expr.build import apply, constant, gather, rebuild, select, stack
from pgmlang.expr.nodes import Expr, Random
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
            return Term(family, value=family.log_weight)
        target = gather(family.variable.node, family.indices)
        if isinstance(family, Draw):
            return Term(family, target, law=family.law)
        return Term(family, target, value=family.value)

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
            message = "some of this draw is missing, which only an MvNormal may be"
            raise NotApplicable(message, self.source.span, "leave out all of it at that step")
        mean, covariance = law.canonical
        target, mean = (stack([gather(whole, [k]) for k in kept]) for whole in (self.target, mean))
        block = stack([stack([gather(covariance, [j, k]) for k in kept]) for j in kept])
        names = tuple(parameter.name for parameter in law.distribution.parameters)
        return replace(law, names=names, arguments=(mean, block)).log_density(target)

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
