"""Blocks of statements, and the rows of the plates that they stand in."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from pgmlang.base.arrays import Bools
from pgmlang.base.errors import ModelError
from pgmlang.base.source import Span
from pgmlang.expr.build import apply, check, constant, gather
from pgmlang.expr.evaluate import Rows, value_of
from pgmlang.expr.nodes import Count, Data, Expr, Guard, Loop, Plate, Symbol, is_fixed
from pgmlang.graph.domain import Domain
from pgmlang.graph.variables import Axis, Variable
from pgmlang.semantics.expressions import guard_of
from pgmlang.semantics.lazy import Lazy
from pgmlang.semantics.scope import Scope
from pgmlang.semantics.values import Axes
from pgmlang.syntax import tree
from pgmlang.syntax.tree import record

Guards = tuple[Guard, ...]


@record
class Layout:
    """The leading axes that a block's own variables gain, and the current row's indices."""

    axes: Axes
    indices: tuple[Expr, ...]


class Block:
    """A file, the body of a `for`, or one use of a submodel. An `if` has no block of its own."""

    def __init__(
        self,
        statements: tree.Block,
        scope: Scope,
        plate: Plate = (),
        parent: "Block | None" = None,
        prefix: str = "",
    ) -> None:
        self.scope = scope
        self.plate = plate if _is_numbered(plate) else (*plate, Count(Symbol("row")))
        self.parent = parent
        self.depth: int = parent.depth + 1 if parent else 0
        self.prefix = prefix  # of its variables' names
        self.is_submodel = False
        self.variables: list[Variable] = []
        self.branches: dict[tree.If, Lazy[list[Guards | None]]] = {}
        self.lines = list(self._lines(statements, ()))

    def _lines(self, statements: tree.Block, path: "Path") -> Iterator["Line"]:
        for statement in statements:
            yield Line(statement, self, path)
            if isinstance(statement, tree.If):
                guards = self.branches[statement] = Lazy(
                    self.scope.known.work,
                    partial(_branch_guards, statement, self.scope),
                    statement.span,
                )
                bodies = [*(body for _, body in statement.branches), statement.otherwise]
                for branch, body in enumerate(bodies):
                    yield from self._lines(body, (*path, (guards, branch)))

    @cached_property
    def rows(self) -> Rows:
        return Rows().expand(self.plate)

    @cached_property
    def layout(self) -> Layout:
        if self.plate and isinstance(last := self.plate[-1], Count):
            return Layout((Axis(self.rows.count),), (last.symbol,))
        loops = [clause for clause in self.plate if isinstance(clause, Loop)]
        indices = tuple(loop.symbol - loop.start for loop in loops)
        return Layout(tuple(map(self._axis, loops)), indices)

    def _axis(self, loop: Loop) -> Axis:
        start, stop = int(value_of(loop.start)), int(value_of(loop.stop))
        values = range(start, max(start, stop))
        if start:
            return Axis(len(values), None, Domain("integers", values))
        return self.scope.known.loop_axes.get(loop.symbol) or Axis(len(values))

    def covered_rows(self, name: tree.Name, lines: Sequence["Line"]) -> Bools | None:
        """The rows where one of a name's definitions applies, or None for all of them."""
        if len(lines) == 1 and not lines[0].guards():
            return None
        covered = np.zeros(self.rows.count, bool)
        for line in lines:
            applies = np.zeros_like(covered)
            applies[self.rows.expand(line.guards() or ()).parent_rows] = True
            if (covered & applies).any():
                message = f"{name.text} is defined more than once"
                raise ModelError(message, line.statement.span, f"it is also defined at {name.span}")
            covered |= applies
        return None if covered.all() else covered

    def layout_within(self, covered: Bools | None, name: tree.Name) -> Layout:
        """The layout of a variable that exists only in some rows."""
        if covered is None:
            return self.layout
        places = np.where(covered, covered.cumsum() - 1, -1)
        place = self.in_rows(places, name.text)
        index = only_where(place, place >= 0, name)
        return Layout((Axis(int(covered.sum())),), (index,))

    def in_rows(self, column: np.ndarray, name: str) -> Expr:
        """An expression that has the given value in each row."""
        table = column.reshape([axis.size for axis in self.layout.axes])
        return gather(Data(f"the rows of {name}", table), self.layout.indices)


def only_where(value: Expr, defined: Expr, name: tree.Name) -> Expr:
    message = f"{name.text} is read in a row where the `if` around its definition does not hold"
    return check(value, defined, message, span=name.span)


Path = tuple[tuple[Lazy[list[Guards | None]], int], ...]


class Line:
    """A statement, with the branches of `if` that lead to it."""

    def __init__(self, statement: tree.Node, block: Block, path: Path) -> None:
        self.statement = statement
        self.block = block
        self.path = path

    @property
    def span(self) -> Span:
        return self.statement.span

    def guards(self) -> Guards | None:
        """The conditions that vary from row to row, or None if the data rules this line out."""
        found: Guards = ()
        for branches, position in self.path:
            guards = branches.get()[position]
            if guards is None:
                return None
            found += guards
        return found

    def is_taken(self) -> bool:
        return self.guards() is not None

    @property
    def plate(self) -> Plate:
        return self.block.plate + (self.guards() or ())

    def condition(self) -> Expr:
        return apply("and", constant(True), *(guard.condition for guard in self.guards() or ()))


def _is_numbered(plate: Plate) -> bool:
    """Whether a row can be told by a count at the plate's end, or by rectangular loops."""
    if plate and isinstance(plate[-1], Count):
        return True
    return all(isinstance(c, Loop) and is_fixed(c.start) and is_fixed(c.stop) for c in plate)


def _branch_guards(statement: tree.If, scope: Scope) -> list[Guards | None]:
    found: list[Guards | None] = []
    rest: Guards | None = ()  # what holds once the branches so far are passed
    for test, _ in statement.branches:
        if rest is None:
            scope.pass_over(test)
            found.append(None)
            continue
        guard = guard_of(test, scope)
        if not is_fixed(guard.condition):
            found.append((*rest, guard))
            rest = (*rest, Guard(apply("not", guard.condition)))
        elif value_of(guard.condition):
            found.append(rest)
            rest = None
        else:
            found.append(None)
    return [*found, rest]
