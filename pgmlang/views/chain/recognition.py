"""Decides whether a graph is a chain, and what part each variable plays in it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pgmlang.base.arrays import Bools, Floats
from pgmlang.base.digraph import reached
from pgmlang.base.errors import NotApplicable
from pgmlang.expr.nodes import Constant, Count, Random
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Definition, Draw, Family, Weight, rows_of
from pgmlang.graph.variables import Variable
from pgmlang.views.chain.axes import TimeAxes, lane_axes
from pgmlang.views.chain.chain import Chain
from pgmlang.views.chain.inlining import inlined
from pgmlang.views.chain.placing import MAX_TERMS, Placer, touched_steps
from pgmlang.views.chain.terms import Term
from pgmlang.views.chain.tracks import Track, flat_elements
from pgmlang.views.chain.unrolling import Unroller, unbounded_lag

_LONGEST_LOCAL_LIFE = 2  # steps; a variable with no time axis that is used for longer is static

_SHORTEST_HISTORY = 3  # steps; reading every one of so few may be an ordinary lag


@dataclass(frozen=True)
class Outlook:
    """What a chain depends on besides its graph."""

    targets: tuple[Variable, ...]
    observed: frozenset[Variable]  # in every element
    partly_observed: frozenset[Variable]
    filtering: bool = False  # time must be the first axis, and targets are kept as they come
    insisting: bool = False  # with no lag among the hidden variables, still take an axis as time
    lanes: bool = True  # whether independent sequences may be laid end to end
    pinning: bool = False  # partly observed continuous variables stay hidden, as finite ones do
    most_cells: int = MAX_TERMS  # hidden ones that a step may add


def recognise(
    graph: FactorGraph, outlook: Outlook, observations: Mapping[Variable, Floats]
) -> Chain:
    """The graph as a chain, or `NotApplicable`. Only where `observations` are NaN matters."""
    if graph.tables is not None:
        raise NotApplicable("a network file has no time axis")
    return _Recogniser(graph, outlook).chain(observations)


class _Recogniser:
    def __init__(self, graph: FactorGraph, outlook: Outlook) -> None:
        self.graph, self.outlook = graph, outlook
        wanted = {*outlook.targets, *outlook.observed, *outlook.partly_observed}
        self.terms, self.variables = _needed(graph, wanted)
        read = {node for term in self.terms for node, _ in term.reads}
        computed = {t.source.variable for t in self.terms if isinstance(t.source, Definition)}
        drawn = {t.source.variable for t in self.terms if isinstance(t.source, Draw)}
        self.leaves = {
            variable
            for variable in (outlook.partly_observed & drawn) - computed - {*outlook.targets}
            if variable.node not in read
        }
        fed = self.leaves | (outlook.observed - {*outlook.targets})
        fed |= {v for v in outlook.partly_observed - drawn - computed if v.role == "data"}
        self.hidden = {node: v for node, v in self.variables.items() if v not in fed}
        self.times = TimeAxes(self.terms, self.variables)

    def chain(self, observations: Mapping[Variable, Floats]) -> Chain:
        self.times.seed(self._candidates())
        axis, offset = self.times.axis, self.times.offset
        length = max((node.shape[axis[node]] + offset[node] for node in axis), default=0)
        if not length:
            cause = "the sequence has no steps" if axis else "no variable is a sequence in time"
            raise NotApplicable(
                cause,
                next((v.span for v in self.outlook.targets), None)
                if self.outlook.filtering
                else None,
            )
        stated = inlined(self.terms, self.hidden, axis)
        for lanes in self._lane_choices():
            count = max((node.shape[at] for node, at in lanes.items()), default=1)
            tracks = {
                node: Track(v, count, length, axis.get(node), offset.get(node, 0), lanes.get(node))
                for node, v in self.variables.items()
                if node in axis or node in lanes
            }
            self._refuse_wide([tracks[node] for node in self.hidden if node in tracks])
            terms = [Unroller(t.source, self.hidden, axis).unrolled(t) for t in stated]
            self._scatter(terms, tracks, count, length)
            if not lanes or self.hidden.keys() <= tracks.keys():
                break
        for node, variable in self.hidden.items():
            tracks.setdefault(node, Track(variable, count, length))
        self._refuse_wide([tracks[node] for node in self.hidden])
        placer = Placer(tracks, self.hidden, count, length)
        for term in terms:
            if self.outlook.filtering:
                self._refuse_whole_history(term)
            is_leaf = not isinstance(term.source, Weight) and term.source.variable in self.leaves
            placer.place(replace(term, optional=is_leaf))
        outlook = self.outlook
        seen = [v for v in self.hidden.values() if v in outlook.observed | outlook.partly_observed]
        pinned = [v for v in seen if v.domain.finite or outlook.pinning]
        shifting = [variable for variable in seen if variable not in pinned]
        absent = {
            v: gone for v in self.hidden.values() if (gone := self._absent(v, observations)).any()
        }
        return Chain(placer, outlook.targets, pinned, shifting, observations, absent)

    def _refuse_whole_history(self, term: Term) -> None:
        """Such a statement would wait for the last step, however long the sequence is."""
        times: dict[Random, set[int]] = {}
        for node, indices in term.touches:
            axis = self.times.axis.get(node) if node in self.hidden else None
            if axis is not None and isinstance(time := indices[axis], Constant):
                times.setdefault(node, set()).add(int(time.value))
        for node, read in times.items():
            if len(read) == node.shape[self.times.axis[node]] > _SHORTEST_HISTORY:
                raise unbounded_lag(node.name, term.source)

    def _absent(self, variable: Variable, observations: Mapping[Variable, Floats]) -> Bools:
        """The elements that count for nothing: pruned ones, and missing data with no `~`."""
        graph, own = self.graph, slice(variable.first, variable.first + variable.size)
        absent = np.zeros(variable.size, bool) if graph.dropped is None else graph.dropped[own]
        if variable.role == "data":
            gaps = np.isnan(observations.get(variable, np.array(np.nan))).ravel()
            absent = absent | (gaps & ~graph.defined[own] if gaps.any() else False)
        return absent.reshape(variable.shape)

    def _candidates(self) -> list[tuple[Random, int]]:
        """Axes that may be time, the likeliest first."""
        lagged, outlook = self.times.lagged, self.outlook
        hidden = [key for key in lagged if key[0] in self.hidden]
        if not outlook.filtering and (hidden or not outlook.insisting):
            return sorted(hidden, key=lambda key: (lagged[key], key[0].shape[key[1]]), reverse=True)

        def likelihood(node: Random) -> tuple[int, ...]:
            lag, variable = lagged.get((node, 0), 0), self.variables[node]
            is_target = variable in outlook.targets
            return lag * is_target, lag, variable.role == "data", is_target, node.shape[0]

        nodes = [node for node in self.variables if node.shape and any(likelihood(node)[:-1])]
        nodes.sort(key=likelihood, reverse=True)
        if tables := [node for node in nodes if self.times.is_table(node)]:
            # Time runs along the rows that look them up, as it does along games and not players.
            rows = [node for node, v in self.variables.items() if node.shape and not v.top_level]
            nodes = [*(node for node in nodes if node not in tables), *rows, *tables]
        return [(node, 0) for node in nodes]

    def _is_reported_table(self, node: Random) -> bool:
        return self.hidden[node] in self.outlook.targets and self.times.is_table(node)

    def _lane_choices(self) -> list[dict[Random, int]]:
        """The ways to see many sequences, the most first, and last the way to see one."""
        timed = (node for node in self.times.axis if node in self.hidden and self.outlook.lanes)
        node = next(timed, None)
        if node is None:
            return [{}]
        axes = [a for a, size in enumerate(node.shape) if a != self.times.axis[node] and size > 1]
        axes.sort(key=node.shape.__getitem__, reverse=True)
        return [*filter(None, (lane_axes(self.times, self.hidden, node, a) for a in axes)), {}]

    def _refuse_wide(self, tracks: Sequence[Track]) -> None:
        if (cells := sum(track.width for track in tracks)) > self.outlook.most_cells:
            raise NotApplicable(f"each step has {cells:,} hidden variables")

    def _scatter(
        self, terms: Sequence[Term], tracks: dict[Random, Track], lanes: int, length: int
    ) -> None:
        """Give steps to the elements that have no time axis, but belong to one moment each."""
        waiting = [node for node in self.hidden if node not in tracks]
        if self.outlook.filtering:  # later rows may look any element up again
            waiting = [node for node in waiting if not self._is_reported_table(node)]
        while found := [node for node in waiting if _may_scatter(node, terms, tracks)]:
            for node in found:
                waiting.remove(node)
                first, last = (
                    np.full(self.hidden[node].size, lanes * length),
                    np.full(self.hidden[node].size, -1),
                )
                for term in terms:
                    own = [indices for touched, indices in term.touches if touched is node]
                    rows = rows_of(term.source) if own else None
                    touched = rows and list(touched_steps(term, rows, tracks, self.hidden))
                    if not rows or not touched:
                        continue
                    steps = np.max([at for _, at, _ in touched], axis=0)
                    for indices in own:
                        flat = flat_elements(node.shape, indices, rows)
                        inside = (flat >= 0) & (steps >= 0)
                        np.minimum.at(first, flat[inside], steps[inside])
                        np.maximum.at(last, flat[inside], steps[inside])
                if (last - first).max(initial=0) <= _LONGEST_LOCAL_LIFE and last.any():
                    steps = np.where(last < 0, 0, first)
                    tracks[node] = Track(self.hidden[node], lanes, length, scattered=steps)


def _may_scatter(node: Random, terms: Sequence[Term], tracks: Mapping[Random, Track]) -> bool:
    """Whether it meets a timed variable, and no loop over time reads one element throughout."""
    meets = False
    for term in terms:
        own = [indices for touched, indices in term.touches if touched is node]
        timed = [(tracks[v], at) for v, at in term.touches if v in tracks and not tracks[v].static]
        if not own or not timed:
            continue
        moving = {s for t, at in timed if t.time_axis is not None for s in at[t.time_axis].free}
        counts = {clause.symbol for clause in term.source.plate if isinstance(clause, Count)}
        symbols = {symbol for indices in own for index in indices for symbol in index.free}
        if moving and symbols.isdisjoint(moving | counts):
            return False
        meets |= node in term.defined or bool(symbols)
    return meets


def _needed(graph: FactorGraph, wanted: set[Variable]) -> tuple[list[Term], dict[Random, Variable]]:
    """The statements and the variables that are left when those that sum out to 1 are gone."""
    families: dict[Variable | None, list[Family]] = {}
    for family in graph.families:
        scalar = family.by_element if isinstance(family, Definition) else family
        families.setdefault(None if isinstance(family, Weight) else family.variable, []).append(
            scalar
        )
    by_node = {variable.node: variable for variable in graph.variables}
    for variable in graph.variables:
        if variable.role == "var" and variable not in families:
            span = slice(variable.first, variable.first + variable.size)
            if graph.dropped is None or not graph.dropped[span].all():
                wanted.add(variable)
    terms: dict[Family, Term] = {}

    def touched(variable: Variable | None) -> Iterator[Variable | None]:
        for family in families.get(variable, ()):
            terms[family] = Term.of(family)
            yield from (by_node[node] for node, _ in terms[family].touches)

    wanted |= {variable for variable in reached([None, *wanted], touched) if variable is not None}
    ordered = [terms[family] for group in families.values() for family in group if family in terms]
    return ordered, {variable.node: variable for variable in graph.variables if variable in wanted}
