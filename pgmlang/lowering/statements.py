"""From statements to factor families."""

from pgmlang.base.errors import Error, ModelError
from pgmlang.base.source import Span
from pgmlang.expr.build import apply, gather, stretch
from pgmlang.expr.nodes import Count, Expr, Plate, plate_expressions
from pgmlang.graph.domain import show_domain
from pgmlang.graph.families import Definition, Draw, Family, Weight
from pgmlang.graph.variables import Variable
from pgmlang.lowering.blocks import Block, Line
from pgmlang.lowering.declarations import check_definable, new_variable
from pgmlang.lowering.namespace import is_wholly_observed
from pgmlang.lowering.places import leading_indices, require_variable, spread
from pgmlang.lowering.program import Program
from pgmlang.semantics.dists import Dist
from pgmlang.semantics.expressions import meaning_of, unknown_function
from pgmlang.semantics.labels import as_condition, as_number, numbers_in
from pgmlang.semantics.laws import bounds_of, confined, law_for, narrowed
from pgmlang.semantics.series import as_scalar, as_value
from pgmlang.semantics.static import Bounder, Bounds
from pgmlang.semantics.values import Value, fit_axes, quote
from pgmlang.syntax import tree

_REDUCTIONS = {"factor": "prod", "energy": "sum", "require": "all"}


class Emitter:
    """Walks the blocks that the model uses, and collects their families."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._known = program.known
        self.blocks: list[Block] = []
        self.families: list[Family] = []
        self.observations: list[Line] = []  # lowered once the variables have their ids
        self.failed: list[Line] = []
        self.reach: dict[Variable, list[Bounds]] = {}  # of each draw of an `int`

    def emit(self, block: Block) -> None:
        self.blocks.append(block)
        for line in block.lines:
            try:
                if line.is_taken():
                    self._emit_line(line)
                elif not isinstance(line.statement, tree.If):
                    block.scope.pass_over(line.statement)
            except Error as error:
                error.span = error.span or (line.span if type(error) is ModelError else None)
                self._program.errors.append(error)
                self.failed.append(line)

    def _emit_line(self, line: Line) -> None:
        program, statement, scope = self._program, line.statement, line.block.scope
        if program.calls_submodel(line):
            self.emit(program.use(line)[0])
        elif isinstance(statement, tree.Call):
            if not scope.owner(statement.function.text):
                raise unknown_function(statement.function, scope)
            hint = "only a submodel can be a statement; a weight follows factor"
            raise ModelError(f"{statement.function.text} is not a submodel", line.span, hint)
        match statement:
            case tree.Declaration() | tree.NamedType():
                if meaning := scope.names.get(statement.name.text):
                    meaning.get()
            case tree.Assignment():
                self._assignment(line, statement)
            case tree.Weighting():
                self._weight(line, statement)
            case tree.For():
                self.emit(program.body(line))
            case tree.If():
                line.block.branches[statement].get()
            case tree.Observe():
                self.observations.append(line)
            case tree.Return():
                if not line.block.is_submodel:
                    raise ModelError("return stands only in a submodel, outside plates", line.span)
                meaning_of(statement.value, scope)

    def _weight(self, line: Line, statement: tree.Weighting) -> None:
        word = statement.statement
        hint = f"reduce it with {_REDUCTIONS[word]}(...)"
        value = as_scalar(
            meaning_of(statement.value, line.block.scope), f"what follows {word}", hint
        )
        expr = as_condition(value) if word == "require" else as_number(value)
        self.families.append(Weight(trimmed(line.plate, [expr]), word, expr, line.span))

    def _assignment(self, line: Line, statement: tree.Assignment) -> None:
        if self._program.is_inlined(line):
            return
        plate, target, right = self._program.sides(line)
        if not target.expr.random and self._program.is_fixed_param(statement.target):
            return
        variable = require_variable(target, self._known, "only a variable can be defined")
        if isinstance(right, Dist) and statement.operator == "~":
            self.families.append(self._draw(plate, variable, target, right, line.span))
        elif variable.role == "param":
            hint = "its start follows its type, and its prior follows ~"
            raise ModelError(f"the param {variable.name} cannot be computed", line.span, hint)
        elif not (
            isinstance(right, Value) and right.expr is target.expr and statement.operator == "~"
        ):
            if variable.domain.kind != "labels" or isinstance(right, Dist):
                check_definable(right)
            self.families.append(
                self._definition(plate, variable, target, as_value(right), line.span)
            )

    def _draw(
        self, plate: Plate, variable: Variable, target: Value, dist: Dist, span: Span
    ) -> Draw:
        name, domain = quote(target.span), variable.domain
        fit_axes(dist.batch + dist.event, target.axes, name, dist.span)
        count = len(target.axes) - len(dist.event)
        loops, symbols, drawn = spread(target, count, self._known)
        plate += loops
        if leading_indices(drawn, self._known) is None:
            plate, variable, drawn = self._draw_aside(plate, variable, drawn, span)
        indices = leading_indices(drawn, self._known)
        assert indices is not None
        law = narrowed(law_for(dist, domain), symbols, count)
        if law.discrete and domain.number_kind == "real" and not is_wholly_observed(variable):
            message = f"{name} is {domain.kind}, but its distribution is discrete"
            raise ModelError(message, span, "declare it with an integer type")
        bounder = Bounder(self._known, plate)
        law = confined(law, domain, name, span, bounder)
        if domain.kind == "int":
            self.reach.setdefault(variable, []).append(bounds_of(law, bounder))
        reads = [*indices, *(argument for argument, _ in law.arguments_and_ranks())]
        return Draw(trimmed(plate, reads), variable, indices, law, span)

    def _draw_aside(
        self, plate: Plate, variable: Variable, part: Value, span: Span
    ) -> tuple[Plate, Variable, Value]:
        """A variable of its own for a vector that is drawn into a slice, which then copies it."""
        top = self._program.top
        block = Block((), top.scope, plate, top)
        self.blocks.append(block)
        name = tree.Name(span, f"{variable.name}.draw")
        drawn = new_variable(name, block, block.layout, variable.domain, part.axes, "var")
        self.families.append(self._definition(block.plate, variable, part, drawn, span))
        return block.plate, block.variables[-1], drawn

    def _definition(
        self, plate: Plate, variable: Variable, target: Value, value: Value, span: Span
    ) -> Definition:
        name, domain = quote(target.span), variable.domain
        fit_axes(value.axes, target.axes, name, value.span)
        expr = numbers_in(value, domain)
        if expr.kind != domain.number_kind:
            if expr.kind == "real" or domain.kind == "bool":
                noun = "real" if expr.kind == "real" else "an integer"
                message = f"the type of {name} is {show_domain(domain)}, but this is {noun}"
                hint = "compare it with something" if domain.kind == "bool" else "use // or floor"
                raise ModelError(message, value.span, hint)
            expr = apply("mul", expr, 1.0 if domain.number_kind == "real" else 1)
        expr = stretch(expr, target.expr.shape)
        indices = leading_indices(target, self._known)
        if indices is None:
            loops, symbols, element = spread(target, len(target.axes), self._known)
            plate, expr = plate + loops, gather(expr, symbols)
            indices = leading_indices(element, self._known)
            assert indices is not None
        return Definition(trimmed(plate, [*indices, expr]), variable, indices, expr, span)


def trimmed(plate: Plate, reads: list[Expr]) -> Plate:
    """A plate without the counts that nothing reads."""
    used = {symbol for expr in (*reads, *plate_expressions(plate)) for symbol in expr.free}
    return tuple(c for c in plate if not isinstance(c, Count) or c.symbol in used)
