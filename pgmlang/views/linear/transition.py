"""One step of a chain as a linear map with noise, for each setting of its finite cells."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.base.errors import DataError
from pgmlang.expr.affine import box_of
from pgmlang.expr.build import constant, gather
from pgmlang.expr.evaluate import DTYPES, Rows, value_of
from pgmlang.expr.nodes import Expr, Random, Symbol, is_fixed, split_read
from pgmlang.graph.families import Weight
from pgmlang.graph.variables import Variable
from pgmlang.potentials.gaussian import root_of
from pgmlang.views.chain import Feed, Slice, Term
from pgmlang.views.chain.terms import rewriter
from pgmlang.views.linear.forms import ZERO, Expander, Form, NotLinear
from pgmlang.views.linear.statements import is_gaussian, moments_of

NO_READING, READS_ZERO = -1, -2  # in place of a frame's column
_MOST_SETTINGS = 4096


class Matrices(NamedTuple):
    """`[readings; state] = transitions @ previous state + offsets + noises @ standard normals`.

    Each has leading axes over steps and settings, of length 1 where it does not vary.
    """

    transitions: Floats
    offsets: Floats
    noises: Floats
    log_weights: Floats  # of all that reads no Gaussian cell


@dataclass(frozen=True, eq=False)
class _Draw:
    """Each of `targets`, a cell or else a reading, is `mean` at that position plus noise."""

    term: Term
    targets: list[Random | int]
    axes: list[Symbol]
    mean: Form
    spread: Expr


class Transition:
    """Raises `NotLinear`. The `state` is the Gaussian cells that are kept, then other targets'."""

    def __init__(self, kind: Slice, targets: Sequence[Variable]) -> None:
        self.slice = kind
        finite = [cell.variable.domain.finite for cell in kind.cells]
        self.switches = [number for number, flag in enumerate(finite) if flag]
        self.inherited = [number for number in range(kind.inherited) if not finite[number]]
        self.kept = [number for number in kind.kept if not finite[number]]
        shown = (n for variable in targets for n in kind.current(variable).values())
        self.state = list(dict.fromkeys(self.kept + [n for n in shown if not finite[n]]))
        self.sizes = [len(kind.cells[n].variable.domain.states) for n in self.switches]
        if math.prod(self.sizes) > _MOST_SETTINGS:
            raise NotLinear("the finite variables of one step have too many settings")
        unknown = {node for node, flag in zip(kind.nodes, finite, strict=True) if not flag}
        self._expander = Expander(unknown, lambda node: constant(node.first))
        self._draws: list[_Draw] = []
        self._weights: list[tuple[Term, Expr]] = []
        self._read_terms()
        outputs = [target for draw in self._draws for target in draw.targets]
        for node in unknown.intersection(outputs, kind.nodes[: kind.inherited]):
            raise NotLinear(f"{node.name} is drawn from what comes later")
        if lawless := unknown.difference(outputs, kind.nodes[: kind.inherited]):
            self._define_by_squares(lawless)
            outputs = [target for draw in self._draws for target in draw.targets]
        self.columns = np.array([t for t in outputs if isinstance(t, int)], np.int64)
        self.noises = sum(len(draw.targets) for draw in self._draws if draw.spread is not ZERO)

    def _read_terms(self) -> None:
        computed: dict[Expr, Expr] = {}  # cells that follow from inputs and switches alone
        for stated in self.slice.terms:
            term = stated.rewritten(rewriter(lambda n, _: computed.get(n))) if computed else stated
            try:
                self._read(term, stated.target)
            except NotLinear as reason:
                place = f" at {term.source.span}" if term.source.span else ""
                raise NotLinear(f"{reason}{place}") from None
            cell = term.target and self._expander.unknown_in(term.target)
            if (
                cell
                and cell is term.target
                and term.value
                and not self._expander.unknown_in(term.value)
            ):
                computed[cell] = term.value

    def _read(self, term: Term, target: Expr | None) -> None:
        expander = self._expander
        linked = [target, *term.arguments] if target else term.arguments
        # Of a Normal vector, the filter can leave out just the entries that are missing.
        has_gaps = term.optional and term.law and term.law.shape and is_gaussian(term.law)
        if not has_gaps and not any(map(expander.unknown_in, linked)):
            self._weights.append((term, term.log_weight))
        elif target is None:
            self._read_energy(term, expander.quadratic(term.log_weight))
        elif (term.law and not is_gaussian(term.law)) or target.kind != "real":
            assert not isinstance(term.source, Weight)
            raise NotLinear(f"{term.source.variable.name} is not Normal")
        elif len(target.shape) > 1:
            raise NotLinear("a matrix is defined whole")
        else:
            axes = [Symbol("", size) for size in target.shape]
            if term.law:
                mean, spread = moments_of(term.law, axes, expander)
            else:
                mean, spread = expander.linear(gather(term.arguments[0], axes)), ZERO
            parts = [gather(target, [constant(k) for k in at]) for at in np.ndindex(target.shape)]
            self._draws.append(_Draw(term, [_place_of(part) for part in parts], axes, mean, spread))

    def _read_energy(self, term: Term, form: Form) -> None:
        """A square with a fixed positive weight is a noisy reading of 0."""
        for part in form.products:
            scale = part.coefficient
            fixed = not part.plate and is_fixed(scale)
            if part.left is not part.right or not fixed or not value_of(scale) < 0:
                raise NotLinear("a weight is not a sum of squares")
            variance = -0.5 / float(value_of(scale))
            self._draws.append(_Draw(term, [READS_ZERO], [], part.left, constant(variance**0.5)))
            self._weights.append((term, constant(math.log(2 * math.pi * variance) / 2)))
        if form.terms:
            raise NotLinear("a weight is not a sum of squares")
        self._weights.append((term, form.offset))

    def _define_by_squares(self, lawless: set[Random]) -> None:
        """A cell with no law gets one from a square in which all else is defined already."""
        waiting, self._draws = self._draws, []
        defined = (t for draw in waiting for t in draw.targets if isinstance(t, Random))
        undefined = {node.first: node for node in (*lawless, *defined)}

        def needs(draw: _Draw) -> list[Random]:
            return [undefined[cell] for cell in _cells_read(draw) if cell in undefined]

        while undefined:
            turned = (
                (draw, _solved_for(draw, *open_cells) if open_cells else (draw, 0.0))
                for draw in waiting
                if len(open_cells := needs(draw)) < 2 and lawless.issuperset(open_cells)
            )
            if not (found := next(((old, *new) for old, new in turned if new), None)):
                name = next(node.name for node in undefined.values() if node in lawless)
                raise NotLinear(f"{name} has no distribution, and no square of a step settles it")
            old, draw, log_weight = found
            waiting.remove(old)
            self._draws.append(draw)
            if log_weight:
                self._weights.append((draw.term, constant(log_weight)))
            undefined = {cell: n for cell, n in undefined.items() if n not in draw.targets}
        self._draws += waiting

    @cached_property
    def settings(self) -> Ints:
        """[switch, setting]: the states, those of inherited switches varying slowest."""
        return np.indices(self.sizes).reshape(len(self.sizes), math.prod(self.sizes))

    @cached_property
    def feeds(self) -> list[Feed]:
        """Those that the matrices depend on."""
        read = [expression for _, expression in self._weights]
        for draw in self._draws:
            read += [draw.spread, draw.mean.offset]
            read += [part for t in draw.mean.terms for part in (t.element, t.coefficient)]
        return list({s for node in read for s in node.free if isinstance(s, Feed)})

    def _rows(self, frames: Floats) -> Rows:
        bound: dict[Expr, Array] = {feed: feed.values(frames)[:, None] for feed in self.feeds}
        for number, states in zip(self.switches, self.settings, strict=True):
            domain = self.slice.cells[number].variable.domain
            numbers = domain.numbers[states].astype(DTYPES[domain.number_kind])
            bound[self.slice.nodes[number]] = numbers[None]
        return Rows(bound, len(frames), rank=2)

    def matrices(self, frames: Floats, readings: int, states: int, noises: int) -> Matrices:
        """Padded with zeros to these sizes."""
        rows, width, used = self._rows(frames), states + noises, states
        # For each cell and reading: its loadings on the old state and the noises; and its offset.
        unit = np.eye(len(self.inherited), width)[:, None, None]
        cells = {n: (unit[at], np.zeros((1, 1))) for at, n in enumerate(self.inherited)}
        outputs = []
        for draw in self._draws:
            loadings, offsets = _substituted(draw, rows, cells, width)
            if draw.spread is not ZERO:
                spread = rows.value(draw.spread).astype(np.float64)
                root = root_of(spread) if draw.axes else spread[..., None, None]
                own = np.zeros((*root.shape[:-1], width))
                own[..., used : used + len(draw.targets)] = root
                loadings, used = loadings + own, used + len(draw.targets)
            if np.isnan(loadings).any() or np.isnan(offsets).any():
                raise DataError("this reads a value that is missing", draw.term.source.span)
            for at, target in enumerate(draw.targets):
                output = loadings[:, :, at], offsets[:, :, at]
                if isinstance(target, Random):
                    cells[target.first] = output
                else:
                    outputs.append(output)
        blank = np.zeros((1, 1, width)), np.zeros((1, 1))
        outputs += [blank] * (readings - len(outputs)) + [cells[n] for n in self.state]
        outputs += [blank] * (states - len(self.state))
        loadings, offsets = (
            np.stack(np.broadcast_arrays(blank[side], *(o[side] for o in outputs)), 2)[:, :, 1:]
            for side in range(2)
        )
        parts = (
            loadings[..., :states],
            offsets,
            loadings[..., states:],
            self._log_weights(rows, frames),
        )
        return Matrices(*map(np.ascontiguousarray, parts))

    def _log_weights(self, rows: Rows, frames: Floats) -> Floats:
        total = np.zeros((1, self.settings.shape[1]))
        for term, expression in self._weights:
            value, faults = rows.attempt(expression)
            counts = total > -np.inf
            if term.optional and term.target:
                counts = counts & _present(term, term.target, frames)[:, None]
            if faults is not None and (fault := rows.first_fault(np.where(counts, faults, 0))):
                raise fault[1]
            total = total + np.where(counts, value, 0.0)
        return total


