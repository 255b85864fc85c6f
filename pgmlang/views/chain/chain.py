"""A recognised chain: its slices, and which of them each step is."""

from bisect import bisect_right
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from graphlib import TopologicalSorter

import numpy as np

from pgmlang.base.arrays import Bools, Floats, Ints
from pgmlang.base.derived import Derivable
from pgmlang.base.errors import NotApplicable
from pgmlang.expr.build import apply, constant, gather
from pgmlang.expr.evaluate import DTYPES
from pgmlang.expr.nodes import Check, Data, Expr, Random
from pgmlang.graph.families import Definition
from pgmlang.graph.variables import Variable
from pgmlang.views.chain.feeds import Feed
from pgmlang.views.chain.placing import Placed, Placer
from pgmlang.views.chain.slices import Block, Cell, Slice
from pgmlang.views.chain.terms import Rewrite, Term, rewriter
from pgmlang.views.chain.tracks import Track

MAX_SLICES = 3_000
_NUMBERS_AT_ONCE = 1 << 20


class Chain(Derivable):
    """`steps` steps: `lanes` independent sequences of `length`, end to end.

    A lane's first step inherits nothing. `pinned` variables are hidden, and tied to whatever is
    observed of them by an optional term `feed = cell`. An element of a `shifting` one is a feed
    where it is observed and a cell where it is not, so its pattern of gaps shapes the slices.
    """

    def __init__(
        self,
        placer: Placer,
        targets: Sequence[Variable],
        pinned: Sequence[Variable],
        shifting: Sequence[Variable],
        observations: Mapping[Variable, Floats],
        absent: Mapping[Variable, Bools],
    ) -> None:
        self._present = {v: Data("", ~flags) for v, flags in absent.items()}
        self.lanes, self.length = placer.lanes, placer.length
        self.steps = self.lanes * self.length
        self.feeds = placer.feeds
        self.targets = targets
        self.shifting = shifting
        self.tracks = {track.variable: track for track in placer.tracks.values()}
        self.hidden = [v for v in self.tracks if v.node in placer.hidden]
        self.slices: list[Slice] = []
        self.cell_of, self.irregular = placer.cell_of, placer.irregular
        self._placer = placer
        self.placed = placer.placed + [pin for v in pinned for pin in self._pins(self.tracks[v])]
        self._needs = self._find_needs()
        self._cells = sorted(self._needs, key=lambda c: (c.lag, c.variable.first, c.position))
        self._exists = {c: test for c in self._cells if (test := self._existence(c))}
        self._values = {c: self._feed_of(c) for c in self._cells if c.variable in shifting}
        self._seen = {cell: self._feed_of(cell, tests_presence=True) for cell in self._values}
        tests = [p.condition for p in self.placed if p.condition]
        self.conditions = list(
            dict.fromkeys([*tests, *self._exists.values(), *self._seen.values()])
        )
        self.turns = self._find_turns()  # the times at which the kind of step may change
        self._kinds_by_content: dict[Hashable, int] = {}
        self.kinds = self._classify(observations)

    @cached_property
    def counts(self) -> Ints:
        """How many steps there are of each kind."""
        return np.bincount(self.kinds)

    def blocks(
        self, observations: Mapping[Variable, Floats], most: int, backwards: bool = False
    ) -> Iterator[Block]:
        """All the steps, at most `most` at a time."""
        size = max(min(most, _NUMBERS_AT_ONCE // max(self.feeds.width, 1)), 1)
        for start in range(0, self.steps, size)[:: -1 if backwards else 1]:
            steps = range(start, min(start + size, self.steps))
            frames = self._frames(steps, observations, self.feeds.all)
            yield Block(start, self.slices, self.kinds[start : steps.stop], frames)

    def holding(self, frames: Floats) -> Bools:
        """[step, condition]: which of `conditions` hold."""
        rows = self.feeds.rows(frames, *self.conditions)
        holds = np.empty((len(frames), len(self.conditions)), bool)
        for number, condition in enumerate(self.conditions):
            holds[:, number] = rows.attempt(condition)[0]
        return holds

    def kind_at(self, time: int, holding: Sequence[bool]) -> int:
        """The number of the slice for a time at which these of `conditions` hold."""
        holds: dict[Expr | None, bool] = dict(zip(self.conditions, holding, strict=True))
        holds[None] = True
        placed = tuple(p for p in self.placed if time in p.times and holds[p.condition])
        present = [
            cell
            for cell in self._cells
            if time - cell.lag in self.tracks[cell.variable].times and holds[self._exists.get(cell)]
        ]
        known = tuple(cell for cell in present if cell in self._seen and holds[self._seen[cell]])
        hidden = [cell for cell in present if cell not in self._seen or not holds[self._seen[cell]]]
        inherited = tuple(cell for cell in hidden if self._is_needed(cell, time))
        new = tuple(c for c in hidden if not c.lag and not self._is_needed(c, time))
        kept = tuple(
            cell for cell in inherited + new if self._is_needed(self._aged(cell), time + 1)
        )
        content = placed, inherited, new, kept, known
        if content not in self._kinds_by_content:
            if len(self.slices) >= MAX_SLICES:
                raise NotApplicable(f"its steps are of more than {MAX_SLICES:,} kinds")
            self._kinds_by_content[content] = len(self.slices)
            self.slices.append(self._slice(*content))
        return self._kinds_by_content[content]

    def turn_of(self, time: int) -> int:
        return bisect_right(self.turns, time) - 1

    # What passes from step to step

    def _aged(self, cell: Cell) -> Cell:
        return cell if self.tracks[cell.variable].static else cell._replace(lag=cell.lag + 1)

    def _is_needed(self, cell: Cell, time: int) -> bool:
        """Whether the step at this time inherits the cell."""
        return any(time in times for times in self._needs.get(cell, ()))

    def _find_needs(self) -> dict[Cell, set[range]]:
        """For every cell, the times at which it is inherited."""
        needs: dict[Cell, set[range]] = {}
        # A lone sequence ends with its belief intact, which spares its last step a slice.
        beyond = self.length + (self.lanes == 1)
        for variable in self.hidden:
            track = self.tracks[variable]
            for position in range(track.width):
                needs[Cell(variable, position)] = {range(1, beyond)} if track.static else set()
        for placed in self.placed:
            start, stop = placed.times.start, placed.times.stop
            goes_on = self.lanes == 1 and stop == self.length and len(placed.times) > 1
            for node, _ in placed.term.touches:
                cell = self._placer.cell_of[node]
                for early in range(cell.lag if cell.position >= 0 else 0):
                    times = range(start - early, beyond if goes_on else stop - early)
                    needs.setdefault(cell._replace(lag=cell.lag - early), set()).add(times)
        return needs

    def _find_turns(self) -> list[int]:
        spans = {placed.times for placed in self.placed}
        for cell, needs in self._needs.items():
            times = self.tracks[cell.variable].times
            spans |= {range(times.start + cell.lag, times.stop + cell.lag), *needs}
            spans |= {range(need.start - 1, need.stop - 1) for need in needs}
        ends = {0} | {end for span in spans for end in (span.start, span.stop)}
        return sorted(end for end in ends if 0 <= end < self.length)

    def _existence(self, cell: Cell) -> Expr | None:
        track, feeds = self.tracks[cell.variable], self.feeds
        place, tests = (feeds.lane, feeds.time - cell.lag), []
        if track.scattered is not None:
            tests.append(gather(track.elements, [constant(cell.position), *place]) >= 0)
        if present := self._present.get(cell.variable):
            tests.append(gather(present, track.indices(cell.position, *place)))
        return self._placer.fed(apply("and", *tests)) if tests else None

    def _feed_of(self, cell: Cell, tests_presence: bool = False) -> Feed:
        track, feeds = self.tracks[cell.variable], self.feeds
        indices = track.indices(cell.position, feeds.lane, feeds.time - cell.lag)
        return feeds.of(cell.variable.node, indices, tests_presence)

    def _pins(self, track: Track) -> Iterator[Placed]:
        variable = track.variable
        for position in range(track.width):
            cell = Cell(variable, position)
            node = self._placer.stand_in(cell)
            source = Definition((), variable, (), node, variable.span)
            term = Term(source, self._feed_of(cell), value=node, optional=True)
            yield Placed(term, range(1) if track.static else track.times, self._existence(cell))

    # Slices

    def _slice(
        self,
        placed: Sequence[Placed],
        inherited: tuple[Cell, ...],
        new: tuple[Cell, ...],
        kept: tuple[Cell, ...],
        known: tuple[Cell, ...],
    ) -> Slice:
        cells = inherited + new
        nodes = {
            cell: Random(cell.variable.name, number, (), cell.variable.domain.number_kind)
            for number, cell in enumerate(cells)
        }
        values = {cell: self._values[cell] for cell in known}

        def replacement(node: Expr, _: Rewrite) -> Expr | None:
            cell = self._placer.cell_of.get(node)
            return cell and (nodes.get(cell) or values.get(cell) or _absent(cell.variable))

        rewrite = rewriter(replacement)
        terms = _in_order([each.term.rewritten(rewrite) for each in placed])
        rank = {cell: number for number, cell in enumerate(self._cells)}
        handed_on = sorted(kept, key=lambda cell: rank[self._aged(cell)])
        numbers = tuple(nodes[cell].first for cell in handed_on)
        return Slice(cells, tuple(nodes.values()), len(inherited), numbers, terms, values)

    def _frames(
        self, steps: range, observations: Mapping[Variable, Floats], only: Sequence[Feed]
    ) -> Floats:
        by_node = {variable.node: values for variable, values in observations.items()}
        return self.feeds.frames(steps, self.length, by_node.__getitem__, only)

    def _classify(self, observations: Mapping[Variable, Floats]) -> Ints:
        lengths = np.diff([*self.turns, self.length])
        if not self.conditions:
            kinds = np.array([self.kind_at(time, ()) for time in self.turns])
            return np.tile(kinds.repeat(lengths), self.lanes)
        kinds = np.tile(np.arange(len(lengths)).repeat(lengths), self.lanes)
        read = list({s for test in self.conditions for s in test.free if isinstance(s, Feed)})
        size = max(_NUMBERS_AT_ONCE // (self.feeds.width + len(self.conditions)), 1)
        found: dict[tuple[int, bytes], int] = {}
        for start in range(0, self.steps, size):
            turns = kinds[start : start + size]
            holds = self.holding(self._frames(range(start, start + len(turns)), observations, read))
            codes = turns
            for eight in np.packbits(holds, axis=1).T:
                codes = _renumbered(codes * 256 + eight)
            examples = np.empty(codes.max() + 1, np.int64)
            examples[codes] = np.arange(len(codes))
            keys = [(int(turns[step]), holds[step].tobytes()) for step in examples]
            for key, step in zip(keys, examples, strict=True):
                if key not in found:
                    found[key] = self.kind_at(self.turns[key[0]], holds[step].tolist())
            turns[:] = np.array([found[key] for key in keys])[codes]
        return kinds


def _renumbered(codes: Ints) -> Ints:
    used = np.bincount(codes) > 0
    renumbered: Ints = (used.cumsum() - 1)[codes]
    return renumbered


def _absent(variable: Variable) -> Expr:
    """An element from before the sequence began, which only an untaken branch may read."""
    filler = constant(np.zeros((), DTYPES[variable.domain.number_kind]))
    message = f"{variable.name} is read at a time at which it has no value"
    return Check(filler, constant(False), message, (), variable.span)


def _in_order(terms: Sequence[Term]) -> tuple[Term, ...]:
    definer = {node: term for term in terms for node in term.defined}
    needs = {term: [definer[node] for node, _ in term.reads if node in definer] for term in terms}
    return tuple(TopologicalSorter(needs).static_order())
