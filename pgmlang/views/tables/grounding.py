"""Rewrites an expression over variables as one over a few slots, which can be tabulated."""

import copy
import math
from collections.abc import Callable, Iterator

import numpy as np

from pgmlang.base.arrays import Bools, Ints, starts_of
from pgmlang.base.errors import NotApplicable
from pgmlang.expr import build
from pgmlang.expr.build import PAIRWISE, apply, constant, gather, rebuild, select, substitute
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.logs import never_negative
from pgmlang.expr.nodes import (
    Apply,
    Build,
    Constant,
    Data,
    Expr,
    Gather,
    Random,
    Reduce,
    Switch,
    Symbol,
    plate_symbols,
    split_read,
)
from pgmlang.views.tables.chains import SMALL_TABLE, Combine, chain, gate, tree, wants_gate
from pgmlang.views.tables.grids import Slot, entries_of, slots_of
from pgmlang.views.tables.place import Place
from pgmlang.views.tables.workspace import Workspace

MAX_UNROLLED = 5_000  # elements that one expression reads one by one
_SHORT_REDUCTION = 24
_NEUTRAL = {"sum": 0, "prod": 1, "any": False, "all": True}

Wrap = Callable[[Expr], Expr]


class Grounding(Place):
    """Grounds expressions in the rows of one plate."""

    def __init__(self, workspace: Workspace, rows: Rows, live: Bools | None = None) -> None:
        self.row = Symbol("", rows.count)
        super().__init__(workspace, Rows({self.row: np.arange(rows.count)}, rows.count, rows), live)
        self._grounded: dict[Expr, Expr] = {}
        self._inlined: dict[bytes, Expr] = {}

    def only(self, live: Bools) -> "Grounding":
        """These rows, with only some of them live."""
        other = copy.copy(self)
        other.live = self.live & live
        other._grounded, other._inlined, other._reads, other._compressed = {}, {}, {}, {}
        return other

    def inside(self, node: Reduce, chosen: Ints) -> tuple["Grounding", Ints]:
        """The terms of a reduction in the `chosen` rows, and which of those each is in."""
        inner = self.rows.take(chosen).expand(node.plate)
        assert inner.parent_rows is not None
        return Grounding(self.workspace, inner), inner.parent_rows

    def ground(self, node: Expr) -> Expr:
        if not node.random:
            return node
        if node not in self._grounded:
            self._grounded[node] = self._rewrite(node)
        return self._grounded[node]

    def _rewrite(self, node: Expr) -> Expr:
        if isinstance(node, Random):
            return self._read_variable(Gather(node, (), None), node)
        if isinstance(node, Gather) and isinstance(node.base, Random):
            return self._read_variable(node, node.base)
        if expanded := _expanded_product(node):
            return self.ground(expanded)
        if isinstance(node, Build | Reduce) and self.varies(node):
            if isinstance(node, Build) or node.shape:
                return self._unrolled(node)
            return self._reduction(node, lambda total: total)
        if isinstance(node, Switch):
            return self._choice(node)
        if isinstance(node, Apply) and not node.shape:
            return self._operation(node)
        return rebuild(node, [self.ground(child) for child in node.children])

    def varies(self, node: Build | Reduce) -> bool:
        """Whether the steps of a loop read different elements."""
        symbols, pending, seen = _loop_symbols(node), [node.body], set()
        while pending:
            part = pending.pop()
            if part in seen or not part.random or part.free.isdisjoint(symbols):
                continue
            seen.add(part)
            base = part.base if isinstance(part, Gather) else None
            if base and base.random and not self._is_input(base):
                return True
            if isinstance(part, Switch) and not part.selector.random:
                return True
            if isinstance(part, Build | Reduce):
                symbols |= _loop_symbols(part)
            pending += part.children
        return False

    def _is_input(self, node: Expr) -> bool:
        return isinstance(node, Random) and isinstance(self.workspace.stand_ins.get(node), Data)

    def _unrolled(self, node: Expr) -> Expr:
        _refuse_long(math.prod(node.shape))
        if not math.prod(node.shape):
            return constant(np.zeros(node.shape, np.int64))
        return build.stack([self.ground(gather(node, [constant(k)])) for k in range(node.shape[0])])

    def _read_variable(self, node: Gather, variable: Random) -> Expr:
        stand_in = self.workspace.stand_ins.get(variable)
        indices = [self.ground(index) for index in node.indices]
        if isinstance(stand_in, Data):
            return gather(stand_in, indices, node.site)
        if node.shape:
            return self._unrolled(node)
        if slots_of(*indices):
            return self._random_element(node, indices)
        numbering = np.arange(math.prod(variable.shape)).reshape(variable.shape)
        position = Gather(Data(variable.name, numbering), indices, node.site)
        flat, faults = self.rows.attempt(position)
        ids = flat + variable.first
        if stand_in:
            if ids.tobytes() not in self._inlined:
                self._inlined[ids.tobytes()] = self.ground(gather(stand_in, indices, node.site))
            value = self._inlined[ids.tobytes()]
        else:
            value = self.read(ids if faults is None else np.where(faults, -1, ids), node.kind)
        return value if faults is None else build.check(value, position >= 0, "")

    def _random_element(self, node: Gather, indices: list[Expr]) -> Expr:
        """A choice among the elements that the random indices can reach."""
        extents = [n if slots_of(i) else 1 for n, i in zip(node.base.shape, indices, strict=True)]
        _refuse_long(math.prod(extents))
        numbering = np.broadcast_to(np.arange(math.prod(extents)).reshape(extents), node.base.shape)
        moving = [index if slots_of(index) else constant(0) for index in indices]
        selector = Gather(Data("an array", numbering), moving, node.site)
        branches = []
        for corner in np.ndindex(*extents):
            fixed = [
                constant(k) if slots_of(i) else i for k, i in zip(corner, indices, strict=True)
            ]
            branches.append(self.ground(Gather(node.base, fixed, node.site)))
        return self._random_choice(selector, branches, node)

    def _choice(self, node: Switch) -> Expr:
        selector = self.ground(node.selector)
        if slots_of(selector) or not self.is_closed(selector):
            return self._random_choice(selector, [self.ground(b) for b in node.branches], node)
        taken, faults = self.rows.attempt(selector)
        branches = [self.only(taken == k).ground(b) for k, b in enumerate(node.branches)]
        slots = [branch for branch in branches if isinstance(branch, Slot)]
        if len(slots) == len(branches) and faults is None:  # each is -1 outside its own rows
            return self.read(
                np.max(np.broadcast_arrays(*(s.ids for s in slots)), axis=0), node.kind
            )
        return rebuild(node, [selector, *branches])

    def _random_choice(self, selector: Expr, branches: list[Expr], node: Expr) -> Expr:
        if entries_of(selector, *branches) > max(SMALL_TABLE, *map(entries_of, branches)):
            selector, branches = self.compressed(selector), list(map(self.compressed, branches))
            if not node.shape and wants_gate(self, selector, branches):
                return gate(self, selector, branches, node.kind)
        return build.switch(selector, branches)

    def _operation(self, node: Apply) -> Expr:
        parts = list(node.children)
        if wrap := _coarsening(node):
            # Only the remainder or the capped total matters, so the partial sums stay small.
            total = parts[0]
            if isinstance(total, Reduce) and total.reduction == "sum" and self.varies(total):
                parts[0] = self._reduction(total, wrap)
            elif isinstance(total, Apply) and total.name == "add":
                terms = [self.ground(term) for term in total.children]
                parts[0] = chain(self, lambda *some: wrap(apply("add", *some)), terms)
        parts = [self.ground(part) for part in parts]
        if node.name in PAIRWISE.values():
            if node.kind != "bool":  # terms that are not random would only multiply the states
                parts.sort(key=lambda part: not slots_of(part))
            return chain(self, lambda *some: apply(node.name, *some, span=node.span), parts)
        if entries_of(*parts) > max(SMALL_TABLE, *map(entries_of, parts)):
            parts = [self.compressed(part) for part in parts]
        return rebuild(node, parts)

    def _reduction(self, node: Reduce, wrap: Wrap) -> Expr:
        def combine(*terms: Expr) -> Expr:
            return wrap(apply(PAIRWISE[node.reduction], *terms, span=node.span))

        # Rows that agree on every symbol that the reduction reads share one result.
        live = np.flatnonzero(self.live)
        columns = [self.rows.column(symbol)[live] for symbol in node.free]
        chosen, which = _representatives(columns, len(live))
        inner, owners = self.inside(node, live[chosen])
        lengths = np.bincount(owners, minlength=len(chosen))
        run = np.zeros(self.rows.count, np.int64)
        run[live] = which
        if not inner.rows.count:
            return wrap(rebuild(node, [constant(0), *node.children[1:]]))
        length = gather(Data("", lengths[run]), [self.row]) if np.ptp(lengths) else None
        if lengths.max() <= _SHORT_REDUCTION:
            value = self._short_reduction(node, combine, inner, lengths, run, length)
        else:
            terms = inner.elements(wrap(inner.ground(node.body)))
            value = self.read(
                tree(self.workspace, combine, node.kind, terms, lengths)[run], node.kind
            )
        if length is None or lengths.all():
            return value
        if node.reduction in _NEUTRAL:
            return select(length > 0, value, wrap(constant(_NEUTRAL[node.reduction])))
        message = f"the {node.reduction} of no values does not exist"
        return build.check(value, length > 0, message, span=node.span)

    def _short_reduction(
        self,
        node: Reduce,
        combine: Combine,
        inner: "Grounding",
        lengths: Ints,
        run: Ints,
        length: Expr | None,
    ) -> Expr:
        """The terms written out. A shorter row pads with a neutral term, or repeats its last."""
        terms, starts = [], starts_of(lengths)[:-1]
        for step in range(lengths.max()):
            at = np.maximum(starts + np.minimum(step, lengths - 1), 0)[run]
            term = substitute(
                node.body,
                {s: self._by_row(inner.rows.column(s)[at]) for s in plate_symbols(node.plate)},
            )
            if length and node.reduction in _NEUTRAL:
                term = select(length > step, term, _NEUTRAL[node.reduction])
            terms.append(self.ground(term))
        return chain(self, combine, terms)

    def _by_row(self, column: Ints) -> Expr:
        return gather(Data("", column), [self.row]) if np.ptp(column) else constant(column[0])

    def addends(self, node: Expr) -> Iterator[tuple["Grounding", Ints, Expr]]:
        """Grounded terms that add up to `node`: where each is, and which of our rows it adds to."""
        own: dict[frozenset[Symbol], list[Expr]] = {}
        for term in addends_of(node):
            if isinstance(term, Reduce) and term.reduction == "sum" and self.varies(term):
                live = np.flatnonzero(self.live)
                inner, owners = self.inside(term, live)
                for place, rows, part in inner.addends(term.body):
                    yield place, live[owners[rows]], part
            else:
                grounded = self.ground(term)
                own.setdefault(frozenset(slots_of(grounded)), []).append(grounded)
        sums = [apply("add", *terms) for terms in own.values()]
        if sums and entries_of(*sums) <= max(map(entries_of, sums)):
            sums = [apply("add", *sums)]
        for total in sums:
            yield self, np.arange(self.rows.count), total


