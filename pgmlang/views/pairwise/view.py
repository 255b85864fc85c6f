"""A graph's finite variables as the nodes of a field."""

from bisect import bisect_right
from dataclasses import dataclass, replace

import numpy as np

from pgmlang.base.arrays import NO_INTS, Bools, Floats, Ints, Shape, join
from pgmlang.base.errors import NotApplicable
from pgmlang.base.source import Span
from pgmlang.expr.evaluate import DTYPES, Rows
from pgmlang.graph.dependencies import body_of, variables_read
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Definition, Family, Weight, defined_elements
from pgmlang.graph.variables import Variable
from pgmlang.views.pairwise.field import Field, FieldBuilder, Indices
from pgmlang.views.pairwise.terms import Statement
from pgmlang.views.tables.view import add_family, table_view

_WIDE_GRID = 48  # log2 of the joint states of a row of cells


@dataclass(frozen=True, eq=False)
class Nodes:
    """The elements of the variables in `first`, numbered in order."""

    graph: FactorGraph
    first: dict[Variable, int]

    @property
    def mask(self) -> Bools:
        return self.graph.elements_where(self.first.__contains__)

    def of(self, elements: Ints | slice) -> Ints:
        """The node of each of some elements."""
        return np.asarray(self.mask.cumsum()[elements] - 1)

    def states(self, elements: Ints, numbers: Floats) -> Ints:
        """The state that each number stands for: -1 for NaN, and past the last if there is none."""
        states = np.full(len(elements), -1)
        for variable in self.graph.variables_among(elements):
            own = (elements >= variable.first) & (elements < variable.first + variable.size)
            own &= ~np.isnan(numbers)
            listed = variable.domain.numbers
            found = listed.searchsorted(numbers[own])
            states[own] = np.where(listed.take(found, mode="clip") == numbers[own], found, 1 << 40)
        return states


@dataclass(frozen=True, eq=False)
class PairwiseView:
    nodes: Nodes
    field: Field
    outputs: list[Definition]  # nothing with weight reads them; each follows those that it reads
    log2_row: float  # of the joint states along the shorter side of its widest grid, or 0

    def too_wide(self, observed: int, despite_zeros: bool = False) -> str | None:
        """Why elimination is hopeless. Zeros or many observed nodes could still cut the grid up."""
        field = self.field
        cut_up = (field.couplings.hard and not despite_zeros) or observed > field.count // 10
        if self.log2_row < _WIDE_GRID or cut_up:
            return None
        return f"a row of the grid has 2^{self.log2_row:.0f} joint states, which is too wide for it"

    def numbers(self, states: Indices) -> Floats:
        """The number of every element of the graph in an assignment."""
        numbers = self.nodes.graph.data.copy()
        for variable, first in self.nodes.first.items():
            own = numbers[variable.first : variable.first + variable.size]
            own[:] = variable.domain.numbers[states[first : first + variable.size]]
        for definition in self.outputs:
            rows = Rows()
            for node in variables_read(definition.value):
                own = numbers[node.first : node.first + int(np.prod(node.shape))]
                rows.bound[node] = own.reshape(1, *node.shape).astype(DTYPES[node.kind])
            rows.forget()
            values = rows.expand(definition.plate).column(definition.value)
            numbers[defined_elements(definition)] = values.reshape(-1, 1)
        return numbers


def pairwise_view(graph: FactorGraph) -> PairwiseView | str:
    """The view, or why there is none. Whatever is not regular goes through the table view."""
    try:
        return _Viewer(graph).view()
    except NotApplicable as refusal:
        return refusal.located


