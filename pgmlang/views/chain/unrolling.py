"""Rewrites a statement so that it reads hidden variables one element at a time."""

import math
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property

from pgmlang.base.errors import NotApplicable
from pgmlang.expr.affine import affine
from pgmlang.expr.build import PAIRWISE, apply, check, constant, gather, select, stack, substitute
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import (
    Build,
    Count,
    Expr,
    Guard,
    Plate,
    Random,
    Reduce,
    Symbol,
    plate_symbols,
    split_read,
)
from pgmlang.graph.dependencies import reads_of
from pgmlang.graph.families import Family, rows_of
from pgmlang.views.chain.terms import Rewrite, Term, rewriter

MAX_READS = 5_000  # elements that one statement reads in one row
MAX_LAG = 400
_HUGE_INTEGER = 1 << 61


def unbounded_lag(name: str, family: Family) -> NotApplicable:
    return NotApplicable(
        f"the lag is unbounded: this reads {name} ever further back in time",
        family.span,
        "keep what is needed of the past in a variable that each step passes on, or ask marginal",
    )


class Unroller:
    """`time_axes` are those of all the variables that have one, `hidden` or not."""

    def __init__(
        self, family: Family, hidden: Collection[Random], time_axes: Mapping[Random, int]
    ) -> None:
        self.family = family
        self.hidden = hidden
        self.time_axes = time_axes
        self.reads = 0

    @cached_property
    def rows(self) -> Rows:
        return rows_of(self.family)

    def unrolled(self, term: Term) -> Term:
        return term.rewritten(rewriter(self._replacement))

    def _replacement(self, node: Expr, visit: Rewrite) -> Expr | None:
        if not node.random:
            return node
        base, indices = split_read(node)
        if isinstance(base, Random):
            return self._read(node, base, indices, visit)
        if isinstance(node, Build) and self._moves(node.body, {node.symbol}, node.shape[0]):
            return self._items(node, visit)
        if isinstance(node, Reduce) and self._moves(node.body, plate_symbols(node.plate), 0):
            return self._reduction(node, visit)
        return None

    def _moves(self, body: Expr, symbols: Collection[Symbol], count: int) -> bool:
        """Whether a loop's steps read different hidden elements, or different times."""
        moves = False
        for variable, indices in reads_of(body):
            for axis, index in enumerate(indices):
                if not index.free.isdisjoint(symbols):
                    in_time = self.time_axes.get(variable) == axis
                    if in_time and count > MAX_LAG:
                        raise unbounded_lag(variable.name, self.family)
                    moves |= in_time or variable in self.hidden
        return moves

    def _read(self, node: Expr, base: Random, indices: tuple[Expr, ...], visit: Rewrite) -> Expr:
        time_axis = self.time_axes.get(base)
        if time_axis is not None and (time_axis >= len(indices) or indices[time_axis].random):
            if base.shape[time_axis] > MAX_LAG:
                raise unbounded_lag(base.name, self.family)
        elif base not in self.hidden:
            return gather(base, [visit(index) for index in indices]) if indices else node
        if node.shape:
            return self._items(node, visit)
        for axis, index in enumerate(indices):
            if index.random:
                self._refuse_many(base.shape[axis])
                options = [
                    visit(gather(base, [*indices[:axis], constant(k), *indices[axis + 1 :]]))
                    for k in range(base.shape[axis])
                ]
                return gather(stack(options), [visit(index)], getattr(node, "site", None))
        self.reads += 1
        self._refuse_many(0)
        return node

    def _refuse_many(self, more: int) -> None:
        if self.reads + more > MAX_READS:
            message = f"one step of this statement reads more than {MAX_READS:,} elements"
            raise NotApplicable(message, self.family.span)

    def _items(self, node: Expr, visit: Rewrite) -> Expr:
        self._refuse_many(node.shape[0])
        if not node.shape[0]:
            raise NotApplicable("this statement reads an empty array", self.family.span)
        return stack([visit(gather(node, [constant(k)])) for k in range(node.shape[0])])

    def _reduction(self, node: Reduce, visit: Rewrite) -> Expr:
        extreme = math.inf if node.kind == "real" else _HUGE_INTEGER
        neutrals = {"sum": 0, "prod": 1, "any": False, "all": True, "min": extreme, "max": -extreme}
        neutral = constant(neutrals[node.reduction])
        terms: list[Expr] = []
        for binding, tests in self._steps(node, node.plate, {}, []):
            term = visit(substitute(node.body, binding))
            terms.append(select(apply("and", *tests), term, neutral) if tests else term)
        return apply(PAIRWISE[node.reduction], *terms or [neutral], span=node.span)

    def _steps(
        self, node: Reduce, plate: Plate, binding: dict[Symbol, Expr], tests: list[Expr]
    ) -> Iterator[tuple[dict[Symbol, Expr], list[Expr]]]:
        """The rows of a reduction's plate, padded to the most that any outer row has."""
        if not plate:
            yield binding, tests
            return
        clause, rest = plate[0], plate[1:]
        if isinstance(clause, Count):
            raise NotApplicable("this reduction is too irregular to unroll", node.span)
        if isinstance(clause, Guard):
            yield from self._steps(
                node, rest, binding, [*tests, substitute(clause.condition, binding)]
            )
            return
        start, stop = substitute(clause.start, binding), substitute(clause.stop, binding)
        form = affine(stop - start)
        fixed = form is not None and not form.slopes
        count = form.offset if form and fixed else self._longest(stop - start)
        self._moves(node.body, {clause.symbol}, count)
        self._refuse_many(count)
        for step in range(count):
            value, inside = start + step, start + step < stop
            if fixed:
                yield from self._steps(node, rest, binding | {clause.symbol: value}, tests)
            else:
                # The fault marks a padded step, so that what it would read does not count.
                padded = {clause.symbol: check(value, inside, "")}
                yield from self._steps(node, rest, binding | padded, [*tests, inside])

    def _longest(self, length: Expr) -> int:
        if not length.free <= plate_symbols(self.family.plate):
            raise NotApplicable("this reduction is too irregular to unroll", self.family.span)
        lengths, faults = self.rows.attempt(length)
        return int((lengths if faults is None else lengths * (faults == 0)).max(initial=0))
