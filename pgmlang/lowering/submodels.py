"""What a submodel returns, and which of its arguments it defines."""

from collections.abc import Iterator

from pgmlang.base.errors import ModelError
from pgmlang.base.source import Span
from pgmlang.graph.variables import Variable
from pgmlang.lowering.blocks import Block
from pgmlang.lowering.places import variable_in
from pgmlang.semantics.branching import first_true
from pgmlang.semantics.expressions import meanings_of
from pgmlang.semantics.scope import Scope
from pgmlang.semantics.values import Closure, Meaning, Value
from pgmlang.syntax import tree


def submodel_call(statement: tree.Node, scope: Scope) -> tuple[Closure, tree.Call] | None:
    """The submodel of `x ~ m(...)`, or of the statement `m(...)`."""
    is_draw = isinstance(statement, tree.Assignment) and statement.operator == "~"
    call = statement.value if is_draw and isinstance(statement, tree.Assignment) else statement
    if not isinstance(call, tree.Call):
        return None
    closure = scope.closure(call.function)
    return (closure, call) if closure and isinstance(closure.definition, tree.Submodel) else None


def returned(block: Block, call: Span) -> Meaning:
    """The result of one use. It may have a `return` in each branch of an `if`."""
    returns = [
        (line, line.statement.value)
        for line in block.lines
        if isinstance(line.statement, tree.Return) and line.is_taken()
    ]
    if not returns:
        hint = "add a return, or use it as a statement with no target"
        raise ModelError("this submodel returns nothing", call, hint)
    lines = [line for line, _ in returns]
    if block.covered_rows(tree.Name(lines[0].span, "the result"), lines) is not None:
        raise ModelError("this submodel returns nothing in some rows", call)
    conditions = [Value(line.span, line.condition()) for line in lines[:-1]]
    return first_true(conditions, meanings_of([value for _, value in returns], block.scope), call)


def own_draw(block: Block, result: Meaning) -> Variable | None:
    """The result, if it is all of a variable that the submodel draws and that is not finite."""
    if not isinstance(result, Value):
        return None
    variable = variable_in(result, block.scope.known)
    if not variable or variable.role != "var" or variable.domain.finite:
        return None
    is_whole = any(
        isinstance(value := meaning.peek(), Value) and value.expr is result.expr
        for name, meaning in block.scope.names.items()
        if block.prefix + name == variable.name
    )
    return variable if is_whole else None


class AssignedNames:
    """The names on the left of a `~` or an `=`, here or in a submodel that they are passed to."""

    def __init__(self) -> None:
        self._found: dict[tree.Block, set[str]] = {}

    def within(self, statements: tree.Block, scope: Scope) -> set[str]:
        if statements not in self._found:
            self._found[statements] = set()  # for a submodel that uses itself
            roots = map(tree.root_name, self._targets(statements, scope))
            self._found[statements] = {root.text for root in roots if root}
        return self._found[statements]

    def _targets(self, statements: tree.Block, scope: Scope) -> Iterator[tree.Node]:
        for statement in statements:
            if isinstance(statement, tree.Assignment):
                yield statement.target
            elif isinstance(statement, tree.For):
                yield from self._targets(statement.body, scope)
            elif isinstance(statement, tree.If):
                for body in (*(body for _, body in statement.branches), statement.otherwise):
                    yield from self._targets(body, scope)
            if found := submodel_call(statement, scope):
                closure, call = found
                assert isinstance(closure.definition, tree.Submodel)
                defined = self.within(closure.definition.body, closure.scope)
                pairs = zip(closure.definition.parameters, call.arguments, strict=False)
                yield from (given for name, given in (*pairs, *call.named) if name.text in defined)