class _Viewer:
    def __init__(self, graph: FactorGraph) -> None:
        self.graph = graph
        self.first_node: dict[Variable, int] = {}
        latent = [v for v in graph.variables if v.role == "var" and v.domain.finite]
        count = 0
        for variable in latent:
            self.first_node[variable], count = count, count + variable.size
        self.nodes = Nodes(graph, self.first_node)
        sizes = np.array([len(variable.domain.states) for variable in latent], np.uint32)
        self.builder = FieldBuilder(sizes.repeat([variable.size for variable in latent]))
        # For the edges in closed form, and then for the factors of the table view:
        self.edge_spans = _Spans()
        self.factor_spans = _Spans()
        self.factors = NO_INTS

    def view(self) -> PairwiseView:
        graph = self.graph
        steps: dict[Variable, set[Shape]] = {}
        defined = [f for f in graph.families if _is_output(f)]
        outputs = _in_order([f.by_element for f in defined if isinstance(f, Definition)])
        irregular: list[Family] = []
        for family in (f for f in graph.families if not _is_output(f)):
            for node in variables_read(body_of(family)):
                if graph.variable_of(node.first).role == "deterministic":
                    raise NotApplicable(f"this reads the deterministic {node.name}", family.span)
            if isinstance(family, Definition) or not (
                isinstance(family, Weight) or family.variable.role == "data"
            ):
                irregular.append(family)
            elif (statement := Statement(graph, family, self.first_node)).add_to(self.builder):
                self.edge_spans.add(self.builder.edge_count, family.span)
                for variable, found in statement.steps.items():
                    steps.setdefault(variable, set()).update(found)
            else:
                irregular.append(family)
        regular_edges = self.builder.edge_count
        if irregular or graph.tables is not None:
            self._add_tables(irregular)
        numbered, factors = self.nodes, self.factors
        edge_spans, factor_spans = self.edge_spans, self.factor_spans

        def describe(term: int) -> str:
            edges, wide = field.couplings.edges, field.couplings.wide
            count = len(edges.first)
            nodes = [edges.first[term], edges.second[term]] if term < count else wide[term - count]
            elements = np.flatnonzero(numbered.mask)[nodes]
            names = [graph.element_name(int(element)) for element in elements]
            over = f"{', '.join(names[:-1])} and {names[-1]}"
            factor = factors[term - regular_edges] if term >= regular_edges else None
            span = edge_spans.at(term) if factor is None else factor_spans.at(factor)
            return f"{span}: the term on {over}" if span else f"table {factor} (on {over})"

        field = self.builder.field(describe)
        log2_row = max((_log2_row(*grid) for grid in steps.items()), default=0.0)
        return PairwiseView(numbered, field, outputs, log2_row)

    def _add_tables(self, families: list[Family]) -> None:
        graph = self.graph
        workspace = table_view(replace(graph, families=()), graph.data)
        self.factor_spans.add(workspace.factor_count, None)
        for family in families:
            add_family(workspace, family)
            self.factor_spans.add(workspace.factor_count, family.span)
            if workspace.space.count > graph.element_count:
                raise NotApplicable("this ties more than two variables together", family.span)
            if workspace.suspects:
                raise NotApplicable("this has no value in some states", family.span)
        tables, node_of = workspace.tables(), self.nodes.of(slice(None))
        self.factors = join(list(self.builder.add_tables(tables, np.arange(len(tables)), node_of)))


class _Spans:
    """The statement behind each of some consecutive runs of terms."""

    def __init__(self) -> None:
        self._ends: list[int] = []
        self._spans: list[Span | None] = []

    def add(self, end: int, span: Span | None) -> None:
        self._ends.append(end)
        self._spans.append(span)

    def at(self, term: int) -> Span | None:
        return self._spans[bisect_right(self._ends, term)]


def _log2_row(variable: Variable, steps: set[Shape]) -> float:
    """It takes neighbours along two axes to make a grid; along one, the rows are chains."""
    sides = sorted(variable.shape[step.index(1)] for step in steps if sum(step) == 1)
    return float(sides[-2] * np.log2(len(variable.domain.states))) if len(sides) > 1 else 0.0


def _is_output(family: Family) -> bool:
    return isinstance(family, Definition) and family.variable.role == "deterministic"


def _in_order(definitions: list[Definition]) -> list[Definition]:
    ordered: list[Definition] = []
    while definitions:
        pending = {definition.variable.node for definition in definitions}
        ready = [d for d in definitions if pending.isdisjoint(variables_read(d.value))]
        if not ready:
            raise NotApplicable("this is a recurrence", definitions[0].span)
        ordered += ready
        definitions = [d for d in definitions if d not in ready]
    for definition in ordered:
        if definition.variable.domain.kind not in ("bool", "int", "real"):
            raise NotApplicable("this may leave its declared type", definition.span)
    return ordered