def _loop_symbols(node: Build | Reduce) -> set[Symbol]:
    return {node.symbol} if isinstance(node, Build) else set(plate_symbols(node.plate))


def addends_of(node: Expr) -> list[Expr]:
    """Terms that add up to `node`, with scaling and `require`'s conjunctions multiplied out."""
    if not node.random:
        return [node]
    if isinstance(node, Apply) and node.name == "add":
        return [term for child in node.children for term in addends_of(child)]
    random = [child for child in node.children if child.random]
    if len(random) > 1 or not random or random[0].shape:
        return [node]
    inner = random[0]
    if isinstance(node, Apply) and (
        node.name in ("neg", "mul") or (node.name == "div" and inner is node.children[0])
    ):

        def around(part: Expr) -> Expr:
            return rebuild(node, [part if child is inner else child for child in node.children])

        if isinstance(inner, Reduce) and inner.reduction == "sum":
            return [build.reduce("sum", inner.plate, around(inner.body), inner.span)]
        parts = addends_of(inner)
        return (
            [node] if parts == [inner] else [t for part in parts for t in addends_of(around(part))]
        )
    if _is_requirement(node) and isinstance(node, Gather):
        if isinstance(inner, Apply) and inner.name == "and":
            return [
                term for part in inner.children for term in addends_of(gather(node.base, [part]))
            ]
        if isinstance(inner, Reduce) and inner.reduction == "all":
            return [build.reduce("sum", inner.plate, gather(node.base, [inner.body]), inner.span)]
    return [node]


