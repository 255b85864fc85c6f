"""The rows of one plate as a place where elements are read and auxiliary ones are made."""

import numpy as np

from pgmlang.base.arrays import Bools, Ints
from pgmlang.base.errors import NotApplicable
from pgmlang.expr.build import check
from pgmlang.expr.evaluate import Rows
from pgmlang.expr.nodes import Expr, Kind
from pgmlang.views.tables.grids import Grid, Slot, Soundness, entries_of, slots_of, tabulate
from pgmlang.views.tables.workspace import Workspace, distinct, function_values


class Place:
    """Expressions here are over slots. Rows that are not `live` read nothing and make nothing."""

    def __init__(self, workspace: Workspace, rows: Rows, live: Bools | None = None) -> None:
        self.workspace = workspace
        self.space = workspace.space
        self.rows = rows
        self.live = np.ones(rows.count, bool) if live is None else live
        self.child: Slot | None = None  # what the factor defines, which no auxiliary may read
        self._reads: dict[tuple[bytes, Kind], Expr] = {}
        self._compressed: dict[Expr, Expr] = {}

    def grids(self, expression: Expr, last: Slot | None = None) -> list[Grid]:
        return list(tabulate(expression, self.rows, np.flatnonzero(self.live), self.space, last))

    def is_closed(self, *expressions: Expr) -> bool:
        """Whether they can be tabulated apart: not if they read the index of a loop around them."""
        free = {s for e in expressions for s in e.free if not isinstance(s, Slot | Soundness)}
        rows: Rows | None = self.rows
        while free and rows:
            free, rows = free.difference(rows.bound), rows.parent
        return not free

    def slot(self, ids: Ints, kind: Kind) -> Slot:
        if not self.live.all():
            ids = np.where(self.live, ids, -1)
        sizes = self.space.sizes[ids]
        if not sizes.all():
            variable = self.workspace.graph.variable_of(int(ids[sizes.argmin()]))
            what = "an unbounded integer" if variable.domain.kind == "int" else "continuous"
            raise NotApplicable(f"{variable.name} is {what}, and is not observed", variable.span)
        return Slot(ids, kind, int(sizes.max(initial=1)))

    def read(self, ids: Ints, kind: Kind) -> Expr:
        """The value of an element in each row, with the fault that its state may stand for."""
        key = ids.tobytes(), kind
        if key not in self._reads:
            value: Expr
            value = slot = self.slot(ids, kind)
            if self.workspace.faults:
                starts = np.intersect1d(self.space.starts[slot.ids], list(self.workspace.faults))
                if len(starts):
                    error = self.workspace.faults[int(starts[0])]
                    value = check(slot, slot.sound, error.message, span=error.span)
            self._reads[key] = value
        return self._reads[key]

    def elements(self, expression: Expr, grids: list[Grid] | None = None) -> Ints:
        """For each row, an element that equals the scalar `expression`."""
        if isinstance(expression, Slot):
            return np.broadcast_to(expression.ids, self.rows.count)
        ids = np.full(self.rows.count, -1)
        for grid in self.grids(expression) if grids is None else grids:
            ids[grid.rows] = self.workspace.add_function(grid)
        return ids

    def compressed(self, expression: Expr) -> Expr:
        """The expression as one auxiliary element, if it has far fewer values than entries."""
        if expression not in self._compressed:
            result, entries = expression, entries_of(expression)
            is_wide = entries > 3 and not expression.shape
            if is_wide and self.child not in slots_of(expression) and self.is_closed(expression):
                grids = [] if isinstance(expression, Slot) else self.grids(expression)
                most = (distinct(function_values(grid))[0].max() for grid in grids)
                if 2 * max(most, default=entries) <= entries:
                    result = self.read(self.elements(expression, grids), expression.kind)
            self._compressed[expression] = result
        return self._compressed[expression]