def _cells_read(draw: _Draw) -> set[int]:
    """All that its statement reads, unless its mean says just which."""
    elements = [term.element for term in draw.mean.terms]
    if not all(map(is_fixed, elements)):
        return {node.first for node, _ in draw.term.reads}
    return {int(value_of(element)) for element in elements}


def _solved_for(draw: _Draw, cell: Random) -> tuple[_Draw, float] | None:
    """A reading of 0 as a draw of one of its cells, and the log of the change of scale."""
    terms = draw.mean.terms
    own = [t for t in terms if not is_fixed(t.element) or value_of(t.element) == cell.first]
    if draw.targets != [READS_ZERO] or len(own) != 1 or own[0].plate:
        return None
    if not (is_fixed(own[0].element) and is_fixed(own[0].coefficient)):
        return None
    if not (slope := float(value_of(own[0].coefficient))):
        return None
    rest = Form(draw.mean.offset, tuple(term for term in terms if term is not own[0]))
    mean = rest.scaled(lambda part: part / -slope)
    return _Draw(draw.term, [cell], [], mean, draw.spread / abs(slope)), -math.log(abs(slope))


def _present(term: Term, target: Expr, frames: Floats) -> Array:
    columns = [np.r_[feed.columns] for feed in target.free if isinstance(feed, Feed)]
    if not target.shape:
        columns = [np.array([_place_of(target)])]
    seen = ~np.isnan(frames[:, np.concatenate(columns)])
    if (seen.any(axis=1) & ~seen.all(axis=1)).any():
        raise term.partly_missing()
    return np.asarray(seen.all(axis=1))


