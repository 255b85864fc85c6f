"""A log weight as a function of one weighted sum of the unknowns."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, diags_array

from pgmlang.base.arrays import Array, Floats, Ints
from pgmlang.base.digraph import reached
from pgmlang.base.errors import NotApplicable, NotConverged
from pgmlang.base.source import Span
from pgmlang.base.sparse import Sparse
from pgmlang.expr.build import apply, constant, rebuild, select, switch
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import (
    Apply,
    Build,
    Constant,
    Expr,
    Random,
    Reduce,
    Switch,
    Symbol,
    plate_symbols,
)
from pgmlang.inference.expectation.moments import Moments, integrated, stepped
from pgmlang.views.conjugate.inlining import unchecked
from pgmlang.views.conjugate.reading import is_operation
from pgmlang.views.linear.forms import Expander, Form, NotLinear
from pgmlang.views.linear.quadratic import Collector

_ORDERINGS = ("lt", "le", "gt", "ge")
_ROUNDINGS = ("floor", "floordiv", "mod")
_SMOOTH_MARKS = np.array([-8.0, -3, 0, 3, 8])  # a sum's own scale is where its weight bends
_CLEAR = 8.0  # standard deviations from a corner, at which it no longer matters
_STEEP = 2.0  # beyond this slope, a narrow bump could hide between a few points
_ROWS_AT_ONCE = 4096
_ROWS_PROBED = 128
_PROBES = np.sinh(np.linspace(-28, 28, 561)) / 1e3  # about a tenth apart, at every scale
_ZOOMS = 4


def as_csr(matrix: Sparse) -> csr_array:
    """With no repeated entry and no zero."""
    found = csr_array((matrix.values, matrix.columns, matrix.starts), (matrix.height, matrix.width))
    found.sum_duplicates()
    found.eliminate_zeros()
    return found


class Term:
    """`log_weight` reads the unknowns only through symbols, each standing for one of `sums`."""

    def __init__(self, log_weight: Expr, expander: Expander, span: Span | None) -> None:
        self.span, self._expander = span, expander
        self.place = f" at {span}" if span else ""
        self.sums: dict[Symbol, Form] = {}
        self.corners: set[Symbol] = set()  # the weight may jump or bend where these are 0
        self._inner: set[Symbol] = set()
        self._seen: dict[Expr, Expr] = {}
        self._compared: set[Symbol] = set()
        log_weight = self._without_infinities(log_weight, {})
        # A probit is a step in its argument plus standard normal noise.
        score = self._probit_score(bare := unchecked(log_weight, lambda _: False))
        self.hides_jumps = self._hides_jumps(bare)
        self.noise = float(score is not None)
        self.log_weight = self._visit(select(score > 0, 0.0, -np.inf) if score else log_weight)
        self.is_step = len(self.sums) == 1 and bool(self._compared)

    def refusal(self) -> NotApplicable:
        return NotApplicable(f"the term{self.place} reads more than one weighted sum of unknowns")

    def _without_infinities(self, node: Expr, done: dict[Expr, Expr]) -> Expr:
        """Settle the tests that an unknown is finite."""
        if node not in done and self._expander.unknown_in(node):
            children = [self._without_infinities(child, done) for child in node.children]
            if isinstance(node, Apply) and node.name in _ORDERINGS and not node.shape:
                limit = children[1]
                if isinstance(limit, Constant) and np.isinf(limit.value):
                    children[0] = constant(0.0)
            done[node] = rebuild(node, children)
        return done.get(node, node)

    def _hides_jumps(self, root: Expr) -> bool:
        """Whether the weight may jump at places that `corners` will not show."""
        for node in reached([root], lambda own: filter(self._expander.unknown_in, own.children)):
            if isinstance(node, Apply) and node.name in _ROUNDINGS:
                return True
            if isinstance(node, Apply) and node.name in _ORDERINGS:
                left, right = node.children
                left = left.children[0] if is_operation(left, "abs") else left
                if left.kind == "real" and not self._form(left - right):
                    return True
        return False

    def _probit_score(self, node: Expr) -> Expr | None:
        if isinstance(node, Switch) and not self._expander.unknown_in(node.selector):
            scores = [score for branch in node.branches if (score := self._probit_score(branch))]
            return switch(node.selector, scores) if len(scores) == len(node.branches) else None
        if is_operation(node, "log_normal_cdf") and self._form(node.children[0]):
            return node.children[0]
        return None

    def _form(self, node: Expr) -> Form | None:
        if not node.shape and node.free.isdisjoint(self._inner):
            with suppress(NotLinear):
                return self._expander.linear(node)
        return None

    def _symbol(self, node: Expr, corner: bool = False) -> Symbol | None:
        form = self._form(node)
        if form is None:
            return None
        symbol = next((s for s, known in self.sums.items() if known is form), None)
        symbol = symbol or Symbol("", kind="real")
        self.sums[symbol] = form
        if corner:
            self.corners.add(symbol)
        return symbol

    def _visit(self, node: Expr) -> Expr:
        if node not in self._seen and self._expander.unknown_in(node):
            self._seen[node] = self._symbol(node) or self._nonlinear(node)
        return self._seen.get(node, node)

    def _nonlinear(self, node: Expr) -> Expr:
        if isinstance(node, Random):
            raise self.refusal()
        if isinstance(node, Build | Reduce):
            self._inner |= {node.symbol} if isinstance(node, Build) else plate_symbols(node.plate)
        if isinstance(node, Apply):
            first, last = node.children[0], node.children[-1]
            if node.name == "eq" and first.kind == "real" and self._form(first - last):
                raise NotApplicable("an equality between real unknowns has no density")
            if node.name in _ORDERINGS and (gap := self._symbol(first - last, corner=True)):
                self._compared.add(gap)
                return apply(node.name, gap, 0.0)
            if node.name in _ORDERINGS and is_operation(first, "abs"):
                self._symbol(first.children[0] - last, corner=True)
                self._symbol(first.children[0] + last, corner=True)
            elif node.name == "abs":
                self._symbol(first, corner=True)
            elif node.name in ("min", "max"):
                self._symbol(first - last, corner=True)
        return rebuild(node, [self._visit(child) for child in node.children])

    def bind(self, rows: Rows, numbers: Floats, places: Ints) -> "Tilt":
        """The term in `rows`, which have two batch axes. The rest is as for `Collector`."""
        matrices, offsets = [], []
        for form in self.sums.values():
            collector = Collector(numbers, places)
            collector.add_rows(form, rows, np.ones((1, 1)))
            evaluated = collector.finish()
            matrices.append(as_csr(evaluated.matrix))
            offsets.append(evaluated.offsets)
        direction, *others = matrices
        for matrix in others:
            direction = direction + diags_array(1.0 * (np.diff(direction.indptr) == 0)) @ matrix
        slopes = np.ones((len(matrices), rows.count))
        if others:
            lengths = (direction * direction).sum(axis=1)
            for slope, matrix in zip(slopes, matrices, strict=True):
                slope[:] = (direction * matrix).sum(axis=1) / np.where(lengths > 0, lengths, 1)
                if ((slope**2 * lengths) < (matrix * matrix).sum(axis=1) * (1 - 1e-12)).any():
                    raise self.refusal()
        return Tilt(self, rows, direction, slopes, np.array(offsets))


def _bends_upwards(points: Floats, logs: Floats) -> bool:
    """Whether some value, as [row, point], is below the chord of its neighbours."""
    share = (points[:, 1:-1] - points[:, :-2]) / (points[:, 2:] - points[:, :-2])
    chords = (1 - share) * logs[:, :-2] + share * logs[:, 2:]
    return bool((chords - logs[:, 1:-1] > 1e-6 * (1 + np.abs(chords))).any())


@dataclass(eq=False)
class Tilt:
    """A term with its numbers. In each row, sum k is `slopes[k] * f + offsets[k]`.

    There f is the row of `direction` times the unknowns, plus noise of the term's variance.
    """

    term: Term
    rows: Rows
    direction: csr_array
    slopes: Floats
    offsets: Floats

    def __post_init__(self) -> None:
        self._sharp = np.array([symbol in self.term.corners for symbol in self.term.sums])
        if self.term.is_step:
            sides = self.rows.take(np.arange(self.rows.count), self._bound([np.array([[-1.0, 1]])]))
            self._levels = np.broadcast_to(sides.value(self.term.log_weight), (sides.count, 2)).T

    def _bound(self, values: list[Floats]) -> dict[Expr, Array]:
        return dict(zip(self.term.sums, values, strict=True))

    def log_weights(self, at: Ints, points: Floats, strict: bool = False) -> Floats:
        """At values of f, as [row, point]. A fault has no weight, or if `strict` is raised."""
        pairs = zip(self.slopes[:, at, None], self.offsets[:, at, None], strict=True)
        rows = self.rows.take(at, self._bound([slope * points + shift for slope, shift in pairs]))
        logs, faults = rows.attempt(self.term.log_weight)
        if strict and (fault := rows.first_fault(faults)):
            raise fault[1]
        logs = logs if faults is None else np.where(faults, -np.inf, logs)
        return np.broadcast_to(logs, (len(at), points.shape[1]))

    def seems_log_concave(self) -> bool:
        """Whether the log weight never bends upwards, on grids closing in on some rows' peaks."""
        if self.term.is_step:
            below, above = self._levels
            return bool(((below == above) | (np.minimum(below, above) == -np.inf)).all())
        count = self.rows.count
        at = np.linspace(0, count - 1, min(count, _ROWS_PROBED)).astype(np.int64)
        centres = np.zeros((len(at), 1))
        for _ in range(_ZOOMS):
            points = centres + _PROBES
            logs = self.log_weights(at, points)
            if _bends_upwards(points, logs):
                return False
            peaks = np.take_along_axis(points, logs.argmax(axis=1, keepdims=True), axis=1)
            centres = np.where(np.abs(peaks) < _PROBES[-1], peaks, 0.0)
        return not self.term.hides_jumps

    def moments(self, at: Ints, mean: Floats, sd: Floats) -> Moments:
        """Of `(f - mean) / sd` in these rows, under the term times a normal density of f."""
        if self.term.is_step:
            below, above = self._levels
            return stepped(-(mean + self.offsets[0][at]) / sd, below[at], above[at])
        chunks = (slice(n, n + _ROWS_AT_ONCE) for n in range(0, len(at), _ROWS_AT_ONCE))
        found = Moments(*np.hstack([self._integrated(at[c], mean[c], sd[c]) for c in chunks]))
        if (barren := found.log_mass == -np.inf).any():
            self.log_weights(at[barren], mean[barren, None], strict=True)
            if self.term.hides_jumps:
                message = f"found no value that the term{self.term.place} allows"
                raise NotConverged(message, hint="it may be impossible, or too narrow to find")
        return found

    def _integrated(self, at: Ints, mean: Floats, sd: Floats) -> Moments:
        def weight(some: Ints, points: Floats) -> Floats:
            return self.log_weights(at[some], mean[some, None] + sd[some, None] * points)

        slopes, sharp = self.slopes[:, at] * sd, self._sharp
        centres = self.slopes[:, at] * mean + self.offsets[:, at]

        def landmarks(some: Ints) -> Floats:
            marks = [
                ((0.0 if corner else _SMOOTH_MARKS) - centre[some, None]) / slope[some, None]
                for corner, centre, slope in zip(sharp, centres, slopes, strict=True)
            ]
            return np.hstack(marks)

        clear = np.abs(centres[sharp]) >= _CLEAR * np.abs(slopes[sharp])
        gentle = clear.all(axis=0) & (np.abs(slopes[~sharp]) < _STEEP).all(axis=0)
        return integrated(weight, gentle & (not self.term.hides_jumps), landmarks)
