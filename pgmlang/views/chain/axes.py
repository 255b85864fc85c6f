"""Finds which axis of each variable is time, and which runs over independent sequences."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations

from pgmlang.expr.affine import Affine, affine
from pgmlang.expr.nodes import Expr, Loop, Plate, Random, Symbol, plate_symbols
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.variables import Variable
from pgmlang.views.chain.terms import Term

_MOST_COMPARED = 24  # touches of one statement, when looking for a lag
_SURE, _POSSIBLE = 2, 1  # that an axis has a lag: it is a constant, or the indices just differ


def longest_loop(plate: Plate, symbols: Collection[Symbol]) -> Loop | None:
    """Of the loops over some symbols, the one that is time if any is: the others are lags."""

    def length(loop: Loop) -> float:
        form = affine(loop.stop - loop.start)
        return form.offset if form and not form.slopes else math.inf

    loops = [clause for clause in plate if isinstance(clause, Loop) and clause.symbol in symbols]
    return max(loops, key=length, default=None)


def form_at(indices: Sequence[Expr], axis: int) -> Affine | None:
    return affine(indices[axis]) if axis < len(indices) else None


class TimeAxes:
    """The element at position p on `axis[v]` belongs to time `p + offset[v]`."""

    def __init__(self, terms: Sequence[Term], variables: Mapping[Random, Variable]) -> None:
        self.terms = terms
        self.variables = variables
        self.axis: dict[Random, int] = {}
        self.offset: dict[Random, int] = {}
        self.lagged: dict[tuple[Random, int], int] = {}
        for term in terms:
            self._find_lags(term)

    def _find_lags(self, term: Term) -> None:
        for (one, at_one), (other, at_other) in combinations(term.touches[:_MOST_COMPARED], 2):
            related = one is other or all(self.variables[v].top_level for v in (one, other))
            for axis, (index, again) in enumerate(zip(at_one, at_other, strict=False)):
                if index is again or not related or not (index.free or again.free):
                    continue
                forms = affine(index), affine(again)
                if forms[0] and forms[1] and forms[0].slopes == forms[1].slopes:
                    level = _SURE * (forms[0] != forms[1])
                else:
                    level = _POSSIBLE * (one is other)
                for key in ((one, axis), (other, axis)) if level else ():
                    self.lagged[key] = max(level, self.lagged.get(key, 0))

    def is_table(self, node: Random) -> bool:
        """Whether data choose which elements are read, and none is tied to a neighbour."""
        regular = [
            {form_at(at, 0) is not None for touched, at in term.touches if touched is node and at}
            for term in self.terms
        ]
        tied = self.lagged.get((node, 0)) == _SURE or {True, False} in regular
        return {False} in regular and not tied

    def seed(self, candidates: Sequence[tuple[Random, int]]) -> None:
        """Take each as time, with all that moves with it, unless it meets a timed variable."""
        for node, axis in candidates:
            neighbours = (
                other
                for term in self.terms
                if any(touched is node for touched, _ in term.touches)
                for other, _ in term.touches
            )
            if node not in self.axis and not any(other in self.axis for other in neighbours):
                self._take_namesakes(node, axis)
                while self._spread():
                    pass

    def _take_namesakes(self, node: Random, axis: int) -> None:
        self.axis[node], self.offset[node] = axis, 0
        time = self.variables[node].axes[axis]
        for other, variable in self.variables.items():
            if time.name and time in variable.axes and other not in self.axis:
                matches = [at for at, own in enumerate(variable.axes) if own == time]
                self.axis[other], self.offset[other] = axis if axis in matches else matches[0], 0

    def _spread(self) -> bool:
        found: dict[Random, tuple[int, int]] = {}
        for term in self.terms:
            for node, axis, gap in self._companions(term):
                variable = self.variables[node]
                # A local is made when it is last needed, and a forecast at the time that it is for.
                sizes = {other.shape[at] for other, at in self.axis.items()}
                is_ahead = node in term.defined and variable.role != "data"
                is_ahead &= all(size - node.shape[axis] > 1 for size in sizes if size > gap)
                offset = max(gap, 0) if is_ahead or not variable.top_level else 0
                found[node] = max((axis, offset), found.get(node, (axis, 0)))
        for node, (axis, offset) in found.items():
            self.axis[node], self.offset[node] = axis, offset
        return bool(found)

    def _companions(self, term: Term) -> Iterator[tuple[Random, int, int]]:
        """Each untimed variable that keeps step with a timed one: its axis, and how far behind."""
        for node, indices in term.touches:
            time = form_at(indices, self.axis[node]) if node in self.axis else None
            loop = time and longest_loop(term.source.plate, time.slopes)
            if not time or not loop or time.slopes[loop.symbol] != 1:
                continue
            for other, positions in term.touches:
                for axis, own in enumerate(map(affine, () if other in self.axis else positions)):
                    if own and own.slopes == {loop.symbol: 1}:
                        yield other, axis, time.offset + self.offset[node] - own.offset
                        break


def lagged_variables(graph: FactorGraph) -> list[Variable]:
    """Those that some statement touches at two places on their first axis."""
    variables = {variable.node: variable for variable in graph.variables}
    lagged = TimeAxes([Term.of(family) for family in graph.families], variables).lagged
    return [variables[node] for node, axis in lagged if not axis]


def lane_axes(
    times: TimeAxes, hidden: Collection[Random], node: Random, axis: int
) -> dict[Random, int] | None:
    """The axes that go with this one, if no statement ties two of its positions together."""
    lanes, count = {node: axis}, 0
    while count < len(lanes):
        count = len(lanes)
        for term in times.terms:
            forms = [form_at(indices, lanes[v]) for v, indices in term.touches if v in lanes]
            lane = forms[0] if forms else None
            if forms and not (lane and all(form == lane for form in forms)):
                return None
            if lane and list(lane.slopes.values()) not in ([], [1]):
                return None
            if lane and not plate_symbols(term.source.plate).issuperset(lane.slopes):
                return None  # a reduction runs across the sequences
            for other, indices in term.touches if lane and lane.slopes else ():
                for at, index in enumerate(indices):
                    fits = other.shape[at] == node.shape[axis] and times.axis.get(other) != at
                    if fits and affine(index) == lane:
                        lanes.setdefault(other, at)
    return lanes if all(v in lanes for v in times.axis if v in hidden) else None
