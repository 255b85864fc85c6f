"""The log density over unconstrained coordinates, with its gradient."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from pgmlang.base.arrays import Bools, Floats
from pgmlang.codegen.function import Function
from pgmlang.codegen.writer import Writer
from pgmlang.expr.build import gather, loop_over
from pgmlang.expr.nodes import Expr, Plate, Symbol
from pgmlang.graph.dependencies import variables_read
from pgmlang.graph.factor_graph import FactorGraph
from pgmlang.graph.families import Definition, Draw, Family, Weight
from pgmlang.views.density.coordinates import Coordinates
from pgmlang.views.density.rows import reads, target_of
from pgmlang.views.density.schedule import Group, Maker, scheduled


class Gradient:
    """Made by `DensityView.gradient`.

    `function` reads `size` coordinates from `given`, writes the free elements to `state` and the
    gradient to `result`, and returns the log density less the terms that read no free variable.
    With `index` 1 it also sets every deterministic element: use that for the first call after
    anything else in the state has changed, and for a state that is to be kept.
    """

    def __init__(
        self,
        graph: FactorGraph,
        families: Sequence[Family],
        log_weight: Callable[[Draw | Weight], Expr],
        free: Bools,
        standardise: Bools,
        jacobian: bool,
    ) -> None:
        draws = [family for family in families if isinstance(family, Draw)]
        self._layout = layout = Coordinates(graph, draws, free, standardise)
        self._state_size = graph.element_count
        self.elements = layout.elements  # for each coordinate, the element that it stands for
        self.size = len(self.elements)
        self._parts = layout.fixed_parts + layout.parts
        definitions = [family for family in families if isinstance(family, Definition)]
        definitions += [part.definition.by_element for part in layout.parts]
        self._groups = scheduled(definitions, graph.element_count)
        self._active = {v.node for v in graph.variables_among(np.flatnonzero(free))}
        for group in self._groups:
            if any(self._active.intersection(reads(family)) for family in group.families):
                self._active.update(family.variable.node for family in group.families)
        weighted: list[Draw | Weight] = [
            *layout.centred,
            *(f for f in families if isinstance(f, Weight)),
        ]
        terms = [(family.plate, log_weight(family)) for family in weighted]
        self._terms: list[tuple[Plate, Expr]] = [
            *(term for term in terms if self._active.intersection(variables_read(term[1]))),
            *(
                (part.definition.plate, part.log_jacobian)
                for part in self._parts
                if jacobian or part.replaces_density
            ),
        ]
        self._moved = {part.definition.variable.node for part in layout.parts}

    @cached_property
    def function(self) -> Function:
        writer, layout = Writer(), self._layout
        writer.place(layout.position, "given")
        swept = self._swept()
        groups = [Group((part.definition,)) for part in layout.fixed_parts]
        for group in (*groups, *self._groups):
            always = group in groups or group in swept
            group.write(writer, lambda f: define(writer, f), header="" if always else "if index")
        writer.active = self._active | {layout.position}
        first = min((variable.first for variable in self._active), default=0)
        last = max((v.first + int(np.prod(v.shape)) for v in self._active), default=0)
        writer.clear_adjoints(writer.window("state", first, (last - first,)))
        writer.clear_adjoints(writer.window("given", 0, (self.size,)))
        with writer.stage():
            for plate, term in self._terms:
                writer.terms(plate, term)
            writer.unwind()
        for group in (*swept, *groups):
            group.write(writer, lambda f: writer.pull_assigned(*_sides(f)), backwards=True)
        writer.emit(
            f"sound = sound & (dot(result, result, {writer.number(self.size).text}) < np.inf)"
        )
        return writer.finish(self._state_size)

    def _swept(self) -> list[Group]:
        """The groups that the gradient flows through, last first."""
        needed = self._moved | {read for _, term in self._terms for read in variables_read(term)}
        swept = []
        for group in reversed(self._groups):
            if any(f.variable.node in needed & self._active for f in group.families):
                needed.update(read for family in group.families for read in reads(family))
                swept.append(group)
        return swept

    @cached_property
    def inverse(self) -> Function:
        """Writes to `result` the coordinates of `state`, whose deterministic elements are set."""
        writer = Writer()
        position = writer.window("result", 0, self._layout.position.shape)
        for part in self._parts:
            plate, first, value = part.definition.plate, part.first, part.coordinates
            if value.shape:
                at = Symbol("", value.shape[0])
                plate, first, value = (*plate, loop_over(at)), first + at, gather(value, [at])
            with writer.rows(plate):
                writer.assign(gather(position, [first]), value)
        return writer.finish()

    def at(self, state: Floats, position: Floats) -> tuple[float, Floats]:
        """The log density and its gradient, from Python. It sets the whole of `state`."""
        gradient = np.empty(self.size)
        return self.function(state, position, gradient, index=1), gradient

    def position_of(self, state: Floats) -> Floats:
        position = np.empty(self.size)
        self.inverse(state, result=position)
        return position


def define(writer: Writer, family: Maker) -> None:
    writer.assign(*_sides(family))


def _sides(family: Maker) -> tuple[Expr, Expr]:
    assert isinstance(family, Definition)
    return target_of(family), family.value
