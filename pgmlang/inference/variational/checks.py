"""The tests of data and arguments that the conjugate view leaves out."""

from collections.abc import Iterator

from pgmlang.base.arrays import Array, Floats
from pgmlang.base.errors import ImpossibleEvidence
from pgmlang.expr.build import apply, constant, select
from pgmlang.expr.evaluate import DTYPES, Rows
from pgmlang.expr.nodes import Check, Expr, Switch
from pgmlang.graph.families import Draw, defined_elements
from pgmlang.inference.variational.form import Form


def check_support(form: Form, numbers: Floats) -> None:
    """Raise for an observation outside its law's support."""
    for draw in form.view.log_weights:
        if isinstance(draw, Draw):
            low, high = form.view.ends(draw.variable)
            own = numbers[draw.variable.ids]
            if ((own < low) | (own > high))[~form.free[draw.variable.ids]].any():
                drawn = defined_elements(draw).ravel()
                outside = ~form.free[drawn] & ((numbers[drawn] < low) | (numbers[drawn] > high))
                if outside.any():
                    name = form.graph.element_name(int(drawn[outside.argmax()]))
                    message = f"{name} has a value that its distribution cannot give"
                    raise ImpossibleEvidence(message, draw.span)


def check_arguments(form: Form, numbers: Floats) -> None:
    """Raise for one that breaks its rule. A family's support sees to those that are uncertain."""
    uncertain = frozenset(unknown.variable.node for unknown in form.unknowns)

    def tests(node: Expr) -> Iterator[Expr]:
        if isinstance(node, Check):
            if form.view.readers(node.condition).isdisjoint(uncertain):
                yield Check(constant(0.0), node.condition, node.message, node.shown, node.span)
            yield from tests(node.value)
        elif isinstance(node, Switch) and form.view.readers(node.selector).isdisjoint(uncertain):
            for position, branch in enumerate(node.branches):
                taken = apply("eq", node.selector, position)
                yield from (select(taken, test, 0.0) for test in tests(branch))

    for statement in form.view.log_weights:
        for test in tests(form.view.inliner(statement.log_weight)):
            bound: dict[Expr, Array] = {
                v.node: numbers[v.ids][None].astype(DTYPES[v.node.kind])
                for v in form.graph.variables
                if v.node in form.view.readers(test)
            }
            Rows(bound).expand(statement.plate).value(test)
