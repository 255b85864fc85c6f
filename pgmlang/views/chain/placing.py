"""Gives each row of each statement to the latest time that it touches."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pgmlang.base.arrays import Array, Ints, ranges
from pgmlang.base.errors import NotApplicable
from pgmlang.expr.affine import Affine, Box, affine, box_of
from pgmlang.expr.build import apply, constant, gather, stack
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import (
    Apply,
    Clause,
    Constant,
    Count,
    Data,
    Expr,
    Gather,
    Guard,
    Loop,
    Random,
    Switch,
    Symbol,
    nodes_of,
    plate_expressions,
    plate_symbols,
    split_read,
)
from pgmlang.graph.families import Family, rows_of
from pgmlang.views.chain.axes import form_at, longest_loop
from pgmlang.views.chain.feeds import Feeds
from pgmlang.views.chain.slices import Cell
from pgmlang.views.chain.terms import Rewrite, Term, Touch, rewriter
from pgmlang.views.chain.tracks import Track, flat_elements
from pgmlang.views.chain.unrolling import MAX_LAG, unbounded_lag
from pgmlang.views.tables.grids import groups

MAX_TERMS = 20_000
_MOST_TABULATED = 50_000_000  # entries, for the statements whose rows have no closed form


@dataclass(frozen=True, eq=False)
class Placed:
    """A term that applies in every lane at those of `times` where `condition` holds."""

    term: Term
    times: range
    condition: Expr | None = None


def touched_steps(
    term: Term, rows: Rows, tracks: Mapping[Random, Track], hidden: Collection[Random]
) -> Iterator[tuple[Touch, Ints, Ints]]:
    """For each touch of a tracked variable, its step and position in each row, or -1."""
    for node, indices in term.touches:
        track = tracks.get(node)
        if track is None:
            continue
        read = indices
        if node not in hidden:  # its other indices may be random, or bound inside the statement
            outer = track.time_axis, track.lane_axis
            read = tuple(i if axis in outer else constant(0) for axis, i in enumerate(indices))
        flat = flat_elements(node.shape, read, rows)
        steps, positions = (np.append(column, -1)[flat] for column in track.places)
        yield (node, indices), steps, positions


class Placer:
    """Its terms read feeds, and for each hidden cell a stand-in that `cell_of` explains."""

    def __init__(
        self, tracks: Mapping[Random, Track], hidden: Collection[Random], lanes: int, length: int
    ) -> None:
        self.tracks = tracks
        self.hidden = hidden
        self.lanes = lanes
        self.length = length
        self.feeds = Feeds()
        self.placed: list[Placed] = []
        self.cell_of: dict[Expr, Cell] = {}
        self.irregular: list[Family] = []  # the statements that had to be placed row by row
        self._stand_ins: dict[Cell, Random] = {}
        self._tabulated = 0
        self.fed = rewriter(self._feed_for)

    def stand_in(self, cell: Cell) -> Random:
        if cell not in self._stand_ins:
            node = Random(cell.variable.name, 0, (), cell.variable.domain.number_kind)
            self._stand_ins[cell], self.cell_of[node] = node, cell
        return self._stand_ins[cell]

    def place(self, term: Term) -> None:
        pieces = self._in_closed_form(term)
        for piece in self._row_by_row(term) if pieces is None else pieces:
            condition = piece.condition and self.fed(piece.condition)
            self.placed.append(Placed(piece.term.rewritten(self.fed), piece.times, condition))

    def _refuse_many(self, term: Term, more: int) -> None:
        if len(self.placed) + more > MAX_TERMS:
            message = f"one step has more than {MAX_TERMS:,} statements"
            raise NotApplicable(message, term.source.span)

    def _feed_for(self, node: Expr, visit: Rewrite) -> Expr | None:
        own = {self.feeds.time, self.feeds.lane}
        if node in own:
            return self.feeds.of(node)
        base, indices = split_read(node)
        is_observed = isinstance(base, Random) and base not in self.cell_of
        if not is_observed and not isinstance(base, Data):
            return None
        count = 0
        for index in indices:
            if index.random or not index.free <= own or not (is_observed or affine(index)):
                break
            count += 1
        may_come_later = count and getattr(base, "missing", None) is not None
        if not (is_observed or may_come_later or any(index.free for index in indices[:count])):
            return None
        feed, rest = self.feeds.of(base, indices[:count]), [visit(i) for i in indices[count:]]
        return gather(feed, rest, getattr(node, "site", None)) if rest else feed

    # Plates whose time loop can stay symbolic

    def _time_forms(self, term: Term) -> list[Affine] | None:
        """The time of each touch, unless one has no closed form."""
        forms = []
        for node, indices in term.touches:
            track = self.tracks.get(node)
            if track is None or track.static:
                continue
            form = None if track.time_axis is None else form_at(indices, track.time_axis)
            if form is None:
                return None
            forms.append(form + Affine({}, track.offset))
        return forms or self._input_times(term)

    def _input_times(self, term: Term) -> list[Affine]:
        """A weight on static variables alone belongs to the time of the inputs that it reads."""
        if term.target or not term.value:
            return []
        timed = [track for track in self.tracks.values() if track.time_axis is not None]
        sizes = {track.variable.axes[track.time_axis or 0].name for track in timed} - {None}
        reads = (node for node in nodes_of(term.value) if isinstance(node, Gather))
        rows = (r.indices for r in reads if isinstance(r.base, Data) and r.base.along in sizes)
        loops = {*plate_symbols(term.source.plate), self.feeds.time}
        forms = (form_at(indices, 0) for indices in rows)
        return [form for form in forms if form and form.slopes.keys() <= loops]

    def _lane_form(self, term: Term) -> Affine:
        for node, indices in term.touches:
            axis = self.tracks[node].lane_axis if node in self.tracks else None
            if axis is not None and (form := form_at(indices, axis)):
                return form
        return Affine({}, 0)

    def _in_closed_form(self, term: Term) -> list[Placed] | None:
        plate, forms, lane = term.source.plate, self._time_forms(term), self._lane_form(term)
        if forms is None or any(isinstance(clause, Count) for clause in plate):
            return None
        loop = longest_loop(plate, {symbol for form in forms for symbol in form.slopes})
        if loop and any(form.slopes.get(loop.symbol) != 1 for form in forms):
            return None
        if any(symbol in form.slopes for form in forms for symbol in lane.slopes):
            return None
        kept = {*lane.slopes, *([loop.symbol] if loop else [])}
        outer = [c for c in plate if (isinstance(c, Loop) and c.symbol in kept) or _reads(c, kept)]
        if any(isinstance(clause, Loop) and clause.symbol not in kept for clause in outer):
            return None
        inner = tuple(clause for clause in plate if clause not in outer)
        rows = Rows().expand(inner)
        self._refuse_many(term, rows.count)
        columns = {symbol: rows.column(symbol) for symbol in plate_symbols(inner)}
        pieces = []
        for row in range(rows.count):
            fix = _fixing({symbol: constant(column[row]) for symbol, column in columns.items()})
            pieces.append(self._piece(term.rewritten(fix), outer, loop, lane, fix))
        return [piece for piece in pieces if piece.times]

    def _piece(
        self, term: Term, outer: Sequence[Clause], loop: Loop | None, lane: Affine, fix: Rewrite
    ) -> Placed:
        """One row of the loops within a step, at all its times."""
        offsets = [form.offset for form in self._time_forms(term) or ()]
        latest = max(offsets, default=0)
        time = self.feeds.time
        binding: dict[Symbol, Expr] = dict.fromkeys(lane.slopes, self.feeds.lane - lane.offset)
        binding.update({loop.symbol: time - latest} if loop else {})
        bind = _fixing(binding)
        tests = [] if lane.slopes else [apply("eq", self.feeds.lane, lane.offset)]
        for clause in outer:
            if isinstance(clause, Loop):
                tests += [clause.symbol >= clause.start, clause.symbol < clause.stop]
            elif isinstance(clause, Guard):
                tests.append(clause.condition)
        times = range(self.length) if loop else range(latest, min(latest + 1, self.length))
        times, condition = self._narrowed(times, [bind(fix(test)) for test in tests])
        read = rewriter(partial(self._cell_for, term, 0 if loop else latest))
        return Placed(term.rewritten(bind).rewritten(read), times, condition)

    def _narrowed(self, times: range, tests: Sequence[Expr]) -> tuple[range, Expr | None]:
        """The times that pass the tests that bound time, and what is left to test."""
        time, lane, left = self.feeds.time, self.feeds.lane, []
        for test in tests:
            loops = (
                Loop(time, constant(times.start), constant(times.stop)),
                Loop(lane, constant(0), constant(self.lanes)),
            )
            box = box_of((*loops, Guard(test))) or _complement(loops, test, times)
            if isinstance(test, Constant):
                times = times if test.value else range(0)
            elif box and box[lane] == range(self.lanes):
                times = box[time]
            else:
                left.append(test)
        return times, apply("and", *left) if left else None

    def _cell_for(self, term: Term, now: int, node: Expr, visit: Rewrite) -> Expr | None:
        base, indices = split_read(node)
        if not isinstance(base, Random) or base not in self.hidden:
            return None
        track, position, lag = self.tracks[base], 0, 0
        for axis in track.inner_axes:
            index, size = indices[axis], base.shape[axis]
            if not isinstance(index, Constant) or not 0 <= index.value < size:
                options = [
                    visit(gather(base, [*indices[:axis], constant(k), *indices[axis + 1 :]]))
                    for k in range(size)
                ]
                return gather(stack(options), [index], getattr(node, "site", None))
            position = position * size + int(index.value)
        if track.time_axis is not None:
            form = form_at(indices, track.time_axis)
            assert form
            lag = now - form.offset - track.offset
        if lag > MAX_LAG:
            raise unbounded_lag(base.name, term.source)
        return self.stand_in(Cell(track.variable, position, lag))

    # Any other plate

    def _row_by_row(self, term: Term) -> Iterator[Placed]:
        """The rows in groups that read the same cells, with at most one row to a step."""
        rows = rows_of(term.source)
        self.irregular += [term.source] * bool(term.source.plate and rows.count)
        touched = list(touched_steps(term, rows, self.tracks, self.hidden))
        steps = np.max([np.zeros(rows.count, np.int64), *(at for _, at, _ in touched)], axis=0)
        patterns: dict[Touch, tuple[Ints, Ints]] = {}
        for touch, at, positions in touched:
            if touch[0] in self.hidden:
                lags = np.where((at < 0) | self.tracks[touch[0]].static, 0, steps - at)
                self._refuse_growing(term, touch[0], lags, steps)
                patterns[touch] = positions, lags
        symbols = plate_symbols(term.source.plate)
        for alike in groups([c for pair in patterns.values() for c in pair], rows.count):
            ordered = alike[steps[alike].argsort(kind="stable")]
            counts = np.unique(steps[alike], return_counts=True)[1]
            read = rewriter(partial(self._cell_in_row, patterns, int(alike[0])))
            for rank in groups([ranges(0 * counts, counts)], len(ordered)):
                self._refuse_many(term, 1)
                chosen = ordered[rank]
                at = steps[chosen]
                times = range(int((at % self.length).min()), int((at % self.length).max()) + 1)
                everywhere = len(at) == len(times) * self.lanes
                condition = None if everywhere else self._by_step(term, at, np.ones(len(at), bool))
                binding = {s: self._column(term, at, rows.column(s)[chosen]) for s in symbols}
                yield Placed(term.rewritten(read).rewritten(_fixing(binding)), times, condition)

    def _refuse_growing(self, term: Term, node: Random, lags: Ints, steps: Ints) -> None:
        """On finite data every lag has a bound, so one that grows with time is what counts."""
        longest = int(lags.max(initial=0))
        grows = 2 * longest >= self.length - 1 and len(np.unique(lags[lags > 0])) > 2
        if longest > MAX_LAG or grows or (lags > steps % self.length).any():
            raise unbounded_lag(node.name, term.source)

    def _cell_in_row(
        self, patterns: Mapping[Touch, tuple[Ints, Ints]], row: int, node: Expr, _: Rewrite
    ) -> Expr | None:
        base, indices = split_read(node)
        if not isinstance(base, Random) or base not in self.hidden:
            return None
        position, lag = (int(column[row]) for column in patterns[base, indices])
        return self.stand_in(Cell(self.tracks[base].variable, position, lag))

    def _column(self, term: Term, steps: Ints, values: Ints) -> Expr:
        if not np.ptp(values):
            return constant(values[0])
        if not np.ptp(behind := values - steps % self.length):
            return self.feeds.time + int(behind[0])
        return self._by_step(term, steps, values)

    def _by_step(self, term: Term, steps: Ints, values: Array) -> Expr:
        self._tabulated += self.lanes * self.length
        if self._tabulated > _MOST_TABULATED:
            raise NotApplicable("its steps differ too much from each other", term.source.span)
        table = np.zeros((self.lanes, self.length), values.dtype)
        table.reshape(-1)[steps] = values
        return gather(Data("", table), [self.feeds.lane, self.feeds.time])


def _complement(loops: tuple[Loop, Loop], test: Expr, times: range) -> Box | None:
    """The box of a `not` or a `!=` that cuts off one end of time."""
    if not isinstance(test, Apply) or test.name not in ("not", "ne"):
        return None
    denied = test.children[0] if test.name == "not" else apply("eq", *test.children)
    box, time = box_of((*loops, Guard(denied))), loops[0].symbol
    if box is None or not box[time]:
        return box and box_of(loops)
    if box[time].start == times.start:
        return box | {time: range(box[time].stop, times.stop)}
    return (
        box | {time: range(times.start, box[time].start)} if box[time].stop == times.stop else None
    )


def _reads(clause: Clause, symbols: Collection[Symbol]) -> bool:
    return any(not part.free.isdisjoint(symbols) for part in plate_expressions((clause,)))


def _fixing(binding: Mapping[Symbol, Expr]) -> Rewrite:
    """Substitutes, and settles the indices and the branches that this makes constant."""

    def replacement(node: Expr, visit: Rewrite) -> Expr | None:
        if isinstance(node, Symbol):
            return binding.get(node)
        if isinstance(node, Switch) and isinstance(selector := visit(node.selector), Constant):
            branch = node.branches[int(selector.value)]
            return visit(branch) if branch.kind == node.kind else _promoted(visit(branch), node)
        if node.random or node.shape or node.kind == "real" or not node.children:
            return None
        values = {symbol: binding.get(symbol) for symbol in node.free}
        fixed = {s: v.value[None] for s, v in values.items() if isinstance(v, Constant)}
        if len(fixed) < len(values):
            return None
        value, faults = Rows(dict(fixed.items())).attempt(node)
        return constant(value[0]) if faults is None or not faults.any() else None

    return rewriter(replacement)


def _promoted(branch: Expr, like: Expr) -> Expr:
    return apply("mul", branch, 1.0 if like.kind == "real" else 1)