def _is_requirement(node: Expr) -> bool:
    base = node.base if isinstance(node, Gather) else None
    return isinstance(base, Constant) and np.array_equal(base.value, [-np.inf, 0])


def _coarsening(node: Apply) -> Wrap | None:
    """What may be applied to every partial sum in `sum % m` or `sum <= k` without changing it."""
    if len(node.children) != 2 or node.children[0].kind != "int" or node.children[1].random:
        return None
    total, limit = node.children
    if node.name == "mod" and limit.kind == "int":
        return lambda partial: apply("mod", partial, limit, span=node.span)
    if (
        node.name in ("eq", "ne", "lt", "le", "gt", "ge")
        and not limit.free
        and never_negative(total)
        and (limit.kind != "real" or np.isfinite(Rows().attempt(limit)[0]).all())
    ):
        return lambda partial: apply("min", partial, apply("max", apply("floor", limit) + 1, 0))
    return None


def _expanded_product(node: Expr) -> Expr | None:
    """One entry of a matrix product as a sum, which can become a chain."""
    product, indices = split_read(node)
    if not (isinstance(product, Apply) and product.name == "matmul"):
        return None
    left, right = product.children
    if node.shape or any(index.random for index in indices):
        return None
    row = gather(left, indices[: len(left.shape) - 1])
    term = build.build(
        right.shape[0],
        lambda k: gather(row, [k]) * gather(right, [k, *indices[len(left.shape) - 1 :]]),
    )
    return build.reduce_first_axis("sum", term, product.span)


def _representatives(columns: list[Ints], count: int) -> tuple[Ints, Ints]:
    """The first of each set of equal rows, in order, and which of those each row equals."""
    key = np.zeros(count, np.int64)
    for column in columns:
        codes = np.unique(column, return_inverse=True)[1]
        key = np.unique(key * count + codes, return_inverse=True)[1]
    _, first, which = np.unique(key, return_index=True, return_inverse=True)
    chosen, rank = np.unique(first, return_inverse=True)
    return chosen, rank[which]


def _refuse_long(count: int) -> None:
    if count > MAX_UNROLLED:
        message = f"this ties {count:,} random elements together; the limit is {MAX_UNROLLED:,}"
        raise NotApplicable(message)
