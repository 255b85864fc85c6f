"""A statement with its numbers and variables taken out, by which like statements are found."""

from collections.abc import Hashable

from pgmlang.distributions.laws import Choice, Law, Relabelled, Simple, Truncated
from pgmlang.expr.nodes import (
    Apply,
    Build,
    Check,
    Constant,
    Count,
    Data,
    Expr,
    Guard,
    Plate,
    Random,
    Reduce,
    Symbol,
    plate_expressions,
)
from pgmlang.graph.families import Definition, Draw, Family


class Outline:
    """Families of one `form` differ only in their `numbers` and `variables`, place by place.

    What a family defines is the first of its variables.
    """

    def __init__(self, family: Family) -> None:
        self.family = family
        self.numbers: list[Constant] = []
        self.variables: list[Random] = []
        self._marks: list[object] = [type(family)]
        self._seen: dict[Expr, int] = {}
        if isinstance(family, Draw):
            self._marks.append(_form_of_law(family.law))
            arguments = (argument for argument, _ in family.law.arguments_and_ranks())
            roots = [family.variable.node, *family.indices, *arguments]
        elif isinstance(family, Definition):
            roots = [family.variable.node, *family.indices, family.value]
        else:
            self._marks.append(family.statement)
            roots = [family.value]
        self._marks.append(len(roots))
        for root in roots:
            self._visit(root)
        self._visit_plate(family.plate)
        self.form = tuple(self._marks)

    def _visit(self, node: Expr) -> None:
        if node in self._seen:
            self._marks.append(self._seen[node])
            return
        self._seen[node] = len(self._seen)
        self._marks.append((type(node), node.shape, node.kind, len(node.children), _detail(node)))
        if isinstance(node, Constant):
            self.numbers.append(node)
        elif isinstance(node, Random):
            self.variables.append(node)
        elif isinstance(node, Build):
            self._visit(node.symbol)
        elif isinstance(node, Reduce):
            self._visit_plate(node.plate)
        for child in node.children:
            self._visit(child)

    def _visit_plate(self, plate: Plate) -> None:
        """Like families have the very same plate. One that counts its rows is like no other."""
        for clause in plate:
            self._marks.append(self if isinstance(clause, Count) else type(clause))
            if not isinstance(clause, Guard):
                self._visit(clause.symbol)
        pending = plate_expressions(plate)
        for node in pending:
            self._visit(node)
        pending = list(dict.fromkeys(pending))
        for node in pending:
            self._marks.append(_bytes_of(node))
            pending += [child for child in node.children if child not in pending]


def _detail(node: Expr) -> Hashable:
    if isinstance(node, Apply):
        # The type of a power, and whether it is a square, are read from its constants.
        return (node.name, *map(_bytes_of, node.children)) if node.name == "pow" else node.name
    if isinstance(node, Symbol):
        return node.extent
    if isinstance(node, Reduce):
        return node.reduction
    if isinstance(node, Check):
        return node.message
    return node if isinstance(node, Data) else None


def _bytes_of(node: Expr) -> bytes | None:
    return node.value.tobytes() if isinstance(node, Constant) else None


def _form_of_law(law: Law) -> Hashable:
    if isinstance(law, Simple):
        return law.distribution.name, law.names
    if isinstance(law, Relabelled):
        return law.numbers.tobytes(), _form_of_law(law.base)
    if isinstance(law, Truncated):
        return Truncated, _form_of_law(law.base)
    assert isinstance(law, Choice)
    return tuple(map(_form_of_law, law.laws))