def _place_of(target: Expr) -> Random | int:
    """A scalar target's cell, or the column of the frames that holds its value."""
    base, indices = split_read(target)
    if isinstance(base, Random):
        return base
    if not isinstance(base, Feed) or any(index.free or index.random for index in indices):
        raise NotLinear("the steps observe different elements")
    at = tuple(int(value_of(index)) for index in indices)
    return base.columns.start + (int(np.ravel_multi_index(at, base.shape)) if at else 0)


def _along(rows: Rows, ranges: dict[Symbol, Ints]) -> Rows:
    """These rows with a further batch axis for each symbol."""
    rank = rows.rank + len(ranges)
    bound: dict[Expr, Array] = {
        symbol: steps.reshape([-1 if axis == own else 1 for axis in range(rank)])
        for own, (symbol, steps) in enumerate(ranges.items(), rows.rank)
    }
    return rows.widen(bound, len(ranges))


def _substituted(
    draw: _Draw, rows: Rows, cells: dict[int, tuple[Floats, Floats]], width: int
) -> tuple[Floats, Floats]:
    """The loadings and offsets of a draw's mean, with a third axis over its coordinates."""
    size = len(draw.targets)
    rows = _along(rows, {(draw.axes or [Symbol("")])[0]: np.arange(size)})
    loadings, offsets = np.zeros((1, 1, size, width)), rows.value(draw.mean.offset) + np.zeros(size)
    for term in draw.mean.terms:
        box = box_of(term.plate)
        assert box is not None  # a slice's only loops over cells are those of matrix products
        inner = _along(rows, {symbol: np.array(steps) for symbol, steps in box.items()})
        elements, coefficients = inner.value(term.element), inner.value(term.coefficient)
        whole = np.ones([1, 1, 1, *map(len, box.values())])
        for number in np.unique(elements[elements >= 0]).tolist():
            weights = (coefficients * ((elements == number) * whole)).sum(
                tuple(range(3, whole.ndim))
            )
            loadings = loadings + weights[..., None] * cells[number][0][:, :, None]
            if cells[number][1].any():
                offsets = offsets + weights * cells[number][1][:, :, None]
    return loadings, offsets
