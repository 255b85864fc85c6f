"""Small tools for expressions that read variables."""

from collections.abc import Callable, Sequence

import numpy as np

from pgmlang.expr.affine import affine
from pgmlang.expr.build import apply, constant, rebuild
from pgmlang.expr.nodes import (
    Apply,
    Constant,
    Expr,
    Gather,
    Random,
    Stack,
    Switch,
    split_read,
)

Indices = tuple[Expr, ...]
TRUE, FALSE = constant(True), constant(False)


def is_operation(node: Expr, *names: str) -> bool:
    return isinstance(node, Apply) and node.name in names


class Readers:
    """The variables that expressions read, remembered for each node."""

    def __init__(self) -> None:
        self._found: dict[Expr, frozenset[Random]] = {}

    def __call__(self, node: Expr) -> frozenset[Random]:
        if not node.random:
            return frozenset()
        if node not in self._found:
            own = [node] if isinstance(node, Random) else []
            self._found[node] = frozenset(own).union(*map(self, node.children))
        return self._found[node]


def with_reads(root: Expr, replace: Callable[[Random, Indices], Expr | None]) -> Expr:
    """`root` with each read of a variable replaced, innermost first, unless by None."""
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if node.random and node not in done:
            base, indices = split_read(node)
            if isinstance(base, Random):
                indices = tuple(map(visit, indices))
                kept = rebuild(node, [base, *indices]) if indices else node
                done[node] = replace(base, indices) or kept
            else:
                done[node] = rebuild(node, [visit(child) for child in node.children])
        return done.get(node, node)

    return visit(root)


def alike(first: Expr, second: Expr) -> bool:
    """Whether two expressions are spelt the same."""
    if first is second:
        return True
    if isinstance(first, Constant) and isinstance(second, Constant):
        return bool(np.array_equal(first.value, second.value))
    if type(first) is not type(second) or not isinstance(first, Apply | Gather | Switch | Stack):
        return False
    same_operation = getattr(first, "name", None) == getattr(second, "name", None)
    return same_operation and all_alike(first.children, second.children)


def all_alike(first: Sequence[Expr], second: Sequence[Expr]) -> bool:
    return len(first) == len(second) and all(map(alike, first, second))


def same_place(first: Indices, second: Indices) -> Expr:
    """Whether two lists of indices are equal; a constant if their form settles it."""
    tests = []
    for left, right in zip(first, second, strict=True):
        if alike(left, right):
            continue
        gap = affine(left - right)
        if not gap or gap.slopes:
            tests.append(apply("eq", left, right))
        elif gap.offset:
            return FALSE
    return apply("and", *tests) if tests else TRUE
